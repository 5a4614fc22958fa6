/* What surprises people about EFA, and the errors that it gives. */
#define SCENARIO_DEFAULTS .devices = "efa"
#include "model.h"

/* A pair of which only `a` has an address handle for the other. */
#define open_one_way(...) (new_pair(__VA_ARGS__), connect_to(a, b), bring_up(b))

SCENARIO(rc_qp)
{
    a = add_cq(new_domain());
    struct ibv_qp_init_attr attr = {
        .send_cq = a->cq, .recv_cq = a->cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    CHECK(ERRNO(ibv_create_qp(a->pd, &attr)), ==, EOPNOTSUPP);
}

static void refuse_post(enum ibv_wr_opcode opcode, unsigned flags)
{
    open_one_way();
    request(a, 1, IBV_WR_SEND, 0)->send_flags = flags;
    a->sends->opcode = opcode;
    CHECK(try_send(a, a->sends), ==, EINVAL);
    CHECK(a->bad_send == a->sends);
}

SCENARIO_OF(read_by_post_send, refuse_post(IBV_WR_RDMA_READ, IBV_SEND_SIGNALED))
SCENARIO_OF(unsignalled_send, refuse_post(IBV_WR_SEND, 0))

SCENARIO(gid_index)
{
    a = add_cq(new_domain());
    a->address.grh.sgid_index = 1;
    CHECK(ERRNO(ibv_create_ah(a->pd, &a->address)), ==, EINVAL);
}

SCENARIO(read_needs_peer_ah)
{
    open_one_way();
    post_read(1, b->mr->rkey, b->buffer, 64);
    ENDS(a, 1, 14);
    CHECK(a->buffer[0], ==, pattern(a, 0));
    aim(b, a);
    post_read(2, b->mr->rkey, b->buffer + 5, BYTES - 5);
    ENDS(a, 2, 0);
    CHECK(memcmp(a->buffer, b->buffer + 5, BYTES - 5), ==, 0);
}

SCENARIO(peer_never_existed)
{
    open_one_way();
    b->address.grh.dgid.raw[12] ^= 0xff;
    aim(a, b);
    post_send(a, 1, IBV_WR_SEND, 8);
    ENDS(a, 1, 15);
}

SCENARIO(peer_went_silent, .options = "--set retransmits=2", .kernel = "none",
         .fault = "drop tx opcode=send_only after=1", .c_fails = "RESP_TIMEOUT", .c_fixed = "40")
{
    open_one_way();
    post_receive(b, 0, 8);
    post_send(a, 1, IBV_WR_SEND, 8);
    ENDS(a, 1, 0);
    post_send(a, 2, IBV_WR_SEND, 8);
    CHECK(ENDS(a, 2, 13).status, ==, IBV_WC_RESP_TIMEOUT_ERR);
}

SCENARIO(address_handles_run_out, .options = "--set max_ah=8", .kernel = "7.3")
{
    a = add_cq(new_domain());
    long long errors = read_counter(a, "hw_counters/create_ah_err");
    for (int round = 1; round <= 2; round++) {
        struct ibv_ah *handles[8];
        for (size_t i = 0; i < LENGTH(handles); i++, a->address.grh.dgid.raw[13]++)
            handles[i] = CHECK(ibv_create_ah(a->pd, &a->address));
        CHECK(ERRNO(ibv_create_ah(a->pd, &a->address)), ==, ENOMEM);
        CHECK(EVENTUALLY(read_counter(a, "hw_counters/create_ah_err") == errors + round));
        for (size_t i = 0; i < LENGTH(handles); i++)
            CHECK(ibv_destroy_ah(handles[i]), ==, 0);
    }
}

/* Prints the order in which one list of 16 sends arrives. */
SCENARIO(arrival_order, .manual = "yes")
{
    open_one_way();
    struct ibv_send_wr *list = send_list(a, 16, 0, IBV_WR_SEND_WITH_IMM, 0);
    for (int i = 0; i < 16; i++) {
        post_receive(b, i, 0);
        list[i].imm_data = i;
        list[i].num_sge = 0;
    }
    CHECK(try_send(a, list), ==, 0);
    for (int i = 0; i < 16; i++)
        printf("%u ", ENDS(b, i, 0).imm_data);
}

/* Four times max_tx_batch, which only the device in a guest can see being exceeded. */
SCENARIO(batch_fills_the_queue)
{
    open_one_way();
    for (int by_list = 0; by_list < 2; by_list++) {
        struct ibv_send_wr *list = send_list(a, DEPTH, 0, IBV_WR_SEND, 0);
        for (int i = 0; i < DEPTH; i++) {
            post_receive(b, i, 0);
            list[i].num_sge = !by_list;
        }
        CHECK(by_list ? try_send(a, list) : try_batch(a, list), ==, 0);
        for (int i = 0; i < DEPTH; i++) {
            ENDS(a, i, 0);
            ENDS(b, i, 0);
        }
    }
}

SCENARIO(reset_on_the_second_lap)
{
    open_one_way();
    for (int i = 1; i < 3 * DEPTH; i++) {
        post_receive(b, i, 8);
        post_send(a, i, IBV_WR_SEND, 8);
        ENDS(a, i, 0);
        ENDS(b, i, 0);
        if (i == DEPTH + 1) {
            move_to(a, IBV_QPS_RESET);
            move_to(b, IBV_QPS_RESET);
            bring_up(a);
            bring_up(b);
        }
    }
}

/* Over 2 GiB, where the driver's page list no longer fits one allocation and becomes a chain. */
SCENARIO(huge_region, .manual = "yes")
{
    const size_t piece = 1021 * sysconf(_SC_PAGESIZE), size = (size_t)520 * piece;
    open_pair();
    int memory = memory_file(piece, NULL);
    uint8_t *bytes = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t at = 0; at < size; at += piece)
        CHECK(mmap(bytes + at, piece, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory, 0) !=
              MAP_FAILED);
    for (size_t at = 0; at < piece; at++)
        bytes[at] = pattern(b, at);
    struct ibv_mr *mr = CHECK(ibv_reg_mr(b->pd, bytes, size, IBV_ACCESS_REMOTE_READ));
    for (size_t end = size; end > size / 8; end -= size / 4) {
        post_read(1, mr->rkey, bytes + end - BYTES, BYTES);
        ENDS(a, 1, 0);
        CHECK(memcmp(a->buffer, bytes + end - BYTES, BYTES), ==, 0);
    }
}

