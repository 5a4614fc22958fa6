/* The device completes requests in random order and ways, and the program polls for them. */
#include "efa_calls.h"

enum { MAX_POLL = 40, UNKNOWN_QPN = 0xfff0 };

static void push(struct cq_slot *cq, uint32_t sub_cq, struct efa_cqe cqe)
{
    if (cq->unread == cq->device.depth)
        drain(cq);
    cq->unread++;
    efa_cq_push(&cq->device, sub_cq, cqe);
}

static void describe_message(struct efa_cqe *cqe)
{
    cqe->length = BELOW(1 << 16);
    cqe->ah = ONE_IN(2) ? 0xffff : BELOW(100);
    cqe->source_qpn = BELOW(1 << 16);
    cqe->immediate = rng_next(&rng);
    for (unsigned i = 0; i < sizeof(cqe->source_gid); i++)
        cqe->source_gid[i] = BELOW(256);
    if (ONE_IN(2))
        cqe->flags |= CQE_IMMEDIATE;
    if (!old_api && ONE_IN(4))
        cqe->flags |= CQE_IMMEDIATE | EFA_WRITE << CQE_OPERATION_SHIFT;
}

static void complete_one(struct qp_slot *qp)
{
    struct efa_cqe *held = &qp->in_flight[BELOW(qp->in_flight_count)], cqe = *held;

    *held = qp->in_flight[--qp->in_flight_count];
    if (ONE_IN(5))
        cqe.status = ONE_IN(10) ? BELOW(256) : BELOW(20);
    if (cqe.flags & CQE_SEND) {
        push(qp->send_cq, qp->device.sq.sub_cq, cqe);
    } else {
        describe_message(&cqe);
        push(qp->recv_cq, qp->device.rq.sub_cq, cqe);
    }
}

void complete(void)
{
    struct qp_slot *qp = some_qp();

    if (!qp)
        return;
    for (unsigned left = BELOW(24); left && qp->in_flight_count; left--)
        complete_one(qp);

    struct efa_cqe extra = {.flags = CQE_RECV, .qpn = qp->device.verbs->qp_num};
    describe_message(&extra);
    if (qp->unsolicited && ONE_IN(3)) {
        extra.id = BELOW(1 << 16);
        extra.flags |= CQE_UNSOLICITED | CQE_IMMEDIATE | EFA_WRITE << CQE_OPERATION_SHIFT;
        push(qp->recv_cq, qp->device.rq.sub_cq, extra);
    } else if (!old_api && ONE_IN(20)) {
        extra.qpn = UNKNOWN_QPN;
        push(qp->recv_cq, qp->device.rq.sub_cq, extra);
    }
}

static void say_doorbell(const struct cq_slot *cq)
{
    if (cq->device.doorbell)
        say("CQ doorbell %#x", *cq->device.doorbell);
}

static int poll_at_most(struct cq_slot *cq, int wanted)
{
    struct ibv_wc completions[MAX_POLL];

    memset(completions, 0xa5, sizeof(completions));
    int polled = ibv_poll_cq(cq->device.verbs, wanted, completions);
    say("polled %d of %d", polled, wanted);
    for (const struct ibv_wc *wc = completions; wc < completions + polled; wc++) {
        say("wr_id %#llx status %d vendor %u opcode %d qp %u flags %#x",
            (unsigned long long)wc->wr_id, wc->status, wc->vendor_err, wc->opcode, wc->qp_num,
            wc->wc_flags);
        if (wc->opcode & IBV_WC_RECV)
            say("length %u source %u slid %u sl %u", wc->byte_len, wc->src_qp, wc->slid, wc->sl);
        if (wc->wc_flags & IBV_WC_WITH_IMM)
            say("immediate %#x", wc->imm_data);
    }
    say_doorbell(cq);
    if (polled == 0 && wanted > 0)
        cq->unread = 0;
    return polled;
}

void drain(struct cq_slot *cq)
{
    while (cq->unread)
        poll_at_most(cq, MAX_POLL);
}

void settle(struct qp_slot *qp)
{
    while (qp->in_flight_count)
        complete_one(qp);
    drain(qp->send_cq);
    drain(qp->recv_cq);
}

