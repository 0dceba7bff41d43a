/* Threads, on 2 ranks. With PLAIN_INIT set, the program calls MPI_Init and takes its own turns. */
#include "cases.h"

#include <pthread.h>

static int takes_turns;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static File log_file;
static MPI_Comm comms[2];

static void on_threads(int count, void *(*body)(void *)) {
    pthread_t threads[count];
    for (intptr_t i = 0; i < count; i++) EQUAL(pthread_create(&threads[i], NULL, body, (void *)i), 0);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

static void *write_records(void *thread) {
    for (int i = 0; i < 1000; i++) {
        char record[32];
        int length = sprintf(record, "%d %d %d\n", rank, (int)(intptr_t)thread, i);
        if (takes_turns) pthread_mutex_lock(&turn);
        DO(write_shared, log_file, record, length, MPI_CHAR, MPI_STATUS_IGNORE);
        if (takes_turns) pthread_mutex_unlock(&turn);
    }
    return NULL;
}

static void records(void) {
    log_file = open_file(MPI_COMM_WORLD, "records", NEW);
    on_threads(4, write_records);
    close_file(&log_file);
}

/* MPICH's own opening and closing hold one lock per process while they wait for other ranks. */
#ifdef MPICH
enum { THREADS_OPEN = 0 };
#else
enum { THREADS_OPEN = 1 };
#endif

static File pair[2];

static void open_one(int which) {
    pair[which] = open_file(comms[which], which ? "second" : "first", NEW);
}

static void *start_late_or_early(void *argument) {
    int thread = (intptr_t)argument;
    if (thread == rank) usleep(50000);
    if (THREADS_OPEN) open_one(thread);
    DO(write_ordered, pair[thread], letters, 1 + thread, MPI_BYTE, MPI_STATUS_IGNORE);
    if (THREADS_OPEN) close_file(&pair[thread]);
    return NULL;
}

static void opposite_orders(void) {
    for (int i = 0; i < 2; i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
        if (!THREADS_OPEN) open_one(i);
    }
    on_threads(2, start_late_or_early);
    for (int i = 0; i < 2; i++) {
        if (!THREADS_OPEN) close_file(&pair[i]);
        MPI_Comm_free(&comms[i]);
    }
}

static void *open_on_self(void *thread) {
    char name[32];
    sprintf(name, "self-%d-%d", rank, (int)(intptr_t)thread);
    for (int i = 0; i < 5; i++) {
        File file = open_file(MPI_COMM_SELF, name, NEW | MPI_MODE_APPEND);
        DO(write_shared, file, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE);
        close_file(&file);
    }
    return NULL;
}

static void on_self(void) { on_threads(3, open_on_self); }

int main(int argc, char **argv) {
    const Case cases[] = {CASE(records), CASE(opposite_orders), CASE(on_self)};
    int level;
    takes_turns = getenv("PLAIN_INIT") != NULL;
    if (takes_turns) {
        MPI_Init(&argc, &argv);
    } else {
        MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
        EQUAL(level, MPI_THREAD_MULTIPLE);
    }
    return run_cases(cases, LENGTH(cases), argv + 1);
}
