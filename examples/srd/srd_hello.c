/*
 * Sends one message between two SRD queue pairs, from the first EFA device to the last.
 *
 *     cc -o srd_hello srd_hello.c $(pkg-config --cflags --libs libefa libibverbs)
 *     ferrule run --sim efa -- ./srd_hello
 */
#include <errno.h>
#include <infiniband/efadv.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PORT = 1, QKEY = 0x1234, DEPTH = 16 };

struct endpoint {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_mr *mr;
    struct ibv_cq_ex *cq;
    struct ibv_qp *qp;
    char buffer[64];
};

/* For calls that return 0 or an errno. */
static void check(int error, const char *call)
{
    if (error) {
        fprintf(stderr, "%s: %s\n", call, strerror(error));
        exit(EXIT_FAILURE);
    }
}

/* For calls that return NULL and set errno. */
static void *created(void *object, const char *call)
{
    if (!object) {
        perror(call);
        exit(EXIT_FAILURE);
    }
    return object;
}

static void create_qp(struct endpoint *self)
{
    struct ibv_qp_init_attr_ex attr = {
        .send_cq = ibv_cq_ex_to_cq(self->cq),
        .recv_cq = ibv_cq_ex_to_cq(self->cq),
        .cap = {.max_send_wr = DEPTH, .max_recv_wr = DEPTH, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_DRIVER,
        .sq_sig_all = 1,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = self->pd,
        .send_ops_flags = IBV_QP_EX_WITH_SEND,
    };
    struct efadv_qp_init_attr efa = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
    self->qp =
        created(efadv_create_qp_ex(self->context, &attr, &efa, sizeof(efa)), "efadv_create_qp_ex");

    struct ibv_qp_attr state = {.qp_state = IBV_QPS_INIT, .port_num = PORT, .qkey = QKEY};
    int binding = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
    check(ibv_modify_qp(self->qp, &state, IBV_QP_STATE | binding), "ibv_modify_qp to INIT");
    state.qp_state = IBV_QPS_RTR;
    check(ibv_modify_qp(self->qp, &state, IBV_QP_STATE), "ibv_modify_qp to RTR");
    state.qp_state = IBV_QPS_RTS;
    check(ibv_modify_qp(self->qp, &state, IBV_QP_STATE | IBV_QP_SQ_PSN), "ibv_modify_qp to RTS");
}

static void open_endpoint(struct endpoint *self, struct ibv_device *device)
{
    struct efadv_device_attr limits;
    struct ibv_cq_init_attr_ex cq = {.cqe = 2 * DEPTH, .wc_flags = IBV_WC_EX_WITH_BYTE_LEN};

    self->context = created(ibv_open_device(device), "ibv_open_device");
    check(efadv_query_device(self->context, &limits, sizeof(limits)), "efadv_query_device");
    printf("%s takes %u bytes inline\n", ibv_get_device_name(device), limits.inline_buf_size);

    self->pd = created(ibv_alloc_pd(self->context), "ibv_alloc_pd");
    self->mr = ibv_reg_mr(self->pd, self->buffer, sizeof(self->buffer), IBV_ACCESS_LOCAL_WRITE);
    created(self->mr, "ibv_reg_mr");
    self->cq = created(ibv_create_cq_ex(self->context, &cq), "ibv_create_cq_ex");
    create_qp(self);
}

static void close_endpoint(struct endpoint *self)
{
    check(ibv_destroy_qp(self->qp), "ibv_destroy_qp");
    check(ibv_destroy_cq(ibv_cq_ex_to_cq(self->cq)), "ibv_destroy_cq");
    check(ibv_dereg_mr(self->mr), "ibv_dereg_mr");
    check(ibv_dealloc_pd(self->pd), "ibv_dealloc_pd");
    ibv_close_device(self->context);
}

/* Waits for one completion, and returns its byte count, which only a receive has. */
static int await_completion(struct endpoint *self)
{
    struct ibv_poll_cq_attr attr = {0};
    int error;

    while ((error = ibv_start_poll(self->cq, &attr)) == ENOENT)
        ;
    check(error, "ibv_start_poll");
    if (self->cq->status != IBV_WC_SUCCESS) {
        fprintf(stderr, "%s; see: ferrule explain efa %u\n", ibv_wc_status_str(self->cq->status),
                ibv_wc_read_vendor_err(self->cq));
        exit(EXIT_FAILURE);
    }
    int length = (int)ibv_wc_read_byte_len(self->cq);
    ibv_end_poll(self->cq);
    return length;
}

static void post_receive(struct endpoint *self)
{
    struct ibv_sge sge = {(uintptr_t)self->buffer, sizeof(self->buffer), self->mr->lkey};
    struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1}, *bad;

    check(ibv_post_recv(self->qp, &wr, &bad), "ibv_post_recv");
}

static void send_buffer(struct endpoint *self, const struct endpoint *peer)
{
    struct ibv_ah_attr address = {.is_global = 1, .port_num = PORT};
    check(ibv_query_gid(peer->context, PORT, 0, &address.grh.dgid) ? errno : 0, "ibv_query_gid");
    struct ibv_ah *ah = created(ibv_create_ah(self->pd, &address), "ibv_create_ah");

    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(self->qp);
    ibv_wr_start(qp);
    qp->wr_id = 1;
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_send(qp);
    ibv_wr_set_sge(qp, self->mr->lkey, (uintptr_t)self->buffer, strlen(self->buffer));
    ibv_wr_set_ud_addr(qp, ah, peer->qp->qp_num, QKEY);
    check(ibv_wr_complete(qp), "ibv_wr_complete");

    await_completion(self);
    check(ibv_destroy_ah(ah), "ibv_destroy_ah");
}

int main(void)
{
    static struct endpoint sender = {.buffer = "hello over SRD"}, receiver;
    int count;
    struct ibv_device **devices = created(ibv_get_device_list(&count), "ibv_get_device_list");

    check(count ? 0 : ENODEV, "ibv_get_device_list");
    open_endpoint(&sender, devices[0]);
    open_endpoint(&receiver, devices[count - 1]);
    ibv_free_device_list(devices);

    post_receive(&receiver);
    send_buffer(&sender, &receiver);
    printf("received \"%.*s\"\n", await_completion(&receiver), receiver.buffer);

    close_endpoint(&sender);
    close_endpoint(&receiver);
    return strcmp(sender.buffer, receiver.buffer) ? EXIT_FAILURE : EXIT_SUCCESS;
}
