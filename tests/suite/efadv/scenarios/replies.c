/* A kernel whose replies are damaged at random. FUZZ_SEED and FUZZ_ROUNDS change the run. */
#define SCENARIO_DEFAULTS .devices = "efa", .providers = "ferrule"
#include "rig/efa_loop.h"
#include "rig/rng.h"

static struct rng rng;

static void damage(struct command *command, int error)
{
    const struct bytes reply = command->driver_out;

    if (error || reply.length == 0 || rng_below(&rng, 3) != 0)
        return;
    const size_t at = rng_below(&rng, reply.length), field = at & ~(size_t)1;
    const unsigned how = rng_below(&rng, 4);
    if (how < 2)
        reply.data[at] ^= 1 << rng_below(&rng, 8);
    else
        memset(reply.data + field, how == 2 ? 0 : 0xff, 2);
}

/* Goes round both rings, which writes out of bounds if a damaged offset or size was believed. */
static void use(struct ibv_qp *qp, struct ibv_ah *ah)
{
    struct ibv_sge sge = {0};
    struct ibv_send_wr send = {.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED}, *bad_send;
    struct ibv_recv_wr receive = {.sg_list = &sge, .num_sge = 1}, *bad_receive;
    struct ibv_wc wcs[4];

    send.wr.ud.ah = ah;
    make_ready(qp);
    while (ibv_post_send(qp, &send, &bad_send) == 0)
        continue;
    while (ibv_post_recv(qp, &receive, &bad_receive) == 0)
        continue;
    /* A damaged key can make one object's ring another's, but no request has completed. */
    ibv_poll_cq(qp->send_cq, LENGTH(wcs), wcs);
}

/* Returns whether it got as far as a QP. */
static bool round_succeeds(struct ibv_device *device)
{
    struct endpoint end = {.context = ibv_open_device(device)};
    if (!end.context)
        return false;

    struct ibv_ah_attr address = own_address(end.context);
    end.pd = CHECK(ibv_alloc_pd(end.context));
    end.ah = CHECK(ibv_create_ah(end.pd, &address));
    errno = 0;
    struct ibv_cq *cq = ibv_create_cq(end.context, 16, NULL, NULL, 0);
    struct ibv_qp_init_attr_ex attr = efa_qp_attributes(&end, cq, 1 + rng_below(&rng, 300));
    struct ibv_qp *qp = cq ? try_qp(&attr) : NULL;
    const bool succeeded = qp;
    CHECK(succeeded || errno != 0);
    if (qp) {
        use(qp, end.ah);
        CHECK(ibv_destroy_qp(qp), ==, 0);
    }
    /* These are EBUSY if a failed create has left its kernel object behind. */
    if (cq)
        CHECK(ibv_destroy_cq(cq), ==, 0);
    CHECK(ibv_destroy_ah(end.ah), ==, 0);
    CHECK(ibv_dealloc_pd(end.pd), ==, 0);
    CHECK(ibv_close_device(end.context), ==, 0);
    return succeeded;
}

SCENARIO(damaged_kernel_replies_cause_errors_and_never_a_crash, .says = "rounds made a QP")
{
    const unsigned rounds = setting("FUZZ_ROUNDS", 100);
    unsigned successes = 0;

    open_rig();
    rng = (struct rng){setting("FUZZ_SEED", 1)};
    tap.after_command = damage;
    for (unsigned i = 0; i < rounds; i++)
        successes += round_succeeds(a->context->device);
    printf("%u of %u rounds made a QP\n", successes, rounds);
    CHECK(successes > 0 && successes < rounds);
}
