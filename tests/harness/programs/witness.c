/*
 * A preload library that tells which library served each device.
 *
 * When a process that has loaded libibverbs exits, this asks libibverbs for its devices and the
 * kernel for the file that holds each one's driver table. It intercepts nothing, and takes
 * no provider's word.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* How libibverbs' private record of a device begins, in every release. */
struct device_record {
    struct ibv_device device;
    const void *driver_table;
};

/* Not by dladdr: it keeps the name that was asked for when an audit library substitutes another. */
static void report_device(const struct device_record *record)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return;

    unsigned long table = (unsigned long)record->driver_table, start, end;
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, maps) > 0) {
        const char *path = strchr(line, '/');
        if (path && sscanf(line, "%lx-%lx", &start, &end) == 2 && start <= table && table < end)
            dprintf(2, "witness: %s %s", record->device.name, path);
    }
    free(line);
    fclose(maps);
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
