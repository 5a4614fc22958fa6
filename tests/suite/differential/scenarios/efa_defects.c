/* Faults that libefa still has in release 65. */
#define SCENARIO_DEFAULTS .devices = "efa"
#include "rig/efa_loop.h"

SCENARIO(qp_without_receive_sges_can_be_asked_for, .c_fails = "SIGFPE")
{
    open_all();
    qp_attr.cap.max_recv_sge = 0;
    CHECK(try_qp(&qp_attr));
    qp_attr.cap.max_recv_wr = 0;
    CHECK(try_qp(&qp_attr));
}

SCENARIO(receive_depth_without_sges_can_be_asked_for, .c_fails = "SIGFPE")
{
    struct efadv_rq_depth_attr attr = {0};

    open_efa();
    CHECK(efadv_get_max_rq_depth(a->context, &attr, sizeof(attr)), ==, efa_limits().max_rq_wr);
}

SCENARIO(next_poll_after_enoent_is_enoent, .c_fails = "SIGSEGV")
{
    open_all();
    push(posted_send(1));
    CHECK(start_poll(), ==, 0);
    CHECK(ibv_next_poll(cq.extended), ==, ENOENT);
    CHECK(ibv_next_poll(cq.extended), ==, ENOENT);
    ibv_end_poll(cq.extended);
    CHECK(fill_send_queue(), ==, DEPTH);
}

SCENARIO(receive_without_sges_reaches_the_device, .c_fails = "descriptor &&")
{
    open_all();
    CHECK(try_receive(a, &(struct ibv_recv_wr){.wr_id = 3}), ==, 0);
    const struct efa_descriptor *descriptor = efa_queue_take(&qp.rq);
    CHECK(descriptor && descriptor->length == 0);
    CHECK(completed(efa_recv_completion(&qp, descriptor, 0)).wr_id, ==, 3);
}

SCENARIO(receive_on_a_qp_without_a_receive_queue_is_refused, .c_fails = "SIGSEGV")
{
    open_all();
    qp_attr.cap.max_recv_wr = 0;
    qp_attr.cap.max_recv_sge = 2;
    new_qp();
    CHECK(try_receive(a, receive_list(a, 1, 1, 0)) == ENOMEM && a->bad_receive == a->receives);
}

SCENARIO(ids_are_distinct_after_a_reset, .c_fails = "wr_id")
{
    struct efa_cqe in_flight[DEPTH];

    open_all();
    for (unsigned i = 0; i < 4; i++)
        in_flight[i] = posted_send(i);
    completed(in_flight[0]);
    move_to(a, IBV_QPS_RESET);
    *qp.sq.doorbell = qp.sq.consumed = 0;
    bring_up(a);
    for (unsigned i = 0; i < DEPTH; i++)
        in_flight[i] = posted_send(100 + i);
    for (unsigned i = 0; i < DEPTH; i++)
        CHECK(completed(in_flight[i]).wr_id, ==, 100 + i);
}

SCENARIO(repeated_entry_frees_no_id, .c_fails = "ibv_poll_cq")
{
    open_all();
    struct efa_cqe first = posted_send(1);
    posted_send(2);
    completed(first);
    require_rejected(first);
    CHECK(fill_send_queue(), ==, DEPTH - 1);
}

SCENARIO(stale_entry_with_a_64_bit_id_is_rejected, .c_fails = "ibv_poll_cq")
{
    open_all(.wide_ids = true, .qpn = 9);
    CHECK(qp.wide_ids);
    struct efa_cqe stale = posted_send(1);
    replace_qp();
    posted_send(2);
    require_rejected(stale);
    CHECK(fill_send_queue(), ==, DEPTH - 1);
}

static void require_mapped(void *address, size_t length)
{
    CHECK(address && length);
}

SCENARIO(cq_without_a_doorbell_unmaps_only_its_ring, .c_fails = "address && length")
{
    open_efa();
    cq = efa_cq_create(a, 8, NULL);
    CHECK(!cq.doorbell);
    tap.before_munmap = require_mapped;
    CHECK(ibv_destroy_cq(cq.verbs), ==, 0);
}

