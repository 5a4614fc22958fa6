/* What surprises people about EFA, and the errors that it gives. Needs only rdma-core 44. */
#define _GNU_SOURCE
#include "endpoint.h"

#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static struct endpoint a, b;

static void rc_qp(void)
{
    a = open_endpoint(false, (struct options){0});
    struct ibv_qp_init_attr attr = {
        .send_cq = a.cq, .recv_cq = a.cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    REFUSED(ibv_create_qp(a.pd, &attr), EOPNOTSUPP);
}

static void refuse_post(enum ibv_wr_opcode opcode, unsigned flags)
{
    open_pair(&a, &b, (struct options){0});
    struct ibv_send_wr request = {
        .opcode = opcode, .send_flags = flags, .wr.ud = {a.ah, a.peer_qpn, QKEY}};
    struct ibv_send_wr *bad = NULL;
    EQUAL(ibv_post_send(a.qp, &request, &bad), EINVAL);
    CHECK(bad == &request);
}

static void read_by_post_send(void)
{
    refuse_post(IBV_WR_RDMA_READ, IBV_SEND_SIGNALED);
}

static void unsignalled_send(void)
{
    refuse_post(IBV_WR_SEND, 0);
}

static void gid_index(void)
{
    a = open_endpoint(false, (struct options){0});
    struct ibv_ah_attr attr = {
        .grh = {.dgid = a.gid, .sgid_index = 1}, .is_global = 1, .port_num = 1};
    REFUSED(ibv_create_ah(a.pd, &attr), EINVAL);
}

static void read_needs_peer_ah(void)
{
    open_pair(&a, &b, (struct options){0});
    fill(b.buffer, BUFFER_SIZE);
    post_read(&a, 1, b.mr->rkey, b.buffer, 64);
    COMPLETES(&a, 1, 14);
    EQUAL(a.buffer[0], 0);
    aim(&b, &a);
    post_read(&a, 2, b.mr->rkey, b.buffer + 5, BUFFER_SIZE - 5);
    COMPLETES(&a, 2, 0);
    EQUAL(memcmp(a.buffer, b.buffer + 5, BUFFER_SIZE - 5), 0);
}

static void peer_never_existed(void)
{
    open_pair(&a, &b, (struct options){0});
    b.gid.raw[12] ^= 0xff;
    aim(&a, &b);
    post_send(&a, 1, 8);
    COMPLETES(&a, 1, 15);
}

/* Needs a fault rule that drops every send but the first. */
static void peer_went_silent(void)
{
    open_pair(&a, &b, (struct options){0});
    post_receive(&b, 0, 0, 8);
    post_send(&a, 1, 8);
    COMPLETES(&a, 1, 0);
    post_send(&a, 2, 8);
    EQUAL(COMPLETES(&a, 2, 13).status, IBV_WC_RESP_TIMEOUT_ERR);
}

/* Needs max_ah=8. */
static void address_handles_run_out(void)
{
    a = open_endpoint(false, (struct options){0});
    long long errors = read_counter(a.context, "hw_counters/create_ah_err");
    for (int round = 1; round <= 2; round++) {
        struct ibv_ah *handles[8];
        for (size_t i = 0; i < COUNT(handles); i++, a.gid.raw[13]++)
            CHECK(handles[i] = create_ah(&a, a.gid));
        REFUSED(create_ah(&a, a.gid), ENOMEM);
        EQUAL(await_counter(a.context, "hw_counters/create_ah_err", errors + round),
              errors + round);
        for (size_t i = 0; i < COUNT(handles); i++)
            EQUAL(ibv_destroy_ah(handles[i]), 0);
    }
}

/* Prints the order in which one list of 16 sends arrives. */
static void arrival_order(void)
{
    open_pair(&a, &b, (struct options){0});
    struct ibv_send_wr requests[16], *bad;
    for (size_t i = 0; i < COUNT(requests); i++) {
        post_receive(&b, i, 0, 0);
        requests[i] = (struct ibv_send_wr){
            .next = i + 1 < COUNT(requests) ? &requests[i + 1] : NULL,
            .opcode = IBV_WR_SEND_WITH_IMM,
            .send_flags = IBV_SEND_SIGNALED,
            .imm_data = i,
            .wr.ud = {a.ah, a.peer_qpn, QKEY},
        };
    }
    EQUAL(ibv_post_send(a.qp, requests, &bad), 0);
    for (size_t i = 0; i < COUNT(requests); i++)
        printf("%u ", COMPLETES(&b, i, 0).imm_data);
}

/* Four times max_tx_batch, which only the device in a guest can see being exceeded. */
static void batch_fills_the_queue(void)
{
    open_pair(&a, &b, (struct options){0});
    struct ibv_send_wr requests[DEPTH], *bad;
    for (int by_list = 0; by_list < 2; by_list++) {
        for (int i = 0; i < DEPTH; i++) {
            post_receive(&b, i, 0, 0);
            requests[i] = (struct ibv_send_wr){
                .wr_id = i,
                .next = i + 1 < DEPTH ? &requests[i + 1] : NULL,
                .opcode = IBV_WR_SEND,
                .send_flags = IBV_SEND_SIGNALED,
                .wr.ud = {a.ah, a.peer_qpn, QKEY},
            };
        }
        if (by_list) {
            EQUAL(ibv_post_send(a.qp, requests, &bad), 0);
        } else {
            for (begin(&a, 0); a.qp_ex->wr_id < DEPTH; a.qp_ex->wr_id++) {
                ibv_wr_send(a.qp_ex);
                ibv_wr_set_sge(a.qp_ex, a.mr->lkey, (uintptr_t)a.buffer, 0);
                ibv_wr_set_ud_addr(a.qp_ex, a.ah, a.peer_qpn, QKEY);
            }
            EQUAL(ibv_wr_complete(a.qp_ex), 0);
        }
        for (int i = 0; i < DEPTH; i++) {
            COMPLETES(&a, i, 0);
            COMPLETES(&b, i, 0);
        }
    }
}

static void reset_on_the_second_lap(void)
{
    open_pair(&a, &b, (struct options){0});
    for (int i = 1; i < 3 * DEPTH; i++) {
        post_receive(&b, i, 0, 8);
        post_send(&a, i, 8);
        COMPLETES(&a, i, 0);
        COMPLETES(&b, i, 0);
        if (i == DEPTH + 1) {
            set_state(&a, IBV_QPS_RESET);
            set_state(&b, IBV_QPS_RESET);
            start_qp(&a);
            start_qp(&b);
        }
    }
}

/* Over 2 GiB, where the driver's page list no longer fits one allocation and becomes a chain. */
static void huge_region(void)
{
    const size_t piece = 1021 * sysconf(_SC_PAGESIZE), size = (size_t)520 * piece;
    open_pair(&a, &b, (struct options){0});
    aim(&b, &a);
    int memory = memfd_create("piece", 0);
    EQUAL(ftruncate(memory, piece), 0);
    uint8_t *bytes = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t at = 0; at < size; at += piece)
        CHECK(mmap(bytes + at, piece, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory, 0) !=
              MAP_FAILED);
    fill(bytes, piece);
    struct ibv_mr *mr = ibv_reg_mr(b.pd, bytes, size, IBV_ACCESS_REMOTE_READ);
    CHECK(mr);
    for (size_t end = size; end > size / 8; end -= size / 4) {
        post_read(&a, 1, mr->rkey, bytes + end - BUFFER_SIZE, BUFFER_SIZE);
        COMPLETES(&a, 1, 0);
        EQUAL(memcmp(a.buffer, bytes + end - BUFFER_SIZE, BUFFER_SIZE), 0);
    }
}

