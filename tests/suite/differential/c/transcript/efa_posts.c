/* Random posts on EFA. After each, the device says what it was given. */
#include "efa_calls.h"

enum { LONGEST = 40, MAX_SGES = 4 };

static void hold(struct qp_slot *qp, struct efa_cqe cqe)
{
    CHECK(qp->in_flight_count < MAX_IN_FLIGHT);
    qp->in_flight[qp->in_flight_count++] = cqe;
}

static void take_sends(struct qp_slot *qp)
{
    struct efa_queue *sq = &qp->device.sq;

    say("doorbell %#x", *sq->doorbell);
    for (const struct efa_wqe *wqe; (wqe = efa_queue_take(sq));) {
        struct efa_wqe shown;
        memcpy(&shown, wqe, sq->entry_size);
        shown.id = 0;
        if (qp->device.wide_ids)
            memset(shown.id_high, 0, sizeof(shown.id_high));
        say_bytes("WQE", &shown, sq->entry_size);
        hold(qp, efa_send_completion(&qp->device, wqe));
    }
}

static void take_receives(struct qp_slot *qp)
{
    struct efa_queue *rq = &qp->device.rq;

    say("doorbell %#x", *rq->doorbell);
    for (const struct efa_descriptor *descriptor; (descriptor = efa_queue_take(rq));) {
        struct efa_descriptor shown = *descriptor;
        if (shown.key_and_flags & DESCRIPTOR_FIRST) {
            hold(qp, efa_recv_completion(&qp->device, descriptor, 0));
            shown.id = 0;
        }
        say_bytes("descriptor", &shown, sizeof(shown));
    }
}

static unsigned some_count(void)
{
    return ONE_IN(2) ? 1 : 1 + BELOW(ONE_IN(5) ? LONGEST : 5);
}

/* Lists are long, so a fault in any one request has to be rare. */
#define RARELY(valid, ...) (ONE_IN(40) ? PICK(__VA_ARGS__) : (long long)(valid))

static unsigned some_flags(void)
{
    return RARELY(IBV_SEND_SIGNALED, 0, 0, IBV_SEND_SIGNALED | IBV_SEND_FENCE,
                  IBV_SEND_SIGNALED | IBV_SEND_SOLICITED, IBV_SEND_SIGNALED | 1 << 20);
}

/* Fills `sges` with inline data that mostly fits, and returns their number. */
static unsigned some_inline_data(const struct qp_slot *qp, struct ibv_sge *sges)
{
    unsigned count = ONE_IN(2) ? 1 : BELOW(MAX_SGES + 1);
    uint32_t room = qp->cap.max_inline_data + RARELY(0, 1, 200);

    for (unsigned i = 0; i < count; i++) {
        sges[i] = some_sge(room);
        room -= sges[i].length;
    }
    return count;
}

static unsigned some_buffers(unsigned limit, struct ibv_sge *sges)
{
    unsigned count = RARELY(ONE_IN(2) && limit ? 1 : BELOW(limit + 1), limit + 1);

    for (unsigned i = 0; i < count; i++)
        sges[i] = some_sge(PICK(64, 9000, INT32_MAX));
    return count;
}

void efa_post_send(void)
{
    struct qp_slot *qp = some_qp();
    struct ibv_send_wr list[LONGEST], *bad = NULL;
    struct ibv_sge sges[LONGEST][MAX_SGES];
    unsigned count = some_count();

    if (!qp)
        return;
    /* What the API leaves unspecified is garbage. */
    memset(list, 0xa5, sizeof(list));
    for (unsigned i = 0; i < count; i++) {
        struct ibv_send_wr *request = &list[i];
        request->wr_id = rng_next(&rng);
        request->next = i + 1 < count ? request + 1 : NULL;
        request->sg_list = sges[i];
        request->opcode = RARELY(PICK(IBV_WR_SEND, IBV_WR_SEND, IBV_WR_SEND_WITH_IMM),
                                 IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND_WITH_INV, 1000);
        request->send_flags = some_flags();
        request->send_flags |= ONE_IN(3) ? IBV_SEND_INLINE : 0;
        request->num_sge = request->send_flags & IBV_SEND_INLINE
                               ? some_inline_data(qp, sges[i])
                               : some_buffers(qp->cap.max_send_sge, sges[i]);
        request->imm_data = rng_next(&rng);
        request->wr.ud.ah = some_ah();
        request->wr.ud.remote_qpn = BELOW(1 << 24);
        request->wr.ud.remote_qkey = rng_next(&rng);
    }
    say_result(ibv_post_send(qp->device.verbs, ONE_IN(50) ? NULL : list, &bad));
    say("bad_wr %d of %u", POSITION(bad, list), count);
    take_sends(qp);
}

