// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * An rdmavt device with no hardware behind it. Load it only in a test guest.
 *
 * All that user space sees (rings, mappings, the checks of post_send, memory regions, RC and UC
 * delivery) is the kernel's own rdmavt code. rdmavt has no loopback for datagrams, so UD delivery
 * is this file's.
 */
#include <linux/module.h>
#include <linux/pci.h>
#include <rdma/rdma_vt.h>
#include <rdma/rdmavt_cq.h>
#include <rdma/rdmavt_qp.h>

static bool qib;
module_param(qib, bool, 0444);
MODULE_PARM_DESC(qib, "register as RDMA_DRIVER_QIB instead of RDMA_DRIVER_HFI1");

static ushort sm_lid;
module_param(sm_lid, ushort, 0444);
MODULE_PARM_DESC(sm_lid, "where the subnet manager is, if there is one");

static int warn_now(const char *value, const struct kernel_param *parameter)
{
    WARN(true, "rvtloop: asked to warn\n");
    return 0;
}

module_param_call(warn, warn_now, NULL, NULL, 0200);
MODULE_PARM_DESC(warn, "log a kernel warning, to show that one fails a test");

#define LOOP_LID 1
#define LOOP_GUID 0x0011750101020304ULL

struct loop_dev {
    struct rvt_dev_info rdi; /* must be first */
    struct rvt_ibport port;
    u16 pkeys[4];
};

struct loop_qp {
    struct work_struct work;
    struct rvt_qp *qp;
};

static struct loop_dev *loop;
static struct pci_dev *parent;
static struct workqueue_struct *send_wq;

/* Hand one datagram to one receiver. A datagram that cannot land is dropped. */
static void ud_deliver(struct rvt_qp *from, struct rvt_swqe *wqe, struct rvt_qp *to)
{
    struct rdma_ah_attr *ah = rvt_get_swqe_ah_attr(wqe);
    u32 qkey = rvt_get_swqe_remote_qkey(wqe), left = wqe->length;
    struct rvt_sge_state src = {.sg_list = wqe->sg_list + 1, .num_sge = wqe->wr.num_sge};
    struct ib_wc wc = {
        .opcode = IB_WC_RECV,
        .qp = &to->ibqp,
        .src_qp = from->ibqp.qp_num,
        .byte_len = left + sizeof(struct ib_grh),
        .slid = LOOP_LID,
        .sl = rdma_ah_get_sl(ah),
        .port_num = 1,
    };
    unsigned long flags;
    int got = 1;

    if (qkey & BIT(31))
        qkey = from->qkey;
    if (to->allowed_ops != IB_OPCODE_UD || (to->ibqp.qp_num && qkey != to->qkey))
        return;

    spin_lock_irqsave(&to->r_lock, flags);
    if (!(ib_rvt_state_ops[to->state] & RVT_PROCESS_RECV_OK))
        goto out;
    if (!(to->r_flags & RVT_R_REUSE_SGE))
        got = rvt_get_rwqe(to, false);
    if (got < 0)
        rvt_rc_error(to, IB_WC_LOC_QP_OP_ERR);
    if (got <= 0)
        goto out;
    to->r_flags |= RVT_R_REUSE_SGE; /* an oversize datagram keeps the WQE */
    if (wc.byte_len > to->r_len)
        goto out;
    to->r_flags &= ~RVT_R_REUSE_SGE;

    if (rdma_ah_get_ah_flags(ah) & IB_AH_GRH) {
        struct ib_grh grh = {
            .version_tclass_flow = cpu_to_be32(6 << 28),
            .next_hdr = 0x1b,
            .hop_limit = ah->grh.hop_limit,
            .dgid = ah->grh.dgid,
            .sgid.global = {loop->port.gid_prefix, cpu_to_be64(LOOP_GUID)},
        };

        rvt_copy_sge(to, &to->r_sge, &grh, sizeof(grh), true, false);
        wc.wc_flags |= IB_WC_GRH;
    } else {
        rvt_skip_sge(&to->r_sge, sizeof(struct ib_grh), true);
    }
    if (left)
        src.sge = wqe->sg_list[0];
    while (left) {
        u32 n = rvt_get_sge_length(&src.sge, left);

        rvt_copy_sge(to, &to->r_sge, src.sge.vaddr, n, true, false);
        rvt_update_sge(&src, n, false);
        left -= n;
    }
    rvt_put_ss(&to->r_sge);
    if (wqe->wr.opcode == IB_WR_SEND_WITH_IMM) {
        wc.wc_flags |= IB_WC_WITH_IMM;
        wc.ex.imm_data = wqe->wr.ex.imm_data;
    }
    wc.wr_id = to->r_wr_id;
    if (test_and_clear_bit(RVT_R_WRID_VALID, &to->r_aflags))
        rvt_recv_cq(to, &wc, wqe->wr.send_flags & IB_SEND_SOLICITED);
out:
    spin_unlock_irqrestore(&to->r_lock, flags);
}

