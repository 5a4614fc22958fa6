#include "tap.h"

#include "kit.h"

#include <stdarg.h>

struct tap_hooks tap;
__thread int tap_commands;
int tap_command_error;
unsigned tap_mappings_to_fail;
__thread bool tap_below;
__thread struct tap_exchange tap_last;

/* libibverbs probes the ioctl on every descriptor that it opens, which is how we learn it. */
static _Atomic int device_fd = -1;

enum { RECENT = 8 };
static __thread struct {
    uint64_t key;
    void *address;
} recent[RECENT];
static __thread unsigned mapped;

/* Resolved on first use, since constructors may call these before ours would run. */
#define NEXT(name)                                                                                 \
    ({                                                                                             \
        static __typeof__(name) *_Atomic next;                                                     \
        if (!next)                                                                                 \
            next = (__typeof__(name) *)dlsym(RTLD_NEXT, #name);                                    \
        next;                                                                                      \
    })

#define SIZES(name) sizeof(struct ib_uverbs_##name), sizeof(struct ib_uverbs_##name##_resp)
/* A plain write() doesn't say where the core's part ends and the driver's begins. */
static const struct {
    uint16_t in, out;
} core_sizes[IB_USER_VERBS_CMD_OPEN_QP + 1] = {
    [WRITE(GET_CONTEXT)] = {SIZES(get_context)},
    [WRITE(ALLOC_PD)] = {SIZES(alloc_pd)},
    [WRITE(REG_MR)] = {SIZES(reg_mr)},
    [WRITE(ALLOC_MW)] = {SIZES(alloc_mw)},
    [WRITE(CREATE_AH)] = {SIZES(create_ah)},
    [WRITE(CREATE_CQ)] = {SIZES(create_cq)},
    [WRITE(RESIZE_CQ)] = {SIZES(resize_cq)},
    [WRITE(CREATE_QP)] = {SIZES(create_qp)},
    [WRITE(CREATE_SRQ)] = {SIZES(create_srq)},
    [WRITE(MODIFY_SRQ)] = {sizeof(struct ib_uverbs_modify_srq), 0},
};

static struct bytes split_off(struct bytes *whole, size_t keep)
{
    if (keep >= whole->length)
        return (struct bytes){0};
    struct bytes rest = {whole->data + keep, whole->length - keep};
    whole->length = keep;
    return rest;
}

static struct command parse_write(const void *buffer, size_t length)
{
    const struct ib_uverbs_cmd_hdr *header = buffer;
    struct command command = {.number = header->command};
    struct bytes body = {(uint8_t *)(header + 1), length - sizeof(*header)};

    if (command.number & IB_USER_VERBS_CMD_FLAG_EXTENDED) {
        const struct ib_uverbs_ex_cmd_hdr *extension = (void *)body.data;
        command.core_in = split_off(&body, sizeof(*extension));
        command.driver_in = split_off(&command.core_in, header->in_words * 8);
        command.core_out = (struct bytes){(uint8_t *)(uintptr_t)extension->response,
                                          (header->out_words + extension->provider_out_words) * 8};
        command.driver_out = split_off(&command.core_out, header->out_words * 8);
        return command;
    }
    command.core_in = body;
    if (header->out_words)
        command.core_out = (struct bytes){*(uint8_t **)body.data, header->out_words * 4};
    if (command.number < LENGTH(core_sizes) && core_sizes[command.number].in) {
        command.driver_in = split_off(&command.core_in, core_sizes[command.number].in);
        command.driver_out = split_off(&command.core_out, core_sizes[command.number].out);
    }
    return command;
}

struct ib_uverbs_attr *command_attribute(const struct command *command, uint16_t id)
{
    for (unsigned i = 0; command->ioctl && i < command->ioctl->num_attrs; i++)
        if (command->ioctl->attrs[i].attr_id == id)
            return &command->ioctl->attrs[i];
    return NULL;
}

struct bytes attribute_input(struct ib_uverbs_attr *attribute)
{
    if (!attribute)
        return (struct bytes){0};
    bool is_inline = attribute->len <= sizeof(attribute->data);
    return (struct bytes){is_inline ? (uint8_t *)&attribute->data
                                    : (uint8_t *)(uintptr_t)attribute->data,
                          attribute->len};
}

static struct bytes attribute_output(const struct ib_uverbs_attr *attribute)
{
    if (!attribute)
        return (struct bytes){0};
    return (struct bytes){(uint8_t *)(uintptr_t)attribute->data, attribute->len};
}

static struct command parse_ioctl(struct ib_uverbs_ioctl_hdr *header)
{
    struct command command = {.number = METHOD(header->object_id, header->method_id),
                              .ioctl = header};
    const struct ib_uverbs_attr *wrapped = command_attribute(&command, UVERBS_ATTR_WRITE_CMD);

    if (command.number == METHOD(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE) && wrapped) {
        command.number = wrapped->data;
        command.core_in = attribute_input(command_attribute(&command, UVERBS_ATTR_CORE_IN));
        command.core_out = attribute_output(command_attribute(&command, UVERBS_ATTR_CORE_OUT));
    } else if (header->object_id > UVERBS_OBJECT_SRQ ||
               header->method_id & 1 << UVERBS_ID_NS_SHIFT) {
        /* Here the first two ids of the driver's namespace are attributes of their own. */
        return command;
    }
    command.driver_in = attribute_input(command_attribute(&command, UVERBS_ATTR_UHW_IN));
    command.driver_out = attribute_output(command_attribute(&command, UVERBS_ATTR_UHW_OUT));
    return command;
}

static void keep(uint8_t *copy, size_t room, struct bytes original)
{
    memset(copy, 0, room);
    if (original.length)
        memcpy(copy, original.data, original.length < room ? original.length : room);
}

/* Returns 0, or -1 with errno set. `buffer` is NULL for an ioctl. */
static int execute(int fd, struct command *command, const void *buffer, size_t length)
{
    int error = tap.before_command ? tap.before_command(command) : TAP_FORWARD;

    tap_commands++;
    if (tap_command_error)
        error = tap_command_error;
    if (error == TAP_FORWARD) {
        tap_below = true;
        long result = buffer ? NEXT(write)(fd, buffer, length)
                             : NEXT(ioctl)(fd, RDMA_VERBS_IOCTL, command->ioctl);
        error = result < 0 ? errno : 0;
        tap_below = false;
    }
    if (tap.after_command)
        tap.after_command(command, error);
    if (error) {
        errno = error;
        return -1;
    }
    if (command->driver_out.length) {
        keep(tap_last.request, sizeof(tap_last.request), command->driver_in);
        keep(tap_last.reply, sizeof(tap_last.reply), command->driver_out);
    }
    return 0;
}

ssize_t write(int fd, const void *buffer, size_t length)
{
    if (tap_below || fd != device_fd || length < sizeof(struct ib_uverbs_cmd_hdr))
        return NEXT(write)(fd, buffer, length);
    struct command command = parse_write(buffer, length);
    return execute(fd, &command, buffer, length) ? -1 : (ssize_t)length;
}

int ioctl(int fd, unsigned long request, ...)
{
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);

    if (tap_below || (uint32_t)request != (uint32_t)RDMA_VERBS_IOCTL)
        return NEXT(ioctl)(fd, request, argument);
    device_fd = fd;
    struct command command = parse_ioctl(argument);
    return execute(fd, &command, NULL, 0);
}

