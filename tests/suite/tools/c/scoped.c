/* A library that is loaded privately, and whose own scope is the only place with libibverbs in it.
 * The lookup succeeds only if the loader still takes this library for the caller. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>

int finds_its_own_dependency(void)
{
    void *found = dlvsym(RTLD_DEFAULT, "ibv_wc_status_str", "IBVERBS_1.1");
    return found == (void *)ibv_wc_status_str && found == dlsym(RTLD_DEFAULT, "ibv_wc_status_str");
}
