#include "objects.h"

#include "efa_device.h"
#include "require.h"
#include "rvt_device.h"

#include <sys/mman.h>
#include <unistd.h>

enum { DEPTH = 64, DMABUF_SIZE = 1 << 16 };

struct session session;
static struct ibv_comp_channel *channel;
static struct ibv_cq *cq;
static struct ibv_ah_attr address;
static int dmabuf;

static void *new_context(void)
{
    return ibv_open_device(first_device());
}

static void *new_pd(void)
{
    return ibv_alloc_pd(session.context);
}

static void *new_td(void)
{
    return ibv_alloc_td(session.context, &(struct ibv_td_init_attr){0});
}

static void *new_parent_domain(void)
{
    return ibv_alloc_parent_domain(session.context,
                                   &(struct ibv_parent_domain_init_attr){.pd = session.pd});
}

static void *new_mr(void)
{
    return ibv_reg_mr(session.pd, session.buffer, 4096, IBV_ACCESS_LOCAL_WRITE);
}

static void *new_dmabuf_mr(void)
{
    return ibv_reg_dmabuf_mr(session.pd, 0, 4096, 0, dmabuf, IBV_ACCESS_LOCAL_WRITE);
}

static void *new_ah(void)
{
    return ibv_create_ah(session.pd, &address);
}

static void *new_cq(void)
{
    return ibv_create_cq(session.context, DEPTH, NULL, channel, 0);
}

static void *new_extended_cq(void)
{
    return ibv_create_cq_ex(session.context, &(struct ibv_cq_init_attr_ex){.cqe = DEPTH});
}

static void *new_dmabuf_cq(void)
{
    struct ibv_cq_init_attr_ex attr = {.cqe = DEPTH, .channel = channel};
    struct efadv_cq_init_attr efa = {.flags = EFADV_CQ_INIT_FLAGS_EXT_MEM_DMABUF,
                                     .ext_mem_dmabuf = {.length = DMABUF_SIZE, .fd = dmabuf}};

    return efadv_create_cq(session.context, &attr, &efa, sizeof(efa));
}

static void *new_ud_qp(void)
{
    struct ibv_qp_init_attr attr = rvt_qp_attributes(cq, DEPTH);

    attr.qp_type = IBV_QPT_UD;
    return ibv_create_qp(session.pd, &attr);
}

static void *new_extended_qp(void)
{
    struct ibv_qp_init_attr_ex attr = efa_qp_attributes(&session, cq, DEPTH);

    attr.cap.max_inline_data = 0;
    attr.qp_type = is_efa(session.context) ? IBV_QPT_DRIVER : IBV_QPT_RC;
    return efa_try_create_qp(&attr);
}

static void *new_srq(void)
{
    return ibv_create_srq(session.pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1, 0}});
}

static void *new_counter(void)
{
    return ibv_create_comp_cntr(session.context, &(struct ibv_comp_cntr_init_attr){0});
}

#define DESTROYER(function)                                                                        \
    static int by_##function(void *object)                                                         \
    {                                                                                              \
        return function(object);                                                                   \
    }

DESTROYER(ibv_close_device)
DESTROYER(ibv_dealloc_pd)
DESTROYER(ibv_dealloc_td)
DESTROYER(ibv_dereg_mr)
DESTROYER(ibv_destroy_ah)
DESTROYER(ibv_destroy_cq)
DESTROYER(ibv_destroy_qp)
DESTROYER(ibv_destroy_srq)
DESTROYER(ibv_destroy_comp_cntr)

static const struct kind kinds[] = {
    {"PD", ON_BOTH, new_pd, by_ibv_dealloc_pd, true},
    {"thread domain", ON_BOTH, new_td, by_ibv_dealloc_td, false},
    {"parent domain", ON_BOTH, new_parent_domain, by_ibv_dealloc_pd, false},
    {"region", ON_BOTH, new_mr, by_ibv_dereg_mr, true},
    {"dmabuf region", ON_EFA, new_dmabuf_mr, by_ibv_dereg_mr, true},
    {"address handle", ON_BOTH, new_ah, by_ibv_destroy_ah, true},
    {"CQ", ON_BOTH, new_cq, by_ibv_destroy_cq, true},
    {"extended CQ", ON_BOTH, new_extended_cq, by_ibv_destroy_cq, true},
    {"dmabuf CQ", ON_EFA, new_dmabuf_cq, by_ibv_destroy_cq, true},
    {"UD QP", ON_BOTH, new_ud_qp, by_ibv_destroy_qp, true},
    {"extended QP", ON_BOTH, new_extended_qp, by_ibv_destroy_qp, true},
    {"SRQ", ON_RDMAVT, new_srq, by_ibv_destroy_srq, true},
    {"counter", ON_EFA, new_counter, by_ibv_destroy_comp_cntr, true},
    /* Last, because the tap follows the context that was opened last. */
    {"context", ON_BOTH, new_context, by_ibv_close_device, false},
};

void for_each_kind(void (*visit)(const struct kind *kind))
{
    session = session_open();
    channel = ibv_create_comp_channel(session.context);
    cq = ibv_create_cq(session.context, DEPTH, NULL, NULL, 0);
    address = own_address(session.context);
    dmabuf = memfd_create("dmabuf", 0);
    REQUIRE(channel && cq && dmabuf >= 0 && ftruncate(dmabuf, DMABUF_SIZE) == 0);

    for (const struct kind *kind = kinds; kind < kinds + LENGTH(kinds); kind++) {
        if (!(kind->devices & (is_efa(session.context) ? ON_EFA : ON_RDMAVT)))
            continue;
        /* This first one also pays for whatever is set up once. */
        void *object = kind->create();
        if (!object) {
            printf("%s: errno %d\n", kind->name, errno);
            continue;
        }
        REQUIRE_EQUAL(kind->destroy(object), 0);
        visit(kind);
    }
}

void close_kinds(void)
{
    REQUIRE_EQUAL(ibv_destroy_cq(cq), 0);
    REQUIRE_EQUAL(ibv_destroy_comp_channel(channel), 0);
    /* The kernel refuses to free the PD if anything in it has leaked. */
    session_close(&session);
}
