/* How libibverbs finds the devices, and what netlink's answers let a program do. */
#include "kit.h"

#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>

static void exchange(void)
{
    post_receive(b, 1, 64);
    post_send(a, 2, IBV_WR_SEND, 64);
    COMPLETES(b, 1, IBV_WC_SUCCESS);
    CHECK(!memcmp(a->buffer, b->buffer, 64));
}

SCENARIO(netlink_gives_each_device_its_index, .options = "--devices 3", .kernel = "none")
{
    CHECK(ibv_get_device_index(find_device(true)), ==, 2);
    CHECK(!strcmp(find_device(true)->dev_name, "uverbs2"));
    open_pair();
    exchange();
}

SCENARIO(without_netlink_devices_are_found_in_sysfs, .options = "--devices 3 --set netlink=off",
         .kernel = "none")
{
    CHECK(ERRNO(socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA) >= 0), ==, EPROTONOSUPPORT);
    CHECK(ibv_get_device_index(find_device(true)), ==, -1);
    CHECK(ibv_is_fork_initialized(), ==, IBV_FORK_DISABLED);
    open_pair();
    exchange();
}

SCENARIO(a_parent_keeps_its_regions_and_its_child_gets_a_copy)
{
    int done[2];
    char byte;

    CHECK(ibv_is_fork_initialized(), ==, IBV_FORK_UNNEEDED);
    open_pair();
    CHECK(!pipe(done));
    const pid_t child = spawn();
    if (!child)
        _exit(read(done[0], &byte, 1) != 1 || b->buffer[8] != pattern(b, 8));
    a->buffer[8] = ~pattern(b, 8);
    b->buffer[0]++;
    exchange();
    CHECK(write(done[1], "", 1), ==, 1);
    CHECK(status_of(child), ==, 0);
}

SCENARIO(a_long_list_is_whole_and_an_unread_one_delays_nobody, .devices = "hfi1",
         .providers = "system", .kernel = "none")
{
    const struct {
        struct nlmsghdr header;
        uint32_t attribute, device;
    } request = {{sizeof(request), RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_RES_PD_GET),
                  NLM_F_REQUEST | NLM_F_DUMP, 0, 0},
                 RDMA_NLDEV_ATTR_DEV_INDEX << 16 | 8,
                 0};
    const int unread = socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA);

    open_pair();
    for (int i = 2; i < 5000; i++)
        CHECK(ibv_alloc_pd(a->context));
    for (int i = 0; i < 3; i++)
        CHECK(write(unread, &request, sizeof(request)), ==, sizeof(request));
    CHECK(system("rdma res | grep -q ' pd 5000 ' &&"
                 "test $(rdma res show pd | sort -u | wc -l) = 5000"),
          ==, 0);
    exchange();
}
