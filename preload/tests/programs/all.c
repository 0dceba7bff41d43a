/* The calls that have offsets, on 2 ranks or more, for a drop-in that serves them. */
#include "cases.h"

static void settle(File *file) {
    OK(MPI_File_sync(file->handle));
    MPI_Barrier(file->comm);
    OK(MPI_File_sync(file->handle));
}

/* The ranks' ints alternate. */
static void interleave(File *file, const char *form) {
    MPI_Datatype tile = padded(1, MPI_INT, sizeof(int) * ranks);
    OK(MPI_File_set_view(file->handle, sizeof(int) * rank, MPI_INT, tile, form, MPI_INFO_NULL));
    MPI_Type_free(&tile);
}

#define OWN_POINTER_IS(file, expected)    \
    do {                                  \
        MPI_Offset own;                   \
        DO(get_position, file, &own);     \
        EQUAL(own, expected);             \
    } while (0)

/* Ten forms move two ints each, from every other place of `ints`. */
#define EVERY_FORM(verb, file, ints)                                            \
    do {                                                                        \
        MPI_Status statuses[10];                                                \
        MPI_Request requests[4];                                                \
        MPI_Datatype spaced = padded(1, MPI_INT, 2 * sizeof(int));              \
        DO(verb, file, ints, 2, spaced, &statuses[4]);                          \
        DO(verb##_all, file, ints + 4, 2, spaced, &statuses[5]);                \
        DO(i##verb, file, ints + 8, 2, spaced, &requests[0]);                   \
        DO(i##verb##_all, file, ints + 12, 2, spaced, &requests[1]);            \
        DO(verb##_all_begin, file, ints + 16, 2, spaced);                       \
        DO(verb##_all_end, file, ints + 16, &statuses[6]);                      \
        DO(verb##_at, file, 10, ints + 20, 2, spaced, &statuses[7]);            \
        DO(verb##_at_all, file, 12, ints + 24, 2, spaced, &statuses[8]);        \
        DO(i##verb##_at, file, 14, ints + 28, 2, spaced, &requests[2]);         \
        DO(i##verb##_at_all, file, 16, ints + 32, 2, spaced, &requests[3]);     \
        DO(verb##_at_all_begin, file, 18, ints + 36, 2, spaced);                \
        DO(verb##_at_all_end, file, ints + 36, &statuses[9]);                   \
        MPI_Type_free(&spaced);                                                 \
        OK(MPI_Waitall(4, requests, statuses));                                 \
        for (int i = 0; i < 10; i++) EQUAL(elements(&statuses[i], MPI_INT), 2); \
        OWN_POINTER_IS(file, 10);                                               \
    } while (0)

/* Leaves the ints from 0 on. */
static void every_form_in(const char *form) {
    File file = open_file(MPI_COMM_WORLD, form, NEW);
    interleave(&file, form);
    int ints[40], got[40];
    for (int i = 0; i < 40; i++) ints[i] = i % 2 ? -1 : i / 2 * ranks + rank, got[i] = -1;
    EVERY_FORM(write, file, ints);
    DO(seek, file, -10, MPI_SEEK_CUR);
    EVERY_FORM(read, file, got);
    for (int i = 0; i < 40; i++) EQUAL(got[i], ints[i]);
    settle(&file);
    DO(seek, file, 0, MPI_SEEK_END);
    OWN_POINTER_IS(file, 20);
    close_file(&file);
}

static void every_form(void) {
    every_form_in("native");
    every_form_in("external32");
}

static void questions(void) {
    File file = open_filled(MPI_COMM_WORLD, "questions", MPI_MODE_RDWR | MPI_MODE_APPEND, 10);
    MPI_Offset offset;
    MPI_Datatype etype, tile;
    MPI_Aint start, extent;
    char form[MPI_MAX_DATAREP_STRING];
    OWN_POINTER_IS(file, 10);
    interleave(&file, "native");
    OK(MPI_File_get_view(file.handle, &offset, &etype, &tile, form));
    MPI_Type_get_extent(tile, &start, &extent);
    MPI_Type_free(&tile);
    CHECK(offset == 4 * rank && etype == MPI_INT && extent == 4 * ranks && !strcmp(form, "native"));
    OK(MPI_File_get_byte_offset(file.handle, 3, &offset));
    EQUAL(offset, 4 * (3 * ranks + rank));
    const int sizes[][3] = {{0, 50, 50}, {0, 20, 50}, {1, 7, 7}};
    for (int i = 0; i < LENGTH(sizes); i++) {
        OK((sizes[i][0] ? MPI_File_set_size : MPI_File_preallocate)(file.handle, sizes[i][1]));
        OK(MPI_File_get_size(file.handle, &offset));
        EQUAL(offset, sizes[i][2]);
    }
    close_file(&file);
}

static void refusals(void) {
    File file = open_filled(MPI_COMM_WORLD, "refusals", MPI_MODE_RDWR, 10);
    GIVES(MPI_ERR_ARG, write_at, file, -1, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    GIVES(MPI_ERR_ARG, write_at_all, file, -rank, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    GIVES(MPI_ERR_ARG, write_at, file, INT64_MAX, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    GIVES(MPI_ERR_COUNT, write_all, file, letters, 1 - 2 * rank, MPI_BYTE, MPI_STATUS_IGNORE);
    GIVES(MPI_ERR_BUFFER, write, file, NULL, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    GIVES(MPI_ERR_ARG, seek, file, -1, MPI_SEEK_CUR);
    GIVES(MPI_ERR_IO, write_all_end, file, letters, MPI_STATUS_IGNORE);
    GIVES(MPI_ERR_ARG, set_size, file, -rank);
    GIVES(MPI_ERR_NOT_SAME, set_size, file, rank);
    GIVES(MPI_ERR_NOT_SAME, set_atomicity, file, rank);
    GIVES(MPI_ERR_ARG, set_view, file, -rank, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL);
    OWN_POINTER_IS(file, 0);
    close_file(&file);
}

static int hint_is(File *file, const char *key, const char *expected) {
    MPI_Info info;
    char value[64];
    int found;
    OK(MPI_File_get_info(file->handle, &info));
    MPI_Info_get(info, key, sizeof value - 1, value, &found);
    MPI_Info_free(&info);
    return found && !strcmp(value, expected);
}

/* With one aggregator, only rank 0 makes a write. */
static long writes_so_far(void) {
    long count = -1;
    FILE *stream = fopen("/proc/thread-self/io", "r");
    EQUAL(fscanf(stream, "%*s %*d %*s %*d %*s %*d syscw: %ld", &count), 1);
    fclose(stream);
    return count;
}

static void hints(void) {
    enum { COUNT = 1 << 16 };
    static int ints[COUNT];
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "sharedfp_serve", " All ");
    MPI_Info_set(info, "cb_nodes", "1");
    MPI_Info_set(info, "cb_buffer_size", "131072");
    MPI_Info_set(info, "striping_unit", "65536");
    File file = {.comm = MPI_COMM_WORLD, .rank = rank, .name = "hints"};
    OK(MPI_File_open(file.comm, file.name, NEW, info, &file.handle));
    CHECK(hint_is(&file, "sharedfp_serve", "all") && hint_is(&file, "sharedfp_buffering", "none"));
    CHECK(hint_is(&file, "cb_nodes", "1") && hint_is(&file, "cb_buffer_size", "131072"));
    CHECK(hint_is(&file, "striping_unit", "65536"));
    interleave(&file, "native");
    for (int i = 0; i < COUNT; i++) ints[i] = i * ranks + rank;
    for (int aggregators = 1; aggregators <= 2; aggregators++) {
        long before = writes_so_far();
        DO(write_at_all, file, 0, ints, COUNT, MPI_INT, MPI_STATUS_IGNORE);
        EQUAL(writes_so_far() - before, rank < aggregators ? sizeof ints * ranks / 65536 / aggregators : 0);
        MPI_Info_set(info, "cb_nodes", "2");
        OK(MPI_File_set_info(file.handle, info));
        CHECK(hint_is(&file, "cb_nodes", "2"));
    }
    MPI_Info_set(info, "cb_buffer_size", "262144");
    OK(MPI_File_set_view(file.handle, 0, MPI_BYTE, MPI_BYTE, "native", info));
    CHECK(hint_is(&file, "cb_buffer_size", "262144"));
    MPI_Info_free(&info);
    close_file(&file);
}

/* Each kind of write replaces bytes of another kind, with no sync, and every rank reads its own. Rank 0
 * leaves "abcdaabb". */
static void mixed_with_the_pointer(void) {
    File file = open_file(MPI_COMM_WORLD, "mixed", NEW);
    char got[5] = {0};
    if (rank == 0) {
        DO(write_at, file, 0, "xxxx", 4, MPI_BYTE, MPI_STATUS_IGNORE);
        DO(write_shared, file, "abyy", 4, MPI_BYTE, MPI_STATUS_IGNORE);
        DO(write_at, file, 2, "cd", 2, MPI_BYTE, MPI_STATUS_IGNORE);
        DO(read, file, got, 4, MPI_BYTE, MPI_STATUS_IGNORE);
        CHECK(!strcmp(got, "abcd"));
    }
    for (int is_atomic = 1; is_atomic >= 0; is_atomic--) {
        OK(MPI_File_set_atomicity(file.handle, is_atomic));
        OWN_POINTER_IS(file, (rank ? 0 : 4) + !is_atomic);
        DO(seek, file, 1, MPI_SEEK_CUR);
    }
    DO(write_ordered, file, letters, rank < 2 ? 2 : 0, MPI_BYTE, MPI_STATUS_IGNORE);
    settle(&file);
    DO(read_at, file, 4, got, 4, MPI_BYTE, MPI_STATUS_IGNORE);
    CHECK(!strcmp(got, "aabb"));
    close_file(&file);
}

/* The library moves the middle part. Leaves "aabb", eight bytes for each rank, and "aabb". */
static void foreign_view(void) {
    File file = open_file(MPI_COMM_WORLD, "foreign", NEW);
    long value = 40 + rank, got = 0;
    DO(write_ordered, file, letters, 2, MPI_BYTE, MPI_STATUS_IGNORE);
    OK(MPI_File_set_view(file.handle, 4, MPI_LONG, MPI_LONG, "external32", MPI_INFO_NULL));
    DO(write_ordered, file, &value, 1, MPI_LONG, MPI_STATUS_IGNORE);
    OK(MPI_File_read_at(file.handle, rank, &got, 1, MPI_LONG, MPI_STATUS_IGNORE));
    EQUAL(got, value);
    set_view(&file, 20, MPI_BYTE, MPI_BYTE);
    DO(write_at, file, 2 * rank, letters, 2, MPI_BYTE, MPI_STATUS_IGNORE);
    close_file(&file);
}

/* The standard asks for one view, but the libraries take any. Leaves "a" and "b" in their own halves. */
static void different_views(void) {
    File file = open_file(MPI_COMM_WORLD, "different", NEW);
    set_view(&file, 4 * rank, MPI_BYTE, MPI_BYTE);
    DO(write_ordered, file, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    if (rank == 0) DO(write_shared, file, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    POINTER_IS(file, 3);
    close_file(&file);
}

/* Rank 1 starts only after rank 0's call has returned, and rank 0 has gone on to other I/O. */
static void nonblocking_waits_for_nobody(void) {
    File file = open_file(MPI_COMM_WORLD, "unwaited", NEW);
    MPI_Request request;
    if (rank > 0) MPI_Barrier(file.comm);
    DO(iwrite_at_all, file, rank, letters, 1, MPI_BYTE, &request);
    DO(write_at, file, ranks + rank, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    if (rank == 0) MPI_Barrier(file.comm);
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    close_file(&file);
}

/* Rank 0 packs its 10 MiB in several steps, and the others have one. */
static void many_steps(void) {
    const int block = 1024, count = rank ? 1 : 2560;
    File file = open_file(MPI_COMM_WORLD, "steps", NEW | MPI_MODE_DELETE_ON_CLOSE);
    MPI_Datatype row = padded(block, MPI_INT, (block + 1) * sizeof(int));
    int len = count * (block + 1), *ints = malloc(len * sizeof(int)), *got = calloc(len, sizeof(int));
    for (int i = 0; i < len; i++) ints[i] = i % (block + 1) == block ? 0 : i + rank;
    set_view(&file, 0, MPI_INT, MPI_INT);
    MPI_Offset start = rank ? (2559 + rank) * block : 0;
    DO(write_at_all, file, start, ints, count, row, MPI_STATUS_IGNORE);
    DO(read_at, file, start, got, count, row, MPI_STATUS_IGNORE);
    CHECK(!memcmp(got, ints, len * sizeof(int)));
    memset(got, 0, len * sizeof(int));
    DO(read_at_all, file, start, got, count, row, MPI_STATUS_IGNORE);
    CHECK(!memcmp(got, ints, len * sizeof(int)));
    MPI_Type_free(&row);
    free(ints), free(got);
    close_file(&file);
}

/* Of every three ints rank 0 has two, and rank 1 one. Their steps must still meet, so that each write
 * is long. Leaves the ints from 0 on. */
static void unequal_steps(void) {
    const int own = 2 - rank, count = own << 20;
    File file = open_file(MPI_COMM_WORLD, "unequal", NEW);
    MPI_Datatype tile = padded(own, MPI_INT, 3 * sizeof(int)), spaced = padded(1, MPI_INT, 2 * sizeof(int));
    int *ints = malloc(2 * count * sizeof(int));
    for (int i = 0; i < count; i++) ints[2 * i] = i / own * 3 + 2 * rank + i % own;
    set_view(&file, 2 * rank * sizeof(int), MPI_INT, tile);
    long before = writes_so_far();
    DO(write_all, file, ints, count, spaced, MPI_STATUS_IGNORE);
    CHECK(writes_so_far() - before < 200);
    MPI_Type_free(&tile), MPI_Type_free(&spaced), free(ints);
    close_file(&file);
}

/* Leaves the ints from 0 on, each row of them by another rank. */
static void small_rows(void) {
    File file = open_file(MPI_COMM_WORLD, "rows", NEW);
    int row[100];
    for (int start = rank * LENGTH(row); start < 200000; start += ranks * LENGTH(row)) {
        for (int i = 0; i < LENGTH(row); i++) row[i] = start + i;
        DO(write_at, file, start * sizeof(int), row, LENGTH(row), MPI_INT, MPI_STATUS_IGNORE);
    }
    close_file(&file);
}

/* Each record has a rank and its count. */
static void records(void) {
    File file = open_file(MPI_COMM_WORLD, "records", NEW);
    for (int i = 0; i < 500; i++) DO(write_shared, file, ((int[]){rank, i}), 2, MPI_INT, MPI_STATUS_IGNORE);
    close_file(&file);
}

/* Rank 0 makes and frees the library's requests, while its progress thread is kept polling. It leaves
 * the ints from 0 on. */
static void requests_beside_the_thread(void) {
    File own = open_file(MPI_COMM_WORLD, "requests", NEW), log = open_file(MPI_COMM_WORLD, "log", NEW);
    for (int i = 0; i < 60000; i++) {
        MPI_Request request;
        if (rank == 0) {
            OK(MPI_File_iwrite_at(own.handle, sizeof i * i, &i, 1, MPI_INT, &request));
            OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        } else if (i % 10 == 0) {
            DO(write_shared, log, &i, 1, MPI_INT, MPI_STATUS_IGNORE);
        }
    }
    close_file(&log);
    close_file(&own);
}

MAIN(CASE(every_form), CASE(questions), CASE(refusals), CASE(hints), CASE(mixed_with_the_pointer),
     CASE(foreign_view), CASE(different_views), CASE(nonblocking_waits_for_nobody), CASE(many_steps),
     CASE(unequal_steps), CASE(small_rows), CASE(records), CASE(requests_beside_the_thread))
