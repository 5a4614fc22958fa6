/* Making QPs and connecting them. Everything is freed when the scenario's process exits. */
#include <stdlib.h>

#include "scenario.h"

static struct end ends[32];
static int end_count;

struct end *end_at(int index)
{
    return index < end_count ? &ends[index] : NULL;
}

struct ibv_cq *new_cq(int cqe)
{
    struct ibv_cq *cq = ibv_create_cq(context, cqe, NULL, NULL, 0);

    MUST(cq);
    return cq;
}

struct ibv_srq *new_srq(int max_wr, int limit)
{
    struct ibv_srq_init_attr init = {.attr = {.max_wr = max_wr, .max_sge = 2, .srq_limit = limit}};
    struct ibv_srq *srq = ibv_create_srq(pd, &init);

    MUST(srq);
    return srq;
}

struct ibv_ah *new_ah(struct ibv_ah_attr attr)
{
    attr.port_num = PORT;
    struct ibv_ah *ah = ibv_create_ah(pd, &attr);

    MUST(ah);
    return ah;
}

struct ibv_qp_init_attr_ex init_attr(struct shape shape)
{
    struct ibv_cq *cq = shape.cq ? shape.cq : new_cq(256);
    int depth = shape.depth ? shape.depth : 16;

    return (struct ibv_qp_init_attr_ex){
        .send_cq = cq,
        .recv_cq = cq,
        .srq = shape.srq,
        .cap = {.max_send_wr = depth, .max_recv_wr = depth, .max_send_sge = 3, .max_recv_sge = 3},
        .qp_type = shape.type ? shape.type : IBV_QPT_RC,
        .sq_sig_all = shape.signal_all,
        .comp_mask = IBV_QP_INIT_ATTR_PD | (shape.send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
        .pd = shape.domain ? shape.domain : pd,
        .send_ops_flags = shape.send_ops,
    };
}

struct end *new_end(const char *name, struct shape shape)
{
    struct ibv_qp_init_attr_ex init = init_attr(shape);

    MUST(end_count < LENGTH(ends));
    struct end *end = &ends[end_count];
    *end = (struct end){
        .name = name,
        .cq = init.send_cq,
        .attr = {.path_mtu = IBV_MTU_1024,
                 .qkey = QKEY,
                 .qp_access_flags = REMOTE_ACCESS,
                 .ah_attr = {.dlid = lid, .port_num = PORT},
                 .max_rd_atomic = 4,
                 .max_dest_rd_atomic = 4,
                 .min_rnr_timer = 14,
                 .port_num = PORT,
                 .timeout = 14,
                 .retry_cnt = 7,
                 .rnr_retry = 7},
    };
    MUST(end->qp = ibv_create_qp_ex(context, &init));
    MUST(end->buffer = aligned_alloc(BUFFER_BYTES, BUFFER_BYTES));
    for (int offset = 0; offset < BUFFER_BYTES; offset++)
        end->buffer[offset] = pattern(end, offset);
    MUST(end->mr = ibv_reg_mr(init.pd, end->buffer, BUFFER_BYTES, FULL_ACCESS));
    end_count++;
    return end;
}

void new_pair(struct end **a, struct end **b, struct shape shape)
{
    *a = new_end("a", shape);
    *b = new_end("b", shape);
    connect_both(*a, *b);
}

/* The attributes that the step to a state needs, on the way from RESET to RTS. */
int mask_for(enum ibv_qp_type type, enum ibv_qp_state state)
{
    bool datagram = type == IBV_QPT_UD, reliable = type == IBV_QPT_RC;
    int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    int retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

    switch (state) {
    case IBV_QPS_INIT:
        return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
               (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    case IBV_QPS_RTR:
        return IBV_QP_STATE | (datagram ? 0 : path) | (reliable ? responder : 0);
    case IBV_QPS_RTS:
        return IBV_QP_STATE | IBV_QP_SQ_PSN | (reliable ? retries : 0);
    default:
        return IBV_QP_STATE;
    }
}

void advance(struct end *end, enum ibv_qp_state state)
{
    end->attr.qp_state = state;
    MUST(ibv_modify_qp(end->qp, &end->attr, mask_for(end->qp->qp_type, state)) == 0);
}

void connect_to(struct end *end, const struct end *peer)
{
    end->attr.dest_qp_num = peer->qp->qp_num;
    advance(end, IBV_QPS_INIT);
    advance(end, IBV_QPS_RTR);
    advance(end, IBV_QPS_RTS);
}

void connect_both(struct end *a, struct end *b)
{
    connect_to(a, b);
    connect_to(b, a);
}

void set_state(struct end *end, enum ibv_qp_state state)
{
    MUST(ibv_modify_qp(end->qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE) == 0);
}
