/* Times the shared-pointer calls of whatever MPI it runs on, from open to close.
 *
 *   shared_pointer FILE CALLS          each rank makes CALLS calls of each kind
 *   shared_pointer FILE CALLS STORED   only write_shared and a sync, checked in the server's copy
 *
 * Prints each call's name and its rate, in thousands of calls a second by all ranks together. It checks
 * every record afterwards, off the clock. A server's copy that is too short is marked "wrong". */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { WORDS = 8, MOST_CALLS = 10000000 };

/* Call i of rank r writes record number i * ranks + r. */
typedef struct {
    uint64_t words[WORDS];
} Record;

typedef enum { WRITE_SHARED, READ_SHARED, WRITE_ORDERED } Call;
static const char *const NAMES[] = {"write_shared", "read_shared", "write_ordered"};

static int rank, ranks;
static long calls, total;
static const char *path, *stored;

static void require(int holds, const char *complaint) {
    if (!holds) {
        fprintf(stderr, "shared_pointer: %s\n", complaint);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static void *allocate(long count, size_t size) {
    void *memory = calloc(count, size);
    require(memory != NULL, "out of memory");
    return memory;
}

static Record record(uint64_t number) {
    Record made;
    for (int word = 0; word < WORDS; word++) made.words[word] = number * WORDS + word;
    return made;
}

static long number_of(const Record *found) {
    uint64_t number = found->words[0] / WORDS;
    Record whole = record(number);
    require(number < (uint64_t)total && !memcmp(found, &whole, sizeof whole), "a record is torn");
    return number;
}

static int has_lost_records(void) {
    struct stat facts;
    return stored && !stat(stored, &facts) && facts.st_size < total * (long)sizeof(Record);
}

static void measure(Call call, Record *records) {
    int mode = call == READ_SHARED ? MPI_MODE_RDONLY
                                   : MPI_MODE_WRONLY | MPI_MODE_CREATE | MPI_MODE_EXCL;
    MPI_File file;
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    MPI_File_open(MPI_COMM_WORLD, path, mode, MPI_INFO_NULL, &file);
    for (Record *next = records; next < records + calls; next++) {
        if (call == WRITE_SHARED)
            MPI_File_write_shared(file, next, sizeof *next, MPI_BYTE, MPI_STATUS_IGNORE);
        else if (call == READ_SHARED)
            MPI_File_read_shared(file, next, sizeof *next, MPI_BYTE, MPI_STATUS_IGNORE);
        else
            MPI_File_write_ordered(file, next, sizeof *next, MPI_BYTE, MPI_STATUS_IGNORE);
    }
    if (stored) MPI_File_sync(file);
    MPI_File_close(&file);
    MPI_Barrier(MPI_COMM_WORLD);
    double rate = total / (MPI_Wtime() - start) / 1000;
    if (rank == 0) printf("%s %g%s\n", NAMES[call], rate, has_lost_records() ? " wrong" : "");
}

/* The file has every record once, and each rank's in the order of its calls. */
static void check_file(int in_rank_order) {
    if (rank != 0 || has_lost_records()) return;
    FILE *file = fopen(stored ? stored : path, "rb");
    require(file != NULL, "the file cannot be opened");
    long *seen = allocate(ranks, sizeof *seen);
    for (long place = 0; place < total; place++) {
        Record found;
        require(fread(&found, sizeof found, 1, file) == 1, "the file is too short");
        long number = number_of(&found);
        require(number / ranks == seen[number % ranks]++, "a record is lost or repeated");
        require(!in_rank_order || number == place, "a record is out of rank order");
    }
    require(fgetc(file) == EOF, "the file is too long");
    free(seen);
    fclose(file);
}

/* Between them, the ranks have read every record once. */
static void check_reads(const Record *records) {
    int *times = allocate(total, sizeof *times);
    for (long call = 0; call < calls; call++) times[number_of(&records[call])]++;
    MPI_Allreduce(MPI_IN_PLACE, times, total, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (long number = 0; number < total; number++)
        require(times[number] == 1, "a record was not read exactly once");
    free(times);
}

static void remove_file(void) {
    if (rank == 0) MPI_File_delete(path, MPI_INFO_NULL);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    require(argc == 3 || argc == 4, "usage: shared_pointer FILE CALLS [STORED]");
    char *rest;
    path = argv[1], stored = argv[3];
    calls = strtol(argv[2], &rest, 10);
    require(!*rest && calls > 0 && calls <= MOST_CALLS / ranks,
            "CALLS must be a positive number, and at most 10000000 for all ranks together");
    total = calls * ranks;

    Record *written = allocate(calls, sizeof *written), *read = allocate(calls, sizeof *read);
    for (long call = 0; call < calls; call++) written[call] = record(call * ranks + rank);
    /* This also takes the page faults off the clock. */
    memset(read, 0xff, calls * sizeof *read);

    /* A library loads its I/O modules at the first opening. */
    MPI_File file;
    char first[4096];
    snprintf(first, sizeof first, "%s-first", path);
    MPI_File_open(MPI_COMM_WORLD, first, MPI_MODE_WRONLY | MPI_MODE_CREATE | MPI_MODE_DELETE_ON_CLOSE,
                  MPI_INFO_NULL, &file);
    MPI_File_close(&file);

    measure(WRITE_SHARED, written);
    check_file(0);
    if (!stored) {
        measure(READ_SHARED, read);
        check_reads(read);
        remove_file();
        measure(WRITE_ORDERED, written);
        check_file(1);
    }
    remove_file();

    free(written);
    free(read);
    MPI_Finalize();
    return 0;
}
