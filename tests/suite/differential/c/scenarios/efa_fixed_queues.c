/* Faults that libefa once had in posting and polling. */
#include "efa_fixture.h"

#include <pthread.h>
#include <sched.h>

static void replace_qp(void)
{
    REQUIRE_EQUAL(ibv_destroy_qp(qp.verbs), 0);
    qp = efa_qp_create(qp_attributes(DEPTH));
}

SCENARIO(entry_of_an_earlier_qp_with_the_same_number_is_rejected)
{
    quirks.qpn = 9;
    open_all();
    struct efa_cqe stale = posted_receive(1);
    replace_qp();
    struct efa_cqe fresh = posted_receive(2);
    require_rejected(stale);
    REQUIRE_EQUAL(completed(fresh).wr_id, 2);
}

SCENARIO(entry_of_another_qp_in_the_same_table_slot_is_rejected)
{
    quirks.qpn = 9;
    open_all();
    struct efa_cqe own = posted_receive(1), other = own;
    other.qpn += 1 << 15;
    require_rejected(other);
    REQUIRE_EQUAL(completed(own).wr_id, 1);
}

SCENARIO(qp_number_above_max_qp_works)
{
    quirks.qpn = 0xfffe;
    open_all();
    struct ibv_wc wc = completed(posted_send(5));
    REQUIRE(wc.wr_id == 5 && wc.qp_num == 0xfffe);
    REQUIRE_EQUAL(ibv_destroy_qp(qp.verbs), 0);
}

SCENARIO(entries_are_consumed_after_the_last_qp_is_destroyed)
{
    open_all();
    struct efa_cqe stale = posted_send(1);
    REQUIRE_EQUAL(ibv_destroy_qp(qp.verbs), 0);
    require_rejected(stale);
}

SCENARIO(stale_entry_frees_no_id_of_another_queue)
{
    struct ibv_poll_cq_attr attr = {0};

    open_all();
    struct efa_cqe first = posted_send(1), stale = posted_send(2);
    stale.qpn++;
    push(first);
    push(stale);
    REQUIRE_EQUAL(ibv_start_poll(cq.extended, &attr), 0);
    REQUIRE_EQUAL(ibv_next_poll(cq.extended), EINVAL);
    ibv_end_poll(cq.extended);
    REQUIRE_EQUAL(fill_send_queue(), DEPTH - 1);
}

SCENARIO(receive_of_64_kib_is_clamped)
{
    open_all();
    struct ibv_sge sge = {(uintptr_t)session.buffer, 65536, session.mr->lkey};
    struct ibv_recv_wr request = {1, NULL, &sge, 1}, *bad;
    REQUIRE_EQUAL(ibv_post_recv(qp.verbs, &request, &bad), 0);
    REQUIRE_EQUAL(((const struct efa_descriptor *)efa_queue_take(&qp.rq))->length, 65535);
}

SCENARIO(every_status_is_translated)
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
        REQUIRE_EQUAL(wc.status, status < LENGTH(expected) ? expected[status] : IBV_WC_GENERAL_ERR);
        REQUIRE_EQUAL(wc.vendor_err, status);
    }
}

SCENARIO(descriptor_keeps_no_bits_of_an_earlier_one)
{
    open_all();
    struct ibv_qp_init_attr_ex attr = qp_attributes(DEPTH);
    attr.cap.max_recv_sge = 2;
    qp = efa_qp_create(attr);
    struct ibv_sge sges[] = {{1, 1, 0xffffffff}, {2, 2, 0x000100}};
    struct ibv_recv_wr request = {1, NULL, sges, 2}, *bad;

    memset(qp.rq.ring, 0xff, 2 * sizeof(struct efa_descriptor));
    REQUIRE_EQUAL(ibv_post_recv(qp.verbs, &request, &bad), 0);
    const struct efa_descriptor *descriptors = efa_queue_take(&qp.rq);
    REQUIRE_EQUAL(descriptors[0].key_and_flags, DESCRIPTOR_FIRST | 0xffffff);
    REQUIRE_EQUAL(descriptors[1].key_and_flags, DESCRIPTOR_LAST | 0x000100);
}

/* Posts a send of 8 bytes by both APIs, over a dirty ring. */
static const struct efa_wqe *two_small_sends(void)
{
    struct ibv_send_wr *bad;

    open_all();
    memset(qp.sq.ring, 0xff, qp.sq.depth * qp.sq.entry_size);
    REQUIRE_EQUAL(ibv_post_send(qp.verbs, send_list(1, 1), &bad), 0);
    REQUIRE_EQUAL(send_list_by_wr_calls(send_list(1, 2)), 0);
    return efa_queue_take(&qp.sq);
}

