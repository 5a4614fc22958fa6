/* Refused calls. For each, prints the words that its log line must have, separated by bars. */
#include "loop.h"

#define REFUSED(call, words)                                                                       \
    do {                                                                                           \
        REQUIRE(call);                                                                             \
        puts(words);                                                                               \
    } while (0)

static void refuse_posts(struct loop *loop)
{
    struct ibv_send_wr wr = plain_send(loop, 1);
    wr.send_flags = 0;
    REFUSED(post(loop, wr), "ibv_post_send: EINVAL|not signalled|set IBV_SEND_SIGNALED");
    wr.send_flags = IBV_SEND_SIGNALED | IBV_SEND_FENCE;
    REFUSED(post(loop, wr), "ibv_post_send|FENCE|only SIGNALED and INLINE|clear");
    wr.send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE;
    REFUSED(post(loop, wr), "ibv_post_send|100 bytes|limit is 32|max_inline_data");
    wr = plain_send(loop, 1);
    wr.opcode = IBV_WR_RDMA_READ;
    REFUSED(post(loop, wr), "ibv_post_send|RDMA_READ|only SEND|ibv_wr_*");
    wr = plain_send(loop, 1);
    wr.num_sge = -1;
    REFUSED(post(loop, wr), "ibv_post_send|num_sge is -1|limit is 2|max_send_sge");
    wr = plain_send(loop, 1);
    wr.wr.ud.ah = NULL;
    REFUSED(post(loop, wr), "ibv_post_send|address handle is NULL|ibv_create_ah");
    wr = plain_send(loop, 1);
    wr.sg_list = NULL;
    REFUSED(post(loop, wr), "ibv_post_send|sg_list|NULL");

    struct ibv_recv_wr receive = {.sg_list = &loop->sge, .num_sge = 5}, *bad;
    REFUSED(ibv_post_recv(loop->qp.verbs, &receive, &bad),
            "ibv_post_recv|num_sge is 5|limit is 1|max_recv_sge");

    for (unsigned i = 0; i < DEPTH; i++)
        REQUIRE_EQUAL(post(loop, plain_send(loop, i)), 0);
    REFUSED(post(loop, plain_send(loop, 0)), "ibv_post_send: ENOMEM|full at 16|poll its CQ");
    REFUSED(post_write(loop, 0, DESTINATION), "ibv_wr_complete: ENOMEM|full at 16|poll its CQ");
    move_to(loop->qp.verbs, IBV_QPS_ERR);
    REFUSED(post(loop, plain_send(loop, 0)), "ibv_post_send|state is ERR|RTS|ibv_modify_qp");
}

static void refuse_creations(struct loop *loop)
{
    const struct ibv_qp_init_attr_ex good = efa_qp_attributes(&loop->session, loop->cq.verbs, 1);
    struct ibv_qp_init_attr_ex attr = good;

    attr.cap.max_inline_data = 999;
    REFUSED(!efa_try_create_qp(&attr), "efadv_create_qp_ex|max_inline_data is 999|limit is 80");
    attr = good;
    attr.send_ops_flags = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP;
    REFUSED(!efa_try_create_qp(&attr), "EOPNOTSUPP|ATOMIC_CMP_AND_SWP|offers only|RDMA_READ");
    attr.qp_type = IBV_QPT_RC;
    REFUSED(!ibv_create_qp_ex(loop->session.context, &attr), "EOPNOTSUPP|is RC|only UD and SRD");

    struct ibv_cq_init_attr_ex cq = {.cqe = 1, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
    REFUSED(!ibv_create_cq_ex(loop->session.context, &cq),
            "ibv_create_cq_ex|COMPLETION_TIMESTAMP|IBV_WC_STANDARD_FLAGS");
    REFUSED(ibv_req_notify_cq(loop->cq.verbs, 1), "ibv_req_notify_cq|solicited_only = 0");

    struct efadv_device_attr device;
    REFUSED(efadv_query_device(loop->session.context, &device, 8),
            "efadv_query_device|inlen is 8|at least 24|sizeof");
}

SCENARIO(refusals)
{
    struct loop loop = loop_open(IBV_QP_EX_WITH_RDMA_WRITE);

    refuse_creations(&loop);
    refuse_posts(&loop);
}
