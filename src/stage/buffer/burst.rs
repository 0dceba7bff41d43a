//! When a node borrows the pointer, and how long it leaves it with the holder first.

use std::time::{Duration, Instant};
use std::{mem, thread};

use crate::tunables::{BURST, TURN, UNCONTENDED};

/// Why a node borrows the pointer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Motive {
    Burst,
    Alone,
}

/// Watches a rank's calls while another node has the pointer.
///
/// Borrowing pays if the rank mostly waits for the network, or if nobody else wants the pointer. A
/// rank that works between its calls, as others do, loses less by a round trip than by a wait for
/// its node's turn.
#[derive(Debug, Default)]
pub struct BurstDetector {
    /// When the last call returned, and where it left the pointer.
    last: Option<(Instant, u64)>,
    /// The calls in a row that came hard on the last.
    streak: usize,
    /// The calls in a row that found the pointer where the last left it, and the time that they span.
    alone: (usize, Duration),
    /// The latest calls that found the pointer at this node.
    local: usize,
}

impl BurstDetector {
    /// Notes a call that began at `start` and has just got `len` bytes at `offset`.
    pub fn note(&mut self, start: Instant, offset: u64, len: usize) {
        self.note_until(start, Instant::now(), offset, len);
    }

    #[inline]
    pub fn note_local(&mut self) {
        self.local += 1;
    }

    fn note_until(&mut self, start: Instant, end: Instant, offset: u64, len: usize) {
        if mem::take(&mut self.local) >= BURST.get() {
            // After a turn that paid, one hurried call shows that the burst goes on.
            *self = Self { streak: BURST.get() - 1, ..Self::default() };
        }
        let last = self.last.replace((end, offset + len as u64));
        let Some((returned, next)) = last else { return };
        let (is_hurried, (calls, span)) = (4 * (start - returned) < end - start, self.alone);
        self.streak = if is_hurried { self.streak.saturating_add(1) } else { 0 };
        self.alone = (calls.saturating_add(1), span + (end - returned));
        if offset != next {
            self.alone = Default::default();
        }
    }

    /// Tells whether to borrow now, and if so starts again.
    pub fn take(&mut self) -> Option<Motive> {
        let is_alone = self.alone.0 >= BURST.get() && self.alone.1 >= UNCONTENDED.get();
        let motive = (self.streak >= BURST.get())
            .then_some(Motive::Burst)
            .or(is_alone.then_some(Motive::Alone));
        motive.inspect(|_| *self = Self::default())
    }
}

/// Sleeps for longer at each call, and tells whether the holder's turn lasts.
pub fn defer() -> impl FnMut() -> bool {
    let (mut nap, mut end) = (TURN.get() / 100, None);
    move || {
        let end = *end.get_or_insert_with(|| Instant::now() + TURN.get());
        thread::sleep(nap.min(end.saturating_duration_since(Instant::now())));
        nap *= 2;
        Instant::now() < end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many calls of 40 µs pass before the rank borrows, if others write `others` bytes between.
    fn calls_before_borrowing(work: Duration, others: u64, local: usize) -> Option<u32> {
        let (mut detector, mut now) =
            (BurstDetector { local, ..Default::default() }, Instant::now());
        (0..1000).find(|&call| {
            let (start, borrows) = (now + work, detector.take().is_some());
            now = start + Duration::from_micros(40);
            detector.note_until(start, now, u64::from(call) * (64 + others), 64);
            borrows
        })
    }

    #[test]
    fn a_rank_borrows_if_it_is_alone_or_mostly_waits() {
        let (little, much) = (Duration::from_micros(1), Duration::from_micros(100));
        assert_eq!(calls_before_borrowing(little, 64, 15), Some(17));
        assert_eq!(calls_before_borrowing(little, 64, 16), Some(2));
        assert_eq!(calls_before_borrowing(much, 0, 0), Some(20_000_u32.div_ceil(140) + 1));
        assert_eq!(calls_before_borrowing(much, 64, 16), None);
    }
}
