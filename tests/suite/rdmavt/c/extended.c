/* The ibv_wr_* calls, the CQ iterator and thread domains, which the C providers lack. */
#include <arpa/inet.h>

#include "scenario.h"

enum {
    SENDS = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM,
    WRITES = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
    FETCHES = IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
              IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
};

static bool try_ops(const char *what, enum ibv_qp_type type, uint64_t send_ops)
{
    struct ibv_qp_init_attr_ex init = init_attr((struct shape){.type = type, .send_ops = send_ops});
    const struct ibv_qp *qp = ibv_create_qp_ex(context, &init);

    show_created(what, qp);
    return qp;
}

static bool has_extended_qps(void)
{
    return try_ops("an extended QP", IBV_QPT_RC, SENDS);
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

static struct ibv_qp_ex *start(const struct end *end)
{
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(end->qp);

    MUST(qp);
    qp->wr_id = 0;
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_start(qp);
    return qp;
}

/* Gives the request just begun the start of the end's buffer. */
static void set_data(struct ibv_qp_ex *qp, const struct end *end, uint32_t length)
{
    ibv_wr_set_sge(qp, end->mr->lkey, (uintptr_t)end->buffer, length);
}

static void add_writes(struct ibv_qp_ex *qp, const struct end *a, const struct end *b, int count)
{
    for (int i = 0; i < count; i++) {
        qp->wr_id++;
        ibv_wr_rdma_write(qp, b->mr->rkey, (uintptr_t)b->buffer);
        set_data(qp, a, 8);
    }
}

SCENARIO(ex_every_rc_operation)
{
    struct end *a, *b;

    if (!has_extended_qps())
        return;
    new_pair(&a, &b, (struct shape){.send_ops = SENDS | WRITES | FETCHES});
    uint64_t address = (uintptr_t)b->buffer, word = 40;
    struct ibv_sge halves[] = {piece(a, 0, 1000), piece(a, 1000, 2000)};
    receive_many(b, 101, 3);

    struct ibv_qp_ex *qp = start(a);
    add_writes(qp, a, b, 1);
    qp->wr_id++;
    ibv_wr_rdma_write_imm(qp, b->mr->rkey, address, htonl(0x11));
    set_data(qp, a, 20);
    qp->wr_id++;
    ibv_wr_send_imm(qp, htonl(0x22));
    ibv_wr_set_sge_list(qp, 0, NULL);
    qp->wr_id++;
    ibv_wr_send(qp);
    ibv_wr_set_sge_list(qp, LENGTH(halves), halves);
    show_result("complete", ibv_wr_complete(qp));
    show_completions(a, 4);
    show_completions(b, 3);
    show_copied(a, b, 0, 3000);

    memcpy(b->buffer, &word, sizeof(word));
    qp = start(a);
    ibv_wr_atomic_fetch_add(qp, b->mr->rkey, address, 2);
    set_data(qp, a, 8);
    qp->wr_id++;
    ibv_wr_atomic_cmp_swp(qp, b->mr->rkey, address, 42, 50);
    set_data(qp, a, 8);
    qp->wr_id++;
    ibv_wr_rdma_read(qp, b->mr->rkey, address);
    set_data(qp, a, 8);
    show_result("complete", ibv_wr_complete(qp));
    show_completions(a, 3);
    memcpy(&word, a->buffer, sizeof(word));
    printf("read back %d\n", (int)word);
}

SCENARIO(ex_datagram)
{
    struct end *a, *b;

    if (!has_extended_qps())
        return;
    new_pair(&a, &b, (struct shape){.type = IBV_QPT_UD, .send_ops = SENDS});
    struct ibv_ah *ah = new_ah((struct ibv_ah_attr){.dlid = lid});
    receive_many(b, 101, 1);
    struct ibv_qp_ex *qp = start(a);
    ibv_wr_send_imm(qp, htonl(0x33));
    ibv_wr_set_ud_addr(qp, ah, b->qp->qp_num, QKEY);
    set_data(qp, a, 500);
    show_result("complete", ibv_wr_complete(qp));
    show_completions(a, 1);
    show_completions(b, 1);
    show_copied(a, b, GRH_BYTES, 500);

    qp = start(a);
    ibv_wr_send(qp);
    set_data(qp, a, 8);
    show_result("complete with no address", ibv_wr_complete(qp));
}

SCENARIO(ex_batches_that_post_nothing)
{
    struct end *a, *b;

    if (!has_extended_qps())
        return;
    new_pair(&a, &b, (struct shape){.send_ops = WRITES});
    struct ibv_sge four[] = {piece(a, 0, 1), piece(a, 0, 1), piece(a, 0, 1), piece(a, 0, 1)};

    struct ibv_qp_ex *qp = start(a);
    add_writes(qp, a, b, 2);
    ibv_wr_abort(qp);

    qp = start(a);
    add_writes(qp, a, b, 2);
    ibv_wr_rdma_write(qp, b->mr->rkey, (uintptr_t)b->buffer);
    ibv_wr_set_sge_list(qp, LENGTH(four), four);
    show_result("too many SGEs", ibv_wr_complete(qp));

    qp = start(a);
    add_writes(qp, a, b, 2);
    ibv_wr_rdma_write(qp, b->mr->rkey, (uintptr_t)b->buffer);
    ibv_wr_set_inline_data(qp, a->buffer, 8);
    show_result("inline data", ibv_wr_complete(qp));

    qp = start(a);
    add_writes(qp, a, b, 17);
    show_result("more than the queue holds", ibv_wr_complete(qp));

    show_result("an empty batch", ibv_wr_complete(start(a)));
    issue(99, IBV_WR_RDMA_WRITE, a, b, 0);
    show_completions(a, 1);
    show_copied(a, b, 0, 0);
}

SCENARIO(ex_batch_that_the_kernel_stops)
{
    struct end *a, *b;

    if (!has_extended_qps())
        return;
    new_pair(&a, &b, (struct shape){.send_ops = WRITES});
    struct ibv_qp_ex *qp = start(a);
    add_writes(qp, a, b, 2);
    qp->wr_id++;
    ibv_wr_rdma_write(qp, b->mr->rkey, (uintptr_t)b->buffer);
    ibv_wr_set_sge(qp, BAD_KEY, (uintptr_t)a->buffer, 8);
    add_writes(qp, a, b, 1);
    show_result("a bad key in the third request", ibv_wr_complete(qp));
    show_run(a, 2);
}

SCENARIO(ex_long_batches)
{
    struct end *a, *b;

    if (!has_extended_qps())
        return;
    new_pair(&a, &b, (struct shape){.depth = 200, .send_ops = WRITES});
    for (int count = 64; count <= 200; count += 136) {
        struct ibv_qp_ex *qp = start(a);

        commands_issued = 0;
        add_writes(qp, a, b, count);
        show_result("complete", ibv_wr_complete(qp));
        printf("system calls: %d\n", commands_issued);
        show_run(a, count);
    }
}

/* Walks one batch of at most `most` completions that are known to be there. */
static void iterate(struct ibv_cq_ex *cq, int most)
{
    int result = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0});

    if (result) {
        show_result("start_poll", result);
        return;
    }
    do {
        show_completion(&(struct ibv_wc){
            .wr_id = cq->wr_id,
            .status = cq->status,
            .opcode = ibv_wc_read_opcode(cq),
            .vendor_err = ibv_wc_read_vendor_err(cq),
            .byte_len = ibv_wc_read_byte_len(cq),
            .imm_data = ibv_wc_read_imm_data(cq),
            .qp_num = ibv_wc_read_qp_num(cq),
            .src_qp = ibv_wc_read_src_qp(cq),
            .wc_flags = ibv_wc_read_wc_flags(cq),
            .slid = ibv_wc_read_slid(cq),
            .sl = ibv_wc_read_sl(cq),
            .dlid_path_bits = ibv_wc_read_dlid_path_bits(cq),
        });
    } while (--most && !(result = ibv_next_poll(cq)));
    ibv_end_poll(cq);
    show_result("end of batch", result);
}

