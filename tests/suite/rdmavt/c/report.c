/* Waiting for results, and printing them in a form that is the same on every run. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <time.h>
#include <unistd.h>

#include "scenario.h"

/* Only a failing run waits for the first. The second gives stray results time to show. */
enum { PATIENCE_SECONDS = 20, SETTLE_MICROSECONDS = 5000 };

double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

bool in_time(double start)
{
    sched_yield();
    return now() - start < PATIENCE_SECONDS;
}

uint8_t pattern(const struct end *end, int offset)
{
    return (uint8_t)(offset % 251 + end->name[0] * 7);
}

void show_result(const char *what, int error)
{
    const char *name = error > 0 ? strerrorname_np(error) : NULL;

    if (name)
        printf("%s: %s\n", what, name);
    else
        printf("%s: %d\n", what, error);
}

void show_created(const char *what, const void *object)
{
    show_result(what, object ? 0 : errno);
}

static const char *qp_name(uint32_t number)
{
    for (int i = 0; end_at(i); i++)
        if (end_at(i)->qp && end_at(i)->qp->qp_num == number)
            return end_at(i)->name;
    return "unknown";
}

#define NAMED(prefix, name)                                                                        \
    case prefix##name:                                                                             \
        return #name

static const char *status_name(enum ibv_wc_status status)
{
    switch (status) {
        NAMED(IBV_WC_, SUCCESS);
        NAMED(IBV_WC_, LOC_LEN_ERR);
        NAMED(IBV_WC_, LOC_QP_OP_ERR);
        NAMED(IBV_WC_, LOC_PROT_ERR);
        NAMED(IBV_WC_, WR_FLUSH_ERR);
        NAMED(IBV_WC_, REM_INV_REQ_ERR);
        NAMED(IBV_WC_, REM_ACCESS_ERR);
        NAMED(IBV_WC_, REM_OP_ERR);
        NAMED(IBV_WC_, RETRY_EXC_ERR);
        NAMED(IBV_WC_, RNR_RETRY_EXC_ERR);
    default:
        return ibv_wc_status_str(status);
    }
}

static const char *opcode_name(enum ibv_wc_opcode opcode)
{
    switch (opcode) {
        NAMED(IBV_WC_, SEND);
        NAMED(IBV_WC_, RDMA_WRITE);
        NAMED(IBV_WC_, RDMA_READ);
        NAMED(IBV_WC_, COMP_SWAP);
        NAMED(IBV_WC_, FETCH_ADD);
        NAMED(IBV_WC_, RECV);
        NAMED(IBV_WC_, RECV_RDMA_WITH_IMM);
    default:
        return "another opcode";
    }
}

static const char *state_name(enum ibv_qp_state state)
{
    switch (state) {
        NAMED(IBV_QPS_, RESET);
        NAMED(IBV_QPS_, INIT);
        NAMED(IBV_QPS_, RTR);
        NAMED(IBV_QPS_, RTS);
        NAMED(IBV_QPS_, SQD);
        NAMED(IBV_QPS_, ERR);
    default:
        return "another state";
    }
}

/* Fields that are zero are left out. */
void show_completion(const struct ibv_wc *wc)
{
    printf("%s: id %" PRIu64 " %s %s, %u bytes", qp_name(wc->qp_num), wc->wr_id,
           opcode_name(wc->opcode), status_name(wc->status), wc->byte_len);
    if (wc->src_qp)
        printf(", from %s", qp_name(wc->src_qp));
    if (wc->slid)
        printf(", %s LID", wc->slid == lid ? "own" : "another");
    if (wc->sl)
        printf(", SL %u", wc->sl);
    if (wc->wc_flags & IBV_WC_GRH)
        printf(", GRH");
    if (wc->wc_flags & IBV_WC_WITH_IMM)
        printf(", immediate %#x", ntohl(wc->imm_data));
    if (wc->wc_flags & IBV_WC_WITH_INV)
        printf(", invalidated");
    if (wc->wc_flags & ~(IBV_WC_GRH | IBV_WC_WITH_IMM | IBV_WC_WITH_INV))
        printf(", flags %#x", wc->wc_flags);
    if (wc->vendor_err || wc->pkey_index || wc->dlid_path_bits)
        printf(", vendor %u, P_Key %u, path %u", wc->vendor_err, wc->pkey_index,
               wc->dlid_path_bits);
    printf("\n");
}

