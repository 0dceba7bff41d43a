/* What the stock libraries or simple stand-ins get wrong, on 2 ranks. */
#include "cases.h"

#include <dlfcn.h>

static File open_ints(const char *name, int mode, int count) {
    if (rank == 0) {
        FILE *stream = fopen(name, "w");
        for (int value = 0; value < count; value++) fwrite(&value, sizeof value, 1, stream);
        EQUAL(fclose(stream), 0);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return open_file(MPI_COMM_WORLD, name, mode);
}

/* Takes the type. Rank 0 reads `asked` ints at the shared pointer, and gets the `count` expected. */
static void view_shows(File *file, MPI_Datatype tile, int asked, const int *expected, int count) {
    MPI_Type_commit(&tile);
    set_view(file, 0, MPI_INT, tile);
    MPI_Type_free(&tile);
    int got[16];
    MPI_Status status;
    DO(read_ordered, *file, got, rank ? 0 : asked, MPI_INT, &status);
    EQUAL(elements(&status, MPI_INT), rank ? 0 : count);
    for (int i = 0; i < (rank ? 0 : count); i++) EQUAL(got[i], expected[i]);
}

static void overlapping_view(void) {
    File file = open_ints("overlap", MPI_MODE_RDONLY, 4);
    MPI_Datatype tile;
    MPI_Type_create_indexed_block(3, 1, (int[]){0, 0, 2}, MPI_INT, &tile);
    view_shows(&file, tile, 6, (int[]){0, 0, 2, 3, 3}, 5);
    int got[2];
    DO(read_at_all, file, 2 * rank, got, 2, MPI_INT, MPI_STATUS_IGNORE);
    CHECK(got[0] == 2 * rank && got[1] == 3 * rank);
    DO(seek_shared, file, 0, MPI_SEEK_END);
    POINTER_IS(file, 5);
    view_shows(&file, padded(1, MPI_INT, 8), 3, (int[]){0, 2}, 2);
    close_file(&file);
}

static void lower_bound(void) {
    File file = open_ints("bound", MPI_MODE_RDONLY, 8);
    MPI_Datatype tile;
    MPI_Type_create_resized(MPI_INT, 4, 8, &tile);
    view_shows(&file, tile, 3, (int[]){0, 2, 4}, 3);
    close_file(&file);
}

static void indexed_subarrays(void) {
    File file = open_ints("nested", MPI_MODE_RDONLY, 40);
    MPI_Datatype box, tile;
    MPI_Type_create_subarray(2, (int[]){2, 4}, (int[]){2, 2}, (int[]){0, 1}, MPI_ORDER_C, MPI_INT, &box);
    MPI_Type_indexed(2, (int[]){1, 2}, (int[]){0, 2}, box, &tile);
    MPI_Type_free(&box);
    view_shows(&file, tile, 14, (int[]){1, 2, 5, 6, 17, 18, 21, 22, 25, 26, 29, 30, 33, 34}, 14);
    close_file(&file);
}

/* Only its first tile goes forward. */
static void short_extent(void) {
    File file = open_ints("columns", MPI_MODE_RDONLY, 12);
    MPI_Datatype column, tile;
    MPI_Type_vector(3, 1, 4, MPI_INT, &column);
    MPI_Type_create_resized(column, 0, sizeof(int), &tile);
    MPI_Type_free(&column);
    view_shows(&file, tile, 16, (int[]){0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11, 4, 8}, 14);
    close_file(&file);
}

static void write_alone(const char *name) {
    MPI_File file;
    OK(MPI_File_open(MPI_COMM_SELF, name, NEW, MPI_INFO_NULL, &file));
    OK(MPI_File_write_shared(file, letters, 2, MPI_BYTE, MPI_STATUS_IGNORE));
    OK(MPI_File_close(&file));
}

static int open_in_copy(MPI_Comm comm, int key, void *state, void *in, void *out, int *keep) {
    (void)comm, (void)key, (void)state, (void)in, (void)out;
    write_alone(rank ? "copied1" : "copied0");
    return *keep = 0;
}

static void copy_callback(void) {
    int key;
    MPI_Comm comms[2], copy;
    MPI_Comm_create_keyval(open_in_copy, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    for (int alone = 0; alone < 2; alone++) {
        MPI_Comm_split(MPI_COMM_WORLD, alone * rank, 0, &comms[alone]);
        MPI_Comm_set_attr(comms[alone], key, NULL);
        File file = open_file(comms[alone], alone && rank ? "outer1" : "outer", NEW);
        DO(write_ordered, file, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE);
        close_file(&file);
        MPI_Comm_dup(comms[alone], &copy);
        MPI_Comm_free(&copy);
        MPI_Comm_free(&comms[alone]);
    }
}

static int open_in_finalize(MPI_Comm comm, int key, void *value, void *state) {
    (void)comm, (void)key, (void)value, (void)state;
    write_alone(rank ? "late1" : "late0");
    return MPI_SUCCESS;
}

static void delete_callback(void) {
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, open_in_finalize, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
}

/* As a program that was built for MPICH 3 would find the call on MPICH 4. */
static void large_form_appends(void) {
    int (*write_large)(MPI_File, const void *, MPI_Count, MPI_Datatype, MPI_Status *);
    *(void **)&write_large = dlsym(RTLD_DEFAULT, "MPI_File_write_shared_c");
    File file = open_filled(MPI_COMM_WORLD, "appended", MPI_MODE_WRONLY | MPI_MODE_APPEND, 3);
    if (write_large) OK(write_large(file.handle, "-", 1, MPI_BYTE, MPI_STATUS_IGNORE));
    if (!write_large) OK(MPI_File_write_shared(file.handle, "-", 1, MPI_BYTE, MPI_STATUS_IGNORE));
    file.calls++;
    close_file(&file);
}

static void sequential_has_no_offsets(void) {
    File file = open_file(MPI_COMM_WORLD, "stream", MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_SEQUENTIAL);
    const int refusal = MPI_ERR_UNSUPPORTED_OPERATION;
    GIVES(refusal, write, file, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    GIVES(refusal, write_at_all, file, 0, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    GIVES(refusal, seek, file, 0, MPI_SEEK_SET);
    GIVES(MPI_ERR_ARG, set_view, file, 4, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL);
    close_file(&file);
}

static void polled_external32(void) {
    File file = open_file(MPI_COMM_WORLD, "polled", NEW);
    OK(MPI_File_set_view(file.handle, 0, MPI_INT, MPI_INT, "external32", MPI_INFO_NULL));
    MPI_Request request;
    MPI_Status status;
    const int value = 0x01020304;
    DO(iwrite_shared, file, &value, 1, MPI_INT, &request);
    for (int is_done = 0; !is_done;) OK(MPI_Request_get_status(request, &is_done, &status));
    EQUAL(elements(&status, MPI_INT), 1);
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    close_file(&file);
}

static void longs_in_external32(void) {
    File file = open_file(MPI_COMM_WORLD, "longs", NEW);
    OK(MPI_File_set_view(file.handle, 0, MPI_BYTE, MPI_BYTE, "external32", MPI_INFO_NULL));
    long got[2] = {0};
    MPI_Status status;
    DO(write_ordered, file, ((long[]){rank, -2}), 2, MPI_LONG, MPI_STATUS_IGNORE);
    DO(seek_shared, file, 0, MPI_SEEK_SET);
    DO(read_ordered, file, got, 2, MPI_LONG, &status);
    CHECK(got[0] == rank && got[1] == -2 && elements(&status, MPI_LONG) == 2);
    close_file(&file);
}

static void shrunk_elsewhere(void) {
    File file = open_filled(MPI_COMM_WORLD, "shrunk", MPI_MODE_RDWR, 30);
    File other = open_file(MPI_COMM_WORLD, "shrunk", MPI_MODE_RDWR);
    char got[10];
    MPI_Status status;
    DO(read_ordered, file, got, 1, MPI_BYTE, &status);
    OK(MPI_File_set_size(other.handle, 5));
    OK(MPI_File_sync(other.handle));
    MPI_Barrier(MPI_COMM_WORLD);
    OK(MPI_File_sync(file.handle));
    DO(read_ordered, file, got, 10, MPI_BYTE, &status);
    EQUAL(elements(&status, MPI_BYTE), rank ? 0 : 3);
    close_file(&other);
    close_file(&file);
}

static void prefixed_and_deleted(void) {
    mkdir("away", 0755);
    File file = open_file(MPI_COMM_WORLD, "ufs:doomed", NEW | MPI_MODE_DELETE_ON_CLOSE);
    EQUAL(chdir("away"), 0);
    DO(write_ordered, file, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    close_file(&file);
    EQUAL(chdir(".."), 0);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(access("doomed", F_OK) && access("ufs:doomed", F_OK));
}

/* Only MPICH takes this for a driver's name. */
static void driver_of_nfs(void) {
    File file = open_file(MPI_COMM_WORLD, "nfs:driven", NEW);
    DO(write_ordered, file, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    close_file(&file);
}

/* The rest need all calls to be served. */
static void short_collective_reads(void) {
    File file = open_ints("six", MPI_MODE_RDONLY, 6);
    for (int expected = 4; expected >= 0; expected -= 2) {
        int got[4];
        MPI_Status status;
        DO(read_all, file, got, 4, MPI_INT, &status);
        EQUAL(elements(&status, MPI_INT), expected);
    }
    close_file(&file);
}

/* Rank 0 makes a small read for all ranks, and each makes its own long one. */
static void one_read_fails(void) {
    static int got[1 << 16];
    for (int victim = 0; victim < 2; victim++) {
        File file = open_ints("failing", MPI_MODE_RDONLY, 8);
        struct stat named, opened;
        EQUAL(stat("failing", &named), 0);
        int unreadable = open("/dev/null", O_WRONLY);
        for (int descriptor = 0; rank == victim && descriptor < 1024; descriptor++)
            if (!fstat(descriptor, &opened) && opened.st_ino == named.st_ino && opened.st_dev == named.st_dev)
                dup2(unreadable, descriptor);
        GIVES(MPI_ERR_IO, read_at_all, file, 16 * rank, got, victim ? LENGTH(got) : 4, MPI_INT, MPI_STATUS_IGNORE);
        close_file(&file);
    }
}

MAIN(CASE(overlapping_view), CASE(lower_bound), CASE(indexed_subarrays), CASE(short_extent),
     CASE(copy_callback), CASE(longs_in_external32),
     CASE(delete_callback), CASE(large_form_appends), CASE(sequential_has_no_offsets),
     CASE(polled_external32), CASE(shrunk_elsewhere), CASE(prefixed_and_deleted),
     CASE(driver_of_nfs), CASE(short_collective_reads), CASE(one_read_fails))
