/* The figures for RC on EFA that no other program gives. Each scenario prints its own. */
#define ENDPOINT_DEFAULTS .send_sges = 1, .recv_sges = 1
#include "kit.h"

#include <valgrind/callgrind.h>

enum { MIB = 1 << 20, DEPTH = 8, TRANSFERS = 200, TURNS = 11, BURST = 16, BURSTS = 50, SIZE = 256 };

static struct ibv_wc wait_for(struct endpoint *end)
{
    struct ibv_wc wc;

    while (ibv_poll_cq(end->cq, 1, &wc) == 0)
        continue;
    CHECK(wc.status, ==, IBV_WC_SUCCESS);
    return wc;
}

/* In GB/s, with each of the requests in flight on a range of its own. */
static double bandwidth(struct endpoint *end, enum ibv_wr_opcode opcode)
{
    const double start = seconds();

    for (unsigned i = 0; i < TRANSFERS + DEPTH; i++) {
        const uint64_t range = i < DEPTH ? i : wait_for(end).wr_id;
        struct ibv_send_wr *wr = request(end, range, opcode, MIB);
        wr->sg_list->addr += range * MIB;
        wr->wr.rdma.remote_addr += range * MIB;
        if (i < TRANSFERS)
            post(end, wr);
    }
    return (double)TRANSFERS * MIB / 1e9 / (seconds() - start);
}

/* Prints RC's bandwidth over SRD's in each turn, for writes and then for reads. */
SCENARIO(bandwidths)
{
    const uint64_t operations = IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE;

    open_pair(.size = DEPTH * MIB, .send_ops = operations, .type = SRD);
    struct endpoint *srd = a;
    open_pair(.size = DEPTH * MIB, .send_ops = operations);
    for (unsigned turn = 0; turn < TURNS; turn++)
        for (enum ibv_wr_opcode opcode = 0; opcode <= IBV_WR_RDMA_READ; opcode += IBV_WR_RDMA_READ)
            printf("%f\n", bandwidth(a, opcode) / bandwidth(srd, opcode));
}

/* As in the benchmark of libfabric, a post is of one request and a poll has room for a burst. */
static void burst(void)
{
    for (unsigned i = 0; i < BURST; i++)
        post_receive(a, i, SIZE);
    for (unsigned i = 0; i < BURST; i++)
        post_send(a, i, IBV_WR_SEND, SIZE);
    /* Polls that find nothing would count the simulator's delay. */
    for (unsigned taken = 0; taken < 2 * BURST;) {
        struct ibv_wc wcs[BURST];
        const int count = ibv_poll_cq(a->cq, BURST, wcs);
        CHECK(count >= 0);
        if (count == 0)
            usleep(500);
        for (int i = 0; i < count; i++, taken++)
            CHECK(wcs[i].status == IBV_WC_SUCCESS && wcs[i].byte_len == SIZE);
    }
}

/* Prints how many messages callgrind has counted, in all threads. */
SCENARIO(messages)
{
    a = new_loop();
    for (int i = 0; i < 4; i++)
        burst();
    CALLGRIND_ZERO_STATS;
    for (int i = 0; i < BURSTS; i++)
        burst();
    CALLGRIND_DUMP_STATS;
    printf("%d\n", BURSTS * BURST);
}

/* Prints the percentage of a core that a connected pair uses once its traffic has ended. */
SCENARIO(idle)
{
    open_pair();
    post_send(a, 1, IBV_WR_RDMA_WRITE, 8);
    wait_for(a);
    sleep(1);
    const clock_t before = clock();
    sleep(1);
    printf("%f\n", 100.0 * (clock() - before) / CLOCKS_PER_SEC);
}

static unsigned long mapped_bytes(void)
{
    unsigned long total = 0;

    for (struct mapping mapping = {0}; next_mapping(&mapping);)
        total += mapping.end - mapping.start;
    return total;
}

/* Prints the KiB that each further QP maps, with queues of 128 requests. */
SCENARIO(memory)
{
    enum { COUNT = 68 };

    a = new_loop(.depth = 128, .send_sges = 4, .recv_sges = 4, .max_inline = 64);
    bounce(a, 1);
    const unsigned long before = mapped_bytes();
    for (int i = 0; i < COUNT; i++)
        bring_up(add_qp(a));
    printf("%f\n", (mapped_bytes() - before) / 1024.0 / COUNT);
}
