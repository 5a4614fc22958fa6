/* efadv calls on a device that the called library does not serve. */
#define SCENARIO_DEFAULTS .devices = "efa", .providers = "ferrule", .manual = "yes"
#include "rig/efa_loop.h"

/* The function of this name in the library that OTHER_LIBEFA names. */
#define OTHER(function) ((__typeof__(&function))other_function(#function))

static void *other_function(const char *name)
{
    void *library = CHECK(dlopen(getenv("OTHER_LIBEFA"), RTLD_NOW));
    void *function = dlsym(library, name);
    CHECK(function && function != dlsym(RTLD_DEFAULT, name));
    return function;
}

SCENARIO(forwarded)
{
    struct efadv_device_attr expected, found;
    struct efadv_ah_attr ah;

    open_all(.wide_ids = true);
    CHECK(efadv_query_device(a->context, &expected, sizeof(expected)), ==, 0);
    CHECK(OTHER(efadv_query_device)(a->context, &found, sizeof(found)), ==, 0);
    CHECK(memcmp(&found, &expected, sizeof(found)), ==, 0);
    CHECK(OTHER(efadv_query_ah)(a->ah, &ah, sizeof(ah)), ==, 0);
    CHECK(OTHER(efadv_cq_from_ibv_cq_ex)(cq.extended) == efadv_cq_from_ibv_cq_ex(cq.extended));

    struct efadv_qp_init_attr srd = {0};
    struct ibv_qp *other =
        CHECK(OTHER(efadv_create_qp_ex)(a->context, &qp_attr, &srd, sizeof(srd)));
    make_ready(other);
    CHECK(ibv_destroy_qp(other), ==, 0);
}

SCENARIO(newer_than_the_owner)
{
    struct efadv_rq_depth_attr attr = {.max_recv_sge = 1};

    open_rig();
    CHECK(OTHER(efadv_get_max_rq_depth)(a->context, &attr, sizeof(attr)), ==, -EOPNOTSUPP);
}

SCENARIO(not_an_efa, .devices = "hfi1")
{
    struct efadv_device_attr device;
    struct efadv_rq_depth_attr depth = {0};
    struct efadv_ah_attr ah;
    struct efadv_mr_attr mr;
    struct ibv_qp_init_attr other = {.qp_type = IBV_QPT_DRIVER};

    open_rig();
    CHECK(efadv_query_device(a->context, &device, sizeof(device)), ==, EOPNOTSUPP);
    CHECK(efadv_get_max_rq_depth(a->context, &depth, sizeof(depth)), ==, -EOPNOTSUPP);
    CHECK(efadv_query_ah(a->ah, &ah, sizeof(ah)), ==, EOPNOTSUPP);
    CHECK(efadv_query_mr(a->mr, &mr, sizeof(mr)), ==, EOPNOTSUPP);
    CHECK(ERRNO(efadv_create_driver_qp(a->pd, &other, EFADV_QP_DRIVER_TYPE_SRD)), ==, EOPNOTSUPP);
}
