/* What the kernel's RDMA core does for every driver. */
#include "echo.h"

#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>

static void use_counts(void)
{
    echo(open_end());
    CHECK(ibv_destroy_cq(a->cq), ==, EBUSY);
    CHECK(ibv_dealloc_pd(a->pd), ==, EBUSY);
    bounce(a, 1);
    CHECK(!ibv_destroy_qp(a->qp) && !ibv_destroy_cq(a->cq) && !ibv_dereg_mr(a->mr));
    CHECK(ibv_dealloc_pd(a->pd), ==, EBUSY);
    CHECK(!ibv_destroy_ah(a->ah) && !ibv_dealloc_pd(a->pd) && !ibv_close_device(a->context));
}

/* The C libefa unmaps a CQ before it asks, so it cannot judge this. */
SCENARIO_OF(an_object_in_use_is_busy_and_stays_usable, use_counts(), .providers = "ferrule")
SCENARIO_OF(an_object_in_use_is_busy_by_write_too, use_counts(), .providers = "ferrule",
            .options = "--set commands=write")

/* libibverbs waits in destroy for as many acknowledgements as the kernel says were read. */
static void unread_events(void)
{
    echo(open_end(.channel = true));
    b = new_domain(.pd = a->pd);
    b->channel = a->channel;
    echo(add_cq(b));
    for (int i = 0; i < 6; i++) {
        CHECK(!ibv_req_notify_cq((i % 2 ? b : a)->cq, 0));
        bounce(i % 2 ? b : a, i);
    }
    CHECK(next_cq_event(a->channel) == a->cq);
    CHECK(!ibv_destroy_qp(a->qp) && !ibv_destroy_cq(a->cq));
    for (int i = 0; i < 3; i++)
        CHECK(next_cq_event(a->channel) == b->cq);
    CHECK(!is_readable(a->channel->fd, 0));
    CHECK(!ibv_destroy_qp(b->qp) && !ibv_destroy_cq(b->cq));
}

/* EFA raises no second event for a CQ until the first has been read. */
SCENARIO_OF(destroying_a_cq_discards_its_unread_events_and_no_others, unread_events(),
            .devices = "hfi1")
SCENARIO_OF(destroying_a_cq_by_write_discards_its_unread_events, unread_events(), .devices = "hfi1",
            .options = "--set commands=write")

/* More events than a pipe holds, from a client that does not read until the end. */
SCENARIO(no_event_is_lost_while_a_client_is_not_reading, .devices = "hfi1")
{
    enum { EVENTS = 700 };
    echo(open_end(.channel = true));
    CHECK(fcntl(a->channel->fd, F_SETPIPE_SZ, 4096) > 0);
    for (int i = 0; i < EVENTS; i++) {
        CHECK(!ibv_req_notify_cq(a->cq, 0));
        bounce(a, i);
    }
    for (int i = 0; i < EVENTS; i++)
        next_cq_event(a->channel);
    CHECK(!is_readable(a->channel->fd, 0));
}

SCENARIO(memory_that_the_kernel_could_not_pin_is_refused)
{
    open_end();
    size_t page = getpagesize();
    char *start = pages(4 * page);
    CHECK(!mprotect(start + page, page, PROT_READ) && !munmap(start + 3 * page, page));
    CHECK(ibv_reg_mr(a->pd, start, 3 * page, 0));
    CHECK(ERRNO(ibv_reg_mr(a->pd, start, page + 1, IBV_ACCESS_LOCAL_WRITE)), ==, EFAULT);
    CHECK(ERRNO(ibv_reg_mr(a->pd, start + 2 * page, page + 1, 0)), ==, EFAULT);
    CHECK(ERRNO(ibv_reg_mr(a->pd, start, page, IBV_ACCESS_REMOTE_WRITE)), ==, EINVAL);
    CHECK(ERRNO(ibv_reg_mr(a->pd, start, SIZE_MAX, 0)), ==, EINVAL);
    CHECK(ERRNO(ibv_reg_mr_iova(a->pd, start, page, 1, 0)), ==, EINVAL);
    CHECK(ERRNO(ibv_reg_mr(a->pd, start, page, IBV_ACCESS_ON_DEMAND)), ==, EOPNOTSUPP);
}

