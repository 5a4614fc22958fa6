/* These scenarios judge the simulator's frame, so the C providers serve them. */
#pragma once

#define SCENARIO_DEFAULTS .devices = "efa hfi1", .providers = "system"
#define ENDPOINT_DEFAULTS .type = IBV_QPT_UD, .size = PAGE, .access = EVERY_RIGHT

#include "kit.h"

enum {
    PAGE = 4096,
    EVERY_RIGHT = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
};

/* Sets `a` to an endpoint that has no QP yet. */
#define open_end(...) (a = add_cq(new_domain(__VA_ARGS__)))

/* Gives it a new UD QP that sends to itself with a GRH, which every kind of device can do. */
static inline struct endpoint *echo(struct endpoint *end)
{
    end->address.is_global = 1;
    CHECK(ibv_query_gid(end->context, PORT, 0, &end->address.grh.dgid), ==, 0);
    return connect_to(add_qp(end), NULL);
}
