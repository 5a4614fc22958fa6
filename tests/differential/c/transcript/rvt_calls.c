/*
 * Random calls on hfi1 or qib. The program plays the kernel for POST_SEND too, and says the
 * requests without regard to how they were split into commands.
 */
#include "require.h"
#include "rvt_device.h"
#include "verbs_calls.h"

enum { CQS = 3, QPS = 4, SRQS = 2, MAX_LIST = 150, MAX_SGES = 5, BAD_KEY = 0xbad };

static struct cq_slot {
    struct ibv_cq *verbs;
    struct rvt_ring ring;
} cqs[CQS];

static struct srq_slot {
    struct ibv_srq *verbs;
    struct rvt_ring ring;
    uint32_t max_sge;
} srqs[SRQS];

static struct qp_slot {
    struct ibv_qp *verbs;
    struct rvt_ring ring;
    struct ibv_qp_cap cap;
} qps[QPS];

/* The slot that is drawn, or NULL if it is free. */
#define SOME(slots)                                                                                \
    ({                                                                                             \
        __typeof__(&(slots)[0]) slot_ = &(slots)[BELOW(LENGTH(slots))];                            \
        slot_->verbs ? slot_ : NULL;                                                               \
    })

static void toggle_cq(void)
{
    struct cq_slot *cq = &cqs[BELOW(CQS)];
    int entries = MOSTLY(PICK(1, 4, 7, 85, 200), 0, -1, 1 << 28);
    struct ibv_comp_channel *events = ONE_IN(3) ? channel : NULL;

    if (cq->verbs) {
        if (ONE_IN(2) && say_result(ibv_destroy_cq(cq->verbs)))
            cq->verbs = NULL;
    } else if (say_created(cq->verbs = ibv_create_cq(session.context, entries, cq, events,
                                                     MOSTLY(0, 10000)))) {
        cq->ring = rvt_cq_adopt(cq->verbs);
        say("%d entries", cq->verbs->cqe);
    }
}

static void resize_cq(void)
{
    struct cq_slot *cq = SOME(cqs);

    if (!cq)
        return;
    if (say_result(ibv_resize_cq(cq->verbs, MOSTLY(1 + BELOW(200), 0, 1 << 28))))
        cq->ring = rvt_cq_adopt(cq->verbs);
    say("%d entries", cq->verbs->cqe);
}

static void arm(void)
{
    const struct cq_slot *cq = SOME(cqs);

    if (cq)
        say_result(ibv_req_notify_cq(cq->verbs, PICK(0, 1, 5)));
}

static void complete(void)
{
    struct cq_slot *cq = SOME(cqs);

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
        entry.wc.wc_flags &= IBV_WC_GRH | IBV_WC_WITH_IMM;
        rvt_cq_push(&cq->ring, &entry.wc);
    }
}

static void poll_cq(void)
{
    struct cq_slot *cq = SOME(cqs);
    struct ibv_wc completions[40];
    int wanted = MOSTLY(PICK(1, 1, 2, 16, LENGTH(completions)), 0, -1);

    if (!cq)
        return;
    int polled = ibv_poll_cq(cq->verbs, wanted, completions);
    say("polled %d of %d, tail %u", polled, wanted, cq->ring.indexes->tail);
    for (int i = 0; i < polled; i++)
        say_bytes("completion", &completions[i], offsetof(struct ibv_wc, dlid_path_bits) + 1);
}

static void take_receives(struct rvt_ring *ring, unsigned most)
{
    for (const struct rvt_receive *receive; most-- && (receive = rvt_rq_take(ring));) {
        say("receive %#llx", (unsigned long long)receive->wr_id);
        say_bytes("SGEs", receive->sges, receive->sge_count * sizeof(struct ibv_sge));
    }
}

static void toggle_srq(void)
{
    struct srq_slot *srq = &srqs[BELOW(SRQS)];
    struct ibv_srq_init_attr attr = {.srq_context = srq};

    attr.attr.max_wr = MOSTLY(PICK(1, 5, 40), 0, 1 << 28);
    attr.attr.max_sge = MOSTLY(1 + BELOW(3), 0, 1000);
    if (srq->verbs) {
        if (ONE_IN(2) && say_result(ibv_destroy_srq(srq->verbs)))
            srq->verbs = NULL;
    } else if (say_created(srq->verbs = ibv_create_srq(some_pd(), &attr))) {
        srq->max_sge = attr.attr.max_sge;
        srq->ring = rvt_rq_adopt(attr.attr.max_wr, attr.attr.max_sge);
        say("depth %u, SGEs %u", attr.attr.max_wr, attr.attr.max_sge);
    }
}

static void modify_srq(void)
{
    struct srq_slot *srq = SOME(srqs);
    struct ibv_srq_attr attr = {.max_wr = MOSTLY(1 + BELOW(200), 1 << 28)};
    int mask = BELOW(4);

    if (!srq)
        return;
    attr.srq_limit = BELOW(8);
    if (say_result(ibv_modify_srq(srq->verbs, &attr, mask)) && mask & IBV_SRQ_MAX_WR)
        srq->ring = rvt_rq_adopt(attr.max_wr, srq->max_sge);
    if (say_result(ibv_query_srq(srq->verbs, &attr)))
        say_bytes("attributes", &attr, sizeof(attr));
}

