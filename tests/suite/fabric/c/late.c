/* Links no RDMA library. Opens the one that it is given, and says which libibverbs and provider
 * serve the device. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>

static void describe(const char *role, const void *address)
{
    Dl_info info;
    printf("%s %s\n", role, address && dladdr(address, &info) ? info.dli_fname : "none");
}

int main(int argc, char **argv)
{
    if (argc < 2 || dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD))
        return 2;
    void *library = dlopen(argv[1], RTLD_NOW);
    struct ibv_device **(*list)(int *) = dlvsym(library, "ibv_get_device_list", "IBVERBS_1.1");
    struct ibv_context *(*open_device)(struct ibv_device *) =
        dlvsym(library, "ibv_open_device", "IBVERBS_1.1");
    struct ibv_device **devices = list(NULL);
    const struct ibv_context *context = devices && devices[0] ? open_device(devices[0]) : NULL;
    if (!context)
        return 1;
    describe("libibverbs", dlsym(library, "ibv_get_device_name"));
    describe("provider", context->ops.post_send);
    describe("poll", context->ops.poll_cq);
    return 0;
}
