/* ibv_post_send(3): inline data needs no key, and its buffer may be reused as soon as it is posted.
 */
#define SCENARIO_DEFAULTS .devices = "hfi1 qib", .providers = "ferrule"
#define ENDPOINT_DEFAULTS .max_inline = 512, .depth = 8
#include "kit.h"

#include <linux/capability.h>
#include <sys/syscall.h>

enum { MOST = 512 };

/* Posts `count` messages from the stack. Each is full of its id, and has `length` bytes. */
static int try_inline(enum ibv_wr_opcode opcode, unsigned count, uint64_t id, uint32_t length)
{
    uint8_t data[count][MOST + 1];
    struct ibv_send_wr *list = send_list(a, count, id, opcode, 0);

    for (unsigned i = 0; i < count; i++) {
        *list[i].sg_list = (struct ibv_sge){(uintptr_t)memset(data[i], id + i, length), length, 0};
        list[i].send_flags |= IBV_SEND_INLINE;
    }
    const int error = a->qp_ex && id % 2 ? try_batch(a, list) : try_send(a, list);
    explicit_bzero(data, sizeof(data));
    return error;
}

static void expect_message(uint64_t id, uint32_t length)
{
    const uint32_t header = b->qp->qp_type == IBV_QPT_UD ? GRH_BYTES : 0;

    CHECK(COMPLETES(b, 100, IBV_WC_SUCCESS).byte_len, ==, header + length);
    for (uint32_t i = 0; i < length; i++)
        CHECK(b->buffer[header + i], ==, (uint8_t)id);
    COMPLETES(a, id, IBV_WC_SUCCESS);
}

static void exchange(uint64_t id, uint32_t length)
{
    post_receive(b, 100, 1024);
    CHECK(try_inline(IBV_WR_SEND, 1, id, length), ==, 0);
    expect_message(id, length);
}

SCENARIO(inline_data_arrives_on_every_transport, .providers = 0, .c_fails = "max_inline_data")
{
    open_pair();
    CHECK(a->granted.max_inline_data, ==, MOST);
    CHECK(query_qp(a, IBV_QP_CAP).cap.max_inline_data, ==, MOST);
    for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
        open_pair(.type = type, .send_ops = IBV_QP_EX_WITH_SEND);
        for (uint64_t id = 1; id <= 4; id++) {
            exchange(id, id > 2 ? MOST : 0);
            CHECK(try_inline(IBV_WR_SEND, 1, id, MOST + 1), ==, EINVAL);
        }
        close_endpoint(a);
    }
    struct ibv_qp_init_attr_ex attr =
        init_attr(OPTIONS(.pd = b->pd, .cq = b->cq, .max_inline = 4097));
    CHECK(ERRNO(try_qp(&attr)), ==, EINVAL);
}

SCENARIO(an_inline_write_gathers_its_pieces_and_a_read_ignores_the_flag)
{
    struct ibv_sge pieces[] = {{(uintptr_t) "in", 2, 0}, {0}, {(uintptr_t) "line", 5, 0}};

    open_pair();
    struct ibv_send_wr *wr = request(a, 1, IBV_WR_RDMA_WRITE, 0);
    wr->send_flags |= IBV_SEND_INLINE;
    wr->sg_list = pieces;
    wr->num_sge = LENGTH(pieces);
    post(a, wr);
    request(a, 2, IBV_WR_RDMA_READ, 7)->send_flags |= IBV_SEND_INLINE;
    post(a, a->sends);
    COMPLETES(a, 1, IBV_WC_SUCCESS);
    COMPLETES(a, 2, IBV_WC_SUCCESS);
    CHECK(strcmp((char *)a->buffer, "inline"), ==, 0);
}

SCENARIO(refused_inline_requests_leave_those_that_wait_intact)
{
    for (int extended = 0; extended < 2; extended++) {
        open_pair(.send_ops = extended ? IBV_QP_EX_WITH_SEND : 0);
        for (uint64_t first = 1; first < 45; first += 9) {
            CHECK(try_inline(IBV_WR_SEND, 8, first, MOST), ==, 0);
            CHECK(try_inline(IBV_WR_SEND, 8, 201, MOST), ==, ENOMEM);
            CHECK(try_inline(IBV_WR_SEND, 40, 202, MOST), ==, ENOMEM);
            CHECK(a->bad_send->wr_id, ==, 202);
            for (uint64_t id = first; id < first + 8; id++) {
                post_receive(b, 100, 1024);
                expect_message(id, MOST);
            }
        }
    }
}

static void limit_locked_memory(rlim_t bytes)
{
    CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){bytes, bytes}), ==, 0);
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2];
    CHECK(syscall(SYS_capget, &header, sets), ==, 0);
    sets[0].effective &= ~(1 << CAP_IPC_LOCK);
    CHECK(syscall(SYS_capset, &header, sets), ==, 0);
}

SCENARIO(the_whole_locked_memory_limit_stays_the_programs)
{
    limit_locked_memory(3 * BUFFER_BYTES);
    open_pair();
    exchange(2, MOST);

    /* A ring stays pinned while a request uses it. */
    CHECK(try_inline(IBV_WR_SEND, 1, 4, MOST), ==, 0);
    CHECK(ERRNO(ibv_reg_mr(b->pd, pages(BUFFER_BYTES), BUFFER_BYTES, 0)), ==, ENOMEM);
    post_receive(b, 100, 1024);
    expect_message(4, MOST);

    struct ibv_mr *rest = CHECK(ibv_reg_mr(b->pd, pages(BUFFER_BYTES), BUFFER_BYTES, 0));
    struct endpoint late = *b;
    CHECK(add_qp(&late)->granted.max_inline_data, ==, 0);
    request(a, 6, IBV_WR_RDMA_WRITE, 8)->send_flags |= IBV_SEND_INLINE;
    post(a, a->sends);
    COMPLETES(a, 6, IBV_WC_SUCCESS);

    CHECK(ibv_dereg_mr(rest), ==, 0);
    exchange(8, MOST);
}
