/* An EFA with one CQ and one QP in RTS. The tap edits the kernel's replies to suit a scenario. */
#pragma once

#include "efa_device.h"
#include "scenario.h"
#include "tap.h"

enum { DEPTH = 64 };

/* Set these before opening. Zero leaves the simulator's value. */
extern struct efa_quirks {
    uint16_t max_tx_batch, min_sq_depth;
    /* Unless this is set, the device has no 64-bit ids. */
    bool wide_ids;
    bool no_ah_numbers;
    /* The number of every new QP. */
    uint32_t qpn;
} quirks;

extern struct session session;
extern struct efa_cq cq;
extern struct efa_qp qp;
/* Commands that have reached the kernel. */
extern unsigned commands;

void apply_quirks(void);
void open_efa(void);
/* Makes `cq` and `qp`, under `parent` if it isn't NULL. */
void open_queues(struct ibv_pd *parent, uint32_t max_inline);
/* Both of the above. */
void open_all(void);

struct ibv_qp_init_attr_ex qp_attributes(uint32_t depth);
struct efadv_device_attr efa_limits(void);

/* A list of `count` signalled sends with ids from `first_id`, valid until the next call. */
struct ibv_send_wr *send_list(unsigned count, uint64_t first_id);
int send_list_by_wr_calls(const struct ibv_send_wr *list);
/* These post one request on `qp` and return the completion that the device would write. */
struct efa_cqe posted_send(uint64_t wr_id);
struct efa_cqe posted_receive(uint64_t wr_id);

void push(struct efa_cqe cqe);
/* Pushes `cqe`, and polls it. */
struct ibv_wc completed(struct efa_cqe cqe);
/* Pushes `cqe`, which must yield no completion. */
void require_rejected(struct efa_cqe cqe);
/* Posts sends until the queue is full, and returns how many it took. */
unsigned fill_send_queue(void);
