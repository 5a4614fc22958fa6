/* Where the model does as the specification says and adapters do, and the real rdma_rxe does not.
 */
#define SCENARIO_DEFAULTS .devices = "rxe", .kernel = "none"
#define ENDPOINT_DEFAULTS .access = FULL_ACCESS | IBV_ACCESS_MW_BIND
#include "kit.h"

enum { START = 1000, WIDTH = 100 };

/* Has `b` post the bind of a type 2 window, and returns the key that it asked for. */
static uint32_t post_bind(struct ibv_mw *window, uint64_t id, size_t length)
{
    struct ibv_send_wr wr = {
        .wr_id = id,
        .opcode = IBV_WR_BIND_MW,
        .send_flags = IBV_SEND_SIGNALED,
        .bind_mw = {window,
                    ibv_inc_rkey(window->rkey),
                    {b->mr, (uintptr_t)b->buffer + START, length, IBV_ACCESS_REMOTE_WRITE}},
    };

    post(b, &wr);
    return wr.bind_mw.rkey;
}

static struct ibv_mw *bound_window(void)
{
    struct ibv_mw *window = CHECK(ibv_alloc_mw(b->pd, IBV_MW_TYPE_2));

    window->rkey = post_bind(window, 100, WIDTH);
    COMPLETES(b, 100, IBV_WC_SUCCESS);
    return window;
}

SCENARIO(a_retry_count_of_seven_gives_up)
{
    new_pair();
    a->attr.timeout = 1;
    connect_to(a, b);
    post_send(a, 1, IBV_WR_SEND, 8);
    COMPLETES(a, 1, IBV_WC_RETRY_EXC_ERR);
    CHECK(EVENTUALLY(read_counter(a, "ports/1/hw_counters/sent_pkts") == 1 + 7));
}

SCENARIO(a_bad_lkey_fails_its_own_request_and_not_the_one_before)
{
    open_pair();
    struct ibv_send_wr *list = send_list(a, 3, 1, IBV_WR_RDMA_WRITE, 8);
    list[1].sg_list->lkey++;
    post(a, list);
    COMPLETES(a, 1, IBV_WC_SUCCESS);
    COMPLETES(a, 2, IBV_WC_LOC_PROT_ERR);
    COMPLETES(a, 3, IBV_WC_WR_FLUSH_ERR);
}

SCENARIO(a_bad_bind_waits_its_turn_and_holds_back_what_follows)
{
    open_pair();
    post_send(b, 1, IBV_WR_SEND, 8);
    post_bind(CHECK(ibv_alloc_mw(b->pd, IBV_MW_TYPE_2)), 2, BUFFER_BYTES);
    post_send(b, 3, IBV_WR_RDMA_WRITE, 64);
    CHECK(stays_quiet(b));
    post_receive(a, 4, 8);
    COMPLETES(b, 1, IBV_WC_SUCCESS);
    COMPLETES(b, 2, IBV_WC_MW_BIND_ERR);
    COMPLETES(b, 3, IBV_WC_WR_FLUSH_ERR);
    CHECK(a->buffer[63], ==, pattern(a, 63));
}

SCENARIO(a_short_receive_is_a_length_error)
{
    open_pair();
    post_receive(b, 1, 8);
    post_send(a, 2, IBV_WR_SEND, 9);
    COMPLETES(b, 1, IBV_WC_LOC_LEN_ERR);
    COMPLETES(a, 2, IBV_WC_REM_INV_REQ_ERR);
}

SCENARIO(a_window_ends_before_its_region_does)
{
    open_pair();
    struct ibv_mw *window = bound_window();
    struct ibv_send_wr *list = send_list(a, 2, 1, IBV_WR_RDMA_WRITE, WIDTH);
    for (int i = 0; i < 2; i++) {
        list[i].wr.rdma.rkey = window->rkey;
        list[i].wr.rdma.remote_addr += START + i;
    }
    post(a, list);
    COMPLETES(a, 1, IBV_WC_SUCCESS);
    COMPLETES(a, 2, IBV_WC_REM_ACCESS_ERR);
    CHECK(!memcmp(b->buffer + START, a->buffer, WIDTH));
    CHECK(b->buffer[START + WIDTH], ==, pattern(b, START + WIDTH));
}

SCENARIO(a_window_is_invalidated_only_by_its_own_qp_and_outlives_it)
{
    open_pair();
    struct ibv_mw *window = bound_window();
    struct endpoint *other = new_loop(.pd = b->pd);
    struct ibv_send_wr wr = {1, .opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = window->rkey};
    post(other, &wr);
    COMPLETES(other, 1, IBV_WC_MW_BIND_ERR);
    CHECK(ibv_destroy_qp(b->qp), ==, 0);
    CHECK(ibv_dereg_mr(b->mr), ==, EINVAL);
    CHECK(ibv_dealloc_mw(window), ==, 0);
    CHECK(ibv_dereg_mr(b->mr), ==, 0);
}

/* The usual way to learn that a QP has drained. No command tells the device of the receive. */
SCENARIO(a_receive_posted_in_the_error_state_is_flushed_and_wakes_a_sleeper)
{
    open_pair(.channel = true);
    move_to(a, IBV_QPS_ERR);
    CHECK(ibv_req_notify_cq(a->cq, true), ==, 0);
    post_receive(a, 1, 8);
    CHECK(is_readable(a->channel->fd, PATIENCE_SECONDS * 1000));
    COMPLETES(a, 1, IBV_WC_WR_FLUSH_ERR);
    move_to(a, IBV_QPS_RESET);
    move_to(a, IBV_QPS_INIT);
    post_receive(a, 2, 8);
    CHECK(stays_quiet(a));
}

SCENARIO(a_full_cq_fails_its_qp)
{
    struct ibv_async_event event;

    open_pair(.cqe = 3);
    post(a, send_list(a, 4, 1, IBV_WR_RDMA_WRITE, 8));
    CHECK(!ibv_get_async_event(a->context, &event) && event.event_type == IBV_EVENT_CQ_ERR);
    CHECK(query_qp(a, IBV_QP_STATE).qp_state, ==, IBV_QPS_ERR);
}

SCENARIO(a_read_that_could_never_start_fails)
{
    new_pair();
    a->attr.max_rd_atomic = 0;
    connect_both(a, b);
    post_send(a, 1, IBV_WR_RDMA_READ, 8);
    COMPLETES(a, 1, IBV_WC_LOC_QP_OP_ERR);
}
