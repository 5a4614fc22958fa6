/* A device that refuses, loses heart or goes away. */
#include "rc.h"

/* Whether a QP with a channel could be made and connected. Either way, all of it is destroyed. */
static bool try_connection(struct endpoint *end)
{
    struct ibv_cq *cq = ibv_create_cq(end->context, 4, NULL, end->channel, 0);
    if (!cq)
        return false;
    struct ibv_qp_init_attr_ex init = init_attr(OPTIONS(.pd = end->pd, .cq = cq));
    struct ibv_qp *qp = try_qp(&init);
    bool is_up = qp;
    if (qp) {
        struct ibv_qp_attr attr = loop_attr(qp);
        for (attr.qp_state = IBV_QPS_INIT; is_up && attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
            is_up = !ibv_modify_qp(qp, &attr, mask_for(qp, attr.qp_state));
        CHECK(ibv_destroy_qp(qp), ==, 0);
    }
    CHECK(ibv_destroy_cq(cq), ==, 0);
    return is_up;
}

static int mappings(void)
{
    int count = 0;

    for (struct mapping mapping = {0}; next_mapping(&mapping);)
        count += strstr(mapping.line, "memfd:") || strstr(mapping.line, "/dev/zero");
    return count;
}

/* The kernel would refuse to free a PD or a CQ that anything was left on. */
SCENARIO(rc_leaves_nothing_behind_whichever_command_fails, .kernel = "none")
{
    const char *const kinds[] = {"pd", "mr", "cq", "qp", "ah", "mmap"};
    char line[100];

    close_endpoint(new_loop(.channel = true));
    const int before = mappings();
    for (unsigned kind = 0; kind < LENGTH(kinds); kind++) {
        int failures = 0;
        for (bool has_failed = true; has_failed; failures += has_failed) {
            a = new_domain(.channel = true);
            a->channel = CHECK(ibv_create_comp_channel(a->context));
            snprintf(line, sizeof(line), "\"$FERRULE\" fault add fail %s after=%d >/dev/null",
                     kinds[kind], failures);
            CHECK(system(line), ==, 0);
            has_failed = !try_connection(a);
            CHECK(system("\"$FERRULE\" fault clear >/dev/null"), ==, 0);
            CHECK(try_connection(a));
            CHECK(!ibv_destroy_comp_channel(a->channel) && !ibv_dereg_mr(a->mr));
            CHECK(!ibv_dealloc_pd(a->pd) && !ibv_close_device(a->context));
        }
        /* On a device with no events, the layer needs no PD of its own. */
        CHECK(failures > 0 || kind == 0);
    }
    CHECK(mappings(), ==, before);
}

/* The test kills the simulator, which is how a device is removed. */
SCENARIO(orphaned, .manual = "yes")
{
    struct ibv_async_event event;
    struct ibv_wc wc[2];
    struct ibv_cq *cq;
    void *unused;

    a = new_loop(.channel = true);
    post_send(a, 1, IBV_WR_SEND, 8);
    post_send(a, 2, IBV_WR_SEND, 8);
    CHECK(ibv_req_notify_cq(a->cq, 0), ==, 0);
    puts("ready");
    CHECK(next_event(a->context).event_type, ==, IBV_EVENT_DEVICE_FATAL);
    CHECK(next_event(a->context).event_type, ==, IBV_EVENT_QP_FATAL);
    CHECK(ERRNO(!ibv_get_async_event(a->context, &event)), !=, 0);
    while (!ibv_get_cq_event(a->channel, &cq, &unused))
        ibv_ack_cq_events(cq, 1);
    CHECK(ibv_poll_cq(a->cq, 2, wc), ==, 2);
    CHECK(wc[0].status == IBV_WC_FATAL_ERR && wc[1].status == IBV_WC_WR_FLUSH_ERR);
    CHECK(!ibv_destroy_qp(a->qp) && !ibv_close_device(a->context));
}
