/* UD QPs, address handles and multicast. */
#include <arpa/inet.h>

#include "scenario.h"

static const struct shape datagram = {.type = IBV_QPT_UD};

enum { GROUP_LID = 0xc001, MULTICAST_QP = 0xffffff };
static const union ibv_gid group = {.raw = {0xff, 0x12, [15] = 1}};

SCENARIO(ud_sends)
{
    struct end *a, *b;

    new_pair(&a, &b, datagram);
    receive_many(b, 101, 3);
    issue(1, IBV_WR_SEND, a, b, 4096);
    show_completions(b, 1);
    show_copied(a, b, GRH_BYTES, 4096);
    issue(2, IBV_WR_SEND_WITH_IMM, a, b, 0);
    show_completions(b, 1);
    issue(3, IBV_WR_SEND, a, b, 4097);
    issue(4, IBV_WR_RDMA_WRITE, a, b, 8);
    show_completions(a, 2);
}

SCENARIO(ud_global_route_header)
{
    struct request request;
    struct ibv_grh grh;
    union ibv_gid own;
    struct end *a, *b;

    MUST(ibv_query_gid(context, PORT, 0, &own) == 0);
    new_pair(&a, &b, datagram);
    receive_many(b, 101, 1);
    prepare(&request, 1, IBV_WR_SEND, a, b, 8);
    request.wr.wr.ud.ah = new_ah((struct ibv_ah_attr){
        .grh = {.dgid = own, .hop_limit = 9}, .dlid = lid, .sl = 2, .is_global = 1});
    post(a, &request);
    show_completions(a, 1);
    show_completions(b, 1);
    memcpy(&grh, b->buffer, sizeof(grh));
    printf("flow %#x, length %u, next %#x, hops %u, own sgid %d, own dgid %d\n",
           ntohl(grh.version_tclass_flow), ntohs(grh.paylen), grh.next_hdr, grh.hop_limit,
           !memcmp(&grh.sgid, &own, sizeof(own)), !memcmp(&grh.dgid, &own, sizeof(own)));
}

SCENARIO(ud_qkeys)
{
    const uint32_t qkeys[] = {QKEY + 1, 0x80000000, QKEY};
    struct request request;
    struct end *a, *b;

    new_pair(&a, &b, datagram);
    receive_many(b, 101, 3);
    for (int i = 0; i < LENGTH(qkeys); i++) {
        prepare(&request, i + 1, IBV_WR_SEND_WITH_IMM, a, b, 8);
        request.wr.wr.ud.remote_qkey = qkeys[i];
        post(a, &request);
    }
    show_completions(a, 3);
    show_completions(b, 2);
}

SCENARIO(ud_what_cannot_land_is_dropped)
{
    struct end *a, *b, *c = new_end("c", (struct shape){0}), *d = new_end("d", datagram);

    new_pair(&a, &b, datagram);
    connect_to(c, c);
    advance(d, IBV_QPS_INIT);
    receive_many(c, 301, 1);
    receive_many(d, 401, 1);
    issue(1, IBV_WR_SEND, a, b, 8);
    issue(2, IBV_WR_SEND, a, c, 8);
    issue(3, IBV_WR_SEND, a, d, 8);
    show_completions(a, 3);

    puts("a receive that was too small serves the next datagram");
    receive(b, 101, GRH_BYTES + 8);
    receive_many(b, 102, 1);
    issue(4, IBV_WR_SEND, a, b, 9);
    issue(5, IBV_WR_SEND, a, b, 8);
    show_completions(a, 2);
    show_completions(b, 1);
}

SCENARIO(ud_receive_has_a_bad_key)
{
    struct end *a, *b;

    new_pair(&a, &b, datagram);
    receive_into(b, 101, &(struct ibv_sge){(uintptr_t)b->buffer, 100, BAD_KEY}, 1);
    receive_many(b, 102, 1);
    issue(1, IBV_WR_SEND, a, b, 8);
    show_completions(a, 1);
    show_completions(b, 2);
    show_state(b, IBV_QPS_ERR);
    issue(2, IBV_WR_SEND, b, a, 8);
    show_completions(b, 1);
}

SCENARIO(ud_address_handles)
{
    struct ibv_pd *other = ibv_alloc_pd(context);
    struct ibv_ah_attr attr = {.dlid = lid, .port_num = PORT + 1};
    struct request request;
    struct end *a, *b;

    MUST(other);
    show_created("port 2", ibv_create_ah(pd, &attr));
    attr = (struct ibv_ah_attr){.dlid = lid, .port_num = PORT, .static_rate = 1};
    show_created("static_rate 1", ibv_create_ah(pd, &attr));
    attr = (struct ibv_ah_attr){.grh.sgid_index = 9, .is_global = 1, .port_num = PORT};
    show_created("sgid_index 9", ibv_create_ah(pd, &attr));

    puts("a handle of another PD");
    new_pair(&a, &b, datagram);
    prepare(&request, 1, IBV_WR_SEND, a, b, 8);
    attr = (struct ibv_ah_attr){.dlid = lid, .port_num = PORT};
    MUST(request.wr.wr.ud.ah = ibv_create_ah(other, &attr));
    post(a, &request);
    show_result("dealloc_pd under a handle", ibv_dealloc_pd(other));
}

static void send_to_group(struct end *from, uint64_t id)
{
    struct request request;

    prepare(&request, id, IBV_WR_SEND, from, from, 8);
    request.wr.wr.ud.remote_qpn = MULTICAST_QP;
    request.wr.wr.ud.ah =
        new_ah((struct ibv_ah_attr){.grh.dgid = group, .dlid = GROUP_LID, .is_global = 1});
    post(from, &request);
}

SCENARIO(multicast_reaches_each_member_once)
{
    struct end *a, *b;

    new_pair(&a, &b, datagram);
    receive_many(a, 201, 2);
    receive_many(b, 101, 2);
    show_result("attach a", ibv_attach_mcast(a->qp, &group, GROUP_LID));
    show_result("attach b", ibv_attach_mcast(b->qp, &group, GROUP_LID));
    show_result("attach b again", ibv_attach_mcast(b->qp, &group, GROUP_LID));
    send_to_group(a, 1);
    show_completions(a, 2);
    show_completions(b, 1);
    show_result("detach b", ibv_detach_mcast(b->qp, &group, GROUP_LID));
    send_to_group(a, 2);
    show_completions(a, 2);
}

SCENARIO(multicast_refusals)
{
    struct end *a, *b, *reset = new_end("c", datagram), *rc = new_end("d", (struct shape){0});
    const union ibv_gid unicast = {.raw = {0xfe, 0x80}};

    new_pair(&a, &b, datagram);
    connect_to(rc, rc);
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
