/*
 * A round on EFA: post a queue's worth of requests, check every byte that the device was given,
 * complete them in shuffled order, poll, and check every completion. One phase is measured.
 */
#include "efa_device.h"
#include "measure.h"
#include "require.h"
#include "rng.h"

enum {
    MAX_QPS = 1000,
    MAX_REQUESTS = 16000,
    /* Requests repeat with this period, so that they stay in the cache as a program's would. */
    TEMPLATES = 64,
    EMPTY_POLLS = 4096,
    LENGTH_SENT = 64,
    DESTINATION = 77,
    REMOTE_KEY = 0x4321,
};

#define REMOTE_ADDRESS 0x7f1200003400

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
/* For a trickle: the first word of each entry, and the value that shows it written. */
static struct arrival {
    volatile uint64_t *place;
    uint64_t word;
} arrivals[MAX_REQUESTS];
static struct ibv_wc completions[MAX_REQUESTS];

static uint64_t wr_id_of(unsigned request)
{
    return 0xfeed00000000beef + ((uint64_t)(request % TEMPLATES) << 24);
}

static void build_queues(const struct task *task)
{
    struct efadv_device_attr device;
    struct efadv_ah_attr ah;

    for (unsigned i = 0; i < shape.qps; i++)
        REQUIRE_EQUAL(ibv_destroy_qp(qps[i].verbs), 0);
    if (cq.verbs)
        REQUIRE_EQUAL(ibv_destroy_cq(cq.verbs), 0);
    shape = task->shape;
    REQUIRE(shape.qps <= MAX_QPS && shape.qps * shape.depth <= MAX_REQUESTS);

    struct ibv_pd *parent = shape.thread_domain ? thread_domain(session.pd) : NULL;
    cq = efa_cq_create(&session, shape.qps * shape.depth, parent);
    REQUIRE_EQUAL(cq.sub_cqs, 1);
    struct ibv_qp_init_attr_ex attr = efa_qp_attributes(&session, cq.verbs, shape.depth);
    attr.pd = parent ? parent : session.pd;
    attr.qp_type = shape.ud ? IBV_QPT_UD : IBV_QPT_DRIVER;
    attr.cap.max_recv_sge = shape.sges;
    attr.cap.max_inline_data = shape.max_inline;
    REQUIRE_EQUAL(efadv_query_device(session.context, &device, sizeof(device)), 0);
    if (!shape.ud && device.device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE)
        attr.send_ops_flags |= IBV_QP_EX_WITH_RDMA_WRITE;
    for (unsigned i = 0; i < shape.qps; i++)
        qps[i] = efa_qp_create(attr);
    REQUIRE_EQUAL(efadv_query_ah(session.ah, &ah, sizeof(ah)), 0);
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
            .send_flags = IBV_SEND_SIGNALED | (task->inline_bytes ? IBV_SEND_INLINE : 0),
            .wr.ud = {session.ah, DESTINATION, SESSION_QKEY},
        };
        receives[i] =
            (struct ibv_recv_wr){wr_id_of(i), last ? NULL : &receives[i + 1], sges[i], shape.sges};
    }
}

/* Inlined with a constant `writes`, so that the loop holds no test that a program's would not. */
static inline __attribute__((always_inline)) int post_by_wr_calls(unsigned calls, unsigned batch,
                                                                  bool writes)
{
    const unsigned sge_count = shape.sges;
    struct ibv_ah *ah = session.ah;
    int errors = 0;

    for (unsigned call = 0, request = 0; call < calls; call++) {
        /* What ibv_qp_to_qp_ex returns, which a program asks once. */
        struct ibv_qp_ex *qp = (struct ibv_qp_ex *)targets[call];
        ibv_wr_start(qp);
        for (unsigned end = request + batch; request < end; request++) {
            const struct ibv_sge *sge = sges[request % TEMPLATES];
            qp->wr_id = wr_id_of(request);
            qp->wr_flags = IBV_SEND_SIGNALED;
            if (writes)
                ibv_wr_rdma_write(qp, REMOTE_KEY, REMOTE_ADDRESS);
            else
                ibv_wr_send(qp);
            if (sge_count == 1)
                ibv_wr_set_sge(qp, sge->lkey, sge->addr, sge->length);
            else
                ibv_wr_set_sge_list(qp, sge_count, sge);
            ibv_wr_set_ud_addr(qp, ah, DESTINATION, SESSION_QKEY);
        }
        errors |= ibv_wr_complete(qp);
    }
    return errors;
}

static void post(const struct task *task, bool receiving, bool measured, unsigned batch)
{
    const unsigned calls = shape.qps * shape.depth / batch;
    const bool by_wr_calls = is(task, "wr_send"), writes = is(task, "wr_write");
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
        errors = post_by_wr_calls(calls, batch, true);
    else if (by_wr_calls)
        errors = post_by_wr_calls(calls, batch, false);
    else
        for (unsigned call = 0; call < calls; call++)
            errors |= ibv_post_send(targets[call], &sends[call * batch % TEMPLATES], &bad_send);
    region_end(measured, calls);
    REQUIRE_EQUAL(errors, 0);
}

static struct efa_cqe take_send(const struct task *task, struct efa_qp *qp, unsigned request)
{
    const struct ibv_sge *sge = sges[request % TEMPLATES];
    const bool second_lap = qp->sq.consumed & qp->sq.depth;
    const struct efa_wqe *wqe = efa_queue_take(&qp->sq);

