/* Random creation, change and destruction of EFA's CQs and QPs. */
#include "efa_calls.h"

struct cq_slot cqs[CQS];
struct qp_slot qps[QPS];
static struct ibv_td *thread_domains[2];

struct cq_slot *some_cq(void)
{
    struct cq_slot *cq = &cqs[BELOW(CQS)];
    return cq->device.verbs ? cq : NULL;
}

struct qp_slot *some_qp(void)
{
    struct qp_slot *qp = &qps[BELOW(QPS)];
    return qp->device.verbs ? qp : NULL;
}

static void toggle_thread_domain(void)
{
    struct ibv_td **slot = &thread_domains[BELOW(LENGTH(thread_domains))];
    struct ibv_td_init_attr attr = {.comp_mask = MOSTLY(0, 1)};

    if (old_api)
        return;
    if (!*slot)
        say_created(*slot = ibv_alloc_td(a->context, &attr));
    else if (say_result(ibv_dealloc_td(*slot)))
        *slot = NULL;
}

static void create_parent_domain(void)
{
    struct ibv_pd **slot = &domains[BELOW(DOMAINS)];
    struct ibv_parent_domain_init_attr attr = {.pd = some_pd()};

    if (old_api || *slot)
        return;
    /* Over the rig's PD, or nested over another parent domain. */
    if (attr.pd->handle != a->pd->handle)
        attr.pd = ONE_IN(2) ? a->pd : NULL;
    attr.td = thread_domains[BELOW(LENGTH(thread_domains))];
    attr.comp_mask = MOSTLY(0, IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS,
                            IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT, 1 << 10);
    say_created(*slot = ibv_alloc_parent_domain(a->context, &attr));
}

/* The size that a caller claims for a struct: its own, an older one's, or a newer one's. */
static uint32_t some_length(uint32_t own, uint32_t oldest)
{
    if (old_api)
        return MOSTLY(16, 8);
    return ONE_IN(3) ? PICK(oldest, oldest, own + 8, own + 8, 8, 0) : own;
}

static struct ibv_cq_ex *create_efa_cq(struct ibv_cq_init_attr_ex *attr, struct cq_slot *cq,
                                       uint8_t **own_ring)
{
    struct {
        struct efadv_cq_init_attr attr;
        uint8_t tail[8];
    } efa = {0};
    enum { OWN_RING_SIZE = 1 << 16 };
    uint32_t length = some_length(sizeof(efa.attr), 16);
    int fd = -1;

    efa.attr.comp_mask = MOSTLY(0, 1);
    efa.attr.wc_flags = MOSTLY(BELOW(old_api ? 2 : 4), 1 << 5);
    efa.tail[7] = ONE_IN(3);
    /* On a kernel without the feature, ours says so before anything else can be wrong. */
    if (length >= sizeof(efa.attr) && attr->cqe - 1 < 1000 && !attr->comp_vector && ONE_IN(5)) {
        fd = memory_file(OWN_RING_SIZE, own_ring);
        efa.attr.flags = EFADV_CQ_INIT_FLAGS_EXT_MEM_DMABUF;
        efa.attr.ext_mem_dmabuf.buffer = *own_ring;
        efa.attr.ext_mem_dmabuf.length = MOSTLY(OWN_RING_SIZE, 16);
        efa.attr.ext_mem_dmabuf.fd = fd;
    }
    say("with %u bytes of efadv's, the last %d", length, efa.tail[7]);
    say_bytes("of which the first", &efa, 24);
    cq->efa_wc_flags = efa.attr.wc_flags;
    struct ibv_cq_ex *extended = efadv_create_cq(a->context, attr, &efa.attr, length);
    if (fd >= 0)
        CHECK(close(fd), ==, 0);
    return extended;
}

static void create_cq(struct cq_slot *cq)
{
    struct ibv_cq_init_attr_ex attr = {.cq_context = cq};
    struct ibv_cq_ex *extended = NULL;
    struct ibv_cq *verbs = NULL;
    uint8_t *own_ring = NULL;

    attr.cqe = MOSTLY(PICK(1, 4, 7, 16, 33, 100), 0, 1 << 28);
    attr.channel = ONE_IN(3) ? a->channel : NULL;
    attr.comp_vector = MOSTLY(0, 10000);
    attr.wc_flags = rng_next(&rng) & IBV_WC_STANDARD_FLAGS;
    attr.wc_flags |= MOSTLY(0, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP, 1ll << 40);
    attr.comp_mask = MOSTLY(0, 1 << 10);
    if (!old_api && ONE_IN(3)) {
        attr.comp_mask |= IBV_CQ_INIT_ATTR_MASK_FLAGS;
        attr.flags = MOSTLY(BELOW(2), IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN);
    }
    if (!old_api && ONE_IN(3)) {
        attr.comp_mask |= IBV_CQ_INIT_ATTR_MASK_PD;
        attr.parent_domain = some_pd();
    }
    say("asking for %u entries, channel %d, vector %u, wc_flags %#llx, mask %#x, flags %#x",
        attr.cqe, attr.channel != NULL, attr.comp_vector, (unsigned long long)attr.wc_flags,
        attr.comp_mask, attr.flags);
    *cq = (struct cq_slot){.wc_flags = attr.wc_flags};
    switch (BELOW(3)) {
    case 0:
        verbs = ibv_create_cq(a->context, attr.cqe, cq, attr.channel, attr.comp_vector);
        break;
    case 1:
        extended = ibv_create_cq_ex(a->context, &attr);
        break;
    default:
        extended = create_efa_cq(&attr, cq, &own_ring);
    }
    verbs = extended ? ibv_cq_ex_to_cq(extended) : verbs;
    if (!say_created(verbs))
        return;
    cq->device = efa_cq_adopt(verbs, own_ring);
    cq->device.extended = extended;
    say("%d entries, its context %d", verbs->cqe, verbs->context == a->context);
}