static void ud_multicast(struct rvt_qp *from, struct rvt_swqe *wqe)
{
    struct rdma_ah_attr *ah = rvt_get_swqe_ah_attr(wqe);
    struct rvt_mcast *group = rvt_mcast_find(&loop->port, &ah->grh.dgid, rdma_ah_get_dlid(ah));
    struct rvt_mcast_qp *member;

    if (!group)
        return;
    list_for_each_entry_rcu(member, &group->qp_list, list)
    {
        ud_deliver(from, wqe, member->qp);
    }
    if (atomic_dec_return(&group->refcount) <= 1)
        wake_up(&group->wait);
}

static void ud_route(struct rvt_qp *from, struct rvt_swqe *wqe)
{
    u32 qpn = rvt_get_swqe_remote_qpn(wqe);

    rcu_read_lock();
    if (qpn == IB_MULTICAST_QPN) {
        ud_multicast(from, wqe);
    } else {
        struct rvt_qp *to = rvt_lookup_qpn(&loop->rdi, &loop->port, qpn);

        if (to)
            ud_deliver(from, wqe, to);
    }
    rcu_read_unlock();
}

static void ud_send(struct rvt_qp *qp)
{
    unsigned long flags;

    spin_lock_irqsave(&qp->s_lock, flags);
    if (qp->s_flags & RVT_S_BUSY)
        goto out;
    qp->s_flags |= RVT_S_BUSY;
    while (qp->s_last != smp_load_acquire(&qp->s_head)) {
        struct rvt_swqe *wqe = rvt_get_swqe_ptr(qp, qp->s_last);
        int ops = ib_rvt_state_ops[qp->state];
        bool go = ops & RVT_PROCESS_NEXT_SEND_OK;

        if (!go && !(ops & RVT_FLUSH_SEND))
            break;
        if (go) {
            spin_unlock_irqrestore(&qp->s_lock, flags);
            ud_route(qp, wqe);
            spin_lock_irqsave(&qp->s_lock, flags);
        }
        rvt_send_complete(qp, wqe, go ? IB_WC_SUCCESS : IB_WC_WR_FLUSH_ERR);
    }
    qp->s_flags &= ~RVT_S_BUSY;
out:
    spin_unlock_irqrestore(&qp->s_lock, flags);
}

static void do_send(struct rvt_qp *qp)
{
    if (qp->allowed_ops == IB_OPCODE_UD)
        ud_send(qp);
    else
        rvt_ruc_loopback(qp);
}

static void send_work(struct work_struct *w)
{
    do_send(container_of(w, struct loop_qp, work)->qp);
}

/* Called with s_lock held, and from the RNR timer: it must defer. */
static bool schedule_send(struct rvt_qp *qp)
{
    return queue_work(send_wq, &((struct loop_qp *)qp->priv)->work);
}

