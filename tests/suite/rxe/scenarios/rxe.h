/* These scenarios pass on the model and on the real rdma_rxe alike. */
#pragma once

#define SCENARIO_DEFAULTS .devices = "rxe"
#include "kit.h"

enum {
    BAD_KEY = 0x7654321,
    SENDS = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM,
    WRITES = IBV_QP_EX_WITH_RDMA_WRITE,
};

/* Whether `to` has the first `length` bytes of `from`'s pattern at `offset`. */
static inline bool has_pattern(const struct endpoint *to, size_t offset,
                               const struct endpoint *from, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (to->buffer[offset + i] != pattern(from, i))
            return false;
    return true;
}
