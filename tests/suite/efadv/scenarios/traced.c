/*
 * Attaches to the USDT probes in this process as the kernel would: a breakpoint on each probe's
 * nop, and its semaphore raised. PROBES has a line for each: name, location, semaphore, arguments.
 */
#define SCENARIO_DEFAULTS .devices = "efa", .providers = "ferrule", .manual = "yes"
#include "rig/efa_loop.h"

#include <ucontext.h>

enum { PROBE_COUNT = 3 };

static struct probe {
    char name[32], arguments[128];
    uint8_t *location;
} probes[PROBE_COUNT];

#if defined(__x86_64__)
static const uint8_t BREAKPOINT[] = {0xcc};

/* Returns the breakpoint's address, and resumes after it. */
static uint8_t *pass_breakpoint(mcontext_t *machine)
{
    return (uint8_t *)machine->gregs[REG_RIP] - sizeof(BREAKPOINT);
}

static uint64_t read_register(const mcontext_t *machine, const char *name)
{
    /* In the order of gregs. */
    static const char *const names[] = {"%r8",  "%r9",  "%r10", "%r11", "%r12",
                                        "%r13", "%r14", "%r15", "%rdi", "%rsi",
                                        "%rbp", "%rbx", "%rdx", "%rax", "%rcx"};
    for (unsigned i = 0; i < LENGTH(names); i++)
        if (strcmp(name, names[i]) == 0)
            return machine->gregs[i];
    FAIL("no register is named %s", name);
}
#else
static const uint8_t BREAKPOINT[] = {0x00, 0x00, 0x20, 0xd4};

static uint8_t *pass_breakpoint(mcontext_t *machine)
{
    machine->pc += sizeof(BREAKPOINT);
    return (uint8_t *)machine->pc - sizeof(BREAKPOINT);
}

static uint64_t read_register(const mcontext_t *machine, const char *name)
{
    return machine->regs[atoi(name + 1)];
}
#endif

/* The program traps only inside the provider, which holds no lock of stdio's. */
static void report(int signal, siginfo_t *info, void *context)
{
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    const uint8_t *location = pass_breakpoint(machine);
    const struct probe *probe = probes;
    char name[8];
    int used;

    (void)signal, (void)info;
    while (probe->location != location)
        CHECK(++probe < probes + PROBE_COUNT);
    printf("%s", probe->name);
    for (const char *at = probe->arguments; sscanf(at, " -8@%7s%n", name, &used) == 1; at += used) {
        uint64_t value = read_register(machine, name);
        if (at == probe->arguments)
            printf(" %s", (const char *)value);
        else
            printf(" %llu", (unsigned long long)value);
    }
    putchar('\n');
}

static void attach(void)
{
    const char *line = getenv("PROBES");
    const uintptr_t page = sysconf(_SC_PAGESIZE);
    Dl_info library;

    /* The device's table of operations follows its public part. */
    CHECK(line && dladdr(*(void **)(a->context->device + 1), &library));
    uint8_t *base = library.dli_fbase;
    for (struct probe *probe = probes; probe < probes + PROBE_COUNT; probe++) {
        size_t location, semaphore;
        int used;
        CHECK(sscanf(line, "%31s %zx %zx %127[^\n]%n", probe->name, &location, &semaphore,
                     probe->arguments, &used),
              ==, 4);
        line += used;
        probe->location = base + location;
        void *text = (void *)((uintptr_t)probe->location & -page);
        CHECK(mprotect(text, page, PROT_READ | PROT_WRITE | PROT_EXEC), ==, 0);
        memcpy(probe->location, BREAKPOINT, sizeof(BREAKPOINT));
        __builtin___clear_cache(text, (char *)text + page);
        ++*(volatile uint16_t *)(base + semaphore);
    }
    struct sigaction action = {.sa_sigaction = report, .sa_flags = SA_SIGINFO};
    CHECK(sigaction(SIGTRAP, &action, NULL), ==, 0);
}

SCENARIO(traced)
{
    struct ibv_wc wc;

    open_all(.wide_ids = true, .more_ops = IBV_QP_EX_WITH_RDMA_WRITE);
    attach();
    CHECK(try_send(a, request(a, 11, IBV_WR_SEND, 100)), ==, 0);
    a->attr.dest_qp_num++;
    CHECK(try_batch(a, request(a, 12, IBV_WR_RDMA_WRITE, 100)), ==, 0);
    post_receive(a, 13, 100);
    complete_sends();
    struct efa_cqe cqe = efa_recv_completion(&qp, efa_queue_take(&qp.rq), 60);
    cqe.source_qpn = 9;
    cqe.ah = 5;
    push(cqe);

    CHECK(ibv_poll_cq(cq.verbs, 1, &wc), ==, 1);
    CHECK(start_poll(), ==, 0);
    CHECK(ibv_next_poll(cq.extended), ==, 0);
    ibv_end_poll(cq.extended);
}

/* The first poll looks ahead at the other completions, before there is a tracer. */
SCENARIO(traced_with_a_backlog)
{
    struct ibv_wc wc;

    open_all(.wide_ids = true);
    for (uint64_t wr_id = 0; wr_id < 4; wr_id++)
        CHECK(try_send(a, request(a, wr_id, IBV_WR_SEND, 100)), ==, 0);
    complete_sends();
    CHECK(ibv_poll_cq(cq.verbs, 1, &wc), ==, 1);

    attach();
    CHECK(start_poll(), ==, 0);
    CHECK(ibv_next_poll(cq.extended), ==, 0);
    CHECK(ibv_next_poll(cq.extended), ==, 0);
    ibv_end_poll(cq.extended);
}
