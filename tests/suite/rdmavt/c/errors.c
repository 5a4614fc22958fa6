/* Requests on connected QPs that complete with an error, and the flushes that follow. */
#include "report.h"

/* Posts a request that takes both QPs down, each with receives outstanding. */
static void fail_both(struct ibv_send_wr *wr)
{
    receive_many(a, 201, 1);
    receive_many(b, 102, 2);
    submit(a, wr);
    show_both(2, 2);
    show_state(a, IBV_QPS_ERR);
    show_state(b, IBV_QPS_ERR);
    show_copied(a, b, 0, 0);
    show_leftovers();
}

static const enum ibv_wr_opcode one_sided[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
                                               IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD};
static const int rights[] = {IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_WRITE,
                             IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_ATOMIC};

SCENARIO(rc_error_qp_lacks_the_right)
{
    for (unsigned i = 0; i < LENGTH(one_sided); i++) {
        new_pair();
        b->attr.qp_access_flags &= ~rights[i];
        connect_both(a, b);
        fail_both(request(a, 1, one_sided[i], 8));
    }
}

SCENARIO(rc_error_region_lacks_the_right)
{
    for (unsigned i = 0; i < LENGTH(one_sided); i++) {
        open_pair();
        b->mr = CHECK(ibv_reg_mr(pd, b->buffer, BUFFER_BYTES, FULL_ACCESS & ~rights[i]));
        fail_both(request(a, 1, one_sided[i], 8));
    }
}

static void write_badly(int offset, uint32_t rkey)
{
    struct ibv_send_wr *wr = request(a, 1, IBV_WR_RDMA_WRITE, 3000);
    wr->wr.rdma.remote_addr += offset;
    wr->wr.rdma.rkey = rkey;
    fail_both(wr);
}

SCENARIO(rc_error_outside_the_region)
{
    open_pair();
    write_badly(BUFFER_BYTES - 2999, b->mr->rkey);
    open_pair();
    write_badly(-1, b->mr->rkey);
}

SCENARIO(rc_error_key_of_another_pd)
{
    open_pair();
    struct ibv_pd *other = CHECK(ibv_alloc_pd(context));
    write_badly(0, CHECK(ibv_reg_mr(other, b->buffer, BUFFER_BYTES, FULL_ACCESS))->rkey);
}

SCENARIO(rc_error_key_of_a_region_that_was_replaced)
{
    open_pair();
    uint32_t stale = b->mr->rkey;
    CHECK(ibv_dereg_mr(b->mr), ==, 0);
    b->mr = CHECK(ibv_reg_mr(pd, b->buffer, BUFFER_BYTES, FULL_ACCESS));
    write_badly(0, stale);
}

SCENARIO(rc_error_misaligned_atomic)
{
    open_pair();
    struct ibv_send_wr *wr = request(a, 1, IBV_WR_ATOMIC_CMP_AND_SWP, 8);
    wr->wr.atomic.remote_addr += 4;
    fail_both(wr);
}

SCENARIO(rc_error_receive_too_small)
{
    open_pair();
    receive(b, 101, 2999);
    fail_both(request(a, 1, IBV_WR_SEND, 3000));
}

SCENARIO(rc_error_receive_has_a_bad_key)
{
    open_pair();
    receive_with_a_bad_key(b, 101, 8);
    struct ibv_send_wr *wr = request(a, 1, IBV_WR_SEND, 8);
    wr->send_flags = 0;
    fail_both(wr);
}

SCENARIO(rc_error_receiver_not_ready)
{
    for (int retries = 0; retries <= 2; retries += 2) {
        new_pair();
        a->attr.rnr_retry = retries;
        connect_both(a, b);
        receive(a, 201, 8);
        submit(a, send_list(a, 2, 1, IBV_WR_SEND, 8));
        show_completions(a, 3);
        show_state(a, IBV_QPS_ERR);
        show_state(b, IBV_QPS_RTS);
    }
}

static void send_to_nobody(void)
{
    issue(a, 1, IBV_WR_SEND, 8);
    show_completions(a, 1);
    show_state(a, IBV_QPS_ERR);
}

SCENARIO(rc_error_peer_is_absent)
{
    new_pair();
    puts("the peer is in INIT");
    connect_to(a, b);
    move_to(b, IBV_QPS_INIT);
    send_to_nobody();

    puts("the peer is a UC QP");
    open_unlike(OPTIONS(), OPTIONS(.type = IBV_QPT_UC));
    send_to_nobody();

    puts("the peer is destroyed");
    open_pair();
    CHECK(ibv_destroy_qp(b->qp), ==, 0);
    b->qp = NULL;
    send_to_nobody();
}

