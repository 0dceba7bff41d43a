/* Times the access patterns of real programs, from open to close, on whatever MPI it runs on.
 *
 *   patterns FILE STORED SCALE [FILTER]
 *
 * Each word of a file holds its own index, but a new gap may hold anything. Each rank checks what it reads back,
 * and rank 0 checks all of STORED, which is the server's copy of FILE. SCALE multiplies the sizes, and
 * FILTER is a regular expression for the patterns' names.
 */
#include <regex.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include "timing.h"

typedef enum { INDEPENDENT, COLLECTIVE, OWN_FILE, UNDER_A_VIEW, SHARED } Way;

/* The ranks' records alternate, and a gap follows each. Lengths are in words. */
typedef struct {
  const char *name;
  Way way;
  long record, gap, count;
} Pattern;

static const Pattern PATTERNS[] = {
    {"records/47008/independent", INDEPENDENT, 5876, 0, 1000},
    {"records/47008/collective", COLLECTIVE, 5876, 0, 1000},
    {"records/47008/own-file", OWN_FILE, 5876, 0, 1000},
    {"records/512/collective", COLLECTIVE, 64, 0, 4000},
    {"gaps/48/collective", UNDER_A_VIEW, 6, 3, 100000},
    {"shared/1MiB", SHARED, 131072, 0, 50},
};

static long first_word(Pattern pattern, long index) {
  return (pattern.way == OWN_FILE ? index : index * ranks + rank) * (pattern.record + pattern.gap);
}

static void transfer(Pattern pattern, const char *path, uint64_t *words, int writes) {
  MPI_File file;
  MPI_Datatype word = MPI_UINT64_T, tile;
  MPI_Status *ignored = MPI_STATUS_IGNORE;
  int mode = writes ? MPI_MODE_WRONLY | MPI_MODE_CREATE : MPI_MODE_RDONLY, len = pattern.record;
  start_clock();
  MPI_File_open(pattern.way == OWN_FILE ? MPI_COMM_SELF : MPI_COMM_WORLD, path, mode, MPI_INFO_NULL, &file);
  if (pattern.way == UNDER_A_VIEW) {
    MPI_Type_vector(pattern.count, len, ranks * (len + pattern.gap), word, &tile);
    MPI_Type_commit(&tile);
    MPI_File_set_view(file, 8 * first_word(pattern, 0), word, tile, "native", MPI_INFO_NULL);
    if (writes) MPI_File_write_all(file, words, pattern.count * len, word, ignored);
    else MPI_File_read_all(file, words, pattern.count * len, word, ignored);
    MPI_Type_free(&tile);
  }
  for (long index = 0; index < pattern.count && pattern.way != UNDER_A_VIEW; index++) {
    uint64_t *record = words + index * len;
    MPI_Offset at = 8 * first_word(pattern, index);
    if (pattern.way == SHARED) MPI_File_write_shared(file, record, len, word, ignored);
    else if (pattern.way == COLLECTIVE && writes) MPI_File_write_at_all(file, at, record, len, word, ignored);
    else if (pattern.way == COLLECTIVE) MPI_File_read_at_all(file, at, record, len, word, ignored);
    else if (writes) MPI_File_write_at(file, at, record, len, word, ignored);
    else MPI_File_read_at(file, at, record, len, word, ignored);
  }
  MPI_File_close(&file);
  stop_clock(writes ? "write" : "read", pattern.name, 8.0 * ranks * pattern.count * len);
}

/* Records at the shared pointer may come in any order. A stock library can lose some, which the table shows. */
static void check_stored(Pattern pattern, const char *stored) {
  long period = pattern.record + pattern.gap, total = pattern.count * (pattern.way == OWN_FILE ? 1 : ranks), found = 0;
  uint64_t *record = malloc(8 * period);
  char *is_seen = calloc(total, 1);
  FILE *file = fopen(stored, "rb");
  require(file != NULL, "the stored file cannot be opened");
  int is_right = 1;
  for (long len; is_right && (len = fread(record, 8, period, file)) > 0; found++) {
    uint64_t number = pattern.way == SHARED ? record[0] / period : (uint64_t)found;
    is_right = len >= pattern.record && number < (uint64_t)total && !is_seen[number]++;
    for (long word = 0; word < pattern.record; word++) is_right &= record[word] == number * period + word;
  }
  if (!is_right || found < total) printf("wrong write_%s\n", pattern.name);
  fclose(file), free(is_seen), free(record);
}

static void measure(Pattern pattern, const char *folder_path, const char *stored_path) {
  char path[4096], stored[4096];
  int owner = pattern.way == OWN_FILE ? rank : 0;
  static int serial;
  snprintf(path, sizeof path, "%s-%d-%d", folder_path, ++serial, owner);
  snprintf(stored, sizeof stored, "%s-%d-%d", stored_path, serial, owner);
  long len = pattern.count * pattern.record;
  uint64_t *written = malloc(8 * len), *read = malloc(8 * len);
  for (long word = 0; word < len; word++) {
    written[word] = first_word(pattern, word / pattern.record) + word % pattern.record;
    /* This also takes the page faults off the clock. */
    read[word] = -1;
  }
  transfer(pattern, path, written, 1);
  if (rank == owner) check_stored(pattern, stored);
  if (pattern.way != SHARED) {
    transfer(pattern, path, read, 0);
    require(!memcmp(read, written, 8 * len), "a word was read wrong");
  }
  if (rank == owner) unlink(path);
  free(written), free(read);
}

int main(int argc, char **argv) {
  regex_t filter;
  begin(&argc, &argv);
  require(argc >= 4 && atoi(argv[3]) > 0 && !regcomp(&filter, argc > 4 ? argv[4] : ".", REG_EXTENDED),
          "usage: patterns FILE STORED SCALE [FILTER]");
  for (size_t index = 0; index < sizeof PATTERNS / sizeof *PATTERNS; index++) {
    Pattern pattern = PATTERNS[index];
    pattern.count *= atoi(argv[3]);
    if (!regexec(&filter, pattern.name, 0, NULL, 0)) measure(pattern, argv[1], argv[2]);
  }
  return MPI_Finalize();
}
