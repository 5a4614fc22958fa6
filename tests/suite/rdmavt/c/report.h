/*
 * A scenario here prints what the device does and judges nothing. All traffic is between QPs of one
 * port and, unless it says otherwise, one PD. Its output must not depend on speed, so it says how
 * many completions or events to wait for. Whatever else has arrived by its end is printed too. QP
 * numbers appear as the names of their endpoints, and the port's LID as "own".
 */
#pragma once

#define SCENARIO_DEFAULTS .devices = "hfi1 qib", .around = observe
#define ENDPOINT_DEFAULTS .pd = pd

#include "kit.h"
#include "rig/tap.h"

enum { BAD_KEY = 0x7654321 };

extern struct ibv_context *context;
extern struct ibv_pd *pd;
extern uint16_t lid;

/* Sets the three above, runs the scenario, and shows what it left. */
void observe(void (*run)(void));
struct ibv_srq *new_srq(int max_wr, int limit);

/* These post, and print only a refusal. */
void submit(struct endpoint *end, struct ibv_send_wr *list);
void issue(struct endpoint *end, uint64_t id, enum ibv_wr_opcode opcode, uint32_t length);
void receive_into(struct endpoint *end, uint64_t id, struct ibv_sge *sges, int count);
void receive(struct endpoint *end, uint64_t id, uint32_t length);
void receive_with_a_bad_key(struct endpoint *end, uint64_t id, uint32_t length);
/* Each in a call of its own, and as large as the buffer. */
void receive_many(struct endpoint *end, uint64_t first_id, int count);
struct ibv_send_wr *write_with_a_bad_key(struct endpoint *end);

void show_result(const char *what, int error);
void show_created(const char *what, const void *object);
void show_completion(const struct ibv_wc *wc);
void show_completions(struct endpoint *end, int count);
/* Those of `a`, and then those of `b`. */
void show_both(int at_a, int at_b);
/* As show_completions(), with one line for those that differ only by a rising id. */
void show_run(struct endpoint *end, int count);
void show_events(int count);
void show_state(const struct endpoint *end, enum ibv_qp_state awaited);
/* Says whether `to` has the start of `from`'s pattern at `offset`, and its own everywhere else. */
void show_copied(const struct endpoint *from, const struct endpoint *to, int offset, int length);
void show_leftovers(void);