SCENARIO(rc_error_in_a_list_flushes_the_rest)
{
    open_pair();
    receive_many(a, 201, 2);
    struct ibv_send_wr *wr = send_list(a, 5, 1, IBV_WR_RDMA_WRITE, 8);
    wr[2].wr.rdma.rkey = BAD_KEY;
    wr[0].send_flags = wr[3].send_flags = 0;
    submit(a, wr);
    show_completions(a, 6);
    issue(a, 6, IBV_WR_RDMA_READ, 8);
    show_completions(a, 1);
}

/* The send queue is held up by a missing receive. It also holds hfi1's own request, if any. */
SCENARIO(rc_full_depth_then_flush)
{
    open_pair(.depth = 4);
    for (int round = 0; round < 3; round++) {
        receive_many(a, 201, 2);
        submit(a, send_list(a, 5, 1, IBV_WR_SEND, 8));
        move_to(a, IBV_QPS_ERR);
        show_run(a, 6);
        move_to(a, IBV_QPS_RESET);
        connect_to(a, b);
    }
    move_to(a, IBV_QPS_ERR);
}

SCENARIO(rc_deregistering_a_region_in_use)
{
    open_pair();
    issue(a, 1, IBV_WR_SEND, 8);
    show_result("dereg_mr of another region", ibv_dereg_mr(b->mr));
    show_state(a, IBV_QPS_RTS);
    show_result("dereg_mr of the request's", ibv_dereg_mr(a->mr));
    show_completions(a, 1);
    show_state(a, IBV_QPS_ERR);
}

SCENARIO(uc_error_no_receive)
{
    open_pair(.type = IBV_QPT_UC);
    issue(a, 1, IBV_WR_SEND, 3000);
    issue(a, 2, IBV_WR_RDMA_WRITE_WITH_IMM, 3000);
    show_completions(a, 2);
    show_copied(a, b, 0, 0);
    receive(b, 101, 8);
    issue(a, 3, IBV_WR_SEND, 8);
    show_both(1, 1);
}

static void fail_uc_receiver(struct ibv_send_wr *wr)
{
    submit(a, wr);
    show_both(1, 1);
    show_state(a, IBV_QPS_RTS);
    show_state(b, IBV_QPS_ERR);
    issue(a, 2, IBV_WR_SEND, 8);
    show_completions(a, 1);
}

SCENARIO(uc_error_at_the_receiver)
{
    puts("the receive is too small");
    open_pair(.type = IBV_QPT_UC);
    receive(b, 101, 7);
    fail_uc_receiver(request(a, 1, IBV_WR_SEND, 8));

    puts("the receive has a bad key");
    open_pair(.type = IBV_QPT_UC);
    receive_with_a_bad_key(b, 101, 8);
    fail_uc_receiver(request(a, 1, IBV_WR_SEND, 8));

    puts("the write has a bad key");
    open_pair(.type = IBV_QPT_UC);
    receive(b, 101, 8);
    fail_uc_receiver(write_with_a_bad_key(a));
}

SCENARIO(uc_error_stops_the_queue_until_the_next_post)
{
    open_pair(.type = IBV_QPT_UC);
    move_to(b, IBV_QPS_RESET);
    submit(a, send_list(a, 2, 1, IBV_WR_RDMA_WRITE, 8));
    show_completions(a, 1);
    show_leftovers();
    connect_to(b, a);
    issue(a, 3, IBV_WR_RDMA_WRITE, 8);
    show_completions(a, 2);
}

static void sleep_for_ever(struct endpoint *peer)
{
    while (peer)
        pause();
}

static void outlive_a_peer(enum ibv_wr_opcode opcode)
{
    a = new_endpoint();
    b = fork_peer(a, OPTIONS(.name = "b", .pd = NULL), sleep_for_ever);
    issue(a, 1, IBV_WR_RDMA_READ, 5000);
    show_completions(a, 1);
    show_copied(b, a, 0, 5000);
    /* The peer has no receive, so a send is still waiting for one when the peer dies. */
    if (opcode == IBV_WR_SEND)
        issue(a, 2, opcode, 8);
    CHECK(kill(b->pid, SIGKILL), ==, 0);
    status_of(b->pid);
    if (opcode != IBV_WR_SEND)
        issue(a, 2, opcode, 8);
    issue(a, 3, opcode, 8);
    show_completions(a, 2);
    show_state(a, IBV_QPS_ERR);
}

SCENARIO(rc_error_peer_is_killed)
{
    outlive_a_peer(IBV_WR_SEND);
    outlive_a_peer(IBV_WR_RDMA_WRITE);
    outlive_a_peer(IBV_WR_RDMA_READ);
    outlive_a_peer(IBV_WR_ATOMIC_FETCH_AND_ADD);
}
