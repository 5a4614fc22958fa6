#include "heap.h"

#include "tap.h"

#include <errno.h>
#include <link.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *block);

__thread uint64_t heap_attempts;
__thread uint64_t heap_failing_attempt;
static _Atomic int64_t in_use;

int64_t heap_in_use(void)
{
    return in_use;
}

/* The shim also allocates in calls that the tap doesn't wrap, such as open. */
static uintptr_t shim_start, shim_end;

static int note_shim(struct dl_phdr_info *library, size_t size, void *unused)
{
    (void)size, (void)unused;
    for (unsigned i = 0; strstr(library->dlpi_name, "ferrule-shim") && i < library->dlpi_phnum;
         i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X) {
            shim_start = library->dlpi_addr + segment->p_vaddr;
            shim_end = shim_start + segment->p_memsz;
        }
    }
    return 0;
}

__attribute__((constructor)) static void find_shim(void)
{
    dl_iterate_phdr(note_shim, NULL);
}

#define CALLER_COUNTS                                                                              \
    (!tap_below && (uintptr_t)__builtin_return_address(0) - shim_start >= shim_end - shim_start)

static bool refused(bool counts)
{
    if (!counts || ++heap_attempts != heap_failing_attempt)
        return false;
    errno = ENOMEM;
    return true;
}

static void *counted(bool counts, void *block)
{
    if (counts)
        in_use += malloc_usable_size(block);
    return block;
}

void *malloc(size_t size)
{
    return refused(CALLER_COUNTS) ? NULL : counted(CALLER_COUNTS, __libc_malloc(size));
}

void *calloc(size_t count, size_t size)
{
    return refused(CALLER_COUNTS) ? NULL : counted(CALLER_COUNTS, __libc_calloc(count, size));
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return refused(CALLER_COUNTS) ? NULL : counted(CALLER_COUNTS, __libc_memalign(alignment, size));
}

int posix_memalign(void **block, size_t alignment, size_t size)
{
    if (refused(CALLER_COUNTS))
        return ENOMEM;
    *block = counted(CALLER_COUNTS, __libc_memalign(alignment, size));
    return *block ? 0 : ENOMEM;
}

void *realloc(void *block, size_t size)
{
    if (refused(CALLER_COUNTS))
        return NULL;
    if (CALLER_COUNTS)
        in_use -= malloc_usable_size(block);
    return counted(CALLER_COUNTS, __libc_realloc(block, size));
}

void free(void *block)
{
    if (CALLER_COUNTS)
        in_use -= malloc_usable_size(block);
    __libc_free(block);
}
