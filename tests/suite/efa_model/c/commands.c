/*
 * Gives the driver commands that no provider would, and prints each errno and then the rise in
 * the driver's counters. The real efa.ko and the model must print the same.
 */
#include "../scenarios/model.h"

#include <rdma/efa-abi.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>

static long page;

/* The driver's input as Linux 7.3 has it, with room after it for bytes that no driver knows. */
struct qp_input {
    uint32_t comp_mask, rq_ring_size, sq_ring_size, driver_qp_type;
    uint16_t flags;
    uint8_t sl, reserved[5], tail[8];
};

struct cq_input {
    uint32_t comp_mask, entry_size;
    uint16_t sub_cqs;
    uint8_t flags, reserved[5], tail[8];
};

struct qp_request {
    struct ib_uverbs_create_qp core;
    struct qp_input input;
    size_t input_size;
    struct {
        struct ib_uverbs_create_qp_resp core;
        struct efa_ibv_create_qp_resp efa;
    } reply;
};

struct cq_request {
    uint32_t entries, flags;
    struct cq_input input;
    uint16_t input_size;
};

static void report(const char *what, int error)
{
    printf("%s: %s\n", what, strerror(error));
}

/* A command by write(). Its body starts with room for the address of its reply. */
static int command(int fd, uint32_t code, const void *body, size_t size, void *reply, size_t room)
{
    struct {
        struct ib_uverbs_cmd_hdr header;
        uint64_t body[16];
    } message = {.header = {code, (sizeof(message.header) + size) / 4, room / 4}};
    memcpy(message.body, body, size);
    message.body[0] = (uintptr_t)reply;
    return write(fd, &message, sizeof(message.header) + size) < 0 ? errno : 0;
}

static struct qp_request valid_qp(void)
{
    return (struct qp_request){
        .core = {.pd_handle = a->pd->handle,
                 .send_cq_handle = a->cq->handle,
                 .recv_cq_handle = a->cq->handle,
                 .max_send_wr = 128,
                 .max_recv_wr = 16,
                 .qp_type = IBV_QPT_DRIVER},
        .input = {.rq_ring_size = 16 * 16, .sq_ring_size = 128 * 64},
        .input_size = sizeof(struct qp_input),
    };
}

static int create_raw_qp(struct qp_request *request)
{
    return command(a->context->cmd_fd, IB_USER_VERBS_CMD_CREATE_QP, request,
                   sizeof(request->core) + request->input_size, &request->reply,
                   sizeof(request->reply));
}

static int create_raw_cq(struct cq_request *request)
{
    uint32_t granted;
    struct efa_ibv_create_cq_resp reply;
    const struct ib_uverbs_attr attrs[] = {
        {.attr_id = UVERBS_ATTR_CREATE_CQ_HANDLE},
        {.attr_id = UVERBS_ATTR_CREATE_CQ_CQE, .len = 4, .data = request->entries},
        {.attr_id = UVERBS_ATTR_CREATE_CQ_USER_HANDLE, .len = 8},
        {.attr_id = UVERBS_ATTR_CREATE_CQ_COMP_VECTOR, .len = 4},
        {.attr_id = UVERBS_ATTR_CREATE_CQ_FLAGS, .len = 4, .data = request->flags},
        {.attr_id = UVERBS_ATTR_CREATE_CQ_RESP_CQE, .len = 4, .data = (uintptr_t)&granted},
        {.attr_id = UVERBS_ATTR_UHW_IN,
         .len = request->input_size,
         .data = (uintptr_t)&request->input},
        {.attr_id = UVERBS_ATTR_UHW_OUT, .len = sizeof(reply), .data = (uintptr_t)&reply},
    };
    struct ib_uverbs_ioctl_hdr header = {.length = sizeof(header) + sizeof(attrs),
                                         .object_id = UVERBS_OBJECT_CQ,
                                         .method_id = UVERBS_METHOD_CQ_CREATE,
                                         .num_attrs = LENGTH(attrs),
                                         .driver_id = RDMA_DRIVER_EFA};
    _Alignas(8) uint8_t message[sizeof(header) + sizeof(attrs)];
    memcpy(message, &header, sizeof(header));
    memcpy(message + sizeof(header), attrs, sizeof(attrs));
    return ioctl(a->context->cmd_fd, RDMA_VERBS_IOCTL, message) < 0 ? errno : 0;
}

