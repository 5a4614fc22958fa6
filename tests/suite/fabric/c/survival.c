/* Clients that die or misbehave, and those beside them. */
#include "endpoint.h"

#include <pthread.h>
#include <sys/socket.h>

struct target {
    uint64_t address;
    uint32_t qp_num, rkey;
};

/* Forks a process with a device of its own, connects `qp` to it, and there goes on with `then`. */
static pid_t start_peer(struct ibv_qp *qp, char *fixed, struct target *target,
                        void (*then)(struct endpoint *))
{
    int pipe_fds[2];
    CHECK(!pipe(pipe_fds));
    pid_t child = fork();
    if (!child) {
        struct endpoint end = open_endpoint();
        struct ibv_qp *own = new_qp(end.pd, end.cq, IBV_QPT_RC);
        const struct ibv_mr *mr =
            fixed ? ibv_reg_mr(end.pd, fixed, BUFFER_LEN, EVERY_RIGHT) : end.mr;
        connect_qp(own, qp->qp_num);
        *target = (struct target){(uintptr_t)mr->addr, own->qp_num, mr->rkey};
        CHECK(write(pipe_fds[1], target, sizeof *target) == sizeof *target);
        then(&end);
    }
    CHECK(!close(pipe_fds[1]) && read(pipe_fds[0], target, sizeof *target) == sizeof *target &&
          !close(pipe_fds[0]));
    connect_qp(qp, target->qp_num);
    return child;
}

static void churn(struct endpoint *end)
{
    for (;;) {
        struct ibv_comp_channel *channel = ibv_create_comp_channel(end->context);
        struct ibv_cq *cq = ibv_create_cq(end->context, 16, NULL, channel, 0);
        struct echo echo = new_echo(end->pd, cq);
        struct endpoint other = {.buffer = pages(BUFFER_LEN)};
        CHECK(other.mr = ibv_reg_mr(end->pd, other.buffer, BUFFER_LEN, EVERY_RIGHT));
        CHECK(!ibv_req_notify_cq(cq, 0));
        bounce(&other, echo, 1);
        CHECK(!ibv_destroy_qp(echo.qp) && !ibv_destroy_cq(cq) &&
              !ibv_destroy_comp_channel(channel));
    }
}

static void kill_soon(pid_t victim)
{
    usleep(random() % 2000);
    CHECK(!kill(victim, SIGKILL));
}

static void was_killed(pid_t victim)
{
    int status;
    CHECK(waitpid(victim, &status, 0) == victim && WIFSIGNALED(status) &&
          WTERMSIG(status) == SIGKILL);
}

enum { VICTIMS = 200 };

static struct victim {
    pid_t pid;
    struct ibv_qp *qp;
    struct target target;
} victims[VICTIMS];

static void *killer(void *victim)
{
    kill_soon(((struct victim *)victim)->pid);
    was_killed(((struct victim *)victim)->pid);
    return NULL;
}

static void pester(const struct endpoint *end, uint64_t index)
{
    const struct victim *victim = &victims[index];
    struct ibv_sge sge = {(uintptr_t)end->buffer + 2048, 2048, end->mr->lkey};
    struct ibv_send_wr *bad, wr = {.wr_id = index,
                                   .sg_list = &sge,
                                   .num_sge = 1,
                                   .opcode = index % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
                                   .wr.rdma = {victim->target.address, victim->target.rkey}};
    CHECK(!ibv_post_send(victim->qp, &wr, &bad));
}

/* Follows a request that succeeded with another. Returns 1 for one that ran out of retries. */
static int keep_pestering(const struct endpoint *end)
{
    struct ibv_wc wc;
    if (!ibv_poll_cq(end->cq, 1, &wc))
        return 0;
    if (wc.status == IBV_WC_SUCCESS)
        return pester(end, wc.wr_id), 0;
    fprintf(stderr, "victim %lu: %s\n", wc.wr_id, ibv_wc_status_str(wc.status));
    CHECK(wc.status == IBV_WC_RETRY_EXC_ERR);
    return 1;
}

/* Reads and writes peers while they are killed. An adapter would hear nothing more, and give up. */
static void kill_peers(void)
{
    struct endpoint end = open_endpoint();
    struct echo bystander = new_echo(end.pd, ibv_create_cq(end.context, 16, NULL, NULL, 0));
    int given_up = 0;
    for (int index = 0; index < VICTIMS; index++) {
        struct victim *victim = &victims[index];
        pthread_t thread;
        victim->qp = new_qp(end.pd, end.cq, IBV_QPT_RC);
        victim->pid = start_peer(victim->qp, NULL, &victim->target, churn);
        pester(&end, index);
        CHECK(!pthread_create(&thread, NULL, killer, victim));
        while (pthread_tryjoin_np(thread, NULL))
            given_up += keep_pestering(&end);
        bounce(&end, bystander, index);
    }
    while (given_up < VICTIMS)
        given_up += keep_pestering(&end);
}

