/* Faults that librxe still has in release 65, and that only the kernel's side of a ring shows. */
#define SCENARIO_DEFAULTS .devices = "rxe"
#include "kit.h"
#include "rig/rxe_device.h"

static struct rvt_ring receives;
static int moves_to_error;

static void open_queues(void)
{
    add_qp(add_cq(open_rig()));
    receives = rvt_rq_adopt(0, 0);
    bring_up(a);
}

/* That is what has the kernel flush. */
static void count_moves_to_error(struct command *command, int error)
{
    const struct ib_uverbs_modify_qp *change = (void *)command->core_in.data;

    if (!error && (command->number & ~IB_USER_VERBS_CMD_FLAG_EXTENDED) == WRITE(MODIFY_QP))
        moves_to_error += change->qp_state == IBV_QPS_ERR;
}

SCENARIO(kernel_is_made_to_flush_a_late_receive, .c_fails = "moves_to_error")
{
    open_queues();
    move_to(a, IBV_QPS_ERR);
    tap.after_command = count_moves_to_error;
    post_receive(a, 7, 8);
    CHECK(moves_to_error, ==, 1);
}

SCENARIO(receive_of_4_gib_is_not_taken_for_an_empty_one, .c_fails = "INT32_MAX")
{
    open_queues();
    struct ibv_sge sges[] = {piece(a, 0, 1u << 31), piece(a, 0, 1u << 31)};
    CHECK(try_receive(a, &(struct ibv_recv_wr){7, NULL, sges, 2}), ==, 0);
    const struct rxe_recv_wqe *wqe = CHECK(rvt_ring_take(&receives));
    CHECK(wqe->dma.resid, ==, INT32_MAX);
}

static int refuse_doorbells(struct command *command)
{
    return command->number == WRITE(POST_SEND) ? ENOMEM : TAP_FORWARD;
}

SCENARIO(send_whose_doorbell_fails_is_flushed_and_not_left_to_go_later, .c_fails = "try_send")
{
    open_queues();
    tap = (struct tap_hooks){.before_command = refuse_doorbells,
                             .after_command = count_moves_to_error};
    CHECK(try_send(a, request(a, 1, IBV_WR_SEND, 8)), ==, 0);
    CHECK(moves_to_error, ==, 1);
    tap_command_error = EIO;
    CHECK(try_send(a, request(a, 2, IBV_WR_SEND, 8)) == EIO && a->bad_send == a->sends);
}

static void shrink_rings(struct command *command, int error)
{
    if (!error && command->driver_out.length >= sizeof(struct mminfo))
        ((struct mminfo *)command->driver_out.data)->size = 4096;
}

SCENARIO(ring_that_is_larger_than_its_mapping_is_refused, .c_fails = "EPROTO")
{
    open_rig();
    tap.after_command = shrink_rings;
    CHECK(ERRNO(ibv_create_cq(a->context, 1000, NULL, NULL, 0)), ==, EPROTO);
}

SCENARIO(index_outside_a_cq_is_an_error, .c_fails = "EIO")
{
    add_cq(open_rig());
    *rvt_cq_adopt(a->cq).head = 1 << 30;
    CHECK(ibv_poll_cq(a->cq, 1, &(struct ibv_wc){0}), ==, -EIO);
}