bool await_completion(struct ibv_cq *cq, struct ibv_wc *wc)
{
    int found;

    for (double start = now(); !(found = ibv_poll_cq(cq, 1, wc)) && in_time(start);)
        continue;
    if (found != 1)
        printf("no completion: poll_cq returns %d\n", found);
    return found == 1;
}

void show_completions(const struct end *end, int count)
{
    struct ibv_wc wc;

    for (int i = 0; i < count && await_completion(end->cq, &wc); i++)
        show_completion(&wc);
}

/* As show_completions(), with one line for those that differ only by a rising id. */
void show_run(const struct end *end, int count)
{
    struct ibv_wc wc, previous = {0};
    int alike = 0;

    for (int i = 0; i <= count; i++) {
        bool arrived = i < count && await_completion(end->cq, &wc);

        if (arrived && i > 0 && wc.wr_id == previous.wr_id + 1 && wc.status == previous.status &&
            wc.opcode == previous.opcode && wc.qp_num == previous.qp_num &&
            wc.byte_len == previous.byte_len) {
            alike++;
        } else {
            if (alike)
                printf("   and so on to id %" PRIu64 "\n", previous.wr_id);
            if (!arrived)
                return;
            show_completion(&wc);
            alike = 0;
        }
        previous = wc;
    }
}

static bool show_event(int milliseconds)
{
    struct ibv_async_event event;

    if (poll(&(struct pollfd){.fd = context->async_fd, .events = POLLIN}, 1, milliseconds) != 1)
        return false;
    MUST(ibv_get_async_event(context, &event) == 0);
    printf("event: %s", ibv_event_type_str(event.event_type));
    if (event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED)
        printf(" on %s", qp_name(event.element.qp->qp_num));
    printf("\n");
    ibv_ack_async_event(&event);
    return true;
}

void show_events(int count)
{
    for (int i = 0; i < count; i++)
        if (!show_event(PATIENCE_SECONDS * 1000))
            printf("no event\n");
}

void show_state(const struct end *end, enum ibv_qp_state awaited)
{
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr attr;
    double start = now();

    do
        MUST(ibv_query_qp(end->qp, &attr, IBV_QP_STATE, &init) == 0);
    while (attr.qp_state != awaited && in_time(start));
    printf("%s: state %s\n", end->name, state_name(attr.qp_state));
}

/* Says whether `to` has the start of `from`'s pattern at `offset`, and its own everywhere else. */
void show_copied(const struct end *from, const struct end *to, int offset, int length)
{
    int wrong = 0;

    for (int i = 0; i < BUFFER_BYTES; i++) {
        bool inside = i >= offset && i < offset + length;

        wrong += to->buffer[i] != (inside ? pattern(from, i - offset) : pattern(to, i));
        to->buffer[i] = pattern(to, i);
    }
    if (wrong)
        printf("%s: %d bytes are wrong\n", to->name, wrong);
    else if (length)
        printf("%s: has %d bytes of %s, and no other changed\n", to->name, length, from->name);
    else
        printf("%s: no byte changed\n", to->name);
}

void show_leftovers(void)
{
    struct ibv_wc wc;

    usleep(SETTLE_MICROSECONDS);
    for (int i = 0; end_at(i); i++) {
        while (ibv_poll_cq(end_at(i)->cq, 1, &wc) == 1) {
            printf("also ");
            show_completion(&wc);
        }
    }
    while (show_event(0))
        continue;
}
