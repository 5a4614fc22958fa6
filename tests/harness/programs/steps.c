/* steps KIND STEP...: connects two QPs (see link.h), then takes each STEP, a name and up to two
 * numbers. What happens is printed as JSON lines. Requests are numbered from 0 in each queue. */
#include "link.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static struct end sender, receiver;
static uint64_t sends, receives;
static uint32_t remote_key_error;

static struct ibv_sge piece(const struct end *end, long size)
{
    return (struct ibv_sge){(uintptr_t)end->mr->addr, size, end->mr->lkey};
}

static void post_receives(long count, long size)
{
    struct ibv_sge sge = piece(&receiver, size);
    while (count--) {
        struct ibv_recv_wr wr = {.wr_id = receives++, .sg_list = &sge, .num_sge = size > 0}, *bad;
        CHECK(!(receiver.srq ? ibv_post_srq_recv(receiver.srq, &wr, &bad)
                             : ibv_post_recv(receiver.qp, &wr, &bad)));
    }
}

static int post_batch(const struct ibv_send_wr *wr)
{
    struct ibv_qp_ex *qp = sender.qp_ex;
    ibv_wr_start(qp);
    for (; wr; wr = wr->next) {
        qp->wr_id = wr->wr_id;
        qp->wr_flags = wr->send_flags;
        if (wr->opcode == IBV_WR_SEND)
            ibv_wr_send(qp);
        else
            ibv_wr_rdma_read(qp, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
        ibv_wr_set_sge_list(qp, wr->num_sge, wr->sg_list);
        if (sender.ah)
            ibv_wr_set_ud_addr(qp, sender.ah, receiver.qp->qp_num, QKEY);
    }
    return ibv_wr_complete(qp);
}

/* Posts one list of `count` requests like `model`, and reports how many were taken. */
static void post_list(struct ibv_send_wr model, long count)
{
    struct ibv_send_wr *list = calloc(count, sizeof *list), *bad = list;
    CHECK(list);
    if (model.opcode != IBV_WR_SEND) {
        model.wr.rdma.remote_addr = (uintptr_t)receiver.mr->addr;
        model.wr.rdma.rkey = receiver.mr->rkey ^ remote_key_error;
    } else if (sender.ah) {
        model.wr.ud.ah = sender.ah;
        model.wr.ud.remote_qpn = receiver.qp->qp_num;
        model.wr.ud.remote_qkey = QKEY;
    }
    for (long i = 0; i < count; i++) {
        list[i] = model;
        list[i].wr_id = sends + i;
        list[i].next = i + 1 < count ? &list[i + 1] : NULL;
    }
    int error = sender.qp_ex ? post_batch(list) : ibv_post_send(sender.qp, list, &bad);
    long taken = error ? bad - list : count;
    sends += taken;
    if (error)
        printf("{\"refused\": %d, \"taken\": %ld, \"depth\": %u}\n", error, taken, sender.depth);
    free(list);
}

static void post(enum ibv_wr_opcode opcode, unsigned flags, long count, long size)
{
    struct ibv_sge sge = piece(&sender, size);
    struct ibv_send_wr model = {
        .opcode = opcode, .send_flags = flags, .sg_list = &sge, .num_sge = size > 0};
    post_list(model, count);
}

static bool poll_one(const struct end *end, struct ibv_wc *wc)
{
    if (!end->cq_ex)
        return ibv_poll_cq(end->cq, 1, wc) == 1;
    if (ibv_start_poll(end->cq_ex, &(struct ibv_poll_cq_attr){0}))
        return false;
    wc->wr_id = end->cq_ex->wr_id;
    wc->status = end->cq_ex->status;
    wc->vendor_err = ibv_wc_read_vendor_err(end->cq_ex);
    ibv_end_poll(end->cq_ex);
    return true;
}

static void await(const struct end *end, const char *name, long count)
{
    while (count--) {
        struct ibv_wc wc = {0};
        while (!poll_one(end, &wc))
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
    CHECK(!ibv_get_async_event(sender.context, &event));
    printf("{\"async\": \"%s\"}\n", ibv_event_type_str(event.event_type));
    ibv_ack_async_event(&event);
}

/* Replaces the receiver's region with an on-demand one. */
static void register_on_demand(size_t size)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_ON_DEMAND;
    CHECK(receiver.mr = ibv_reg_mr(receiver.pd, pages, size, access));
}

static void prefetch(size_t size)
{
    struct ibv_sge sge = piece(&receiver, size);
    CHECK(!ibv_advise_mr(receiver.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH,
                         &sge, 1));
}

static void take_step(const char *step)
{
    char name[32] = "";
    long a = 0, b = 0;
    sscanf(step, "%31s %li %li", name, &a, &b);
#define STEP(text, action)                                                                         \
    if (!strcmp(name, text)) {                                                                     \
        action;                                                                                    \
        return;                                                                                    \
    }
    STEP("recv", post_receives(a, b))
    STEP("send", post(IBV_WR_SEND, IBV_SEND_SIGNALED, a, b))
    STEP("send-unsignalled", post(IBV_WR_SEND, 0, a, b))
    STEP("send-inline", post(IBV_WR_SEND, IBV_SEND_SIGNALED | IBV_SEND_INLINE, a, b))
    STEP("read", post(IBV_WR_RDMA_READ, IBV_SEND_SIGNALED, a, b))
    STEP("sent", await(&sender, name, a))
    STEP("sent-all", await(&sender, "sent", sends))
    STEP("received", await(&receiver, name, a))
    STEP("spoil-rkey", remote_key_error = 0x10100)
    STEP("spoil-lkey", receiver.mr->lkey ^= 0x10100)
    STEP("async", await_port_event())
    STEP("create-cq", report(name, ibv_create_cq(sender.context, a, NULL, NULL, 0)))
    STEP("register", report(name, ibv_reg_mr(sender.pd, malloc(a + 1), a, 0)))
    STEP("map", report(name, mmap(NULL, getpagesize(), PROT_READ, MAP_SHARED,
                                  sender.context->cmd_fd, a) != MAP_FAILED))
    STEP("on-demand", register_on_demand(a))
    STEP("prefetch", prefetch(a))
    STEP("munmap", CHECK(!munmap((char *)receiver.mr->addr + a, b)))
    STEP("madvise", CHECK(!madvise((char *)receiver.mr->addr + a, b, MADV_DONTNEED)))
    STEP("sh", CHECK(!system(step + strlen(name))))
    STEP("raise", raise(a))
    CHECK(!"the step is known");
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    CHECK(argc > 1);
    connect_ends(&sender, &receiver, argv[1]);
    for (int i = 2; i < argc; i++)
        take_step(argv[i]);
    return 0;
}
