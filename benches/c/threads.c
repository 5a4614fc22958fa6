/*
 * One thread posts single sends while another polls the same QP. The poller also plays the device,
 * so that two cores are enough; that cost is in every provider's figure.
 */
#include "measure.h"
#include "rig/efa_device.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum { REQUESTS = 100000, PATIENCE = 2000 };

static struct efa_cq cq;
static struct efa_qp qp;
/* The credits that a program keeps, so as not to post to a full queue. */
static _Alignas(128) _Atomic unsigned completed;
static _Alignas(128) unsigned window;

/* Spins, but lets the other thread run if the two share a core. */
static void wait_a_little(unsigned *idle)
{
    if (++*idle % PATIENCE == 0)
        sched_yield();
}

static void *poll_all(void *unused)
{
    struct efa_queue sq = qp.sq;
    struct efa_cq ring = cq;
    struct ibv_wc completions[16];
    unsigned done = 0, idle = 0;

    pin(1);
    while (done < REQUESTS) {
        for (const struct efa_wqe *wqe; (wqe = efa_queue_take(&sq));)
            efa_cq_push(&ring, 0, efa_send_completion(&qp, wqe));
        while (done != ring.produced[0] - cq.produced[0]) {
            int polled = ibv_poll_cq(ring.verbs, LENGTH(completions), completions);
            CHECK(polled > 0);
            for (int i = 0; i < polled; i++)
                CHECK(completions[i].wr_id, ==, done++);
            atomic_store_explicit(&completed, done, memory_order_release);
            idle = 0;
        }
        wait_a_little(&idle);
    }
    qp.sq = sq;
    cq = ring;
    return unused;
}

static void post_all(struct ibv_qp *verbs)
{
    struct ibv_sge sge = {(uintptr_t)session.buffer, 64, session.mr->lkey};
    struct ibv_send_wr *bad, request = {
                                 .sg_list = &sge,
                                 .num_sge = 1,
                                 .opcode = IBV_WR_SEND,
                                 .send_flags = IBV_SEND_SIGNALED,
                                 .wr.ud = {session.ah, verbs->qp_num, QKEY},
                             };

    for (unsigned posted = 0, limit = 0, idle = 0; posted < REQUESTS; posted++) {
        while (posted == limit) {
            limit = atomic_load_explicit(&completed, memory_order_acquire) + window;
            wait_a_little(&idle);
        }
        request.wr_id = posted;
        CHECK(ibv_post_send(verbs, &request, &bad), ==, 0);
    }
}

void threads_round(const struct task *task)
{
    pthread_t poller;

    if (!qp.verbs) {
        window = task->shape.depth;
        cq = efa_cq_create(&session, window, NULL);
        qp = efa_qp_create(efa_qp_attributes(&session, cq.verbs, window));
    }
    completed = 0;
    CHECK(pthread_create(&poller, NULL, poll_all, NULL), ==, 0);
    region_start(true);
    post_all(qp.verbs);
    CHECK(pthread_join(poller, NULL), ==, 0);
    region_end(true, REQUESTS);
}
