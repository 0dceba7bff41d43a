//! When a node borrows the pointer, and how long it leaves it with the holder first.

use std::thread;
use std::time::{Duration, Instant};

/// Calls in a row that make a burst. They cost about as much as moving the pointer does.
const STREAK: u32 = 16;
/// How long a holder that is using the pointer keeps it once another node is next.
const QUANTUM: Duration = Duration::from_millis(5);
/// How long nobody else must have moved the pointer. A busy rank can lose its core for less.
const UNCONTENDED_FOR: Duration = Duration::from_millis(20);
const FIRST_NAP: Duration = Duration::from_micros(50);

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
    streak: u32,
    /// The calls in a row that found the pointer where the last left it, and the time that they span.
    alone: (u32, Duration),
}

impl BurstDetector {
    /// Notes a call that began at `start` and has just got `len` bytes at `offset`.
    pub fn note(&mut self, start: Instant, offset: u64, len: usize) {
        self.note_until(start, Instant::now(), offset, len);
    }

    fn note_until(&mut self, start: Instant, end: Instant, offset: u64, len: usize) {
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
    pub fn take(&mut self) -> bool {
        let pays =
            self.streak >= STREAK || self.alone.0 >= STREAK && self.alone.1 >= UNCONTENDED_FOR;
        pays.then(|| *self = Self::default()).is_some()
    }
}

/// Sleeps for longer at each call, and tells whether the holder's quantum lasts.
pub fn defer() -> impl FnMut() -> bool {
    let (mut nap, mut end) = (FIRST_NAP, None);
    move || {
        let end = *end.get_or_insert_with(|| Instant::now() + QUANTUM);
        thread::sleep(nap.min(end.saturating_duration_since(Instant::now())));
        nap *= 2;
        Instant::now() < end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many calls of 40 µs pass before the rank borrows, if others write `others` bytes between.
    fn calls_before_borrowing(work: Duration, others: u64) -> Option<u32> {
        let (mut detector, mut now) = (BurstDetector::default(), Instant::now());
        (0..1000).find(|&call| {
            let (start, borrows) = (now + work, detector.take());
            now = start + Duration::from_micros(40);
            detector.note_until(start, now, u64::from(call) * (64 + others), 64);
            borrows
        })
    }

    #[test]
    fn a_rank_borrows_if_it_is_alone_or_mostly_waits() {
        let (little, much) = (Duration::from_micros(1), Duration::from_micros(100));
        assert_eq!(calls_before_borrowing(little, 64), Some(STREAK + 1));
        assert_eq!(calls_before_borrowing(much, 0), Some(20_000_u32.div_ceil(140) + 1));
        assert_eq!(calls_before_borrowing(much, 64), None);
    }
}
