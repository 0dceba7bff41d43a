/* Preloaded into the ranks of flaky.rs, to do what a network file system does and a local one
 * never will. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Only what has "flaky" in its path is disturbed, which spares MPI's own files. */
static int is_flaky(int fd) {
    char link[32], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/flaky-");
}

/* Every other call is. */
static int is_interrupted(int fd) {
    static _Thread_local unsigned calls;
    if (!is_flaky(fd) || calls++ % 2) return 0;
    errno = EINTR;
    return 1;
}

static size_t shortened(int fd, size_t len) { return is_flaky(fd) ? len - len / 3 : len; }

/* A file named fail-CALL-PID in the current folder orders one failure. Its length is how many
 * calls succeed first. */
static int fails(const char *call) {
    char order[64];
    struct stat status;
    snprintf(order, sizeof order, "fail-%s-%d", call, getpid());
    if (stat(order, &status) < 0) return 0;
    if (status.st_size > 0) return truncate(order, status.st_size - 1);
    unlink(order);
    errno = EIO;
    return 1;
}

ssize_t pwrite64(int fd, const void *data, size_t len, off64_t at) {
    return is_interrupted(fd) ? -1 : syscall(SYS_pwrite64, fd, data, shortened(fd, len), at);
}

ssize_t pread64(int fd, void *buffer, size_t len, off64_t at) {
    return is_interrupted(fd) ? -1 : syscall(SYS_pread64, fd, buffer, shortened(fd, len), at);
}

int ftruncate64(int fd, off64_t len) {
    return is_interrupted(fd) ? -1 : syscall(SYS_ftruncate, fd, len);
}

int posix_fallocate(int fd, off_t at, off_t len) {
    return is_interrupted(fd) || fallocate(fd, 0, at, len) < 0 ? errno : 0;
}

int fdatasync(int fd) {
    return is_interrupted(fd) || fails("fdatasync") ? -1 : syscall(SYS_fdatasync, fd);
}

int fsync(int fd) { return is_interrupted(fd) || fails("fsync") ? -1 : syscall(SYS_fsync, fd); }

/* The last step of attaching a segment; MPI libraries patch `shmat` for themselves. Their own
 * segments are spared. */
int shmctl(int id, int command, struct shmid_ds *status) {
    Dl_info caller;
    int is_mpi = dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, ".so");
    if (!is_mpi && command == IPC_STAT && fails("shmctl")) return -1;
    return syscall(SYS_shmctl, id, command, status);
}
