use std::ffi::c_int;

use crate::runtime::Permit;
use crate::{Backoff, Result, ffi};

/// An operation in flight, which must be [finished](Permit::finish) before its buffers go.
#[must_use]
pub(crate) struct Request(ffi::MPI_Request);

impl Permit {
    /// Starts a nonblocking operation and polls it to its end, so that it cannot outlive the
    /// buffers that `start` borrows.
    pub(crate) fn complete(
        &self,
        name: &'static str,
        start: impl FnOnce(*mut ffi::MPI_Request) -> c_int,
    ) -> Result<()> {
        self.finish(name, self.start(name, start)?)
    }

    pub(crate) fn start(
        &self,
        name: &'static str,
        start: impl FnOnce(*mut ffi::MPI_Request) -> c_int,
    ) -> Result<Request> {
        let mut request = ffi::RSMPI_REQUEST_NULL;
        self.call(name, || start(&mut request)).map(|()| Request(request))
    }

    /// A test that fails has completed its request too (MPI 5.0, "Communication Completion").
    pub(crate) fn finish(&self, name: &'static str, mut request: Request) -> Result<()> {
        let mut backoff = Backoff::new();
        loop {
            let mut done = 0;
            // SAFETY: the request was started, so it is live until a test reports its end.
            self.call(name, || unsafe {
                ffi::MPI_Test(&mut request.0, &mut done, ffi::RSMPI_STATUS_IGNORE)
            })?;
            if done != 0 {
                return Ok(());
            }
            backoff.pause();
        }
    }
}
