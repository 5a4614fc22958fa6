#include "endpoint.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

void check(long long actual, long long expected, const char *what, const char *file, int line)
{
    if (actual == expected)
        return;
    fprintf(stderr, "%s:%d: %s is %lld, not %lld (errno %d)\n", file, line, what, actual, expected,
            errno);
    exit(1);
}

int run_scenario(int argc, char **argv, const struct scenario *scenarios, size_t count)
{
    for (size_t i = 0; argc == 2 && i < count; i++) {
        if (strcmp(argv[1], scenarios[i].name) == 0) {
            scenarios[i].run();
            return 0;
        }
    }
    fprintf(stderr, "usage: %s SCENARIO\n", argv[0]);
    return 2;
}

struct ibv_context *open_device(bool last)
{
    int count = 0;
    struct ibv_device **devices = ibv_get_device_list(&count);
    CHECK(count > 0);
    struct ibv_context *context = ibv_open_device(devices[last ? count - 1 : 0]);
    CHECK(context);
    ibv_free_device_list(devices);
    return context;
}

struct endpoint open_endpoint(bool last, struct options options)
{
    struct endpoint self = {.options = options, .context = open_device(last)};
    EQUAL(ibv_query_gid(self.context, 1, 0, &self.gid), 0);
    CHECK(self.pd = ibv_alloc_pd(self.context));
    CHECK(self.buffer = calloc(1, BUFFER_SIZE));
    unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | options.more_access;
    CHECK(self.mr = ibv_reg_mr(self.pd, self.buffer, BUFFER_SIZE, access));
    if (options.has_channel)
        CHECK(self.channel = ibv_create_comp_channel(self.context));
    struct ibv_cq_init_attr_ex attr = {
        .cqe = 2 * DEPTH, .channel = self.channel, .wc_flags = IBV_WC_STANDARD_FLAGS};
    struct efadv_cq_init_attr efa = {.wc_flags = options.efa_wc_flags};
    CHECK(self.cq_ex = efadv_create_cq(self.context, &attr, &efa, sizeof(efa)));
    self.cq = ibv_cq_ex_to_cq(self.cq_ex);
    return self;
}

void create_qp(struct endpoint *self, struct efadv_qp_init_attr *efa, uint32_t efa_size)
{
    struct ibv_qp_init_attr_ex attr = {
        .send_cq = self->cq,
        .recv_cq = self->cq,
        .cap = {DEPTH, DEPTH, 2, 1, self->options.max_inline},
        .qp_type = self->options.datagram ? IBV_QPT_UD : IBV_QPT_DRIVER,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = self->pd,
        .send_ops_flags = IBV_QP_EX_WITH_SEND | self->options.more_send_ops,
    };
    struct efadv_qp_init_attr plain = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
    if (self->options.datagram) {
        self->qp = ibv_create_qp_ex(self->context, &attr);
    } else {
        attr.send_ops_flags |= IBV_QP_EX_WITH_RDMA_READ;
        self->qp = efadv_create_qp_ex(self->context, &attr, efa ? efa : &plain,
                                      efa ? efa_size : sizeof(plain));
    }
    CHECK(self->qp);
    self->qp_ex = ibv_qp_to_qp_ex(self->qp);
}

void set_state(struct endpoint *self, enum ibv_qp_state state)
{
    struct ibv_qp_attr attr = {.qp_state = state};
    EQUAL(ibv_modify_qp(self->qp, &attr, IBV_QP_STATE), 0);
}

void start_qp(struct endpoint *self)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY};
    int binding = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
    EQUAL(ibv_modify_qp(self->qp, &attr, IBV_QP_STATE | binding), 0);
    set_state(self, IBV_QPS_RTR);
    attr = (struct ibv_qp_attr){.qp_state = IBV_QPS_RTS, .rnr_retry = self->options.rnr_retry};
    int retry = self->options.limits_rnr_retry ? IBV_QP_RNR_RETRY : 0;
    EQUAL(ibv_modify_qp(self->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | retry), 0);
}

