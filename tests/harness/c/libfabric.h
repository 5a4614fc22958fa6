/* An endpoint of libfabric's EFA provider that sends to itself. */
#pragma once

#include "check.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

struct loop {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_cq *cq;
    struct fid_av *addresses;
    struct fid_ep *endpoint;
    fi_addr_t itself;
};

/* Opens everything, so that the caller may bind more to the endpoint. */
static inline struct loop open_loop(const char *fabric_name)
{
    struct fi_info *hints = CHECK(fi_allocinfo());
    struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_DATA};
    struct loop loop = {0};

    hints->caps = FI_MSG;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->fabric_attr->name = (char *)fabric_name;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    CHECK(fi_getinfo(FI_VERSION(2, 3), NULL, NULL, 0, hints, &loop.info), ==, 0);
    CHECK(fi_fabric(loop.info->fabric_attr, &loop.fabric, NULL), ==, 0);
    CHECK(fi_domain(loop.fabric, loop.info, &loop.domain, NULL), ==, 0);
    CHECK(fi_cq_open(loop.domain, &cq_attr, &loop.cq, NULL), ==, 0);
    CHECK(fi_av_open(loop.domain, &(struct fi_av_attr){0}, &loop.addresses, NULL), ==, 0);
    CHECK(fi_endpoint(loop.domain, loop.info, &loop.endpoint, NULL), ==, 0);
    CHECK(fi_ep_bind(loop.endpoint, &loop.cq->fid, FI_SEND | FI_RECV), ==, 0);
    CHECK(fi_ep_bind(loop.endpoint, &loop.addresses->fid, 0), ==, 0);
    return loop;
}

/* Returns the descriptor for messages in `memory`. */
static inline void *enable_loop(struct loop *loop, void *memory, size_t size)
{
    struct fid_mr *region;
    char name[64];
    size_t length = sizeof(name);

    CHECK(fi_enable(loop->endpoint), ==, 0);
    CHECK(fi_getname(&loop->endpoint->fid, name, &length), ==, 0);
    CHECK(fi_av_insert(loop->addresses, name, 1, &loop->itself, 0, NULL), ==, 1);
    CHECK(fi_mr_reg(loop->domain, memory, size, FI_SEND | FI_RECV, 0, 0, 0, &region, NULL), ==, 0);
    return fi_mr_desc(region);
}
