/* Clients that die or misbehave, and those beside them. */
#include "echo.h"

#include <sys/socket.h>

/* An RC endpoint beside `a` that soon gives up, whose peer goes on with `then` in a new process. */
static struct endpoint *with_a_peer(uint8_t *buffer, void (*then)(struct endpoint *))
{
    struct endpoint *end = new_endpoint(.pd = a->pd, .cq = a->cq, .type = IBV_QPT_RC);

    end->attr.timeout = 8;
    end->attr.retry_cnt = 1;
    fork_peer(end, OPTIONS(.type = IBV_QPT_RC, .buffer = buffer), then);
    return end;
}

static void churn(struct endpoint *first)
{
    for (;;) {
        struct endpoint *end = echo(add_cq(new_domain(.pd = first->pd, .channel = true)));
        CHECK(!ibv_req_notify_cq(end->cq, 0));
        bounce(end, 1);
        CHECK(!ibv_destroy_qp(end->qp) && !ibv_destroy_cq(end->cq) &&
              !ibv_destroy_comp_channel(end->channel));
    }
}

static void kill_soon(pid_t victim)
{
    usleep(random() % 2000);
    CHECK(!kill(victim, SIGKILL));
}

static void was_killed(pid_t victim)
{
    int status = status_of(victim);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

enum { VICTIMS = 200 };

static struct endpoint *pests[VICTIMS];

static void *killer(void *pest)
{
    kill_soon(((struct endpoint *)pest)->peer->pid);
    was_killed(((struct endpoint *)pest)->peer->pid);
    return NULL;
}

static void pester(uint64_t index)
{
    post_send(pests[index], index, index % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, 2048);
}

/* Follows a request that succeeded with another. Returns 1 for one that ran out of retries. */
static int keep_pestering(void)
{
    struct ibv_wc wc;
    if (!ibv_poll_cq(a->cq, 1, &wc))
        return 0;
    if (wc.status == IBV_WC_SUCCESS)
        return pester(wc.wr_id), 0;
    CHECK(wc.status, ==, IBV_WC_RETRY_EXC_ERR);
    return 1;
}

/* Reads and writes peers while they are killed. An adapter would hear nothing more, and give up. */
SCENARIO(kill_peers, .manual = "yes")
{
    open_end();
    struct endpoint *bystander = echo(add_cq(new_domain(.pd = a->pd)));
    int given_up = 0;
    for (int index = 0; index < VICTIMS; index++) {
        pthread_t thread;
        pests[index] = with_a_peer(NULL, churn);
        pester(index);
        CHECK(!pthread_create(&thread, NULL, killer, pests[index]));
        while (pthread_tryjoin_np(thread, NULL))
            given_up += keep_pestering();
        bounce(bystander, index);
    }
    while (given_up < VICTIMS)
        given_up += keep_pestering();
}

/* As above with datagrams alone, for any device. */
SCENARIO(kill_strangers, .manual = "yes")
{
    echo(open_end());
    for (int round = 0; round < VICTIMS; round++) {
        pid_t victim = spawn();
        if (!victim)
            churn(open_end());
        kill_soon(victim);
        bounce(a, round);
        was_killed(victim);
    }
}

#define FIXED_ADDRESS (1UL << 36)

/* Becomes another program under the same pid, while a child keeps the context open. */
static void become_successor(struct endpoint *end)
{
    int pipe_fds[2];
    CHECK(!pipe(pipe_fds));
    if (!fork())
        _exit(close(pipe_fds[1]) || read(pipe_fds[0], end->buffer, 1));
    execl("/proc/self/exe", "survival", "successor", NULL);
    _exit(1);
}

SCENARIO(successor, .manual = "yes")
{
    const char *buffer = pages_at(FIXED_ADDRESS, PAGE);
    raise(SIGSTOP);
    CHECK(!memchr(buffer, 0xaa, PAGE));
}

SCENARIO(same_pid, .manual = "yes")
{
    open_end();
    struct endpoint *end = with_a_peer(pages_at(FIXED_ADDRESS, PAGE), become_successor);
    const pid_t peer = end->peer->pid;
    CHECK(waitpid(peer, NULL, WUNTRACED) == peer);
    memset(end->buffer, 0xaa, PAGE);
    post_send(end, 1, IBV_WR_RDMA_WRITE, PAGE);
    next_completion(end);
    CHECK(!kill(peer, SIGCONT));
    CHECK(status_of(peer), ==, 0);
}

SCENARIO(orphaned, .manual = "yes")
{
    struct ibv_comp_channel *channel = ibv_create_comp_channel(open_end()->context);
    struct ibv_async_event event;
    struct ibv_wc wc;
    struct ibv_cq *cq;
    void *unused;
    int polled;
    puts("ready");
    CHECK(!ibv_get_async_event(a->context, &event) && event.event_type == IBV_EVENT_DEVICE_FATAL);
    CHECK(ERRNO(!ibv_get_async_event(a->context, &event)), ==, EIO);
    CHECK(ERRNO(!ibv_get_cq_event(channel, &cq, &unused)), ==, EIO);
    EVENTUALLY(polled = ibv_poll_cq(a->cq, 1, &wc));
    CHECK(polled, <, 0);
    CHECK(ERRNO(ibv_alloc_pd(a->context)), ==, EIO);
    CHECK(ibv_dereg_mr(a->mr) == EIO && !ibv_close_device(a->context));
}

SCENARIO(orphaned_in_a_command, .manual = "yes")
{
    open_end();
    struct ibv_port_attr port;
    int error;
    puts("ready");
    while (!(error = ibv_query_port(a->context, 1, &port)))
        ;
    CHECK(error == EIO);
}

/* Fills its own rings, doorbells and mailbox with noise. */
SCENARIO(scribble, .manual = "yes")
{
    bounce(echo(open_end()), 1);
    for (int round = 0; round < 100; round++) {
        struct mapping at = {0};
        int found = 0;
        while (next_mapping(&at)) {
            if (!strstr(at.line, "memfd:ferrule"))
                continue;
            CHECK(!mprotect((void *)at.start, at.end - at.start, PROT_READ | PROT_WRITE));
            /* Small numbers get further than large ones. */
            for (volatile int *word = (int *)at.start; word < (int *)at.end; word++)
                *word = round % 2 ? mrand48() : lrand48() % 8;
            found++;
        }
        CHECK(found, >=, 3);
        CHECK(send(a->context->cmd_fd, at.line, sizeof at.line, MSG_DONTWAIT) > 0 ||
              errno == EAGAIN);
        usleep(1000);
    }
}

static volatile sig_atomic_t is_stopped;

static void stop(int signal)
{
    is_stopped = signal;
}

SCENARIO(bystander, .manual = "yes")
{
    echo(open_end());
    signal(SIGTERM, stop);
    puts("ready");
    for (uint64_t word = 0; !is_stopped; word++)
        bounce(a, word);
    bounce(a, 0);
}
