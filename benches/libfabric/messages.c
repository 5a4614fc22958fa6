/*
 * messages FABRIC ROOM: messages through libfabric's EFA provider, from an endpoint to itself on
 * the simulator. A message is one fi_recv, one fi_send and two completions from fi_cq_read, which
 * has ROOM for so many. Only those calls are measured, not the wait for the device. Prints the
 * messages measured, and the median burst's nanoseconds for one.
 */
#include "check.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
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

static void open_endpoint(void)
{
    struct fi_info *hints = fi_allocinfo(), *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *addresses;
    struct fid_mr *region;
    char name[64];
    size_t length = sizeof(name);

    hints->caps = FI_MSG;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->fabric_attr->name = fabric_name;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    CHECK(fi_getinfo(FI_VERSION(2, 3), NULL, NULL, 0, hints, &info), ==, 0);
    CHECK(fi_fabric(info->fabric_attr, &fabric, NULL), ==, 0);
    CHECK(fi_domain(fabric, info, &domain, NULL), ==, 0);
    CHECK(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_DATA}, &cq, NULL), ==, 0);
    CHECK(fi_av_open(domain, &(struct fi_av_attr){0}, &addresses, NULL), ==, 0);
    CHECK(fi_endpoint(domain, info, &endpoint, NULL), ==, 0);
    CHECK(fi_ep_bind(endpoint, &cq->fid, FI_SEND | FI_RECV), ==, 0);
    CHECK(fi_ep_bind(endpoint, &addresses->fid, 0), ==, 0);
    CHECK(fi_enable(endpoint), ==, 0);
    CHECK(fi_getname(&endpoint->fid, name, &length), ==, 0);
    CHECK(fi_av_insert(addresses, name, 1, &itself, 0, NULL), ==, 1);
    CHECK(fi_mr_reg(domain, messages, sizeof(messages), FI_SEND | FI_RECV, 0, 0, 0, &region, NULL),
          ==, 0);
    descriptor = fi_mr_desc(region);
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
    open_endpoint();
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
