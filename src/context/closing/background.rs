//! Drops inside `run`. One may stand between an error and `run`, so it leaves the waiting to a thread.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use mpi::Threading;
use sharedfp_rma::sync::lock;

use super::{Closing, OPEN, Open, registry};
use crate::Result;
use crate::context::server::Lease;
use crate::context::{Call, Team, threads};

pub(super) const LONGEST_DROP: Duration = Duration::from_secs(2);
const MOST_THREADS: usize = 64;

pub static IS_IN_RUN: AtomicBool = AtomicBool::new(false);
/// By key, the handles that are dropped and not yet closed, with their number of ranks.
static OVERDUE: Mutex<BTreeMap<u64, (usize, Closer)>> = Mutex::new(BTreeMap::new());

thread_local!(static WAITING_DROP: Cell<Option<mpsc::Sender<()>>> = const { Cell::new(None) });

enum Closer {
    Thread(JoinHandle<()>, Weak<dyn Closing>),
    /// There was no thread for it, so it is open again under this serial number.
    Later(u64),
}

/// Whether a drop can leave its waiting to a thread.
pub fn has_threads() -> bool {
    IS_IN_RUN.load(Relaxed) && sharedfp_rma::thread_level() == Threading::Multiple
}

/// Waits a while for a thread that closes. Once one is overdue, later drops don't wait.
pub(super) fn close(open: Open, saved: Result<()>) -> Result<()> {
    let handle = Arc::clone(&open.0);
    if handle.context.comm.size() == 1 {
        return open.close(saved);
    }
    let (overdue, (waiting, released)) = (count(), mpsc::channel());
    let (own, own_saved) = (open.clone(), saved.clone());
    let close = move || {
        WAITING_DROP.set(Some(waiting));
        own.0.is_dropping.store(false, Relaxed);
        own.0.channel.is_closing_in_background.store(true, Relaxed);
        let _ = own.clone().close(own_saved).map_err(|it| own.0.name_close(it).report_from_drop());
    };
    let may_spawn = overdue < MOST_THREADS && has_threads();
    let (closer, result) = match may_spawn.then(|| threads::spawn("close", close)) {
        Some(Ok(thread)) => {
            let timeout = if overdue == 0 { LONGEST_DROP } else { Duration::ZERO };
            if released.recv_timeout(timeout) == Err(mpsc::RecvTimeoutError::Disconnected) {
                return Ok(());
            }
            (Closer::Thread(thread, Arc::downgrade(&open.1)), Ok(()))
        }
        _ => {
            let serial = registry::register(&handle);
            lock(&OPEN).insert(serial, open);
            (Closer::Later(serial), saved)
        }
    };
    lock(&OVERDUE).insert(handle.key, (handle.context.comm.size(), closer));
    result
}

impl Team {
    /// Leaves the close to the first opening after all ranks have done this, or else to the end of
    /// the job. Not collective.
    pub fn close_later(&mut self) {
        if let Some(serial) = self.serial.take() {
            lock(&OVERDUE).insert(self.handle.key, (self.size(), Closer::Later(serial)));
        }
    }
}

/// Completes the closes that were [left for later](Team::close_later) and keep a set-aside rank
/// serving, since the program may wait for that rank next. Collective.
pub fn free_set_aside_ranks() {
    if IS_IN_RUN.load(Relaxed) || thread::panicking() || sharedfp_rma::check_thread().is_err() {
        return;
    }
    let later = |it: &(usize, Closer)| if let Closer::Later(at) = it.1 { Some(at) } else { None };
    let overdue: Vec<_> =
        lock(&OVERDUE).iter().filter_map(|(&key, it)| Some((key, later(it)?))).collect();
    for (key, serial) in overdue {
        let open = lock(&OPEN).get(&serial).cloned();
        if open.is_some_and(|it| lock(&it.0.leases).iter().any(Lease::keeps_a_rank_serving)) {
            lock(&OVERDUE).remove(&key);
            let _ = registry::close(serial).map_err(|it| it.report_from_drop());
        }
    }
}

/// Has a thread do a drop's `work`, and gives that thread if it is not done in time.
pub fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<Option<JoinHandle<()>>> {
    let (working, ended) = mpsc::channel::<()>();
    let thread = threads::spawn("drop", move || (work(), drop(working)).0)?;
    Ok((ended.recv_timeout(LONGEST_DROP) == Err(mpsc::RecvTimeoutError::Timeout)).then_some(thread))
}

/// For a close that has failed the others' call. They may end the job, and the cause is here.
pub(super) fn release_drop() {
    WAITING_DROP.set(WAITING_DROP.take().inspect(|drop| _ = drop.send(())));
}

/// How many closes are overdue.
pub fn count() -> usize {
    let mut overdue = lock(&OVERDUE);
    overdue.retain(|_, it| !matches!(&it.1, Closer::Thread(thread, _) if thread.is_finished()));
    overdue.len()
}

/// What the threads are closing.
pub(super) fn closings() -> Vec<Arc<dyn Closing>> {
    let closing = |(_, closer): &(usize, Closer)| match closer {
        Closer::Thread(_, closing) => closing.upgrade(),
        Closer::Later(_) => None,
    };
    lock(&OVERDUE).values().filter_map(closing).collect()
}

/// Completes the closes that are overdue on all their ranks. Else one could delete or change a file
/// that is opened next. Collective.
pub fn catch_up(team: &mut Team, call: Call) -> Result<()> {
    let own: Vec<_> = lock(&OVERDUE).iter().map(|(&key, it)| (it.0, key)).collect();
    let mut all = team.gather(call, own)?;
    all.sort_unstable();
    for ranks in all.chunk_by(PartialEq::eq).filter(|ranks| ranks.len() == ranks[0].0) {
        let closer = lock(&OVERDUE).remove(&ranks[0].1);
        match closer {
            Some((_, Closer::Thread(thread, _))) => _ = thread.join(),
            Some((_, Closer::Later(serial))) => {
                _ = registry::close(serial).map_err(|it| it.report_from_drop())
            }
            None => {}
        }
    }
    Ok(())
}

/// Waits for the threads.
pub fn join_all() {
    let overdue = std::mem::take(&mut *lock(&OVERDUE));
    for (_, closer) in overdue.into_values() {
        if let Closer::Thread(thread, _) = closer {
            let _ = thread.join();
        }
    }
}
