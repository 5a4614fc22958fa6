#include "efa_loop.h"

struct efa_quirks quirks;
struct efa_cq cq;
struct efa_qp qp;
struct ibv_qp_init_attr_ex qp_attr;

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

    if (error || !command->driver_out.length)
        return;
    switch (command->number & ~IB_USER_VERBS_CMD_FLAG_EXTENDED) {
    case WRITE(GET_CONTEXT):
    case IOCTL(DEVICE, GET_CONTEXT):
        context->max_tx_batch = quirks.max_tx_batch ? quirks.max_tx_batch : context->max_tx_batch;
        context->min_sq_depth = quirks.min_sq_depth ? quirks.min_sq_depth : context->min_sq_depth;
        context->udata_commands &= quirks.no_ah_numbers ? 1 : ~0;
        break;
    case WRITE(QUERY_DEVICE):
        device->capabilities &= quirks.wide_ids ? ~0 : ~EFA_CAN_WIDE_IDS;
        break;
    case WRITE(CREATE_QP):
    case IOCTL(QP, QP_CREATE):
        if (quirks.qpn)
            renumber_qp(command);
    }
}

void apply_quirks(struct efa_quirks chosen)
{
    quirks = chosen;
    tap.after_command = edit_reply;
}

void open_queues(struct ibv_pd *parent, uint32_t max_inline)
{
    cq = efa_cq_create(a, 4 * DEPTH, parent);
    qp_attr = efa_qp_attributes(a, cq.verbs, DEPTH);
    qp_attr.pd = parent ?: a->pd;
    qp_attr.cap.max_inline_data = max_inline;
    qp_attr.send_ops_flags |= quirks.more_ops;
    new_qp();
}

void new_qp(void)
{
    qp = efa_qp_create(qp_attr);
    a->qp = qp.verbs;
    a->qp_ex = ibv_qp_to_qp_ex(qp.verbs);
    a->attr = loop_attr(qp.verbs);
    a->attr.dest_qp_num = DESTINATION;
}

void replace_qp(void)
{
    CHECK(ibv_destroy_qp(qp.verbs), ==, 0);
    new_qp();
}

struct efadv_device_attr efa_limits(void)
{
    struct efadv_device_attr limits;
    CHECK(efadv_query_device(a->context, &limits, sizeof(limits)), ==, 0);
    return limits;
}

struct ibv_send_wr *sends(unsigned count, uint64_t first_id)
{
    return send_list(a, count, first_id, IBV_WR_SEND, 8);
}

struct efa_cqe posted_send(uint64_t wr_id)
{
    CHECK(try_send(a, sends(1, wr_id)), ==, 0);
    return efa_send_completion(&qp, CHECK(efa_queue_take(&qp.sq)));
}

struct efa_cqe posted_receive(uint64_t wr_id)
{
    post_receive(a, wr_id, 64);
    return efa_recv_completion(&qp, CHECK(efa_queue_take(&qp.rq)), 8);
}

unsigned fill_send_queue(void)
{
    unsigned posted = 0;

    while (posted <= 2 * DEPTH && try_send(a, sends(1, posted)) == 0)
        posted++;
    return posted;
}

void push(struct efa_cqe cqe)
{
    efa_cq_push(&cq, cqe.flags & CQE_SEND ? qp.sq.sub_cq : qp.rq.sub_cq, cqe);
}

void complete_sends(void)
{
    for (const struct efa_wqe *wqe; (wqe = efa_queue_take(&qp.sq));)
        push(efa_send_completion(&qp, wqe));
}

struct ibv_wc completed(struct efa_cqe cqe)
{
    struct ibv_wc wc;

    push(cqe);
    CHECK(ibv_poll_cq(cq.verbs, 1, &wc), ==, 1);
    return wc;
}

void require_rejected(struct efa_cqe cqe)
{
    struct ibv_wc wc;

    push(cqe);
    CHECK(ibv_poll_cq(cq.verbs, 1, &wc), ==, -EINVAL);
    CHECK(ibv_poll_cq(cq.verbs, 1, &wc), ==, 0);
}

int start_poll(void)
{
    return ibv_start_poll(cq.extended, &(struct ibv_poll_cq_attr){0});
}
