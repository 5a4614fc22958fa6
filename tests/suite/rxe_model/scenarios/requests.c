/* A read's or an atomic's own buffer is first needed when the answer comes, as on the real driver.
 */
#define SCENARIO_DEFAULTS .devices = "rxe"
#include "kit.h"

SCENARIO(an_atomic_with_a_bad_lkey_has_changed_its_target)
{
    open_pair();
    uint64_t *word = (uint64_t *)b->buffer, before = *word;
    struct ibv_send_wr *wr = request(a, 1, IBV_WR_ATOMIC_FETCH_AND_ADD, sizeof(*word));
    wr->wr.atomic.compare_add = 5;
    wr->sg_list->lkey = ~wr->sg_list->lkey;
    post(a, wr);
    COMPLETES(a, 1, IBV_WC_LOC_PROT_ERR);
    CHECK(*word, ==, before + 5);
}

SCENARIO(a_read_with_two_bad_keys_reports_the_peers)
{
    open_pair();
    struct ibv_send_wr *wr = request(a, 1, IBV_WR_RDMA_READ, 8);
    wr->sg_list->lkey = ~wr->sg_list->lkey;
    wr->wr.rdma.rkey = ~wr->wr.rdma.rkey;
    post(a, wr);
    COMPLETES(a, 1, IBV_WC_REM_ACCESS_ERR);
}
