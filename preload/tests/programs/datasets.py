"""Writes "data.h5" with h5py: strided, by points, chunked and growing, and reads it back."""

import h5py
import numpy
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, ranks = world.rank, world.size
whole = numpy.arange(60.0 * 8 * ranks).reshape(60, 8 * ranks)

with h5py.File("data.h5", "w", driver="mpio", comm=world) as file:
    file.attrs["ranks"] = ranks
    strided = file.create_dataset("strided", whole.shape, "f8")
    with strided.collective:
        strided[:, rank::ranks] = whole[:, rank::ranks]
    points = file.create_dataset("points", whole.shape, "f8")
    mask = whole // 7 % ranks == rank
    with points.collective:
        points[mask] = whole[mask]
    growing = file.create_dataset("growing", (0, 8 * ranks), "f8", maxshape=(None, 8 * ranks), chunks=(7, 5))
    growing.resize(60, axis=0)
    growing[rank::ranks] = whole[rank::ranks]

with h5py.File("data.h5", "r", driver="mpio", comm=world) as file:
    for name in ["strided", "points", "growing"]:
        assert (file[name][:] == whole).all(), name
