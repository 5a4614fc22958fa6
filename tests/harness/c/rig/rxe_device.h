/*
 * What Soft-RoCE's rings add to rdmavt's: a header that describes each, and a ring of sends. The
 * layouts are the kernel's own, and share nothing with the code under test.
 */
#pragma once

#include "rvt_device.h"

#include <netinet/in.h>
#include <rdma/rdma_user_rxe.h>

bool is_rxe(const struct ibv_context *context);

struct rvt_ring rxe_ring_adopt(struct rxe_queue_buf *header);
/* The send ring of the QP that this thread has just made. */
struct rvt_ring rxe_sq_adopt(void);

/* The oldest send, or NULL. It is valid until the provider posts another. */
const struct rxe_send_wqe *rxe_sq_take(struct rvt_ring *sq);
/* Exits unless the kernel would start at the beginning of a payload of `length` bytes. */
void rxe_check_fresh(const struct rxe_dma_info *dma, uint64_t length);
/* Exits unless this POST_SEND is a doorbell for `qp`, and answers it. */
void rxe_answer_doorbell(struct command *command, const struct ibv_qp *qp);
