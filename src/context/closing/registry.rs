//! This process's open handles, and what becomes of them when the job ends.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};
use std::{process, thread};

use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;
use sharedfp_rma::sync::lock;

use super::departure::{free_windows, retire_parked};
use super::{Open, background};
use crate::Result;
use crate::context::handle::{DEPARTED_EARLY, IS_FAILING};
use crate::context::server::SetAside;
use crate::context::{Context, Handle};
use crate::error::say;

/// How long a failing job has to write out what is buffered.
pub const RESCUE_TIME: Duration = Duration::from_secs(5);
/// How long it waits for its requests. The other ranks may never join a collective one.
const REQUEST_TIME: Duration = Duration::from_secs(3);

/// In the order of opening.
pub(super) static OPEN: Mutex<BTreeMap<u64, Open>> = Mutex::new(BTreeMap::new());
/// Whether a panic has dropped a handle that other ranks share.
pub(super) static HAS_ABANDONED: AtomicBool = AtomicBool::new(false);
/// The process that has yet to be rescued at its exit. A forked child has the hook, and another id.
static TO_RESCUE: AtomicU32 = AtomicU32::new(0);

/// Notes an open handle, and returns its serial number.
pub fn register(handle: &Arc<Handle>) -> u64 {
    static HOOK: Once = Once::new();
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    HOOK.call_once(|| {
        sharedfp_rma::before_finalize(on_finalize);
        rescue_at_exit();
    });
    let serial = SERIAL.fetch_add(1, Relaxed);
    lock(&OPEN).insert(serial, Open(Arc::clone(handle), Arc::new(())));
    handle.is_ending.fetch_or(IS_FAILING.load(SeqCst), SeqCst);
    serial
}

/// Closes what is still open, the newest first as drops would. Collective.
pub fn close_all() -> Result<()> {
    let serials: Vec<_> = lock(&OPEN).keys().rev().copied().collect();
    serials.into_iter().map(close).fold(Ok(()), Result::and)
}

pub(super) fn close(serial: u64) -> Result<()> {
    let Some(open) = lock(&OPEN).remove(&serial) else { return Ok(()) };
    // From then on they would be refused.
    open.0.requests().wait_for_all();
    open.0.is_ending.store(true, SeqCst);
    open.0.requests().wait_for_all();
    open.clone().close(open.1.save()).map_err(|error| open.0.name_close(error))
}

/// Has the program's calls fail from now on. One that succeeded after the last write-out would be lost.
pub fn refuse_calls() {
    lock(&OPEN).values().for_each(|open| open.0.is_ending.store(true, SeqCst));
}

/// Writes out what this process and its node have buffered or requested, and prints what fails.
pub fn rescue_all() {
    // An abort may end in `exit`, from within a call that a second rescue would wait for.
    TO_RESCUE.store(u32::MAX, SeqCst);
    let open: Vec<_> = lock(&OPEN).values().cloned().collect();
    let busy: Vec<_> = open.iter().filter(|open| open.0.requests().is_busy()).collect();
    let rescue = |Open(handle, closing): &Open| {
        if let Err(error) = closing.rescue(true) {
            say(format_args!("flush of {}: {error}", handle.name));
        }
    };
    let deadline = Instant::now() + REQUEST_TIME;
    open.iter().for_each(|open| _ = open.1.rescue(false));
    open.iter().for_each(rescue);
    // These include the requests of handles that a thread is closing.
    let mut channels = Vec::new();
    for context in Context::all() {
        channels.extend(context.inbox.state().queues.values().map(|it| Arc::clone(&it.channel)));
    }
    if !channels.iter().all(|channel| channel.requests.is_idle_by(deadline)) {
        say(format_args!("not all nonblocking calls could complete in time"));
    }
    busy.into_iter().for_each(rescue);
    open.into_iter().map(|it| it.1).chain(background::closings()).for_each(|it| it.abandon());
}

/// The same, with a time limit. Another thread does it, since this one may hold a lock and another
/// rank may never answer.
pub fn rescue_in_time(may_call_mpi: bool) {
    let (done, is_done) = mpsc::channel();
    let rescue = move || {
        if !may_call_mpi {
            sharedfp_rma::stay_out_of_mpi();
        }
        rescue_all();
        done.send(())
    };
    if thread::Builder::new().spawn(rescue).is_err()
        || is_done.recv_timeout(RESCUE_TIME) == Err(RecvTimeoutError::Timeout)
    {
        say(format_args!("not all that was buffered could be written out in time"));
    }
}

/// Has an exit before `MPI_Finalize` rescue what is open.
pub fn rescue_at_exit() {
    extern "C" fn hook() {
        if TO_RESCUE.load(SeqCst) == process::id() && !mpi::environment::is_finalized() {
            rescue_in_time(true);
        }
    }
    if TO_RESCUE.swap(process::id(), SeqCst) == 0 && !sharedfp_rma::at_exit(hook) {
        say(format_args!("there is no room for an exit hook, so an exit may lose writes"));
    }
}

/// Ends all ranks with `status`.
pub fn abort(status: i32) -> ! {
    // A launcher drops output that it has not passed on when the abort arrives.
    thread::sleep(Duration::from_millis(200));
    if !mpi::environment::is_finalized() {
        SimpleCommunicator::world().abort(status);
    }
    process::exit(status)
}

fn on_finalize() {
    // This rank would wait here for the others, and they for it.
    if thread::panicking() && (HAS_ABANDONED.load(Relaxed) || !lock(&OPEN).is_empty()) {
        say(format_args!("a rank panicked with a file or lock open; ending the job"));
        rescue_all();
        abort(101);
    }
    let had_handles = !lock(&OPEN).is_empty() || DEPARTED_EARLY.load(Relaxed) > 0;
    let _ = close_all()
        .and(retire_parked(true))
        .and(free_windows())
        .map_err(|error| error.report_from_drop());
    let had_servers = SetAside::stop_all();
    let contexts = Context::all();
    if had_handles || had_servers || contexts.iter().any(|it| it.inbox.state().has_broken) {
        contexts.iter().for_each(|context| context.inbox.make_progress());
        // MPICH 4.0 over TCP hangs if one rank goes on while another is still in its last poll. So
        // there is no poll without this pause after it.
        thread::sleep(Duration::from_millis(200));
    }
}
