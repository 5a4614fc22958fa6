/*
 * orphaned FABRIC: opens a CQ of libfabric's EFA provider, ends the simulator's daemon, and reads
 * until that fails.
 */
#include "check.h"

#include <infiniband/verbs.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>
#include <signal.h>
#include <sys/socket.h>

static struct fid_cq *open_cq(char *fabric_name)
{
    struct fi_info *hints = CHECK(fi_allocinfo()), *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_cq *cq;

    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->fabric_attr->name = fabric_name;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    CHECK(fi_getinfo(FI_VERSION(2, 3), NULL, NULL, 0, hints, &info), ==, 0);
    /* Later objects take over the addresses of earlier ones. */
    for (int round = 1;; round++) {
        CHECK(fi_fabric(info->fabric_attr, &fabric, NULL), ==, 0);
        CHECK(fi_domain(fabric, info, &domain, NULL), ==, 0);
        CHECK(fi_cq_open(domain, &(struct fi_cq_attr){0}, &cq, NULL), ==, 0);
        if (round == 20)
            return cq;
        CHECK(!fi_close(&cq->fid) && !fi_close(&domain->fid) && !fi_close(&fabric->fid));
    }
}

static void end_daemon(void)
{
    struct ibv_context *context = CHECK(ibv_open_device(CHECK(ibv_get_device_list(NULL))[0]));
    struct ucred daemon;
    socklen_t len = sizeof(daemon);

    CHECK(getsockopt(context->cmd_fd, SOL_SOCKET, SO_PEERCRED, &daemon, &len), ==, 0);
    CHECK(kill(daemon.pid, SIGTERM), ==, 0);
}

int main(int argc, char **argv)
{
    struct fi_cq_entry entry;
    ssize_t read;

    CHECK(argc, ==, 2);
    struct fid_cq *cq = open_cq(argv[1]);
    CHECK(fi_cq_read(cq, &entry, 1), ==, -FI_EAGAIN);
    end_daemon();
    while ((read = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN)
        continue;
    CHECK(read, ==, -FI_EIO);
    return 0;
}
