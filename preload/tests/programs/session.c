/* A file on a session's communicator, which is used before and after MPI_Finalize. */
#include "cases.h"

int main(int argc, char **argv) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_File file;
    MPI_Offset own;
    MPI_Init(&argc, &argv);
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "test", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm);
    MPI_Comm_rank(comm, &rank);
    OK(MPI_File_open(comm, "session", NEW, MPI_INFO_NULL, &file));
    OK(MPI_File_set_view(file, 1, MPI_SHORT, MPI_SHORT, "native", MPI_INFO_NULL));
    OK(MPI_File_write_ordered(file, rank ? "bb" : "aa", 1, MPI_SHORT, MPI_STATUS_IGNORE));
    OK(MPI_File_seek(file, 7, MPI_SEEK_SET));
    MPI_Finalize();
    OK(MPI_File_write_ordered(file, rank ? "dd" : "cc", 1, MPI_SHORT, MPI_STATUS_IGNORE));
    OK(MPI_File_get_position(file, &own));
    EQUAL(own, 7);
    OK(MPI_File_close(&file));
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    return MPI_Session_finalize(&session);
}
