/*
 * What the scenarios are written with.
 *
 * A scenario prints what the device does and judges nothing. Its output must not depend on speed,
 * so it says how many completions or events to wait for. Whatever else has arrived by its end is
 * printed too. QP numbers appear as the names of their ends, and the port's LID as "own".
 */
#ifndef SCENARIO_H
#define SCENARIO_H

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <infiniband/verbs.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof(*(array))))

enum {
    PORT = 1,
    BUFFER_BYTES = 1 << 16,
    GRH_BYTES = 40,
    QKEY = 0x11111111,
    BAD_KEY = 0x7654321,
    REMOTE_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
    FULL_ACCESS = IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS,
};

/* Defines a scenario. Each runs in a process of its own, with the device freshly opened. */
#define SCENARIO(name)                                                                             \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        add_scenario(#name, name);                                                                 \
    }                                                                                              \
    static void name(void)
void add_scenario(const char *name, void (*run)(void));

extern struct ibv_context *context;
extern struct ibv_pd *pd;
extern uint16_t lid;

/* Sets the three above. */
void open_device(struct ibv_device *device);

/* Ends the scenario if a step that is only preparation fails. */
#define MUST(step) ((step) ? (void)0 : give_up(#step))
_Noreturn void give_up(const char *step);

/* A QP with one CQ for both its queues, and a registered buffer filled with a pattern. */
struct end {
    const char *name;
    struct ibv_qp *qp;
    struct ibv_cq *cq;
    struct ibv_mr *mr;
    uint8_t *buffer;
    struct ibv_qp_attr attr; /* what connect_to() sets; a scenario may change it first */
};

/* Fields left at zero get defaults: RC, 16 requests of 3 SGEs, and a new CQ of 256. */
struct shape {
    enum ibv_qp_type type;
    int depth;
    struct ibv_cq *cq;
    struct ibv_srq *srq;
    bool signal_all;
    uint64_t send_ops; /* if set, the QP is an extended one */
    struct ibv_pd *domain;
};

/* ends.c */
struct ibv_cq *new_cq(int cqe);
struct ibv_srq *new_srq(int max_wr, int limit);
struct ibv_ah *new_ah(struct ibv_ah_attr attr);
struct ibv_qp_init_attr_ex init_attr(struct shape shape);
struct end *new_end(const char *name, struct shape shape);
void new_pair(struct end **a, struct end **b, struct shape shape);
int mask_for(enum ibv_qp_type type, enum ibv_qp_state state);
void advance(struct end *end, enum ibv_qp_state state);
void connect_to(struct end *end, const struct end *peer);
void connect_both(struct end *a, struct end *b);
void set_state(struct end *end, enum ibv_qp_state state);
struct end *end_at(int index);

/* requests.c. The posting functions print only a failure. */
struct request {
    struct ibv_send_wr wr;
    struct ibv_sge sge;
};
struct ibv_sge piece(const struct end *end, int offset, uint32_t length);
void prepare(struct request *request, uint64_t id, enum ibv_wr_opcode opcode,
             const struct end *from, const struct end *to, uint32_t length);
void prepare_list(struct request *requests, int count, enum ibv_wr_opcode opcode,
                  const struct end *from, const struct end *to);
void post(const struct end *end, struct request *first);
void issue(uint64_t id, enum ibv_wr_opcode opcode, const struct end *from, const struct end *to,
           uint32_t length);
void receive_into(const struct end *end, uint64_t id, struct ibv_sge *sges, int count);
void receive(const struct end *end, uint64_t id, uint32_t length);
void receive_many(const struct end *end, uint64_t first_id, int count);

/* report.c */
void show_result(const char *what, int error);
void show_created(const char *what, const void *object);
void show_completion(const struct ibv_wc *wc);
bool await_completion(struct ibv_cq *cq, struct ibv_wc *wc);
void show_completions(const struct end *end, int count);
void show_run(const struct end *end, int count);
void show_events(int count);
void show_state(const struct end *end, enum ibv_qp_state awaited);
void show_copied(const struct end *from, const struct end *to, int offset, int length);
void show_leftovers(void);
uint8_t pattern(const struct end *end, int offset);
bool in_time(double start);
double now(void);

/* interpose.c */
extern int commands_issued;  /* write() and ioctl() calls on the device */
extern int mappings_to_fail; /* that many of the device's next mmap() calls fail */

#endif
