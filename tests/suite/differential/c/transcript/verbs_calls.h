/* Random calls that are the same on every device, and the objects that they make. */
#pragma once

#include "session.h"
#include "transcript.h"

enum { DOMAINS = 4, ADDRESSES = 3, REGIONS = 3 };

extern struct session session;
extern struct ibv_comp_channel *channel;
/* Slots are NULL while they are free. */
extern struct ibv_pd *domains[DOMAINS];
extern struct ibv_mr *regions[REGIONS];

void open_transcribed_session(void);

/* Any that exists, or the session's. */
struct ibv_pd *some_pd(void);
struct ibv_ah *some_ah(void);
/* Mostly within the session's buffer; `length` is drawn from 0 to `max_length`. */
struct ibv_sge some_sge(uint32_t max_length);

/* Each of these makes an object in a free slot, or destroys the one that is there. */
void toggle_pd(void);
void toggle_region(void);
void toggle_address(void);

void query_device(void);
void query_port(void);
void query_this_qp(struct ibv_qp *qp);
/* Tries to take `qp` to `state`, sometimes with wrong attributes. Returns whether it did. */
bool modify_this_qp(struct ibv_qp *qp, enum ibv_qp_state state);
/* The next state on the way to RTS, and from there sometimes another. */
enum ibv_qp_state some_next_state(const struct ibv_qp *qp);
void say_capacities(const struct ibv_qp_cap *cap);
/* The position of `bad` in `list`, or -1 if it is NULL. */
#define POSITION(bad, list) ((bad) ? (int)((bad) - (list)) : -1)
