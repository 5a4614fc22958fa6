/* ibv_wr_post(3): if ibv_wr_complete fails, no request of the batch was posted. */
#define SCENARIO_DEFAULTS .devices = "hfi1 qib", .providers = "ferrule"
#define ENDPOINT_DEFAULTS .depth = 128, .send_ops = IBV_QP_EX_WITH_SEND
#include "kit.h"

/* `count` atomics that add 1, and the last of them. */
static struct ibv_send_wr *additions(unsigned count)
{
    struct ibv_send_wr *list = send_list(a, count, 1, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);

    for (unsigned i = 0; i < count; i++)
        list[i].wr.atomic.compare_add = 1;
    return &list[count - 1];
}

static void expect_nothing_posted(int errno_wanted)
{
    CHECK(try_batch(a, a->sends), ==, errno_wanted);
    CHECK(stays_quiet(a));
    CHECK(query_qp(a, IBV_QP_STATE).qp_state, ==, IBV_QPS_RTS);
}

SCENARIO(a_batch_with_a_bad_buffer_posts_nothing)
{
    open_pair();
    uint64_t *counter = memset(b->buffer, 0, 8);
    struct ibv_mr *read_only = CHECK(ibv_reg_mr(a->pd, a->buffer, 64, 0));
    struct ibv_mr *foreign =
        CHECK(ibv_reg_mr(ibv_alloc_pd(a->context), a->buffer, 64, FULL_ACCESS));
    struct ibv_mr *gone = CHECK(ibv_reg_mr(a->pd, a->buffer, 64, FULL_ACCESS));
    const uintptr_t start = (uintptr_t)a->buffer;
    const struct ibv_sge faults[] = {
        {start, 8, 0xdead00},
        {start, 8, read_only->lkey},
        {start, 8, foreign->lkey},
        {start, 8, gone->lkey},
        piece(a, -8, 8),
        piece(a, BUFFER_BYTES - 8, 9),
        piece(a, 4, 8),
        piece(a, 0, 4),
        {-8, 16, a->mr->lkey},
    };

    CHECK(ibv_dereg_mr(gone), ==, 0);
    for (unsigned i = 0; i < LENGTH(faults); i++) {
        /* The kernel agrees that it is a fault. */
        *additions(1)->sg_list = faults[i];
        CHECK(try_send(a, a->sends), ==, EINVAL);
        *additions(i % 2 ? 3 : 100)->sg_list = faults[i];
        expect_nothing_posted(EINVAL);
    }
    CHECK(*counter, ==, 0);
    *additions(100)->sg_list = piece(a, BUFFER_BYTES - 8, 8);
    post(a, a->sends);
    for (int id = 1; id <= 100; id++)
        COMPLETES(a, id, IBV_WC_SUCCESS);
    CHECK(*counter, ==, 100);
}

SCENARIO(a_batch_that_the_qp_cannot_carry_posts_nothing)
{
    new_pair();
    a->attr.max_rd_atomic = 0;
    connect_both(a, b);
    send_list(a, 2, 1, IBV_WR_RDMA_WRITE, 8)[1].opcode = IBV_WR_RDMA_READ;
    expect_nothing_posted(EINVAL);

    open_pair(.type = IBV_QPT_UD);
    send_list(a, 2, 1, IBV_WR_SEND, 4096)[1].sg_list->length++;
    expect_nothing_posted(EINVAL);
    struct ibv_ah *foreign = CHECK(ibv_create_ah(ibv_alloc_pd(a->context), &b->address));
    send_list(a, 2, 1, IBV_WR_SEND, 8)[1].wr.ud.ah = foreign;
    expect_nothing_posted(EINVAL);
    post(a, send_list(a, 2, 1, IBV_WR_SEND, 4096));
    COMPLETES(a, 1, IBV_WC_SUCCESS);
}

/* Sends that wait for a receive, of which every `period`th is signalled. */
static struct ibv_send_wr *stalled(unsigned count, unsigned period)
{
    struct ibv_send_wr *list = send_list(a, count, 1, IBV_WR_SEND, 8);

    for (unsigned i = 0; i < count; i++)
        list[i].send_flags = (i + 1) % period ? 0 : IBV_SEND_SIGNALED;
    return list;
}

SCENARIO(a_batch_that_does_not_fit_posts_nothing)
{
    open_pair(.depth = 8);
    for (int life = 0; life < 2; life++) {
        CHECK(try_send(a, stalled(3, 3)), ==, 0);
        post(a, stalled(3, 3));
        stalled(3, 3);
        expect_nothing_posted(ENOMEM);
        CHECK(try_receive(b, receive_list(b, 3, 100, 8)), ==, 0);
        COMPLETES(a, 3, IBV_WC_SUCCESS);
        stalled(6, 3);
        expect_nothing_posted(ENOMEM);
        post(a, stalled(5, 5));
        move_to(a, IBV_QPS_RESET);
        move_to(b, IBV_QPS_RESET);
        connect_both(a, b);
    }
}

SCENARIO(batches_need_never_be_signalled)
{
    open_pair(.depth = 8);
    for (int round = 0; round < 10; round++) {
        CHECK(try_receive(b, receive_list(b, 3, 100, 8)), ==, 0);
        post(a, stalled(3, 4));
        for (int id = 100; id < 103; id++)
            COMPLETES(b, id, IBV_WC_SUCCESS);
    }
}

SCENARIO(a_batch_that_the_kernel_takes_in_part_fails_the_qp)
{
    open_pair(.depth = 8);
    post(a, stalled(6, 7));
    CHECK(try_batch(a, stalled(3, 7)), ==, ENOMEM);
    CHECK(query_qp(a, IBV_QP_STATE).qp_state, ==, IBV_QPS_ERR);
    for (int i = 0; i < 8; i++)
        COMPLETES(a, i % 6 + 1, IBV_WC_WR_FLUSH_ERR);
}
