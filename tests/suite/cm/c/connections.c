/* Requests, and all that can come of them. */
#include "report.h"

static struct rdma_cm_id *listener, *client, *server;

static void prepare(struct sockaddr *own, struct sockaddr *wanted)
{
    listener = listening(new_id(RDMA_PS_TCP), own);
    client = routed(new_id(RDMA_PS_TCP), wanted);
}

static void request_arrives(void)
{
    client = routed(new_id(RDMA_PS_TCP), at(OWN, SERVICE));
    CHECK(!rdma_connect(client, bare()));
    server = GETS(listener, CONNECT_REQUEST).id;
}

SCENARIO(a_connection_from_start_to_end)
{
    struct rdma_conn_param asked = {NULL, 0, 3, 5, 3, 9, 2, 7, 0x1000aaa};
    struct rdma_conn_param granted = {NULL, 0, 4, 0, 0, 1, 9, 0, 0xbbb};
    struct ibv_ece ece = {.vendor_id = 0x1123456, .options = 0x77};

    prepare(at("0.0.0.0", SERVICE), at(OWN, SERVICE));
    SHOW_QP_ATTRS(client);
    TRY(rdma_disconnect(client));
    TRY(rdma_set_local_ece(client, &ece));
    TRY(rdma_connect(client, &asked));
    TRY(rdma_connect(client, &asked));
    server = SHOW_EVENT(listener);
    CHECK(!rdma_get_remote_ece(server, &ece));
    printf("ece %#x %#x\n", ece.vendor_id, ece.options);
    SHOW_ID(server), SHOW_QP_ATTRS(client), SHOW_QP_ATTRS(server);
    TRY(rdma_disconnect(server));
    TRY(rdma_accept(server, &granted));
    SHOW_EVENT(client);
    SHOW_QUIET(server);
    TRY(rdma_establish(client));
    SHOW_EVENT(server);
    SHOW_QP_ATTRS(client), SHOW_QP_ATTRS(server);
    TRY(rdma_accept(server, &granted));
    TRY(rdma_reject(server, NULL, 0));

    TRY(rdma_disconnect(client));
    SHOW_EVENT(server);
    SHOW_QUIET(client);
    TRY(rdma_disconnect(server));
    SHOW_EVENT(client);
    TRY(rdma_disconnect(client));
    SHOW_QP_ATTRS(client);
    SHOW_EVENT(client), SHOW_EVENT(server);
}

SCENARIO(data_moves_once_connected)
{
    prepare(at(OWN6, SERVICE), at(OWN6, SERVICE));
    a = with_qp(client);
    CHECK(!rdma_connect(client, NULL));
    server = GETS(listener, CONNECT_REQUEST).id;
    SHOW_ID(server);
    b = with_qp(server);
    post_receive(b, 1, 64), post_receive(b, 2, 64);
    CHECK(!rdma_accept(server, NULL));
    GETS(client, ESTABLISHED), GETS(server, ESTABLISHED);
    strcpy((char *)a->buffer, "hello");
    post_send(a, 3, IBV_WR_SEND, 6);
    COMPLETES(b, 1, IBV_WC_SUCCESS);
    puts((char *)b->buffer);
    CHECK(!rdma_disconnect(server));
    COMPLETES(b, 2, IBV_WC_WR_FLUSH_ERR);
    SHOW_EVENT(client);
}

SCENARIO(private_data)
{
    prepare(at(OWN, SERVICE), at(OWN, SERVICE));
    TRY(rdma_connect(client, with_data(57)));
    TRY(rdma_connect(client, with_data(255)));
    TRY(rdma_connect(client, with_data(56)));
    server = SHOW_EVENT(listener);
    TRY(rdma_accept(server, with_data(196)));
    SHOW_EVENT(client);
    TRY(rdma_reject(client, with_data(0)->private_data, 149));
    TRY(rdma_reject(client, with_data(0)->private_data, 148));
    SHOW_EVENT(server);

    request_arrives();
    TRY(rdma_accept(server, with_data(197)));
    SHOW_EVENT(client);
    request_arrives();
    TRY(rdma_reject_ece(server, with_data(0)->private_data, 10));
    SHOW_EVENT(client);
    TRY(rdma_reject(server, NULL, 0));
    TRY(rdma_accept(server, bare()));
    TRY(rdma_connect(client, bare()));
}

SCENARIO(between_gids)
{
    struct sockaddr *address = (void *)at_gid(RDMA_PS_TCP, SERVICE);

    prepare(address, address);
    TRY(rdma_connect(client, with_data(93)));
    TRY(rdma_connect(client, with_data(1)));
    server = SHOW_EVENT(listener);
    SHOW_ID(listener), SHOW_ID(server), SHOW_QP_ATTRS(listener);
    TRY(rdma_accept(server, bare()));
    SHOW_EVENT(client);

    struct rdma_conn_param *unlike_a_header = with_data(8);
    unlike_a_header->private_data = "not zero";
    client = routed(new_id(RDMA_PS_TCP), address);
    TRY(rdma_connect(client, unlike_a_header));
    SHOW_EVENT(client);
    client = routed(new_id(RDMA_PS_TCP), at(OWN, SERVICE));
    TRY(rdma_connect(client, bare()));
    SHOW_EVENT(listener);
}

