/* Creates and destroys that meet a failing command, mapping or allocation. */
#define SCENARIO_DEFAULTS .manual = "yes"
#include "kit.h"
#include "rig/footprint.h"
#include "rig/heap.h"
#include "rig/rxe_device.h"

enum { DEPTH = 64, DMABUF_SIZE = 1 << 16 };

static int dmabuf;

static struct ibv_qp *new_qp(struct options options)
{
    struct ibv_qp_init_attr_ex attr = init_attr(options);
    return try_qp(&attr);
}

static struct ibv_cq_ex *new_dmabuf_cq(void)
{
    struct ibv_cq_init_attr_ex attr = {.cqe = DEPTH, .channel = a->channel};
    struct efadv_cq_init_attr efa = {.flags = EFADV_CQ_INIT_FLAGS_EXT_MEM_DMABUF,
                                     .ext_mem_dmabuf = {.length = DMABUF_SIZE, .fd = dmabuf}};

    return efadv_create_cq(a->context, &attr, &efa, sizeof(efa));
}

#define QP(...) new_qp(OPTIONS(.pd = a->pd, .cq = a->cq, .depth = DEPTH, __VA_ARGS__))

/* One way to create each kind of object, and one to destroy it. */
#define WAYS(kind, destruction, creation)                                                          \
    static void *create_##kind(void)                                                               \
    {                                                                                              \
        return creation;                                                                           \
    }                                                                                              \
    static int destroy_##kind(void *object)                                                        \
    {                                                                                              \
        return destruction(object);                                                                \
    }
WAYS(context, ibv_close_device, ibv_open_device(a->context->device))
WAYS(pd, ibv_dealloc_pd, ibv_alloc_pd(a->context))
WAYS(td, ibv_dealloc_td, ibv_alloc_td(a->context, &(struct ibv_td_init_attr){0}))
WAYS(parent, ibv_dealloc_pd,
     ibv_alloc_parent_domain(a->context, &(struct ibv_parent_domain_init_attr){.pd = a->pd}))
WAYS(mr, ibv_dereg_mr, ibv_reg_mr(a->pd, a->buffer, 4096, IBV_ACCESS_LOCAL_WRITE))
WAYS(dmabuf_mr, ibv_dereg_mr, ibv_reg_dmabuf_mr(a->pd, 0, 4096, 0, dmabuf, IBV_ACCESS_LOCAL_WRITE))
WAYS(mw, ibv_dealloc_mw, ibv_alloc_mw(a->pd, IBV_MW_TYPE_2))
WAYS(ah, ibv_destroy_ah, ibv_create_ah(a->pd, &a->address))
WAYS(cq, ibv_destroy_cq, ibv_create_cq(a->context, DEPTH, NULL, a->channel, 0))
WAYS(cq_ex, ibv_destroy_cq,
     ibv_create_cq_ex(a->context, &(struct ibv_cq_init_attr_ex){.cqe = DEPTH}))
WAYS(dmabuf_cq, ibv_destroy_cq, new_dmabuf_cq())
WAYS(ud, ibv_destroy_qp, QP(.type = IBV_QPT_UD, .recv_sges = 2))
WAYS(qp_ex, ibv_destroy_qp, QP(.send_ops = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM))
WAYS(srq, ibv_destroy_srq,
     ibv_create_srq(a->pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1, 0}}))
WAYS(counter, ibv_destroy_comp_cntr,
     ibv_create_comp_cntr(a->context, &(struct ibv_comp_cntr_init_attr){0}))

