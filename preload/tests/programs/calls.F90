! Every shared-pointer call, through the binding that -DUSE_MPI_F08, -DUSE_MPI or neither chooses.
!
!   calls FILE     leaves the integers 0, 1, 2, ... in FILE, then six of -1 - r for each rank r
#if defined(USE_MPI_F08)
#define HANDLE(kind) type(kind)
#define STATUS_TYPE type(MPI_Status)
#else
#define HANDLE(kind) integer
#define STATUS_TYPE integer, dimension(MPI_STATUS_SIZE)
#endif

program calls
#if defined(USE_MPI_F08)
  use mpi_f08
#elif defined(USE_MPI)
  use mpi
#endif
  implicit none
#if !defined(USE_MPI_F08) && !defined(USE_MPI)
  include 'mpif.h'
#endif
  integer, parameter :: offset = MPI_OFFSET_KIND, unread = -1000
  HANDLE(MPI_File) :: file
  HANDLE(MPI_Request) :: request
  STATUS_TYPE :: status
  character(len=4096) :: path
  integer, asynchronous :: items(64)
  integer :: rank, ranks, error, code, error_class, before, round, i

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  call get_command_argument(1, path)
  call MPI_File_open(MPI_COMM_WORLD, trim(path), MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, &
                     file, error)
  call require(error == MPI_SUCCESS, 'open')
  call MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL, error)
  call MPI_File_set_view(file, 0_offset, MPI_INTEGER, MPI_INTEGER, 'native', MPI_INFO_NULL, error)

  ! In an ordered round rank r moves r integers, so rank 0 moves none.
  before = rank * (rank - 1) / 2
  round = ranks * (ranks - 1) / 2
  call write_ordered()
  call write_shared()
  call MPI_File_sync(file, error)
  call MPI_Barrier(MPI_COMM_WORLD, error)
  call MPI_File_sync(file, error)
  call read_ordered()
  call read_shared()
  call read_at_the_end()
  call seek_before_the_start()

  call MPI_File_close(file, error)
  call MPI_Finalize(error)

contains

  ! 5 calls.
  subroutine write_ordered()
    items = [(before + i, i = 0, size(items) - 1)]
    call MPI_File_write_ordered(file, items, rank, MPI_INTEGER, status, error)
    call require_count(rank, 'write_ordered')
    items = items + round
    call MPI_File_write_ordered(file, items, rank, MPI_INTEGER, MPI_STATUS_IGNORE, error)
    items = items + round
    call MPI_File_write_ordered_begin(file, items, rank, MPI_INTEGER, error)
    call MPI_File_write_ordered_end(file, items, status, error)
    call require_count(rank, 'write_ordered_end')
    call require_position(3 * round, 'ordered writes')
  end subroutine

  ! 4 calls.
  subroutine write_shared()
    items = -1 - rank
    call MPI_File_write_shared(file, items, 2, MPI_INTEGER, status, error)
    call require_count(2, 'write_shared')
    call MPI_File_write_shared(file, items, 2, MPI_INTEGER, MPI_STATUS_IGNORE, error)
    call MPI_File_iwrite_shared(file, items, 2, MPI_INTEGER, request, error)
    call MPI_Wait(request, status, error)
    call require_count(2, 'iwrite_shared')
    call require_position(3 * round + 6 * ranks, 'shared writes')
  end subroutine

  ! 6 calls.
  subroutine read_ordered()
    call MPI_File_seek_shared(file, 0_offset, MPI_SEEK_SET, error)
    items = unread
    call MPI_File_read_ordered(file, items, rank, MPI_INTEGER, status, error)
    call require_count(rank, 'read_ordered')
    call require_run(before, 'read_ordered')
    call MPI_File_seek_shared(file, int(round, offset), MPI_SEEK_CUR, error)
    call MPI_File_read_ordered_begin(file, items, rank, MPI_INTEGER, error)
    call MPI_File_read_ordered_end(file, items, MPI_STATUS_IGNORE, error)
    call require_run(2 * round + before, 'read_ordered_end')
    call require_position(3 * round, 'ordered reads')
  end subroutine

  ! 3 calls, which between all ranks read each rank's 6 integers.
  subroutine read_shared()
    integer :: mine(ranks), everyones(ranks)
    items = unread
    call MPI_File_read_shared(file, items, 2, MPI_INTEGER, status, error)
    call require_count(2, 'read_shared')
    mine = tally()
    call MPI_File_read_shared(file, items, 2, MPI_INTEGER, MPI_STATUS_IGNORE, error)
    mine = mine + tally()
    call MPI_File_iread_shared(file, items, 2, MPI_INTEGER, request, error)
    call MPI_Wait(request, status, error)
    call require_count(2, 'iread_shared')
    mine = mine + tally()
    call MPI_Allreduce(mine, everyones, ranks, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
    call require(all(everyones == 6), 'the data of shared reads')
  end subroutine

  ! 3 calls. The pointer moves by what was asked for, and the status has what was there.
  subroutine read_at_the_end()
    call MPI_File_seek_shared(file, -1_offset, MPI_SEEK_END, error)
    call MPI_File_read_ordered(file, items, 2, MPI_INTEGER, status, error)
    call require_count(merge(1, 0, rank == 0), 'a read at the end')
    call require_position(3 * round + 8 * ranks - 1, 'a read at the end')
  end subroutine

  ! 1 call.
  subroutine seek_before_the_start()
    call MPI_File_set_errhandler(file, MPI_ERRORS_RETURN, error)
    call MPI_File_seek_shared(file, -1_offset, MPI_SEEK_SET, code)
    call MPI_Error_class(code, error_class, error)
    call require(error_class == MPI_ERR_ARG, 'the class of a negative seek')
  end subroutine

  ! How many of `items` each rank wrote. Clears them.
  function tally()
    integer :: tally(ranks)
    tally = [(count(items == -i), i = 1, ranks)]
    items = unread
  end function

  subroutine require_run(first, what)
    integer, intent(in) :: first
    character(*), intent(in) :: what
    call require(all(items(:rank) == [(first + i, i = 0, rank - 1)]), 'the data of ' // what)
    call require(all(items(rank + 1:) == unread), 'the rest of the buffer of ' // what)
  end subroutine

  subroutine require_count(expected, what)
    integer, intent(in) :: expected
    character(*), intent(in) :: what
    integer :: found
    call MPI_Get_count(status, MPI_INTEGER, found, error)
    call require(found == expected, 'the count of ' // what)
    ! So that the next call must fill it in again.
    call MPI_Status_set_elements(status, MPI_INTEGER, 99, error)
  end subroutine

  subroutine require_position(expected, what)
    integer, intent(in) :: expected
    character(*), intent(in) :: what
    integer(offset) :: found
    call MPI_Barrier(MPI_COMM_WORLD, error)
    call MPI_File_get_position_shared(file, found, error)
    call require(found == expected, 'the position after ' // what)
    call MPI_Barrier(MPI_COMM_WORLD, error)
  end subroutine

  subroutine require(holds, what)
    logical, intent(in) :: holds
    character(*), intent(in) :: what
    if (holds) return
    print '(a, i0, 2a)', 'rank ', rank, ' is wrong about ', what
    error stop
  end subroutine
end program
