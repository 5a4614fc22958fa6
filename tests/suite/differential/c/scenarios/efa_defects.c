/* Faults that libefa still has in release 65. */
#include "efa_fixture.h"

SCENARIO(qp_without_receive_sges_can_be_asked_for)
{
    open_all();
    struct ibv_qp_init_attr_ex attr = qp_attributes(DEPTH);
    attr.cap.max_recv_sge = 0;
    REQUIRE(efa_try_create_qp(&attr));
    attr.cap.max_recv_wr = 0;
    REQUIRE(efa_try_create_qp(&attr));
}

SCENARIO(receive_depth_without_sges_can_be_asked_for)
{
    struct efadv_rq_depth_attr attr = {0};

    open_efa();
    REQUIRE_EQUAL(efadv_get_max_rq_depth(session.context, &attr, sizeof(attr)),
                  efa_limits().max_rq_wr);
}

SCENARIO(next_poll_after_enoent_is_enoent)
{
    open_all();
    push(posted_send(1));
    REQUIRE_EQUAL(ibv_start_poll(cq.extended, &(struct ibv_poll_cq_attr){0}), 0);
    REQUIRE_EQUAL(ibv_next_poll(cq.extended), ENOENT);
    REQUIRE_EQUAL(ibv_next_poll(cq.extended), ENOENT);
    ibv_end_poll(cq.extended);
    REQUIRE_EQUAL(fill_send_queue(), DEPTH);
}

SCENARIO(receive_without_sges_reaches_the_device)
{
    struct ibv_recv_wr request = {.wr_id = 3}, *bad = NULL;

    open_all();
    REQUIRE_EQUAL(ibv_post_recv(qp.verbs, &request, &bad), 0);
    const struct efa_descriptor *descriptor = efa_queue_take(&qp.rq);
    REQUIRE(descriptor && descriptor->length == 0);
    REQUIRE_EQUAL(completed(efa_recv_completion(&qp, descriptor, 0)).wr_id, 3);
}

SCENARIO(receive_on_a_qp_without_a_receive_queue_is_refused)
{
    struct ibv_sge sge = {0};
    struct ibv_recv_wr request = {1, NULL, &sge, 1}, *bad = NULL;

    open_all();
    struct ibv_qp_init_attr_ex attr = qp_attributes(DEPTH);
    attr.cap.max_recv_wr = 0;
    attr.cap.max_recv_sge = 2;
    REQUIRE_EQUAL(ibv_post_recv(efa_qp_create(attr).verbs, &request, &bad), ENOMEM);
    REQUIRE(bad == &request);
}

SCENARIO(ids_are_distinct_after_a_reset)
{
    struct efa_cqe in_flight[DEPTH];

    open_all();
    for (unsigned i = 0; i < 4; i++)
        in_flight[i] = posted_send(i);
    completed(in_flight[0]);
    move_to(qp.verbs, IBV_QPS_RESET);
    *qp.sq.doorbell = qp.sq.consumed = 0;
    make_ready(qp.verbs);
    for (unsigned i = 0; i < DEPTH; i++)
        in_flight[i] = posted_send(100 + i);
    for (unsigned i = 0; i < DEPTH; i++)
        REQUIRE_EQUAL(completed(in_flight[i]).wr_id, 100 + i);
}

SCENARIO(repeated_entry_frees_no_id)
{
    open_all();
    struct efa_cqe first = posted_send(1);
    posted_send(2);
    completed(first);
    require_rejected(first);
    REQUIRE_EQUAL(fill_send_queue(), DEPTH - 1);
}

SCENARIO(stale_entry_with_a_64_bit_id_is_rejected)
{

    quirks = (struct efa_quirks){.wide_ids = true, .qpn = 9};
    open_all();
    REQUIRE(qp.wide_ids);
    struct efa_cqe stale = posted_send(1);
    REQUIRE_EQUAL(ibv_destroy_qp(qp.verbs), 0);
    qp = efa_qp_create(qp_attributes(DEPTH));
    posted_send(2);
    require_rejected(stale);
    REQUIRE_EQUAL(fill_send_queue(), DEPTH - 1);
}

static void require_mapped(void *address, size_t length)
{
    REQUIRE(address && length);
}

