/* Views, datatypes and the end of a file, on 2 ranks. */
#include "cases.h"

static void etypes(void) {
    File file = open_filled(MPI_COMM_WORLD, "etypes", MPI_MODE_RDWR, 40);
    DO(seek_shared, file, 9, MPI_SEEK_SET);
    MPI_Datatype tile = padded(2, MPI_INT, 12);
    set_view(&file, 4, MPI_INT, tile);
    MPI_Type_free(&tile);
    POINTER_IS(file, 0);
    DO(write_ordered, file, letters, 1 + rank, MPI_INT, MPI_STATUS_IGNORE);
    POINTER_IS(file, 3);
    if (rank == 0) DO(write_shared, file, letters, 2, MPI_INT, MPI_STATUS_IGNORE);
    POINTER_IS(file, 5);
    close_file(&file);
}

static void end_under_views(void) {
    File file = open_filled(MPI_COMM_WORLD, "end", MPI_MODE_RDONLY, 116);
    const struct {
        int start, etype, shown, extent, end;
    } views[] = {{16, 1, 1, 1, 100}, {16, 4, 1, 4, 25},  {16, 4, 2, 12, 17}, {16, 4, 1, 40, 3},
                 {15, 4, 1, 4, 26},  {0, 1, 3, 10, 36},  {116, 4, 1, 8, 0},  {500, 1, 1, 1, 0},
                 {0, 4, 10, 100, 14}};
    for (int i = 0; i < LENGTH(views); i++) {
        MPI_Datatype etype = views[i].etype == 1 ? MPI_BYTE : MPI_INT;
        MPI_Datatype tile = padded(views[i].shown, etype, views[i].extent);
        set_view(&file, views[i].start, etype, tile);
        MPI_Type_free(&tile);
        DO(seek_shared, file, 0, MPI_SEEK_END);
        POINTER_IS(file, views[i].end);
    }
    close_file(&file);
}

enum { BLOCKING, NONBLOCKING, ORDERED, SPLIT, FORMS };

/* Rank 0 reads before rank 1 in every form. */
static void read_in_turn(File *file, int form, void *buffer, int count, MPI_Datatype type,
                         MPI_Status *status) {
    if (form == ORDERED) {
        DO(read_ordered, *file, buffer, count, type, status);
    } else if (form == SPLIT) {
        DO(read_ordered_begin, *file, buffer, count, type);
        DO(read_ordered_end, *file, buffer, status);
    } else {
        MPI_Request request = MPI_REQUEST_NULL;
        if (rank == 1) MPI_Barrier(file->comm);
        if (form == BLOCKING) DO(read_shared, *file, buffer, count, type, status);
        if (form == NONBLOCKING) DO(iread_shared, *file, buffer, count, type, &request);
        if (rank == 0) MPI_Barrier(file->comm);
        if (form == NONBLOCKING) OK(MPI_Wait(&request, status));
    }
}

/* Each rank asks for 12 bytes, from every place up to the end of a file of 30 bytes. In the view
 * and in memory, each 4 bytes are `stride` apart. An item in memory has `blocks` of them. */
static void read_to_the_end(File *file, int view_stride, int memory_stride, int blocks) {
    MPI_Datatype tile = padded(4, MPI_BYTE, view_stride), block = padded(4, MPI_BYTE, memory_stride);
    MPI_Datatype item = padded(blocks, block, blocks * memory_stride);
    set_view(file, 0, MPI_BYTE, tile);
    for (int start = 0; start <= 30; start += 5) {
        unsigned char expected[24], buffer[24];
        int present = 0;
        memset(expected, 0xff, sizeof expected);
        for (int i = 0; i < 12; i++) {
            int shown = start + 12 * rank + i, offset = shown / 4 * view_stride + shown % 4;
            if (offset < 30) expected[i / 4 * memory_stride + i % 4] = offset, present++;
        }
        for (int form = 0; form < FORMS; form++) {
            MPI_Status status;
            memset(buffer, 0xff, sizeof buffer);
            DO(seek_shared, *file, start, MPI_SEEK_SET);
            read_in_turn(file, form, buffer, 3 / blocks, item, &status);
            EQUAL(elements(&status, item), present);
            if (memcmp(buffer, expected, sizeof buffer))
                fprintf(stderr, "strides %d and %d, %d blocks, start %d, form %d\n", view_stride,
                        memory_stride, blocks, start, form);
            for (int i = 0; i < LENGTH(buffer); i++) EQUAL(buffer[i], expected[i]);
            POINTER_IS(*file, start + 24);
        }
    }
    MPI_Type_free(&tile);
    MPI_Type_free(&block);
    MPI_Type_free(&item);
}

static void end_of_file(void) {
    File file = open_filled(MPI_COMM_WORLD, "short", MPI_MODE_RDONLY, 30);
    for (int view_stride = 4; view_stride <= 7; view_stride += 3)
        for (int memory_stride = 4; memory_stride <= 8; memory_stride += 4)
            for (int blocks = 1; blocks <= 3; blocks += 2)
                read_to_the_end(&file, view_stride, memory_stride, blocks);
    for (int form = 0; form < FORMS; form++) {
        char buffer[2] = "..";
        set_view(&file, 29, MPI_BYTE, MPI_BYTE);
        read_in_turn(&file, form, buffer, 2, MPI_BYTE, MPI_STATUS_IGNORE);
        CHECK(buffer[0] == (rank ? '.' : 29) && buffer[1] == '.');
    }
    close_file(&file);
}

