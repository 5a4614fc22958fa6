/* Requests on connected QPs that complete with an error, and the flushes that follow. */
#include "scenario.h"

/* Posts a request that takes both QPs down, each with receives outstanding. */
static void fail_both(struct end *a, struct end *b, struct request *request)
{
    receive_many(a, 201, 1);
    receive_many(b, 102, 2);
    post(a, request);
    show_completions(a, 2);
    show_completions(b, 2);
    show_state(a, IBV_QPS_ERR);
    show_state(b, IBV_QPS_ERR);
    show_copied(a, b, 0, 0);
    show_leftovers();
}

static const enum ibv_wr_opcode one_sided[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
                                               IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD};
static const int rights[] = {IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_WRITE,
                             IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_ATOMIC};

SCENARIO(rc_error_qp_lacks_the_right)
{
    for (int i = 0; i < LENGTH(one_sided); i++) {
        struct end *a = new_end("a", (struct shape){0}), *b = new_end("b", (struct shape){0});
        struct request request;

        b->attr.qp_access_flags &= ~rights[i];
        connect_both(a, b);
        prepare(&request, 1, one_sided[i], a, b, 8);
        fail_both(a, b, &request);
    }
}

SCENARIO(rc_error_region_lacks_the_right)
{
    for (int i = 0; i < LENGTH(one_sided); i++) {
        struct request request;
        struct end *a, *b;

        new_pair(&a, &b, (struct shape){0});
        MUST(b->mr = ibv_reg_mr(pd, b->buffer, BUFFER_BYTES, FULL_ACCESS & ~rights[i]));
        prepare(&request, 1, one_sided[i], a, b, 8);
        fail_both(a, b, &request);
    }
}

static void write_badly(struct end *a, struct end *b, int offset, uint32_t rkey)
{
    struct request request;

    prepare(&request, 1, IBV_WR_RDMA_WRITE, a, b, 3000);
    request.wr.wr.rdma.remote_addr += offset;
    request.wr.wr.rdma.rkey = rkey;
    fail_both(a, b, &request);
}

SCENARIO(rc_error_outside_the_region)
{
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){0});
    write_badly(a, b, BUFFER_BYTES - 2999, b->mr->rkey);
    new_pair(&a, &b, (struct shape){0});
    write_badly(a, b, -1, b->mr->rkey);
}

SCENARIO(rc_error_key_of_another_pd)
{
    struct ibv_pd *other = ibv_alloc_pd(context);
    struct end *a, *b;

    MUST(other);
    new_pair(&a, &b, (struct shape){0});
    struct ibv_mr *mr = ibv_reg_mr(other, b->buffer, BUFFER_BYTES, FULL_ACCESS);
    MUST(mr);
    write_badly(a, b, 0, mr->rkey);
}

SCENARIO(rc_error_key_of_a_region_that_was_replaced)
{
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){0});
    uint32_t stale = b->mr->rkey;
    MUST(ibv_dereg_mr(b->mr) == 0);
    MUST(b->mr = ibv_reg_mr(pd, b->buffer, BUFFER_BYTES, FULL_ACCESS));
    write_badly(a, b, 0, stale);
}

SCENARIO(rc_error_misaligned_atomic)
{
    struct request request;
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){0});
    prepare(&request, 1, IBV_WR_ATOMIC_CMP_AND_SWP, a, b, 8);
    request.wr.wr.atomic.remote_addr += 4;
    fail_both(a, b, &request);
}

SCENARIO(rc_error_receive_too_small)
{
    struct request request;
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){0});
    receive(b, 101, 2999);
    prepare(&request, 1, IBV_WR_SEND, a, b, 3000);
    fail_both(a, b, &request);
}

SCENARIO(rc_error_receive_has_a_bad_key)
{
    struct request request;
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){0});
    receive_into(b, 101, &(struct ibv_sge){(uintptr_t)b->buffer, 8, BAD_KEY}, 1);
    prepare(&request, 1, IBV_WR_SEND, a, b, 8);
    request.wr.send_flags = 0;
    fail_both(a, b, &request);
}

SCENARIO(rc_error_receiver_not_ready)
{
    for (int retries = 0; retries <= 2; retries += 2) {
        struct end *a = new_end("a", (struct shape){0}), *b = new_end("b", (struct shape){0});
        struct request requests[2];

        a->attr.rnr_retry = retries;
        connect_both(a, b);
        receive(a, 201, 8);
        prepare_list(requests, LENGTH(requests), IBV_WR_SEND, a, b);
        post(a, requests);
        show_completions(a, 3);
        show_state(a, IBV_QPS_ERR);
        show_state(b, IBV_QPS_RTS);
    }
}

static void send_to_nobody(struct end *a, struct end *b)
{
    issue(1, IBV_WR_SEND, a, b, 8);
    show_completions(a, 1);
    show_state(a, IBV_QPS_ERR);
}

