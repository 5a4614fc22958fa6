/* Requests on connected QPs that succeed. */
#include <inttypes.h>
#include <stdlib.h>

#include "scenario.h"

static void send_and_write(enum ibv_qp_type type)
{
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){.type = type});
    receive_many(b, 101, 3);
    for (enum ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE; opcode <= IBV_WR_SEND_WITH_IMM; opcode++) {
        int length = 1023 + 1025 * opcode;

        issue(opcode + 1, opcode, a, b, length);
        show_completions(a, 1);
        show_completions(b, opcode != IBV_WR_RDMA_WRITE);
        show_copied(a, b, 0, length);
    }
}

SCENARIO(rc_sends_and_writes)
{
    send_and_write(IBV_QPT_RC);
}

SCENARIO(uc_sends_and_writes)
{
    send_and_write(IBV_QPT_UC);
}

SCENARIO(rc_read)
{
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){0});
    issue(1, IBV_WR_RDMA_READ, a, b, 50001);
    show_completions(a, 1);
    show_copied(b, a, 0, 50001);
}

SCENARIO(rc_messages_of_megabytes)
{
    enum { BYTES = (5 << 19) + 1 };
    const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ};
    struct end *ends[2];

    new_pair(&ends[0], &ends[1], (struct shape){0});
    for (int i = 0; i < LENGTH(ends); i++) {
        MUST(ends[i]->buffer = malloc(BYTES));
        MUST(ends[i]->mr = ibv_reg_mr(pd, ends[i]->buffer, BYTES, FULL_ACCESS));
    }
    struct end *a = ends[0], *b = ends[1];
    for (int offset = 0; offset < BYTES; offset++)
        a->buffer[offset] = pattern(a, offset);
    receive(b, 101, BYTES);
    for (int i = 0; i < LENGTH(opcodes); i++) {
        memset(opcodes[i] == IBV_WR_RDMA_READ ? a->buffer : b->buffer, 0, BYTES);
        issue(i + 1, opcodes[i], a, b, BYTES);
        show_completions(a, 1);
        printf("the buffers %s\n", memcmp(a->buffer, b->buffer, BYTES) ? "differ" : "are equal");
    }
    show_completions(b, 1);
}

static void atomic(struct end *a, struct end *b, enum ibv_wr_opcode opcode, uint64_t operand,
                   uint32_t length)
{
    struct request request;
    uint64_t found, left;

    prepare(&request, 1, opcode, a, b, length);
    request.wr.wr.atomic.compare_add = operand;
    request.wr.wr.atomic.swap = 77;
    post(a, &request);
    show_completions(a, 1);
    memcpy(&found, a->buffer, sizeof(found));
    memcpy(&left, b->buffer, sizeof(left));
    printf("found %" PRIu64 ", left %" PRIu64 "\n", found, left);
}

SCENARIO(rc_atomics)
{
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){0});
    memset(b->buffer, 0xff, sizeof(uint64_t));
    atomic(a, b, IBV_WR_ATOMIC_FETCH_AND_ADD, 6, 8);
    atomic(a, b, IBV_WR_ATOMIC_CMP_AND_SWP, 4, 8);
    atomic(a, b, IBV_WR_ATOMIC_CMP_AND_SWP, 5, 8);
    atomic(a, b, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 5000);
}

SCENARIO(rc_scatter_and_gather)
{
    struct request request;
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){0});
    struct ibv_sge from[] = {piece(a, 0, 1500), {0, 0, BAD_KEY}, piece(a, 1500, 1500)};
    struct ibv_sge to[] = {piece(b, 100, 7), piece(b, 107, 2000), piece(b, 2107, 2000)};
    receive_into(b, 101, to, LENGTH(to));
    prepare(&request, 1, IBV_WR_SEND, a, b, 0);
    request.wr.sg_list = from;
    request.wr.num_sge = LENGTH(from);
    post(a, &request);
    show_completions(a, 1);
    show_completions(b, 1);
    show_copied(a, b, 100, 3000);
}

