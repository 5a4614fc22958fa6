/* Faults that libefa once had in creating, querying and destroying, by their commits. */
#define SCENARIO_DEFAULTS .devices = "efa"
#include "rig/efa_loop.h"
#include "rig/footprint.h"

#include <malloc.h>

/* The provider itself must refuse, whatever the kernel would say. */
static void require_refused_unasked(int error)
{
    tap_commands = 0;
    CHECK(ERRNO(try_qp(&qp_attr)), ==, error);
    CHECK(tap_commands, ==, 0);
}

SCENARIO(receive_depth_limit_counts_sges, .c_fails = "try_qp", .c_fixed = "63") /* f4176cd71 */
{
    open_all();
    qp_attr.cap.max_recv_sge = 2;
    qp_attr.cap.max_recv_wr = efa_limits().max_rq_wr / 2 + 1;
    require_refused_unasked(EINVAL);
    qp_attr.cap.max_recv_wr--;
    CHECK(try_qp(&qp_attr));
}

/* d9ae1f9c0 */
SCENARIO(inline_size_above_the_device_limit_is_refused, .c_fails = "tap_commands", .c_fixed = "63")
{
    open_all();
    qp_attr.cap.max_inline_data = 81;
    require_refused_unasked(EINVAL);
}

SCENARIO(create_qp_ex_of_another_type_is_eopnotsupp) /* adfff4188 */
{
    open_all();
    qp_attr.qp_type = IBV_QPT_RC;
    require_refused_unasked(EOPNOTSUPP);
}

SCENARIO(send_queue_is_raised_to_the_device_minimum) /* 0e6660cfa */
{
    open_all(.min_sq_depth = DEPTH);
    qp_attr = efa_qp_attributes(a, cq.verbs, 1);
    new_qp();
    CHECK(qp.sq.depth * qp.sq.entry_size, ==, DEPTH * 64);
    CHECK(fill_send_queue(), ==, DEPTH);
}

SCENARIO(inline_limit_comes_from_the_request) /* cd88ca8cb */
{
    open_efa();
    open_queues(NULL, 8);
    struct ibv_send_wr *request = sends(1, 1);
    request->send_flags |= IBV_SEND_INLINE;
    CHECK(try_send(a, request), ==, 0);
    request->sg_list->length = 9;
    CHECK(try_send(a, request), ==, EINVAL);
}

SCENARIO(create_cq_takes_an_older_struct) /* 696ed925a */
{
    struct ibv_cq_init_attr_ex attr = {.cqe = 8};
    struct efadv_cq_init_attr efa;

    open_efa();
    memset(&efa, 0xff, sizeof(efa));
    efa.comp_mask = efa.wc_flags = 0;
    CHECK(efadv_create_cq(a->context, &attr, &efa, 16));
}

SCENARIO(every_byte_of_a_longer_struct_must_be_zero) /* 58a0888e9 */
{
    struct {
        struct efadv_qp_init_attr attr;
        uint8_t tail[24];
    } efa = {0};

    open_all();
    for (unsigned i = 0; i < sizeof(efa.tail); i++) {
        efa.tail[i] = 1;
        CHECK(ERRNO(efadv_create_qp_ex(a->context, &qp_attr, &efa.attr, sizeof(efa))), ==, EINVAL);
        efa.tail[i] = 0;
    }
    CHECK(efadv_create_qp_ex(a->context, &qp_attr, &efa.attr, sizeof(efa)));
}

SCENARIO(reserved_input_must_be_zero) /* be808de2a */
{
    open_all();
    struct efadv_qp_init_attr efa = {.reserved = 1};
    CHECK(ERRNO(efadv_create_qp_ex(a->context, &qp_attr, &efa, sizeof(efa))), ==, EINVAL);
}

SCENARIO(capabilities_are_reported_when_their_own_field_fits) /* df6ad86df */
{
    struct efadv_device_attr attr;

    open_efa();
    CHECK(efadv_query_device(a->context, &attr, offsetof(struct efadv_device_attr, max_rdma_size)),
          ==, 0);
    CHECK(attr.device_caps & EFADV_DEVICE_ATTR_CAPS_RNR_RETRY);
}

SCENARIO(output_is_zeroed_to_the_callers_length) /* 9190f0bc6 */
{
    union {
        struct efadv_device_attr device;
        struct efadv_ah_attr ah;
        uint8_t bytes[65];
    } output;

    open_efa();
    memset(&output, 0xa5, sizeof(output));
    CHECK(efadv_query_device(a->context, &output.device, 64), ==, 0);
    CHECK(memchr(output.bytes + sizeof(output.device), 0xa5, 33) == &output.bytes[64]);
    memset(&output, 0xa5, sizeof(output));
    CHECK(efadv_query_ah(a->ah, &output.ah, 64), ==, 0);
    CHECK(memchr(output.bytes + 10, 0xa5, 55) == &output.bytes[64]);
}

