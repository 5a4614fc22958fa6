/* What the scenarios of the EFA model share. They need no simulator, and run on efa.ko too. */
#pragma once

#define SENDS_AND_READS (IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ)
#define ENDPOINT_DEFAULTS                                                                          \
    .depth = DEPTH, .size = BYTES, .extended_cq = true, .cqe = 2 * DEPTH,                          \
    .wc_flags = IBV_WC_STANDARD_FLAGS, .send_ops = SENDS_AND_READS

#include "kit.h"

enum { BYTES = 3 << 20, DEPTH = 64 };

/* The next completion has this id and this status of the device's. Evaluates to it. */
#define ENDS(end, id, device_status)                                                               \
    ({                                                                                             \
        const struct ibv_wc wc_ = next_completion(end);                                            \
        CHECK(wc_.wr_id, ==, id);                                                                  \
        CHECK(wc_.vendor_err, ==, device_status);                                                  \
        CHECK(wc_.status == IBV_WC_SUCCESS, ==, (device_status) == 0);                             \
        wc_;                                                                                       \
    })

/* Reads into the start of a's buffer. */
static inline void post_read(uint64_t id, uint32_t rkey, const void *from, uint32_t length)
{
    struct ibv_send_wr *wr = request(a, id, IBV_WR_RDMA_READ, length);

    wr->wr.rdma.rkey = rkey;
    wr->wr.rdma.remote_addr = (uintptr_t)from;
    post(a, wr);
}
