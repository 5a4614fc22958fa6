/* What EFA has gained since rdma-core 44. Needs release 65. */
#define _GNU_SOURCE
#include "endpoint.h"

#include <fcntl.h>
#include <linux/udmabuf.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

static struct endpoint a, b;

static const struct options WRITER = {
    .more_send_ops = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
    .more_access = IBV_ACCESS_REMOTE_WRITE,
};

static void open_with_flags(struct endpoint *self, struct options options, uint16_t flags)
{
    struct efadv_qp_init_attr efa = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD, .flags = flags};
    *self = open_endpoint(self == &b, options);
    create_qp(self, &efa, sizeof(efa));
}

static void start_both(void)
{
    start_qp(&a);
    start_qp(&b);
    aim(&a, &b);
    aim(&b, &a);
}

static void open_writers(struct options options, uint16_t a_flags, uint16_t b_flags)
{
    open_with_flags(&a, options, a_flags);
    open_with_flags(&b, options, b_flags);
    start_both();
}

static void post_write_imm(uint64_t id, uint32_t length)
{
    ibv_wr_rdma_write_imm(begin(&a, id), b.mr->rkey, (uintptr_t)b.buffer, 0x01020304);
    ibv_wr_set_sge(a.qp_ex, a.mr->lkey, (uintptr_t)a.buffer, length);
    finish(&a);
}

static void write_with_immediate(void)
{
    open_writers(WRITER, 0, 0);
    fill(a.buffer, BUFFER_SIZE);
    post_receive(&b, 1, 0, 0);
    post_write_imm(2, BUFFER_SIZE - 1);
    struct ibv_wc arrival = COMPLETES(&b, 1, 0);
    EQUAL(arrival.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
    EQUAL(arrival.byte_len, BUFFER_SIZE - 1);
    EQUAL(arrival.imm_data, 0x01020304);
    EQUAL(memcmp(a.buffer, b.buffer, BUFFER_SIZE - 1), 0);
    EQUAL(b.buffer[BUFFER_SIZE - 1], 0);
    EQUAL(COMPLETES(&a, 2, 0).opcode, IBV_WC_RDMA_WRITE);
}

static void unsolicited_write(void)
{
    uint16_t flag = EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV;
    open_writers(WRITER, flag, flag);
    post_receive(&b, 1, 0, 8);
    post_write_imm(2, 8);
    EQUAL(COMPLETES(&b, 0, 0).opcode, IBV_WC_RECV_RDMA_WITH_IMM);
    post_send(&a, 3, 8);
    COMPLETES(&b, 1, 0);
}

static void peer_lacks_feature(void)
{
    open_writers(WRITER, EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV, 0);
    post_write_imm(1, 8);
    EQUAL(COMPLETES(&a, 1, 18).status, IBV_WC_REM_INV_REQ_ERR);
}

static void wide_inline(void)
{
    struct options options = WRITER;
    uint8_t bytes[80];
    options.max_inline = sizeof(bytes);
    open_writers(options, EFADV_QP_FLAGS_INLINE_WRITE, 0);
    fill(bytes, sizeof(bytes));
    /* Enough to go round the send ring twice. */
    for (int i = 0; i < DEPTH + 1; i++) {
        memset(b.buffer, 0, 2 * sizeof(bytes));
        post_receive(&b, i, 0, sizeof(bytes));
        ibv_wr_send(begin(&a, 1));
        ibv_wr_set_inline_data(a.qp_ex, bytes, sizeof(bytes));
        finish(&a);
        COMPLETES(&a, 1, 0);
        COMPLETES(&b, i, 0);
        ibv_wr_rdma_write(begin(&a, 2), b.mr->rkey, (uintptr_t)(b.buffer + sizeof(bytes)));
        ibv_wr_set_inline_data(a.qp_ex, bytes, sizeof(bytes));
        finish(&a);
        COMPLETES(&a, 2, 0);
        EQUAL(memcmp(b.buffer, bytes, sizeof(bytes)), 0);
        EQUAL(memcmp(b.buffer + sizeof(bytes), bytes, sizeof(bytes)), 0);
    }
}

static void long_request_id(void)
{
    open_writers(WRITER, 0, 0);
    struct efadv_wq_attr send = {0}, receive = {0};
    EQUAL(efadv_query_qp_wqs(a.qp, &send, &receive, sizeof(send)), 0);
    EQUAL(send.caps, EFADV_WQ_CAPS_64_BIT_REQ_ID);
    post_read(&a, 0x0123456789abcdef, b.mr->rkey, b.buffer, 8);
    COMPLETES(&a, 0x0123456789abcdef, 0);
}

static struct ibv_comp_cntr *attach_counter(struct endpoint *self, uint32_t operations)
{
    struct ibv_comp_cntr_init_attr init = {.type = IBV_COMP_CNTR_TYPE_WRS};
    struct ibv_qp_attach_comp_cntr_attr attach = {.op_mask = operations};
    struct ibv_comp_cntr *counter = ibv_create_comp_cntr(self->context, &init);
    CHECK(counter);
    EQUAL(ibv_qp_attach_comp_cntr(self->qp, counter, &attach), 0);
    EQUAL(ibv_qp_attach_comp_cntr(self->qp, counter, &attach), EBUSY);
    return counter;
}

/* Successes in the hundreds, errors in the units. */
static uint64_t tally(struct ibv_comp_cntr *counter)
{
    uint64_t successes, errors;
    EQUAL(ibv_read_comp_cntr(counter, &successes), 0);
    EQUAL(ibv_read_err_comp_cntr(counter, &errors), 0);
    return 100 * successes + errors;
}

static void completion_counters(void)
{
    open_with_flags(&a, WRITER, 0);
    open_with_flags(&b, WRITER, 0);
    struct ibv_comp_cntr *reads = attach_counter(&a, IBV_QP_ATTACH_COMP_CNTR_OP_RDMA_READ);
    struct ibv_comp_cntr *served = attach_counter(&b, IBV_QP_ATTACH_COMP_CNTR_OP_REMOTE_RDMA_READ |
                                                          IBV_QP_ATTACH_COMP_CNTR_OP_RECV);
    start_both();
    post_receive(&b, 0, 0, 8);
    post_send(&a, 0, 8);
    COMPLETES(&a, 0, 0);
    for (int i = 0; i < 3; i++) {
        post_read(&a, i, b.mr->rkey ^ (i == 2), b.buffer, 8);
        COMPLETES(&a, i, i == 2 ? 7 : 0);
    }
    EQUAL(tally(reads), 201);
    EQUAL(tally(served), 300);
    EQUAL(ibv_set_comp_cntr(reads, 7), 0);
    EQUAL(ibv_inc_err_comp_cntr(reads, 4), 0);
    EQUAL(tally(reads), 705);

    struct ibv_qp_attach_comp_cntr_attr late = {.op_mask = IBV_QP_ATTACH_COMP_CNTR_OP_SEND};
    EQUAL(ibv_qp_attach_comp_cntr(a.qp, reads, &late), EINVAL);
    EQUAL(ibv_destroy_comp_cntr(reads), EBUSY);
    EQUAL(ibv_destroy_qp(a.qp), 0);
    EQUAL(ibv_destroy_comp_cntr(reads), 0);
}

/* One page as a dmabuf. The simulator takes any file that can be mapped; a kernel needs udmabuf. */
static int create_dmabuf(uint8_t **bytes)
{
    long size = sysconf(_SC_PAGESIZE);
    int memory = memfd_create("dmabuf", MFD_ALLOW_SEALING);
    CHECK(memory >= 0 && ftruncate(memory, size) == 0);
    EQUAL(fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK), 0);
    *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    CHECK(*bytes != MAP_FAILED);
    if (getenv("FERRULE_FABRIC"))
        return memory;
    struct udmabuf_create request = {.memfd = memory, .size = size};
    int dmabuf = ioctl(open("/dev/udmabuf", O_RDWR), UDMABUF_CREATE, &request);
    CHECK(dmabuf >= 0);
    return dmabuf;
}

