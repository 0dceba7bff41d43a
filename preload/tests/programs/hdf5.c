/* Writes a parallel HDF5 file, and then reads it back and checks it.
 *
 *   hdf5 FILE contiguous|chunked|tiny collective|independent SIZE
 *
 * That is a cube with SIZE doubles on an edge; such a square in chunks of 100 by 100; or SIZE small
 * datasets. The ranks divide the last dimension, and have ghost cells around their parts. It prints
 * the MB/s of the write, from creating through flushing to closing, and those of the read. */
#include <hdf5.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECKED(call) checked(call, #call)

static int rank, ranks, is_chunked, datasets = 1;
static hsize_t shape[3] = {1, 1, 1}, start[3], count[3], padded[3];
static hid_t in_file, in_memory, transfer, opening;

static hid_t checked(hid_t result, const char *what) {
    if (result >= 0) return result;
    fprintf(stderr, "FAILED on rank %d: %s\n", rank, what);
    return MPI_Abort(MPI_COMM_WORLD, 1);
}

/* Each cell has its index in the whole array, and each ghost cell -1. */
static double *cells(void) {
    double *all = malloc(padded[0] * padded[1] * padded[2] * sizeof *all), *next = all;
    for (hsize_t x = 0; x < padded[0]; x++)
        for (hsize_t y = 0; y < padded[1]; y++)
            for (hsize_t z = 0; z < padded[2]; z++) {
                int is_ghost = x - 1 >= count[0] || y - 1 >= count[1] || z - 1 >= count[2];
                *next++ = is_ghost ? -1.0 : ((x - 1) * shape[1] + y - 1) * shape[2] + start[2] + z - 1;
            }
    return all;
}

static void write_file(const char *path, const double *values) {
    hid_t file = CHECKED(H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, opening));
    hid_t layout = H5Pcreate(H5P_DATASET_CREATE);
    if (is_chunked) CHECKED(H5Pset_chunk(layout, 3, (hsize_t[]){1, 100, 100}));
    for (int index = 0; index < datasets; index++) {
        char name[16];
        sprintf(name, "%d", index);
        hid_t set = CHECKED(H5Dcreate2(file, name, H5T_NATIVE_DOUBLE, in_file, H5P_DEFAULT, layout, H5P_DEFAULT));
        CHECKED(H5Dwrite(set, H5T_NATIVE_DOUBLE, in_memory, in_file, transfer, values));
        CHECKED(H5Dclose(set));
    }
    CHECKED(H5Fflush(file, H5F_SCOPE_GLOBAL));
    CHECKED(H5Fclose(file));
}

static void check_file(const char *path, const double *expected) {
    size_t len = padded[0] * padded[1] * padded[2];
    double *got = malloc(len * sizeof *got);
    hid_t file = CHECKED(H5Fopen(path, H5F_ACC_RDONLY, opening));
    for (int index = 0; index < datasets; index++) {
        char name[16];
        sprintf(name, "%d", index);
        for (size_t i = 0; i < len; i++) got[i] = -1;
        hid_t set = CHECKED(H5Dopen2(file, name, H5P_DEFAULT));
        CHECKED(H5Dread(set, H5T_NATIVE_DOUBLE, in_memory, in_file, transfer, got));
        CHECKED(memcmp(got, expected, len * sizeof *got) ? -1 : 0);
        CHECKED(H5Dclose(set));
    }
    CHECKED(H5Fclose(file));
    free(got);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    CHECKED(argc == 5 && atoi(argv[4]) > 0 ? 0 : -1);
    is_chunked = !strcmp(argv[2], "chunked");
    if (!strcmp(argv[2], "tiny")) {
        datasets = atoi(argv[4]), shape[1] = 4, shape[2] = 4 * ranks;
    } else {
        for (int i = is_chunked; i < 3; i++) shape[i] = atoi(argv[4]);
    }
    memcpy(count, shape, sizeof shape);
    start[2] = shape[2] * rank / ranks, count[2] = shape[2] * (rank + 1) / ranks - start[2];
    for (int i = 0; i < 3; i++) padded[i] = count[i] + 2;
    in_file = H5Screate_simple(3, shape, NULL), in_memory = H5Screate_simple(3, padded, NULL);
    CHECKED(H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start, NULL, count, NULL));
    CHECKED(H5Sselect_hyperslab(in_memory, H5S_SELECT_SET, (hsize_t[]){1, 1, 1}, NULL, count, NULL));
    transfer = H5Pcreate(H5P_DATASET_XFER), opening = H5Pcreate(H5P_FILE_ACCESS);
    if (!strcmp(argv[3], "collective")) CHECKED(H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE));
    CHECKED(H5Pset_fapl_mpio(opening, MPI_COMM_WORLD, MPI_INFO_NULL));
    double *values = cells();

    /* A library loads its I/O modules at the first opening. */
    CHECKED(H5Fclose(CHECKED(H5Fcreate(argv[1], H5F_ACC_TRUNC, H5P_DEFAULT, opening))));
    MPI_Barrier(MPI_COMM_WORLD);
    double begun = MPI_Wtime();
    write_file(argv[1], values);
    MPI_Barrier(MPI_COMM_WORLD);
    double bytes = datasets * shape[0] * shape[1] * shape[2] * sizeof(double), time = MPI_Wtime() - begun;
    if (rank == 0) printf("write_hdf5/%s/%s %g\n", argv[2], argv[3], bytes / time / 1e6);
    check_file(argv[1], values);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("read_hdf5/%s/%s %g\n", argv[2], argv[3], bytes / (MPI_Wtime() - begun - time) / 1e6);
    free(values);
    return MPI_Finalize();
}
