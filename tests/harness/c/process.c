#include "kit.h"

#include <sys/prctl.h>

double seconds(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

bool keep_waiting(double start)
{
    const double waited = seconds() - start;

    if (waited < 0.001)
        sched_yield();
    else
        usleep(100);
    return waited < PATIENCE_SECONDS;
}

bool is_readable(int fd, int milliseconds)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, milliseconds) == 1;
}

void *pages_at(uintptr_t address, size_t length)
{
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED_NOREPLACE : 0);
    void *start = mmap((void *)address, length, PROT_READ | PROT_WRITE, flags, -1, 0);

    CHECK(start != MAP_FAILED);
    return start;
}

void *pages(size_t length)
{
    return pages_at(0, length);
}

int memory_file(size_t size, uint8_t **bytes)
{
    int fd = memfd_create("memory", MFD_ALLOW_SEALING);

    CHECK(ftruncate(fd, size), ==, 0);
    if (bytes)
        CHECK((*bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) != MAP_FAILED);
    return fd;
}

bool next_mapping(struct mapping *at)
{
    if (!at->maps)
        at->maps = CHECK(fopen("/proc/self/maps", "re"));
    if (!fgets(at->line, sizeof(at->line), at->maps)) {
        fclose(at->maps);
        return false;
    }
    CHECK(sscanf(at->line, "%lx-%lx %4s", &at->start, &at->end, at->permissions), ==, 3);
    return true;
}

pid_t spawn(void)
{
    pid_t child = fork();

    CHECK(child, >=, 0);
    if (!child)
        CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL), ==, 0);
    return child;
}

int status_of(pid_t child)
{
    int status;

    CHECK(waitpid(child, &status, 0), ==, child);
    return status;
}

uint64_t setting(const char *variable, uint64_t otherwise)
{
    const char *value = getenv(variable);
    return value ? strtoull(value, NULL, 0) : otherwise;
}
