#include "kit.h"

struct endpoint *endpoints, *a, *b;
const char *chosen_device;

struct ibv_device *find_device(bool last)
{
    /* The list is kept, because it holds the devices. */
    static struct ibv_device **devices;
    struct ibv_device *found = NULL;

    if (!devices)
        devices = CHECK(ibv_get_device_list(NULL));
    for (struct ibv_device **each = devices; *each; each++)
        if (chosen_device ? strcmp((*each)->name, chosen_device) == 0
                          : !found || (strcmp((*each)->name, found->name) > 0) == last)
            found = *each;
    if (!found)
        FAIL("no device %s; ibv_devices lists them", chosen_device ?: "was found");
    return found;
}

bool is_efa(const struct ibv_context *context)
{
    /* EFA is neither InfiniBand nor iWARP, whatever udev has named it. */
    return context->device->transport_type != IBV_TRANSPORT_IB &&
           context->device->transport_type != IBV_TRANSPORT_IWARP;
}

struct ibv_ah_attr own_address(struct ibv_context *context)
{
    struct ibv_port_attr port;

    CHECK(ibv_query_port(context, PORT, &port), ==, 0);
    struct ibv_ah_attr address = {.dlid = port.lid, .is_global = !port.lid, .port_num = PORT};
    address.grh.hop_limit = port.link_layer == IBV_LINK_LAYER_ETHERNET;
    if (address.is_global)
        CHECK(ibv_query_gid(context, PORT, 0, &address.grh.dgid), ==, 0);
    return address;
}

struct ibv_pd *thread_domain(struct ibv_pd *pd)
{
    struct ibv_parent_domain_init_attr attr = {.pd = pd};

    attr.td = CHECK(ibv_alloc_td(pd->context, &(struct ibv_td_init_attr){0}));
    return CHECK(ibv_alloc_parent_domain(pd->context, &attr));
}

uint8_t pattern(const struct endpoint *end, size_t offset)
{
    return offset % 251 + end->options.name[0] * 7;
}

/* With RC switched on, EFA gets the defaults of any other device. */
static bool lacks_rc(const struct ibv_context *context)
{
    return is_efa(context) && !getenv("FERRULE_EFA_RC");
}

static unsigned usual_access(const struct endpoint *end)
{
    const uint64_t ops = end->options.send_ops;

    if (!lacks_rc(end->context))
        return FULL_ACCESS;
    return IBV_ACCESS_LOCAL_WRITE | (ops & IBV_QP_EX_WITH_RDMA_READ ? IBV_ACCESS_REMOTE_READ : 0) |
           (ops & IBV_QP_EX_WITH_RDMA_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0);
}

struct endpoint *domain_with(struct options options)
{
    struct endpoint *end = pages(sizeof(*end)), **place = &endpoints;

    options.name = options.name ?: "a";
    options.size = options.size ?: BUFFER_BYTES;
    end->options = options;
    end->peer = end;
    end->context =
        options.pd ? options.pd->context : CHECK(ibv_open_device(find_device(options.last_device)));
    end->pd = options.pd ?: CHECK(ibv_alloc_pd(end->context));
    end->address = own_address(end->context);
    end->buffer = options.buffer ?: pages(options.size);
    for (size_t offset = 0; offset < options.size; offset++)
        end->buffer[offset] = pattern(end, offset);
    unsigned access = options.access ?: usual_access(end);
    end->mr = CHECK(ibv_reg_mr(end->pd, end->buffer, options.size, access));
    end->sends = pages(MAX_LIST * sizeof(*end->sends));
    end->receives = pages(MAX_LIST * sizeof(*end->receives));
    end->sges = pages(2 * MAX_LIST * sizeof(*end->sges));
    while (*place)
        place = &(*place)->next;
    return *place = end;
}

struct endpoint *add_cq(struct endpoint *end)
{
    const struct options *options = &end->options;

