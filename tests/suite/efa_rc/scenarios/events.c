/* Completion channels and asynchronous events, and native QPs beside RC ones. */
#include "rc.h"

#include <sys/epoll.h>

static void expect_cq_event(struct endpoint *end)
{
    CHECK(is_readable(end->channel->fd, PATIENCE_SECONDS * 1000));
    CHECK(next_cq_event(end->channel) == end->cq);
}

SCENARIO(rc_raises_one_event_for_each_arming)
{
    open_pair(.channel = true, .cqe = 1);
    for (int id = 0; id < 3; id++) {
        CHECK(ibv_req_notify_cq(a->cq, 0), ==, 0);
        post_send(a, id, IBV_WR_RDMA_WRITE, 8);
        COMPLETES(a, id, IBV_WC_SUCCESS);
    }
    for (int id = 0; id < 3; id++)
        expect_cq_event(a);
    CHECK(ibv_req_notify_cq(a->cq, 0), ==, 0);
    post_send(a, 3, IBV_WR_RDMA_WRITE, 8);
    expect_cq_event(a);
    CHECK(ibv_req_notify_cq(a->cq, 0), ==, 0);
    COMPLETES(a, 3, IBV_WC_SUCCESS);
    CHECK(stays_quiet(a) && !is_readable(a->channel->fd, 0));
    /* An event that is never read does not hold the CQ. */
    post_send(a, 4, IBV_WR_RDMA_WRITE, 8);
    CHECK(is_readable(a->channel->fd, PATIENCE_SECONDS * 1000));
    close_endpoint(a);
}

SCENARIO(rc_raises_a_solicited_event_only_when_asked_or_on_an_error)
{
    open_pair(.channel = true);
    CHECK(try_receive(b, receive_list(b, 3, 1, 8)), ==, 0);
    CHECK(ibv_req_notify_cq(b->cq, 1), ==, 0);
    post_send(a, 1, IBV_WR_SEND, 8);
    COMPLETES(b, 1, IBV_WC_SUCCESS);
    CHECK(!is_readable(b->channel->fd, 50));
    struct ibv_send_wr *wr = request(a, 2, IBV_WR_SEND, 8);
    wr->send_flags |= IBV_SEND_SOLICITED;
    post(a, wr);
    expect_cq_event(b);
    CHECK(ibv_req_notify_cq(b->cq, 1), ==, 0);
    move_to(b, IBV_QPS_ERR);
    expect_cq_event(b);
}

/* perftest counts on it. */
SCENARIO(rc_keeps_the_events_of_a_channel_in_order)
{
    struct endpoint *ends[6] = {new_loop(.channel = true)};
    struct ibv_comp_channel *channel = ends[0]->channel;

    for (unsigned i = 1; i < LENGTH(ends); i++)
        ends[i] = new_loop(.pd = ends[0]->pd,
                           .cq = CHECK(ibv_create_cq(channel->context, 4, NULL, channel, 0)));
    for (int i = LENGTH(ends); i--;) {
        CHECK(ibv_req_notify_cq(ends[i]->cq, 0), ==, 0);
        post_receive(ends[i], 1, 8);
        move_to(ends[i], IBV_QPS_ERR);
    }
    CHECK(ibv_destroy_qp(ends[5]->qp) || ibv_destroy_cq(ends[5]->cq), ==, 0);
    for (int i = 5; i--;)
        CHECK(next_cq_event(channel) == ends[i]->cq);
}

SCENARIO(rc_wakes_a_program_that_watched_the_channel_before_it_had_a_cq)
{
    struct epoll_event event = {.events = EPOLLIN};
    const int watcher = epoll_create1(0);

    a = new_domain(.channel = true);
    a->channel = CHECK(ibv_create_comp_channel(a->context));
    CHECK(epoll_ctl(watcher, EPOLL_CTL_ADD, a->channel->fd, &event), ==, 0);
    connect_to(add_qp(add_cq(a)), NULL);
    CHECK(ibv_req_notify_cq(a->cq, 0), ==, 0);
    post_send(a, 1, IBV_WR_RDMA_READ, 8);
    CHECK(epoll_wait(watcher, &event, 1, PATIENCE_SECONDS * 1000), ==, 1);
    expect_cq_event(a);
    COMPLETES(a, 1, IBV_WC_SUCCESS);
}

