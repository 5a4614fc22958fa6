/* Mistakes that people make, each of which ends the program as a failure or leaves it waiting. */
#include "kit.h"

/* A step to RTR that is right but for `mistake`, which may change `attr` and `mask`. */
#define REFUSED_STEP(name, mistake)                                                                \
    SCENARIO(name)                                                                                 \
    {                                                                                              \
        struct endpoint *end = new_endpoint();                                                     \
        move_to(end, IBV_QPS_INIT);                                                                \
        struct ibv_qp_attr attr = loop_attr(end->qp);                                              \
        int mask = mask_for(end->qp, IBV_QPS_RTR);                                                 \
        attr.qp_state = IBV_QPS_RTR;                                                               \
        mistake;                                                                                   \
        exit(ibv_modify_qp(end->qp, &attr, mask) != 0);                                            \
    }

REFUSED_STEP(port_num, attr.ah_attr.port_num = 0)
REFUSED_STEP(sgid_index, (attr.ah_attr.is_global = 1, attr.ah_attr.grh.sgid_index = 200))
REFUSED_STEP(missing_bit, mask &= ~IBV_QP_MIN_RNR_TIMER)
REFUSED_STEP(surplus_bit, mask |= IBV_QP_SQ_PSN)
REFUSED_STEP(skipped_state, attr.qp_state = IBV_QPS_RTS)
REFUSED_STEP(path_mtu, attr.path_mtu = 0)
REFUSED_STEP(max_dest_rd_atomic, attr.max_dest_rd_atomic = 128)
REFUSED_STEP(pkey_index, (attr.pkey_index = 99, mask |= IBV_QP_PKEY_INDEX))

/* A create that is refused. */
#define REFUSED(name, create)                                                                      \
    SCENARIO(name)                                                                                 \
    {                                                                                              \
        struct endpoint *end = new_endpoint();                                                     \
        exit(!(create));                                                                           \
    }

REFUSED(max_recv_sge, ibv_create_qp(end->pd, &(struct ibv_qp_init_attr){.send_cq = end->cq,
                                                                        .recv_cq = end->cq,
                                                                        .cap = {1, 1, 1, 999, 0},
                                                                        .qp_type = IBV_QPT_UD}))
REFUSED(comp_vector, ibv_create_cq(end->context, 1, NULL, NULL, 999))
REFUSED(srq_max_sge, ibv_create_srq(end->pd, &(struct ibv_srq_init_attr){.attr = {1, 999, 0}}))
REFUSED(atomic_region, ibv_reg_mr(end->pd, end->buffer, 64, FULL_ACCESS))
REFUSED(write_only_region, ibv_reg_mr(end->pd, end->buffer, 64, IBV_ACCESS_REMOTE_WRITE))
REFUSED(gid_index, (end->address.is_global = 1, end->address.grh.sgid_index = 200,
                    ibv_create_ah(end->pd, &end->address)))

SCENARIO(unacknowledged_event)
{
    struct endpoint *end = new_loop(.channel = true);
    struct ibv_cq *cq;
    void *context;

    CHECK(ibv_req_notify_cq(end->cq, 0), ==, 0);
    bounce(end, 1);
    CHECK(ibv_get_cq_event(end->channel, &cq, &context), ==, 0);
    CHECK(ibv_destroy_qp(end->qp), ==, 0);
    ibv_destroy_cq(cq);
    FAIL("the CQ was destroyed with an event unacknowledged");
}

static struct endpoint *fill_a_cq(bool extended, unsigned laps, unsigned beyond)
{
    struct endpoint *end = new_loop(.type = IBV_QPT_UD, .cqe = 32, .extended_cq = extended);
    const unsigned sends = laps * end->cq->cqe + beyond;

    /* No message finds a receive, so each makes one completion. A queue of its own makes room. */
    for (unsigned i = 0; i < sends; i++) {
        struct endpoint *sender =
            new_loop(.type = IBV_QPT_UD, .pd = end->pd, .cq = end->cq, .size = 64);
        post_send(sender, i, IBV_WR_SEND, 8);
    }
    return end;
}

SCENARIO(cq_overflow)
{
    struct endpoint *end = fill_a_cq(false, 2, 9);
    struct ibv_wc wc;

    while (ibv_poll_cq(end->cq, 1, &wc) >= 0)
        continue;
}

SCENARIO(cq_exactly_full)
{
    struct endpoint *end = fill_a_cq(true, 1, 0);
    struct ibv_wc wc[4];

    for (int taken = 0; taken < end->cq->cqe;)
        taken += poll_by_iterator(end->cq_ex, 0, LENGTH(wc), wc);
    for (int round = 0; round < 100; round++)
        bounce(end, round);
    for (int wait = 0; wait < 5; wait++)
        CHECK(stays_quiet(end));
}

/* Gets past some refusals and a lost datagram, and then fails two writes for one reason. */
SCENARIO(probes_then_fails)
{
    struct endpoint *datagrams = new_loop(.type = IBV_QPT_UD);

    CHECK(!ibv_create_cq(datagrams->context, 1 << 30, NULL, NULL, 0));
    post_send(datagrams, 1, IBV_WR_SEND, 8);
    COMPLETES(datagrams, 1, IBV_WC_SUCCESS);
    if (!getenv("FAIL"))
        return;
    for (int i = 0; i < 2; i++) {
        struct endpoint *end = new_loop();
        struct ibv_send_wr *write = request(end, 2, IBV_WR_RDMA_WRITE, 8);
        write->wr.rdma.remote_addr += BUFFER_BYTES;
        post(end, write);
        COMPLETES(end, 2, IBV_WC_REM_ACCESS_ERR);
    }
    exit(1);
}
