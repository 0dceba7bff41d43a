//! Transfers that are completed one by one.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::{fmt, slice};

use bytemuck::Pod;

use super::epoch::{Epoch, check_same_len};
use super::lifecycle::Core;
use super::passive::Passive;
use crate::raw::op::{Number, Op};
use crate::raw::window::Place;
use crate::runtime::Permit;
use crate::{Error, Result, request};

/// A transfer in flight, which gives its buffer back when it is complete on this rank.
///
/// What was sent has arrived only after a flush, or the epoch's end. Dropping this waits. If it is
/// forgotten, the buffer stays borrowed until the epoch's end has completed the transfer.
#[must_use = "dropping a request waits for it"]
pub struct Request<'scope, 'buf, T> {
    permit: &'scope Permit,
    request: request::Request,
    /// Invariant: a `&'buf mut [T]` that MPI may use until `request` is complete.
    buffer: *mut [T],
    has_failed: bool,
    _borrow: PhantomData<&'buf mut [T]>,
}

impl<'buf, T> Request<'_, 'buf, T> {
    /// Tells whether [`wait`](Self::wait) would return at once, by `MPI_Test`.
    pub fn is_complete(&mut self) -> Result<bool> {
        let ended = self.permit.test("MPI_Test", &mut self.request).transpose();
        self.has_failed |= ended.is_err();
        Ok(ended?.is_some())
    }

    /// Waits for the transfer by `MPI_Wait`, and returns its buffer.
    #[inline(always)]
    pub fn wait(self) -> Result<&'buf mut [T]> {
        let mut this = ManuallyDrop::new(self);
        if this.has_failed {
            return Err(Error::Invalid("an earlier test of this request failed".into()));
        }
        this.permit.wait(&mut this.request)?;
        // SAFETY: see `buffer`.
        Ok(unsafe { &mut *this.buffer })
    }
}

impl<T> Drop for Request<'_, '_, T> {
    fn drop(&mut self) {
        // A failure is safe to ignore, since nobody gets the buffer before the epoch's end.
        let _ = self.permit.wait(&mut self.request);
    }
}

impl<T> fmt::Debug for Request<'_, '_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("len", &self.buffer.len()).finish_non_exhaustive()
    }
}

impl<'scope, 'buf, T: Pod, M: Passive> Epoch<'scope, 'buf, T, M> {
    /// Like [`put`](Self::put), by `MPI_Rput`. The request gives `data` back, to be filled again.
    #[inline(always)]
    pub fn request_put(
        &self,
        target: usize,
        at: usize,
        data: &'buf mut [T],
    ) -> Result<Request<'scope, 'buf, T>> {
        let place = self.locate(target, at, data.len())?;
        // SAFETY: see `Epoch::new`; the place is as long as `data`.
        self.request(data, |data| unsafe { self.window.raw.request_put(self.permit, place, data) })
    }

    /// Like [`get`](Self::get), by `MPI_Rget`. The request gives `buffer` back, filled.
    #[inline(always)]
    pub fn request_get(
        &self,
        target: usize,
        at: usize,
        buffer: &'buf mut [T],
    ) -> Result<Request<'scope, 'buf, T>> {
        let place = self.locate(target, at, buffer.len())?;
        // SAFETY: see `Epoch::new`; the place is as long as `buffer`.
        self.request(buffer, |into| unsafe {
            self.window.raw.request_get(self.permit, place, into)
        })
    }

    #[inline(always)]
    fn request(
        &self,
        buffer: &'buf mut [T],
        start: impl FnOnce(*mut T) -> Result<request::Request>,
    ) -> Result<Request<'scope, 'buf, T>> {
        let buffer = &raw mut *buffer;
        let request = start(buffer.cast())?;
        Ok(Request {
            permit: self.permit,
            request,
            buffer,
            has_failed: false,
            _borrow: PhantomData,
        })
    }
}

impl<'scope, 'buf, T: Number, M: Passive> Epoch<'scope, 'buf, T, M> {
    /// Like [`accumulate`](Self::accumulate), by `MPI_Raccumulate`. The request gives `data` back.
    #[inline(always)]
    pub fn request_accumulate(
        &self,
        target: usize,
        at: usize,
        op: Op<T>,
        data: &'buf mut [T],
    ) -> Result<Request<'scope, 'buf, T>> {
        let (place, len) = (self.locate_update(target, at, data.len(), op)?, data.len());
        // SAFETY: see `Epoch::new`; the place is as long as `data`.
        self.request(data, |data| unsafe {
            match self.window.defects.piece(op, len) {
                Some(_) => self.update_now(place, op, slice::from_raw_parts(data, len), None),
                None => self.window.raw.request_accumulate(self.permit, place, op, data),
            }
        })
    }

    /// Like [`get_accumulate`](Self::get_accumulate), by `MPI_Rget_accumulate`. The request gives
    /// `old` back, filled.
    #[inline(always)]
    pub fn request_get_accumulate(
        &self,
        target: usize,
        at: usize,
        op: Op<T>,
        data: &'buf [T],
        old: &'buf mut [T],
    ) -> Result<Request<'scope, 'buf, T>> {
        check_same_len(data.len(), old.len())?;
        let place = self.locate_update(target, at, data.len(), op)?;
        // SAFETY: see `Epoch::new`; the place is as long as each buffer.
        self.request(old, |old| unsafe {
            let Core { raw, defects, .. } = self.window;
            match defects.piece(op, data.len()) {
                Some(_) => self.update_now(place, op, data, Some(old)),
                None => raw.request_get_accumulate(self.permit, place, op, data.as_ptr(), old),
            }
        })
    }

    /// Completes an update that goes in pieces, for which one request cannot stand.
    ///
    /// # Safety
    /// As for [`start_update`](Self::start_update).
    #[cold]
    unsafe fn update_now(
        &self,
        place: Place,
        op: Op<T>,
        data: &[T],
        old: Option<*mut T>,
    ) -> Result<request::Request> {
        // SAFETY: the caller's promise.
        unsafe { self.start_update(place, op, data, old)? };
        self.window.raw.flush(self.permit, place.rank).map(|()| request::Request::null())
    }
}