SCENARIO(rnr_retries_run_out)
{
    new_pair(.more_at_rts = IBV_QP_RNR_RETRY);
    a->attr.rnr_retry = 2;
    connect_to(a, b);
    bring_up(b);
    post_send(a, 1, IBV_WR_SEND, 8);
    CHECK(ENDS(a, 1, 10).status, ==, IBV_WC_RNR_RETRY_EXC_ERR);
    post_receive(b, 2, 8);
    post_send(a, 3, IBV_WR_SEND, 8);
    ENDS(a, 3, 0);
    ENDS(b, 2, 0);
}

SCENARIO(rnr_waits_for_a_receive)
{
    open_one_way(.more_at_rts = IBV_QP_RNR_RETRY);
    post_send(a, 1, IBV_WR_SEND, 100);
    CHECK(stays_quiet(a));
    post_receive(b, 2, 100);
    ENDS(a, 1, 0);
    CHECK(ENDS(b, 2, 0).byte_len, ==, 100);
    CHECK(memcmp(a->buffer, b->buffer, 100), ==, 0);
}

SCENARIO(receive_of_64_kib, .c_fails = "basics.c", .c_fixed = "57")
{
    open_one_way();
    post_receive(b, 1, 1 << 16);
    post_send(a, 2, IBV_WR_SEND, 4096);
    CHECK(ENDS(b, 1, 0).byte_len, ==, 4096);
}

static int count_mappings(void)
{
    int lines = 0;

    for (struct mapping mapping = {0}; next_mapping(&mapping);)
        lines++;
    return lines;
}

/* Release 44 unmaps the doorbell at its own address, not at its page's. */
SCENARIO(cqs_leak_no_mapping, .c_fails = "basics.c", .c_fixed = "56")
{
    a = add_cq(new_domain(.channel = true));
    int before = count_mappings();
    for (int i = 0; i < 100; i++)
        CHECK(ibv_destroy_cq(CHECK(ibv_create_cq(a->context, 16, NULL, a->channel, 0))), ==, 0);
    CHECK(count_mappings(), ==, before);
}

/* Release 44 has no generations in its request ids. */
SCENARIO(reused_qp_number, .c_fails = "basics.c", .c_fixed = "63")
{
    open_one_way();
    post_receive(b, 1, 8);
    post_send(a, 2, IBV_WR_SEND, 8);
    ENDS(a, 2, 0);
    CHECK(ibv_destroy_qp(b->qp), ==, 0);
    add_qp(b);
    CHECK(b->qp->qp_num, ==, a->attr.dest_qp_num);
    bring_up(b);
    post_receive(b, 3, 8);
    CHECK(ibv_poll_cq(b->cq, 1, &(struct ibv_wc){0}), <=, 0);
    post_send(a, 4, IBV_WR_SEND, 8);
    ENDS(b, 3, 0);
    CHECK(stays_quiet(b));
}

SCENARIO(remote_errors)
{
    open_pair();
    post_read(1, b->mr->rkey ^ 1, b->buffer, 8);
    ENDS(a, 1, 7);
    post_read(2, b->mr->rkey, b->buffer + BYTES - 7, 8);
    ENDS(a, 2, 7);
    post_receive(b, 3, 7);
    post_send(a, 4, IBV_WR_SEND, 8);
    ENDS(b, 3, 6);
    ENDS(a, 4, 11);
    CHECK(ibv_destroy_qp(b->qp), ==, 0);
    post_send(a, 5, IBV_WR_SEND, 8);
    ENDS(a, 5, 9);
}

