//! What Linux's NFS client needs beyond the others.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{Advice, RawDir, fadvise};

use super::driver::{Driver, GENERIC, Read};
use crate::Result;

pub const NFS: Driver = Driver {
    name: "NFS",
    magic: &[0x6969],
    has_common_inodes: true,
    hidden_prefix: Some(".nfs"),
    // The client widens a write to the whole cached page, and so undoes other hosts' writes.
    writes_directly: true,
    read_directly: Some(read_without_padding),
    has_layouts: false,
    locks_order_data: true,
    forget_missing: |path| relist(&path.with_file_name(".")).is_ok(),
    ..GENERIC
};

/// Enough for the client to keep several requests under way.
const LONGEST_COPY: usize = 8 << 20;
/// The client looks up only the names that the first call of a listing has room for.
const LISTING: usize = 4 << 20;

/// Makes the client forget which names were missing.
///
/// Under version 3 the client otherwise forgets only when the folder's time changes, and two changes
/// within one tick of the server's clock leave the same time.
fn relist(folder: &Path) -> io::Result<()> {
    let (folder, mut buffer) = (File::open(folder)?, Vec::with_capacity(LISTING));
    fadvise(&folder, 0, None, Advice::DontNeed)?;
    RawDir::new(&folder, buffer.spare_capacity_mut()).next().transpose()?;
    Ok(())
}

/// Fills `buffer` from `offset` by `read`, through a copy. Gives the bytes read.
///
/// A reply is padded to four bytes. At the end of the file, a direct read would put that padding
/// into the part of `buffer` that must stay as it is.
fn read_without_padding(offset: u64, buffer: &mut [u8], read: Read<'_>) -> Result<usize> {
    let (mut copy, mut done) = (vec![0; buffer.len().min(LONGEST_COPY)], 0);
    for part in buffer.chunks_mut(LONGEST_COPY) {
        let len = read(offset + done as u64, &mut copy[..part.len()])?;
        part[..len].copy_from_slice(&copy[..len]);
        done += len;
        if len < part.len() {
            break;
        }
    }
    Ok(done)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_read_changes_nothing_past_the_end() {
        let content: Vec<u8> = (1..=251).cycle().take(LONGEST_COPY + 10).collect();
        let mut buffer = vec![0xee; 2 * LONGEST_COPY + 1];
        let padding_read = |at: u64, part: &mut [u8]| {
            let (rest, room) = (&content[at as usize..], part.len());
            let len = rest.len().min(room);
            part[..len].copy_from_slice(&rest[..len]);
            part[len..len.next_multiple_of(4).min(room)].fill(0);
            Ok(len)
        };
        let len = read_without_padding(5, &mut buffer, &padding_read).unwrap();
        assert!(buffer[..len] == content[5..]);
        assert!(buffer[len..].iter().all(|&byte| byte == 0xee));
    }
}
