/* A parent and the child that it spawns, which has no drop-in, write one file in order. With an
 * argument, the parent's call must be refused. */
#include <mpi.h>
#include <stddef.h>

int main(int argc, char **argv) {
    MPI_Comm other, both;
    MPI_File file;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&other);
    int is_child = other != MPI_COMM_NULL;
    if (!is_child) {
        char *arguments[] = {"-u", "LD_PRELOAD", "OMPI_MCA_btl_tcp_if_include=lo", argv[0], NULL};
        MPI_Comm_spawn("env", arguments, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other,
                       MPI_ERRCODES_IGNORE);
    }
    MPI_Intercomm_merge(other, is_child, &both);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(both, "family", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_set_errhandler(file, MPI_ERRORS_RETURN);
    int code = MPI_File_write_ordered(file, is_child ? "c" : "p", 1, MPI_CHAR, MPI_STATUS_IGNORE);
    if (code != (argc > 1 ? MPI_ERR_UNSUPPORTED_OPERATION : MPI_SUCCESS)) return 1;
    MPI_File_close(&file);
    MPI_Comm_free(&both);
    return MPI_Finalize();
}
