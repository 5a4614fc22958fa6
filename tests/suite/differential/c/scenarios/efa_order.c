/* The order of a provider's device accesses and barriers, seen by single-stepping it. */
#include "efa_fixture.h"
#include "stepper.h"

enum { BATCH = 8, LIST = 21 };

/* How often each rule was broken, over every way to post. */
struct breaches {
    unsigned unfenced_start, unfenced_doorbell, unfenced_resumption;
    unsigned descending, read_back, oversized_batch, wrong_doorbell;
};

static void judge_post(struct events events, struct breaches *breaches, uint32_t count)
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
            breaches->read_back++;
        } else if (event->kind == STORE && in_ring) {
            if (!may_store)
                ++*(announced == qp.sq.consumed ? &breaches->unfenced_start
                                                : &breaches->unfenced_resumption);
            if (event->address == ring + written % qp.sq.depth * size)
                written++;
            else if (event->address <= last_store || !last_store)
                breaches->descending++;
            last_store = event->address;
            may_ring = false;
        } else if (event->kind == STORE) {
            REQUIRE(event->address == (const uint8_t *)qp.sq.doorbell);
            breaches->unfenced_doorbell += !may_ring;
            breaches->wrong_doorbell += event->value != (uint16_t)written;
            breaches->oversized_batch += (written - announced) * size > BATCH * 64;
            announced = written;
            may_store = false;
        }
    }
    REQUIRE_EQUAL(announced - qp.sq.consumed, count);
}

static void step_through_post(bool by_wr_calls, bool inlined, unsigned count,
                              struct breaches *breaches)
{
    struct ibv_send_wr *list = send_list(count, 0), *bad;

    for (unsigned i = 0; inlined && i < count; i++)
        list[i].send_flags |= IBV_SEND_INLINE;
    stepper_watch(qp.sq.ring, qp.sq.depth * qp.sq.entry_size);
    stepper_watch(qp.sq.doorbell, sizeof(*qp.sq.doorbell));
    stepper_start();
    int error = by_wr_calls ? send_list_by_wr_calls(list) : ibv_post_send(qp.verbs, list, &bad);
    judge_post(stepper_stop(), breaches, count);
    REQUIRE_EQUAL(error, 0);
    for (const struct efa_wqe *wqe; (wqe = efa_queue_take(&qp.sq));)
        completed(efa_send_completion(&qp, wqe));
}

/* The posts add up to more than a lap of the ring. */
static struct breaches post_in_every_way(bool lock_free)
{
    struct breaches breaches = {0};

    quirks.max_tx_batch = BATCH;
    /* Lazy binding has atomics of its own, so the first of each call isn't stepped. */
    open_all();
    completed(posted_send(0));
    REQUIRE_EQUAL(send_list_by_wr_calls(send_list(1, 0)), 0);
    for (unsigned max_inline = 32; max_inline <= 80; max_inline += 48) {
        open_queues(lock_free ? thread_domain(session.pd) : NULL, max_inline);
        for (unsigned way = 0; way < 3; way++) {
            step_through_post(way == 2, way == 1, 1, &breaches);
            step_through_post(way == 2, way == 1, LIST, &breaches);
        }
    }
    return breaches;
}

static struct breaches post_with_and_without_locks(void)
{
    struct breaches locked = post_in_every_way(false), all = post_in_every_way(true);

    for (unsigned i = 0; i < sizeof(all) / sizeof(unsigned); i++)
        ((unsigned *)&all)[i] += ((unsigned *)&locked)[i];
    return all;
}

SCENARIO(first_wqe_follows_a_barrier_even_without_a_lock)
{
    REQUIRE_EQUAL(post_with_and_without_locks().unfenced_start, 0);
}

SCENARIO(wqes_are_flushed_before_their_doorbell)
{
    REQUIRE_EQUAL(post_with_and_without_locks().unfenced_doorbell, 0);
}

SCENARIO(wqes_do_not_overtake_a_doorbell_in_mid_batch)
{
    REQUIRE_EQUAL(post_with_and_without_locks().unfenced_resumption, 0);
}

SCENARIO(doorbell_rings_at_the_batch_limit)
{
    struct breaches breaches = post_with_and_without_locks();
    REQUIRE_EQUAL(breaches.oversized_batch, 0);
    REQUIRE_EQUAL(breaches.wrong_doorbell, 0);
}

