/* What posting refuses, which request it blames, and what it costs. */
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenario.h"

SCENARIO(post_opcodes_that_do_not_exist)
{
    const int opcodes[] = {
        IBV_WR_LOCAL_INV, IBV_WR_BIND_MW, IBV_WR_TSO, IBV_WR_DRIVER1, 15, 0x20, 0xf0, 0xf2};
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){0});
    for (int i = 0; i < LENGTH(opcodes); i++)
        issue(opcodes[i], opcodes[i], a, b, 8);
}

SCENARIO(post_opcodes_that_uc_lacks)
{
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){.type = IBV_QPT_UC});
    issue(1, IBV_WR_RDMA_READ, a, b, 8);
    issue(2, IBV_WR_ATOMIC_FETCH_AND_ADD, a, b, 8);
    issue(3, IBV_WR_SEND_WITH_INV, a, b, 8);
}

SCENARIO(post_bad_opcode_within_a_list)
{
    struct request requests[4];
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){0});
    prepare_list(requests, LENGTH(requests), IBV_WR_RDMA_WRITE, a, b);
    requests[2].wr.opcode = IBV_WR_BIND_MW;
    post(a, requests);
    /* How many were posted depends on the provider, so a marker shows where they end. */
    issue(9, IBV_WR_RDMA_WRITE, a, b, 8);
    for (struct ibv_wc wc = {0}; wc.wr_id != 9 && await_completion(a->cq, &wc);)
        show_completion(&wc);
}

SCENARIO(post_bad_key_within_a_list)
{
    const int positions[] = {0, 2, 12, 63, 64, 99};
    struct request requests[100];
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){.depth = LENGTH(requests)});
    for (int i = 0; i < LENGTH(positions); i++) {
        prepare_list(requests, LENGTH(requests), IBV_WR_RDMA_WRITE, a, b);
        requests[positions[i]].sge.lkey = BAD_KEY;
        post(a, requests);
        show_run(a, positions[i]);
    }
}

SCENARIO(post_bad_buffers)
{
    struct request request;
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){0});
    puts("past the region's end");
    issue(1, IBV_WR_SEND, a, b, BUFFER_BYTES + 1);
    issue(2, IBV_WR_SEND, a, b, UINT32_MAX);

    puts("too many SGEs");
    struct ibv_sge four[] = {piece(a, 0, 1), piece(a, 0, 1), piece(a, 0, 1), piece(a, 0, 1)};
    prepare(&request, 3, IBV_WR_SEND, a, b, 8);
    request.wr.sg_list = four;
    request.wr.num_sge = LENGTH(four);
    post(a, &request);
    receive_into(a, 4, four, LENGTH(four));

    puts("an atomic's result is short or misaligned");
    issue(5, IBV_WR_ATOMIC_FETCH_AND_ADD, a, b, 7);
    prepare(&request, 6, IBV_WR_ATOMIC_FETCH_AND_ADD, a, b, 8);
    request.sge.addr += 4;
    post(a, &request);

    puts("inline data needs a key too");
    prepare(&request, 7, IBV_WR_RDMA_WRITE, a, b, 8);
    request.wr.send_flags |= IBV_SEND_INLINE;
    request.sge.lkey = 0;
    post(a, &request);

    puts("a read-only region");
    MUST(a->mr = ibv_reg_mr(pd, a->buffer, BUFFER_BYTES, 0));
    issue(8, IBV_WR_RDMA_READ, a, b, 8);
    issue(9, IBV_WR_SEND_WITH_INV, a, b, 8);
    issue(10, IBV_WR_RDMA_WRITE, a, b, 8);
    show_completions(a, 1);
}

SCENARIO(post_read_with_no_read_resources)
{
    struct end *a = new_end("a", (struct shape){0});

    a->attr.max_rd_atomic = 0;
    connect_to(a, a);
    issue(1, IBV_WR_RDMA_READ, a, a, 8);
    issue(2, IBV_WR_ATOMIC_CMP_AND_SWP, a, a, 8);
}

SCENARIO(post_send_before_rts)
{
    struct end *a = new_end("a", (struct shape){0});
    struct request requests[3];

    prepare_list(requests, LENGTH(requests), IBV_WR_RDMA_WRITE, a, a);
    post(a, requests);
    advance(a, IBV_QPS_INIT);
    post(a, requests);
    advance(a, IBV_QPS_RTR);
    post(a, requests);
}

SCENARIO(post_send_queue_fills)
{
    struct request requests[6];
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){.depth = 4});
    prepare_list(requests, LENGTH(requests), IBV_WR_RDMA_WRITE, a, b);
    post(a, requests);
    show_run(a, 4);
    post(a, &requests[4]);
    show_run(a, 2);
}

