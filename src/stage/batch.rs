//! Records that a rank collects for one reservation. The file knows of them, so that the timer and
//! the end of a job write them too.

use std::io::ErrorKind;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use sharedfp_rma::Backoff;
use sharedfp_rma::sync::lock;
use spin::mutex::{SpinMutex, SpinMutexGuard};

use super::{Downstream, Occasion, Reservation, Stage, lock_spinning};
use crate::Result;
use crate::context::closing::LONGEST_DROP;
use crate::context::{Call, Team};
use crate::protocol::waiting::Timeout;

#[derive(Debug, Default)]
pub struct Batch {
    pub bytes: Vec<u8>,
    /// Where they belong, if they have a reservation that a failed write left unfilled.
    pub gap: Option<u64>,
}

impl Batch {
    pub(super) fn write(
        &mut self,
        reserve: impl FnOnce(u64) -> Result<u64>,
        write: impl FnOnce(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        if !self.bytes.is_empty() {
            let offset = self.gap.map_or_else(|| reserve(self.bytes.len() as u64), Ok)?;
            write(*self.gap.insert(offset), &self.bytes)?;
            self.gap = None;
            self.bytes.clear();
        }
        Ok(())
    }

    /// A batch that fails is kept, and the next try puts it in the same place.
    pub fn write_to(
        &mut self,
        file: &dyn Downstream,
        reserve: impl FnOnce(u64) -> Result<u64>,
    ) -> Result<()> {
        self.write(reserve, |at, bytes| file.write_reserved(Reservation::Contended, at, bytes))
    }
}

/// The batches of a file's writers.
#[derive(Debug, Default)]
pub struct Batches {
    live: Mutex<Vec<Weak<SpinMutex<Batch>>>>,
    /// Those whose writers were dropped while the pointer was held.
    orphans: Mutex<Vec<Batch>>,
    has_orphans: AtomicBool,
}

impl Batches {
    pub fn add(&self) -> Arc<SpinMutex<Batch>> {
        let (batch, mut live) = (Arc::default(), lock(&self.live));
        if live.len() == live.capacity() {
            live.retain(|batch| batch.strong_count() > 0);
            // As many more come before the next search as that has looked at.
            let len = live.len();
            live.reserve(len);
        }
        live.push(Arc::downgrade(&batch));
        batch
    }

    pub fn has_orphans(&self) -> bool {
        self.has_orphans.load(Relaxed)
    }

    /// Writes a dropped writer's batch, or keeps it if the pointer stays held: its holder may be
    /// waiting for this rank.
    pub fn adopt(&self, file: &dyn Downstream, batch: Batch) {
        lock(&self.orphans).push(batch);
        self.has_orphans.store(true, Relaxed);
        self.write_orphans(file, Timeout::after(LONGEST_DROP));
    }

    /// Comes before this rank moves the pointer, so that its records keep their order.
    #[inline]
    pub fn write_orphans(&self, file: &dyn Downstream, timeout: Timeout) {
        if self.has_orphans.load(Relaxed) {
            self.write_orphans_now(file, timeout);
        }
    }

    #[cold]
    fn write_orphans_now(&self, file: &dyn Downstream, timeout: Timeout) {
        let (mut orphans, mut is_held) = (lock(&self.orphans), false);
        let reserve =
            |len| file.same_views().and_then(|()| file.pointer().reserve_by(len, timeout));
        orphans.retain_mut(|batch| {
            match (!is_held).then(|| batch.write_to(file, reserve)) {
                Some(Err(it)) if matches!(it.kind(), ErrorKind::TimedOut | ErrorKind::Deadlock) => {
                    is_held = true
                }
                Some(Err(it)) => {
                    file.store().note_loss(it).during("flush", Some(file.path())).report_from_drop()
                }
                _ => {}
            }
            is_held
        });
        self.has_orphans.store(is_held, Relaxed);
    }

    fn live(&self) -> Vec<Arc<SpinMutex<Batch>>> {
        lock(&self.live).iter().filter_map(Weak::upgrade).collect()
    }
}

impl Stage for Batches {
    #[inline(always)]
    fn drain(&self, file: &dyn Downstream, occasion: &Occasion) -> Result<()> {
        let is_timer = match occasion {
            Occasion::Timeout if file.timer_can_append() => true,
            Occasion::Commit | Occasion::Rescue | Occasion::Close => false,
            _ => return Ok(()),
        };
        self.write_orphans(file, if is_timer { Timeout::Zero } else { Timeout::Never });
        let write = |batch: Arc<_>| {
            let locked = if is_timer { lock_briefly(&batch) } else { Some(lock_spinning(&batch)) };
            let is_next = |_: &_| !self.has_orphans.load(Relaxed);
            locked
                .filter(is_next)
                .map_or(Ok(()), |mut it| it.write_to(file, |len| file.reserve_on(occasion, len)))
        };
        self.live().into_iter().map(write).fold(Ok(()), Result::and)
    }

    #[inline]
    fn drain_together(&self, file: &dyn Downstream, _: &mut Team, _: Call) -> Result<()> {
        self.write_orphans(file, Timeout::Never);
        Ok(())
    }

    fn is_pending(&self, file: &dyn Downstream) -> bool {
        let has_bytes = |batch: &Arc<_>| lock_briefly(batch).is_some_and(|it| !it.bytes.is_empty());
        file.timer_can_append()
            && (self.has_orphans.load(Relaxed) || self.live().iter().any(has_bytes))
    }
}

/// Waits for an append, but not for a write.
fn lock_briefly(batch: &SpinMutex<Batch>) -> Option<SpinMutexGuard<'_, Batch>> {
    let attempt = |backoff: &Backoff| match batch.try_lock() {
        None if backoff.is_spinning() => None,
        locked => Some(locked),
    };
    Backoff::new().repeat(attempt, Backoff::pause)
}