SCENARIO(whole_wqe_is_written)
{
    for (const struct efa_wqe *wqe = two_small_sends(); wqe; wqe = efa_queue_take(&qp.sq))
        REQUIRE(!memchr(&wqe->buffers[1], 0xff, sizeof(wqe->buffers[1])) && !wqe->immediate &&
                !wqe->hints && !memchr(wqe->reserved, 0xff, sizeof(wqe->reserved)) &&
                !memchr(wqe->id_high, 0xff, sizeof(wqe->id_high)));
}

SCENARIO(operation_type_is_filled_in)
{
    for (const struct efa_wqe *wqe = two_small_sends(); wqe; wqe = efa_queue_take(&qp.sq))
        REQUIRE_EQUAL(wqe->control1 & WQE_OPERATION, EFA_SEND);
}

SCENARIO(small_send_is_not_inlined_unasked)
{
    for (const struct efa_wqe *wqe = two_small_sends(); wqe; wqe = efa_queue_take(&qp.sq))
        REQUIRE(!(wqe->control1 & WQE_INLINE) &&
                wqe->buffers[0].address == (uintptr_t)session.buffer);
}

enum { RACED_REQUESTS = 100000 };

static void *post_many(void *unused)
{
    struct ibv_send_wr *bad;

    for (unsigned posted = 0; posted < RACED_REQUESTS;) {
        int error = ibv_post_send(qp.verbs, send_list(1, posted), &bad);
        REQUIRE(error == 0 || error == ENOMEM);
        if (error)
            sched_yield();
        else
            posted++;
    }
    return unused;
}

SCENARIO(polling_beside_a_posting_thread_loses_nothing)
{
    pthread_t poster;

    open_all();
    REQUIRE_EQUAL(pthread_create(&poster, NULL, post_many, NULL), 0);
    for (unsigned done = 0; done < RACED_REQUESTS;) {
        const struct efa_wqe *wqe = efa_queue_take(&qp.sq);
        if (wqe)
            REQUIRE_EQUAL(completed(efa_send_completion(&qp, wqe)).wr_id, done++);
        else
            sched_yield();
    }
    REQUIRE_EQUAL(pthread_join(poster, NULL), 0);
    REQUIRE_EQUAL(fill_send_queue(), DEPTH);
}

/* Has the third request of four refused, and the first two posted. */
static void require_third_send_refused(struct ibv_send_wr *list, int error)
{
    struct ibv_send_wr *bad = NULL;
    unsigned taken = 0;

    REQUIRE_EQUAL(ibv_post_send(qp.verbs, list, &bad), error);
    REQUIRE(bad == &list[2]);
    for (const struct efa_wqe *wqe; (wqe = efa_queue_take(&qp.sq)); taken++)
        REQUIRE_EQUAL(completed(efa_send_completion(&qp, wqe)).wr_id, taken);
    REQUIRE_EQUAL(taken, 2);
}

SCENARIO(bad_send_gets_its_errno_and_an_exact_bad_wr)
{
    struct ibv_sge three[3] = {0}, too_long = {0, 33, 0};

    open_all();
    too_long.addr = (uintptr_t)session.buffer;
    for (unsigned fault = 0; fault < 5; fault++) {
        struct ibv_send_wr *list = send_list(4, 0), *third = &list[2];
        if (fault == 0)
            third->opcode = IBV_WR_RDMA_WRITE;
        if (fault == 1)
            third->send_flags = 0;
        if (fault == 2)
            third->send_flags |= IBV_SEND_FENCE;
        if (fault == 3)
            third->sg_list = three, third->num_sge = 3;
        if (fault == 4)
            third->sg_list = &too_long, third->send_flags |= IBV_SEND_INLINE;
        require_third_send_refused(list, EINVAL);
    }
    for (unsigned i = 0; i < DEPTH - 2; i++)
        posted_send(i);
    require_third_send_refused(send_list(4, 0), ENOMEM);
}

SCENARIO(bad_receive_gets_its_errno_and_an_exact_bad_wr)
{
    struct ibv_sge sges[2] = {0};
    struct ibv_recv_wr second = {2, NULL, sges, 2}, first = {1, &second, sges, 1}, *bad = NULL;

    open_all();
    REQUIRE(ibv_post_recv(qp.verbs, &first, &bad) == EINVAL && bad == &second);
    REQUIRE(efa_queue_take(&qp.rq) && !efa_queue_take(&qp.rq));
    for (unsigned i = 0; i < DEPTH - 2; i++)
        posted_receive(i);
    second.num_sge = 1;
    REQUIRE(ibv_post_recv(qp.verbs, &first, &bad) == ENOMEM && bad == &second);
    move_to(qp.verbs, IBV_QPS_ERR);
    REQUIRE(ibv_post_recv(qp.verbs, &first, &bad) == EINVAL && bad == &first);
}
