/* Loads libibverbs as NCCL does, and moves a UD QP to INIT. */
#define _GNU_SOURCE
#include "check.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>

#define LOAD(name) ((__typeof__(name) *)dlvsym(verbs, #name, "IBVERBS_1.1"))

int main(void)
{
    void *verbs = CHECK(dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL));
    struct ibv_context *context = CHECK(LOAD(ibv_open_device)(LOAD(ibv_get_device_list)(NULL)[0]));
    struct ibv_cq *cq = LOAD(ibv_create_cq)(context, 8, NULL, NULL, 0);
    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_UD};
    struct ibv_qp *qp = CHECK(LOAD(ibv_create_qp)(LOAD(ibv_alloc_pd)(context), &init));
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1};
    int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
    CHECK(!LOAD(ibv_modify_qp)(qp, &attr, mask));
    CHECK(!ibv_post_recv(qp, &(struct ibv_recv_wr){.wr_id = 0x77}, &(struct ibv_recv_wr *){0}));
    CHECK(!LOAD(ibv_destroy_qp)(qp));
    return 0;
}
