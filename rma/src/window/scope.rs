//! Ending a scope's transfers however the scope ends, or else the job.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{process, thread};

use crate::{Error, Result};

/// Runs `body` and then `close`, also if `body` unwinds.
#[inline(always)]
pub(super) fn finally<R>(body: impl FnOnce() -> R, close: impl FnMut()) -> R {
    struct Closing<F: FnMut()>(F);

    impl<F: FnMut()> Drop for Closing<F> {
        #[inline(always)]
        fn drop(&mut self) {
            (self.0)();
        }
    }

    let _closing = Closing(close);
    body()
}

/// For a call after whose failure MPI might still use memory that the program is about to get back.
/// Neither an error nor a panic could keep the program from that memory.
#[inline(always)]
pub(super) fn or_abort<T>(result: Result<T>) -> T {
    #[cold]
    fn abort(error: Error) -> ! {
        eprintln!("sharedfp: transfers may still be in flight, so the job cannot go on: {error}");
        process::abort();
    }

    result.unwrap_or_else(|error| abort(error))
}

/// How long a rank that knows of a failure waits for others to hear of it.
const PATIENCE: Duration = Duration::from_secs(10);

/// Runs `wait`, and ends the job if that is still going on after [`PATIENCE`]. The awaited ranks may be
/// waiting for this one in another call, and a wait in MPI cannot be given up.
pub(super) fn or_abort_after<T>(failure: String, wait: impl FnOnce() -> T) -> T {
    let (_waiting, ended) = mpsc::channel::<()>();
    let watch = move || {
        if ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
            eprintln!("sharedfp: {failure}, and other ranks wait elsewhere; ending the job");
            process::abort();
        }
    };
    // With no thread to spare, the wait has no limit.
    let _ = thread::Builder::new().spawn(watch);
    wait()
}
