//! The *stages*: all that holds bytes which a file's store lacks. Each is a [`Stage`], and has a place
//! in [`Stages::all`]. The first four write through the buffer, like a program.
//!
//! | Stage | Holds | Drains on | With all ranks, before |
//! |---|---|---|---|
//! | [`batch`] | Records with no offset yet | `Timeout`, `Rescue`, `Close` | Any collective call, if their writer is gone |
//! | [`log`] | Lines with no offset yet | `Tick`, `Rescue`, `Close` | |
//! | [`steps`] | An `OrderedWriter`'s records | | Any collective call |
//! | [`sequence`] | Results that wait for lower indices | `Flush`, `Timeout`, `Rescue`, `Close` | A call that syncs, seeks or closes |
//! | [`buffer`] | Reserved records, in a node's ring or with a lent pointer | All but `Tick` | |
//! | [`gather`] | Small writes at offsets | All but `Tick` | Any collective call |
//! | [`cache`] | The metadata cache's pieces | `Flush`, `Rescue`, `Close` | |

mod batch;
mod buffer;
mod cache;
pub mod gather;
mod interface;
mod log;
mod read_ahead;
mod sequence;
mod spill;
mod spin;
mod steps;

use std::sync::{Arc, OnceLock};

pub use self::batch::{Batch, Batches};
pub use self::buffer::{Buffer, Buffering, chunk_size};
pub use self::cache::BehindCache;
pub use self::gather::Gather;
pub use self::interface::{Downstream, Mode, Occasion, Reservation, Stage, TIMER_PATIENCE, locked};
pub use self::log::{Log, TICK, Writer};
pub use self::read_ahead::ReadAhead;
pub use self::sequence::Results;
pub use self::spin::lock_spinning;
pub use self::steps::{Steps, WriteOut};
use crate::context::Home;
use crate::protocol::cache::Cache;

/// One file's.
#[derive(Debug)]
pub struct Stages {
    pub batches: Batches,
    pub log: OnceLock<Log>,
    pub steps: Steps,
    pub results: Results,
    /// It holds positions under the view, and is empty and unused in atomic mode.
    pub buffer: Option<Buffer>,
    /// It holds the file's own offsets.
    pub gather: Option<Arc<Gather>>,
    pub cache: Option<Cache<Home>>,
}

impl Stages {
    /// In the order of draining: none writes into one before it.
    #[inline]
    pub fn all(&self) -> impl Iterator<Item = &dyn Stage> {
        let all: [Option<&dyn Stage>; 7] = [
            Some(&self.batches),
            self.log.get().map(|it| it as _),
            Some(&self.steps),
            Some(&self.results),
            self.buffer.as_ref().map(|it| it as _),
            self.gather.as_deref().map(|it| it as _),
            self.cache.as_ref().map(|it| it as _),
        ];
        all.into_iter().flatten()
    }
}
