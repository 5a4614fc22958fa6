/* Faults that libefa once had in posting and polling, by their commits. */
#define SCENARIO_DEFAULTS .devices = "efa"
#include "rig/efa_loop.h"

/* 039586a61 */
SCENARIO(entry_of_an_earlier_qp_with_the_same_number_is_rejected, .c_fails = "ibv_poll_cq",
         .c_fixed = "63")
{
    open_all(.qpn = 9);
    struct efa_cqe stale = posted_receive(1);
    replace_qp();
    struct efa_cqe fresh = posted_receive(2);
    require_rejected(stale);
    CHECK(completed(fresh).wr_id, ==, 2);
}

/* ac0df8f3f */
SCENARIO(entry_of_another_qp_in_the_same_table_slot_is_rejected, .c_fails = "ibv_poll_cq",
         .c_fixed = "61")
{
    open_all(.qpn = 9);
    struct efa_cqe own = posted_receive(1), other = own;
    other.qpn += 1 << 15;
    require_rejected(other);
    CHECK(completed(own).wr_id, ==, 1);
}

SCENARIO(qp_number_above_max_qp_works) /* 8899dcdbf */
{
    open_all(.qpn = 0xfffe);
    struct ibv_wc wc = completed(posted_send(5));
    CHECK(wc.wr_id == 5 && wc.qp_num == 0xfffe);
    CHECK(ibv_destroy_qp(qp.verbs), ==, 0);
}

/* 3f02277ef */
SCENARIO(entries_are_consumed_after_the_last_qp_is_destroyed, .c_fails = "ibv_poll_cq",
         .c_fixed = "59")
{
    open_all();
    struct efa_cqe stale = posted_send(1);
    CHECK(ibv_destroy_qp(qp.verbs), ==, 0);
    require_rejected(stale);
}

/* 050b7879c */
SCENARIO(stale_entry_frees_no_id_of_another_queue, .c_fails = "fill_send_queue", .c_fixed = "58")
{
    open_all();
    struct efa_cqe first = posted_send(1), stale = posted_send(2);
    stale.qpn++;
    push(first);
    push(stale);
    CHECK(start_poll(), ==, 0);
    CHECK(ibv_next_poll(cq.extended), ==, EINVAL);
    ibv_end_poll(cq.extended);
    CHECK(fill_send_queue(), ==, DEPTH - 1);
}

/* bfdc01529 */
SCENARIO(receive_of_64_kib_is_clamped, .c_fails = "65535: the value is 0 ", .c_fixed = "57")
{
    open_all();
    post_receive(a, 1, 65536);
    CHECK(((const struct efa_descriptor *)efa_queue_take(&qp.rq))->length, ==, 65535);
}

/* 18e88e819, b16324937, e66777905, d1c38b0cc */
SCENARIO(every_status_is_translated, .c_fails = "wc.status", .c_fixed = "62")
{
    static const enum ibv_wc_status expected[] = {
        IBV_WC_SUCCESS,           IBV_WC_WR_FLUSH_ERR,
        IBV_WC_LOC_QP_OP_ERR,     IBV_WC_LOC_QP_OP_ERR,
        IBV_WC_LOC_QP_OP_ERR,     IBV_WC_LOC_PROT_ERR,
        IBV_WC_LOC_LEN_ERR,       IBV_WC_REM_ACCESS_ERR,
        IBV_WC_REM_ABORT_ERR,     IBV_WC_REM_INV_RD_REQ_ERR,
        IBV_WC_RNR_RETRY_EXC_ERR, IBV_WC_REM_INV_REQ_ERR,
        IBV_WC_BAD_RESP_ERR,      IBV_WC_RESP_TIMEOUT_ERR,
        IBV_WC_REM_OP_ERR,        IBV_WC_RESP_TIMEOUT_ERR,
        IBV_WC_GENERAL_ERR,       IBV_WC_GENERAL_ERR,
        IBV_WC_REM_INV_REQ_ERR,
    };

    open_all();
    for (unsigned status = 0; status < 256; status++) {
        struct efa_cqe cqe = posted_send(status);
        cqe.status = status;
        struct ibv_wc wc = completed(cqe);
        CHECK(wc.status, ==, status < LENGTH(expected) ? expected[status] : IBV_WC_GENERAL_ERR);
        CHECK(wc.vendor_err, ==, status);
    }
}

SCENARIO(descriptor_keeps_no_bits_of_an_earlier_one) /* 46728d44f */
{
    open_all();
    qp_attr.cap.max_recv_sge = 2;
    new_qp();
    struct ibv_sge sges[] = {{1, 1, 0xffffffff}, {2, 2, 0x000100}};
    struct ibv_recv_wr request = {1, NULL, sges, 2};

    memset(qp.rq.ring, 0xff, 2 * sizeof(struct efa_descriptor));
    CHECK(try_receive(a, &request), ==, 0);
    const struct efa_descriptor *descriptors = efa_queue_take(&qp.rq);
    CHECK(descriptors[0].key_and_flags, ==, DESCRIPTOR_FIRST | 0xffffff);
    CHECK(descriptors[1].key_and_flags, ==, DESCRIPTOR_LAST | 0x000100);
}

