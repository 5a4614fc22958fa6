/* The device's limits, and what many objects cost. */
#include "endpoint.h"

static void limits(void)
{
    struct endpoint end = open_endpoint();
    struct ibv_device_attr device;
    CHECK(!ibv_query_device(end.context, &device));
    CHECK(!ibv_create_cq(end.context, device.max_cqe + 1, NULL, NULL, 0));
    CHECK(!ibv_create_cq(end.context, 1 << 30, NULL, NULL, 0));
    struct ibv_qp_init_attr deep = {
        .send_cq = end.cq, .recv_cq = end.cq, .qp_type = IBV_QPT_UD, .cap = {1 << 30, 1, 1, 1, 0}};
    CHECK(!ibv_create_qp(end.pd, &deep));
    CHECK(!ibv_reg_mr(end.pd, end.buffer, 1UL << 43, 0));

    struct ibv_qp *qp, *last = NULL;
    int count = 0;
    for (; (qp = try_qp(end.pd, end.cq, IBV_QPT_UD)); count++)
        last = qp;
    CHECK(errno == ENOMEM && count == device.max_qp && last);
    CHECK(!ibv_destroy_qp(last));
    bounce(&end, new_echo(end.pd, end.cq), 1);
}

/* Makes $COUNT QPs, CQs and regions, uses one of each, and holds them. */
static void many(void)
{
    struct endpoint end = open_endpoint();
    const char *count = getenv("COUNT");
    CHECK(count);
    for (int left = atoi(count); left; left--) {
        CHECK(end.cq = ibv_create_cq(end.context, 16, NULL, NULL, 0));
        CHECK(end.mr = ibv_reg_mr(end.pd, end.buffer, BUFFER_LEN, EVERY_RIGHT));
        new_qp(end.pd, end.cq, IBV_QPT_UD);
    }
    bounce(&end, new_echo(end.pd, end.cq), 1);
    announce("ready");
    pause();
}

/* Runs until its descriptors in the daemon would have piled up, if closing did not free them. */
static void channels(void)
{
    struct endpoint end = open_endpoint();
    for (int i = 0; i < 500; i++) {
        struct ibv_comp_channel *channel = ibv_create_comp_channel(end.context);
        CHECK(channel && !ibv_destroy_comp_channel(channel));
    }
    announce("ready");
    pause();
}

SCENARIOS(SCENARIO(limits), SCENARIO(many), SCENARIO(channels))
