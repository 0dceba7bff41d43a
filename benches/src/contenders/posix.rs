//! Plain file I/O, in which the ranks never talk.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;

use anyhow::Result;

use super::{Handle, Opened, Site};
use crate::rows::Call;

struct Bare(File, Call);

/// `pwrite` or `pread` at offsets known beforehand: the cost of a system call for each record.
pub fn bare(site: Site<'_>) -> Opened<'_> {
    let reads = site.call == Call::ReadShared;
    let file = File::options().read(reads).write(!reads).create(!reads).open(site.path)?;
    Ok(Box::new(Bare(file, site.call)))
}

impl Handle for Bare {
    fn transfer(&mut self, number: u64, record: &mut [u8]) -> Result<usize> {
        let offset = number * record.len() as u64;
        Ok(match self.1 {
            Call::ReadShared => self.0.read_at(record, offset),
            Call::WriteShared | Call::WriteOrdered => self.0.write_at(record, offset),
        }?)
    }

    fn sync(&mut self) -> Result<()> {
        Ok(self.0.sync_data()?)
    }

    fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

/// A file of the rank's own, behind a 64 KiB buffer.
pub fn buffered(site: Site<'_>) -> Opened<'_> {
    Ok(Box::new(BufWriter::with_capacity(64 << 10, File::create_new(site.path)?)))
}

impl Handle for BufWriter<File> {
    fn transfer(&mut self, _: u64, record: &mut [u8]) -> Result<usize> {
        Ok(self.write(record)?)
    }

    fn sync(&mut self) -> Result<()> {
        self.flush()?;
        Ok(self.get_ref().sync_data()?)
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        Ok(self.flush()?)
    }
}
