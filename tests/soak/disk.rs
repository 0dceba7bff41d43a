//! A file's bytes as the operating system or the file server has them, read with none of the code under test.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use sharedfp::SubfileSet;
use sharedfp_testkit::stored;

/// A plain file counts as one subfile with an endless stripe.
pub struct Disk {
    subfiles: Vec<File>,
    stripe: u64,
    len: u64,
    position: u64,
}

impl Disk {
    pub fn open(path: &Path, is_subfiled: bool) -> Self {
        let open = |path: &Path| File::open(stored(path)).unwrap();
        let (subfiles, stripe) = if is_subfiled {
            let set = SubfileSet::open(path).unwrap();
            (set.subfiles().map(|(path, _)| open(path)).collect(), set.stripe_size())
        } else {
            (vec![open(path)], u64::MAX)
        };
        let len = subfiles.iter().map(|file| file.metadata().unwrap().len()).sum();
        Self { subfiles, stripe, len, position: 0 }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn read_at(&self, mut offset: u64, mut buffer: &mut [u8]) {
        let count = self.subfiles.len() as u64;
        while !buffer.is_empty() {
            let (stripe, within) = (offset / self.stripe, offset % self.stripe);
            let len = (self.stripe - within).min(buffer.len() as u64);
            let piece = buffer.split_off_mut(..len as usize).unwrap();
            let subfile = &self.subfiles[(stripe % count) as usize];
            subfile.read_exact_at(piece, stripe / count * self.stripe + within).unwrap();
            offset += len;
        }
    }
}

impl Read for Disk {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = (self.len - self.position).min(buffer.len() as u64);
        self.read_at(self.position, &mut buffer[..len as usize]);
        self.position += len;
        Ok(len as usize)
    }
}