static void rnr_retries_run_out(void)
{
    open_pair(&a, &b, (struct options){.limits_rnr_retry = true, .rnr_retry = 2});
    post_send(&a, 1, 8);
    EQUAL(COMPLETES(&a, 1, 10).status, IBV_WC_RNR_RETRY_EXC_ERR);
    post_receive(&b, 2, 0, 8);
    post_send(&a, 3, 8);
    COMPLETES(&a, 3, 0);
    COMPLETES(&b, 2, 0);
}

static void rnr_waits_for_a_receive(void)
{
    open_pair(&a, &b, (struct options){.limits_rnr_retry = true, .rnr_retry = RETRY_FOR_EVER});
    fill(a.buffer, 100);
    post_send(&a, 1, 100);
    CHECK(stays_quiet(&a));
    post_receive(&b, 2, 0, 100);
    COMPLETES(&a, 1, 0);
    EQUAL(COMPLETES(&b, 2, 0).byte_len, 100);
    EQUAL(memcmp(a.buffer, b.buffer, 100), 0);
}

static void receive_of_64_kib(void)
{
    open_pair(&a, &b, (struct options){0});
    post_receive(&b, 1, 0, 1 << 16);
    post_send(&a, 2, 4096);
    EQUAL(COMPLETES(&b, 1, 0).byte_len, 4096);
}

