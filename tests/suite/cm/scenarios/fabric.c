/* What the simulator's connection manager does of its own: addresses, faults and limits. */
#define SCENARIO_DEFAULTS .devices = "hfi1", .kernel = "none"
#include "ids.h"

#include <ifaddrs.h>

#define HERE at("127.0.0.1", SERVICE)

static const char *device_of(const struct rdma_cm_id *id)
{
    return ibv_get_device_name(CHECK(id->verbs)->device);
}

SCENARIO(efa_has_no_connection_manager, .devices = "efa")
{
    CHECK(!rdma_create_event_channel());
    CHECK(ERRNO(!access("/dev/infiniband/rdma_cm", F_OK)), ==, ENOENT);
}

SCENARIO(every_address_of_the_host_reaches_the_fabric, .devices = "hfi1 qib")
{
    struct rdma_cm_id *listener = listening(new_id(RDMA_PS_TCP), at("::", SERVICE));
    struct ifaddrs *list;

    joined(routed(new_id(RDMA_PS_TCP), at("127.9.8.7", SERVICE)), listener);
    joined(routed(new_id(RDMA_PS_TCP), at("::1", SERVICE)), listener);
    CHECK(!getifaddrs(&list));
    for (; list; list = list->ifa_next) {
        struct sockaddr_in *address = (void *)list->ifa_addr;
        if (address && address->sin_family == AF_INET) {
            address->sin_port = htons(SERVICE);
            joined(routed(new_id(RDMA_PS_TCP), list->ifa_addr), listener);
        }
    }
}

SCENARIO(the_second_byte_of_a_loopback_address_picks_the_device, .options = "--devices 3")
{
    struct rdma_cm_id *listener = listening(new_id(RDMA_PS_TCP), at("0.0.0.0", SERVICE));
    struct rdma_cm_id *client = new_id(RDMA_PS_TCP);

    CHECK(!rdma_bind_addr(client, at("127.2.0.1", 0)));
    a = with_qp(routed(client, at("127.1.0.1", SERVICE)));
    CHECK(!rdma_connect(client, NULL));
    struct rdma_cm_id *server = GETS(listener, CONNECT_REQUEST).id;
    CHECK(!strcmp(device_of(client), "hfi1_2") && !strcmp(device_of(server), "hfi1_1"));
    b = with_qp(server);
    post_receive(b, 1, BUFFER_BYTES);
    CHECK(!rdma_accept(server, NULL));
    GETS(client, ESTABLISHED);
    memset(a->buffer, 0x5a, BUFFER_BYTES);
    post_send(a, 2, IBV_WR_SEND, BUFFER_BYTES);
    COMPLETES(b, 1, IBV_WC_SUCCESS);
    CHECK(!memcmp(a->buffer, b->buffer, BUFFER_BYTES));
    CHECK(!strcmp(device_of(routed(new_id(RDMA_PS_TCP), at("127.3.0.1", 1))), "hfi1_0"));
}

SCENARIO(each_of_many_connections_has_channels_of_its_own)
{
    struct rdma_cm_id *listener = listening(new_id(RDMA_PS_TCP), HERE), *ends[100][2];

    for (unsigned i = 0; i < LENGTH(ends); i++) {
        ends[i][0] = routed(new_id(RDMA_PS_TCP), HERE);
        ends[i][1] = joined(ends[i][0], listener);
        CHECK(!rdma_migrate_id(ends[i][1], CHECK(rdma_create_event_channel())));
    }
    for (unsigned i = 0; i < LENGTH(ends); i++) {
        rdma_destroy_event_channel(ends[i][0]->channel);
        GETS(ends[i][1], DISCONNECTED);
        CHECK(!is_readable(ends[i][1]->channel->fd, 0) && !rdma_destroy_id(ends[i][1]));
    }
}

