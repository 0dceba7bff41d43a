//! Unchanged MPI programs, run as real jobs under the drop-in.
//!
//! A call that the drop-in missed would also write a correct file, so every test checks the lines
//! that `SHAREDFP_STATS` prints, as well as the bytes.

mod c_all;
mod c_any_hosts;
mod c_lifecycle;
mod c_ordering;
mod c_pointer;
mod c_standing_in;
mod c_support;
mod c_traps;
mod endings;
mod fortran;
mod install;
mod mpi4py;
mod python;
mod support;