SCENARIO(rc_shares_a_cq_and_its_events_with_ud_and_srd)
{
    const uint64_t fields = IBV_WC_EX_WITH_QP_NUM | IBV_WC_EX_WITH_BYTE_LEN;
    const enum ibv_qp_type types[] = {IBV_QPT_UD, IBV_QPT_RC, SRD, IBV_QPT_RC};

    a = new_loop(.channel = true, .extended_cq = true, .wc_flags = fields);
    for (unsigned i = 0; i < LENGTH(types); i++) {
        struct endpoint *end =
            new_loop(.pd = a->pd, .cq = a->cq, .type = types[i], .send_sges = 1, .recv_sges = 1);
        struct ibv_wc wc[2];
        int polled = 0;

        CHECK(ibv_req_notify_cq(a->cq, 0), ==, 0);
        post_receive(end, 1, 100);
        post_send(end, 2, IBV_WR_SEND, 9);
        expect_cq_event(a);
        CHECK(EVENTUALLY((polled += poll_by_iterator(a->cq_ex, fields, 2 - polled, wc + polled)) ==
                         2));
        CHECK(wc[0].wr_id + wc[1].wr_id, ==, 3);
        CHECK(wc[0].qp_num == end->qp->qp_num && wc[1].qp_num == end->qp->qp_num);
        CHECK(wc[wc[1].wr_id == 1].byte_len, ==, types[i] == IBV_QPT_UD ? 9 + GRH_BYTES : 9);
    }
}

SCENARIO(rc_reports_a_first_request_and_a_drained_queue)
{
    new_pair();
    connect_to(a, b);
    aim(b, a);
    move_to(b, IBV_QPS_INIT);
    move_to(b, IBV_QPS_RTR);
    post_send(a, 1, IBV_WR_SEND, 8);
    struct ibv_async_event event = next_event(b->context);
    CHECK(event.event_type == IBV_EVENT_COMM_EST && event.element.qp == b->qp);

    struct ibv_qp_attr drain = {.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
    CHECK(ibv_modify_qp(a->qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), ==, 0);
    CHECK(query_qp(a, IBV_QP_STATE).sq_draining && !is_readable(a->context->async_fd, 0));
    post_receive(b, 2, 8);
    CHECK(next_event(a->context).event_type, ==, IBV_EVENT_SQ_DRAINED);
    COMPLETES(a, 1, IBV_WC_SUCCESS);
}

/* There are more than a socket holds. */
SCENARIO(rc_keeps_events_in_order_and_takes_back_those_of_a_destroyed_qp)
{
    enum { COUNT = 400 };

    a = new_domain();
    struct ibv_srq *srq =
        CHECK(ibv_create_srq(a->pd, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}}));
    struct endpoint *ends[] = {new_endpoint(.pd = a->pd, .srq = srq),
                               new_endpoint(.pd = a->pd, .srq = srq)};
    for (int i = 0; i < 2 * COUNT; i++) {
        move_to(ends[i % 2], IBV_QPS_INIT);
        move_to(ends[i % 2], IBV_QPS_ERR);
        move_to(ends[i % 2], IBV_QPS_RESET);
    }
    CHECK(next_event(a->context).element.qp == ends[0]->qp);
    CHECK(ibv_destroy_qp(ends[0]->qp), ==, 0);
    for (int i = 0; i < COUNT; i++) {
        const struct ibv_async_event event = next_event(a->context);
        CHECK(event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED && event.element.qp == ends[1]->qp);
    }
    CHECK(!is_readable(a->context->async_fd, 0));
    CHECK(ibv_destroy_qp(ends[1]->qp), ==, 0);
    CHECK(ibv_destroy_srq(srq), ==, 0);
}

SCENARIO(rc_shows_the_native_port_to_a_program_that_knows_efa)
{
    struct efadv_device_attr efa;
    struct ibv_port_attr port;

    a = new_domain();
    CHECK(ibv_query_port(a->context, PORT, &port), ==, 0);
    CHECK(port.max_msg_sz == 1 << 30 && port.link_layer == IBV_LINK_LAYER_ETHERNET);
    CHECK(efadv_query_device(a->context, &efa, sizeof(efa)), ==, 0);
    CHECK(ibv_query_port(a->context, PORT, &port), ==, 0);
    CHECK(port.max_msg_sz < 1 << 16 && port.link_layer != IBV_LINK_LAYER_ETHERNET);
}
