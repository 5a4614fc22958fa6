/*
 * The one registry of scenarios, and a main() for programs that have none of their own.
 *
 *     PROGRAM [-d DEVICE] NAME    runs one scenario
 *     PROGRAM [-d DEVICE] --transcript [NAME...]    runs these or all, each in a process of its own
 *     PROGRAM --list    prints a line for each: its name, and a tab and KEY=VALUE for each need
 */
#pragma once

/* The strings tell the Rust side how to run the scenario and what must come of it. */
struct scenario {
    const char *name;
    void (*run)(void);
    /* If set, this is called instead, and must call `run`. */
    void (*around)(void (*run)(void));
    /* Kinds of device, such as "hfi1 qib". By default, all. */
    const char *devices;
    /* "system" or "ferrule". By default, both. */
    const char *providers;
    /* Words for `ferrule run`, such as "--devices 2 --set max_ah=8", and one rule for --fault. */
    const char *options, *fault;
    /* "newest" if the distribution's release of rdma-core is too old for it. */
    const char *release;
    /* What its output must contain. */
    const char *says;
    /* How the C provider must fail it: "SIGSEGV", "SIGFPE", or words of the failed check. */
    const char *c_fails;
    /* The release from which the C provider passes it after all. */
    const char *c_fixed;
    /* The oldest Linux that can run it, or "none" if only the simulator can. */
    const char *kernel;
    /* "yes" if it is only a part of a test that is written in Rust. */
    const char *manual;
    struct scenario *next;
};

/* A file may define this before its includes. What a scenario states overrides it. */
#ifndef SCENARIO_DEFAULTS
#define SCENARIO_DEFAULTS .next = 0
#endif
#pragma GCC diagnostic ignored "-Woverride-init"

/* SCENARIO(name, .devices = "efa") { ... } */
#define SCENARIO(name, ...)                                                                        \
    static void run_##name(void);                                                                  \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        static struct scenario entry = {#name, run_##name, SCENARIO_DEFAULTS, __VA_ARGS__};        \
        register_scenario(&entry);                                                                 \
    }                                                                                              \
    static void run_##name(void)

/* For scenarios that differ only in a function's arguments, or in how they are run. */
#define SCENARIO_OF(name, call, ...)                                                               \
    SCENARIO(name, __VA_ARGS__)                                                                    \
    {                                                                                              \
        call;                                                                                      \
    }

void register_scenario(struct scenario *scenario);
