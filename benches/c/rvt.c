/*
 * A round on hfi1 or rxe. The tap answers POST_SEND itself, so sends cost their user-space part
 * alone, without libc's wrapper.
 */
#include "measure.h"
#include "rig/rxe_device.h"

enum { MAX_DEPTH = 4096 };

static struct shape shape;
static struct ibv_cq *cq;
static struct ibv_cq_ex *cq_ex;
static struct ibv_qp *qp;
static struct ibv_qp_ex *qp_ex;
static struct rvt_ring cq_ring, rq_ring, sq_ring;

static struct ibv_sge sges[TEMPLATES];
static struct ibv_send_wr sends[TEMPLATES];
static struct ibv_recv_wr receives[TEMPLATES];
static struct ibv_wc completions[MAX_DEPTH];
static unsigned sends_seen;

static void build_queues(const struct task *task)
{
    if (qp) {
        CHECK(ibv_destroy_qp(qp), ==, 0);
        CHECK(ibv_destroy_cq(cq), ==, 0);
    }
    shape = task->shape;
    CHECK(shape.depth <= MAX_DEPTH);
    struct ibv_pd *pd = shape.thread_domain ? thread_domain(session.pd) : session.pd;
    const bool rxe = is_rxe(session.context);
    struct ibv_cq_init_attr_ex cq_attr = {.cqe = shape.depth,
                                          .wc_flags = rxe ? IBV_WC_EX_WITH_BYTE_LEN : 0,
                                          .comp_mask =
                                              shape.thread_domain ? IBV_CQ_INIT_ATTR_MASK_PD : 0,
                                          .parent_domain = pd};
    if (shape.thread_domain || rxe)
        cq = ibv_cq_ex_to_cq(cq_ex = ibv_create_cq_ex(session.context, &cq_attr));
    else
        cq = ibv_create_cq(session.context, shape.depth, NULL, NULL, 0);
    CHECK(cq);
    cq_ring = rvt_cq_adopt(cq);
    struct ibv_qp_init_attr_ex attr =
        init_attr(OPTIONS(.pd = pd, .cq = cq, .depth = shape.depth, .send_sges = 2, .recv_sges = 1,
                          .max_inline = rxe ? shape.max_inline : 0,
                          .send_ops = rxe ? IBV_QP_EX_WITH_RDMA_WRITE : 0));
    qp = CHECK(try_qp(&attr));
    if (rxe) {
        qp_ex = ibv_qp_to_qp_ex(qp);
        sq_ring = rxe_sq_adopt();
    }
    rq_ring = rvt_rq_adopt(attr.cap.max_recv_wr, attr.cap.max_recv_sge);
    make_ready(qp);
}

static void build_requests(unsigned batch, unsigned inline_bytes)
{
    for (unsigned i = 0; i < TEMPLATES; i++) {
        bool last = (i + 1) % batch == 0;
        sges[i] = (struct ibv_sge){(uintptr_t)session.buffer + i * 64, inline_bytes ?: 8,
                                   session.mr->lkey};
        sends[i] = (struct ibv_send_wr){
            .wr_id = wr_id_of(i),
            .next = last ? NULL : &sends[i + 1],
            .sg_list = &sges[i],
            .num_sge = 1,
            .opcode = IBV_WR_RDMA_WRITE,
            .send_flags = IBV_SEND_SIGNALED | (inline_bytes ? IBV_SEND_INLINE : 0),
            .wr.rdma = {REMOTE_ADDRESS + i, REMOTE_KEY},
        };
        receives[i] =
            (struct ibv_recv_wr){wr_id_of(i), last ? NULL : &receives[i + 1], &sges[i], 1};
    }
}

static bool same_sge(const struct ibv_sge *left, const struct ibv_sge *right)
{
    return left->addr == right->addr && left->length == right->length && left->lkey == right->lkey;
}

/* Runs inside the measured region, so it must call no library. */
static int accept_sends(struct command *command)
{
    CHECK(command->number, ==, IB_USER_VERBS_CMD_POST_SEND);
    tally.system_calls++;
    if (is_rxe(session.context)) {
        rxe_answer_doorbell(command, qp);
        sends_seen = rvt_ring_pending(&sq_ring);
        return 0;
    }
    struct rvt_sends posted = rvt_sends(command);

    CHECK(posted.qp_handle, ==, qp->handle);
    for (unsigned i = 0; i < posted.count; i++) {
        const struct ibv_send_wr *expected = &sends[sends_seen++ % TEMPLATES];
        const struct ib_uverbs_send_wr *request = &posted.requests[i];
        CHECK(request->wr_id == expected->wr_id && request->num_sge == 1 &&
              request->opcode == IBV_WR_RDMA_WRITE && request->send_flags == IBV_SEND_SIGNALED &&
              request->wr.rdma.remote_addr == expected->wr.rdma.remote_addr &&
              request->wr.rdma.rkey == REMOTE_KEY && same_sge(&posted.sges[i], expected->sg_list));
    }
    rvt_answer_sends(command, 0);
    return 0;
}

static void check_send_ring(void)
{
    for (unsigned i = 0; i < sends_seen; i++) {
        const struct ibv_send_wr *expected = &sends[i % TEMPLATES];
        const struct ibv_sge *sge = expected->sg_list;
        const struct rxe_send_wqe *wqe = CHECK(rxe_sq_take(&sq_ring));
        rxe_check_fresh(&wqe->dma, sge->length);
        CHECK(wqe->wr.wr_id == expected->wr_id && wqe->wr.opcode == IBV_WR_RDMA_WRITE &&
              wqe->wr.send_flags == expected->send_flags && wqe->wr.wr.rdma.rkey == REMOTE_KEY &&
              wqe->iova == expected->wr.rdma.remote_addr);
        if (expected->send_flags & IBV_SEND_INLINE)
            CHECK(memcmp(wqe->dma.inline_data, (void *)(uintptr_t)sge->addr, sge->length), ==, 0);
        else
            CHECK(wqe->dma.num_sge == 1 && same_sge((const void *)wqe->dma.sge, sge));
    }
}

