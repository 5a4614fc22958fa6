/*
 * The one fixture: a PD, a registered buffer, a CQ and a QP, on any device and with any provider.
 * Whatever fails here fails the scenario, except in the calls named try_*. Nothing is freed unless
 * a scenario does it, since each has a process of its own.
 */
#pragma once

#include <infiniband/efadv.h>
#include <infiniband/verbs.h>
#include <stdbool.h>

enum {
    PORT = 1,
    QKEY = 0x11111111,
    GRH_BYTES = 40,
    BUFFER_BYTES = 1 << 16,
    REMOTE_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
    FULL_ACCESS = IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS,
    MAX_LIST = 4096,
};
#define SRD IBV_QPT_DRIVER

/* Whatever is left at zero gets the default that its comment gives. */
struct options {
    const char *name;              /* "a"; it also seeds the buffer's pattern */
    bool last_device;              /* the first by name */
    struct ibv_pd *pd;             /* a new one, in a new context */
    uint8_t *buffer;               /* new pages */
    size_t size;                   /* BUFFER_BYTES */
    unsigned access;               /* FULL_ACCESS; on EFA, local writes and what `send_ops` needs */
    struct ibv_cq *cq;             /* a new one, for both queues */
    int cqe;                       /* 256 */
    bool channel;                  /* no completion channel */
    bool extended_cq;              /* a plain one */
    uint64_t wc_flags;             /* no optional fields */
    bool thread_domain;            /* no; else `pd` is a parent domain, and the CQ's too */
    enum ibv_qp_type type;         /* RC; on EFA, SRD */
    uint32_t depth;                /* 16 */
    uint32_t send_sges, recv_sges; /* 3 and 3; on EFA, 2 and 1 */
    uint32_t max_inline;
    bool signal_all;
    struct ibv_srq *srq;
    uint64_t send_ops;              /* a QP without the ibv_wr_* calls */
    struct efadv_qp_init_attr *efa; /* plain SRD */
    int more_at_rts;                /* only the attributes that the step to RTS requires */
};

struct endpoint {
    struct options options;
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_mr *mr;
    uint8_t *buffer;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_cq_ex *cq_ex;
    struct ibv_qp *qp;
    struct ibv_qp_ex *qp_ex;
    struct ibv_qp_cap granted;
    /* Of its own port. */
    struct ibv_ah_attr address;
    /* What move_to() sets. A scenario may change it first. */
    struct ibv_qp_attr attr;
    /* Where requests go. Only datagram QPs get an address handle. */
    const struct endpoint *peer;
    struct ibv_ah *ah;
    /* Room for a list of each kind, and the request that the last post of each kind refused. */
    struct ibv_send_wr *sends, *bad_send;
    struct ibv_recv_wr *receives, *bad_receive;
    struct ibv_sge *sges;
    /* Of a peer that fork_peer() made. */
    pid_t pid;
    struct endpoint *next;
};

/* Every endpoint that this process has made, oldest first, and the usual two. */
extern struct endpoint *endpoints, *a, *b;
/* If set, the name of the only device to use. */
extern const char *chosen_device;

/* A file may define this before its includes. What a call states overrides it. */
#ifndef ENDPOINT_DEFAULTS
#define ENDPOINT_DEFAULTS .name = 0
#endif
#define OPTIONS(...) ((struct options){ENDPOINT_DEFAULTS, __VA_ARGS__})

/* These take fields of struct options, as in new_endpoint(.type = IBV_QPT_UD). */
/* Everything but the CQ and QP. */
#define new_domain(...) domain_with(OPTIONS(__VA_ARGS__))
/* Everything, with the QP in RESET. */
#define new_endpoint(...) add_qp(add_cq(new_domain(__VA_ARGS__)))
/* The same, connected to itself. */
#define new_loop(...) connect_to(new_endpoint(__VA_ARGS__), NULL)
/* Sets `a` on the first device and `b` on the last, both in RESET. */
#define new_pair(...)                                                                              \
    ({                                                                                             \
        struct options both_ = OPTIONS(__VA_ARGS__);                                               \
        pair_with(both_, both_);                                                                   \
    })
/* The same, connected to each other. */
#define open_pair(...) (new_pair(__VA_ARGS__), connect_both(a, b))

struct endpoint *domain_with(struct options options);
void pair_with(struct options first, struct options second);
/* As open_pair(), with OPTIONS(...) for each. */
void open_unlike(struct options first, struct options second);
/* These make the object that `options` describes, in place of any earlier one, and return `end`. */
struct endpoint *add_cq(struct endpoint *end);
struct endpoint *add_qp(struct endpoint *end);
/* Destroys all that the endpoint has, its PD and context too. */
void close_endpoint(struct endpoint *end);

struct ibv_device *find_device(bool last);
bool is_efa(const struct ibv_context *context);
/* By LID if the port has one, and otherwise by GID. */
struct ibv_ah_attr own_address(struct ibv_context *context);
/* A parent domain over `pd`, with a thread domain of its own. */
struct ibv_pd *thread_domain(struct ibv_pd *pd);
/* What a new endpoint's buffer has at `offset`. */
uint8_t pattern(const struct endpoint *end, size_t offset);

/* For `options` that have a PD and a CQ. */
struct ibv_qp_init_attr_ex init_attr(struct options options);
struct ibv_qp *try_qp(struct ibv_qp_init_attr_ex *attr);
/* The attributes that take `qp` to RTS, connected to itself, and those that each step requires. */
struct ibv_qp_attr loop_attr(struct ibv_qp *qp);
int mask_for(const struct ibv_qp *qp, enum ibv_qp_state state);
/* From RESET to RTS, for a QP that has no endpoint. */
void make_ready(struct ibv_qp *qp);

void move_to(struct endpoint *end, enum ibv_qp_state state);
struct ibv_qp_attr query_qp(const struct endpoint *end, int mask);
/* From RESET to RTS. */
void bring_up(struct endpoint *end);
/* Sets where requests go. */
void aim(struct endpoint *end, const struct endpoint *peer);
/* Both of the above. A NULL peer means `end`, which is returned. */
struct endpoint *connect_to(struct endpoint *end, const struct endpoint *peer);
void connect_both(struct endpoint *one, struct endpoint *other);
/*
 * Forks a process that connects an endpoint of its own to `end`, and goes on in `then`. Connects
 * `end` to it, and returns a stand-in that has its pid, its QP's number and its region.
 */
struct endpoint *fork_peer(struct endpoint *end, struct options options,
                           void (*then)(struct endpoint *peer));

/* A file in the device's sysfs folder, such as "ports/1/hw_counters/rx_pkts". */
long long read_counter(const struct endpoint *end, const char *path);
