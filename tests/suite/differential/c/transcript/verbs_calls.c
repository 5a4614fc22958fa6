#include "transcript.h"

struct ibv_pd *domains[DOMAINS];
struct ibv_mr *regions[REGIONS];
static struct ibv_ah *addresses[ADDRESSES];

struct ibv_pd *some_pd(void)
{
    struct ibv_pd *pd = domains[BELOW(DOMAINS)];
    return pd ? pd : a->pd;
}

struct ibv_ah *some_ah(void)
{
    struct ibv_ah *ah = addresses[BELOW(ADDRESSES)];
    return ah ? ah : a->ah;
}

struct ibv_sge some_sge(uint32_t max_length)
{
    struct ibv_sge sge = {.addr = (uintptr_t)a->buffer + BELOW(4096)};

    sge.length = ONE_IN(4) ? max_length : BELOW(max_length + 1);
    sge.lkey = ONE_IN(4) ? (uint32_t)rng_next(&rng) : a->mr->lkey;
    return sge;
}

void toggle_pd(void)
{
    struct ibv_pd **slot = &domains[BELOW(DOMAINS)];

    if (!*slot)
        say_created(*slot = ibv_alloc_pd(a->context));
    else if (say_result(ibv_dealloc_pd(*slot)))
        *slot = NULL;
}

/* A parent domain may be freed under its regions and addresses, which the API doesn't allow. */
static struct ibv_pd *some_plain_pd(void)
{
    struct ibv_pd *pd = some_pd();
    return pd->handle == a->pd->handle ? a->pd : pd;
}

static struct ibv_mr *register_dmabuf(struct ibv_pd *pd, size_t length, int access)
{
    int fd = memory_file(1 << 16, NULL);
    uint64_t offset = MOSTLY(4096, 0, 1 << 20);
    struct ibv_mr *mr = ibv_reg_dmabuf_mr(pd, offset, length, 1 << 20, MOSTLY(fd, -1), access);
    int error = errno;
    close(fd);
    errno = error;
    return mr;
}

void toggle_region(void)
{
    struct ibv_mr **slot = &regions[BELOW(REGIONS)];

    if (*slot) {
        if (say_result(ibv_dereg_mr(*slot)))
            *slot = NULL;
        return;
    }
    struct ibv_pd *pd = some_plain_pd();
    uint8_t *start = a->buffer + BELOW(8192);
    size_t length = MOSTLY(1 + BELOW(8192), 0, SIZE_MAX);
    unsigned access = BELOW(8);
    access |=
        MOSTLY(0, IBV_ACCESS_REMOTE_ATOMIC, IBV_ACCESS_MW_BIND, IBV_ACCESS_ON_DEMAND, 1 << 15);
    /* Optional flags reach the kernel only if the context was opened by the ioctl. */
    access |= ONE_IN(4) ? IBV_ACCESS_RELAXED_ORDERING : 0;
    if (is_efa(a->context) && ONE_IN(4))
        *slot = register_dmabuf(pd, length, access);
    else
        *slot =
            ibv_reg_mr_iova2(pd, start, length, (uintptr_t)start + PICK(0, 0, 1 << 20, 1), access);
    if (say_created(*slot))
        say("lkey %#x rkey %#x length %zu", (*slot)->lkey, (*slot)->rkey, (*slot)->length);
}

void toggle_address(void)
{
    struct ibv_ah **slot = &addresses[BELOW(ADDRESSES)];

    if (*slot) {
        if (say_result(ibv_destroy_ah(*slot)))
            *slot = NULL;
        return;
    }
    struct ibv_ah_attr attr = a->address;
    attr.port_num = MOSTLY(1, 0, 2);
    attr.is_global ^= ONE_IN(6);
    attr.grh.dgid.raw[15] += BELOW(3);
    attr.grh.sgid_index = MOSTLY(0, 200);
    attr.grh.flow_label = BELOW(1 << 20);
    attr.grh.hop_limit = BELOW(256);
    attr.grh.traffic_class = BELOW(256);
    attr.sl = BELOW(4);
    attr.src_path_bits = BELOW(2);
    attr.static_rate = PICK(0, IBV_RATE_10_GBPS);
    say_created(*slot = ibv_create_ah(some_plain_pd(), &attr));
}

