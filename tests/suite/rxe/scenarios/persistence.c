/* Atomic writes and flushes, which only a batch can have. */
#include "rxe.h"

static struct ibv_qp_ex *start_batch(unsigned access)
{
    new_pair(.access = FULL_ACCESS | access,
             .send_ops = WRITES | IBV_QP_EX_WITH_ATOMIC_WRITE | IBV_QP_EX_WITH_FLUSH);
    b->attr.qp_access_flags |= IBV_ACCESS_FLUSH_GLOBAL;
    connect_both(a, b);
    ibv_wr_start(a->qp_ex);
    a->qp_ex->wr_id = 1;
    a->qp_ex->wr_flags = IBV_SEND_SIGNALED;
    return a->qp_ex;
}

SCENARIO(an_atomic_write_carries_its_operand, .release = "newest")
{
    struct ibv_qp_ex *qp = start_batch(0);
    uint64_t operand = 0x0123456789abcdef;

    ibv_wr_atomic_write(qp, b->mr->rkey, (uintptr_t)b->buffer + 8, &operand);
    operand = 0;
    CHECK(ibv_wr_complete(qp), ==, 0);
    CHECK(COMPLETES(a, 1, IBV_WC_SUCCESS).opcode, ==, IBV_WC_ATOMIC_WRITE);
    CHECK(((uint64_t *)b->buffer)[1], ==, 0x0123456789abcdef);
    CHECK(has_pattern(b, 0, b, 8) && b->buffer[16] == pattern(b, 16));
}

static void flush_after_a_write(unsigned access)
{
    struct ibv_qp_ex *qp = start_batch(access);

    add_to_batch(a, request(a, 1, IBV_WR_RDMA_WRITE, 3000));
    qp->wr_id = 2;
    ibv_wr_flush(qp, b->mr->rkey, (uintptr_t)b->buffer, 3000, IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE);
    CHECK(ibv_wr_complete(qp), ==, 0);
    COMPLETES(a, 1, IBV_WC_SUCCESS);
}

SCENARIO(a_flush_follows_a_write, .release = "newest")
{
    flush_after_a_write(IBV_ACCESS_FLUSH_GLOBAL);
    CHECK(COMPLETES(a, 2, IBV_WC_SUCCESS).opcode, ==, IBV_WC_FLUSH);
    CHECK(has_pattern(b, 0, a, 3000));
}

SCENARIO(a_flush_needs_the_regions_consent, .release = "newest")
{
    flush_after_a_write(0);
    COMPLETES(a, 2, IBV_WC_REM_ACCESS_ERR);
}

SCENARIO(a_flush_of_more_than_a_request_holds_is_refused, .release = "newest", .c_fails = "EINVAL")
{
    struct ibv_qp_ex *qp = start_batch(IBV_ACCESS_FLUSH_GLOBAL);

    ibv_wr_flush(qp, b->mr->rkey, (uintptr_t)b->buffer, (1ull << 32) + 8, IBV_FLUSH_GLOBAL,
                 IBV_FLUSH_RANGE);
    CHECK(ibv_wr_complete(qp), ==, EINVAL);
}