/* The file ends within an item that is given by its address. */
static void from_the_bottom(void) {
    File file = open_filled(MPI_COMM_WORLD, "bottom", MPI_MODE_RDONLY, 6);
    char got[4] = "....";
    MPI_Aint address;
    MPI_Datatype item;
    MPI_Get_address(got, &address);
    MPI_Type_create_hindexed_block(1, 4, &address, MPI_BYTE, &item);
    MPI_Type_commit(&item);
    DO(read_ordered, file, MPI_BOTTOM, 1, item, MPI_STATUS_IGNORE);
    CHECK(!memcmp(got, rank ? "\4\5.." : "\0\1\2\3", 4));
    MPI_Type_free(&item);
    close_file(&file);
}

/* What an earlier read learnt about the end must not outlive a change of size. */
static void moving_end(void) {
    File file = open_filled(MPI_COMM_WORLD, "moving", MPI_MODE_RDWR, 30);
    const int sizes[] = {30, 5, 40}, got[][2] = {{4, 4}, {0, 0}, {4, 4}};
    for (int i = 0; i < LENGTH(sizes); i++) {
        char buffer[4];
        MPI_Status status;
        OK(MPI_File_set_size(file.handle, sizes[i]));
        DO(read_ordered, file, buffer, 4, MPI_BYTE, &status);
        EQUAL(elements(&status, MPI_BYTE), got[i][rank]);
        MPI_Barrier(file.comm);
    }
    close_file(&file);
}

static void sequential(void) {
    int mode = MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_SEQUENTIAL, reported;
    File file = open_file(MPI_COMM_WORLD, "sequential", mode);
    OK(MPI_File_get_amode(file.handle, &reported));
    EQUAL(reported, mode);
    DO(write_ordered, file, letters, 3, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_Datatype tile = padded(1, MPI_INT, 6);
    set_view(&file, MPI_DISPLACEMENT_CURRENT, MPI_INT, tile);
    MPI_Type_free(&tile);
    POINTER_IS(file, 0);
    DO(write_ordered, file, letters, 1, MPI_INT, MPI_STATUS_IGNORE);
    set_view(&file, MPI_DISPLACEMENT_CURRENT, MPI_BYTE, MPI_BYTE);
    DO(write_ordered, file, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    GIVES(MPI_ERR_UNSUPPORTED_OPERATION, seek_shared, file, 0, MPI_SEEK_SET);
    close_file(&file);
}

static void external32(void) {
    File file = open_file(MPI_COMM_WORLD, "external32", NEW);
    OK(MPI_File_set_view(file.handle, 0, MPI_INT, MPI_INT, "external32", MPI_INFO_NULL));
    int values[2] = {2 * rank + 1, 2 * rank + 2}, got[3] = {-1, -1, -1};
    MPI_Status status;
    DO(write_ordered, file, values, 2, MPI_INT, MPI_STATUS_IGNORE);
    POINTER_IS(file, 4);
    DO(seek_shared, file, -4, MPI_SEEK_END);
    DO(read_ordered, file, got, 3, MPI_INT, &status);
    EQUAL(elements(&status, MPI_INT), rank ? 1 : 3);
    const int expected[2][3] = {{1, 2, 3}, {4, -1, -1}};
    for (int i = 0; i < 3; i++) EQUAL(got[i], expected[rank][i]);
    close_file(&file);
}

/* A long takes 4 bytes in the file. The libraries differ on where, so ask them. */
static void external32_longs(void) {
    File file = open_filled(MPI_COMM_WORLD, "longs", MPI_MODE_RDONLY, 24);
    OK(MPI_File_set_view(file.handle, 0, MPI_LONG, MPI_LONG, "external32", MPI_INFO_NULL));
    long got[2] = {0}, expected[2] = {0};
    MPI_Status status;
    OK(MPI_File_read_at(file.handle, 2 * rank, expected, 2, MPI_LONG, &status));
    DO(read_ordered, file, got, 2, MPI_LONG, &status);
    for (int i = 0; i < 2; i++) EQUAL(got[i], expected[i]);
    close_file(&file);
}

/* Tiles that show 4 GiB, without and with a hole, over a sparse file. */
static void huge_tiles(void) {
    const MPI_Offset far = 3LL << 30;
    File file = open_file(MPI_COMM_WORLD, "tiles", NEW);
    OK(MPI_File_write_at(file.handle, far + 8 * rank, letters, 8, MPI_BYTE, MPI_STATUS_IGNORE));
    for (int hole = 0; hole <= 8; hole += 8) {
        MPI_Datatype tile = padded(1 << 29, MPI_DOUBLE, (4LL << 30) + hole);
        set_view(&file, 0, MPI_DOUBLE, tile);
        MPI_Type_free(&tile);
        double got = 0;
        DO(seek_shared, file, hole ? far / 8 : -2, hole ? MPI_SEEK_SET : MPI_SEEK_END);
        DO(read_ordered, file, &got, 1, MPI_DOUBLE, MPI_STATUS_IGNORE);
        CHECK(!memcmp(&got, letters, 8));
    }
    close_file(&file);
}

MAIN(CASE(etypes), CASE(end_under_views), CASE(end_of_file), CASE(moving_end), CASE(sequential),
     CASE(external32), CASE(external32_longs), CASE(huge_tiles), CASE(from_the_bottom))