static struct ibv_mr *pin_up_to_the_limit(void)
{
    size_t limit = 16 * getpagesize(), room = limit - getpagesize();
    CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){limit, limit}));
    return CHECK(ibv_reg_mr(a->pd, pages(room), room, 0));
}

SCENARIO(memlock, .manual = "yes")
{
    open_end();
    struct ibv_mr *mr = pin_up_to_the_limit();
    CHECK(ERRNO(ibv_reg_mr(a->pd, a->buffer, 1, 0)), ==, ENOMEM);
    CHECK(!ibv_dereg_mr(mr) && ibv_reg_mr(a->pd, a->buffer, 1, 0));
}

SCENARIO(no_memlock, .manual = "yes")
{
    open_end();
    pin_up_to_the_limit();
    CHECK(ibv_reg_mr(a->pd, a->buffer, 1, 0));
}

SCENARIO(a_memfd_stands_in_for_a_dmabuf, .devices = "efa")
{
    open_end();
    size_t page = getpagesize();
    int fd = memory_file(2 * page, &a->buffer);
    CHECK(ERRNO(ibv_reg_dmabuf_mr(a->pd, page, page + 1, 0, fd, 0)), ==, EINVAL);
    CHECK(ERRNO(ibv_reg_dmabuf_mr(a->pd, 0, page, 0, a->context->async_fd, 0)), ==, EINVAL);
    CHECK(ERRNO(ibv_reg_dmabuf_mr(a->pd, 0, page, 0, 999, 0)), ==, EBADF);
    a->buffer += page;
    a->mr = CHECK(ibv_reg_dmabuf_mr(a->pd, page, page, (uintptr_t)a->buffer, fd, EVERY_RIGHT));
    CHECK(!close(fd));
    bounce(echo(a), 0x1234);
}

static enum ibv_wc_status attempt(struct ibv_pd *pd, enum ibv_wr_opcode opcode, uint64_t address,
                                  uint32_t rkey, uint32_t len)
{
    struct endpoint to = *a;

    to.pd = pd;
    connect_both(add_qp(a), add_qp(&to));
    request(a, 1, opcode, len)->wr.rdma.remote_addr = address;
    a->sends->wr.rdma.rkey = rkey;
    post(a, a->sends);
    return next_completion(a).status;
}

