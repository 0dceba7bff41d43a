/* Seeded random datatypes, in memory and as views, against MPI_Pack and MPI_Unpack. */
#include "cases.h"

enum { ROOM = 1 << 18, MIDDLE = ROOM / 2, MOST = 4 };

/* Whether the type under construction may only go forward, as a view must. */
static int is_forward;

static int between(int low, int high) { return low + random() % (high - low + 1); }

static MPI_Aint extent_of(MPI_Datatype type) {
    MPI_Aint start, extent;
    MPI_Type_get_extent(type, &start, &extent);
    return extent;
}

static void release(MPI_Datatype type) {
    int integers, addresses, types, combiner = MPI_COMBINER_DUP;
#if MPI_VERSION >= 4
    MPI_Count lens[4];
    (void)integers, (void)addresses, (void)types;
    MPI_Type_get_envelope_c(type, lens, lens + 1, lens + 2, lens + 3, &combiner);
#else
    MPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner);
#endif
    if (combiner != MPI_COMBINER_NAMED) MPI_Type_free(&type);
}

/* Half the types are made with large counts, where the library has those. */
#if MPI_VERSION >= 4
#define MAKE(call, ...) (random() % 2 ? MPI_Type_##call(__VA_ARGS__) : LARGE_##call)
#else
#define MAKE(call, ...) MPI_Type_##call(__VA_ARGS__)
#endif
#define WIDE(list) (MPI_Count[]){list[0], list[1], list[2], list[3]}
#define LARGE_contiguous MPI_Type_contiguous_c(count, old, &type)
#define LARGE_vector MPI_Type_vector_c(count, len, stride, old, &type)
#define LARGE_create_hvector MPI_Type_create_hvector_c(count, len, stride * extent + 1, old, &type)
#define LARGE_indexed MPI_Type_indexed_c(count, WIDE(lens), WIDE(places), old, &type)
#define LARGE_create_hindexed MPI_Type_create_hindexed_c(count, WIDE(lens), WIDE(bytes), old, &type)
#define LARGE_create_indexed_block MPI_Type_create_indexed_block_c(count, len, WIDE(places), old, &type)
#define LARGE_create_hindexed_block MPI_Type_create_hindexed_block_c(count, len, WIDE(bytes), old, &type)
#define LARGE_create_struct MPI_Type_create_struct_c(count, WIDE(lens), WIDE(bytes), members, &type)
#define LARGE_create_resized MPI_Type_create_resized_c(old, start, resized, &type)
#define LARGE_create_subarray \
    MPI_Type_create_subarray_c(dimensions, WIDE(sizes), WIDE(parts), WIDE(starts), order, old, &type)
#define LARGE_create_darray \
    MPI_Type_create_darray_c(all, member, dimensions, WIDE(sizes), kinds, blocks, grid, order, old, &type)

static MPI_Datatype random_type(int depth);

static MPI_Datatype random_array(MPI_Datatype old, int is_distributed) {
    int sizes[MOST], parts[MOST], starts[MOST], kinds[MOST], blocks[MOST], grid[MOST], all = 1;
    int dimensions = between(1, 3), order = random() % 2 ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
    for (int i = 0; i < MOST; i++) {
        sizes[i] = between(1, 7), parts[i] = between(1, sizes[i]), starts[i] = between(0, sizes[i] - parts[i]);
        kinds[i] = (int[]){MPI_DISTRIBUTE_NONE, MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC}[random() % 3];
        grid[i] = kinds[i] == MPI_DISTRIBUTE_NONE ? 1 : between(1, 3);
        int least = kinds[i] == MPI_DISTRIBUTE_BLOCK ? (sizes[i] + grid[i] - 1) / grid[i] : 1;
        int is_default = kinds[i] == MPI_DISTRIBUTE_NONE || random() % 2;
        blocks[i] = is_default ? MPI_DISTRIBUTE_DFLT_DARG : least + between(0, 2);
        if (i < dimensions) all *= grid[i];
    }
    MPI_Datatype type;
    int member = random() % all;
    if (is_distributed) MAKE(create_darray, all, member, dimensions, sizes, kinds, blocks, grid, order, old, &type);
    if (!is_distributed) MAKE(create_subarray, dimensions, sizes, parts, starts, order, old, &type);
    return type;
}

static MPI_Datatype random_struct(MPI_Datatype old, int count, const int *lens, int depth) {
    MPI_Datatype type, members[MOST] = {old};
    MPI_Aint bytes[MOST], end = 0;
    for (int i = 0; i < MOST; i++) {
        if (i > 0) members[i] = random_type(depth - 1);
        bytes[i] = is_forward ? end + between(0, 8) : between(-300, 300);
        end = bytes[i] + (lens[i] + 1) * extent_of(members[i]);
    }
    MAKE(create_struct, count, lens, bytes, members, &type);
    for (int i = 1; i < MOST; i++) release(members[i]);
    return type;
}

