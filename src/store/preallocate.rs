//! Preallocating disk space.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek};
use rustix::io::{Errno, retry_on_intr};

/// Allocates the first `len` bytes of `file`, whose length is `current_len`.
///
/// Where the file system cannot, this writes zeros into the holes and past the end. glibc's
/// `posix_fallocate` would too, but it needs to read, and it trusts a length that may be stale.
pub fn preallocate(file: &File, len: u64, current_len: u64) -> io::Result<()> {
    match retry_on_intr(|| fallocate(file, FallocateFlags::empty(), 0, len)) {
        Err(Errno::OPNOTSUPP | Errno::NOSYS) => fill_holes(file, len, current_len),
        allocated => Ok(allocated?),
    }
}

fn fill_holes(file: &File, len: u64, current_len: u64) -> io::Result<()> {
    let zeros = vec![0; len.min(1 << 20) as usize];
    let mut at = 0;
    while at < len {
        let start = if at < current_len { seek(file, SeekFrom::Hole(at))? } else { at };
        at = match seek(file, SeekFrom::Data(start)) {
            Err(Errno::NXIO) => len,
            data => data?.min(len),
        };
        for offset in (start..at).step_by(zeros.len()) {
            file.write_all_at(&zeros[..(at - offset).min(zeros.len() as u64) as usize], offset)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn zeros_fill_the_holes_and_spare_the_data() {
        for len in [5, 70_001, 3_000_000] {
            let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
            let file = File::create(&path).unwrap();
            for offset in [9_000, 200_000] {
                file.write_all_at(b"data", offset).unwrap();
            }
            let mut expected = fs::read(&path).unwrap();
            fill_holes(&file, len, 200_004).unwrap();
            expected.resize(expected.len().max(len as usize), 0);
            assert!(fs::read(&path).unwrap() == expected);
            assert!(file.metadata().unwrap().blocks() * 512 >= len);
        }
    }
}
