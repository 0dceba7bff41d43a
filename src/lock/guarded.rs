//! Locks that hold a value.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use bytemuck::Pod;
use mpi::traits::Communicator;

use super::connect;
use super::guard::Fenced;
use super::handle::{LockHandle, common_calls};
use super::options::{Algorithm, LockOptions};
use crate::context::{Call, Contribution, Home};
use crate::hash::fingerprint;
use crate::protocol::cohort::{CohortLock, Held};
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
        self.handle.call("Guarded::lock", |lock| Ok(write(lock, Timeout::Never)??))
    }

    /// Takes the value if it is free. Not collective.
    pub fn try_lock(&self) -> Result<Option<WriteGuard<'_, T>>> {
        self.handle.poll("Guarded::try_lock", |lock| Ok(write(lock, Timeout::Zero)?.ok()))
    }

    /// Waits for the value, for `timeout` at most. Not collective.
    pub fn lock_timeout(&self, timeout: Duration) -> Result<WriteGuard<'_, T>> {
        self.handle.call("Guarded::lock_timeout", |lock| Ok(write(lock, Timeout::after(timeout))??))
    }

    /// Closes it, and gives every rank the value after all ranks' turns. Collective.
    pub fn into_inner(self) -> Result<T> {
        into_inner(self.handle)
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
        Ok(Guarded {
            handle: self.open_with_value(comm, Call::NewGuarded, &value)?,
            value: PhantomData,
        })
    }

    /// Makes an [`RwGuarded`] that holds rank 0's `value`. Collective.
    pub fn rw_guarded<T: Pod, C: Communicator + ?Sized>(
        &self,
        comm: &C,
        value: T,
    ) -> Result<RwGuarded<T>> {
        Ok(RwGuarded {
            handle: self.open_with_value(comm, Call::NewRwGuarded, &value)?,
            value: PhantomData,
        })
    }

    fn open_with_value<T: Pod, C: Communicator + ?Sized>(
        &self,
        comm: &C,
        call: Call,
        value: &T,
    ) -> Result<Handle> {
        LockHandle::open(self, comm, call, |connector, team| {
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
            let (lock, route) = connect::cohort(connector, team, table, size_of::<T>())?;
            team.decide(call, Ok(()), || lock.deposit(bytemuck::bytes_of(value)).map(|()| 0))?;
            Ok((lock, route))
        })
    }
}

fn read<T: Pod>(lock: &CohortLock<Home>, timeout: Timeout) -> Result<Attempt<ReadGuard<'_, T>>> {
    Ok(lock.acquire(Mode::Read, timeout)?.map(|held| ReadGuard(Fenced::new(held))))
}

fn write<T: Pod>(lock: &CohortLock<Home>, timeout: Timeout) -> Result<Attempt<WriteGuard<'_, T>>> {
    Ok(lock.acquire(Mode::Write, timeout)?.map(|held| WriteGuard(Fenced::new(held))))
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

/// Lets its thread read an [`RwGuarded`] value until it is dropped.
#[must_use = "the lock is released when this is dropped"]
pub struct ReadGuard<'l, T: Pod>(Fenced<Held<'l, T, Home>>);

/// Lets its thread change a [`Guarded`] or [`RwGuarded`] value until it is dropped. The next holder
/// finds all changes, also after a panic.
#[must_use = "the lock is released when this is dropped"]
pub struct WriteGuard<'l, T: Pod>(Fenced<Held<'l, T, Home>>);

macro_rules! guard {
    ($guard:ident) => {
        impl<T: Pod> $guard<'_, T> {
            /// Releases the lock, and reports what dropping the guard would hide. Not collective.
            pub fn release(mut self) -> Result<()> {
                self.0.release()
            }
        }

        impl<T: Pod> Deref for $guard<'_, T> {
            type Target = T;

            #[inline]
            fn deref(&self) -> &T {
                &self.0.grant
            }
        }

        impl<T: Pod + fmt::Debug> fmt::Debug for $guard<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                T::fmt(self, f)
            }
        }

        impl<T: Pod + fmt::Display> fmt::Display for $guard<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                T::fmt(self, f)
            }
        }
    };
}

guard!(ReadGuard);
guard!(WriteGuard);

impl<T: Pod> DerefMut for WriteGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.0.grant.change()
    }
}