void poll_cq(void)
{
    struct cq_slot *cq = some_cq();

    if (cq)
        poll_at_most(cq, MOSTLY(PICK(1, 1, 2, 5, 16, MAX_POLL), 0, -1));
}

static void say_current(const struct cq_slot *cq)
{
    struct ibv_cq_ex *extended = cq->device.extended;
    struct efadv_cq *efa = efadv_cq_from_ibv_cq_ex(extended);
    enum ibv_wc_opcode opcode = ibv_wc_read_opcode(extended);
    unsigned flags = ibv_wc_read_wc_flags(extended);
    union ibv_gid gid;

    say("wr_id %#llx status %d vendor %u opcode %d flags %#x", (unsigned long long)extended->wr_id,
        extended->status, ibv_wc_read_vendor_err(extended), opcode, flags);
    if (cq->wc_flags & IBV_WC_EX_WITH_BYTE_LEN)
        say("length %u", ibv_wc_read_byte_len(extended));
    if (cq->wc_flags & IBV_WC_EX_WITH_QP_NUM)
        say("qp %u", ibv_wc_read_qp_num(extended));
    if (cq->efa_wc_flags & EFADV_WC_EX_WITH_IS_UNSOLICITED)
        say("unsolicited %d", efadv_wc_is_unsolicited(efa));
    /* A send's entry has its id in these places. */
    if (!(opcode & IBV_WC_RECV))
        return;
    if (cq->wc_flags & IBV_WC_EX_WITH_IMM && flags & IBV_WC_WITH_IMM)
        say("immediate %#x", ibv_wc_read_imm_data(extended));
    if (cq->wc_flags & IBV_WC_EX_WITH_SRC_QP)
        say("source %u", ibv_wc_read_src_qp(extended));
    if (cq->wc_flags & IBV_WC_EX_WITH_SLID)
        say("slid %u", ibv_wc_read_slid(extended));
    if (cq->wc_flags & IBV_WC_EX_WITH_SL)
        say("sl %u", ibv_wc_read_sl(extended));
    if (cq->wc_flags & IBV_WC_EX_WITH_DLID_PATH_BITS)
        say("path bits %u", ibv_wc_read_dlid_path_bits(extended));
    if (cq->efa_wc_flags & EFADV_WC_EX_WITH_SGID && say_result(efadv_wc_read_sgid(efa, &gid)))
        say_bytes("source GID", &gid, sizeof(gid));
}

void iterate(void)
{
    struct cq_slot *cq = some_cq();
    struct ibv_poll_cq_attr attr = {.comp_mask = ONE_IN(40)};

    if (!cq || !cq->device.extended)
        return;
    int result = ibv_start_poll(cq->device.extended, &attr);
    if (say_result(result)) {
        unsigned left = PICK(1, 2, 5, 100);
        do
            say_current(cq);
        while (--left && say_result(result = ibv_next_poll(cq->device.extended)));
        ibv_end_poll(cq->device.extended);
    }
    say_doorbell(cq);
    if (result == ENOENT)
        cq->unread = 0;
}

void arm(void)
{
    struct cq_slot *cq = some_cq();

    if (!cq || !cq->device.doorbell)
        return;
    say_result(ibv_req_notify_cq(cq->device.verbs, ONE_IN(5)));
    say_doorbell(cq);
}

/* Each event advances the sequence number in the CQ's later doorbells. */
void deliver_event(void)
{
    const struct cq_slot *cq = some_cq();
    struct ibv_cq *named;
    void *cq_context;
    int ends[2];

    if (!cq || !cq->device.doorbell)
        return;
    struct ib_uverbs_comp_event_desc event = {(uintptr_t)cq->device.verbs};
    CHECK(pipe(ends) == 0 && write(ends[1], &event, sizeof(event)) == sizeof(event));
    /* The kernel doesn't know of this event, so it must not be acknowledged. */
    struct ibv_comp_channel stand_in = {.context = a->context, .fd = ends[0]};
    say_result(ibv_get_cq_event(&stand_in, &named, &cq_context));
    say("its CQ %d", named == cq->device.verbs);
    CHECK(close(ends[0]) == 0 && close(ends[1]) == 0);
}
