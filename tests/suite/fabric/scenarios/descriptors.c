/* The shim must follow a device's descriptor exactly as far as the kernel would. */
#include "echo.h"

#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

static int is_device(int fd)
{
    struct stat status;
    CHECK(!fstat(fd, &status));
    return S_ISCHR(status.st_mode) && status.st_rdev == makedev(231, 192);
}

static void is_plain_file(int fd)
{
    char text[4] = "";
    CHECK(!is_device(fd) && write(fd, "abc", 3) == 3 && read(fd, text, 1) == 0);
    CHECK(pread(fd, text, 3, 0) == 3 && !strcmp(text, "abc"));
    CHECK(mmap(NULL, 3, PROT_READ, MAP_SHARED, fd, 0) != MAP_FAILED);
}

SCENARIO(a_duplicate_of_a_device_is_the_device, .devices = "hfi1")
{
    open_end();
    for (int way = 0; way < 4; way++) {
        int old = a->context->cmd_fd;
        int copy = way == 0   ? dup(old)
                   : way == 1 ? dup2(old, 50)
                   : way == 2 ? dup3(old, 51, O_CLOEXEC)
                              : fcntl(old, F_DUPFD, 52);
        CHECK(is_device(copy) && !close(old));
        a->context->cmd_fd = copy;
        bounce(echo(a), way);
    }
}

/* Open MPI and libfabric redirect mmap to code of their own, which ends so. */
SCENARIO(a_mapping_made_through_syscall_reaches_the_device, .devices = "efa")
{
    int fd = open_end()->context->cmd_fd;
    CHECK(ERRNO(syscall(SYS_mmap, NULL, 4096, PROT_READ, MAP_SHARED, fd, 1L << 40) != -1), ==,
          EINVAL);
    CHECK(syscall(SYS_getpid) == getpid());
}

SCENARIO(a_reused_number_is_no_longer_the_device_however_it_was_closed, .devices = "efa")
{
    for (int way = 0; way < 3; way++) {
        open_end();
        const int fds[] = {a->context->cmd_fd, a->context->async_fd};
        for (int i = 0; i < 2; i++) {
            int file = memfd_create("plain", 0);
            if (way == 0)
                CHECK(dup2(file, fds[i]) == fds[i]);
            else if (way == 1)
                CHECK(!close(fds[i]) && syscall(SYS_dup3, file, fds[i], 0) == fds[i]);
            else
                CHECK(syscall(SYS_dup3, file, fds[i], 0) == fds[i]);
            is_plain_file(fds[i]);
        }
    }
}

/* The child shares the shim's memory but not its descriptors. */
SCENARIO(what_a_vfork_child_closes_stays_open_in_its_parent, .devices = "hfi1")
{
    open_end();
    pid_t child = vfork();
    if (!child) {
        dup2(STDIN_FILENO, a->context->cmd_fd);
        close(a->context->cmd_fd);
        execlp("true", "true", NULL);
        _exit(1);
    }
    CHECK(status_of(child), ==, 0);
    bounce(echo(a), 1);
}

static void *keep_asking(void *context)
{
    for (struct ibv_port_attr port;;)
        CHECK(!ibv_query_port(context, 1, &port));
    return NULL;
}

SCENARIO(a_child_forked_beside_threads_in_commands_can_use_the_device, .devices = "hfi1")
{
    open_end();
    pthread_t thread;
    for (int i = 0; i < 2; i++)
        CHECK(!pthread_create(&thread, NULL, keep_asking, a->context));
    for (int i = 0; i < 20; i++) {
        pid_t child = fork();
        if (!child)
            _exit(!ibv_alloc_pd(a->context));
        CHECK(status_of(child), ==, 0);
    }
    _exit(0);
}

static void *wait_for_event(void *context)
{
    struct ibv_async_event event;
    ibv_get_async_event(context, &event);
    return NULL;
}

/* Programs stop their event threads so, which unwinds through the shim's read. */
SCENARIO(a_thread_that_waits_for_an_event_can_be_cancelled, .devices = "hfi1")
{
    pthread_t thread;
    void *result;
    CHECK(!pthread_create(&thread, NULL, wait_for_event, open_end()->context));
    CHECK(!pthread_cancel(thread) && !pthread_join(thread, &result) && result == PTHREAD_CANCELED);
}
