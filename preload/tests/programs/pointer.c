/* Where the pointer goes. The first cases need 4 ranks, and the others 2. */
#include "cases.h"

#include <dlfcn.h>

static void unequal_and_empty(void) {
    File file = open_file(MPI_COMM_WORLD, "unequal", NEW);
    const int sizes[3][4] = {{0, 5, 0, 3}, {0, 0, 0, 0}, {10, 1, 1, 0}}, ends[] = {8, 8, 20};
    for (int round = 0; round < 3; round++) {
        MPI_Status status;
        DO(write_ordered, file, letters, sizes[round][rank], MPI_BYTE, &status);
        EQUAL(elements(&status, MPI_BYTE), sizes[round][rank]);
        POINTER_IS(file, ends[round]);
    }
    close_file(&file);
}

static void ordered_past_the_end(void) {
    File file = open_filled(MPI_COMM_WORLD, "ten", MPI_MODE_RDONLY, 10);
    const int asked[] = {8, 8, 8, 0}, got[] = {8, 2, 0, 0};
    char buffer[8] = "........";
    MPI_Status status;
    DO(read_ordered, file, buffer, asked[rank], MPI_BYTE, &status);
    EQUAL(elements(&status, MPI_BYTE), got[rank]);
    for (int i = 0; i < 8; i++) EQUAL(buffer[i], i < got[rank] ? 8 * rank + i : '.');
    POINTER_IS(file, 24);
    close_file(&file);
}

static void two_groups(void) {
    File whole = open_filled(MPI_COMM_WORLD, "both", MPI_MODE_RDONLY, 64);
    close_file(&whole);
    MPI_Comm half;
    MPI_Comm_split(MPI_COMM_WORLD, rank / 2, 0, &half);
    for (int round = atoi(getenv("ROUNDS")); round > 0; round--) {
        File file = open_file(half, "both", MPI_MODE_RDONLY);
        int seen[64] = {0};
        for (int i = 0; i < 32; i++) {
            unsigned char byte = 64;
            DO(read_shared, file, &byte, 1, MPI_BYTE, MPI_STATUS_IGNORE);
            CHECK(byte < 64);
            seen[byte]++;
        }
        MPI_Allreduce(MPI_IN_PLACE, seen, 64, MPI_INT, MPI_SUM, half);
        for (int byte = 0; byte < 64; byte++) EQUAL(seen[byte], 1);
        close_file(&file);
    }
    MPI_Comm_free(&half);
}

static void append(void) {
    File file = open_filled(MPI_COMM_WORLD, "append", MPI_MODE_WRONLY | MPI_MODE_APPEND, 100);
    POINTER_IS(file, 100);
    DO(write_ordered, file, letters, 10, MPI_BYTE, MPI_STATUS_IGNORE);
    POINTER_IS(file, 120);
    MPI_Offset own;
    int mode;
    OK(MPI_File_get_position(file.handle, &own));
    EQUAL(own, 100);
    OK(MPI_File_get_amode(file.handle, &mode));
    EQUAL(mode, MPI_MODE_WRONLY | MPI_MODE_APPEND);
    /* Neither of these moves it. */
    OK(MPI_File_write_at(file.handle, rank, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE));
    OK(MPI_File_set_size(file.handle, 121));
    POINTER_IS(file, 120);
    close_file(&file);
}