void query_device(void)
{
    struct ibv_device_attr_ex attr;
    struct ibv_query_device_ex_input input = {.comp_mask = MOSTLY(0, 1)};

    memset(&attr, 0, sizeof(attr));
    if (ONE_IN(2) ? say_result(ibv_query_device(a->context, &attr.orig_attr))
                  : say_result(ibv_query_device_ex(a->context, &input, &attr)))
        say_bytes("attributes", &attr, sizeof(attr));
}

void query_port(void)
{
    struct ibv_port_attr attr;
    uint8_t port = MOSTLY(1, 0, 2);
    uint64_t speed = 0;

    memset(&attr, 0, sizeof(attr));
    if (say_result(ibv_query_port(a->context, port, &attr)))
        say_bytes("attributes", &attr, old_api ? 52 : sizeof(attr));
    if (!old_api && is_efa(a->context) &&
        say_result(ibv_query_port_speed(a->context, port, &speed)))
        say("speed %llu", (unsigned long long)speed);
}

void say_capacities(const struct ibv_qp_cap *cap)
{
    say("depths %u %u, SGEs %u %u, inline %u", cap->max_send_wr, cap->max_recv_wr,
        cap->max_send_sge, cap->max_recv_sge, cap->max_inline_data);
}

static void say_address(const struct ibv_ah_attr *address)
{
    say_bytes("route", &address->grh, offsetof(struct ibv_global_route, traffic_class) + 1);
    say_bytes("address", &address->dlid, &address->port_num + 1 - (const uint8_t *)&address->dlid);
}

void query_this_qp(struct ibv_qp *qp)
{
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init = {0};
    int mask = IBV_QP_STATE | IBV_QP_CAP | IBV_QP_PORT;

    mask |= MOSTLY(IBV_QP_QKEY | IBV_QP_SQ_PSN, IBV_QP_AV, IBV_QP_RATE_LIMIT, 1 << 30);
    memset(&attr, 0, sizeof(attr));
    if (!say_result(ibv_query_qp(qp, &attr, mask, &init)))
        return;
    /* In pieces, to leave out the padding. */
    say_bytes("attributes", &attr, offsetof(struct ibv_qp_attr, cap) + sizeof(attr.cap));
    say_address(&attr.ah_attr);
    say_address(&attr.alt_ah_attr);
    say_bytes("more", &attr.pkey_index, &attr.alt_timeout + 1 - (uint8_t *)&attr.pkey_index);
    say_capacities(&init.cap);
    say("type %d, signal all %d, same owners %d", init.qp_type, init.sq_sig_all,
        init.send_cq == qp->send_cq && init.recv_cq == qp->recv_cq && init.srq == qp->srq &&
            init.qp_context == qp->qp_context);
}

enum ibv_qp_state some_next_state(const struct ibv_qp *qp)
{
    if (ONE_IN(12))
        return BELOW(IBV_QPS_ERR + 1);
    switch (qp->state) {
    case IBV_QPS_RTS:
        return ONE_IN(3) ? PICK(IBV_QPS_SQD, IBV_QPS_ERR, IBV_QPS_RESET) : IBV_QPS_RTS;
    case IBV_QPS_SQD:
        return IBV_QPS_RTS;
    case IBV_QPS_ERR:
        return IBV_QPS_RESET;
    default:
        return qp->state + 1;
    }
}

bool modify_this_qp(struct ibv_qp *qp, enum ibv_qp_state state)
{
    struct ibv_qp_attr attr = loop_attr(qp);
    int mask = mask_for(qp, state);

    attr.qp_state = state;
    attr.sq_psn = BELOW(1 << 24);
    attr.rq_psn = BELOW(1 << 24);
    attr.port_num = MOSTLY(1, 2);
    attr.pkey_index = MOSTLY(0, 1000);
    if (ONE_IN(10))
        mask ^= PICK(1 << BELOW(21), IBV_QP_RATE_LIMIT, 1 << 30);
    bool done = say_result(ibv_modify_qp(qp, &attr, mask));
    say("state %d", qp->state);
    return done && mask & IBV_QP_STATE;
}
