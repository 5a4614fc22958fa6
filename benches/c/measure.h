/*
 * One case of the benchmark, and its measured region. Under callgrind only that region is counted,
 * and of it only the code outside this executable.
 */
#pragma once

#include "rig/rig.h"

enum stack { VERBS, LIBFABRIC, UCX };

/* What the queues of a case look like. Consecutive cases of one shape share their queues. */
struct shape {
    unsigned qps;
    /* Requests in flight on each QP in a round. */
    unsigned depth;
    unsigned sges;
    unsigned max_inline;
    unsigned ud;
    unsigned thread_domain;
    /* Another thread uses the queues before the measured one does. */
    unsigned moved;
    /* Whose flags the queues have, and whose calls are made: an `enum stack`. */
    unsigned stack;
};

struct task {
    char operation[32];
    /* Requests or completions in one call; 0 for an empty poll. */
    unsigned batch;
    /* Completions that arrive just before each poll; 0 if all arrive before the first. */
    unsigned arriving;
    /* Bytes sent inline from each buffer; 0 for none. */
    unsigned inline_bytes;
    struct shape shape;
};

extern struct endpoint session;

/* What the measured regions of the current case have added up to. */
extern struct tally {
    uint64_t calls, nanoseconds, allocations, system_calls, heap_bytes, mapped_bytes;
} tally;

bool is(const struct task *task, const char *operation);

/* Keeps this thread to the core with this index among those that the program may use. */
void pin(int index);

/* These do nothing unless `measured`, so that one loop serves as subject and as preparation. */
void region_start(bool measured);
void region_end(bool measured, unsigned calls);

/* Each runs one round of the task and checks its results. */
void efa_round(const struct task *task);
void rvt_round(const struct task *task);
void threads_round(const struct task *task);
void create_round(const struct task *task);
/* Leaves the shape's QPs ready and idle, for measuring the simulator. */
void hold_round(const struct task *task);

/* Requests repeat with a period of TEMPLATES, so that they stay in the cache as a program's would.
 */
enum { TEMPLATES = 64, EMPTY_POLLS = 4096, REMOTE_KEY = 0x4321 };
#define REMOTE_ADDRESS 0x7f1200003400

static inline uint64_t wr_id_of(unsigned request)
{
    return 0xfeed00000000beef + ((uint64_t)(request % TEMPLATES) << 24);
}
