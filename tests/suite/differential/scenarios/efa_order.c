/* The order of a provider's device accesses and barriers, seen by single-stepping it. */
#define SCENARIO_DEFAULTS .devices = "efa"
#include "rig/efa_loop.h"
#include "rig/stepper.h"

enum { BATCH = 8, LIST = 21 };

/* How often each rule was broken, over every way to post. */
static struct breaches {
    unsigned unfenced_start, unfenced_doorbell, unfenced_resumption;
    unsigned descending, read_back, oversized_batch, wrong_doorbell;
} breaches;

static void judge_post(struct events events, uint32_t count)
{
    const uint8_t *ring = qp.sq.ring, *last_store = NULL;
    const uint32_t size = qp.sq.entry_size;
    uint32_t written = qp.sq.consumed, announced = written;
    bool may_store = false, may_ring = true;

    for (const struct event *event = events.first; event < events.end; event++) {
        bool in_ring = event->address >= ring && event->address < ring + qp.sq.depth * size;
        if (event->kind == STORE_FENCE || event->kind == FULL_FENCE) {
            may_store = may_ring = true;
        } else if (event->kind == ATOMIC) {
            may_store = true;
        } else if (event->kind == LOAD) {
            breaches.read_back++;
        } else if (event->kind == STORE && in_ring) {
            if (!may_store)
                ++*(announced == qp.sq.consumed ? &breaches.unfenced_start
                                                : &breaches.unfenced_resumption);
            if (event->address == ring + written % qp.sq.depth * size)
                written++;
            else if (event->address <= last_store || !last_store)
                breaches.descending++;
            last_store = event->address;
            may_ring = false;
        } else if (event->kind == STORE) {
            CHECK(event->address == (const uint8_t *)qp.sq.doorbell);
            breaches.unfenced_doorbell += !may_ring;
            breaches.wrong_doorbell += event->value != (uint16_t)written;
            breaches.oversized_batch += (written - announced) * size > BATCH * 64;
            announced = written;
            may_store = false;
        }
    }
    CHECK(announced - qp.sq.consumed, ==, count);
}

static void step_through_post(bool by_wr_calls, bool inlined, unsigned count)
{
    struct ibv_send_wr *list = sends(count, 0);

    for (unsigned i = 0; inlined && i < count; i++)
        list[i].send_flags |= IBV_SEND_INLINE;
    stepper_watch(qp.sq.ring, qp.sq.depth * qp.sq.entry_size);
    stepper_watch(qp.sq.doorbell, sizeof(*qp.sq.doorbell));
    stepper_start();
    int error = by_wr_calls ? try_batch(a, list) : try_send(a, list);
    judge_post(stepper_stop(), count);
    CHECK(error, ==, 0);
    for (const struct efa_wqe *wqe; (wqe = efa_queue_take(&qp.sq));)
        completed(efa_send_completion(&qp, wqe));
}

/* The posts add up to more than a lap of the ring. */
static void post_in_every_way(bool lock_free)
{
    /* Lazy binding has atomics of its own, so the first of each call isn't stepped. */
    open_all(.max_tx_batch = BATCH);
    completed(posted_send(0));
    CHECK(try_batch(a, sends(1, 0)), ==, 0);
    for (unsigned max_inline = 32; max_inline <= 80; max_inline += 48) {
        open_queues(lock_free ? thread_domain(a->pd) : NULL, max_inline);
        for (unsigned way = 0; way < 3; way++) {
            step_through_post(way == 2, way == 1, 1);
            step_through_post(way == 2, way == 1, LIST);
        }
    }
}

SCENARIO(wqes_and_doorbells_reach_the_device_in_order)
{
    post_in_every_way(false);
    post_in_every_way(true);
    /* WQEs are flushed before their doorbell (45be55534). */
    CHECK(breaches.unfenced_doorbell, ==, 0);
    /* The first follows a barrier, even without a lock (ee776cc48). */
    CHECK(breaches.unfenced_start, ==, 0);
    /* None overtakes a doorbell in mid-batch (9a0d3830d). */
    CHECK(breaches.unfenced_resumption, ==, 0);
    /* The doorbell rings at the batch limit (7aad28d11). */
    CHECK(breaches.oversized_batch, ==, 0);
    CHECK(breaches.wrong_doorbell, ==, 0);
    /* They are stored in ascending order, and never read (b9ffd6e99). */
    CHECK(breaches.descending, ==, 0);
    CHECK(breaches.read_back, ==, 0);
}

/* The lock is what the first atomic stores to, and the next store there releases it. */
static void require_rung_under_lock(struct events events, const volatile uint32_t *doorbell)
{
    const uint8_t *lock = NULL;
    bool held = false, rung = false;

    for (const struct event *event = events.first; event < events.end; event++) {
        if (event->kind != STORE)
            continue;
        if (event > events.first && event[-1].kind == ATOMIC) {
            lock = event->address;
            held = true;
        } else if (event->address == lock) {
            held = false;
        } else if (event->address == (const uint8_t *)doorbell) {
            CHECK(held);
            rung = true;
        }
    }
    CHECK(rung && !held);
}

