#include "rvt_device.h"

#include "check.h"

struct rvt_ring rvt_cq_adopt(const struct ibv_cq *cq)
{
    return (struct rvt_ring){tap_latest_mapping(), cq->cqe + 1, sizeof(struct ib_uverbs_wc)};
}

struct rvt_ring rvt_rq_adopt(uint32_t max_wr, uint32_t max_sge)
{
    return (struct rvt_ring){tap_latest_mapping(), max_wr + 1,
                             sizeof(struct rvt_receive) + max_sge * sizeof(struct ibv_sge)};
}

static void *entry(const struct rvt_ring *ring, uint32_t index)
{
    CHECK(index < ring->slots);
    return (uint8_t *)(ring->indexes + 1) + index * ring->entry_size;
}

uint32_t rvt_ring_pending(const struct rvt_ring *ring)
{
    return (ring->indexes->head + ring->slots - ring->indexes->tail) % ring->slots;
}

bool rvt_cq_push(struct rvt_ring *cq, const struct ib_uverbs_wc *completion)
{
    uint32_t head = cq->indexes->head, next = (head + 1) % cq->slots;

    if (next == cq->indexes->tail)
        return false;
    memcpy(entry(cq, head), completion, sizeof(*completion));
    cq->indexes->head = next;
    return true;
}

const struct rvt_receive *rvt_rq_take(struct rvt_ring *rq)
{
    uint32_t tail = rq->indexes->tail;

    if (tail == rq->indexes->head)
        return NULL;
    rq->indexes->tail = (tail + 1) % rq->slots;
    return entry(rq, tail);
}

struct rvt_sends rvt_sends(const struct command *command)
{
    const struct ib_uverbs_post_send *header = (void *)command->core_in.data;
    const struct ib_uverbs_send_wr *requests = (void *)(header + 1);

    CHECK(header->wqe_size, ==, sizeof(*requests));
    CHECK(command->core_in.length >= sizeof(*header) + header->wr_count * sizeof(*requests) +
                                         header->sge_count * sizeof(struct ibv_sge));
    return (struct rvt_sends){header->qp_handle, header->wr_count, requests,
                              (void *)(requests + header->wr_count)};
}

void rvt_answer_sends(struct command *command, uint32_t bad_wr)
{
    CHECK(command->core_out.length >= sizeof(struct ib_uverbs_post_send_resp));
    ((struct ib_uverbs_post_send_resp *)command->core_out.data)->bad_wr = bad_wr;
}

struct ibv_qp_init_attr rvt_qp_attributes(struct ibv_cq *cq, uint32_t depth)
{
    return (struct ibv_qp_init_attr){
        .send_cq = cq,
        .recv_cq = cq,
        .cap = {.max_send_wr = depth, .max_recv_wr = depth, .max_send_sge = 2, .max_recv_sge = 2},
        .qp_type = IBV_QPT_RC,
    };
}
