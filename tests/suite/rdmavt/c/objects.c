/* Creating, modifying, querying and destroying. */
#include "report.h"

SCENARIO(device_and_port)
{
    struct ibv_device_attr d;
    struct ibv_port_attr p;
    union ibv_gid gid;
    __be16 pkey;

    CHECK(ibv_query_device(context, &d), ==, 0);
    printf("firmware %s, vendor %#x, part %#x, flags %#x, atomics %d, ports %d\n", d.fw_ver,
           d.vendor_id, d.vendor_part_id, d.device_cap_flags, d.atomic_cap != IBV_ATOMIC_NONE,
           d.phys_port_cnt);
    printf("qp %d, qp_wr %d, sge %d, sge_rd %d, rd_atom %d, init_rd_atom %d, res_rd_atom %d\n",
           d.max_qp, d.max_qp_wr, d.max_sge, d.max_sge_rd, d.max_qp_rd_atom, d.max_qp_init_rd_atom,
           d.max_res_rd_atom);
    printf("cq %d, cqe %d, mr %d of %#" PRIx64 ", mw %d, pd %d, ah %d, pkeys %d\n", d.max_cq,
           d.max_cqe, d.max_mr, d.max_mr_size, d.max_mw, d.max_pd, d.max_ah, d.max_pkeys);
    printf("srq %d, srq_wr %d, srq_sge %d, groups %d of %d, vectors %d\n", d.max_srq, d.max_srq_wr,
           d.max_srq_sge, d.max_mcast_grp, d.max_mcast_qp_attach, context->num_comp_vectors);
    CHECK(ibv_query_port(context, PORT, &p), ==, 0);
    printf("state %d, physical %d, mtu %d of %d, message %#x, link %d, width %d, speed %d\n",
           p.state, p.phys_state, p.active_mtu, p.max_mtu, p.max_msg_sz, p.link_layer,
           p.active_width, p.active_speed);
    CHECK(ibv_query_pkey(context, PORT, 0, &pkey), ==, 0);
    printf("gids %d, pkeys %d, first pkey %#x, lanes %d, lmc %d, flags %#x\n", p.gid_tbl_len,
           p.pkey_tbl_len, pkey, p.max_vl_num, p.lmc, p.port_cap_flags);
    show_result("query port 0", ibv_query_port(context, 0, &p));
    show_result("query port 2", ibv_query_port(context, 2, &p));
    show_result("query GID 9", ibv_query_gid(context, PORT, 9, &gid));
}

static void show_qp(const char *what, struct ibv_cq *cq, enum ibv_qp_type type,
                    struct ibv_qp_cap cap)
{
    struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .cap = cap, .qp_type = type};
    const struct ibv_qp *qp = ibv_create_qp(pd, &init);

    show_created(what, qp);
    if (qp)
        printf("granted %u and %u requests, %u and %u SGEs, %u inline\n", init.cap.max_send_wr,
               init.cap.max_recv_wr, init.cap.max_send_sge, init.cap.max_recv_sge,
               init.cap.max_inline_data);
}

SCENARIO(create_qp)
{
    struct ibv_cq *cq = CHECK(ibv_create_cq(context, 1, NULL, NULL, 0));

    show_qp("odd sizes", cq, IBV_QPT_RC, (struct ibv_qp_cap){5, 7, 2, 3, 64});
    show_qp("no receives", cq, IBV_QPT_UD, (struct ibv_qp_cap){1, 0, 0, 0, 0});
    show_qp("nothing", cq, IBV_QPT_RC, (struct ibv_qp_cap){0});
    show_qp("too many sends", cq, IBV_QPT_RC, (struct ibv_qp_cap){0x4000, 1, 1, 1, 0});
    show_qp("too many receives", cq, IBV_QPT_RC, (struct ibv_qp_cap){1, 0x4000, 1, 1, 0});
    show_qp("too many send SGEs", cq, IBV_QPT_RC, (struct ibv_qp_cap){1, 1, 97, 1, 0});
    show_qp("too many receive SGEs", cq, IBV_QPT_RC, (struct ibv_qp_cap){1, 1, 1, 97, 0});
    show_qp("a driver's type", cq, IBV_QPT_DRIVER, (struct ibv_qp_cap){1, 1, 1, 1, 0});
    show_result("destroy_cq under a QP", ibv_destroy_cq(cq));
    show_result("dealloc_pd under a QP", ibv_dealloc_pd(pd));
}

static void try_srq(const char *what, uint32_t max_wr, uint32_t max_sge)
{
    struct ibv_srq_init_attr init = {.attr = {.max_wr = max_wr, .max_sge = max_sge}};

    show_created(what, ibv_create_srq(pd, &init));
}

SCENARIO(create_queues)
{
    show_created("CQ of 0", ibv_create_cq(context, 0, NULL, NULL, 0));
    show_created("CQ of -1", ibv_create_cq(context, -1, NULL, NULL, 0));
    show_created("CQ past the limit", ibv_create_cq(context, 0x300000, NULL, NULL, 0));
    show_created("CQ on vector 1000", ibv_create_cq(context, 1, NULL, NULL, 1000));
    printf("cqe %d\n", CHECK(ibv_create_cq(context, 7, NULL, NULL, 0))->cqe);
    try_srq("SRQ of 0", 0, 1);
    try_srq("SRQ with no SGEs", 1, 0);
    try_srq("SRQ past the limit", 0x20000, 1);
    try_srq("SRQ with too many SGEs", 1, 129);
}