static void *post_both_ways(void *unused)
{
    posted_send(0);
    posted_receive(0);
    return unused;
}

SCENARIO(doorbells_ring_inside_the_lock)
{
    pthread_t other;

    /* A lock needs an atomic only once two threads have used it. */
    open_all();
    CHECK(!pthread_create(&other, NULL, post_both_ways, NULL) && !pthread_join(other, NULL));
    post_both_ways(NULL);
    for (unsigned way = 0; way < 6; way++) {
        const bool single = way % 2, receiving = way >= 4;
        const volatile uint32_t *doorbell = receiving ? qp.rq.doorbell : qp.sq.doorbell;
        struct ibv_send_wr *list = sends(single ? 1 : LIST, 0);
        struct ibv_recv_wr *receives = receive_list(a, single ? 1 : 2, 1, 0);
        /* The provider's own part of the QP, with its locks, follows the public part. */
        stepper_watch(qp.verbs, 2048);
        stepper_watch(doorbell, sizeof(*doorbell));
        stepper_start();
        int error = receiving ? try_receive(a, receives)
                    : way < 2 ? try_send(a, list)
                              : try_batch(a, list);
        require_rung_under_lock(stepper_stop(), doorbell);
        CHECK(error, ==, 0);
    }
}

/* Pushes `count` receives, steps through polling them, and returns what happened. */
static struct events step_through_poll(bool iterator, unsigned count)
{
    struct ibv_wc completions[LIST];
    unsigned polled = 0;

    for (unsigned i = 0; i < count; i++)
        push(posted_receive(i));
    stepper_watch(cq.ring, cq.sub_cqs * cq.depth * cq.entry_size);
    stepper_start();
    if (!iterator) {
        polled = ibv_poll_cq(cq.verbs, count, completions);
    } else if (start_poll() == 0) {
        do
            polled += ibv_wc_read_byte_len(cq.extended) == 8;
        while (ibv_next_poll(cq.extended) == 0);
        ibv_end_poll(cq.extended);
    }
    struct events events = stepper_stop();
    CHECK(polled, ==, count);
    return events;
}

/* The first load of an entry is its phase. Any other part must be loaded after a later fence. */
static void require_fenced_bodies(struct events events, unsigned count)
{
    const uint8_t *phase_of[1024] = {0};
    bool fenced[LENGTH(phase_of)] = {0}, read[LENGTH(phase_of)] = {0};

    for (const struct event *event = events.first; event < events.end; event++) {
        if (event->kind == LOAD_FENCE || event->kind == FULL_FENCE)
            for (unsigned i = 0; i < LENGTH(phase_of); i++)
                fenced[i] = phase_of[i];
        if (event->kind != LOAD)
            continue;
        size_t entry = (event->address - cq.ring) / cq.entry_size;
        CHECK(entry < LENGTH(phase_of));
        if (!phase_of[entry])
            phase_of[entry] = event->address;
        if (event->address != phase_of[entry]) {
            CHECK(fenced[entry]);
            count -= !read[entry];
            read[entry] = true;
        }
    }
    CHECK(count, ==, 0);
}

SCENARIO(entry_is_read_only_after_its_phase_and_a_barrier)
{
    open_efa();
    for (unsigned lock_free = 0; lock_free < 2; lock_free++) {
        open_queues(lock_free ? thread_domain(a->pd) : NULL, 32);
        for (unsigned iterator = 0; iterator < 2; iterator++) {
            require_fenced_bodies(step_through_poll(iterator, 1), 1);
            require_fenced_bodies(step_through_poll(iterator, LIST), LIST);
        }
    }
}

SCENARIO(iterator_under_a_thread_domain_takes_no_lock) /* fb109cd13 */
{
    open_all();
    CHECK(count_events(step_through_poll(true, 2), ATOMIC) > 0);
    open_queues(thread_domain(a->pd), 32);
    CHECK(count_events(step_through_poll(true, 2), ATOMIC), ==, 0);
}

SCENARIO(single_threaded_flag_needs_its_mask_bit, .c_fails = "ATOMIC")
{
    struct ibv_poll_cq_attr poll = {0};
    struct ibv_cq_init_attr_ex attr = {.cqe = 8, .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED};

    open_efa();
    struct ibv_cq_ex *extended = CHECK(ibv_create_cq_ex(a->context, &attr));
    cq = efa_cq_adopt(ibv_cq_ex_to_cq(extended), NULL);
    qp_attr = efa_qp_attributes(a, cq.verbs, DEPTH);
    new_qp();
    push(posted_send(1));
    stepper_start();
    int error = ibv_start_poll(extended, &poll);
    CHECK(count_events(stepper_stop(), ATOMIC) > 0 && error == 0);
}
