/*
 * A round on EFA: post a queue's worth of requests, check every byte that the device was given,
 * complete them in shuffled order, poll, and check every completion. One phase is measured.
 */
#include "measure.h"
#include "rig/efa_device.h"
#include "rig/rng.h"

#include <pthread.h>

enum {
    MAX_QPS = 1000,
    MAX_REQUESTS = 16000,
    LENGTH_SENT = 64,
    DESTINATION = 77,
};

static struct shape shape;
static struct efa_cq cq;
static struct efa_qp qps[MAX_QPS];
static uint16_t ah_number;

static struct ibv_sge sges[TEMPLATES][2];
static struct ibv_send_wr sends[TEMPLATES];
static struct ibv_recv_wr receives[TEMPLATES];

/* The QP of each call, worked out beforehand to keep the measured loop small. */
static struct ibv_qp *targets[MAX_REQUESTS];
static struct outcome {
    struct efa_cqe cqe;
    uint64_t wr_id;
} outcomes[MAX_REQUESTS];
/* For completions that arrive between polls: the first word of each entry, and the value that shows
 * it written. */
static struct arrival {
    volatile uint64_t *place;
    uint64_t word;
} arrivals[MAX_REQUESTS];
static struct ibv_wc completions[MAX_REQUESTS];

/* libfabric and UCX have the QP signal every request. */
static unsigned signalled(void)
{
    return shape.stack == VERBS ? IBV_SEND_SIGNALED : 0;
}

static struct efa_cq create_cq_as_libfabric(unsigned depth)
{
    struct ibv_cq_init_attr_ex attr = {.cqe = depth, .wc_flags = IBV_WC_STANDARD_FLAGS};
    struct efadv_cq_init_attr efa_attr = {.wc_flags = EFADV_WC_EX_WITH_SGID |
                                                      EFADV_WC_EX_WITH_IS_UNSOLICITED};
    struct ibv_cq_ex *extended =
        efadv_create_cq(session.context, &attr, &efa_attr, sizeof(efa_attr));

    CHECK(extended);
    struct efa_cq created = efa_cq_adopt(ibv_cq_ex_to_cq(extended), NULL);
    created.extended = extended;
    return created;
}

static void build_queues(const struct task *task)
{
    struct efadv_device_attr device;
    struct efadv_ah_attr ah;

    for (unsigned i = 0; i < shape.qps; i++)
        CHECK(ibv_destroy_qp(qps[i].verbs), ==, 0);
    if (cq.verbs)
        CHECK(ibv_destroy_cq(cq.verbs), ==, 0);
    shape = task->shape;
    CHECK(shape.qps <= MAX_QPS && shape.qps * shape.depth <= MAX_REQUESTS);

    struct ibv_pd *parent = shape.thread_domain ? thread_domain(session.pd) : NULL;
    cq = shape.stack == LIBFABRIC ? create_cq_as_libfabric(shape.qps * shape.depth)
                                  : efa_cq_create(&session, shape.qps * shape.depth, parent);
    CHECK(cq.sub_cqs, ==, 1);
    struct ibv_qp_init_attr_ex attr = efa_qp_attributes(&session, cq.verbs, shape.depth);
    attr.pd = parent ? parent : session.pd;
    attr.qp_type = shape.ud ? IBV_QPT_UD : IBV_QPT_DRIVER;
    attr.sq_sig_all = !signalled();
    attr.cap.max_recv_sge = shape.sges;
    attr.cap.max_inline_data = shape.max_inline;
    CHECK(efadv_query_device(session.context, &device, sizeof(device)), ==, 0);
    if (!shape.ud && device.device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE)
        attr.send_ops_flags |= IBV_QP_EX_WITH_RDMA_WRITE;
    for (unsigned i = 0; i < shape.qps; i++)
        qps[i] = efa_qp_create(attr);
    CHECK(efadv_query_ah(session.ah, &ah, sizeof(ah)), ==, 0);
    ah_number = ah.ahn;
}