/* Each spoils a valid request `r` in one way. */
#define QP(change)                                                                                 \
    ({                                                                                             \
        struct qp_request r = valid_qp();                                                          \
        change;                                                                                    \
        report("QP with " #change, create_raw_qp(&r));                                             \
    })
#define CQ(change)                                                                                 \
    ({                                                                                             \
        struct cq_request r = {16, 0, {.entry_size = 32, .sub_cqs = 1}, sizeof(r.input)};          \
        change;                                                                                    \
        report("CQ with " #change, create_raw_cq(&r));                                             \
    })

static void queues(void)
{
    QP(r.input_size = 16);
    QP(r.input_size = 8);
    QP(r.input.comp_mask = 1);
    QP(r.input.tail[0] = 1);
    QP(r.input.reserved[0] = 1);
    QP(r.input.sl = 1);
    QP(r.input.flags = 1);
    QP(r.input.flags = 2);
    QP(r.input.flags = 4);
    QP(r.input.driver_qp_type = 1);
    QP(r.input.sq_ring_size = 1 << 19);
    QP(r.input.sq_ring_size = 128 * 96);
    QP((r.input.rq_ring_size = 0, r.core.max_recv_wr = 0));
    QP(r.core.qp_type = IBV_QPT_RC);
    QP(r.core.max_send_wr = 8192);
    QP(r.core.max_recv_wr = 65536);
    QP(r.core.max_send_sge = 3);
    QP(r.core.max_recv_sge = 4);
    QP(r.core.max_inline_data = 80);
    QP(r.core.max_inline_data = 81);
    QP((r.core.max_send_sge = 3, r.input.flags = 4));
    CQ(r.input_size = 10);
    CQ(r.input_size = 9);
    CQ(r.entries = 0);
    CQ(r.entries = 17);
    CQ(r.entries = 65536);
    CQ(r.flags = 1);
    CQ(r.input.comp_mask = 1);
    CQ(r.input.tail[0] = 1);
    CQ(r.input.reserved[0] = 1);
    CQ(r.input.flags = 0x80);
    CQ(r.input.entry_size = 16);
    CQ(r.input.entry_size = 24);
    CQ((r.input.entry_size = 16, r.input.flags = EFA_CREATE_CQ_WITH_SGID));
    CQ(r.input.sub_cqs = 2);
}

static void map(const char *what, uint64_t key, long pages, int flags)
{
    void *address = mmap(NULL, pages * page, PROT_WRITE, flags, a->context->cmd_fd, key);
    report(what, address == MAP_FAILED ? errno : munmap(address, pages * page));
}

static void mappings(void)
{
    struct qp_request request = valid_qp();
    request.core.max_send_wr = 2 * page / 64;
    request.input.sq_ring_size = 2 * page;
    CHECK(create_raw_qp(&request), ==, 0);
    uint64_t key = request.reply.efa.llq_desc_mmap_key;
    map("mmap of a ring", key, 2, MAP_SHARED);
    map("mmap of it again", key, 2, MAP_SHARED);
    map("mmap too short", key, 1, MAP_SHARED);
    map("mmap too long", key, 3, MAP_SHARED);
    map("mmap of an inner page", key + page, 1, MAP_SHARED);
    map("mmap that is private", key, 2, MAP_PRIVATE);
    map("mmap of an unknown key", 1L << 40, 1, MAP_SHARED);
    map("mmap of an unaligned key", key + 1, 2, MAP_SHARED);
    map("mmap of nothing", key, 0, MAP_SHARED);
    struct ib_uverbs_destroy_qp destroy = {.qp_handle = request.reply.core.qp_handle};
    uint32_t events;
    CHECK(command(a->context->cmd_fd, IB_USER_VERBS_CMD_DESTROY_QP, &destroy, sizeof(destroy),
                  &events, sizeof(events)),
          ==, 0);
    map("mmap of a destroyed ring", key, 2, MAP_SHARED);
}

#define MODIFY(mask, ...)                                                                          \
    report("modify " #mask " " #__VA_ARGS__,                                                       \
           ibv_modify_qp(a->qp, &(struct ibv_qp_attr){__VA_ARGS__}, IBV_QP_STATE | (mask)))

static void transitions(bool datagram)
{
    enum { BINDING = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY };
    a->options.type = datagram ? IBV_QPT_UD : SRD;
    a->options.send_ops = datagram ? IBV_QP_EX_WITH_SEND : SENDS_AND_READS;
    add_qp(a);
    MODIFY(0, .qp_state = IBV_QPS_ERR);
    MODIFY(IBV_QP_PORT, .qp_state = IBV_QPS_INIT, .port_num = 1);
    MODIFY(BINDING | IBV_QP_ACCESS_FLAGS, .qp_state = IBV_QPS_INIT, .port_num = 1);
    MODIFY(BINDING, .qp_state = IBV_QPS_INIT, .port_num = 2);
    MODIFY(BINDING, .qp_state = IBV_QPS_INIT, .port_num = 1, .pkey_index = 1);
    MODIFY(BINDING, .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = 7);
    MODIFY(IBV_QP_SQ_PSN, .qp_state = IBV_QPS_RTS);
    MODIFY(0, .qp_state = IBV_QPS_RTR);
    MODIFY(IBV_QP_SQ_PSN | IBV_QP_RNR_RETRY, .qp_state = IBV_QPS_RTS, .rnr_retry = 3);
    MODIFY(IBV_QP_SQ_PSN, .qp_state = IBV_QPS_RTS, .sq_psn = 5);
    MODIFY(IBV_QP_EN_SQD_ASYNC_NOTIFY, .qp_state = IBV_QPS_SQD);
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;
    report("query of the MTU", ibv_query_qp(a->qp, &attr, IBV_QP_PATH_MTU, &init));
    CHECK(ibv_query_qp(a->qp, &attr, IBV_QP_STATE, &init), ==, 0);
    printf("state %d, current %d, qkey %u, psn %u, retry %u, port %u, depth %u, signal all %d\n",
           attr.qp_state, attr.cur_qp_state, attr.qkey, attr.sq_psn, attr.rnr_retry, attr.port_num,
           attr.cap.max_send_wr, init.sq_sig_all);
}

#define REGION(address, length, access)                                                            \
    report("region " #address " " #length " " #access,                                             \
           ibv_reg_mr_iova2(a->pd, address, length, (uintptr_t)(address), access) ? 0 : errno)

static void regions_and_handles(void)
{
    REGION(a->buffer, 8, IBV_ACCESS_RELAXED_ORDERING);
    REGION((uint8_t *)aligned_alloc(page, page) + 1, 0, 0);
    REGION(aligned_alloc(page, page), 0, 0);
    REGION((void *)4096, 8, 0);
    REGION(a->buffer, 8, IBV_ACCESS_REMOTE_WRITE);
    REGION(a->buffer, 8, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
    REGION(a->buffer, 8, IBV_ACCESS_MW_BIND);
    REGION(a->buffer, 8, IBV_ACCESS_ON_DEMAND);
    struct ibv_ah *first = ibv_create_ah(a->pd, &a->address),
                  *second = ibv_create_ah(a->pd, &a->address);
    CHECK(first && second && ibv_destroy_ah(first) == 0 && ibv_destroy_ah(second) == 0);
    report("AH without a GRH",
           ibv_create_ah(a->pd, &(struct ibv_ah_attr){.port_num = 1}) ? 0 : errno);
    uint64_t unknown_input[] = {0, 1}, reply[2];
    report("PD with unknown input",
           command(a->context->cmd_fd, IB_USER_VERBS_CMD_ALLOC_PD, unknown_input,
                   sizeof(unknown_input), reply, sizeof(reply)));
    report("freeing a PD in use", ibv_dealloc_pd(a->pd));
    report("resizing a CQ", ibv_resize_cq(a->cq, 16));
}

static void context_without_handshake(void)
{
    uint64_t body[2] = {0}, reply[4];
    int fd = open("/dev/infiniband/uverbs0", O_RDWR);
    CHECK(fd >= 0);
    report("context for a provider that obeys no limit",
           command(fd, IB_USER_VERBS_CMD_GET_CONTEXT, body, sizeof(body), reply, sizeof(reply)));
    close(fd);
}

int main(void)
{
    static const char *const counters[] = {
        "hw_counters/submitted_cmds", "hw_counters/completed_cmds", "hw_counters/cmds_err",
        "hw_counters/alloc_pd_err",   "hw_counters/create_qp_err",  "hw_counters/create_cq_err",
        "hw_counters/reg_mr_err",     "hw_counters/create_ah_err",  "hw_counters/mmap_err",
    };
    const char *contexts = "hw_counters/alloc_ucontext_err";
    long long before[LENGTH(counters)];
    page = sysconf(_SC_PAGESIZE);
    a = add_cq(new_domain());

    /* Counters lag. Once a refused context shows in them, so does all that came before it. */
    for (int pass = 0; pass < 2; pass++) {
        if (pass == 1) {
            queues();
            mappings();
            transitions(false);
            transitions(true);
            regions_and_handles();
        }
        for (int twice = 0; twice < 2; twice++) {
            long long refused = read_counter(a, contexts) + 1;
            context_without_handshake();
            CHECK(EVENTUALLY(read_counter(a, contexts) == refused));
        }
        for (size_t i = 0; i < LENGTH(counters); i++) {
            long long value = read_counter(a, counters[i]);
            if (pass == 1)
                printf("%s: +%lld\n", counters[i], value - before[i]);
            before[i] = value;
        }
    }
    return 0;
}
