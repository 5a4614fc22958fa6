/* Creates and destroys that meet a failing command, mapping or allocation. */
#include "footprint.h"
#include "heap.h"
#include "objects.h"
#include "scenario.h"
#include "tap.h"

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

static int objects_made_by(uint32_t number)
{
    enum { OBJECT_COUNTER = 19 };

    switch (number & ~IB_USER_VERBS_CMD_FLAG_EXTENDED) {
    case IB_USER_VERBS_CMD_ALLOC_PD:
    case IB_USER_VERBS_CMD_REG_MR:
    case IB_USER_VERBS_CMD_CREATE_AH:
    case IB_USER_VERBS_CMD_CREATE_CQ:
    case IB_USER_VERBS_CMD_CREATE_QP:
    case IB_USER_VERBS_CMD_CREATE_SRQ:
    case METHOD(UVERBS_OBJECT_MR, UVERBS_METHOD_REG_DMABUF_MR):
    case METHOD(UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_CREATE):
    case METHOD(UVERBS_OBJECT_QP, UVERBS_METHOD_QP_CREATE):
    case METHOD(UVERBS_OBJECT_SRQ, UVERBS_METHOD_SRQ_CREATE):
    case METHOD(OBJECT_COUNTER, 0):
        return 1;
    case IB_USER_VERBS_CMD_DEALLOC_PD:
    case IB_USER_VERBS_CMD_DEREG_MR:
    case IB_USER_VERBS_CMD_DESTROY_AH:
    case IB_USER_VERBS_CMD_DESTROY_CQ:
    case IB_USER_VERBS_CMD_DESTROY_QP:
    case IB_USER_VERBS_CMD_DESTROY_SRQ:
    case METHOD(UVERBS_OBJECT_PD, UVERBS_METHOD_PD_DESTROY):
    case METHOD(UVERBS_OBJECT_MR, UVERBS_METHOD_MR_DESTROY):
    case METHOD(UVERBS_OBJECT_AH, UVERBS_METHOD_AH_DESTROY):
    case METHOD(UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_DESTROY):
    case METHOD(UVERBS_OBJECT_QP, UVERBS_METHOD_QP_DESTROY):
    case METHOD(UVERBS_OBJECT_SRQ, UVERBS_METHOD_SRQ_DESTROY):
    case METHOD(OBJECT_COUNTER, 1):
        return -1;
    default:
        return 0;
    }
}

static void after_command(struct command *command, int error)
{
    if (!error)
        kernel_objects += objects_made_by(command->number);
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
    REQUIRE_EQUAL(kind->destroy(object), 0);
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
    REQUIRE(steps[0] >= kind->in_kernel && steps[2] > 0);
    printf("%s: failed %d commands, %d mappings, %d allocations\n", kind->name, steps[0], steps[1],
           steps[2]);
}

SCENARIO(failed_creates)
{
    for_each_kind(fail_each_step);
    close_kinds();
}

static int refusal;

static int refuse(struct command *command)
{
    (void)command;
    return refusal;
}

static int destroy_refused_with(const struct kind *kind, void *object, int error)
{
    refusal = error;
    tap.before_command = refuse;
    int result = kind->destroy(object);
    tap.before_command = NULL;
    return result;
}

static void retry_destroy(const struct kind *kind)
{
    if (!kind->in_kernel)
        return;
    struct footprint before = footprint();
    void *object = kind->create();
    REQUIRE(object);
    struct footprint alive = footprint();
    REQUIRE_EQUAL(destroy_refused_with(kind, object, EBUSY), EBUSY);
    require_footprint(alive, kind->name);
    REQUIRE_EQUAL(kind->destroy(object), 0);
    require_footprint(before, kind->name);
    printf("%s: retried\n", kind->name);
}

SCENARIO(failed_destroys)
{
    for_each_kind(retry_destroy);
    close_kinds();
}

/* The kernel frees a removed device's objects by itself, and answers every command with EIO. */
static void destroy_after_removal(const struct kind *kind)
{
    struct footprint before = footprint();
    void *object = kind->create();
    REQUIRE(object);
    int result = destroy_refused_with(kind, object, EIO);
    if (result)
        REQUIRE_EQUAL(kind->destroy(object), 0);
    require_footprint(before, kind->name);
    printf("%s: %d\n", kind->name, result);
}

SCENARIO(removal)
{
    for_each_kind(destroy_after_removal);
    refusal = EIO;
    tap.before_command = refuse;
    REQUIRE(!ibv_alloc_pd(session.context) && errno == EIO);
    REQUIRE_EQUAL(ibv_close_device(session.context), 0);
}
