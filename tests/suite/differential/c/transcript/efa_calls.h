/* The EFA objects of a random sequence, shared by its control-path and data-path calls. */
#pragma once

#include "rig/efa_device.h"
#include "transcript.h"

enum { CQS = 3, QPS = 4, MAX_IN_FLIGHT = 256 };

struct cq_slot {
    struct efa_cq device;
    uint64_t wc_flags, efa_wc_flags;
    /* Entries written since a poll last found the CQ empty. */
    unsigned unread;
};

struct qp_slot {
    struct efa_qp device;
    struct cq_slot *send_cq, *recv_cq;
    struct ibv_qp_cap cap;
    uint64_t operations;
    bool hints, unsolicited;
    /* What the device has taken and not yet completed. */
    struct efa_cqe in_flight[MAX_IN_FLIGHT];
    unsigned in_flight_count;
};

extern struct cq_slot cqs[CQS];
extern struct qp_slot qps[QPS];

/* These return NULL if the slot that they draw is free. */
struct cq_slot *some_cq(void);
struct qp_slot *some_qp(void);

void drain(struct cq_slot *cq);
/* Completes and polls everything that `qp` has posted. */
void settle(struct qp_slot *qp);

void efa_post_send(void);
void post_by_wr_calls(void);
void post_recv(void);
void complete(void);
void poll_cq(void);
void iterate(void);
void arm(void);
void deliver_event(void);

void query_efa_device(void);
void query_depths(void);
void query_address(void);
void query_region(void);
void query_queues(void);
void use_counter(void);
