/* Preloaded into a server of librdmacm, this says when its clients may start. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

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
