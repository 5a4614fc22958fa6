/* Faults that libhfi1verbs and libipathverbs still have in release 65. */
#include "rvt_device.h"
#include "scenario.h"

#include <sys/mman.h>

enum { DEPTH = 64 };

static struct session session;
static struct ibv_cq *cq;
static struct ibv_srq *srq;
static struct ibv_qp *qp;
static struct ibv_sge sge;
static unsigned send_commands, sends;

static void open_queues(bool shared_receives)
{
    session = session_open();
    sge = (struct ibv_sge){(uintptr_t)session.buffer, 8, session.mr->lkey};
    cq = ibv_create_cq(session.context, 2 * DEPTH, NULL, NULL, 0);
    REQUIRE(cq);
    struct ibv_qp_init_attr attr = rvt_qp_attributes(cq, DEPTH);
    if (shared_receives) {
        srq = ibv_create_srq(session.pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1, 0}});
        REQUIRE(attr.srq = srq);
    }
    qp = ibv_create_qp(session.pd, &attr);
    REQUIRE(qp);
}

static int count_sends(struct command *command)
{
    send_commands++;
    sends += rvt_sends(command).count;
    return TAP_FORWARD;
}

/* A list of DEPTH sends, in pages of its own, for a QP in RTS. */
static struct ibv_send_wr *long_list(void)
{
    struct ibv_send_wr *list = mmap(NULL, DEPTH * sizeof(*list), PROT_READ | PROT_WRITE,
                                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    open_queues(false);
    make_ready(qp);
    for (unsigned i = 0; i < DEPTH; i++)
        list[i] = (struct ibv_send_wr){.next = i + 1 < DEPTH ? &list[i + 1] : NULL,
                                       .sg_list = &sge,
                                       .num_sge = 1,
                                       .opcode = IBV_WR_SEND};
    tap.before_command = count_sends;
    return list;
}

SCENARIO(list_of_64_is_one_system_call)
{
    struct ibv_send_wr *list = long_list(), *bad;

    REQUIRE_EQUAL(ibv_post_send(qp, list, &bad), 0);
    REQUIRE_EQUAL(sends, DEPTH);
    REQUIRE_EQUAL(send_commands, 1);
}

SCENARIO(list_may_be_read_only)
{
    struct ibv_send_wr *list = long_list(), *bad;

    REQUIRE(mprotect(list, DEPTH * sizeof(*list), PROT_READ) == 0);
    REQUIRE_EQUAL(ibv_post_send(qp, list, &bad), 0);
    REQUIRE_EQUAL(sends, DEPTH);
}

SCENARIO(send_with_a_wild_sge_count_is_refused)
{
    struct ibv_send_wr *list = long_list(), *bad;
    const int counts[] = {-1, 1 << 24};

    for (unsigned i = 0; i < LENGTH(counts); i++) {
        list[1].num_sge = counts[i];
        REQUIRE(ibv_post_send(qp, list, &bad) == EINVAL && bad == &list[1]);
    }
}

SCENARIO(list_for_a_qp_in_init_blames_its_first_request)
{
    struct ibv_send_wr *list = long_list(), *bad = NULL;

    tap.before_command = NULL;
    move_to(qp, IBV_QPS_RESET);
    move_to(qp, IBV_QPS_INIT);
    REQUIRE_EQUAL(ibv_post_send(qp, &list[DEPTH - 3], &bad), EINVAL);
    REQUIRE(bad == &list[DEPTH - 3]);
}

SCENARIO(receive_on_a_qp_with_an_srq_is_refused)
{
    struct ibv_recv_wr request = {0}, *bad = NULL;

    open_queues(true);
    make_ready(qp);
    REQUIRE(ibv_post_recv(qp, &request, &bad) == EINVAL && bad == &request);
}

SCENARIO(receive_in_the_error_state_is_flushed)
{
    struct ibv_recv_wr request = {7, NULL, &sge, 1}, *bad;
    struct ibv_wc wc;

    open_queues(false);
    make_ready(qp);
    move_to(qp, IBV_QPS_ERR);
    REQUIRE_EQUAL(ibv_post_recv(qp, &request, &bad), 0);
    REQUIRE_EQUAL(ibv_poll_cq(cq, 1, &wc), 1);
    REQUIRE(wc.wr_id == 7 && wc.status == IBV_WC_WR_FLUSH_ERR);
}

SCENARIO(receive_in_reset_is_refused)
{
    struct ibv_recv_wr request = {7, NULL, &sge, 1}, *bad = NULL;

    open_queues(false);
    REQUIRE(ibv_post_recv(qp, &request, &bad) == EINVAL && bad == &request);
}

static int refuse_mapping(uint64_t key, size_t length)
{
    (void)key, (void)length;
    return ENOMEM;
}

SCENARIO(cq_is_usable_after_a_failed_remap)
{
    struct ibv_wc wc;

    open_queues(false);
    tap.before_mmap = refuse_mapping;
    int error = ibv_resize_cq(cq, 4 * DEPTH);
    REQUIRE(error == ENOMEM || error == 0);
    REQUIRE(ibv_poll_cq(cq, 1, &wc) <= 0);
    tap.before_mmap = NULL;
    REQUIRE_EQUAL(ibv_poll_cq(cq, 1, &wc), 0);
    struct rvt_ring ring = rvt_cq_adopt(cq);
    REQUIRE(rvt_cq_push(&ring, &(struct ib_uverbs_wc){.wr_id = 5}));
    REQUIRE(ibv_poll_cq(cq, 1, &wc) == 1 && wc.wr_id == 5);
}

SCENARIO(srq_is_usable_after_a_failed_remap)
{
    struct ibv_srq_attr attr = {.max_wr = 4 * DEPTH};
    struct ibv_recv_wr request = {7, NULL, &sge, 1}, *bad;

    open_queues(true);
    tap.before_mmap = refuse_mapping;
    int error = ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR);
    REQUIRE(error == ENOMEM || error == 0);
    REQUIRE_EQUAL(ibv_post_srq_recv(srq, &request, &bad), ENOMEM);
    tap.before_mmap = NULL;
    REQUIRE_EQUAL(ibv_post_srq_recv(srq, &request, &bad), 0);
    struct rvt_ring ring = rvt_rq_adopt(attr.max_wr, 1);
    REQUIRE_EQUAL(rvt_rq_take(&ring)->wr_id, 7);
}

SCENARIO(invalidation_is_reported_with_its_own_flag)
{
    /* The kernel's number for IB_WC_WITH_INVALIDATE, which it puts in the ring as it is. */
    enum { KERNEL_WITH_INVALIDATE = 1 << 2 };
    struct ibv_wc wc;

    session = session_open();
    REQUIRE(cq = ibv_create_cq(session.context, DEPTH, NULL, NULL, 0));
    struct rvt_ring ring = rvt_cq_adopt(cq);
    REQUIRE(rvt_cq_push(
        &ring, &(struct ib_uverbs_wc){.opcode = IBV_WC_RECV, .wc_flags = KERNEL_WITH_INVALIDATE}));
    REQUIRE_EQUAL(ibv_poll_cq(cq, 1, &wc), 1);
    REQUIRE_EQUAL(wc.wc_flags, IBV_WC_WITH_INV);
}
