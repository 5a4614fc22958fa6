/* Uses of the queues that a comparison with the C provider can't cover. */
#define SCENARIO_DEFAULTS .devices = "efa", .providers = "ferrule"
#include "rig/efa_loop.h"

SCENARIO(a_qp_can_be_created_reset_and_destroyed_during_a_walk_of_its_cq)
{
    open_all(.wide_ids = true);
    for (uint64_t wr_id = 1; wr_id <= 3; wr_id++)
        CHECK(try_send(a, request(a, wr_id, IBV_WR_SEND, 100)), ==, 0);
    complete_sends();

    CHECK(start_poll(), ==, 0);
    CHECK(ibv_next_poll(cq.extended), ==, 0);
    CHECK(ibv_destroy_qp(efa_qp_create(qp_attr).verbs), ==, 0);
    move_to(a, IBV_QPS_RESET);
    bring_up(a);
    for (unsigned i = 0; i < DEPTH; i++)
        CHECK(try_send(a, request(a, 100 + i, IBV_WR_SEND, 100)), ==, 0);
    CHECK(cq.extended->wr_id, ==, 2);
    /* RESET discarded the third. */
    CHECK(ibv_next_poll(cq.extended), ==, ENOENT);
    ibv_end_poll(cq.extended);
}

SCENARIO(a_program_that_writes_its_own_wqes_can_poll_for_their_64_bit_ids)
{
    struct efadv_wq_attr sq, rq;
    struct ibv_wc wc;

    open_all(.wide_ids = true);
    CHECK(efadv_query_qp_wqs(qp.verbs, &sq, &rq, sizeof(sq)), ==, 0);
    CHECK(sq.caps & EFADV_WQ_CAPS_64_BIT_REQ_ID);
    *(struct efa_wqe *)sq.buffer = (struct efa_wqe){.id = 0x0011, .id_high = {0x22, 0x33, 0x8044}};
    *sq.doorbell = 1;
    complete_sends();
    CHECK(ibv_poll_cq(cq.verbs, 1, &wc), ==, 1);
    CHECK(wc.wr_id == 0x8044003300220011);
}

SCENARIO(an_operation_that_the_qp_was_not_created_for_fails_the_batch)
{
    open_all(.wide_ids = true);
    CHECK(try_batch(a, request(a, 1, IBV_WR_RDMA_WRITE, 100)), ==, EOPNOTSUPP);
    CHECK(!efa_queue_take(&qp.sq));
    CHECK(try_send(a, request(a, 2, IBV_WR_SEND, 100)), ==, 0);
}

/* rdma-core's Python bindings do this for every SRD QP that has no ibv_wr_* calls. */
SCENARIO(the_extension_of_a_null_qp_or_cq_is_null)
{
    CHECK(!efadv_qp_from_ibv_qp_ex(NULL));
    CHECK(!efadv_cq_from_ibv_cq_ex(NULL));
}
