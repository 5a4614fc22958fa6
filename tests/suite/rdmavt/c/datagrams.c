/* UD QPs, address handles and multicast. */
#include "report.h"

enum { GROUP_LID = 0xc001, MULTICAST_QP = 0xffffff };
static const union ibv_gid group = {.raw = {0xff, 0x12, [15] = 1}};

static struct ibv_ah *new_ah(struct ibv_ah_attr attr)
{
    attr.port_num = PORT;
    return CHECK(ibv_create_ah(pd, &attr));
}

SCENARIO(ud_sends)
{
    open_pair(.type = IBV_QPT_UD);
    receive_many(b, 101, 3);
    issue(a, 1, IBV_WR_SEND, 4096);
    show_completions(b, 1);
    show_copied(a, b, GRH_BYTES, 4096);
    issue(a, 2, IBV_WR_SEND_WITH_IMM, 0);
    show_completions(b, 1);
    issue(a, 3, IBV_WR_SEND, 4097);
    issue(a, 4, IBV_WR_RDMA_WRITE, 8);
    show_completions(a, 2);
}

SCENARIO(ud_global_route_header)
{
    struct ibv_grh grh;
    union ibv_gid own;

    CHECK(ibv_query_gid(context, PORT, 0, &own), ==, 0);
    open_pair(.type = IBV_QPT_UD);
    receive_many(b, 101, 1);
    struct ibv_send_wr *wr = request(a, 1, IBV_WR_SEND, 8);
    wr->wr.ud.ah = new_ah((struct ibv_ah_attr){
        .grh = {.dgid = own, .hop_limit = 9}, .dlid = lid, .sl = 2, .is_global = 1});
    submit(a, wr);
    show_both(1, 1);
    memcpy(&grh, b->buffer, sizeof(grh));
    printf("flow %#x, length %u, next %#x, hops %u, own sgid %d, own dgid %d\n",
           ntohl(grh.version_tclass_flow), ntohs(grh.paylen), grh.next_hdr, grh.hop_limit,
           !memcmp(&grh.sgid, &own, sizeof(own)), !memcmp(&grh.dgid, &own, sizeof(own)));
}

SCENARIO(ud_qkeys)
{
    const uint32_t qkeys[] = {QKEY + 1, 0x80000000, QKEY};

    open_pair(.type = IBV_QPT_UD);
    receive_many(b, 101, 3);
    for (unsigned i = 0; i < LENGTH(qkeys); i++) {
        struct ibv_send_wr *wr = request(a, i + 1, IBV_WR_SEND_WITH_IMM, 8);
        wr->wr.ud.remote_qkey = qkeys[i];
        submit(a, wr);
    }
    show_both(3, 2);
}

SCENARIO(ud_what_cannot_land_is_dropped)
{
    struct endpoint *c = new_loop(.name = "c"), *d = new_endpoint(.name = "d", .type = IBV_QPT_UD);

    open_pair(.type = IBV_QPT_UD);
    move_to(d, IBV_QPS_INIT);
    receive_many(c, 301, 1);
    receive_many(d, 401, 1);
    issue(a, 1, IBV_WR_SEND, 8);
    aim(a, c);
    issue(a, 2, IBV_WR_SEND, 8);
    aim(a, d);
    issue(a, 3, IBV_WR_SEND, 8);
    aim(a, b);
    show_completions(a, 3);

    puts("a receive that was too small serves the next datagram");
    receive(b, 101, GRH_BYTES + 8);
    receive_many(b, 102, 1);
    issue(a, 4, IBV_WR_SEND, 9);
    issue(a, 5, IBV_WR_SEND, 8);
    show_both(2, 1);
}

SCENARIO(ud_receive_has_a_bad_key)
{
    open_pair(.type = IBV_QPT_UD);
    receive_with_a_bad_key(b, 101, 100);
    receive_many(b, 102, 1);
    issue(a, 1, IBV_WR_SEND, 8);
    show_both(1, 2);
    show_state(b, IBV_QPS_ERR);
    issue(b, 2, IBV_WR_SEND, 8);
    show_completions(b, 1);
}

SCENARIO(ud_address_handles)
{
    struct ibv_pd *other = CHECK(ibv_alloc_pd(context));
    struct ibv_ah_attr attr = {.dlid = lid, .port_num = PORT + 1};

    show_created("port 2", ibv_create_ah(pd, &attr));
    attr = (struct ibv_ah_attr){.dlid = lid, .port_num = PORT, .static_rate = 1};
    show_created("static_rate 1", ibv_create_ah(pd, &attr));
    attr = (struct ibv_ah_attr){.grh.sgid_index = 9, .is_global = 1, .port_num = PORT};
    show_created("sgid_index 9", ibv_create_ah(pd, &attr));

    puts("a handle of another PD");
    open_pair(.type = IBV_QPT_UD);
    struct ibv_send_wr *wr = request(a, 1, IBV_WR_SEND, 8);
    wr->wr.ud.ah = CHECK(ibv_create_ah(other, &a->address));
    submit(a, wr);
    show_result("dealloc_pd under a handle", ibv_dealloc_pd(other));
}

static void send_to_group(struct endpoint *from, uint64_t id)
{
    struct ibv_send_wr *wr = request(from, id, IBV_WR_SEND, 8);
    wr->wr.ud.remote_qpn = MULTICAST_QP;
    wr->wr.ud.ah =
        new_ah((struct ibv_ah_attr){.grh.dgid = group, .dlid = GROUP_LID, .is_global = 1});
    submit(from, wr);
}

SCENARIO(multicast_reaches_each_member_once)
{
    open_pair(.type = IBV_QPT_UD);
    receive_many(a, 201, 2);
    receive_many(b, 101, 2);
    show_result("attach a", ibv_attach_mcast(a->qp, &group, GROUP_LID));
    show_result("attach b", ibv_attach_mcast(b->qp, &group, GROUP_LID));
    show_result("attach b again", ibv_attach_mcast(b->qp, &group, GROUP_LID));
    send_to_group(a, 1);
    show_both(2, 1);
    show_result("detach b", ibv_detach_mcast(b->qp, &group, GROUP_LID));
    send_to_group(a, 2);
    show_completions(a, 2);
}

SCENARIO(multicast_refusals)
{
    struct endpoint *reset = new_endpoint(.name = "c", .type = IBV_QPT_UD),
                    *rc = new_loop(.name = "d");
    const union ibv_gid unicast = {.raw = {0xfe, 0x80}};

    open_pair(.type = IBV_QPT_UD);
    show_result("attach in RESET", ibv_attach_mcast(reset->qp, &group, GROUP_LID));
    show_result("attach an RC QP", ibv_attach_mcast(rc->qp, &group, GROUP_LID));
    show_result("attach to a unicast GID", ibv_attach_mcast(a->qp, &unicast, GROUP_LID));
    show_result("attach with a unicast LID", ibv_attach_mcast(a->qp, &group, 1));
    show_result("attach", ibv_attach_mcast(a->qp, &group, GROUP_LID));
    show_result("attach with another LID", ibv_attach_mcast(b->qp, &group, GROUP_LID + 1));
    show_result("detach a stranger", ibv_detach_mcast(b->qp, &group, GROUP_LID));
    show_result("detach with another LID", ibv_detach_mcast(a->qp, &group, GROUP_LID + 1));
    show_result("destroy a member", ibv_destroy_qp(a->qp));
    show_result("detach", ibv_detach_mcast(a->qp, &group, GROUP_LID));
    show_result("detach again", ibv_detach_mcast(a->qp, &group, GROUP_LID));
}
