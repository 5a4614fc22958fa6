/* One end of an EFA conversation, and the checks that the scenarios share. */
#ifndef ENDPOINT_H
#define ENDPOINT_H

#include <errno.h>
#include <infiniband/efadv.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define CHECK(condition) check(!!(condition), 1, #condition, __FILE__, __LINE__)
#define EQUAL(actual, expected) check(actual, expected, #actual, __FILE__, __LINE__)
/* A call that returns a pointer fails with this errno. */
#define REFUSED(call, error) EQUAL((call) ? 0 : errno, error)

enum { QKEY = 0x11111111, BUFFER_SIZE = 3 << 20, DEPTH = 64, RETRY_FOR_EVER = 7 };

/* The zero value asks for an SRD QP that sends and reads. */
struct options {
    bool datagram;
    bool has_channel;
    bool limits_rnr_retry;
    uint8_t rnr_retry;
    uint32_t max_inline;
    uint64_t more_send_ops;
    uint64_t efa_wc_flags;
    unsigned more_access;
};

struct endpoint {
    struct options options;
    struct ibv_context *context;
    struct ibv_comp_channel *channel;
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_cq_ex *cq_ex;
    struct ibv_qp *qp;
    struct ibv_qp_ex *qp_ex;
    struct ibv_mr *mr;
    uint8_t *buffer;
    union ibv_gid gid;
    /* Where requests go. */
    struct ibv_ah *ah;
    uint32_t peer_qpn;
};

struct scenario {
    const char *name;
    void (*run)(void);
};

void check(long long actual, long long expected, const char *what, const char *file, int line);
int run_scenario(int argc, char **argv, const struct scenario *scenarios, size_t count);

/* The first device, or with `last` the last; the same one if there is only one. */
struct ibv_context *open_device(bool last);
/* Everything but the QP. */
struct endpoint open_endpoint(bool last, struct options options);
/* Gives it a new QP in RESET. `efa` may be NULL. */
void create_qp(struct endpoint *self, struct efadv_qp_init_attr *efa, uint32_t efa_size);
void start_qp(struct endpoint *self);
void set_state(struct endpoint *self, enum ibv_qp_state state);
struct ibv_ah *create_ah(struct endpoint *self, union ibv_gid gid);
void aim(struct endpoint *self, const struct endpoint *peer);
/* Two started endpoints, of which only `a` has an address handle for the other. */
void open_pair(struct endpoint *a, struct endpoint *b, struct options options);

void post_receive(struct endpoint *self, uint64_t id, uint32_t offset, uint32_t length);
/* Begins a batch with one signalled request, whose operation and data the caller sets. */
struct ibv_qp_ex *begin(struct endpoint *self, uint64_t id);
void finish(struct endpoint *self);
void post_send(struct endpoint *self, uint64_t id, uint32_t length);
void post_read(struct endpoint *self, uint64_t id, uint32_t rkey, const void *from,
               uint32_t length);

struct ibv_wc next_completion(struct endpoint *self);
/* The next completion has this wr_id and device status. Evaluates to it. */
#define COMPLETES(self, id, status) completes(self, id, status, __FILE__, __LINE__)
struct ibv_wc completes(struct endpoint *self, uint64_t id, uint32_t status, const char *file,
                        int line);
/* Whether the CQ stays empty for 50 ms. */
bool stays_quiet(struct endpoint *self);
void fill(uint8_t *bytes, size_t length);

/* A file in the device's sysfs folder, such as "hw_counters/mmap_err". */
long long read_counter(struct ibv_context *context, const char *path);
/* Its value once that is `expected`, or after ten seconds. */
long long await_counter(struct ibv_context *context, const char *path, long long expected);

#endif
