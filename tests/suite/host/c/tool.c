/* What `rdma` prints. It must be the same on the simulator as on the kernel. */
#include "../../cm/scenarios/ids.h"

#include <stdarg.h>

#define OWN "192.0.2.1"

/* Runs `rdma`, and hides the order and the numbers that each kernel chooses for itself. */
__attribute__((format(printf, 2, 3))) static void show(const char *heading, const char *format, ...)
{
    char *arguments, *line;
    va_list list;

    va_start(list, format);
    CHECK(vasprintf(&arguments, format, list), >, 0);
    va_end(list);
    CHECK(asprintf(&line,
                   "rdma %s 2>&1 | sed -E 's/\\b(lqpn|pdn|cqn|mrn|ctxn|srqn|cm-idn) [0-9]+/\\1 N/g;"
                   "s/pid %d comm [^ ]*/mine/; s/ netdev ib0//; s/ $//' | LC_ALL=C sort",
                   arguments, getpid()),
          >, 0);
    printf("%s\n", heading);
    fflush(stdout);
    CHECK(system(line), ==, 0);
}

#define SHOW(...) show(#__VA_ARGS__, __VA_ARGS__)

SCENARIO(devices_and_links)
{
    SHOW("dev | sed 's/ fw [^ ]*//; s/ protocol [a-z]*//'");
    SHOW("-d dev | grep -o 'adaptive.*'");
    SHOW("link | sed 's/ sm_lid [0-9]*//'");
    SHOW("link show hfi1_0/2");
    SHOW("system | grep -o 'netns [a-z]*\\|copy-on-fork.*'");
    SHOW("statistic qp mode");
    SHOW("statistic qp show");
}

SCENARIO(changes)
{
    SHOW("dev set hfi1_0 name other");
    SHOW("link delete hfi1_0");
    SHOW("system set netns exclusive");
    SHOW("statistic qp set link hfi1_0/1 auto type on");
}

SCENARIO(objects)
{
    const struct endpoint *rc = new_loop(.cqe = 100);
    struct ibv_srq *srq =
        CHECK(ibv_create_srq(rc->pd, &(struct ibv_srq_init_attr){.attr = {4, 1}}));

    SHOW("res show srq pid %d", getpid());
    const struct endpoint *ud = new_loop(.pd = rc->pd, .type = IBV_QPT_UD, .srq = srq, .size = 100);
    const struct endpoint *uc = new_endpoint(.pd = rc->pd, .cq = rc->cq, .type = IBV_QPT_UC);

    CHECK(!ibv_resize_cq(ud->cq, 300));
    SHOW("res show ctx pid %d", getpid());
    SHOW("res show pd pid %d", getpid());
    SHOW("res show cq pid %d", getpid());
    SHOW("res show mr pid %d", getpid());
    SHOW("statistic show mr");
    SHOW("res show qp link hfi1_0/1 lqpn %u | sed 's/rqpn %u/rqpn own/'", rc->qp->qp_num,
         rc->qp->qp_num);
    SHOW("res show qp link hfi1_0/1 lqpn %u", ud->qp->qp_num);
    SHOW("res show qp lqpn %u", uc->qp->qp_num);
    SHOW("res show srq lqpn %u", ud->qp->qp_num);
    SHOW("res show srq lqpn %u", rc->qp->qp_num);
    CHECK(!ibv_destroy_qp(uc->qp) && !ibv_dereg_mr(uc->mr));
    SHOW("res show qp pid %d | wc -l", getpid());
    SHOW("res show mr pid %d | wc -l", getpid());
}

SCENARIO(connections)
{
    struct rdma_cm_id *listener = listening(new_id(RDMA_PS_TCP), at(OWN, SERVICE));
    struct rdma_cm_id *client = new_id(RDMA_PS_TCP), *server;

    listening(new_id(RDMA_PS_UDP), at("0.0.0.0", SERVICE));
    CHECK(!rdma_bind_addr(new_id(RDMA_PS_TCP), at("0.0.0.0", SERVICE + 1)));
    CHECK(!rdma_bind_addr(client, at(OWN, SERVICE + 2)));
    SHOW("res show cm_id pid %d", getpid());
    routed(client, at(OWN, SERVICE));
    SHOW("res show cm_id src-port %d", SERVICE + 2);
    server = joined(client, listener);
    SHOW("res show cm_id src-port %d", SERVICE + 2);
    SHOW("res show cm_id dst-port %d", SERVICE + 2);
    CHECK(!rdma_disconnect(client));
    GETS(server, DISCONNECTED);
    SHOW("res show cm_id dst-port %d", SERVICE + 2);
}