SCENARIO(small_send_is_written_whole_by_both_apis)
{
    open_all();
    memset(qp.sq.ring, 0xff, qp.sq.depth * qp.sq.entry_size);
    CHECK(try_send(a, sends(1, 1)), ==, 0);
    CHECK(try_batch(a, sends(1, 2)), ==, 0);
    for (int i = 0; i < 2; i++) {
        const struct efa_wqe *wqe = CHECK(efa_queue_take(&qp.sq));
        /* Nothing is left of the dirty ring (5435ea9f2). */
        CHECK(!memchr(&wqe->buffers[1], 0xff, sizeof(wqe->buffers[1])) && !wqe->immediate &&
              !wqe->hints && !memchr(wqe->reserved, 0xff, sizeof(wqe->reserved)) &&
              !memchr(wqe->id_high, 0xff, sizeof(wqe->id_high)));
        /* The operation type is filled in (66f7f4614). */
        CHECK(wqe->control1 & WQE_OPERATION, ==, EFA_SEND);
        /* It is not inlined unasked (547d8e59f). */
        CHECK(!(wqe->control1 & WQE_INLINE) && wqe->buffers[0].address == (uintptr_t)a->buffer);
    }
    CHECK(!efa_queue_take(&qp.sq));
}

enum { RACED_REQUESTS = 100000 };

static void *post_many(void *unused)
{
    for (unsigned posted = 0; posted < RACED_REQUESTS;) {
        int error = try_send(a, sends(1, posted));
        CHECK(error == 0 || error == ENOMEM);
        if (error)
            sched_yield();
        else
            posted++;
    }
    return unused;
}

SCENARIO(polling_beside_a_posting_thread_loses_nothing) /* 07d58198f */
{
    pthread_t poster;

    open_all();
    CHECK(pthread_create(&poster, NULL, post_many, NULL), ==, 0);
    for (unsigned done = 0; done < RACED_REQUESTS;) {
        const struct efa_wqe *wqe = efa_queue_take(&qp.sq);
        if (wqe)
            CHECK(completed(efa_send_completion(&qp, wqe)).wr_id, ==, done++);
        else
            sched_yield();
    }
    CHECK(pthread_join(poster, NULL), ==, 0);
    CHECK(fill_send_queue(), ==, DEPTH);
}

/* Has the third request of four refused, and the first two posted. */
static void require_third_send_refused(struct ibv_send_wr *list, int error)
{
    unsigned taken = 0;

    CHECK(try_send(a, list), ==, error);
    CHECK(a->bad_send == &list[2]);
    for (const struct efa_wqe *wqe; (wqe = efa_queue_take(&qp.sq)); taken++)
        CHECK(completed(efa_send_completion(&qp, wqe)).wr_id, ==, taken);
    CHECK(taken, ==, 2);
}

SCENARIO(bad_send_gets_its_errno_and_an_exact_bad_wr)
{
    struct ibv_sge three[3] = {0};

    open_all();
    for (unsigned fault = 0; fault < 5; fault++) {
        struct ibv_send_wr *list = sends(4, 0), *third = &list[2];
        if (fault == 0)
            third->opcode = IBV_WR_RDMA_WRITE;
        if (fault == 1)
            third->send_flags = 0;
        if (fault == 2)
            third->send_flags |= IBV_SEND_FENCE;
        if (fault == 3)
            third->sg_list = three, third->num_sge = 3;
        if (fault == 4)
            third->sg_list->length = 33, third->send_flags |= IBV_SEND_INLINE;
        require_third_send_refused(list, EINVAL);
    }
    for (unsigned i = 0; i < DEPTH - 2; i++)
        posted_send(i);
    require_third_send_refused(sends(4, 0), ENOMEM);
}

SCENARIO(bad_receive_gets_its_errno_and_an_exact_bad_wr)
{
    struct ibv_sge sges[2] = {0};
    struct ibv_recv_wr second = {2, NULL, sges, 2}, first = {1, &second, sges, 1};

    open_all();
    CHECK(try_receive(a, &first) == EINVAL && a->bad_receive == &second);
    CHECK(efa_queue_take(&qp.rq) && !efa_queue_take(&qp.rq));
    for (unsigned i = 0; i < DEPTH - 2; i++)
        posted_receive(i);
    second.num_sge = 1;
    CHECK(try_receive(a, &first) == ENOMEM && a->bad_receive == &second);
    move_to(a, IBV_QPS_ERR);
    CHECK(try_receive(a, &first) == EINVAL && a->bad_receive == &first);
}