/* Asks for `wanted`, and shows which of the two hears of it. */
static void show_answer(const char *own, const char *wanted, uint16_t port)
{
    printf("%s for %s, port %d\n", own, wanted, port);
    prepare(at(own, SERVICE), at(wanted, port));
    CHECK(!rdma_connect(client, bare()));
    struct pollfd ends[] = {{client->channel->fd, POLLIN, 0}, {listener->channel->fd, POLLIN, 0}};
    CHECK(poll(ends, 2, PATIENCE_SECONDS * 1000), ==, 1);
    if (ends[0].revents)
        SHOW_EVENT(client);
    else
        CHECK(!rdma_destroy_id(SHOW_EVENT(listener)));
    CHECK(!rdma_destroy_id(listener));
}

SCENARIO(which_listener_answers)
{
    show_answer(OWN, OWN, SERVICE + 1);
    show_answer(OWN, OWN6, SERVICE);
    show_answer("0.0.0.0", OWN6, SERVICE);
    show_answer("::", OWN, SERVICE);
    show_answer("::", OWN6, SERVICE);
}

SCENARIO(an_end_is_destroyed_at_each_step)
{
    prepare(at(OWN, SERVICE), at(OWN, SERVICE));
    server = joined(client, listener);
    CHECK(!rdma_destroy_id(client));
    SHOW_EVENT(server);
    TRY(rdma_disconnect(server));

    request_arrives();
    CHECK(!rdma_destroy_id(server));
    SHOW_EVENT(client);

    request_arrives();
    CHECK(!rdma_destroy_id(client));
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT};
    CHECK(EVENTUALLY(rdma_init_qp_attr(server, &attr, &(int){0})));
    TRY(rdma_accept(server, bare()));

    for (int is_server = 0; is_server < 2; is_server++) {
        request_arrives();
        CHECK(!rdma_accept(server, bare()));
        GETS(client, CONNECT_RESPONSE);
        CHECK(!rdma_destroy_id(is_server ? server : client));
        show_event("the other", (is_server ? client : server)->channel);
    }

    client = routed(new_id(RDMA_PS_TCP), at(OWN, SERVICE));
    struct rdma_event_channel *channel = CHECK(rdma_create_event_channel());
    CHECK(!rdma_migrate_id(listener, channel) && !rdma_connect(client, bare()));
    CHECK(is_readable(channel->fd, PATIENCE_SECONDS * 1000) && !rdma_destroy_id(listener));
    printf("the request is %s\n", is_readable(channel->fd, 0) ? "still there" : "gone");
    SHOW_EVENT(client);
}

SCENARIO(the_peer_is_killed)
{
    listener = listening(new_id(RDMA_PS_TCP), at(OWN, SERVICE));
    const pid_t peer = spawn();

    if (!peer) {
        TRY(rdma_listen(listener, 0));
        client = routed(new_id(RDMA_PS_TCP), at(OWN, SERVICE));
        CHECK(!rdma_connect(client, with_data(0)));
        GETS(client, CONNECT_RESPONSE);
        CHECK(!rdma_establish(client));
        pause();
    }
    server = GETS(listener, CONNECT_REQUEST).id;
    CHECK(!rdma_accept(server, bare()));
    GETS(server, ESTABLISHED);
    CHECK(!kill(peer, SIGKILL));
    SHOW_EVENT(server);
}

SCENARIO(a_request_beyond_the_backlog_comes_again)
{
    struct rdma_cm_id *first = routed(new_id(RDMA_PS_TCP), at(OWN, SERVICE));

    listener = new_id(RDMA_PS_TCP);
    CHECK(!rdma_bind_addr(listener, at(OWN, SERVICE)) && !rdma_listen(listener, 1));
    client = routed(new_id(RDMA_PS_TCP), at(OWN, SERVICE));
    CHECK(!rdma_connect(first, bare()) && !rdma_connect(client, bare()));
    SHOW_QUIET(client);
    GETS(listener, CONNECT_REQUEST);
    GETS(listener, CONNECT_REQUEST);
    SHOW_QUIET(client);
}

SCENARIO(a_qp_number_is_used_twice)
{
    struct rdma_conn_param same = {.qp_num = 0x777};

    prepare(at(OWN, SERVICE), at(OWN, SERVICE));
    CHECK(!rdma_connect(client, &same));
    server = GETS(listener, CONNECT_REQUEST).id;
    CHECK(!rdma_accept(server, bare()));
    GETS(client, CONNECT_RESPONSE);
    CHECK(!rdma_establish(client));
    GETS(server, ESTABLISHED);

    struct rdma_cm_id *second = routed(new_id(RDMA_PS_TCP), at(OWN, SERVICE));
    CHECK(!rdma_connect(second, &same));
    SHOW_EVENT(second), SHOW_EVENT(client);
    request_arrives();
    TRY(rdma_accept(server, &same));
    SHOW_EVENT(server);
}

SCENARIO(notifying)
{
    listener = listening(new_id(RDMA_PS_TCP), at(OWN, SERVICE));
    TRY(rdma_notify(new_id(RDMA_PS_TCP), IBV_EVENT_COMM_EST));
    TRY(rdma_notify(listener, IBV_EVENT_COMM_EST));
    request_arrives();
    TRY(rdma_notify(server, IBV_EVENT_COMM_EST));
    CHECK(!rdma_accept(server, bare()));
    TRY(rdma_notify(server, IBV_EVENT_PATH_MIG));
    TRY(rdma_notify(server, IBV_EVENT_QP_FATAL));
    TRY(rdma_notify(server, IBV_EVENT_COMM_EST));
    SHOW_EVENT(server);
    TRY(rdma_notify(server, IBV_EVENT_COMM_EST));
    GETS(client, CONNECT_RESPONSE);
    TRY(rdma_establish(client));
    SHOW_QUIET(server);
}
