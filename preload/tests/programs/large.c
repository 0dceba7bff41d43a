/* Past 2 GiB, on 2 ranks. Large files are deleted on closing, so their bytes are compared here. */
#include "cases.h"

#define SCRATCH (NEW | MPI_MODE_DELETE_ON_CLOSE)

/* Zeros that take no memory, between two marks. */
static char *marked(size_t size) {
    char *buffer = calloc(size, 1);
    CHECK(buffer);
    memcpy(buffer, letters, 8);
    memcpy(buffer + size - 8, letters, 8);
    return buffer;
}

static void check_mark(const char *name, off_t offset) {
    char got[8];
    int descriptor = open(name, O_RDONLY);
    EQUAL(pread(descriptor, got, 8, offset), 8);
    CHECK(!memcmp(got, letters, 8));
    close(descriptor);
}

/* Reads move the pointer by what they ask for, and these cost nothing. */
static void large_reads(void) {
    const off_t size = 1100 << 20, larger = (INT64_C(1) << 31) + 8;
    File file = open_filled(MPI_COMM_WORLD, "reads", MPI_MODE_RDONLY, 10);
    char *buffer = marked(larger);
    MPI_Status status;
    DO(read_ordered, file, buffer, size, MPI_BYTE, &status);
    EQUAL(elements(&status, MPI_BYTE), rank ? 0 : 10);
    EQUAL(buffer[7], rank ? 'b' : 7);
    POINTER_IS(file, 2 * size);
    DO(read_shared, file, buffer, larger / 8, MPI_INT64_T, MPI_STATUS_IGNORE);
    POINTER_IS(file, 2 * size + 2 * larger);
    free(buffer);
    close_file(&file);
}

static void large_write(void) {
    const off_t larger = (INT64_C(1) << 31) + 8, size = rank ? 8 : larger;
    File file = open_file(MPI_COMM_WORLD, "write", SCRATCH);
    char *buffer = marked(size);
    MPI_Status status;
    DO(write_ordered, file, buffer, size / 8, MPI_INT64_T, &status);
    EQUAL(elements(&status, MPI_INT64_T), size / 8);
    POINTER_IS(file, larger + 8);
    EQUAL(size_of(file.name), larger + 8);
    check_mark(file.name, rank * larger);
    check_mark(file.name, rank * larger + size - 8);
    free(buffer);
    MPI_Barrier(file.comm);
    close_file(&file);
}

static void far_offset(void) {
    const off_t start = INT64_C(5) << 30;
    File file = open_file(MPI_COMM_WORLD, "far", SCRATCH);
    DO(seek_shared, file, start, MPI_SEEK_SET);
    DO(write_ordered, file, letters, 8, MPI_BYTE, MPI_STATUS_IGNORE);
    POINTER_IS(file, start + 16);
    check_mark(file.name, start + 8 * rank);
    set_view(&file, 0, MPI_SHORT, MPI_SHORT);
    DO(seek_shared, file, -8, MPI_SEEK_END);
    POINTER_IS(file, start / 2);
    char got[8] = {0};
    DO(read_ordered, file, got, 4, MPI_SHORT, MPI_STATUS_IGNORE);
    CHECK(!memcmp(got, letters, 8));
    MPI_Barrier(file.comm);
    close_file(&file);
}

MAIN(CASE(large_reads), CASE(large_write), CASE(far_offset))