static void build_requests(const struct task *task, unsigned batch)
{
    for (unsigned i = 0; i < TEMPLATES; i++) {
        bool last = (i + 1) % batch == 0;
        for (unsigned j = 0; j < 2; j++)
            sges[i][j] = (struct ibv_sge){(uintptr_t)session.buffer + (i * 2 + j) * 128,
                                          task->inline_bytes ? task->inline_bytes : LENGTH_SENT,
                                          session.mr->lkey};
        sends[i] = (struct ibv_send_wr){
            .wr_id = wr_id_of(i),
            .next = last ? NULL : &sends[i + 1],
            .sg_list = sges[i],
            .num_sge = shape.sges,
            .opcode = IBV_WR_SEND,
            .send_flags = signalled() | (task->inline_bytes ? IBV_SEND_INLINE : 0),
            .wr.ud = {session.ah, DESTINATION, QKEY},
        };
        receives[i] =
            (struct ibv_recv_wr){wr_id_of(i), last ? NULL : &receives[i + 1], sges[i], shape.sges};
    }
}

/* These loops are inlined with constant options, so that they hold no test that a program's lack.
 */
#define SPECIALISED static inline __attribute__((always_inline))

/* How a request's buffers are given. libfabric and UCX use the lists even for one buffer. */
enum setter { ONE_SGE, SGE_LIST, INLINE_LIST };

SPECIALISED int post_by_wr_calls(unsigned calls, unsigned batch, bool writes, enum setter setter)
{
    const unsigned sge_count = shape.sges, flags = signalled();
    struct ibv_ah *ah = session.ah;
    int errors = 0;

    for (unsigned call = 0, request = 0; call < calls; call++) {
        /* What ibv_qp_to_qp_ex returns, which a program asks once. */
        struct ibv_qp_ex *qp = (struct ibv_qp_ex *)targets[call];
        ibv_wr_start(qp);
        for (unsigned end = request + batch; request < end; request++) {
            const struct ibv_sge *sge = sges[request % TEMPLATES];
            qp->wr_id = wr_id_of(request);
            qp->wr_flags = flags;
            if (writes)
                ibv_wr_rdma_write(qp, REMOTE_KEY, REMOTE_ADDRESS);
            else
                ibv_wr_send(qp);
            if (setter == ONE_SGE)
                ibv_wr_set_sge(qp, sge->lkey, sge->addr, sge->length);
            else if (setter == SGE_LIST)
                ibv_wr_set_sge_list(qp, sge_count, sge);
            else
                ibv_wr_set_inline_data_list(
                    qp, 1, &(struct ibv_data_buf){(void *)(uintptr_t)sge->addr, sge->length});
            ibv_wr_set_ud_addr(qp, ah, DESTINATION, QKEY);
        }
        errors |= ibv_wr_complete(qp);
    }
    return errors;
}

static void post(const struct task *task, bool receiving, bool measured, unsigned batch)
{
    const unsigned calls = shape.qps * shape.depth / batch;
    const bool by_wr_calls = is(task, "wr_send"), writes = is(task, "wr_write");
    const bool lists = shape.sges > 1 || shape.stack != VERBS;
    struct ibv_send_wr *bad_send;
    struct ibv_recv_wr *bad_receive;
    int errors = 0;

    build_requests(task, batch);
    for (unsigned call = 0; call < calls; call++)
        targets[call] = qps[call % shape.qps].verbs;

    region_start(measured);
    if (receiving)
        for (unsigned call = 0; call < calls; call++)
            errors |=
                ibv_post_recv(targets[call], &receives[call * batch % TEMPLATES], &bad_receive);
    else if (writes)
        errors = lists ? post_by_wr_calls(calls, batch, true, SGE_LIST)
                       : post_by_wr_calls(calls, batch, true, ONE_SGE);
    else if (by_wr_calls)
        errors = task->inline_bytes ? post_by_wr_calls(calls, batch, false, INLINE_LIST)
                 : lists            ? post_by_wr_calls(calls, batch, false, SGE_LIST)
                                    : post_by_wr_calls(calls, batch, false, ONE_SGE);
    else
        for (unsigned call = 0; call < calls; call++)
            errors |= ibv_post_send(targets[call], &sends[call * batch % TEMPLATES], &bad_send);
    region_end(measured, calls);
    CHECK(errors, ==, 0);
}