/* As above with datagrams alone, for any device. */
static void kill_strangers(void)
{
    struct endpoint end = open_endpoint();
    struct echo bystander = new_echo(end.pd, end.cq);
    for (int round = 0; round < VICTIMS; round++) {
        pid_t victim = fork();
        if (!victim) {
            end = open_endpoint();
            churn(&end);
        }
        kill_soon(victim);
        bounce(&end, bystander, round);
        was_killed(victim);
    }
}

static char *map_fixed_buffer(void)
{
    char *wanted = (char *)(1UL << 36);
    CHECK(mmap(wanted, BUFFER_LEN, PROT_READ | PROT_WRITE,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == wanted);
    return wanted;
}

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

static void successor(void)
{
    const char *buffer = map_fixed_buffer();
    raise(SIGSTOP);
    CHECK(!memchr(buffer, 0xaa, BUFFER_LEN));
}

static void same_pid(void)
{
    struct endpoint end = open_endpoint();
    struct ibv_qp *qp = new_qp(end.pd, end.cq, IBV_QPT_RC);
    struct target target;
    pid_t peer = start_peer(qp, map_fixed_buffer(), &target, become_successor);
    CHECK(waitpid(peer, NULL, WUNTRACED) == peer);
    memset(end.buffer, 0xaa, BUFFER_LEN);
    rdma(&end, qp, IBV_WR_RDMA_WRITE, target.address, target.rkey, BUFFER_LEN);
    CHECK(!kill(peer, SIGCONT));
    succeeds(peer);
}

static void orphaned(void)
{
    struct endpoint end = open_endpoint();
    struct ibv_comp_channel *channel = ibv_create_comp_channel(end.context);
    struct ibv_async_event event;
    struct ibv_wc wc;
    struct ibv_cq *cq;
    void *unused;
    int polled;
    announce("ready");
    CHECK(!ibv_get_async_event(end.context, &event) && event.event_type == IBV_EVENT_DEVICE_FATAL);
    FAILS(ibv_get_async_event(end.context, &event), EIO);
    FAILS(ibv_get_cq_event(channel, &cq, &unused), EIO);
    while (!(polled = ibv_poll_cq(end.cq, 1, &wc)))
        ;
    CHECK(polled < 0);
    FAILS(!ibv_alloc_pd(end.context), EIO);
    CHECK(ibv_dereg_mr(end.mr) == EIO && !ibv_close_device(end.context));
}

static void orphaned_in_a_command(void)
{
    struct endpoint end = open_endpoint();
    struct ibv_port_attr port;
    int error;
    announce("ready");
    while (!(error = ibv_query_port(end.context, 1, &port)))
        ;
    CHECK(error == EIO);
}

/* Fills its own rings, doorbells and mailbox with noise. */
static void scribble(void)
{
    struct endpoint end = open_endpoint();
    bounce(&end, new_echo(end.pd, end.cq), 1);
    for (int round = 0; round < 100; round++) {
        FILE *maps = fopen("/proc/self/maps", "r");
        char line[512];
        int found = 0;
        CHECK(maps);
        while (fgets(line, sizeof line, maps)) {
            unsigned long from, to;
            if (!strstr(line, "memfd:ferrule") || sscanf(line, "%lx-%lx", &from, &to) != 2)
                continue;
            CHECK(!mprotect((void *)from, to - from, PROT_READ | PROT_WRITE));
            /* Small numbers get further than large ones. */
            for (; from < to; from += sizeof(int))
                *(volatile int *)from = round % 2 ? mrand48() : lrand48() % 8;
            found++;
        }
        CHECK(found >= 3 && !fclose(maps));
        CHECK(send(end.context->cmd_fd, line, sizeof line, MSG_DONTWAIT) > 0 || errno == EAGAIN);
        usleep(1000);
    }
}

static volatile sig_atomic_t is_stopped;

static void stop(int signal)
{
    is_stopped = signal;
}

static void bystander(void)
{
    struct endpoint end = open_endpoint();
    struct echo echo = new_echo(end.pd, end.cq);
    signal(SIGTERM, stop);
    announce("ready");
    for (uint64_t word = 0; !is_stopped; word++)
        bounce(&end, echo, word);
    bounce(&end, echo, 0);
}

SCENARIOS(SCENARIO(kill_peers), SCENARIO(kill_strangers), SCENARIO(successor), SCENARIO(same_pid),
          SCENARIO(orphaned), SCENARIO(orphaned_in_a_command), SCENARIO(scribble),
          SCENARIO(bystander))
