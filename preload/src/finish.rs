//! Ending MPI while progress threads may be running.
//!
//! MPICH takes no locks once `MPI_Finalize` has begun, and only then runs the hooks that a program has
//! set as attributes of `MPI_COMM_SELF`. HDF5's closes its files. So we note those hooks, run them
//! beforehand, and stop our threads.

use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use mpi::Threading;
use sharedfp_rma::sync::lock;

use crate::failure::SUCCESS;
use crate::library::{self, COMM_SELF, Comm};
use crate::{files, report, start};

/// The keys of the program's hooks, in the order in which they were set.
static HOOKS: Mutex<Vec<c_int>> = Mutex::new(Vec::new());
static IS_UNLOCKED: AtomicBool = AtomicBool::new(false);

/// Notes a call that has set an attribute, or has deleted it, and passes its `code` on.
pub fn note_attribute(comm: Comm, key: c_int, is_set: bool, code: c_int) -> c_int {
    if code == SUCCESS && comm == COMM_SELF {
        let hooks = &mut *lock(&HOOKS);
        if !is_set {
            hooks.retain(|&other| other != key);
        } else if !hooks.contains(&key) {
            hooks.push(key);
        }
    }
    code
}

/// Those that were set so far are not the program's.
pub fn forget_hooks() {
    lock(&HOOKS).clear();
}

/// Whether no thread may be started any more. A hook that Fortran has set still runs by then.
pub fn forbids_threads() -> bool {
    IS_UNLOCKED.load(Relaxed)
}

pub unsafe fn finalize() -> c_int {
    let is_running = sharedfp_rma::check_thread().is_ok();
    if !cfg!(open_mpi)
        && is_running
        && sharedfp_rma::thread_level() == Threading::Multiple
        && start::may_span_nodes()
    {
        // A hook may set or delete others, so the lock is not held over it.
        let last = || lock(&HOOKS).pop();
        while let Some(key) = last() {
            // SAFETY: MPI is running, and the attribute keeps its key alive.
            unsafe { library::Comm_delete_attr(COMM_SELF, key) };
        }
        if files::any_spans_nodes() {
            sharedfp_rma::finalize_early();
        }
        IS_UNLOCKED.store(true, Relaxed);
    }
    // SAFETY: the caller's contract.
    let code = unsafe { library::Finalize() };
    report::print();
    code
}
