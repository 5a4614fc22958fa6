/* CQs and SRQs: events, overflow, limits and resizing. */
#include "report.h"

/* The kernel raises a completion event from a work queue, so only an expected one is awaited. */
static void show_notified(const char *what, bool expected)
{
    bool notified = is_readable(b->channel->fd, expected ? PATIENCE_SECONDS * 1000 : 5);

    if (notified)
        next_cq_event(b->channel);
    printf("%s: %s\n", what, notified ? "notified" : "silent");
}

SCENARIO(cq_notification)
{
    open_unlike(OPTIONS(), OPTIONS(.cqe = 16, .channel = true));
    receive_many(b, 101, 6);

    issue(a, 1, IBV_WR_SEND, 8);
    CHECK(ibv_req_notify_cq(b->cq, 0), ==, 0);
    show_notified("armed after the completion", false);
    CHECK(ibv_req_notify_cq(b->cq, 1), ==, 0);
    issue(a, 2, IBV_WR_SEND, 8);
    show_notified("armed for any, then for solicited", true);
    issue(a, 3, IBV_WR_SEND, 8);
    show_notified("not armed again", false);

    CHECK(ibv_req_notify_cq(b->cq, 1), ==, 0);
    issue(a, 4, IBV_WR_SEND, 8);
    show_notified("unsolicited", false);
    struct ibv_send_wr *wr = request(a, 5, IBV_WR_SEND, 8);
    wr->send_flags |= IBV_SEND_SOLICITED;
    submit(a, wr);
    show_notified("solicited", true);
    CHECK(ibv_req_notify_cq(b->cq, 1), ==, 0);
    move_to(b, IBV_QPS_ERR);
    show_notified("an error", true);
    show_run(a, 5);
    show_run(b, 6);
}

SCENARIO(cq_overflow_is_permanent)
{
    open_unlike(OPTIONS(.cqe = 2), OPTIONS());
    for (int id = 1; id <= 3; id++)
        issue(a, id, IBV_WR_RDMA_WRITE, 8);
    show_events(1);
    show_state(a, IBV_QPS_ERR);
    show_completions(a, 2);
    show_result("resize", ibv_resize_cq(a->cq, 10));
    issue(a, 4, IBV_WR_RDMA_WRITE, 8);
    show_events(1);
}

SCENARIO(cq_overflow_at_the_receiver)
{
    open_unlike(OPTIONS(), OPTIONS(.cqe = 1));
    receive_many(b, 101, 3);
    issue(a, 1, IBV_WR_SEND, 8);
    issue(a, 2, IBV_WR_SEND, 8);
    show_completions(a, 2);
    show_events(2);
    show_state(b, IBV_QPS_ERR);
    show_completions(b, 1);
}

SCENARIO(cq_resize_keeps_order)
{
    open_unlike(OPTIONS(.cqe = 4), OPTIONS());
    for (int id = 1; id <= 7; id++) {
        issue(a, id, IBV_WR_RDMA_WRITE, 8);
        show_completions(a, id <= 3);
    }
    show_result("resize to 0", ibv_resize_cq(a->cq, 0));
    show_result("resize past the limit", ibv_resize_cq(a->cq, 1 << 30));
    show_result("resize below the 4 entries", ibv_resize_cq(a->cq, 3));
    show_result("resize to 1000", ibv_resize_cq(a->cq, 1000));
    issue(a, 8, IBV_WR_RDMA_WRITE, 8);
    show_result("resize to the 5 entries", ibv_resize_cq(a->cq, 5));
    printf("cqe %d\n", a->cq->cqe);
    show_run(a, 5);
}

enum { STREAM = 300 };

static void *poll_stream(void *argument)
{
    show_run(argument, STREAM);
    return NULL;
}

SCENARIO(cq_resize_beside_a_polling_thread)
{
    pthread_t poller;

    open_unlike(OPTIONS(.cqe = STREAM), OPTIONS());
    CHECK(pthread_create(&poller, NULL, poll_stream, a), ==, 0);
    for (int id = 1; id <= STREAM; id++) {
        issue(a, id, IBV_WR_RDMA_WRITE, 8);
        if (id % 3 == 0)
            CHECK(ibv_resize_cq(a->cq, STREAM + id % 2 * 1000), ==, 0);
    }
    CHECK(pthread_join(poller, NULL), ==, 0);
}

