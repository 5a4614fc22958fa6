/*
 * Opens and closes a provider's library three times, and uses its device after each closing.
 *
 * It is not linked to libibverbs, which therefore comes and goes with the provider if it can.
 */
#include <dlfcn.h>
#include <err.h>
#include <infiniband/verbs.h>
#include <stdio.h>

#define VERB(name) ((__typeof__(name) *)dlsym(verbs, #name))

static void *load(const char *name)
{
    void *library = dlopen(name, RTLD_NOW);

    if (!library)
        errx(1, "%s", dlerror());
    return library;
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "usage: reload PROVIDER");
    for (int round = 0; round < 3; round++) {
        dlclose(load(argv[1]));

        void *verbs = load("libibverbs.so.1");
        int count = 0;
        struct ibv_device **devices = VERB(ibv_get_device_list)(&count);
        if (count != 1)
            errx(1, "found %d devices", count);
        struct ibv_context *context = VERB(ibv_open_device)(devices[0]);
        struct ibv_pd *pd = context ? VERB(ibv_alloc_pd)(context) : NULL;
        if (!pd || VERB(ibv_dealloc_pd)(pd) || VERB(ibv_close_device)(context))
            err(1, "using the device");
        puts(devices[0]->name);
        VERB(ibv_free_device_list)(devices);
        dlclose(verbs);
    }
    return 0;
}
