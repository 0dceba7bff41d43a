//! How a server lets time pass. MPI has no wait that leaves the core free, so it must poll.
//!
//! An alert server yields between polls, unless a thread that computes shares its core, as a rank that is
//! bound to one does. That thread would keep the core for milliseconds, but a server that wakes from a nap
//! takes it back at once. Short naps still cost the rank a good part of its core, and a request half a
//! nap. So a nap also ends when a [socket](Sockets) has bytes, and is long while that is how requests come.

use std::num::NonZero;
use std::thread;
use std::time::{Duration, Instant};

use sharedfp_rma::Sockets;

use crate::tunables::{
    SERVER_ALERT, SERVER_BUSY_NAP, SERVER_IDLE_NAP, SERVER_NAP, SERVER_SLOW_YIELD,
    SERVER_SOCKET_NAP,
};

/// After two slow yields within `TOGETHER`, the core is taken to be busy for this many times as long as
/// the second, up to `MEMORY`. Finding out again then costs under 1%.
const BUSY_FACTOR: u32 = 256;
const TOGETHER: Duration = Duration::from_millis(2);
/// It is also how long naps stay short once a long one has kept a request waiting.
const MEMORY: Duration = Duration::from_secs(1);

/// How the last pause ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Waking {
    /// It did not listen, or a poll has answered since.
    Unheeding,
    BySocket,
    ByTimer,
}

#[derive(Debug)]
pub struct Idling {
    last_request: Instant,
    last_slow_yield: Option<Instant>,
    busy_until: Instant,
    waking: Waking,
    /// Whether a socket has announced the last request that came during a nap.
    trusts_sockets: bool,
    doubts_until: Instant,
    /// They are looked for when a request comes unannounced, and less often while none is new.
    sockets: Option<Sockets>,
    next_search: (Instant, Duration),
}

impl Idling {
    /// For the calling thread.
    pub fn new() -> Self {
        // The kernel would add 50 µs to each nap. A failure only leaves it so.
        let _ = rustix::thread::set_current_timer_slack(Some(NonZero::<u64>::MIN));
        let now = Instant::now();
        Self {
            last_request: now,
            last_slow_yield: None,
            busy_until: now,
            waking: Waking::Unheeding,
            trusts_sockets: false,
            doubts_until: now,
            sockets: None,
            next_search: (now, TOGETHER),
        }
    }

    pub fn note_request(&mut self) {
        let now = Instant::now();
        self.last_request = now;
        match std::mem::replace(&mut self.waking, Waking::Unheeding) {
            Waking::Unheeding => {}
            Waking::BySocket => self.trusts_sockets = now >= self.doubts_until,
            // It came by another way, or a thread of the program has read it from the socket.
            Waking::ByTimer => {
                if std::mem::take(&mut self.trusts_sockets) {
                    self.doubts_until = now + MEMORY;
                }
                self.search(now);
            }
        }
    }

    /// Lets time pass after a poll that found nothing.
    pub fn pause(&mut self) {
        let now = Instant::now();
        let idle = now - self.last_request;
        let nap = match idle >= SERVER_ALERT.get() {
            // A request then waits for a small share of the silence before it.
            true => (idle / 64).min(SERVER_IDLE_NAP.get()).max(SERVER_NAP.get()),
            false if now < self.busy_until => SERVER_BUSY_NAP.get(),
            false => {
                thread::yield_now();
                self.waking = Waking::Unheeding;
                return self.note_yield(now, Instant::now());
            }
        };
        // Bytes that brought no request were the program's own, and each of its messages must not wake the server.
        let listens = self.waking != Waking::BySocket;
        self.waking = if let Some(sockets) = self.sockets.as_ref().filter(|_| listens) {
            let limit = if self.trusts_sockets { SERVER_SOCKET_NAP.get() } else { nap };
            if sockets.wait(limit) { Waking::BySocket } else { Waking::ByTimer }
        } else {
            thread::sleep(nap);
            if listens { Waking::ByTimer } else { Waking::Unheeding }
        };
    }

    /// Without descriptors to spare, the naps stay short.
    fn search(&mut self, now: Instant) {
        let (due, interval) = self.next_search;
        if now >= due {
            self.sockets = self.sockets.take().or_else(|| Sockets::new().ok());
            let has_found = self.sockets.as_ref().is_some_and(Sockets::add_all);
            let interval = if has_found { TOGETHER } else { (2 * interval).min(10 * MEMORY) };
            self.next_search = (now + interval.max(BUSY_FACTOR * now.elapsed()), interval);
        }
    }

    /// One slow yield may be any passing thread, so it takes a second soon after.
    fn note_yield(&mut self, start: Instant, end: Instant) {
        if end - start > SERVER_SLOW_YIELD.get()
            && self.last_slow_yield.replace(end).is_some_and(|last| start - last < TOGETHER)
        {
            self.busy_until = end + (BUSY_FACTOR * (end - start)).min(MEMORY);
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

    #[test]
    fn sockets_are_trusted_until_they_miss_a_request() {
        let mut idling = Idling::new();
        let mut trusts_after = |waking| {
            idling.waking = waking;
            idling.note_request();
            idling.trusts_sockets
        };
        let wakings = [
            Waking::ByTimer,
            Waking::BySocket,
            Waking::Unheeding,
            Waking::ByTimer,
            Waking::BySocket,
        ];
        assert_eq!(wakings.map(&mut trusts_after), [false, true, true, false, false]);
    }
}
