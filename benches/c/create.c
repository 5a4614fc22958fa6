/*
 * The system calls and memory that one new object takes. A command or a mapping counts as the one
 * call that it is on a real kernel, whatever the shim does for it; strace counts all others,
 * between the marks that this file leaves in its log.
 */
#include "measure.h"
#include "rig/efa_device.h"
#include "rig/heap.h"
#include "rig/rvt_device.h"

#include <unistd.h>

/* A mark is a close() of one of these, which fails and does nothing. */
enum { MARK_TOGGLE = -2, MARK_RESET = -3 };

static int enter_kernel(void)
{
    close(MARK_TOGGLE);
    tally.system_calls++;
    return TAP_FORWARD;
}

static int before_command(struct command *command)
{
    (void)command;
    return enter_kernel();
}

static int before_mmap(uint64_t key, size_t length)
{
    (void)key, (void)length;
    return enter_kernel();
}

static void after_command(struct command *command, int error)
{
    (void)command, (void)error;
    close(MARK_TOGGLE);
}

static void after_mmap(uint64_t key, size_t length, int protection, void *address)
{
    const size_t page = sysconf(_SC_PAGESIZE);

    (void)key, (void)protection, (void)address;
    tally.mapped_bytes += (length + page - 1) / page * page;
    close(MARK_TOGGLE);
}

static void *create_qp(struct ibv_cq *cq, unsigned depth)
{
    if (is_efa(session.context)) {
        struct ibv_qp_init_attr_ex attr = efa_qp_attributes(&session, cq, depth);
        return try_qp(&attr);
    }
    struct ibv_qp_init_attr attr = rvt_qp_attributes(cq, depth);
    return ibv_create_qp(session.pd, &attr);
}

/* The only kind of EFA CQ whose entries have the same size in every release. */
static void *create_cq_with_source_gids(unsigned depth)
{
    struct ibv_cq_init_attr_ex attr = {.cqe = depth, .wc_flags = IBV_WC_STANDARD_FLAGS};
    struct efadv_cq_init_attr efa_attr = {.wc_flags = EFADV_WC_EX_WITH_SGID};

    return efadv_create_cq(session.context, &attr, &efa_attr, sizeof(efa_attr));
}

/* The objects stay until the process ends, so that no round reuses another's memory. */
void create_round(const struct task *task)
{
    struct ibv_cq *cq = CHECK(ibv_create_cq(session.context, 1, NULL, NULL, 0));
    struct ibv_ah_attr address = own_address(session.context);
    struct ibv_port_attr port;
    void *object;

    int64_t heap_before = heap_in_use();
    tap = (struct tap_hooks){before_command, before_mmap, after_command, after_mmap, NULL};
    close(MARK_RESET);
    region_start(true);
    close(MARK_TOGGLE);
    if (is(task, "new_context"))
        object = ibv_open_device(find_device(false));
    else if (is(task, "new_qp"))
        object = create_qp(cq, task->shape.depth);
    else if (is(task, "new_cq"))
        object = ibv_create_cq(session.context, task->shape.depth, NULL, NULL, 0);
    else if (is(task, "new_gid_cq"))
        object = create_cq_with_source_gids(task->shape.depth);
    else if (is(task, "new_mr"))
        object = ibv_reg_mr(session.pd, session.buffer, 4096, IBV_ACCESS_LOCAL_WRITE);
    else
        object = ibv_create_ah(session.pd, &address);
    close(MARK_TOGGLE);
    region_end(true, 1);
    tap = (struct tap_hooks){0};
    CHECK(object);
    tally.heap_bytes += heap_in_use() - heap_before;

    if (is(task, "new_context")) {
        /* The tap follows the context opened last, so the session moves to a newer one. */
        CHECK(ibv_query_port(object, 1, &port), ==, 0);
        session = *open_rig();
    }
}

void hold_round(const struct task *task)
{
    static unsigned held;
    struct ibv_cq *cq = CHECK(ibv_create_cq(session.context, task->shape.depth, NULL, NULL, 0));

    for (; held < task->shape.qps; held++)
        make_ready(CHECK(create_qp(cq, task->shape.depth)));
    tally.calls++;
}
