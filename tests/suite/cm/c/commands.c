/* Commands that librdmacm doesn't send: the older ones, and the malformed. It is not included, as
 * its names clash with the kernel's. */
#include "kit.h"

#include <rdma/rdma_user_cm.h>

static int fd;
static uint32_t id;
static union {
    uint32_t number;
    struct rdma_ucm_event_resp event;
    struct rdma_ucm_query_route_resp route;
    uint8_t bytes[512];
} reply;
#define REPLY ((uintptr_t)reply.bytes)

/* Returns the errno. */
static int issue(uint32_t cmd, const void *body, uint16_t in, uint16_t out)
{
    struct {
        struct rdma_ucm_cmd_hdr header;
        uint8_t body[512];
    } whole = {{cmd, in, out}, {0}};

    memcpy(whole.body, body, in);
    return ERRNO(write(fd, &whole, sizeof(whole)) == sizeof(whole));
}

static void say(const char *what, int error)
{
    printf("%s: %s\n", what, error ? strerrorname_np(error) : "ok");
}

#define SEND(cmd, type, ...)                                                                       \
    say(#cmd " " #__VA_ARGS__,                                                                     \
        issue(RDMA_USER_CM_CMD_##cmd, &(struct rdma_ucm_##type){__VA_ARGS__},                      \
              sizeof(struct rdma_ucm_##type), sizeof(reply)))

static void open_with_id(uint16_t ps)
{
    CHECK(fd = open("/dev/infiniband/rdma_cm", O_RDWR), >=, 0);
    SEND(CREATE_ID, create_id, .uid = 1, .response = REPLY, .ps = ps);
    id = reply.number;
}

static struct sockaddr_in6 ipv4(const char *text, uint16_t port)
{
    const struct sockaddr_in four = {AF_INET, htons(port), {inet_addr(text)}, {0}};
    struct sockaddr_in6 wide = {0};

    memcpy(&wide, &four, sizeof(four));
    return wide;
}

static void show_next_event(void)
{
    SEND(GET_EVENT, get_event, REPLY);
    printf("event %u status %d uid %d\n", reply.event.event, reply.event.status,
           (int)reply.event.uid);
}

static void show_route(void)
{
    const struct ib_user_path_rec *path = reply.route.ib_route;

    SEND(QUERY_ROUTE, query, REPLY, id, 0);
    printf("guid %#" PRIx64 " port %d paths %u, to port %d gid %#x pkey %#x lid %d mtu %u/%d\n",
           be64toh(reply.route.node_guid), reply.route.port_num, reply.route.num_paths,
           ntohs(reply.route.dst_addr.sin6_port), path->dgid[15], path->pkey, ntohs(path->dlid),
           path->mtu, path->mtu_selector);
}

SCENARIO(older_commands)
{
    open_with_id(RDMA_PS_UDP);
    show_route();
    SEND(BIND_IP, bind_ip, .addr = ipv4("192.0.2.1", 0), .id = id);
    show_route();
    SEND(JOIN_IP_MCAST, join_ip_mcast, REPLY, 2, ipv4("239.1.2.3", 0), id);
    const uint32_t membership = reply.number;
    show_next_event();
    SEND(LEAVE_MCAST, destroy_id, REPLY, membership, 0);
    printf("%u events\n", reply.number);
    SEND(LEAVE_MCAST, destroy_id, REPLY, membership, 0);
    SEND(RESOLVE_IP, resolve_ip, .dst_addr = ipv4("192.0.2.1", 7471), .id = id);
    show_next_event(), show_route();
    SEND(RESOLVE_ROUTE, resolve_route, id, 10000);
    show_next_event(), show_route();
    const struct rdma_ucm_connect connect = {.conn_param.valid = 1, .id = id};
    say("a short CONNECT", issue(RDMA_USER_CM_CMD_CONNECT, &connect, sizeof(connect) - 9, 0));
    say("one without ECE", issue(RDMA_USER_CM_CMD_CONNECT, &connect, sizeof(connect) - 8, 0));
    show_next_event();
    SEND(DESTROY_ID, destroy_id, REPLY, id, 0);
    printf("%u events\n", reply.number);
}

SCENARIO(malformed_headers)
{
    struct rdma_ucm_cmd_hdr header = {RDMA_USER_CM_CMD_LISTEN, 8, 0};
    uint8_t zeros[400] = {0}, ones[400];
    void *volatile nowhere = (void *)8;

    open_with_id(RDMA_PS_TCP);
    CHECK(!fcntl(fd, F_SETFL, O_NONBLOCK));
    say("half a header", ERRNO(write(fd, &header, 4) > 0));
    say("no body", ERRNO(write(fd, &header, 8) > 0));
    say("no memory", ERRNO(write(fd, nowhere, 16) > 0));
    SEND(DESTROY_ID, destroy_id, REPLY, id, 0);
    memset(ones, 0xff, sizeof(ones));
    for (uint32_t cmd = 0; cmd <= RDMA_USER_CM_CMD_JOIN_MCAST + 1; cmd++)
        printf("command %u: %d of zeros, %d of ones, %d with no room\n", cmd,
               issue(cmd, zeros, sizeof(zeros), 512), issue(cmd, ones, sizeof(ones), 512),
               issue(cmd, ones, sizeof(ones), 0));
}

SCENARIO(malformed_bodies)
{
    open_with_id(RDMA_PS_UDP);
    const int other_fd = fd;
    const uint32_t other = id;

    open_with_id(RDMA_PS_UDP);
    SEND(CREATE_ID, create_id, .response = 8, .ps = RDMA_PS_TCP);
    SEND(LISTEN, listen, other, 0);
    SEND(DESTROY_ID, destroy_id, REPLY, other, 0);
    SEND(MIGRATE_ID, migrate_id, REPLY, other, fd);
    SEND(MIGRATE_ID, migrate_id, REPLY, other, 1);
    SEND(MIGRATE_ID, migrate_id, REPLY, other, 999);
    SEND(MIGRATE_ID, migrate_id, REPLY, 999, other_fd);
    SEND(MIGRATE_ID, migrate_id, REPLY, other, other_fd);
    SEND(BIND, bind, .id = id, .addr_size = 28, .addr.ss_family = AF_INET);
    SEND(BIND, bind, .id = id, .addr_size = 16, .reserved = 1, .addr.ss_family = AF_INET);
    SEND(BIND_IP, bind_ip, .id = id, .addr.sin6_family = AF_IB);
    SEND(RESOLVE_ADDR, resolve_addr, .id = id, .dst_size = 16, .src_addr.ss_family = AF_UNIX,
         .dst_addr.ss_family = AF_INET);
    SEND(RESOLVE_ROUTE, resolve_route, id, 100);
    SEND(CONNECT, connect, .conn_param.valid = 1, .id = id);
    SEND(ACCEPT, accept, .id = id);
    SEND(REJECT, reject, .id = id);
    SEND(DISCONNECT, disconnect, id);
    SEND(INIT_QP_ATTR, init_qp_attr, REPLY, id, 1);
    SEND(QUERY, query, REPLY, id, 3);
    SEND(QUERY, query, 8, id, 0);
    for (uint32_t option = 0; option < 3; option++)
        say("little room",
            issue(RDMA_USER_CM_CMD_QUERY, &(struct rdma_ucm_query){REPLY, id, option}, 16, 8));

    SEND(RESOLVE_IP, resolve_ip, .dst_addr = ipv4("192.0.2.1", 7471), .id = id);
    SEND(GET_EVENT, get_event, 8);
    show_next_event();
    SEND(INIT_QP_ATTR, init_qp_attr, REPLY, id, 7);
    SEND(JOIN_MCAST, join_mcast, REPLY, 2, id, 16, 2, .addr.ss_family = AF_INET);
    SEND(JOIN_MCAST, join_mcast, REPLY, 2, id, 28, 0, .addr.ss_family = AF_INET);
    SEND(JOIN_IP_MCAST, join_ip_mcast, 8, 2, ipv4("239.1.2.3", 0), id);
    printf("readable: %d\n", is_readable(fd, 100));
}