static MPI_Datatype random_type(int depth) {
    const MPI_Datatype leaves[] = {MPI_BYTE, MPI_SHORT, MPI_INT, MPI_DOUBLE, MPI_SHORT_INT, MPI_DOUBLE_INT};
    if (depth == 0 || random() % 8 == 0) return leaves[random() % LENGTH(leaves)];
    MPI_Datatype old = random_type(depth - 1), type;
    MPI_Aint extent = extent_of(old), bytes[MOST];
    /* One in eight is empty. */
    int count = (between(0, 7) + 1) / 2, len = (between(0, 7) + 2) / 3, lens[MOST], places[MOST];
    int stride = is_forward ? len + between(0, 2) : between(-4, 4), step = between(3, 4);
    /* Open MPI 4 takes a stride of -1 byte for the extent. */
    if (stride * extent == -1 || stride * extent == -2) stride = 3;
    for (int i = 0, is_even = random() % 3 == 0; i < MOST; i++) {
        lens[i] = is_even ? len : between(0, 3);
        places[i] = is_even ? step * i : is_forward ? 4 * i + between(0, 1) : between(-8, 8);
        bytes[i] = places[i] * extent + i;
    }
    MPI_Aint start = is_forward ? 0 : between(-8, 8), resized = is_forward ? 2 * extent : between(-40, 40);
    switch (random() % 12) {
    case 0: MPI_Type_dup(old, &type); break;
    case 1: MAKE(contiguous, count, old, &type); break;
    case 2: MAKE(vector, count, len, stride, old, &type); break;
    case 3: MAKE(create_hvector, count, len, stride * extent + 1, old, &type); break;
    case 4: MAKE(indexed, count, lens, places, old, &type); break;
    case 5: MAKE(create_hindexed, count, lens, bytes, old, &type); break;
    case 6: MAKE(create_indexed_block, count, len, places, old, &type); break;
    case 7: MAKE(create_hindexed_block, count, len, bytes, old, &type); break;
    case 8: MAKE(create_resized, old, start, resized, &type); break;
    case 9: type = random_struct(old, count, lens, depth); break;
    default:
        /* Open MPI distributes no array of empty items. */
        MPI_Type_size(old, &count);
        type = random_array(old, count > 0 && random() % 2);
    }
    release(old);
#ifdef MPICH
    /* Its MPI_Pack can divide by zero on a type with an empty member. */
    MPI_Type_size(type, &count);
    if (count == 0) release(type), type = MPI_INT;
#endif
    return type;
}

static unsigned char image[ROOM], packed[ROOM], got[ROOM], expected[ROOM];

/* Makes the type of this seed, and packs `count` of it from the middle of `image`. It gives the bytes,
 * or -1 if the items do not fit. */
static int pack_random(int seed, int count, MPI_Datatype *type) {
    MPI_Aint first, span;
    int size, end = 0;
    srandom(seed);
    *type = random_type(3);
    MPI_Type_commit(type);
    MPI_Type_size(*type, &size);
    MPI_Type_get_true_extent(*type, &first, &span);
    if (size == 0 || size > ROOM / count || labs(first) + span + count * labs(extent_of(*type)) > MIDDLE) return -1;
    /* Given several at once, the libraries do not always step by the extent that they report. */
    for (int i = 0; i < count; i++)
        MPI_Pack(image + MIDDLE + i * extent_of(*type), 1, *type, packed, ROOM, &end, MPI_COMM_SELF);
    return end;
}

static File open_image(const char *name, int mode) {
    srandom(0);
    for (int i = 0; i < ROOM; i++) image[i] = random();
    FILE *stream = fopen(name, "w");
    fwrite(image, 1, ROOM, stream);
    EQUAL(fclose(stream), 0);
    return open_file(MPI_COMM_SELF, name, mode);
}

static void same(const void *one, const void *other, int len, int seed) {
    if (memcmp(one, other, len)) EQUAL(seed, -1);
}

static void in_memory(void) {
    File file = open_image("memory", MPI_MODE_RDWR);
    int rounds = atoi(getenv("ROUNDS")), tried = 0;
    for (int seed = 1; seed <= rounds; seed++) {
        MPI_Datatype type;
        is_forward = 0;
        int count = 1 + seed % 3, len = pack_random(seed, count, &type);
        if (len > 0) {
            tried++;
            DO(write_at, file, 0, image + MIDDLE, count, type, MPI_STATUS_IGNORE);
            DO(read_at, file, 0, got, len, MPI_BYTE, MPI_STATUS_IGNORE);
            same(got, packed, len, seed);
            /* Bytes that the type names twice get the same value both times. */
            memset(got, 0, ROOM), memset(expected, 0, ROOM);
            for (int i = 0, at = 0; i < count; i++)
                MPI_Unpack(packed, len, &at, expected + MIDDLE + i * extent_of(type), 1, type, MPI_COMM_SELF);
            DO(read_at_all, file, 0, got + MIDDLE, count, type, MPI_STATUS_IGNORE);
            same(got, expected, ROOM, seed);
        }
        release(type);
    }
    CHECK(tried > rounds / 2);
    close_file(&file);
}

static void as_views(void) {
    File file = open_image("views", MPI_MODE_RDONLY);
    int rounds = atoi(getenv("ROUNDS")), tried = 0;
    for (int seed = 1; seed <= rounds; seed++) {
        MPI_Datatype type;
        is_forward = 1;
        int len = pack_random(seed, 3, &type), skipped = len > 0 ? seed % len : 0;
        if (len > 0 && MPI_File_set_view(file.handle, MIDDLE, MPI_BYTE, type, "native", MPI_INFO_NULL) == MPI_SUCCESS) {
            tried++;
            DO(read_at, file, skipped, got, len - skipped, MPI_BYTE, MPI_STATUS_IGNORE);
            same(got, packed + skipped, len - skipped, seed);
            DO(read_shared, file, got, len, MPI_BYTE, MPI_STATUS_IGNORE);
            same(got, packed, len, seed);
        }
        take_errors();
        release(type);
    }
    CHECK(tried > rounds / 2);
    close_file(&file);
}

MAIN(CASE(in_memory), CASE(as_views))
