#include "efa_device.h"

#include "tap.h"

static void *mapped_at(uint64_t key, uint32_t offset)
{
    return (uint8_t *)tap_mapping(key) + offset;
}

struct efa_cq efa_cq_adopt(struct ibv_cq *cq, uint8_t *own_ring)
{
    const struct efa_cq_request *request = (void *)tap_last.request;
    const struct efa_cq_reply *reply = (void *)tap_last.reply;

    CHECK(request->sub_cqs <= EFA_MAX_SUB_CQS);
    return (struct efa_cq){
        .verbs = cq,
        .ring = own_ring ? own_ring : tap_mapping(reply->ring_key),
        .doorbell =
            reply->has_doorbell ? mapped_at(reply->doorbell_key, reply->doorbell_offset) : NULL,
        .entry_size = request->entry_size,
        .depth = cq->cqe,
        .sub_cqs = request->sub_cqs,
    };
}

struct efa_qp efa_qp_adopt(struct ibv_qp *verbs, const struct ibv_qp_cap *granted)
{
    const struct efa_qp_request *request = (void *)tap_last.request;
    const struct efa_qp_reply *reply = (void *)tap_last.reply;
    struct efa_qp qp = {.verbs = verbs, .wide_ids = request->flags & EFA_QP_WIDE_IDS};

    if (granted->max_send_wr)
        qp.sq = (struct efa_queue){
            .ring = mapped_at(reply->sq_key, reply->sq_offset),
            .doorbell = mapped_at(reply->sq_doorbell_key, reply->sq_doorbell_offset),
            .entry_size = request->sq_ring_size / granted->max_send_wr,
            .depth = granted->max_send_wr,
            .sub_cq = reply->send_sub_cq,
        };
    if (granted->max_recv_wr)
        qp.rq = (struct efa_queue){
            .ring = tap_mapping(reply->rq_key),
            .doorbell = mapped_at(reply->rq_doorbell_key, reply->rq_doorbell_offset),
            .entry_size = sizeof(struct efa_descriptor),
            .depth = request->rq_ring_size / sizeof(struct efa_descriptor),
            .sub_cq = reply->recv_sub_cq,
        };
    return qp;
}

struct efa_cq efa_cq_create(const struct endpoint *rig, uint32_t depth, struct ibv_pd *parent)
{
    struct ibv_cq_init_attr_ex attr = {
        .cqe = depth,
        .wc_flags = IBV_WC_STANDARD_FLAGS,
        .comp_mask = parent ? IBV_CQ_INIT_ATTR_MASK_PD : 0,
        .parent_domain = parent,
    };
    struct ibv_cq_ex *extended = CHECK(ibv_create_cq_ex(rig->context, &attr));
    struct efa_cq cq = efa_cq_adopt(ibv_cq_ex_to_cq(extended), NULL);
    cq.extended = extended;
    return cq;
}

struct ibv_qp_init_attr_ex efa_qp_attributes(const struct endpoint *rig, struct ibv_cq *cq,
                                             uint32_t depth)
{
    return init_attr(OPTIONS(.pd = rig->pd, .cq = cq, .depth = depth, .max_inline = 32,
                             .send_ops = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM));
}

struct efa_qp efa_qp_create(struct ibv_qp_init_attr_ex attr)
{
    struct ibv_qp *verbs = CHECK(try_qp(&attr));
    struct efa_qp qp = efa_qp_adopt(verbs, &attr.cap);
    make_ready(verbs);
    return qp;
}

struct efa_cqe efa_send_completion(const struct efa_qp *qp, const struct efa_wqe *wqe)
{
    struct efa_cqe cqe = {
        .id = wqe->id,
        .flags = CQE_SEND | (wqe->control1 & WQE_OPERATION) << CQE_OPERATION_SHIFT,
        .qpn = qp->verbs->qp_num,
    };
    if (qp->wide_ids)
        memcpy(cqe.id_high, wqe->id_high, sizeof(cqe.id_high));
    return cqe;
}

struct efa_cqe efa_recv_completion(const struct efa_qp *qp, const struct efa_descriptor *first,
                                   uint16_t length)
{
    return (struct efa_cqe){
        .id = first->id,
        .flags = CQE_RECV,
        .qpn = qp->verbs->qp_num,
        .length = length,
        .source_qpn = qp->verbs->qp_num,
    };
}

struct efa_cqe *efa_cq_push(struct efa_cq *cq, uint32_t sub_cq, struct efa_cqe cqe)
{
    uint32_t count = cq->produced[sub_cq]++;
    struct efa_cqe *slot =
        (void *)(cq->ring + (sub_cq * cq->depth + (count & (cq->depth - 1))) * cq->entry_size);
    uint8_t phase = count & cq->depth ? 0 : CQE_PHASE;

    cqe.flags = (cqe.flags & ~CQE_PHASE) | (phase ^ CQE_PHASE);
    memcpy(slot, &cqe, 16);
    if (cq->entry_size == sizeof(cqe))
        memcpy(slot->source_gid, cqe.source_gid, sizeof(cqe.source_gid));
    __atomic_store_n(&slot->flags, cqe.flags ^ CQE_PHASE, __ATOMIC_RELEASE);
    return slot;
}
