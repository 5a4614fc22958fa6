/*
 * Decodes commands for the transcript. A command and its ioctl method come out as the same text,
 * and a field that is zero, absent or ignored by the kernel is left out.
 */
#include "transcript.h"

/* Linux 6.1's headers end before these. */
enum { METHOD_QP_ATTACH_COUNTER = 2, DRIVER_SPACE = 1 << UVERBS_ID_NS_SHIFT };
enum { CQ_BUFFER_LENGTH = 9, CQ_BUFFER_FD = 10, CQ_BUFFER_OFFSET = 11 };

enum source {
    /* `size` bytes at `place` in the core's part. */
    MEMBER,
    /* The same, where -1 is none and any other descriptor is as good as another. */
    MEMBER_FD,
    /* `size` bytes at `offset` in the payload of attribute `place`; all of it if `size` is 0. */
    PAYLOAD,
    /* The object that attribute `place` names. */
    OBJECT,
    /* Whether attribute `place` is there. */
    PRESENT,
};

struct field {
    const char *name;
    enum source source;
    uint16_t place, offset, size;
    /* For MODIFY_QP and MODIFY_SRQ, the bit of attr_mask without which the kernel ignores it. */
    uint32_t mask;
};

#define SIZE_OF(type, member) sizeof(((struct type *)0)->member)
#define ROW(name, source, place, offset, size, mask)                                               \
    ((struct field){name, source, place, offset, size, mask})
