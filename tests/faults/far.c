/* Counts the messages that a process sends to other hosts, which have equal blocks of the job's ranks.
 * It appends a byte for each to the file $FAR_DIR/RANK, once that exists. */
#include <fcntl.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { HOSTS = 2 };

static void count(const void *data, int len, int to, int tag, MPI_Comm comm) {
  /* Notices, by which long waits look for a deadlock, depend on the scheduler. */
  if (tag == 0 && len >= 8 && ((const uint64_t *)data)[len / 8 - 1] == 0) return;
  MPI_Group group, world;
  int rank, size, receiver;
  PMPI_Comm_group(comm, &group);
  PMPI_Comm_group(MPI_COMM_WORLD, &world);
  PMPI_Group_translate_ranks(group, 1, &to, world, &receiver);
  PMPI_Group_rank(world, &rank);
  PMPI_Group_size(world, &size);
  PMPI_Group_free(&group);
  PMPI_Group_free(&world);
  if (rank * HOSTS / size == receiver * HOSTS / size) return;
  char path[4096];
  snprintf(path, sizeof path, "%s/%d", getenv("FAR_DIR"), rank);
  int fd = open(path, O_WRONLY | O_APPEND);
  if (fd >= 0 && (write(fd, "", 1) != 1 || close(fd) != 0)) abort();
}

#define SEND(name)                                                                                  \
  int name(const void *data, int len, MPI_Datatype type, int to, int tag, MPI_Comm comm,            \
           MPI_Request *request) {                                                                  \
    count(data, len, to, tag, comm);                                                                \
    return P##name(data, len, type, to, tag, comm, request);                                        \
  }

SEND(MPI_Isend)
SEND(MPI_Issend)
