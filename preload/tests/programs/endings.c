/* Jobs that end with "lines" open, on 2 ranks. Each rank first writes 1,000 lines of its letter. */
#include "cases.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static File write_lines(void) {
    File file = open_file(MPI_COMM_WORLD, "lines", NEW);
    for (int i = 0; i < 1000; i++) DO(write_shared, file, rank ? "b\n" : "a\n", 2, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    return file;
}

static void aborts(void) {
    write_lines();
    if (rank == 1) MPI_Abort(MPI_COMM_WORLD, 3);
}

static void exits(void) {
    write_lines();
    if (rank == 0) exit(1);
    /* MPICH's launcher would leave another host's rank waiting. */
    alarm(6);
}

static void all_exit(void) {
    write_lines();
    exit(1);
}

/* Across hosts, the rank that has the bytes answers no more. */
static void aborts_beside_a_stopped_rank(void) {
    File file = open_file(MPI_COMM_WORLD, "lines", NEW);
    DO(write_shared, file, "-\n", 2, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) raise(SIGSTOP);
    usleep(200000);
    MPI_Abort(MPI_COMM_WORLD, 3);
}

/* A child's `exit` runs the hooks that it has inherited. It dies if one starts a thread or writes. */
static void child_exits(void) {
    File file = write_lines();
    DO(write_shared, file, "-\n", 2, MPI_BYTE, MPI_STATUS_IGNORE);
    int status;
    pid_t child = fork();
    if (child == 0) {
        struct sock_filter steps[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 2, 0),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone3, 1, 0),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_pwrite64, 0, 1),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
        EQUAL(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        EQUAL(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){LENGTH(steps), steps}), 0);
        exit(0);
    }
    EQUAL(waitpid(child, &status, 0), child);
    EQUAL(status, 0);
    close_file(&file);
}

MAIN(CASE(aborts), CASE(exits), CASE(all_exit), CASE(aborts_beside_a_stopped_rank), CASE(child_exits))
