//! What stands between a file's calls and its storage: buffers, batches, the metadata cache and
//! two-phase transfers.

mod batch;
mod buffer;
mod closing;
mod coherence;
mod contents;
mod cutter;
mod fence;
pub mod gather;
mod log;
mod ordered;
mod pool;
mod roster;
mod sequence;
mod spill;
mod steps;
mod timer;
mod two_phase;

pub use self::batch::Batch;
pub use self::buffer::{Buffer, Buffering, ReadAhead, Reservation, chunk_size};
pub use self::contents::{Contents, Shared};
pub use self::cutter::{Cutter, Records, Window};
pub use self::fence::Fence;
pub use self::gather::Gather;
pub use self::log::{Log, Writer};
pub use self::pool::Pool;
pub use self::steps::{Occasion, Steps};
pub use self::two_phase::{Overlap, Tuning, TwoPhase};

use sharedfp_rma::Backoff;
use spin::mutex::{SpinMutex, SpinMutexGuard};

/// For a lock around a copy. Unlocking a `std` mutex waits for the copy to reach memory, and
/// unlocking this one does not.
#[inline]
pub fn lock_spinning<T>(mutex: &SpinMutex<T>) -> SpinMutexGuard<'_, T> {
    mutex.try_lock().unwrap_or_else(|| Backoff::new().repeat(|_| mutex.try_lock(), Backoff::pause))
}
