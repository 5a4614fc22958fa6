/* What posting refuses, which request it blames, and what it costs. */
#include "report.h"

SCENARIO(post_opcodes_that_do_not_exist)
{
    const int opcodes[] = {
        IBV_WR_LOCAL_INV, IBV_WR_BIND_MW, IBV_WR_TSO, IBV_WR_DRIVER1, 15, 0x20, 0xf0, 0xf2};

    open_pair();
    for (unsigned i = 0; i < LENGTH(opcodes); i++)
        issue(a, opcodes[i], opcodes[i], 8);
}

SCENARIO(post_opcodes_that_uc_lacks)
{
    open_pair(.type = IBV_QPT_UC);
    issue(a, 1, IBV_WR_RDMA_READ, 8);
    issue(a, 2, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
    issue(a, 3, IBV_WR_SEND_WITH_INV, 8);
}

SCENARIO(post_bad_opcode_within_a_list)
{
    open_pair();
    struct ibv_send_wr *wr = send_list(a, 4, 1, IBV_WR_RDMA_WRITE, 8);
    wr[2].opcode = IBV_WR_BIND_MW;
    submit(a, wr);
    /* How many were posted depends on the provider, so a marker shows where they end. */
    issue(a, 9, IBV_WR_RDMA_WRITE, 8);
    for (struct ibv_wc wc = {0}; wc.wr_id != 9; show_completion(&wc))
        wc = next_completion(a);
}

SCENARIO(post_bad_key_within_a_list)
{
    const int positions[] = {0, 2, 12, 63, 64, 99};

    open_pair(.depth = 100);
    for (unsigned i = 0; i < LENGTH(positions); i++) {
        struct ibv_send_wr *wr = send_list(a, 100, 1, IBV_WR_RDMA_WRITE, 8);
        wr[positions[i]].sg_list->lkey = BAD_KEY;
        submit(a, wr);
        show_run(a, positions[i]);
    }
}

SCENARIO(post_bad_buffers)
{
    open_pair();
    puts("past the region's end");
    issue(a, 1, IBV_WR_SEND, BUFFER_BYTES + 1);
    issue(a, 2, IBV_WR_SEND, UINT32_MAX);

    puts("too many SGEs");
    struct ibv_sge four[] = {piece(a, 0, 1), piece(a, 0, 1), piece(a, 0, 1), piece(a, 0, 1)};
    struct ibv_send_wr *wr = request(a, 3, IBV_WR_SEND, 8);
    wr->sg_list = four;
    wr->num_sge = LENGTH(four);
    submit(a, wr);
    receive_into(a, 4, four, LENGTH(four));

    puts("an atomic's result is short or misaligned");
    issue(a, 5, IBV_WR_ATOMIC_FETCH_AND_ADD, 7);
    wr = request(a, 6, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
    wr->sg_list->addr += 4;
    submit(a, wr);

    puts("inline data needs a key too");
    wr = request(a, 7, IBV_WR_RDMA_WRITE, 8);
    wr->send_flags |= IBV_SEND_INLINE;
    wr->sg_list->lkey = 0;
    submit(a, wr);

    puts("a read-only region");
    a->mr = CHECK(ibv_reg_mr(pd, a->buffer, BUFFER_BYTES, 0));
    issue(a, 8, IBV_WR_RDMA_READ, 8);
    issue(a, 9, IBV_WR_SEND_WITH_INV, 8);
    issue(a, 10, IBV_WR_RDMA_WRITE, 8);
    show_completions(a, 1);
}

SCENARIO(post_read_with_no_read_resources)
{
    a = new_endpoint();
    a->attr.max_rd_atomic = 0;
    connect_to(a, a);
    issue(a, 1, IBV_WR_RDMA_READ, 8);
    issue(a, 2, IBV_WR_ATOMIC_CMP_AND_SWP, 8);
}

SCENARIO(post_send_before_rts)
{
    a = new_endpoint();

    struct ibv_send_wr *wr = send_list(a, 3, 1, IBV_WR_RDMA_WRITE, 8);
    submit(a, wr);
    move_to(a, IBV_QPS_INIT);
    submit(a, wr);
    move_to(a, IBV_QPS_RTR);
    submit(a, wr);
}

SCENARIO(post_send_queue_fills)
{
    open_pair(.depth = 4);
    struct ibv_send_wr *wr = send_list(a, 6, 1, IBV_WR_RDMA_WRITE, 8);
    submit(a, wr);
    show_run(a, 4);
    submit(a, &wr[4]);
    show_run(a, 2);
}

SCENARIO(post_receive_queue_fills)
{
    open_pair(.depth = 4);
    struct ibv_recv_wr *list = receive_list(b, 6, 101, 0);
    for (int i = 0; i < 6; i++)
        list[i].num_sge = 0;
    show_result("post_recv of 6", try_receive(b, list));
    printf("stops at position %td\n", b->bad_receive - list);
    issue(a, 1, IBV_WR_SEND, 0);
    show_completions(a, 1);
    receive_many(b, 105, 2);
    move_to(b, IBV_QPS_ERR);
    show_run(b, 5);
}

SCENARIO(post_list_of_64_counts_system_calls)
{
    open_pair(.depth = 64);
    struct ibv_send_wr *wr = send_list(a, 64, 1, IBV_WR_RDMA_WRITE, 8);
    tap_commands = 0;
    submit(a, wr);
    printf("system calls: %d\n", tap_commands);
    show_run(a, 64);
}

SCENARIO(post_list_in_read_only_memory)
{
    open_pair(.depth = 100);
    struct ibv_send_wr *wr = send_list(a, 100, 1, IBV_WR_RDMA_WRITE, 8);
    CHECK(mprotect(wr, 100 * sizeof(*wr), PROT_READ), ==, 0);
    CHECK(mprotect(wr->sg_list, 100 * sizeof(*wr->sg_list), PROT_READ), ==, 0);
    submit(a, wr);
    show_run(a, 100);
}

/* The kernel refuses write() from any process but the one that opened the device. */
SCENARIO(post_from_a_forked_child)
{
    open_pair();
    pid_t child = spawn();
    if (child == 0) {
        issue(a, 1, IBV_WR_RDMA_WRITE, 100);
        tap_commands = 0;
        issue(a, 2, IBV_WR_RDMA_WRITE, 100);
        printf("system calls for the child's second post: %d\n", tap_commands);
        _exit(EXIT_SUCCESS);
    }
    CHECK(status_of(child), ==, 0);
    issue(a, 3, IBV_WR_RDMA_WRITE, 100);
    show_run(a, 3);
    show_copied(a, b, 0, 100);
}

SCENARIO(post_receive_on_a_qp_with_an_srq)
{
    struct ibv_recv_wr wr = {.wr_id = 101}, *bad = NULL;

    a = new_loop(.srq = new_srq(4, 0));
    show_result("post_recv", ibv_post_recv(a->qp, &wr, &bad));
    printf("blamed: %d\n", bad == &wr);
}

SCENARIO(post_receive_after_modify_to_error)
{
    open_pair();
    receive(a, 201, 8);
    move_to(a, IBV_QPS_ERR);
    receive_many(a, 202, 2);
    show_completions(a, 1);
}

SCENARIO(post_receive_after_an_error_has_shown)
{
    open_pair();
    submit(a, write_with_a_bad_key(a));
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
    open_pair();
    submit(a, write_with_a_bad_key(a));
    show_completions(a, 1);
    receive_many(b, 101, 2);
    show_state(b, IBV_QPS_ERR);
    receive(b, 103, 8);
}

SCENARIO(post_receive_in_reset)
{
    a = new_endpoint();
    receive(a, 201, 8);
    connect_to(a, a);
    receive(a, 202, 8);
    issue(a, 1, IBV_WR_SEND, 8);
    show_completions(a, 2);
}

SCENARIO(post_receive_then_reset)
{
    open_pair();
    receive(b, 101, 8);
    move_to(b, IBV_QPS_RESET);
    connect_to(b, a);
    receive(b, 102, 8);
    issue(a, 1, IBV_WR_SEND, 8);
    show_both(1, 1);
}

/* A flush leaves the kernel's count of receives as it was, if that was 16 or more. */
SCENARIO(post_nothing_after_a_flush_of_many_receives)
{
    a = new_endpoint();
    b = new_endpoint(.name = "b", .depth = 64);
    a->attr.rnr_retry = 0;
    connect_both(a, b);
    receive_many(b, 101, 32);
    issue(a, 1, IBV_WR_SEND, 0);
    show_completions(a, 1);
    move_to(b, IBV_QPS_ERR);
    show_run(b, 32);
    move_to(b, IBV_QPS_RESET);
    connect_to(b, a);
    issue(a, 2, IBV_WR_SEND, 0);
    show_completions(a, 1);
}
