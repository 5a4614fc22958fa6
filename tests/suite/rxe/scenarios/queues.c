/* Receives and completions. */
#include "rxe.h"

/* The real driver flushes these for no C program. The model does. */
SCENARIO(a_receive_is_flushed_however_the_failure_became_known, .providers = "ferrule")
{
    open_pair();
    move_to(a, IBV_QPS_ERR);
    CHECK(stays_quiet(a));
    post_receive(a, 201, 8);
    COMPLETES(a, 201, IBV_WC_WR_FLUSH_ERR);

    open_pair();
    request(a, 1, IBV_WR_RDMA_WRITE, 8)->wr.rdma.rkey = BAD_KEY;
    post(a, a->sends);
    COMPLETES(a, 1, IBV_WC_REM_ACCESS_ERR);
    for (int id = 202; id < 205; id++) {
        post_receive(a, id, 8);
        COMPLETES(a, id, IBV_WC_WR_FLUSH_ERR);
    }

    post_receive(b, 101, 8);
    CHECK(EVENTUALLY(query_qp(b, IBV_QP_STATE).qp_state == IBV_QPS_ERR));
    COMPLETES(b, 101, IBV_WC_WR_FLUSH_ERR);
}

SCENARIO(an_old_flush_does_not_fail_a_qp_that_is_connected_again)
{
    open_pair(.channel = true);
    post_receive(b, 101, 8);
    CHECK(ibv_req_notify_cq(b->cq, 0), ==, 0);
    move_to(b, IBV_QPS_ERR);
    CHECK(is_readable(b->channel->fd, PATIENCE_SECONDS * 1000));
    move_to(b, IBV_QPS_RESET);
    connect_to(b, a);
    post_receive(b, 102, 8);
    COMPLETES(b, 101, IBV_WC_WR_FLUSH_ERR);
    post_receive(b, 103, 8);
    post(a, send_list(a, 2, 1, IBV_WR_SEND, 8));
    COMPLETES(b, 102, IBV_WC_SUCCESS);
    COMPLETES(b, 103, IBV_WC_SUCCESS);
}

SCENARIO(a_refused_receive_is_named, .c_fails = "bad_receive")
{
    a = new_endpoint();
    CHECK(try_receive(a, receive_list(a, 1, 7, 8)), ==, EINVAL);
    CHECK(a->bad_receive == a->receives);
}

/* Posts writes, and waits until they have arrived. Their completions stay in the CQ of `a`. */
static void complete_writes(unsigned count, uint64_t first_id)
{
    post(a, send_list(a, count, first_id, IBV_WR_RDMA_WRITE, 8));
    post_receive(b, 101, 8);
    request(a, 0, IBV_WR_SEND, 8)->send_flags = 0;
    post(a, a->sends);
    COMPLETES(b, 101, IBV_WC_SUCCESS);
}

/* Release 44's iterator loses a completion if one arrives just as a walk ends. */
SCENARIO(the_iterator_and_the_poll_share_a_cq_through_wraps_and_resizes, .providers = "ferrule")
{
    uint64_t posted = 0, polled = 0;

    open_unlike(OPTIONS(.extended_cq = true, .cqe = 15, .wc_flags = IBV_WC_STANDARD_FLAGS),
                OPTIONS());
    for (int round = 0; round < 24; round++) {
        complete_writes(5, posted);
        posted += 5;
        if (round % 4 == 3)
            CHECK(ibv_resize_cq(a->cq, round % 8 == 3 ? 500 : 15), ==, 0);
        while (posted - polled > 2) {
            struct ibv_wc wc[3];
            int count = 0;
            CHECK(EVENTUALLY(count = round % 2
                                         ? poll_by_iterator(a->cq_ex, IBV_WC_STANDARD_FLAGS, 3, wc)
                                         : ibv_poll_cq(a->cq, 3, wc)));
            for (int i = 0; i < count; i++)
                CHECK(wc[i].wr_id == polled++ && wc[i].status == IBV_WC_SUCCESS &&
                      wc[i].opcode == IBV_WC_RDMA_WRITE && wc[i].qp_num == a->qp->qp_num);
        }
    }
}

SCENARIO(an_srq_is_made_by_the_extended_call, .providers = "ferrule")
{
    a = add_cq(new_domain());
    /* With a CQ among its fields, verbs.h does not turn it into ibv_create_srq. */
    struct ibv_srq_init_attr_ex init = {.srq_context = a,
                                        .attr = {5, 1, 0},
                                        .comp_mask = IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ,
                                        .pd = a->pd,
                                        .cq = a->cq};
    struct ibv_srq *srq = a->options.srq = CHECK(ibv_create_srq_ex(a->context, &init));

    CHECK(srq->pd == a->pd && srq->srq_context == a && init.attr.max_wr >= 5);
    bounce(connect_to(add_qp(a), NULL), 7);
    init.comp_mask |= IBV_SRQ_INIT_ATTR_TYPE;
    init.srq_type = IBV_SRQT_TM;
    CHECK(ERRNO(ibv_create_srq_ex(a->context, &init)), ==, EOPNOTSUPP);
}

SCENARIO(a_thread_domain_changes_no_result, .providers = "ferrule")
{
    struct ibv_pd *parent = thread_domain(new_domain()->pd);

    a = new_loop(.pd = parent, .thread_domain = true, .extended_cq = true, .send_ops = SENDS);
    bounce(a, 7);
    CHECK(ibv_dealloc_pd(parent), ==, EBUSY);
}
