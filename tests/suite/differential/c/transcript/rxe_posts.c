/* Random sends, batches and memory windows on Soft-RoCE, said as the kernel would read them. */
#include "rvt_calls.h"

enum { LONGEST = 40, WINDOWS = 3 };

static struct ibv_mw *windows[WINDOWS];
static struct rvt_qp_slot *sending;
/* How many sends had been shown at the last doorbell. */
static uint32_t announced;

int note_doorbell(struct command *command)
{
    note_command(command);
    if (command->number != WRITE(POST_SEND))
        return TAP_FORWARD;
    rxe_answer_doorbell(command, sending->verbs);
    announced = rvt_ring_pending(&sending->sends);
    return 0;
}

void rxe_toggle_window(void)
{
    struct ibv_mw **slot = &windows[BELOW(WINDOWS)];

    if (*slot) {
        if (ONE_IN(2) && say_result(ibv_dealloc_mw(*slot)))
            *slot = NULL;
    } else if (say_created(*slot = ibv_alloc_mw(a->pd, MOSTLY(1 + BELOW(2), 0, 3)))) {
        say("key %#x, type %d, own PD %d", (*slot)->rkey, (*slot)->type, (*slot)->pd == a->pd);
    }
}

static void say_target(const struct rxe_send_wqe *wqe)
{
    /* Linux 6.1's header has no member for a flush. */
    enum { FLUSH_KEY = 12 };
    const __typeof__(wqe->wr.wr) *to = &wqe->wr.wr;

    switch (wqe->wr.opcode) {
    case IBV_WR_SEND:
    case IBV_WR_SEND_WITH_IMM:
        if (sending->verbs->qp_type == IBV_QPT_UD)
            say("to QP %#x, key %#x, address %u", to->ud.remote_qpn, to->ud.remote_qkey,
                to->ud.ah_num);
        return;
    case IBV_WR_SEND_WITH_INV:
    case IBV_WR_LOCAL_INV:
        return;
    case IBV_WR_BIND_MW:
        say_bytes("binding", &to->mw, sizeof(to->mw));
        return;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
        say("swap %#llx", to->atomic.swap);
        /* fall through */
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        say("operand %#llx, key %#x", to->atomic.compare_add, to->atomic.rkey);
        break;
    case IBV_WR_FLUSH:
        say_bytes("key, type and level", (const uint8_t *)to + FLUSH_KEY, 6);
        break;
    default:
        say("key %#x", to->rdma.rkey);
    }
    say("at %#llx and %#llx", to->rdma.remote_addr, wqe->iova);
}

static void say_send(const struct rxe_send_wqe *wqe)
{
    const uint32_t opcode = wqe->wr.opcode, length = wqe->dma.length;

    say("send %#llx opcode %u flags %#x length %u", wqe->wr.wr_id, opcode, wqe->wr.send_flags,
        length);
    rxe_check_fresh(&wqe->dma, length);
    if (opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM ||
        opcode == IBV_WR_SEND_WITH_INV || opcode == IBV_WR_LOCAL_INV)
        say("immediate %#x", wqe->wr.ex.imm_data);
    say_target(wqe);
    if (wqe->wr.send_flags & IBV_SEND_INLINE || opcode == IBV_WR_ATOMIC_WRITE)
        say_bytes("inline", wqe->dma.inline_data, length);
    else
        say_bytes("SGEs", wqe->dma.sge, wqe->dma.num_sge * sizeof(struct ibv_sge));
}

/* Picks a QP that can send. The other cases are among the C provider's defects. */
static bool start_sending(void)
{
    sending = SOME(rvt_qps);
    if (!sending || sending->verbs->state < IBV_QPS_RTS)
        return false;
    announced = rvt_ring_pending(&sending->sends);
    return true;
}

static void take_sends(void)
{
    CHECK(rvt_ring_pending(&sending->sends), ==, announced);
    say("pending %u", announced);
    const struct rxe_send_wqe *wqe;
    for (unsigned most = BELOW(LONGEST); most-- && (wqe = rxe_sq_take(&sending->sends));)
        say_send(wqe);
}

static bool takes_inline(enum ibv_wr_opcode opcode)
{
    return opcode <= IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_SEND_WITH_INV;
}

static enum ibv_wr_opcode some_opcode(void)
{
    if (sending->verbs->qp_type == IBV_QPT_UD)
        return PICK(IBV_WR_SEND, IBV_WR_SEND_WITH_IMM);
    if (sending->verbs->qp_type == IBV_QPT_UC)
        return ONE_IN(4) ? PICK(IBV_WR_BIND_MW, IBV_WR_SEND_WITH_INV) : BELOW(IBV_WR_RDMA_READ);
    return BELOW(IBV_WR_SEND_WITH_INV + 1);
}

static struct ibv_mw_bind_info some_range(void)
{
    struct ibv_mw_bind_info info = {.mr = a->mr};

    info.addr = rng_next(&rng);
    info.length = rng_next(&rng);
    info.mw_access_flags = BELOW(IBV_ACCESS_MW_BIND) | MOSTLY(0, IBV_ACCESS_ZERO_BASED);
    return info;
}

