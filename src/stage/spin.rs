use sharedfp_rma::Backoff;
use spin::mutex::{SpinMutex, SpinMutexGuard};

/// For a lock around a copy. Unlocking a `std` mutex waits for the copy to reach memory, and
/// unlocking this one does not.
#[inline]
pub fn lock_spinning<T>(mutex: &SpinMutex<T>) -> SpinMutexGuard<'_, T> {
    mutex.try_lock().unwrap_or_else(|| Backoff::new().repeat(|_| mutex.try_lock(), Backoff::pause))
}