static void create_qp(struct qp_slot *qp)
{
    const struct cq_slot *send_cq = SOME(cqs), *recv_cq = SOME(cqs);
    const struct srq_slot *srq = ONE_IN(3) ? SOME(srqs) : NULL;

    if (!send_cq || !recv_cq)
        return;
    struct ibv_qp_init_attr attr = {
        qp, send_cq->verbs, recv_cq->verbs, srq ? srq->verbs : NULL, {0}, 0, 0};
    attr.cap.max_send_wr = MOSTLY(PICK(1, 20, 200), 0, 1 << 28);
    attr.cap.max_recv_wr = MOSTLY(PICK(1, 5, 40), 0, 1 << 28);
    attr.cap.max_send_sge = MOSTLY(MAX_SGES - 1, 1000);
    attr.cap.max_recv_sge = MOSTLY(1 + BELOW(3), 0, 1000);
    attr.cap.max_inline_data = PICK(0, 0, 64);
    attr.qp_type = MOSTLY(PICK(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD), IBV_QPT_DRIVER);
    attr.sq_sig_all = ONE_IN(3);
    if (!say_created(qp->verbs = ibv_create_qp(some_pd(), &attr)))
        return;
    qp->cap = attr.cap;
    if (!srq)
        qp->ring = rvt_rq_adopt(attr.cap.max_recv_wr, attr.cap.max_recv_sge);
    say_capacities(&attr.cap);
    say("number %u, type %d, state %d", qp->verbs->qp_num, qp->verbs->qp_type, qp->verbs->state);
    if (!ONE_IN(4))
        make_ready(qp->verbs);
}

static void toggle_qp(void)
{
    struct qp_slot *qp = &qps[BELOW(QPS)];

    if (!qp->verbs)
        create_qp(qp);
    else if (ONE_IN(6) && say_result(ibv_destroy_qp(qp->verbs)))
        qp->verbs = NULL;
}

static void modify_qp(void)
{
    struct qp_slot *qp = SOME(qps);

    if (!qp)
        return;
    enum ibv_qp_state state = some_next_state(qp->verbs);
    if (!qp->verbs->srq && (state == IBV_QPS_RESET || state == IBV_QPS_ERR))
        take_receives(&qp->ring, UINT32_MAX);
    modify_this_qp(qp->verbs, state);
}

static void query_qp(void)
{
    const struct qp_slot *qp = SOME(qps);

    if (qp)
        query_this_qp(qp->verbs);
}

static void multicast(void)
{
    const struct qp_slot *qp = SOME(qps);
    union ibv_gid group = {.raw = {MOSTLY(0xff, 0xfe), [15] = 1}};
    uint16_t lid = MOSTLY(0xc001, 1);

    if (!qp)
        return;
    say_result(ibv_attach_mcast(qp->verbs, &group, lid));
    say_result(ibv_detach_mcast(qp->verbs, &group, lid));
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

static void post_recv(void)
{
    struct qp_slot *qp = SOME(qps);

    /* The other cases are among the C provider's defects. */
    if (qp && !qp->verbs->srq && qp->verbs->state != IBV_QPS_RESET &&
        qp->verbs->state != IBV_QPS_ERR)
        post_receives(qp->verbs, NULL, &qp->ring, qp->cap.max_recv_sge);
}

static void post_srq_recv(void)
{
    struct srq_slot *srq = SOME(srqs);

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

static int accept_sends(struct command *command)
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

static void post_send(void)
{
    const struct qp_slot *qp = SOME(qps);
    struct ibv_send_wr list[MAX_LIST], *bad = NULL;
    struct ibv_sge sges[MAX_LIST][MAX_SGES];
    unsigned count = ONE_IN(2) ? 1 : 1 + BELOW(ONE_IN(8) ? MAX_LIST : 14);

    if (!qp || qp->verbs->state != IBV_QPS_RTS)
        return;
    sending = qp->verbs;
    for (unsigned i = 0; i < count; i++) {
        struct ibv_send_wr *request = &list[i];
        for (unsigned word = 0; word < sizeof(*request) / 8; word++)
            memcpy((uint64_t *)request + word, &(uint64_t){rng_next(&rng)}, 8);
        request->next = i + 1 < count ? request + 1 : NULL;
        request->sg_list = sges[i];
        request->num_sge = ONE_IN(2) ? 1 : BELOW(MAX_SGES);
        request->opcode = some_opcode(sending);
        request->send_flags = BELOW(16);
        if (sending->qp_type == IBV_QPT_UD)
            request->wr.ud.ah = some_ah();
        for (int j = 0; j < request->num_sge; j++)
            sges[i][j] = some_sge(9000);
        if (ONE_IN(60))
            sges[i][0].lkey = BAD_KEY;
    }
    /* Further down a list, the outcome would depend on where the provider splits it. */
    list[0].opcode = MOSTLY(list[0].opcode, IBV_WR_LOCAL_INV, IBV_WR_TSO, 0xf0);
    say_result(ibv_post_send(qp->verbs, list, &bad));
    say("bad_wr %d of %u", POSITION(bad, list), count);
}

void rvt_transcribe(uint64_t seed, unsigned steps)
{
    static const struct action actions[] = {
        ACTION(toggle_pd, 2),    ACTION(toggle_region, 2),  ACTION(toggle_address, 2),
        ACTION(toggle_cq, 6),    ACTION(resize_cq, 3),      ACTION(arm, 2),
        ACTION(toggle_srq, 3),   ACTION(modify_srq, 3),     ACTION(toggle_qp, 12),
        ACTION(modify_qp, 8),    ACTION(query_qp, 2),       ACTION(multicast, 2),
        ACTION(query_device, 1), ACTION(query_port, 1),     ACTION(post_send, 30),
        ACTION(post_recv, 25),   ACTION(post_srq_recv, 15), ACTION(complete, 20),
        ACTION(poll_cq, 30),
    };

    open_transcribed_session();
    tap.before_command = accept_sends;
    transcribe(actions, LENGTH(actions), seed, steps);
}
