//! Puts the MPI-IO calls of C, Fortran and Python programs on sharedfp, with no change to them.
//!
//! We open a [`sharedfp::File`], and translate calls into that one's. The program's handle is the library's,
//! so error handlers and Fortran's handles work as ever. As a rule it is a placeholder. The library
//! has the file itself only if it is to move data, and whatever we do not serve then goes straight through.
//!
//! An error handler is the program's code. It may call MPI again, or throw a C++ exception, so we
//! raise errors with no lock held, and unwinding is allowed through every call.
//!
//! `docs/drop-in.md` and this crate's README say what a program sees.
//!
//! # Safety
//!
//! Each `unsafe fn` here takes the arguments of an MPI call, and needs what the standard asks of
//! that call's caller. The `SAFETY` comments call this "the caller's contract".

mod closing;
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
mod placeholder;
mod rendezvous;
mod report;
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
