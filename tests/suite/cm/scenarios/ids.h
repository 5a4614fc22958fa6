/* Ids and events of librdmacm. Whatever fails here fails the scenario. */
#pragma once

#include "kit.h"

#include <infiniband/ib.h>
#include <rdma/rdma_cma.h>

enum { SERVICE = 7471 };

/* An event that has been acknowledged. */
struct event {
    struct rdma_cm_event is;
    uint8_t data[256];
};

/* An IPv4 or IPv6 address, which is never freed. */
static inline struct sockaddr *at(const char *text, uint16_t port)
{
    struct sockaddr_in6 *six = CHECK(calloc(1, sizeof(struct sockaddr_storage)));
    struct sockaddr_in *four = (void *)six;

    if (strchr(text, ':'))
        six->sin6_family = AF_INET6, CHECK(inet_pton(AF_INET6, text, &six->sin6_addr));
    else
        four->sin_family = AF_INET, CHECK(inet_pton(AF_INET, text, &four->sin_addr));
    four->sin_port = htons(port);
    return (void *)six;
}

static inline struct rdma_cm_id *id_on(struct rdma_event_channel *channel, enum rdma_port_space ps)
{
    struct rdma_cm_id *id;

    CHECK(!rdma_create_id(channel, &id, NULL, ps));
    return id;
}

/* On a channel of its own. */
static inline struct rdma_cm_id *new_id(enum rdma_port_space ps)
{
    return id_on(CHECK(rdma_create_event_channel()), ps);
}

static inline struct event next_event(struct rdma_event_channel *channel)
{
    struct rdma_cm_event *event;

    CHECK(is_readable(channel->fd, PATIENCE_SECONDS * 1000));
    CHECK(!rdma_get_cm_event(channel, &event));
    struct event copy = {.is = *event};
    if (event->param.conn.private_data_len)
        memcpy(copy.data, event->param.conn.private_data, event->param.conn.private_data_len);
    CHECK(!rdma_ack_cm_event(event));
    return copy;
}

/* The next event on the channel of `id` is of this kind. Evaluates to it. */
#define GETS(id, kind) expect_event((id)->channel, RDMA_CM_EVENT_##kind, __FILE__, __LINE__)

static inline struct rdma_cm_event expect_event(struct rdma_event_channel *channel,
                                                enum rdma_cm_event_type kind, const char *file,
                                                int line)
{
    const struct rdma_cm_event event = next_event(channel).is;

    if (event.event != kind)
        FAIL("%s:%d wants %s, but got %s with status %d", file, line, rdma_event_str(kind),
             rdma_event_str(event.event), event.status);
    return event;
}

static inline struct rdma_cm_id *listening(struct rdma_cm_id *id, struct sockaddr *address)
{
    CHECK(!rdma_bind_addr(id, address) && !rdma_listen(id, 0));
    return id;
}

static inline struct rdma_cm_id *routed(struct rdma_cm_id *id, struct sockaddr *address)
{
    CHECK(!rdma_resolve_addr(id, NULL, address, 10000));
    GETS(id, ADDR_RESOLVED);
    CHECK(!rdma_resolve_route(id, 10000));
    GETS(id, ROUTE_RESOLVED);
    return id;
}

/* For an id with no QP. The kernel wants a number that no other connection has. */
static inline struct rdma_conn_param *bare(void)
{
    static struct rdma_conn_param param = {.qp_num = 0x100};

    param.qp_num++;
    return &param;
}

/* Connects an id that has its route and no QP, and returns the other end. */
static inline struct rdma_cm_id *joined(struct rdma_cm_id *client, struct rdma_cm_id *listener)
{
    CHECK(!rdma_connect(client, bare()));
    struct rdma_cm_id *server = GETS(listener, CONNECT_REQUEST).id;
    CHECK(!rdma_accept(server, bare()));
    GETS(client, CONNECT_RESPONSE);
    CHECK(!rdma_establish(client));
    GETS(server, ESTABLISHED);
    return server;
}

/* Gives an id a QP, and returns an endpoint for the kit's requests. */
static inline struct endpoint *with_qp(struct rdma_cm_id *id)
{
    struct endpoint *end = add_cq(new_domain(.pd = id->pd, .type = id->qp_type));
    struct ibv_qp_init_attr attr = {
        .send_cq = end->cq, .recv_cq = end->cq, .cap = {16, 16, 1, 1, 0}, .qp_type = id->qp_type};

    CHECK(!rdma_create_qp(id, end->pd, &attr));
    end->qp = id->qp;
    end->peer = end;
    return end;
}
