//! The handle of a file that the library does not open. It is that of an empty file in memory, which one rank
//! has to itself, so it needs nothing of the program's file system, its name or its other ranks.

use std::ffi::{CString, c_int};
use std::mem;
use std::os::unix::ffi::OsStrExt;

use tempfile::Builder;

use crate::failure::{Failure, Outcome, ask, check};
use crate::library::{
    self, Comm, ERR_IO, FILE_NULL, File, Group, MODE_RDONLY, MODE_RDWR, MODE_WRONLY,
};
use crate::settings::{HOSTS, Hints};

/// Opens one with the access of `mode`, that takes note of the `hints`. It comes from `comm`, which
/// has no attributes for a library to copy, and so lasts as long as that one's session. Not collective.
pub unsafe fn open(comm: Comm, mode: c_int, hints: &Hints) -> Outcome<File> {
    // `/dev/null` would not do: Open MPI names a semaphore of the whole host after the file.
    let named = Builder::new().prefix("sharedfp-").rand_bytes(12).clone();
    let empty = named
        .tempfile_in("/dev/shm")
        .or_else(|_| named.tempfile())
        .map_err(|_| Failure::Refused(ERR_IO))?;
    let name = CString::new(empty.path().as_os_str().as_bytes()).unwrap_or_default();
    let mut file = FILE_NULL;
    // SAFETY: the caller's contract, and the communicator is freed once it is made.
    unsafe {
        let (mut own, access) = (own_comm(comm)?, mode & (MODE_RDONLY | MODE_WRONLY | MODE_RDWR));
        // A list of other hosts would fail the opening.
        let open = |info| check(library::File_open(own, name.as_ptr(), access, info, &mut file));
        let opened = hints.without(HOSTS).as_info(open).and_then(|opened| opened);
        opened.and(check(library::Comm_free(&mut own)))?;
    }
    Ok(file)
}

/// Closes one that the program has not got. Not collective.
pub unsafe fn discard(mut file: File) {
    // SAFETY: the caller's contract.
    unsafe {
        keep_handler(file);
        library::File_close(&mut file);
    }
}

/// MPICH counts no reference when a new file inherits the handler of the null file, but drops one later. So
/// each file that is only ours takes one, or the program's handler would be freed.
pub unsafe fn keep_handler(file: File) {
    if !cfg!(open_mpi) {
        // SAFETY: the caller's contract, and a handle is plain data.
        unsafe { library::File_get_errhandler(file, &mut mem::zeroed()) };
    }
}

/// A communicator of this rank alone.
unsafe fn own_comm(comm: Comm) -> Outcome<Comm> {
    // SAFETY: the caller's contract. A handle is plain data, and each is freed once it is made.
    unsafe {
        let ([mut all, mut own], mut made): ([Group; 2], _) = (mem::zeroed(), comm);
        check(library::Comm_group(comm, &mut all))?;
        check(library::Group_incl(all, 1, &ask(|rank| library::Comm_rank(comm, rank))?, &mut own))?;
        check(library::Comm_create_group(comm, own, 0, &mut made))?;
        [all, own].iter_mut().try_for_each(|group| check(library::Group_free(group))).map(|()| made)
    }
}
