//! Ending a scope's transfers however the scope ends.

use std::process;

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
