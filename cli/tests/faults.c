/* Preloaded, this makes the fault that FAULT names. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <mpi.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int is(const char *fault) { return !strcmp(getenv("FAULT"), fault); }

int fdatasync(int descriptor) {
    int (*next)(int) = dlsym(RTLD_NEXT, "fdatasync");
    return is("sync") ? (errno = EIO, -1) : next(descriptor);
}

int MPI_File_write_shared(MPI_File file, const void *data, int count, MPI_Datatype type, MPI_Status *status) {
    if (is("interrupt")) kill(getpid(), SIGTERM);
    while (is("interrupt") || is("hang")) pause();
    if (is("overwrite")) return MPI_File_write_at(file, 0, data, count, type, status);
    return PMPI_File_write_shared(file, data, count, type, status);
}
