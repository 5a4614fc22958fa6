/*
 * Opens and closes a provider's library three times, and uses its device after each closing.
 *
 * It is not linked to libibverbs, which therefore comes and goes with the provider if it can.
 */
#include "check.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>

#define VERB(name) ((__typeof__(name) *)dlsym(verbs, #name))

int main(int argc, char **argv)
{
    CHECK(argc, ==, 2);
    for (int round = 0; round < 3; round++) {
        dlclose(CHECK(dlopen(argv[1], RTLD_NOW)));

        void *verbs = CHECK(dlopen("libibverbs.so.1", RTLD_NOW));
        int count = 0;
        struct ibv_device **devices = VERB(ibv_get_device_list)(&count);
        CHECK(count, ==, 1);
        struct ibv_context *context = CHECK(VERB(ibv_open_device)(devices[0]));
        CHECK(VERB(ibv_dealloc_pd)(CHECK(VERB(ibv_alloc_pd)(context))), ==, 0);
        CHECK(VERB(ibv_close_device)(context), ==, 0);
        puts(devices[0]->name);
        VERB(ibv_free_device_list)(devices);
        dlclose(verbs);
    }
    return 0;
}
