/* The peer of benches/src/bin/windows.rs: the same one-sided calls, from C.
 *
 *   windows CALLS single|multiple     on 2 ranks, at that thread level
 *
 * Prints each case's nanoseconds a call, a checksum of what it moved, and its name. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TARGET = 0, ORIGIN = 1, LEN = 512, BATCHES = 21, BURST = 64 };
#define WORD MPI_UINT64_T

static int rank;
static long calls;
static MPI_Win window;
static uint64_t *own, sum;
static _Alignas(64) uint64_t data[LEN];
static double times[BATCHES];

/* Makes the kind of window that the crate makes. */
static void begin(void) {
    MPI_Comm node;
    int on_node, is_shared = 0;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &on_node);
    MPI_Comm_free(&node);
#if OMPI_MAJOR_VERSION == 4
    is_shared = on_node == 2;
#endif
    (is_shared ? MPI_Win_allocate_shared : MPI_Win_allocate)(
        sizeof data, sizeof *data, MPI_INFO_NULL, MPI_COMM_WORLD, &own, &window);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
    for (int at = 0; at < LEN; at++) own[at] = at;
    MPI_Win_unlock(rank, window);
    sum = 0;
    MPI_Barrier(MPI_COMM_WORLD);
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void end(const char *name) {
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
    for (int at = 0; at < LEN; at++) sum += own[at] * (at + 1);
    MPI_Win_unlock(rank, window);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, WORD, MPI_SUM, MPI_COMM_WORLD);
    MPI_Win_free(&window);
    qsort(times, BATCHES, sizeof *times, ascending);
    if (rank == ORIGIN)
        printf("%.2f %llu %s\n", times[BATCHES / 2] * 1e9 / calls, (unsigned long long)sum, name);
}

#define TIME(call)                                          \
    for (int batch = 0; batch < BATCHES; batch++) {         \
        double start = MPI_Wtime();                         \
        for (long number = 0; number < calls; number++) {   \
            int at = number % LEN;                          \
            uint64_t got = 0;                               \
            (void)at;                                       \
            call;                                           \
            sum += got;                                     \
        }                                                   \
        times[batch] = MPI_Wtime() - start;                 \
    }

#define ON_BOTH(name, call) do { begin(); TIME(call); end(name); } while (0)
#define ON_ORIGIN(name, call) do { begin(); if (rank == ORIGIN) TIME(call); end(name); } while (0)
#define IN_LOCK_ALL(name, call)                             \
    do {                                                    \
        begin();                                            \
        if (rank == ORIGIN) {                               \
            MPI_Win_lock_all(MPI_MODE_NOCHECK, window);     \
            TIME(call);                                     \
            MPI_Win_unlock_all(window);                     \
        }                                                   \
        end(name);                                          \
    } while (0)

#define PUT(to, at, len) MPI_Put(data + (at), len, WORD, to, at, len, WORD, window)
#define GET MPI_Get(&got, 1, WORD, TARGET, at, 1, WORD, window)
#define FLUSH MPI_Win_flush(TARGET, window)

int main(int argc, char **argv) {
    int level, size;
    if (argc != 3 || (calls = atol(argv[1])) < 1) return 2;
    int wanted = strcmp(argv[2], "multiple") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE;
    MPI_Init_thread(NULL, NULL, wanted, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size != 2 || level != wanted) MPI_Abort(MPI_COMM_WORLD, 2);
    for (int at = 0; at < LEN; at++) data[at] = 3 * at + 1;

    int other = 1 - rank;
    MPI_Request request;
    MPI_Datatype column;
    MPI_Group world, neighbour;
    MPI_Type_vector(BURST, 1, LEN / BURST, WORD, &column);
    MPI_Type_commit(&column);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &other, &neighbour);

    IN_LOCK_ALL("Put, flush", PUT(TARGET, at, 1); FLUSH);
    IN_LOCK_ALL("Get, flush", GET; FLUSH);
    IN_LOCK_ALL("Put of 4 KiB, flush", PUT(TARGET, 0, LEN); FLUSH);
    IN_LOCK_ALL("64 puts, flush", for (int it = 0; it < BURST; it++) PUT(TARGET, it, 1); FLUSH);
    IN_LOCK_ALL("Strided put of 64, flush",
                MPI_Put(data, 1, column, TARGET, 0, 1, column, window); FLUSH);
    IN_LOCK_ALL("Accumulate, flush",
                MPI_Accumulate(data + at, 1, WORD, TARGET, at, 1, WORD, MPI_SUM, window); FLUSH);
    IN_LOCK_ALL("Get-accumulate, local flush",
                MPI_Get_accumulate(data + at, 1, WORD, &got, 1, WORD, TARGET, at, 1, WORD, MPI_SUM,
                                   window);
                MPI_Win_flush_local(TARGET, window));
    IN_LOCK_ALL("Fetch-and-op, flush",
                MPI_Fetch_and_op(data + at, &got, WORD, TARGET, at, MPI_SUM, window); FLUSH);
    IN_LOCK_ALL("Compare-and-swap, flush", uint64_t expected = at;
                MPI_Compare_and_swap(data + at, &expected, &got, WORD, TARGET, at, window); FLUSH);
    IN_LOCK_ALL("Request-based get, wait",
                MPI_Rget(&got, 1, WORD, TARGET, at, 1, WORD, window, &request);
                MPI_Wait(&request, MPI_STATUS_IGNORE));
    ON_ORIGIN("Exclusive lock, put, unlock", MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, window);
              PUT(TARGET, at, 1); MPI_Win_unlock(TARGET, window));
    ON_ORIGIN("Shared lock, get, unlock", MPI_Win_lock(MPI_LOCK_SHARED, TARGET, 0, window);
              GET; MPI_Win_unlock(TARGET, window));
    /* Only a finished transfer shows that the first lock is held. */
    ON_ORIGIN("Two locks in order, two puts", MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, window);
              GET; FLUSH; got = 0; MPI_Win_lock(MPI_LOCK_EXCLUSIVE, ORIGIN, 0, window);
              PUT(TARGET, at, 1); PUT(ORIGIN, at, 1);
              MPI_Win_unlock(ORIGIN, window); MPI_Win_unlock(TARGET, window));
    ON_BOTH("Fence, put, fence", MPI_Win_fence(MPI_MODE_NOPRECEDE, window); PUT(other, at, 1);
            MPI_Win_fence(MPI_MODE_NOSUCCEED, window));
    ON_BOTH("Post, start, put, complete, wait", MPI_Win_post(neighbour, 0, window);
            MPI_Win_start(neighbour, 0, window); PUT(other, at, 1);
            MPI_Win_complete(window); MPI_Win_wait(window));

    MPI_Group_free(&neighbour);
    MPI_Group_free(&world);
    MPI_Type_free(&column);
    MPI_Finalize();
}
