use std::time::{Duration, Instant};
use std::{hint, thread};

/// Paces a polling loop: it spins briefly, then yields the core, then sleeps.
///
/// MPI libraries spin for as long as they wait, which starves the awaited rank when there are
/// more ranks than cores. None of these calls is collective.
#[derive(Debug, Clone, Default)]
pub struct Backoff {
    spins: u32,
    yielding_since: Option<Instant>,
    never_sleeps: bool,
}

impl Backoff {
    const SPINS: u32 = 32;
    const YIELD_FOR: Duration = Duration::from_millis(2);
    const LONGEST_SLEEP: Duration = Duration::from_millis(1);

    /// Starts a wait.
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
        self.spins < Self::SPINS
    }

    /// Lets some time pass before the next poll.
    #[inline]
    pub fn pause(&mut self) {
        if self.is_spinning() {
            self.spins += 1;
            hint::spin_loop();
        } else {
            self.give_way();
        }
    }

    #[cold]
    fn give_way(&mut self) {
        let waited = self.yielding_since.get_or_insert_with(Instant::now).elapsed();
        if self.never_sleeps || waited < Self::YIELD_FOR {
            thread::yield_now();
        } else {
            // Oversleeping then adds only a small share to the wait.
            thread::sleep((waited / 16).min(Self::LONGEST_SLEEP));
        }
    }
}
