/* A completion that a RESET or a destroyed QP has left in the CQ ends no later request. */
#define SCENARIO_DEFAULTS .devices = "efa", .providers = "ferrule", .release = "newest"
#include "kit.h"

enum { LIST = 128, DEEPEST = 32768 };

static struct ibv_qp *qp_with_receives(const struct endpoint *end, uint32_t depth)
{
    struct ibv_qp_init_attr_ex attr = init_attr(OPTIONS(.pd = end->pd, .cq = end->cq));

    attr.cap.max_recv_wr = depth;
    return CHECK(try_qp(&attr));
}

/* `b` has a receive queue of this depth. */
static void open_with_depth(uint32_t depth)
{
    a = new_endpoint(.depth = LIST);
    b = add_cq(new_domain(.name = "b"));
    b->qp = qp_with_receives(b, depth);
    b->attr = loop_attr(b->qp);
    connect_both(a, b);
}

/* Leaves `count` receive completions in the CQ of `b`, which come before those of the sends. */
static void deliver(unsigned count)
{
    CHECK(try_receive(b, receive_list(b, count, 0x111, 8)), ==, 0);
    post(a, send_list(a, count, 0, IBV_WR_SEND, 8));
    for (unsigned i = 0; i < count; i++)
        CHECK(next_completion(a).status, ==, IBV_WC_SUCCESS);
}

static void reset(struct endpoint *end)
{
    move_to(end, IBV_QPS_RESET);
    bring_up(end);
}

static void replace_qp(struct endpoint *end, uint32_t receives)
{
    const uint32_t number = end->qp->qp_num;

    CHECK(ibv_destroy_qp(end->qp), ==, 0);
    end->qp = qp_with_receives(end, receives);
    CHECK(end->qp->qp_num, ==, number);
    bring_up(end);
}

/* Checks that the CQ has nothing but this many entries of destroyed QPs. */
static void check_only_stale(struct endpoint *end, unsigned count)
{
    struct ibv_wc wc;

    while (count--)
        CHECK(ibv_poll_cq(end->cq, 1, &wc), ==, -EINVAL);
    CHECK(stays_quiet(end));
}

static void check_next_message_arrives(uint64_t id)
{
    post_send(a, 1, IBV_WR_SEND, 8);
    COMPLETES(b, id, IBV_WC_SUCCESS);
}

SCENARIO(reset_of_the_deepest_queue_discards_its_last_completion)
{
    open_with_depth(DEEPEST);
    for (unsigned left = DEEPEST; left; left -= LIST) {
        deliver(LIST);
        for (unsigned i = left == LIST; i < LIST; i++)
            CHECK(next_completion(b).status, ==, IBV_WC_SUCCESS);
    }
    reset(b);
    post_receive(b, 777, 8);
    check_only_stale(b, 0);
    check_next_message_arrives(777);
}

/* After this many generations at this depth, 16-bit ids have come round. */
static void come_round(uint32_t depth, unsigned generations)
{
    open_with_depth(depth);
    for (unsigned i = 0; i < generations; i++) {
        deliver(1);
        replace_qp(b, depth);
    }
    post_receive(b, 0x222, 8);
    check_only_stale(b, generations);
    check_next_message_arrives(0x222);
}

SCENARIO_OF(third_successor_of_a_deep_qp_gets_no_old_completion, come_round(16384, 3))
SCENARIO_OF(sixty_third_successor_gets_no_old_completion, come_round(1024, 63))
SCENARIO_OF(successor_on_two_sub_cqs_gets_no_old_completion, come_round(16384, 3),
            .options = "--set sub_cqs=2")

static void export_rings(void)
{
    struct efadv_wq_attr sq, rq;

    CHECK(efadv_query_qp_wqs(a->qp, &sq, &rq, sizeof(sq)), ==, 0);
    CHECK(sq.caps & EFADV_WQ_CAPS_64_BIT_REQ_ID);
}

static void leave_a_send_completion(void)
{
    struct efadv_cq_attr ring;

    CHECK(try_receive(b, receive_list(b, 1, 0, 8)), ==, 0);
    post_send(a, 0xaaaa0000, IBV_WR_SEND, 8);
    CHECK(efadv_query_cq(a->cq, &ring, sizeof(ring)), ==, 0);
    /* The phase bit of the first entry. */
    EVENTUALLY(((volatile uint8_t *)ring.buffer)[3] & 1);
}

SCENARIO(reset_discards_a_completion_with_the_rings_exported, .options = "--set sub_cqs=1")
{
    open_pair();
    export_rings();
    leave_a_send_completion();
    reset(a);
    check_only_stale(a, 0);
}

SCENARIO(successor_with_exported_rings_gets_no_old_completion, .options = "--set sub_cqs=1")
{
    open_pair();
    leave_a_send_completion();
    replace_qp(a, 16);
    export_rings();
    check_only_stale(a, 1);
}
