/* What lands where, and in which order. */
#include "rc.h"

static uint32_t draw(uint32_t below)
{
    return (uint32_t)random() % below;
}

/* Executes a request on copies of the two buffers, as RC would, and says if it takes a receive. */
static bool predict(const struct ibv_send_wr *wr, uint8_t *here, uint8_t *there, size_t offset)
{
    uint8_t *local = here + (wr->sg_list->addr - (uintptr_t)a->buffer), *remote = there + offset;
    uint64_t word;

    if (wr->opcode == IBV_WR_RDMA_READ) {
        memcpy(local, remote, wr->sg_list->length);
    } else if (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        memcpy(local, memcpy(&word, remote, 8), 8);
        word += wr->wr.atomic.compare_add;
        memcpy(remote, &word, 8);
    } else {
        memcpy(remote, local, wr->sg_list->length);
    }
    return wr->opcode >= IBV_WR_RDMA_WRITE_WITH_IMM && wr->opcode <= IBV_WR_SEND_WITH_IMM;
}

/* Requests of every kind and size on overlapping bytes. Reads land in the upper half of a's. */
static void mix(void)
{
    enum { COUNT = 40, LONGEST = 70000, HALF = 100000 };
    static uint8_t here[2 * HALF], there[HALF];
    const enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_WRITE,          IBV_WR_RDMA_WRITE,
                                          IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ,
                                          IBV_WR_RDMA_READ,           IBV_WR_SEND,
                                          IBV_WR_SEND_WITH_IMM,       IBV_WR_ATOMIC_FETCH_AND_ADD};
    struct ibv_send_wr list[COUNT];
    struct ibv_sge sges[COUNT];
    unsigned receives = 0;

    memcpy(here, a->buffer, sizeof(here));
    memcpy(there, b->buffer, sizeof(there));
    for (unsigned i = 0; i < COUNT; i++) {
        const enum ibv_wr_opcode opcode = opcodes[draw(LENGTH(opcodes))];
        const bool is_atomic = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
        const uint32_t length = is_atomic ? 8 : draw(draw(2) ? LONGEST : 100);
        const size_t offset = draw(HALF - length) & ~7u;

        list[i] = *request(a, i, opcode, length);
        sges[i] = piece(a, draw(HALF - length) + (opcode >= IBV_WR_RDMA_READ ? HALF : 0), length);
        list[i].sg_list = &sges[i];
        list[i].next = i + 1 < COUNT ? &list[i + 1] : NULL;
        list[i].send_flags = i % 8 == 7 ? IBV_SEND_SIGNALED : 0;
        list[i].wr.rdma.remote_addr += offset;
        if (is_atomic)
            list[i].wr.atomic.compare_add = i;
        if (predict(&list[i], here, there, offset)) {
            struct ibv_recv_wr *receive = receive_list(b, 1, i, length);
            *receive->sg_list = piece(b, offset, length);
            CHECK(try_receive(b, receive), ==, 0);
            receives++;
        }
    }
    post(a, list);
    for (unsigned i = 7; i < COUNT; i += 8)
        COMPLETES(a, i, IBV_WC_SUCCESS);
    for (uint64_t next = 0; receives--;) {
        const struct ibv_wc wc = next_completion(b);
        CHECK(wc.status == IBV_WC_SUCCESS && wc.wr_id >= next);
        CHECK(wc.byte_len, ==, sges[wc.wr_id].length);
        if (list[wc.wr_id].opcode != IBV_WR_SEND)
            CHECK(wc.imm_data, ==, list[wc.wr_id].imm_data);
        next = wc.wr_id + 1;
    }
    CHECK(memcmp(here, a->buffer, sizeof(here)), ==, 0);
    CHECK(memcmp(there, b->buffer, sizeof(there)), ==, 0);
}

SCENARIO(rc_requests_take_effect_in_the_order_of_posting)
{
    open_pair(.size = MIB, .depth = 40);
    for (int round = 0; round < 4; round++)
        mix();
}

SCENARIO(rc_batches_take_effect_in_the_order_of_posting)
{
    open_pair(.size = MIB, .depth = 40, .send_ops = ALL_OPERATIONS);
    mix();
}

SCENARIO(rc_repeats_what_the_device_has_given_up, .fault = "status 13 probability=10%")
{
    open_pair(.size = MIB, .depth = 40);
    mix();
}

