/* What lists and batches post, and what they refuse. */
#include "rxe.h"

/* A write that must be the next thing to complete. */
static void expect_nothing_posted(void)
{
    post_send(a, 99, IBV_WR_RDMA_WRITE, 0);
    COMPLETES(a, 99, IBV_WC_SUCCESS);
}

SCENARIO(inline_data_is_copied_at_the_post_and_needs_no_key)
{
    uint8_t data[200];
    struct ibv_sge pieces[] = {{(uintptr_t)data, 7, 0}, {(uintptr_t)data + 7, 193, BAD_KEY}};

    open_pair(.max_inline = sizeof(data));
    memcpy(data, a->buffer, sizeof(data));
    struct ibv_send_wr *wr = request(a, 1, IBV_WR_SEND, 0);
    wr->sg_list = pieces;
    wr->num_sge = LENGTH(pieces);
    wr->send_flags |= IBV_SEND_INLINE;
    /* With no receive yet, the kernel has to send it again later. */
    post(a, wr);
    memset(data, 0, sizeof(data));
    post_receive(b, 101, 4096);
    CHECK(COMPLETES(b, 101, IBV_WC_SUCCESS).byte_len, ==, sizeof(data));
    CHECK(has_pattern(b, 0, a, sizeof(data)));
    COMPLETES(a, 1, IBV_WC_SUCCESS);

    pieces[0] = piece(a, 0, a->granted.max_inline_data + 1);
    wr->num_sge = 1;
    CHECK(try_send(a, wr) == EINVAL && a->bad_send == wr);
}

SCENARIO(the_call_that_gives_inline_data_makes_it_inline, .c_fails = "IBV_WC_SUCCESS")
{
    open_pair(.max_inline = 64, .send_ops = WRITES);
    struct ibv_send_wr *wr = request(a, 1, IBV_WR_RDMA_WRITE, 64);
    wr->send_flags |= IBV_SEND_INLINE;
    post(a, wr);
    CHECK(next_completion(a).status == IBV_WC_SUCCESS && has_pattern(b, 0, a, 64));
}

SCENARIO(the_call_that_gives_a_buffer_makes_it_not_inline, .c_fails = "has_pattern")
{
    open_pair(.max_inline = 64, .send_ops = WRITES);
    ibv_wr_start(a->qp_ex);
    a->qp_ex->wr_id = 1;
    a->qp_ex->wr_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE;
    ibv_wr_rdma_write(a->qp_ex, b->mr->rkey, (uintptr_t)b->buffer);
    ibv_wr_set_sge(a->qp_ex, a->mr->lkey, (uintptr_t)a->buffer, 16);
    CHECK(ibv_wr_complete(a->qp_ex), ==, 0);
    COMPLETES(a, 1, IBV_WC_SUCCESS);
    CHECK(has_pattern(b, 0, a, 16));
}

SCENARIO(a_read_ignores_the_inline_flag, .c_fails = "IBV_WC_SUCCESS")
{
    open_pair(.max_inline = 64);
    struct ibv_send_wr *wr = request(a, 1, IBV_WR_RDMA_READ, 64);
    wr->send_flags |= IBV_SEND_INLINE;
    post(a, wr);
    CHECK(next_completion(a).status, ==, IBV_WC_SUCCESS);
    CHECK(has_pattern(a, 0, b, 64));
}

SCENARIO(a_send_that_was_refused_before_rts_is_never_sent, .c_fails = "wr_id")
{
    new_pair();
    aim(a, b);
    connect_to(b, a);
    move_to(a, IBV_QPS_INIT);
    move_to(a, IBV_QPS_RTR);
    CHECK(try_send(a, request(a, 1, IBV_WR_RDMA_WRITE, 8)), ==, EINVAL);
    move_to(a, IBV_QPS_RTS);
    expect_nothing_posted();
}

SCENARIO(an_opcode_that_the_transport_lacks_is_refused, .c_fails = "EINVAL")
{
    const int opcodes[] = {IBV_WR_RDMA_READ, IBV_WR_LOCAL_INV, IBV_WR_TSO, 15, 1 << 20, -1};

    open_pair(.type = IBV_QPT_UC);
    for (unsigned i = 0; i < LENGTH(opcodes); i++)
        CHECK(try_send(a, request(a, 1, opcodes[i], 8)), ==, EINVAL);
    expect_nothing_posted();
}

SCENARIO(a_length_that_overflows_is_refused, .c_fails = "EINVAL")
{
    open_pair();
    struct ibv_send_wr *wr = request(a, 1, IBV_WR_RDMA_WRITE, 0);
    wr->sg_list = (struct ibv_sge[]){piece(a, 0, UINT32_MAX), piece(a, 0, 9)};
    wr->num_sge = 2;
    CHECK(try_send(a, wr), ==, EINVAL);
    expect_nothing_posted();
}

