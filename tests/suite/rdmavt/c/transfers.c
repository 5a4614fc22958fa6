/* Requests on connected QPs that succeed. */
#include "report.h"

static void send_and_write(enum ibv_qp_type type)
{
    open_pair(.type = type);
    receive_many(b, 101, 3);
    for (enum ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE; opcode <= IBV_WR_SEND_WITH_IMM; opcode++) {
        int length = 1023 + 1025 * opcode;

        issue(a, opcode + 1, opcode, length);
        show_both(1, opcode != IBV_WR_RDMA_WRITE);
        show_copied(a, b, 0, length);
    }
}

SCENARIO_OF(rc_sends_and_writes, send_and_write(IBV_QPT_RC))
SCENARIO_OF(uc_sends_and_writes, send_and_write(IBV_QPT_UC))

SCENARIO(rc_read)
{
    open_pair();
    issue(a, 1, IBV_WR_RDMA_READ, 50001);
    show_completions(a, 1);
    show_copied(b, a, 0, 50001);
}

SCENARIO(rc_messages_of_megabytes)
{
    enum { BYTES = (5 << 19) + 1 };
    const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ};

    /* They start inside a page. */
    open_unlike(OPTIONS(.buffer = malloc(BYTES), .size = BYTES),
                OPTIONS(.buffer = malloc(BYTES), .size = BYTES));
    receive(b, 101, BYTES);
    for (unsigned i = 0; i < LENGTH(opcodes); i++) {
        memset(opcodes[i] == IBV_WR_RDMA_READ ? a->buffer : b->buffer, 0, BYTES);
        issue(a, i + 1, opcodes[i], BYTES);
        show_completions(a, 1);
        printf("the buffers %s\n", memcmp(a->buffer, b->buffer, BYTES) ? "differ" : "are equal");
    }
    show_completions(b, 1);
}

static void atomic(enum ibv_wr_opcode opcode, uint64_t operand, uint32_t length)
{
    struct ibv_send_wr *wr = request(a, 1, opcode, length);
    wr->wr.atomic.compare_add = operand;
    wr->wr.atomic.swap = 77;
    submit(a, wr);
    show_completions(a, 1);
    printf("found %" PRIu64 ", left %" PRIu64 "\n", *(uint64_t *)a->buffer, *(uint64_t *)b->buffer);
}

SCENARIO(rc_atomics)
{
    open_pair();
    memset(b->buffer, 0xff, sizeof(uint64_t));
    atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, 6, 8);
    atomic(IBV_WR_ATOMIC_CMP_AND_SWP, 4, 8);
    atomic(IBV_WR_ATOMIC_CMP_AND_SWP, 5, 8);
    atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 5000);
}

SCENARIO(rc_scatter_and_gather)
{
    open_pair();
    struct ibv_sge from[] = {piece(a, 0, 1500), {0, 0, BAD_KEY}, piece(a, 1500, 1500)};
    struct ibv_sge to[] = {piece(b, 100, 7), piece(b, 107, 2000), piece(b, 2107, 2000)};
    receive_into(b, 101, to, LENGTH(to));
    struct ibv_send_wr *wr = request(a, 1, IBV_WR_SEND, 0);
    wr->sg_list = from;
    wr->num_sge = LENGTH(from);
    submit(a, wr);
    show_both(1, 1);
    show_copied(a, b, 100, 3000);
}

SCENARIO(rc_empty_messages_check_no_key)
{
    open_pair();
    receive_into(b, 101, NULL, 0);
    receive_into(b, 102, &(struct ibv_sge){0, 8, BAD_KEY}, 1);
    struct ibv_send_wr *wr = request(a, 1, IBV_WR_SEND, 0);
    wr->num_sge = 0;
    submit(a, wr);
    wr = request(a, 2, IBV_WR_RDMA_WRITE_WITH_IMM, 0);
    wr->sg_list->lkey = wr->wr.rdma.rkey = BAD_KEY;
    submit(a, wr);
    show_both(2, 2);
}

SCENARIO(rc_unsignalled_sends_free_their_slots)
{
    open_pair(.depth = 2);
    for (int id = 1; id <= 5; id++) {
        receive(b, 100 + id, 8);
        struct ibv_send_wr *wr = request(a, id, IBV_WR_SEND, 8);
        /* The high bits are where the kernel keeps its marks, that of a reserved request too. */
        wr->send_flags = id == 5 ? 0x0c000000 | IBV_SEND_SIGNALED : 0;
        submit(a, wr);
        show_completions(b, 1);
    }
    show_completions(a, 1);
}

SCENARIO(rc_signal_all)
{
    open_pair(.signal_all = true);
    struct ibv_send_wr *wr = request(a, 1, IBV_WR_RDMA_WRITE, 8);
    wr->send_flags = 0;
    submit(a, wr);
    show_completions(a, 1);
}

SCENARIO(rc_to_itself_completes_the_receive_first)
{
    a = new_endpoint();
    a->attr.ah_attr.sl = 3;
    connect_to(a, a);
    receive(a, 101, 8);
    issue(a, 1, IBV_WR_SEND, 8);
    show_completions(a, 2);
}

SCENARIO(rc_within_a_port_ignores_psns_and_mtus)
{
    new_pair();
    a->attr.sq_psn = 0xfffffe;
    b->attr.rq_psn = 1234;
    b->attr.path_mtu = IBV_MTU_256;
    connect_both(a, b);
    issue(a, 1, IBV_WR_RDMA_WRITE, 4097);
    show_completions(a, 1);
    printf("a: sq_psn %u\n", query_qp(a, IBV_QP_SQ_PSN).sq_psn);
    printf("b: rq_psn %u\n", query_qp(b, IBV_QP_RQ_PSN).rq_psn);
}

SCENARIO(rc_waits_for_a_receive)
{
    open_pair();
    issue(a, 9, IBV_WR_SEND, 8);
    submit(a, send_list(a, 3, 1, IBV_WR_RDMA_WRITE_WITH_IMM, 8));
    show_leftovers();
    receive_many(b, 101, 4);
    show_both(4, 4);
}

SCENARIO(rc_send_with_invalidate)
{
    open_pair();
    receive_many(b, 101, 2);
    struct ibv_send_wr *wr = request(a, 1, IBV_WR_SEND_WITH_INV, 8);
    wr->invalidate_rkey = BAD_KEY;
    int error = try_send(a, wr);
    show_result("an unknown key", error);
    if (error)
        return;
    wr->wr_id = 2;
    wr->invalidate_rkey = b->mr->rkey;
    submit(a, wr);
    issue(a, 3, IBV_WR_RDMA_WRITE, 8);
    show_both(3, 2);
}

SCENARIO(rc_iova_is_for_peers_only)
{
    const uint64_t iova = 0x100000;

    open_pair();
    a->mr = CHECK(ibv_reg_mr_iova(pd, a->buffer, BUFFER_BYTES, iova, FULL_ACCESS));
    b->mr = CHECK(ibv_reg_mr_iova(pd, b->buffer, BUFFER_BYTES, iova, FULL_ACCESS));
    struct ibv_send_wr *wr = request(a, 1, IBV_WR_RDMA_WRITE, 100);
    wr->wr.rdma.remote_addr = iova + 50;
    submit(a, wr);
    show_completions(a, 1);
    show_copied(a, b, 50, 100);
    wr->sg_list->addr = iova;
    submit(a, wr);
}
