/*
 * The adapter's side of an EFA's queues, played by the program. The layouts are stated here, from
 * the kernel's efa-abi.h and efa_io_defs.h, and share nothing with the code under test.
 */
#pragma once

#include "rig.h"

struct efa_context_reply {
    uint32_t comp_mask, udata_commands;
    uint16_t sub_cqs, inline_size;
    uint32_t llq_size;
    uint16_t max_tx_batch, min_sq_depth, wide_inline_size, reserved;
};

struct efa_device_reply {
    uint32_t comp_mask, max_sq_wr, max_rq_wr;
    uint16_t max_sq_sge, max_rq_sge;
    uint32_t max_rdma_size, capabilities;
};

enum { EFA_CAN_WIDE_IDS = 1 << 9 };

struct efa_cq_request {
    uint32_t comp_mask, entry_size;
    uint16_t sub_cqs;
    uint8_t flags, reserved[5];
};

struct efa_cq_reply {
    uint32_t has_doorbell, reserved;
    uint64_t ring_key, ring_size;
    uint16_t number, reserved2;
    uint32_t doorbell_offset;
    uint64_t doorbell_key;
};

enum { EFA_QP_WIDE_IDS = 1 << 1 };

struct efa_qp_request {
    uint32_t comp_mask, rq_ring_size, sq_ring_size, type;
    uint16_t flags;
    uint8_t service_level, reserved[5];
};

struct efa_qp_reply {
    uint32_t comp_mask, rq_doorbell_offset, sq_doorbell_offset, sq_offset;
    uint64_t rq_key, rq_size, rq_doorbell_key, sq_doorbell_key, sq_key;
    uint16_t send_sub_cq, recv_sub_cq;
    uint32_t reserved;
};

enum efa_operation { EFA_SEND, EFA_READ, EFA_WRITE };
enum { WQE_OPERATION = 0x0f, WQE_IMMEDIATE = 0x10, WQE_INLINE = 0x20, WQE_META = 0x80 };
enum { WQE_PHASE = 0x01, WQE_FIRST_LAST_SIGNALLED = 0x1c };

struct efa_buffer {
    uint32_t length, key;
    uint64_t address;
};

/* A 64-byte WQE ends after buffers[1]. For RDMA, buffers[0] is the remote side. */
struct efa_wqe {
    uint16_t id;
    uint8_t control1, control2;
    uint16_t destination, length;
    uint32_t immediate;
    uint16_t ah, hints;
    uint32_t qkey;
    uint16_t reserved[3], id_high[3];
    union {
        struct efa_buffer buffers[2];
        uint8_t data[96];
    };
};

#define DESCRIPTOR_FIRST (1u << 30)
#define DESCRIPTOR_LAST (1u << 31)

struct efa_descriptor {
    uint64_t address;
    uint16_t id, length;
    uint32_t key_and_flags;
};

enum {
    CQE_PHASE = 0x01,
    CQE_SEND = 0x02,
    CQE_RECV = 0x04,
    CQE_IMMEDIATE = 0x08,
    CQE_OPERATION_SHIFT = 4,
    CQE_UNSOLICITED = 0x80,
};

/* A 16-byte entry ends after `immediate`. */
struct efa_cqe {
    uint16_t id;
    uint8_t status, flags;
    uint16_t qpn;
    union {
        uint16_t id_high[3];
        struct {
            uint16_t length, ah, source_qpn;
        };
    };
    uint32_t immediate;
    union {
        uint16_t length_high;
        uint8_t source_gid[16];
    };
};

_Static_assert(sizeof(struct efa_wqe) == 128 && sizeof(struct efa_cqe) == 32, "wire sizes");

enum { EFA_MAX_SUB_CQS = 16 };

struct efa_cq {
    struct ibv_cq *verbs;
    /* NULL if it came from ibv_create_cq. */
    struct ibv_cq_ex *extended;
    uint8_t *ring;
    /* NULL if the device has none. */
    volatile uint32_t *doorbell;
    uint32_t entry_size, depth, sub_cqs;
    uint32_t produced[EFA_MAX_SUB_CQS];
};

struct efa_queue {
    uint8_t *ring;
    volatile uint32_t *doorbell;
    uint32_t entry_size, depth, sub_cq;
    uint32_t consumed;
};

struct efa_qp {
    struct ibv_qp *verbs;
    struct efa_queue sq, rq;
    /* Send ids are the caller's 64 bits, not the provider's 16. */
    bool wide_ids;
};

/*
 * These find the queues of the object that this thread has just created. `own_ring` is NULL unless
 * the program supplied the CQ's memory.
 */
struct efa_cq efa_cq_adopt(struct ibv_cq *cq, uint8_t *own_ring);
struct efa_qp efa_qp_adopt(struct ibv_qp *qp, const struct ibv_qp_cap *granted);

/* `parent` is a parent domain, or NULL. */
struct efa_cq efa_cq_create(const struct endpoint *rig, uint32_t depth, struct ibv_pd *parent);

/* An SRD QP with two SGEs for a send, one for a receive and 32 inline bytes. */
struct ibv_qp_init_attr_ex efa_qp_attributes(const struct endpoint *rig, struct ibv_cq *cq,
                                             uint32_t depth);
/* Creates the QP and takes it to RTS. */
struct efa_qp efa_qp_create(struct ibv_qp_init_attr_ex attr);

/* The next entry that the doorbell has announced, or NULL. */
static inline const void *efa_queue_take(struct efa_queue *queue)
{
    if ((uint16_t)__atomic_load_n(queue->doorbell, __ATOMIC_ACQUIRE) == (uint16_t)queue->consumed)
        return NULL;
    return queue->ring + (queue->consumed++ & (queue->depth - 1)) * queue->entry_size;
}

struct efa_cqe efa_send_completion(const struct efa_qp *qp, const struct efa_wqe *wqe);
struct efa_cqe efa_recv_completion(const struct efa_qp *qp, const struct efa_descriptor *first,
                                   uint16_t length);
/* Writes the entry, its phase last, and returns its place. */
struct efa_cqe *efa_cq_push(struct efa_cq *cq, uint32_t sub_cq, struct efa_cqe cqe);
