//! Locks that hold a value.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use bytemuck::Pod;
use mpi::traits::Communicator;

use super::handle::{LockHandle, common_calls};
use super::{LockOptions, Mode, cohort};
use crate::Result;
use crate::context::{Call, Home};
use crate::io::Fence;
use crate::protocol::cohort::{CohortLock, Held};
use crate::protocol::waiting::{Attempt, Timeout};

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
        Self::with(&LockOptions::new(), comm, &value)
    }

    common_calls!(without new);

    pub(super) fn with<C: Communicator + ?Sized>(
        options: &LockOptions,
        comm: &C,
        value: &T,
    ) -> Result<Self> {
        let handle = cohort::open_with_value(options, comm, Call::NewGuarded, value)?;
        Ok(Self { handle, value: PhantomData })
    }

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
        Self::with(&LockOptions::new(), comm, &value)
    }

    common_calls!(without new);

    pub(super) fn with<C: Communicator + ?Sized>(
        options: &LockOptions,
        comm: &C,
        value: &T,
    ) -> Result<Self> {
        let handle = cohort::open_with_value(options, comm, Call::NewRwGuarded, value)?;
        Ok(Self { handle, value: PhantomData })
    }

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

fn read<T: Pod>(lock: &CohortLock<Home>, timeout: Timeout) -> Result<Attempt<ReadGuard<'_, T>>> {
    Ok(lock.acquire(Mode::Read, timeout)?.map(|held| ReadGuard(Holding::new(held))))
}

fn write<T: Pod>(lock: &CohortLock<Home>, timeout: Timeout) -> Result<Attempt<WriteGuard<'_, T>>> {
    Ok(lock.acquire(Mode::Write, timeout)?.map(|held| WriteGuard(Holding::new(held))))
}

fn into_inner<T: Pod>(LockHandle { mut team, state: lock, .. }: Handle) -> Result<T> {
    let call = Call::IntoInner;
    let mut finish = || {
        team.agree(call, Ok(()))?;
        let last = read(&lock, Timeout::Never).and_then(|guard| Ok(*guard?));
        team.agree(call, last)
    };
    let last = finish().map_err(|error| error.during(call, None));
    let closed = team.close().map_err(|error| error.during(call, None));
    last.and_then(|last| closed.map(|()| last))
}

/// Lets its thread read an [`RwGuarded`] value until it is dropped.
#[must_use = "the lock is released when this is dropped"]
pub struct ReadGuard<'l, T: Pod>(Holding<'l, T>);

/// Lets its thread change a [`Guarded`] or [`RwGuarded`] value until it is dropped. The next holder
/// finds all changes, also after a panic.
#[must_use = "the lock is released when this is dropped"]
pub struct WriteGuard<'l, T: Pod>(Holding<'l, T>);

struct Holding<'l, T: Pod> {
    held: Held<'l, T, Home>,
    fence: Fence,
}

impl<'l, T: Pod> Holding<'l, T> {
    #[inline]
    fn new(held: Held<'l, T, Home>) -> Self {
        Self { held, fence: Fence::acquire() }
    }

    #[inline]
    fn release(&mut self) -> Result<()> {
        self.fence.release().and(self.held.release()).map_err(|it| it.during("release", None))
    }
}

impl<T: Pod> Drop for Holding<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.release().unwrap_or_else(|error| error.report_from_drop());
    }
}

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
                &self.0.held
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
        self.0.held.change()
    }
}
