/* Faults that libhfi1verbs and libipathverbs still have in release 65. */
#define SCENARIO_DEFAULTS .devices = "hfi1 qib"
#include "kit.h"
#include "rig/rvt_device.h"

enum { DEPTH = 64 };

static unsigned sends;

static void open_queues(bool shared_receives)
{
    open_rig(.depth = DEPTH, .cqe = 2 * DEPTH);
    if (shared_receives)
        a->options.srq =
            CHECK(ibv_create_srq(a->pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1, 0}}));
    add_qp(add_cq(a));
}

static int count_sends(struct command *command)
{
    sends += rvt_sends(command).count;
    return TAP_FORWARD;
}

/* A list of DEPTH sends, for a QP in RTS. */
static struct ibv_send_wr *long_list(void)
{
    open_queues(false);
    bring_up(a);
    tap_commands = 0;
    tap.before_command = count_sends;
    return send_list(a, DEPTH, 0, IBV_WR_SEND, 8);
}

SCENARIO(list_of_64_is_one_system_call, .c_fails = "the value is 19 ")
{
    CHECK(try_send(a, long_list()), ==, 0);
    CHECK(sends, ==, DEPTH);
    CHECK(tap_commands, ==, 1);
}

SCENARIO(list_may_be_read_only, .c_fails = "SIGSEGV")
{
    struct ibv_send_wr *list = long_list();

    CHECK(mprotect(list, DEPTH * sizeof(*list), PROT_READ), ==, 0);
    CHECK(try_send(a, list), ==, 0);
    CHECK(sends, ==, DEPTH);
}

SCENARIO(send_with_a_wild_sge_count_is_refused, .c_fails = "SIGSEGV")
{
    struct ibv_send_wr *list = long_list();
    const int counts[] = {-1, 1 << 24};

    for (unsigned i = 0; i < LENGTH(counts); i++) {
        list[1].num_sge = counts[i];
        CHECK(try_send(a, list) == EINVAL && a->bad_send == &list[1]);
    }
}

SCENARIO(list_for_a_qp_in_init_blames_its_first_request, .c_fails = "bad_send")
{
    struct ibv_send_wr *list = long_list();

    tap.before_command = NULL;
    move_to(a, IBV_QPS_RESET);
    move_to(a, IBV_QPS_INIT);
    CHECK(try_send(a, &list[DEPTH - 3]), ==, EINVAL);
    CHECK(a->bad_send == &list[DEPTH - 3]);
}

SCENARIO(receive_on_a_qp_with_an_srq_is_refused, .c_fails = "SIGSEGV")
{
    struct ibv_recv_wr request = {0}, *bad = NULL;

    open_queues(true);
    bring_up(a);
    CHECK(ibv_post_recv(a->qp, &request, &bad) == EINVAL && bad == &request);
}

SCENARIO(receive_in_the_error_state_is_flushed, .c_fails = "ibv_poll_cq")
{
    struct ibv_wc wc;

    open_queues(false);
    bring_up(a);
    move_to(a, IBV_QPS_ERR);
    CHECK(try_receive(a, receive_list(a, 1, 7, 8)), ==, 0);
    CHECK(ibv_poll_cq(a->cq, 1, &wc), ==, 1);
    CHECK(wc.wr_id == 7 && wc.status == IBV_WC_WR_FLUSH_ERR);
}

SCENARIO(receive_in_reset_is_refused, .c_fails = "EINVAL")
{
    open_queues(false);
    CHECK(try_receive(a, receive_list(a, 1, 7, 8)) == EINVAL && a->bad_receive == a->receives);
}

SCENARIO(cq_is_usable_after_a_failed_remap, .devices = "hfi1 qib rxe", .c_fails = "SIGSEGV")
{
    struct ibv_wc wc;

    open_queues(false);
    tap_mappings_to_fail = UINT32_MAX;
    int error = ibv_resize_cq(a->cq, 4 * DEPTH);
    CHECK(error == ENOMEM || error == 0);
    CHECK(ibv_poll_cq(a->cq, 1, &wc) <= 0);
    tap_mappings_to_fail = 0;
    CHECK(ibv_poll_cq(a->cq, 1, &wc), ==, 0);
    struct rvt_ring ring = rvt_cq_adopt(a->cq);
    CHECK(rvt_cq_push(&ring, &(struct ib_uverbs_wc){.wr_id = 5}));
    CHECK(ibv_poll_cq(a->cq, 1, &wc) == 1 && wc.wr_id == 5);
}

SCENARIO(srq_is_usable_after_a_failed_remap, .devices = "hfi1 qib rxe", .c_fails = "SIGSEGV")
{
    struct ibv_srq_attr attr = {.max_wr = 4 * DEPTH};

    open_queues(true);
    tap_mappings_to_fail = UINT32_MAX;
    int error = ibv_modify_srq(a->qp->srq, &attr, IBV_SRQ_MAX_WR);
    CHECK(error == ENOMEM || error == 0);
    CHECK(try_receive(a, receive_list(a, 1, 7, 8)), ==, ENOMEM);
    tap_mappings_to_fail = 0;
    CHECK(try_receive(a, receive_list(a, 1, 7, 8)), ==, 0);
    struct rvt_ring ring = rvt_srq_adopt(attr.max_wr, 1);
    CHECK(rvt_rq_take(&ring)->wr_id, ==, 7);
}

SCENARIO(invalidation_is_reported_with_its_own_flag, .devices = "hfi1 qib rxe",
         .c_fails = "the value is 4 ")
{
    /* The kernel's number for IB_WC_WITH_INVALIDATE, which it puts in the ring as it is. */
    enum { KERNEL_WITH_INVALIDATE = 1 << 2 };
    struct ibv_wc wc;

    add_cq(open_rig());
    struct rvt_ring ring = rvt_cq_adopt(a->cq);
    CHECK(rvt_cq_push(
        &ring, &(struct ib_uverbs_wc){.opcode = IBV_WC_RECV, .wc_flags = KERNEL_WITH_INVALIDATE}));
    CHECK(ibv_poll_cq(a->cq, 1, &wc), ==, 1);
    CHECK(wc.wc_flags, ==, IBV_WC_WITH_INV);
}
