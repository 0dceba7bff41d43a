use std::time::Duration;

use mpi::traits::Communicator;

use super::any::AnyLock;
use super::connect;
use super::guard::Guard;
use super::handle::{LockHandle, common_calls};
use super::options::{Algorithm, LockOptions};
use crate::context::{Call, Home};
use crate::protocol::range_table::{Mode, RangeTable, SpreadTable, TableShape};
use crate::protocol::waiting::Timeout;
use crate::{Error, Result};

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
    handle: LockHandle<AnyLock>,
}

impl LockTable {
    common_calls!(lock_table);

    /// Waits for all of `keys`. Not collective.
    pub fn lock(&self, keys: &[(u64, Mode)]) -> Result<Guard<'_>> {
        self.handle.wait("LockTable::lock", keys, Timeout::Never)
    }

    /// Takes all of `keys` if none has to be waited for, and otherwise none. Not collective.
    pub fn try_lock(&self, keys: &[(u64, Mode)]) -> Result<Option<Guard<'_>>> {
        self.handle.try_once("LockTable::try_lock", keys)
    }

    /// Waits for all of `keys`, for `timeout` at most. Not collective.
    pub fn lock_timeout(&self, keys: &[(u64, Mode)], timeout: Duration) -> Result<Guard<'_>> {
        self.handle.wait("LockTable::lock_timeout", keys, Timeout::after(timeout))
    }
}

impl LockOptions {
    /// Makes a [`LockTable`]. Collective.
    pub fn lock_table<C: Communicator + ?Sized>(&self, comm: &C) -> Result<LockTable> {
        let handle = LockHandle::open(self, comm, Call::NewLockTable, |connector, team| {
            let shape = TableShape::for_keys(team.size(), self.table_capacity(team.size())?);
            if self.algorithm != Some(Algorithm::Cohort) {
                let (table, route) = connect::table(connector, team, shape)?;
                return Ok((AnyLock::Table(table), route));
            } else if self.routing.home.is_some() {
                let error = Error::invalid("keys that are spread over the nodes have no one home");
                return Err(error.hint("leave out `home` or `Algorithm::Cohort`"));
            }
            let (homes, route) =
                connector.connect_spread(team, SpreadTable::<Home>::layout(shape))?;
            Ok(match <[Home; 1]>::try_from(homes) {
                Ok([home]) => (AnyLock::Table(RangeTable::new(home, shape)), route),
                Err(homes) => (AnyLock::Spread(SpreadTable::new(homes, shape)), route),
            })
        });
        Ok(LockTable { handle: handle? })
    }
}
