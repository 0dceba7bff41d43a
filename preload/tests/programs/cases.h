/* What the C programs share. Each is a list of cases, and runs those that its arguments name.
 *
 * A program counts its own shared-pointer calls on each file and prints that on closing, for the
 * test to compare with the drop-in's count.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define NEW (MPI_MODE_CREATE | MPI_MODE_RDWR)

static int rank, ranks;

#define EQUAL(got, expected) equal(got, expected, #got, __func__, __LINE__)
#define CHECK(condition) EQUAL(!!(condition), 1)
#define OK(call) EQUAL(class_of(call), MPI_SUCCESS)

static inline void equal(long long got, long long expected, const char *what, const char *where,
                         int line) {
    if (got == expected) return;
    fprintf(stderr, "FAILED on rank %d, %s:%d: %s is %lld, not %lld\n", rank, where, line, what, got,
            expected);
    _exit(1);
}

static inline int class_of(int code) {
    MPI_Error_class(code, &code);
    return code;
}

typedef struct {
    MPI_File handle;
    MPI_Comm comm;
    int rank;
    const char *name;
    atomic_int calls;
} File;

/* What the files' error handler has seen since `take_errors`. */
static _Thread_local int errors, last_class;

static inline void note_error(MPI_File *file, int *code, ...) {
    (void)file;
    errors++;
    last_class = class_of(*code);
}

static inline int take_errors(void) {
    int seen = errors;
    errors = 0;
    return seen;
}

/* A shared-pointer call that gives this class, and calls the handler once if it is an error. */
#define GIVES(class, call, file, ...)                                         \
    do {                                                                      \
        (file).calls++;                                                       \
        EQUAL(class_of(MPI_File_##call((file).handle, __VA_ARGS__)), class);  \
        EQUAL(take_errors(), (class) != MPI_SUCCESS);                         \
        if ((class) != MPI_SUCCESS) EQUAL(last_class, class);                 \
    } while (0)
#define DO(call, file, ...) GIVES(MPI_SUCCESS, call, file, __VA_ARGS__)

/* Collective. */
#define POINTER_IS(file, expected)               \
    do {                                         \
        MPI_Offset pointer;                      \
        MPI_Barrier((file).comm);                \
        DO(get_position_shared, file, &pointer); \
        EQUAL(pointer, expected);                \
        MPI_Barrier((file).comm);                \
    } while (0)

static MPI_Errhandler noting_errors;

static inline File open_file(MPI_Comm comm, const char *name, int mode) {
    File file = {.comm = comm, .name = name};
    MPI_Comm_rank(comm, &file.rank);
    OK(MPI_File_open(comm, name, mode, MPI_INFO_NULL, &file.handle));
    OK(MPI_File_set_errhandler(file.handle, noting_errors));
    return file;
}

static inline void close_file(File *file) {
    OK(MPI_File_close(&file->handle));
    CHECK(file->handle == MPI_FILE_NULL);
    fprintf(stderr, "made %d %d %s\n", file->calls, file->rank, file->name);
}

/* Collective. Opens a file that holds the bytes 0, 1, 2 and so on. */
static inline File open_filled(MPI_Comm comm, const char *name, int mode, int size) {
    int place;
    MPI_Comm_rank(comm, &place);
    if (place == 0) {
        FILE *stream = fopen(name, "w");
        for (int byte = 0; byte < size; byte++) fputc(byte, stream);
        EQUAL(fclose(stream), 0);
    }
    MPI_Barrier(comm);
    return open_file(comm, name, mode);
}

static inline void set_view(File *file, MPI_Offset start, MPI_Datatype etype, MPI_Datatype tile) {
    OK(MPI_File_set_view(file->handle, start, etype, tile, "native", MPI_INFO_NULL));
}

/* `count` items, and then a hole up to `extent` bytes. */
static inline MPI_Datatype padded(int count, MPI_Datatype item, MPI_Aint extent) {
    MPI_Datatype block, type;
    MPI_Type_contiguous(count, item, &block);
    MPI_Type_create_resized(block, 0, extent, &type);
    MPI_Type_free(&block);
    MPI_Type_commit(&type);
    return type;
}

static inline MPI_Count elements(MPI_Status *status, MPI_Datatype type) {
    MPI_Count count;
    OK(MPI_Get_elements_x(status, type, &count));
    return count;
}

static inline off_t size_of(const char *name) {
    struct stat facts;
    EQUAL(stat(name, &facts), 0);
    return facts.st_size;
}

/* Ten of this rank's letter: a, b and so on. */
static char letters[10];

typedef struct {
    const char *name;
    void (*run)(void);
} Case;
#define CASE(name) {#name, name}

/* Follows MPI_Init. */
static inline int run_cases(const Case *cases, int count, char **names) {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_File_create_errhandler(note_error, &noting_errors);
    memset(letters, 'a' + rank, sizeof letters);
    for (; *names; names++) {
        int found = 0;
        while (found < count && strcmp(cases[found].name, *names)) found++;
        CHECK(found < count);
        cases[found].run();
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Errhandler_free(&noting_errors);
    /* Over TCP, MPICH 4.0 can hang in MPI_Finalize while a peer is still polling. */
    if (getenv("FINALIZE_MAY_HANG")) {
        fputs("only MPI_Finalize is left\n", stderr);
        usleep(200000);
        alarm(3);
    }
    return MPI_Finalize();
}

#define MAIN(...)                                         \
    int main(int argc, char **argv) {                     \
        const Case cases[] = {__VA_ARGS__};               \
        MPI_Init(&argc, &argv);                           \
        return run_cases(cases, LENGTH(cases), argv + 1); \
    }
