/*
 * Eight threads each create a QP on shared CQs, post to it, play the device for it, and destroy it,
 * over and over. All poll both CQs, so a request is usually completed by another thread. Some QPs
 * are destroyed with entries still in the CQ. On EFA some are reset or destroyed in the middle of a
 * walk of either CQ, and on rdmavt and rxe the CQs are resized meanwhile.
 */
#include "kit.h"
#include "rig/efa_device.h"
#include "rig/footprint.h"
#include "rig/rng.h"
#include "rig/rxe_device.h"

#include <stdatomic.h>

enum { THREADS = 8, CQS = 2, DEPTH = 32, CQ_DEPTH = 8 * DEPTH * THREADS, PHASES = 4 };

/*
 * The wr_id of every request that its thread won't wait for. On EFA the device fails these, so that
 * one that is taken for a newer QP's request shows.
 */
#define ABANDONED UINT64_MAX

static bool efa;
/* A CQ keeps the address of each old ring until it is destroyed, so only one phase resizes. */
static bool resizing;

static struct shared_cq {
    struct ibv_cq_ex *verbs;
    /* Held by whoever is playing the device. */
    pthread_mutex_t device;
    struct efa_cq efa;
    struct rvt_ring ring;
} cqs[CQS];

static struct worker {
    struct rng rng;
    uint64_t requests_left;
    struct shared_cq *send_cq, *recv_cq;
    struct endpoint *end;
    struct efa_qp efa;
    struct rvt_ring rq, sq;
    /* The wr_id of each request in flight, which whoever polls it replaces by 0. */
    _Atomic uint64_t expected[2 * DEPTH];
    _Atomic unsigned in_flight;
    uint64_t serial;
    bool abandoning;
    /* Sends that the tap has taken for the kernel. */
    uint64_t taken[DEPTH];
    unsigned taken_count;
} workers[THREADS];

static __thread struct worker *self;

static uint64_t new_request(unsigned slot)
{
    if (self->abandoning)
        return ABANDONED;
    uint64_t wr_id = ++self->serial << 16 | (self - workers) << 8 | slot;

    CHECK(atomic_exchange(&self->expected[slot], wr_id), ==, 0);
    self->in_flight++;
    return wr_id;
}

static void account(uint64_t wr_id, enum ibv_wc_status status, enum ibv_wc_opcode opcode)
{
    unsigned thread = wr_id >> 8 & 0xff, slot = wr_id & 0xff;

    if (wr_id == ABANDONED && (!efa || status == IBV_WC_LOC_LEN_ERR))
        return;
    CHECK(status == IBV_WC_SUCCESS && thread < THREADS && slot < 2 * DEPTH);
    CHECK(opcode, ==, slot < DEPTH ? IBV_WC_SEND : IBV_WC_RECV);
    CHECK(atomic_exchange(&workers[thread].expected[slot], 0), ==, wr_id);
    workers[thread].in_flight--;
}

/* Returns false if the CQ was empty. */
static bool poll_once(struct ibv_cq_ex *cq)
{
    struct ibv_wc completions[16];
    int wanted = 1 + rng_below(&self->rng, LENGTH(completions));
    int polled = rng_one_in(&self->rng, 2) ? ibv_poll_cq(ibv_cq_ex_to_cq(cq), wanted, completions)
                                           : poll_by_iterator(cq, 0, wanted, completions);

    /* EFA reports the entry of a QP that is gone as an error. */
    CHECK(polled >= 0 || (efa && polled == -EINVAL));
    for (int i = 0; i < polled; i++)
        account(completions[i].wr_id, completions[i].status, completions[i].opcode);
    return polled != 0;
}

static int take_sends(struct command *command)
{
    if (command->number != IB_USER_VERBS_CMD_POST_SEND)
        return TAP_FORWARD;
    if (is_rxe(a->context)) {
        for (const struct rxe_send_wqe *wqe; (wqe = rxe_sq_take(&self->sq));) {
            CHECK(self->taken_count, <, DEPTH);
            self->taken[self->taken_count++] = wqe->wr.wr_id;
        }
        rxe_answer_doorbell(command, self->end->qp);
        return 0;
    }
    struct rvt_sends sends = rvt_sends(command);
    CHECK(sends.qp_handle == self->end->qp->handle && self->taken_count + sends.count <= DEPTH);
    for (unsigned i = 0; i < sends.count; i++)
        self->taken[self->taken_count++] = sends.requests[i].wr_id;
    rvt_answer_sends(command, 0);
    return 0;
}

