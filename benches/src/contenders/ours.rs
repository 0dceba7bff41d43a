//! sharedfp, with any options.

use anyhow::Result;
use sharedfp::{BatchWriter, File, OpenOptions};

use super::{Handle, Opened, Site};
use crate::rows::Call;

struct Ours(File, Call);

pub fn open<'a>(site: Site<'a>, options: &mut OpenOptions) -> Opened<'a> {
    let reads = site.call == Call::ReadShared;
    let file = options.read(reads).write(!reads).create(!reads).open(&site.job.world, site.path)?;
    Ok(Box::new(Ours(file, site.call)))
}

impl Handle for Ours {
    fn transfer(&mut self, _: u64, record: &mut [u8]) -> Result<usize> {
        let transfer = match self.1 {
            Call::WriteShared => self.0.write_shared(record),
            Call::ReadShared => self.0.read_shared(record),
            Call::WriteOrdered => self.0.write_ordered(record),
        };
        Ok(transfer?.bytes)
    }

    fn sync(&mut self) -> Result<()> {
        Ok(self.0.sync()?)
    }

    fn close(self: Box<Self>) -> Result<()> {
        Ok(self.0.close()?)
    }
}

struct Batched {
    writer: BatchWriter<File>,
    syncs: bool,
}

pub fn batched(site: Site<'_>) -> Opened<'_> {
    let file = File::options().write(true).create(true).open(&site.job.world, site.path)?;
    Ok(Box::new(Batched { writer: BatchWriter::new(file), syncs: false }))
}

impl Handle for Batched {
    fn transfer(&mut self, _: u64, record: &mut [u8]) -> Result<usize> {
        self.writer.append(record)?;
        Ok(record.len())
    }

    /// The writer has to let go of the file first, so this happens in `close`.
    fn sync(&mut self) -> Result<()> {
        self.syncs = true;
        Ok(())
    }

    fn close(self: Box<Self>) -> Result<()> {
        let mut file = self.writer.finish()?;
        if self.syncs {
            file.sync()?;
        }
        Ok(file.close()?)
    }
}