    if (options->channel && !end->channel)
        end->channel = CHECK(ibv_create_comp_channel(end->context));
    struct ibv_cq_init_attr_ex attr = {
        .cqe = options->cqe ?: 256,
        .channel = end->channel,
        .wc_flags = options->wc_flags,
        .comp_mask = options->thread_domain ? IBV_CQ_INIT_ATTR_MASK_PD : 0,
        .parent_domain = options->thread_domain ? end->pd : NULL,
    };
    if (options->cq)
        end->cq = options->cq;
    else if (options->extended_cq)
        end->cq = ibv_cq_ex_to_cq(end->cq_ex = CHECK(ibv_create_cq_ex(end->context, &attr)));
    else
        end->cq = CHECK(ibv_create_cq(end->context, attr.cqe, NULL, attr.channel, 0));
    return end;
}

struct ibv_qp_init_attr_ex init_attr(struct options options)
{
    const bool efa = lacks_rc(options.pd->context);

    return (struct ibv_qp_init_attr_ex){
        .send_cq = options.cq,
        .recv_cq = options.cq,
        .srq = options.srq,
        .cap = {.max_send_wr = options.depth ?: 16,
                .max_recv_wr = options.depth ?: 16,
                .max_send_sge = options.send_sges ?: (efa ? 2 : 3),
                .max_recv_sge = options.recv_sges ?: (efa ? 1 : 3),
                .max_inline_data = options.max_inline},
        .qp_type = options.type ?: (efa ? SRD : IBV_QPT_RC),
        .sq_sig_all = options.signal_all,
        .comp_mask = IBV_QP_INIT_ATTR_PD | (options.send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
        .pd = options.pd,
        .send_ops_flags = options.send_ops,
    };
}

static struct ibv_qp *create_qp(struct ibv_qp_init_attr_ex *attr, struct efadv_qp_init_attr *efa)
{
    struct efadv_qp_init_attr plain = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};

    if (attr->qp_type == SRD)
        return efadv_create_qp_ex(attr->pd->context, attr, efa ?: &plain, sizeof(plain));
    return ibv_create_qp_ex(attr->pd->context, attr);
}

struct ibv_qp *try_qp(struct ibv_qp_init_attr_ex *attr)
{
    return create_qp(attr, NULL);
}

struct endpoint *add_qp(struct endpoint *end)
{
    struct options options = end->options;

    options.pd = end->pd;
    options.cq = end->cq;
    struct ibv_qp_init_attr_ex attr = init_attr(options);
    end->qp = CHECK(create_qp(&attr, options.efa));
    end->qp_ex = options.send_ops ? CHECK(ibv_qp_to_qp_ex(end->qp)) : NULL;
    end->granted = attr.cap;
    end->attr = loop_attr(end->qp);
    return end;
}

void pair_with(struct options first, struct options second)
{
    second.name = "b";
    second.last_device = true;
    a = add_qp(add_cq(domain_with(first)));
    b = add_qp(add_cq(domain_with(second)));
}

void open_unlike(struct options first, struct options second)
{
    pair_with(first, second);
    connect_both(a, b);
}

void close_endpoint(struct endpoint *end)
{
    CHECK(end->qp ? ibv_destroy_qp(end->qp) : 0, ==, 0);
    CHECK(end->cq ? ibv_destroy_cq(end->cq) : 0, ==, 0);
    CHECK(end->channel ? ibv_destroy_comp_channel(end->channel) : 0, ==, 0);
    CHECK(end->ah ? ibv_destroy_ah(end->ah) : 0, ==, 0);
    CHECK(ibv_dereg_mr(end->mr), ==, 0);
    /* The kernel refuses this if anything in the PD has leaked. */
    CHECK(ibv_dealloc_pd(end->pd), ==, 0);
    CHECK(ibv_close_device(end->context), ==, 0);
}

static bool is_connected(const struct ibv_qp *qp)
{
    return qp->qp_type == IBV_QPT_RC || qp->qp_type == IBV_QPT_UC;
}

