//! How a server lets time pass. MPI has no wait that leaves the core free, so it must poll.

use std::num::NonZero;
use std::thread;
use std::time::{Duration, Instant};

use crate::tunables::{
    SERVER_ALERT, SERVER_BUSY_NAP, SERVER_IDLE_NAP, SERVER_NAP, SERVER_SLOW_YIELD,
};

/// How long a server's naps stay short after a request.
const EXPECTANT: Duration = Duration::from_millis(100);
/// After a slow yield the core is taken to be busy for this many times as long, up to [`EXPECTANT`].
const BUSY_FACTOR: u32 = 64;

/// An alert server yields between polls, unless a thread that computes shares its core, as a rank
/// that is bound to one does. That thread would keep the core for milliseconds, but a server that
/// wakes from a nap takes it back at once.
#[derive(Debug)]
pub struct Idling {
    last_request: Instant,
    last_slow_yield: Option<Instant>,
    busy_until: Instant,
}

impl Idling {
    /// For the calling thread.
    pub fn new() -> Self {
        // The kernel would add 50 µs to each nap. A failure only leaves it so.
        let _ = rustix::thread::set_current_timer_slack(Some(NonZero::<u64>::MIN));
        let now = Instant::now();
        Self { last_request: now, last_slow_yield: None, busy_until: now }
    }

    pub fn note_request(&mut self) {
        self.last_request = Instant::now();
    }

    /// Lets time pass after a poll that found nothing.
    pub fn pause(&mut self) {
        let now = Instant::now();
        match now - self.last_request {
            idle if idle >= EXPECTANT => thread::sleep(SERVER_IDLE_NAP.get()),
            idle if idle >= SERVER_ALERT.get() => thread::sleep(SERVER_NAP.get()),
            _ if now < self.busy_until => thread::sleep(SERVER_BUSY_NAP.get()),
            _ => {
                thread::yield_now();
                self.note_yield(now, Instant::now());
            }
        }
    }

    /// One slow yield may be any passing thread, so it takes a second soon after.
    fn note_yield(&mut self, start: Instant, end: Instant) {
        if end - start > SERVER_SLOW_YIELD.get()
            && self
                .last_slow_yield
                .replace(end)
                .is_some_and(|last| start - last < Duration::from_millis(2))
        {
            self.busy_until = end + (BUSY_FACTOR * (end - start)).min(EXPECTANT);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_slow_yields_close_together_show_a_busy_core() {
        let is_busy_after = |yields: &[[u64; 2]]| {
            let mut idling = Idling::new();
            let (zero, micros) = (idling.busy_until, Duration::from_micros);
            yields
                .iter()
                .for_each(|it| idling.note_yield(zero + micros(it[0]), zero + micros(it[1])));
            idling.busy_until > zero
        };
        assert!(is_busy_after(&[[0, 4000], [4010, 8000]]));
        assert!(is_busy_after(&[[0, 100], [110, 112], [150, 250]]));
        assert!(!is_busy_after(&[[0, 4000], [4010, 4020], [9000, 13_000]]));
    }
}