static int count_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    int lines = 0;
    for (int byte; (byte = getc(maps)) != EOF;)
        lines += byte == '\n';
    fclose(maps);
    return lines;
}

/* Release 44 fails this: it unmaps the doorbell at its own address, not at its page's. */
static void cqs_leak_no_mapping(void)
{
    a = open_endpoint(false, (struct options){.has_channel = true});
    int before = count_mappings();
    for (int i = 0; i < 100; i++) {
        struct ibv_cq *cq = ibv_create_cq(a.context, 16, NULL, a.channel, 0);
        CHECK(cq);
        EQUAL(ibv_destroy_cq(cq), 0);
    }
    EQUAL(count_mappings(), before);
}

/* Release 44 fails this: it has no generations in its request ids. */
static void reused_qp_number(void)
{
    open_pair(&a, &b, (struct options){0});
    post_receive(&b, 1, 0, 8);
    post_send(&a, 2, 8);
    COMPLETES(&a, 2, 0);
    EQUAL(ibv_destroy_qp(b.qp), 0);
    create_qp(&b, NULL, 0);
    EQUAL(b.qp->qp_num, a.peer_qpn);
    start_qp(&b);
    post_receive(&b, 3, 0, 8);
    struct ibv_wc stale;
    CHECK(ibv_poll_cq(b.cq, 1, &stale) <= 0);
    post_send(&a, 4, 8);
    COMPLETES(&b, 3, 0);
    CHECK(stays_quiet(&b));
}

static void remote_errors(void)
{
    open_pair(&a, &b, (struct options){0});
    aim(&b, &a);
    post_read(&a, 1, b.mr->rkey ^ 1, b.buffer, 8);
    COMPLETES(&a, 1, 7);
    post_read(&a, 2, b.mr->rkey, b.buffer + BUFFER_SIZE - 7, 8);
    COMPLETES(&a, 2, 7);
    post_receive(&b, 3, 0, 7);
    post_send(&a, 4, 8);
    COMPLETES(&b, 3, 6);
    COMPLETES(&a, 4, 11);
    EQUAL(ibv_destroy_qp(b.qp), 0);
    post_send(&a, 5, 8);
    COMPLETES(&a, 5, 9);
}

static void local_error_stops_sends(void)
{
    open_pair(&a, &b, (struct options){0});
    post_receive(&b, 1, 0, 8);
    ibv_wr_send(begin(&a, 2));
    ibv_wr_set_sge(a.qp_ex, a.mr->lkey ^ 1, (uintptr_t)a.buffer, 8);
    finish(&a);
    EQUAL(COMPLETES(&a, 2, 5).status, IBV_WC_LOC_PROT_ERR);
    post_send(&a, 3, 8);
    EQUAL(COMPLETES(&a, 3, 1).status, IBV_WC_WR_FLUSH_ERR);
    set_state(&a, IBV_QPS_RTS);
    post_send(&a, 4, 8);
    COMPLETES(&a, 4, 0);
    COMPLETES(&b, 1, 0);
    post_receive(&b, 5, 0, 8);
    set_state(&b, IBV_QPS_ERR);
    COMPLETES(&b, 5, 1);
}

static void datagram(void)
{
    open_pair(&a, &b, (struct options){.datagram = true});
    fill(a.buffer, 100);
    post_send(&a, 1, 100);
    COMPLETES(&a, 1, 0);
    post_receive(&b, 2, 0, 140);
    CHECK(stays_quiet(&b));
    post_send(&a, 3, 100);
    struct ibv_wc arrival = COMPLETES(&b, 2, 0);
    EQUAL(arrival.byte_len, 140);
    EQUAL(arrival.src_qp, a.qp->qp_num);
    EQUAL(memcmp(a.buffer, b.buffer + 40, 100), 0);
}

