/* Writes a greeting by RDMA from one half of a buffer to the other, over a QP that is connected
 * to itself. It has one bug, which walkthrough.md finds. */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>

static char buffer[2][64] = {"hello over RDMA"};

static void require(int condition, const char *what)
{
    if (!condition) {
        perror(what);
        exit(1);
    }
}

static void connect_to_itself(struct ibv_qp *qp)
{
    struct ibv_port_attr port;
    require(!ibv_query_port(qp->context, 1, &port), "ibv_query_port");
    struct ibv_qp_attr attr = {
        .port_num = 1,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
        .ah_attr = {.dlid = port.lid, .port_num = 1},
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = qp->qp_num,
        .timeout = 12,
        .retry_cnt = 7,
    };
    const int masks[] = {
        [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        [IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                        IBV_QP_MAX_QP_RD_ATOMIC,
    };
    for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
        require(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]), "ibv_modify_qp");
}

int main(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    require(devices && devices[0], "ibv_get_device_list");
    struct ibv_context *context = ibv_open_device(devices[0]);
    require(context != NULL, "ibv_open_device");
    struct ibv_pd *pd = ibv_alloc_pd(context);
    require(pd != NULL, "ibv_alloc_pd");
    struct ibv_mr *mr = ibv_reg_mr(pd, buffer, sizeof buffer, IBV_ACCESS_LOCAL_WRITE);
    require(mr != NULL, "ibv_reg_mr");
    struct ibv_cq *cq = ibv_create_cq(context, 2, NULL, NULL, 0);
    require(cq != NULL, "ibv_create_cq");
    struct ibv_qp_init_attr init = {
        .send_cq = cq,
        .recv_cq = cq,
        .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
    };
    struct ibv_qp *qp = ibv_create_qp(pd, &init);
    require(qp != NULL, "ibv_create_qp");
    connect_to_itself(qp);

    struct ibv_sge source = {(uintptr_t)buffer[0], sizeof buffer[0], mr->lkey};
    struct ibv_send_wr *bad_wr,
        request = {
            .wr_id = 1,
            .sg_list = &source,
            .num_sge = 1,
            .opcode = IBV_WR_RDMA_WRITE,
            .send_flags = IBV_SEND_SIGNALED,
            .wr.rdma = {.remote_addr = (uintptr_t)buffer[1], .rkey = mr->rkey},
        };
    require(!ibv_post_send(qp, &request, &bad_wr), "ibv_post_send");

    struct ibv_wc wc;
    int count;
    while ((count = ibv_poll_cq(cq, 1, &wc)) == 0)
        continue;
    require(count == 1, "ibv_poll_cq");
    if (wc.status != IBV_WC_SUCCESS) {
        fprintf(stderr, "write failed: %s\n", ibv_wc_status_str(wc.status));
        return 1;
    }
    puts(buffer[1]);
    return 0;
}
