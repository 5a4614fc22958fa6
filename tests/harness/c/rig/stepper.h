/*
 * Single-steps this thread and records, in order, its fences, its atomic instructions and its
 * accesses to watched memory. That shows what no test on ordinary memory can: every doorbell, and
 * where the barriers fall in the binary that ships. It needs x86-64's trap flag, and exits
 * elsewhere.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum event_kind { ATOMIC, STORE_FENCE, LOAD_FENCE, FULL_FENCE, LOAD, STORE };

struct event {
    enum event_kind kind;
    const uint8_t *address;
    /* The 32 bits at an aligned `address` afterwards. */
    uint32_t value;
};

struct events {
    const struct event *first, *end;
};

/* Watches the pages of this range until the next stepper_stop. */
void stepper_watch(const volatile void *start, size_t length);
void stepper_start(void);
struct events stepper_stop(void);

unsigned count_events(struct events events, enum event_kind kind);
