#include "footprint.h"

#include "heap.h"
#include "kit.h"
#include "tap.h"

#include <dirent.h>

static int64_t mapped_bytes(void)
{
    int64_t bytes = 0;

    for (struct mapping mapping = {0}; next_mapping(&mapping);)
        if (mapping.permissions[3] == 's')
            bytes += mapping.end - mapping.start;
    return bytes;
}

static int64_t descriptors(void)
{
    DIR *folder = CHECK(opendir("/proc/self/fd"));
    int64_t count = 0;

    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

struct footprint footprint(void)
{
    tap_below = true;
    struct footprint footprint = {heap_in_use(), mapped_bytes(), descriptors()};
    tap_below = false;
    return footprint;
}

void require_footprint(struct footprint before, const char *what)
{
    struct footprint after = footprint();

    if (memcmp(&before, &after, sizeof(before)))
        FAIL("%s leaked %lld bytes of heap, %lld mapped bytes and %lld descriptors", what,
             (long long)(after.heap_bytes - before.heap_bytes),
             (long long)(after.mapped_bytes - before.mapped_bytes),
             (long long)(after.descriptors - before.descriptors));
}
