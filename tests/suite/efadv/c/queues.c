/* Uses of the queues that a comparison with the C provider can't cover. */
#include "loop.h"

SCENARIO(manage_qps_during_a_walk)
{
    struct loop loop = loop_open(0);
    struct ibv_poll_cq_attr attr = {0};

    for (uint64_t wr_id = 1; wr_id <= 3; wr_id++)
        REQUIRE_EQUAL(post(&loop, plain_send(&loop, wr_id)), 0);
    complete_sends(&loop);

    REQUIRE_EQUAL(ibv_start_poll(loop.cq.extended, &attr), 0);
    REQUIRE_EQUAL(ibv_next_poll(loop.cq.extended), 0);
    struct efa_qp other = efa_qp_create(efa_qp_attributes(&loop.session, loop.cq.verbs, DEPTH));
    REQUIRE_EQUAL(ibv_destroy_qp(other.verbs), 0);
    move_to(loop.qp.verbs, IBV_QPS_RESET);
    make_ready(loop.qp.verbs);
    for (unsigned i = 0; i < DEPTH; i++)
        REQUIRE_EQUAL(post(&loop, plain_send(&loop, 100 + i)), 0);
    REQUIRE_EQUAL(loop.cq.extended->wr_id, 2);
    /* RESET discarded the third. */
    REQUIRE_EQUAL(ibv_next_poll(loop.cq.extended), ENOENT);
    ibv_end_poll(loop.cq.extended);
}

SCENARIO(poll_for_raw_posts)
{
    struct loop loop = loop_open(0);
    struct efadv_wq_attr sq, rq;
    struct ibv_wc wc;

    REQUIRE_EQUAL(efadv_query_qp_wqs(loop.qp.verbs, &sq, &rq, sizeof(sq)), 0);
    REQUIRE(sq.caps & EFADV_WQ_CAPS_64_BIT_REQ_ID);
    *(struct efa_wqe *)sq.buffer = (struct efa_wqe){.id = 0x0011, .id_high = {0x22, 0x33, 0x8044}};
    *sq.doorbell = 1;
    complete_sends(&loop);
    REQUIRE_EQUAL(ibv_poll_cq(loop.cq.verbs, 1, &wc), 1);
    REQUIRE(wc.wr_id == 0x8044003300220011);
}

SCENARIO(unrequested_operation)
{
    struct loop loop = loop_open(0);

    REQUIRE_EQUAL(post_write(&loop, 1, DESTINATION), EOPNOTSUPP);
    REQUIRE(!efa_queue_take(&loop.qp.sq));
    REQUIRE_EQUAL(post(&loop, plain_send(&loop, 2)), 0);
}

/* rdma-core's Python bindings do this for every SRD QP that has no ibv_wr_* calls. */
SCENARIO(extensions_of_nothing)
{
    REQUIRE(!efadv_qp_from_ibv_qp_ex(NULL));
    REQUIRE(!efadv_cq_from_ibv_cq_ex(NULL));
}