SCENARIO(a_list_is_posted_as_far_as_the_queue_holds)
{
    open_pair(.depth = 7);
    const unsigned depth = a->granted.max_send_wr;
    CHECK(try_send(a, send_list(a, depth + 2, 0, IBV_WR_RDMA_WRITE, 8)), ==, ENOMEM);
    /* The kernel is told only at the end, so it has made no room meanwhile. */
    CHECK(a->bad_send - a->sends, ==, depth);
    for (unsigned id = 0; id < depth; id++)
        COMPLETES(a, id, IBV_WC_SUCCESS);
    expect_nothing_posted();
}

SCENARIO(a_batch_that_fails_or_is_aborted_posts_nothing)
{
    struct ibv_sge too_many[33] = {0};

    open_pair(.depth = 7, .send_ops = WRITES);
    CHECK(try_batch(a, send_list(a, a->granted.max_send_wr + 1, 0, IBV_WR_RDMA_WRITE, 8)), ==,
          ENOSPC);
    struct ibv_send_wr *wr = send_list(a, 3, 0, IBV_WR_RDMA_WRITE, 8);
    wr[1].sg_list = too_many;
    wr[1].num_sge = LENGTH(too_many);
    CHECK(try_batch(a, wr), ==, ENOSPC);
    ibv_wr_start(a->qp_ex);
    add_to_batch(a, request(a, 1, IBV_WR_RDMA_WRITE, 8));
    ibv_wr_abort(a->qp_ex);
    expect_nothing_posted();
    CHECK(has_pattern(b, 0, b, 8));
}

SCENARIO(a_payload_with_no_request_is_refused, .c_fails = "EINVAL")
{
    open_pair(.send_ops = WRITES);
    ibv_wr_start(a->qp_ex);
    ibv_wr_set_sge(a->qp_ex, a->mr->lkey, (uintptr_t)a->buffer, 8);
    CHECK(ibv_wr_complete(a->qp_ex), ==, EINVAL);
    expect_nothing_posted();
}

SCENARIO(a_datagram_with_no_destination_is_refused, .providers = "ferrule")
{
    open_pair(.type = IBV_QPT_UD, .send_ops = SENDS);
    for (int is_last = 0; is_last < 2; is_last++) {
        ibv_wr_start(a->qp_ex);
        ibv_wr_send(a->qp_ex);
        add_to_batch(a, is_last ? NULL : request(a, 1, IBV_WR_SEND, 8));
        CHECK(ibv_wr_complete(a->qp_ex), ==, EINVAL);
    }
    request(a, 1, IBV_WR_SEND, 8)->wr.ud.ah = NULL;
    CHECK(try_send(a, a->sends), ==, EINVAL);
    post_send(a, 2, IBV_WR_SEND, 8);
    COMPLETES(a, 2, IBV_WC_SUCCESS);
}

SCENARIO(a_forked_child_can_send, .c_fails = "status_of")
{
    open_pair();
    const pid_t child = spawn();
    if (!child)
        _exit(try_send(a, request(a, 1, IBV_WR_RDMA_WRITE, 0)));
    CHECK(status_of(child), ==, 0);
    COMPLETES(a, 1, IBV_WC_SUCCESS);
}

/* On the real driver, a C program's QP goes on to write to its peer, once for each. */
SCENARIO(a_reset_discards_the_sends_that_wait, .providers = "ferrule")
{
    new_pair();
    b->attr.qp_access_flags = 0;
    connect_both(a, b);
    post(a, send_list(a, 3, 1, IBV_WR_SEND, 8));
    CHECK(stays_quiet(a));
    move_to(a, IBV_QPS_RESET);
    move_to(b, IBV_QPS_RESET);
    connect_both(a, b);
    post_receive(b, 101, 100);
    post_send(a, 4, IBV_WR_SEND, 9);
    COMPLETES(a, 4, IBV_WC_SUCCESS);
    CHECK(COMPLETES(b, 101, IBV_WC_SUCCESS).byte_len, ==, 9);
    CHECK(stays_quiet(a));
}

/* Before release 64, the C provider takes each to be as long as the first. */
SCENARIO(a_batch_gathers_buffers_of_unlike_lengths, .providers = "ferrule")
{
    open_pair(.type = IBV_QPT_UD, .send_ops = SENDS);
    post_receive(b, 101, 1000);
    struct ibv_send_wr *wr = request(a, 1, IBV_WR_SEND_WITH_IMM, 0);
    wr->sg_list = (struct ibv_sge[]){piece(a, 0, 100), piece(a, 100, 400)};
    wr->num_sge = 2;
    post(a, wr);
    const struct ibv_wc wc = COMPLETES(b, 101, IBV_WC_SUCCESS);
    CHECK(wc.byte_len, ==, GRH_BYTES + 500);
    CHECK(wc.imm_data == wr->imm_data && wc.src_qp == a->qp->qp_num);
    CHECK(has_pattern(b, GRH_BYTES, a, 500));
}