struct ibv_ah *create_ah(struct endpoint *self, union ibv_gid gid)
{
    struct ibv_ah_attr attr = {.grh.dgid = gid, .is_global = 1, .port_num = 1};
    return ibv_create_ah(self->pd, &attr);
}

void aim(struct endpoint *self, const struct endpoint *peer)
{
    CHECK(self->ah = create_ah(self, peer->gid));
    self->peer_qpn = peer->qp->qp_num;
}

void open_pair(struct endpoint *a, struct endpoint *b, struct options options)
{
    struct endpoint *ends[] = {a, b};
    for (size_t i = 0; i < COUNT(ends); i++) {
        *ends[i] = open_endpoint(i, options);
        create_qp(ends[i], NULL, 0);
        start_qp(ends[i]);
    }
    aim(a, b);
}

void post_receive(struct endpoint *self, uint64_t id, uint32_t offset, uint32_t length)
{
    struct ibv_sge sge = {(uintptr_t)(self->buffer + offset), length, self->mr->lkey};
    struct ibv_recv_wr request = {.wr_id = id, .sg_list = &sge, .num_sge = 1}, *bad;
    EQUAL(ibv_post_recv(self->qp, &request, &bad), 0);
}

struct ibv_qp_ex *begin(struct endpoint *self, uint64_t id)
{
    ibv_wr_start(self->qp_ex);
    self->qp_ex->wr_id = id;
    self->qp_ex->wr_flags = IBV_SEND_SIGNALED;
    return self->qp_ex;
}

void finish(struct endpoint *self)
{
    ibv_wr_set_ud_addr(self->qp_ex, self->ah, self->peer_qpn, QKEY);
    EQUAL(ibv_wr_complete(self->qp_ex), 0);
}

void post_send(struct endpoint *self, uint64_t id, uint32_t length)
{
    ibv_wr_send(begin(self, id));
    ibv_wr_set_sge(self->qp_ex, self->mr->lkey, (uintptr_t)self->buffer, length);
    finish(self);
}

void post_read(struct endpoint *self, uint64_t id, uint32_t rkey, const void *from, uint32_t length)
{
    ibv_wr_rdma_read(begin(self, id), rkey, (uintptr_t)from);
    ibv_wr_set_sge(self->qp_ex, self->mr->lkey, (uintptr_t)self->buffer, length);
    finish(self);
}

struct ibv_wc next_completion(struct endpoint *self)
{
    struct ibv_wc completion;
    int found;
    for (time_t end = time(NULL) + 30; !(found = ibv_poll_cq(self->cq, 1, &completion));)
        CHECK(sched_yield() == 0 && time(NULL) < end);
    EQUAL(found, 1);
    return completion;
}

struct ibv_wc completes(struct endpoint *self, uint64_t id, uint32_t status, const char *file,
                        int line)
{
    struct ibv_wc completion = next_completion(self);
    check(completion.wr_id, id, "wr_id", file, line);
    check(completion.vendor_err, status, "vendor_err", file, line);
    check(completion.status == IBV_WC_SUCCESS, status == 0, "success", file, line);
    return completion;
}

bool stays_quiet(struct endpoint *self)
{
    struct ibv_wc completion;
    usleep(50000);
    return ibv_poll_cq(self->cq, 1, &completion) == 0;
}

void fill(uint8_t *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        bytes[i] = 1 + i % 251;
}

long long read_counter(struct ibv_context *context, const char *path)
{
    char name[512];
    long long value = -1;
    snprintf(name, sizeof(name), "%s/%s", context->device->ibdev_path, path);
    FILE *file = fopen(name, "r");
    CHECK(file);
    EQUAL(fscanf(file, "%lld", &value), 1);
    fclose(file);
    return value;
}

long long await_counter(struct ibv_context *context, const char *path, long long expected)
{
    for (time_t end = time(NULL) + 10; read_counter(context, path) != expected && time(NULL) < end;)
        usleep(5000);
    return read_counter(context, path);
}
