/*
 * A preload library that tells which library served each device.
 *
 * When a process that has loaded libibverbs exits, this asks libibverbs for its devices and the
 * dynamic loader for the file that holds each one's driver table. It intercepts nothing, and takes
 * no provider's word.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>

/* How libibverbs' private record of a device begins, in every release. */
struct device_record {
    struct ibv_device device;
    const void *driver_table;
};

__attribute__((destructor)) static void report(void)
{
    void *verbs = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!verbs)
        return;

    struct ibv_device **(*list_devices)(int *) = dlsym(verbs, "ibv_get_device_list");
    for (struct ibv_device **device = list_devices(NULL); device && *device; device++) {
        const struct device_record *record = (const struct device_record *)*device;
        Dl_info owner;
        if (dladdr(record->driver_table, &owner))
            dprintf(2, "witness: %s %s\n", record->device.name, owner.dli_fname);
    }
}
