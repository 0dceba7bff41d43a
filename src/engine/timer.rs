//! The process's one timer, which writes out the bytes that wait in memory for any file.
//!
//! One thread ticks, and another *sweeps* the files at each tick. A sweep can be stuck on a slow
//! file. The next but one tick then starts a new thread, which passes that file by. Both threads
//! exist only while some file is listed.

use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex, Once};
use std::time::Instant;
use std::{io, thread};

use sharedfp_rma::sync::lock;

use super::roster::TIMED;
use super::{Engine, Shared};
use crate::Result;
use crate::context::{may_use_threads, threads};
use crate::error::say;
use crate::layout::MAX_OFFSET;
use crate::protocol::range_table::{LockRequest, Mode};
use crate::protocol::waiting::Timeout;
use crate::stage::{Downstream, Occasion, TICK, TIMER_PATIENCE, since_tick};
use crate::tunables::FLUSH_AFTER;

/// Asks for a sweep. It is `None` while no thread ticks.
static SWEEPER: Mutex<Option<SyncSender<()>>> = Mutex::new(None);

/// Has the logs written now.
pub fn hurry() {
    lock(&SWEEPER).iter().for_each(|sweeper| _ = sweeper.try_send(()));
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
        thread::sleep(TICK - since_tick());
        let mut sweeper = lock(&SWEEPER);
        if TIMED.is_empty() {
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
        if !may_use_threads() {
            sharedfp_rma::stay_out_of_mpi();
        }
        ticks.iter().for_each(|()| TIMED.files().for_each(|file| sweep(&file)));
    };
    threads::spawn("sweep", sweeps)?;
    Ok(sender)
}

fn sweep(shared: &Arc<Shared>) {
    // What fails is kept or noted, and the program's next call reports it.
    Engine::of(shared).map(|file| file.release(Occasion::Tick));
    let Ok(mut since) = shared.state.waiting_since.try_lock() else { return };
    let can_write = may_use_threads() || !shared.store.has_remote_files();
    match Engine::of(shared).filter(|file| can_write && file.has_pending()) {
        Some(_) if since.get_or_insert_with(Instant::now).elapsed() < FLUSH_AFTER.get() => return,
        Some(file) => _ = file.release_on_timeout(),
        None => {}
    }
    *since = None;
}

impl Engine {
    /// Has the timer write out what waits from now on. Tells whether it will.
    #[inline]
    pub fn join_timer(&self) -> bool {
        static TOLD: Once = Once::new();
        let tell = |error: &io::Error| {
            TOLD.call_once(|| say(format_args!("no thread writes out buffered bytes: {error}")))
        };
        !TIMED.add(&self.shared) || start().inspect_err(tell).is_ok()
    }

    pub(super) fn has_pending(&self) -> bool {
        self.stages.any(|stage| stage.is_pending(self))
    }

    fn release_on_timeout(&self) -> Result<()> {
        // With this, no write of a stage waits for a range.
        let whole = [LockRequest::new(0, MAX_OFFSET - 1, Mode::Write).internal()];
        let lock = || self.ranges.acquire(&whole, Timeout::after(TIMER_PATIENCE));
        let _whole =
            (self.mode.is_atomic && may_use_threads()).then(lock).transpose()?.transpose()?;
        self.release(Occasion::Timeout)
    }
}
