/* Every kind of object that the device has, with one way to create and one to destroy it. */
#pragma once

#include "session.h"

struct kind {
    const char *name;
    enum { ON_EFA = 1, ON_RDMAVT = 2, ON_BOTH = 3 } devices;
    void *(*create)(void);
    int (*destroy)(void *object);
    /* Destroying it asks the kernel. */
    bool in_kernel;
};

extern struct session session;

/* Opens the session, and calls `visit` for each kind that this device and provider can create. */
void for_each_kind(void (*visit)(const struct kind *kind));
void close_kinds(void);