void *mmap(void *hint, size_t length, int protection, int flags, int fd, off_t key)
{
    if (tap_below || fd < 0 || fd != device_fd)
        return NEXT(mmap)(hint, length, protection, flags, fd, key);

    void *address = MAP_FAILED;
    int error = tap.before_mmap ? tap.before_mmap(key, length) : TAP_FORWARD;
    if (tap_mappings_to_fail) {
        tap_mappings_to_fail--;
        error = ENOMEM;
    }
    if (error == TAP_FORWARD) {
        tap_below = true;
        address = NEXT(mmap)(hint, length, protection, flags, fd, key);
        error = errno;
        tap_below = false;
    }
    if (address != MAP_FAILED) {
        CHECK(mprotect(address, length, PROT_READ | PROT_WRITE), ==, 0);
        recent[mapped % RECENT].key = key;
        recent[mapped++ % RECENT].address = address;
    }
    if (tap.after_mmap)
        tap.after_mmap(key, length, protection, address);
    errno = error;
    return address;
}

void *mmap64(void *hint, size_t length, int protection, int flags, int fd, off64_t key)
{
    return mmap(hint, length, protection, flags, fd, key);
}

int munmap(void *address, size_t length)
{
    if (!tap_below && tap.before_munmap)
        tap.before_munmap(address, length);
    return NEXT(munmap)(address, length);
}

void *tap_mapping(uint64_t key)
{
    for (unsigned age = 1; age <= RECENT && age <= mapped; age++)
        if (recent[(mapped - age) % RECENT].key == key)
            return recent[(mapped - age) % RECENT].address;
    FAIL("the provider did not map key %#lx", (unsigned long)key);
}

void *tap_latest_mapping(void)
{
    CHECK(mapped);
    return recent[(mapped - 1) % RECENT].address;
}
