/* Finding a datagram QP, and multicast. */
#include "report.h"

static void look_up(enum rdma_port_space ps, struct sockaddr *address, uint8_t most)
{
    struct rdma_cm_id *listener = listening(new_id(ps), address);
    struct rdma_cm_id *client = routed(new_id(ps), address);

    TRY(rdma_connect(client, with_data(most + 1)));
    TRY(rdma_connect(client, with_data(address->sa_family == AF_IB ? 1 : most)));
    struct rdma_cm_id *server = SHOW_EVENT(listener);
    SHOW_ID(server), SHOW_QP_ATTRS(server);
    TRY(rdma_reject(client, NULL, 0));
    TRY(rdma_accept(server, with_data(136)));
    SHOW_EVENT(client);
    SHOW_QUIET(server);
    TRY(rdma_accept(server, bare()));
    TRY(rdma_disconnect(client));
    CHECK(!rdma_destroy_id(listener));
}

SCENARIO(a_datagram_qp_is_looked_up)
{
    look_up(RDMA_PS_UDP, at(OWN, SERVICE), 180);
    look_up(RDMA_PS_IPOIB, at(OWN6, SERVICE), 180);
    look_up(RDMA_PS_UDP, (void *)at_gid(RDMA_PS_UDP, SERVICE), 216);
}

SCENARIO(a_look_up_is_refused)
{
    struct rdma_cm_id *listener = listening(new_id(RDMA_PS_UDP), at(OWN, SERVICE));

    for (int way = 0; way < 4; way++) {
        struct rdma_cm_id *client = routed(new_id(RDMA_PS_UDP), at(OWN, SERVICE + !way));
        CHECK(!rdma_connect(client, bare()));
        struct rdma_cm_id *server = way ? GETS(listener, CONNECT_REQUEST).id : NULL;
        if (way == 1)
            TRY(rdma_reject(server, with_data(0)->private_data, 20));
        if (way == 2)
            TRY(rdma_accept(server, with_data(137)));
        if (way == 3)
            TRY(rdma_destroy_id(server));
        SHOW_EVENT(client);
    }
}

static struct rdma_cm_id *bound(enum rdma_port_space ps)
{
    struct rdma_cm_id *id = new_id(ps);

    CHECK(!rdma_bind_addr(id, at(OWN, 0)));
    return id;
}

SCENARIO(joining_groups)
{
    struct sockaddr *groups[] = {at("239.1.2.3", 0), at("ff05::1:2", 0), at("ff12:a01b::7", 0),
                                 at("0.0.0.0", 0), (void *)at_gid(RDMA_PS_UDP, 0)};
    struct rdma_cm_id *id = bound(RDMA_PS_UDP), *ipoib = bound(RDMA_PS_IPOIB);

    for (unsigned i = 0; i < LENGTH(groups); i++) {
        TRY(rdma_join_multicast(id, groups[i], NULL));
        SHOW_EVENT(id);
        TRY(rdma_leave_multicast(id, groups[i]));
    }
    TRY(rdma_join_multicast(ipoib, groups[0], NULL));
    SHOW_EVENT(ipoib);
    TRY(rdma_join_multicast(new_id(RDMA_PS_UDP), groups[0], NULL));
    TRY(rdma_join_multicast(bound(RDMA_PS_TCP), groups[0], NULL));
    TRY(rdma_join_multicast(routed(new_id(RDMA_PS_UDP), at(OWN, 1)), groups[0], NULL));

    CHECK(!rdma_join_multicast(id, groups[0], NULL));
    CHECK(is_readable(id->channel->fd, PATIENCE_SECONDS * 1000));
    TRY(rdma_leave_multicast(id, groups[0]));
    SHOW_QUIET(id);
}

SCENARIO(members_get_what_is_sent_to_the_group)
{
    struct rdma_cm_id *member = bound(RDMA_PS_UDP), *sender = bound(RDMA_PS_UDP);
    struct rdma_cm_join_mc_attr_ex only_to_send = {
        RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
        RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, at("239.1.2.3", 0)};

    a = with_qp(sender), b = with_qp(member);
    CHECK(!rdma_join_multicast(member, only_to_send.addr, NULL));
    GETS(member, MULTICAST_JOIN);
    CHECK(!rdma_join_multicast_ex(sender, &only_to_send, NULL));
    struct rdma_ud_param group = GETS(sender, MULTICAST_JOIN).param.ud;
    post_receive(b, 1, 64);
    strcpy((char *)a->buffer, "hello");
    struct ibv_send_wr *send = request(a, 2, IBV_WR_SEND, 6);
    send->wr.ud.ah = CHECK(ibv_create_ah(a->pd, &group.ah_attr));
    send->wr.ud.remote_qpn = group.qp_num, send->wr.ud.remote_qkey = group.qkey;
    post(a, send);
    COMPLETES(b, 1, IBV_WC_SUCCESS);
    puts((char *)b->buffer + GRH_BYTES);
}
