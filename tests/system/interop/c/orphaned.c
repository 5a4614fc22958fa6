/*
 * orphaned FABRIC WAY: sends messages to itself through libfabric's EFA provider, and waits for
 * each in one of the ways below. Then it ends the simulator's daemon, and waits until that fails.
 */
#include "libfabric.h"

#include <infiniband/verbs.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

enum { MESSAGES = 20 };

static struct loop loop;
static struct fid_cntr *counter;

/* Each way returns 0 once there have been so many completions, or else what libfabric says. */
static int read_cq(uint64_t completions)
{
    static uint64_t taken;
    struct fi_cq_data_entry entry;

    while (taken < completions) {
        const ssize_t read = fi_cq_read(loop.cq, &entry, 1);
        if (read < 0 && read != -FI_EAGAIN)
            return read;
        taken += read > 0;
    }
    return 0;
}

static int read_counter(uint64_t completions)
{
    while (fi_cntr_read(counter) < completions)
        if (fi_cntr_readerr(counter))
            return -FI_EAVAIL;
    return 0;
}

static int wait_for_counter(uint64_t completions)
{
    return fi_cntr_wait(counter, completions, -1);
}

static const struct way {
    const char *name;
    int has_counter;
    int (*wait)(uint64_t completions);
    int failure;
} ways[] = {
    {"cq", 0, read_cq, -FI_EIO},
    {"cq-beside-counter", 1, read_cq, -FI_EIO},
    {"counter", 1, read_counter, -FI_EAVAIL},
    {"counter-wait", 1, wait_for_counter, -FI_EAVAIL},
};

/* So that later objects take over the addresses of earlier ones. */
static void open_and_close(const char *fabric_name)
{
    for (int round = 0; round < 5; round++) {
        const struct loop old = open_loop(fabric_name);
        CHECK(!fi_close(&old.endpoint->fid) && !fi_close(&old.addresses->fid));
        CHECK(!fi_close(&old.cq->fid) && !fi_close(&old.domain->fid));
        CHECK(!fi_close(&old.fabric->fid));
    }
}

static void end_daemon(void)
{
    struct ibv_context *context = CHECK(ibv_open_device(CHECK(ibv_get_device_list(NULL))[0]));
    struct ucred daemon;
    socklen_t len = sizeof(daemon);

    CHECK(getsockopt(context->cmd_fd, SOL_SOCKET, SO_PEERCRED, &daemon, &len), ==, 0);
    CHECK(kill(daemon.pid, SIGTERM), ==, 0);
}

int main(int argc, char **argv)
{
    static uint64_t words[2];
    struct fi_context2 sending, receiving;
    const struct way *way = ways;

    CHECK(argc, ==, 3);
    while (strcmp(way->name, argv[2]))
        CHECK(++way < ways + LENGTH(ways));
    open_and_close(argv[1]);
    loop = open_loop(argv[1]);
    if (way->has_counter) {
        struct fi_cntr_attr attr = {.wait_obj = FI_WAIT_UNSPEC};
        CHECK(fi_cntr_open(loop.domain, &attr, &counter, NULL), ==, 0);
        CHECK(fi_ep_bind(loop.endpoint, &counter->fid, FI_SEND | FI_RECV), ==, 0);
    }
    void *key = enable_loop(&loop, words, sizeof(words));

    for (words[0] = 1; words[0] <= MESSAGES; words[0]++) {
        CHECK(fi_recv(loop.endpoint, &words[1], 8, key, FI_ADDR_UNSPEC, &receiving), ==, 0);
        CHECK(fi_send(loop.endpoint, &words[0], 8, key, loop.itself, &sending), ==, 0);
        CHECK(way->wait(2 * words[0]), ==, 0);
        CHECK(words[1], ==, words[0]);
    }
    end_daemon();
    CHECK(way->wait(2 * MESSAGES + 1), ==, way->failure);
    return 0;
}
