/* Binding, resolving and options. */
#include "report.h"

#include <linux/capability.h>
#include <sys/syscall.h>

#define TCP new_id(RDMA_PS_TCP)

static int set(struct rdma_cm_id *id, int option, int value)
{
    const bool is_byte = option == RDMA_OPTION_ID_TOS || option == RDMA_OPTION_ID_ACK_TIMEOUT;

    return rdma_set_option(id, RDMA_OPTION_ID, option, &value, is_byte ? 1 : sizeof(value));
}

static struct rdma_cm_id *with(int option, int value)
{
    struct rdma_cm_id *id = TCP;

    CHECK(!set(id, option, value));
    return id;
}

SCENARIO(binding)
{
    struct sockaddr *addresses[] = {at("0.0.0.0", 0), at("::", 0), at(OWN, SERVICE), at(OWN6, 0),
                                    (void *)at_gid(RDMA_PS_TCP, 0)};

    for (unsigned i = 0; i < LENGTH(addresses); i++) {
        struct rdma_cm_id *id = TCP;
        TRY(rdma_bind_addr(id, addresses[i]));
        SHOW_ID(id);
        TRY(rdma_bind_addr(id, addresses[i]));
    }
    struct rdma_cm_id *unbound = TCP;
    TRY(rdma_listen(unbound, 0));
    SHOW_ID(unbound);
    TRY(rdma_listen(unbound, 0));
    TRY(rdma_bind_addr(TCP, at(NEIGHBOUR, 0)));
    TRY(rdma_bind_addr(TCP, at("2001:db8::2", 0)));
    TRY(rdma_bind_addr(TCP, at("224.0.0.1", 0)));
    TRY(rdma_bind_addr(TCP, at("fe80::1", 0)));
    TRY(rdma_bind_addr(TCP, (void *)at_gid(RDMA_PS_UDP, 0)));
    struct sockaddr_ib *unknown = at_gid(RDMA_PS_TCP, 0);
    unknown->sib_addr.sib_raw[8] ^= 1;
    TRY(rdma_bind_addr(TCP, (void *)unknown));
}

SCENARIO(sharing_a_port)
{
    struct rdma_cm_id *first = TCP;

    TRY(rdma_bind_addr(first, at(OWN, SERVICE)));
    TRY(rdma_bind_addr(TCP, at(OWN, SERVICE)));
    TRY(rdma_bind_addr(TCP, at("0.0.0.0", SERVICE)));
    TRY(rdma_bind_addr(TCP, at("::", SERVICE)));
    TRY(rdma_bind_addr(with(RDMA_OPTION_ID_AFONLY, 1), at("::", SERVICE)));
    TRY(rdma_bind_addr(new_id(RDMA_PS_UDP), at(OWN, SERVICE)));
    TRY(rdma_destroy_id(first));
    TRY(rdma_bind_addr(TCP, at(OWN, SERVICE)));

    struct rdma_cm_id *one = with(RDMA_OPTION_ID_REUSEADDR, 1);
    struct rdma_cm_id *other = with(RDMA_OPTION_ID_REUSEADDR, 1);
    TRY(rdma_bind_addr(one, at(OWN, 7000)));
    TRY(rdma_bind_addr(other, at(OWN, 7000)));
    TRY(rdma_listen(one, 0));
    TRY(rdma_destroy_id(other));
    TRY(rdma_listen(one, 0));
    TRY(rdma_bind_addr(with(RDMA_OPTION_ID_REUSEADDR, 1), at(OWN, 7000)));
}

SCENARIO(closing_a_channel_frees_its_ports_at_once)
{
    struct rdma_event_channel *kept = CHECK(rdma_create_event_channel());

    for (int i = 0; i < 50; i++) {
        struct rdma_cm_id *next = id_on(kept, RDMA_PS_TCP);
        struct sockaddr *address = at(OWN, SERVICE);
        rdma_destroy_event_channel(listening(TCP, address)->channel);
        CHECK(!rdma_bind_addr(next, address) && !rdma_destroy_id(next));
    }
    puts("each time");
}

SCENARIO(low_ports_need_a_capability)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[2] = {0};

    TRY(rdma_bind_addr(TCP, at(OWN, 1022)));
    /* The daemon can still reach a process that has fewer. */
    CHECK(!syscall(SYS_capset, &header, none));
    TRY(rdma_bind_addr(TCP, at(OWN, 1023)));
    TRY(rdma_bind_addr(TCP, at(OWN, 1024)));
}