    REQUIRE(wqe);
    struct efa_wqe expected = {
        .id = wqe->id,
        .control1 = WQE_META,
        .control2 = WQE_FIRST_LAST_SIGNALLED | (second_lap ? WQE_PHASE : 0),
        .destination = DESTINATION,
        .length = shape.sges,
        .ah = ah_number,
        .qkey = SESSION_QKEY,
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
        expected.length = task->inline_bytes;
        memcpy(expected.data, (void *)(uintptr_t)sge->addr, task->inline_bytes);
    } else {
        for (unsigned i = 0; i < shape.sges; i++)
            buffer[i] = (struct efa_buffer){sge[i].length, sge[i].lkey, sge[i].addr};
    }
    REQUIRE_EQUAL(qp->sq.entry_size, shape.max_inline > 32 ? 128 : 64);
    REQUIRE(memcmp(wqe, &expected, qp->sq.entry_size) == 0);
    return efa_send_completion(qp, wqe);
}

static struct efa_cqe take_receive(struct efa_qp *qp, unsigned request)
{
    const struct ibv_sge *sge = sges[request % TEMPLATES];
    struct efa_cqe cqe = {0};

    for (unsigned i = 0; i < shape.sges; i++) {
        const struct efa_descriptor *descriptor = efa_queue_take(&qp->rq);
        REQUIRE(descriptor);
        REQUIRE_EQUAL(descriptor->address, sge[i].addr);
        REQUIRE_EQUAL(descriptor->length, sge[i].length);
        REQUIRE_EQUAL(descriptor->key_and_flags, sge[i].lkey | (i == 0 ? DESCRIPTOR_FIRST : 0) |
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
        if (shape.trickle) {
            arrivals[i].place = (uint64_t *)entry;
            memcpy(&arrivals[i].word, entry, sizeof(arrivals[i].word));
            entry->flags ^= CQE_PHASE;
        }
    }
}

static inline __attribute__((always_inline)) int iterate(unsigned calls, unsigned batch,
                                                         bool receiving, bool trickle)
{
    struct ibv_cq_ex *extended = cq.extended;
    struct ibv_poll_cq_attr attr = {0};
    struct ibv_wc *wc = completions;

    for (unsigned call = 0; call < calls; call++) {
        if (trickle)
            *arrivals[call].place = arrivals[call].word;
        if (ibv_start_poll(extended, &attr))
            break;
        unsigned left = batch;
        do {
            wc->wr_id = extended->wr_id;
            wc->status = extended->status;
            wc->opcode = ibv_wc_read_opcode(extended);
            if (receiving)
                wc->byte_len = ibv_wc_read_byte_len(extended);
            wc++;
        } while (--left && !ibv_next_poll(extended));
        ibv_end_poll(extended);
    }
    return wc - completions;
}

static inline __attribute__((always_inline)) int poll_all(unsigned calls, unsigned batch,
                                                          bool trickle)
{
    struct ibv_cq *verbs = cq.verbs;
    int polled = 0;

    for (unsigned call = 0; call < calls; call++) {
        if (trickle)
            *arrivals[call].place = arrivals[call].word;
        polled += ibv_poll_cq(verbs, batch, &completions[trickle ? call : call * batch]);
    }
    return polled;
}

static void reap(const struct task *task, bool receiving, bool measured, unsigned batch)
{
    const unsigned total = shape.qps * shape.depth, calls = shape.trickle ? total : total / batch;
    const bool iterator = strncmp(task->operation, "iterate", 7) == 0;
    const enum ibv_wc_opcode opcode = receiving              ? IBV_WC_RECV
                                      : is(task, "wr_write") ? IBV_WC_RDMA_WRITE
                                                             : IBV_WC_SEND;
    int polled;

    memset(completions, 0xff, total * sizeof(*completions));
    region_start(measured);
    if (!iterator)
        polled = shape.trickle ? poll_all(calls, batch, true) : poll_all(calls, batch, false);
    else if (shape.trickle)
        polled = iterate(calls, batch, receiving, true);
    else if (receiving)
        polled = iterate(calls, batch, true, false);
    else
        polled = iterate(calls, batch, false, false);
    region_end(measured, calls);

    REQUIRE_EQUAL(polled, total);
    for (unsigned i = 0; i < total; i++) {
        REQUIRE_EQUAL(completions[i].wr_id, outcomes[i].wr_id);
        REQUIRE_EQUAL(completions[i].status, IBV_WC_SUCCESS);
        REQUIRE_EQUAL(completions[i].opcode, opcode);
        if (receiving)
            REQUIRE_EQUAL(completions[i].byte_len, outcomes[i].cqe.length);
        if (!iterator)
            REQUIRE_EQUAL(completions[i].qp_num, outcomes[i].cqe.qpn);
    }
    if (cq.doorbell)
        REQUIRE_EQUAL(*cq.doorbell, (uint16_t)cq.produced[0]);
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
    REQUIRE_EQUAL(results, iterator ? EMPTY_POLLS * ENOENT : 0);
}

void efa_round(const struct task *task)
{
    const bool receiving = strstr(task->operation, "recv");
    const bool posting = strstr(task->operation, "post_") || strstr(task->operation, "wr_");

    if (memcmp(&shape, &task->shape, sizeof(shape)))
        build_queues(task);
    if (task->batch == 0) {
        poll_nothing(task);
        return;
    }
    unsigned post_batch = posting ? task->batch : 16;
    post(task, receiving, posting, post_batch);
    play_device(task, receiving, post_batch);
    reap(task, receiving, !posting, posting ? 16 : task->batch);
}