SCENARIO(arming_a_cq_without_a_doorbell_is_refused, .c_fails = "SIGSEGV")
{
    open_all();
    CHECK(!cq.doorbell);
    CHECK(ibv_req_notify_cq(cq.verbs, 0), ==, EOPNOTSUPP);
}

SCENARIO(send_with_a_negative_sge_count_is_refused, .c_fails = "SIGSEGV")
{
    open_all();
    for (unsigned flags = 0; flags <= IBV_SEND_INLINE; flags += IBV_SEND_INLINE) {
        struct ibv_send_wr *request = sends(1, 1);
        request->num_sge = -1;
        request->send_flags |= flags;
        CHECK(try_send(a, request) == EINVAL && a->bad_send == request);
    }
}

SCENARIO(receive_with_a_negative_sge_count_is_refused, .c_fails = "SIGSEGV")
{
    struct ibv_recv_wr request = {.num_sge = -1};

    open_all();
    CHECK(try_receive(a, &request) == EINVAL && a->bad_receive == &request);
}

SCENARIO(send_without_an_address_handle_is_refused, .c_fails = "SIGSEGV")
{
    open_all();
    struct ibv_send_wr *list = sends(2, 1);
    list[1].wr.ud.ah = NULL;
    CHECK(try_send(a, &list[1]) == EINVAL && a->bad_send == &list[1]);
    CHECK(try_batch(a, list), ==, EINVAL);
    CHECK(!efa_queue_take(&qp.sq));
}

SCENARIO(setter_before_any_request_posts_nothing, .c_fails = "SIGSEGV")
{
    open_all();
    ibv_wr_start(a->qp_ex);
    ibv_wr_set_sge(a->qp_ex, a->mr->lkey, (uintptr_t)a->buffer, 8);
    ibv_wr_set_ud_addr(a->qp_ex, a->ah, 1, QKEY);
    ibv_wr_complete(a->qp_ex);
    CHECK(!efa_queue_take(&qp.sq));
    CHECK(fill_send_queue(), ==, DEPTH);
}

SCENARIO(stale_entry_of_a_deeper_qp_is_rejected, .c_fails = "ibv_poll_cq")
{
    open_efa(.qpn = 9);
    cq = efa_cq_create(a, DEPTH, NULL);
    qp_attr = efa_qp_attributes(a, cq.verbs, 2 * DEPTH);
    new_qp();
    struct efa_cqe stale = posted_send(1);
    qp_attr = efa_qp_attributes(a, cq.verbs, DEPTH);
    replace_qp();
    struct efa_cqe fresh = posted_send(2);
    require_rejected(stale);
    CHECK(completed(fresh).wr_id, ==, 2);
}

SCENARIO(query_writes_nothing_past_the_callers_length, .c_fails = "output.bytes")
{
    union {
        struct efadv_device_attr attr;
        uint8_t bytes[sizeof(struct efadv_device_attr) + 1];
    } output;

    open_efa();
    for (unsigned length = 0; length < sizeof(output); length++) {
        memset(&output, 0xa5, sizeof(output));
        efadv_query_device(a->context, &output.attr, length);
        for (unsigned i = length; i < sizeof(output); i++)
            CHECK(output.bytes[i], ==, 0xa5);
    }
}

SCENARIO(cq_from_efadv_knows_its_context_and_channel, .c_fails = "cq_context")
{
    struct efadv_cq_init_attr efa = {0};

    open_efa();
    struct ibv_cq_init_attr_ex attr = {
        .cqe = 8, .cq_context = &efa, .channel = ibv_create_comp_channel(a->context)};
    const struct ibv_cq_ex *extended = CHECK(efadv_create_cq(a->context, &attr, &efa, sizeof(efa)));
    CHECK(extended->cq_context == &efa && extended->channel == attr.channel);
}
