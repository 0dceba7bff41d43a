/* What programs ask of a file that the library has not opened, and what that costs, on 2 ranks or more. */
#include "cases.h"

#include <dirent.h>
#include <dlfcn.h>
#include <sys/resource.h>

/* The drop-in's messages come through here. */
static long sends;

int MPI_Isend(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm, MPI_Request *request) {
    sends++;
    return PMPI_Isend(data, count, type, to, tag, comm, request);
}

static long reductions;

int PMPI_Iallreduce(const void *own, void *all, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm, MPI_Request *request) {
    reductions++;
    return ((__typeof__(PMPI_Iallreduce) *)dlsym(RTLD_NEXT, "PMPI_Iallreduce"))(own, all, count, type, op, comm, request);
}

static long io_count(const char *name) {
    char line[64];
    long count = -1;
    FILE *stream = fopen("/proc/thread-self/io", "r");
    while (fgets(line, sizeof line, stream))
        if (!strncmp(line, name, strlen(name))) count = atol(line + strlen(name));
    fclose(stream);
    return count;
}

static MPI_Info info_of(const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    return info;
}

static void handles(void) {
    MPI_Comm reversed;
    MPI_Group expected, group;
    MPI_Errhandler handler;
    MPI_Aint extent;
    int flag;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    File file = open_file(reversed, "handles", NEW);
    MPI_Comm_group(reversed, &expected);
    MPI_Comm_free(&reversed);
    OK(MPI_File_get_group(file.handle, &group));
    MPI_Group_compare(group, expected, &flag);
    EQUAL(flag, MPI_IDENT);
    CHECK(MPI_File_f2c(MPI_File_c2f(file.handle)) == file.handle);
    OK(MPI_File_get_errhandler(file.handle, &handler));
    CHECK(handler == noting_errors);
    MPI_File_call_errhandler(file.handle, MPI_ERR_IO);
    EQUAL(take_errors(), 1);
    OK(MPI_File_set_atomicity(file.handle, 1));
    OK(MPI_File_get_atomicity(file.handle, &flag));
    OK(MPI_File_get_type_extent(file.handle, MPI_DOUBLE, &extent));
    CHECK(flag && extent == sizeof(double));
    MPI_Errhandler_free(&handler), MPI_Group_free(&group), MPI_Group_free(&expected);
    close_file(&file);
}

/* MPICH's own view hangs with the first hint, and its opening on one rank fails with the second. */
static void own_hints_in_a_view(void) {
    MPI_File file;
    MPI_Info info = info_of("romio_no_indep_rw", "true"), given;
    MPI_Info_set(info, "cb_config_list", "elsewhere:1");
    MPI_Info_set(info, "cb_nodes", "1");
    OK(MPI_File_open(MPI_COMM_WORLD, "hinted", NEW, info, &file));
    OK(MPI_File_get_info(file, &given));
    /* Open MPI 5 gives back only the hints that it uses. */
#if !defined OPEN_MPI || OMPI_MAJOR_VERSION < 5
    char value[16];
    int has_it;
    MPI_Info_get(given, "romio_no_indep_rw", sizeof value - 1, value, &has_it);
    CHECK(has_it && !strcmp(value, "true"));
    MPI_Info_get(given, "cb_config_list", sizeof value - 1, value, &has_it);
    CHECK(has_it && !strcmp(value, "elsewhere:1"));
#endif
    OK(MPI_File_set_view(file, rank, MPI_BYTE, MPI_BYTE, "native", given));
    OK(MPI_File_write_all(file, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE));
    OK(MPI_File_close(&file));
    MPI_Info_free(&info), MPI_Info_free(&given);
}

static void fails_with(int class, const char *name, int mode) {
    MPI_File file;
    int code = MPI_File_open(MPI_COMM_WORLD, name, mode, MPI_INFO_NULL, &file);
    /* MPICH 5 returns success once a handler has run. */
#if MPICH_NUMVERSION >= 50000000
    if (code != MPI_SUCCESS)
#endif
        EQUAL(class_of(code), class);
    CHECK(file == MPI_FILE_NULL);
    EQUAL(take_errors(), 1);
    EQUAL(last_class, class);
}

