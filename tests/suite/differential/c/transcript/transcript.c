#include "transcript.h"

#include "require.h"

#include <stdarg.h>

struct rng rng;
bool old_api;

void transcribe(const struct action *actions, size_t count, uint64_t seed, unsigned steps)
{
    unsigned total = 0;

    for (size_t i = 0; i < count; i++)
        total += actions[i].weight;
    for (unsigned step = 0; step < steps; step++) {
        const struct action *action = actions;
        rng.state = seed << 32 | step;
        rng.state = rng_next(&rng);
        for (unsigned pick = BELOW(total); pick >= action->weight; action++)
            pick -= action->weight;
        printf("\n%u %s\n", step, action->name);
        /* So that a crash shows its step. */
        fflush(stdout);
        action->perform();
    }
}

void say(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    printf("  ");
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
}

void say_bytes(const char *label, const void *data, size_t length)
{
    printf("  %s", label);
    for (size_t i = 0; i < length; i++)
        printf(i % 8 ? "%02x" : " %02x", ((const uint8_t *)data)[i]);
    putchar('\n');
}

/* For a feature that the kernel lacks, the C providers pass on whichever errno the ioctl gave. */
static int unified(int error)
{
    return error == ENOTTY || error == EPROTONOSUPPORT ? EOPNOTSUPP : error;
}

bool say_created(const void *object)
{
    if (!object)
        say("errno %d", unified(errno));
    else
        say("created%s", last_user_handle == (uintptr_t)object ? ", and its events name it" : "");
    last_user_handle = 0;
    return object;
}

bool say_result(int result)
{
    say("returns %d", unified(result));
    return result == 0;
}
