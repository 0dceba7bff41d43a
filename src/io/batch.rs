//! Records that a rank collects for one reservation. The file knows of them, so that they are
//! written at the end of a job too.

use std::mem;
use std::sync::{Arc, Weak};

use sharedfp_rma::Backoff;
use sharedfp_rma::sync::lock;
use spin::mutex::{SpinMutex, SpinMutexGuard};

use super::{Contents, Reservation, lock_spinning};
use crate::context::closing::background;
use crate::{Error, Result};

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
}

impl Contents {
    pub fn new_batch(&self) -> Arc<SpinMutex<Batch>> {
        let (batch, mut batches) = (Arc::default(), lock(&self.batches));
        batches.retain(|batch| batch.strong_count() > 0);
        batches.push(Arc::downgrade(&batch));
        self.join_timer();
        batch
    }

    /// A batch that fails is kept, and the next try puts it in the same place.
    pub fn write_batch(&self, batch: &mut Batch) -> Result<()> {
        self.write_batch_by(batch, |len| self.reserve(len))
    }

    fn write_batch_by(
        &self,
        batch: &mut Batch,
        reserve: impl Fn(u64) -> Result<u64>,
    ) -> Result<()> {
        batch.write(reserve, |at, bytes| self.write_reserved(Reservation::Contended, at, bytes))
    }

    /// Writes a dropped writer's batch, or after a while leaves that to a thread, which `reports` a
    /// failure. The thread is queueing for the pointer by then, so this rank's later records follow.
    pub fn write_batch_soon(
        &self,
        batch: Arc<SpinMutex<Batch>>,
        report: impl FnOnce(Error) + Send + 'static,
    ) -> Result<()> {
        let contents = self.clone();
        self.write_soon(move || {
            let written = contents.write_batch(&mut lock_spinning(&batch));
            written.unwrap_or_else(|error| report(contents.storage.note_loss(error)))
        })
    }

    /// The same, for any `write` of a drop.
    pub fn write_soon(&self, write: impl FnOnce() + Send + 'static) -> Result<()> {
        let overdue = background::spawn(write).map_err(Error::os)?;
        lock(&self.overdue).extend(overdue);
        Ok(())
    }

    /// Waits for those threads.
    #[inline]
    pub fn await_overdue(&self) {
        let threads = mem::take(&mut *lock(&self.overdue));
        threads.into_iter().for_each(|thread| _ = thread.join());
    }

    pub fn write_batches(&self) -> Result<()> {
        self.await_overdue();
        let write = |batch: Arc<_>| self.write_batch(&mut lock_spinning(&batch));
        self.live_batches().into_iter().map(write).fold(Ok(()), Result::and)
    }

    pub(super) fn has_batched(&self) -> bool {
        self.live_batches().iter().any(|it| lock_briefly(it).is_some_and(|it| !it.bytes.is_empty()))
    }

    /// The same as [`write_batches`](Self::write_batches), but for those that are being written.
    pub(super) fn write_idle_batches(&self, reserve: impl Fn(u64) -> Result<u64>) -> Result<()> {
        let write = |batch: Arc<_>| match lock_briefly(&batch) {
            Some(mut batch) => self.write_batch_by(&mut batch, &reserve),
            None => Ok(()),
        };
        self.live_batches().into_iter().map(write).fold(Ok(()), Result::and)
    }

    fn live_batches(&self) -> Vec<Arc<SpinMutex<Batch>>> {
        lock(&self.batches).iter().filter_map(Weak::upgrade).collect()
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
