use std::time::{Duration, Instant};
use std::{hint, thread};

/// Paces a polling loop: it spins briefly, then yields the core, then sleeps.
///
/// MPI libraries spin for as long as they wait, which starves the awaited rank when there are
/// more ranks than cores. None of these calls is collective.
#[derive(Debug, Clone, Default)]
pub struct Backoff {
    since: Option<Instant>,
    has_spun: bool,
    never_sleeps: bool,
}

impl Backoff {
    /// Longer than a small `pwrite`, which is what a running rank is most often busy with.
    const SPIN_FOR: Duration = Duration::from_micros(4);
    const YIELD_FOR: Duration = Duration::from_millis(2);
    const LONGEST_SLEEP: Duration = Duration::from_millis(1);

    /// Starts a wait.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts a wait that never sleeps, for a rank whose polling serves the others.
    pub fn sleepless() -> Self {
        Self { never_sleeps: true, ..Self::default() }
    }

    /// Whether the wait is still so young that [`pause`](Self::pause) only spins.
    #[inline]
    pub fn is_spinning(&self) -> bool {
        !self.has_spun
    }

    /// Lets some time pass before the next poll.
    pub fn pause(&mut self) {
        let now = Instant::now();
        let waited = now.duration_since(*self.since.get_or_insert(now));
        self.has_spun = waited >= Self::SPIN_FOR;
        if self.is_spinning() {
            hint::spin_loop();
        } else if self.never_sleeps || waited < Self::YIELD_FOR {
            thread::yield_now();
        } else {
            // Oversleeping then adds only a small share to the wait.
            thread::sleep((waited / 16).min(Self::LONGEST_SLEEP));
        }
    }
}