SCENARIO(no_byte_outside_a_region_its_rights_or_its_pd_is_touched, .devices = "hfi1")
{
    open_end(.type = IBV_QPT_RC);
    char *all = pages(3 * 1024), *own = all + 1024;
    uint64_t at = (uintptr_t)own;
    struct ibv_mr *open = ibv_reg_mr(a->pd, own, 1024, EVERY_RIGHT);
    struct ibv_mr *closed = ibv_reg_mr(a->pd, own, 1024, IBV_ACCESS_LOCAL_WRITE);
    struct ibv_mr *gone = ibv_reg_mr(a->pd, own, 1024, EVERY_RIGHT);
    uint32_t stale = gone->rkey;
    CHECK(!ibv_dereg_mr(gone) && ibv_reg_mr(a->pd, own, 1024, EVERY_RIGHT));
    const struct {
        struct ibv_pd *pd;
        uint64_t address;
        uint32_t rkey, len;
    } refused[] = {
        {a->pd, at - 1, open->rkey, 2},
        {a->pd, at + 1023, open->rkey, 2},
        {a->pd, at, open->rkey, 1025},
        {a->pd, UINT64_MAX, open->rkey, 2},
        {a->pd, at, closed->rkey, 1},
        {a->pd, at, stale, 1},
        {ibv_alloc_pd(a->context), at, open->rkey, 1},
    };
    memset(a->buffer, 0xaa, PAGE);
    for (size_t i = 0; i < 2 * LENGTH(refused); i++)
        CHECK(attempt(refused[i / 2].pd, i % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
                      refused[i / 2].address, refused[i / 2].rkey, refused[i / 2].len),
              ==, IBV_WC_REM_ACCESS_ERR);
    CHECK(!memchr(all, 0xaa, 3 * 1024) && !memchr(a->buffer, 0, PAGE));
    CHECK(attempt(a->pd, IBV_WR_RDMA_WRITE, at, open->rkey, 1024), ==, IBV_WC_SUCCESS);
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

SCENARIO(a_forked_child_is_refused_write_but_shares_the_context_by_ioctl)
{
    echo(open_end());
    pid_t child = fork();
    if (!child) {
        CHECK(query_by_write(a->context->cmd_fd, a->buffer), ==, EACCES);
        /* The ioctl still works, and pins the child's own memory. */
        a->mr = CHECK(ibv_reg_mr(a->pd, a->buffer, PAGE, EVERY_RIGHT));
        echo(add_cq(a));
        for (int i = 0; i < 50; i++)
            bounce(a, 1000 + i);
        _exit(0);
    }
    for (int i = 0; i < 50; i++)
        bounce(a, i);
    CHECK(status_of(child), ==, 0);
    CHECK(!query_by_write(a->context->cmd_fd, a->buffer));
    bounce(a, 0);
}

/* Only root can change its credentials. */
SCENARIO(write_is_refused_after_a_change_of_user)
{
    open_end();
    int changed = !seteuid(65534);
    CHECK(query_by_write(a->context->cmd_fd, a->buffer) == (changed ? EACCES : 0));
    CHECK(ibv_alloc_pd(a->context));
}

SCENARIO(a_kernel_can_take_commands_by_write_alone, .options = "--set commands=write")
{
    open_end();
    union ibv_gid gid;
    CHECK(!query_by_write(a->context->cmd_fd, a->buffer));
    CHECK(!ibv_query_gid(a->context, 1, 0, &gid) && gid.raw[0] == 0xfe);
    CHECK(ibv_advise_mr(a->pd, 0, 0, &(struct ibv_sge){0}, 1));
    CHECK(ERRNO(ioctl(a->context->cmd_fd, RDMA_VERBS_IOCTL, a->buffer) >= 0), ==, ENOTTY);
    bounce(echo(a), 1);
}

SCENARIO(a_kernel_can_take_commands_by_ioctl_alone, .options = "--set commands=ioctl")
{
    open_end();
    CHECK(query_by_write(a->context->cmd_fd, a->buffer), ==, EACCES);
    bounce(echo(a), 1);
}

SCENARIO(a_kernel_can_create_cqs_by_ioctl_alone, .options = "--set ioctl_only_cq=on")
{
    open_end();
    struct {
        struct ib_uverbs_cmd_hdr header;
        uint64_t body[4];
    } command = {{IB_USER_VERBS_CMD_CREATE_CQ, 10, 64}, {(uintptr_t)a->buffer}};
    CHECK(ERRNO(write(a->context->cmd_fd, &command, sizeof command) >= 0), ==, EOPNOTSUPP);
    bounce(echo(a), 1);
}

SCENARIO(a_malformed_command_gets_the_kernels_errno)
{
    open_end();
    int fd = a->context->cmd_fd;
    struct ib_uverbs_cmd_hdr header = {IB_USER_VERBS_CMD_QUERY_DEVICE, 2, 44};
    CHECK(query_by_write(fd, (void *)8), ==, EFAULT);
    CHECK(ERRNO(write(fd, &header, 4) >= 0), ==, EINVAL);
    CHECK(ERRNO(write(fd, &header, sizeof header) >= 0), ==, ENOSPC);
    header.command = 0xfe;
    CHECK(ERRNO(write(fd, &header, sizeof header) >= 0), ==, EOPNOTSUPP);
    CHECK(ERRNO(ioctl(fd, RDMA_VERBS_IOCTL, NULL) >= 0), ==, EFAULT);
    CHECK(ERRNO(ioctl(fd, TIOCGWINSZ, a->buffer) >= 0), ==, ENOTTY);
    CHECK(ERRNO(mmap(NULL, 4096, PROT_READ, MAP_SHARED, fd, 1L << 40) != MAP_FAILED), ==, EINVAL);
    struct ibv_comp_channel forged = {.context = a->context, .fd = a->context->async_fd};
    CHECK(ERRNO(ibv_create_cq(a->context, 16, NULL, &forged, 0)), ==, EBADF);
    bounce(echo(a), 1);
}
