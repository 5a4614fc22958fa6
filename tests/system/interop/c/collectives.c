/*
 * An MPI program that checks every word it receives: point-to-point around a ring, from one word
 * to 4 MiB, and all-reduce over the same sizes. Given an argument, it also forks halfway.
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_WORDS (4 * 1024 * 1024 / sizeof(uint32_t))

static uint32_t sent[MAX_WORDS], received[MAX_WORDS];
static int rank, ranks;

/* Differs by sender, size and position, so that stale or misplaced data shows. */
static uint32_t word(int sender, int count, int index)
{
    return (uint32_t)index * 2654435761u + (uint32_t)count * 40503u + (uint32_t)sender;
}

static void expect(const char *what, int count, int index, uint32_t right)
{
    if (received[index] == right)
        return;
    fprintf(stderr, "rank %d: %s of %d words: word %d is %#x, not %#x\n", rank, what, count, index,
            received[index], right);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static void pass_around(int count)
{
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    MPI_Sendrecv(sent, count, MPI_UINT32_T, next, 0, received, count, MPI_UINT32_T, previous, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int index = 0; index < count; index++)
        expect("a message", count, index, word(previous, count, index));
}

static void reduce(int count)
{
    MPI_Allreduce(sent, received, count, MPI_UINT32_T, MPI_SUM, MPI_COMM_WORLD);
    for (int index = 0; index < count; index++) {
        uint32_t sum = 0;
        for (int sender = 0; sender < ranks; sender++)
            sum += word(sender, count, index);
        expect("an all-reduce", count, index, sum);
    }
}

static void fork_child(void)
{
    const pid_t child = fork();
    if (!child)
        _exit(0);
    if (child < 0 || waitpid(child, NULL, 0) != child)
        MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int count = 1; count <= (int)MAX_WORDS; count *= 4) {
        for (int index = 0; index < count; index++)
            sent[index] = word(rank, count, index);
        pass_around(count);
        if (argc > 1 && count == 1 << 16)
            fork_child();
        reduce(count);
    }
    MPI_Finalize();
    printf("rank %d of %d: all data correct\n", rank, ranks);
    return 0;
}
