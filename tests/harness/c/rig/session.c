#include "session.h"

#include "require.h"

#include <dlfcn.h>
#include <limits.h>
#include <sys/mman.h>

enum {
    ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                 IBV_ACCESS_REMOTE_ATOMIC,
};

struct ibv_device *first_device(void)
{
    /* The list is kept, because it holds the device. */
    static struct ibv_device **devices;
    if (!devices)
        devices = ibv_get_device_list(NULL);
    REQUIRE(devices && devices[0]);
    return devices[0];
}

bool is_efa(const struct ibv_context *context)
{
    return strncmp(context->device->name, "efa", 3) == 0;
}

static void require_expected_provider(const struct ibv_context *context)
{
    const char *expected = getenv("RIG_PROVIDER");
    char path[PATH_MAX];
    Dl_info library;

    /* The device's table of operations follows its public part, and no preload library wraps it. */
    REQUIRE(dladdr(*(void **)(context->device + 1), &library));
    REQUIRE(expected && realpath(library.dli_fname, path));
    if (strncmp(path, expected, strlen(expected)))
        FAIL("the device is served by %s, not by a library under %s", path, expected);
}

static uint8_t *fixed_buffer(void)
{
    static uint8_t *buffer;
    if (!buffer) {
        /* Above 4 GiB, so that both halves of an address matter. */
        buffer = mmap((void *)0x1230000000, SESSION_BUFFER_SIZE, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        REQUIRE(buffer != MAP_FAILED);
        for (size_t i = 0; i < SESSION_BUFFER_SIZE; i++)
            buffer[i] = i * 7 + (i >> 8) + 1;
    }
    return buffer;
}

struct session session_open(void)
{
    struct session session = {.buffer = fixed_buffer()};

    session.context = ibv_open_device(first_device());
    REQUIRE(session.context);
    require_expected_provider(session.context);
    session.pd = ibv_alloc_pd(session.context);
    REQUIRE(session.pd);
    session.mr = ibv_reg_mr(session.pd, session.buffer, SESSION_BUFFER_SIZE,
                            is_efa(session.context) ? IBV_ACCESS_LOCAL_WRITE : ALL_ACCESS);
    REQUIRE(session.mr);
    struct ibv_ah_attr address = own_address(session.context);
    session.ah = ibv_create_ah(session.pd, &address);
    REQUIRE(session.ah);
    return session;
}

void session_close(struct session *session)
{
    REQUIRE_EQUAL(ibv_destroy_ah(session->ah), 0);
    REQUIRE_EQUAL(ibv_dereg_mr(session->mr), 0);
    REQUIRE_EQUAL(ibv_dealloc_pd(session->pd), 0);
    REQUIRE_EQUAL(ibv_close_device(session->context), 0);
}

struct ibv_ah_attr own_address(struct ibv_context *context)
{
    struct ibv_ah_attr address = {.port_num = 1};

    if (is_efa(context)) {
        address.is_global = 1;
        REQUIRE_EQUAL(ibv_query_gid(context, 1, 0, &address.grh.dgid), 0);
    } else {
        struct ibv_port_attr port;
        REQUIRE_EQUAL(ibv_query_port(context, 1, &port), 0);
        address.dlid = port.lid;
    }
    return address;
}

struct ibv_pd *thread_domain(struct ibv_pd *pd)
{
    struct ibv_td *td = ibv_alloc_td(pd->context, &(struct ibv_td_init_attr){0});
    REQUIRE(td);
    struct ibv_pd *parent = ibv_alloc_parent_domain(
        pd->context, &(struct ibv_parent_domain_init_attr){.pd = pd, .td = td});
    REQUIRE(parent);
    return parent;
}

int transition(struct ibv_qp *qp, enum ibv_qp_state state, struct ibv_qp_attr *attr)
{
    bool reliable = qp->qp_type == IBV_QPT_RC;
    bool connected = reliable || qp->qp_type == IBV_QPT_UC;

    *attr = (struct ibv_qp_attr){
        .qp_state = state,
        .port_num = 1,
        .qkey = SESSION_QKEY,
        .qp_access_flags = ALL_ACCESS,
        .path_mtu = IBV_MTU_4096,
        .dest_qp_num = qp->qp_num,
        .max_rd_atomic = 1,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = 12,
        .timeout = 14,
        .retry_cnt = 7,
        .rnr_retry = 7,
    };
    switch (state) {
    case IBV_QPS_INIT:
        return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
               (connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
    case IBV_QPS_RTR:
        if (!connected)
            return IBV_QP_STATE;
        attr->ah_attr = own_address(qp->context);
        return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
    case IBV_QPS_RTS:
        if (qp->state != IBV_QPS_RTR)
            return IBV_QP_STATE;
        return IBV_QP_STATE | IBV_QP_SQ_PSN |
               (reliable
                    ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC
                    : 0);
    default:
        return IBV_QP_STATE;
    }
}

void move_to(struct ibv_qp *qp, enum ibv_qp_state state)
{
    struct ibv_qp_attr attr;
    int mask = transition(qp, state, &attr);
    REQUIRE_EQUAL(ibv_modify_qp(qp, &attr, mask), 0);
}

void make_ready(struct ibv_qp *qp)
{
    move_to(qp, IBV_QPS_INIT);
    move_to(qp, IBV_QPS_RTR);
    move_to(qp, IBV_QPS_RTS);
}
