/* What becomes of requests when the program does things to memory that it has registered. */
#define ENDPOINT_DEFAULTS                                                                          \
    .send_ops = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ, .access = ACCESS
#define SCENARIO_DEFAULTS .devices = "efa hfi1", .providers = "ferrule", .kernel = "none"
#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ)
#include "kit.h"

#include <malloc.h>
#include <sys/shm.h>
#include <sys/syscall.h>

enum { SIZE = 1 << 16, READ_WRITE = PROT_READ | PROT_WRITE, PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS };

static struct ibv_mr *region;

static void *registered(void *address)
{
    a = a ?: new_loop();
    region = CHECK(ibv_reg_mr(a->pd, address, SIZE, ACCESS));
    return address;
}

/* Reads eight bytes of the endpoint's buffer into the region, on a new QP. Returns the status. */
static enum ibv_wc_status read_into(uint8_t *address)
{
    struct endpoint *end = new_loop(.pd = a->pd);
    struct ibv_send_wr *wr = request(end, 1, IBV_WR_RDMA_READ, 8);

    *wr->sg_list = (struct ibv_sge){(uintptr_t)address, 8, region->lkey};
    post(end, wr);
    return next_completion(end).status;
}

static void is_explained(const char *words)
{
    char command[128];

    snprintf(command, sizeof(command), "\"$FERRULE\" explain recent | grep '%s'", words);
    CHECK(system(command), ==, 0);
}

/* The old key reaches nothing at `address`, where there is new memory, and a new key does. */
static void is_stale(uint8_t *address)
{
    *address = 0;
    CHECK(read_into(address), ==, IBV_WC_LOC_PROT_ERR);
    CHECK(*address, ==, 0);
    is_explained("registration is stale");
    CHECK(read_into(registered(address)), ==, IBV_WC_SUCCESS);
    CHECK(*address, ==, pattern(a, 0));
}

static uint8_t *map_at(void *address, int flags)
{
    CHECK(mmap(address, SIZE, READ_WRITE, flags, -1, 0) == address);
    return address;
}

SCENARIO(a_key_never_reaches_a_new_mapping)
{
    uint8_t *memory = registered(pages(2 * SIZE));

    CHECK(munmap(memory, SIZE), ==, 0);
    is_stale(map_at(memory, PRIVATE));
    CHECK(syscall(SYS_munmap, memory, SIZE), ==, 0);
    is_stale(map_at(memory, PRIVATE));
    is_stale(map_at(memory, PRIVATE | MAP_FIXED));
    CHECK(madvise(memory, SIZE, MADV_DONTNEED), ==, 0);
    is_stale(memory);
    CHECK(mremap(memory, SIZE, 2 * SIZE, MREMAP_MAYMOVE) != MAP_FAILED);
    is_stale(map_at(memory, PRIVATE));

    const int segment = shmget(IPC_PRIVATE, SIZE, 0600);
    memory = shmat(segment, NULL, 0);
    CHECK(shmctl(segment, IPC_RMID, NULL), ==, 0);
    CHECK(shmdt(registered(memory)), ==, 0);
    is_stale(map_at(memory, PRIVATE));
}

SCENARIO(a_key_never_reaches_what_free_has_given_back)
{
    a = new_loop();
    /* First a mapping of its own, and then the top of the heap. */
    for (int mappings = 64; mappings >= 0; mappings -= 64) {
        CHECK(mallopt(M_MMAP_MAX, mappings));
        /* The hole keeps the region's own struct from landing above the block. */
        uint8_t *volatile hole = malloc(SIZE), *volatile block = CHECK(malloc(64 * SIZE));
        free(hole);
        registered(block + 32 * SIZE);
        free(block);
        block = CHECK(malloc(64 * SIZE));
        CHECK((uintptr_t)region->addr - (uintptr_t)block < 63 * SIZE);
        is_stale(region->addr);
    }
}