/* Each operation, at the greatest length. */
SCENARIO(longest, .manual = "yes")
{
    const uint32_t length = 1 << 30;
    const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ};
    struct ibv_wc wc;

    open_pair(.size = length);
    post_receive(b, 9, length);
    for (unsigned i = 0; i < LENGTH(opcodes); i++) {
        for (size_t offset = 0; offset < length; offset += 4096)
            b->buffer[offset] = ~a->buffer[offset];
        post_send(a, i, opcodes[i], length);
        while (ibv_poll_cq(a->cq, 1, &wc) == 0)
            usleep(1000);
        CHECK(wc.status == IBV_WC_SUCCESS && wc.byte_len == length);
        CHECK(memcmp(a->buffer, b->buffer, length), ==, 0);
    }
    CHECK(COMPLETES(b, 9, IBV_WC_SUCCESS).byte_len, ==, length);
}

static void use_a_dmabuf(struct endpoint *end)
{
    const int fd = memory_file(MIB, &end->buffer);

    for (size_t offset = 0; offset < MIB; offset++)
        end->buffer[offset] = pattern(end, offset);
    CHECK(ibv_dereg_mr(end->mr), ==, 0);
    end->mr = CHECK(ibv_reg_dmabuf_mr(end->pd, 0, MIB, (uintptr_t)end->buffer, fd, FULL_ACCESS));
}

SCENARIO(rc_reaches_dmabufs, .kernel = "none")
{
    open_pair(.depth = 40);
    use_a_dmabuf(a);
    use_a_dmabuf(b);
    mix();
}

enum { ADDITIONS = 100 };

