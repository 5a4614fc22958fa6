/*
 * Random receives and polls on hfi1, qib or rxe, and sends on the first two. Those are said
 * without regard to how they were split into commands.
 */
#include "rvt_calls.h"

enum { LONGEST = 150, BAD_KEY = 0xbad };

void rvt_complete(void)
{
    struct rvt_cq_slot *cq = SOME(rvt_cqs);

    for (unsigned left = BELOW(30); cq && left; left--) {
        union {
            struct ib_uverbs_wc wc;
            uint64_t words[6];
        } entry;
        for (unsigned i = 0; i < LENGTH(entry.words); i++)
            entry.words[i] = rng_next(&rng);
        /* A flush would tell our provider that a QP is in error, and it acts on that. */
        entry.wc.status = PICK(IBV_WC_SUCCESS, IBV_WC_SUCCESS, IBV_WC_LOC_PROT_ERR);
        entry.wc.opcode = PICK(IBV_WC_SEND, IBV_WC_RDMA_READ, IBV_WC_RECV);
        entry.wc.qp_num |= 1 << 23;
        /* The iterator can't read it. */
        entry.wc.pkey_index *= !cq->may_iterate;
        entry.wc.wc_flags &= IBV_WC_GRH | IBV_WC_WITH_IMM;
        rvt_cq_push(&cq->ring, &entry.wc);
    }
}

void rvt_poll_cq(void)
{
    struct rvt_cq_slot *cq = SOME(rvt_cqs);
    struct ibv_wc completions[40];
    int wanted = MOSTLY(PICK(1, 1, 2, 16, LENGTH(completions)), 0, -1);

    if (!cq)
        return;
    int polled = ONE_IN(2) && cq->extended && wanted > 0
                     ? poll_by_iterator(cq->extended, IBV_WC_STANDARD_FLAGS, wanted, completions)
                     : ibv_poll_cq(cq->verbs, wanted, completions);
    say("polled %d of %d, tail %u", polled, wanted, *cq->ring.tail);
    for (int i = 0; i < polled; i++)
        say_bytes("completion", &completions[i], offsetof(struct ibv_wc, dlid_path_bits) + 1);
}

void take_receives(struct rvt_ring *ring, unsigned most)
{
    for (const struct rvt_receive *receive; most-- && (receive = rvt_rq_take(ring));) {
        say("receive %#llx", (unsigned long long)receive->wr_id);
        say_bytes("SGEs", receive->sges, receive->sge_count * sizeof(struct ibv_sge));
    }
}

static void post_receives(struct ibv_qp *qp, struct ibv_srq *srq, struct rvt_ring *ring,
                          uint32_t max_sge)
{
    struct ibv_recv_wr list[LONGEST], *bad = NULL;
    struct ibv_sge sges[LONGEST][MAX_SGES];
    unsigned count = ONE_IN(2) ? 1 : 1 + BELOW(20);

    for (unsigned i = 0; i < count; i++) {
        list[i].wr_id = rng_next(&rng);
        list[i].next = i + 1 < count ? &list[i + 1] : NULL;
        list[i].sg_list = sges[i];
        list[i].num_sge = ONE_IN(40) ? PICK(max_sge + 1, -1) : BELOW(max_sge + 1);
        for (int j = 0; j < list[i].num_sge; j++)
            sges[i][j] = some_sge(9000);
    }
    say_result(srq ? ibv_post_srq_recv(srq, list, &bad) : ibv_post_recv(qp, list, &bad));
    say("bad_wr %d of %u, pending %u", POSITION(bad, list), count, rvt_ring_pending(ring));
    take_receives(ring, BELOW(20));
}

void rvt_post_recv(void)
{
    struct rvt_qp_slot *qp = SOME(rvt_qps);

    /* The other cases are among the C provider's defects. */
    if (qp && !qp->verbs->srq && qp->verbs->state != IBV_QPS_RESET &&
        qp->verbs->state != IBV_QPS_ERR)
        post_receives(qp->verbs, NULL, &qp->ring, qp->cap.max_recv_sge);
}

void rvt_post_srq_recv(void)
{
    struct rvt_srq_slot *srq = SOME(rvt_srqs);

    if (srq)
        post_receives(NULL, srq->verbs, &srq->ring, srq->max_sge);
}

static const struct ibv_qp *sending;

/* Says what the kernel reads of a request. */
static void say_send(const struct ib_uverbs_send_wr *request, const struct ibv_sge *sges)
{
    const uint32_t opcode = request->opcode;

    say("send %#llx opcode %u flags %#x", request->wr_id, opcode, request->send_flags);
    if (opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM ||
        opcode == IBV_WR_SEND_WITH_INV)
        say("immediate %#x", request->ex.imm_data);
    if (sending->qp_type == IBV_QPT_UD)
        say_bytes("destination", &request->wr.ud, 12);
    else if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        say("add %#llx at %#llx, key %#x", request->wr.atomic.compare_add,
            request->wr.atomic.remote_addr, request->wr.atomic.rkey);
    else if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
        say_bytes("atomic", &request->wr.atomic, 28);
    else if (opcode <= IBV_WR_RDMA_WRITE_WITH_IMM || opcode == IBV_WR_RDMA_READ)
        say_bytes("remote", &request->wr.rdma, 12);
    say_bytes("SGEs", sges, request->num_sge * sizeof(*sges));
}