#define OF(kind) create_##kind, destroy_##kind
static const struct kind {
    const char *name;
    enum { ON_EFA = 1, ON_RDMAVT = 2, ON_RXE = 4, ON_ALL = 7 } devices;
    void *(*create)(void);
    int (*destroy)(void *object);
    /* Destroying it asks the kernel. */
    bool in_kernel;
} kinds[] = {
    {"PD", ON_ALL, OF(pd), true},
    {"thread domain", ON_ALL, OF(td), false},
    {"parent domain", ON_ALL, OF(parent), false},
    {"region", ON_ALL, OF(mr), true},
    {"dmabuf region", ON_EFA, OF(dmabuf_mr), true},
    {"window", ON_RXE, OF(mw), true},
    {"address handle", ON_ALL, OF(ah), true},
    {"CQ", ON_ALL, OF(cq), true},
    {"extended CQ", ON_ALL, OF(cq_ex), true},
    {"dmabuf CQ", ON_EFA, OF(dmabuf_cq), true},
    {"UD QP", ON_ALL, OF(ud), true},
    {"extended QP", ON_ALL, OF(qp_ex), true},
    {"SRQ", ON_RDMAVT | ON_RXE, OF(srq), true},
    {"counter", ON_EFA, OF(counter), true},
    /* Last, because the tap follows the context that was opened last. */
    {"context", ON_ALL, OF(context), false},
};

/* Opens the rig, and calls `visit` for each kind that this device and provider can create. */
static void for_each_kind(void (*visit)(const struct kind *kind))
{
    add_cq(open_rig(.channel = true));
    dmabuf = memory_file(DMABUF_SIZE, NULL);
    for (const struct kind *kind = kinds; kind < kinds + LENGTH(kinds); kind++) {
        if (!(kind->devices & (is_efa(a->context)   ? ON_EFA
                               : is_rxe(a->context) ? ON_RXE
                                                    : ON_RDMAVT)))
            continue;
        /* This first one also pays for whatever is set up once. */
        void *object = kind->create();
        if (!object) {
            printf("%s: errno %d\n", kind->name, errno);
            continue;
        }
        CHECK(kind->destroy(object), ==, 0);
        visit(kind);
    }
}

static const struct fault {
    const char *name;
    int error;
} COMMAND = {"command", ENOBUFS}, MAPPING = {"mapping", EAGAIN},
  ALLOCATION = {"allocation", ENOMEM};

static const struct fault *fault;
/* The step of this kind that is to fail counts down to 0. */
static int countdown;
/* Successful commands that created an object, less those that destroyed one. */
static int kernel_objects;

static int fail_if_due(const struct fault *step)
{
    return fault == step && --countdown == 0 ? fault->error : TAP_FORWARD;
}

static int before_command(struct command *command)
{
    (void)command;
    return fail_if_due(&COMMAND);
}

static int before_mmap(uint64_t key, size_t length)
{
    (void)key, (void)length;
    return fail_if_due(&MAPPING);
}

/* The commands that create each kind of kernel object, and those that destroy it. */
static const uint32_t lives[][2] = {
    {WRITE(ALLOC_PD), WRITE(DEALLOC_PD)},
    {WRITE(REG_MR), WRITE(DEREG_MR)},
    {WRITE(ALLOC_MW), WRITE(DEALLOC_MW)},
    {WRITE(CREATE_AH), WRITE(DESTROY_AH)},
    {WRITE(CREATE_CQ), WRITE(DESTROY_CQ)},
    {WRITE(CREATE_QP), WRITE(DESTROY_QP)},
    {WRITE(CREATE_SRQ), WRITE(DESTROY_SRQ)},
    {UINT32_MAX, IOCTL(PD, PD_DESTROY)},
    {IOCTL(MR, REG_DMABUF_MR), IOCTL(MR, MR_DESTROY)},
    {UINT32_MAX, IOCTL(MW, MW_DESTROY)},
    {UINT32_MAX, IOCTL(AH, AH_DESTROY)},
    {IOCTL(CQ, CQ_CREATE), IOCTL(CQ, CQ_DESTROY)},
    {IOCTL(QP, QP_CREATE), IOCTL(QP, QP_DESTROY)},
    {IOCTL(SRQ, SRQ_CREATE), IOCTL(SRQ, SRQ_DESTROY)},
    {METHOD(OBJECT_COUNTER, 0), METHOD(OBJECT_COUNTER, 1)},
};

