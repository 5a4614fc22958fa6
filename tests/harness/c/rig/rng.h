/* A seeded generator (SplitMix64), the same on every machine. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct rng {
    uint64_t state;
};

static inline uint64_t rng_next(struct rng *rng)
{
    uint64_t z = rng->state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

static inline uint32_t rng_below(struct rng *rng, uint32_t limit)
{
    return rng_next(rng) % limit;
}

static inline bool rng_one_in(struct rng *rng, uint32_t odds)
{
    return rng_below(rng, odds) == 0;
}

#define RNG_PICK(rng, ...)                                                                         \
    ({                                                                                             \
        const long long choices_[] = {__VA_ARGS__};                                                \
        choices_[rng_below(rng, sizeof(choices_) / sizeof(choices_[0]))];                          \
    })
