/* What a thread may do between ibv_start_poll and ibv_end_poll. A deadlock is a time-out. */
#define SCENARIO_DEFAULTS .devices = "efa", .providers = "ferrule"
#define ENDPOINT_DEFAULTS .extended_cq = true
#include "kit.h"

static void start_walk(struct endpoint *end)
{
    post_receive(end, 1, 8);
    post_send(end, 2, IBV_WR_SEND, 8);
    EVENTUALLY(ibv_start_poll(end->cq_ex, &(struct ibv_poll_cq_attr){0}) == 0);
}

static struct ibv_qp *qp_on(const struct endpoint *sends, const struct endpoint *receives)
{
    struct ibv_qp_init_attr_ex attr = init_attr(OPTIONS(.pd = sends->pd, .cq = sends->cq));

    attr.recv_cq = receives->cq;
    return CHECK(try_qp(&attr));
}

static void *destroy(void *qp)
{
    CHECK(ibv_destroy_qp(qp), ==, 0);
    return NULL;
}

SCENARIO(a_walker_reuses_the_number_of_a_qp_that_another_thread_destroys)
{
    pthread_t destroyer;

    a = new_loop();
    struct ibv_qp *old = qp_on(a, a);
    const uint32_t number = old->qp_num;
    start_walk(a);
    CHECK(pthread_create(&destroyer, NULL, destroy, old), ==, 0);
    CHECK(pthread_join(destroyer, NULL), ==, 0);
    CHECK(qp_on(a, a)->qp_num, ==, number);
    ibv_end_poll(a->cq_ex);
}

static pthread_barrier_t both_walking;

static void *walk_and_destroy(void *end)
{
    struct ibv_qp *qp = qp_on(a, b);

    start_walk(end);
    pthread_barrier_wait(&both_walking);
    CHECK(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE), ==, 0);
    destroy(qp);
    ibv_end_poll(((struct endpoint *)end)->cq_ex);
    return NULL;
}

SCENARIO(two_walkers_each_reset_and_destroy_a_qp_on_both_cqs)
{
    pthread_t other;

    a = new_loop();
    b = new_loop(.pd = a->pd);
    CHECK(pthread_barrier_init(&both_walking, NULL, 2), ==, 0);
    CHECK(pthread_create(&other, NULL, walk_and_destroy, b), ==, 0);
    walk_and_destroy(a);
    CHECK(pthread_join(other, NULL), ==, 0);
}