/* Starts a request of a kind that the QP was created for, and returns whether it is RDMA. */
static bool start_request(const struct qp_slot *qp, struct ibv_qp_ex *extended)
{
    uint64_t operation =
        PICK(IBV_QP_EX_WITH_SEND, IBV_QP_EX_WITH_SEND_WITH_IMM, IBV_QP_EX_WITH_RDMA_READ,
             IBV_QP_EX_WITH_RDMA_WRITE, IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM);
    uint32_t key = rng_next(&rng), immediate = rng_next(&rng);
    uint64_t address = rng_next(&rng);

    extended->wr_id = rng_next(&rng);
    extended->wr_flags = some_flags();
    extended->wr_flags |= RARELY(0, IBV_SEND_INLINE);
    switch (qp->operations & operation) {
    case IBV_QP_EX_WITH_RDMA_READ:
        ibv_wr_rdma_read(extended, key, address);
        return true;
    case IBV_QP_EX_WITH_RDMA_WRITE:
        ibv_wr_rdma_write(extended, key, address);
        return true;
    case IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM:
        ibv_wr_rdma_write_imm(extended, key, address, immediate);
        return true;
    case IBV_QP_EX_WITH_SEND_WITH_IMM:
        ibv_wr_send_imm(extended, immediate);
        return false;
    default:
        ibv_wr_send(extended);
        return false;
    }
}

static void set_payload(const struct qp_slot *qp, struct ibv_qp_ex *extended, bool rdma)
{
    struct ibv_sge sges[MAX_SGES] = {some_sge(9000)};
    struct ibv_data_buf buffers[MAX_SGES];
    unsigned count;

    /* Release 44 puts the inline data of an RDMA request over its remote address. */
    if (rdma ? old_api || !ONE_IN(8) : !ONE_IN(3)) {
        if (ONE_IN(2)) {
            ibv_wr_set_sge(extended, sges->lkey, sges->addr, sges->length);
        } else {
            count = some_buffers(rdma ? 1 : qp->cap.max_send_sge, sges);
            ibv_wr_set_sge_list(extended, count, sges);
        }
        return;
    }
    count = some_inline_data(qp, sges);
    for (unsigned i = 0; i < count; i++)
        buffers[i] = (struct ibv_data_buf){(void *)(uintptr_t)sges[i].addr, sges[i].length};
    if (count == 1 && !ONE_IN(3))
        ibv_wr_set_inline_data(extended, buffers[0].addr, buffers[0].length);
    else
        ibv_wr_set_inline_data_list(extended, count, buffers);
}

static void set_destination(struct ibv_qp_ex *extended)
{
    struct ibv_ah *ah = some_ah();
    uint32_t qpn = BELOW(1 << 24);

    ibv_wr_set_ud_addr(extended, ah, qpn, rng_next(&rng));
}

void post_by_wr_calls(void)
{
    struct qp_slot *qp = some_qp();
    unsigned count = ONE_IN(30) ? 0 : some_count();

    if (!qp || !qp->operations)
        return;
    struct ibv_qp_ex *extended = ibv_qp_to_qp_ex(qp->device.verbs);
    ibv_wr_start(extended);
    for (unsigned i = 0; i < count; i++) {
        bool rdma = start_request(qp, extended), destination_first = ONE_IN(2);
        if (destination_first)
            set_destination(extended);
        if (qp->hints && ONE_IN(3))
            efadv_wr_set_processing_hints(efadv_qp_from_ibv_qp_ex(extended), BELOW(4));
        if (!ONE_IN(30))
            set_payload(qp, extended, rdma);
        if (!destination_first)
            set_destination(extended);
    }
    if (ONE_IN(10))
        ibv_wr_abort(extended);
    else
        say_result(ibv_wr_complete(extended));
    take_sends(qp);
}

void post_recv(void)
{
    struct qp_slot *qp = some_qp();
    struct ibv_recv_wr list[LONGEST], *bad = NULL;
    struct ibv_sge sges[LONGEST][MAX_SGES];
    unsigned count = some_count();

    if (!qp)
        return;
    for (unsigned i = 0; i < count; i++) {
        list[i].wr_id = rng_next(&rng);
        list[i].next = i + 1 < count ? &list[i + 1] : NULL;
        list[i].sg_list = sges[i];
        list[i].num_sge = RARELY(1 + BELOW(qp->cap.max_recv_sge), qp->cap.max_recv_sge + 1);
        for (int j = 0; j < list[i].num_sge; j++)
            sges[i][j] = some_sge(old_api ? 65535 : PICK(9000, 65535, 65536, INT32_MAX));
    }
    say_result(ibv_post_recv(qp->device.verbs, ONE_IN(50) ? NULL : list, &bad));
    say("bad_wr %d of %u", POSITION(bad, list), count);
    take_receives(qp);
}