static bool is_in_use(const struct cq_slot *cq)
{
    for (const struct qp_slot *qp = qps; qp < qps + QPS; qp++)
        if (qp->device.verbs && (qp->send_cq == cq || qp->recv_cq == cq))
            return true;
    return false;
}

static void toggle_cq(void)
{
    struct cq_slot *cq = &cqs[BELOW(CQS)];

    /* Release 44 unmaps a CQ even if the kernel refuses to destroy it. */
    if (!cq->device.verbs)
        create_cq(cq);
    else if (ONE_IN(2) && !(old_api && is_in_use(cq)) &&
             say_result(ibv_destroy_cq(cq->device.verbs)))
        cq->device.verbs = NULL;
}

static struct ibv_qp_cap some_capacities(void)
{
    struct ibv_qp_cap cap;

    cap.max_send_wr = MOSTLY(PICK(1, 3, 8, 20, 64), 0, 1 << 20);
    cap.max_recv_wr = MOSTLY(PICK(1, 3, 8, 20), 1 << 20);
    cap.max_send_sge = MOSTLY(PICK(1, 2, 2), 0, 3, 100);
    cap.max_recv_sge = MOSTLY(PICK(1, 1, 2, 3), 100);
    cap.max_inline_data = old_api ? PICK(0, 8, 32) : MOSTLY(PICK(0, 8, 32, 32, 33, 80), 81, 4096);
    return cap;
}

static struct ibv_qp *create_srd_qp(struct ibv_qp_init_attr_ex *attr, struct qp_slot *qp)
{
    struct {
        struct efadv_qp_init_attr attr;
        uint8_t tail[8];
    } efa = {0};
    uint32_t length = some_length(sizeof(efa.attr), 12);

    efa.attr.comp_mask = MOSTLY(0, 1);
    efa.attr.driver_qp_type = MOSTLY(EFADV_QP_DRIVER_TYPE_SRD, 1);
    efa.tail[7] = ONE_IN(3);
    if (length >= sizeof(efa.attr)) {
        efa.attr.flags = MOSTLY(ONE_IN(2) ? BELOW(4) : 0, 1 << 8);
        efa.attr.sl = PICK(0, 0, 0, 8);
        efa.attr.reserved = MOSTLY(0, 1);
        efa.attr.wr_flags = MOSTLY(BELOW(2), 2);
    }
    say_bytes("with efadv's", &efa, length);
    qp->hints = efa.attr.wr_flags;
    qp->unsolicited = efa.attr.flags & EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV;
    return efadv_create_qp_ex(a->context, attr, &efa.attr, length);
}

static uint64_t some_operations(bool ud)
{
    uint64_t operations = IBV_QP_EX_WITH_SEND | (ONE_IN(4) ? 0 : IBV_QP_EX_WITH_SEND_WITH_IMM);

    if (!ud && ONE_IN(2))
        operations |= IBV_QP_EX_WITH_RDMA_READ;
    if (!ud && !old_api && ONE_IN(2))
        operations |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    return operations | MOSTLY(0, IBV_QP_EX_WITH_RDMA_READ, IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP);
}