SCENARIO(cq_without_a_doorbell_unmaps_only_its_ring)
{
    open_efa();
    cq = efa_cq_create(&session, 8, NULL);
    REQUIRE(!cq.doorbell);
    tap.before_munmap = require_mapped;
    REQUIRE_EQUAL(ibv_destroy_cq(cq.verbs), 0);
}

SCENARIO(arming_a_cq_without_a_doorbell_is_refused)
{
    open_all();
    REQUIRE(!cq.doorbell);
    REQUIRE_EQUAL(ibv_req_notify_cq(cq.verbs, 0), EOPNOTSUPP);
}

SCENARIO(send_with_a_negative_sge_count_is_refused)
{
    struct ibv_send_wr *bad = NULL;

    open_all();
    for (unsigned flags = 0; flags <= IBV_SEND_INLINE; flags += IBV_SEND_INLINE) {
        struct ibv_send_wr *request = send_list(1, 1);
        request->num_sge = -1;
        request->send_flags |= flags;
        REQUIRE(ibv_post_send(qp.verbs, request, &bad) == EINVAL && bad == request);
    }
}

SCENARIO(receive_with_a_negative_sge_count_is_refused)
{
    struct ibv_recv_wr request = {.num_sge = -1}, *bad = NULL;

    open_all();
    REQUIRE(ibv_post_recv(qp.verbs, &request, &bad) == EINVAL && bad == &request);
}

SCENARIO(send_without_an_address_handle_is_refused)
{
    struct ibv_send_wr *bad = NULL;

    open_all();
    struct ibv_send_wr *list = send_list(2, 1);
    list[1].wr.ud.ah = NULL;
    REQUIRE(ibv_post_send(qp.verbs, &list[1], &bad) == EINVAL && bad == &list[1]);
    REQUIRE_EQUAL(send_list_by_wr_calls(list), EINVAL);
    REQUIRE(!efa_queue_take(&qp.sq));
}

SCENARIO(setter_before_any_request_posts_nothing)
{
    open_all();
    struct ibv_qp_ex *extended = ibv_qp_to_qp_ex(qp.verbs);
    ibv_wr_start(extended);
    ibv_wr_set_sge(extended, session.mr->lkey, (uintptr_t)session.buffer, 8);
    ibv_wr_set_ud_addr(extended, session.ah, 1, SESSION_QKEY);
    ibv_wr_complete(extended);
    REQUIRE(!efa_queue_take(&qp.sq));
    REQUIRE_EQUAL(fill_send_queue(), DEPTH);
}

SCENARIO(stale_entry_of_a_deeper_qp_is_rejected)
{
    quirks.qpn = 9;
    open_efa();
    cq = efa_cq_create(&session, DEPTH, NULL);
    qp = efa_qp_create(qp_attributes(2 * DEPTH));
    struct efa_cqe stale = posted_send(1);
    REQUIRE_EQUAL(ibv_destroy_qp(qp.verbs), 0);
    qp = efa_qp_create(qp_attributes(DEPTH));
    struct efa_cqe fresh = posted_send(2);
    require_rejected(stale);
    REQUIRE_EQUAL(completed(fresh).wr_id, 2);
}

SCENARIO(query_writes_nothing_past_the_callers_length)
{
    union {
        struct efadv_device_attr attr;
        uint8_t bytes[sizeof(struct efadv_device_attr) + 1];
    } output;

    open_efa();
    for (unsigned length = 0; length < sizeof(output); length++) {
        memset(&output, 0xa5, sizeof(output));
        efadv_query_device(session.context, &output.attr, length);
        for (unsigned i = length; i < sizeof(output); i++)
            REQUIRE_EQUAL(output.bytes[i], 0xa5);
    }
}

SCENARIO(cq_from_efadv_knows_its_context_and_channel)
{
    struct efadv_cq_init_attr efa = {0};

    open_efa();
    struct ibv_cq_init_attr_ex attr = {
        .cqe = 8, .cq_context = &efa, .channel = ibv_create_comp_channel(session.context)};
    const struct ibv_cq_ex *extended = efadv_create_cq(session.context, &attr, &efa, sizeof(efa));
    REQUIRE(extended);
    REQUIRE(extended->cq_context == &efa && extended->channel == attr.channel);
}
