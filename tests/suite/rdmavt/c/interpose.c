/*
 * Watches the provider's system calls on the device, by defining libc's functions in the program.
 * Providers are loaded late, so this needs -rdynamic.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "scenario.h"

int commands_issued;
int mappings_to_fail;

#define NEXT(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

static bool is_device(int fd)
{
    return context && fd == context->cmd_fd;
}

static void count_command(int fd)
{
    if (is_device(fd))
        __atomic_fetch_add(&commands_issued, 1, __ATOMIC_RELAXED);
}

static bool fails_to_map(int fd)
{
    if (!is_device(fd) || mappings_to_fail == 0)
        return false;
    mappings_to_fail--;
    errno = ENOMEM;
    return true;
}

ssize_t write(int fd, const void *bytes, size_t length)
{
    count_command(fd);
    return NEXT(write)(fd, bytes, length);
}

int ioctl(int fd, unsigned long request, ...)
{
    va_list arguments;

    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    count_command(fd);
    return NEXT(ioctl)(fd, request, argument);
}

void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    return fails_to_map(fd) ? MAP_FAILED
                            : NEXT(mmap)(address, length, protection, flags, fd, offset);
}

void *mmap64(void *address, size_t length, int protection, int flags, int fd, off64_t offset)
{
    return mmap(address, length, protection, flags, fd, offset);
}