static void one_event_for_each_arming(void)
{
    open_pair(&a, &b, (struct options){.has_channel = true});
    struct pollfd channel = {.fd = b.channel->fd, .events = POLLIN};
    for (int round = 0; round < 6; round++) {
        struct ibv_wc none;
        EQUAL(ibv_req_notify_cq(b.cq, 0), 0);
        EQUAL(ibv_poll_cq(b.cq, 1, &none), 0);
        for (int i = 0; i < 2; i++) {
            post_receive(&b, i, 0, 8);
            post_send(&a, i, 8);
            COMPLETES(&a, i, 0);
        }
        struct ibv_cq *cq;
        void *cq_context;
        EQUAL(poll(&channel, 1, 30000), 1);
        EQUAL(ibv_get_cq_event(b.channel, &cq, &cq_context), 0);
        ibv_ack_cq_events(cq, 1);
        COMPLETES(&b, 0, 0);
        COMPLETES(&b, 1, 0);
        EQUAL(poll(&channel, 1, 10), 0);
    }
}

static void source_gid(void)
{
    open_pair(&a, &b, (struct options){.efa_wc_flags = EFADV_WC_EX_WITH_SGID});
    for (int known = 0; known < 2; known++) {
        post_receive(&b, 1, 0, 8);
        post_send(&a, 2, 8);
        COMPLETES(&a, 2, 0);
        struct ibv_poll_cq_attr attr = {0};
        union ibv_gid gid = {0};
        EQUAL(ibv_start_poll(b.cq_ex, &attr), 0);
        EQUAL(efadv_wc_read_sgid(efadv_cq_from_ibv_cq_ex(b.cq_ex), &gid), known ? -ENOENT : 0);
        EQUAL(ibv_wc_read_slid(b.cq_ex) != 0xffff, known);
        ibv_end_poll(b.cq_ex);
        CHECK(known || memcmp(&gid, &a.gid, sizeof(gid)) == 0);
        aim(&b, &a);
    }
}

/* Needs a single device, whose port then counts both ends. */
static void exact_port_counters(void)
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
    char paths[COUNT(counters)][64];
    long long expected[COUNT(counters)];
    open_pair(&a, &b, (struct options){0});
    aim(&b, &a);
    usleep(20000); /* The kernel caches what an earlier program read for 12 ms. */
    for (size_t i = 0; i < COUNT(counters); i++) {
        snprintf(paths[i], sizeof(paths[i]), "ports/1/hw_counters/%s", counters[i].name);
        expected[i] = read_counter(a.context, paths[i]) + counters[i].rise;
    }
    for (int i = 0; i < SENDS; i++) {
        post_send(&a, i, SIZE);
        post_receive(&b, i, 0, SIZE);
        COMPLETES(&a, i, 0);
    }
    post_read(&a, 1, b.mr->rkey, b.buffer, READ);
    COMPLETES(&a, 1, 0);
    for (size_t i = 0; i < COUNT(counters); i++)
        check(await_counter(a.context, paths[i], expected[i]), expected[i], paths[i], __FILE__,
              __LINE__);
}

static void keep_alives(void)
{
    struct ibv_context *context = open_device(false);
    long long first = read_counter(context, "hw_counters/keep_alive_rcvd");
    for (int waited = 0; read_counter(context, "hw_counters/keep_alive_rcvd") == first; waited++)
        CHECK(usleep(20000) == 0 && waited < 1000);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        {"rc_qp", rc_qp},
        {"read_by_post_send", read_by_post_send},
        {"unsignalled_send", unsignalled_send},
        {"gid_index", gid_index},
        {"read_needs_peer_ah", read_needs_peer_ah},
        {"peer_never_existed", peer_never_existed},
        {"peer_went_silent", peer_went_silent},
        {"address_handles_run_out", address_handles_run_out},
        {"arrival_order", arrival_order},
        {"batch_fills_the_queue", batch_fills_the_queue},
        {"reset_on_the_second_lap", reset_on_the_second_lap},
        {"huge_region", huge_region},
        {"rnr_retries_run_out", rnr_retries_run_out},
        {"rnr_waits_for_a_receive", rnr_waits_for_a_receive},
        {"receive_of_64_kib", receive_of_64_kib},
        {"cqs_leak_no_mapping", cqs_leak_no_mapping},
        {"reused_qp_number", reused_qp_number},
        {"remote_errors", remote_errors},
        {"local_error_stops_sends", local_error_stops_sends},
        {"datagram", datagram},
        {"one_event_for_each_arming", one_event_for_each_arming},
        {"source_gid", source_gid},
        {"exact_port_counters", exact_port_counters},
        {"keep_alives", keep_alives},
    };
    return run_scenario(argc, argv, scenarios, COUNT(scenarios));
}
