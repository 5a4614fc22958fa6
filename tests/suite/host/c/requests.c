/* Netlink requests that no tool makes. They must end the same on the simulator as on the kernel. */
#include "kit.h"

#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>

#define NLDEV(command) RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_##command)
#define WORD(name, value) (RDMA_NLDEV_ATTR_##name << 16 | 8), value
#define DEVICE WORD(DEV_INDEX, 0)
/* "uverbs" and "rdma_cm". */
#define UVERBS (RDMA_NLDEV_ATTR_CHARDEV_TYPE << 16 | 11), 0x72657675, 0x7362
#define CM (RDMA_NLDEV_ATTR_CHARDEV_TYPE << 16 | 12), 0x616d6472, 0x6d635f

enum { GET = NLM_F_REQUEST | NLM_F_ACK, DUMP = NLM_F_REQUEST | NLM_F_DUMP, PORT_ID = 4242 };

struct message {
    struct nlmsghdr header;
    uint32_t words[1024];
};

static int bound_socket(void)
{
    const int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA);
    struct sockaddr_nl address = {.nl_family = AF_NETLINK, .nl_pid = PORT_ID};
    socklen_t length = sizeof(address);

    CHECK(!bind(fd, (void *)&address, length) && fcntl(fd, F_GETFD) == 0);
    memset(&address, 0xff, length);
    CHECK(!getsockname(fd, (void *)&address, &length));
    CHECK(length == sizeof(address) && address.nl_pid == PORT_ID);
    return fd;
}

/* Prints each reply's type and flags, up to the one that has an errno. */
static void show_replies(int fd)
{
    for (struct message datagram;;) {
        struct sockaddr_nl sender = {.nl_pid = 1};
        socklen_t room = sizeof(sender);

        CHECK(is_readable(fd, PATIENCE_SECONDS * 1000));
        int length = recvfrom(fd, &datagram, sizeof(datagram), 0, (void *)&sender, &room);
        CHECK(sender.nl_family == AF_NETLINK && sender.nl_pid == 0 && room == sizeof(sender));
        for (struct nlmsghdr *it = &datagram.header; NLMSG_OK(it, length);
             it = NLMSG_NEXT(it, length)) {
            const int error = -*(int *)NLMSG_DATA(it);

            CHECK(it->nlmsg_seq == 7 && it->nlmsg_pid == PORT_ID);
            printf(" %#x%s", it->nlmsg_type, it->nlmsg_flags & NLM_F_MULTI ? "+" : "");
            if (it->nlmsg_type < NLMSG_MIN_TYPE) {
                printf(" %s\n", error ? strerrorname_np(error) : "ok");
                return;
            }
        }
    }
}

#define ASK(type, flags, ...)                                                                      \
    ({                                                                                             \
        const uint32_t length_ = NLMSG_HDRLEN + sizeof((uint32_t[]){__VA_ARGS__});                 \
        const struct message request_ = {{length_, type, flags, 7, 0}, {__VA_ARGS__}};             \
        printf("%s, %s, %s:", #type, #flags, #__VA_ARGS__);                                        \
        CHECK(write(fd, &request_, length_), ==, length_);                                         \
        show_replies(fd);                                                                          \
    })

SCENARIO(requests)
{
    const int fd = bound_socket();

    ASK(NLDEV(GET), GET, DEVICE);
    ASK(NLDEV(GET), DUMP, 0);
    ASK(NLDEV(GET), NLM_F_ACK, DEVICE);
    ASK(NLMSG_NOOP, GET, 0);
    ASK(NLDEV(GET), GET, 0);
    ASK(NLDEV(GET), GET, WORD(DEV_INDEX, 1));
    ASK(NLDEV(GET), GET, WORD(DEV_INDEX, 1), DEVICE);
    ASK(NLDEV(GET), GET, RDMA_NLDEV_ATTR_DEV_INDEX << 16 | 6, 0);
    ASK(NLDEV(GET), GET, RDMA_NLDEV_ATTR_DEV_INDEX << 16 | 99, 0);
    ASK(NLDEV(GET), GET, 0x3000 << 16 | 4, DEVICE);
    ASK(NLDEV(UNSPEC), GET, DEVICE);
    ASK(NLDEV(GET) + 500, GET, DEVICE);
    ASK(RDMA_NL_GET_TYPE(9, 1), GET, DEVICE);
    ASK(NLDEV(SYS_GET), DUMP, 0);
    ASK(NLDEV(SET), DUMP, DEVICE);
    ASK(NLDEV(RES_QP_GET_RAW), DUMP, DEVICE);
    ASK(NLDEV(PORT_GET), GET, DEVICE);
    ASK(NLDEV(PORT_GET), GET, DEVICE, WORD(PORT_INDEX, 0));
    ASK(NLDEV(PORT_GET), DUMP, DEVICE);
    ASK(NLDEV(PORT_GET), DUMP, 0);
    ASK(NLDEV(RES_GET), DUMP, 0);
    ASK(NLDEV(RES_MR_GET), DUMP, DEVICE);
    ASK(NLDEV(RES_MR_GET), DUMP, DEVICE, WORD(PORT_INDEX, 2));
    ASK(NLDEV(RES_MR_GET), GET, DEVICE);
    ASK(NLDEV(RES_MR_GET), GET, DEVICE, WORD(RES_MRN, 9999));
    ASK(NLDEV(RES_MR_GET), GET, DEVICE, WORD(RES_MRN, 9999), WORD(PORT_INDEX, 1));
    ASK(NLDEV(RES_QP_GET), GET, DEVICE, WORD(RES_LQPN, 9999));
    ASK(NLDEV(RES_QP_GET), GET, DEVICE, WORD(RES_LQPN, 9999), WORD(PORT_INDEX, 1));
    ASK(NLDEV(STAT_GET), DUMP, DEVICE);
    ASK(NLDEV(STAT_GET), GET, DEVICE, WORD(STAT_RES, 1));
    ASK(NLDEV(GET_CHARDEV), GET, DEVICE);
    ASK(NLDEV(GET_CHARDEV), GET, DEVICE, UVERBS);
    ASK(NLDEV(GET_CHARDEV), GET, DEVICE, UVERBS, WORD(PORT_INDEX, 1));
    ASK(NLDEV(GET_CHARDEV), GET, UVERBS);
    ASK(NLDEV(GET_CHARDEV), GET, CM);
    ASK(NLDEV(GET_CHARDEV), GET, CM, DEVICE);
    ASK(NLDEV(GET_CHARDEV), GET, CM, WORD(PORT_INDEX, 1));
}

SCENARIO(what_libibverbs_learns)
{
    struct ibv_device *device = find_device(false);

    printf("%s is %s, with index %d and GUID %" PRIx64 "\n", device->name, device->dev_name,
           ibv_get_device_index(device), be64toh(ibv_get_device_guid(device)));
    CHECK(ibv_is_fork_initialized(), ==, IBV_FORK_UNNEEDED);
}