SCENARIO(a_rule_rejects_a_request, .fault = "connect reject reason=3 nth=1")
{
    struct rdma_cm_id *listener = listening(new_id(RDMA_PS_TCP), HERE);
    struct rdma_cm_id *client = routed(new_id(RDMA_PS_TCP), HERE);

    CHECK(!rdma_connect(client, bare()));
    CHECK(GETS(client, REJECTED).status, ==, 3);
    CHECK(!is_readable(listener->channel->fd, 0));
    joined(routed(new_id(RDMA_PS_TCP), HERE), listener);
}

SCENARIO(a_request_that_a_rule_loses_comes_again, .fault = "connect lose times=1",
         .providers = "system")
{
    struct rdma_cm_id *listener = listening(new_id(RDMA_PS_TCP), HERE);
    struct rdma_cm_id *client = routed(new_id(RDMA_PS_TCP), HERE);
    const double start = seconds();

    joined(client, listener);
    CHECK(seconds() - start > 4);
}

SCENARIO(a_port_that_is_down_finds_no_route, .fault = "link down")
{
    struct rdma_cm_id *id = new_id(RDMA_PS_TCP);

    CHECK(!rdma_resolve_addr(id, NULL, HERE, 1));
    GETS(id, ADDR_RESOLVED);
    CHECK(!rdma_resolve_route(id, 1));
    CHECK(GETS(id, ROUTE_ERROR).status, ==, -ETIMEDOUT);
}

SCENARIO(a_channel_at_its_limits_harms_no_other, .providers = "system")
{
    enum { MOST_IDS = 16384, MOST_EVENTS = 32768 };
    struct rdma_event_channel *full = CHECK(rdma_create_event_channel());
    struct rdma_cm_id *id = NULL, *member = id_on(full, RDMA_PS_UDP);
    struct sockaddr *group = at("239.1.2.3", 0);

    for (int i = 1; i < MOST_IDS; i++)
        id = id_on(full, RDMA_PS_TCP);
    CHECK(ERRNO(!rdma_create_id(full, &id, NULL, RDMA_PS_TCP)), ==, ENOMEM);
    CHECK(!rdma_bind_addr(member, HERE));
    for (int i = 0; i < MOST_EVENTS; i++)
        CHECK(!rdma_join_multicast(member, group, NULL));
    CHECK(ERRNO(!rdma_resolve_addr(id, NULL, HERE, 1)), ==, ENOMEM);
    joined(routed(new_id(RDMA_PS_TCP), HERE), listening(new_id(RDMA_PS_TCP), HERE));
    GETS(member, MULTICAST_JOIN);
    CHECK(!rdma_resolve_addr(id, NULL, HERE, 1));
}

static _Atomic pid_t waiter;

static void *wait_for_event(void *channel)
{
    struct rdma_cm_event *event;

    waiter = gettid();
    CHECK(!rdma_get_cm_event(channel, &event) && !rdma_ack_cm_event(event));
    return NULL;
}

static bool is_asleep(pid_t thread)
{
    char path[64], state = 0;

    snprintf(path, sizeof(path), "/proc/self/task/%d/stat", thread);
    FILE *stat = CHECK(fopen(path, "r"));
    CHECK(fscanf(stat, "%*d (%*[^)]) %c", &state) == 1 && !fclose(stat));
    return state == 'S';
}

/* rping ends like this. A thread that is in the kernel gets an event or goes on waiting. */
SCENARIO(closing_a_channel_does_not_fail_a_wait_that_has_begun, .providers = "system")
{
    for (int round = 0; round < 50; round++) {
        struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
        const int fd = id->channel->fd;
        pthread_t thread;

        waiter = 0;
        CHECK(!pthread_create(&thread, NULL, wait_for_event, id->channel));
        CHECK(EVENTUALLY(waiter && is_asleep(waiter)));
        /* Then it runs only when nothing else wants to. */
        CHECK(!pthread_setschedparam(thread, SCHED_IDLE, &(struct sched_param){0}));
        CHECK(!rdma_resolve_addr(id, NULL, HERE, 1) && !rdma_destroy_id(id) && !close(fd));
        usleep(1000);
        pthread_cancel(thread);
        CHECK(!pthread_join(thread, NULL));
    }
}
