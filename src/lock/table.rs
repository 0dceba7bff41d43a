use std::time::Duration;

use mpi::traits::Communicator;

use super::handle::{LockHandle, common_calls};
use super::{Guard, LockOptions, Mode};
use crate::Result;
use crate::context::{Call, Home};
use crate::protocol::range_table::{LockRequest, RangeTable, Shape};
use crate::protocol::waiting::Timeout;

/// Read and write locks on objects that `u64` keys name.
///
/// A group of keys is granted whole or not at all, so it cannot deadlock, whatever their order.
/// Groups that conflict are served in the order in which they came. A key that is named twice takes
/// the stronger mode.
///
/// A thread may ask for more while it holds some, also for the same keys; each guard counts. It
/// passes the queue only while someone is waiting for what it holds. If it would wait to upgrade a read lock
/// that it shares, or for a holder that waits for it, the call fails with
/// [`Deadlock`](std::io::ErrorKind::Deadlock) and takes nothing. Past the table's
/// [capacity](LockOptions::capacity) it fails with [`OutOfMemory`](std::io::ErrorKind::OutOfMemory).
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
    handle: LockHandle<RangeTable<Home>>,
}

impl LockTable {
    common_calls!();

    pub(super) fn with<C: Communicator + ?Sized>(options: &LockOptions, comm: &C) -> Result<Self> {
        Ok(Self { handle: open_table(options, comm, Call::NewLockTable, Shape::for_keys)? })
    }

    /// Waits for all of `keys`. Not collective.
    pub fn lock(&self, keys: &[(u64, Mode)]) -> Result<Guard<'_>> {
        self.handle.call("LockTable::lock", |requests| {
            Ok(Guard::acquire(requests, &LockRequest::group(keys), Timeout::Never)??)
        })
    }

    /// Takes all of `keys` if none has to be waited for, and otherwise none. Not collective.
    pub fn try_lock(&self, keys: &[(u64, Mode)]) -> Result<Option<Guard<'_>>> {
        self.handle.poll("LockTable::try_lock", |requests| {
            Ok(Guard::acquire(requests, &LockRequest::group(keys), Timeout::Zero)?.ok())
        })
    }

    /// Waits for all of `keys`, for `timeout` at most. Not collective.
    pub fn lock_timeout(&self, keys: &[(u64, Mode)], timeout: Duration) -> Result<Guard<'_>> {
        self.handle.call("LockTable::lock_timeout", |requests| {
            Ok(Guard::acquire(requests, &LockRequest::group(keys), Timeout::after(timeout))??)
        })
    }
}

/// Collective.
pub(super) fn open_table<C: Communicator + ?Sized>(
    options: &LockOptions,
    comm: &C,
    call: Call,
    shape: fn(usize, usize) -> Shape,
) -> Result<LockHandle<RangeTable<Home>>> {
    LockHandle::open(options, comm, call, |ranks| {
        let shape =
            shape(ranks, Shape::check_capacity(options.capacity.unwrap_or(32_768 + ranks))?);
        Ok((RangeTable::<Home>::layout(shape), move |home| RangeTable::new(home, shape)))
    })
}
