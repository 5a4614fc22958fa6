/* What EFA has gained in later releases of rdma-core. */
#define SCENARIO_DEFAULTS .devices = "efa", .release = "newest", .options = "--devices 2"
#include "model.h"

#include <linux/udmabuf.h>

#define EVERY_OP (SENDS_AND_READS | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM)
#define WRITER(...) OPTIONS(.send_ops = EVERY_OP, __VA_ARGS__)

static struct efadv_qp_init_attr unsolicited = {.flags = EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV};

SCENARIO(write_with_immediate)
{
    open_pair(.send_ops = EVERY_OP);
    post_receive(b, 1, 0);
    post_send(a, 2, IBV_WR_RDMA_WRITE_WITH_IMM, BYTES - 1);
    struct ibv_wc arrival = ENDS(b, 1, 0);
    CHECK(arrival.opcode, ==, IBV_WC_RECV_RDMA_WITH_IMM);
    CHECK(arrival.byte_len, ==, BYTES - 1);
    CHECK(arrival.imm_data, ==, htonl(0xabcd0002));
    CHECK(memcmp(a->buffer, b->buffer, BYTES - 1), ==, 0);
    CHECK(b->buffer[BYTES - 1], ==, pattern(b, BYTES - 1));
    CHECK(ENDS(a, 2, 0).opcode, ==, IBV_WC_RDMA_WRITE);
}

SCENARIO(unsolicited_write)
{
    open_pair(.send_ops = EVERY_OP, .efa = &unsolicited);
    post_receive(b, 1, 8);
    post_send(a, 2, IBV_WR_RDMA_WRITE_WITH_IMM, 8);
    CHECK(ENDS(b, 0, 0).opcode, ==, IBV_WC_RECV_RDMA_WITH_IMM);
    post_send(a, 3, IBV_WR_SEND, 8);
    ENDS(b, 1, 0);
}

SCENARIO(peer_lacks_feature)
{
    open_unlike(WRITER(.efa = &unsolicited), WRITER());
    post_send(a, 1, IBV_WR_RDMA_WRITE_WITH_IMM, 8);
    CHECK(ENDS(a, 1, 18).status, ==, IBV_WC_REM_INV_REQ_ERR);
}

SCENARIO(source_gid)
{
    struct ibv_cq_init_attr_ex init = {.cqe = DEPTH, .wc_flags = IBV_WC_STANDARD_FLAGS};
    struct efadv_cq_init_attr efa = {.wc_flags = EFADV_WC_EX_WITH_SGID};

    b = new_domain(.name = "b", .last_device = true);
    b->cq =
        ibv_cq_ex_to_cq(b->cq_ex = CHECK(efadv_create_cq(b->context, &init, &efa, sizeof(efa))));
    bring_up(add_qp(b));
    a = connect_to(new_endpoint(), b);
    for (int known = 0; known < 2; known++) {
        post_receive(b, 1, 8);
        post_send(a, 2, IBV_WR_SEND, 8);
        ENDS(a, 2, 0);
        struct ibv_poll_cq_attr attr = {0};
        union ibv_gid gid = {0};
        CHECK(ibv_start_poll(b->cq_ex, &attr), ==, 0);
        CHECK(efadv_wc_read_sgid(efadv_cq_from_ibv_cq_ex(b->cq_ex), &gid), ==, known ? -ENOENT : 0);
        CHECK(ibv_wc_read_slid(b->cq_ex) != 0xffff, ==, known);
        ibv_end_poll(b->cq_ex);
        CHECK(known || memcmp(&gid, &a->address.grh.dgid, sizeof(gid)) == 0);
        aim(b, a);
    }
}

SCENARIO(wide_inline, .kernel = "7.3")
{
    enum { WIDE = 80 };
    struct efadv_qp_init_attr efa = {.flags = EFADV_QP_FLAGS_INLINE_WRITE};

    open_unlike(WRITER(.max_inline = WIDE, .efa = &efa), WRITER(.max_inline = WIDE));
    /* Enough to go round the send ring twice. */
    for (int i = 0; i < DEPTH + 1; i++) {
        memset(b->buffer, 0, 2 * WIDE);
        post_receive(b, i, WIDE);
        request(a, 1, IBV_WR_SEND, WIDE)->send_flags |= IBV_SEND_INLINE;
        post(a, a->sends);
        ENDS(a, 1, 0);
        ENDS(b, i, 0);
        request(a, 2, IBV_WR_RDMA_WRITE, WIDE)->send_flags |= IBV_SEND_INLINE;
        a->sends->wr.rdma.remote_addr += WIDE;
        post(a, a->sends);
        ENDS(a, 2, 0);
        CHECK(memcmp(b->buffer, a->buffer, WIDE), ==, 0);
        CHECK(memcmp(b->buffer + WIDE, a->buffer, WIDE), ==, 0);
    }
}