SCENARIO(wqes_are_stored_in_ascending_order_and_never_read)
{
    struct breaches breaches = post_with_and_without_locks();
    REQUIRE_EQUAL(breaches.descending, 0);
    REQUIRE_EQUAL(breaches.read_back, 0);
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
            REQUIRE(held);
            rung = true;
        }
    }
    REQUIRE(rung && !held);
}

SCENARIO(doorbells_ring_inside_the_lock)
{
    struct ibv_sge sge = {0};
    struct ibv_recv_wr second = {2, NULL, &sge, 1}, first = {1, &second, &sge, 1}, *bad_receive;
    struct ibv_send_wr *bad_send;

    open_all();
    for (unsigned way = 0; way < 6; way++) {
        const bool single = way % 2, receiving = way >= 4;
        const volatile uint32_t *doorbell = receiving ? qp.rq.doorbell : qp.sq.doorbell;
        struct ibv_send_wr *list = send_list(single ? 1 : LIST, 0);
        /* The provider's own part of the QP, with its locks, follows the public part. */
        stepper_watch(qp.verbs, 2048);
        stepper_watch(doorbell, sizeof(*doorbell));
        stepper_start();
        int error = receiving ? ibv_post_recv(qp.verbs, single ? &second : &first, &bad_receive)
                    : way < 2 ? ibv_post_send(qp.verbs, list, &bad_send)
                              : send_list_by_wr_calls(list);
        require_rung_under_lock(stepper_stop(), doorbell);
        REQUIRE_EQUAL(error, 0);
    }
}

/* Pushes `count` receives, steps through polling them, and returns what happened. */
static struct events step_through_poll(bool iterator, unsigned count)
{
    struct ibv_poll_cq_attr attr = {0};
    struct ibv_wc completions[LIST];
    unsigned polled = 0;

    for (unsigned i = 0; i < count; i++)
        push(posted_receive(i));
    stepper_watch(cq.ring, cq.sub_cqs * cq.depth * cq.entry_size);
    stepper_start();
    if (!iterator) {
        polled = ibv_poll_cq(cq.verbs, count, completions);
    } else if (ibv_start_poll(cq.extended, &attr) == 0) {
        do
            polled += ibv_wc_read_byte_len(cq.extended) == 8;
        while (ibv_next_poll(cq.extended) == 0);
        ibv_end_poll(cq.extended);
    }
    struct events events = stepper_stop();
    REQUIRE_EQUAL(polled, count);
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
        REQUIRE(entry < LENGTH(phase_of));
        if (!phase_of[entry])
            phase_of[entry] = event->address;
        if (event->address != phase_of[entry]) {
            REQUIRE(fenced[entry]);
            count -= !read[entry];
            read[entry] = true;
        }
    }
    REQUIRE_EQUAL(count, 0);
}

SCENARIO(entry_is_read_only_after_its_phase_and_a_barrier)
{
    open_efa();
    for (unsigned lock_free = 0; lock_free < 2; lock_free++) {
        open_queues(lock_free ? thread_domain(session.pd) : NULL, 32);
        for (unsigned iterator = 0; iterator < 2; iterator++) {
            require_fenced_bodies(step_through_poll(iterator, 1), 1);
            require_fenced_bodies(step_through_poll(iterator, LIST), LIST);
        }
    }
}

SCENARIO(iterator_under_a_thread_domain_takes_no_lock)
{
    open_all();
    REQUIRE(count_events(step_through_poll(true, 2), ATOMIC) > 0);
    open_queues(thread_domain(session.pd), 32);
    REQUIRE_EQUAL(count_events(step_through_poll(true, 2), ATOMIC), 0);
}

SCENARIO(single_threaded_flag_needs_its_mask_bit)
{
    struct ibv_poll_cq_attr poll = {0};
    struct ibv_cq_init_attr_ex attr = {.cqe = 8, .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED};

    open_efa();
    struct ibv_cq_ex *extended = ibv_create_cq_ex(session.context, &attr);
    REQUIRE(extended);
    cq = efa_cq_adopt(ibv_cq_ex_to_cq(extended), NULL);
    qp = efa_qp_create(qp_attributes(DEPTH));
    push(posted_send(1));
    stepper_start();
    int error = ibv_start_poll(extended, &poll);
    REQUIRE(count_events(stepper_stop(), ATOMIC) > 0 && error == 0);
}
