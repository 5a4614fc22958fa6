#include "efa_fixture.h"

struct efa_quirks quirks;
struct session session;
struct efa_cq cq;
struct efa_qp qp;
unsigned commands;

static void renumber_qp(const struct command *command)
{
    const struct ib_uverbs_attr *number =
        command_attribute(command, UVERBS_ATTR_CREATE_QP_RESP_QP_NUM);

    if (number)
        *(uint32_t *)(uintptr_t)number->data = quirks.qpn;
    else
        ((struct ib_uverbs_create_qp_resp *)command->core_out.data)->qpn = quirks.qpn;
}

static void edit_reply(struct command *command, int error)
{
    struct efa_context_reply *context = (void *)command->driver_out.data;
    struct efa_device_reply *device = (void *)command->driver_out.data;

    commands++;
    if (error || !command->driver_out.length)
        return;
    switch (command->number & ~IB_USER_VERBS_CMD_FLAG_EXTENDED) {
    case IB_USER_VERBS_CMD_GET_CONTEXT:
    case METHOD(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT):
        context->max_tx_batch = quirks.max_tx_batch ? quirks.max_tx_batch : context->max_tx_batch;
        context->min_sq_depth = quirks.min_sq_depth ? quirks.min_sq_depth : context->min_sq_depth;
        context->udata_commands &= quirks.no_ah_numbers ? 1 : ~0;
        break;
    case IB_USER_VERBS_CMD_QUERY_DEVICE:
        device->capabilities &= quirks.wide_ids ? ~0 : ~EFA_CAN_WIDE_IDS;
        break;
    case IB_USER_VERBS_CMD_CREATE_QP:
    case METHOD(UVERBS_OBJECT_QP, UVERBS_METHOD_QP_CREATE):
        if (quirks.qpn)
            renumber_qp(command);
    }
}

void apply_quirks(void)
{
    tap.after_command = edit_reply;
}

void open_efa(void)
{
    apply_quirks();
    session = session_open();
}

struct ibv_qp_init_attr_ex qp_attributes(uint32_t depth)
{
    return efa_qp_attributes(&session, cq.verbs, depth);
}

void open_queues(struct ibv_pd *parent, uint32_t max_inline)
{
    cq = efa_cq_create(&session, 4 * DEPTH, parent);
    struct ibv_qp_init_attr_ex attr = qp_attributes(DEPTH);
    attr.pd = parent ? parent : session.pd;
    attr.cap.max_inline_data = max_inline;
    qp = efa_qp_create(attr);
}

void open_all(void)
{
    open_efa();
    open_queues(NULL, 32);
}

struct efadv_device_attr efa_limits(void)
{
    struct efadv_device_attr limits;
    REQUIRE_EQUAL(efadv_query_device(session.context, &limits, sizeof(limits)), 0);
    return limits;
}

struct ibv_send_wr *send_list(unsigned count, uint64_t first_id)
{
    static struct ibv_send_wr list[DEPTH];
    static struct ibv_sge sge;

    sge = (struct ibv_sge){(uintptr_t)session.buffer, 8, session.mr->lkey};
    for (unsigned i = 0; i < count; i++)
        list[i] = (struct ibv_send_wr){
            .wr_id = first_id + i,
            .next = i + 1 < count ? &list[i + 1] : NULL,
            .sg_list = &sge,
            .num_sge = 1,
            .opcode = IBV_WR_SEND,
            .send_flags = IBV_SEND_SIGNALED,
            .wr.ud = {session.ah, 1, SESSION_QKEY},
        };
    return list;
}

int send_list_by_wr_calls(const struct ibv_send_wr *list)
{
    struct ibv_qp_ex *extended = ibv_qp_to_qp_ex(qp.verbs);

    ibv_wr_start(extended);
    for (; list; list = list->next) {
        extended->wr_id = list->wr_id;
        extended->wr_flags = list->send_flags;
        ibv_wr_send(extended);
        ibv_wr_set_sge(extended, list->sg_list->lkey, list->sg_list->addr, list->sg_list->length);
        ibv_wr_set_ud_addr(extended, list->wr.ud.ah, list->wr.ud.remote_qpn, SESSION_QKEY);
    }
    return ibv_wr_complete(extended);
}

struct efa_cqe posted_send(uint64_t wr_id)
{
    struct ibv_send_wr *bad;

    REQUIRE_EQUAL(ibv_post_send(qp.verbs, send_list(1, wr_id), &bad), 0);
    const struct efa_wqe *wqe = efa_queue_take(&qp.sq);
    REQUIRE(wqe);
    return efa_send_completion(&qp, wqe);
}

struct efa_cqe posted_receive(uint64_t wr_id)
{
    struct ibv_sge sge = {(uintptr_t)session.buffer, 64, session.mr->lkey};
    struct ibv_recv_wr request = {wr_id, NULL, &sge, 1}, *bad;

    REQUIRE_EQUAL(ibv_post_recv(qp.verbs, &request, &bad), 0);
    const struct efa_descriptor *descriptor = efa_queue_take(&qp.rq);
    REQUIRE(descriptor);
    return efa_recv_completion(&qp, descriptor, 8);
}

void push(struct efa_cqe cqe)
{
    efa_cq_push(&cq, cqe.flags & CQE_SEND ? qp.sq.sub_cq : qp.rq.sub_cq, cqe);
}

struct ibv_wc completed(struct efa_cqe cqe)
{
    struct ibv_wc wc;

    push(cqe);
    REQUIRE_EQUAL(ibv_poll_cq(cq.verbs, 1, &wc), 1);
    return wc;
}

void require_rejected(struct efa_cqe cqe)
{
    struct ibv_wc wc;

    push(cqe);
    REQUIRE_EQUAL(ibv_poll_cq(cq.verbs, 1, &wc), -EINVAL);
    REQUIRE_EQUAL(ibv_poll_cq(cq.verbs, 1, &wc), 0);
}

unsigned fill_send_queue(void)
{
    struct ibv_send_wr *bad;
    unsigned posted = 0;

    while (posted <= 2 * DEPTH && ibv_post_send(qp.verbs, send_list(1, posted), &bad) == 0)
        posted++;
    return posted;
}