static void stop_send_queue(struct rvt_qp *qp)
{
    cancel_work_sync(&((struct loop_qp *)qp->priv)->work);
}

static void *qp_priv_alloc(struct rvt_dev_info *rdi, struct rvt_qp *qp)
{
    struct loop_qp *p = kzalloc(sizeof(*p), GFP_KERNEL);

    if (!p)
        return ERR_PTR(-ENOMEM);
    p->qp = qp;
    INIT_WORK(&p->work, send_work);
    return p;
}

static int setup_wqe(struct rvt_qp *qp, struct rvt_swqe *wqe, bool *call_send)
{
    return wqe->length > (qp->allowed_ops == IB_OPCODE_UD ? 4096 : 1U << 31) ? -EINVAL : 0;
}

static int query_port_state(struct rvt_dev_info *rdi, u32 port, struct ib_port_attr *a)
{
    a->lid = LOOP_LID;
    a->state = IB_PORT_ACTIVE;
    a->phys_state = IB_PORT_PHYS_STATE_LINK_UP;
    a->gid_tbl_len = 1;
    a->active_width = IB_WIDTH_4X;
    a->active_speed = IB_SPEED_EDR;
    a->max_vl_num = 1;
    a->max_mtu = a->active_mtu = IB_MTU_4096;
    return 0;
}

static int get_guid_be(struct rvt_dev_info *rdi, struct rvt_ibport *p, int i, __be64 *guid)
{
    *guid = cpu_to_be64(LOOP_GUID);
    return i ? -EINVAL : 0;
}

static int pmtu_from_attr(struct rvt_dev_info *rdi, struct rvt_qp *qp, struct ib_qp_attr *a)
{
    return ib_mtu_enum_to_int(a->path_mtu) < 0 ? -EINVAL : a->path_mtu;
}

static void qp_priv_free(struct rvt_dev_info *rdi, struct rvt_qp *qp)
{
    kfree(qp->priv);
}
static u32 mtu_from_qp(struct rvt_dev_info *rdi, struct rvt_qp *qp, u32 m)
{
    return ib_mtu_enum_to_int(m);
}
static int mtu_to_path_mtu(u32 bytes)
{
    return ib_mtu_int_to_enum(bytes);
}
static struct pci_dev *get_pci_dev(struct rvt_dev_info *rdi)
{
    return parent;
}
static void new_ah(struct ib_device *d, struct rdma_ah_attr *a, struct rvt_ah *ah)
{
    ah->log_pmtu = 12;
}
static void qp_nop(struct rvt_qp *qp)
{
}
static void restart_rc(struct rvt_qp *qp, u32 psn, int wait)
{
}
static unsigned int free_all_qps(struct rvt_dev_info *rdi)
{
    return 0;
}
static void cap_mask_chg(struct rvt_dev_info *rdi, u32 port)
{
}
static int shut_down_port(struct rvt_dev_info *rdi, u32 port)
{
    return 0;
}
static int modify_device(struct ib_device *d, int mask, struct ib_device_modify *m)
{
    return -EOPNOTSUPP;
}

#define RC BIT(IB_QPT_RC)
#define CONN (RC | BIT(IB_QPT_UC))
#define ANY (CONN | BIT(IB_QPT_UD) | BIT(IB_QPT_SMI) | BIT(IB_QPT_GSI))
#define ATOM (RVT_OPERATION_ATOMIC | RVT_OPERATION_ATOMIC_SGE)

static struct rvt_operation_params post_parms[RVT_OPERATION_MAX];
static enum ib_wc_opcode wc_opcode[RVT_OPERATION_MAX];

static void allow(enum ib_wr_opcode wr, enum ib_wc_opcode wc, size_t len, u32 qpts, u32 flags)
{
    post_parms[wr] = (struct rvt_operation_params){len, qpts, flags};
    wc_opcode[wr] = wc;
}

