/* Two connected QPs in one process: a sender on the first device and a receiver on the last. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: %s: %m\n", __FILE__, __LINE__, #condition);                    \
            exit(2);                                                                               \
        }                                                                                          \
    } while (0)

enum { DEPTH = 128, BUFFER_SIZE = 1 << 20, QKEY = 0x1234 };

struct end {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_mr *mr;
    struct ibv_cq *cq;
    struct ibv_cq_ex *cq_ex;
    struct ibv_srq *srq;
    struct ibv_qp *qp;
    struct ibv_qp_ex *qp_ex;
    struct ibv_ah *ah;
    /* The send depth that the provider granted. */
    unsigned depth;
};

/* `kind` is rc, uc, ud or srd. "+ex" adds the extended QP and CQ, and "+srq" an SRQ. */
void connect_ends(struct end *sender, struct end *receiver, const char *kind);