static struct efa_cqe take_send(const struct task *task, struct efa_qp *qp, unsigned request)
{
    const struct ibv_sge *sge = sges[request % TEMPLATES];
    const bool second_lap = qp->sq.consumed & qp->sq.depth;
    const struct efa_wqe *wqe = CHECK(efa_queue_take(&qp->sq));
    struct efa_wqe expected = {
        .id = wqe->id,
        .control1 = WQE_META,
        .control2 = WQE_FIRST_LAST_SIGNALLED | (second_lap ? WQE_PHASE : 0),
        .destination = DESTINATION,
        .length = shape.sges,
        .ah = ah_number,
        .qkey = QKEY,
    };
    struct efa_buffer *buffer = expected.buffers;
    if (qp->wide_ids)
        memcpy(expected.id_high, wqe->id_high, sizeof(expected.id_high));
    if (is(task, "wr_write")) {
        expected.control1 |= EFA_WRITE;
        *buffer++ = (struct efa_buffer){LENGTH_SENT, REMOTE_KEY, REMOTE_ADDRESS};
    }
    if (task->inline_bytes) {
        expected.control1 |= WQE_INLINE;
        expected.length = task->inline_bytes * shape.sges;
        for (unsigned i = 0; i < shape.sges; i++)
            memcpy(expected.data + i * sge->length, (void *)(uintptr_t)sge[i].addr, sge->length);
    } else {
        for (unsigned i = 0; i < shape.sges; i++)
            buffer[i] = (struct efa_buffer){sge[i].length, sge[i].lkey, sge[i].addr};
    }
    CHECK(qp->sq.entry_size, ==, shape.max_inline > 32 ? 128 : 64);
    CHECK(memcmp(wqe, &expected, qp->sq.entry_size) == 0);
    return efa_send_completion(qp, wqe);
}

static struct efa_cqe take_receive(struct efa_qp *qp, unsigned request)
{
    const struct ibv_sge *sge = sges[request % TEMPLATES];
    struct efa_cqe cqe = {0};

    for (unsigned i = 0; i < shape.sges; i++) {
        const struct efa_descriptor *descriptor = CHECK(efa_queue_take(&qp->rq));
        CHECK(descriptor->address, ==, sge[i].addr);
        CHECK(descriptor->length, ==, sge[i].length);
        CHECK(descriptor->key_and_flags, ==,
              sge[i].lkey | (i == 0 ? DESCRIPTOR_FIRST : 0) |
                  (i + 1 == shape.sges ? DESCRIPTOR_LAST : 0));
        if (i == 0)
            cqe = efa_recv_completion(qp, descriptor, 1 + request % LENGTH_SENT);
    }
    return cqe;
}

static void play_device(const struct task *task, bool receiving, unsigned batch)
{
    static struct rng rng;
    const unsigned total = shape.qps * shape.depth;

    for (unsigned request = 0; request < total; request++) {
        struct efa_qp *qp = &qps[request / batch % shape.qps];
        unsigned place = rng_below(&rng, request + 1);
        outcomes[request] = outcomes[place];
        outcomes[place] = (struct outcome){
            receiving ? take_receive(qp, request) : take_send(task, qp, request),
            wr_id_of(request),
        };
    }
    for (unsigned i = 0; i < total; i++) {
        struct efa_cqe *entry = efa_cq_push(&cq, 0, outcomes[i].cqe);
        if (task->arriving) {
            arrivals[i].place = (uint64_t *)entry;
            memcpy(&arrivals[i].word, entry, sizeof(arrivals[i].word));
            entry->flags ^= CQE_PHASE;
        }
    }
}

SPECIALISED void arrive(unsigned call, unsigned arriving)
{
    for (unsigned i = call * arriving; i < (call + 1) * arriving; i++)
        *arrivals[i].place = arrivals[i].word;
}

/* What a walk reads of each completion, besides its wr_id, status and opcode. */
enum reads { NO_MORE, ITS_LENGTH, AS_LIBFABRIC };

SPECIALISED int iterate(unsigned calls, unsigned batch, unsigned arriving, enum reads reads)
{
    struct ibv_cq_ex *extended = cq.extended;
    struct ibv_poll_cq_attr attr = {0};
    struct ibv_wc *wc = completions;

    for (unsigned call = 0; call < calls; call++) {
        arrive(call, arriving);
        if (ibv_start_poll(extended, &attr))
            break;
        unsigned left = batch;
        do {
            wc->wr_id = extended->wr_id;
            wc->status = extended->status;
            wc->opcode = ibv_wc_read_opcode(extended);
            /* fi_cq_read asks twice, and converts the CQ each time. */
            for (int asked = 0; reads == AS_LIBFABRIC && asked < 2; asked++)
                if (efadv_wc_is_unsolicited(efadv_cq_from_ibv_cq_ex(extended)))
                    return -1;
            if (reads != NO_MORE)
                wc->byte_len = ibv_wc_read_byte_len(extended);
            if (reads == AS_LIBFABRIC)
                wc->wc_flags = ibv_wc_read_wc_flags(extended);
            wc++;
        } while (--left && !ibv_next_poll(extended));
        ibv_end_poll(extended);
    }
    return wc - completions;
}

