#include "kit.h"

struct ibv_sge piece(const struct endpoint *end, size_t offset, uint32_t length)
{
    return (struct ibv_sge){(uintptr_t)end->buffer + offset, length, end->mr->lkey};
}

static bool takes_addresses(const struct ibv_qp *qp)
{
    return qp->qp_type == IBV_QPT_UD || qp->qp_type == SRD;
}

/* An RDMA request on SRD has two destinations, and ibv_send_wr has room only for the region. */
static bool names_a_qp(const struct endpoint *end, enum ibv_wr_opcode opcode)
{
    const bool sends = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
    return end->qp->qp_type == IBV_QPT_UD || (end->qp->qp_type == SRD && sends);
}

struct ibv_send_wr *send_list(struct endpoint *end, unsigned count, uint64_t first_id,
                              enum ibv_wr_opcode opcode, uint32_t length)
{
    CHECK(count, <=, MAX_LIST);
    for (unsigned i = 0; i < count; i++) {
        struct ibv_send_wr *wr = &end->sends[i];
        end->sges[i] = piece(end, 0, length);
        *wr = (struct ibv_send_wr){.wr_id = first_id + i,
                                   .next = i + 1 < count ? wr + 1 : NULL,
                                   .sg_list = &end->sges[i],
                                   .num_sge = 1,
                                   .opcode = opcode,
                                   .send_flags = IBV_SEND_SIGNALED,
                                   .imm_data = htonl(0xabcd0000 + first_id + i)};
        if (names_a_qp(end, opcode)) {
            wr->wr.ud = (__typeof__(wr->wr.ud)){end->ah, end->attr.dest_qp_num, QKEY};
        } else if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
            wr->wr.atomic.remote_addr = (uintptr_t)end->peer->buffer;
            wr->wr.atomic.rkey = end->peer->mr->rkey;
        } else {
            wr->wr.rdma.remote_addr = (uintptr_t)end->peer->buffer;
            wr->wr.rdma.rkey = end->peer->mr->rkey;
        }
    }
    return end->sends;
}

struct ibv_recv_wr *receive_list(struct endpoint *end, unsigned count, uint64_t first_id,
                                 uint32_t length)
{
    CHECK(count, <=, MAX_LIST);
    for (unsigned i = 0; i < count; i++) {
        struct ibv_recv_wr *wr = &end->receives[i];
        struct ibv_sge *sge = &end->sges[MAX_LIST + i];
        *sge = piece(end, 0, length);
        *wr = (struct ibv_recv_wr){first_id + i, i + 1 < count ? wr + 1 : NULL, sge, 1};
    }
    return end->receives;
}

struct ibv_send_wr *request(struct endpoint *end, uint64_t id, enum ibv_wr_opcode opcode,
                            uint32_t length)
{
    return send_list(end, 1, id, opcode, length);
}

int try_send(struct endpoint *end, struct ibv_send_wr *list)
{
    end->bad_send = NULL;
    return ibv_post_send(end->qp, list, &end->bad_send);
}

int try_receive(struct endpoint *end, struct ibv_recv_wr *list)
{
    end->bad_receive = NULL;
    return end->qp->srq ? ibv_post_srq_recv(end->qp->srq, list, &end->bad_receive)
                        : ibv_post_recv(end->qp, list, &end->bad_receive);
}

