/* CQs and SRQs: events, overflow, limits and resizing. */
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>

#include "scenario.h"

/* The kernel raises a completion event from a work queue, so only an expected one is awaited. */
static void show_notified(const char *what, struct ibv_cq *cq, bool expected)
{
    struct pollfd channel = {.fd = cq->channel->fd, .events = POLLIN};
    bool notified = poll(&channel, 1, expected ? 20000 : 5) == 1;
    void *cq_context;

    if (notified) {
        MUST(ibv_get_cq_event(cq->channel, &cq, &cq_context) == 0);
        ibv_ack_cq_events(cq, 1);
    }
    printf("%s: %s\n", what, notified ? "notified" : "silent");
}

SCENARIO(cq_notification)
{
    struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
    struct request request;

    MUST(channel);
    struct ibv_cq *cq = ibv_create_cq(context, 16, NULL, channel, 0);
    MUST(cq);
    struct end *a = new_end("a", (struct shape){0}), *b = new_end("b", (struct shape){.cq = cq});
    connect_both(a, b);
    receive_many(b, 101, 6);

    issue(1, IBV_WR_SEND, a, b, 8);
    MUST(ibv_req_notify_cq(cq, 0) == 0);
    show_notified("armed after the completion", cq, false);
    MUST(ibv_req_notify_cq(cq, 1) == 0);
    issue(2, IBV_WR_SEND, a, b, 8);
    show_notified("armed for any, then for solicited", cq, true);
    issue(3, IBV_WR_SEND, a, b, 8);
    show_notified("not armed again", cq, false);

    MUST(ibv_req_notify_cq(cq, 1) == 0);
    issue(4, IBV_WR_SEND, a, b, 8);
    show_notified("unsolicited", cq, false);
    prepare(&request, 5, IBV_WR_SEND, a, b, 8);
    request.wr.send_flags |= IBV_SEND_SOLICITED;
    post(a, &request);
    show_notified("solicited", cq, true);
    MUST(ibv_req_notify_cq(cq, 1) == 0);
    set_state(b, IBV_QPS_ERR);
    show_notified("an error", cq, true);
    show_run(a, 5);
    show_run(b, 6);
}

SCENARIO(cq_overflow_is_permanent)
{
    struct end *a = new_end("a", (struct shape){.cq = new_cq(2)});
    struct end *b = new_end("b", (struct shape){0});

    connect_both(a, b);
    for (int id = 1; id <= 3; id++)
        issue(id, IBV_WR_RDMA_WRITE, a, b, 8);
    show_events(1);
    show_state(a, IBV_QPS_ERR);
    show_completions(a, 2);
    show_result("resize", ibv_resize_cq(a->cq, 10));
    issue(4, IBV_WR_RDMA_WRITE, a, b, 8);
    show_events(1);
}

SCENARIO(cq_overflow_at_the_receiver)
{
    struct end *a = new_end("a", (struct shape){0});
    struct end *b = new_end("b", (struct shape){.cq = new_cq(1)});

    connect_both(a, b);
    receive_many(b, 101, 3);
    issue(1, IBV_WR_SEND, a, b, 8);
    issue(2, IBV_WR_SEND, a, b, 8);
    show_completions(a, 2);
    show_events(2);
    show_state(b, IBV_QPS_ERR);
    show_completions(b, 1);
}

SCENARIO(cq_resize_keeps_order)
{
    struct end *a = new_end("a", (struct shape){.cq = new_cq(4)});
    struct end *b = new_end("b", (struct shape){0});

    connect_both(a, b);
    for (int id = 1; id <= 7; id++) {
        issue(id, IBV_WR_RDMA_WRITE, a, b, 8);
        show_completions(a, id <= 3);
    }
    show_result("resize to 0", ibv_resize_cq(a->cq, 0));
    show_result("resize past the limit", ibv_resize_cq(a->cq, 1 << 30));
    show_result("resize below the 4 entries", ibv_resize_cq(a->cq, 3));
    show_result("resize to 1000", ibv_resize_cq(a->cq, 1000));
    issue(8, IBV_WR_RDMA_WRITE, a, b, 8);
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
    struct end *a = new_end("a", (struct shape){.cq = new_cq(STREAM)});
    struct end *b = new_end("b", (struct shape){0});
    pthread_t poller;

    connect_both(a, b);
    MUST(pthread_create(&poller, NULL, poll_stream, a) == 0);
    for (int id = 1; id <= STREAM; id++) {
        issue(id, IBV_WR_RDMA_WRITE, a, b, 8);
        if (id % 3 == 0)
            MUST(ibv_resize_cq(a->cq, STREAM + id % 2 * 1000) == 0);
    }
    MUST(pthread_join(poller, NULL) == 0);
}

