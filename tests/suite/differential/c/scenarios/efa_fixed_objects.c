/* Faults that libefa once had in creating, querying and destroying. */
#include "efa_fixture.h"
#include "footprint.h"

#include <malloc.h>
#include <unistd.h>

/* The provider itself must refuse, whatever the kernel would say. */
static void require_refused_unasked(struct ibv_qp_init_attr_ex attr, int error)
{
    unsigned before = commands;

    errno = 0;
    REQUIRE(!efa_try_create_qp(&attr));
    REQUIRE_EQUAL(errno, error);
    REQUIRE_EQUAL(commands, before);
}

SCENARIO(receive_depth_limit_counts_sges)
{
    open_all();
    struct ibv_qp_init_attr_ex attr = qp_attributes(DEPTH);
    attr.cap.max_recv_sge = 2;
    attr.cap.max_recv_wr = efa_limits().max_rq_wr / 2 + 1;
    require_refused_unasked(attr, EINVAL);
    attr.cap.max_recv_wr--;
    REQUIRE(efa_try_create_qp(&attr));
}

SCENARIO(inline_size_above_the_device_limit_is_refused)
{
    open_all();
    struct ibv_qp_init_attr_ex attr = qp_attributes(DEPTH);
    attr.cap.max_inline_data = 81;
    require_refused_unasked(attr, EINVAL);
}

SCENARIO(create_qp_ex_of_another_type_is_eopnotsupp)
{
    open_all();
    struct ibv_qp_init_attr_ex attr = qp_attributes(DEPTH);
    attr.qp_type = IBV_QPT_RC;
    require_refused_unasked(attr, EOPNOTSUPP);
}

SCENARIO(send_queue_is_raised_to_the_device_minimum)
{
    quirks.min_sq_depth = DEPTH;
    open_all();
    qp = efa_qp_create(qp_attributes(1));
    REQUIRE_EQUAL(qp.sq.depth * qp.sq.entry_size, DEPTH * 64);
    REQUIRE_EQUAL(fill_send_queue(), DEPTH);
}

SCENARIO(inline_limit_comes_from_the_request)
{
    struct ibv_send_wr *bad;

    open_efa();
    open_queues(NULL, 8);
    struct ibv_send_wr *request = send_list(1, 1);
    request->send_flags |= IBV_SEND_INLINE;
    REQUIRE_EQUAL(ibv_post_send(qp.verbs, request, &bad), 0);
    request->sg_list->length = 9;
    REQUIRE_EQUAL(ibv_post_send(qp.verbs, request, &bad), EINVAL);
}

SCENARIO(create_cq_takes_an_older_struct)
{
    struct ibv_cq_init_attr_ex attr = {.cqe = 8};
    struct efadv_cq_init_attr efa;

    open_efa();
    memset(&efa, 0xff, sizeof(efa));
    efa.comp_mask = efa.wc_flags = 0;
    REQUIRE(efadv_create_cq(session.context, &attr, &efa, 16));
}

SCENARIO(every_byte_of_a_longer_struct_must_be_zero)
{
    struct {
        struct efadv_qp_init_attr attr;
        uint8_t tail[24];
    } efa = {0};

    open_all();
    struct ibv_qp_init_attr_ex attr = qp_attributes(DEPTH);
    for (unsigned i = 0; i < sizeof(efa.tail); i++) {
        efa.tail[i] = 1;
        REQUIRE(!efadv_create_qp_ex(session.context, &attr, &efa.attr, sizeof(efa)));
        REQUIRE_EQUAL(errno, EINVAL);
        efa.tail[i] = 0;
    }
    REQUIRE(efadv_create_qp_ex(session.context, &attr, &efa.attr, sizeof(efa)));
}

SCENARIO(reserved_input_must_be_zero)
{
    open_all();
    struct ibv_qp_init_attr_ex attr = qp_attributes(DEPTH);
    struct efadv_qp_init_attr efa = {.reserved = 1};
    REQUIRE(!efadv_create_qp_ex(session.context, &attr, &efa, sizeof(efa)));
    REQUIRE_EQUAL(errno, EINVAL);
}

SCENARIO(capabilities_are_reported_when_their_own_field_fits)
{
    struct efadv_device_attr attr;

    open_efa();
    REQUIRE_EQUAL(efadv_query_device(session.context, &attr,
                                     offsetof(struct efadv_device_attr, max_rdma_size)),
                  0);
    REQUIRE(attr.device_caps & EFADV_DEVICE_ATTR_CAPS_RNR_RETRY);
}

SCENARIO(output_is_zeroed_to_the_callers_length)
{
    union {
        struct efadv_device_attr device;
        struct efadv_ah_attr ah;
        uint8_t bytes[65];
    } output;

    open_efa();
    memset(&output, 0xa5, sizeof(output));
    REQUIRE_EQUAL(efadv_query_device(session.context, &output.device, 64), 0);
    REQUIRE(memchr(output.bytes + sizeof(output.device), 0xa5, 33) == &output.bytes[64]);
    memset(&output, 0xa5, sizeof(output));
    REQUIRE_EQUAL(efadv_query_ah(session.ah, &output.ah, 64), 0);
    REQUIRE(memchr(output.bytes + 10, 0xa5, 55) == &output.bytes[64]);
}

