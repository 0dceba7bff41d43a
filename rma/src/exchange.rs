use std::collections::VecDeque;
use std::ffi::c_int;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::{iter, slice};

use crate::error::{count, member, unsigned};
use crate::runtime::Permit;
use crate::{Comm, Error, Result, Tag, ffi};

impl Comm {
    /// Sends each rank its part of `outgoing`, and receives a part of `incoming` from each, while
    /// `meanwhile` runs, which may fill the rest of `incoming`. Lengths must match at both ends.
    ///
    /// Each list has ranks, each with a range of its buffer. Those that are not empty are apart, and
    /// under 2 GiB long. A send ends only once it is being received, so no rank is flooded. The sends go
    /// round the ranks from this one, and the next starts only while under `window` bytes are on their way:
    /// more at once overflow the network's queues. If `meanwhile` finalizes MPI, the process aborts.
    #[doc(hidden)]
    pub fn exchange<R>(
        &self,
        (tag, window): (Tag, usize),
        (outgoing, sent): (&[u8], &[(usize, Range<usize>)]),
        (incoming, received): (&mut [u8], &[(usize, Range<usize>)]),
        meanwhile: impl FnOnce(&mut Unreceived<'_>) -> R,
    ) -> Result<R> {
        let len = incoming.len();
        let mut sends = self.parts(sent, outgoing.len())?;
        sends.sort_by_key(|&(rank, ..)| (unsigned(rank) + self.size() - self.rank()) % self.size());
        let receives = self.parts(received, incoming.len())?;
        let (outgoing, incoming) = (outgoing.as_ptr(), incoming.as_mut_ptr());
        let (comm, byte, permit) = (self.raw(), ffi::SHAREDFP_BYTE, Permit::get()?);
        // Every request is finished below, even in a panic or after a failed start.
        let receive = |(rank, at, len)| {
            // SAFETY: the range is the buffer's, and the request ends before this call does.
            permit.start("MPI_Irecv", |it| unsafe {
                ffi::MPI_Irecv(incoming.add(at).cast(), len, byte, rank, tag.into(), comm, it)
            })
        };
        let send = |(rank, at, len)| {
            // SAFETY: the range is the buffer's, and the request ends before this call does.
            permit.start("MPI_Issend", |it| unsafe {
                ffi::MPI_Issend(outgoing.add(at).cast(), len, byte, rank, tag.into(), comm, it)
            })
        };
        let receives = Vec::from_iter(receives.into_iter().map(receive));
        let (mut sends, mut started, mut on_their_way) = (sends.into_iter(), VecDeque::new(), 0);
        // Gives the oldest send, after starting those that fit.
        let mut next_send = || {
            while on_their_way < window.max(1)
                && let Some(part) = sends.next()
            {
                on_their_way += unsigned(part.2);
                started.push_back((unsigned(part.2), send(part)));
            }
            let (len, oldest) = started.pop_front()?;
            on_their_way -= len;
            Some(oldest)
        };
        let first = next_send();
        let mut rest = Unreceived { start: incoming, len, received: &sorted(received) };
        let result = panic::catch_unwind(AssertUnwindSafe(|| meanwhile(&mut rest)));
        let sends = first.into_iter().chain(iter::from_fn(next_send)).map(|it| ("MPI_Issend", it));
        let finished = sends
            .chain(receives.into_iter().map(|it| ("MPI_Irecv", it)))
            .map(|(name, request)| permit.finish(name, request?))
            .fold(Ok(()), Result::and);
        let result = result.unwrap_or_else(|panic| panic::resume_unwind(panic));
        finished.map(|()| result)
    }

    /// The rank, start and length of each of `ranges` that is not empty, if they are fit for an exchange.
    fn parts(
        &self,
        ranges: &[(usize, Range<usize>)],
        len: usize,
    ) -> Result<Vec<(c_int, usize, c_int)>> {
        let edges = sorted(ranges).into_iter().flat_map(|range| [range.start, range.end]);
        if !edges.chain([len]).is_sorted() {
            return Err(Error::Invalid(
                "an exchange needs ranges of its buffer that are apart".into(),
            ));
        }
        let parts = ranges.iter().filter(|(_, range)| !range.is_empty());
        parts
            .map(|(rank, range)| {
                Ok((member(*rank, self.size())?, range.start, count(range.len())?))
            })
            .collect()
    }
}

/// The bytes of an exchange's incoming buffer that MPI is not receiving into.
#[derive(Debug)]
pub struct Unreceived<'e> {
    /// Invariant: `len` bytes that only MPI's writes to `received` touch during `'e`.
    start: *mut u8,
    len: usize,
    /// In order.
    received: &'e [Range<usize>],
}

impl Unreceived<'_> {
    /// The bytes at `place`, unless MPI is receiving any of them.
    pub fn get(&mut self, place: Range<usize>) -> Result<&mut [u8]> {
        let next = self.received.partition_point(|range| range.end <= place.start);
        let free_end = self.received.get(next).map_or(self.len, |range| range.start);
        if place.start > place.end || place.end > free_end {
            return Err(Error::Invalid("that part of the buffer is not free".into()));
        }
        // SAFETY: see `start`. The result borrows `self`, so there is one at a time.
        Ok(unsafe { slice::from_raw_parts_mut(self.start.add(place.start), place.len()) })
    }
}

/// Those that are not empty, in order.
fn sorted(ranges: &[(usize, Range<usize>)]) -> Vec<Range<usize>> {
    let mut ranges: Vec<_> =
        ranges.iter().map(|it| it.1.clone()).filter(|it| !it.is_empty()).collect();
    ranges.sort_unstable_by_key(|range| range.start);
    ranges
}
