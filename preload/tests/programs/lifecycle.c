/* Opening and closing, and what a file leaves behind, on 1 or 2 ranks. */
#include "cases.h"

#include <dirent.h>
#include <errno.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

static void write_letter(File *file) {
    DO(write_ordered, *file, letters, 1, MPI_BYTE, MPI_STATUS_IGNORE);
}

static void write_file(const char *name) {
    File file = open_file(MPI_COMM_WORLD, name, NEW);
    write_letter(&file);
    close_file(&file);
}

static void make_folder(const char *name) { CHECK(mkdir(name, 0755) == 0 || errno == EEXIST); }

static int count_entries(const char *name) {
    DIR *folder = opendir(name);
    int count = 0;
    while (readdir(folder)) count++;
    closedir(folder);
    return count - 2;
}

static int count_shared_mappings(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char access[5];
    int count = 0;
    while (fscanf(maps, "%*s %4s%*[^\n]", access) == 1) count += access[3] == 's';
    fclose(maps);
    return count;
}

/* Both libraries hand out the handle that was freed last, or the lowest. */
static int next_communicator(void) {
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    int number = MPI_Comm_c2f(comm) & 0xffff;
    MPI_Comm_free(&comm);
    return number;
}

static void short_name(void) { write_file("a"); }

static void odd_names(void) {
    write_file("with two spaces");
    write_file("not-utf8-\xff");
}

static void long_name(void) {
    char name[256] = {0};
    write_file(memset(name, 'n', 255));
}

static void long_path(void) {
    char path[1001] = {0};
    for (int end = 99; end < 999; end += 100) {
        memset(path + end - 99, 'p', 99);
        make_folder(path);
        path[end] = '/';
    }
    memset(path + 900, 'p', 100);
    write_file(path);
}

static void side_files(void) {
    make_folder("alone");
    File file = open_file(MPI_COMM_WORLD, "alone/data", NEW);
    DO(write_shared, file, "-", 1, MPI_BYTE, MPI_STATUS_IGNORE);
    write_letter(&file);
    EQUAL(count_entries("alone"), 1);
    close_file(&file);
}

static void delete_after_chdir(void) {
    make_folder("elsewhere");
    File file = open_file(MPI_COMM_WORLD, "doomed", NEW | MPI_MODE_DELETE_ON_CLOSE);
    EQUAL(chdir("elsewhere"), 0);
    write_letter(&file);
    close_file(&file);
    EQUAL(chdir(".."), 0);
    MPI_Barrier(MPI_COMM_WORLD);
    EQUAL(count_entries("elsewhere"), 0);
    EQUAL(access("doomed", F_OK), -1);
}

static void device(void) {
    File file = open_file(MPI_COMM_WORLD, "/dev/zero", MPI_MODE_RDONLY);
    close_file(&file);
}

static void aborts(void) {
    File file = open_file(MPI_COMM_WORLD, "data", NEW);
    write_letter(&file);
    POINTER_IS(file, 2);
    MPI_Abort(MPI_COMM_WORLD, 3);
}

/* This gives up root's rights for good. */
static void read_only_folder(void) {
    make_folder("sealed");
    File filled = open_filled(MPI_COMM_WORLD, "sealed/data", MPI_MODE_RDONLY, 2);
    close_file(&filled);
    MPI_Barrier(MPI_COMM_WORLD);
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[2] = {{0}};
    EQUAL(syscall(SYS_capset, &header, none), 0);
    EQUAL(chmod("sealed", 0555), 0);
    EQUAL(creat("sealed/other", 0644), -1);
    File file = open_file(MPI_COMM_WORLD, "sealed/data", MPI_MODE_RDONLY);
    char byte = '.';
    DO(read_ordered, file, &byte, 1, MPI_BYTE, MPI_STATUS_IGNORE);
    EQUAL(byte, rank);
    close_file(&file);
    MPI_Barrier(MPI_COMM_WORLD);
    EQUAL(chmod("sealed", 0755), 0);
}

/* This breaks the locks for good. */
static void no_file_locks(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fcntl, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, F_SETLK, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, F_SETLKW, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    EQUAL(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    EQUAL(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){LENGTH(steps), steps}), 0);
    CHECK(lockf(STDERR_FILENO, F_LOCK, 1) == -1 && errno == ENOSYS);
    File file = open_file(MPI_COMM_WORLD, "unlocked", NEW);
    for (int i = 0; i < 100; i++) DO(write_shared, file, "-", 1, MPI_BYTE, MPI_STATUS_IGNORE);
    write_letter(&file);
    close_file(&file);
}

static void failed_opening(void) {
    write_file("present");
    MPI_File file;
    int code = MPI_File_open(MPI_COMM_WORLD, rank ? "absent" : "present", MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
    EQUAL(class_of(code), MPI_ERR_NO_SUCH_FILE);
    write_file("afterwards");
}

static void leaks(void) {
    int descriptors = 0, mappings = 0;
    for (int round = 0; round < atoi(getenv("ROUNDS")); round++) {
        write_file("reopened");
        if (round != 20) continue;
        descriptors = count_entries("/proc/self/fd");
        mappings = count_shared_mappings();
    }
    EQUAL(count_entries("/proc/self/fd"), descriptors);
    EQUAL(count_shared_mappings(), mappings);
    CHECK(next_communicator() < 32);
}

static void many_files(void) {
    static File files[600];
    static char names[600][16];
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    EQUAL(setrlimit(RLIMIT_NOFILE, &limit), 0);
    for (int i = 0; i < LENGTH(files); i++) {
        sprintf(names[i], "many-%d", i);
        files[i] = open_file(MPI_COMM_WORLD, names[i], NEW);
    }
    for (int i = 0; i < LENGTH(files); i++) {
        write_letter(&files[i]);
        close_file(&files[i]);
    }
    write_file("room-again");
}

static int finish_file(MPI_Comm comm, int key, void *file, void *unused) {
    (void)comm, (void)key, (void)unused;
    write_letter(file);
    close_file(file);
    return MPI_SUCCESS;
}

/* The attribute is set before any file is open, as a library would on starting. */
static void closed_in_finalize(void) {
    static File file;
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, finish_file, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, &file);
    file = open_file(MPI_COMM_WORLD, "finalize", NEW);
    write_letter(&file);
}

/* No line is printed for it, but only our pointer refuses this seek on both ranks. */
static void never_closed(void) {
    File file = open_file(MPI_COMM_WORLD, "unclosed", NEW);
    write_letter(&file);
    GIVES(MPI_ERR_NOT_SAME, seek_shared, file, rank, MPI_SEEK_SET);
}

MAIN(CASE(short_name), CASE(odd_names), CASE(long_name), CASE(long_path), CASE(side_files),
     CASE(delete_after_chdir), CASE(aborts), CASE(read_only_folder), CASE(no_file_locks),
     CASE(failed_opening), CASE(leaks), CASE(many_files), CASE(closed_in_finalize),
     CASE(never_closed), CASE(device))
