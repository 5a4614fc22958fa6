/* The simulated rxe's port: its GIDs and interface, its addresses, its counters and its faults. */
#define SCENARIO_DEFAULTS .devices = "rxe", .kernel = "none"
#include "../../cm/scenarios/ids.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>

enum { LINK_LOCAL, IPV4 };

static union ibv_gid gid_of(const char *text)
{
    union ibv_gid gid;

    CHECK(inet_pton(AF_INET6, text, &gid));
    return gid;
}

static bool is_gid(const void *gid, const char *text)
{
    return !memcmp(gid, gid_of(text).raw, sizeof(union ibv_gid));
}

/* Has an endpoint that is not connected yet use another of its port's GIDs. */
static void use_gid(struct endpoint *end, int index)
{
    end->address.grh.sgid_index = end->attr.ah_attr.grh.sgid_index = index;
    CHECK(!ibv_query_gid(end->context, PORT, index, &end->address.grh.dgid));
}

static bool reaches(const struct endpoint *end, const char *counter, long long count)
{
    char path[128];

    snprintf(path, sizeof(path), "ports/1/hw_counters/%s", counter);
    return EVENTUALLY(read_counter(end, path) == count);
}

SCENARIO(the_gids_are_of_roce_v2_and_of_an_interface_that_the_host_has, .options = "--devices 2")
{
    struct ibv_gid_entry table[8];
    struct ifaddrs *list;
    char interface[IF_NAMESIZE];

    new_pair();
    CHECK(ibv_query_gid_table(b->context, table, LENGTH(table), 0), ==, 2);
    CHECK(IN6_IS_ADDR_LINKLOCAL((struct in6_addr *)&table[LINK_LOCAL].gid));
    CHECK(is_gid(&table[IPV4].gid, "::ffff:127.1.0.1"));
    CHECK(table[LINK_LOCAL].gid_type, ==, IBV_GID_TYPE_ROCE_V2);
    CHECK(ibv_query_gid_ex(a->context, PORT, 2, table, 0), ==, ENODATA);
    CHECK(ibv_query_gid_ex(a->context, PORT, IPV4, table, 0), ==, 0);
    CHECK(table->gid_type, ==, IBV_GID_TYPE_ROCE_V2);
    CHECK(if_indextoname(table->ndev_ifindex, interface));
    CHECK(!getifaddrs(&list));
    while (strcmp(CHECK(list)->ifa_name, interface) || list->ifa_addr->sa_family != AF_INET)
        list = list->ifa_next;
    CHECK(!memcmp(&((struct sockaddr_in *)list->ifa_addr)->sin_addr, table->gid.raw + 12, 4));
}

/* Without the ioctl, libibverbs reads the table from sysfs. */
SCENARIO(sysfs_has_the_same_gids, .options = "--devices 2 --set commands=write")
{
    run_the_gids_are_of_roce_v2_and_of_an_interface_that_the_host_has();
}

SCENARIO(an_address_needs_a_gid_that_answers_and_a_source_of_its_family)
{
    struct endpoint *end = new_endpoint();
    const struct {
        struct ibv_ah_attr address;
        int error;
    } cases[] = {
        {{.dlid = 1}, EINVAL},
        {{.is_global = 1, .grh = {gid_of("::ffff:127.0.0.1"), .sgid_index = LINK_LOCAL}}, EINVAL},
        {{.is_global = 1, .grh = {gid_of("::ffff:127.0.0.1"), .sgid_index = 2}}, ENODATA},
        {{.is_global = 1, .grh = {gid_of("::ffff:127.1.0.1"), .sgid_index = IPV4}}, ETIMEDOUT},
        {{.is_global = 1, .grh = {gid_of("::ffff:127.0.0.1"), .sgid_index = IPV4}}, 0},
    };

    move_to(end, IBV_QPS_INIT);
    end->attr.qp_state = IBV_QPS_RTR;
    for (unsigned i = 0; i < LENGTH(cases); i++) {
        end->attr.ah_attr = cases[i].address;
        end->attr.ah_attr.port_num = PORT;
        CHECK(ERRNO(ibv_create_ah(end->pd, &end->attr.ah_attr)), ==, cases[i].error);
        CHECK(ibv_modify_qp(end->qp, &end->attr, mask_for(end->qp, IBV_QPS_RTR)), ==,
              cases[i].error);
    }
}

SCENARIO(a_qp_hears_only_the_gid_that_it_is_connected_to)
{
    new_pair();
    use_gid(a, IPV4);
    a->attr.timeout = 1;
    connect_to(a, &(struct endpoint){.qp = b->qp, .address = a->address, .mr = b->mr});
    connect_to(b, &(struct endpoint){.qp = a->qp, .address = b->address});
    post_send(a, 1, IBV_WR_RDMA_WRITE, 0);
    COMPLETES(a, 1, IBV_WC_RETRY_EXC_ERR);
}

/* Sends 8 bytes from `a` to `b`, which answers to the address that it finds in the header. */
static void ask_and_answer(int gid_index)
{
    new_pair(.type = IBV_QPT_UD);
    use_gid(a, gid_index);
    use_gid(b, gid_index);
    connect_both(a, b);
    post_receive(a, 1, 64);
    post_receive(b, 2, 64);
    post_send(a, 3, IBV_WR_SEND, 8);
    struct ibv_wc wc = COMPLETES(b, 2, IBV_WC_SUCCESS);
    CHECK(wc.src_qp, ==, a->qp->qp_num);
    b->ah = CHECK(ibv_create_ah_from_wc(b->pd, &wc, (struct ibv_grh *)b->buffer, PORT));
    post_send(b, 4, IBV_WR_SEND, 8);
    COMPLETES(a, 3, IBV_WC_SUCCESS);
    COMPLETES(a, 1, IBV_WC_SUCCESS);
}

