/* efadv calls on a device that the called library does not serve. */
#include <dlfcn.h>

#include "loop.h"

/* The function of this name in the library that OTHER_LIBEFA names. */
#define OTHER(function) ((__typeof__(&function))other_function(#function))

static void *other_function(const char *name)
{
    void *library = dlopen(getenv("OTHER_LIBEFA"), RTLD_NOW);
    REQUIRE(library);
    void *function = dlsym(library, name);
    REQUIRE(function && function != dlsym(RTLD_DEFAULT, name));
    return function;
}

SCENARIO(forwarded)
{
    struct loop loop = loop_open(0);
    struct efadv_device_attr expected, found;
    struct efadv_ah_attr ah;

    REQUIRE_EQUAL(efadv_query_device(loop.session.context, &expected, sizeof(expected)), 0);
    REQUIRE_EQUAL(OTHER(efadv_query_device)(loop.session.context, &found, sizeof(found)), 0);
    REQUIRE(memcmp(&found, &expected, sizeof(found)) == 0);
    REQUIRE_EQUAL(OTHER(efadv_query_ah)(loop.session.ah, &ah, sizeof(ah)), 0);
    REQUIRE(OTHER(efadv_cq_from_ibv_cq_ex)(loop.cq.extended) ==
            efadv_cq_from_ibv_cq_ex(loop.cq.extended));

    struct ibv_qp_init_attr_ex attr = efa_qp_attributes(&loop.session, loop.cq.verbs, DEPTH);
    struct efadv_qp_init_attr srd = {0};
    struct ibv_qp *qp = OTHER(efadv_create_qp_ex)(loop.session.context, &attr, &srd, sizeof(srd));
    REQUIRE(qp);
    make_ready(qp);
    REQUIRE_EQUAL(ibv_destroy_qp(qp), 0);
}

SCENARIO(newer_than_the_owner)
{
    struct session session = session_open();
    struct efadv_rq_depth_attr attr = {.max_recv_sge = 1};

    REQUIRE_EQUAL(OTHER(efadv_get_max_rq_depth)(session.context, &attr, sizeof(attr)), -EOPNOTSUPP);
}

SCENARIO(not_an_efa)
{
    struct session session = session_open();
    struct efadv_device_attr device;
    struct efadv_rq_depth_attr depth = {0};
    struct efadv_ah_attr ah;
    struct efadv_mr_attr mr;
    struct ibv_qp_init_attr qp = {.qp_type = IBV_QPT_DRIVER};

    REQUIRE_EQUAL(efadv_query_device(session.context, &device, sizeof(device)), EOPNOTSUPP);
    REQUIRE_EQUAL(efadv_get_max_rq_depth(session.context, &depth, sizeof(depth)), -EOPNOTSUPP);
    REQUIRE_EQUAL(efadv_query_ah(session.ah, &ah, sizeof(ah)), EOPNOTSUPP);
    REQUIRE_EQUAL(efadv_query_mr(session.mr, &mr, sizeof(mr)), EOPNOTSUPP);
    errno = 0;
    REQUIRE(!efadv_create_driver_qp(session.pd, &qp, EFADV_QP_DRIVER_TYPE_SRD));
    REQUIRE_EQUAL(errno, EOPNOTSUPP);
}