static void *add_to_the_first_word(void *end)
{
    for (int id = 0; id < ADDITIONS; id++) {
        struct ibv_send_wr *wr = request(end, id, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
        wr->sg_list->addr += 8;
        wr->wr.atomic.compare_add = 1;
        post(end, wr);
        COMPLETES(end, id, IBV_WC_SUCCESS);
    }
    return NULL;
}

SCENARIO(rc_loses_no_update_of_a_dmabuf_that_two_contexts_share, .kernel = "none")
{
    uint8_t *bytes;
    const int fd = memory_file(4096, &bytes);
    struct endpoint *ends[] = {new_loop(), new_loop()};
    pthread_t threads[2];

    for (int i = 0; i < 2; i++) {
        ends[i]->buffer = bytes;
        ends[i]->mr =
            CHECK(ibv_reg_dmabuf_mr(ends[i]->pd, 0, 4096, (uintptr_t)bytes, fd, FULL_ACCESS));
        CHECK(pthread_create(&threads[i], NULL, add_to_the_first_word, ends[i]), ==, 0);
    }
    CHECK(!pthread_join(threads[0], NULL) && !pthread_join(threads[1], NULL));
    CHECK(memcmp(bytes, &(uint64_t){2 * ADDITIONS}, 8), ==, 0);
}

SCENARIO(rc_addresses_a_region_by_its_iova)
{
    const uint64_t iovas[] = {0x10000, 0x7000000};

    open_pair();
    struct ibv_mr *from = CHECK(ibv_reg_mr_iova(a->pd, a->buffer, BUFFER_BYTES, iovas[0], 0));
    struct ibv_mr *to =
        CHECK(ibv_reg_mr_iova(b->pd, b->buffer, BUFFER_BYTES, iovas[1], FULL_ACCESS));
    for (uint32_t length = 50; length <= 50000; length *= 1000) {
        struct ibv_send_wr *wr = request(a, 1, IBV_WR_RDMA_WRITE, 0);
        *wr->sg_list = (struct ibv_sge){iovas[0] + 3, length, from->lkey};
        wr->wr.rdma.remote_addr = iovas[1] + 5;
        wr->wr.rdma.rkey = to->rkey;
        post(a, wr);
        COMPLETES(a, 1, IBV_WC_SUCCESS);
        CHECK(memcmp(a->buffer + 3, b->buffer + 5, length), ==, 0);
    }
}

SCENARIO(rc_scatters_and_gathers_large_requests)
{
    open_pair(.size = MIB);
    for (enum ibv_wr_opcode opcode = 0; opcode <= IBV_WR_RDMA_READ; opcode += IBV_WR_RDMA_READ) {
        struct ibv_sge sges[] = {piece(a, 500000, 70001), piece(a, 9, 0), piece(a, 1, 200000),
                                 piece(a, 300000, 33)};
        struct ibv_send_wr *wr = request(a, 1, opcode, 0);
        wr->sg_list = sges;
        wr->num_sge = LENGTH(sges);
        post(a, wr);
        COMPLETES(a, 1, IBV_WC_SUCCESS);
        const uint8_t *remote = b->buffer;
        for (unsigned i = 0; i < LENGTH(sges); remote += sges[i++].length)
            CHECK(memcmp((void *)(uintptr_t)sges[i].addr, remote, sges[i].length), ==, 0);
        memset(a->buffer, 0, MIB);
    }
}

SCENARIO(rc_copies_inline_data_when_it_is_posted)
{
    char text[] = "needs no key";

    open_pair(.max_inline = sizeof(text));
    struct ibv_send_wr *wr = request(a, 1, IBV_WR_SEND, 0);
    *wr->sg_list = (struct ibv_sge){(uintptr_t)text, sizeof(text) + 1, 0};
    wr->send_flags |= IBV_SEND_INLINE;
    CHECK(try_send(a, wr), ==, EINVAL);
    wr->sg_list->length--;
    post(a, wr);
    text[0] = '?';
    post_receive(b, 2, 100);
    COMPLETES(b, 2, IBV_WC_SUCCESS);
    CHECK(strcmp((char *)b->buffer, "needs no key"), ==, 0);
}

SCENARIO(rc_fences_a_send_behind_a_read)
{
    open_pair();
    post_receive(b, 3, 100);
    struct ibv_send_wr *list = send_list(a, 2, 1, IBV_WR_RDMA_READ, 100);
    list[0].wr.rdma.remote_addr += 1000;
    list[1].opcode = IBV_WR_SEND;
    list[1].send_flags |= IBV_SEND_FENCE;
    post(a, list);
    COMPLETES(b, 3, IBV_WC_SUCCESS);
    CHECK(memcmp(b->buffer, b->buffer + 1000, 100), ==, 0);
}

/* The target makes no verbs call, as in ib_write_lat. */
SCENARIO(rc_lands_the_last_byte_of_a_write_last)
{
    open_pair(.size = MIB);
    for (uint32_t length = 8, mark = 1; length <= MIB; length *= 2, mark++) {
        memset(a->buffer, mark, length);
        memset(b->buffer, 0, length);
        post_send(a, mark, IBV_WR_RDMA_WRITE, length);
        CHECK(EVENTUALLY(__atomic_load_n(&b->buffer[length - 1], __ATOMIC_ACQUIRE) == mark));
        CHECK(memcmp(a->buffer, b->buffer, length), ==, 0);
        COMPLETES(a, mark, IBV_WC_SUCCESS);
    }
}

static long long sent_bytes(void)
{
    /* The kernel caches the counters. */
    usleep(30000);
    return read_counter(a, "ports/1/hw_counters/recv_bytes") +
           read_counter(b, "ports/1/hw_counters/recv_bytes");
}

/* On an adapter, other programs' traffic would count too. */
SCENARIO(rc_leaves_large_transfers_to_the_device, .kernel = "none")
{
    open_pair(.size = MIB);
    const long long before = sent_bytes();
    post_send(a, 1, IBV_WR_RDMA_WRITE, MIB);
    post_send(a, 2, IBV_WR_RDMA_READ, MIB);
    COMPLETES(a, 1, IBV_WC_SUCCESS);
    COMPLETES(a, 2, IBV_WC_SUCCESS);
    CHECK(sent_bytes() - before, <, 8192);
}

/* Gives a request that fails, on a new pair, and returns its status. */
static enum ibv_wc_status failure(enum ibv_wr_opcode opcode, uint32_t length, unsigned access)
{
    open_unlike(OPTIONS(.size = MIB), OPTIONS(.size = MIB, .access = access));
    post_send(a, 1, opcode, length);
    const enum ibv_wc_status status = next_completion(a).status;
    CHECK(query_qp(a, IBV_QP_STATE).qp_state, ==, IBV_QPS_ERR);
    for (size_t offset = 0; offset < MIB; offset++)
        CHECK(a->buffer[offset] == pattern(a, offset) && b->buffer[offset] == pattern(b, offset));
    return status;
}

SCENARIO(rc_enforces_keys_and_rights_on_large_requests)
{
    CHECK(failure(IBV_WR_RDMA_WRITE, MIB, FULL_ACCESS & ~IBV_ACCESS_REMOTE_WRITE), ==,
          IBV_WC_REM_ACCESS_ERR);
    CHECK(next_event(b->context).event_type, ==, IBV_EVENT_QP_ACCESS_ERR);
    CHECK(failure(IBV_WR_RDMA_READ, MIB, FULL_ACCESS & ~IBV_ACCESS_REMOTE_READ), ==,
          IBV_WC_REM_ACCESS_ERR);
    CHECK(failure(IBV_WR_RDMA_WRITE, MIB + 1, FULL_ACCESS), ==, IBV_WC_LOC_PROT_ERR);
    CHECK(failure(IBV_WR_SEND, (1 << 30) + 1, FULL_ACCESS), ==, IBV_WC_LOC_LEN_ERR);
}

SCENARIO(rc_fails_a_waiting_send_whose_region_has_gone)
{
    open_pair();
    post_send(a, 1, IBV_WR_RDMA_WRITE, 8);
    COMPLETES(a, 1, IBV_WC_SUCCESS);
    post_send(a, 2, IBV_WR_SEND, 8);
    CHECK(ibv_dereg_mr(a->mr), ==, 0);
    COMPLETES(a, 2, IBV_WC_LOC_PROT_ERR);
    post_receive(b, 3, 8);
    CHECK(stays_quiet(b));
}

SCENARIO(rc_takes_a_right_away_at_once)
{
    open_pair();
    post_send(a, 1, IBV_WR_RDMA_READ, BUFFER_BYTES);
    COMPLETES(a, 1, IBV_WC_SUCCESS);
    b->attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    CHECK(ibv_modify_qp(b->qp, &b->attr, IBV_QP_ACCESS_FLAGS), ==, 0);
    post_send(a, 2, IBV_WR_RDMA_READ, BUFFER_BYTES);
    COMPLETES(a, 2, IBV_WC_REM_INV_REQ_ERR);
}

SCENARIO(rc_keeps_an_earlier_connection_out_of_a_later_one)
{
    for (uint32_t new_psns = 0; new_psns < 2; new_psns++) {
        open_pair();
        post_send(a, 1, IBV_WR_RDMA_READ, 8);
        COMPLETES(a, 1, IBV_WC_SUCCESS);
        move_to(b, IBV_QPS_RESET);
        b->attr.rq_psn += new_psns;
        bring_up(b);
        post_send(a, 2, IBV_WR_RDMA_WRITE, BUFFER_BYTES);
        COMPLETES(a, 2, IBV_WC_RETRY_EXC_ERR);
        CHECK(b->buffer[100], ==, pattern(b, 100));

        move_to(a, IBV_QPS_RESET);
        a->attr.sq_psn += new_psns;
        bring_up(a);
        post_send(a, 3, IBV_WR_RDMA_WRITE, BUFFER_BYTES);
        COMPLETES(a, 3, IBV_WC_SUCCESS);
        CHECK(memcmp(a->buffer, b->buffer, BUFFER_BYTES), ==, 0);
    }
}

SCENARIO(rc_takes_receives_by_the_keys_of_its_srqs_domain)
{
    b = new_domain();
    struct ibv_srq *srq =
        CHECK(ibv_create_srq(b->pd, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}}));
    struct ibv_recv_wr receive = {7, NULL, (struct ibv_sge[]){piece(b, 0, 100)}, 1}, *bad;
    a = new_loop(.name = "other", .pd = CHECK(ibv_alloc_pd(b->context)), .srq = srq);
    CHECK(ibv_post_srq_recv(srq, &receive, &bad), ==, 0);
    post_send(a, 1, IBV_WR_SEND, 100);
    COMPLETES(a, 7, IBV_WC_SUCCESS);
    CHECK(memcmp(a->buffer, b->buffer, 100), ==, 0);

    CHECK(ibv_dereg_mr(b->mr), ==, 0);
    CHECK(ibv_dealloc_pd(b->pd) == EBUSY && ibv_destroy_srq(srq) == EBUSY);
    CHECK(ibv_dereg_mr(a->mr), ==, 0);
    CHECK(ibv_dealloc_pd(a->pd) == EBUSY && ibv_destroy_cq(a->cq) == EBUSY);
    CHECK(!ibv_destroy_qp(a->qp) && !ibv_destroy_srq(srq) && !ibv_destroy_cq(a->cq));
    CHECK(!ibv_dealloc_pd(a->pd) && !ibv_dealloc_pd(b->pd));
}

