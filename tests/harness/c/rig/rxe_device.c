#include "rxe_device.h"

bool is_rxe(const struct ibv_context *context)
{
    const char *name = context->device->name;

    /* The benchmark asks inside its measured region, where it must call no library. */
    return name[0] == 'r' && name[1] == 'x' && name[2] == 'e';
}

struct rvt_ring rxe_ring_adopt(struct rxe_queue_buf *header)
{
    return (struct rvt_ring){(_Atomic uint32_t *)&header->producer_index,
                             (_Atomic uint32_t *)&header->consumer_index, header->data,
                             header->index_mask + 1, 1u << header->log2_elem_size};
}

struct rvt_ring rxe_sq_adopt(void)
{
    return rxe_ring_adopt(tap_mapping(((struct rxe_create_qp_resp *)tap_last.reply)->sq_mi.offset));
}

void rxe_check_fresh(const struct rxe_dma_info *dma, uint64_t length)
{
    CHECK(dma->length == length && dma->resid == length && !dma->cur_sge && !dma->sge_offset);
}

const struct rxe_send_wqe *rxe_sq_take(struct rvt_ring *sq)
{
    const struct rxe_send_wqe *wqe = rvt_ring_take(sq);

    CHECK(!wqe || wqe->state == 0);
    return wqe;
}

void rxe_answer_doorbell(struct command *command, const struct ibv_qp *qp)
{
    const struct ib_uverbs_post_send *header = (void *)command->core_in.data;

    CHECK(header->qp_handle == qp->handle && !header->wr_count && !header->sge_count);
    CHECK(header->wqe_size, >=, sizeof(struct ib_uverbs_send_wr));
    rvt_answer_sends(command, 0);
}