/* UDP's header, the transport's two, 8 bytes and the checksum. */
enum { DATAGRAM_BYTES = 8 + 12 + 8 + 8 + 4 };

SCENARIO(a_datagram_has_its_ipv4_header, .options = "--devices 2")
{
    uint32_t sum = 0;

    ask_and_answer(IPV4);
    const struct iphdr *header = (void *)(b->buffer + GRH_BYTES - sizeof(*header));
    CHECK(header->version == 4 && header->protocol == IPPROTO_UDP);
    CHECK(ntohs(header->tot_len), ==, sizeof(*header) + DATAGRAM_BYTES);
    CHECK(header->saddr == inet_addr("127.0.0.1") && header->daddr == inet_addr("127.1.0.1"));
    for (const uint8_t *byte = (void *)header; byte < b->buffer + GRH_BYTES; byte += 2)
        sum += byte[0] << 8 | byte[1];
    CHECK(sum % 0xffff, ==, 0);
}

SCENARIO(a_datagram_has_its_ipv6_header, .options = "--devices 2")
{
    ask_and_answer(LINK_LOCAL);
    const struct ip6_hdr *header = (void *)b->buffer;
    CHECK(header->ip6_vfc >> 4 == 6 && header->ip6_nxt == IPPROTO_UDP);
    CHECK(ntohs(header->ip6_plen), ==, DATAGRAM_BYTES);
}

SCENARIO(a_datagram_past_the_mtu_succeeds_and_is_dropped, .options = "--set mtu=1024")
{
    struct ibv_port_attr port;

    open_pair(.type = IBV_QPT_UD);
    CHECK(!ibv_query_port(a->context, PORT, &port) && port.active_mtu == IBV_MTU_1024);
    post_receive(b, 1, 2048);
    post_send(a, 2, IBV_WR_SEND, 1025);
    post_send(a, 3, IBV_WR_SEND, 1024);
    COMPLETES(a, 2, IBV_WC_SUCCESS);
    COMPLETES(a, 3, IBV_WC_SUCCESS);
    CHECK(COMPLETES(b, 1, IBV_WC_SUCCESS).byte_len, ==, GRH_BYTES + 1024);
}

SCENARIO(a_connection_goes_by_the_gids_of_its_addresses, .options = "--devices 2")
{
    struct rdma_cm_id *listener = listening(new_id(RDMA_PS_TCP), at("0.0.0.0", SERVICE));
    struct rdma_cm_id *client = new_id(RDMA_PS_TCP);
    uint8_t tos = 0x60;

    CHECK(!rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof(tos)));
    CHECK(!rdma_bind_addr(client, at("127.1.0.1", 0)));
    a = with_qp(routed(client, at("127.0.0.1", SERVICE)));
    CHECK(!rdma_connect(client, NULL));
    struct rdma_cm_id *server = GETS(listener, CONNECT_REQUEST).id;
    b = with_qp(server);
    post_receive(b, 1, 8);
    CHECK(!rdma_accept(server, NULL));
    GETS(client, ESTABLISHED);
    const struct ibv_global_route route = query_qp(b, IBV_QP_AV).ah_attr.grh;
    CHECK(is_gid(&route.dgid, "::ffff:127.1.0.1") && route.sgid_index == IPV4);
    CHECK(route.traffic_class, ==, tos);
    post_send(a, 2, IBV_WR_SEND, 8);
    COMPLETES(b, 1, IBV_WC_SUCCESS);
}

SCENARIO(the_counters_follow_packets_and_messages, .options = "--devices 2")
{
    new_pair();
    a->attr.rnr_retry = 2;
    connect_both(a, b);
    post_receive(b, 1, 3000);
    post_send(a, 2, IBV_WR_SEND, 3000);
    COMPLETES(a, 2, IBV_WC_SUCCESS);
    post_send(a, 3, IBV_WR_RDMA_READ, 5000);
    COMPLETES(a, 3, IBV_WC_SUCCESS);
    CHECK(reaches(a, "sent_pkts", 3 + 1) && reaches(b, "rcvd_pkts", 3 + 1));
    CHECK(reaches(b, "sent_pkts", 1 + 5) && reaches(a, "rcvd_pkts", 1 + 5));
    CHECK(reaches(a, "rdma_sends", 1) && reaches(b, "rdma_recvs", 1));
    post_send(a, 4, IBV_WR_SEND, 8);
    COMPLETES(a, 4, IBV_WC_RNR_RETRY_EXC_ERR);
    CHECK(reaches(b, "send_rnr_err", 3) && reaches(a, "rcvd_rnr_err", 3));
    CHECK(reaches(a, "retry_rnr_exceeded_err", 1));
}

SCENARIO(inline_data_is_sent_again_as_it_was_posted, .fault = "drop opcode=rc_send_last nth=1")
{
    uint8_t posted[512];

    new_pair(.max_inline = sizeof(posted));
    a->attr.path_mtu = b->attr.path_mtu = IBV_MTU_256;
    connect_both(a, b);
    post_receive(b, 1, sizeof(posted));
    memcpy(posted, a->buffer, sizeof(posted));
    struct ibv_send_wr *wr = request(a, 2, IBV_WR_SEND, sizeof(posted));
    wr->send_flags |= IBV_SEND_INLINE;
    post(a, wr);
    memset(a->buffer, 0, sizeof(posted));
    COMPLETES(b, 1, IBV_WC_SUCCESS);
    CHECK(!memcmp(b->buffer, posted, sizeof(posted)));
    CHECK(reaches(a, "completer_retry_err", 1));
}
