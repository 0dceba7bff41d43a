//! `fcntl` locks. They belong to a descriptor, since a process's own would all go when it closes any
//! descriptor of the file.

use std::fs::File;
use std::ops::Range;
use std::time::Duration;
use std::{io, thread};

use rustix::io::Errno;
pub use sharedfp_rma::descriptor::Kind;
use sharedfp_rma::descriptor::{Command, lock};

use crate::{Error, Result};

/// To `fcntl`, a length of 0 has no end.
pub const ALL: Range<u64> = 0..0;

/// Runs `transfer` with its range, which is not empty, locked.
pub fn around<T>(
    file: &File,
    kind: Kind,
    bytes: Range<u64>,
    transfer: impl FnOnce() -> Result<T>,
) -> Result<T> {
    wait_to_lock(file, kind, &bytes).map_err(|error| {
        Error::os(error).hint(
            "that was the lock that `file_locks` or SHAREDFP_FILE_LOCKS asks for; mount with locks",
        )
    })?;
    let result = transfer();
    let unlocked = wait_to_lock(file, Kind::Unlocked, &bytes).map_err(Error::os);
    result.and_then(|value| unlocked.map(|()| value))
}

/// Its holder must wait for no other lock.
pub fn wait_to_lock(file: &File, kind: Kind, bytes: &Range<u64>) -> io::Result<()> {
    loop {
        let Err(error) = lock(file, Command::Wait, kind, bytes) else { return Ok(()) };
        match Errno::from_io_error(&error) {
            Some(Errno::INTR) => {}
            // A server that takes each host for one process can see a cycle where there is none.
            Some(Errno::DEADLK) => thread::sleep(Duration::from_millis(1)),
            _ => return Err(error),
        }
    }
}

/// Gives `false` if another descriptor's lock is in the way.
pub fn try_lock(file: &File, kind: Kind, bytes: Range<u64>) -> io::Result<bool> {
    let Err(error) = lock(file, Command::Set, kind, &bytes) else { return Ok(true) };
    match Errno::from_io_error(&error) {
        Some(Errno::AGAIN | Errno::ACCESS | Errno::INTR) => Ok(false),
        _ => Err(error),
    }
}

pub fn is_locked_by_others(file: &File, bytes: Range<u64>) -> io::Result<bool> {
    lock(file, Command::Get, Kind::Write, &bytes)
}

pub fn unlock_all(file: &File) -> io::Result<()> {
    lock(file, Command::Set, Kind::Unlocked, &ALL).map(drop)
}
