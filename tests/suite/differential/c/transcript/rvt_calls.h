/*
 * The hfi1, qib or rxe objects of a random sequence. Ours has an extended API that rdmavt's C
 * providers lack: where it is there, some calls go through it, and must leave the same transcript.
 */
#pragma once

#include "rig/rxe_device.h"
#include "transcript.h"

enum { CQS = 3, QPS = 4, SRQS = 2, MAX_SGES = 5, MAX_INLINE = 100 };

extern struct rvt_cq_slot {
    struct ibv_cq *verbs;
    /* An iterator was asked for, and `extended` is NULL unless the provider has one. */
    bool may_iterate;
    struct ibv_cq_ex *extended;
    struct rvt_ring ring;
} rvt_cqs[CQS];

extern struct rvt_srq_slot {
    struct ibv_srq *verbs;
    struct rvt_ring ring;
    uint32_t max_sge;
} rvt_srqs[SRQS];

extern struct rvt_qp_slot {
    struct ibv_qp *verbs;
    /* Of its receives, and on rxe of its sends. */
    struct rvt_ring ring, sends;
    struct ibv_qp_cap cap;
    unsigned sent;
    /* NULL if it has no wr calls. */
    struct ibv_qp_ex *extended;
} rvt_qps[QPS];

/* The slot that is drawn, or NULL if it is free. */
#define SOME(slots)                                                                                \
    ({                                                                                             \
        __typeof__(&(slots)[0]) slot_ = &(slots)[BELOW(LENGTH(slots))];                            \
        slot_->verbs ? slot_ : NULL;                                                               \
    })

void take_receives(struct rvt_ring *ring, unsigned most);
/* A hook for the tap, which plays the kernel for POST_SEND. */
int accept_sends(struct command *command);

void rvt_post_send(void);
void rvt_post_recv(void);
void rvt_post_srq_recv(void);
void rvt_complete(void);
void rvt_poll_cq(void);

/* The same hook for rxe, where POST_SEND is a doorbell. */
int note_doorbell(struct command *command);

void rxe_toggle_window(void);
void rxe_bind_window(void);
void rxe_post_send(void);
void rxe_post_batch(void);