SCENARIO(local_error_stops_sends)
{
    open_one_way();
    post_receive(b, 1, 8);
    request(a, 2, IBV_WR_SEND, 8)->sg_list->lkey ^= 1;
    post(a, a->sends);
    CHECK(ENDS(a, 2, 5).status, ==, IBV_WC_LOC_PROT_ERR);
    post_send(a, 3, IBV_WR_SEND, 8);
    CHECK(ENDS(a, 3, 1).status, ==, IBV_WC_WR_FLUSH_ERR);
    move_to(a, IBV_QPS_RTS);
    post_send(a, 4, IBV_WR_SEND, 8);
    ENDS(a, 4, 0);
    ENDS(b, 1, 0);
    post_receive(b, 5, 8);
    move_to(b, IBV_QPS_ERR);
    ENDS(b, 5, 1);
}

SCENARIO(datagram)
{
    open_one_way(.type = IBV_QPT_UD, .send_ops = IBV_QP_EX_WITH_SEND);
    post_send(a, 1, IBV_WR_SEND, 100);
    ENDS(a, 1, 0);
    post_receive(b, 2, 140);
    CHECK(stays_quiet(b));
    post_send(a, 3, IBV_WR_SEND, 100);
    struct ibv_wc arrival = ENDS(b, 2, 0);
    CHECK(arrival.byte_len, ==, 140);
    CHECK(arrival.src_qp, ==, a->qp->qp_num);
    CHECK(memcmp(a->buffer, b->buffer + 40, 100), ==, 0);
}

SCENARIO(one_event_for_each_arming)
{
    open_one_way(.channel = true);
    for (int round = 0; round < 6; round++) {
        CHECK(ibv_req_notify_cq(b->cq, 0), ==, 0);
        CHECK(ibv_poll_cq(b->cq, 1, &(struct ibv_wc){0}), ==, 0);
        for (int i = 0; i < 2; i++) {
            post_receive(b, i, 8);
            post_send(a, i, IBV_WR_SEND, 8);
            ENDS(a, i, 0);
        }
        CHECK(is_readable(b->channel->fd, PATIENCE_SECONDS * 1000));
        next_cq_event(b->channel);
        ENDS(b, 0, 0);
        ENDS(b, 1, 0);
        CHECK(!is_readable(b->channel->fd, 10));
    }
}

/* Needs a single device, whose port then counts both ends. */
SCENARIO(exact_port_counters)
{
    enum { SENDS = 10, SIZE = 1000, READ = 20000, READ_PACKETS = 3 };
    static const struct {
        const char *name;
        long long rise;
    } counters[] = {
        {"send_wrs", SENDS},
        {"send_bytes", SENDS * SIZE},
        {"recv_wrs", SENDS},
        {"recv_bytes", SENDS * SIZE},
        {"rdma_read_wrs", 1},
        {"rdma_read_bytes", READ},
        {"rdma_read_resp_bytes", READ},
        {"rdma_read_wr_err", 0},
        {"tx_bytes", SENDS * SIZE + READ},
        {"rx_bytes", SENDS * SIZE + READ},
        {"tx_pkts", SENDS + 1 + READ_PACKETS},
        {"rx_pkts", SENDS + 1 + READ_PACKETS},
        {"rx_drops", 0},
    };
    char paths[LENGTH(counters)][64];
    long long expected[LENGTH(counters)];
    open_pair();
    usleep(20000); /* The kernel caches what an earlier program read for 12 ms. */
    for (size_t i = 0; i < LENGTH(counters); i++) {
        snprintf(paths[i], sizeof(paths[i]), "ports/1/hw_counters/%s", counters[i].name);
        expected[i] = read_counter(a, paths[i]) + counters[i].rise;
    }
    for (int i = 0; i < SENDS; i++) {
        post_send(a, i, IBV_WR_SEND, SIZE);
        post_receive(b, i, SIZE);
        ENDS(a, i, 0);
    }
    post_read(1, b->mr->rkey, b->buffer, READ);
    ENDS(a, 1, 0);
    for (size_t i = 0; i < LENGTH(counters); i++)
        if (!EVENTUALLY(read_counter(a, paths[i]) == expected[i]))
            FAIL("%s is %lld, not %lld", paths[i], read_counter(a, paths[i]), expected[i]);
}

SCENARIO(keep_alives)
{
    a = new_domain();
    long long first = read_counter(a, "hw_counters/keep_alive_rcvd");
    CHECK(EVENTUALLY(read_counter(a, "hw_counters/keep_alive_rcvd") != first));
}
