//! Locks that hold a value.

use std::io::ErrorKind;
use std::marker::PhantomData;
use std::time::Duration;

use bytemuck::Pod;
use mpi::traits::Communicator;

use super::connect;
use super::handle::{LockHandle, common_calls};
use super::options::{Algorithm, LockOptions};
use super::value_guard::{ReadGuard, Turn, WriteGuard};
use crate::context::transport::{Connector, Route};
use crate::context::{Call, Contribution, Home, Team};
use crate::hash::fingerprint;
use crate::protocol::cohort::CohortLock;
use crate::protocol::condition::Condition;
use crate::protocol::range_table::Mode;
use crate::protocol::waiting::{Attempt, Timeout};
use crate::{Error, Result};

type Handle = LockHandle<CohortLock<Home>>;

/// A value that one thread of one rank uses at a time.
///
/// It is a [`Mutex`](super::Mutex) with [`Algorithm::Cohort`](super::Algorithm::Cohort), whose value
/// travels in the messages that hand the lock over. Each turn copies the whole value, so it suits
/// up to some kilobytes. `T` is [`Pod`]: it has no pointer or padding, and any bytes are a valid one.
///
/// ```
/// # let universe = sharedfp::mpi::initialize().unwrap();
/// # let world = universe.world();
/// let histogram = sharedfp::lock::Guarded::new(&world, [0u64; 32])?;
/// histogram.lock()?[7] += 1;
/// let totals = histogram.into_inner()?;
/// # assert_eq!(totals[7], 1);
/// # Ok::<(), sharedfp::Error>(())
/// ```
#[derive(Debug)]
pub struct Guarded<T> {
    handle: Handle,
    condition: Condition<Home>,
    value: PhantomData<T>,
}

impl<T: Pod> Guarded<T> {
    /// Makes one that holds rank 0's `value`, with the default [`LockOptions`]. Collective.
    pub fn new<C: Communicator + ?Sized>(comm: &C, value: T) -> Result<Self> {
        LockOptions::new().guarded(comm, value)
    }

    common_calls!();

    /// Waits for the value. Not collective. On the thread that holds it, this is an error.
    pub fn lock(&self) -> Result<WriteGuard<'_, T>> {
        self.handle.call("Guarded::lock", |_| Ok(self.acquire(Timeout::Never)??))
    }

    /// Takes the value if it is free. Not collective.
    pub fn try_lock(&self) -> Result<Option<WriteGuard<'_, T>>> {
        self.handle.poll("Guarded::try_lock", |_| Ok(self.acquire(Timeout::Zero)?.ok()))
    }

    /// Waits for the value, for `timeout` at most. Not collective.
    pub fn lock_timeout(&self, timeout: Duration) -> Result<WriteGuard<'_, T>> {
        self.handle.call("Guarded::lock_timeout", |_| Ok(self.acquire(Timeout::after(timeout))??))
    }

    /// Waits until the value `suits`, and is then [`lock`](Self::lock). Not collective.
    ///
    /// `suits` runs under the lock, at once and again after each turn that has written to the value. In
    /// between, the thread sends nothing. Such a turn wakes all waiters, and each takes a turn to look, in no set
    /// order. A wait that no rank will end is not found out as a deadlock.
    ///
    /// ```
    /// # let universe = sharedfp::mpi::initialize().unwrap();
    /// # let world = universe.world();
    /// // A semaphore: at most four ranks at a time do the work.
    /// let free = sharedfp::lock::Guarded::new(&world, 4u32)?;
    /// *free.lock_when(|&free| free > 0)? -= 1;
    /// // The work.
    /// *free.lock()? += 1;
    /// # assert_eq!(free.into_inner()?, 4);
    /// # Ok::<(), sharedfp::Error>(())
    /// ```
    pub fn lock_when(&self, suits: impl FnMut(&T) -> bool) -> Result<WriteGuard<'_, T>> {
        self.handle.call("Guarded::lock_when", |_| self.acquire_when(Timeout::Never, suits))
    }

    /// The same, for `timeout` at most. Not collective.
    pub fn lock_when_timeout(
        &self,
        timeout: Duration,
        suits: impl FnMut(&T) -> bool,
    ) -> Result<WriteGuard<'_, T>> {
        self.handle.call("Guarded::lock_when_timeout", |_| {
            self.acquire_when(Timeout::after(timeout), suits)
        })
    }

    /// Closes it, and gives every rank the value after all ranks' turns. Collective.
    pub fn into_inner(self) -> Result<T> {
        into_inner(self.handle)
    }

    #[inline]
    fn acquire(&self, timeout: Timeout) -> Result<Attempt<WriteGuard<'_, T>>> {
        let held = self.handle.state.acquire(Mode::Write, timeout)?;
        Ok(held.map(|held| WriteGuard(Turn::fenced(held, Some(&self.condition)))))
    }

    fn acquire_when(
        &self,
        timeout: Timeout,
        suits: impl FnMut(&T) -> bool,
    ) -> Result<WriteGuard<'_, T>> {
        if size_of::<T>() == 0 {
            return Err(Error::invalid("a value with no bytes never changes"));
        }
        let late = || Error::new(ErrorKind::TimedOut, "the time ran out before the value suited");
        let held =
            self.condition.acquire_when(&self.handle.state, timeout, suits)??.ok_or_else(late)?;
        Ok(WriteGuard(Turn::fenced(held, Some(&self.condition))))
    }
}

