/* Refused calls, on 2 ranks. Each reaches the handler once, and leaves the pointer where it was. */
#include "cases.h"

static void seeks(void) {
    File file = open_filled(MPI_COMM_WORLD, "seeks", MPI_MODE_RDWR, 10);
    DO(seek_shared, file, 7, MPI_SEEK_SET);
    GIVES(MPI_ERR_ARG, seek_shared, file, -8, MPI_SEEK_CUR);
    GIVES(MPI_ERR_ARG, seek_shared, file, -1, MPI_SEEK_SET);
    GIVES(MPI_ERR_ARG, seek_shared, file, -11, MPI_SEEK_END);
    GIVES(MPI_ERR_ARG, seek_shared, file, 0, rank ? -1 : MPI_SEEK_SET);
    GIVES(MPI_ERR_NOT_SAME, seek_shared, file, rank, MPI_SEEK_SET);
    GIVES(MPI_ERR_NOT_SAME, seek_shared, file, 0, rank ? MPI_SEEK_END : MPI_SEEK_SET);
    POINTER_IS(file, 7);
    close_file(&file);
}

static void overflow(void) {
    File file = open_filled(MPI_COMM_WORLD, "overflow", MPI_MODE_RDWR, 10);
    DO(seek_shared, file, INT64_MAX - 4, MPI_SEEK_SET);
    GIVES(MPI_ERR_ARG, write_shared, file, letters, 8, MPI_BYTE, MPI_STATUS_IGNORE);
    GIVES(MPI_ERR_ARG, write_ordered, file, letters, 3, MPI_BYTE, MPI_STATUS_IGNORE);
    GIVES(MPI_ERR_ARG, seek_shared, file, 5, MPI_SEEK_CUR);
    POINTER_IS(file, INT64_MAX - 4);
    /* As a byte offset, this would wrap to 0. */
    set_view(&file, 0, MPI_INT, MPI_INT);
    GIVES(MPI_ERR_ARG, seek_shared, file, INT64_C(1) << 62, MPI_SEEK_SET);
    DO(seek_shared, file, INT64_MAX / 4 - 1, MPI_SEEK_SET);
    GIVES(MPI_ERR_ARG, write_shared, file, letters, 2, MPI_INT, MPI_STATUS_IGNORE);
    POINTER_IS(file, INT64_MAX / 4 - 1);
    close_file(&file);
}

static void wrong_mode(void) {
    MPI_Request request;
    File file = open_filled(MPI_COMM_WORLD, "mode", MPI_MODE_RDONLY, 10);
    GIVES(MPI_ERR_READ_ONLY, write_shared, file, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    GIVES(MPI_ERR_READ_ONLY, iwrite_shared, file, letters, 1, MPI_BYTE, &request);
    GIVES(MPI_ERR_READ_ONLY, write_ordered, file, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    GIVES(MPI_ERR_READ_ONLY, write_ordered_begin, file, letters, 1, MPI_BYTE);
    POINTER_IS(file, 0);
    close_file(&file);

    char byte;
    File other = open_file(MPI_COMM_WORLD, "mode", MPI_MODE_WRONLY);
    GIVES(MPI_ERR_ACCESS, read_shared, other, &byte, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    GIVES(MPI_ERR_ACCESS, read_ordered, other, &byte, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    POINTER_IS(other, 0);
    close_file(&other);
}

static void arguments(void) {
    MPI_Request request;
    File file = open_filled(MPI_COMM_WORLD, "arguments", MPI_MODE_RDWR, 10);
    set_view(&file, 0, MPI_INT, MPI_INT);
    GIVES(MPI_ERR_TYPE, write_shared, file, letters, 6, MPI_BYTE, MPI_STATUS_IGNORE);
    GIVES(MPI_ERR_TYPE, iwrite_shared, file, letters, 1, MPI_SHORT, &request);
    GIVES(MPI_ERR_TYPE, write_ordered, file, letters, 4 + rank, MPI_BYTE, MPI_STATUS_IGNORE);
    GIVES(MPI_ERR_TYPE, write_shared, file, letters, 1, MPI_DATATYPE_NULL, MPI_STATUS_IGNORE);
    GIVES(MPI_ERR_COUNT, write_shared, file, letters, -1, MPI_INT, MPI_STATUS_IGNORE);
    GIVES(MPI_ERR_COUNT, write_ordered, file, letters, -rank, MPI_INT, MPI_STATUS_IGNORE);
    GIVES(MPI_ERR_ARG, get_position_shared, file, NULL);
    GIVES(MPI_ERR_ARG, iwrite_shared, file, letters, 1, MPI_INT, NULL);
    POINTER_IS(file, 0);
    close_file(&file);
}

static void uncommitted(void) {
    File file = open_filled(MPI_COMM_WORLD, "uncommitted", MPI_MODE_RDWR, 10);
    MPI_Datatype pair;
    MPI_Type_contiguous(2, MPI_BYTE, &pair);
    char got[2];
    GIVES(MPI_ERR_TYPE, read_shared, file, got, 0, pair, MPI_STATUS_IGNORE);
    GIVES(MPI_ERR_TYPE, read_ordered, file, got, rank, pair, MPI_STATUS_IGNORE);
    MPI_Type_free(&pair);
    POINTER_IS(file, 0);
    close_file(&file);
}

static void split_calls(void) {
    File file = open_file(MPI_COMM_WORLD, "split", NEW);
    MPI_Status status;
    GIVES(MPI_ERR_IO, write_ordered_end, file, letters, &status);
    DO(write_ordered_begin, file, letters, 2, MPI_BYTE);
    GIVES(MPI_ERR_IO, write_ordered_begin, file, letters, 3, MPI_BYTE);
    GIVES(MPI_ERR_IO, read_ordered_end, file, letters, &status);
    DO(write_ordered_end, file, letters, &status);
    EQUAL(elements(&status, MPI_BYTE), 2);
    GIVES(MPI_ERR_IO, write_ordered_end, file, letters, &status);
    POINTER_IS(file, 4);
    close_file(&file);
}

static void null_handle(void) {
    MPI_Offset offset;
    CHECK(MPI_File_get_position_shared(MPI_FILE_NULL, &offset) != MPI_SUCCESS);
    MPI_File file;
    int code = MPI_File_open(MPI_COMM_WORLD, "missing", MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
    EQUAL(class_of(code), MPI_ERR_NO_SUCH_FILE);
}

MAIN(CASE(seeks), CASE(overflow), CASE(wrong_mode), CASE(arguments), CASE(uncommitted),
     CASE(split_calls), CASE(null_handle))
