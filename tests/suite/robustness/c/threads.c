/*
 * Eight threads each create a QP on shared CQs, post to it, play the device for it, and destroy it,
 * over and over. All poll both CQs, so a request is usually completed by another thread. Some QPs
 * are destroyed with entries still in the CQ, and on rdmavt the CQs are resized meanwhile.
 */
#include "efa_device.h"
#include "footprint.h"
#include "rng.h"
#include "rvt_device.h"
#include "scenario.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum { THREADS = 8, CQS = 2, DEPTH = 32, CQ_DEPTH = 4 * DEPTH * THREADS, PHASES = 4 };

/*
 * The wr_id of every request that its thread won't wait for. On EFA the device fails these, so that
 * one that is taken for a newer QP's request shows.
 */
#define ABANDONED UINT64_MAX

static struct session session;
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
    struct ibv_qp *qp;
    struct efa_qp efa;
    struct rvt_ring rq;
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

    REQUIRE_EQUAL(atomic_exchange(&self->expected[slot], wr_id), 0);
    self->in_flight++;
    return wr_id;
}

static void account(uint64_t wr_id, enum ibv_wc_status status, enum ibv_wc_opcode opcode)
{
    unsigned thread = wr_id >> 8 & 0xff, slot = wr_id & 0xff;

    if (wr_id == ABANDONED && (!efa || status == IBV_WC_LOC_LEN_ERR))
        return;
    REQUIRE(status == IBV_WC_SUCCESS && thread < THREADS && slot < 2 * DEPTH);
    REQUIRE_EQUAL(opcode, slot < DEPTH ? IBV_WC_SEND : IBV_WC_RECV);
    REQUIRE_EQUAL(atomic_exchange(&workers[thread].expected[slot], 0), wr_id);
    workers[thread].in_flight--;
}

/* Returns false if the CQ was empty. */
static bool poll_once(struct ibv_cq_ex *cq)
{
    struct ibv_wc completions[16];
    int wanted = 1 + rng_below(&self->rng, LENGTH(completions)), polled = 0;

    if (rng_one_in(&self->rng, 2)) {
        polled = ibv_poll_cq(ibv_cq_ex_to_cq(cq), wanted, completions);
    } else if ((polled = -ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0})) == -ENOENT) {
        polled = 0;
    } else if (polled == 0) {
        do
            completions[polled++] = (struct ibv_wc){
                .wr_id = cq->wr_id, .status = cq->status, .opcode = ibv_wc_read_opcode(cq)};
        while (polled < wanted && ibv_next_poll(cq) == 0);
        ibv_end_poll(cq);
    }
    /* EFA reports the entry of a QP that is gone as an error. */
    REQUIRE(polled >= 0 || (efa && polled == -EINVAL));
    for (int i = 0; i < polled; i++)
        account(completions[i].wr_id, completions[i].status, completions[i].opcode);
    return polled != 0;
}

static int take_sends(struct command *command)
{
    if (command->number != IB_USER_VERBS_CMD_POST_SEND)
        return TAP_FORWARD;
    struct rvt_sends sends = rvt_sends(command);
    REQUIRE(sends.qp_handle == self->qp->handle && self->taken_count + sends.count <= DEPTH);
    for (unsigned i = 0; i < sends.count; i++)
        self->taken[self->taken_count++] = sends.requests[i].wr_id;
    rvt_answer_sends(command, 0);
    return 0;
}

static void post(unsigned count)
{
    struct ibv_sge sge = {(uintptr_t)session.buffer, 8, session.mr->lkey};
    struct ibv_send_wr sends[DEPTH], *bad_send;
    struct ibv_recv_wr receives[DEPTH], *bad_receive;
    struct ibv_qp_ex *extended = ibv_qp_to_qp_ex(self->qp);

    for (unsigned i = 0; i < count; i++) {
        bool last = i + 1 == count;
        sends[i] = (struct ibv_send_wr){.wr_id = new_request(i),
                                        .next = last ? NULL : &sends[i + 1],
                                        .sg_list = &sge,
                                        .num_sge = 1,
                                        .opcode = IBV_WR_SEND,
                                        .send_flags = IBV_SEND_SIGNALED,
                                        .wr.ud = {session.ah, 1, SESSION_QKEY}};
        receives[i] =
            (struct ibv_recv_wr){new_request(DEPTH + i), last ? NULL : &receives[i + 1], &sge, 1};
    }
    REQUIRE_EQUAL(ibv_post_recv(self->qp, receives, &bad_receive), 0);
    if (rng_one_in(&self->rng, 2)) {
        REQUIRE_EQUAL(ibv_post_send(self->qp, sends, &bad_send), 0);
        return;
    }
    ibv_wr_start(extended);
    for (unsigned i = 0; i < count; i++) {
        extended->wr_id = sends[i].wr_id;
        extended->wr_flags = IBV_SEND_SIGNALED;
        ibv_wr_send(extended);
        ibv_wr_set_sge(extended, sge.lkey, sge.addr, sge.length);
        ibv_wr_set_ud_addr(extended, session.ah, 1, SESSION_QKEY);
    }
    REQUIRE_EQUAL(ibv_wr_complete(extended), 0);
}

