/*
 * messages FABRIC ROOM: messages through libfabric's EFA provider, from an endpoint to itself on
 * the simulator. A message is one fi_recv, one fi_send and two completions from fi_cq_read, which
 * has ROOM for so many. Only those calls are measured, not the wait for the device. Prints the
 * messages measured, and the median burst's nanoseconds for one.
 */
#include "libfabric.h"

#include <sched.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

enum {
    BURST = 16,
    COMPLETIONS = 2 * BURST,
    SIZE = 256,
    BURSTS = 200,
    SETTLING_NANOSECONDS = 50000
};

static struct fid_ep *endpoint;
static struct fid_cq *cq;
static fi_addr_t itself;
static void *descriptor;
static unsigned room;
static char *fabric_name;
static struct message {
    struct fi_context2 sending, receiving;
    uint8_t sent[SIZE], received[SIZE];
} messages[BURST];

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

/* Until every message has landed, and the last completions have had time to follow. */
static void wait_for_the_device(void)
{
    /* The full protocol copies a message only when its completion is read. */
    if (!strcmp(fabric_name, "efa")) {
        usleep(3000);
        return;
    }
    for (unsigned i = 0; i < BURST; i++)
        while (memcmp(messages[i].received, messages[i].sent, SIZE))
            sched_yield();
    for (uint64_t landed = now(); now() - landed < SETTLING_NANOSECONDS;)
        sched_yield();
}

/* Returns the nanoseconds in libfabric. A read that finds nothing counts too. */
static uint64_t burst(uint8_t content)
{
    struct fi_cq_data_entry entries[COMPLETIONS + BURST];
    unsigned taken = 0;
    ssize_t errors = 0;

    for (unsigned i = 0; i < BURST; i++) {
        memset(messages[i].sent, content, SIZE);
        memset(messages[i].received, ~content, SIZE);
    }
    uint64_t start = now();
    CALLGRIND_TOGGLE_COLLECT;
    for (struct message *m = messages; m < messages + BURST; m++)
        errors |= fi_recv(endpoint, m->received, SIZE, descriptor, FI_ADDR_UNSPEC, &m->receiving);
    for (struct message *m = messages; m < messages + BURST; m++)
        errors |= fi_send(endpoint, m->sent, SIZE, descriptor, itself, &m->sending);
    CALLGRIND_TOGGLE_COLLECT;
    const uint64_t posting = now() - start;
    CHECK(errors, ==, 0);

    wait_for_the_device();
    start = now();
    CALLGRIND_TOGGLE_COLLECT;
    while (taken < COMPLETIONS) {
        ssize_t read = fi_cq_read(cq, &entries[taken], room);
        CHECK(read > 0 || read == -FI_EAGAIN);
        taken += read > 0 ? read : 0;
    }
    CALLGRIND_TOGGLE_COLLECT;
    const uint64_t reading = now() - start;

    for (struct message *m = messages; m < messages + BURST; m++) {
        unsigned sends = 0, receives = 0;
        for (const struct fi_cq_data_entry *e = entries; e < entries + taken; e++) {
            sends += e->op_context == &m->sending && e->flags & FI_SEND;
            receives += e->op_context == &m->receiving && e->flags & FI_RECV && e->len == SIZE;
        }
        CHECK(sends == 1 && receives == 1 && !memcmp(m->received, m->sent, SIZE));
    }
    return posting + reading;
}

static int ascending(const void *left, const void *right)
{
    return (*(uint64_t *)left > *(uint64_t *)right) - (*(uint64_t *)left < *(uint64_t *)right);
}

int main(int argc, char **argv)
{
    static uint64_t times[BURSTS];

    CHECK(argc == 3 && (room = atoi(argv[2])) > 0 && room <= BURST);
    fabric_name = argv[1];
    struct loop loop = open_loop(fabric_name);
    descriptor = enable_loop(&loop, messages, sizeof(messages));
    endpoint = loop.endpoint;
    cq = loop.cq;
    itself = loop.itself;
    /* These pay for lazy binding, and for the first lap of each ring. */
    for (unsigned i = 0; i < (RUNNING_ON_VALGRIND ? 4 : 4 * BURSTS); i++)
        burst(i);
    CALLGRIND_ZERO_STATS;
    for (unsigned i = 0; i < BURSTS; i++)
        times[i] = burst(i);
    CALLGRIND_DUMP_STATS;
    qsort(times, BURSTS, sizeof(*times), ascending);
    printf("%d %f\n", BURSTS * BURST, (double)times[BURSTS / 2] / BURST);
    return 0;
}