static void create_qp(struct qp_slot *qp)
{
    struct cq_slot *send_cq = some_cq(), *recv_cq = some_cq();
    const unsigned way = PICK(0, 1, 2, 3, 3, 3);
    const bool ud = way < 2;
    struct ibv_qp *verbs;

    if (!send_cq || !recv_cq)
        return;
    /* The C provider can take a stale entry for the new QP's own. */
    for (unsigned i = 0; i < CQS; i++)
        if (cqs[i].device.verbs)
            drain(&cqs[i]);
    *qp = (struct qp_slot){.send_cq = send_cq, .recv_cq = recv_cq};
    struct ibv_qp_init_attr_ex attr = {.qp_context = qp, .recv_cq = recv_cq->device.verbs};
    attr.send_cq = ONE_IN(40) ? NULL : send_cq->device.verbs;
    attr.cap = some_capacities();
    attr.qp_type = MOSTLY(ud ? IBV_QPT_UD : IBV_QPT_DRIVER, IBV_QPT_RC, IBV_QPT_UD, IBV_QPT_DRIVER);
    attr.sq_sig_all = ONE_IN(3);
    attr.pd = some_pd();
    attr.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    attr.comp_mask ^= MOSTLY(0, IBV_QP_INIT_ATTR_PD, IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                             IBV_QP_INIT_ATTR_CREATE_FLAGS);
    attr.send_ops_flags = some_operations(ud);
    say("asking by way %u for type %d, mask %#x, operations %#llx, send CQ %d", way, attr.qp_type,
        attr.comp_mask, (unsigned long long)attr.send_ops_flags, attr.send_cq != NULL);
    say_capacities(&attr.cap);

    if (way == 0)
        verbs = ibv_create_qp(attr.pd, (struct ibv_qp_init_attr *)&attr);
    else if (way == 1)
        verbs = ibv_create_qp_ex(a->context, &attr);
    else if (way == 2)
        verbs = efadv_create_driver_qp(attr.pd, (struct ibv_qp_init_attr *)&attr, MOSTLY(0, 1));
    else
        verbs = create_srd_qp(&attr, qp);
    if (!say_created(verbs))
        return;
    qp->device = efa_qp_adopt(verbs, &attr.cap);

    qp->cap = attr.cap;
    qp->operations = ibv_qp_to_qp_ex(verbs) ? attr.send_ops_flags : 0;
    say_capacities(&attr.cap);
    say("number %u, type %d, state %d, extended %d, its owners %d", verbs->qp_num, verbs->qp_type,
        verbs->state, qp->operations != 0,
        verbs->pd == attr.pd && verbs->qp_context == qp && verbs->send_cq == attr.send_cq &&
            verbs->recv_cq == attr.recv_cq && !verbs->srq);
    if (!ONE_IN(4))
        make_ready(verbs);
}

static void toggle_qp(void)
{
    struct qp_slot *qp = &qps[BELOW(QPS)];

    if (!qp->device.verbs) {
        create_qp(qp);
        return;
    }
    if (!ONE_IN(6))
        return;
    /* Release 44 mishandles the entries of a QP that is gone. */
    if (old_api)
        settle(qp);
    if (say_result(ibv_destroy_qp(qp->device.verbs)))
        qp->device.verbs = NULL;
}

static void rewind_queue(struct efa_queue *queue)
{
    queue->consumed = 0;
    if (queue->doorbell)
        *queue->doorbell = 0;
}

static void modify_qp(void)
{
    struct qp_slot *qp = some_qp();

    if (!qp)
        return;
    enum ibv_qp_state state = some_next_state(qp->device.verbs);
    /* The C provider's ids are corrupt after a RESET with requests in flight. */
    if (state == IBV_QPS_RESET)
        settle(qp);
    if (modify_this_qp(qp->device.verbs, state) && state == IBV_QPS_RESET) {
        rewind_queue(&qp->device.sq);
        rewind_queue(&qp->device.rq);
    }
}

static void query_some_qp(void)
{
    struct qp_slot *qp = some_qp();

    if (!qp)
        return;
    query_this_qp(qp->device.verbs);
    if (!old_api) {
        enum ibv_wr_opcode opcode = PICK(IBV_WR_SEND, IBV_WR_RDMA_WRITE);
        say_result(ibv_query_qp_data_in_order(qp->device.verbs, opcode, BELOW(3)));
    }
}

void efa_transcribe(void)
{
    const struct action actions[] = {
        ACTION(toggle_pd, 2),
        ACTION(toggle_thread_domain, 1),
        ACTION(create_parent_domain, 2),
        ACTION(toggle_region, 2),
        ACTION(toggle_address, 2),
        ACTION(toggle_cq, 6),
        ACTION(toggle_qp, 16),
        ACTION(modify_qp, 8),
        ACTION(query_some_qp, 2),
        ACTION(query_device, 1),
        ACTION(query_port, 1),
        ACTION(query_efa_device, 1),
        ACTION(query_depths, 1),
        ACTION(query_address, 1),
        ACTION(query_region, 1),
        ACTION(query_queues, 2),
        ACTION(use_counter, 3),
        ACTION(efa_post_send, 30),
        ACTION(post_by_wr_calls, 40),
        ACTION(post_recv, 25),
        ACTION(complete, 45),
        ACTION(poll_cq, 25),
        ACTION(iterate, 30),
        ACTION(arm, 4),
        ACTION(deliver_event, 4),
    };

    transcribe(actions, LENGTH(actions));
}
