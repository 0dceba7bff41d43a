//! What becomes of the open handles when the job ends.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Once, mpsc};
use std::time::{Duration, Instant};
use std::{process, thread};

use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;

use super::Saving;
use super::close::{HAS_ABANDONED, close_all, free_windows, retire_departed};
use super::life::{Life, State};
use crate::context::server::SetAside;
use crate::context::{Context, threads};
use crate::error::say;

/// How long a failing job has to write out what is buffered.
pub const RESCUE_TIME: Duration = Duration::from_secs(5);
/// How long it waits for its requests. The other ranks may never join a collective one.
const REQUEST_TIME: Duration = Duration::from_secs(3);

/// The process that has yet to be rescued at its exit. A forked child has the hook, and another id.
static TO_RESCUE: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// Whether this thread is in [`abort`], which may end in `exit`.
    pub static IS_ABORTING: Cell<bool> = const { Cell::new(false) };
}

/// Has `MPI_Finalize` close what is open, and an exit before it rescue that.
pub fn hook_the_end() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        sharedfp_rma::before_finalize(on_finalize);
        rescue_at_exit();
    });
}

/// Has the program's calls fail from now on. One that succeeded after the last write-out would be lost.
pub fn refuse_calls() {
    Life::all(|state| state == State::Open)
        .iter()
        .for_each(|life| life.handle.is_ending.store(true, SeqCst));
}

/// Writes out what this process and its node have buffered or requested, and prints what fails.
pub fn rescue_all() {
    // An abort may end in `exit`, from within a call that a second rescue would wait for.
    TO_RESCUE.store(u32::MAX, SeqCst);
    let all = Life::all(|_| true);
    // A thread that is closing a handle saves it too.
    let open: Vec<_> =
        all.iter().filter(|it| matches!(it.state, State::Open | State::Dropped)).collect();
    let busy: Vec<_> =
        open.iter().copied().filter(|life| life.handle.requests().is_busy()).collect();
    let rescue = |life: &Life| {
        if let Err(error) = life.resource.save(Saving::Rescue) {
            say(format_args!("flush of {}: {error}", life.handle.name));
        }
    };
    let started = Instant::now();
    let is_idle = |life: &Life| {
        life.handle.requests().is_idle_within(REQUEST_TIME.saturating_sub(started.elapsed()))
    };
    open.iter().for_each(|life| _ = life.resource.save(Saving::Abort));
    open.into_iter().for_each(rescue);
    if !all.iter().all(is_idle) {
        say(format_args!("not all nonblocking calls could complete in time"));
    }
    busy.into_iter().for_each(rescue);
    // An owner of gathered writes may have been sent more since it was dropped.
    for life in all.iter().filter(|life| life.state != State::Closing) {
        let _ = life.resource.save(Saving::Abort).and(life.resource.save(Saving::Abandon));
    }
}

/// The same, with a time limit. Another thread does it, since this one may hold a lock and another
/// rank may never answer.
pub fn rescue_in_time(may_call_mpi: bool) {
    let rescue = move || {
        if !may_call_mpi {
            sharedfp_rma::stay_out_of_mpi();
        }
        rescue_all();
    };
    if !finishes_within(RESCUE_TIME, rescue) {
        say(format_args!("not all that was buffered could be written out in time"));
    }
}

/// Has a thread do `work`, and waits for that until the `limit`.
pub fn finishes_within(limit: Duration, work: impl FnOnce() + Send + 'static) -> bool {
    let (done, is_done) = mpsc::channel();
    threads::spawn("rescue", move || (work(), done.send(()))).is_ok()
        && is_done.recv_timeout(limit).is_ok()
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
    IS_ABORTING.set(true);
    // A launcher drops output that it has not passed on when the abort arrives.
    thread::sleep(Duration::from_millis(200));
    if !mpi::environment::is_finalized() {
        SimpleCommunicator::world().abort(status);
    }
    process::exit(status)
}

fn on_finalize() {
    // This rank would wait here for the others, and they for it.
    if thread::panicking()
        && (HAS_ABANDONED.load(Relaxed) || !Life::all(|it| it != State::Departed).is_empty())
    {
        say(format_args!("a rank panicked with a file or lock open; ending the job"));
        rescue_all();
        abort(101);
    }
    let (had_handles, is_on_one_node) =
        (!Life::all(|_| true).is_empty(), Context::is_job_on_one_node());
    let _ = close_all()
        .and(retire_departed(true))
        .and(free_windows())
        .map_err(|error| error.report_from_drop());
    let had_servers = SetAside::stop_all();
    let contexts = Context::all();
    if had_handles || had_servers || contexts.iter().any(|it| it.inbox.state().has_broken) {
        contexts.iter().for_each(|context| context.inbox.make_progress());
        // MPICH 4.0 over TCP hangs if one rank goes on while another is still in its last poll. So
        // there is no poll without this pause after it.
        if !is_on_one_node {
            thread::sleep(Duration::from_millis(200));
        }
    }
}