static void post_both(unsigned count)
{
    struct ibv_send_wr *sends = send_list(self->end, count, 0, IBV_WR_SEND, 8);
    struct ibv_recv_wr *receives = receive_list(self->end, count, 0, 8);

    for (unsigned i = 0; i < count; i++) {
        sends[i].wr_id = new_request(i);
        receives[i].wr_id = new_request(DEPTH + i);
    }
    CHECK(try_receive(self->end, receives), ==, 0);
    CHECK(rng_one_in(&self->rng, 2) ? try_send(self->end, sends) : try_batch(self->end, sends), ==,
          0);
}

static void complete_on_efa(unsigned count)
{
    enum { EFA_BAD_LENGTH = 6 };
    struct efa_cqe entries[2 * DEPTH] = {0};

    for (unsigned i = 0; i < 2 * count; i++) {
        const void *taken = efa_queue_take(i % 2 ? &self->efa.rq : &self->efa.sq);
        unsigned place = rng_below(&self->rng, i + 1);
        CHECK(taken);
        entries[i] = entries[place];
        entries[place] = i % 2 ? efa_recv_completion(&self->efa, taken, 8)
                               : efa_send_completion(&self->efa, taken);
    }
    for (unsigned i = 0; i < 2 * count; i++) {
        bool send = entries[i].flags & CQE_SEND;
        entries[i].status = self->abandoning ? EFA_BAD_LENGTH : 0;
        struct shared_cq *cq = send ? self->send_cq : self->recv_cq;
        pthread_mutex_lock(&cq->device);
        efa_cq_push(&cq->efa, send ? self->efa.sq.sub_cq : self->efa.rq.sub_cq, entries[i]);
        pthread_mutex_unlock(&cq->device);
    }
}

static void push_on_rdmavt(struct shared_cq *cq, uint64_t wr_id, enum ibv_wc_opcode opcode)
{
    struct ib_uverbs_wc wc = {.wr_id = wr_id, .opcode = opcode, .qp_num = self->end->qp->qp_num};

    pthread_mutex_lock(&cq->device);
    CHECK(rvt_cq_push(&cq->ring, &wc));
    pthread_mutex_unlock(&cq->device);
}

static void complete_on_rdmavt(unsigned count)
{
    CHECK(self->taken_count, ==, count);
    self->taken_count = 0;
    for (unsigned i = 0; i < count; i++) {
        const struct rvt_receive *receive = CHECK(rvt_rq_take(&self->rq));
        push_on_rdmavt(self->recv_cq, receive->wr_id, IBV_WC_RECV);
        push_on_rdmavt(self->send_cq, self->taken[i], IBV_WC_SEND);
    }
}

static void create_qp(void)
{
    self->send_cq = &cqs[rng_below(&self->rng, CQS)];
    self->recv_cq = &cqs[rng_below(&self->rng, CQS)];
    struct ibv_qp_init_attr_ex attr =
        init_attr(OPTIONS(.pd = a->pd, .cq = ibv_cq_ex_to_cq(self->send_cq->verbs),
                          .type = IBV_QPT_UD, .depth = DEPTH, .send_ops = IBV_QP_EX_WITH_SEND));
    attr.recv_cq = ibv_cq_ex_to_cq(self->recv_cq->verbs);
    self->end->qp = CHECK(try_qp(&attr));
    self->end->qp_ex = ibv_qp_to_qp_ex(self->end->qp);
    if (efa)
        self->efa = efa_qp_adopt(self->end->qp, &attr.cap);
    else
        self->rq = rvt_rq_adopt(attr.cap.max_recv_wr, attr.cap.max_recv_sge);
    if (is_rxe(a->context))
        self->sq = rxe_sq_adopt();
    make_ready(self->end->qp);
}

static unsigned post_and_complete(void)
{
    unsigned count = 1 + rng_below(&self->rng, DEPTH);

    post_both(count);
    (efa ? complete_on_efa : complete_on_rdmavt)(count);
    return 2 * count;
}

static void exchange(void)
{
    unsigned requests = post_and_complete();

    self->requests_left -= requests < self->requests_left ? requests : self->requests_left;
    /* A lost completion hangs here, until the test's timeout. */
    while (self->in_flight)
        if (!poll_once(cqs[rng_below(&self->rng, CQS)].verbs))
            sched_yield();
}

static void resize(struct shared_cq *cq)
{
    pthread_mutex_lock(&cq->device);
    CHECK(ibv_resize_cq(ibv_cq_ex_to_cq(cq->verbs), CQ_DEPTH), ==, 0);
    cq->ring = rvt_cq_adopt(ibv_cq_ex_to_cq(cq->verbs));
    pthread_mutex_unlock(&cq->device);
}

