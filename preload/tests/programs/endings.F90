! Writes 1,000 lines to "lines", and ends with the file open: by MPI_Abort if it is given an argument,
! and otherwise by `error stop`. -DUSE_MPI_F08 chooses that binding.
program endings
#if defined(USE_MPI_F08)
  use mpi_f08
  implicit none
  type(MPI_File) :: file
#else
  use mpi
  implicit none
  integer :: file
#endif
  integer :: error, i

  call MPI_Init(error)
  call MPI_File_open(MPI_COMM_WORLD, 'lines', MPI_MODE_CREATE + MPI_MODE_WRONLY, MPI_INFO_NULL, &
                     file, error)
  do i = 1, 1000
    call MPI_File_write_shared(file, 'a' // new_line('a'), 2, MPI_CHARACTER, MPI_STATUS_IGNORE, error)
  end do
  if (command_argument_count() > 0) call MPI_Abort(MPI_COMM_WORLD, 3, error)
  error stop 1
end program