SCENARIO(cq_resize_whose_mapping_fails)
{
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){0});
    issue(1, IBV_WR_RDMA_WRITE, a, b, 8);
    mappings_to_fail = 1;
    show_result("resize", ibv_resize_cq(a->cq, 1000));
    issue(2, IBV_WR_RDMA_WRITE, a, b, 8);
    show_completions(a, 2);
}

static int modify_srq(struct ibv_srq *srq, int mask, uint32_t max_wr, uint32_t limit)
{
    return ibv_modify_srq(srq, &(struct ibv_srq_attr){.max_wr = max_wr, .srq_limit = limit}, mask);
}

static void show_srq(struct ibv_srq *srq)
{
    struct ibv_srq_attr attr;

    MUST(ibv_query_srq(srq, &attr) == 0);
    printf("max_wr %u, max_sge %u, limit %u\n", attr.max_wr, attr.max_sge, attr.srq_limit);
}

static void pair_with_srq(struct end **a, struct end **b, struct ibv_srq *srq)
{
    *a = new_end("a", (struct shape){0});
    *b = new_end("b", (struct shape){.srq = srq});
    connect_both(*a, *b);
}

SCENARIO(srq_serves_several_qps)
{
    struct ibv_srq *srq = new_srq(4, 0);
    struct end *a, *b;

    new_pair(&a, &b, (struct shape){.srq = srq, .cq = new_cq(16)});
    receive_many(a, 101, 5);
    issue(1, IBV_WR_SEND, a, b, 8);
    issue(2, IBV_WR_SEND, b, a, 8);
    show_completions(a, 4);
    show_result("destroy_srq under a QP", ibv_destroy_srq(srq));
}

SCENARIO(srq_limit_fires_once)
{
    struct ibv_srq *srq = new_srq(8, 2);
    struct end *a, *b;

    pair_with_srq(&a, &b, srq);
    show_srq(srq);
    show_result("limit 9", modify_srq(srq, IBV_SRQ_LIMIT, 0, 9));
    show_result("limit 3", modify_srq(srq, IBV_SRQ_LIMIT, 0, 3));
    receive_many(b, 101, 4);
    for (int id = 1; id <= 3; id++) {
        issue(id, IBV_WR_SEND, a, b, 8);
        show_completions(a, 1);
        show_completions(b, 1);
        show_events(id == 2);
        show_srq(srq);
    }
}

SCENARIO(srq_outlives_a_qp_in_error)
{
    struct ibv_srq *srq = new_srq(4, 0);
    struct end *a, *b;

    pair_with_srq(&a, &b, srq);
    receive(b, 101, 7);
    receive_many(b, 102, 2);
    issue(1, IBV_WR_SEND, a, b, 8);
    show_completions(a, 1);
    show_completions(b, 1);
    show_events(1);

    pair_with_srq(&a, &b, srq);
    issue(2, IBV_WR_SEND, a, b, 8);
    show_completions(a, 1);
    show_completions(b, 1);
    set_state(b, IBV_QPS_ERR);
    set_state(b, IBV_QPS_ERR);
    show_events(1);
}

SCENARIO(srq_resize_keeps_order)
{
    struct ibv_srq *srq = new_srq(4, 0);
    struct end *a, *b;

    pair_with_srq(&a, &b, srq);
    receive_many(b, 101, 3);
    for (int id = 1; id <= 3; id++)
        issue(id, IBV_WR_SEND, a, b, 8);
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
        issue(id, IBV_WR_SEND, a, b, 8);
    show_run(a, 9);
    show_run(b, 6);
}

SCENARIO(srq_resize_whose_mapping_fails)
{
    struct ibv_srq *srq = new_srq(4, 0);
    struct end *a, *b;

    pair_with_srq(&a, &b, srq);
    receive(b, 101, 8);
    mappings_to_fail = 1;
    show_result("resize", modify_srq(srq, IBV_SRQ_MAX_WR, 500, 0));
    receive(b, 102, 8);
    issue(1, IBV_WR_SEND, a, b, 8);
    issue(2, IBV_WR_SEND, a, b, 8);
    show_run(a, 2);
    show_run(b, 2);
}
