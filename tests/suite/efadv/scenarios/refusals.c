/* Refused calls. For each, prints the words that its log line must have, separated by bars. */
#define SCENARIO_DEFAULTS .devices = "efa", .providers = "ferrule", .manual = "yes"
#include "rig/efa_loop.h"

#define REFUSED(call, words) (CHECK(call), puts(words))

/* Spoils a valid send in one way. */
#define SPOILT(change) (request(a, 1, IBV_WR_SEND, 100)->change, try_send(a, a->sends))

static void refuse_posts(void)
{
    REFUSED(SPOILT(send_flags = 0), "ibv_post_send: EINVAL|not signalled|set IBV_SEND_SIGNALED");
    REFUSED(SPOILT(send_flags |= IBV_SEND_FENCE),
            "ibv_post_send|FENCE|only SIGNALED and INLINE|clear");
    REFUSED(SPOILT(send_flags |= IBV_SEND_INLINE),
            "ibv_post_send|100 bytes|limit is 32|max_inline_data");
    REFUSED(SPOILT(opcode = IBV_WR_RDMA_READ), "ibv_post_send|RDMA_READ|only SEND|ibv_wr_*");
    REFUSED(SPOILT(num_sge = -1), "ibv_post_send|num_sge is -1|limit is 2|max_send_sge");
    REFUSED(SPOILT(wr.ud.ah = NULL), "ibv_post_send|address handle is NULL|ibv_create_ah");
    REFUSED(SPOILT(sg_list = NULL), "ibv_post_send|sg_list|NULL");
    receive_list(a, 1, 0, 100)->num_sge = 5;
    REFUSED(try_receive(a, a->receives), "ibv_post_recv|num_sge is 5|limit is 1|max_recv_sge");

    for (unsigned i = 0; i < DEPTH; i++)
        CHECK(try_send(a, request(a, i, IBV_WR_SEND, 100)), ==, 0);
    REFUSED(try_send(a, request(a, 0, IBV_WR_SEND, 100)),
            "ibv_post_send: ENOMEM|full at 64|poll its CQ");
    REFUSED(try_batch(a, request(a, 0, IBV_WR_RDMA_WRITE, 100)),
            "ibv_wr_complete: ENOMEM|full at 64|poll its CQ");
    move_to(a, IBV_QPS_ERR);
    REFUSED(try_send(a, request(a, 0, IBV_WR_SEND, 100)),
            "ibv_post_send|state is ERR|RTS|ibv_modify_qp");
}

static void refuse_creations(void)
{
    const struct ibv_qp_init_attr_ex good = efa_qp_attributes(a, cq.verbs, 1);
    struct ibv_qp_init_attr_ex attr = good;

    attr.cap.max_inline_data = 999;
    REFUSED(!try_qp(&attr), "efadv_create_qp_ex|max_inline_data is 999|limit is 80");
    attr = good;
    attr.send_ops_flags = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP;
    REFUSED(!try_qp(&attr), "EOPNOTSUPP|ATOMIC_CMP_AND_SWP|offers only|RDMA_READ");
    attr.qp_type = IBV_QPT_RC;
    REFUSED(!ibv_create_qp_ex(a->context, &attr), "EOPNOTSUPP|is RC|only UD and SRD");

    struct ibv_cq_init_attr_ex timed = {.cqe = 1, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
    REFUSED(!ibv_create_cq_ex(a->context, &timed),
            "ibv_create_cq_ex|COMPLETION_TIMESTAMP|IBV_WC_STANDARD_FLAGS");
    REFUSED(ibv_req_notify_cq(cq.verbs, 1), "ibv_req_notify_cq|solicited_only = 0");

    struct efadv_device_attr device;
    REFUSED(efadv_query_device(a->context, &device, 8),
            "efadv_query_device|inlen is 8|at least 24|sizeof");
}

SCENARIO(refusals)
{
    open_all(.wide_ids = true, .more_ops = IBV_QP_EX_WITH_RDMA_WRITE);
    refuse_creations();
    refuse_posts();
}