static void complete_on_efa(unsigned count)
{
    enum { EFA_BAD_LENGTH = 6 };
    struct efa_cqe entries[2 * DEPTH] = {0};

    for (unsigned i = 0; i < 2 * count; i++) {
        const void *taken = efa_queue_take(i % 2 ? &self->efa.rq : &self->efa.sq);
        unsigned place = rng_below(&self->rng, i + 1);
        REQUIRE(taken);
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
    struct ib_uverbs_wc wc = {.wr_id = wr_id, .opcode = opcode, .qp_num = self->qp->qp_num};

    pthread_mutex_lock(&cq->device);
    REQUIRE(rvt_cq_push(&cq->ring, &wc));
    pthread_mutex_unlock(&cq->device);
}

static void complete_on_rdmavt(unsigned count)
{
    REQUIRE_EQUAL(self->taken_count, count);
    self->taken_count = 0;
    for (unsigned i = 0; i < count; i++) {
        const struct rvt_receive *receive = rvt_rq_take(&self->rq);
        REQUIRE(receive);
        push_on_rdmavt(self->recv_cq, receive->wr_id, IBV_WC_RECV);
        push_on_rdmavt(self->send_cq, self->taken[i], IBV_WC_SEND);
    }
}

static void create_qp(void)
{
    self->send_cq = &cqs[rng_below(&self->rng, CQS)];
    self->recv_cq = &cqs[rng_below(&self->rng, CQS)];
    struct ibv_qp_init_attr_ex attr =
        efa_qp_attributes(&session, ibv_cq_ex_to_cq(self->send_cq->verbs), DEPTH);
    attr.recv_cq = ibv_cq_ex_to_cq(self->recv_cq->verbs);
    attr.qp_type = IBV_QPT_UD;
    attr.cap.max_inline_data = 0;
    self->qp = efa_try_create_qp(&attr);
    REQUIRE(self->qp);
    if (efa)
        self->efa = efa_qp_adopt(self->qp, &attr.cap);
    else
        self->rq = rvt_rq_adopt(attr.cap.max_recv_wr, attr.cap.max_recv_sge);
    make_ready(self->qp);
}

static unsigned post_and_complete(void)
{
    unsigned count = 1 + rng_below(&self->rng, DEPTH);

    post(count);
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
    REQUIRE_EQUAL(ibv_resize_cq(ibv_cq_ex_to_cq(cq->verbs), CQ_DEPTH), 0);
    cq->ring = rvt_cq_adopt(ibv_cq_ex_to_cq(cq->verbs));
    pthread_mutex_unlock(&cq->device);
}

static void *work(void *worker)
{
    self = worker;
    while (self->requests_left) {
        create_qp();
        exchange();
        /* What the last QP abandoned has met this one's requests. It must not pile up. */
        for (unsigned i = 0; i < CQS; i++)
            while (poll_once(cqs[i].verbs))
                continue;
        for (unsigned rounds = rng_below(&self->rng, 100); rounds && self->requests_left; rounds--)
            exchange();
        if (resizing && rng_one_in(&self->rng, 4))
            resize(self->send_cq);
        self->abandoning = rng_one_in(&self->rng, 2);
        if (self->abandoning)
            post_and_complete();
        self->abandoning = false;
        REQUIRE_EQUAL(ibv_destroy_qp(self->qp), 0);
    }
    return NULL;
}

static void run_phase(uint64_t requests)
{
    pthread_t threads[THREADS];

    for (unsigned i = 0; i < THREADS; i++) {
        workers[i].requests_left = requests / THREADS;
        workers[i].rng.state += i;
        REQUIRE_EQUAL(pthread_create(&threads[i], NULL, work, &workers[i]), 0);
    }
    for (unsigned i = 0; i < THREADS; i++)
        REQUIRE_EQUAL(pthread_join(threads[i], NULL), 0);
}

SCENARIO(threads)
{
    const char *text = getenv("REQUESTS");
    REQUIRE(text);
    const uint64_t requests = strtoull(text, NULL, 10);

    session = session_open();
    efa = is_efa(session.context);
    tap.before_command = take_sends;
    for (struct shared_cq *cq = cqs; cq < cqs + CQS; cq++) {
        cq->verbs =
            ibv_create_cq_ex(session.context, &(struct ibv_cq_init_attr_ex){.cqe = CQ_DEPTH});
        REQUIRE(cq->verbs && pthread_mutex_init(&cq->device, NULL) == 0);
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
        REQUIRE_EQUAL(ibv_destroy_cq(ibv_cq_ex_to_cq(cq->verbs)), 0);
    session_close(&session);
    uint64_t total = 0;
    for (unsigned i = 0; i < THREADS; i++)
        total += workers[i].serial;
    REQUIRE(total >= requests / PHASES / THREADS * PHASES * THREADS);
    printf("%llu requests completed once each\n", (unsigned long long)total);
}
