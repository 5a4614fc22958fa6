/* Building an endpoint's requests, posting them, and waiting for what comes of them. */
#pragma once

#include "check.h"
#include "endpoint.h"

struct ibv_sge piece(const struct endpoint *end, size_t offset, uint32_t length);

/*
 * A list with rising ids, which a scenario may change before it posts it. It is valid until the
 * endpoint's next list of that kind. Each request has one SGE at the start of the buffer. Sends are
 * signalled, go to the start of the peer's buffer, and have 0xabcd0000 + id as their immediate.
 */
struct ibv_send_wr *send_list(struct endpoint *end, unsigned count, uint64_t first_id,
                              enum ibv_wr_opcode opcode, uint32_t length);
struct ibv_recv_wr *receive_list(struct endpoint *end, unsigned count, uint64_t first_id,
                                 uint32_t length);
/* A list of one. */
struct ibv_send_wr *request(struct endpoint *end, uint64_t id, enum ibv_wr_opcode opcode,
                            uint32_t length);

/* These return the errno: of ibv_post_send, of the ibv_wr_* calls, and of posting to QP or SRQ. */
int try_send(struct endpoint *end, struct ibv_send_wr *list);
int try_batch(struct endpoint *end, const struct ibv_send_wr *list);
int try_receive(struct endpoint *end, struct ibv_recv_wr *list);
/* Adds requests to a batch that ibv_wr_start has begun. */
void add_to_batch(struct endpoint *end, const struct ibv_send_wr *list);
/* Only the call that one request's opcode stands for. */
void add_operation(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr);

/* These must succeed. Sends go by the ibv_wr_* calls if the QP has them. */
void post(struct endpoint *end, struct ibv_send_wr *list);
void post_send(struct endpoint *end, uint64_t id, enum ibv_wr_opcode opcode, uint32_t length);
void post_receive(struct endpoint *end, uint64_t id, uint32_t length);

/* The iterator's current completion, with the optional fields that `wc_flags` names. */
struct ibv_wc read_completion(struct ibv_cq_ex *cq, uint64_t wc_flags);
/* As ibv_poll_cq, through the iterator. */
int poll_by_iterator(struct ibv_cq_ex *cq, uint64_t wc_flags, int wanted, struct ibv_wc *wc);

struct ibv_wc next_completion(struct endpoint *end);
/* The next completion has this id and status. Evaluates to it. */
#define COMPLETES(end, id, outcome)                                                                \
    ({                                                                                             \
        const struct ibv_wc wc_ = next_completion(end);                                            \
        CHECK(wc_.wr_id, ==, id);                                                                  \
        CHECK(wc_.status, ==, outcome);                                                            \
        wc_;                                                                                       \
    })
/* Whether the CQ stays empty for 50 ms. */
bool stays_quiet(struct endpoint *end);
/* Reads and acknowledges an event on the channel, and returns its CQ. */
struct ibv_cq *next_cq_event(struct ibv_comp_channel *channel);
/* Sends `word` from an endpoint that is connected to itself, and checks that it arrives. */
void bounce(struct endpoint *end, uint64_t word);
