#include "report.h"

void show_result(const char *call, long result)
{
    printf("%s: %s\n", call, result < 0 ? strerrorname_np(errno) : "ok");
}

static const char *gid_text(const void *gid)
{
    return inet_ntop(AF_INET6, gid, CHECK(malloc(INET6_ADDRSTRLEN)), INET6_ADDRSTRLEN);
}

/* The subnet chooses multicast LIDs, and GIDs where the program doesn't. */
static void show_ah(const struct ibv_ah_attr *ah)
{
    const bool is_chosen = ah->grh.dgid.raw[2] == 0xa0 && ah->grh.dgid.raw[4];

    printf(" dlid %#x sl %d rate %d port %d", ah->dlid < 0xc000 ? ah->dlid : 0xc000, ah->sl,
           ah->static_rate, ah->port_num);
    if (ah->is_global)
        printf(" dgid %s hops %d", is_chosen ? "chosen" : gid_text(&ah->grh.dgid),
               ah->grh.hop_limit);
}

struct rdma_cm_id *show_event(const char *name, struct rdma_event_channel *channel)
{
    const struct event event = next_event(channel);
    const struct rdma_conn_param *conn = &event.is.param.conn;
    const struct rdma_ud_param *ud = &event.is.param.ud;
    unsigned counting = 0, zeros = 0;

    printf("%s: %s %d", name, rdma_event_str(event.is.event) + strlen("RDMA_CM_EVENT_"),
           event.is.status);
    while (counting < conn->private_data_len && event.data[counting] == counting)
        counting++;
    for (unsigned i = counting; i < conn->private_data_len; i++)
        zeros += !event.data[i];
    if (conn->private_data_len)
        printf(", %u bytes and %u zeros of %d", counting, zeros, conn->private_data_len);
    if (event.is.id->qp_type == IBV_QPT_UD && ud->qp_num) {
        printf(", qp %#x qkey %#x", ud->qp_num, ud->qkey);
        show_ah(&ud->ah_attr);
    } else if (event.is.id->qp_type != IBV_QPT_UD && conn->qp_num) {
        printf(", qp %#x responder %d initiator %d flow %d retry %d rnr %d srq %d", conn->qp_num,
               conn->responder_resources, conn->initiator_depth, conn->flow_control,
               conn->retry_count, conn->rnr_retry_count, conn->srq);
    }
    putchar('\n');
    return event.is.id;
}

static void show_address(const struct sockaddr *address)
{
    const struct sockaddr_in *four = (const void *)address;
    const struct sockaddr_ib *ib = (const void *)address;
    unsigned port = ntohs(four->sin_port);

    if (address->sa_family == AF_INET) {
        printf(" %s", inet_ntoa(four->sin_addr));
    } else if (address->sa_family == AF_INET6) {
        printf(" %s", gid_text(&((const struct sockaddr_in6 *)four)->sin6_addr));
    } else if (address->sa_family == AF_IB) {
        port = be64toh(ib->sib_sid) & 0xffff;
        printf(" %s pkey %#x space %#" PRIx64 " mask %#" PRIx64, gid_text(&ib->sib_addr),
               ntohs(ib->sib_pkey), be64toh(ib->sib_sid) >> 16, be64toh(ib->sib_sid_mask));
    }
    if (port >= 32768 && port <= 60999)
        printf(" ephemeral");
    else
        printf(" port %u", port);
}

void show_id(const char *name, struct rdma_cm_id *id)
{
    const struct rdma_ib_addr *ib = &id->route.addr.addr.ibaddr;
    const struct ibv_sa_path_rec *path = id->route.path_rec;

    printf("%s:", name);
    show_address(rdma_get_local_addr(id));
    printf(" to");
    show_address(rdma_get_peer_addr(id));
    if (id->verbs)
        printf("\n  port %d pkey %#x %s to %s", id->port_num, ntohs(ib->pkey), gid_text(&ib->sgid),
               gid_text(&ib->dgid));
    if (id->route.num_paths)
        printf("\n  path %s to %s, lid %d to %d pkey %#x sl %d mtu %d rate %d life %d hops %d",
               gid_text(&path->sgid), gid_text(&path->dgid), ntohs(path->slid), ntohs(path->dlid),
               ntohs(path->pkey), path->sl, path->mtu, path->rate, path->packet_life_time,
               path->hop_limit);
    putchar('\n');
}

void show_qp_attrs(const char *name, struct rdma_cm_id *id)
{
    for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_SQD; state++) {
        struct ibv_qp_attr attr = {.qp_state = state};
        int mask;

        printf("%s for state %d:", name, state);
        if (rdma_init_qp_attr(id, &attr, &mask)) {
            printf(" %s\n", strerrorname_np(errno));
            continue;
        }
        printf(" mask %#x", mask);
#define FIELD(field) (attr.field ? printf(" " #field " %#x", attr.field) : 0)
        FIELD(qp_state), FIELD(qp_access_flags), FIELD(pkey_index), FIELD(port_num), FIELD(qkey);
        FIELD(path_mtu), FIELD(dest_qp_num), FIELD(max_dest_rd_atomic), FIELD(min_rnr_timer);
        FIELD(max_rd_atomic), FIELD(retry_cnt), FIELD(rnr_retry), FIELD(timeout);
        if (mask & IBV_QP_AV)
            show_ah(&attr.ah_attr);
        putchar('\n');
    }
}

struct sockaddr_ib *at_gid(enum rdma_port_space ps, uint16_t port)
{
    struct sockaddr_ib *address = CHECK(calloc(1, sizeof(struct sockaddr_storage)));

    CHECK(!ibv_query_gid(CHECK(rdma_get_devices(NULL))[0], PORT, 0, (void *)&address->sib_addr));
    address->sib_family = AF_IB;
    address->sib_pkey = 0xffff;
    address->sib_sid = htobe64((uint64_t)ps << 16 | port);
    address->sib_sid_mask = UINT64_MAX;
    return address;
}

struct rdma_conn_param *with_data(uint8_t length)
{
    static struct rdma_conn_param param;
    static uint8_t data[256];

    for (unsigned i = 0; i < sizeof(data); i++)
        data[i] = i;
    param = *bare();
    /* Each file counts for itself. */
    param.qp_num += 0x100;
    param.private_data = data;
    param.private_data_len = length;
    return &param;
}
