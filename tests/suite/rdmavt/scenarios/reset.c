/* RESET discards receives, though the kernel keeps a count of them. */
#define SCENARIO_DEFAULTS .devices = "hfi1 qib", .providers = "ferrule"
#define ENDPOINT_DEFAULTS .depth = 64
#include "kit.h"

enum { OLD = 4096, BYTES = 64 };

/* Posts `count` receives into the old part of b's buffer, and has `used` of them complete. */
static void first_life(unsigned count, unsigned used)
{
    struct ibv_recv_wr *list = receive_list(b, count, 100, BYTES);

    for (unsigned i = 0; i < count; i++)
        list[i].sg_list->addr += OLD;
    CHECK(try_receive(b, list), ==, 0);
    for (unsigned i = 0; i < used; i++) {
        post_send(a, 1, IBV_WR_SEND, 8);
        COMPLETES(a, 1, IBV_WC_SUCCESS);
        COMPLETES(b, 100 + i, IBV_WC_SUCCESS);
    }
    memset(b->buffer + OLD, 0, BYTES);
}

/* Posts `early` receives, with ids from 900, before b leaves INIT. */
static void reconnect(unsigned early)
{
    move_to(a, IBV_QPS_RESET);
    move_to(b, IBV_QPS_RESET);
    move_to(b, IBV_QPS_INIT);
    CHECK(early ? try_receive(b, receive_list(b, early, 900, BYTES)) : 0, ==, 0);
    move_to(b, IBV_QPS_RTR);
    move_to(b, IBV_QPS_RTS);
    bring_up(a);
}

/* Exactly `count` receives are posted, with ids from 900. */
static void expect_receives(unsigned count)
{
    const bool connected = a->qp->qp_type != IBV_QPT_UD;

    for (unsigned i = 0; i < count; i++) {
        post_send(a, 2, IBV_WR_SEND, 8);
        COMPLETES(a, 2, IBV_WC_SUCCESS);
        COMPLETES(b, 900 + i, IBV_WC_SUCCESS);
    }
    /* A write with immediate fits any slot, whatever that holds. */
    post_send(a, 3, connected ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND, 8);
    if (a->qp->qp_type != IBV_QPT_RC)
        COMPLETES(a, 3, IBV_WC_SUCCESS);
    CHECK(stays_quiet(b));
    CHECK(stays_quiet(a));
    post_receive(b, 999, BYTES);
    if (a->qp->qp_type != IBV_QPT_RC)
        post_send(a, 3, IBV_WR_SEND, 8);
    COMPLETES(a, 3, IBV_WC_SUCCESS);
    COMPLETES(b, 999, IBV_WC_SUCCESS);
    CHECK(memcmp(b->buffer + OLD, (uint8_t[BYTES]){0}, BYTES), ==, 0);
}

SCENARIO(no_message_lands_in_a_discarded_buffer, .providers = 0, .c_fails = "wc_.wr_id")
{
    for (unsigned used = 0; used < 2; used++)
        for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
            open_pair(.type = type);
            first_life(32, used);
            reconnect(used);
            if (!used)
                post_receive(b, 900, BYTES);
            expect_receives(1);
        }
}

SCENARIO(no_receive_completes_that_was_flushed)
{
    /* Around the 16 that the kernel trusts, and around the number that covers its count. */
    const unsigned cases[][2] = {{16, 0}, {17, 0}, {32, 0}, {64, 47}, {64, 48}, {64, 49}, {64, 64}};

    open_pair();
    for (unsigned i = 0; i < LENGTH(cases); i++) {
        first_life(cases[i][0], 1);
        move_to(b, IBV_QPS_ERR);
        for (unsigned id = 101; id < 100 + cases[i][0]; id++)
            COMPLETES(b, id, IBV_WC_WR_FLUSH_ERR);
        reconnect(cases[i][1]);
        expect_receives(cases[i][1]);
    }
}

SCENARIO(a_count_that_early_receives_covered_is_still_stale_after_the_next_reset)
{
    open_pair();
    first_life(64, 1);
    reconnect(60);
    reconnect(0);
    expect_receives(0);
    close_endpoint(b);
}

SCENARIO(reconnecting_keeps_what_a_full_cq_holds)
{
    open_pair(.cqe = 4, .signal_all = true, .extended_cq = true);
    first_life(64, 0);
    CHECK(try_send(a, send_list(a, 4, 1, IBV_WR_SEND, 8)), ==, 0);
    for (int id = 1; id <= 4; id++)
        COMPLETES(a, id, IBV_WC_SUCCESS);
    memset(b->buffer + OLD, 0, BYTES);
    reconnect(0);
    CHECK(b->cq->cqe, ==, 4);

    /* The second time, in the middle of a walk. */
    first_life(64, 0);
    CHECK(ibv_start_poll(b->cq_ex, &(struct ibv_poll_cq_attr){0}), ==, 0);
    reconnect(0);
    for (int id = 100; id < 104; id++) {
        CHECK(b->cq_ex->wr_id, ==, id);
        CHECK(ibv_next_poll(b->cq_ex), ==, id < 103 ? 0 : ENOENT);
    }
    ibv_end_poll(b->cq_ex);
    expect_receives(0);
    CHECK(!is_readable(b->context->async_fd, 0));
}

static void *receive_a_stream(void *loop)
{
    for (uint64_t word = 0; word < 300; word++)
        bounce(loop, word);
    return NULL;
}

SCENARIO(reconnecting_does_not_disturb_a_thread_that_polls_the_same_cq)
{
    pthread_t poller;

    open_pair();
    first_life(64, 1);
    CHECK(pthread_create(&poller, NULL, receive_a_stream, new_loop(.pd = b->pd, .cq = b->cq)), ==,
          0);
    for (int round = 0; round < 10; round++) {
        reconnect(0);
        first_life(64, 0);
    }
    CHECK(pthread_join(poller, NULL), ==, 0);
}

SCENARIO(a_late_receive_is_flushed_under_a_thread_domain)
{
    a = new_domain();
    b = new_endpoint(.name = "b", .pd = thread_domain(a->pd), .thread_domain = true);
    connect_both(add_qp(add_cq(a)), b);
    /* b fails too, and with no receive posted nothing shows it. */
    struct ibv_send_wr *write = request(a, 1, IBV_WR_RDMA_WRITE, 8);
    write->wr.rdma.remote_addr = 8;
    post(a, write);
    COMPLETES(a, 1, IBV_WC_REM_ACCESS_ERR);
    post_receive(b, 100, BYTES);
    post_send(b, 2, IBV_WR_SEND, 8);
    COMPLETES(b, 2, IBV_WC_WR_FLUSH_ERR);
    COMPLETES(b, 100, IBV_WC_WR_FLUSH_ERR);
}

static unsigned long address_space(void)
{
    unsigned long bytes = 0;

    for (struct mapping mapping = {0}; next_mapping(&mapping);)
        bytes += mapping.end - mapping.start;
    return bytes;
}

SCENARIO(resizing_a_cq_gives_its_old_rings_back, .providers = 0)
{
    a = new_loop(.cqe = 10000);
    const unsigned long before = address_space();

    for (int round = 0; round < 200; round++) {
        CHECK(ibv_resize_cq(a->cq, 10000), ==, 0);
        bounce(a, round);
    }
    CHECK(address_space() - before, <, 400 << 10);
}
