/* Named scenarios, of which a program runs the one that its first argument names. */
#pragma once

#include "require.h"

struct scenario {
    const char *name;
    void (*run)(void);
};

/* Defines a scenario. The linker gathers them from all of a program's files. */
#define SCENARIO(name)                                                                             \
    static void name(void);                                                                        \
    __attribute__((used, section("scenarios"))) static struct scenario name##_entry = {#name,      \
                                                                                       name};      \
    static void name(void)

/* With no argument, lists the names. */
static inline int run_scenario(int argc, char **argv)
{
    extern struct scenario __start_scenarios[], __stop_scenarios[];

    for (const struct scenario *scenario = __start_scenarios; scenario != __stop_scenarios;
         scenario++) {
        if (argc < 2) {
            puts(scenario->name);
        } else if (strcmp(scenario->name, argv[1]) == 0) {
            scenario->run();
            return 0;
        }
    }
    if (argc >= 2)
        FAIL("no scenario is named %s", argv[1]);
    return 0;
}
