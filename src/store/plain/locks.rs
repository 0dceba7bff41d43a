//! `fcntl` locks on the file itself, for other programs that go by them.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use super::{Locks, PlainFile};
use crate::Result;
use crate::store::range_lock::{self, Kind};

/// Another job's write has ended by then. A lock that lasts longer may be this program's own.
const PATIENCE: Duration = Duration::from_secs(2);

impl PlainFile {
    pub fn lock_transfers(&self) {
        self.locks.covers_transfers.store(true, Relaxed);
    }

    /// Locks all of it, unless that would block the ranks' own transfers, or another lock stays in the way.
    pub fn lock_whole(&self) -> bool {
        let Locks { covers_transfers, has_waited_in_vain, holds_whole } = &self.locks;
        let Some(file) = self.file().ok().filter(|_| !covers_transfers.load(Relaxed)) else {
            return false;
        };
        let deadline = Instant::now() + PATIENCE;
        while let Ok(is_locked) = range_lock::try_lock(&file, Kind::Write, range_lock::ALL) {
            if is_locked || has_waited_in_vain.load(Relaxed) || Instant::now() > deadline {
                has_waited_in_vain.store(!is_locked, Relaxed);
                holds_whole.store(is_locked, Relaxed);
                return is_locked;
            }
            thread::sleep(Duration::from_millis(1));
        }
        false
    }

    /// If this fails, the lock ends with the file's close.
    pub fn unlock_whole(&self) {
        if self.locks.holds_whole.swap(false, Relaxed) {
            let _ = self.file().map(|file| range_lock::unlock_all(&file));
        }
    }

    #[inline]
    pub(super) fn locked<T>(
        &self,
        kind: Kind,
        offset: u64,
        len: usize,
        transfer: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if self.locks.covers_transfers.load(Relaxed) && len > 0 {
            range_lock::around(&*self.file()?, kind, offset..offset + len as u64, transfer)
        } else {
            transfer()
        }
    }
}
