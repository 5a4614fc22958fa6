/*
 * The ibv_wr_* calls, the CQ iterator and thread domains. The C providers lack them, so they get
 * the same requests through ibv_post_send and ibv_poll_cq, and judge what comes of those.
 */
#include "report.h"

enum {
    SENDS = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM,
    WRITES = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
    FETCHES = IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
              IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
};

static struct ibv_qp *try_extended(enum ibv_qp_type type, uint64_t send_ops)
{
    struct ibv_cq *cq = CHECK(ibv_create_cq(context, 256, NULL, NULL, 0));
    struct ibv_qp_init_attr_ex init =
        init_attr(OPTIONS(.cq = cq, .type = type, .send_ops = send_ops));

    return ibv_create_qp_ex(context, &init);
}

static void try_ops(const char *what, enum ibv_qp_type type, uint64_t send_ops)
{
    show_created(what, try_extended(type, send_ops));
}

static bool is_extended(void)
{
    return try_extended(IBV_QPT_RC, SENDS);
}

static void open_extended(struct options options)
{
    if (!is_extended())
        options.send_ops = 0;
    open_unlike(options, options);
}

/* For what has no counterpart among the classic calls. */
static void end_unless_extended(void)
{
    show_result("the extended calls", is_extended() ? 0 : errno);
    if (!is_extended())
        exit(0);
}

static void complete(const char *what, struct ibv_send_wr *list)
{
    show_result(what, a->qp_ex ? try_batch(a, list) : try_send(a, list));
}

SCENARIO(ex_send_ops_follow_the_driver)
{
    try_ops("RC, the seven basic operations", IBV_QPT_RC, SENDS | WRITES | FETCHES);
    try_ops("RC, send with invalidate", IBV_QPT_RC, IBV_QP_EX_WITH_SEND_WITH_INV);
    try_ops("RC, local invalidate", IBV_QPT_RC, IBV_QP_EX_WITH_LOCAL_INV);
    try_ops("RC, bind", IBV_QPT_RC, IBV_QP_EX_WITH_BIND_MW);
    try_ops("UC, sends and writes", IBV_QPT_UC, SENDS | WRITES);
    try_ops("UC, read", IBV_QPT_UC, IBV_QP_EX_WITH_RDMA_READ);
    try_ops("UD, sends", IBV_QPT_UD, SENDS);
    try_ops("UD, write", IBV_QPT_UD, IBV_QP_EX_WITH_RDMA_WRITE);
}