#define PLACE(type, member) offsetof(struct ib_uverbs_##type, member)
#define MASKED(type, member, bit)                                                                  \
    ROW(#member, MEMBER, PLACE(type, member), 0, SIZE_OF(ib_uverbs_##type, member), bit)
#define FIELD(type, member) MASKED(type, member, 0)
#define ATTRIBUTE(name, source, id) ROW(#name, source, id, 0, 0, 0)
#define QP(member, bit) MASKED(modify_qp, member, IBV_QP_##bit)
#define CAP(member)                                                                                \
    ROW(#member, PAYLOAD, UVERBS_ATTR_CREATE_QP_CAP, offsetof(struct ibv_qp_cap, member), 4, 0)
#define USER_HANDLE(id) ATTRIBUTE(user_handle, PAYLOAD, UVERBS_ATTR_CREATE_##id##_USER_HANDLE)
#define BUFFER(name, id) ROW(#name ".type", PAYLOAD, id, 0, 4, 0)

#define CREATE_CQ(type)                                                                            \
    FIELD(type, user_handle), FIELD(type, cqe), FIELD(type, comp_vector),                          \
        ROW("channel", MEMBER_FD, PLACE(type, comp_channel), 0, 4, 0)
#define CREATE_QP(type)                                                                            \
    FIELD(type, user_handle), FIELD(type, pd_handle), FIELD(type, send_cq_handle),                 \
        FIELD(type, recv_cq_handle), FIELD(type, srq_handle), FIELD(type, qp_type),                \
        FIELD(type, max_send_wr), FIELD(type, max_recv_wr), FIELD(type, max_send_sge),             \
        FIELD(type, max_recv_sge), FIELD(type, max_inline_data), FIELD(type, sq_sig_all)
#define MODIFY_QP                                                                                  \
    FIELD(modify_qp, qp_handle), FIELD(modify_qp, attr_mask), QP(qp_state, STATE),                 \
        QP(cur_qp_state, CUR_STATE), QP(en_sqd_async_notify, EN_SQD_ASYNC_NOTIFY),                 \
        QP(qp_access_flags, ACCESS_FLAGS), QP(pkey_index, PKEY_INDEX), QP(port_num, PORT),         \
        QP(qkey, QKEY), QP(dest.dlid, AV), QP(dest.sl, AV), QP(dest.port_num, AV),                 \
        QP(dest.is_global, AV), QP(dest.src_path_bits, AV), QP(dest.static_rate, AV),              \
        QP(path_mtu, PATH_MTU), QP(timeout, TIMEOUT), QP(retry_cnt, RETRY_CNT),                    \
        QP(rnr_retry, RNR_RETRY), QP(rq_psn, RQ_PSN), QP(max_rd_atomic, MAX_QP_RD_ATOMIC),         \
        QP(min_rnr_timer, MIN_RNR_TIMER), QP(sq_psn, SQ_PSN),                                      \
        QP(max_dest_rd_atomic, MAX_DEST_RD_ATOMIC), QP(path_mig_state, PATH_MIG_STATE),            \
        QP(dest_qp_num, DEST_QPN)
#define MULTICAST(type) FIELD(type, qp_handle), FIELD(type, mlid), FIELD(type, gid)

static const struct format {
    uint32_t number;
    const char *name;
    struct field fields[28];
} formats[] = {
    {WRITE(GET_CONTEXT), "get_context", {}},
    {IOCTL(DEVICE, GET_CONTEXT), "get_context", {}},
    {WRITE(ALLOC_PD), "alloc_pd", {}},
    {WRITE(DEALLOC_PD), "dealloc_pd", {FIELD(dealloc_pd, pd_handle)}},
    {IOCTL(PD, PD_DESTROY), "dealloc_pd", {ATTRIBUTE(pd_handle, OBJECT, 0)}},
    {WRITE(REG_MR),
     "reg_mr",
     {FIELD(reg_mr, pd_handle), FIELD(reg_mr, start), FIELD(reg_mr, length), FIELD(reg_mr, hca_va),
      FIELD(reg_mr, access_flags)}},
    {IOCTL(MR, REG_DMABUF_MR),
     "reg_dmabuf_mr",
     {ATTRIBUTE(pd_handle, OBJECT, UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE),
      ATTRIBUTE(offset, PAYLOAD, UVERBS_ATTR_REG_DMABUF_MR_OFFSET),
      ATTRIBUTE(length, PAYLOAD, UVERBS_ATTR_REG_DMABUF_MR_LENGTH),
      ATTRIBUTE(iova, PAYLOAD, UVERBS_ATTR_REG_DMABUF_MR_IOVA),
      ATTRIBUTE(access_flags, PAYLOAD, UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS)}},
    {METHOD(UVERBS_OBJECT_MR, DRIVER_SPACE), "query_mr", {ATTRIBUTE(mr, OBJECT, DRIVER_SPACE)}},
    {WRITE(DEREG_MR), "dereg_mr", {FIELD(dereg_mr, mr_handle)}},
    {IOCTL(MR, MR_DESTROY), "dereg_mr", {ATTRIBUTE(mr_handle, OBJECT, 0)}},
    {WRITE(ALLOC_MW), "alloc_mw", {FIELD(alloc_mw, pd_handle), FIELD(alloc_mw, mw_type)}},
    {WRITE(DEALLOC_MW), "dealloc_mw", {FIELD(dealloc_mw, mw_handle)}},
    {IOCTL(MW, MW_DESTROY), "dealloc_mw", {ATTRIBUTE(mw_handle, OBJECT, 0)}},
    {WRITE(CREATE_AH),
     "create_ah",
     {FIELD(create_ah, pd_handle), FIELD(create_ah, attr.grh.dgid),
      FIELD(create_ah, attr.grh.flow_label), FIELD(create_ah, attr.grh.sgid_index),
      FIELD(create_ah, attr.grh.hop_limit), FIELD(create_ah, attr.grh.traffic_class),
      FIELD(create_ah, attr.dlid), FIELD(create_ah, attr.sl), FIELD(create_ah, attr.src_path_bits),
      FIELD(create_ah, attr.static_rate), FIELD(create_ah, attr.is_global),
      FIELD(create_ah, attr.port_num)}},
    {WRITE(DESTROY_AH), "destroy_ah", {FIELD(destroy_ah, ah_handle)}},
    {IOCTL(AH, AH_DESTROY), "destroy_ah", {ATTRIBUTE(ah_handle, OBJECT, 0)}},
    {WRITE(CREATE_CQ), "create_cq", {CREATE_CQ(create_cq)}},
    {EXTENDED(WRITE(CREATE_CQ)),
     "create_cq",
     {CREATE_CQ(ex_create_cq), FIELD(ex_create_cq, flags)}},
    {IOCTL(CQ, CQ_CREATE),
     "create_cq",
     {USER_HANDLE(CQ), ATTRIBUTE(cqe, PAYLOAD, UVERBS_ATTR_CREATE_CQ_CQE),
      ATTRIBUTE(comp_vector, PAYLOAD, UVERBS_ATTR_CREATE_CQ_COMP_VECTOR),
      ATTRIBUTE(channel, PRESENT, UVERBS_ATTR_CREATE_CQ_COMP_CHANNEL),
      ATTRIBUTE(flags, PAYLOAD, UVERBS_ATTR_CREATE_CQ_FLAGS),
      ATTRIBUTE(buffer_fd, PRESENT, CQ_BUFFER_FD),
      ATTRIBUTE(buffer_length, PAYLOAD, CQ_BUFFER_LENGTH),
      ATTRIBUTE(buffer_offset, PAYLOAD, CQ_BUFFER_OFFSET)}},
    {WRITE(RESIZE_CQ), "resize_cq", {FIELD(resize_cq, cq_handle), FIELD(resize_cq, cqe)}},
    {WRITE(REQ_NOTIFY_CQ),
     "req_notify_cq",
     {FIELD(req_notify_cq, cq_handle), FIELD(req_notify_cq, solicited_only)}},
    {WRITE(DESTROY_CQ), "destroy_cq", {FIELD(destroy_cq, cq_handle)}},
    {IOCTL(CQ, CQ_DESTROY), "destroy_cq", {ATTRIBUTE(cq_handle, OBJECT, 0)}},
    {WRITE(CREATE_QP), "create_qp", {CREATE_QP(create_qp)}},
    {EXTENDED(WRITE(CREATE_QP)), "create_qp", {CREATE_QP(ex_create_qp)}},
    {IOCTL(QP, QP_CREATE),
     "create_qp",
     {USER_HANDLE(QP), ATTRIBUTE(pd_handle, OBJECT, UVERBS_ATTR_CREATE_QP_PD_HANDLE),
      ATTRIBUTE(send_cq_handle, OBJECT, UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE),
      ATTRIBUTE(recv_cq_handle, OBJECT, UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE),
      ATTRIBUTE(srq_handle, OBJECT, UVERBS_ATTR_CREATE_QP_SRQ_HANDLE),
      ATTRIBUTE(qp_type, PAYLOAD, UVERBS_ATTR_CREATE_QP_TYPE), CAP(max_send_wr), CAP(max_recv_wr),
      CAP(max_send_sge), CAP(max_recv_sge), CAP(max_inline_data),
      /* The only flag that these devices take. */
      ATTRIBUTE(sq_sig_all, PRESENT, UVERBS_ATTR_CREATE_QP_FLAGS)}},
    {WRITE(MODIFY_QP), "modify_qp", {MODIFY_QP}},
    {EXTENDED(WRITE(MODIFY_QP)), "modify_qp", {MODIFY_QP}},
    {WRITE(QUERY_QP), "query_qp", {FIELD(query_qp, qp_handle), FIELD(query_qp, attr_mask)}},
    {WRITE(DESTROY_QP), "destroy_qp", {FIELD(destroy_qp, qp_handle)}},
    {IOCTL(QP, QP_DESTROY), "destroy_qp", {ATTRIBUTE(qp_handle, OBJECT, 0)}},
    {WRITE(ATTACH_MCAST), "attach_mcast", {MULTICAST(attach_mcast)}},
    {WRITE(DETACH_MCAST), "detach_mcast", {MULTICAST(detach_mcast)}},
    {WRITE(CREATE_SRQ),
     "create_srq",
     {FIELD(create_srq, user_handle), FIELD(create_srq, pd_handle), FIELD(create_srq, max_wr),
      FIELD(create_srq, max_sge), FIELD(create_srq, srq_limit)}},
    {IOCTL(SRQ, SRQ_CREATE),
     "create_srq",
     {USER_HANDLE(SRQ), ATTRIBUTE(pd_handle, OBJECT, UVERBS_ATTR_CREATE_SRQ_PD_HANDLE),
      ATTRIBUTE(max_wr, PAYLOAD, UVERBS_ATTR_CREATE_SRQ_MAX_WR),
      ATTRIBUTE(max_sge, PAYLOAD, UVERBS_ATTR_CREATE_SRQ_MAX_SGE),
      ATTRIBUTE(srq_limit, PAYLOAD, UVERBS_ATTR_CREATE_SRQ_LIMIT)}},
    {WRITE(MODIFY_SRQ),
     "modify_srq",
     {FIELD(modify_srq, srq_handle), FIELD(modify_srq, attr_mask),
      MASKED(modify_srq, max_wr, IBV_SRQ_MAX_WR), MASKED(modify_srq, srq_limit, IBV_SRQ_LIMIT)}},
    {WRITE(QUERY_SRQ), "query_srq", {FIELD(query_srq, srq_handle)}},
    {WRITE(DESTROY_SRQ), "destroy_srq", {FIELD(destroy_srq, srq_handle)}},
    {IOCTL(SRQ, SRQ_DESTROY), "destroy_srq", {ATTRIBUTE(srq_handle, OBJECT, 0)}},
    {METHOD(OBJECT_COUNTER, 0),
     "create_counter",
     {BUFFER(completions, DRIVER_SPACE), BUFFER(errors, DRIVER_SPACE + 1)}},
    {METHOD(OBJECT_COUNTER, 1), "destroy_counter", {ATTRIBUTE(counter, OBJECT, 0)}},
    {METHOD(OBJECT_COUNTER, 2),
     "modify_counter",
     {ATTRIBUTE(counter, OBJECT, 0), ATTRIBUTE(entry, PAYLOAD, 1), ATTRIBUTE(operation, PAYLOAD, 2),
      ATTRIBUTE(value, PAYLOAD, 3)}},
    {METHOD(UVERBS_OBJECT_QP, METHOD_QP_ATTACH_COUNTER),
     "attach_counter",
     {ATTRIBUTE(qp, OBJECT, 0), ATTRIBUTE(counter, OBJECT, 1), ATTRIBUTE(operations, PAYLOAD, 2)}},
};

/* A field of more than eight bytes (a GID) is folded into eight. */
static uint64_t number_in(struct bytes bytes, size_t offset, size_t size)
{
    uint64_t value = 0;

    for (size_t i = 0; i < size && offset + i < bytes.length; i++)
        value += (uint64_t)bytes.data[offset + i] * (1 + i / 8) << i % 8 * 8;
    return value;
}

static uint64_t value_of(const struct command *command, const struct field *field)
{
    struct ib_uverbs_attr *attribute = command_attribute(command, field->place);

    switch (field->source) {
    case MEMBER:
        return number_in(command->core_in, field->place, field->size);
    case MEMBER_FD:
        return (int32_t)number_in(command->core_in, field->place, field->size) >= 0;
    case PAYLOAD:
        return number_in(attribute_input(attribute), field->offset, field->size ? field->size : 8);
    case OBJECT:
        return attribute ? attribute->data : 0;
    default:
        return attribute != NULL;
    }
}

/* Commands that only ask, and that the library may skip, repeat or answer from a cache. */
static bool is_query(uint32_t number)
{
    switch (number) {
    case WRITE(QUERY_DEVICE):
    case EXTENDED(WRITE(QUERY_DEVICE)):
    case WRITE(QUERY_PORT):
        return true;
    default:
        return number >> 16 == METHOD(UVERBS_OBJECT_DEVICE, 0) >> 16;
    }
}

/* The command in progress, decoded before the kernel's reply can overwrite its input. */
static char decoded[1024];
uint64_t last_user_handle;

static void append(const char *format, const char *name, unsigned long long value)
{
    size_t used = strlen(decoded);
    snprintf(decoded + used, sizeof(decoded) - used, format, name, value);
}

static void decode(const struct command *command, const struct format *format)
{
    uint64_t mask = 0;

    snprintf(decoded, sizeof(decoded), "%s", format->name);
    for (const struct field *field = format->fields; field->name; field++) {
        uint64_t value = value_of(command, field);
        if (strcmp(field->name, "attr_mask") == 0)
            mask = value;
        if (strcmp(field->name, "user_handle") == 0)
            last_user_handle = value;
        else if (value && (!field->mask || mask & field->mask))
            append(" %s=%#llx", field->name, value);
    }
}

int note_command(struct command *command)
{
    /* The library makes event descriptors by itself, and rvt_queues.c says what is posted. */
    bool elsewhere = command->number == WRITE(CREATE_COMP_CHANNEL) ||
                     command->number == IOCTL(ASYNC_EVENT, ASYNC_EVENT_ALLOC) ||
                     command->number == WRITE(POST_SEND);

    decoded[0] = '\0';
    if (!elsewhere && !is_query(command->number))
        append("%s %#llx", "unknown", command->number);
    for (size_t i = 0; i < LENGTH(formats); i++)
        if (formats[i].number == command->number)
            decode(command, &formats[i]);
    return TAP_FORWARD;
}

void say_command(struct command *command, int error)
{
    /* A provider may refuse by itself what the kernel would. The caller sees the same errno. */
    if (error || !decoded[0])
        return;
    say("command %s", decoded);

    /* The kernel takes missing bytes as zero. MODIFY_SRQ's are an address. */
    size_t length = command->number == WRITE(MODIFY_SRQ) ? 0 : command->driver_in.length;
    while (length && !command->driver_in.data[length - 1])
        length--;
    if (length)
        say_bytes("driver data", command->driver_in.data, length);
}
