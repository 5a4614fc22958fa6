/*
 * Runs the cases that standard input names, one a line, and answers each with a line of figures.
 * Staying alive between cases lets the driver interleave several providers' processes.
 */
#include "measure.h"
#include "rig/heap.h"

#include <inttypes.h>
#include <sched.h>
#include <time.h>
#include <valgrind/callgrind.h>

struct endpoint session;
struct tally tally;

static uint64_t started, allocations_before;
static cpu_set_t allowed;

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

bool is(const struct task *task, const char *operation)
{
    return strcmp(task->operation, operation) == 0;
}

void pin(int index)
{
    cpu_set_t one;

    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, &allowed) && index-- == 0) {
            CPU_ZERO(&one);
            CPU_SET(core, &one);
            CHECK(sched_setaffinity(0, sizeof(one), &one) == 0);
        }
    }
}

void region_start(bool measured)
{
    if (!measured)
        return;
    allocations_before = heap_attempts;
    started = now();
    CALLGRIND_TOGGLE_COLLECT;
}

void region_end(bool measured, unsigned calls)
{
    if (!measured)
        return;
    CALLGRIND_TOGGLE_COLLECT;
    tally.nanoseconds += now() - started;
    tally.allocations += heap_attempts - allocations_before;
    tally.calls += calls;
}

static void run_round(const struct task *task)
{
    if (is(task, "threads"))
        threads_round(task);
    else if (is(task, "hold"))
        hold_round(task);
    else if (strncmp(task->operation, "new_", 4) == 0)
        create_round(task);
    else if (is_efa(session.context))
        efa_round(task);
    else
        rvt_round(task);
}

static int ascending(const void *left, const void *right)
{
    return (*(double *)left > *(double *)right) - (*(double *)left < *(double *)right);
}

/* Returns the median round's nanoseconds for a call, which ignores rounds that were preempted. */
static double run(const struct task *task, unsigned rounds)
{
    double times[rounds];

    CHECK(rounds > 0);
    memset(times, 0, sizeof(times));

    /* The first round pays for lazy binding and first touches. */
    run_round(task);
    CALLGRIND_ZERO_STATS;
    tally = (struct tally){0};
    for (unsigned i = 0; i < rounds; i++) {
        struct tally before = tally;
        run_round(task);
        times[i] = (double)(tally.nanoseconds - before.nanoseconds) / (tally.calls - before.calls);
    }
    CALLGRIND_DUMP_STATS;
    qsort(times, rounds, sizeof(*times), ascending);
    return times[rounds / 2];
}

int main(void)
{
    struct task task;
    struct shape *shape = &task.shape;
    unsigned rounds;

    session = *open_rig();
    /* A shared machine's cores differ in speed, so every provider gets the same one. */
    CHECK(sched_getaffinity(0, sizeof(allowed), &allowed) == 0);
    pin(0);
    while (scanf("%31s %u %u %u %u %u %u %u %u %u %u %u %u", task.operation, &task.batch,
                 &task.arriving, &task.inline_bytes, &shape->qps, &shape->depth, &shape->sges,
                 &shape->max_inline, &shape->ud, &shape->thread_domain, &shape->moved,
                 &shape->stack, &rounds) == 13) {
        double nanoseconds = run(&task, rounds);
        printf("%" PRIu64 " %f %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", tally.calls,
               nanoseconds, tally.allocations, tally.system_calls, tally.heap_bytes,
               tally.mapped_bytes);
        fflush(stdout);
    }
    return 0;
}