SCENARIO(long_request_id, .kernel = "7.3")
{
    open_pair(.send_ops = EVERY_OP);
    struct efadv_wq_attr send = {0}, receive = {0};
    CHECK(efadv_query_qp_wqs(a->qp, &send, &receive, sizeof(send)), ==, 0);
    CHECK(send.caps, ==, EFADV_WQ_CAPS_64_BIT_REQ_ID);
    post_read(0x0123456789abcdef, b->mr->rkey, b->buffer, 8);
    ENDS(a, 0x0123456789abcdef, 0);
}

static struct ibv_comp_cntr *attach_counter(struct endpoint *self, uint32_t operations)
{
    struct ibv_comp_cntr_init_attr init = {.type = IBV_COMP_CNTR_TYPE_WRS};
    struct ibv_qp_attach_comp_cntr_attr attach = {.op_mask = operations};
    struct ibv_comp_cntr *counter = CHECK(ibv_create_comp_cntr(self->context, &init));
    CHECK(ibv_qp_attach_comp_cntr(self->qp, counter, &attach), ==, 0);
    CHECK(ibv_qp_attach_comp_cntr(self->qp, counter, &attach), ==, EBUSY);
    return counter;
}

/* Successes in the hundreds, errors in the units. */
static uint64_t tally(struct ibv_comp_cntr *counter)
{
    uint64_t successes, errors;
    CHECK(ibv_read_comp_cntr(counter, &successes), ==, 0);
    CHECK(ibv_read_err_comp_cntr(counter, &errors), ==, 0);
    return 100 * successes + errors;
}

SCENARIO(completion_counters, .kernel = "7.3")
{
    new_pair(.send_ops = EVERY_OP);
    struct ibv_comp_cntr *reads = attach_counter(a, IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_READ);
    struct ibv_comp_cntr *served = attach_counter(b, IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_READ |
                                                         IBV_QP_ATTACH_COMP_CNTR_OP_RECV);
    connect_both(a, b);
    post_receive(b, 0, 8);
    post_send(a, 0, IBV_WR_SEND, 8);
    ENDS(a, 0, 0);
    for (int i = 0; i < 3; i++) {
        post_read(i, b->mr->rkey ^ (i == 2), b->buffer, 8);
        ENDS(a, i, i == 2 ? 7 : 0);
    }
    CHECK(tally(reads), ==, 201);
    CHECK(tally(served), ==, 300);
    CHECK(ibv_set_comp_cntr(reads, 7), ==, 0);
    CHECK(ibv_inc_err_comp_cntr(reads, 4), ==, 0);
    CHECK(tally(reads), ==, 705);

    struct ibv_qp_attach_comp_cntr_attr late = {.op_mask = IBV_QP_ATTACH_COMP_CNTR_OP_SEND};
    CHECK(ibv_qp_attach_comp_cntr(a->qp, reads, &late), ==, EINVAL);
    CHECK(ibv_destroy_comp_cntr(reads), ==, EBUSY);
    CHECK(ibv_destroy_qp(a->qp), ==, 0);
    CHECK(ibv_destroy_comp_cntr(reads), ==, 0);
}

/* One page as a dmabuf. The simulator takes any file that can be mapped; a kernel needs udmabuf. */
static int create_dmabuf(uint8_t **bytes)
{
    long size = sysconf(_SC_PAGESIZE);
    int memory = memory_file(size, bytes);
    CHECK(fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK), ==, 0);
    if (getenv("FERRULE_FABRIC"))
        return memory;
    struct udmabuf_create request = {.memfd = memory, .size = size};
    int dmabuf = ioctl(open("/dev/udmabuf", O_RDWR), UDMABUF_CREATE, &request);
    CHECK(dmabuf >= 0);
    return dmabuf;
}

