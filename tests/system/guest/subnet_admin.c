/*
 * As much of a subnet administrator as rdma_cm and IPoIB need, for a subnet of one port: it answers
 * queries for paths and requests to join groups, with OpenSM's defaults. It goes on in a child.
 */
#include "check.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <infiniband/sa.h>
#include <rdma/ib_user_mad.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { SA_CLASS = 3, SA_VERSION = 2, GET = 1, SET = 2, DELETE = 0x15, RESPONSE = 0x80 };
enum { PATH_RECORD = 0x35, MEMBER_RECORD = 0x38, INVALID = 0x200, NO_RECORDS = 0x300 };
enum { LID = 1, EXACTLY = 0x80, LIFETIME = 18, IPOIB_QKEY = 0x0b1b };

struct member_record {
    union ibv_gid mgid, port_gid;
    uint32_t qkey;
    uint16_t mlid;
    uint8_t mtu, tclass;
    uint16_t pkey;
    uint8_t rate, lifetime;
};

struct packet {
    struct ib_user_mad_hdr header;
    uint8_t version, class, class_version, method;
    uint16_t status;
    uint8_t transaction[10];
    uint16_t attribute;
    uint8_t further_headers[38];
    union {
        struct ibv_path_record path;
        struct member_record member;
        uint8_t data[200];
    };
};

static uint16_t find_path(struct ibv_path_record *path)
{
    path->dlid = path->slid = htons(LID);
    path->reversible_numpath = 0x80;
    path->qosclass_sl = 0;
    path->mtu = EXACTLY | IBV_MTU_4096;
    path->rate = EXACTLY | IBV_RATE_100_GBPS;
    path->packetlifetime = EXACTLY | LIFETIME;
    return memcmp(&path->dgid, &path->sgid, sizeof(path->dgid)) ? NO_RECORDS : 0;
}

static uint16_t join(struct member_record *member)
{
    static union ibv_gid groups[256];
    static unsigned count;
    unsigned index = 0;

    if (!member->mgid.raw[0]) {
        memcpy(&member->mgid, "\xff\x12\xa0\x1b\xff\xff", 6);
        member->mgid.global.interface_id = count;
    }
    while (index < count && memcmp(&groups[index], &member->mgid, sizeof(member->mgid)))
        index++;
    CHECK(index < LENGTH(groups));
    groups[index] = member->mgid;
    count += index == count;
    member->qkey = member->qkey ?: htonl(IPOIB_QKEY);
    member->mlid = htons(0xc000 + index);
    member->mtu = EXACTLY | IBV_MTU_2048;
    member->rate = EXACTLY | IBV_RATE_100_GBPS;
    member->lifetime = EXACTLY | LIFETIME;
    return member->mgid.raw[0] == 0xff ? 0 : INVALID;
}

int main(void)
{
    const int port = open("/dev/infiniband/umad0", O_RDWR);
    struct ib_user_mad_reg_req agent = {.method_mask = {1 << GET | 1 << SET | 1 << DELETE},
                                        .qpn = 1,
                                        .mgmt_class = SA_CLASS,
                                        .mgmt_class_version = SA_VERSION};

    CHECK(!ioctl(port, IB_USER_MAD_ENABLE_PKEY) &&
          !ioctl(port, IB_USER_MAD_REGISTER_AGENT, &agent));
    CHECK(!daemon(0, 0));
    for (struct packet packet; read(port, &packet, sizeof(packet)) > 0;) {
        if (packet.attribute == htons(PATH_RECORD))
            packet.status = htons(find_path(&packet.path));
        else if (packet.attribute == htons(MEMBER_RECORD) && packet.method == SET)
            packet.status = htons(join(&packet.member));
        packet.method = RESPONSE | (packet.method == SET ? GET : packet.method);
        packet.header.qkey = htonl(0x80010000);
        CHECK(write(port, &packet, sizeof(packet)), ==, sizeof(packet));
    }
}
