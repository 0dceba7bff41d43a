/* Stands in for a GPU's driver and for a library that knows it. A buffer that `device_buffer` gives
 * faults when it is touched, except within MPI_Pack and MPI_Unpack. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 4096 };
static char *page;

char *device_buffer(const char *text) {
    page = mmap(NULL, PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    strcpy(page, text);
    mprotect(page, PAGE, PROT_NONE);
    return page;
}

#define UNLOCKED(name, ...)                                       \
    mprotect(page, PAGE, PROT_READ | PROT_WRITE);                 \
    int code = ((typeof(name) *)dlsym(RTLD_NEXT, #name))(__VA_ARGS__); \
    mprotect(page, PAGE, PROT_NONE);                              \
    return code

int PMPI_Pack(const void *items, int count, MPI_Datatype type, void *packed, int size, int *at, MPI_Comm comm) {
    UNLOCKED(PMPI_Pack, items, count, type, packed, size, at, comm);
}

int PMPI_Unpack(const void *packed, int size, int *at, void *items, int count, MPI_Datatype type, MPI_Comm comm) {
    UNLOCKED(PMPI_Unpack, packed, size, at, items, count, type, comm);
}
