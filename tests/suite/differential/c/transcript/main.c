/* Prints the transcript of a random sequence of calls: SEED STEPS [old]. */
#include "transcript.h"

#include <stdarg.h>

struct rng rng;
bool old_api;
static uint64_t seed, steps;

void transcribe(const struct action *actions, size_t count)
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

int main(int argc, char **argv)
{
    CHECK(argc, >=, 3);
    seed = atoi(argv[1]);
    steps = atoi(argv[2]);
    old_api = argc > 3;
    tap.before_command = note_command;
    tap.after_command = say_command;
    puts("open");
    open_rig();
    a->channel = CHECK(ibv_create_comp_channel(a->context));
    (is_efa(a->context) ? efa_transcribe : rvt_transcribe)();
    return 0;
}
