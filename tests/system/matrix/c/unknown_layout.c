/*
 * A preload library that makes libibverbs look like a fork whose QPs are laid out differently.
 *
 * ferrule measures that layout by calling ibv_qp_to_qp_ex on a blank QP, and here learns nothing.
 * Real QPs are passed on, so the C providers work as ever.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
    __typeof__(ibv_qp_to_qp_ex) *real = dlsym(RTLD_NEXT, "ibv_qp_to_qp_ex");

    return qp->context ? real(qp) : NULL;
}