static void use_iterator(struct ibv_cq_ex *cq, struct ibv_pd *domain, uint64_t send_ops)
{
    struct end *a = new_end(
        "a", (struct shape){.cq = ibv_cq_ex_to_cq(cq), .send_ops = send_ops, .domain = domain});

    a->attr.ah_attr.sl = 4;
    connect_to(a, a);
    iterate(cq, 9);
    receive_many(a, 201, 3);
    for (int id = 1; id <= 2; id++) {
        issue(id, IBV_WR_SEND_WITH_IMM, a, a, 8 + id);
        iterate(cq, 1);
    }
    show_completions(a, 1);
    show_result("resize", ibv_resize_cq(a->cq, 50));
    if (send_ops) {
        struct ibv_qp_ex *qp = start(a);

        add_writes(qp, a, a, 1);
        show_result("complete", ibv_wr_complete(qp));
    }
    set_state(a, IBV_QPS_ERR);
    iterate(cq, 9);
}

SCENARIO(ex_cq_iterator)
{
    struct ibv_cq_init_attr_ex init = {.cqe = 3, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};

    show_created("a CQ with timestamps", ibv_create_cq_ex(context, &init));
    init.wc_flags = IBV_WC_STANDARD_FLAGS;
    struct ibv_cq_ex *cq = ibv_create_cq_ex(context, &init);
    show_created("an extended CQ", cq);
    if (cq)
        use_iterator(cq, NULL, 0);
}

SCENARIO(ex_thread_domain)
{
    struct ibv_td *td = ibv_alloc_td(context, &(struct ibv_td_init_attr){0});

    show_created("a thread domain", td);
    if (!td)
        return;
    struct ibv_pd *parent =
        ibv_alloc_parent_domain(context, &(struct ibv_parent_domain_init_attr){.pd = pd, .td = td});
    MUST(parent);
    struct ibv_cq_ex *cq = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){
                                                         .cqe = 3,
                                                         .wc_flags = IBV_WC_STANDARD_FLAGS,
                                                         .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD,
                                                         .parent_domain = parent,
                                                     });
    MUST(cq);
    use_iterator(cq, parent, WRITES);
    show_result("dealloc_td under a parent domain", ibv_dealloc_td(td));
    show_result("dealloc_pd of the parent domain under a QP", ibv_dealloc_pd(parent));
}
