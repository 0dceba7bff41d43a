//! `fcntl` locks. They belong to a descriptor, since a process's own would all go when it closes any
//! descriptor of the file.

use std::fs::File;
use std::ops::Range;
use std::time::Duration;
use std::{io, thread};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{self, c_short};

use crate::{Error, Result};

#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Read = libc::F_RDLCK as isize,
    Write = libc::F_WRLCK as isize,
}

const UNLOCKED: c_short = libc::F_UNLCK as c_short;

/// Runs `transfer` with its range, which is not empty, locked.
pub fn around<T>(
    file: &File,
    kind: Kind,
    bytes: Range<u64>,
    transfer: impl FnOnce() -> Result<T>,
) -> Result<T> {
    wait_to_lock(file, kind, &bytes).map_err(|error| {
        error.hint(
            "that was the lock that `file_locks` or SHAREDFP_FILE_LOCKS asks for; mount with locks",
        )
    })?;
    let result = transfer();
    let unlocked = set(file, UNLOCKED, &bytes);
    result.and_then(|value| unlocked.map(|()| value))
}

/// Its holder must wait for no other lock.
pub fn wait_to_lock(file: &File, kind: Kind, bytes: &Range<u64>) -> Result<()> {
    set(file, kind as c_short, bytes)
}

fn set(file: &File, state: c_short, bytes: &Range<u64>) -> Result<()> {
    loop {
        match fcntl(file, FcntlArg::F_OFD_SETLKW(&request(state, bytes))) {
            Err(Errno::EINTR) => {}
            // A server that takes each host for one process can see a cycle where there is none.
            Err(Errno::EDEADLK) => thread::sleep(Duration::from_millis(1)),
            set => return set.map(drop).map_err(Error::os),
        }
    }
}

/// Gives `false` if another descriptor's lock is in the way.
pub fn try_lock(file: &File, kind: Kind, bytes: Range<u64>) -> io::Result<bool> {
    match fcntl(file, FcntlArg::F_OFD_SETLK(&request(kind as c_short, &bytes))) {
        Err(Errno::EAGAIN | Errno::EACCES | Errno::EINTR) => Ok(false),
        locked => Ok(locked.map(|_| true)?),
    }
}

pub fn is_locked_by_others(file: &File, bytes: Range<u64>) -> io::Result<bool> {
    let mut found = request(Kind::Write as c_short, &bytes);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut found))?;
    Ok(found.l_type != UNLOCKED)
}

pub fn unlock_all(file: &File) -> io::Result<()> {
    Ok(fcntl(file, FcntlArg::F_OFD_SETLK(&request(UNLOCKED, &(0..0)))).map(drop)?)
}

/// An empty range has no end.
fn request(state: c_short, bytes: &Range<u64>) -> libc::flock {
    libc::flock {
        l_type: state,
        l_whence: libc::SEEK_SET as c_short,
        l_start: bytes.start.cast_signed(),
        l_len: (bytes.end - bytes.start).cast_signed(),
        l_pid: 0,
    }
}