static void failed_openings(void) {
    char long_name[300] = {0};
    File file = open_file(MPI_COMM_WORLD, "there", NEW | MPI_MODE_EXCL);
    close_file(&file);
    MPI_File_set_errhandler(MPI_FILE_NULL, noting_errors);
    fails_with(MPI_ERR_FILE_EXISTS, "there", NEW | MPI_MODE_EXCL);
    fails_with(MPI_ERR_NO_SUCH_FILE, "missing", MPI_MODE_RDWR);
    fails_with(MPI_ERR_NO_SUCH_FILE, "missing/file", NEW);
    fails_with(MPI_ERR_NO_SUCH_FILE, rank ? "missing" : "there", MPI_MODE_RDONLY);
    fails_with(MPI_ERR_BAD_FILE, "there/file", NEW);
    fails_with(MPI_ERR_BAD_FILE, memset(long_name, 'n', sizeof long_name - 1), NEW);
    /* None may use up a reference to the handler. */
    for (int turn = 0; turn < 20; turn++) fails_with(MPI_ERR_NO_SUCH_FILE, "missing", MPI_MODE_RDONLY);
    fails_with(MPI_ERR_AMODE, "there", MPI_MODE_RDONLY | MPI_MODE_CREATE);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_RETURN);
}

/* Across hosts, Open MPI's own opening puts a lock file there, and can hang on it. */
static void opened_ten_times(void) {
    for (int round = 0; round < 10; round++) {
        File file = open_file(MPI_COMM_WORLD, "again", NEW);
        DIR *folder = opendir(".");
        for (struct dirent *entry; (entry = readdir(folder));) CHECK(strncmp(entry->d_name, "again-", 6));
        closedir(folder);
        DO(write_at_all, file, rank, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE);
        close_file(&file);
    }
}

/* As a log handler does, while the other rank waits for it. */
static void one_rank_syncs(void) {
    File file = open_file(MPI_COMM_WORLD, "synced", NEW);
    for (int line = 0; line < 3 && rank == 1; line++) {
        DO(write_shared, file, "x", 1, MPI_BYTE, MPI_STATUS_IGNORE);
        OK(MPI_File_sync(file.handle));
    }
    /* What is left of each must not pile up in the library. */
    reductions = 0;
    for (int turn = 0; turn < 200 && rank == 1; turn++) OK(MPI_File_sync(file.handle));
    CHECK(reductions < 100);
    MPI_Barrier(MPI_COMM_WORLD);
    close_file(&file);
}

/* Open MPI's sync is a barrier, and some programs have no other. */
static void a_sync_alone_orders_ranks(void) {
    File file = open_file(MPI_COMM_WORLD, "ordered", NEW);
    for (int turn = 0; turn < 4; turn++) {
        char got = 0;
        if (rank == turn % 2) {
            usleep(20000);
            DO(write_at, file, turn, "x", 1, MPI_BYTE, MPI_STATUS_IGNORE);
        }
        OK(MPI_File_sync(file.handle));
        DO(read_at, file, turn, &got, 1, MPI_BYTE, MPI_STATUS_IGNORE);
        EQUAL(got, 'x');
        MPI_Barrier(MPI_COMM_WORLD);
    }
    close_file(&file);
}

/* Rank 0's pairs have a hole in memory, and lie between rank 1's ints. */
static void pairs_beside_ints(void) {
    struct { short value; int index; } pairs[100];
    int ints[100];
    for (int i = 0; i < 100; i++) pairs[i].value = 0x6161, pairs[i].index = 0x41414141, ints[i] = 0x62626262;
    File file = open_file(MPI_COMM_WORLD, "pairs", NEW);
    MPI_Datatype tile = padded(rank ? 4 : 6, MPI_BYTE, 10);
    set_view(&file, rank ? 6 : 0, MPI_BYTE, tile);
    if (rank < 2) DO(write, file, rank ? (void *)ints : pairs, 100, rank ? MPI_INT : MPI_SHORT_INT, MPI_STATUS_IGNORE);
    MPI_Type_free(&tile);
    close_file(&file);
}