struct ibv_qp_attr loop_attr(struct ibv_qp *qp)
{
    struct ibv_qp_attr attr = {
        .path_mtu = IBV_MTU_1024,
        .qkey = QKEY,
        .dest_qp_num = qp->qp_num,
        .qp_access_flags = REMOTE_ACCESS,
        .max_rd_atomic = 4,
        .max_dest_rd_atomic = 4,
        .min_rnr_timer = 14,
        .port_num = PORT,
        .timeout = 14,
        .retry_cnt = 7,
        .rnr_retry = 7,
    };

    if (is_connected(qp))
        attr.ah_attr = own_address(qp->context);
    return attr;
}

int mask_for(const struct ibv_qp *qp, enum ibv_qp_state state)
{
    const int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    const int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    const int retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
    const bool connected = is_connected(qp), reliable = qp->qp_type == IBV_QPT_RC;
    int mask = IBV_QP_STATE;

    if (state == IBV_QPS_INIT)
        mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | (connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
    if (state == IBV_QPS_RTR)
        mask |= (connected ? path : 0) | (reliable ? responder : 0);
    if (state == IBV_QPS_RTS && qp->state == IBV_QPS_RTR)
        mask |= IBV_QP_SQ_PSN | (reliable ? retries | IBV_QP_MAX_QP_RD_ATOMIC : 0);
    return mask;
}

void move_to(struct endpoint *end, enum ibv_qp_state state)
{
    int mask = mask_for(end->qp, state);

    mask |= mask & IBV_QP_SQ_PSN ? end->options.more_at_rts : 0;
    end->attr.qp_state = state;
    CHECK(ibv_modify_qp(end->qp, &end->attr, mask), ==, 0);
}

struct ibv_qp_attr query_qp(const struct endpoint *end, int mask)
{
    struct ibv_qp_attr attr;

    CHECK(ibv_query_qp(end->qp, &attr, mask, &(struct ibv_qp_init_attr){0}), ==, 0);
    return attr;
}

void bring_up(struct endpoint *end)
{
    for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
        move_to(end, state);
}

void make_ready(struct ibv_qp *qp)
{
    bring_up(&(struct endpoint){.qp = qp, .attr = loop_attr(qp)});
}

void aim(struct endpoint *end, const struct endpoint *peer)
{
    struct ibv_ah_attr address = peer->address;

    end->peer = peer;
    end->attr.dest_qp_num = peer->qp->qp_num;
    end->attr.ah_attr.dlid = address.dlid;
    end->attr.ah_attr.grh.dgid = address.grh.dgid;
    if (!is_connected(end->qp))
        end->ah = CHECK(ibv_create_ah(end->pd, &address));
}

struct endpoint *connect_to(struct endpoint *end, const struct endpoint *peer)
{
    aim(end, peer ?: end);
    bring_up(end);
    return end;
}

void connect_both(struct endpoint *one, struct endpoint *other)
{
    connect_to(one, other);
    connect_to(other, one);
}

struct endpoint *fork_peer(struct endpoint *end, struct options options,
                           void (*then)(struct endpoint *peer))
{
    struct {
        struct endpoint end;
        struct ibv_qp qp;
        struct ibv_mr mr;
    } *card = pages(sizeof(*card));
    int fds[2];

    CHECK(pipe(fds), ==, 0);
    pid_t child = spawn();
    if (!child) {
        struct endpoint *peer = connect_to(add_qp(add_cq(domain_with(options))), end);
        *card = (__typeof__(*card)){*peer, *peer->qp, *peer->mr};
        CHECK(write(fds[1], card, sizeof(*card)), ==, sizeof(*card));
        then(peer);
        exit(0);
    }
    close(fds[1]);
    CHECK(read(fds[0], card, sizeof(*card)), ==, sizeof(*card));
    close(fds[0]);
    card->end.qp = &card->qp;
    card->end.mr = &card->mr;
    card->end.pid = child;
    connect_to(end, &card->end);
    return &card->end;
}

long long read_counter(const struct endpoint *end, const char *path)
{
    char name[512];
    long long value;

    snprintf(name, sizeof(name), "%s/%s", end->context->device->ibdev_path, path);
    FILE *file = CHECK(fopen(name, "r"));
    CHECK(fscanf(file, "%lld", &value), ==, 1);
    fclose(file);
    return value;
}
