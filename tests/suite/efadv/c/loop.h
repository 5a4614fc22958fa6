/* A QP and its CQ, with the program playing the device. */
#pragma once

#include "efa_device.h"
#include "scenario.h"

enum { DEPTH = 16, DESTINATION = 77, MESSAGE_LENGTH = 100 };

struct loop {
    struct session session;
    struct efa_cq cq;
    struct efa_qp qp;
    struct ibv_sge sge;
};

static inline struct loop loop_open(uint64_t extra_operations)
{
    struct loop loop = {.session = session_open()};

    loop.cq = efa_cq_create(&loop.session, 4 * DEPTH, NULL);
    struct ibv_qp_init_attr_ex attr = efa_qp_attributes(&loop.session, loop.cq.verbs, DEPTH);
    attr.send_ops_flags = IBV_QP_EX_WITH_SEND | extra_operations;
    loop.qp = efa_qp_create(attr);
    loop.sge =
        (struct ibv_sge){(uintptr_t)loop.session.buffer, MESSAGE_LENGTH, loop.session.mr->lkey};
    return loop;
}

static inline struct ibv_send_wr plain_send(struct loop *loop, uint64_t wr_id)
{
    return (struct ibv_send_wr){
        .wr_id = wr_id,
        .sg_list = &loop->sge,
        .num_sge = 1,
        .opcode = IBV_WR_SEND,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.ud = {loop->session.ah, DESTINATION, SESSION_QKEY},
    };
}

static inline int post(struct loop *loop, struct ibv_send_wr wr)
{
    struct ibv_send_wr *bad;
    return ibv_post_send(loop->qp.verbs, &wr, &bad);
}

/* Posts an RDMA write through the ibv_wr_* calls. */
static inline int post_write(struct loop *loop, uint64_t wr_id, uint32_t destination)
{
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(loop->qp.verbs);

    ibv_wr_start(qp);
    qp->wr_id = wr_id;
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_rdma_write(qp, 1, 0x1000);
    ibv_wr_set_ud_addr(qp, loop->session.ah, destination, SESSION_QKEY);
    ibv_wr_set_sge_list(qp, 1, &loop->sge);
    return ibv_wr_complete(qp);
}

static inline void complete_sends(struct loop *loop)
{
    for (const struct efa_wqe *wqe; (wqe = efa_queue_take(&loop->qp.sq));)
        efa_cq_push(&loop->cq, 0, efa_send_completion(&loop->qp, wqe));
}
