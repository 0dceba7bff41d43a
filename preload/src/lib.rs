//! Gives C, Fortran and Python MPI programs sharedfp's shared file pointer, with no change to them.
//!
//! The library defines every `MPI_File_*` call that touches the shared pointer. For a file that it
//! serves, such a call reserves its place from sharedfp's pointer, in etypes, and has the MPI
//! library's own explicit-offset call move the data. Any other handle goes straight through.
//!
//! An error handler is the program's code. It may call MPI again, or throw a C++ exception, so we
//! raise errors with no lock held, and unwinding is allowed through every call.
//!
//! # Safety
//!
//! Each `unsafe fn` here takes the arguments of an MPI call, and needs what the standard asks of
//! that call's caller. The `SAFETY` comments call this "the caller's contract".

mod exports;
mod failure;
mod files;
mod library;
mod opening;
mod served;
mod start;
mod status;
mod transfer;
mod view;

use std::fmt;
use std::io::{self, Write};

/// Prints a line to standard error in one write, so that ranks' lines don't mix.
fn say(message: fmt::Arguments<'_>) {
    let _ = io::stderr().write_all(format!("sharedfp: {message}\n").as_bytes());
}
