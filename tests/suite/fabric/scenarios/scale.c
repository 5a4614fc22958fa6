/* The device's limits, and what many objects cost. */
#include "echo.h"

SCENARIO(limits, .manual = "yes")
{
    open_end();
    struct ibv_device_attr device;
    CHECK(!ibv_query_device(a->context, &device));
    CHECK(!ibv_create_cq(a->context, device.max_cqe + 1, NULL, NULL, 0));
    CHECK(!ibv_create_cq(a->context, 1 << 30, NULL, NULL, 0));
    struct ibv_qp_init_attr deep = {
        .send_cq = a->cq, .recv_cq = a->cq, .qp_type = IBV_QPT_UD, .cap = {1 << 30, 1, 1, 1, 0}};
    CHECK(!ibv_create_qp(a->pd, &deep));
    CHECK(!ibv_reg_mr(a->pd, a->buffer, 1UL << 43, 0));

    struct ibv_qp_init_attr_ex attr =
        init_attr(OPTIONS(.pd = a->pd, .cq = a->cq, .send_sges = 1, .recv_sges = 1));
    struct ibv_qp *qp, *last = NULL;
    int count = 0;
    for (; (qp = try_qp(&attr)); count++)
        last = qp;
    CHECK(errno == ENOMEM && count == device.max_qp && last);
    CHECK(!ibv_destroy_qp(last));
    bounce(echo(a), 1);
}

/* Makes $COUNT QPs, CQs and regions, uses one of each, and holds them. */
SCENARIO(many, .manual = "yes")
{
    open_end(.cqe = 16, .send_sges = 1, .recv_sges = 1);
    for (int left = CHECK(setting("COUNT", 0)); left; left--) {
        a->mr = CHECK(ibv_reg_mr(a->pd, a->buffer, PAGE, EVERY_RIGHT));
        add_qp(add_cq(a));
    }
    bounce(echo(a), 1);
    puts("ready");
    pause();
}

/* Runs until its descriptors in the daemon would have piled up, if closing did not free them. */
SCENARIO(channels, .manual = "yes")
{
    open_end();
    for (int i = 0; i < 500; i++)
        CHECK(!ibv_destroy_comp_channel(CHECK(ibv_create_comp_channel(a->context))));
    puts("ready");
    pause();
}