SCENARIO(rc_error_peer_is_absent)
{
    struct end *a = new_end("a", (struct shape){0}), *b = new_end("b", (struct shape){0});

    puts("the peer is in INIT");
    connect_to(a, b);
    advance(b, IBV_QPS_INIT);
    send_to_nobody(a, b);

    puts("the peer is a UC QP");
    a = new_end("a", (struct shape){0});
    b = new_end("b", (struct shape){.type = IBV_QPT_UC});
    connect_both(a, b);
    send_to_nobody(a, b);

    puts("the peer is destroyed");
    new_pair(&a, &b, (struct shape){0});
    MUST(ibv_destroy_qp(b->qp) == 0);
    b->qp = NULL;
    send_to_nobody(a, b);
}

SCENARIO(rc_error_in_a_list_flushes_the_rest)
{
    struct request requests[5];
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){0});
    receive_many(a, 201, 2);
    prepare_list(requests, LENGTH(requests), IBV_WR_RDMA_WRITE, a, b);
    requests[2].wr.wr.rdma.rkey = BAD_KEY;
    requests[0].wr.send_flags = requests[3].wr.send_flags = 0;
    post(a, requests);
    show_completions(a, 6);
    issue(6, IBV_WR_RDMA_READ, a, b, 8);
    show_completions(a, 1);
}

/* The send queue is held up by a missing receive. It also holds hfi1's own request, if any. */
SCENARIO(rc_full_depth_then_flush)
{
    struct request requests[5];
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){.depth = 4});
    for (int round = 0; round < 3; round++) {
        receive_many(a, 201, 2);
        prepare_list(requests, LENGTH(requests), IBV_WR_SEND, a, b);
        post(a, requests);
        set_state(a, IBV_QPS_ERR);
        show_run(a, 6);
        set_state(a, IBV_QPS_RESET);
        connect_to(a, b);
    }
    set_state(a, IBV_QPS_ERR);
}

SCENARIO(rc_deregistering_a_region_in_use)
{
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){0});
    issue(1, IBV_WR_SEND, a, b, 8);
    show_result("dereg_mr of another region", ibv_dereg_mr(b->mr));
    show_state(a, IBV_QPS_RTS);
    show_result("dereg_mr of the request's", ibv_dereg_mr(a->mr));
    show_completions(a, 1);
    show_state(a, IBV_QPS_ERR);
}

SCENARIO(uc_error_no_receive)
{
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){.type = IBV_QPT_UC});
    issue(1, IBV_WR_SEND, a, b, 3000);
    issue(2, IBV_WR_RDMA_WRITE_WITH_IMM, a, b, 3000);
    show_completions(a, 2);
    show_copied(a, b, 0, 0);
    receive(b, 101, 8);
    issue(3, IBV_WR_SEND, a, b, 8);
    show_completions(a, 1);
    show_completions(b, 1);
}

static void fail_uc_receiver(struct end *a, struct end *b, struct request *request)
{
    post(a, request);
    show_completions(a, 1);
    show_completions(b, 1);
    show_state(a, IBV_QPS_RTS);
    show_state(b, IBV_QPS_ERR);
    issue(2, IBV_WR_SEND, a, b, 8);
    show_completions(a, 1);
}

SCENARIO(uc_error_at_the_receiver)
{
    struct request request;
    struct end *a, *b;

    puts("the receive is too small");
    new_pair(&a, &b, (struct shape){.type = IBV_QPT_UC});
    receive(b, 101, 7);
    prepare(&request, 1, IBV_WR_SEND, a, b, 8);
    fail_uc_receiver(a, b, &request);

    puts("the receive has a bad key");
    new_pair(&a, &b, (struct shape){.type = IBV_QPT_UC});
    receive_into(b, 101, &(struct ibv_sge){(uintptr_t)b->buffer, 8, BAD_KEY}, 1);
    prepare(&request, 1, IBV_WR_SEND, a, b, 8);
    fail_uc_receiver(a, b, &request);

    puts("the write has a bad key");
    new_pair(&a, &b, (struct shape){.type = IBV_QPT_UC});
    receive(b, 101, 8);
    prepare(&request, 1, IBV_WR_RDMA_WRITE, a, b, 8);
    request.wr.wr.rdma.rkey = BAD_KEY;
    fail_uc_receiver(a, b, &request);
}

SCENARIO(uc_error_stops_the_queue_until_the_next_post)
{
    struct request requests[2];
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){.type = IBV_QPT_UC});
    set_state(b, IBV_QPS_RESET);
    prepare_list(requests, LENGTH(requests), IBV_WR_RDMA_WRITE, a, b);
    post(a, requests);
    show_completions(a, 1);
    show_leftovers();
    connect_to(b, a);
    issue(3, IBV_WR_RDMA_WRITE, a, b, 8);
    show_completions(a, 2);
}
