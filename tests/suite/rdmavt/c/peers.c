/* A peer in another process, which sleeps and then is killed. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenario.h"

/* What one end needs to know of another. Only the numbers and the buffer's address mean anything.
 */
struct card {
    struct ibv_qp qp;
    struct ibv_mr mr;
    uint8_t *buffer;
};

static _Noreturn void serve(const struct end *peer, int fd)
{
    MUST(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
    open_device(context->device);
    struct end *b = new_end("b", (struct shape){0});
    struct card card = {*b->qp, *b->mr, b->buffer};

    connect_to(b, peer);
    MUST(write(fd, &card, sizeof(card)) == sizeof(card));
    for (;;)
        pause();
}

static void outlive_a_peer(enum ibv_wr_opcode opcode)
{
    struct end *a = new_end("a", (struct shape){0});
    struct card card;
    int fds[2];

    MUST(pipe(fds) == 0);
    pid_t child = fork();
    MUST(child >= 0);
    if (child == 0)
        serve(a, fds[1]);
    close(fds[1]);
    MUST(read(fds[0], &card, sizeof(card)) == sizeof(card));
    struct end b = {.name = "b", .qp = &card.qp, .mr = &card.mr, .buffer = card.buffer};
    connect_to(a, &b);

    issue(1, IBV_WR_RDMA_READ, a, &b, 5000);
    show_completions(a, 1);
    show_copied(&b, a, 0, 5000);
    /* The peer has no receive, so a send is still waiting for one when the peer dies. */
    if (opcode == IBV_WR_SEND)
        issue(2, opcode, a, &b, 8);
    MUST(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
    if (opcode != IBV_WR_SEND)
        issue(2, opcode, a, &b, 8);
    issue(3, opcode, a, &b, 8);
    show_completions(a, 2);
    show_state(a, IBV_QPS_ERR);
}

SCENARIO(rc_error_peer_is_killed)
{
    outlive_a_peer(IBV_WR_SEND);
    outlive_a_peer(IBV_WR_RDMA_WRITE);
    outlive_a_peer(IBV_WR_RDMA_READ);
    outlive_a_peer(IBV_WR_ATOMIC_FETCH_AND_ADD);
}