int accept_sends(struct command *command)
{
    note_command(command);
    if (command->number != IB_USER_VERBS_CMD_POST_SEND)
        return TAP_FORWARD;
    struct rvt_sends posted = rvt_sends(command);
    const struct ibv_sge *sges = posted.sges;

    CHECK(posted.qp_handle, ==, sending->handle);
    /* A bad opcode refuses the whole command, before any reply is written. */
    for (unsigned i = 0; i < posted.count; i++)
        if (posted.requests[i].opcode > IBV_WR_ATOMIC_FETCH_AND_ADD &&
            posted.requests[i].opcode != IBV_WR_SEND_WITH_INV)
            return EINVAL;
    for (unsigned i = 0; i < posted.count; sges += posted.requests[i++].num_sge) {
        if (posted.requests[i].num_sge && sges->lkey == BAD_KEY) {
            rvt_answer_sends(command, i + 1);
            return sges->length % 2 ? EINVAL : ENOMEM;
        }
        say_send(&posted.requests[i], sges);
    }
    rvt_answer_sends(command, 0);
    return 0;
}

static enum ibv_wr_opcode some_opcode(const struct ibv_qp *qp)
{
    if (qp->qp_type == IBV_QPT_UD)
        return PICK(IBV_WR_SEND, IBV_WR_SEND_WITH_IMM);
    if (qp->qp_type == IBV_QPT_UC)
        return BELOW(IBV_WR_SEND_WITH_IMM + 1);
    if (strstr(qp->context->device->name, "hfi1") && ONE_IN(8))
        return IBV_WR_SEND_WITH_INV;
    return BELOW(IBV_WR_ATOMIC_FETCH_AND_ADD + 1);
}

/* Ours checks a batch as the kernel would, which the one that we play does not. */
static void make_acceptable(struct ibv_send_wr *request)
{
    const bool datagram = sending->qp_type == IBV_QPT_UD;

    if (datagram)
        request->wr.ud.ah = a->ah;
    if (!request->num_sge)
        request->opcode = IBV_WR_SEND;
    for (struct ibv_sge *sge = request->sg_list; sge < request->sg_list + request->num_sge; sge++)
        *sge = piece(a, 8 * BELOW(512), 8 + BELOW(datagram ? 50 : 9000));
}

void rvt_post_send(void)
{
    struct rvt_qp_slot *qp = SOME(rvt_qps);
    struct ibv_send_wr list[LONGEST], *bad = NULL;
    struct ibv_sge sges[LONGEST][MAX_SGES];
    unsigned count = ONE_IN(2) ? 1 : 1 + BELOW(ONE_IN(8) ? LONGEST : 14);

    if (!qp || qp->verbs->state != IBV_QPS_RTS)
        return;
    sending = qp->verbs;
    /* The wr calls have no bad_wr to compare, and no completion ever makes room for a batch. */
    const bool may_batch = qp->verbs->pd == a->pd && qp->sent + count <= qp->cap.max_send_wr;
    const bool valid = ONE_IN(2) && (may_batch || (count == 1 && qp->cap.max_send_wr));
    qp->sent += count;
    for (unsigned i = 0; i < count; i++) {
        struct ibv_send_wr *request = &list[i];
        for (unsigned word = 0; word < sizeof(*request) / 8; word++)
            memcpy((uint64_t *)request + word, &(uint64_t){rng_next(&rng)}, 8);
        request->next = i + 1 < count ? request + 1 : NULL;
        request->sg_list = sges[i];
        request->num_sge = ONE_IN(2) ? 1 : BELOW(MAX_SGES);
        request->opcode = some_opcode(sending);
        request->send_flags = BELOW(valid ? IBV_SEND_INLINE : 2 * IBV_SEND_INLINE);
        if (sending->qp_type == IBV_QPT_UD)
            request->wr.ud.ah = some_ah();
        for (int j = 0; j < request->num_sge; j++)
            sges[i][j] = some_sge(9000);
        if (valid && count > 1)
            make_acceptable(request);
        if (!valid && ONE_IN(30))
            sges[i][0].lkey = BAD_KEY;
    }
    /* Further down a list, the outcome would depend on where the provider splits it. */
    if (!valid)
        list[0].opcode = MOSTLY(list[0].opcode, IBV_WR_LOCAL_INV, IBV_WR_TSO, 0xf0);
    const bool is_foreign =
        sending->qp_type == IBV_QPT_UD && list->wr.ud.ah->pd->handle != sending->pd->handle;
    struct endpoint end = {.qp = qp->verbs, .qp_ex = valid && !is_foreign ? qp->extended : NULL};
    say_result(end.qp_ex ? try_batch(&end, list) : ibv_post_send(qp->verbs, list, &bad));
    say("bad_wr %d of %u", POSITION(bad, list), count);
}
