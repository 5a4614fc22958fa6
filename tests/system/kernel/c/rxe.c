/* Scenarios that need the real rdma_rxe. */
#include "kit.h"
#include "rig/tap.h"

static void forget_number(struct command *command, int error)
{
    if (command->number == WRITE(CREATE_AH) && !error)
        memset(command->driver_out.data, 0, sizeof(uint32_t));
}

static struct endpoint *open_on(const char *device, const char *name)
{
    chosen_device = device;
    struct endpoint *end =
        new_endpoint(.name = name, .type = IBV_QPT_UD, .send_ops = IBV_QP_EX_WITH_SEND);
    end->address.grh.sgid_index = 1;
    CHECK(ibv_query_gid(end->context, PORT, 1, &end->address.grh.dgid), ==, 0);
    bring_up(end);
    return end;
}

/*
 * From rxe1 to rxe2, as on a Linux before 5.16, which gives an address handle no number. Later ones
 * still take the whole address from a WQE that has none.
 */
SCENARIO(unnumbered_address)
{
    b = open_on("rxe2", "b");
    a = open_on("rxe1", "a");
    tap.after_command = forget_number;
    aim(a, b);
    for (int id = 1; id <= 2; id++) {
        post_receive(b, 100 + id, GRH_BYTES + 100);
        struct ibv_send_wr *wr = request(a, id, IBV_WR_SEND, 100);
        CHECK(id == 1 ? try_send(a, wr) : try_batch(a, wr), ==, 0);
        COMPLETES(a, id, IBV_WC_SUCCESS);
        CHECK(COMPLETES(b, 100 + id, IBV_WC_SUCCESS).src_qp, ==, a->qp->qp_num);
        CHECK(memcmp(b->buffer + GRH_BYTES, a->buffer, 100), ==, 0);
    }
}

/* The simulator checks all of a receive's buffers, and so can't show this. */
SCENARIO(huge_receive)
{
    chosen_device = "rxe0";
    open_pair();
    struct ibv_sge sges[] = {piece(b, 0, 4096), piece(b, 4096, UINT32_MAX - 4095)};
    CHECK(try_receive(b, &(struct ibv_recv_wr){101, NULL, sges, 2}), ==, 0);
    post_send(a, 1, IBV_WR_SEND, 100);
    CHECK(COMPLETES(b, 101, IBV_WC_SUCCESS).byte_len, ==, 100);
}
