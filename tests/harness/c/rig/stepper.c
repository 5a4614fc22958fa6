#include "stepper.h"

#include "check.h"

#include <signal.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <unistd.h>

unsigned count_events(struct events events, enum event_kind kind)
{
    unsigned count = 0;

    for (const struct event *event = events.first; event < events.end; event++)
        count += event->kind == kind;
    return count;
}

static struct {
    uintptr_t start, end;
} watched[4];
static unsigned watched_count;

void stepper_watch(const volatile void *start, size_t length)
{
    const uintptr_t mask = sysconf(_SC_PAGESIZE) - 1;

    CHECK(watched_count < LENGTH(watched));
    watched[watched_count].start = (uintptr_t)start & ~mask;
    watched[watched_count++].end = ((uintptr_t)start + length + mask) & ~mask;
}

#ifdef __x86_64__

enum { TRAP_FLAG = 1 << 8, FAULT_WAS_WRITE = 1 << 1 };

static struct event recorded[1 << 14];
static unsigned recorded_count;
/* The access that is being let through. */
static struct event *passing;
static volatile bool stepping;

static void protect(int protection)
{
    for (unsigned i = 0; i < watched_count; i++)
        mprotect((void *)watched[i].start, watched[i].end - watched[i].start, protection);
}

static struct event *record(enum event_kind kind, const void *address)
{
    CHECK(recorded_count < LENGTH(recorded));
    recorded[recorded_count] = (struct event){kind, address, 0};
    return &recorded[recorded_count++];
}

static void classify(const uint8_t *instruction)
{
    const uint8_t *opcode = instruction;
    bool locked = false;

    /* The operand-size, lock and REX prefixes. */
    for (; *opcode == 0x66 || *opcode == 0xf0 || (*opcode & 0xf0) == 0x40; opcode++)
        locked |= *opcode == 0xf0;
    bool exchanges_with_memory = (*opcode == 0x86 || *opcode == 0x87) && opcode[1] < 0xc0;
    if (locked || exchanges_with_memory)
        record(ATOMIC, instruction);
    else if (opcode[0] == 0x0f && opcode[1] == 0xae && opcode[2] >= 0xe8)
        record(opcode[2] >= 0xf8   ? STORE_FENCE
               : opcode[2] >= 0xf0 ? FULL_FENCE
                                   : LOAD_FENCE,
               instruction);
}

static void on_trap(int signal, siginfo_t *info, void *context)
{
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;

    (void)signal, (void)info;
    if (passing) {
        passing->value = *(const uint32_t *)((uintptr_t)passing->address & ~3ul);
        passing = NULL;
        protect(PROT_NONE);
    }
    if (stepping) {
        registers[REG_EFL] |= TRAP_FLAG;
        classify((const uint8_t *)registers[REG_RIP]);
    } else {
        registers[REG_EFL] &= ~TRAP_FLAG;
    }
}

static void on_fault(int number, siginfo_t *info, void *context)
{
    const greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;

    /* A second fault in one instruction is a real one. */
    if (passing)
        signal(number, SIG_DFL);
    passing = record(registers[REG_ERR] & FAULT_WAS_WRITE ? STORE : LOAD, info->si_addr);
    protect(PROT_READ | PROT_WRITE);
}

void stepper_start(void)
{
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, NULL);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    recorded_count = 0;
    stepping = true;
    protect(PROT_NONE);
    __asm__ volatile("int3" ::: "memory");
}

struct events stepper_stop(void)
{
    stepping = false;
    protect(PROT_READ | PROT_WRITE);
    signal(SIGSEGV, SIG_DFL);
    watched_count = 0;
    return (struct events){recorded, recorded + recorded_count};
}

#else

void stepper_start(void)
{
    FAIL("single-stepping is written for x86-64 only");
}

struct events stepper_stop(void)
{
    return (struct events){0};
}

#endif
