/* What the kernel's RDMA core does for every driver. */
#include "endpoint.h"

#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

static int is_readable(int fd, int timeout)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout);
}

static void use_counts(void)
{
    struct endpoint end = open_endpoint();
    struct echo echo = new_echo(end.pd, end.cq);
    CHECK(ibv_destroy_cq(end.cq) == EBUSY);
    CHECK(ibv_dealloc_pd(end.pd) == EBUSY);
    bounce(&end, echo, 1);
    CHECK(!ibv_destroy_qp(echo.qp) && !ibv_destroy_cq(end.cq) && !ibv_dereg_mr(end.mr));
    CHECK(ibv_dealloc_pd(end.pd) == EBUSY);
    CHECK(!ibv_destroy_ah(echo.ah) && !ibv_dealloc_pd(end.pd) && !ibv_close_device(end.context));
}

/* libibverbs waits in destroy for as many acknowledgements as the kernel says were read. */
static void unread_events(void)
{
    struct endpoint end = open_endpoint();
    struct ibv_comp_channel *channel = ibv_create_comp_channel(end.context);
    struct ibv_cq *cqs[2], *cq;
    struct echo echoes[2];
    void *unused;
    for (int i = 0; i < 2; i++) {
        CHECK(cqs[i] = ibv_create_cq(end.context, 16, NULL, channel, 0));
        echoes[i] = new_echo(end.pd, cqs[i]);
    }
    for (int i = 0; i < 6; i++) {
        CHECK(!ibv_req_notify_cq(cqs[i % 2], 0));
        bounce(&end, echoes[i % 2], i);
    }
    CHECK(!ibv_get_cq_event(channel, &cq, &unused) && cq == cqs[0]);
    ibv_ack_cq_events(cq, 1);
    CHECK(!ibv_destroy_qp(echoes[0].qp) && !ibv_destroy_cq(cqs[0]));
    for (int i = 0; i < 3; i++)
        CHECK(!ibv_get_cq_event(channel, &cq, &unused) && cq == cqs[1]);
    CHECK(!is_readable(channel->fd, 0));
    ibv_ack_cq_events(cq, 3);
    CHECK(!ibv_destroy_qp(echoes[1].qp) && !ibv_destroy_cq(cqs[1]));
}

/* More events than a pipe holds, from a client that does not read until the end. */
static void many_events(void)
{
    enum { EVENTS = 700 };
    struct endpoint end = open_endpoint();
    struct ibv_comp_channel *channel = ibv_create_comp_channel(end.context);
    CHECK(fcntl(channel->fd, F_SETPIPE_SZ, 4096) > 0);
    struct ibv_cq *cq = ibv_create_cq(end.context, 16, NULL, channel, 0);
    struct echo echo = new_echo(end.pd, cq);
    void *unused;
    for (int i = 0; i < EVENTS; i++) {
        CHECK(!ibv_req_notify_cq(cq, 0));
        bounce(&end, echo, i);
    }
    for (int i = 0; i < EVENTS; i++)
        CHECK(!ibv_get_cq_event(channel, &cq, &unused));
    CHECK(!is_readable(channel->fd, 0));
}

static void pinning(void)
{
    struct endpoint end = open_endpoint();
    size_t page = getpagesize();
    char *start = pages(4 * page);
    CHECK(!mprotect(start + page, page, PROT_READ) && !munmap(start + 3 * page, page));
    CHECK(ibv_reg_mr(end.pd, start, 3 * page, 0));
    FAILS(!ibv_reg_mr(end.pd, start, page + 1, IBV_ACCESS_LOCAL_WRITE), EFAULT);
    FAILS(!ibv_reg_mr(end.pd, start + 2 * page, page + 1, 0), EFAULT);
    FAILS(!ibv_reg_mr(end.pd, start, page, IBV_ACCESS_REMOTE_WRITE), EINVAL);
    FAILS(!ibv_reg_mr(end.pd, start, SIZE_MAX, 0), EINVAL);
    FAILS(!ibv_reg_mr_iova(end.pd, start, page, 1, 0), EINVAL);
    FAILS(!ibv_reg_mr(end.pd, start, page, IBV_ACCESS_ON_DEMAND), EOPNOTSUPP);
}

static struct ibv_mr *pin_up_to_the_limit(const struct endpoint *end)
{
    size_t limit = 16 * getpagesize(), room = limit - getpagesize();
    CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){limit, limit}));
    struct ibv_mr *mr = ibv_reg_mr(end->pd, pages(room), room, 0);
    CHECK(mr);
    return mr;
}