static void allow_operations(void)
{
    allow(IB_WR_SEND, IB_WC_SEND, sizeof(struct ib_send_wr), ANY, 0);
    allow(IB_WR_SEND_WITH_IMM, IB_WC_SEND, sizeof(struct ib_send_wr), ANY, 0);
    allow(IB_WR_RDMA_WRITE, IB_WC_RDMA_WRITE, sizeof(struct ib_rdma_wr), CONN, 0);
    allow(IB_WR_RDMA_WRITE_WITH_IMM, IB_WC_RDMA_WRITE, sizeof(struct ib_rdma_wr), CONN, 0);
    allow(IB_WR_RDMA_READ, IB_WC_RDMA_READ, sizeof(struct ib_rdma_wr), RC, RVT_OPERATION_ATOMIC);
    allow(IB_WR_ATOMIC_CMP_AND_SWP, IB_WC_COMP_SWAP, sizeof(struct ib_atomic_wr), RC, ATOM);
    allow(IB_WR_ATOMIC_FETCH_AND_ADD, IB_WC_FETCH_ADD, sizeof(struct ib_atomic_wr), RC, ATOM);
    if (!qib) {
        allow(IB_WR_SEND_WITH_INV, IB_WC_SEND, sizeof(struct ib_send_wr), RC, 0);
        allow(IB_WR_LOCAL_INV, IB_WC_LOCAL_INV, sizeof(struct ib_send_wr), CONN,
              RVT_OPERATION_LOCAL);
        allow(IB_WR_REG_MR, IB_WC_REG_MR, sizeof(struct ib_reg_wr), CONN, RVT_OPERATION_LOCAL);
    }
}

static const struct rvt_driver_provided callbacks = {
    .do_send = do_send,
    .schedule_send = schedule_send,
    .schedule_send_no_lock = schedule_send,
    .setup_wqe = setup_wqe,
    .get_pci_dev = get_pci_dev,
    .qp_priv_alloc = qp_priv_alloc,
    .qp_priv_free = qp_priv_free,
    .free_all_qps = free_all_qps,
    .notify_qp_reset = qp_nop,
    .flush_qp_waiters = qp_nop,
    .quiesce_qp = qp_nop,
    .notify_error_qp = qp_nop,
    .stop_send_queue = stop_send_queue,
    .notify_restart_rc = restart_rc,
    .get_pmtu_from_attr = pmtu_from_attr,
    .mtu_from_qp = mtu_from_qp,
    .mtu_to_path_mtu = mtu_to_path_mtu,
    .get_guid_be = get_guid_be,
    .query_port_state = query_port_state,
    .shut_down_port = shut_down_port,
    .cap_mask_chg = cap_mask_chg,
    .notify_new_ah = new_ah,
};

static void set_limits(struct rvt_dev_info *rdi)
{
    rdi->dparms = (struct rvt_driver_params){
        .lkey_table_size = 16,
        .qp_table_size = 256,
        .qpn_start = 1,
        .qpn_inc = 1,
        .qpn_res_start = 0x800000,
        .qpn_res_end = 0x800000,
        .nports = 1,
        .npkeys = ARRAY_SIZE(loop->pkeys),
        .psn_mask = 0xffffff,
        .psn_shift = 8,
        .psn_modify_mask = 0xffffff,
        .max_rdma_atomic = 16,
        .reserved_operations = !qib,
        .core_cap_flags = RDMA_CORE_PORT_IBA_IB,
        .max_mad_size = IB_MGMT_MAD_SIZE,
    };
    /* The real drivers' defaults. */
    rdi->dparms.props = (struct ib_device_attr){
        .fw_ver = 1ULL << 32 | 27 << 16,
        .vendor_id = 0x1175,
        .vendor_part_id = qib ? 0x7322 : 0x24f0,
        .sys_image_guid = cpu_to_be64(LOOP_GUID),
        .device_cap_flags = IB_DEVICE_SYS_IMAGE_GUID | IB_DEVICE_RC_RNR_NAK_GEN |
                            IB_DEVICE_SRQ_RESIZE | (qib ? 0 : IB_DEVICE_MEM_MGT_EXTENSIONS),
        .page_size_cap = PAGE_SIZE,
        .max_mr_size = U64_MAX,
        .max_qp = qib ? 16384 : 32768,
        .max_qp_wr = 0x3fff,
        .max_send_sge = 96,
        .max_recv_sge = 96,
        .max_sge_rd = 96,
        .max_cq = 0x1ffff,
        .max_cqe = qib ? 0x2ffff : 0x2fffff,
        .max_ah = 0xffff,
        .max_pd = 0xffff,
        .max_qp_rd_atom = 16,
        .max_qp_init_rd_atom = 255,
        .max_srq = 1024,
        .max_srq_wr = 0x1ffff,
        .max_srq_sge = 128,
        .atomic_cap = IB_ATOMIC_GLOB,
        .max_pkeys = ARRAY_SIZE(loop->pkeys),
        .max_mcast_grp = 16384,
        .max_mcast_qp_attach = 16,
        .max_total_mcast_qp_attach = 16384 * 16,
    };
}

