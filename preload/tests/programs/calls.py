"""Uses shared pointers as mpi4py programs do. Runs the cases that its arguments name."""

import logging
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from mpi4py import MPI

THREADS = 3
LINES = 40

world = MPI.COMM_WORLD
rank, ranks = world.rank, world.size


def expect(found, expected):
    if found != expected:
        raise AssertionError(f"rank {rank} found {found!r}, not {expected!r}")


def count_of(call, *arguments):
    """The bytes that a call reports in its status."""
    status = MPI.Status()
    status.Set_elements(MPI.BYTE, 99)
    call(*arguments, status)
    return status.Get_count(MPI.BYTE)


def expect_position(file, expected):
    world.Barrier()
    expect(file.Get_position_shared(), expected)
    world.Barrier()


def every_call(path):
    """22 calls. In an ordered round rank r moves r bytes, so rank 0 moves none."""
    file = MPI.File.Open(world, path, MPI.MODE_CREATE | MPI.MODE_RDWR)
    first, second, third = (bytes([ord(letter) + rank]) * rank for letter in "aA0")
    in_round = sum(range(ranks))
    expect(count_of(file.Write_ordered, first), rank)
    file.Write_ordered(second)
    file.Write_ordered_begin(third)
    expect(count_of(file.Write_ordered_end, third), rank)
    expect_position(file, 3 * in_round)

    expect(count_of(file.Write_shared, b"s%d\n" % rank), 3)
    file.Write_shared(b"i%d\n" % rank)
    line = b"n%d\n" % rank
    expect(count_of(file.Iwrite_shared(line).Wait), 3)
    end = 3 * in_round + 9 * ranks
    expect_position(file, end)
    file.Sync()
    world.Barrier()
    file.Sync()

    file.Seek_shared(0)
    mine = bytearray(rank)
    expect((count_of(file.Read_ordered, mine), mine), (rank, first))
    file.Seek_shared(in_round, MPI.SEEK_CUR)
    file.Read_ordered_begin(mine)
    file.Read_ordered_end(mine)
    expect(mine, third)

    lines = [bytearray(3) for _ in range(3)]
    expect(count_of(file.Read_shared, lines[0]), 3)
    file.Read_shared(lines[1])
    expect(count_of(file.Iread_shared(lines[2]).Wait), 3)
    written = [b"%c%d\n" % (kind, writer) for kind in b"ins" for writer in range(ranks)]
    expect(sorted(world.allreduce(lines)), written)

    # The pointer moves by what was asked for, and the status has what was there.
    file.Seek_shared(-1, MPI.SEEK_END)
    last = bytearray(b"..")
    expect((count_of(file.Read_ordered, last), last), (0, b"..") if rank else (1, b"\n."))
    expect_position(file, end - 1 + 2 * ranks)

    try:
        file.Seek_shared(-1)
    except MPI.Exception as error:
        expect(error.Get_error_class(), MPI.ERR_ARG)
    else:
        raise AssertionError("a seek before the start succeeded")
    expect_position(file, end - 1 + 2 * ranks)
    file.Close()


def lines_of(thread):
    return (f"{rank}.{thread} {line} {'x' * line}" for line in range(LINES))


def append_from_threads(path):
    file = MPI.File.Open(world, path, MPI.MODE_CREATE | MPI.MODE_WRONLY)

    def append(thread):
        for line in lines_of(thread):
            expect(count_of(file.Write_shared, f"{line}\n".encode()), len(line) + 1)

    expect(MPI.Query_thread(), MPI.THREAD_MULTIPLE)
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(append, range(THREADS)))
    file.Close()


class SharedLog(logging.Handler):
    """Adds the records of all ranks to the end of one file."""

    def __init__(self, path):
        super().__init__()
        self.file = MPI.File.Open(world, path, MPI.MODE_CREATE | MPI.MODE_WRONLY | MPI.MODE_APPEND)
        self.file.Set_atomicity(True)

    def emit(self, record):
        self.file.Write_shared(f"{self.format(record)}\n".encode())

    def close(self):
        if self.file:
            self.file.Close()
        super().close()


def log_twice(path):
    """The second opening must go on where the first ended."""
    logger = logging.getLogger("job")
    for opening in range(2):
        handler = SharedLog(path)
        logger.addHandler(handler)
        for line in lines_of(opening):
            logger.warning(line)
        logger.removeHandler(handler)
        handler.close()


CASES = {"calls": every_call, "threads": append_from_threads, "log": log_twice}
for name in sys.argv[1:]:
    CASES[name](name)
if "FINALIZE_MAY_HANG" in os.environ:
    # As in cases.h.
    world.Barrier()
    os.write(2, b"only MPI_Finalize is left\n")
    time.sleep(0.2)
    signal.alarm(3)
