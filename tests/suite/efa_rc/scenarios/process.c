/* The layer as a guest in a process: its thread, and fork and exit. */
#include "rc.h"

#include <dirent.h>

static int entries_in(const char *path)
{
    DIR *folder = CHECK(opendir(path));
    int count = 0;

    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

SCENARIO(rc_leaves_no_thread_or_descriptor_behind)
{
    /* Whatever the first use of a device keeps for good. */
    close_endpoint(new_loop(.channel = true));
    const int descriptors = entries_in("/proc/self/fd"), threads = entries_in("/proc/self/task");
    a = new_loop(.channel = true);
    bounce(a, 1);
    close_endpoint(a);
    CHECK(EVENTUALLY(entries_in("/proc/self/task") <= threads));
    CHECK(entries_in("/proc/self/fd"), ==, descriptors);
}

SCENARIO(rc_takes_no_signal)
{
    sigset_t set;

    bounce(new_loop(), 1);
    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    CHECK(pthread_sigmask(SIG_BLOCK, &set, NULL), ==, 0);
    CHECK(kill(getpid(), SIGTERM), ==, 0);
    CHECK(sigwaitinfo(&set, NULL), ==, SIGTERM);
}

static void sleep_for_good(struct endpoint *end)
{
    post_receive(end, 1, BUFFER_BYTES);
    for (;;)
        pause();
}

SCENARIO(rc_serves_a_peer_from_a_sleeping_process)
{
    a = new_endpoint();
    fork_peer(a, OPTIONS(.name = "b"), sleep_for_good);
    post_send(a, 1, IBV_WR_SEND, BUFFER_BYTES);
    post_send(a, 2, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
    post_send(a, 3, IBV_WR_RDMA_READ, 100);
    for (int id = 1; id <= 3; id++)
        COMPLETES(a, id, IBV_WC_SUCCESS);
    for (int offset = 0; offset < 100; offset++)
        CHECK(a->buffer[offset], ==, pattern(a, offset));
}

static void exit_after_one_message(struct endpoint *end)
{
    post_receive(end, 1, 8);
    COMPLETES(end, 1, IBV_WC_SUCCESS);
}

SCENARIO(rc_acknowledges_a_message_before_its_process_exits)
{
    for (int round = 0; round < 3; round++) {
        a = new_endpoint();
        const pid_t peer = fork_peer(a, OPTIONS(.name = "b"), exit_after_one_message)->pid;
        post_send(a, 1, IBV_WR_SEND, 8);
        COMPLETES(a, 1, IBV_WC_SUCCESS);
        CHECK(status_of(peer), ==, 0);
    }
}

static void *write_until_it_fails(void *endpoint)
{
    struct endpoint *end = endpoint;
    struct ibv_wc wc = {0};

    for (uint32_t round = 0; wc.status == IBV_WC_SUCCESS; round++) {
        post_send(end, round, IBV_WR_RDMA_WRITE, round % 2 ? 9000 : BUFFER_BYTES);
        wc = next_completion(end);
    }
    return (void *)(uintptr_t)wc.status;
}

static void exit_once_written_to(struct endpoint *end)
{
    CHECK(EVENTUALLY(__atomic_load_n(end->buffer, __ATOMIC_RELAXED) != pattern(end, 0)));
}

SCENARIO(rc_lets_a_process_exit_during_traffic)
{
    a = new_endpoint();
    const pid_t peer = fork_peer(a, OPTIONS(.name = "b"), exit_once_written_to)->pid;
    CHECK((uintptr_t)write_until_it_fails(a), ==, IBV_WC_RETRY_EXC_ERR);
    CHECK(status_of(peer), ==, 0);
}

SCENARIO(rc_goes_on_while_its_process_forks)
{
    pthread_t writer;
    void *status;

    open_pair();
    CHECK(pthread_create(&writer, NULL, write_until_it_fails, a), ==, 0);
    for (int round = 0; round < 5; round++) {
        const pid_t child = spawn();
        if (!child) {
            CHECK(try_send(a, request(a, 1, IBV_WR_SEND, 8)), ==, EPERM);
            bounce(new_loop(), round);
            exit(0);
        }
        CHECK(status_of(child), ==, 0);
    }
    CHECK(query_qp(a, IBV_QP_STATE).qp_state, ==, IBV_QPS_RTS);
    CHECK(ibv_modify_qp(a->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE), ==,
          0);
    CHECK(pthread_join(writer, &status), ==, 0);
    CHECK((uintptr_t)status, ==, IBV_WC_WR_FLUSH_ERR);
}

enum { THREADS = 4, ADDITIONS = 50 };

/* Each thread comes and goes with objects of its own, on the contexts that all share. */
static void *add_to_the_shared_word(void *endpoint)
{
    struct endpoint *end = endpoint;

    for (int round = 0; round < ADDITIONS; round++) {
        struct ibv_send_wr *wr = request(end, round, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
        wr->wr.atomic = (__typeof__(wr->wr.atomic)){(uintptr_t)b->buffer, 1, 0, b->mr->rkey};
        CHECK(ibv_req_notify_cq(end->cq, 0), ==, 0);
        post(end, wr);
        CHECK(ibv_dereg_mr(CHECK(ibv_reg_mr(b->pd, end->buffer, 8, FULL_ACCESS))), ==, 0);
        CHECK(next_cq_event(end->channel) == end->cq);
        COMPLETES(end, round, IBV_WC_SUCCESS);
    }
    CHECK(ibv_destroy_qp(end->qp), ==, 0);
    CHECK(ibv_destroy_cq(end->cq), ==, 0);
    return NULL;
}

SCENARIO(rc_loses_no_update_among_threads)
{
    pthread_t threads[THREADS];

    open_pair();
    memset(b->buffer, 0, 8);
    for (int i = 0; i < THREADS; i++) {
        struct endpoint *end =
            new_endpoint(.pd = a->pd, .channel = true, .send_ops = i % 2 * ALL_OPERATIONS);
        connect_both(end, new_endpoint(.pd = b->pd));
        CHECK(pthread_create(&threads[i], NULL, add_to_the_shared_word, end), ==, 0);
    }
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL), ==, 0);
    post_send(a, 1, IBV_WR_RDMA_READ, 8);
    COMPLETES(a, 1, IBV_WC_SUCCESS);
    CHECK(memcmp(a->buffer, &(uint64_t){THREADS * ADDITIONS}, 8), ==, 0);
}

/* All that a peer without the switch can have at that QP number is a native QP. */
SCENARIO(rc_gives_up_on_a_peer_without_the_switch)
{
    new_pair();
    b = new_loop(.pd = b->pd, .type = SRD, .send_sges = 1, .recv_sges = 1);
    post_receive(b, 2, 100);
    connect_to(a, b);
    post_send(a, 1, IBV_WR_SEND, 8);
    COMPLETES(a, 1, IBV_WC_RETRY_EXC_ERR);
    CHECK(stays_quiet(b));
}
