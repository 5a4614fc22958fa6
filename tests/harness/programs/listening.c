/* Preloaded into a pair of librdmacm's programs, this says when the client may start. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

/* None of these has more than three arguments, and each travels in a register. */
#define ANNOUNCE(name)                                                                             \
    int name(long first, long second, long third)                                                  \
    {                                                                                              \
        int (*next)(long, long, long) = dlsym(RTLD_NEXT, #name);                                   \
        const int result = next(first, second, third);                                             \
                                                                                                   \
        fputs("listening.c: ready\n", stderr);                                                     \
        return result;                                                                             \
    }

ANNOUNCE(rdma_listen)
ANNOUNCE(rlisten)
ANNOUNCE(rdma_join_multicast)
ANNOUNCE(rdma_join_multicast_ex)

/* rping frees its channel while a thread still uses it, and fails if that thread is slow. */
void rdma_destroy_event_channel(void *channel)
{
    void (*next)(void *) = dlsym(RTLD_NEXT, "rdma_destroy_event_channel");

    if (strcmp(program_invocation_short_name, "rping"))
        next(channel);
}
