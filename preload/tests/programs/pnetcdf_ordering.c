/* PnetCDF's independent mode, for which it opens the file a second time. */
#include "cases.h"

#include <pnetcdf.h>

#define DONE(call) EQUAL(call, NC_NOERR)

/* The header, with no records, goes through the first opening, and their count through the second. */
static void one_record(void) {
    int file, step, series, value = 7;
    MPI_Offset records, first = 0;
    DONE(ncmpi_create(MPI_COMM_WORLD, "record.nc", NC_CLOBBER, MPI_INFO_NULL, &file));
    DONE(ncmpi_def_dim(file, "step", NC_UNLIMITED, &step));
    DONE(ncmpi_def_var(file, "series", NC_INT, 1, &step, &series));
    DONE(ncmpi_enddef(file));
    DONE(ncmpi_begin_indep_data(file));
    if (rank == 0) DONE(ncmpi_put_var1_int(file, series, &first, &value));
    DONE(ncmpi_close(file));

    value = 0;
    DONE(ncmpi_open(MPI_COMM_WORLD, "record.nc", NC_NOWRITE, MPI_INFO_NULL, &file));
    DONE(ncmpi_inq_dimlen(file, step, &records));
    EQUAL(records, 1);
    DONE(ncmpi_get_var1_int_all(file, series, &first, &value));
    EQUAL(value, 7);
    DONE(ncmpi_close(file));
}

MAIN(CASE(one_record))
