#include "rvt_device.h"

#include "rxe_device.h"

static struct rvt_ring adopt(void *start, uint32_t depth, uint32_t entry_size)
{
    _Atomic uint32_t *indexes = start;

    if (is_rxe(a->context))
        return rxe_ring_adopt(start);
    return (struct rvt_ring){indexes, indexes + 1, (void *)(indexes + 2), depth + 1, entry_size};
}

struct rvt_ring rvt_cq_adopt(const struct ibv_cq *cq)
{
    return adopt(tap_latest_mapping(), cq->cqe, sizeof(struct ib_uverbs_wc));
}

struct rvt_ring rvt_srq_adopt(uint32_t max_wr, uint32_t max_sge)
{
    return adopt(tap_latest_mapping(), max_wr,
                 sizeof(struct rvt_receive) + max_sge * sizeof(struct ibv_sge));
}

struct rvt_ring rvt_rq_adopt(uint32_t max_wr, uint32_t max_sge)
{
    const struct rxe_create_qp_resp *reply = (void *)tap_last.reply;

    return is_rxe(a->context) ? rxe_ring_adopt(tap_mapping(reply->rq_mi.offset))
                              : rvt_srq_adopt(max_wr, max_sge);
}

static void *entry(const struct rvt_ring *ring, uint32_t index)
{
    CHECK(index < ring->slots);
    return ring->entries + index * ring->entry_size;
}

uint32_t rvt_ring_pending(const struct rvt_ring *ring)
{
    return (*ring->head + ring->slots - *ring->tail) % ring->slots;
}

void *rvt_ring_take(struct rvt_ring *ring)
{
    uint32_t tail = *ring->tail;

    if (tail == *ring->head)
        return NULL;
    *ring->tail = (tail + 1) % ring->slots;
    return entry(ring, tail);
}

bool rvt_cq_push(struct rvt_ring *cq, const struct ib_uverbs_wc *completion)
{
    uint32_t head = *cq->head, next = (head + 1) % cq->slots;

    if (next == *cq->tail)
        return false;
    memcpy(entry(cq, head), completion, sizeof(*completion));
    *cq->head = next;
    return true;
}

static const struct rvt_receive *from_rxe(const struct rxe_recv_wqe *wqe)
{
    enum { MOST_SGES = 32 };
    static __thread uint64_t room[2 + 2 * MOST_SGES];
    struct rvt_receive *receive = (void *)room;
    uint64_t length = 0;

    CHECK(wqe->dma.num_sge, <=, MOST_SGES);
    receive->wr_id = wqe->wr_id;
    receive->sge_count = wqe->dma.num_sge;
    memcpy(receive->sges, wqe->dma.sge, receive->sge_count * sizeof(struct ibv_sge));
    for (unsigned i = 0; i < receive->sge_count; i++)
        length += receive->sges[i].length;
    rxe_check_fresh(&wqe->dma, length);
    return receive;
}

const struct rvt_receive *rvt_rq_take(struct rvt_ring *rq)
{
    void *taken = rvt_ring_take(rq);

    return taken && is_rxe(a->context) ? from_rxe(taken) : taken;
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
