//! What a stage is, and what it can ask of its file.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::context::closing::Need;
use crate::context::{Call, Home, Outcome, Team, may_use_threads};
use crate::layout::View;
use crate::protocol::fabric::Fabric;
use crate::protocol::pointer::{Pointer, Strategy};
use crate::protocol::range_table::{LockRequest, RangeTable};
use crate::protocol::waiting::Timeout;
use crate::store::{Store, Viewed};
use crate::{Error, Result};

/// How often the timer comes. It is half of the time that a failing rank waits before it aborts
/// the job, so that the others' lines are out by then.
pub const TICK: Duration = Duration::from_millis(100);
/// How long the timer waits for the pointer or a range. Their holder may need what it has locked.
pub const TIMER_PATIENCE: Duration = Duration::from_millis(50);

/// The timer ticks by the clock, and so at once in all processes of a host.
pub fn since_tick() -> Duration {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Duration::from_nanos((now.as_nanos() % TICK.as_nanos()) as u64)
}

/// Holds bytes that the store lacks.
pub trait Stage {
    /// Passes on what is due on this `occasion`. What fails is kept, or noted as a loss.
    fn drain(&self, _file: &dyn Downstream, _occasion: &Occasion) -> Result<()> {
        Ok(())
    }

    /// Passes on what needs all ranks, before `call`. Collective.
    fn drain_together(&self, _file: &dyn Downstream, _team: &mut Team, _call: Call) -> Result<()> {
        Ok(())
    }

    /// Whether plain reads and writes go through it. Locks and the timer then cover the file.
    fn is_transparent(&self) -> bool {
        false
    }

    /// Whether it has bytes that the timer can pass on.
    fn is_pending(&self, _file: &dyn Downstream) -> bool {
        false
    }

    /// What its bytes need of the other ranks at the close.
    fn need(&self) -> Need {
        Need::Nothing
    }

    /// The offset past its last byte, of those that count towards the file's length.
    fn end(&self, _file: &dyn Downstream) -> Result<u64> {
        Ok(0)
    }
}

/// Why stages are drained. The [module](super) has a table of what each does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// This rank is about to use the store.
    Access,
    /// It is entering a collective call, which has yet to decide who uses the store.
    Enter,
    /// Other ranks are about to use the store for this one, in a collective call.
    Collective,
    /// A lock is about to pass on.
    Unlock,
    Flush,
    /// All ranks flush, and then meet.
    Sync,
    /// A replacement's last sync comes next, and a writer may have been forgotten.
    Commit,
    /// The timer has ticked.
    Tick,
    /// Bytes have waited long enough.
    Timeout,
    /// The job is being ended, and no other rank may ever answer.
    Abort,
    /// The same, with time to wait for them.
    Rescue,
    Close,
}

/// How a range was reserved.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reservation {
    /// In a race with the other ranks.
    Contended,
    /// In step with them.
    Ordered,
}

/// What collective calls change of a file.
#[derive(Debug, Clone, Default)]
pub struct Mode {
    pub view: Arc<View>,
    pub views_differ: bool,
    pub is_atomic: bool,
}

/// The file, as a stage sees it.
pub trait Downstream {
    fn path(&self) -> &Path;
    fn is_writable(&self) -> bool;
    fn mode(&self) -> &Mode;
    fn store(&self) -> &Store;
    fn pointer(&self) -> &Pointer<Home>;
    fn ranges(&self) -> &RangeTable<Home>;

    /// Moves the shared pointer on by `len`, and returns where it was.
    fn reserve(&self, len: u64) -> Result<u64>;
    /// Runs a round with this rank's `amount`, in which rank 0 reserves the total behind all results
    /// of the sequence. Collective.
    fn reserve_together(&self, team: &mut Team, call: Call, amount: Result<u64>)
    -> Result<Outcome>;
    /// Writes a range that the shared pointer gave, through the later stages.
    fn write_reserved(&self, reservation: Reservation, offset: u64, data: &[u8]) -> Result<()>;
    /// Writes at a position under the view, behind all that the later stages hold.
    fn write(&self, position: u64, data: &[u8]) -> Result<()>;
    /// Fails once bytes have been lost for good.
    fn check(&self) -> Result<()>;

    /// Drains the stages in order, and publishes if `occasion` hands bytes to another host.
    fn release(&self, occasion: Occasion) -> Result<()>;
    /// Makes this rank's later reads see all that others have released by now.
    fn acquire(&self, occasion: Occasion);
    /// Returns once all ranks have released for a [collective](Occasion::Collective) call. That takes
    /// a round only where hosts have caches. Collective.
    fn release_all(&self, team: &mut Team, call: Call) -> Result<()>;

    #[inline]
    fn viewed(&self) -> Viewed<'_> {
        Viewed { file: self.store(), view: &self.mode().view }
    }

    /// Refuses to move the shared pointer while it has no common meaning.
    #[inline]
    fn same_views(&self) -> Result<()> {
        if self.mode().views_differ { Err(views_differ()) } else { Ok(()) }
    }

    /// The same as [`reserve`](Self::reserve), but the timer gives up on a pointer that is held.
    fn reserve_on(&self, occasion: &Occasion, len: u64) -> Result<u64> {
        if *occasion != Occasion::Timeout {
            return self.reserve(len);
        }
        self.same_views()
            .and_then(|()| self.pointer().reserve_by(len, Timeout::after(TIMER_PATIENCE)))
    }

    /// Whether the timer can reserve and write. A wait for a lock calls MPI.
    fn timer_can_append(&self) -> bool {
        let is_local =
            self.pointer().strategy() == Strategy::Auto && self.pointer().fabric.is_local();
        may_use_threads() || is_local && !self.mode().is_atomic && !self.store().has_remote_files()
    }
}

/// Runs `work` under a lock of the crate's own.
pub fn locked<T>(
    file: &dyn Downstream,
    request: LockRequest,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let mut granted = file.ranges().acquire(&[request.internal()], Timeout::Never)??;
    let done = work()?;
    granted.release().map(|()| done)
}

#[cold]
fn views_differ() -> Error {
    Error::invalid("the ranks have different views")
        .hint("the shared pointer needs the same on all")
}
