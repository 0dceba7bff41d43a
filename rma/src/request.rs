use std::ffi::c_int;

use crate::runtime::Permit;
use crate::{Backoff, Result, ffi};

impl Permit {
    /// Starts a nonblocking operation and polls it to its end.
    ///
    /// The request never leaves this function, so the operation cannot outlive the buffers that
    /// `start` borrows. A test that fails has completed its request too (MPI 5.0, "Communication
    /// Completion").
    pub(crate) fn complete(
        &self,
        name: &'static str,
        start: impl FnOnce(*mut ffi::MPI_Request) -> c_int,
    ) -> Result<()> {
        let mut request = ffi::RSMPI_REQUEST_NULL;
        self.call(name, || start(&mut request))?;
        let mut backoff = Backoff::new();
        loop {
            let mut done = 0;
            // SAFETY: `start` succeeded, so `request` is live until a test reports its end.
            self.call(name, || unsafe {
                ffi::MPI_Test(&mut request, &mut done, ffi::RSMPI_STATUS_IGNORE)
            })?;
            if done != 0 {
                return Ok(());
            }
            backoff.pause();
        }
    }
}
