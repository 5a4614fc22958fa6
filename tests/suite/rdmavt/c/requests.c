/* Building and posting requests. */
#include <arpa/inet.h>
#include <inttypes.h>

#include "scenario.h"

struct ibv_sge piece(const struct end *end, int offset, uint32_t length)
{
    return (struct ibv_sge){(uintptr_t)end->buffer + offset, length, end->mr->lkey};
}

static bool is_atomic(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

/* A signalled request from the start of one buffer to the start of the other. */
void prepare(struct request *request, uint64_t id, enum ibv_wr_opcode opcode,
             const struct end *from, const struct end *to, uint32_t length)
{
    static struct ibv_ah *own_port;
    struct ibv_send_wr *wr = &request->wr;

    request->sge = piece(from, 0, length);
    *wr = (struct ibv_send_wr){.wr_id = id,
                               .sg_list = &request->sge,
                               .num_sge = 1,
                               .opcode = opcode,
                               .send_flags = IBV_SEND_SIGNALED,
                               .imm_data = htonl(0xabcd0000 + id)};
    if (from->qp->qp_type == IBV_QPT_UD) {
        if (!own_port)
            own_port = new_ah((struct ibv_ah_attr){.dlid = lid});
        wr->wr.ud.ah = own_port;
        wr->wr.ud.remote_qpn = to->qp->qp_num;
        wr->wr.ud.remote_qkey = QKEY;
    } else if (is_atomic(opcode)) {
        wr->wr.atomic.remote_addr = (uintptr_t)to->buffer;
        wr->wr.atomic.rkey = to->mr->rkey;
    } else {
        wr->wr.rdma.remote_addr = (uintptr_t)to->buffer;
        wr->wr.rdma.rkey = to->mr->rkey;
    }
}

/* Linked requests of 8 bytes, with ids from 1. */
void prepare_list(struct request *requests, int count, enum ibv_wr_opcode opcode,
                  const struct end *from, const struct end *to)
{
    for (int i = 0; i < count; i++) {
        prepare(&requests[i], i + 1, opcode, from, to, 8);
        requests[i].wr.next = i + 1 < count ? &requests[i + 1].wr : NULL;
    }
}

static void show_refusal(const char *call, const struct end *end, const uint64_t *bad_id, int error)
{
    char what[80];

    if (bad_id)
        snprintf(what, sizeof(what), "%s: %s stops at id %" PRIu64, end->name, call, *bad_id);
    else
        snprintf(what, sizeof(what), "%s: %s names no request", end->name, call);
    show_result(what, error);
}

void post(const struct end *end, struct request *first)
{
    struct ibv_send_wr *bad = NULL;
    int error = ibv_post_send(end->qp, &first->wr, &bad);

    if (error)
        show_refusal("post_send", end, bad ? &bad->wr_id : NULL, error);
}

void issue(uint64_t id, enum ibv_wr_opcode opcode, const struct end *from, const struct end *to,
           uint32_t length)
{
    struct request request;

    prepare(&request, id, opcode, from, to, length);
    post(from, &request);
}

/* Posts to the end's SRQ if it has one. */
void receive_into(const struct end *end, uint64_t id, struct ibv_sge *sges, int count)
{
    struct ibv_recv_wr wr = {.wr_id = id, .sg_list = sges, .num_sge = count}, *bad = NULL;
    struct ibv_srq *srq = end->qp->srq;
    int error = srq ? ibv_post_srq_recv(srq, &wr, &bad) : ibv_post_recv(end->qp, &wr, &bad);

    if (error)
        show_refusal("post_recv", end, bad ? &bad->wr_id : NULL, error);
}

void receive(const struct end *end, uint64_t id, uint32_t length)
{
    struct ibv_sge sge = piece(end, 0, length);

    receive_into(end, id, &sge, 1);
}

void receive_many(const struct end *end, uint64_t first_id, int count)
{
    for (int i = 0; i < count; i++)
        receive(end, first_id + i, BUFFER_BYTES);
}