static void slow_writer(void) {
    File file = open_file(MPI_COMM_WORLD, "slow", NEW);
    DO(seek_shared, file, 50, MPI_SEEK_SET);
    if (rank == 1) {
        usleep(50000);
        DO(write_shared, file, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    }
    DO(seek_shared, file, 0, MPI_SEEK_SET);
    POINTER_IS(file, 0);
    close_file(&file);
}

static void busy_home(void) {
    File file = open_file(MPI_COMM_WORLD, "busy", NEW);
    if (rank == 1) {
        usleep(50000);
        DO(write_shared, file, letters, 10, MPI_BYTE, MPI_STATUS_IGNORE);
    }
    while (size_of("busy") < 10) usleep(1000);
    close_file(&file);
}

static void users_messages(void) {
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Request receive;
    int message = 0, is_done;
    MPI_Irecv(&message, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &receive);
    File file = open_file(comm, "messages", NEW);
    file.comm = MPI_COMM_WORLD;
    for (int i = 0; i < 50; i++) DO(write_shared, file, "-", 1, MPI_BYTE, MPI_STATUS_IGNORE);
    DO(write_ordered, file, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_Test(&receive, &is_done, MPI_STATUS_IGNORE);
    CHECK(!is_done);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Send(&(int){42}, 1, MPI_INT, 1 - rank, 0, comm);
    MPI_Wait(&receive, MPI_STATUS_IGNORE);
    EQUAL(message, 42);
    MPI_Comm_free(&comm);
    DO(write_ordered, file, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    POINTER_IS(file, 104);
    close_file(&file);
}

/* With no sync, the other rank's bytes can be read at once. */
static void atomic_mode(void) {
    File file = open_file(MPI_COMM_WORLD, "atomic", NEW);
    OK(MPI_File_set_atomicity(file.handle, 1));
    for (int turn = 0; turn < 4; turn++) {
        if (turn % 2 == rank) DO(write_shared, file, letters, 2, MPI_BYTE, MPI_STATUS_IGNORE);
        MPI_Barrier(file.comm);
        DO(seek_shared, file, -2, MPI_SEEK_CUR);
        char got[2] = "..";
        if (turn % 2 != rank) {
            DO(read_shared, file, got, 2, MPI_BYTE, MPI_STATUS_IGNORE);
            CHECK(got[0] == 'a' + turn % 2 && got[1] == got[0]);
        }
        POINTER_IS(file, 2 * turn + 2);
    }
    close_file(&file);
}

/* Each of the eight transfers once, in the form that `suffix` names. */
#define EVERY_TRANSFER(name, suffix)                                                        \
    static void name(void) {                                                                \
        File file = open_file(MPI_COMM_WORLD, #name, NEW);                                  \
        MPI_Request request;                                                                \
        char got[9] = {0};                                                                  \
        DO(write_shared##suffix, file, "ss", 2, MPI_BYTE, MPI_STATUS_IGNORE);               \
        MPI_Barrier(file.comm);                                                             \
        DO(iwrite_shared##suffix, file, "ii", 2, MPI_BYTE, &request);                       \
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));                                          \
        DO(write_ordered##suffix, file, letters, 2, MPI_BYTE, MPI_STATUS_IGNORE);           \
        DO(write_ordered_begin##suffix, file, letters, 2, MPI_BYTE);                        \
        DO(write_ordered_end, file, letters, MPI_STATUS_IGNORE);                            \
        DO(seek_shared, file, 0, MPI_SEEK_SET);                                             \
        DO(read_shared##suffix, file, got, 2, MPI_BYTE, MPI_STATUS_IGNORE);                 \
        MPI_Barrier(file.comm);                                                             \
        DO(iread_shared##suffix, file, got + 2, 2, MPI_BYTE, &request);                     \
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));                                          \
        DO(read_ordered##suffix, file, got + 4, 2, MPI_BYTE, MPI_STATUS_IGNORE);            \
        DO(read_ordered_begin##suffix, file, got + 6, 2, MPI_BYTE);                         \
        DO(read_ordered_end, file, got + 6, MPI_STATUS_IGNORE);                             \
        CHECK(!memcmp(got, "ssii", 4) && !memcmp(got + 4, letters, 4));                     \
        POINTER_IS(file, 8 * ranks);                                                        \
        close_file(&file);                                                                  \
    }
EVERY_TRANSFER(every_transfer, )

#if MPI_VERSION >= 4
EVERY_TRANSFER(large_counts, _c)
#else
/* No Open MPI 4 has them, so the drop-in defines none. */
static void large_counts(void) {
    CHECK(dlsym(RTLD_DEFAULT, "MPI_File_write_shared_c") == NULL);
}
#endif

static void on_self(void) {
    File file = open_file(MPI_COMM_SELF, rank ? "self1" : "self0", NEW);
    DO(write_shared, file, letters, 2, MPI_BYTE, MPI_STATUS_IGNORE);
    DO(write_ordered, file, letters, 3, MPI_BYTE, MPI_STATUS_IGNORE);
    DO(seek_shared, file, -1, MPI_SEEK_END);
    POINTER_IS(file, 4);
    close_file(&file);
}

MAIN(CASE(unequal_and_empty), CASE(ordered_past_the_end), CASE(two_groups), CASE(append),
     CASE(slow_writer), CASE(busy_home), CASE(users_messages), CASE(atomic_mode),
     CASE(every_transfer), CASE(large_counts), CASE(on_self))