/* As qperf does, which exchanges only LIDs and QP numbers. */
SCENARIO(rc_finds_a_device_of_this_host_without_its_gid)
{
    new_pair();
    a->attr.ah_attr.is_global = b->attr.ah_attr.is_global = 0;
    connect_both(a, b);
    post_send(a, 1, IBV_WR_RDMA_WRITE, 8);
    COMPLETES(a, 1, IBV_WC_SUCCESS);
    CHECK(memcmp(a->buffer, b->buffer, 8), ==, 0);

    move_to(a, IBV_QPS_RESET);
    move_to(a, IBV_QPS_INIT);
    a->attr.qp_state = IBV_QPS_RTR;
    a->attr.dest_qp_num = 1;
    CHECK(ibv_modify_qp(a->qp, &a->attr, mask_for(a->qp, IBV_QPS_RTR)), ==, EINVAL);
}

/* More than one of the layer's own CQs has room for. */
SCENARIO(rc_serves_a_hundred_qps)
{
    enum { COUNT = 100 };
    struct endpoint *first = new_loop();

    for (int i = 0; i < COUNT; i++) {
        struct endpoint *end = new_loop(.pd = first->pd, .cq = first->cq, .size = 4096);
        post_send(end, i, IBV_WR_RDMA_WRITE, 8);
    }
    for (int i = 0; i < COUNT; i++)
        CHECK(next_completion(first).status, ==, IBV_WC_SUCCESS);
}
