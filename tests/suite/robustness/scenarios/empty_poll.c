/* An empty poll, with all memory but the stack read-only: any store crashes it. */
#include "kit.h"
#include "rig/rig.h"

#include <sys/syscall.h>

static void freeze_memory(void)
{
    /* The kernel itself stores to the thread's block, for restartable sequences. */
    const uintptr_t thread = (uintptr_t)pthread_self();
    struct mapping ranges[500], at = {0};
    unsigned count = 0;

    while (next_mapping(&at)) {
        CHECK(count, <, LENGTH(ranges));
        ranges[count] = at;
        count += at.permissions[1] == 'w' && !strstr(at.line, "[stack]") &&
                 !(at.start <= thread && thread < at.end);
    }
    /* The first call binds the symbol, while that is still possible. */
    mprotect(NULL, 0, PROT_READ);
    for (unsigned i = 0; i < count; i++)
        if (mprotect((void *)ranges[i].start, ranges[i].end - ranges[i].start, PROT_READ))
            abort();
}

static bool polls_nothing(struct ibv_cq *cq, struct ibv_cq_ex *extended)
{
    struct ibv_wc wc;

    return ibv_poll_cq(cq, 1, &wc) == 0 &&
           (!extended || ibv_start_poll(extended, &(struct ibv_poll_cq_attr){0}) == ENOENT);
}

SCENARIO(empty_poll, .manual = "yes")
{
    struct ibv_cq *cq = add_cq(open_rig(.cqe = 8))->cq;
    struct ibv_cq_ex *extended =
        ibv_create_cq_ex(a->context, &(struct ibv_cq_init_attr_ex){.cqe = 8});

    CHECK(polls_nothing(cq, extended));
    printf("polling%s\n", extended ? " both ways" : "");
    syscall(SYS_getpid);
    freeze_memory();
    syscall(SYS_exit_group, !polls_nothing(cq, extended));
}