/// A value for many readers or one writer.
///
/// It is to an [`RwLock`](super::RwLock) what [`Guarded`] is to a mutex. A node keeps its copy until
/// a writer asks for it, so a read sends no message unless the value has been written since.
///
/// A thread that reads may read again. Any other call to lock, by a thread that has a guard, fails
/// with [`Deadlock`](std::io::ErrorKind::Deadlock).
///
/// ```
/// # let universe = sharedfp::mpi::initialize().unwrap();
/// # let world = universe.world();
/// # let cost = 12.5;
/// let best = sharedfp::lock::RwGuarded::new(&world, f64::INFINITY)?;
/// if cost < *best.read()? {
///     let mut best = best.write()?;
///     *best = best.min(cost);
/// }
/// # assert_eq!(best.into_inner()?, cost);
/// # Ok::<(), sharedfp::Error>(())
/// ```
#[derive(Debug)]
pub struct RwGuarded<T> {
    handle: Handle,
    value: PhantomData<T>,
}

impl<T: Pod> RwGuarded<T> {
    /// Makes one that holds rank 0's `value`, with the default [`LockOptions`]. Collective.
    pub fn new<C: Communicator + ?Sized>(comm: &C, value: T) -> Result<Self> {
        LockOptions::new().rw_guarded(comm, value)
    }

    common_calls!();

    /// Waits to read the value. Not collective.
    pub fn read(&self) -> Result<ReadGuard<'_, T>> {
        self.handle.call("RwGuarded::read", |lock| Ok(read(lock, Timeout::Never)??))
    }

    /// Reads the value if that does not have to be waited for. Not collective.
    pub fn try_read(&self) -> Result<Option<ReadGuard<'_, T>>> {
        self.handle.poll("RwGuarded::try_read", |lock| Ok(read(lock, Timeout::Zero)?.ok()))
    }

    /// Waits to read the value, for `timeout` at most. Not collective.
    pub fn read_timeout(&self, timeout: Duration) -> Result<ReadGuard<'_, T>> {
        self.handle
            .call("RwGuarded::read_timeout", |lock| Ok(read(lock, Timeout::after(timeout))??))
    }

    /// Waits to change the value. Not collective.
    pub fn write(&self) -> Result<WriteGuard<'_, T>> {
        self.handle.call("RwGuarded::write", |lock| Ok(write(lock, Timeout::Never)??))
    }

    /// Takes the value to change it, if that does not have to be waited for. Not collective.
    pub fn try_write(&self) -> Result<Option<WriteGuard<'_, T>>> {
        self.handle.poll("RwGuarded::try_write", |lock| Ok(write(lock, Timeout::Zero)?.ok()))
    }

    /// Waits to change the value, for `timeout` at most. Not collective.
    pub fn write_timeout(&self, timeout: Duration) -> Result<WriteGuard<'_, T>> {
        self.handle
            .call("RwGuarded::write_timeout", |lock| Ok(write(lock, Timeout::after(timeout))??))
    }

    /// Closes it, and gives every rank the value after all ranks' turns. Collective.
    pub fn into_inner(self) -> Result<T> {
        into_inner(self.handle)
    }
}