static void dmabuf_region(void)
{
    enum { IOVA = 0x70000010 };
    uint8_t *bytes;
    open_writers(WRITER, 0, 0);
    int dmabuf = create_dmabuf(&bytes);
    struct ibv_mr *mr = ibv_reg_dmabuf_mr(b.pd, 0x10, 100, IOVA, dmabuf, IBV_ACCESS_REMOTE_READ);
    CHECK(mr);
    close(dmabuf);
    fill(bytes, 200);
    post_read(&a, 1, mr->rkey, (void *)(IOVA + 1), 99);
    COMPLETES(&a, 1, 0);
    EQUAL(memcmp(a.buffer, bytes + 0x11, 99), 0);
}

static void cq_in_dmabuf(void)
{
    uint8_t *bytes;
    struct ibv_cq_init_attr_ex attr = {.cqe = 16};
    struct efadv_cq_init_attr efa = {.flags = EFADV_CQ_INIT_FLAGS_EXT_MEM_DMABUF};
    efa.ext_mem_dmabuf.fd = create_dmabuf(&bytes);
    efa.ext_mem_dmabuf.buffer = bytes;
    efa.ext_mem_dmabuf.length = sysconf(_SC_PAGESIZE);
    a = open_endpoint(false, WRITER);
    struct ibv_cq_ex *cq = efadv_create_cq(a.context, &attr, &efa, sizeof(efa));
    CHECK(cq);
    attr.cqe = 32768;
    REFUSED(efadv_create_cq(a.context, &attr, &efa, sizeof(efa)), EINVAL);
    a.cq = ibv_cq_ex_to_cq(cq);
    create_qp(&a, NULL, 0);
    open_with_flags(&b, WRITER, 0);
    start_both();
    for (int i = 0; i < 40; i++) {
        post_read(&a, i, b.mr->rkey, b.buffer, 8);
        COMPLETES(&a, i, 0);
    }
}

/* Prints what the device says of itself. */
static void describe(void)
{
    struct ibv_context *context = open_device(false);
    struct ibv_device_attr device;
    struct efadv_device_attr efa;
    struct efadv_mr_attr region = {0};
    struct ibv_comp_cntr_caps counters = {0};
    uint64_t speed = 0;
    EQUAL(ibv_query_device(context, &device), 0);
    EQUAL(efadv_query_device(context, &efa, sizeof(efa)), 0);
    EQUAL(efadv_query_mr(ibv_reg_mr(ibv_alloc_pd(context), &speed, 8, 0), &region, sizeof(region)),
          0);
    int speed_error = ibv_query_port_speed(context, 1, &speed);
    int counters_error = ibv_query_comp_cntr_caps(context, &counters);
    printf("id %x caps %#x inline %u speed %lu (%d) counters %u (%d) interconnects %#x\n",
           device.vendor_part_id, efa.device_caps, efa.inline_buf_size_ex, speed, speed_error,
           counters.max_counters, counters_error, region.ic_id_validity);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        {"write_with_immediate", write_with_immediate},
        {"unsolicited_write", unsolicited_write},
        {"peer_lacks_feature", peer_lacks_feature},
        {"wide_inline", wide_inline},
        {"long_request_id", long_request_id},
        {"completion_counters", completion_counters},
        {"dmabuf_region", dmabuf_region},
        {"cq_in_dmabuf", cq_in_dmabuf},
        {"describe", describe},
    };
    return run_scenario(argc, argv, scenarios, COUNT(scenarios));
}