static int post_batch(const struct ibv_send_wr *wr)
{
    ibv_wr_start(qp_ex);
    for (; wr; wr = wr->next) {
        qp_ex->wr_id = wr->wr_id;
        qp_ex->wr_flags = wr->send_flags;
        ibv_wr_rdma_write(qp_ex, REMOTE_KEY, wr->wr.rdma.remote_addr);
        ibv_wr_set_sge(qp_ex, wr->sg_list->lkey, wr->sg_list->addr, wr->sg_list->length);
    }
    return ibv_wr_complete(qp_ex);
}

static void post_sends(unsigned calls, unsigned batch, bool by_wr_calls)
{
    struct ibv_send_wr *bad;
    int errors = 0;

    sends_seen = 0;
    tap.before_command = accept_sends;
    region_start(true);
    for (unsigned call = 0; call < calls; call++) {
        struct ibv_send_wr *list = &sends[call * batch % TEMPLATES];
        errors |= by_wr_calls ? post_batch(list) : ibv_post_send(qp, list, &bad);
    }
    region_end(true, calls);
    tap.before_command = NULL;
    CHECK(errors, ==, 0);
    CHECK(sends_seen, ==, calls * batch);
    if (is_rxe(session.context))
        check_send_ring();
}

static void post_receives(unsigned calls, unsigned batch)
{
    struct ibv_recv_wr *bad;
    int errors = 0;

    region_start(true);
    for (unsigned call = 0; call < calls; call++)
        errors |= ibv_post_recv(qp, &receives[call * batch % TEMPLATES], &bad);
    region_end(true, calls);
    CHECK(errors, ==, 0);
    for (unsigned i = 0; i < calls * batch; i++) {
        const struct rvt_receive *receive = rvt_rq_take(&rq_ring);
        CHECK(receive && receive->wr_id == wr_id_of(i) && receive->sge_count == 1 &&
              same_sge(receive->sges, &sges[i % TEMPLATES]));
    }
    CHECK(rvt_ring_pending(&rq_ring), ==, 0);
}

/* As ibv_poll_cq, reading what a receiver usually does. */
static int iterate(int most, struct ibv_wc *wc)
{
    int polled = 0;

    if (ibv_start_poll(cq_ex, &(struct ibv_poll_cq_attr){0}))
        return 0;
    do {
        wc[polled].wr_id = cq_ex->wr_id;
        wc[polled].status = cq_ex->status;
        wc[polled].opcode = ibv_wc_read_opcode(cq_ex);
        wc[polled].byte_len = ibv_wc_read_byte_len(cq_ex);
    } while (++polled < most && !ibv_next_poll(cq_ex));
    ibv_end_poll(cq_ex);
    return polled;
}

static void poll_completions(unsigned calls, unsigned batch, bool backlog, bool iterator)
{
    /* The ring's head after each call's completions have arrived. */
    static uint32_t heads[MAX_DEPTH];
    volatile uint32_t *head = (uint32_t *)cq_ring.head;
    const uint32_t first = *head;
    int polled = 0;

    memset(completions, 0xff, calls * batch * sizeof(*completions));
    for (unsigned i = 0; i < calls * batch; i++) {
        CHECK(rvt_cq_push(&cq_ring, &(struct ib_uverbs_wc){.wr_id = wr_id_of(i),
                                                           .opcode = IBV_WC_RECV,
                                                           .byte_len = i,
                                                           .qp_num = qp->qp_num,
                                                           .slid = 5}));
        heads[i / batch] = *head;
    }
    if (!backlog)
        *head = first;
    region_start(true);
    if (iterator)
        for (unsigned call = 0; call < calls; call++) {
            if (batch)
                *head = heads[call];
            polled += iterate(batch ?: 16, &completions[call * batch]);
        }
    else if (batch == 0 || backlog)
        for (unsigned call = 0; call < calls; call++)
            polled += ibv_poll_cq(cq, batch ? batch : 16, &completions[call * batch]);
    else
        for (unsigned call = 0; call < calls; call++) {
            *head = heads[call];
            polled += ibv_poll_cq(cq, batch, &completions[call * batch]);
        }
    region_end(true, calls);
    CHECK(polled, ==, calls * batch);
    CHECK(rvt_ring_pending(&cq_ring), ==, 0);
    for (int i = 0; i < polled; i++) {
        const struct ibv_wc *wc = &completions[i];
        CHECK(wc->wr_id == wr_id_of(i) && wc->status == IBV_WC_SUCCESS &&
              wc->opcode == IBV_WC_RECV && wc->byte_len == (unsigned)i &&
              (iterator || (wc->qp_num == qp->qp_num && wc->slid == 5)));
    }
}

void rvt_round(const struct task *task)
{
    if (memcmp(&shape, &task->shape, sizeof(shape)))
        build_queues(task);
    if (task->batch == 0) {
        poll_completions(EMPTY_POLLS, 0, false, is(task, "iterate"));
        return;
    }
    unsigned calls = shape.depth / task->batch;
    build_requests(task->batch, task->inline_bytes);
    if (is(task, "post_send") || is(task, "wr_write"))
        post_sends(calls, task->batch, is(task, "wr_write"));
    else if (is(task, "post_recv"))
        post_receives(calls, task->batch);
    else
        poll_completions(calls, task->batch, !task->arriving, is(task, "iterate"));
}
