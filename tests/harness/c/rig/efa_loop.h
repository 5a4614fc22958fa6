/*
 * The endpoint `a` on an EFA, with the program playing the device for its CQ and QP. The tap edits
 * the kernel's replies to suit a scenario.
 */
#pragma once

#include "efa_device.h"
#include "kit.h"
#include "tap.h"

enum { DEPTH = 64, DESTINATION = 77 };

/* Zero leaves the simulator's value. */
extern struct efa_quirks {
    uint16_t max_tx_batch, min_sq_depth;
    /* Unless this is set, the device has no 64-bit ids. */
    bool wide_ids;
    bool no_ah_numbers;
    /* The number of every new QP. */
    uint32_t qpn;
    /* What QPs can do besides sending. */
    uint64_t more_ops;
} quirks;

extern struct efa_cq cq;
extern struct efa_qp qp;
/* What `qp` was asked for with. A scenario changes it to ask for another. */
extern struct ibv_qp_init_attr_ex qp_attr;

/* These take fields of struct efa_quirks. The second also opens the queues. */
#define open_efa(...) (apply_quirks((struct efa_quirks){__VA_ARGS__}), open_rig())
#define open_all(...) (open_efa(__VA_ARGS__), open_queues(NULL, 32))
void apply_quirks(struct efa_quirks chosen);
/* Makes `cq` and `qp`, under `parent` if it isn't NULL. */
void open_queues(struct ibv_pd *parent, uint32_t max_inline);
/* Makes `qp` from `qp_attr`. The second destroys the one that there was first. */
void new_qp(void);
void replace_qp(void);
struct efadv_device_attr efa_limits(void);

/* A list of sends of 8 bytes. */
struct ibv_send_wr *sends(unsigned count, uint64_t first_id);
/* These post one request, and return the completion that the device would write. */
struct efa_cqe posted_send(uint64_t wr_id);
struct efa_cqe posted_receive(uint64_t wr_id);
/* Posts sends until the queue is full, and returns how many it took. */
unsigned fill_send_queue(void);

void push(struct efa_cqe cqe);
/* Pushes a completion for each send that the device has been given. */
void complete_sends(void);
/* Pushes `cqe`, and polls it. */
struct ibv_wc completed(struct efa_cqe cqe);
/* Pushes `cqe`, which must yield no completion. */
void require_rejected(struct efa_cqe cqe);
int start_poll(void);