SCENARIO(ex_every_rc_operation)
{
    open_extended(OPTIONS(.send_ops = SENDS | WRITES | FETCHES));
    receive_many(b, 101, 3);
    struct ibv_send_wr *wr = send_list(a, 4, 1, IBV_WR_RDMA_WRITE, 8);
    wr[1].opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
    wr[1].imm_data = htonl(0x11);
    wr[1].sg_list->length = 20;
    wr[2].opcode = IBV_WR_SEND_WITH_IMM;
    wr[2].imm_data = htonl(0x22);
    wr[2].num_sge = 0;
    wr[3].opcode = IBV_WR_SEND;
    wr[3].sg_list = (struct ibv_sge[]){piece(a, 0, 1000), piece(a, 1000, 2000)};
    wr[3].num_sge = 2;
    complete("complete", wr);
    show_both(4, 3);
    show_copied(a, b, 0, 3000);

    *(uint64_t *)b->buffer = 40;
    wr = send_list(a, 3, 0, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
    wr[0].wr.atomic.compare_add = 2;
    wr[1].opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
    wr[1].wr.atomic.compare_add = 42;
    wr[1].wr.atomic.swap = 50;
    wr[2].opcode = IBV_WR_RDMA_READ;
    wr[2].wr.rdma.rkey = b->mr->rkey;
    complete("complete", wr);
    show_completions(a, 3);
    printf("read back %d\n", (int)*(uint64_t *)a->buffer);
}

SCENARIO(ex_datagram)
{
    open_extended(OPTIONS(.type = IBV_QPT_UD, .send_ops = SENDS));
    receive_many(b, 101, 1);
    struct ibv_send_wr *wr = request(a, 0, IBV_WR_SEND_WITH_IMM, 500);
    wr->imm_data = htonl(0x33);
    complete("complete", wr);
    show_both(1, 1);
    show_copied(a, b, GRH_BYTES, 500);
}

SCENARIO(ex_datagram_with_no_address)
{
    end_unless_extended();
    open_pair(.type = IBV_QPT_UD, .send_ops = SENDS);
    ibv_wr_start(a->qp_ex);
    ibv_wr_send(a->qp_ex);
    ibv_wr_set_sge(a->qp_ex, a->mr->lkey, (uintptr_t)a->buffer, 8);
    show_result("complete with no address", ibv_wr_complete(a->qp_ex));
}

SCENARIO(ex_batches_that_post_nothing)
{
    end_unless_extended();
    open_pair(.send_ops = WRITES);
    ibv_wr_start(a->qp_ex);
    add_to_batch(a, send_list(a, 2, 1, IBV_WR_RDMA_WRITE, 8));
    ibv_wr_abort(a->qp_ex);

    struct ibv_send_wr *wr = send_list(a, 3, 1, IBV_WR_RDMA_WRITE, 8);
    wr[2].sg_list =
        (struct ibv_sge[]){piece(a, 0, 1), piece(a, 0, 1), piece(a, 0, 1), piece(a, 0, 1)};
    wr[2].num_sge = 4;
    show_result("too many SGEs", try_batch(a, wr));
    wr = send_list(a, 3, 1, IBV_WR_RDMA_WRITE, 8);
    wr[2].send_flags |= IBV_SEND_INLINE;
    show_result("inline data", try_batch(a, wr));
    wr = send_list(a, 17, 1, IBV_WR_RDMA_WRITE, 8);
    show_result("more than the queue holds", try_batch(a, wr));
    show_result("an empty batch", try_batch(a, NULL));
    issue(a, 99, IBV_WR_RDMA_WRITE, 0);
    show_completions(a, 1);
    show_copied(a, b, 0, 0);
}

SCENARIO(ex_long_batches)
{
    open_extended(OPTIONS(.depth = 200, .send_ops = WRITES));
    for (int count = 64; count <= 200; count += 136) {
        complete("complete", send_list(a, count, 1, IBV_WR_RDMA_WRITE, 8));
        show_run(a, count);
    }
}

SCENARIO(ex_long_batches_count_system_calls)
{
    end_unless_extended();
    open_pair(.depth = 200, .send_ops = WRITES);
    for (int count = 64; count <= 200; count += 136) {
        tap_commands = 0;
        post(a, send_list(a, count, 1, IBV_WR_RDMA_WRITE, 8));
        printf("system calls: %d\n", tap_commands);
        show_run(a, count);
    }
}

/* Walks one batch of at most `most` completions that are known to be there. */
static void iterate(int most)
{
    struct ibv_wc wc[9];
    int polled = a->cq_ex ? 0 : ibv_poll_cq(a->cq, most, wc);

    if (a->cq_ex) {
        int error = ibv_start_poll(a->cq_ex, &(struct ibv_poll_cq_attr){0});
        while (!error) {
            wc[polled++] = read_completion(a->cq_ex, IBV_WC_STANDARD_FLAGS);
            if (polled == most)
                break;
            error = ibv_next_poll(a->cq_ex);
        }
        CHECK(error, ==, polled == most ? 0 : ENOENT);
        if (polled)
            ibv_end_poll(a->cq_ex);
    }
    printf("a batch of %d\n", polled);
    for (int i = 0; i < polled; i++)
        show_completion(&wc[i]);
}

static void use_iterator(void)
{
    a->attr.ah_attr.sl = 4;
    connect_to(a, a);
    iterate(9);
    receive_many(a, 201, 3);
    for (int id = 1; id <= 2; id++) {
        issue(a, id, IBV_WR_SEND_WITH_IMM, 8 + id);
        iterate(1);
    }
    show_completions(a, 1);
    show_result("resize", ibv_resize_cq(a->cq, 50));
    complete("complete", request(a, 1, IBV_WR_RDMA_WRITE, 8));
    move_to(a, IBV_QPS_ERR);
    iterate(9);
}

SCENARIO(ex_cq_iterator)
{
    a = new_endpoint(.extended_cq = is_extended(), .cqe = 3, .wc_flags = IBV_WC_STANDARD_FLAGS);
    use_iterator();
}

SCENARIO(ex_cq_with_timestamps)
{
    struct ibv_cq_init_attr_ex init = {.cqe = 3, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};

    show_created("a CQ with timestamps", ibv_create_cq_ex(context, &init));
}

static struct endpoint *new_unlocked(struct ibv_td *td)
{
    struct ibv_pd *parent = CHECK(ibv_alloc_parent_domain(
        context, &(struct ibv_parent_domain_init_attr){.pd = pd, .td = td}));

    return new_endpoint(.pd = parent, .thread_domain = true, .extended_cq = true, .cqe = 3,
                        .wc_flags = IBV_WC_STANDARD_FLAGS, .send_ops = WRITES);
}

SCENARIO(ex_thread_domain)
{
    struct ibv_td *td = ibv_alloc_td(context, &(struct ibv_td_init_attr){0});

    a = is_extended() ? new_unlocked(CHECK(td)) : new_endpoint(.cqe = 3);
    use_iterator();
}

SCENARIO(ex_thread_domain_in_use)
{
    end_unless_extended();
    struct ibv_td *td = CHECK(ibv_alloc_td(context, &(struct ibv_td_init_attr){0}));
    a = new_unlocked(td);
    show_result("dealloc_td under a parent domain", ibv_dealloc_td(td));
    show_result("dealloc_pd of the parent domain under a QP", ibv_dealloc_pd(a->pd));
}
