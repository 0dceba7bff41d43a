/* Random calls through three handles of one file, in an order that only barriers and messages make. All
 * ranks draw the same calls, and each keeps a model of the whole file. Rank 0 leaves that in "model". */
#include "cases.h"

/* The file has several stripes, and the longest transfer spans some units of one. */
enum { SIZE = 6 << 20, LONGEST = 600000, STRIDE = 24, BLOCK = 10 };

static unsigned char model[SIZE], bytes[LONGEST];
static long model_size, pointer, hot_spot;
static unsigned long long state;
static int last_actor;

static long below(long bound) {
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (state >> 33) % bound;
}

static long any_length(void) { return 1 + below(below(4) ? 300 : below(4) ? 50000 : LONGEST); }

/* Most calls meet the last ones' bytes, around the edge of a unit. */
static long any_offset(long span) {
    if (!below(12)) hot_spot = below(SIZE >> 18) << 18;
    long offset = hot_spot - 400 + below(800);
    return offset < 0 ? 0 : offset + span > SIZE ? SIZE - span : offset;
}

/* Draws what a rank writes, and keeps the bytes for it. */
static void note_write(int writer, long offset, long len, int is_strided) {
    int first = below(255);
    for (long index = 0; index < len; index++) {
        long at = offset + (is_strided ? index / BLOCK * STRIDE + index % BLOCK : index);
        model[at] = 1 + (first + index) % 255;
        if (writer == rank) bytes[index] = model[at];
        if (at >= model_size) model_size = at + 1;
    }
}

static void check_read(MPI_Status *status, long offset, long len) {
    long found = offset >= model_size ? 0 : offset + len > model_size ? model_size - offset : len;
    EQUAL(elements(status, MPI_BYTE), found);
    for (long index = 0; index < found; index++) EQUAL(bytes[index], model[offset + index]);
}

/* Lets `actor` come after the last one. With -1 for either, that is all ranks. */
static void pass_to(int actor) {
    if (actor < 0 || last_actor < 0 || !below(3)) MPI_Barrier(MPI_COMM_WORLD);
    else if (actor != last_actor && rank == last_actor) MPI_Send(NULL, 0, MPI_BYTE, actor, 0, MPI_COMM_WORLD);
    else if (actor != last_actor && rank == actor) MPI_Recv(NULL, 0, MPI_BYTE, last_actor, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    last_actor = actor;
}

/* Only the first handle's shared pointer is used. */
static void alone(MPI_File file, MPI_File first, int uses_pointer) {
    int actor = below(ranks), kind = below(10);
    long len = any_length(), offset = any_offset(len);
    MPI_Status status;
    MPI_Offset size;
    pass_to(actor);
    if (kind < 4) {
        note_write(actor, offset, len, 0);
        if (rank == actor) OK(MPI_File_write_at(file, offset, bytes, len, MPI_BYTE, &status));
    } else if (kind == 4 && uses_pointer && pointer + len <= SIZE) {
        note_write(actor, pointer, len, 0);
        hot_spot = pointer, pointer += len;
        if (rank == actor) OK(MPI_File_write_shared(first, bytes, len, MPI_BYTE, &status));
    } else if (kind == 5 && rank == actor) {
        OK(MPI_File_get_size(file, &size));
        EQUAL(size, model_size);
    } else if (rank == actor) {
        OK(MPI_File_read_at(file, offset, bytes, len, MPI_BYTE, &status));
        check_read(&status, offset, len);
    }
}

static void together(MPI_File file) {
    int kind = below(8);
    long len = any_length() / ranks + 1, offset = any_offset(ranks * (len + BLOCK) * STRIDE / BLOCK);
    MPI_Status status;
    pass_to(-1);
    if (kind < 3) {
        for (int writer = 0; writer < ranks; writer++) note_write(writer, offset + writer * len, len, 0);
        OK(MPI_File_write_at_all(file, offset + rank * len, bytes, len, MPI_BYTE, &status));
    } else if (kind < 5) {
        /* Two ranks' blocks alternate, with a gap after each pair. */
        MPI_Datatype tile = padded(BLOCK, MPI_BYTE, STRIDE);
        for (int writer = 0; writer < 2; writer++) note_write(writer, offset + writer * BLOCK, len, 1);
        OK(MPI_File_set_view(file, offset + rank * BLOCK, MPI_BYTE, tile, "native", MPI_INFO_NULL));
        OK(MPI_File_write_all(file, bytes, rank < 2 ? len : 0, MPI_BYTE, &status));
        OK(MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL));
        MPI_Type_free(&tile);
    } else if (kind == 5 && !below(3)) {
        OK(MPI_File_set_size(file, offset));
        memset(model + offset, 0, SIZE - offset);
        model_size = offset;
    } else {
        offset += (ranks - 1 - rank) * len;
        OK(MPI_File_read_at_all(file, offset, bytes, len, MPI_BYTE, &status));
        check_read(&status, offset, len);
    }
}

/* A rank's own handle comes before the job's, or after. The job's outlast each other in turn. */
static void random_calls(void) {
    int seed = atoi(getenv("SEED")), steps = atoi(getenv("STEPS"));
    MPI_File files[3];
    state = seed, last_actor = -1;
    for (int turn = 0; turn < 3; turn++) {
        int index = (turn + seed) % 3;
        OK(MPI_File_open(index == 2 ? MPI_COMM_SELF : MPI_COMM_WORLD, "data", NEW, MPI_INFO_NULL, &files[index]));
        MPI_Barrier(MPI_COMM_WORLD);
    }
    for (int step = 0; step < steps; step++) {
        /* With some seeds the shared pointer has the file to itself at first, and with others it comes late. */
        int is_early = step < steps / 8, uses_pointer = seed % 2 || !is_early;
        if (is_early && seed % 2 && step % 8) {
            int actor = below(ranks), len = 1 + below(20000);
            pass_to(actor);
            note_write(actor, pointer, len, 0);
            hot_spot = pointer, pointer += len;
            if (rank == actor) OK(MPI_File_write_shared(files[0], bytes, len, MPI_BYTE, MPI_STATUS_IGNORE));
        } else if (!below(60)) {
            int index = below(2);
            pass_to(-1);
            OK(MPI_File_close(&files[index]));
            OK(MPI_File_open(MPI_COMM_WORLD, "data", NEW, MPI_INFO_NULL, &files[index]));
            if (index == 0) OK(MPI_File_seek_shared(files[0], pointer, MPI_SEEK_SET));
        } else if (below(5)) {
            alone(files[below(3)], files[0], uses_pointer);
        } else {
            int index = below(2);
            together(files[index]);
            OK(MPI_File_seek_shared(files[0], pointer, MPI_SEEK_SET));
        }
    }
    pass_to(-1);
    for (int turn = 0; turn < 3; turn++) OK(MPI_File_close(&files[(turn + seed / 3) % 3]));
    if (rank != 0) return;
    FILE *stream = fopen("model", "w");
    EQUAL(fwrite(model, 1, model_size, stream), model_size);
    EQUAL(fclose(stream), 0);
}

MAIN(CASE(random_calls))
