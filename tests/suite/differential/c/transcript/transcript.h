/*
 * A transcript is what a provider did, as text with nothing in it that may differ between two
 * right providers: no pointers, no request ids, and no sign of how a command was carried.
 */
#pragma once

#include "rng.h"
#include "tap.h"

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

#define ACTION(function, weight)                                                                   \
    {                                                                                              \
#function, weight, function                                                                \
    }

/* Performs `steps` actions. Each step has a seed of its own, so one difference doesn't spread. */
void transcribe(const struct action *actions, size_t count, uint64_t seed, unsigned steps);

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

void efa_transcribe(uint64_t seed, unsigned steps);
void rvt_transcribe(uint64_t seed, unsigned steps);
