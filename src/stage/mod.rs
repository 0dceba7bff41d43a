//! The *stages*: all that holds bytes which a file's store lacks. Each is a [`Stage`], and has a place
//! in [`Stages::for_each`]. The first four write through the buffer, like a program. `Sync` counts as
//! `Flush`, except where the other ranks' part in it is enough.
//!
//! | Stage | Holds | Drains on | With all ranks, before |
//! |---|---|---|---|
//! | [`batch`] | Records with no offset yet | `Timeout`, `Commit`, `Rescue`, `Close` | Any collective call, if their writer is gone |
//! | [`log`] | Lines with no offset yet | `Tick`, `Commit`, `Rescue`, `Close` | |
//! | [`steps`] | An `OrderedWriter`'s records | | Any collective call |
//! | [`sequence`] | Results that wait for lower indices | `Flush`, `Timeout`, `Rescue`, `Close`; notes its progress on `Tick` | A call that syncs, seeks or closes |
//! | [`buffer`] | Reserved records, in a node's ring | All but `Tick` and `Commit` | |
//! | [`cache`] | The metadata cache's pieces | `Flush`, `Rescue`, `Close` | |
//! | [`gather`] | Writes at the owners of their stripes | `Flush`, `Timeout`, `Abort`, `Rescue` | A sync and the close |
//! | [`carried`] | Small collective writes, in rank 0's host's cache | `Access`, `Unlock`, `Flush` | |

mod batch;
mod buffer;
mod cache;
mod carried;
mod gather;
mod interface;
mod log;
mod read_ahead;
mod sequence;
mod spill;
mod spin;
mod steps;

use std::sync::OnceLock;

pub use self::batch::{Batch, Batches};
pub use self::buffer::{Buffer, Buffering, Duty, Step, geometry};
pub use self::cache::BehindCache;
pub use self::carried::Carried;
pub use self::gather::Gathered;
pub use self::interface::{
    Downstream, Mode, Occasion, Reservation, Stage, TICK, TIMER_PATIENCE, locked, since_tick,
};
pub use self::log::{Log, Output, Place, Writer};
pub use self::read_ahead::ReadAhead;
pub use self::sequence::{Digests, Progress, Results};
pub use self::spin::lock_spinning;
pub use self::steps::{Steps, WriteOut};
use crate::Result;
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
    pub cache: Option<Cache<Home>>,
    pub gather: Option<Gathered>,
    pub carried: Option<Carried>,
}

impl Stages {
    /// Shows `visit` each, in the order of draining: none writes into one before it. Inlined, this
    /// takes no virtual call.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(&dyn Stage)) {
        visit(&self.batches);
        self.log.get().inspect(|&it| visit(it));
        visit(&self.steps);
        visit(&self.results);
        self.buffer.as_ref().inspect(|&it| visit(it));
        self.cache.as_ref().inspect(|&it| visit(it));
        self.gather.as_ref().inspect(|&it| visit(it));
        self.carried.as_ref().inspect(|&it| visit(it));
    }

    /// Whether any passes the `test`.
    pub fn any(&self, test: impl Fn(&dyn Stage) -> bool) -> bool {
        let mut found = false;
        self.for_each(|stage| found = found || test(stage));
        found
    }

    /// Like [`for_each`](Self::for_each), until one fails.
    #[inline(always)]
    pub fn try_for_each(&self, mut visit: impl FnMut(&dyn Stage) -> Result<()>) -> Result<()> {
        let mut result = Ok(());
        self.for_each(
            #[inline(always)]
            |stage| {
                if result.is_ok() {
                    result = visit(stage)
                }
            },
        );
        result
    }

    /// The same, which goes on after a failure and gives the first.
    #[inline(always)]
    pub fn try_all(&self, mut visit: impl FnMut(&dyn Stage) -> Result<()>) -> Result<()> {
        let mut first = None;
        self.for_each(
            #[inline(always)]
            |stage| {
                if let Err(error) = visit(stage) {
                    first.get_or_insert(error);
                }
            },
        );
        first.map_or(Ok(()), Err)
    }
}