SCENARIO(cq_resize_whose_mapping_fails)
{
    open_pair();
    issue(a, 1, IBV_WR_RDMA_WRITE, 8);
    tap_mappings_to_fail = 1;
    show_result("resize", ibv_resize_cq(a->cq, 1000));
    issue(a, 2, IBV_WR_RDMA_WRITE, 8);
    show_completions(a, 2);
}

static int modify_srq(struct ibv_srq *srq, int mask, uint32_t max_wr, uint32_t limit)
{
    return ibv_modify_srq(srq, &(struct ibv_srq_attr){.max_wr = max_wr, .srq_limit = limit}, mask);
}

static void show_srq(struct ibv_srq *srq)
{
    struct ibv_srq_attr attr;

    CHECK(ibv_query_srq(srq, &attr), ==, 0);
    printf("max_wr %u, max_sge %u, limit %u\n", attr.max_wr, attr.max_sge, attr.srq_limit);
}

static struct ibv_srq *pair_with_srq(struct ibv_srq *srq)
{
    open_unlike(OPTIONS(), OPTIONS(.srq = srq));
    return srq;
}

SCENARIO(srq_serves_several_qps)
{
    struct ibv_srq *srq = new_srq(4, 0);

    open_pair(.srq = srq, .cq = CHECK(ibv_create_cq(context, 16, NULL, NULL, 0)));
    receive_many(a, 101, 5);
    issue(a, 1, IBV_WR_SEND, 8);
    issue(b, 2, IBV_WR_SEND, 8);
    show_completions(a, 4);
    show_result("destroy_srq under a QP", ibv_destroy_srq(srq));
}

SCENARIO(srq_limit_fires_once)
{
    struct ibv_srq *srq = pair_with_srq(new_srq(8, 2));

    show_srq(srq);
    show_result("limit 9", modify_srq(srq, IBV_SRQ_LIMIT, 0, 9));
    show_result("limit 3", modify_srq(srq, IBV_SRQ_LIMIT, 0, 3));
    receive_many(b, 101, 4);
    for (int id = 1; id <= 3; id++) {
        issue(a, id, IBV_WR_SEND, 8);
        show_both(1, 1);
        show_events(id == 2);
        show_srq(srq);
    }
}

SCENARIO(srq_outlives_a_qp_in_error)
{
    struct ibv_srq *srq = pair_with_srq(new_srq(4, 0));

    receive(b, 101, 7);
    receive_many(b, 102, 2);
    issue(a, 1, IBV_WR_SEND, 8);
    show_both(1, 1);
    show_events(1);

    pair_with_srq(srq);
    issue(a, 2, IBV_WR_SEND, 8);
    show_both(1, 1);
    move_to(b, IBV_QPS_ERR);
    move_to(b, IBV_QPS_ERR);
    show_events(1);
}

SCENARIO(srq_resize_keeps_order)
{
    struct ibv_srq *srq = pair_with_srq(new_srq(4, 0));

    receive_many(b, 101, 3);
    for (int id = 1; id <= 3; id++)
        issue(a, id, IBV_WR_SEND, 8);
    show_run(b, 3);
    receive_many(b, 104, 4);
    show_result("resize below the 4 entries", modify_srq(srq, IBV_SRQ_MAX_WR, 3, 0));
    show_result("resize past the limit", modify_srq(srq, IBV_SRQ_MAX_WR, 1 << 30, 0));
    show_result("resize below its limit", modify_srq(srq, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT, 6, 7));
    show_result("resize to 500", modify_srq(srq, IBV_SRQ_MAX_WR, 500, 0));
    receive_many(b, 108, 2);
    show_result("resize to the 6 entries", modify_srq(srq, IBV_SRQ_MAX_WR, 6, 0));
    receive(b, 110, 8);
    show_srq(srq);
    for (int id = 4; id <= 9; id++)
        issue(a, id, IBV_WR_SEND, 8);
    show_run(a, 9);
    show_run(b, 6);
}

SCENARIO(srq_resize_whose_mapping_fails)
{
    struct ibv_srq *srq = pair_with_srq(new_srq(4, 0));

    receive(b, 101, 8);
    tap_mappings_to_fail = 1;
    show_result("resize", modify_srq(srq, IBV_SRQ_MAX_WR, 500, 0));
    receive(b, 102, 8);
    issue(a, 1, IBV_WR_SEND, 8);
    issue(a, 2, IBV_WR_SEND, 8);
    show_run(a, 2);
    show_run(b, 2);
}
