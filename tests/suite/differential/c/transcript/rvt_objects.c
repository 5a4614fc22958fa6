/* Random creation, change and destruction of the queues of hfi1, qib and rxe. */
#include "rvt_calls.h"

struct rvt_cq_slot rvt_cqs[CQS];
struct rvt_srq_slot rvt_srqs[SRQS];
struct rvt_qp_slot rvt_qps[QPS];

static struct ibv_cq *create_cq(struct rvt_cq_slot *cq, int entries,
                                struct ibv_comp_channel *events)
{
    struct ibv_cq_init_attr_ex attr = {.cqe = entries,
                                       .cq_context = cq,
                                       .channel = events,
                                       .comp_vector = MOSTLY(0, 10000),
                                       .wc_flags = IBV_WC_STANDARD_FLAGS};

    cq->may_iterate = ONE_IN(2);
    cq->extended = cq->may_iterate ? ibv_create_cq_ex(a->context, &attr) : NULL;
    if (cq->extended)
        return ibv_cq_ex_to_cq(cq->extended);
    return ibv_create_cq(a->context, entries, cq, events, attr.comp_vector);
}

static void toggle_cq(void)
{
    struct rvt_cq_slot *cq = &rvt_cqs[BELOW(CQS)];
    int entries = MOSTLY(PICK(1, 4, 7, 85, 200), 0, -1, 1 << 28);
    struct ibv_comp_channel *events = ONE_IN(3) ? a->channel : NULL;

    if (cq->verbs) {
        if (ONE_IN(2) && say_result(ibv_destroy_cq(cq->verbs)))
            cq->verbs = NULL;
    } else if (say_created(cq->verbs = create_cq(cq, entries, events))) {
        cq->ring = rvt_cq_adopt(cq->verbs);
        say("%d entries", cq->verbs->cqe);
    }
}

static void resize_cq(void)
{
    struct rvt_cq_slot *cq = SOME(rvt_cqs);

    if (!cq)
        return;
    if (say_result(ibv_resize_cq(cq->verbs, MOSTLY(1 + BELOW(200), 0, 1 << 28))))
        cq->ring = rvt_cq_adopt(cq->verbs);
    say("%d entries", cq->verbs->cqe);
}

static void arm(void)
{
    const struct rvt_cq_slot *cq = SOME(rvt_cqs);

    if (cq)
        say_result(ibv_req_notify_cq(cq->verbs, PICK(0, 1, 5)));
}

static void toggle_srq(void)
{
    struct rvt_srq_slot *srq = &rvt_srqs[BELOW(SRQS)];
    struct ibv_srq_init_attr attr = {.srq_context = srq};

    attr.attr.max_wr = MOSTLY(PICK(1, 5, 40), 0, 1 << 28);
    attr.attr.max_sge = MOSTLY(1 + BELOW(3), 0, 1000);
    if (srq->verbs) {
        if (ONE_IN(2) && say_result(ibv_destroy_srq(srq->verbs)))
            srq->verbs = NULL;
    } else if (say_created(srq->verbs = ibv_create_srq(some_pd(), &attr))) {
        srq->max_sge = attr.attr.max_sge;
        srq->ring = rvt_srq_adopt(attr.attr.max_wr, attr.attr.max_sge);
        say("depth %u, SGEs %u", attr.attr.max_wr, attr.attr.max_sge);
    }
}

static void modify_srq(void)
{
    struct rvt_srq_slot *srq = SOME(rvt_srqs);
    struct ibv_srq_attr attr = {.max_wr = MOSTLY(1 + BELOW(200), 1 << 28)};
    int mask = BELOW(4);

    if (!srq)
        return;
    attr.srq_limit = BELOW(8);
    if (say_result(ibv_modify_srq(srq->verbs, &attr, mask)) && mask & IBV_SRQ_MAX_WR)
        srq->ring = rvt_srq_adopt(attr.max_wr, srq->max_sge);
    if (say_result(ibv_query_srq(srq->verbs, &attr)))
        say_bytes("attributes", &attr, sizeof(attr));
}

static struct ibv_qp *create_either_way(struct rvt_qp_slot *slot, struct ibv_pd *pd,
                                        struct ibv_qp_init_attr *attr)
{
    struct ibv_qp_init_attr_ex extended = {
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = pd,
        .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM,
    };

