//! Puts the MPI-IO calls of C, Fortran and Python programs on sharedfp, with no change to them.
//!
//! The MPI library still opens each file, so the handle, its error handler and its group are the
//! library's. Beside it we open a [`sharedfp::File`], and translate calls into that one's: either
//! those of the shared pointer, or all. Whatever we do not serve goes straight through.
//!
//! An error handler is the program's code. It may call MPI again, or throw a C++ exception, so we
//! raise errors with no lock held, and unwinding is allowed through every call.
//!
//! # Safety
//!
//! Each `unsafe fn` here takes the arguments of an MPI call, and needs what the standard asks of
//! that call's caller. The `SAFETY` comments call this "the caller's contract".

mod datatype;
mod exports;
mod failure;
mod files;
mod finish;
mod library;
mod loaded;
mod memory;
mod ompio;
mod opening;
mod served;
mod settings;
mod start;
mod status;
mod view;

use std::fmt;
use std::io::{self, Write};

/// Prints a line to standard error in one write, so that ranks' lines don't mix.
fn say(message: fmt::Arguments<'_>) {
    let _ = io::stderr().write_all(format!("sharedfp: {message}\n").as_bytes());
}
