//! Locks, a counter and turns for the ranks of a communicator.
//!
//! | Type | For |
//! |---|---|
//! | [`Mutex`] | One holder at a time |
//! | [`RwLock`] | Many readers or one writer |
//! | [`Guarded`], [`RwGuarded`] | The same, with a value that the guard derefs to |
//! | [`Guarded::lock_when`] | A condition or a semaphore |
//! | [`LockTable`] | Read and write locks on many objects, taken in groups |
//! | [`File::lock_range`](crate::File::lock_range) | Read and write locks on a file's bytes |
//! | [`Counter`] | Handing out work |
//! | [`Turns`] | Going one after another, in rank order |
//!
//! Making and closing one is collective, and it is dropped as is a [`File`](crate::File).
//! No other call is collective unless it says so. A lock is held by a thread, through a guard that
//! releases it when dropped, also in a panic. There is no poisoning.
//!
//! Each way to lock has three forms. The plain one waits. The `try_` one gives `None` instead of
//! waiting. The `_timeout` one fails with [`TimedOut`](std::io::ErrorKind::TimedOut), and
//! [`Error::rank`](crate::Error::rank) is then a rank that is in the way.
//!
//! After a time-out the queue is as if the rank had never come. The limit is on the wait for other
//! holders: on a [route](crate::Route) that depends on the [home](LockOptions::home), the call can
//! still wait for that rank to enter MPI.
//!
//! Make no collective call while you hold a lock that another rank may be waiting for, since that rank
//! would never join the call.
//!
//! # Locks and files
//!
//! Every lock orders file data too. Its next holder reads what the releasing process has written to any
//! [`File`](crate::File), from any thread, on any host and through any opening, with no
//! [`sync`](crate::File::sync). That includes the independent [requests](crate::Request) that were
//! started under the lock. A [`BatchWriter`](crate::BatchWriter), an
//! [`OrderedWriter`](crate::OrderedWriter) and a [`LogSink`](crate::LogSink) hand their records to the file when they are
//! flushed.
//!
//! So a release writes out what the process has buffered or gathered, and publishes it past the host's
//! cache. Taking a lock drops what was read ahead or cached. While no open file has a buffer, a
//! client cache or requests, this costs nothing. A [`Counter`] orders no data, and never pays.

mod any;
mod connect;
mod counter;
mod guard;
mod guarded;
mod handle;
mod mutex;
mod options;
mod rw_lock;
mod table;
mod turns;
mod value_guard;

pub use crate::protocol::range_table::Mode;
pub use counter::Counter;
pub use guard::Guard;
pub(crate) use guard::{AnyGrant, Fenced};
pub use guarded::{Guarded, RwGuarded};
pub use mutex::{Mutex, MutexGuard};
pub use options::{Algorithm, LockOptions};
pub use rw_lock::RwLock;
pub use table::LockTable;
pub use turns::{Turn, Turns};
pub use value_guard::{ReadGuard, WriteGuard};

static_assertions::assert_impl_all!(Mutex: Send, Sync);
static_assertions::assert_impl_all!(RwLock: Send, Sync);
static_assertions::assert_impl_all!(LockTable: Send, Sync);
static_assertions::assert_impl_all!(Counter: Send, Sync);
static_assertions::assert_impl_all!(Turns: Send, Sync);
static_assertions::assert_impl_all!(Guarded<u64>: Send, Sync);
static_assertions::assert_impl_all!(RwGuarded<u64>: Send, Sync);
static_assertions::assert_not_impl_any!(ReadGuard<'static, u64>: Send, std::ops::DerefMut);
static_assertions::assert_not_impl_any!(WriteGuard<'static, u64>: Send);

static_assertions::assert_not_impl_any!(Guard<'static>: Send);
