/*
 * These scenarios print what they see, and must print the same on the simulator as on the kernel.
 * The host has the two OWN addresses, a route to NEIGHBOUR, who isn't there, and none to STRANGER.
 */
#pragma once

#include "../scenarios/ids.h"

#define OWN "192.0.2.1"
#define OWN6 "2001:db8::1"
#define NEIGHBOUR "192.0.2.2"
#define STRANGER "198.51.100.1"

/* Prints a call that gives a negative number on failure, and how it ended. */
#define TRY(...) show_result(#__VA_ARGS__, (__VA_ARGS__))
void show_result(const char *call, long result);

/* Prints the next event on the channel of `id`, and returns the id that it is about. */
#define SHOW_EVENT(id) show_event(#id, (id)->channel)
struct rdma_cm_id *show_event(const char *name, struct rdma_event_channel *channel);
/* Prints whether the channel stays empty for a moment. */
#define SHOW_QUIET(id)                                                                             \
    printf(#id ": %s\n", is_readable((id)->channel->fd, 100) ? "an event" : "nothing")

#define SHOW_ID(id) show_id(#id, id)
void show_id(const char *name, struct rdma_cm_id *id);
#define SHOW_QP_ATTRS(id) show_qp_attrs(#id, id)
void show_qp_attrs(const char *name, struct rdma_cm_id *id);

/* The port's GID, and the service id of `port` in `ps`. */
struct sockaddr_ib *at_gid(enum rdma_port_space ps, uint16_t port);
/* As bare(), with private data. Its first byte is 0 and the others count up. */
struct rdma_conn_param *with_data(uint8_t length);