static void memlock(void)
{
    struct endpoint end = open_endpoint();
    struct ibv_mr *mr = pin_up_to_the_limit(&end);
    FAILS(!ibv_reg_mr(end.pd, end.buffer, 1, 0), ENOMEM);
    CHECK(!ibv_dereg_mr(mr) && ibv_reg_mr(end.pd, end.buffer, 1, 0));
}

static void no_memlock(void)
{
    struct endpoint end = open_endpoint();
    pin_up_to_the_limit(&end);
    CHECK(ibv_reg_mr(end.pd, end.buffer, 1, 0));
}

static void dmabuf(void)
{
    struct endpoint end = open_endpoint();
    size_t page = getpagesize();
    int fd = memfd_create("dmabuf", 0);
    CHECK(!ftruncate(fd, 2 * page));
    FAILS(!ibv_reg_dmabuf_mr(end.pd, page, page + 1, 0, fd, 0), EINVAL);
    FAILS(!ibv_reg_dmabuf_mr(end.pd, 0, page, 0, end.context->async_fd, 0), EINVAL);
    FAILS(!ibv_reg_dmabuf_mr(end.pd, 0, page, 0, 999, 0), EBADF);
    CHECK((end.buffer = mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED, fd, page)) !=
          MAP_FAILED);
    CHECK(end.mr = ibv_reg_dmabuf_mr(end.pd, page, page, (uintptr_t)end.buffer, fd, EVERY_RIGHT));
    CHECK(!close(fd));
    bounce(&end, new_echo(end.pd, end.cq), 0x1234);
}

static enum ibv_wc_status attempt(const struct endpoint *end, struct ibv_pd *pd,
                                  enum ibv_wr_opcode opcode, uint64_t address, uint32_t rkey,
                                  uint32_t len)
{
    struct ibv_qp *from = new_qp(end->pd, end->cq, IBV_QPT_RC),
                  *to = new_qp(pd, end->cq, IBV_QPT_RC);
    connect_qp(from, to->qp_num);
    connect_qp(to, from->qp_num);
    return rdma(end, from, opcode, address, rkey, len);
}

static void protection(void)
{
    struct endpoint end = open_endpoint();
    char *all = pages(3 * 1024), *own = all + 1024;
    uint64_t at = (uintptr_t)own;
    struct ibv_mr *open = ibv_reg_mr(end.pd, own, 1024, EVERY_RIGHT);
    struct ibv_mr *closed = ibv_reg_mr(end.pd, own, 1024, IBV_ACCESS_LOCAL_WRITE);
    struct ibv_mr *gone = ibv_reg_mr(end.pd, own, 1024, EVERY_RIGHT);
    uint32_t stale = gone->rkey;
    CHECK(!ibv_dereg_mr(gone) && ibv_reg_mr(end.pd, own, 1024, EVERY_RIGHT));
    const struct {
        struct ibv_pd *pd;
        uint64_t address;
        uint32_t rkey, len;
    } refused[] = {
        {end.pd, at - 1, open->rkey, 2},
        {end.pd, at + 1023, open->rkey, 2},
        {end.pd, at, open->rkey, 1025},
        {end.pd, UINT64_MAX, open->rkey, 2},
        {end.pd, at, closed->rkey, 1},
        {end.pd, at, stale, 1},
        {ibv_alloc_pd(end.context), at, open->rkey, 1},
    };
    memset(end.buffer, 0xaa, BUFFER_LEN);
    for (size_t i = 0; i < 2 * sizeof refused / sizeof *refused; i++)
        CHECK(attempt(&end, refused[i / 2].pd, i % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
                      refused[i / 2].address, refused[i / 2].rkey,
                      refused[i / 2].len) == IBV_WC_REM_ACCESS_ERR);
    CHECK(!memchr(all, 0xaa, 3 * 1024) && !memchr(end.buffer, 0, BUFFER_LEN));
    CHECK(attempt(&end, end.pd, IBV_WR_RDMA_WRITE, at, open->rkey, 1024) == IBV_WC_SUCCESS);
    CHECK(!own[-1] && !memchr(own, 0, 1024) && !own[1024]);
}

static int query_by_write(int fd, void *reply)
{
    struct {
        struct ib_uverbs_cmd_hdr header;
        uint64_t response;
    } command = {
        {IB_USER_VERBS_CMD_QUERY_DEVICE, 4, sizeof(struct ib_uverbs_query_device_resp) / 4},
        (uintptr_t)reply};
    return write(fd, &command, sizeof command) == sizeof command ? 0 : errno;
}