/* In a round, each of two ranks sends one message at most. Rank 0 makes the system calls. */
static void small_calls(void) {
    enum { CALLS = 50 };
    File file = open_file(MPI_COMM_WORLD, "small", NEW);
    char got[10];
    long writes = io_count("syscw: "), before = sends;
    for (int call = 0; call < CALLS; call++) {
        set_view(&file, 10 * (call * ranks + rank), MPI_BYTE, MPI_BYTE);
        DO(write_all, file, letters, 10, MPI_BYTE, MPI_STATUS_IGNORE);
        DO(read_at_all, file, 0, got, 10, MPI_BYTE, MPI_STATUS_IGNORE);
        CHECK(!memcmp(got, letters, 10));
    }
    /* Where messages are writes too, there are those beside the file's. */
    CHECK(sends - before <= 3 * CALLS);
    CHECK(io_count("syscw: ") - writes <= sends - before + (rank ? 0 : CALLS));
    /* A rank finds its own bytes by itself, and can replace them. */
    MPI_Offset size;
    OK(MPI_File_get_size(file.handle, &size));
    EQUAL(size, 10 * CALLS * ranks);
    DO(read_at, file, 0, got, 10, MPI_BYTE, MPI_STATUS_IGNORE);
    CHECK(!memcmp(got, letters, 10));
    DO(write_at_all, file, 0, "xx", 2, MPI_BYTE, MPI_STATUS_IGNORE);
    DO(write_at, file, 0, letters, 2, MPI_BYTE, MPI_STATUS_IGNORE);
    close_file(&file);
}

/* Gives the bytes that all ranks read, to write blocks with gaps. */
static long read_for_gaps(const char *name, MPI_Comm comm, MPI_Info info) {
    static char blocks[48 * 2000];
    MPI_File file;
    MPI_Datatype tile = padded(48, MPI_BYTE, 56 * ranks);
    memset(blocks, 'a' + rank, sizeof blocks);
    OK(MPI_File_open(comm, name, MPI_MODE_CREATE | MPI_MODE_WRONLY, info, &file));
    OK(MPI_File_set_view(file, 56 * rank, MPI_BYTE, tile, "native", MPI_INFO_NULL));
    long read = -io_count("rchar: ");
    OK(comm == MPI_COMM_SELF ? MPI_File_write(file, blocks, sizeof blocks, MPI_BYTE, MPI_STATUS_IGNORE)
                             : MPI_File_write_all(file, blocks, sizeof blocks, MPI_BYTE, MPI_STATUS_IGNORE));
    read += io_count("rchar: ");
    OK(MPI_File_close(&file));
    MPI_Type_free(&tile);
    MPI_Allreduce(MPI_IN_PLACE, &read, 1, MPI_LONG, MPI_SUM, comm);
    return read;
}

/* On one host, where only the gaps are read. */
static void gaps(void) {
    MPI_Info never = info_of("romio_ds_write", "disable");
    CHECK(read_for_gaps("gaps", MPI_COMM_WORLD, MPI_INFO_NULL) < 1000);
    CHECK(read_for_gaps("gaps", MPI_COMM_WORLD, MPI_INFO_NULL) > 100000);
    CHECK(read_for_gaps("gaps", MPI_COMM_WORLD, never) < 1000);
    if (rank == 0) CHECK(read_for_gaps("gaps", MPI_COMM_SELF, MPI_INFO_NULL) > 100000);
    MPI_Info_free(&never);
}

/* The library gets this view, and must find the file that was opened. */
static void renamed_before_a_foreign_view(void) {
    long number = 'a' + rank;
    File file = open_file(MPI_COMM_WORLD, "first", NEW);
    if (rank == 0) CHECK(!rename("first", "renamed") && !close(creat("first", 0600)));
    MPI_Barrier(MPI_COMM_WORLD);
    OK(MPI_File_set_view(file.handle, 0, MPI_LONG, MPI_LONG, "external32", MPI_INFO_NULL));
    OK(MPI_File_write_at(file.handle, rank, &number, 1, MPI_LONG, MPI_STATUS_IGNORE));
    close_file(&file);
}

