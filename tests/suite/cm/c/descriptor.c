/* An event channel as a descriptor: waiting on it, and moving ids between two. */
#include "report.h"

#include <sys/epoll.h>

static struct rdma_cm_id *id;

static void cause_event(struct rdma_event_channel *channel)
{
    CHECK(!rdma_resolve_addr(id = id_on(channel, RDMA_PS_TCP), NULL, at(OWN, SERVICE), 10000));
    CHECK(is_readable(channel->fd, PATIENCE_SECONDS * 1000));
}

static int try_event(struct rdma_event_channel *channel)
{
    struct rdma_cm_event *event;

    return rdma_get_cm_event(channel, &event) ?: rdma_ack_cm_event(event);
}

SCENARIO(polling)
{
    struct rdma_event_channel *channel = CHECK(rdma_create_event_channel());
    struct epoll_event edge = {.events = EPOLLIN | EPOLLET};
    const int epoll = epoll_create1(0);

    CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, channel->fd, &edge));
    TRY(ioctl(channel->fd, FIONBIO, &(int){1}));
    TRY(try_event(channel));
    for (int i = 0; i < 2; i++) {
        cause_event(channel);
        printf("edges: %d", epoll_wait(epoll, &edge, 1, PATIENCE_SECONDS * 1000));
        printf(", then %d\n", epoll_wait(epoll, &edge, 1, 0));
    }
    for (int i = 0; i < 3; i++) {
        printf("readable: %d\n", is_readable(channel->fd, 0));
        TRY(try_event(channel));
    }
    cause_event(channel);
    CHECK(!rdma_destroy_id(id));
    printf("readable without its id: %d\n", is_readable(channel->fd, 0));
    TRY(ioctl(channel->fd, FIONREAD + 100, NULL));
    TRY((long)mmap(NULL, 4096, PROT_READ, MAP_SHARED, channel->fd, 0));
}

static void *wait_for_event(void *channel)
{
    return (void *)(long)(try_event(channel) ? errno : 0);
}

static void ignore(int signal)
{
    (void)signal;
}

SCENARIO(waiting_threads)
{
    struct rdma_event_channel *channel = CHECK(rdma_create_event_channel());
    pthread_t threads[3];
    void *result;

    for (unsigned i = 0; i < LENGTH(threads); i++)
        CHECK(!pthread_create(&threads[i], NULL, wait_for_event, channel));
    usleep(50000);
    CHECK(!pthread_cancel(threads[0]) && !pthread_join(threads[0], &result));
    printf("cancelled: %d\n", result == PTHREAD_CANCELED);

    CHECK(!sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore}, NULL));
    CHECK(
        EVENTUALLY(!pthread_kill(threads[1], SIGUSR1) && !pthread_tryjoin_np(threads[1], &result)));
    printf("interrupted: %s\n", strerrorname_np((long)result));

    CHECK(
        !sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_RESTART}, 0));
    CHECK(!pthread_kill(threads[2], SIGUSR1));
    usleep(50000);
    TRY(rdma_resolve_addr(id_on(channel, RDMA_PS_TCP), NULL, at(OWN, SERVICE), 10000));
    CHECK(!pthread_join(threads[2], &result));
    printf("restarted: %d\n", result == NULL);
}

SCENARIO(migrating)
{
    struct rdma_event_channel *old = CHECK(rdma_create_event_channel());
    struct rdma_event_channel *new = CHECK(rdma_create_event_channel());

    cause_event(old);
    TRY(rdma_migrate_id(id, new));
    printf("old %d, new %d\n", is_readable(old->fd, 0), is_readable(new->fd, 0));
    rdma_destroy_event_channel(old);
    SHOW_EVENT(id);
    TRY(rdma_migrate_id(id, new));
    TRY(rdma_migrate_id(id, NULL));
    TRY(rdma_resolve_route(id, 10000));
    TRY(rdma_connect(id, bare()));
    TRY(rdma_destroy_id(id));
}
