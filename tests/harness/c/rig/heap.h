/*
 * The executable defines malloc and its kin, to count what providers and libibverbs allocate and
 * to make one allocation fail. What happens below the tap is left out.
 */
#pragma once

#include <stdint.h>

/* Allocations that this thread has attempted. */
extern __thread uint64_t heap_attempts;
/* The attempt with this number fails; 0 for none. */
extern __thread uint64_t heap_failing_attempt;

/* Bytes in use, over all threads. Only differences mean anything. */
int64_t heap_in_use(void);
