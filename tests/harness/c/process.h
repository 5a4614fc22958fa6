/* What scenarios need of the operating system. Each call checks its own result. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

/* Only a failing run waits this long. */
enum { PATIENCE_SECONDS = 30 };

/* Evaluates `condition` until it holds or patience runs out, and says which. */
#define EVENTUALLY(condition)                                                                      \
    ({                                                                                             \
        bool held_;                                                                                \
        for (double start_ = seconds(); !(held_ = (condition)) && keep_waiting(start_);)           \
            continue;                                                                              \
        held_;                                                                                     \
    })
double seconds(void);
bool keep_waiting(double start);
bool is_readable(int fd, int milliseconds);

/* Zeroed private memory, which is not the heap's. */
void *pages(size_t length);
void *pages_at(uintptr_t address, size_t length);
/* A memfd of this size. If `bytes` is not NULL, it is also mapped there. */
int memory_file(size_t size, uint8_t **bytes);

/* for (struct mapping mapping = {0}; next_mapping(&mapping);) visits the lines of the map. */
struct mapping {
    FILE *maps;
    unsigned long start, end;
    char permissions[5], line[512];
};
bool next_mapping(struct mapping *mapping);

/* A fork whose child dies with the thread that made it. */
pid_t spawn(void);
/* Waits for a child, and returns what waitpid reports. */
int status_of(pid_t child);

/* A number from the environment. */
uint64_t setting(const char *variable, uint64_t otherwise);
