/*
 * Runs scenarios on port 1 of an hfi1 or qib device, and prints a transcript.
 *
 *     cc -pthread -rdynamic -o scenarios *.c -libverbs
 *     ./scenarios [-d DEVICE] [-l] [PREFIX...]
 *
 * All traffic is between QPs of that port. -l lists the names, and prefixes choose among them.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenario.h"

enum { SCENARIO_SECONDS = 100 };

struct ibv_context *context;
struct ibv_pd *pd;
uint16_t lid;

static struct scenario {
    const char *name;
    void (*run)(void);
} scenarios[128];
static int scenario_count;

void add_scenario(const char *name, void (*run)(void))
{
    MUST(scenario_count < LENGTH(scenarios));
    scenarios[scenario_count++] = (struct scenario){name, run};
}

void give_up(const char *step)
{
    printf("gave up at %s: %s\n", step, strerror(errno));
    exit(EXIT_FAILURE);
}

static struct ibv_device *find_device(const char *name)
{
    struct ibv_device **devices = ibv_get_device_list(NULL), **device = devices;

    MUST(devices);
    while (*device && name && strcmp(ibv_get_device_name(*device), name))
        device++;
    if (!*device) {
        fprintf(stderr, "no device %s; ibv_devices lists them\n", name ? name : "was found");
        exit(EXIT_FAILURE);
    }
    return *device;
}

void open_device(struct ibv_device *device)
{
    struct ibv_port_attr port;

    MUST(context = ibv_open_device(device));
    MUST(fcntl(context->async_fd, F_SETFL, O_NONBLOCK) == 0);
    MUST(pd = ibv_alloc_pd(context));
    MUST(ibv_query_port(context, PORT, &port) == 0);
    lid = port.lid;
}

/* Some legal calls crash the C providers, and that belongs in the transcript. */
static void report_crash(int signal)
{
    static const char line[] = "crashed\n";

    (void)signal;
    _exit(write(STDOUT_FILENO, line, sizeof(line) - 1) < 0);
}

static bool run(const struct scenario *scenario, struct ibv_device *device)
{
    int status;

    printf("== %s\n", scenario->name);
    pid_t child = fork();
    MUST(child >= 0);
    if (child == 0) {
        signal(SIGSEGV, report_crash);
        alarm(SCENARIO_SECONDS);
        open_device(device);
        scenario->run();
        show_leftovers();
        exit(EXIT_SUCCESS);
    }
    MUST(waitpid(child, &status, 0) == child);
    if (WIFSIGNALED(status))
        printf("ended by %s\n", strsignal(WTERMSIG(status)));
    return status == 0;
}

static bool is_chosen(const char *name, char **prefixes)
{
    for (char **prefix = prefixes; *prefix; prefix++)
        if (strncmp(name, *prefix, strlen(*prefix)) == 0)
            return true;
    return !*prefixes;
}

static int by_name(const void *left, const void *right)
{
    return strcmp(((const struct scenario *)left)->name, ((const struct scenario *)right)->name);
}

int main(int argc, char **argv)
{
    const char *name = NULL;
    bool lists = false, all_ran = true;
    int chosen = 0;

    for (int option; (option = getopt(argc, argv, "d:l")) != -1;) {
        if (option == 'd') {
            name = optarg;
        } else if (option == 'l') {
            lists = true;
        } else {
            fprintf(stderr, "usage: %s [-d DEVICE] [-l] [PREFIX...]\n", argv[0]);
            return EXIT_FAILURE;
        }
    }
    /* Found once, since loading the providers takes longer than most scenarios. */
    struct ibv_device *device = lists ? NULL : find_device(name);

    setvbuf(stdout, NULL, _IOLBF, 0);
    qsort(scenarios, scenario_count, sizeof(*scenarios), by_name);
    for (int i = 0; i < scenario_count && all_ran; i++) {
        if (!is_chosen(scenarios[i].name, argv + optind))
            continue;
        chosen++;
        if (lists)
            puts(scenarios[i].name);
        else
            all_ran = run(&scenarios[i], device);
    }
    if (!chosen)
        fprintf(stderr, "no scenario starts with %s; -l lists them\n", argv[optind]);
    return chosen && all_ran ? EXIT_SUCCESS : EXIT_FAILURE;
}