SCENARIO(rc_empty_messages_check_no_key)
{
    struct request request;
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){0});
    receive_into(b, 101, NULL, 0);
    receive_into(b, 102, &(struct ibv_sge){0, 8, BAD_KEY}, 1);
    prepare(&request, 1, IBV_WR_SEND, a, b, 0);
    request.wr.num_sge = 0;
    post(a, &request);
    prepare(&request, 2, IBV_WR_RDMA_WRITE_WITH_IMM, a, b, 0);
    request.sge.lkey = request.wr.wr.rdma.rkey = BAD_KEY;
    post(a, &request);
    show_completions(a, 2);
    show_completions(b, 2);
}

SCENARIO(rc_unsignalled_sends_free_their_slots)
{
    struct request request;
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){.depth = 2});
    for (int id = 1; id <= 5; id++) {
        receive(b, 100 + id, 8);
        prepare(&request, id, IBV_WR_SEND, a, b, 8);
        /* The high bits are where the kernel keeps its marks, that of a reserved request too. */
        request.wr.send_flags = id == 5 ? 0x0c000000 | IBV_SEND_SIGNALED : 0;
        post(a, &request);
        show_completions(b, 1);
    }
    show_completions(a, 1);
}

SCENARIO(rc_signal_all)
{
    struct request request;
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){.signal_all = true});
    prepare(&request, 1, IBV_WR_RDMA_WRITE, a, b, 8);
    request.wr.send_flags = 0;
    post(a, &request);
    show_completions(a, 1);
}

SCENARIO(rc_to_itself_completes_the_receive_first)
{
    struct end *a = new_end("a", (struct shape){0});

    a->attr.ah_attr.sl = 3;
    connect_to(a, a);
    receive(a, 101, 8);
    issue(1, IBV_WR_SEND, a, a, 8);
    show_completions(a, 2);
}

SCENARIO(rc_within_a_port_ignores_psns_and_mtus)
{
    struct end *a = new_end("a", (struct shape){0}), *b = new_end("b", (struct shape){0});
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr attr;

    a->attr.sq_psn = 0xfffffe;
    b->attr.rq_psn = 1234;
    b->attr.path_mtu = IBV_MTU_256;
    connect_both(a, b);
    issue(1, IBV_WR_RDMA_WRITE, a, b, 4097);
    show_completions(a, 1);
    MUST(ibv_query_qp(a->qp, &attr, IBV_QP_SQ_PSN, &init) == 0);
    printf("a: sq_psn %u\n", attr.sq_psn);
    MUST(ibv_query_qp(b->qp, &attr, IBV_QP_RQ_PSN, &init) == 0);
    printf("b: rq_psn %u\n", attr.rq_psn);
}

SCENARIO(rc_waits_for_a_receive)
{
    struct request requests[3];
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){0});
    issue(9, IBV_WR_SEND, a, b, 8);
    prepare_list(requests, LENGTH(requests), IBV_WR_RDMA_WRITE_WITH_IMM, a, b);
    post(a, requests);
    show_leftovers();
    receive_many(b, 101, 4);
    show_completions(a, 4);
    show_completions(b, 4);
}

SCENARIO(rc_send_with_invalidate)
{
    struct request request;
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){0});
    receive_many(b, 101, 2);
    prepare(&request, 1, IBV_WR_SEND_WITH_INV, a, b, 8);
    request.wr.invalidate_rkey = BAD_KEY;
    struct ibv_send_wr *bad;
    int error = ibv_post_send(a->qp, &request.wr, &bad);
    show_result("an unknown key", error);
    if (error)
        return;
    request.wr.wr_id = 2;
    request.wr.invalidate_rkey = b->mr->rkey;
    post(a, &request);
    issue(3, IBV_WR_RDMA_WRITE, a, b, 8);
    show_completions(a, 3);
    show_completions(b, 2);
}

SCENARIO(rc_iova_is_for_peers_only)
{
    struct request request;
    struct end *a, *b;
    const uint64_t iova = 0x100000;

    new_pair(&a, &b, (struct shape){0});
    MUST(a->mr = ibv_reg_mr_iova(pd, a->buffer, BUFFER_BYTES, iova, FULL_ACCESS));
    MUST(b->mr = ibv_reg_mr_iova(pd, b->buffer, BUFFER_BYTES, iova, FULL_ACCESS));
    prepare(&request, 1, IBV_WR_RDMA_WRITE, a, b, 100);
    request.wr.wr.rdma.remote_addr = iova + 50;
    post(a, &request);
    show_completions(a, 1);
    show_copied(a, b, 50, 100);
    request.sge.addr = iova;
    post(a, &request);
}
