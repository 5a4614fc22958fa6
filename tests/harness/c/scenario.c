#include "kit.h"

/* In order of name. */
static struct scenario *scenarios;

void register_scenario(struct scenario *scenario)
{
    struct scenario **place = &scenarios;

    while (*place && strcmp((*place)->name, scenario->name) < 0)
        place = &(*place)->next;
    if (*place && strcmp((*place)->name, scenario->name) == 0)
        FAIL("two scenarios are named %s", scenario->name);
    scenario->next = *place;
    *place = scenario;
}

static void list(const struct scenario *scenario)
{
#define NEED(key) (scenario->key ? printf("\t" #key "=%s", scenario->key) : 0)
    printf("%s", scenario->name);
    NEED(devices), NEED(providers), NEED(options), NEED(fault), NEED(release), NEED(says);
    NEED(c_fails), NEED(c_fixed), NEED(kernel), NEED(manual);
    putchar('\n');
}

static _Noreturn void run(const struct scenario *scenario)
{
    /* A C provider may crash or spin. */
    if (scenario->c_fails) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        setrlimit(RLIMIT_CPU, &(struct rlimit){20, 20});
    }
    if (scenario->around)
        scenario->around(scenario->run);
    else
        scenario->run();
    exit(0);
}

static void transcribe(const struct scenario *scenario)
{
    /* Before the fork, since loading the providers takes longer than most scenarios. */
    find_device(false);
    printf("== %s\n", scenario->name);
    pid_t child = spawn();
    if (!child)
        run(scenario);
    CHECK(status_of(child), ==, 0);
}

static const struct scenario *find(const char *name)
{
    for (const struct scenario *scenario = scenarios; scenario; scenario = scenario->next)
        if (strcmp(scenario->name, name) == 0)
            return scenario;
    FAIL("no scenario is named %s; --list shows them", name);
}

__attribute__((weak)) int main(int argc, char **argv)
{
    char **words = argv + 1;

    if (argc > 3 && strcmp(words[0], "-d") == 0) {
        chosen_device = words[1];
        words += 2;
    }
    const bool transcribes = words[0] && strcmp(words[0], "--transcript") == 0;
    if (!words[0] || (words[1] && !transcribes))
        FAIL("usage: %s [-d DEVICE] NAME | --list | --transcript [NAME...]", argv[0]);

    setvbuf(stdout, NULL, _IOLBF, 0);
    if (!transcribes && strcmp(words[0], "--list"))
        run(find(words[0]));
    for (const struct scenario *each = scenarios; each && !words[1]; each = each->next)
        (transcribes ? transcribe : list)(each);
    while (*++words)
        transcribe(find(*words));
    return 0;
}
