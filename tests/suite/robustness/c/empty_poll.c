/* An empty poll, with all memory but the stack read-only: any store crashes it. */
#include "efa_device.h"
#include "scenario.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static void freeze_memory(void)
{
    struct {
        unsigned long start, end;
    } ranges[500];
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512], permissions[5];
    unsigned count = 0;

    REQUIRE(maps);
    while (fgets(line, sizeof(line), maps)) {
        REQUIRE(count < LENGTH(ranges));
        REQUIRE(sscanf(line, "%lx-%lx %4s", &ranges[count].start, &ranges[count].end,
                       permissions) == 3);
        /* The kernel itself stores to the thread's block, for restartable sequences. */
        uintptr_t thread = (uintptr_t)pthread_self();
        bool own = ranges[count].start <= thread && thread < ranges[count].end;
        count += permissions[1] == 'w' && !strstr(line, "[stack]") && !own;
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

SCENARIO(empty_poll)
{
    struct session session = session_open();
    struct ibv_cq *cq = ibv_create_cq(session.context, 8, NULL, NULL, 0);
    struct ibv_cq_ex *extended =
        ibv_create_cq_ex(session.context, &(struct ibv_cq_init_attr_ex){.cqe = 8});

    REQUIRE(cq && polls_nothing(cq, extended));
    printf("polling%s\n", extended ? " both ways" : "");
    fflush(stdout);
    syscall(SYS_getpid);
    freeze_memory();
    syscall(SYS_exit_group, !polls_nothing(cq, extended));
}
