//! The [metadata cache](crate::protocol::cache) as a stage.

use super::{Downstream, Occasion, Stage, locked};
use crate::Result;
use crate::context::Home;
use crate::protocol::cache::{Backing, Cache};
use crate::protocol::range_table::{LockRequest, Mode};

/// The write-out lock, among the ranges but past any byte.
const WRITE_OUT: u64 = u64::MAX;

impl Stage for Cache<Home> {
    #[inline(always)]
    fn drain(&self, file: &dyn Downstream, occasion: &Occasion) -> Result<()> {
        if !matches!(
            occasion,
            Occasion::Flush | Occasion::Sync | Occasion::Rescue | Occasion::Close
        ) {
            return Ok(());
        }
        // Any rank may write the cache out, before or after this one's own writes to the same bytes.
        let flushed = file.release(Occasion::Collective).and(self.flush(&BehindCache(file)));
        file.acquire(Occasion::Collective);
        flushed
    }

    fn end(&self, _: &dyn Downstream) -> Result<u64> {
        self.end()
    }
}

/// The cache has its own all-or-nothing rule. It takes no range locks, which could deadlock with the
/// write-out lock.
pub struct BehindCache<'f>(pub &'f dyn Downstream);

impl Backing for BehindCache<'_> {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.0.release(Occasion::Access)?;
        self.0.acquire(Occasion::Collective);
        self.0.store().read_at(offset, buffer)
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.0.release(Occasion::Access)?;
        let written = self.0.store().write_at(offset, data);
        self.0.acquire(Occasion::Access);
        written
    }

    fn publish(&self) -> Result<()> {
        self.0.release(Occasion::Collective)
    }

    fn exclusively(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        locked(self.0, LockRequest::new(WRITE_OUT, WRITE_OUT, Mode::Write), work)
    }
}
