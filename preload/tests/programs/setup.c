/* What depends on how the job was set up, on 2 ranks. */
#include "cases.h"

#include <dlfcn.h>

/* The program asked for no threads. */
static void thread_level(void) {
    int level;
    MPI_Query_thread(&level);
    EQUAL(level, MPI_THREAD_SINGLE);
}

static void windows(void) {
    MPI_Win window;
    OK(MPI_Win_create(letters, sizeof letters, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window));
    MPI_Win_free(&window);
}

/* Appends "ab" to three bytes, twice. */
static void appends(void) {
    for (int round = 0; round < 2; round++) {
        int mode = MPI_MODE_WRONLY | MPI_MODE_APPEND | MPI_MODE_SEQUENTIAL;
        File file = round ? open_file(MPI_COMM_WORLD, "log", mode) : open_filled(MPI_COMM_WORLD, "log", mode, 3);
        if (round) set_view(&file, MPI_DISPLACEMENT_CURRENT, MPI_BYTE, MPI_BYTE);
        DO(write_ordered, file, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE);
        close_file(&file);
    }
}

static void made_again(void) {
    for (int round = 0; round < 5; round++) {
        if (round && rank == 0) OK(MPI_File_delete("again", MPI_INFO_NULL));
        File file = open_file(MPI_COMM_WORLD, "again", NEW);
        DO(write_ordered, file, letters, 5 - round, MPI_BYTE, MPI_STATUS_IGNORE);
        close_file(&file);
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

/* For a file that is left to the library. Its calls at the shared pointer give this class. */
static void use_both_pointers(int class) {
    File file = open_file(MPI_COMM_WORLD, "left", NEW);
    MPI_Request request = MPI_REQUEST_NULL;
    GIVES(class, write_ordered, file, "..", 1, MPI_BYTE, MPI_STATUS_IGNORE);
    GIVES(class, write_ordered, file, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    GIVES(class, iwrite_shared, file, "-", 1, MPI_BYTE, &request);
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    MPI_Barrier(MPI_COMM_WORLD);
    DO(write_at, file, rank, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    close_file(&file);
}

static void allowed(void) { use_both_pointers(MPI_SUCCESS); }
static void refused(void) { use_both_pointers(MPI_ERR_UNSUPPORTED_OPERATION); }

static File late;

static int finish_late(MPI_Comm comm, int key, void *value, void *state) {
    (void)comm, (void)key, (void)value, (void)state;
    for (int turn = 0; turn < 200; turn++) {
        if (turn % 2 == rank) DO(write_shared, late, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    close_file(&late);
    return MPI_SUCCESS;
}

/* As HDF5 does, this leaves a file to a hook in MPI_Finalize. It also leaves one open for good. */
static void hook_closes(void) {
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, finish_late, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    MPI_Comm_free_keyval(&key);
    late = open_file(MPI_COMM_WORLD, "late", NEW);
    File forgotten = open_file(MPI_COMM_WORLD, "forgotten", NEW);
    DO(write_ordered, forgotten, letters, 2, MPI_BYTE, MPI_STATUS_IGNORE);
}

/* Leaves "aabb" and "acac". The file ends within the last item that is read. */
static void device_memory(void) {
    char *(*device_buffer)(const char *);
    *(void **)&device_buffer = dlsym(RTLD_DEFAULT, "device_buffer");
    File file = open_file(MPI_COMM_WORLD, "device", NEW);
    MPI_Datatype spaced = padded(1, MPI_BYTE, 2);
    MPI_Status status;
    DO(write_ordered, file, device_buffer(rank ? "bb" : "aa"), 2, MPI_BYTE, MPI_STATUS_IGNORE);
    DO(write_ordered, file, device_buffer("abc"), 2, spaced, MPI_STATUS_IGNORE);
    MPI_Type_free(&spaced);
    DO(seek_shared, file, 2, MPI_SEEK_SET);
    char *buffer = device_buffer("...."), got[4];
    DO(read_ordered, file, buffer, 1, MPI_INT, &status);
    EQUAL(elements(&status, MPI_BYTE), rank ? 2 : 4);
    PMPI_Pack(buffer, 4, MPI_BYTE, got, 4, &(int){0}, MPI_COMM_SELF);
    CHECK(!memcmp(got, rank ? "ac.." : "bbac", 4));
    close_file(&file);
}

MAIN(CASE(thread_level), CASE(windows), CASE(appends), CASE(device_memory), CASE(hook_closes),
     CASE(made_again), CASE(allowed), CASE(refused))