    memcpy(&extended, attr, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
    if (attr->qp_type != IBV_QPT_UD)
        extended.send_ops_flags |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    if (attr->qp_type == IBV_QPT_RC)
        extended.send_ops_flags |= IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                                   IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    if (attr->qp_type == IBV_QPT_RC && strstr(pd->context->device->name, "hfi1"))
        extended.send_ops_flags |= IBV_QP_EX_WITH_SEND_WITH_INV;
    if (attr->qp_type != IBV_QPT_UD && is_rxe(pd->context))
        extended.send_ops_flags |= IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_BIND_MW;
    if (attr->qp_type == IBV_QPT_RC && is_rxe(pd->context))
        extended.send_ops_flags |=
            IBV_QP_EX_WITH_LOCAL_INV |
            (old_api ? 0 : IBV_QP_EX_WITH_FLUSH | IBV_QP_EX_WITH_ATOMIC_WRITE);
    struct ibv_qp *qp = ONE_IN(2) ? ibv_create_qp_ex(pd->context, &extended) : NULL;
    slot->extended = qp ? ibv_qp_to_qp_ex(qp) : NULL;
    if (!qp)
        return ibv_create_qp(pd, attr);
    attr->cap = extended.cap;
    return qp;
}

static void create_qp(struct rvt_qp_slot *qp)
{
    const struct rvt_cq_slot *send_cq = SOME(rvt_cqs), *recv_cq = SOME(rvt_cqs);
    const struct rvt_srq_slot *srq = ONE_IN(3) ? SOME(rvt_srqs) : NULL;

    if (!send_cq || !recv_cq)
        return;
    struct ibv_qp_init_attr attr = {
        qp, send_cq->verbs, recv_cq->verbs, srq ? srq->verbs : NULL, {0}, 0, 0};
    attr.cap.max_send_wr = MOSTLY(PICK(1, 20, 200), 0, 1 << 28);
    attr.cap.max_recv_wr = MOSTLY(PICK(1, 5, 40), 0, 1 << 28);
    attr.cap.max_send_sge = MOSTLY(MAX_SGES - 1, 1000);
    attr.cap.max_recv_sge = MOSTLY(1 + BELOW(3), 0, 1000);
    attr.qp_type = MOSTLY(PICK(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD), IBV_QPT_DRIVER);
    if (is_rxe(a->context))
        attr.cap.max_inline_data = MOSTLY(PICK(0, MAX_INLINE), 1 << 20);
    attr.sq_sig_all = ONE_IN(3);
    if (!say_created(qp->verbs = create_either_way(qp, some_pd(), &attr)))
        return;
    qp->cap = attr.cap;
    qp->sent = 0;
    if (!srq)
        qp->ring = rvt_rq_adopt(attr.cap.max_recv_wr, attr.cap.max_recv_sge);
    if (is_rxe(a->context))
        qp->sends = rxe_sq_adopt();
    say_capacities(&attr.cap);
    say("number %u, type %d, state %d", qp->verbs->qp_num, qp->verbs->qp_type, qp->verbs->state);
    if (!ONE_IN(4))
        make_ready(qp->verbs);
}

static void toggle_qp(void)
{
    struct rvt_qp_slot *qp = &rvt_qps[BELOW(QPS)];

    if (!qp->verbs)
        create_qp(qp);
    else if (ONE_IN(6) && say_result(ibv_destroy_qp(qp->verbs)))
        qp->verbs = NULL;
}

static void modify_qp(void)
{
    struct rvt_qp_slot *qp = SOME(rvt_qps);

    if (!qp)
        return;
    enum ibv_qp_state state = some_next_state(qp->verbs);
    /* Ours clears a deep queue's count in the kernel with traffic, which nobody here carries. */
    if (state == IBV_QPS_RESET && qp->cap.max_recv_wr >= 16 && !is_rxe(a->context))
        return;
    if (!qp->verbs->srq && (state == IBV_QPS_RESET || state == IBV_QPS_ERR))
        take_receives(&qp->ring, UINT32_MAX);
    while (is_rxe(a->context) && state == IBV_QPS_RESET && rxe_sq_take(&qp->sends))
        continue;
    modify_this_qp(qp->verbs, state);
}

static void query_some_qp(void)
{
    const struct rvt_qp_slot *qp = SOME(rvt_qps);

    if (qp)
        query_this_qp(qp->verbs);
}

static void multicast(void)
{
    const struct rvt_qp_slot *qp = SOME(rvt_qps);
    union ibv_gid group = {.raw = {MOSTLY(0xff, 0xfe), [15] = 1}};
    uint16_t lid = MOSTLY(0xc001, 1);

    if (!qp)
        return;
    say_result(ibv_attach_mcast(qp->verbs, &group, lid));
    say_result(ibv_detach_mcast(qp->verbs, &group, lid));
}

void rvt_transcribe(void)
{
    const bool rxe = is_rxe(a->context);
    const struct action actions[] = {
        ACTION(toggle_pd, 2),
        ACTION(toggle_region, 2),
        ACTION(toggle_address, 2),
        ACTION(toggle_cq, 6),
        ACTION(resize_cq, 3),
        ACTION(arm, 2),
        ACTION(toggle_srq, 3),
        ACTION(modify_srq, 3),
        ACTION(toggle_qp, 12),
        ACTION(modify_qp, 8),
        ACTION(query_some_qp, 2),
        ACTION(multicast, 2),
        ACTION(query_device, 1),
        ACTION(query_port, 1),
        ACTION(rvt_post_send, 30 * !rxe),
        ACTION(rvt_post_recv, 25),
        ACTION(rvt_post_srq_recv, 15),
        ACTION(rvt_complete, 20),
        ACTION(rvt_poll_cq, 30),
        ACTION(rxe_toggle_window, 3 * rxe),
        ACTION(rxe_bind_window, 5 * rxe),
        ACTION(rxe_post_send, 30 * rxe),
        ACTION(rxe_post_batch, 40 * rxe),
    };

    tap.before_command = rxe ? note_doorbell : accept_sends;
    transcribe(actions, LENGTH(actions));
}
