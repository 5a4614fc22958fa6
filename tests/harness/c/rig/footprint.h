/* What the process holds, to show that a sequence of calls gives everything back. */
#pragma once

#include <stdint.h>

struct footprint {
    int64_t heap_bytes;
    /* In shared mappings. */
    int64_t mapped_bytes;
    int64_t descriptors;
};

struct footprint footprint(void);
/* Exits, naming `what`, unless the footprint is as it was `before`. */
void require_footprint(struct footprint before, const char *what);