SCENARIO(null_comes_with_an_errno) /* 66f5f45d3 */
{
    open_all();
    qp_attr.cap.max_send_sge = 100;
    require_refused_unasked(EINVAL);
    qp_attr = efa_qp_attributes(a, NULL, DEPTH);
    qp_attr.recv_cq = cq.verbs;
    require_refused_unasked(EINVAL);
    CHECK(ERRNO(ibv_reg_mr(a->pd, a->buffer, 0, 0)), ==, EINVAL);
    CHECK(ERRNO(ibv_create_ah(a->pd, &(struct ibv_ah_attr){.port_num = 9})), ==, EINVAL);
    CHECK(ERRNO(ibv_create_cq(a->context, 1 << 28, NULL, NULL, 0)), ==, EINVAL);
}

SCENARIO(kernel_without_ah_numbers_is_refused) /* 017a3f71e */
{
    apply_quirks((struct efa_quirks){.no_ah_numbers = true});
    CHECK(!ibv_open_device(find_device(false)));
}

SCENARIO(refused_context_leaks_nothing) /* c2958ccb0, 63df0c4b1 */
{
    open_efa();
    quirks.no_ah_numbers = true;
    struct footprint before = footprint();
    CHECK(!ibv_open_device(find_device(false)));
    require_footprint(before, "a refused context");
    quirks.no_ah_numbers = false;
    CHECK(ibv_close_device(ibv_open_device(find_device(false))), ==, 0);
    require_footprint(before, "a closed context");
}

SCENARIO(cq_doorbell_is_unmapped, .c_fails = "leaked", .c_fixed = "56") /* 515a35175 */
{
    /* The first may have its doorbell at the start of a page, which would hide the fault. */
    open_all();
    struct ibv_comp_channel *channel = ibv_create_comp_channel(a->context);
    CHECK(channel && ibv_create_cq(a->context, 8, NULL, channel, 0));
    struct footprint before = footprint();
    struct efa_cq second = efa_cq_adopt(ibv_create_cq(a->context, 8, NULL, channel, 0), NULL);
    CHECK((uintptr_t)second.doorbell % sysconf(_SC_PAGESIZE));
    CHECK(ibv_destroy_cq(second.verbs), ==, 0);
    require_footprint(before, "a CQ");
}

SCENARIO(qp_without_a_receive_queue_is_torn_down) /* 635cc8234 */
{
    open_all();
    qp_attr.cap.max_recv_wr = 0;
    qp_attr.cap.max_recv_sge = 2;
    /* The first one may grow a table that the context keeps. */
    CHECK(ibv_destroy_qp(efa_qp_create(qp_attr).verbs), ==, 0);
    struct footprint before = footprint();
    CHECK(ibv_destroy_qp(efa_qp_create(qp_attr).verbs), ==, 0);
    require_footprint(before, "a QP");
}

/* 884716f17 */
SCENARIO(failed_destroy_leaves_the_objects_whole, .c_fails = "SIGSEGV", .c_fixed = "48")
{
    open_all();
    tap_command_error = EBUSY;
    CHECK(ibv_destroy_qp(qp.verbs), ==, EBUSY);
    CHECK(ibv_destroy_cq(cq.verbs), ==, EBUSY);
    tap_command_error = 0;
    CHECK(completed(posted_send(7)).wr_id, ==, 7);
    CHECK(ibv_destroy_qp(qp.verbs), ==, 0);
    CHECK(ibv_destroy_cq(cq.verbs), ==, 0);
}

enum { DIRT = 0xa5 };

static void __attribute__((noinline)) dirty_the_stack(void)
{
    uint8_t area[1 << 16];
    memset(area, DIRT, sizeof(area));
    __asm__ volatile("" : : "r"(area) : "memory");
}

static int require_clean(struct command *command)
{
    /* The reply is zeroed, for a kernel that fills less (e91a6ca48). */
    for (size_t i = 0; i < command->driver_out.length; i++)
        CHECK(command->driver_out.data[i], ==, 0);
    /* The command has no uninitialised bytes (39d82a36a). */
    CHECK(!command->driver_in.length ||
          !memchr(command->driver_in.data, DIRT, command->driver_in.length));
    if (command->number == IB_USER_VERBS_CMD_MODIFY_QP)
        CHECK(!memchr(command->core_in.data, DIRT, command->core_in.length));
    return TAP_FORWARD;
}

SCENARIO(a_dirty_stack_and_heap_reach_no_command_or_reply)
{
    mallopt(M_PERTURB, (uint8_t)~DIRT);
    open_all();
    struct ibv_qp_attr change = {.qp_state = IBV_QPS_ERR};

    tap.before_command = require_clean;
    CHECK((dirty_the_stack(), ibv_alloc_pd(a->context)));
    CHECK((dirty_the_stack(), ibv_create_ah(a->pd, &a->address)));
    CHECK((dirty_the_stack(), ibv_create_cq(a->context, 8, NULL, NULL, 0)));
    CHECK((dirty_the_stack(), try_qp(&qp_attr)));
    CHECK((dirty_the_stack(), !ibv_modify_qp(qp.verbs, &change, IBV_QP_STATE)));
    CHECK((dirty_the_stack(), ibv_open_device(find_device(false))));
}
