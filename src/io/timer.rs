//! The process's one timer, which writes out the bytes that wait in memory for any file.
//!
//! One thread ticks, and another *sweeps* the files at each tick. A sweep can be stuck on a slow
//! file. The next but one tick then starts a new thread, which passes that file by. Both threads
//! exist only while some file is listed.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, Once};
use std::time::{Duration, Instant};
use std::{io, thread};

use mpi::Threading;
use sharedfp_rma::sync::lock;

use super::roster::Roster;
use super::{Contents, Shared};
use crate::context::threads;
use crate::error::say;
use crate::layout::MAX_OFFSET;
use crate::protocol::fabric::Fabric;
use crate::protocol::range_table::{LockRequest, Mode};
use crate::protocol::waiting::Timeout;
use crate::{Result, Strategy};

/// Logs are written at each tick. It is half of the time that a failing rank waits before it aborts
/// the job, so that the others' lines are out by then.
pub(super) const TICK: Duration = Duration::from_millis(100);
/// All else waits this long. A gathered byte does so twice: at its rank, and at its owner.
const LONGEST_WAIT: Duration = Duration::from_millis(350);
/// How long a sweep waits for the pointer or a range. Their holder may need what the sweep has locked.
const PATIENCE: Duration = Duration::from_millis(50);

static FILES: Roster = Roster::new();
/// Asks for a sweep. It is `None` while no thread ticks.
static SWEEPER: Mutex<Option<SyncSender<()>>> = Mutex::new(None);

/// One file's part.
#[derive(Debug)]
pub struct Timer {
    is_listed: AtomicBool,
    /// When a sweep last wrote. It holds this meanwhile.
    written: Mutex<Instant>,
}

impl Default for Timer {
    fn default() -> Self {
        Self { is_listed: false.into(), written: Instant::now().into() }
    }
}

impl Timer {
    /// Keeps the sweeps away from all but the log.
    pub fn pause(&self) -> MutexGuard<'_, Instant> {
        lock(&self.written)
    }
}

/// Has the logs written now.
pub(super) fn hurry() {
    lock(&SWEEPER).iter().for_each(|sweeper| _ = sweeper.try_send(()));
}

/// Whether the timer's threads may call MPI.
pub(super) fn has_mpi() -> bool {
    sharedfp_rma::thread_level() == Threading::Multiple
}

fn start() -> io::Result<()> {
    let mut sweeper = lock(&SWEEPER);
    if sweeper.is_none() {
        let first = start_sweeper()?;
        threads::spawn("timer", tick)?;
        *sweeper = Some(first);
    }
    Ok(())
}

fn tick() {
    loop {
        thread::sleep(TICK);
        let mut sweeper = lock(&SWEEPER);
        if FILES.is_empty() {
            return *sweeper = None;
        } else if sweeper.as_ref().is_some_and(|it| it.try_send(()).is_err())
            && let Ok(next) = start_sweeper()
        {
            let _ = sweeper.insert(next).try_send(());
        }
    }
}

fn start_sweeper() -> io::Result<SyncSender<()>> {
    let (sender, ticks) = mpsc::sync_channel(1);
    let sweeps = move || {
        if !has_mpi() {
            sharedfp_rma::stay_out_of_mpi();
        }
        ticks.iter().for_each(|()| FILES.files().for_each(|file| sweep(&file)));
    };
    threads::spawn("sweep", sweeps)?;
    Ok(sender)
}

fn sweep(file: &Arc<Shared>) {
    file.log.get().inspect(|log| log.tick());
    if let Ok(mut written) = file.timer.written.try_lock()
        && written.elapsed() >= LONGEST_WAIT
    {
        *written = Instant::now();
        let contents = lock(&file.latest.0).as_ref().map(|it| it.contents(file));
        // What has failed is kept or noted, and the program's next call reports it.
        let _ = contents.map(|contents| contents.write_waiting());
    }
}

impl Contents {
    /// Has the timer write out what waits from now on. Tells whether it will.
    #[inline]
    pub fn join_timer(&self) -> bool {
        self.timer.is_listed.load(Relaxed) || self.list_for_timer()
    }

    #[cold]
    fn list_for_timer(&self) -> bool {
        static TOLD: Once = Once::new();
        if self.timer.is_listed.swap(true, Relaxed) {
            return true;
        }
        FILES.add(&self.shared);
        let tell = |error: &io::Error| {
            TOLD.call_once(|| say(format_args!("no thread writes out buffered bytes: {error}")))
        };
        start().inspect_err(tell).is_ok()
    }

    pub(super) fn leave_timer(&self) {
        if self.timer.is_listed.load(Relaxed) {
            FILES.remove(self);
        }
    }

    /// Whether the timer can reserve and write. A wait for a lock calls MPI.
    pub(super) fn timer_can_append(&self) -> bool {
        let is_local = self.pointer.strategy() == Strategy::Auto && self.pointer.fabric.is_local();
        has_mpi() || is_local && !self.is_atomic && !self.storage.is_served()
    }

    fn write_waiting(&self) -> Result<()> {
        if !has_mpi() && self.storage.is_served() {
            return Ok(());
        }
        let appends = self.timer_can_append() && (self.has_batched() || self.has_results());
        let appended = if appends { self.append_waiting() } else { Ok(()) };
        let buffer = self.buffer_in_use();
        let has_buffered = buffer.is_some_and(|buffer| buffer.has_bytes_in_ring());
        let drained = match buffer {
            Some(buffer) if !has_mpi() => buffer.drain_without_mpi(self.viewed()),
            _ => self.drain_own_buffer(),
        };
        let gathered = self.gather.as_ref().map_or(Ok(()), |it| it.pass_on(&self.storage));
        // Publishing can cost as much as a sync, so the program's own writes don't cause one.
        let published = if appends || has_buffered { self.storage.publish() } else { Ok(()) };
        appended.and(drained).and(gathered).and(published)
    }

    /// Writes the batches, and the results that are due.
    fn append_waiting(&self) -> Result<()> {
        // With this, no write below waits for a range.
        let whole = [LockRequest::new(0, MAX_OFFSET - 1, Mode::Write).internal()];
        let patience = Timeout::after(PATIENCE);
        let _whole = self
            .is_atomic
            .then(|| self.ranges.acquire(&whole, patience))
            .transpose()?
            .transpose()?;
        let reserve = |len| {
            self.same_views().and_then(|()| self.pointer.reserve_by(len, Timeout::after(PATIENCE)))
        };
        self.write_idle_batches(reserve).and(self.write_due_by(reserve))
    }
}