SCENARIO(dmabuf_region)
{
    enum { IOVA = 0x70000010 };
    uint8_t *bytes;
    open_pair(.send_ops = EVERY_OP);
    int dmabuf = create_dmabuf(&bytes);
    struct ibv_mr *mr =
        CHECK(ibv_reg_dmabuf_mr(b->pd, 0x10, 100, IOVA, dmabuf, IBV_ACCESS_REMOTE_READ));
    close(dmabuf);
    memcpy(bytes, b->buffer, 200);
    post_read(1, mr->rkey, (void *)(IOVA + 1), 99);
    ENDS(a, 1, 0);
    CHECK(memcmp(a->buffer, bytes + 0x11, 99), ==, 0);
}

SCENARIO(cq_in_dmabuf, .kernel = "7.3")
{
    uint8_t *bytes;
    struct ibv_cq_init_attr_ex attr = {.cqe = 16};
    struct efadv_cq_init_attr efa = {.flags = EFADV_CQ_INIT_FLAGS_EXT_MEM_DMABUF};
    efa.ext_mem_dmabuf.fd = create_dmabuf(&bytes);
    efa.ext_mem_dmabuf.buffer = bytes;
    efa.ext_mem_dmabuf.length = sysconf(_SC_PAGESIZE);
    a = new_domain(.send_ops = EVERY_OP);
    struct ibv_cq_ex *cq = CHECK(efadv_create_cq(a->context, &attr, &efa, sizeof(efa)));
    attr.cqe = 32768;
    CHECK(ERRNO(efadv_create_cq(a->context, &attr, &efa, sizeof(efa))), ==, EINVAL);
    a->cq = ibv_cq_ex_to_cq(cq);
    b = new_endpoint(.name = "b", .last_device = true, .send_ops = EVERY_OP);
    connect_both(add_qp(a), b);
    for (int i = 0; i < 40; i++) {
        post_read(i, b->mr->rkey, b->buffer, 8);
        ENDS(a, i, 0);
    }
}

/* Prints what the device says of itself. */
SCENARIO(describe, .manual = "yes")
{
    struct ibv_context *context = CHECK(ibv_open_device(find_device(false)));
    struct ibv_device_attr device;
    struct efadv_device_attr efa;
    struct efadv_mr_attr region = {0};
    struct ibv_comp_cntr_caps counters = {0};
    uint64_t speed = 0;
    CHECK(ibv_query_device(context, &device), ==, 0);
    CHECK(efadv_query_device(context, &efa, sizeof(efa)), ==, 0);
    CHECK(efadv_query_mr(ibv_reg_mr(ibv_alloc_pd(context), &speed, 8, 0), &region, sizeof(region)),
          ==, 0);
    int speed_error = ibv_query_port_speed(context, 1, &speed);
    int counters_error = ibv_query_comp_cntr_caps(context, &counters);
    printf("id %x caps %#x inline %u speed %lu (%d) counters %u (%d) interconnects %#x\n",
           device.vendor_part_id, efa.device_caps, efa.inline_buf_size_ex, speed, speed_error,
           counters.max_counters, counters_error, region.ic_id_validity);
}

static void *watch_block(void *block)
{
    for (const volatile uint64_t *words = block;;) {
        const uint64_t last = __atomic_load_n(&words[15], __ATOMIC_ACQUIRE);
        CHECK(words[0], >=, last);
    }
}

SCENARIO(a_block_that_is_promised_in_order_ends_last, .kernel = "none")
{
    enum { MESSAGE = 1000, WATCHED = 32, SOURCE = 512 };
    a = new_loop(.send_ops = SENDS_AND_READS);
    uint64_t *words = memset(a->buffer, 0, BUFFER_BYTES);

    CHECK(ibv_query_qp_data_in_order(a->qp, IBV_WR_RDMA_READ,
                                     IBV_QUERY_QP_DATA_IN_ORDER_RETURN_CAPS));
    CHECK(pthread_create(&(pthread_t){0}, NULL, watch_block, words + WATCHED), ==, 0);
    for (uint64_t round = 1; round <= 1000; round++) {
        words[SOURCE + WATCHED] = words[SOURCE + WATCHED + 15] = round;
        struct ibv_send_wr *wr = request(a, 1, IBV_WR_RDMA_READ, MESSAGE);
        wr->wr.rdma.remote_addr += SOURCE * sizeof(*words);
        post(a, wr);
        COMPLETES(a, 1, IBV_WC_SUCCESS);
        CHECK(memcmp(words, words + SOURCE, MESSAGE), ==, 0);
    }
}
