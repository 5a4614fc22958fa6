/* Random calls of efadv's queries, with structs of every length, and of the completion counters. */
#include "efa_calls.h"

/* A caller's struct, with room behind it to see what else is written. */
union output {
    uint8_t bytes[64];
    struct efadv_device_attr device;
    struct efadv_ah_attr ah;
    struct efadv_mr_attr mr;
    struct efadv_cq_attr cq;
    struct efadv_wq_attr wq;
};

static union output dirty_output(void)
{
    union output output;
    memset(&output, 0xa5, sizeof(output));
    return output;
}

/* In whole words, because the C provider overruns a length that ends inside a field. */
static uint32_t some_length(uint32_t own)
{
    return ONE_IN(2) ? own : 8 * BELOW(sizeof(union output) / 8 + 1);
}

void query_efa_device(void)
{
    union output output = dirty_output();

    say_result(efadv_query_device(a->context, &output.device, some_length(sizeof(output.device))));
    say_bytes("attributes", &output, sizeof(output));
}

void query_address(void)
{
    union output output = dirty_output();
    struct ibv_ah *ah = some_ah();

    say_result(efadv_query_ah(ah, &output.ah, some_length(sizeof(output.ah))));
    say_bytes("attributes", &output, sizeof(output));
}

void query_region(void)
{
    union output output = dirty_output();
    struct ibv_mr *mr = regions[BELOW(REGIONS)];

    if (!old_api &&
        say_result(efadv_query_mr(mr ? mr : a->mr, &output.mr, some_length(sizeof(output.mr)))))
        say_bytes("attributes", &output, sizeof(output));
}

void query_depths(void)
{
    struct efadv_sq_depth_attr send = {.comp_mask = MOSTLY(0, 1)};
    struct efadv_rq_depth_attr receive = {0};

    if (old_api)
        return;
    send.flags = BELOW(2);
    send.max_send_sge = BELOW(4);
    send.max_rdma_sge = MOSTLY(BELOW(2), 2);
    send.max_inline_data = PICK(0, 32, 33, 80, 81);
    say_result(efadv_get_max_sq_depth(a->context, &send, MOSTLY(sizeof(send), 16)));
    receive.comp_mask = MOSTLY(0, 1);
    receive.max_recv_sge = 1 + BELOW(4);
    say_result(efadv_get_max_rq_depth(a->context, &receive, MOSTLY(sizeof(receive), 8)));
}

/* Replaces a pointer by 1 if it is the one that the device has. */
static void mask_pointer(void *field, const volatile void *expected)
{
    if (memcmp(field, &expected, sizeof(expected)) == 0)
        memcpy(field, &(uintptr_t){1}, sizeof(uintptr_t));
}

static void say_queue(union output *output, const struct efa_queue *queue)
{
    mask_pointer(&output->wq.buffer, queue->ring);
    mask_pointer(&output->wq.doorbell, queue->doorbell);
    say_bytes("queue", output, sizeof(*output));
}

void query_queues(void)
{
    const struct cq_slot *cq = some_cq();
    const struct qp_slot *qp = some_qp();
    union output output = dirty_output(), send = dirty_output(), receive = dirty_output();

    if (old_api)
        return;
    if (cq) {
        say_result(efadv_query_cq(cq->device.verbs, &output.cq, some_length(sizeof(output.cq))));
        mask_pointer(&output.cq.buffer, cq->device.ring);
        mask_pointer(&output.cq.doorbell, cq->device.doorbell);
        say_bytes("CQ", &output, sizeof(output));
    }
    if (qp) {
        say_result(efadv_query_qp_wqs(qp->device.verbs, &send.wq, &receive.wq,
                                      some_length(sizeof(send.wq))));
        say_queue(&send, &qp->device.sq);
        say_queue(&receive, &qp->device.rq);
    }
}

static struct ibv_comp_cntr *create_counter(void)
{
    static uint64_t values[2];
    struct ibv_comp_cntr_init_attr attr = {.type = MOSTLY(0, IBV_COMP_CNTR_TYPE_BYTES)};
    struct efadv_comp_cntr_init_attr efa = {0};
    struct ibv_comp_cntr_caps caps = {0};

    say_result(ibv_query_comp_cntr_caps(a->context, &caps));
    say_bytes("capabilities", &caps, sizeof(caps));
    attr.flags = MOSTLY(0, 1);
    if (ONE_IN(2))
        return ibv_create_comp_cntr(a->context, &attr);
    efa.comp_mask = MOSTLY(0, 1);
    efa.flags = MOSTLY(BELOW(4), 4);
    efa.comp_cntr_ext_mem.ptr = (uint8_t *)&values[0] + MOSTLY(0, 1);
    efa.err_cntr_ext_mem.ptr = (uint8_t *)&values[1];
    efa.err_cntr_ext_mem.type = MOSTLY(EFADV_MEMORY_LOCATION_VA, 7);
    return efadv_create_comp_cntr(a->context, &attr, &efa, MOSTLY(sizeof(efa), 16));
}

void use_counter(void)
{
    static struct ibv_comp_cntr *counter;
    int (*const changes[])(struct ibv_comp_cntr *, uint64_t) = {
        ibv_set_comp_cntr, ibv_set_err_comp_cntr, ibv_inc_comp_cntr, ibv_inc_err_comp_cntr};
    const struct qp_slot *qp = some_qp();
    uint64_t completions = 0, errors = 0;

    if (old_api)
        return;
    if (!counter) {
        say_created(counter = create_counter());
    } else if (ONE_IN(4)) {
        if (say_result(ibv_destroy_comp_cntr(counter)))
            counter = NULL;
    } else if (qp && ONE_IN(2)) {
        struct ibv_qp_attach_comp_cntr_attr attr = {.comp_mask = MOSTLY(0, 1)};
        attr.op_mask = BELOW(8);
        say_result(ibv_qp_attach_comp_cntr(qp->device.verbs, counter, &attr));
    } else {
        unsigned change = BELOW(LENGTH(changes));
        say_result(changes[change](counter, BELOW(1000)));
        say_result(ibv_read_comp_cntr(counter, &completions));
        say_result(ibv_read_err_comp_cntr(counter, &errors));
        say("counts %llu %llu", (unsigned long long)completions, (unsigned long long)errors);
    }
}
