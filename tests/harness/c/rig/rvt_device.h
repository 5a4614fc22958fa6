/*
 * The kernel's side of rdmavt's rings, played by the program. The layouts are stated here, from
 * the kernel's rvt-abi.h, and share nothing with the code under test. The calls on completions and
 * receives serve Soft-RoCE too.
 */
#pragma once

#include "rig.h"
#include "tap.h"

/* One slot always stays empty. */
struct rvt_ring {
    _Atomic uint32_t *head, *tail;
    uint8_t *entries;
    uint32_t slots, entry_size;
};

struct rvt_receive {
    uint64_t wr_id;
    uint8_t sge_count, padding[7];
    struct ibv_sge sges[];
};

/* These find the ring that this thread has just mapped. */
struct rvt_ring rvt_cq_adopt(const struct ibv_cq *cq);
struct rvt_ring rvt_rq_adopt(uint32_t max_wr, uint32_t max_sge);
struct rvt_ring rvt_srq_adopt(uint32_t max_wr, uint32_t max_sge);

uint32_t rvt_ring_pending(const struct rvt_ring *ring);
/* The oldest entry, or NULL. */
void *rvt_ring_take(struct rvt_ring *ring);
/* Returns false if the CQ is full. */
bool rvt_cq_push(struct rvt_ring *cq, const struct ib_uverbs_wc *completion);
/* The oldest receive, or NULL. It is valid until this thread takes another or posts one. */
const struct rvt_receive *rvt_rq_take(struct rvt_ring *rq);

/* The parts of a POST_SEND command. */
struct rvt_sends {
    uint32_t qp_handle, count;
    const struct ib_uverbs_send_wr *requests;
    const struct ibv_sge *sges;
};

/* Exits if the command's counts and length disagree. */
struct rvt_sends rvt_sends(const struct command *command);
/* Answers a POST_SEND as the kernel does; `bad_wr` counts from 1, and is 0 on success. */
void rvt_answer_sends(struct command *command, uint32_t bad_wr);

/* An RC QP with two SGEs each way. */
struct ibv_qp_init_attr rvt_qp_attributes(struct ibv_cq *cq, uint32_t depth);