static void after_command(struct command *command, int error)
{
    const uint32_t number = command->number & ~IB_USER_VERBS_CMD_FLAG_EXTENDED;

    for (unsigned i = 0; i < LENGTH(lives) && !error; i++)
        kernel_objects += (number == lives[i][0]) - (number == lives[i][1]);
}

/* Returns false if the create has fewer than `step` such steps. */
static bool create_with_fault(const struct kind *kind, const struct fault *which, int step)
{
    char what[100];

    snprintf(what, sizeof(what), "%s, with %s %d failing,", kind->name, which->name, step);
    struct footprint before = footprint();
    uint64_t failing_attempt = heap_attempts + step;
    kernel_objects = 0;
    fault = which;
    countdown = step;
    heap_failing_attempt = which == &ALLOCATION ? failing_attempt : 0;
    errno = 0;
    void *object = kind->create();
    int error = errno;
    bool struck = which == &ALLOCATION ? heap_attempts >= failing_attempt : countdown <= 0;
    fault = NULL;
    heap_failing_attempt = 0;

    /* Only opening a device has steps that it can do without, such as probes. */
    if (object && struck && strcmp(kind->name, "context"))
        FAIL("%s succeeded", what);
    if (!object && (!struck || error != which->error))
        FAIL("%s gave errno %d, not %d", what, error, which->error);
    if (!object && !(object = kind->create()))
        FAIL("after %s the next try gave errno %d", what, errno);
    CHECK(kind->destroy(object), ==, 0);
    if (kernel_objects)
        FAIL("%s left %d objects in the kernel", what, kernel_objects);
    require_footprint(before, what);
    return struck;
}

static void fail_each_step(const struct kind *kind)
{
    const struct fault *faults[] = {&COMMAND, &MAPPING, &ALLOCATION};
    int steps[LENGTH(faults)] = {0};

    tap = (struct tap_hooks){before_command, before_mmap, after_command, NULL, NULL};
    for (unsigned i = 0; i < LENGTH(faults); i++)
        while (create_with_fault(kind, faults[i], steps[i] + 1))
            steps[i]++;
    CHECK(steps[0] >= kind->in_kernel && steps[2] > 0);
    printf("%s: failed %d commands, %d mappings, %d allocations\n", kind->name, steps[0], steps[1],
           steps[2]);
}

SCENARIO(failed_creates)
{
    for_each_kind(fail_each_step);
    close_endpoint(a);
}

static int destroy_refused_with(const struct kind *kind, void *object, int error)
{
    tap_command_error = error;
    int result = kind->destroy(object);
    tap_command_error = 0;
    return result;
}

static void retry_destroy(const struct kind *kind)
{
    if (!kind->in_kernel)
        return;
    struct footprint before = footprint();
    void *object = CHECK(kind->create());
    struct footprint alive = footprint();
    CHECK(destroy_refused_with(kind, object, EBUSY), ==, EBUSY);
    require_footprint(alive, kind->name);
    CHECK(kind->destroy(object), ==, 0);
    require_footprint(before, kind->name);
    printf("%s: retried\n", kind->name);
}

SCENARIO(failed_destroys)
{
    for_each_kind(retry_destroy);
    close_endpoint(a);
}

/* The kernel frees a removed device's objects by itself, and answers every command with EIO. */
static void destroy_after_removal(const struct kind *kind)
{
    struct footprint before = footprint();
    void *object = CHECK(kind->create());
    int result = destroy_refused_with(kind, object, EIO);
    if (result)
        CHECK(kind->destroy(object), ==, 0);
    require_footprint(before, kind->name);
    printf("%s: %d\n", kind->name, result);
}

SCENARIO(removal)
{
    for_each_kind(destroy_after_removal);
    tap_command_error = EIO;
    CHECK(ERRNO(ibv_alloc_pd(a->context)), ==, EIO);
    CHECK(ibv_close_device(a->context), ==, 0);
}
