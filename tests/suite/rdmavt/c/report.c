#include "report.h"

enum { SCENARIO_SECONDS = 100, SETTLE_MICROSECONDS = 5000 };

struct ibv_context *context;
struct ibv_pd *pd;
uint16_t lid;

/* Some legal calls crash the C providers, and that belongs in the transcript. */
static void report_crash(int signal)
{
    static const char line[] = "crashed\n";

    (void)signal;
    _exit(write(STDOUT_FILENO, line, sizeof(line) - 1) < 0);
}

void observe(void (*run)(void))
{
    signal(SIGSEGV, report_crash);
    alarm(SCENARIO_SECONDS);
    context = CHECK(ibv_open_device(find_device(false)));
    pd = CHECK(ibv_alloc_pd(context));
    lid = own_address(context).dlid;
    CHECK(fcntl(context->async_fd, F_SETFL, O_NONBLOCK), ==, 0);
    run();
    show_leftovers();
}

struct ibv_srq *new_srq(int max_wr, int limit)
{
    return CHECK(ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {max_wr, 2, limit}}));
}

static void show_refusal(const char *call, const struct endpoint *end, const uint64_t *bad_id,
                         int error)
{
    if (bad_id)
        printf("%s: %s stops at id %" PRIu64, end->options.name, call, *bad_id);
    else
        printf("%s: %s names no request", end->options.name, call);
    show_result("", error);
}

void submit(struct endpoint *end, struct ibv_send_wr *list)
{
    int error = try_send(end, list);

    if (error)
        show_refusal("post_send", end, end->bad_send ? &end->bad_send->wr_id : NULL, error);
}

void issue(struct endpoint *end, uint64_t id, enum ibv_wr_opcode opcode, uint32_t length)
{
    submit(end, request(end, id, opcode, length));
}

void receive_into(struct endpoint *end, uint64_t id, struct ibv_sge *sges, int count)
{
    struct ibv_recv_wr wr = {id, NULL, sges, count};
    int error = try_receive(end, &wr);

    if (error)
        show_refusal("post_recv", end, end->bad_receive ? &end->bad_receive->wr_id : NULL, error);
}

void receive(struct endpoint *end, uint64_t id, uint32_t length)
{
    receive_into(end, id, (struct ibv_sge[]){piece(end, 0, length)}, 1);
}

void receive_with_a_bad_key(struct endpoint *end, uint64_t id, uint32_t length)
{
    receive_into(end, id, &(struct ibv_sge){(uintptr_t)end->buffer, length, BAD_KEY}, 1);
}

void receive_many(struct endpoint *end, uint64_t first_id, int count)
{
    for (int i = 0; i < count; i++)
        receive(end, first_id + i, BUFFER_BYTES);
}

struct ibv_send_wr *write_with_a_bad_key(struct endpoint *end)
{
    request(end, 1, IBV_WR_RDMA_WRITE, 8)->wr.rdma.rkey = BAD_KEY;
    return end->sends;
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
    for (const struct endpoint *end = endpoints; end; end = end->next)
        if (end->qp && end->qp->qp_num == number)
            return end->options.name;
    return "unknown";
}

#define WC(name) [IBV_WC_##name] = #name
#define NAME(names, value, otherwise)                                                              \
    (value < LENGTH(names) && names[value] ? names[value] : otherwise)

static const char *const statuses[] = {
    WC(SUCCESS),       WC(LOC_LEN_ERR),       WC(LOC_QP_OP_ERR),  WC(LOC_PROT_ERR),
    WC(WR_FLUSH_ERR),  WC(REM_INV_REQ_ERR),   WC(REM_ACCESS_ERR), WC(REM_OP_ERR),
    WC(RETRY_EXC_ERR), WC(RNR_RETRY_EXC_ERR),
};
static const char *const opcodes[] = {
    WC(SEND),      WC(RDMA_WRITE), WC(RDMA_READ),          WC(COMP_SWAP),
    WC(FETCH_ADD), WC(RECV),       WC(RECV_RDMA_WITH_IMM),
};
static const char *const states[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};

/* Fields that are zero are left out. */
void show_completion(const struct ibv_wc *wc)
{
    printf("%s: id %" PRIu64 " %s %s, %u bytes", qp_name(wc->qp_num), wc->wr_id,
           NAME(opcodes, wc->opcode, "another opcode"),
           NAME(statuses, wc->status, ibv_wc_status_str(wc->status)), wc->byte_len);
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

static bool await_completion(struct ibv_cq *cq, struct ibv_wc *wc)
{
    int found = 0;

    if (!EVENTUALLY(found = ibv_poll_cq(cq, 1, wc)) || found != 1)
        printf("no completion: poll_cq returns %d\n", found);
    return found == 1;
}

void show_completions(struct endpoint *end, int count)
{
    for (struct ibv_wc wc; count-- && await_completion(end->cq, &wc);)
        show_completion(&wc);
}

void show_both(int at_a, int at_b)
{
    show_completions(a, at_a);
    show_completions(b, at_b);
}

void show_run(struct endpoint *end, int count)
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

    if (!is_readable(context->async_fd, milliseconds))
        return false;
    CHECK(ibv_get_async_event(context, &event), ==, 0);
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
            puts("no event");
}

void show_state(const struct endpoint *end, enum ibv_qp_state awaited)
{
    enum ibv_qp_state state;

    EVENTUALLY((state = query_qp(end, IBV_QP_STATE).qp_state) == awaited);
    printf("%s: state %s\n", end->options.name, NAME(states, state, "another state"));
}

void show_copied(const struct endpoint *from, const struct endpoint *to, int offset, int length)
{
    int wrong = 0;

    for (int i = 0; i < BUFFER_BYTES; i++) {
        bool inside = i >= offset && i < offset + length;

        wrong += to->buffer[i] != (inside ? pattern(from, i - offset) : pattern(to, i));
        to->buffer[i] = pattern(to, i);
    }
    printf("%s: ", to->options.name);
    if (wrong)
        printf("%d bytes are wrong\n", wrong);
    else if (length)
        printf("has %d bytes of %s, and no other changed\n", length, from->options.name);
    else
        puts("no byte changed");
}

void show_leftovers(void)
{
    usleep(SETTLE_MICROSECONDS);
    for (const struct endpoint *end = endpoints; end; end = end->next) {
        for (struct ibv_wc wc; ibv_poll_cq(end->cq, 1, &wc) == 1;) {
            printf("also ");
            show_completion(&wc);
        }
    }
    while (show_event(0))
        continue;
}
