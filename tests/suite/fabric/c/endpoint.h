/* An open device with a CQ and a registered page, and the checks that the scenarios are made of. */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) check(!!(condition), #condition, __FILE__, __LINE__)
#define FAILS(condition, error) CHECK((errno = 0, (condition)) && errno == (error))
#define EVERY_RIGHT (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)
#define BUFFER_LEN 4096
#define QKEY 0x11

static inline void check(int holds, const char *text, const char *file, int line)
{
    if (!holds) {
        fprintf(stderr, "%s:%d: %s does not hold (errno %d)\n", file, line, text, errno);
        _exit(1);
    }
}

struct endpoint {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_mr *mr;
    char *buffer;
};

static inline char *pages(size_t len)
{
    char *start = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED);
    return start;
}

static inline struct endpoint open_endpoint(void)
{
    struct endpoint end = {.buffer = pages(BUFFER_LEN)};
    struct ibv_device **devices = ibv_get_device_list(NULL);
    CHECK(devices && devices[0]);
    CHECK(end.context = ibv_open_device(devices[0]));
    CHECK(end.pd = ibv_alloc_pd(end.context));
    CHECK(end.cq = ibv_create_cq(end.context, 256, NULL, NULL, 0));
    CHECK(end.mr = ibv_reg_mr(end.pd, end.buffer, BUFFER_LEN, EVERY_RIGHT));
    ibv_free_device_list(devices);
    return end;
}

static inline struct ibv_qp *try_qp(struct ibv_pd *pd, struct ibv_cq *cq, enum ibv_qp_type type)
{
    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .qp_type = type, .sq_sig_all = 1, .cap = {16, 16, 1, 1, 0}};
    return ibv_create_qp(pd, &init);
}

static inline struct ibv_qp *new_qp(struct ibv_pd *pd, struct ibv_cq *cq, enum ibv_qp_type type)
{
    struct ibv_qp *qp = try_qp(pd, cq, type);
    CHECK(qp);
    return qp;
}

/* Connects an RC QP to another on the same device. */
static inline void connect_qp(struct ibv_qp *qp, uint32_t peer)
{
    struct ibv_port_attr port;
    CHECK(!ibv_query_port(qp->context, 1, &port));
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
                               .port_num = 1,
                               .qp_access_flags = EVERY_RIGHT,
                               .path_mtu = IBV_MTU_1024,
                               .dest_qp_num = peer,
                               .ah_attr = {.dlid = port.lid, .port_num = 1},
                               .max_dest_rd_atomic = 1,
                               .max_rd_atomic = 1,
                               .timeout = 8,
                               .retry_cnt = 1,
                               .rnr_retry = 7};
    CHECK(!ibv_modify_qp(qp, &attr,
                         IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    attr.qp_state = IBV_QPS_RTR;
    CHECK(!ibv_modify_qp(qp, &attr,
                         IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                             IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    attr.qp_state = IBV_QPS_RTS;
    CHECK(!ibv_modify_qp(qp, &attr,
                         IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                             IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

static inline enum ibv_wc_status next_status(struct ibv_cq *cq)
{
    struct ibv_wc wc;
    int polled;
    while (!(polled = ibv_poll_cq(cq, 1, &wc)))
        ;
    CHECK(polled == 1);
    return wc.status;
}

/* Reads or writes between the endpoint's buffer and a peer's memory. */
static inline enum ibv_wc_status rdma(const struct endpoint *end, struct ibv_qp *qp,
                                      enum ibv_wr_opcode opcode, uint64_t address, uint32_t rkey,
                                      uint32_t len)
{
    struct ibv_sge sge = {(uintptr_t)end->buffer, len, end->mr->lkey};
    struct ibv_send_wr *bad,
        wr = {.sg_list = &sge, .num_sge = 1, .opcode = opcode, .wr.rdma = {address, rkey}};
    CHECK(!ibv_post_send(qp, &wr, &bad));
    return next_status(qp->send_cq);
}

/* A UD QP that sends to itself, which every kind of device can do. */
struct echo {
    struct ibv_qp *qp;
    struct ibv_ah *ah;
};

static inline struct echo new_echo(struct ibv_pd *pd, struct ibv_cq *cq)
{
    struct echo echo = {.qp = new_qp(pd, cq, IBV_QPT_UD)};
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY};
    CHECK(!ibv_modify_qp(echo.qp, &attr,
                         IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
    attr.qp_state = IBV_QPS_RTR;
    CHECK(!ibv_modify_qp(echo.qp, &attr, IBV_QP_STATE));
    attr.qp_state = IBV_QPS_RTS;
    CHECK(!ibv_modify_qp(echo.qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));

    struct ibv_port_attr port;
    CHECK(!ibv_query_port(pd->context, 1, &port));
    struct ibv_ah_attr address = {.dlid = port.lid, .port_num = 1, .is_global = 1};
    CHECK(!ibv_query_gid(pd->context, 1, 0, &address.grh.dgid));
    CHECK(echo.ah = ibv_create_ah(pd, &address));
    return echo;
}

/* Sends the first word of the buffer, and checks that it arrives. */
static inline void bounce(const struct endpoint *end, struct echo echo, uint64_t word)
{
    const char *arrival = end->buffer + 1024;
    struct ibv_sge from = {(uintptr_t)end->buffer, sizeof word, end->mr->lkey};
    struct ibv_sge to = {(uintptr_t)arrival, 1024, end->mr->lkey};
    struct ibv_recv_wr *bad_recv, recv = {.sg_list = &to, .num_sge = 1};
    struct ibv_send_wr *bad_send, send = {.sg_list = &from,
                                          .num_sge = 1,
                                          .opcode = IBV_WR_SEND,
                                          .send_flags = IBV_SEND_SIGNALED,
                                          .wr.ud = {echo.ah, echo.qp->qp_num, QKEY}};
    memcpy(end->buffer, &word, sizeof word);
    CHECK(!ibv_post_recv(echo.qp, &recv, &bad_recv));
    CHECK(!ibv_post_send(echo.qp, &send, &bad_send));
    for (int completions = 0; completions < 2; completions++)
        CHECK(next_status(echo.qp->send_cq) == IBV_WC_SUCCESS);
    CHECK(!memcmp(arrival + sizeof(struct ibv_grh), &word, sizeof word));
}

static inline void succeeds(pid_t child)
{
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static inline void announce(const char *text)
{
    puts(text);
    fflush(stdout);
}

struct scenario {
    const char *name;
    void (*run)(void);
};

#define SCENARIO(name)                                                                             \
    {                                                                                              \
#name, name                                                                                \
    }

/* Defines a main that runs the scenario which its first argument names. */
#define SCENARIOS(...)                                                                             \
    int main(int argc, char **argv)                                                                \
    {                                                                                              \
        const struct scenario all[] = {__VA_ARGS__};                                               \
        for (size_t i = 0; argc > 1 && i < sizeof all / sizeof *all; i++)                          \
            if (!strcmp(argv[1], all[i].name))                                                     \
                return all[i].run(), 0;                                                            \
        return 2;                                                                                  \
    }