static void init_port(struct rvt_dev_info *rdi)
{
    loop->pkeys[0] = IB_DEFAULT_PKEY_FULL;
    loop->port.gid_prefix = cpu_to_be64(0xfe80ULL << 48);
    loop->port.sm_lid = sm_lid;
    spin_lock_init(&loop->port.lock);
    rvt_init_port(rdi, &loop->port, 0, loop->pkeys);
    for (int i = 0; i < RVT_MAX_TRAP_LISTS; i++)
        INIT_LIST_HEAD(&loop->port.trap_lists[i].list);
    timer_setup(&loop->port.trap_timer, NULL, 0);
}

static const struct attribute_group *no_groups[] = {NULL};

static int __init loop_init(void)
{
    const struct ib_device_ops ops = {
        .owner = THIS_MODULE,
        .driver_id = qib ? RDMA_DRIVER_QIB : RDMA_DRIVER_HFI1,
        .port_groups = no_groups,
        .modify_device = modify_device,
    };
    struct rvt_dev_info *rdi;
    int err = -ENOMEM;

    allow_operations();
    parent = pci_get_device(PCI_ANY_ID, PCI_ANY_ID, NULL); /* the host bridge will do */
    if (!parent)
        return -ENODEV;
    send_wq = alloc_workqueue("rvtloop", WQ_HIGHPRI | WQ_MEM_RECLAIM, 0);
    if (!send_wq)
        goto put_parent;
    rdi = rvt_alloc_device(sizeof(*loop), 1);
    if (!rdi)
        goto free_wq;
    loop = container_of(rdi, struct loop_dev, rdi);

    rvt_set_ibdev_name(rdi, qib ? "%s%d" : "%s_%d", qib ? "qib" : "hfi1", 0);
    rdi->ibdev.node_guid = cpu_to_be64(LOOP_GUID);
    rdi->ibdev.phys_port_cnt = 1;
    rdi->ibdev.dev.parent = &parent->dev;
    ib_set_device_ops(&rdi->ibdev, &ops);
    rdi->post_parms = post_parms;
    rdi->wc_opcode = wc_opcode;
    rdi->driver_f = callbacks;
    set_limits(rdi);
    init_port(rdi);

    err = rvt_register_device(rdi);
    if (!err)
        return 0;
    rvt_dealloc_device(rdi);
free_wq:
    destroy_workqueue(send_wq);
put_parent:
    pci_dev_put(parent);
    return err;
}

static void __exit loop_exit(void)
{
    rvt_unregister_device(&loop->rdi);
    destroy_workqueue(send_wq);
    rvt_dealloc_device(&loop->rdi);
    pci_dev_put(parent);
}

module_init(loop_init);
module_exit(loop_exit);
MODULE_LICENSE("Dual MIT/GPL");
MODULE_DESCRIPTION("Hardware-less rdmavt loopback device for tests");
