use std::ffi::c_int;
use std::mem;

use crate::error::{count, member};
use crate::runtime::Permit;
use crate::{Backoff, Comm, Result, Tag, ffi};

/// An operation in flight, which must be [finished](Permit::finish) before its buffers go.
#[derive(Debug)]
#[must_use]
pub(crate) struct Request(ffi::MPI_Request);

impl Request {
    /// That of an operation which is complete.
    pub(crate) fn null() -> Self {
        Self(ffi::RSMPI_REQUEST_NULL)
    }
}

impl Permit {
    /// Lets the library serve other ranks.
    pub(crate) fn make_progress(&self) -> Result<()> {
        // A probe that finds a message may skip that, so it asks for an unlikely tag.
        let (tag, mut found) = (i16::MAX.into(), 0);
        // SAFETY: the communicator is predefined, and the call fills only `found`.
        self.call("MPI_Iprobe", || unsafe {
            ffi::MPI_Iprobe(0, tag, ffi::RSMPI_COMM_SELF, &mut found, ffi::RSMPI_STATUS_IGNORE)
        })
    }

    /// Starts a nonblocking operation and polls it to its end, so that it cannot outlive the
    /// buffers that `start` borrows.
    pub(crate) fn complete(
        &self,
        name: &'static str,
        start: impl FnOnce(*mut ffi::MPI_Request) -> c_int,
    ) -> Result<()> {
        self.finish(name, self.start(name, start)?)
    }

    #[inline(always)]
    pub(crate) fn start(
        &self,
        name: &'static str,
        start: impl FnOnce(*mut ffi::MPI_Request) -> c_int,
    ) -> Result<Request> {
        let mut request = ffi::RSMPI_REQUEST_NULL;
        self.call(name, || start(&mut request)).map(|()| Request(request))
    }

    pub(crate) fn finish(&self, name: &'static str, mut request: Request) -> Result<()> {
        Backoff::new().repeat(|_| self.test(name, &mut request), Backoff::pause)
    }

    /// Waits in the library, as the calls that complete one-sided transfers do.
    #[inline(always)]
    pub(crate) fn wait(&self, request: &mut Request) -> Result<()> {
        // SAFETY: the request was started, so it is live or else null.
        self.call("MPI_Wait", || unsafe { ffi::MPI_Wait(&mut request.0, ffi::RSMPI_STATUS_IGNORE) })
    }

    /// Gives `None` while the operation goes on. A test that fails has completed its request too
    /// (MPI 5.0, "Communication Completion").
    pub(crate) fn test(&self, name: &'static str, request: &mut Request) -> Option<Result<()>> {
        let mut done = 0;
        // SAFETY: the request was started, so it is live or else null.
        let tested = self.call(name, || unsafe {
            ffi::MPI_Test(&mut request.0, &mut done, ffi::RSMPI_STATUS_IGNORE)
        });
        (done != 0 || tested.is_err()).then_some(tested)
    }
}

/// A message that is on its way. If this is dropped before it arrives, its memory is leaked.
#[derive(Debug)]
pub struct Posted {
    request: Request,
    /// Invariant: MPI may read these until a test reports the request's end, which empties them.
    words: Vec<u64>,
}

// SAFETY: a request is valid in the whole process, and each use holds a `Permit`.
unsafe impl Send for Posted {}

impl Comm {
    /// Starts to send `words`, and waits for nobody.
    #[doc(hidden)]
    pub fn post(&self, to: usize, tag: Tag, words: Vec<u64>) -> Result<Posted> {
        let (to, len) = (member(to, self.size())?, count(size_of_val(&words[..]))?);
        // SAFETY: see `Posted::words`.
        let request = Permit::get()?.start("MPI_Issend", |request| unsafe {
            let (data, byte) = (words.as_ptr().cast(), ffi::SHAREDFP_BYTE);
            ffi::MPI_Issend(data, len, byte, to, tag.into(), self.raw(), request)
        })?;
        Ok(Posted { request, words })
    }
}

impl Posted {
    /// Whether its receiver has begun to receive it.
    pub fn has_arrived(&mut self) -> Result<bool> {
        let ended = Permit::get()?.test("MPI_Issend", &mut self.request);
        Ok(ended.inspect(|_| self.words = Vec::new()).transpose()?.is_some())
    }
}

impl Drop for Posted {
    fn drop(&mut self) {
        mem::forget(mem::take(&mut self.words));
    }
}
