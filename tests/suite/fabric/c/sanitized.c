/* Traffic from threads that share a context, for a sanitizer to watch. */
#include "kit.h"

static void *exchange(void *end)
{
    for (uint64_t word = 0; word < 50; word++) {
        bounce(end, word);
        struct ibv_mr *mr = CHECK(ibv_reg_mr(a->pd, a->buffer, 64, IBV_ACCESS_LOCAL_WRITE));
        CHECK(ibv_dereg_mr(mr), ==, 0);
    }
    return NULL;
}

int main(void)
{
    pthread_t other;
    a = new_loop();
    b = new_loop(.pd = a->pd);
    CHECK(pthread_create(&other, NULL, exchange, b), ==, 0);
    exchange(a);
    CHECK(pthread_join(other, NULL), ==, 0);
    CHECK(!ibv_destroy_qp(b->qp) && !ibv_destroy_cq(b->cq) && !ibv_dereg_mr(b->mr));
    CHECK(!b->ah || !ibv_destroy_ah(b->ah));
    close_endpoint(a);
}