SCENARIO(create_regions)
{
    static char bytes[64];

    show_created("empty", ibv_reg_mr(pd, bytes, 0, 0));
    show_created("unmapped", ibv_reg_mr(pd, NULL, 8, 0));
    show_created("wrapping", ibv_reg_mr(pd, bytes, SIZE_MAX, 0));
    show_created("remote write alone", ibv_reg_mr(pd, bytes, 8, IBV_ACCESS_REMOTE_WRITE));
    show_created("on demand", ibv_reg_mr(pd, bytes, 8, IBV_ACCESS_ON_DEMAND));
    show_created("relaxed ordering", ibv_reg_mr(pd, bytes, 8, IBV_ACCESS_RELAXED_ORDERING));
    show_created("a window", ibv_alloc_mw(pd, IBV_MW_TYPE_1));
}

static void try_step(const char *what, enum ibv_qp_state state, struct ibv_qp_attr attr,
                     int toggled)
{
    attr.qp_state = state;
    show_result(what, ibv_modify_qp(a->qp, &attr, mask_for(a->qp, state) ^ toggled));
}

/* Tries the step to `state` with one attribute out of range. */
#define TRY_VALUE(state, field, value)                                                             \
    do {                                                                                           \
        struct ibv_qp_attr changed = a->attr;                                                      \
        changed.field = (value);                                                                   \
        try_step(#field " " #value, state, changed, 0);                                            \
    } while (0)

SCENARIO(modify_qp_refusals)
{
    a = new_endpoint();
    try_step("RESET to RTR", IBV_QPS_RTR, a->attr, 0);
    try_step("RESET to ERR", IBV_QPS_ERR, a->attr, 0);
    try_step("without the port", IBV_QPS_INIT, a->attr, IBV_QP_PORT);
    try_step("with a Q_Key", IBV_QPS_INIT, a->attr, IBV_QP_QKEY);
    TRY_VALUE(IBV_QPS_INIT, port_num, 2);
    TRY_VALUE(IBV_QPS_INIT, pkey_index, 1000);
    move_to(a, IBV_QPS_INIT);
    TRY_VALUE(IBV_QPS_RTR, path_mtu, 0);
    TRY_VALUE(IBV_QPS_RTR, path_mtu, 9);
    TRY_VALUE(IBV_QPS_RTR, dest_qp_num, 0x1000000);
    TRY_VALUE(IBV_QPS_RTR, min_rnr_timer, 32);
    TRY_VALUE(IBV_QPS_RTR, max_dest_rd_atomic, 17);
    TRY_VALUE(IBV_QPS_RTR, ah_attr.dlid, 0xc000);
    TRY_VALUE(IBV_QPS_RTR, ah_attr.port_num, 0);
    TRY_VALUE(IBV_QPS_RTR, ah_attr.static_rate, 1);
    show_state(a, IBV_QPS_INIT);
    move_to(a, IBV_QPS_RTR);
    TRY_VALUE(IBV_QPS_RTS, retry_cnt, 8);
    TRY_VALUE(IBV_QPS_RTS, rnr_retry, 8);
    TRY_VALUE(IBV_QPS_RTS, timeout, 200);
    try_step("RTS to SQE", IBV_QPS_SQE, a->attr, 0);
    try_step("a new capacity", IBV_QPS_SQD, a->attr, IBV_QP_CAP);
    try_step("a state that does not exist", 9, a->attr, 0);
    show_state(a, IBV_QPS_RTS);
}

static void show_attributes(const struct endpoint *end)
{
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr q;

    CHECK(ibv_query_qp(end->qp, &q, IBV_QP_STATE | IBV_QP_CAP, &init), ==, 0);
    printf("state %d, mtu %d, qkey %#x, psns %u %u, has peer %d, access %#x, port %d, sl %d\n",
           q.qp_state, q.path_mtu, q.qkey, q.sq_psn, q.rq_psn, q.dest_qp_num != 0,
           q.qp_access_flags, q.port_num, q.ah_attr.sl);
    printf("   reads %d %d, rnr %d %d, timeout %d, retries %d, migration %d, draining %d\n",
           q.max_rd_atomic, q.max_dest_rd_atomic, q.min_rnr_timer, q.rnr_retry, q.timeout,
           q.retry_cnt, q.path_mig_state, q.sq_draining);
    printf("   depths %u %u, SGEs %u %u, inline %u, signal all %d\n", init.cap.max_send_wr,
           init.cap.max_recv_wr, init.cap.max_send_sge, init.cap.max_recv_sge,
           init.cap.max_inline_data, init.sq_sig_all);
}

SCENARIO(query_qp)
{
    a = new_endpoint(.signal_all = true);
    b = new_endpoint(.name = "b", .type = IBV_QPT_UD, .srq = new_srq(4, 0));
    show_attributes(a);
    a->attr.sq_psn = 11;
    a->attr.rq_psn = 22;
    a->attr.ah_attr.sl = 5;
    connect_both(a, b);
    show_attributes(a);
    move_to(a, IBV_QPS_RESET);
    show_attributes(a);
    show_attributes(b);
}

SCENARIO(modify_qp_to_sqd_holds_sends)
{
    open_pair();
    move_to(a, IBV_QPS_SQD);
    issue(a, 1, IBV_WR_RDMA_WRITE, 8);
    show_attributes(a);
    puts("back in RTS");
    move_to(a, IBV_QPS_RTS);
    show_leftovers();
    puts("after another post");
    issue(a, 2, IBV_WR_RDMA_WRITE, 8);
    show_completions(a, 2);
}

SCENARIO(modify_qp_to_reset_discards_sends)
{
    open_pair();
    issue(a, 1, IBV_WR_SEND, 8);
    move_to(a, IBV_QPS_RESET);
    connect_to(a, b);
    receive(b, 101, 100);
    issue(a, 2, IBV_WR_SEND, 9);
    show_both(1, 1);
}
