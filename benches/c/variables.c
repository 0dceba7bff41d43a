/* Times PnetCDF with ten small record variables, each written and read by a collective call for each step.
 *
 *   variables FILE STEPS
 */
#include <pnetcdf.h>

#include "timing.h"

enum { VARIABLES = 10, CELLS = 64 };

static void ok(int code) { require(code == NC_NOERR, ncmpi_strerror(code)); }

static void transfer(int file, int steps, int writes) {
  for (int step = 0; step < steps; step++)
    for (int variable = 0; variable < VARIABLES; variable++) {
      MPI_Offset start[] = {step, rank * CELLS}, count[] = {1, CELLS};
      int cells[CELLS], first = ((step * VARIABLES + variable) * ranks + rank) * CELLS;
      for (int cell = 0; cell < CELLS; cell++) cells[cell] = writes ? first + cell : -1;
      ok(writes ? ncmpi_put_vara_int_all(file, variable, start, count, cells)
                : ncmpi_get_vara_int_all(file, variable, start, count, cells));
      for (int cell = 0; cell < CELLS; cell++) require(cells[cell] == first + cell, "a cell was read wrong");
    }
  ok(ncmpi_close(file));
  stop_clock(writes ? "write" : "read", "pnetcdf/variables", 4.0 * steps * VARIABLES * ranks * CELLS);
}

int main(int argc, char **argv) {
  int file, dimensions[2], variable;
  begin(&argc, &argv);
  require(argc == 3 && atoi(argv[2]) > 0, "usage: variables FILE STEPS");

  start_clock();
  ok(ncmpi_create(MPI_COMM_WORLD, argv[1], NC_CLOBBER | NC_64BIT_DATA, MPI_INFO_NULL, &file));
  ok(ncmpi_def_dim(file, "step", NC_UNLIMITED, &dimensions[0]));
  ok(ncmpi_def_dim(file, "cell", ranks * CELLS, &dimensions[1]));
  for (char name[] = "a"; *name < 'a' + VARIABLES; ++*name)
    ok(ncmpi_def_var(file, name, NC_INT, 2, dimensions, &variable));
  ok(ncmpi_enddef(file));
  transfer(file, atoi(argv[2]), 1);

  start_clock();
  ok(ncmpi_open(MPI_COMM_WORLD, argv[1], NC_NOWRITE, MPI_INFO_NULL, &file));
  transfer(file, atoi(argv[2]), 0);
  return MPI_Finalize();
}