/* Every field that the opcode does not use is noise. One request in `odds` has too many SGEs. */
static void make_request(struct ibv_send_wr *request, struct ibv_sge *sges, unsigned odds)
{
    struct ibv_mw *window = windows[BELOW(WINDOWS)];
    const uint32_t most = sending->cap.max_send_sge;

    for (unsigned word = 0; word < sizeof(*request) / 8; word++)
        memcpy((uint64_t *)request + word, &(uint64_t){rng_next(&rng)}, 8);
    request->opcode = some_opcode();
    if (request->opcode == IBV_WR_BIND_MW && !window)
        request->opcode = IBV_WR_SEND;
    request->sg_list = sges;
    request->num_sge = ONE_IN(odds) ? most + 1 : ONE_IN(2) ? 1 : BELOW(most + 1);
    request->send_flags = BELOW(IBV_SEND_INLINE);
    const bool is_inline = takes_inline(request->opcode) && ONE_IN(4);
    request->send_flags |= is_inline ? IBV_SEND_INLINE : 0;
    for (int i = 0; i < request->num_sge; i++)
        sges[i] = some_sge(is_inline ? sending->cap.max_inline_data / 2 : 9000);
    if (sending->verbs->qp_type == IBV_QPT_UD)
        request->wr.ud.ah = some_ah();
    else if (!ONE_IN(odds))
        request->wr.atomic.remote_addr &= ~7ull;
    if (request->opcode == IBV_WR_BIND_MW) {
        request->num_sge = ONE_IN(odds);
        sges[0] = some_sge(9000);
        request->imm_data = 0;
        request->bind_mw.mw = window;
        request->bind_mw.bind_info = some_range();
    }
}

void rxe_post_send(void)
{
    struct ibv_send_wr list[LONGEST], *bad = NULL;
    struct ibv_sge sges[LONGEST][MAX_SGES + MAX_INLINE / sizeof(struct ibv_sge)];
    const unsigned count = ONE_IN(2) ? 1 : 1 + BELOW(LONGEST);

    if (!start_sending())
        return;
    for (unsigned i = 0; i < count; i++) {
        make_request(&list[i], sges[i], 40);
        list[i].next = i + 1 < count ? &list[i + 1] : NULL;
    }
    say_result(ibv_post_send(sending->verbs, list, &bad));
    say("bad_wr %d of %u", POSITION(bad, list), count);
    take_sends();
}

void rxe_bind_window(void)
{
    struct ibv_mw *window = windows[BELOW(WINDOWS)];
    struct ibv_mw_bind bind = {.wr_id = rng_next(&rng)};

    bind.send_flags = BELOW(IBV_SEND_SOLICITED);
    bind.bind_info = some_range();
    if (!window || !start_sending())
        return;
    say_result(ibv_bind_mw(sending->verbs, window, &bind));
    say("key %#x", window->rkey);
    take_sends();
}

/* Adds a request that only a batch can have. */
static void add_memory_request(struct ibv_qp_ex *qp, const struct ibv_send_wr *noise)
{
    const uint64_t operand = rng_next(&rng);
    const uint32_t choice = rng_next(&rng);

    qp->wr_id = noise->wr_id;
    qp->wr_flags = noise->send_flags & ~IBV_SEND_INLINE;
    if (choice & 1)
        ibv_wr_atomic_write(qp, noise->wr.rdma.rkey, noise->wr.rdma.remote_addr, &operand);
    else
        ibv_wr_flush(qp, noise->wr.rdma.rkey, noise->wr.rdma.remote_addr, operand >> 33,
                     choice >> 8 & 3, choice >> 16 & 1);
}

static void add_inline_list(struct ibv_qp_ex *qp, const struct ibv_send_wr *request)
{
    struct ibv_data_buf pieces[MAX_SGES + MAX_INLINE / sizeof(struct ibv_sge)];

    for (int i = 0; i < request->num_sge; i++)
        pieces[i] = (struct ibv_data_buf){(void *)(uintptr_t)request->sg_list[i].addr,
                                          request->sg_list[i].length};
    ibv_wr_set_inline_data_list(qp, request->num_sge, pieces);
}

static void add_request(struct ibv_qp_ex *qp, struct ibv_send_wr *request)
{
    const struct ibv_sge *sge = request->sg_list;

    qp->wr_id = request->wr_id;
    /* The C provider needs to be told that data is inline. */
    qp->wr_flags = request->send_flags;
    add_operation(qp, request);
    if (request->opcode == IBV_WR_BIND_MW || request->opcode == IBV_WR_LOCAL_INV)
        return;
    if (request->send_flags & IBV_SEND_INLINE && request->num_sge == 1)
        ibv_wr_set_inline_data(qp, (void *)(uintptr_t)sge->addr, sge->length);
    else if (request->send_flags & IBV_SEND_INLINE)
        add_inline_list(qp, request);
    else if (request->num_sge == 1 && ONE_IN(2))
        ibv_wr_set_sge(qp, sge->lkey, sge->addr, sge->length);
    else
        ibv_wr_set_sge_list(qp, request->num_sge, sge);
    if (sending->verbs->qp_type == IBV_QPT_UD)
        ibv_wr_set_ud_addr(qp, request->wr.ud.ah, request->wr.ud.remote_qpn,
                           request->wr.ud.remote_qkey);
}

void rxe_post_batch(void)
{
    struct ibv_send_wr request;
    struct ibv_sge sges[MAX_SGES + MAX_INLINE / sizeof(struct ibv_sge)];

    if (!start_sending() || !sending->extended)
        return;
    ibv_wr_start(sending->extended);
    for (unsigned left = ONE_IN(2) ? 1 : BELOW(12); left; left--) {
        make_request(&request, sges, 60);
        if (sending->verbs->qp_type == IBV_QPT_RC && !old_api && ONE_IN(5))
            add_memory_request(sending->extended, &request);
        else
            add_request(sending->extended, &request);
    }
    if (ONE_IN(10))
        ibv_wr_abort(sending->extended);
    else
        say_result(ibv_wr_complete(sending->extended));
    take_sends();
}
