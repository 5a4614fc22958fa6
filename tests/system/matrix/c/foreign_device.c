/*
 * Opens a device, only then loads the libefa that it is given, and prints how each of that
 * library's calls fares on objects that another provider made.
 */
#define _GNU_SOURCE
#include "check.h"

#include <dlfcn.h>
#include <infiniband/efadv.h>
#include <string.h>

static void *libefa;

#define CALL(name, ...) ((__typeof__(name) *)dlsym(libefa, #name))(__VA_ARGS__)
/* One for each of the library's ways to report an error. */
#define STATUS(name, ...) show(#name, CALL(name, __VA_ARGS__))
#define DEPTH(name, ...) show(#name, depth_error(CALL(name, __VA_ARGS__)))
#define POINTER(name, ...) show(#name, (errno = EINVAL, CALL(name, __VA_ARGS__)) ? 0 : errno)

static void show(const char *call, int error)
{
    printf("%s: %s\n", call, error ? strerrorname_np(error) : "works");
}

static int depth_error(int depth)
{
    return depth > 0 ? 0 : depth ? -depth : ERANGE;
}

static void query_device(struct ibv_context *context)
{
    struct efadv_device_attr device;
    struct efadv_sq_depth_attr send = {.max_send_sge = 1};
    struct efadv_rq_depth_attr receive = {.max_recv_sge = 1};

    STATUS(efadv_query_device, context, &device, sizeof(device));
    DEPTH(efadv_get_max_sq_depth, context, &send, sizeof(send));
    DEPTH(efadv_get_max_rq_depth, context, &receive, sizeof(receive));
}

static void query_objects(struct ibv_pd *pd, struct ibv_cq *cq)
{
    static char buffer[64];
    struct ibv_ah_attr address = {.is_global = 1, .dlid = 1, .port_num = 1};
    struct ibv_qp_init_attr datagram = {
        .send_cq = cq, .recv_cq = cq, .cap = {16, 16, 1, 1, 0}, .qp_type = IBV_QPT_UD};
    struct efadv_ah_attr ah_attr;
    struct efadv_mr_attr mr_attr;
    struct efadv_cq_attr cq_attr;
    struct efadv_wq_attr send, receive;

    ibv_query_gid(pd->context, 1, 0, &address.grh.dgid);
    struct ibv_ah *ah = CHECK(ibv_create_ah(pd, &address));
    struct ibv_mr *mr = CHECK(ibv_reg_mr(pd, buffer, sizeof(buffer), 0));
    struct ibv_qp *qp = CHECK(ibv_create_qp(pd, &datagram));

    STATUS(efadv_query_ah, ah, &ah_attr, sizeof(ah_attr));
    STATUS(efadv_query_mr, mr, &mr_attr, sizeof(mr_attr));
    STATUS(efadv_query_cq, cq, &cq_attr, sizeof(cq_attr));
    STATUS(efadv_query_qp_wqs, qp, &send, &receive, sizeof(send));
    POINTER(efadv_cq_from_ibv_cq_ex, (struct ibv_cq_ex *)cq);
    POINTER(efadv_qp_from_ibv_qp_ex, (struct ibv_qp_ex *)qp);
}

static void create_objects(struct ibv_pd *pd, struct ibv_cq *cq)
{
    struct ibv_qp_init_attr_ex qp = {.send_cq = cq,
                                     .recv_cq = cq,
                                     .cap = {16, 16, 1, 1, 0},
                                     .qp_type = IBV_QPT_DRIVER,
                                     .comp_mask = IBV_QP_INIT_ATTR_PD,
                                     .pd = pd};
    struct efadv_qp_init_attr efa_qp = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
    struct ibv_cq_init_attr_ex cq_attr = {.cqe = 16};
    struct efadv_cq_init_attr efa_cq = {0};
    /* A zeroed ibv_comp_cntr_init_attr, which headers before release 65 do not define. */
    uint64_t counter[8] = {0};
    struct efadv_comp_cntr_init_attr efa_counter = {0};

    POINTER(efadv_create_driver_qp, pd, (struct ibv_qp_init_attr *)&qp, EFADV_QP_DRIVER_TYPE_SRD);
    POINTER(efadv_create_qp_ex, pd->context, &qp, &efa_qp, sizeof(efa_qp));
    POINTER(efadv_create_cq, pd->context, &cq_attr, &efa_cq, sizeof(efa_cq));
    POINTER(efadv_create_comp_cntr, pd->context, (void *)counter, &efa_counter,
            sizeof(efa_counter));
}

int main(int argc, char **argv)
{
    CHECK(argc, ==, 2);
    struct ibv_device **devices = CHECK(ibv_get_device_list(NULL));
    struct ibv_context *context = CHECK(ibv_open_device(CHECK(*devices)));
    struct ibv_pd *pd = CHECK(ibv_alloc_pd(context));
    struct ibv_cq *cq = CHECK(ibv_create_cq(context, 256, NULL, NULL, 0));

    if (!(libefa = dlopen(argv[1], RTLD_NOW)))
        FAIL("%s", dlerror());
    query_device(context);
    query_objects(pd, cq);
    create_objects(pd, cq);
    return 0;
}
