//! Writing out what is buffered when a process ends with files open: in `MPI_Abort`, and at `exit`.

use std::ffi::c_int;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{process, thread};

use sharedfp::drop_in::rescue_all;

use crate::library::{self, Comm};

const TIME_LIMIT: Duration = Duration::from_secs(5);

/// The process that may still write out. A forked child inherits the hook, but has another id.
static PROCESS: AtomicU32 = AtomicU32::new(0);

/// Follows `MPI_Init`. Hooks run last to first, so this one comes after the program's and before
/// the library's.
pub fn register() {
    PROCESS.store(process::id(), Relaxed);
    if !sharedfp_rma::at_exit(write_out) {
        crate::say(format_args!("there is no room for an exit hook, so an exit may lose writes"));
    }
}

pub unsafe fn abort(comm: Comm, status: c_int) -> c_int {
    write_out();
    // The library may end in `exit`, from within a call that our thread would wait for.
    PROCESS.store(0, Relaxed);
    // SAFETY: the caller's contract.
    unsafe { library::Abort(comm, status) }
}

/// Another thread does it, since this one may hold a lock, and another rank may never answer.
extern "C" fn write_out() {
    // After `MPI_Finalize` all is closed.
    if PROCESS.load(Relaxed) != process::id() || sharedfp_rma::check_thread().is_err() {
        return;
    }
    let (done, is_done) = mpsc::channel();
    let started = thread::Builder::new().spawn(move || {
        rescue_all();
        done.send(())
    });
    if started.is_err() || is_done.recv_timeout(TIME_LIMIT) == Err(RecvTimeoutError::Timeout) {
        crate::say(format_args!("not all that was buffered could be written out in time"));
    }
}
