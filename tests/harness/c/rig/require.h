/* Checks that end the program with status 1 and say where. */
#pragma once

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

#define FAIL(...)                                                                                  \
    do {                                                                                           \
        fprintf(stderr, "%s:%d: ", __FILE__, __LINE__);                                            \
        fprintf(stderr, __VA_ARGS__);                                                              \
        fputc('\n', stderr);                                                                       \
        exit(1);                                                                                   \
    } while (0)

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (__builtin_expect(!(condition), 0))                                                     \
            FAIL("failed: %s (errno %d)", #condition, errno);                                      \
    } while (0)

#define REQUIRE_EQUAL(actual, expected)                                                            \
    do {                                                                                           \
        long long actual_ = (actual), expected_ = (expected);                                      \
        if (__builtin_expect(actual_ != expected_, 0))                                             \
            FAIL("%s is %lld (%#llx), not %lld (%#llx)", #actual, actual_,                         \
                 (unsigned long long)actual_, expected_, (unsigned long long)expected_);           \
    } while (0)
