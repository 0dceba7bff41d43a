use std::time::Duration;

use mpi::traits::Communicator;

use super::handle::{LockHandle, common_calls};
use super::{Algorithm, Guard, LockOptions, Mode};
use crate::Result;
use crate::context::{Call, Home};
use crate::protocol::range_table::{LockRequest, RangeTable, Shape, SpreadTable};
use crate::protocol::waiting::{Attempt, Timeout};

/// Read and write locks on objects that `u64` keys name.
///
/// A group of keys is granted whole or not at all, so it cannot deadlock, whatever their order.
/// Groups that conflict are served in the order in which they [queued](Algorithm). A key that is named twice takes
/// the stronger mode.
///
/// A thread may ask for more while it holds some, also for the same keys; each guard counts. It
/// passes the queue only while someone is waiting for what it holds. If it would wait to upgrade a read lock
/// that it shares, or for a holder that waits for it, the call fails with
/// [`Deadlock`](std::io::ErrorKind::Deadlock) and takes nothing. Past the table's
/// [capacity](LockOptions::capacity) it fails with [`OutOfMemory`](std::io::ErrorKind::OutOfMemory).
///
/// With [`Algorithm::Cohort`] a hash spreads the keys over the nodes, each of which has that
/// capacity. The rules above hold, except that order is kept on each node and not across them. A
/// group takes its keys node by node, so others may find some of them held while it waits for the
/// rest. If a further node keeps it waiting for 4 ms, it gives all back, and queues again with twice
/// that limit. A thread that holds a guard has such a limit on every node. So a request loses its
/// place only until its limit exceeds its longest wait on one node. Only as a limit ends does a holder learn that
/// it may pass the queue, so it can delay those who wait for it by about as long as it has waited. The threads that wait while they hold
/// guards share one more capacity. With neither progress threads nor a set-aside rank, a call can wait for
/// any node's first rank to enter MPI.
///
/// ```
/// use sharedfp::lock::{LockTable, Mode};
/// # let universe = sharedfp::mpi::initialize().unwrap();
/// # let world = universe.world();
///
/// let table = LockTable::new(&world)?;
/// let guard = table.lock(&[(7, Mode::Write), (9, Mode::Read)])?;
/// drop(guard);
/// # Ok::<(), sharedfp::Error>(())
/// ```
#[derive(Debug)]
pub struct LockTable {
    handle: LockHandle<Kind>,
}

#[derive(Debug)]
enum Kind {
    AtHome(RangeTable<Home>),
    Spread(SpreadTable<Home>),
}

impl LockTable {
    common_calls!();

    pub(super) fn with<C: Communicator + ?Sized>(options: &LockOptions, comm: &C) -> Result<Self> {
        let shape = |ranks| options.table_capacity(ranks).map(|it| Shape::for_keys(ranks, it));
        let handle = if options.algorithm == Some(Algorithm::Cohort) {
            LockHandle::open_spread(options, comm, Call::NewLockTable, |ranks| {
                let shape = shape(ranks)?;
                let wrap = move |homes: Vec<Home>| match <[Home; 1]>::try_from(homes) {
                    Ok([home]) => Kind::AtHome(RangeTable::new(home, shape)),
                    Err(homes) => Kind::Spread(SpreadTable::new(homes, shape)),
                };
                Ok((SpreadTable::<Home>::layout(shape), wrap))
            })
        } else {
            LockHandle::open(options, comm, Call::NewLockTable, |ranks| {
                let shape = shape(ranks)?;
                let wrap = move |home| Kind::AtHome(RangeTable::new(home, shape));
                Ok((RangeTable::<Home>::layout(shape), wrap))
            })
        };
        Ok(Self { handle: handle? })
    }

    /// Waits for all of `keys`. Not collective.
    pub fn lock(&self, keys: &[(u64, Mode)]) -> Result<Guard<'_>> {
        const CALL: &str = "LockTable::lock";
        let (Kind::AtHome(table), &[(key, mode)]) = (&self.handle.state, keys) else {
            return self.handle.call(CALL, |kind| Ok(kind.acquire(keys, Timeout::Never)??));
        };
        // Copying a whole guard from result to result would cost as much as locking does.
        let request = [LockRequest::new(key, key, mode)];
        self.handle
            .call(CALL, |_| Ok(table.acquire(&request, Timeout::Never)??))
            .map(Guard::of_table)
    }

    /// Takes all of `keys` if none has to be waited for, and otherwise none. Not collective.
    pub fn try_lock(&self, keys: &[(u64, Mode)]) -> Result<Option<Guard<'_>>> {
        self.handle.poll("LockTable::try_lock", |kind| Ok(kind.acquire(keys, Timeout::Zero)?.ok()))
    }

    /// Waits for all of `keys`, for `timeout` at most. Not collective.
    pub fn lock_timeout(&self, keys: &[(u64, Mode)], timeout: Duration) -> Result<Guard<'_>> {
        self.handle.call("LockTable::lock_timeout", |kind| {
            Ok(kind.acquire(keys, Timeout::after(timeout))??)
        })
    }
}

impl Kind {
    fn acquire(&self, keys: &[(u64, Mode)], timeout: Timeout) -> Result<Attempt<Guard<'_>>> {
        match (self, keys) {
            (Self::AtHome(table), &[(key, mode)]) => {
                Guard::acquire(table, &[LockRequest::new(key, key, mode)], timeout)
            }
            _ => self.acquire_group(LockRequest::group(keys), timeout),
        }
    }

    fn acquire_group(
        &self,
        group: Vec<LockRequest>,
        timeout: Timeout,
    ) -> Result<Attempt<Guard<'_>>> {
        match self {
            Self::AtHome(table) => Guard::acquire(table, &group, timeout),
            Self::Spread(table) => Ok(table.acquire(group, timeout)?.map(Guard::of_spread)),
        }
    }
}
