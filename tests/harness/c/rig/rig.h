/*
 * The rig examines a provider with the program playing the device. Its programs are compiled once,
 * against release 65's headers, and run on 44 too, so what 44 lacks is a weak symbol.
 */
#pragma once

#include "check.h"
#include "endpoint.h"

#include <string.h>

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

/*
 * As new_domain(), with an address handle for its own port and a buffer that is at the same address
 * in every run. Sets `a`. Fails unless the library that RIG_PROVIDER names serves the device.
 */
#define open_rig(...) rig_with(OPTIONS(__VA_ARGS__))
struct endpoint *rig_with(struct options options);
