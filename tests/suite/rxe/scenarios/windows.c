/* Memory windows. `b` has them, and `a` writes through them. */
#include "rxe.h"

enum { START = 4096, SIZE = 512 };

static struct ibv_mw *open_window(enum ibv_mw_type type, uint64_t send_ops)
{
    open_unlike(OPTIONS(), OPTIONS(.access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND,
                                   .send_ops = send_ops));
    return CHECK(ibv_alloc_mw(b->pd, type));
}

static struct ibv_mw_bind_info range(unsigned access)
{
    return (struct ibv_mw_bind_info){b->mr, (uintptr_t)b->buffer + START, SIZE, access};
}

static void bind_first_type(struct ibv_mw *window, struct ibv_mw_bind_info info)
{
    const uint32_t before = window->rkey;

    CHECK(ibv_bind_mw(b->qp, window, &(struct ibv_mw_bind){50, IBV_SEND_SIGNALED, info}), ==, 0);
    CHECK(COMPLETES(b, 50, IBV_WC_SUCCESS).opcode, ==, IBV_WC_BIND_MW);
    CHECK(window->rkey, ==, ibv_inc_rkey(before));
}

/* Returns the new key. */
static uint32_t bind_second_type(struct ibv_mw *window, unsigned access)
{
    const uint32_t key = ibv_inc_rkey(window->rkey);

    post(b, &(struct ibv_send_wr){.wr_id = 50,
                                  .opcode = IBV_WR_BIND_MW,
                                  .send_flags = IBV_SEND_SIGNALED,
                                  .bind_mw = {window, key, range(access)}});
    CHECK(COMPLETES(b, 50, IBV_WC_SUCCESS).opcode, ==, IBV_WC_BIND_MW);
    return key;
}

static void write_through(uint32_t key, enum ibv_wc_status status)
{
    struct ibv_send_wr *wr = request(a, 1, IBV_WR_RDMA_WRITE, SIZE);

    wr->wr.rdma.remote_addr += START;
    wr->wr.rdma.rkey = key;
    memset(b->buffer + START, 0, SIZE);
    post(a, wr);
    COMPLETES(a, 1, status);
    CHECK(has_pattern(b, START, a, SIZE), ==, status == IBV_WC_SUCCESS);
}

SCENARIO(binding_a_window_again_ends_its_old_key)
{
    struct ibv_mw *window = open_window(IBV_MW_TYPE_1, 0);

    bind_first_type(window, range(IBV_ACCESS_REMOTE_WRITE));
    const uint32_t old = window->rkey;
    write_through(old, IBV_WC_SUCCESS);
    bind_first_type(window, range(IBV_ACCESS_REMOTE_WRITE));
    write_through(window->rkey, IBV_WC_SUCCESS);
    write_through(old, IBV_WC_REM_ACCESS_ERR);
}

SCENARIO(a_window_gives_only_its_own_rights)
{
    struct ibv_mw *window = open_window(IBV_MW_TYPE_1, 0);

    bind_first_type(window, range(IBV_ACCESS_REMOTE_READ));
    write_through(window->rkey, IBV_WC_REM_ACCESS_ERR);
}

SCENARIO(a_window_is_unbound_by_binding_it_to_no_region, .c_fails = "SIGSEGV")
{
    struct ibv_mw *window = open_window(IBV_MW_TYPE_1, 0);

    bind_first_type(window, range(IBV_ACCESS_REMOTE_WRITE));
    bind_first_type(window, (struct ibv_mw_bind_info){0});
    write_through(window->rkey, IBV_WC_REM_ACCESS_ERR);
}

SCENARIO(a_freed_window_has_no_key)
{
    struct ibv_mw *window = open_window(IBV_MW_TYPE_1, 0);

    bind_first_type(window, range(IBV_ACCESS_REMOTE_WRITE));
    const uint32_t key = window->rkey;
    CHECK(ibv_dealloc_mw(window), ==, 0);
    write_through(key, IBV_WC_REM_ACCESS_ERR);
    close_endpoint(b);
}

SCENARIO(what_no_window_can_be_is_refused)
{
    struct ibv_mw *window = open_window(IBV_MW_TYPE_1, 0);
    struct ibv_mw_bind bind = {.bind_info = range(IBV_ACCESS_ZERO_BASED)};
    const uint32_t key = window->rkey;

    CHECK(ERRNO(ibv_alloc_mw(b->pd, 3)), ==, EINVAL);
    CHECK(ibv_bind_mw(b->qp, window, &bind), ==, EINVAL);
    CHECK(window->rkey, ==, key);
    CHECK(stays_quiet(b));
}

static void invalidate_locally(uint64_t send_ops)
{
    const uint32_t key =
        bind_second_type(open_window(IBV_MW_TYPE_2, send_ops), IBV_ACCESS_REMOTE_WRITE);

    write_through(key, IBV_WC_SUCCESS);
    post(b, &(struct ibv_send_wr){.wr_id = 51,
                                  .opcode = IBV_WR_LOCAL_INV,
                                  .send_flags = IBV_SEND_SIGNALED,
                                  .invalidate_rkey = key});
    CHECK(COMPLETES(b, 51, IBV_WC_SUCCESS).opcode, ==, IBV_WC_LOCAL_INV);
    write_through(key, IBV_WC_REM_ACCESS_ERR);
}

SCENARIO(a_list_binds_and_invalidates_a_window)
{
    invalidate_locally(0);
}

SCENARIO(a_batch_binds_and_invalidates_a_window)
{
    invalidate_locally(IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV);
}

SCENARIO(a_send_invalidates_a_window_and_says_so, .c_fails = "IBV_WC_WITH_INV")
{
    const uint32_t key = bind_second_type(open_window(IBV_MW_TYPE_2, 0), IBV_ACCESS_REMOTE_WRITE);
    struct ibv_send_wr *wr = request(a, 2, IBV_WR_SEND_WITH_INV, 8);

    wr->invalidate_rkey = key;
    post_receive(b, 101, 8);
    post(a, wr);
    COMPLETES(a, 2, IBV_WC_SUCCESS);
    const struct ibv_wc wc = COMPLETES(b, 101, IBV_WC_SUCCESS);
    write_through(key, IBV_WC_REM_ACCESS_ERR);
    CHECK(wc.invalidated_rkey, ==, key);
    CHECK(wc.wc_flags & ~IBV_WC_GRH, ==, IBV_WC_WITH_INV);
}
