/* What the programs that stand for real ones share: checks, and a clock for all ranks together. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static int rank, ranks;
static double started;

static void require(int holds, const char *complaint) {
  if (holds) return;
  fprintf(stderr, "FAILED on rank %d: %s\n", rank, complaint);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

/* A library loads its I/O modules at the first opening, so this makes one beside the first argument. */
static void begin(int *argc, char ***argv) {
  char first[4096];
  MPI_File file;
  MPI_Init(argc, argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
  require(*argc > 1, "name a file");
  snprintf(first, sizeof first, "%s-first", (*argv)[1]);
  MPI_File_open(MPI_COMM_WORLD, first, MPI_MODE_WRONLY | MPI_MODE_CREATE, MPI_INFO_NULL, &file);
  MPI_File_close(&file);
}

static void start_clock(void) {
  MPI_Barrier(MPI_COMM_WORLD);
  started = MPI_Wtime();
}

/* Prints the MB/s of all ranks together. */
static void stop_clock(const char *direction, const char *pattern, double bytes) {
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) printf("%s_%s %g\n", direction, pattern, bytes / (MPI_Wtime() - started) / 1e6);
}
