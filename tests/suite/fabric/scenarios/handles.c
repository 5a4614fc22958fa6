/* Commands name an object by its public `handle`, whatever the program has put there. */
#include "kit.h"

/* Evaluates `call` while the object has a handle that names nothing. */
#define GARBLED(object, call)                                                                      \
    ({                                                                                             \
        const uint32_t handle_ = (object)->handle;                                                 \
        (object)->handle = 0xdeadbeef;                                                             \
        __auto_type outcome_ = (call);                                                             \
        (object)->handle = handle_;                                                                \
        outcome_;                                                                                  \
    })

SCENARIO(a_wrong_handle_fails_the_command)
{
    a = new_loop(.type = IBV_QPT_UD);
    struct ibv_qp_init_attr_ex attr =
        init_attr(OPTIONS(.pd = a->pd, .cq = a->cq, .type = IBV_QPT_UD));

    CHECK(!GARBLED(a->pd, ibv_reg_mr(a->pd, a->buffer, 64, 0)));
    CHECK(!GARBLED(a->pd, ibv_create_ah(a->pd, &a->address)));
    CHECK(!GARBLED(a->pd, try_qp(&attr)));
    CHECK(!GARBLED(a->cq, try_qp(&attr)));
    a->attr.qp_state = IBV_QPS_RESET;
    CHECK(GARBLED(a->qp, ibv_modify_qp(a->qp, &a->attr, IBV_QP_STATE)), !=, 0);
    CHECK(GARBLED(a->qp, ibv_query_qp(a->qp, &a->attr, IBV_QP_STATE, (void *)&attr)), !=, 0);
    if (!is_efa(a->context)) {
        struct ibv_srq_init_attr shape = {.attr = {.max_wr = 4, .max_sge = 1}};
        struct ibv_srq *srq = CHECK(ibv_create_srq(a->pd, &shape));
        CHECK(!GARBLED(a->pd, ibv_create_srq(a->pd, &shape)));
        CHECK(GARBLED(srq, ibv_destroy_srq(srq)), ==, ENOENT);
        CHECK(GARBLED(a->cq, ibv_req_notify_cq(a->cq, 0)), !=, 0);
        CHECK(ibv_destroy_srq(srq), ==, 0);
    }
    /* Only rdmavt takes its sends in a command. */
    if (!is_efa(a->context) && strncmp(a->context->device->name, "rxe", 3)) {
        CHECK(GARBLED(a->ah, try_send(a, request(a, 1, IBV_WR_SEND, 8))), !=, 0);
        CHECK(GARBLED(a->qp, try_send(a, request(a, 1, IBV_WR_SEND, 8))), !=, 0);
    }
    CHECK(GARBLED(a->pd, ibv_dealloc_pd(a->pd)), ==, ENOENT);
    CHECK(GARBLED(a->cq, ibv_destroy_cq(a->cq)), ==, ENOENT);
    CHECK(GARBLED(a->mr, ibv_dereg_mr(a->mr)), ==, ENOENT);
    CHECK(GARBLED(a->ah, ibv_destroy_ah(a->ah)), ==, ENOENT);
    CHECK(GARBLED(a->qp, ibv_destroy_qp(a->qp)), ==, ENOENT);
}

/* libefa 44 frees a QP's memory before it asks the kernel. */
SCENARIO(objects_outlive_a_destroy_with_a_wrong_handle, .providers = "ferrule")
{
    run_a_wrong_handle_fails_the_command();
    bounce(a, 7);
    close_endpoint(a);
}
