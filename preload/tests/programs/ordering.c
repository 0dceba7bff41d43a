/* Programs that order their calls by a barrier alone, or open a file twice, on 2 ranks. MPI promises
 * them little, but on a local disk both libraries give these results. */
#include "cases.h"

static void write_at(File *file, MPI_Offset offset, const char *text) {
    OK(MPI_File_write_at(file->handle, offset, text, strlen(text), MPI_BYTE, MPI_STATUS_IGNORE));
}

static void write_shared(File *file, const char *text) {
    DO(write_shared, *file, text, strlen(text), MPI_BYTE, MPI_STATUS_IGNORE);
}

#define READS(expected, call, file, ...)                                                          \
    do {                                                                                          \
        char got[sizeof expected] = {0};                                                          \
        OK(MPI_File_##call((file).handle, ##__VA_ARGS__, got, sizeof got - 1, MPI_BYTE, MPI_STATUS_IGNORE)); \
        CHECK(!strcmp(got, expected));                                                            \
    } while (0)

static MPI_Offset size(File *file) {
    MPI_Offset bytes;
    OK(MPI_File_get_size(file->handle, &bytes));
    return bytes;
}

/* Runs `step` on one rank, and then the ranks meet. */
#define TURN(who, step)              \
    do {                             \
        if (rank == (who)) step;     \
        MPI_Barrier(MPI_COMM_WORLD); \
    } while (0)

/* Leaves "2222". Each rank is the first writer of one word. */
static void overwritten(void) {
    File file = open_file(MPI_COMM_WORLD, "overwritten", NEW);
    write_at(&file, 2 * rank, "11");
    MPI_Barrier(MPI_COMM_WORLD);
    write_at(&file, 2 * (1 - rank), "22");
    close_file(&file);
}

/* Leaves "abcdeXgh". */
static void after_a_shared_write(void) {
    File file = open_file(MPI_COMM_WORLD, "after", NEW);
    TURN(0, write_shared(&file, "ab"));
    TURN(1, READS("ab", read_at, file, 0));
    TURN(1, write_shared(&file, "cd"));
    TURN(0, EQUAL(size(&file), 4));
    TURN(0, write_shared(&file, "ef"));
    TURN(1, write_at(&file, 5, "X"));
    TURN(1, write_shared(&file, "gh"));
    READS("eXgh", read_at_all, file, 4);
    close_file(&file);
}

/* The other rank changes bytes that a read at the shared pointer could have fetched ahead. */
static void before_a_shared_read(void) {
    File file = open_filled(MPI_COMM_WORLD, "before", MPI_MODE_RDWR, 16);
    DO(seek_shared, file, 1, MPI_SEEK_SET);
    TURN(0, READS("\1", read_shared, file));
    TURN(1, write_at(&file, 2, "abb"));
    TURN(0, READS("a", read_shared, file));
    READS("b", read_ordered, file);
    TURN(0, write_at(&file, 5, "cc"));
    READS("c", read_ordered, file);
    close_file(&file);
}

static void opened_twice_to(const char *name, void (*write)(File *)) {
    if (rank != 0) return;
    File first = open_file(MPI_COMM_SELF, name, NEW), second = open_file(MPI_COMM_SELF, name, NEW);
    write(&first);
    READS("1", read_at, second, 0);
    write_at(&second, 0, "2");
    close_file(&second);
    close_file(&first);
}

static void at_an_offset(File *file) { write_at(file, 0, "1"); }
static void at_the_pointer(File *file) { write_shared(file, "1"); }

/* Leaves "2" in both. */
static void opened_twice(void) {
    opened_twice_to("twice", at_an_offset);
    opened_twice_to("twice-shared", at_the_pointer);
}

/* Leaves "aXcdEF". The second openings spell the name differently, and one has no buffer. */
static void opened_again_by_one_rank(void) {
    File all = open_file(MPI_COMM_WORLD, "again", NEW), own = {.name = "./again"};
    TURN(0, write_shared(&all, "ab"));
    if (rank == 1) {
        MPI_Info info;
        MPI_Offset end;
        MPI_Info_create(&info);
        MPI_Info_set(info, "sharedfp_serve", "pointer");
        MPI_Info_set(info, "sharedfp_buffering", "none");
        OK(MPI_File_open(MPI_COMM_SELF, own.name, MPI_MODE_RDWR | MPI_MODE_APPEND, info, &own.handle));
        MPI_Info_free(&info);
        OK(MPI_File_get_position(own.handle, &end));
        EQUAL(end, 2);
        write_at(&own, 1, "X");
    }
    MPI_Barrier(MPI_COMM_WORLD);
    TURN(0, write_shared(&all, "cd"));
    if (rank == 1) {
        EQUAL(size(&own), 4);
        close_file(&own);
        own = open_file(MPI_COMM_SELF, "./again", MPI_MODE_RDWR | MPI_MODE_APPEND);
        write_shared(&all, "ef");
        write_shared(&own, "EF");
        close_file(&own);
    }
    close_file(&all);
}

/* A read-only opening reads ahead, while either rank writes through another. */
static void read_beside_a_writer(void) {
    File writer = open_filled(MPI_COMM_WORLD, "beside", MPI_MODE_RDWR, 16);
    File reader = open_file(MPI_COMM_WORLD, "beside", MPI_MODE_RDONLY);
    DO(seek_shared, reader, 1, MPI_SEEK_SET);
    TURN(0, READS("\1", read_shared, reader));
    TURN(0, write_at(&writer, 2, "a"));
    TURN(0, READS("a", read_shared, reader));
    TURN(1, write_at(&writer, 3, "b"));
    TURN(0, READS("b", read_shared, reader));
    TURN(1, write_at(&writer, 4, "c"));
    close_file(&writer);
    TURN(0, READS("c", read_shared, reader));
    close_file(&reader);
}

/* The rest hold on any file system. This one has the process read what it wrote itself. */
static void own_writes_by_another_opening(void) {
    File all = open_file(MPI_COMM_WORLD, "own", NEW), own = open_file(MPI_COMM_SELF, "own", NEW);
    for (int turn = 0; turn < 4; turn++) {
        TURN(turn % 2, write_shared(&all, "ab"));
        /* Under buffering, the other host writes those bytes out. */
        TURN(1 - turn % 2, size(&all));
        TURN(turn % 2, READS("ab", read_at, own, 2 * turn));
    }
    close_file(&own);
    close_file(&all);
}

static void sync_barrier_sync(File *file) {
    OK(MPI_File_sync(file->handle));
    MPI_Barrier(MPI_COMM_WORLD);
    OK(MPI_File_sync(file->handle));
}

/* The ranks add a word in turn, and so each host has a size and a page that are out of date. */
static void grow(MPI_Comm comm, const char *name, int mode) {
    File file = open_file(comm, name, MPI_MODE_CREATE | mode);
    for (int turn = 0; turn < 4; turn++) {
        MPI_Offset end;
        DO(seek_shared, file, 2 * turn, MPI_SEEK_SET);
        if (rank == turn % 2) write_shared(&file, "ab");
        sync_barrier_sync(&file);
        OK(MPI_File_seek(file.handle, 0, MPI_SEEK_END));
        OK(MPI_File_get_position(file.handle, &end));
        EQUAL(end, 2 * turn + 2);
        EQUAL(size(&file), 2 * turn + 2);
        if (mode == MPI_MODE_RDWR) READS("ab", read_at, file, 2 * turn);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    close_file(&file);
}

/* Leaves "abababab" in each. */
static void seen_after_sync(void) {
    grow(MPI_COMM_WORLD, "both-ways", MPI_MODE_RDWR);
    grow(MPI_COMM_WORLD, "write-only", MPI_MODE_WRONLY);
    grow(MPI_COMM_SELF, "each-alone", MPI_MODE_RDWR);
}

/* Leaves "ssab". A library may hold a lock on the file from the start of its request to the wait. */
static void shared_write_during_a_request(void) {
    File file = open_file(MPI_COMM_WORLD, "request", NEW);
    for (int turn = 0; turn < 2; turn++) {
        if (rank == turn) {
            MPI_Request request;
            OK(MPI_File_iwrite_at(file.handle, 2 + rank, letters, 1, MPI_BYTE, &request));
            write_shared(&file, "s");
            size(&file);
            OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        }
        sync_barrier_sync(&file);
    }
    close_file(&file);
}

MAIN(CASE(overwritten), CASE(after_a_shared_write), CASE(before_a_shared_read), CASE(opened_twice),
     CASE(opened_again_by_one_rank), CASE(read_beside_a_writer), CASE(own_writes_by_another_opening),
     CASE(seen_after_sync), CASE(shared_write_during_a_request))