impl LockOptions {
    /// Makes a [`Guarded`] that holds rank 0's `value`. Collective.
    pub fn guarded<T: Pod, C: Communicator + ?Sized>(
        &self,
        comm: &C,
        value: T,
    ) -> Result<Guarded<T>> {
        let (mut fabric, call) = (None, Call::NewGuarded);
        let handle = LockHandle::open(self, comm, call, |connector, team| {
            let version = if size_of::<T>() == 0 { 0 } else { size_of::<u64>() };
            let lock = self.connect_with_value((connector, team), call, &value, version)?;
            fabric = Some(connector.connect(team, Condition::<Home>::layout(team.size()))?.0);
            Ok(lock)
        })?;
        let condition =
            Condition { fabric: fabric.expect("it has connected"), news: Default::default() };
        Ok(Guarded { handle, condition, value: PhantomData })
    }

    /// Makes an [`RwGuarded`] that holds rank 0's `value`. Collective.
    pub fn rw_guarded<T: Pod, C: Communicator + ?Sized>(
        &self,
        comm: &C,
        value: T,
    ) -> Result<RwGuarded<T>> {
        let call = Call::NewRwGuarded;
        let handle = LockHandle::open(self, comm, call, |connector, team| {
            self.connect_with_value((connector, team), call, &value, 0)
        })?;
        Ok(RwGuarded { handle, value: PhantomData })
    }

    /// The value is followed by `more` zeros.
    fn connect_with_value<T: Pod>(
        &self,
        (connector, team): (&mut Connector<'_>, &mut Team),
        call: Call,
        value: &T,
        more: usize,
    ) -> Result<(CohortLock<Home>, Route)> {
        let refusal = || {
            Error::invalid("only `Algorithm::Cohort` carries a value")
                .hint("leave the algorithm out")
        };
        let is_other = self.algorithm.is_some_and(|algorithm| algorithm != Algorithm::Cohort);
        team.agree(call, if is_other { Err(refusal()) } else { Ok(()) })?;
        let kind = [size_of::<T>() as u64, fingerprint(std::any::type_name::<T>())];
        team.round(call, Ok(Contribution::argument(kind)), |_| Ok(0))
            .map_err(|error| error.hint("all ranks must give a value of the same type"))?;
        let table = Self::new().table_shape(team.size())?;
        let bytes = [bytemuck::bytes_of(value), &vec![0; more]].concat();
        let (lock, route) = connect::cohort(connector, team, table, bytes.len())?;
        team.decide(call, Ok(()), || lock.deposit(&bytes).map(|()| 0))?;
        Ok((lock, route))
    }
}

fn read<T: Pod>(lock: &CohortLock<Home>, timeout: Timeout) -> Result<Attempt<ReadGuard<'_, T>>> {
    Ok(lock.acquire(Mode::Read, timeout)?.map(|held| ReadGuard(Turn::fenced(held, None))))
}

fn write<T: Pod>(lock: &CohortLock<Home>, timeout: Timeout) -> Result<Attempt<WriteGuard<'_, T>>> {
    Ok(lock.acquire(Mode::Write, timeout)?.map(|held| WriteGuard(Turn::fenced(held, None))))
}

fn into_inner<T: Pod>(mut handle: Handle) -> Result<T> {
    let (LockHandle { team, state: lock, .. }, call) = (&mut handle, Call::IntoInner);
    let mut finish = || {
        team.agree(call, Ok(()))?;
        let last = read(lock, Timeout::Never).and_then(|guard| Ok(*guard?));
        team.agree(call, last)
    };
    let last = finish().map_err(|error| error.during(call, None));
    let closed = team.close().map_err(|error| error.during(call, None));
    last.and_then(|last| closed.map(|()| last))
}