SCENARIO(null_comes_with_an_errno)
{
    open_all();
    struct ibv_qp_init_attr_ex attr = qp_attributes(DEPTH);
    attr.cap.max_send_sge = 100;
    require_refused_unasked(attr, EINVAL);
    attr = qp_attributes(DEPTH);
    attr.send_cq = NULL;
    require_refused_unasked(attr, EINVAL);
    errno = 0;
    REQUIRE(!ibv_reg_mr(session.pd, session.buffer, 0, 0) && errno == EINVAL);
    errno = 0;
    REQUIRE(!ibv_create_ah(session.pd, &(struct ibv_ah_attr){.port_num = 9}) && errno == EINVAL);
    errno = 0;
    REQUIRE(!ibv_create_cq(session.context, 1 << 28, NULL, NULL, 0) && errno == EINVAL);
}

SCENARIO(kernel_without_ah_numbers_is_refused)
{
    quirks.no_ah_numbers = true;
    apply_quirks();
    REQUIRE(!ibv_open_device(first_device()));
}

SCENARIO(refused_context_leaks_nothing)
{
    open_efa();
    quirks.no_ah_numbers = true;
    struct footprint before = footprint();
    REQUIRE(!ibv_open_device(first_device()));
    require_footprint(before, "a refused context");
    quirks.no_ah_numbers = false;
    REQUIRE_EQUAL(ibv_close_device(ibv_open_device(first_device())), 0);
    require_footprint(before, "a closed context");
}

SCENARIO(cq_doorbell_is_unmapped)
{
    /* The first may have its doorbell at the start of a page, which would hide the fault. */
    open_all();
    struct ibv_comp_channel *channel = ibv_create_comp_channel(session.context);
    REQUIRE(channel && ibv_create_cq(session.context, 8, NULL, channel, 0));
    struct footprint before = footprint();
    struct efa_cq second = efa_cq_adopt(ibv_create_cq(session.context, 8, NULL, channel, 0), NULL);
    REQUIRE((uintptr_t)second.doorbell % sysconf(_SC_PAGESIZE));
    REQUIRE_EQUAL(ibv_destroy_cq(second.verbs), 0);
    require_footprint(before, "a CQ");
}

SCENARIO(qp_without_a_receive_queue_is_torn_down)
{
    open_all();
    struct ibv_qp_init_attr_ex attr = qp_attributes(DEPTH);
    attr.cap.max_recv_wr = 0;
    attr.cap.max_recv_sge = 2;
    /* The first one may grow a table that the context keeps. */
    REQUIRE_EQUAL(ibv_destroy_qp(efa_qp_create(attr).verbs), 0);
    struct footprint before = footprint();
    REQUIRE_EQUAL(ibv_destroy_qp(efa_qp_create(attr).verbs), 0);
    require_footprint(before, "a QP");
}

static int refuse(struct command *command)
{
    (void)command;
    return EBUSY;
}

SCENARIO(failed_destroy_leaves_the_objects_whole)
{
    open_all();
    tap.before_command = refuse;
    REQUIRE_EQUAL(ibv_destroy_qp(qp.verbs), EBUSY);
    REQUIRE_EQUAL(ibv_destroy_cq(cq.verbs), EBUSY);
    tap.before_command = NULL;
    REQUIRE_EQUAL(completed(posted_send(7)).wr_id, 7);
    REQUIRE_EQUAL(ibv_destroy_qp(qp.verbs), 0);
    REQUIRE_EQUAL(ibv_destroy_cq(cq.verbs), 0);
}

enum { DIRT = 0xa5 };

static void __attribute__((noinline)) dirty_the_stack(void)
{
    uint8_t area[1 << 16];
    memset(area, DIRT, sizeof(area));
    __asm__ volatile("" : : "r"(area) : "memory");
}

/* Makes one of each object, each over a dirty stack and heap. */
static void create_over_dirt(int (*inspect)(struct command *))
{
    mallopt(M_PERTURB, (uint8_t)~DIRT);
    open_all();
    struct ibv_ah_attr address = own_address(session.context);
    struct ibv_qp_init_attr_ex attr = qp_attributes(DEPTH);
    struct ibv_qp_attr change = {.qp_state = IBV_QPS_ERR};

    tap.before_command = inspect;
    REQUIRE((dirty_the_stack(), ibv_alloc_pd(session.context)));
    REQUIRE((dirty_the_stack(), ibv_create_ah(session.pd, &address)));
    REQUIRE((dirty_the_stack(), ibv_create_cq(session.context, 8, NULL, NULL, 0)));
    REQUIRE((dirty_the_stack(), efa_try_create_qp(&attr)));
    REQUIRE((dirty_the_stack(), !ibv_modify_qp(qp.verbs, &change, IBV_QP_STATE)));
    REQUIRE((dirty_the_stack(), ibv_open_device(first_device())));
}

static int require_clean_reply(struct command *command)
{
    for (size_t i = 0; i < command->driver_out.length; i++)
        REQUIRE_EQUAL(command->driver_out.data[i], 0);
    return TAP_FORWARD;
}

SCENARIO(reply_is_zeroed_for_a_kernel_that_fills_less)
{
    create_over_dirt(require_clean_reply);
}

static int require_clean_request(struct command *command)
{
    REQUIRE(!command->driver_in.length ||
            !memchr(command->driver_in.data, DIRT, command->driver_in.length));
    if (command->number == IB_USER_VERBS_CMD_MODIFY_QP)
        REQUIRE(!memchr(command->core_in.data, DIRT, command->core_in.length));
    return TAP_FORWARD;
}

SCENARIO(command_has_no_uninitialised_bytes)
{
    create_over_dirt(require_clean_request);
}
