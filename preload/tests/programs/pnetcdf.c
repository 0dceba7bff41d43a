/* Writes the file "data.nc" with PnetCDF, by collective, independent and nonblocking calls, and reads
 * it back. The ranks' columns alternate in pairs. */
#include <pnetcdf.h>
#include <stdio.h>
#include <string.h>

#define OK(call) ok(call, #call)

enum { ROWS = 50, STEPS = 3 };

static void ok(int code, const char *what) {
    if (code == NC_NOERR) return;
    fprintf(stderr, "FAILED: %s: %s\n", what, ncmpi_strerror(code));
    MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv) {
    int rank, ranks, file, dimensions[3], grid, series, strided, requests[STEPS], own[ROWS * 2], got[ROWS * 2];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int i = 0; i < ROWS * 2; i++) own[i] = 1000 * rank + i;
    MPI_Offset start[] = {0, 0, 2 * rank}, count[] = {1, ROWS, 2};

    OK(ncmpi_create(MPI_COMM_WORLD, "data.nc", NC_CLOBBER | NC_64BIT_DATA, MPI_INFO_NULL, &file));
    OK(ncmpi_def_dim(file, "step", NC_UNLIMITED, &dimensions[0]));
    OK(ncmpi_def_dim(file, "row", ROWS, &dimensions[1]));
    OK(ncmpi_def_dim(file, "column", 2 * ranks, &dimensions[2]));
    OK(ncmpi_def_var(file, "grid", NC_DOUBLE, 2, dimensions + 1, &grid));
    OK(ncmpi_def_var(file, "strided", NC_INT, 2, dimensions + 1, &strided));
    OK(ncmpi_def_var(file, "series", NC_INT, 3, dimensions, &series));
    OK(ncmpi_enddef(file));
    OK(ncmpi_put_vara_int_all(file, grid, start + 1, count + 1, own));
    for (start[0] = 0; start[0] < STEPS; start[0]++)
        OK(ncmpi_iput_vara_int(file, series, start, count, own, &requests[start[0]]));
    OK(ncmpi_wait_all(file, STEPS, requests, NULL));
    OK(ncmpi_begin_indep_data(file));
    OK(ncmpi_put_vars_int(file, strided, (MPI_Offset[]){0, rank}, count + 1, (MPI_Offset[]){1, ranks}, own));
    OK(ncmpi_end_indep_data(file));
    OK(ncmpi_close(file));

    OK(ncmpi_open(MPI_COMM_WORLD, "data.nc", NC_NOWRITE, MPI_INFO_NULL, &file));
    start[0] = STEPS - 1;
    OK(ncmpi_get_vara_int_all(file, series, start, count, got));
    OK(memcmp(got, own, sizeof own) ? NC_EINVAL : NC_NOERR);
    OK(ncmpi_close(file));
    return MPI_Finalize();
}