/* The last rank reads together with the others what it has written through another opening. */
static void own_write_by_another_handle(void) {
    char got = 0;
    File file = open_file(MPI_COMM_WORLD, "twice", NEW);
    DO(write_at_all, file, rank, "o", 1, MPI_BYTE, MPI_STATUS_IGNORE);
    OK(MPI_File_sync(file.handle));
    for (int turn = 0; turn < 2; turn++) DO(read_at_all, file, rank, &got, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == ranks - 1) {
        File own = open_file(MPI_COMM_SELF, "twice", MPI_MODE_RDWR);
        DO(write_at, own, rank, "n", 1, MPI_BYTE, MPI_STATUS_IGNORE);
        close_file(&own);
    }
    DO(read_at_all, file, rank, &got, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    EQUAL(got, rank == ranks - 1 ? 'n' : 'o');
    close_file(&file);
}

/* A sync brings in another program's write, whichever handle it is for. */
static void sync_of_a_second_handle(void) {
    File first = open_file(MPI_COMM_WORLD, "outside", NEW), second = open_file(MPI_COMM_WORLD, "outside", NEW);
    if (rank == 0) DO(write_at, second, 0, "0", 1, MPI_BYTE, MPI_STATUS_IGNORE);
    for (char digit = '1', got; digit <= '4'; digit++) {
        OK(MPI_File_sync(second.handle));
        DO(read_at, second, 0, &got, 1, MPI_BYTE, MPI_STATUS_IGNORE);
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == ranks - 1) {
            int other = open("outside", O_RDWR);
            CHECK(pwrite(other, &digit, 1, 0) == 1 && !fsync(other) && !close(other));
        }
        OK(MPI_File_sync(second.handle));
        DO(read_at, second, 0, &got, 1, MPI_BYTE, MPI_STATUS_IGNORE);
        EQUAL(got, digit);
    }
    close_file(&second), close_file(&first);
}

/* The library alone would need one descriptor for each. */
static void few_descriptors(void) {
    enum { COUNT = 300 };
    MPI_File files[COUNT];
    char name[32];
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){512, 512}));
    for (int i = 0; i < COUNT; i++) {
        snprintf(name, sizeof name, "file%d", i);
        OK(MPI_File_open(MPI_COMM_WORLD, name, NEW, MPI_INFO_NULL, &files[i]));
    }
    for (int i = 0; i < COUNT; i++) {
        OK(MPI_File_write(files[i], "x", 1, MPI_BYTE, MPI_STATUS_IGNORE));
        OK(MPI_File_close(&files[i]));
    }
}

static void many_small_writes(void) {
    File file = open_file(MPI_COMM_WORLD, "rows", NEW);
    for (int row = 0; row < 600; row++) DO(write_at, file, 10 * (row * ranks + rank), letters, 10, MPI_BYTE, MPI_STATUS_IGNORE);
    for (int line = 0; line < 600; line++) DO(write_shared, file, letters, 5, MPI_BYTE, MPI_STATUS_IGNORE);
    close_file(&file);
    file = open_file(MPI_COMM_WORLD, "rows", MPI_MODE_RDONLY);
    DO(read_at_all, file, 0, letters, 8, MPI_BYTE, MPI_STATUS_IGNORE);
}

MAIN(CASE(handles), CASE(own_hints_in_a_view), CASE(failed_openings), CASE(opened_ten_times), CASE(one_rank_syncs),
     CASE(a_sync_alone_orders_ranks), CASE(pairs_beside_ints), CASE(small_calls), CASE(gaps), CASE(many_small_writes),
     CASE(renamed_before_a_foreign_view), CASE(own_write_by_another_handle), CASE(sync_of_a_second_handle),
     CASE(few_descriptors))