SPECIALISED int take_all(unsigned calls, unsigned batch, unsigned arriving, bool iterator,
                         bool receiving)
{
    struct ibv_cq *verbs = cq.verbs;
    int polled = 0;

    if (iterator && shape.stack == LIBFABRIC)
        return iterate(calls, batch, arriving, AS_LIBFABRIC);
    if (iterator)
        return receiving ? iterate(calls, batch, arriving, ITS_LENGTH)
                         : iterate(calls, batch, arriving, NO_MORE);
    for (unsigned call = 0; call < calls; call++) {
        arrive(call, arriving);
        polled += ibv_poll_cq(verbs, batch, &completions[call * (arriving ? arriving : batch)]);
    }
    return polled;
}

static void reap(const struct task *task, bool receiving, bool measured, unsigned batch)
{
    const unsigned total = shape.qps * shape.depth;
    const unsigned calls = total / (task->arriving ? task->arriving : batch);
    const bool iterator = strncmp(task->operation, "iterate", 7) == 0;
    const enum ibv_wc_opcode opcode = receiving              ? IBV_WC_RECV
                                      : is(task, "wr_write") ? IBV_WC_RDMA_WRITE
                                                             : IBV_WC_SEND;

    CHECK(task->arriving <= 1 || task->arriving == 16);
    memset(completions, 0xff, total * sizeof(*completions));
    region_start(measured);
    int polled = task->arriving == 0   ? take_all(calls, batch, 0, iterator, receiving)
                 : task->arriving == 1 ? take_all(calls, batch, 1, iterator, receiving)
                                       : take_all(calls, batch, 16, iterator, receiving);
    region_end(measured, calls);

    CHECK(polled, ==, total);
    for (unsigned i = 0; i < total; i++) {
        CHECK(completions[i].wr_id, ==, outcomes[i].wr_id);
        CHECK(completions[i].status, ==, IBV_WC_SUCCESS);
        CHECK(completions[i].opcode, ==, opcode);
        if (receiving)
            CHECK(completions[i].byte_len, ==, outcomes[i].cqe.length);
        if (!iterator)
            CHECK(completions[i].qp_num, ==, outcomes[i].cqe.qpn);
        if (!iterator || shape.stack == LIBFABRIC)
            CHECK(completions[i].wc_flags, ==, 0);
    }
    if (cq.doorbell)
        CHECK(*cq.doorbell, ==, (uint16_t)cq.produced[0]);
}

static void poll_nothing(const struct task *task)
{
    const bool iterator = is(task, "iterate_send");
    struct ibv_cq_ex *extended = cq.extended;
    struct ibv_poll_cq_attr attr = {0};
    int results = 0;

    region_start(true);
    if (iterator)
        for (unsigned call = 0; call < EMPTY_POLLS; call++)
            results += ibv_start_poll(extended, &attr);
    else
        for (unsigned call = 0; call < EMPTY_POLLS; call++)
            results += ibv_poll_cq(ibv_cq_ex_to_cq(extended), 16, completions);
    region_end(true, EMPTY_POLLS);
    CHECK(results, ==, iterator ? EMPTY_POLLS * ENOENT : 0);
}

/* Uses both queues of every QP, and the CQ. */
static void *use_unmeasured(void *unused)
{
    const struct task task = {.operation = "post_send", .shape = shape};

    for (int receiving = 0; receiving < 2; receiving++) {
        post(&task, receiving, false, 1);
        play_device(&task, receiving, 1);
        reap(&task, receiving, false, 1);
    }
    return unused;
}

void efa_round(const struct task *task)
{
    const bool receiving = strstr(task->operation, "recv");
    const bool posting = strstr(task->operation, "post_") || strstr(task->operation, "wr_");

    if (memcmp(&shape, &task->shape, sizeof(shape))) {
        pthread_t other;
        build_queues(task);
        if (shape.moved)
            CHECK(!pthread_create(&other, NULL, use_unmeasured, NULL) &&
                  !pthread_join(other, NULL));
    }
    if (task->batch == 0) {
        poll_nothing(task);
        return;
    }
    unsigned post_batch = posting ? task->batch : 16;
    post(task, receiving, posting, post_batch);
    play_device(task, receiving, post_batch);
    reap(task, receiving, !posting, posting ? 16 : task->batch);
}