static void forking(void)
{
    struct endpoint end = open_endpoint();
    struct echo echo = new_echo(end.pd, end.cq);
    pid_t child = fork();
    if (!child) {
        CHECK(query_by_write(end.context->cmd_fd, end.buffer) == EACCES);
        /* The ioctl still works, and pins the child's own memory. */
        CHECK(end.mr = ibv_reg_mr(end.pd, end.buffer, BUFFER_LEN, EVERY_RIGHT));
        CHECK(end.cq = ibv_create_cq(end.context, 16, NULL, NULL, 0));
        echo = new_echo(end.pd, end.cq);
        for (int i = 0; i < 50; i++)
            bounce(&end, echo, 1000 + i);
        _exit(0);
    }
    for (int i = 0; i < 50; i++)
        bounce(&end, echo, i);
    succeeds(child);
    CHECK(!query_by_write(end.context->cmd_fd, end.buffer));
    bounce(&end, echo, 0);
}

/* Only root can change its credentials. */
static void changed_credentials(void)
{
    struct endpoint end = open_endpoint();
    int changed = !seteuid(65534);
    CHECK(query_by_write(end.context->cmd_fd, end.buffer) == (changed ? EACCES : 0));
    CHECK(ibv_alloc_pd(end.context));
}

static void only_write(void)
{
    struct endpoint end = open_endpoint();
    union ibv_gid gid;
    CHECK(!query_by_write(end.context->cmd_fd, end.buffer));
    CHECK(!ibv_query_gid(end.context, 1, 0, &gid) && gid.raw[0] == 0xfe);
    CHECK(ibv_advise_mr(end.pd, 0, 0, &(struct ibv_sge){0}, 1));
    FAILS(ioctl(end.context->cmd_fd, RDMA_VERBS_IOCTL, end.buffer) < 0, ENOTTY);
    bounce(&end, new_echo(end.pd, end.cq), 1);
}

static void only_ioctl(void)
{
    struct endpoint end = open_endpoint();
    CHECK(query_by_write(end.context->cmd_fd, end.buffer) == EACCES);
    bounce(&end, new_echo(end.pd, end.cq), 1);
}

static void only_ioctl_cq(void)
{
    struct endpoint end = open_endpoint();
    struct {
        struct ib_uverbs_cmd_hdr header;
        uint64_t body[4];
    } command = {{IB_USER_VERBS_CMD_CREATE_CQ, 10, 64}, {(uintptr_t)end.buffer}};
    FAILS(write(end.context->cmd_fd, &command, sizeof command) < 0, EOPNOTSUPP);
    bounce(&end, new_echo(end.pd, end.cq), 1);
}

static void bad_commands(void)
{
    struct endpoint end = open_endpoint();
    int fd = end.context->cmd_fd;
    struct ib_uverbs_cmd_hdr header = {IB_USER_VERBS_CMD_QUERY_DEVICE, 2, 44};
    CHECK(query_by_write(fd, (void *)8) == EFAULT);
    FAILS(write(fd, &header, 4) < 0, EINVAL);
    FAILS(write(fd, &header, sizeof header) < 0, ENOSPC);
    header.command = 0xfe;
    FAILS(write(fd, &header, sizeof header) < 0, EOPNOTSUPP);
    FAILS(ioctl(fd, RDMA_VERBS_IOCTL, NULL) < 0, EFAULT);
    FAILS(ioctl(fd, TIOCGWINSZ, end.buffer) < 0, ENOTTY);
    FAILS(mmap(NULL, 4096, PROT_READ, MAP_SHARED, fd, 1L << 40) == MAP_FAILED, EINVAL);
    struct ibv_comp_channel forged = {.context = end.context, .fd = end.context->async_fd};
    FAILS(!ibv_create_cq(end.context, 16, NULL, &forged, 0), EBADF);
    bounce(&end, new_echo(end.pd, end.cq), 1);
}

SCENARIOS(SCENARIO(use_counts), SCENARIO(unread_events), SCENARIO(many_events), SCENARIO(pinning),
          SCENARIO(memlock), SCENARIO(no_memlock), SCENARIO(dmabuf), SCENARIO(protection),
          SCENARIO(forking), SCENARIO(changed_credentials), SCENARIO(only_write),
          SCENARIO(only_ioctl), SCENARIO(only_ioctl_cq), SCENARIO(bad_commands))