/* Leaves entries in the CQs that nobody waits for, and runs `step` in a walk if one can begin. */
static void abandon_and(void (*step)(void))
{
    struct ibv_cq_ex *cq = cqs[rng_below(&self->rng, CQS)].verbs;

    self->abandoning = rng_one_in(&self->rng, 2);
    if (self->abandoning)
        post_and_complete();
    self->abandoning = false;
    const bool walking = efa && ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) == 0;
    step();
    if (walking) {
        account(cq->wr_id, cq->status, ibv_wc_read_opcode(cq));
        ibv_end_poll(cq);
    }
}

static void reset_qp(void)
{
    move_to(self->end, IBV_QPS_RESET);
    *self->efa.sq.doorbell = self->efa.sq.consumed = 0;
    *self->efa.rq.doorbell = self->efa.rq.consumed = 0;
    make_ready(self->end->qp);
}

static void destroy_qp(void)
{
    CHECK(ibv_destroy_qp(self->end->qp), ==, 0);
}

static void *work(void *worker)
{
    self = worker;
    while (self->requests_left) {
        create_qp();
        if (efa && rng_one_in(&self->rng, 2))
            abandon_and(reset_qp);
        exchange();
        /* What the last QP abandoned has met this one's requests. It must not pile up. */
        for (unsigned i = 0; i < CQS; i++)
            while (poll_once(cqs[i].verbs))
                continue;
        for (unsigned rounds = rng_below(&self->rng, 100); rounds && self->requests_left; rounds--)
            exchange();
        if (resizing && rng_one_in(&self->rng, 4))
            resize(self->send_cq);
        abandon_and(destroy_qp);
    }
    return NULL;
}

static void run_phase(uint64_t requests)
{
    pthread_t threads[THREADS];

    for (unsigned i = 0; i < THREADS; i++) {
        workers[i].requests_left = requests / THREADS;
        workers[i].rng.state += i;
        CHECK(pthread_create(&threads[i], NULL, work, &workers[i]), ==, 0);
    }
    for (unsigned i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL), ==, 0);
    /* What a QP leaves on a CQ that is being polled is freed with the next one to go. */
    for (unsigned i = 0; i < CQS; i++) {
        struct ibv_qp_init_attr_ex attr = init_attr(
            OPTIONS(.pd = a->pd, .cq = ibv_cq_ex_to_cq(cqs[i].verbs), .type = IBV_QPT_UD));
        CHECK(ibv_destroy_qp(CHECK(try_qp(&attr))), ==, 0);
    }
}

SCENARIO(threads, .manual = "yes")
{
    const uint64_t requests = CHECK(setting("REQUESTS", 0));

    open_rig();
    efa = is_efa(a->context);
    for (unsigned i = 0; i < THREADS; i++) {
        workers[i].end = new_domain(.pd = a->pd, .size = 8);
        workers[i].end->ah = a->ah;
    }
    tap.before_command = take_sends;
    for (struct shared_cq *cq = cqs; cq < cqs + CQS; cq++) {
        cq->verbs = ibv_create_cq_ex(a->context, &(struct ibv_cq_init_attr_ex){.cqe = CQ_DEPTH});
        CHECK(cq->verbs && pthread_mutex_init(&cq->device, NULL) == 0);
        if (efa)
            cq->efa = efa_cq_adopt(ibv_cq_ex_to_cq(cq->verbs), NULL);
        else
            cq->ring = rvt_cq_adopt(ibv_cq_ex_to_cq(cq->verbs));
    }
    /* The first phase pays for whatever is kept from one QP or thread to the next. */
    resizing = !efa;
    run_phase(requests / PHASES);
    resizing = false;
    struct footprint settled = footprint();
    for (unsigned phase = 1; phase < PHASES; phase++) {
        run_phase(requests / PHASES);
        struct footprint now = footprint();
        /* Tables grow to the most QPs that were ever alive, and libc caches threads' blocks. */
        if (llabs(now.heap_bytes - settled.heap_bytes) < 4096)
            settled.heap_bytes = now.heap_bytes;
        require_footprint(settled, "a phase");
    }
    for (struct shared_cq *cq = cqs; cq < cqs + CQS; cq++)
        CHECK(ibv_destroy_cq(ibv_cq_ex_to_cq(cq->verbs)), ==, 0);
    uint64_t total = 0;
    for (unsigned i = 0; i < THREADS; i++) {
        total += workers[i].serial;
        CHECK(ibv_dereg_mr(workers[i].end->mr), ==, 0);
    }
    close_endpoint(a);
    CHECK(total >= requests / PHASES / THREADS * PHASES * THREADS);
    printf("%llu requests completed once each\n", (unsigned long long)total);
}
