//! sharedfp, with any options.

use anyhow::Result;
use sharedfp::{File, OpenOptions};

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
