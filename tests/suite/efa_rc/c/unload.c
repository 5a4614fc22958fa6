/* Unloads libibverbs with a device open, and so with the layer's thread running. */
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

int main(void)
{
    void *verbs = CHECK(dlopen("libibverbs.so.1", RTLD_NOW));
    void **(*list)(int *) = CHECK(dlsym(verbs, "ibv_get_device_list"));
    void *(*open_device)(void *) = CHECK(dlsym(verbs, "ibv_open_device"));
    int status;

    CHECK(open_device(CHECK(*list(NULL))));
    CHECK(dlclose(verbs), ==, 0);
    /* The handlers for fork and exit are still called. */
    if (fork() == 0)
        exit(0);
    CHECK(wait(&status), >, 0);
    return status;
}
