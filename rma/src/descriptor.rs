//! The calls on descriptors for which `rustix` has no safe form.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, IntoRawFd};

/// What to do about an open file description's lock.
#[derive(Debug, Clone, Copy)]
pub enum Command {
    /// Takes or releases it, or fails.
    Set = libc::F_OFD_SETLK as isize,
    /// Waits to take it.
    Wait = libc::F_OFD_SETLKW as isize,
    /// Looks for a lock that is in its way.
    Get = libc::F_OFD_GETLK as isize,
}

/// Whom a lock keeps out.
#[derive(Debug, Clone, Copy)]
pub enum Kind {
    /// Writers.
    Read = libc::F_RDLCK as isize,
    /// Everyone.
    Write = libc::F_WRLCK as isize,
    /// Nobody.
    Unlocked = libc::F_UNLCK as isize,
}

/// Calls `fcntl` for `bytes`, which have no end if they are empty. After [`Command::Get`], it tells
/// whether there was a lock in the way.
pub fn lock(file: &File, command: Command, kind: Kind, bytes: &Range<u64>) -> io::Result<bool> {
    let mut request = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: bytes.start.cast_signed(),
        l_len: (bytes.end - bytes.start).cast_signed(),
        l_pid: 0,
    };
    // SAFETY: the descriptor is open, and these commands touch only `request`.
    check(unsafe { libc::fcntl(file.as_raw_fd(), command as _, &raw mut request) })?;
    Ok(request.l_type != Kind::Unlocked as libc::c_short)
}

/// Closes `file`, and reports what its drop would hide.
pub fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor is open, and nothing else owns it.
    check(unsafe { libc::close(file.into_raw_fd()) })
}

fn check(result: libc::c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