void add_operation(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr)
{
    const uint32_t key = wr->wr.rdma.rkey;
    const uint64_t address = wr->wr.rdma.remote_addr, operand = wr->wr.atomic.compare_add;

    if (wr->opcode == IBV_WR_RDMA_WRITE)
        ibv_wr_rdma_write(qp, key, address);
    else if (wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
        ibv_wr_rdma_write_imm(qp, key, address, wr->imm_data);
    else if (wr->opcode == IBV_WR_RDMA_READ)
        ibv_wr_rdma_read(qp, key, address);
    else if (wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
        ibv_wr_atomic_cmp_swp(qp, wr->wr.atomic.rkey, address, operand, wr->wr.atomic.swap);
    else if (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        ibv_wr_atomic_fetch_add(qp, wr->wr.atomic.rkey, address, operand);
    else if (wr->opcode == IBV_WR_SEND_WITH_IMM)
        ibv_wr_send_imm(qp, wr->imm_data);
    else if (wr->opcode == IBV_WR_SEND_WITH_INV)
        ibv_wr_send_inv(qp, wr->invalidate_rkey);
    else if (wr->opcode == IBV_WR_LOCAL_INV)
        ibv_wr_local_inv(qp, wr->invalidate_rkey);
    else if (wr->opcode == IBV_WR_BIND_MW)
        ibv_wr_bind_mw(qp, wr->bind_mw.mw, wr->bind_mw.rkey, &wr->bind_mw.bind_info);
    else
        ibv_wr_send(qp);
}

void add_to_batch(struct endpoint *end, const struct ibv_send_wr *wr)
{
    for (struct ibv_qp_ex *qp = end->qp_ex; wr; wr = wr->next) {
        const struct ibv_sge *sge = wr->sg_list;
        qp->wr_id = wr->wr_id;
        qp->wr_flags = wr->send_flags & ~IBV_SEND_INLINE;
        add_operation(qp, wr);
        /* One SGE can be set in two ways, which take turns. */
        if (wr->num_sge == 1 && wr->send_flags & IBV_SEND_INLINE)
            ibv_wr_set_inline_data(qp, (void *)(uintptr_t)sge->addr, sge->length);
        else if (wr->num_sge == 1 && wr->wr_id % 2)
            ibv_wr_set_sge(qp, sge->lkey, sge->addr, sge->length);
        else
            ibv_wr_set_sge_list(qp, wr->num_sge, sge);
        if (names_a_qp(end, wr->opcode))
            ibv_wr_set_ud_addr(qp, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
        else if (takes_addresses(end->qp))
            ibv_wr_set_ud_addr(qp, end->ah, end->attr.dest_qp_num, QKEY);
    }
}

int try_batch(struct endpoint *end, const struct ibv_send_wr *list)
{
    ibv_wr_start(end->qp_ex);
    add_to_batch(end, list);
    return ibv_wr_complete(end->qp_ex);
}

void post(struct endpoint *end, struct ibv_send_wr *list)
{
    CHECK(end->qp_ex ? try_batch(end, list) : try_send(end, list), ==, 0);
}

void post_send(struct endpoint *end, uint64_t id, enum ibv_wr_opcode opcode, uint32_t length)
{
    post(end, request(end, id, opcode, length));
}

void post_receive(struct endpoint *end, uint64_t id, uint32_t length)
{
    CHECK(try_receive(end, receive_list(end, 1, id, length)), ==, 0);
}

struct ibv_wc read_completion(struct ibv_cq_ex *cq, uint64_t wc_flags)
{
#define OPTIONAL(field, flag)                                                                      \
    .field = wc_flags & IBV_WC_EX_WITH_##flag ? ibv_wc_read_##field(cq) : 0
    return (struct ibv_wc){
        .wr_id = cq->wr_id,
        .status = cq->status,
        .opcode = ibv_wc_read_opcode(cq),
        .vendor_err = ibv_wc_read_vendor_err(cq),
        .wc_flags = ibv_wc_read_wc_flags(cq),
        OPTIONAL(byte_len, BYTE_LEN),
        OPTIONAL(imm_data, IMM),
        OPTIONAL(qp_num, QP_NUM),
        OPTIONAL(src_qp, SRC_QP),
        OPTIONAL(slid, SLID),
        OPTIONAL(sl, SL),
        OPTIONAL(dlid_path_bits, DLID_PATH_BITS),
    };
}

int poll_by_iterator(struct ibv_cq_ex *cq, uint64_t wc_flags, int wanted, struct ibv_wc *wc)
{
    int polled = 0, error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0});

    if (error)
        return error == ENOENT ? 0 : -error;
    do
        wc[polled++] = read_completion(cq, wc_flags);
    while (polled < wanted && ibv_next_poll(cq) == 0);
    ibv_end_poll(cq);
    return polled;
}

struct ibv_wc next_completion(struct endpoint *end)
{
    struct ibv_wc wc;
    int polled = 0;

    CHECK(EVENTUALLY(polled = ibv_poll_cq(end->cq, 1, &wc)));
    CHECK(polled, ==, 1);
    return wc;
}

bool stays_quiet(struct endpoint *end)
{
    usleep(50000);
    return ibv_poll_cq(end->cq, 1, &(struct ibv_wc){0}) == 0;
}

struct ibv_cq *next_cq_event(struct ibv_comp_channel *channel)
{
    struct ibv_cq *cq;
    void *cq_context;

    CHECK(ibv_get_cq_event(channel, &cq, &cq_context), ==, 0);
    ibv_ack_cq_events(cq, 1);
    return cq;
}

void bounce(struct endpoint *end, uint64_t word)
{
    enum { ARRIVAL = 1024 };
    struct ibv_recv_wr *receive = receive_list(end, 1, word, GRH_BYTES + sizeof(word));
    const size_t header = end->qp->qp_type == IBV_QPT_UD ? GRH_BYTES : 0;

    receive->sg_list->addr += ARRIVAL;
    memcpy(end->buffer, &word, sizeof(word));
    CHECK(try_receive(end, receive), ==, 0);
    post_send(end, word, IBV_WR_SEND, sizeof(word));
    COMPLETES(end, word, IBV_WC_SUCCESS);
    COMPLETES(end, word, IBV_WC_SUCCESS);
    CHECK(memcmp(end->buffer + ARRIVAL + header, &word, sizeof(word)), ==, 0);
}
