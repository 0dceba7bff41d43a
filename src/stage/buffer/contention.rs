use std::hint;
use std::time::Instant;

use crate::tunables::{CONTENTION_GAP, CONTENTION_PAUSE};

/// Pauses a rank for a moment when ranks do little but move the pointer, so that they take it in bursts.
///
/// When they alternate, every call waits for the pointer's cache line to come from another core,
/// which can take ten times as long as the rest of the call. If one pauses for a moment, the
/// other runs at full speed, and both finish sooner. With close cores or some work between the calls
/// that is not so, and a rank stops pausing if the pointer moves faster without.
#[derive(Debug)]
pub struct ContentionBackoff {
    /// Where this rank's next transfer is, if no other rank gets in between.
    next: u64,
    interruptions: u32,
    /// Interruptions until the next review.
    due: u32,
    /// Interruptions in one measurement. Neighbours differ, so they don't pause together.
    sample: u32,
    phase: Phase,
    /// Grows with each pause that did not pay, and shrinks with each that did.
    doubt: u32,
}

#[derive(Debug, Clone, Copy)]
enum Phase {
    Resting,
    /// Since this time and offset.
    Measuring(Instant, u64),
    /// At this offset. Without the pause, the pointer would have moved by about `expected` bytes.
    Paused {
        offset: u64,
        expected: u64,
    },
}

impl ContentionBackoff {
    /// Pauses that do not pay then come after thousands of calls, and cost about 1%.
    const MOST_DOUBT: u32 = 9;

    pub fn new(rank: usize) -> Self {
        let sample = 8 + 3 * (rank % 4) as u32;
        Self { next: 0, interruptions: 0, due: 1, sample, phase: Phase::Resting, doubt: 0 }
    }

    /// Notes a transfer, and perhaps pauses.
    #[inline]
    pub fn after(&mut self, offset: u64, len: usize) {
        let was_interrupted = offset != self.next;
        self.next = offset + len as u64;
        self.interruptions += u32::from(was_interrupted);
        if self.interruptions == self.due {
            self.pause_if_due();
        }
    }

    #[cold]
    fn pause_if_due(&mut self) {
        let now = Instant::now();
        let pauses = self.review(now);
        while pauses && now.elapsed() < CONTENTION_PAUSE.get() {
            hint::spin_loop();
        }
    }

    /// Goes on to the next phase, and tells whether that is a pause.
    fn review(&mut self, now: Instant) -> bool {
        let moved_from = |offset| self.next.saturating_sub(offset);
        let measure = (Phase::Measuring(now, self.next), self.sample);
        (self.phase, self.due) = match self.phase {
            Phase::Resting => measure,
            Phase::Measuring(since, offset) if now - since < CONTENTION_GAP.get() * self.sample => {
                let moved = u128::from(moved_from(offset));
                let expected = (moved * CONTENTION_PAUSE.get().as_nanos()
                    / (now - since).as_nanos().max(1)) as u64;
                (Phase::Paused { offset: self.next, expected }, 1)
            }
            Phase::Measuring(..) => measure,
            Phase::Paused { offset, expected } if moved_from(offset) > expected => {
                self.doubt = self.doubt.saturating_sub(1);
                measure
            }
            Phase::Paused { .. } => {
                self.doubt = Self::MOST_DOUBT.min(self.doubt + 1);
                (Phase::Resting, self.sample << self.doubt)
            }
        };
        self.interruptions = 0;
        matches!(self.phase, Phase::Paused { .. })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// The pauses in 100,000 calls that alternate with another rank's. Both take `together`
    /// nanoseconds for a call, and the other takes `alone` while this one pauses.
    fn pauses(together: u64, alone: u64) -> u64 {
        let (mut backoff, mut now, mut pauses) = (ContentionBackoff::new(0), Instant::now(), 0);
        for _ in 0..100_000 {
            now += Duration::from_nanos(together);
            backoff.next += 2;
            backoff.interruptions += 1;
            if backoff.interruptions == backoff.due && backoff.review(now) {
                now += CONTENTION_PAUSE.get();
                backoff.next += 10_000 / alone;
                pauses += 1;
            }
        }
        pauses
    }

    #[test]
    fn a_rank_keeps_pausing_only_where_the_pointer_then_moves_faster() {
        assert!(pauses(250, 20) > 10_000);
        assert!((1..40).contains(&pauses(250, 230)));
        assert_eq!(pauses(600, 500), 0);
    }
}