SCENARIO(resolving)
{
    struct sockaddr *addresses[] = {at(OWN, SERVICE), at(OWN6, SERVICE), at("0.0.0.0", SERVICE),
                                    (void *)at_gid(RDMA_PS_TCP, SERVICE)};

    for (unsigned i = 0; i < LENGTH(addresses); i++) {
        struct rdma_cm_id *id = TCP;
        TRY(rdma_resolve_addr(id, NULL, addresses[i], 10000));
        SHOW_EVENT(id);
        TRY(rdma_resolve_addr(id, NULL, addresses[i], 10000));
        TRY(rdma_connect(id, bare()));
        TRY(rdma_resolve_route(id, 0));
        TRY(rdma_resolve_route(id, 10000));
        SHOW_EVENT(id);
        SHOW_ID(id);
        TRY(rdma_resolve_route(id, 10000));
    }
    struct rdma_cm_id *bound = TCP;
    TRY(rdma_resolve_addr(bound, at("0.0.0.0", 7000), at(OWN6, SERVICE), 10000));
    TRY(rdma_resolve_addr(bound, NULL, at(OWN, SERVICE), 10000));
    SHOW_EVENT(bound);
    SHOW_ID(bound);
}

SCENARIO(foreign_addresses)
{
    struct rdma_cm_id *id = TCP, *by_gid = TCP;
    struct sockaddr_ib *absent = at_gid(RDMA_PS_TCP, SERVICE);

    TRY(rdma_resolve_addr(id, NULL, at(STRANGER, SERVICE), 100));
    TRY(rdma_resolve_addr(id, NULL, at(NEIGHBOUR, SERVICE), 100));
    SHOW_EVENT(id);
    TRY(rdma_resolve_addr(id, NULL, at(OWN, SERVICE), 10000));
    SHOW_EVENT(id);

    absent->sib_addr.sib_raw[8] ^= 1;
    TRY(rdma_resolve_addr(by_gid, NULL, (void *)absent, 10000));
    SHOW_EVENT(by_gid);
    TRY(rdma_resolve_route(by_gid, 10000));
    SHOW_EVENT(by_gid);
    absent->sib_addr.sib_raw[2] ^= 1;
    TRY(rdma_resolve_addr(TCP, NULL, (void *)absent, 10000));
}

SCENARIO(options)
{
    struct rdma_cm_id *id = TCP;
    int value = 1;

    TRY(set(id, RDMA_OPTION_ID_TOS, 8));
    TRY(set(new_id(RDMA_PS_UDP), RDMA_OPTION_ID_ACK_TIMEOUT, 10));
    TRY(set(id, 99, 1));
    TRY(rdma_set_option(id, 99, 0, &value, 4));
    TRY(rdma_set_option(id, RDMA_OPTION_IB, 0, &value, 4));
    for (int option = 0; option < 4; option++)
        TRY(rdma_set_option(id, RDMA_OPTION_ID, option, &value, 2));
    TRY(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, NULL, 1));
    TRY(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &value, 1 << 30));
    CHECK(!rdma_bind_addr(id, at(OWN, 0)));
    TRY(set(id, RDMA_OPTION_ID_REUSEADDR, 0));
    TRY(set(id, RDMA_OPTION_ID_REUSEADDR, 1));
    TRY(set(id, RDMA_OPTION_ID_AFONLY, 1));
    CHECK(!rdma_listen(id, 0));
    TRY(set(id, RDMA_OPTION_ID_REUSEADDR, 1));
    TRY(set(id, RDMA_OPTION_ID_AFONLY, 1));
}

SCENARIO(a_path_of_the_programs_own)
{
    struct rdma_cm_id *listener = listening(TCP, at(OWN, SERVICE)), *client = TCP;
    struct ibv_path_data paths[2] = {0};
    struct ibv_path_record *path = &paths[1].path;

#define SET_PATHS(size) rdma_set_option(client, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, paths, size)
    paths[1].flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;
    path->dgid = path->sgid = listener->route.addr.addr.ibaddr.sgid;
    path->dlid = path->slid = htons(1);
    path->pkey = 0xffff, path->qosclass_sl = htons(3), path->reversible_numpath = 0x80;
    path->mtu = IBV_MTU_1024, path->rate = IBV_RATE_10_GBPS, path->packetlifetime = 12;
    TRY(SET_PATHS(sizeof(paths)));
    CHECK(!rdma_resolve_addr(client, NULL, at(OWN, SERVICE), 10000));
    GETS(client, ADDR_RESOLVED);
    TRY(SET_PATHS(sizeof(paths) - 1));
    TRY(SET_PATHS(sizeof(paths[0])));
    TRY(SET_PATHS(sizeof(paths)));
    SHOW_EVENT(client);
    TRY(set(client, RDMA_OPTION_ID_ACK_TIMEOUT, 9));
    struct rdma_cm_id *server = joined(client, listener);
    SHOW_ID(client), SHOW_ID(server);
    SHOW_QP_ATTRS(client), SHOW_QP_ATTRS(server);
}
