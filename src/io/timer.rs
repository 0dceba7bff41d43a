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
use super::{Buffer, Contents, Gather, Shared};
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
/// Other bytes are written at the first tick that finds them this old, which is within half a second.
/// A gathered byte waits twice: at its rank, and at its owner.
const AGE: Duration = Duration::from_millis(250);
/// How long a sweep waits for the pointer or a range. Their holder may need what the sweep has locked.
const PATIENCE: Duration = Duration::from_millis(50);

static FILES: Roster = Roster::new();
/// Asks for a sweep. It is `None` while no thread ticks.
static SWEEPER: Mutex<Option<SyncSender<()>>> = Mutex::new(None);

/// One file's part.
#[derive(Debug, Default)]
pub struct Timer {
    is_listed: AtomicBool,
    /// Since when the sweeps have found bytes waiting. One holds this while it writes them.
    waiting_since: Mutex<Option<Instant>>,
}

impl Timer {
    /// Keeps the sweeps away from all but the log.
    pub fn pause(&self) -> MutexGuard<'_, impl Sized> {
        lock(&self.waiting_since)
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
    let Ok(mut since) = file.timer.waiting_since.try_lock() else { return };
    let contents = lock(&file.latest.0).as_ref().map(|it| it.contents(file));
    match contents.filter(Contents::has_waiting_bytes) {
        Some(_) if since.get_or_insert_with(Instant::now).elapsed() < AGE => return,
        // What has failed is kept or noted, and the program's next call reports it.
        Some(contents) => _ = contents.write_waiting(),
        None => {}
    }
    *since = None;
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

    /// Whether there are any that the timer can write.
    fn has_waiting_bytes(&self) -> bool {
        // With no MPI, the node that has the pointer writes for the others, which cannot tell it.
        let is_due = |it: &Buffer| it.has_buffered() || !has_mpi() && it.is_holder();
        (has_mpi() || !self.storage.is_served())
            && (self.buffer_in_use().is_some_and(is_due)
                || self.gather.as_ref().is_some_and(Gather::has_bytes)
                || self.has_waiting_records())
    }

    fn has_waiting_records(&self) -> bool {
        self.timer_can_append() && (self.has_batched() || self.has_results())
    }

    fn write_waiting(&self) -> Result<()> {
        let appended = if self.has_waiting_records() { self.append_waiting() } else { Ok(()) };
        let drained = match self.buffer_in_use() {
            Some(buffer) if !has_mpi() => buffer.drain_without_mpi(self.viewed()),
            _ => self.drain_own_buffer(),
        };
        let gathered = self.gather.as_ref().map_or(Ok(()), |it| it.pass_on(&self.storage));
        appended.and(drained).and(gathered).and(self.storage.publish())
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
        self.write_idle_batches(reserve).and(self.write_idle_results(reserve))
    }
}
