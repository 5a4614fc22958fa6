/* A preload library that prints why ibv_create_qp failed, which ibv_rc_pingpong keeps to itself. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <string.h>

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes)
{
    __typeof__(ibv_create_qp) *create = dlvsym(RTLD_NEXT, "ibv_create_qp", "IBVERBS_1.1");
    errno = 0;
    struct ibv_qp *qp = create(pd, attributes);
    if (!qp)
        fprintf(stderr, "ibv_create_qp: %s\n", strerrorname_np(errno));
    return qp;
}
