//! BeeGFS, whose client has a buffer for each file, and by default has each sync reach the servers' disks.
//! This follows the client's source, and has not met a real BeeGFS.
//!
//! So we publish by an `lseek` to the end, which empties that buffer and waits for no disk.

use std::fs::File;
use std::io;

use rustix::fs::{SeekFrom, seek};

use super::driver::{Driver, GENERIC};

pub const BEEGFS: Driver = Driver {
    name: "BeeGFS",
    magic: &[0x1983_0326],
    preallocates: false,
    flush,
    refresh_opened: |file, _, _| flush(file).map(|()| true),
    ..GENERIC
};

/// To find the end, the client sends its pages, empties its buffer, and fetches the attributes. So
/// would closing a copy of the descriptor, but that drops the program's own locks on the file.
fn flush(file: &File) -> io::Result<()> {
    Ok(seek(file, SeekFrom::End(0)).map(drop)?)
}
