/*
 * steps KIND STEP...: connects a sender on the first device to a receiver on the last, then takes
 * each STEP, a name and up to two numbers. What happens is printed as JSON lines. Requests are
 * numbered from 0 in each queue.
 *
 * KIND is rc, uc, ud or srd. "+ex" adds the extended QP and CQ, and "+srq" an SRQ.
 */
#include "kit.h"

enum { DEPTH = 128 };

static uint64_t sends, receives;
static uint32_t remote_key_error;

static struct endpoint *open_end(const char *kind, bool last_device)
{
    const enum ibv_qp_type type = !strncmp(kind, "srd", 3)  ? SRD
                                  : !strncmp(kind, "rc", 2) ? IBV_QPT_RC
                                  : !strncmp(kind, "uc", 2) ? IBV_QPT_UC
                                                            : IBV_QPT_UD;
    const uint64_t reads = type == SRD || type == IBV_QPT_RC ? IBV_QP_EX_WITH_RDMA_READ : 0;
    const bool extended = strstr(kind, "+ex");
    /* The CQ is asked for no fields, so a tracer has to add the ones that it needs. */
    struct endpoint *end =
        new_domain(.last_device = last_device, .size = 1 << 20,
                   .access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ, .cqe = 4 * DEPTH,
                   .extended_cq = extended, .type = type, .depth = DEPTH, .send_sges = 1,
                   .recv_sges = 1, .send_ops = extended ? IBV_QP_EX_WITH_SEND | reads : 0);

    if (strstr(kind, "+srq"))
        end->options.srq =
            CHECK(ibv_create_srq(end->pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1, 0}}));
    add_qp(add_cq(end));
    end->attr.max_rd_atomic = end->attr.max_dest_rd_atomic = end->attr.min_rnr_timer = 1;
    end->attr.timeout = 10;
    end->attr.retry_cnt = 3;
    return end;
}

static void post_receives(long count, long size)
{
    while (count--) {
        receive_list(b, 1, receives++, size)->num_sge = size > 0;
        CHECK(try_receive(b, b->receives), ==, 0);
    }
}

/* Posts one list, and reports how many of its requests were taken. */
static void post_list(enum ibv_wr_opcode opcode, unsigned flags, long count, long size)
{
    struct ibv_send_wr *list = send_list(a, count, sends, opcode, size);

    for (long i = 0; i < count; i++) {
        list[i].send_flags = flags;
        list[i].num_sge = size > 0;
        list[i].wr.rdma.rkey ^= opcode == IBV_WR_SEND ? 0 : remote_key_error;
    }
    int error = a->qp_ex ? try_batch(a, list) : try_send(a, list);
    long taken = !error ? count : a->qp_ex ? 0 : a->bad_send - list;
    sends += taken;
    if (error)
        printf("{\"refused\": %d, \"taken\": %ld, \"depth\": %u}\n", error, taken,
               a->granted.max_send_wr);
}

static void await(const struct endpoint *end, const char *name, long count)
{
    for (struct ibv_wc wc; count--;) {
        while ((end->cq_ex ? poll_by_iterator(end->cq_ex, 0, 1, &wc)
                           : ibv_poll_cq(end->cq, 1, &wc)) != 1)
            usleep(100);
        printf("{\"%s\": %lu, \"status\": %d, \"vendor_err\": %u}\n", name, wc.wr_id, wc.status,
               wc.status ? wc.vendor_err : 0);
    }
}

static void report(const char *name, bool succeeded)
{
    printf("{\"%s\": %d}\n", name, succeeded ? 0 : errno);
}

static void await_port_event(void)
{
    struct ibv_async_event event;
    CHECK(!ibv_get_async_event(a->context, &event));
    printf("{\"async\": \"%s\"}\n", ibv_event_type_str(event.event_type));
    ibv_ack_async_event(&event);
}

/* Replaces the receiver's region with an on-demand one. */
static void register_on_demand(size_t size)
{
    int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_ON_DEMAND;
    b->mr = CHECK(ibv_reg_mr(b->pd, b->buffer = pages(size), size, access));
}

static void prefetch(size_t size)
{
    struct ibv_sge sge = piece(b, 0, size);
    CHECK(!ibv_advise_mr(b->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH, &sge,
                         1));
}

static void take_step(const char *step)
{
    char name[32] = "";
    long x = 0, y = 0;
    sscanf(step, "%31s %li %li", name, &x, &y);
#define STEP(text, action)                                                                         \
    if (!strcmp(name, text)) {                                                                     \
        action;                                                                                    \
        return;                                                                                    \
    }
    STEP("recv", post_receives(x, y))
    STEP("send", post_list(IBV_WR_SEND, IBV_SEND_SIGNALED, x, y))
    STEP("send-unsignalled", post_list(IBV_WR_SEND, 0, x, y))
    STEP("send-inline", post_list(IBV_WR_SEND, IBV_SEND_SIGNALED | IBV_SEND_INLINE, x, y))
    STEP("read", post_list(IBV_WR_RDMA_READ, IBV_SEND_SIGNALED, x, y))
    STEP("sent", await(a, name, x))
    STEP("sent-all", await(a, "sent", sends))
    STEP("received", await(b, name, x))
    STEP("spoil-rkey", remote_key_error = 0x10100)
    STEP("spoil-lkey", b->mr->lkey ^= 0x10100)
    STEP("async", await_port_event())
    STEP("create-cq", report(name, ibv_create_cq(a->context, x, NULL, NULL, 0)))
    STEP("register", report(name, ibv_reg_mr(a->pd, malloc(x + 1), x, 0)))
    STEP("map", report(name, mmap(NULL, getpagesize(), PROT_READ, MAP_SHARED, a->context->cmd_fd,
                                  x) != MAP_FAILED))
    STEP("on-demand", register_on_demand(x))
    STEP("prefetch", prefetch(x))
    STEP("munmap", CHECK(!munmap((char *)b->mr->addr + x, y)))
    STEP("madvise", CHECK(!madvise((char *)b->mr->addr + x, y, MADV_DONTNEED)))
    STEP("sh", CHECK(!system(step + strlen(name))))
    STEP("raise", raise(x))
    FAIL("no step is named %s", name);
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    CHECK(argc > 1);
    a = open_end(argv[1], false);
    b = open_end(argv[1], true);
    connect_both(a, b);
    for (int i = 2; i < argc; i++)
        take_step(argv[i]);
    return 0;
}
