/*
 * Attaches to the USDT probes in this process as the kernel would: a breakpoint on each probe's
 * nop, and its semaphore raised. PROBES has a line for each: name, location, semaphore, arguments.
 */
#include <dlfcn.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "loop.h"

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
        REQUIRE(++probe < probes + PROBE_COUNT);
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

    REQUIRE(line && dladdr(dlsym(RTLD_DEFAULT, "efadv_query_device"), &library));
    uint8_t *base = library.dli_fbase;
    for (struct probe *probe = probes; probe < probes + PROBE_COUNT; probe++) {
        size_t location, semaphore;
        int used;
        REQUIRE_EQUAL(sscanf(line, "%31s %zx %zx %127[^\n]%n", probe->name, &location, &semaphore,
                             probe->arguments, &used),
                      4);
        line += used;
        probe->location = base + location;
        void *text = (void *)((uintptr_t)probe->location & -page);
        REQUIRE_EQUAL(mprotect(text, page, PROT_READ | PROT_WRITE | PROT_EXEC), 0);
        memcpy(probe->location, BREAKPOINT, sizeof(BREAKPOINT));
        __builtin___clear_cache(text, (char *)text + page);
        ++*(volatile uint16_t *)(base + semaphore);
    }
    struct sigaction action = {.sa_sigaction = report, .sa_flags = SA_SIGINFO};
    REQUIRE_EQUAL(sigaction(SIGTRAP, &action, NULL), 0);
}

SCENARIO(traced)
{
    struct loop loop = loop_open(IBV_QP_EX_WITH_RDMA_WRITE);
    struct ibv_recv_wr receive = {.wr_id = 13, .sg_list = &loop.sge, .num_sge = 1}, *bad;
    struct ibv_poll_cq_attr attr = {0};
    struct ibv_wc wc;

    attach();
    REQUIRE_EQUAL(post(&loop, plain_send(&loop, 11)), 0);
    REQUIRE_EQUAL(post_write(&loop, 12, DESTINATION + 1), 0);
    REQUIRE_EQUAL(ibv_post_recv(loop.qp.verbs, &receive, &bad), 0);
    complete_sends(&loop);
    struct efa_cqe cqe = efa_recv_completion(&loop.qp, efa_queue_take(&loop.qp.rq), 60);
    cqe.source_qpn = 9;
    cqe.ah = 5;
    efa_cq_push(&loop.cq, 0, cqe);

    REQUIRE_EQUAL(ibv_poll_cq(loop.cq.verbs, 1, &wc), 1);
    REQUIRE_EQUAL(ibv_start_poll(loop.cq.extended, &attr), 0);
    REQUIRE_EQUAL(ibv_next_poll(loop.cq.extended), 0);
    ibv_end_poll(loop.cq.extended);
}

/* The first poll looks ahead at the other completions, before there is a tracer. */
SCENARIO(traced_with_a_backlog)
{
    struct loop loop = loop_open(0);
    struct ibv_poll_cq_attr attr = {0};
    struct ibv_wc wc;

    for (uint64_t wr_id = 0; wr_id < 4; wr_id++)
        REQUIRE_EQUAL(post(&loop, plain_send(&loop, wr_id)), 0);
    complete_sends(&loop);
    REQUIRE_EQUAL(ibv_poll_cq(loop.cq.verbs, 1, &wc), 1);

    attach();
    REQUIRE_EQUAL(ibv_start_poll(loop.cq.extended, &attr), 0);
    REQUIRE_EQUAL(ibv_next_poll(loop.cq.extended), 0);
    REQUIRE_EQUAL(ibv_next_poll(loop.cq.extended), 0);
    ibv_end_poll(loop.cq.extended);
}
