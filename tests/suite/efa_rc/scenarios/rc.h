/* What every scenario of RC on EFA starts from. */
#pragma once

#define SCENARIO_DEFAULTS                                                                          \
    .devices = "efa", .providers = "ferrule", .options = "--efa-rc --devices 2"
#define ENDPOINT_DEFAULTS .send_sges = 4, .recv_sges = 4
#include "kit.h"

enum { MIB = 1 << 20, ALL_OPERATIONS = 0x7f };

/* Reads and acknowledges the next asynchronous event. */
static inline struct ibv_async_event next_event(struct ibv_context *context)
{
    struct ibv_async_event event;

    CHECK(is_readable(context->async_fd, PATIENCE_SECONDS * 1000));
    CHECK(ibv_get_async_event(context, &event), ==, 0);
    ibv_ack_async_event(&event);
    return event;
}
