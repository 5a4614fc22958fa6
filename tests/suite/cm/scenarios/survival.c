/* Ends that die. */
#define SCENARIO_DEFAULTS .devices = "hfi1", .manual = "yes"
#include "ids.h"

enum { VICTIMS = 200 };

/* Moves every connection of a channel along, and counts those that are not over. */
struct side {
    struct rdma_event_channel *channel;
    int open, established;
};

static void call(struct side *side, uint16_t port)
{
    struct sockaddr *address = at("127.0.0.1", port);

    CHECK(!rdma_resolve_addr(id_on(side->channel, RDMA_PS_TCP), NULL, address, 1));
    side->open++;
    free(address);
}

static void end(struct side *side, struct rdma_cm_id *id)
{
    if (id->qp)
        rdma_destroy_qp(id);
    CHECK(!rdma_destroy_id(id));
    side->open--;
}

static void step(struct side *side)
{
    const struct rdma_cm_event event = next_event(side->channel).is;
    struct ibv_qp_init_attr attr = {.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};

    switch (event.event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        CHECK(!rdma_resolve_route(event.id, 1));
        break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        CHECK(!rdma_create_qp(event.id, NULL, &attr) && !rdma_connect(event.id, NULL));
        break;
    case RDMA_CM_EVENT_CONNECT_REQUEST:
        side->open++;
        /* These fail if the caller has gone. */
        if (rdma_create_qp(event.id, NULL, &attr) || rdma_accept(event.id, NULL))
            end(side, event.id);
        break;
    case RDMA_CM_EVENT_ESTABLISHED:
        side->established++;
        break;
    case RDMA_CM_EVENT_CONNECT_ERROR:
    case RDMA_CM_EVENT_REJECTED:
    case RDMA_CM_EVENT_DISCONNECTED:
        end(side, event.id);
        break;
    default:
        FAIL("%s with status %d", rdma_event_str(event.event), event.status);
    }
}

/* Both listens and calls, so that it dies as either end. */
static _Noreturn void be_victim(int ready)
{
    struct side side = {.channel = CHECK(rdma_create_event_channel())};

    listening(id_on(side.channel, RDMA_PS_TCP), at("127.0.0.1", SERVICE + 1));
    CHECK(write(ready, "", 1), ==, 1);
    for (int i = 0; i < 3; i++)
        call(&side, SERVICE);
    for (;;)
        step(&side);
}

/* A child can't use the devices that librdmacm has opened in its parent, so this one never does. */
static _Noreturn void breed_victims(int ready, int orders)
{
    for (char order;;) {
        const pid_t victim = spawn();
        if (!victim)
            be_victim(ready);
        CHECK(read(orders, &order, 1), ==, 1);
        CHECK(!kill(victim, SIGKILL));
        CHECK(status_of(victim), ==, SIGKILL);
        CHECK(write(ready, "", 1), ==, 1);
        CHECK(read(orders, &order, 1), ==, 1);
    }
}

SCENARIO(kill_either_end)
{
    int ready[2], orders[2];
    char byte;

    CHECK(!pipe(ready) && !pipe(orders));
    struct side side = {0};
    if (!spawn()) {
        CHECK(read(orders[0], &byte, 1), ==, 1);
        breed_victims(ready[1], orders[0]);
    }
    side.channel = CHECK(rdma_create_event_channel());
    listening(id_on(side.channel, RDMA_PS_TCP), at("127.0.0.1", SERVICE));
    for (int victim = 0; victim < VICTIMS; victim++) {
        CHECK(write(orders[1], "", 1) == 1 && read(ready[0], &byte, 1) == 1);
        for (int i = 0; i < 3; i++)
            call(&side, SERVICE + 1);
        /* Six connections bring this side 15 events. */
        for (int steps = random() % 16; steps; steps--)
            step(&side);
        CHECK(write(orders[1], "", 1) == 1 && read(ready[0], &byte, 1) == 1);
        while (side.open || is_readable(side.channel->fd, 0))
            step(&side);
    }
    CHECK(side.established, >, VICTIMS);
}

SCENARIO(orphaned_while_waiting)
{
    struct rdma_event_channel *channel = CHECK(rdma_create_event_channel());
    struct rdma_cm_event *event;

    puts("ready");
    CHECK(ERRNO(!rdma_get_cm_event(channel, &event)), ==, EIO);
}

/* Numbers are given lowest first, so the next ones show that no id is left. */
SCENARIO(no_id_is_left)
{
    const int fd = CHECK(rdma_create_event_channel())->fd;
    uint32_t number;
    const struct {
        uint32_t cmd;
        uint16_t in, out;
        uint64_t uid, response, ps;
    } create = {0, 24, sizeof(number), 1, (uintptr_t)&number, RDMA_PS_TCP};

    for (uint32_t expected = 0; expected < 100; expected++) {
        CHECK(write(fd, &create, sizeof(create)), ==, sizeof(create));
        CHECK(*(volatile uint32_t *)&number, ==, expected);
    }
}
