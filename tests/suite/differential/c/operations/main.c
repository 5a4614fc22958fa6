/*
 * Tries every verbs operation with valid arguments, and prints a line for each: its name, a tab,
 * and "yes" if it worked or "no" if it is not supported. Any other outcome is a failure.
 */
#include "kit.h"
#include "rig/rig.h"

enum { DEPTH = 16 };

static bool report(const char *name, int error)
{
    if (error && error != EOPNOTSUPP && error != ENOSYS && error != EPROTONOSUPPORT)
        FAIL("%s gave errno %d", name, error);
    printf("%s\t%s\n", name, error ? "no" : "yes");
    return !error;
}

/* For a call that returns an errno, and that needs `object` to exist. */
#define TRY(object, function, ...) report(#function, (object) ? function(__VA_ARGS__) : EOPNOTSUPP)
#define CREATE(function, ...)                                                                      \
    ({                                                                                             \
        void *created_ = function(__VA_ARGS__);                                                    \
        report(#function, created_ ? 0 : errno);                                                   \
        created_;                                                                                  \
    })

static void try_device(struct ibv_context *context)
{
    struct ibv_device_attr_ex device;
    struct ibv_port_attr port;
    uint64_t speed;

    TRY(true, ibv_query_device_ex, context, NULL, &device);
    TRY(true, ibv_query_port, context, 1, &port);
    TRY(true, ibv_query_port_speed, context, 1, &speed);
    struct ibv_pd *pd = CREATE(ibv_alloc_pd, context);
    struct ibv_td *td = CREATE(ibv_alloc_td, context, &(struct ibv_td_init_attr){0});
    struct ibv_pd *parent =
        CREATE(ibv_alloc_parent_domain, context, &(struct ibv_parent_domain_init_attr){.pd = pd});
    CHECK(!parent || ibv_dealloc_pd(parent) == 0);
    TRY(td, ibv_dealloc_td, td);
    TRY(pd, ibv_dealloc_pd, pd);
    struct ibv_ah *ah = CREATE(ibv_create_ah, a->pd, &a->address);
    TRY(ah, ibv_destroy_ah, ah);
}

static void try_memory(struct ibv_pd *pd)
{
    const int access = IBV_ACCESS_LOCAL_WRITE;
    int dmabuf = memory_file(4096, NULL);

    struct ibv_mr *mr = CREATE(ibv_reg_mr, pd, a->buffer, 4096, access | IBV_ACCESS_ON_DEMAND);
    CREATE(ibv_reg_dmabuf_mr, pd, 0, 4096, 0, dmabuf, access);
    struct ibv_sge range = {(uintptr_t)a->buffer, 4096, mr->lkey};
    TRY(true, ibv_advise_mr, pd, IBV_ADVISE_MR_ADVICE_PREFETCH, IBV_ADVISE_MR_FLAG_FLUSH, &range,
        1);
    TRY(mr, ibv_dereg_mr, mr);
    CREATE(ibv_alloc_mw, pd, IBV_MW_TYPE_1);
}

static void try_completion_queues(struct ibv_context *context)
{
    struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
    struct ibv_wc wc;

    struct ibv_cq *cq = CREATE(ibv_create_cq, context, DEPTH, NULL, channel, 0);
    CREATE(ibv_create_cq_ex, context, &(struct ibv_cq_init_attr_ex){.cqe = DEPTH});
    TRY(cq, ibv_poll_cq, cq, 1, &wc);
    TRY(cq, ibv_req_notify_cq, cq, 0);
    TRY(cq, ibv_resize_cq, cq, 2 * DEPTH);
    TRY(cq, ibv_destroy_cq, cq);
}

static void try_shared_receive_queues(struct ibv_recv_wr *receive)
{
    struct ibv_srq_init_attr init = {.attr = {DEPTH, 1, 0}};
    struct ibv_srq_attr attr = {.max_wr = 2 * DEPTH};
    struct ibv_recv_wr *bad;

    struct ibv_srq *srq = CREATE(ibv_create_srq, a->pd, &init);
    TRY(srq, ibv_modify_srq, srq, &attr, IBV_SRQ_MAX_WR);
    TRY(srq, ibv_query_srq, srq, &attr);
    TRY(srq, ibv_post_srq_recv, srq, receive, &bad);
    TRY(srq, ibv_destroy_srq, srq);
}

static void try_counters(struct ibv_context *context, struct ibv_qp *qp)
{
    struct ibv_qp_attach_comp_cntr_attr attach = {.op_mask = IBV_QP_ATTACH_COMP_CNTR_OP_SEND};
    struct ibv_comp_cntr_init_attr init = {0};
    struct ibv_comp_cntr_caps caps;
    uint64_t value;

    TRY(true, ibv_query_comp_cntr_caps, context, &caps);
    struct ibv_comp_cntr *counter = CREATE(ibv_create_comp_cntr, context, &init);
    TRY(counter, ibv_set_comp_cntr, counter, 1);
    TRY(counter, ibv_set_err_comp_cntr, counter, 1);
    TRY(counter, ibv_inc_comp_cntr, counter, 1);
    TRY(counter, ibv_inc_err_comp_cntr, counter, 1);
    TRY(counter, ibv_read_comp_cntr, counter, &value);
    TRY(counter, ibv_read_err_comp_cntr, counter, &value);
    TRY(counter, ibv_destroy_comp_cntr, counter);
    TRY(counter, ibv_qp_attach_comp_cntr, qp, ibv_create_comp_cntr(context, &init), &attach);
}

static void try_queue_pairs(struct ibv_recv_wr *receive)
{
    struct ibv_qp_init_attr init = {NULL,       a->cq, a->cq, NULL, {DEPTH, DEPTH, 2, 2, 0},
                                    IBV_QPT_UD, 0};
    struct ibv_send_wr *bad_send,
        send = {.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED, .wr.ud = {a->ah, 1, QKEY}};
    const union ibv_gid group = {.raw = {0xff, [15] = 1}};
    struct ibv_recv_wr *bad_receive;
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTS};

    struct ibv_qp *qp = CREATE(ibv_create_qp, a->pd, &init);
    try_counters(a->context, ibv_create_qp(a->pd, &init));
    make_ready(qp);
    TRY(qp, ibv_modify_qp, qp, &attr, IBV_QP_STATE);
    TRY(qp, ibv_query_qp, qp, &attr, IBV_QP_STATE, &init);
    report("ibv_query_qp_data_in_order",
           ibv_query_qp_data_in_order(qp, IBV_WR_SEND, IBV_QUERY_QP_DATA_IN_ORDER_RETURN_CAPS)
               ? 0
               : EOPNOTSUPP);
    TRY(qp, ibv_post_send, qp, &send, &bad_send);
    TRY(qp, ibv_post_recv, qp, receive, &bad_receive);
    TRY(qp, ibv_attach_mcast, qp, &group, 0xc001);
    TRY(qp, ibv_detach_mcast, qp, &group, 0xc001);
    TRY(qp, ibv_destroy_qp, qp);
}

static void try_wr_calls(void)
{
    static const char *const names[] = {
        "ibv_wr_rdma_write",       "ibv_wr_rdma_write_imm", "ibv_wr_send",
        "ibv_wr_send_imm",         "ibv_wr_rdma_read",      "ibv_wr_atomic_cmp_swp",
        "ibv_wr_atomic_fetch_add", "ibv_wr_local_inv",      "ibv_wr_bind_mw",
        "ibv_wr_send_inv",         "ibv_wr_send_tso",       "ibv_wr_flush",
        "ibv_wr_atomic_write",
    };

    for (unsigned bit = 0; bit < LENGTH(names); bit++) {
        struct ibv_qp_init_attr_ex attr =
            init_attr(OPTIONS(.pd = a->pd, .cq = a->cq, .send_ops = 1 << bit));
        report(names[bit], try_qp(&attr) ? 0 : errno);
    }
}

int main(void)
{
    struct ibv_recv_wr *receive = receive_list(add_cq(open_rig()), 1, 1, 64);

    try_device(a->context);
    try_memory(a->pd);
    try_completion_queues(a->context);
    try_shared_receive_queues(receive);
    try_queue_pairs(receive);
    try_wr_calls();
    return 0;
}