SCENARIO(post_receive_queue_fills)
{
    struct ibv_recv_wr list[6] = {0}, *bad = NULL;
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){.depth = 4});
    for (int i = 0; i < LENGTH(list); i++)
        list[i] = (struct ibv_recv_wr){101 + i, i + 1 < LENGTH(list) ? &list[i + 1] : NULL, 0, 0};
    show_result("post_recv of 6", ibv_post_recv(b->qp, list, &bad));
    printf("stops at position %td\n", bad - list);
    issue(1, IBV_WR_SEND, a, b, 0);
    show_completions(a, 1);
    receive_many(b, 105, 2);
    set_state(b, IBV_QPS_ERR);
    show_run(b, 5);
}

SCENARIO(post_list_of_64_counts_system_calls)
{
    struct request requests[64];
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){.depth = LENGTH(requests)});
    prepare_list(requests, LENGTH(requests), IBV_WR_RDMA_WRITE, a, b);
    commands_issued = 0;
    post(a, requests);
    printf("system calls: %d\n", commands_issued);
    show_run(a, LENGTH(requests));
}

SCENARIO(post_list_in_read_only_memory)
{
    enum { COUNT = 100 };
    const size_t bytes = COUNT * sizeof(struct request);
    struct request *requests =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct end *a, *b;

    MUST(requests != MAP_FAILED);
    new_pair(&a, &b, (struct shape){.depth = COUNT});
    prepare_list(requests, COUNT, IBV_WR_RDMA_WRITE, a, b);
    MUST(mprotect(requests, bytes, PROT_READ) == 0);
    post(a, requests);
    show_run(a, COUNT);
}

/* The kernel refuses write() from any process but the one that opened the device. */
SCENARIO(post_from_a_forked_child)
{
    struct end *a, *b;
    int status;

    new_pair(&a, &b, (struct shape){0});
    pid_t child = fork();
    MUST(child >= 0);
    if (child == 0) {
        issue(1, IBV_WR_RDMA_WRITE, a, b, 100);
        commands_issued = 0;
        issue(2, IBV_WR_RDMA_WRITE, a, b, 100);
        printf("system calls for the child's second post: %d\n", commands_issued);
        _exit(EXIT_SUCCESS);
    }
    MUST(waitpid(child, &status, 0) == child && status == 0);
    issue(3, IBV_WR_RDMA_WRITE, a, b, 100);
    show_run(a, 3);
    show_copied(a, b, 0, 100);
}

SCENARIO(post_receive_on_a_qp_with_an_srq)
{
    struct end *a = new_end("a", (struct shape){.srq = new_srq(4, 0)});
    struct ibv_recv_wr wr = {.wr_id = 101}, *bad = NULL;

    connect_to(a, a);
    show_result("post_recv", ibv_post_recv(a->qp, &wr, &bad));
    printf("blamed: %d\n", bad == &wr);
}

SCENARIO(post_receive_after_modify_to_error)
{
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){0});
    receive(a, 201, 8);
    set_state(a, IBV_QPS_ERR);
    receive_many(a, 202, 2);
    show_completions(a, 1);
}

SCENARIO(post_receive_after_an_error_has_shown)
{
    struct request request;
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){0});
    prepare(&request, 1, IBV_WR_RDMA_WRITE, a, b, 8);
    request.wr.wr.rdma.rkey = BAD_KEY;
    post(a, &request);
    puts("shown by a completion");
    show_completions(a, 1);
    receive(a, 201, 8);
    show_leftovers();
    puts("shown by a query");
    show_state(b, IBV_QPS_ERR);
    receive(b, 101, 8);
}

SCENARIO(post_receive_before_an_error_has_shown)
{
    struct request request;
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){0});
    prepare(&request, 1, IBV_WR_RDMA_WRITE, a, b, 8);
    request.wr.wr.rdma.rkey = BAD_KEY;
    post(a, &request);
    show_completions(a, 1);
    receive_many(b, 101, 2);
    show_state(b, IBV_QPS_ERR);
    receive(b, 103, 8);
}

SCENARIO(post_receive_in_reset)
{
    struct end *a = new_end("a", (struct shape){0});

    receive(a, 201, 8);
    connect_to(a, a);
    receive(a, 202, 8);
    issue(1, IBV_WR_SEND, a, a, 8);
    show_completions(a, 2);
}

SCENARIO(post_receive_then_reset)
{
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){0});
    receive(b, 101, 8);
    set_state(b, IBV_QPS_RESET);
    connect_to(b, a);
    receive(b, 102, 8);
    issue(1, IBV_WR_SEND, a, b, 8);
    show_completions(a, 1);
    show_completions(b, 1);
}

/* A flush leaves the kernel's count of receives as it was, if that was 16 or more. */
SCENARIO(post_nothing_after_a_flush_of_many_receives)
{
    struct end *a = new_end("a", (struct shape){0}), *b = new_end("b", (struct shape){.depth = 64});

    a->attr.rnr_retry = 0;
    connect_both(a, b);
    receive_many(b, 101, 32);
    issue(1, IBV_WR_SEND, a, b, 0);
    show_completions(a, 1);
    set_state(b, IBV_QPS_ERR);
    show_run(b, 32);
    set_state(b, IBV_QPS_RESET);
    connect_to(b, a);
    issue(2, IBV_WR_SEND, a, b, 0);
    show_completions(a, 1);
}
