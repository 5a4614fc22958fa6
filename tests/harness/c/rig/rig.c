#include "rig.h"

#include "kit.h"

#include <limits.h>

static void require_expected_provider(const struct ibv_context *context)
{
    const char *expected = getenv("RIG_PROVIDER");
    char path[PATH_MAX];
    Dl_info library;

    /* The device's table of operations follows its public part, and no preload library wraps it. */
    CHECK(dladdr(*(void **)(context->device + 1), &library));
    CHECK(expected && realpath(library.dli_fname, path));
    if (strncmp(path, expected, strlen(expected)))
        FAIL("the device is served by %s, not by a library under %s", path, expected);
}

struct endpoint *rig_with(struct options options)
{
    static uint8_t *buffer;

    options.size = 1 << 17;
    /* Above 4 GiB, so that both halves of an address matter. */
    options.buffer = buffer = buffer ?: pages_at(0x1230000000, options.size);
    a = domain_with(options);
    require_expected_provider(a->context);
    a->ah = CHECK(ibv_create_ah(a->pd, &a->address));
    return a;
}
