/* The one assertion. A failure says where and why, and ends the program with status 1. */
#pragma once

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

/*
 * CHECK(condition) has the value of its argument, so it can wrap a call that returns a pointer.
 * CHECK(actual, ==, expected) takes integers and any comparison, and prints both sides.
 */
#ifndef CPPCHECK
#define CHECK(...) FOURTH_(__VA_ARGS__, COMPARE_, , HOLDS_, )(#__VA_ARGS__, __VA_ARGS__)
#else /* It cannot expand one of those inside another. */
#define CHECK(first, ...) checked(first)
#endif

/* 0 if `succeeded`, and otherwise the errno that it set. */
#define ERRNO(succeeded) (errno = 0, (succeeded) ? 0 : errno ? errno : -1)

#define FAIL(format, ...)                                                                          \
    (fprintf(stderr, "%s:%d: " format "\n", __FILE__, __LINE__, ##__VA_ARGS__), exit(1))

#define FOURTH_(first, second, third, fourth, ...) fourth
#define HOLDS_(text, condition)                                                                    \
    ({                                                                                             \
        __auto_type value_ = (condition);                                                          \
        if (__builtin_expect(!value_, 0))                                                          \
            FAIL("failed: %s (errno %d, %m)", text, errno);                                        \
        value_;                                                                                    \
    })
#define COMPARE_(text, actual, relation, expected)                                                 \
    ({                                                                                             \
        const long long left_ = (actual), right_ = (expected);                                     \
        if (__builtin_expect(!(left_ relation right_), 0))                                         \
            FAIL("failed: %s: the value is %lld (%#llx), against %lld (%#llx) (errno %d)", text,   \
                 left_, (unsigned long long)left_, right_, (unsigned long long)right_, errno);     \
    })
