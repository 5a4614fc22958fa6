#include "link.h"

#include <infiniband/efadv.h>
#include <string.h>
#include <sys/mman.h>

static void create_qp(struct end *end, const char *kind, bool extended)
{
    bool srd = !strncmp(kind, "srd", 3);
    struct ibv_qp_init_attr_ex init = {
        .send_cq = end->cq,
        .recv_cq = end->cq,
        .srq = end->srq,
        .cap = {.max_send_wr = DEPTH, .max_recv_wr = DEPTH, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = srd                       ? IBV_QPT_DRIVER
                   : !strncmp(kind, "rc", 2) ? IBV_QPT_RC
                   : !strncmp(kind, "uc", 2) ? IBV_QPT_UC
                                             : IBV_QPT_UD,
        .comp_mask = IBV_QP_INIT_ATTR_PD | (extended ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
        .pd = end->pd,
        .send_ops_flags = IBV_QP_EX_WITH_SEND,
    };
    if (srd || init.qp_type == IBV_QPT_RC)
        init.send_ops_flags |= IBV_QP_EX_WITH_RDMA_READ;
    struct efadv_qp_init_attr efa = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
    end->qp = srd ? efadv_create_qp_ex(end->context, &init, &efa, sizeof efa)
                  : ibv_create_qp_ex(end->context, &init);
    CHECK(end->qp);
    end->qp_ex = extended ? ibv_qp_to_qp_ex(end->qp) : NULL;
    end->depth = init.cap.max_send_wr;
}

static void open_end(struct end *end, struct ibv_device *device, const char *kind)
{
    bool extended = strstr(kind, "+ex");
    CHECK(end->context = ibv_open_device(device));
    CHECK(end->pd = ibv_alloc_pd(end->context));
    int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ;
    void *buffer =
        mmap(NULL, BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(end->mr = ibv_reg_mr(end->pd, buffer, BUFFER_SIZE, access));
    if (extended) {
        /* No fields are asked for, so a tracer has to add the ones that it needs. */
        struct ibv_cq_init_attr_ex init = {.cqe = 4 * DEPTH};
        CHECK(end->cq_ex = ibv_create_cq_ex(end->context, &init));
        end->cq = ibv_cq_ex_to_cq(end->cq_ex);
    } else {
        CHECK(end->cq = ibv_create_cq(end->context, 4 * DEPTH, NULL, NULL, 0));
    }
    if (strstr(kind, "+srq")) {
        struct ibv_srq_init_attr init = {.attr = {.max_wr = DEPTH, .max_sge = 1}};
        CHECK(end->srq = ibv_create_srq(end->pd, &init));
    }
    create_qp(end, kind, extended);
}

static struct ibv_ah_attr address_of(const struct end *end)
{
    struct ibv_port_attr port;
    CHECK(!ibv_query_port(end->context, 1, &port));
    struct ibv_ah_attr address = {.dlid = port.lid, .port_num = 1, .is_global = !port.lid};
    CHECK(!ibv_query_gid(end->context, 1, 0, &address.grh.dgid));
    return address;
}

static void make_ready(struct end *end, const struct end *peer)
{
    struct ibv_qp_attr attr = {
        .port_num = 1,
        .qkey = QKEY,
        .qp_access_flags = IBV_ACCESS_REMOTE_READ,
        .ah_attr = address_of(peer),
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = peer->qp->qp_num,
        .max_dest_rd_atomic = 1,
        .max_rd_atomic = 1,
        .min_rnr_timer = 1,
        .timeout = 10,
        .retry_cnt = 3,
        .rnr_retry = 7,
    };
    int init = IBV_QP_PKEY_INDEX | IBV_QP_PORT, rtr = 0, rts = IBV_QP_SQ_PSN;
    enum ibv_qp_type type = end->qp->qp_type;
    if (type == IBV_QPT_RC || type == IBV_QPT_UC) {
        init |= IBV_QP_ACCESS_FLAGS;
        rtr |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    } else {
        init |= IBV_QP_QKEY;
        CHECK(end->ah = ibv_create_ah(end->pd, &attr.ah_attr));
    }
    if (type == IBV_QPT_RC) {
        rtr |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        rts |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    }
    const int masks[] = {[IBV_QPS_INIT] = init, [IBV_QPS_RTR] = rtr, [IBV_QPS_RTS] = rts};
    for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
        CHECK(!ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | masks[attr.qp_state]));
}

static int by_name(const void *left, const void *right)
{
    return strcmp((*(struct ibv_device *const *)left)->name,
                  (*(struct ibv_device *const *)right)->name);
}

void connect_ends(struct end *sender, struct end *receiver, const char *kind)
{
    int count = 0;
    struct ibv_device **devices = ibv_get_device_list(&count);
    CHECK(count > 0);
    qsort(devices, count, sizeof *devices, by_name);
    open_end(sender, devices[0], kind);
    open_end(receiver, devices[count - 1], kind);
    make_ready(sender, receiver);
    make_ready(receiver, sender);
    ibv_free_device_list(devices);
}
