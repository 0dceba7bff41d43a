/* Times opening and closing: of new files, and of the same again to write and to read.
 *
 *   openings FILE COUNT
 *
 * Each rank moves one block, which it checks. The rates are openings a second.
 */
#include <string.h>

#include "timing.h"

int main(int argc, char **argv) {
  static const char *const NAMES[] = {"openings/new", "openings/old", "openings/old"};
  static const int MODES[] = {MPI_MODE_WRONLY | MPI_MODE_CREATE, MPI_MODE_WRONLY, MPI_MODE_RDONLY};
  static char block[1 << 17], got[sizeof block];
  begin(&argc, &argv);
  require(argc == 3 && atoi(argv[2]) > 0, "usage: openings FILE COUNT");
  memset(block, 'a' + rank, sizeof block);
  for (int kind = 0; kind < 3; kind++) {
    start_clock();
    for (int index = 0; index < atoi(argv[2]); index++) {
      char path[4096];
      MPI_File file;
      snprintf(path, sizeof path, "%s-%d", argv[1], index);
      MPI_File_open(MPI_COMM_WORLD, path, MODES[kind], MPI_INFO_NULL, &file);
      if (kind < 2) MPI_File_write_at(file, rank * sizeof block, block, sizeof block, MPI_BYTE, MPI_STATUS_IGNORE);
      else MPI_File_read_at(file, rank * sizeof block, got, sizeof got, MPI_BYTE, MPI_STATUS_IGNORE);
      require(kind < 2 || !memcmp(got, block, sizeof got), "a block was read wrong");
      MPI_File_close(&file);
    }
    stop_clock(kind < 2 ? "write" : "read", NAMES[kind], 1e6 * atoi(argv[2]));
  }
  return MPI_Finalize();
}
