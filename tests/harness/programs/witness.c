/*
 * A preload library that tells which library served each device.
 *
 * When a process that has loaded libibverbs exits, this asks libibverbs for its devices and the
 * loader for the file that holds each one's driver table. It intercepts nothing, and takes
 * no provider's word.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

/* How libibverbs' private record of a device begins, in every release. */
struct device_record {
    struct ibv_device device;
    const void *driver_table;
};

static void report_device(const struct device_record *record)
{
    Dl_info owner;
    char path[PATH_MAX];
    if (dladdr(record->driver_table, &owner) && realpath(owner.dli_fname, path))
        dprintf(2, "witness: %s %s\n", record->device.name, path);
}

__attribute__((destructor)) static void report(void)
{
    void *verbs = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!verbs)
        return;

    struct ibv_device **(*list_devices)(int *) = dlsym(verbs, "ibv_get_device_list");
    for (struct ibv_device **device = list_devices(NULL); device && *device; device++)
        report_device((const struct device_record *)*device);
}
