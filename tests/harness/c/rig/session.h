/*
 * The first device, opened with what nearly every program needs. Programs are compiled once,
 * against release 65's headers, and run on 44 too, so what 44 lacks is a weak symbol.
 */
#pragma once

#include <infiniband/efadv.h>
#include <infiniband/verbs.h>

#pragma weak efadv_create_comp_cntr
#pragma weak efadv_get_max_rq_depth
#pragma weak efadv_get_max_sq_depth
#pragma weak efadv_qp_from_ibv_qp_ex
#pragma weak efadv_query_cq
#pragma weak efadv_query_mr
#pragma weak efadv_query_qp_wqs
#pragma weak _ibv_query_comp_cntr_caps
#pragma weak ibv_create_comp_cntr
#pragma weak ibv_destroy_comp_cntr
#pragma weak ibv_inc_comp_cntr
#pragma weak ibv_inc_err_comp_cntr
#pragma weak ibv_qp_attach_comp_cntr
#pragma weak ibv_query_port_speed
#pragma weak ibv_read_comp_cntr
#pragma weak ibv_read_err_comp_cntr
#pragma weak ibv_set_comp_cntr
#pragma weak ibv_set_err_comp_cntr

enum { SESSION_BUFFER_SIZE = 1 << 17, SESSION_QKEY = 0x11223344 };

struct session {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_mr *mr;
    struct ibv_ah *ah;
    /* Registered, filled with a pattern, and at the same address in every run. */
    uint8_t *buffer;
};

struct ibv_device *first_device(void);

/* Exits unless the library that RIG_PROVIDER names serves the device. */
struct session session_open(void);
void session_close(struct session *session);

bool is_efa(const struct ibv_context *context);

/* The address of the device's own port. */
struct ibv_ah_attr own_address(struct ibv_context *context);

/* A parent domain over `pd` with a thread domain of its own. */
struct ibv_pd *thread_domain(struct ibv_pd *pd);

/* The attributes and mask that take `qp` to `state`, connected to itself if its type connects. */
int transition(struct ibv_qp *qp, enum ibv_qp_state state, struct ibv_qp_attr *attr);
void move_to(struct ibv_qp *qp, enum ibv_qp_state state);
/* From RESET to RTS. */
void make_ready(struct ibv_qp *qp);