SCENARIO(a_key_outlasts_whatever_leaves_its_pages_in_place)
{
    uint8_t *memory = registered(pages(2 * SIZE));

    CHECK(munmap(memory + SIZE, SIZE), ==, 0);
    CHECK(munmap(memory + 1, SIZE), ==, -1);
    CHECK(mremap(memory, SIZE, 2 * SIZE, MREMAP_MAYMOVE) == memory);
    CHECK(mprotect(memory, SIZE, PROT_NONE), ==, 0);
    CHECK(read_into(memory), ==, IBV_WC_SUCCESS);
    CHECK(mprotect(memory, SIZE, PROT_READ), ==, 0);
    CHECK(*memory, ==, pattern(a, 0));

    registered(map_at(memory, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED));
    CHECK(madvise(memory, SIZE, MADV_DONTNEED), ==, 0);
    CHECK(read_into(memory), ==, IBV_WC_SUCCESS);
}

SCENARIO(an_on_demand_key_follows_the_address_space, .options = "--set odp=on")
{
    uint8_t *memory = pages(SIZE);

    a = new_loop();
    region = CHECK(ibv_reg_mr(a->pd, memory, SIZE, ACCESS | IBV_ACCESS_ON_DEMAND));
    CHECK(read_into(map_at(memory, PRIVATE | MAP_FIXED)), ==, IBV_WC_SUCCESS);
    CHECK(*memory, ==, pattern(a, 0));
}

static void *outlive_main(void *main_thread)
{
    CHECK(pthread_join((pthread_t)main_thread, NULL), ==, 0);
    bounce(a, 1);
    bounce(new_loop(), 2);
    exit(0);
}

SCENARIO(traffic_goes_on_after_the_main_thread_has_left)
{
    a = new_loop();
    CHECK(pthread_create(&(pthread_t){0}, NULL, outlive_main, (void *)pthread_self()), ==, 0);
    pthread_exit(NULL);
}

/* Its child keeps its context open, and so the daemon can't have noticed the exit. */
static void leave_an_heir(struct endpoint *peer)
{
    post_receive(peer, 1, 64);
    const pid_t test = getppid();
    if (!fork())
        CHECK(EVENTUALLY(kill(test, 0)));
}

SCENARIO(a_send_to_an_owner_that_has_exited_fails)
{
    a = new_endpoint();
    a->attr.timeout = a->attr.retry_cnt = 1;
    CHECK(status_of(fork_peer(a, OPTIONS(), leave_an_heir)->pid), ==, 0);
    post_send(a, 1, IBV_WR_SEND, 8);
    CHECK(next_completion(a).status, !=, IBV_WC_SUCCESS);
    is_explained("owner has exited");
}

static void *watch_word(void *word)
{
    for (;;) {
        const uint64_t seen = *(volatile uint64_t *)word;
        if (seen && ~seen)
            FAIL("saw the torn word %#" PRIx64, seen);
    }
}

SCENARIO(an_aligned_word_is_never_seen_torn, .devices = "hfi1")
{
    a = new_loop(.send_ops = 0, .access = FULL_ACCESS);
    uint64_t *words = (uint64_t *)a->buffer;

    words[0] = words[1] = 0;

    CHECK(pthread_create(&(pthread_t){0}, NULL, watch_word, words), ==, 0);
    for (int round = 0; round < 2000; round++) {
        /* From 0 to all ones by an atomic, and back by a write. */
        struct ibv_send_wr *wr = request(a, 1, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
        *wr->sg_list = piece(a, 24, 8);
        wr->wr.atomic.compare_add = ~0ull;
        post(a, wr);
        COMPLETES(a, 1, IBV_WC_SUCCESS);
        wr = request(a, 2, IBV_WR_RDMA_WRITE, 8);
        *wr->sg_list = piece(a, 8, 8);
        post(a, wr);
        COMPLETES(a, 2, IBV_WC_SUCCESS);
    }
}

SCENARIO(rdma_of_no_bytes_needs_a_buffer_and_both_keys, .devices = "efa", .providers = "system")
{
    enum { NOTHING, BUFFER, LKEY, RKEY };
    const unsigned statuses[] = {[NOTHING] = 0, [BUFFER] = 2, [LKEY] = 5, [RKEY] = 7};

    for (unsigned wrong = 0; wrong < LENGTH(statuses); wrong++) {
        a = new_loop();
        struct ibv_send_wr *wr = request(a, 1, IBV_WR_RDMA_READ, 0);
        wr->num_sge -= wrong == BUFFER;
        wr->sg_list->lkey += wrong == LKEY;
        wr->wr.rdma.rkey += wrong == RKEY;
        post(a, wr);
        CHECK(next_completion(a).vendor_err, ==, statuses[wrong]);
    }
}
