/*
 * A transcript is what a provider did, as text with nothing in it that may differ between two
 * right providers: no pointers, no request ids, and no sign of how a command was carried.
 */
#pragma once

#include "kit.h"
#include "rig/rig.h"
#include "rig/rng.h"
#include "rig/tap.h"

extern struct rng rng;
/* Keep to what release 44 has. */
extern bool old_api;

#define BELOW(limit) rng_below(&rng, limit)
#define ONE_IN(odds) rng_one_in(&rng, odds)
#define PICK(...) RNG_PICK(&rng, __VA_ARGS__)
/* Usually `valid`, and otherwise one of the rest. */
#define MOSTLY(valid, ...) (ONE_IN(14) ? PICK(__VA_ARGS__) : (long long)(valid))

struct action {
    const char *name;
    unsigned weight;
    void (*perform)(void);
};

#define ACTION(function, weight) ((struct action){#function, weight, function})

/* Performs the actions. Each step has a seed of its own, so one difference doesn't spread. */
void transcribe(const struct action *actions, size_t count);

void say(const char *format, ...) __attribute__((format(printf, 1, 2)));
void say_bytes(const char *label, const void *data, size_t length);
/* Says whether a create succeeded, or its errno. */
bool say_created(const void *object);
/* Says a call's result, and returns whether it is 0. */
bool say_result(int result);

/* Hooks for the tap, which together say each command that has changed something. */
int note_command(struct command *command);
void say_command(struct command *command, int error);

/* What the last create asked the kernel to put in the object's events. */
extern uint64_t last_user_handle;

void efa_transcribe(void);
void rvt_transcribe(void);

/* Random calls that are the same on every device, and the objects that they make. */
enum { DOMAINS = 4, ADDRESSES = 3, REGIONS = 3 };

/* Slots are NULL while they are free. */
extern struct ibv_pd *domains[DOMAINS];
extern struct ibv_mr *regions[REGIONS];

/* Any that exists, or the rig's. */
struct ibv_pd *some_pd(void);
struct ibv_ah *some_ah(void);
/* Mostly within the rig's buffer; `length` is drawn from 0 to `max_length`. */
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
