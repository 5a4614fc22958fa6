/*
 * Random posts and polls on hfi1 or qib. Sends are said without regard to how they were split
 * into commands.
 */
#include "require.h"
#include "rvt_calls.h"

enum { MAX_LIST = 150, BAD_KEY = 0xbad };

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

static int poll_by_iterator(struct ibv_cq_ex *cq, int wanted, struct ibv_wc *completions)
{
    int polled = 0;

    if (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}))
        return 0;
    do
        completions[polled++] = (struct ibv_wc){
            .wr_id = cq->wr_id,
            .status = cq->status,
            .opcode = ibv_wc_read_opcode(cq),
            .vendor_err = ibv_wc_read_vendor_err(cq),
            .byte_len = ibv_wc_read_byte_len(cq),
            .imm_data = ibv_wc_read_imm_data(cq),
            .qp_num = ibv_wc_read_qp_num(cq),
            .src_qp = ibv_wc_read_src_qp(cq),
            .wc_flags = ibv_wc_read_wc_flags(cq),
            .slid = ibv_wc_read_slid(cq),
            .sl = ibv_wc_read_sl(cq),
            .dlid_path_bits = ibv_wc_read_dlid_path_bits(cq),
        };
    while (polled < wanted && ibv_next_poll(cq) == 0);
    ibv_end_poll(cq);
    return polled;
}

void rvt_poll_cq(void)
{
    struct rvt_cq_slot *cq = SOME(rvt_cqs);
    struct ibv_wc completions[40];
    int wanted = MOSTLY(PICK(1, 1, 2, 16, LENGTH(completions)), 0, -1);

    if (!cq)
        return;
    int polled = ONE_IN(2) && cq->extended && wanted > 0
                     ? poll_by_iterator(cq->extended, wanted, completions)
                     : ibv_poll_cq(cq->verbs, wanted, completions);
    say("polled %d of %d, tail %u", polled, wanted, cq->ring.indexes->tail);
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
    struct ibv_recv_wr list[MAX_LIST], *bad = NULL;
    struct ibv_sge sges[MAX_LIST][MAX_SGES];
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
    say("bad_wr %d of %u, head %u", POSITION(bad, list), count, ring->indexes->head);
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

    REQUIRE_EQUAL(posted.qp_handle, sending->handle);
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

static void start_request(struct ibv_qp_ex *qp, const struct ibv_send_wr *request)
{
    const uint32_t key = request->wr.rdma.rkey;
    const uint64_t address = request->wr.rdma.remote_addr;

    qp->wr_id = request->wr_id;
    qp->wr_flags = request->send_flags;
    switch (request->opcode) {
    case IBV_WR_RDMA_WRITE:
        ibv_wr_rdma_write(qp, key, address);
        break;
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        ibv_wr_rdma_write_imm(qp, key, address, request->imm_data);
        break;
    case IBV_WR_RDMA_READ:
        ibv_wr_rdma_read(qp, key, address);
        break;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
        ibv_wr_atomic_cmp_swp(qp, request->wr.atomic.rkey, address, request->wr.atomic.compare_add,
                              request->wr.atomic.swap);
        break;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        ibv_wr_atomic_fetch_add(qp, request->wr.atomic.rkey, address,
                                request->wr.atomic.compare_add);
        break;
    case IBV_WR_SEND_WITH_IMM:
        ibv_wr_send_imm(qp, request->imm_data);
        break;
    case IBV_WR_SEND_WITH_INV:
        ibv_wr_send_inv(qp, request->invalidate_rkey);
        break;
    default:
        ibv_wr_send(qp);
    }
}

static int post_by_wr_calls(struct ibv_qp_ex *qp, const struct ibv_send_wr *request)
{
    ibv_wr_start(qp);
    for (; request; request = request->next) {
        const struct ibv_sge *sge = request->sg_list;
        start_request(qp, request);
        if (qp->qp_base.qp_type == IBV_QPT_UD)
            ibv_wr_set_ud_addr(qp, request->wr.ud.ah, request->wr.ud.remote_qpn,
                               request->wr.ud.remote_qkey);
        if (request->num_sge == 1)
            ibv_wr_set_sge(qp, sge->lkey, sge->addr, sge->length);
        else
            ibv_wr_set_sge_list(qp, request->num_sge, sge);
    }
    return ibv_wr_complete(qp);
}

void rvt_post_send(void)
{
    const struct rvt_qp_slot *qp = SOME(rvt_qps);
    struct ibv_send_wr list[MAX_LIST], *bad = NULL;
    struct ibv_sge sges[MAX_LIST][MAX_SGES];
    unsigned count = ONE_IN(2) ? 1 : 1 + BELOW(ONE_IN(8) ? MAX_LIST : 14);

    if (!qp || qp->verbs->state != IBV_QPS_RTS)
        return;
    sending = qp->verbs;
    /* The wr calls have no bad_wr to compare. */
    const bool valid = ONE_IN(2) && count <= qp->cap.max_send_wr;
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
        if (!valid && ONE_IN(30))
            sges[i][0].lkey = BAD_KEY;
    }
    /* Further down a list, the outcome would depend on where the provider splits it. */
    if (!valid)
        list[0].opcode = MOSTLY(list[0].opcode, IBV_WR_LOCAL_INV, IBV_WR_TSO, 0xf0);
    struct ibv_qp_ex *extended = valid ? qp->extended : NULL;
    say_result(extended ? post_by_wr_calls(extended, list) : ibv_post_send(qp->verbs, list, &bad));
    say("bad_wr %d of %u", POSITION(bad, list), count);
}
