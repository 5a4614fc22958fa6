/* What a program may do beside its verbs calls on a kernel, and so on the shim. */
#include "kit.h"

#include <glob.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>

enum { THREADS = 4 };

static pthread_barrier_t start;

static void in_threads(void *(*action)(void *))
{
    pthread_t threads[THREADS];
    pthread_barrier_init(&start, NULL, THREADS);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, action, NULL), ==, 0);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL), ==, 0);
}

static void query_port(void)
{
    struct ibv_port_attr port;
    CHECK(ibv_query_port(a->context, PORT, &port), ==, 0);
    CHECK(port.state, ==, IBV_PORT_ACTIVE);
}

SCENARIO(a_pending_dlerror_outlasts_other_calls, .devices = "hfi1")
{
    find_device(false);
    CHECK(!dlopen("libmissing.so", RTLD_NOW));
    CHECK(euidaccess("/", F_OK), ==, 0);
    bounce(a = new_loop(), 1);
    CHECK(stays_quiet(a));
    CHECK(strstr(CHECK(dlerror()), "libmissing.so"));
}

static void *query_and_watch_errno(void *unused)
{
    pthread_barrier_wait(&start);
    for (int i = 0; i < 2000; i++) {
        errno = EDOM;
        query_port();
        CHECK(errno, ==, EDOM);
    }
    return unused;
}

SCENARIO(errno_outlasts_commands_that_wait_for_each_other, .devices = "hfi1")
{
    a = new_domain();
    in_threads(query_and_watch_errno);
}

static volatile sig_atomic_t interruptions;

static void deregister(void)
{
    if (ibv_dereg_mr(b->mr))
        _exit(1);
}

static void interrupt(int signal)
{
    (void)signal;
    query_port();
    if (++interruptions == 100)
        exit(0);
}

SCENARIO(a_signal_handler_and_its_exit_may_use_verbs_amid_traffic, .devices = "efa hfi1")
{
    a = new_loop();
    b = new_domain(.pd = a->pd);
    bounce(a, 0);
    atexit(deregister);
    signal(SIGALRM, interrupt);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);
    for (uint64_t word = 1;; word++) {
        bounce(a, word);
        query_port();
    }
}

static void *query_at_once(void *unused)
{
    pthread_barrier_wait(&start);
    query_port();
    return unused;
}

SCENARIO(threads_of_a_forked_child_make_their_first_calls_together, .devices = "hfi1")
{
    a = new_domain();
    for (int i = 0; i < 30; i++) {
        pid_t child = spawn();
        if (!child) {
            in_threads(query_at_once);
            _exit(0);
        }
        CHECK(status_of(child), ==, 0);
    }
}

/* The last has its parent's pid, which is 1. */
SCENARIO(devices_work_in_nested_pid_namespaces, .devices = "hfi1")
{
    a = new_domain();
    for (int depth = 0; depth < 2; depth++) {
        CHECK(unshare(CLONE_NEWPID | (geteuid() && !depth ? CLONE_NEWUSER : 0)), ==, 0);
        pid_t child = fork();
        if (child)
            exit(status_of(child) != 0);
        CHECK(getpid(), ==, 1);
        query_port();
        bounce(a = new_loop(), depth);
    }
}

SCENARIO(a_process_that_is_not_dumpable_cannot_open_a_device, .manual = "yes")
{
    CHECK(prctl(PR_SET_DUMPABLE, 0), ==, 0);
    for (int i = 0; i < 2; i++)
        CHECK(!ibv_open_device(find_device(false)));
}

SCENARIO(glob_and_realpath_see_the_simulated_sysfs, .devices = "efa", .options = "--devices 2")
{
    glob_t found;
    struct stat status;
    CHECK(glob("/sys/class/infiniband/*/ports/*/state", 0, NULL, &found), ==, 0);
    CHECK(found.gl_pathc, ==, 2);
    CHECK(!strcmp(found.gl_pathv[1], "/sys/class/infiniband/efa_1/ports/1/state"));

    const char *path = CHECK(realpath("/sys/class/infiniband/efa_1/device", NULL));
    CHECK(strstr(path, "/sys/devices/pci") == path);
    CHECK(stat(path, &status), ==, 0);
    CHECK(!strcmp(CHECK(realpath("/dev//infiniband/./uverbs1", NULL)), "/dev/infiniband/uverbs1"));
}

SCENARIO(a_context_that_was_opened_through_dlsym_is_wrapped, .devices = "efa")
{
    void *verbs = CHECK(dlopen("libibverbs.so.1", RTLD_NOW));
    __typeof__(ibv_open_device) *open_device = CHECK(dlsym(verbs, "ibv_open_device"));
    const struct ibv_context *context = CHECK(open_device(find_device(false)));
    Dl_info owner;
    CHECK(dladdr(context->ops.req_notify_cq, &owner));
    CHECK(strstr(owner.dli_fname, "libferrule-shim.so"));
}

SCENARIO(the_death_of_the_daemon_makes_async_fd_readable, .devices = "hfi1")
{
    struct ucred daemon;
    struct ibv_async_event event;
    a = new_domain();
    socklen_t len = sizeof daemon;
    CHECK(getsockopt(a->context->cmd_fd, SOL_SOCKET, SO_PEERCRED, &daemon, &len), ==, 0);
    CHECK(kill(daemon.pid, SIGTERM), ==, 0);
    struct pollfd polled = {.fd = a->context->async_fd, .events = POLLIN};
    CHECK(poll(&polled, 1, -1), ==, 1);
    CHECK(polled.revents & POLLIN);
    CHECK(ibv_get_async_event(a->context, &event), ==, 0);
    CHECK(event.event_type, ==, IBV_EVENT_DEVICE_FATAL);
}

SCENARIO(mapped_queues_outlast_the_descriptor_of_their_context, .devices = "efa")
{
    a = new_loop();
    CHECK(close(a->context->cmd_fd), ==, 0);
    /* The daemon has seen that by the time it has answered another connection. */
    new_domain();
    bounce(a, 1);
}
