use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{hint, panic, thread};

/// In nanoseconds; see [`Backoff::pace`].
static PACE: [AtomicU64; 3] =
    [AtomicU64::new(4000), AtomicU64::new(2_000_000), AtomicU64::new(1_000_000)];

thread_local! {
    /// The call whose long waits this thread reports.
    static REPORTED: Cell<Option<&'static str>> = const { Cell::new(None) };
    static IS_REPORTING: Cell<bool> = const { Cell::new(false) };
}

/// Paces a polling loop: it spins briefly, then yields the core, then sleeps.
///
/// MPI libraries spin for as long as they wait, which starves the awaited rank when there are
/// more ranks than cores. None of these calls is collective.
#[derive(Debug, Clone, Default)]
pub struct Backoff {
    since: Option<Instant>,
    waited: Duration,
    has_spun: bool,
    never_sleeps: bool,
    /// The whole seconds that it had waited when it last looked whether to report.
    seconds_seen: u64,
}

impl Backoff {
    /// How long a wait spins, until when it yields, and its longest sleep.
    #[doc(hidden)]
    pub fn pace() -> [Duration; 3] {
        PACE.each_ref().map(|it| Duration::from_nanos(it.load(Relaxed)))
    }

    /// Sets those for the whole process.
    #[doc(hidden)]
    pub fn set_pace(pace: [Duration; 3]) {
        PACE.iter().zip(pace).for_each(|(own, new)| own.store(new.as_nanos() as u64, Relaxed));
    }

    /// Starts a wait.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts a wait that never sleeps, for a rank whose polling serves the others.
    pub fn sleepless() -> Self {
        Self { never_sleeps: true, ..Self::default() }
    }

    /// Runs `body`, and emits a `tracing` event after 1, 2, 4 and so on seconds of any one wait in it.
    ///
    /// No write may run like this, because it may be the sink of that event.
    #[inline]
    pub fn report_waits_of<T>(call: &'static str, body: impl FnOnce() -> T) -> T {
        let _outer = Reported::now(Some(call));
        body()
    }

    /// Whether this thread is emitting that event, and so may hold any lock of ours.
    pub fn is_reporting() -> bool {
        IS_REPORTING.get()
    }

    /// Whether the wait is still so young that [`pause`](Self::pause) only spins.
    #[inline]
    pub fn is_spinning(&self) -> bool {
        !self.has_spun
    }

    /// How long the wait had lasted at the last [`pause`](Self::pause).
    #[inline]
    pub fn waited(&self) -> Duration {
        self.waited
    }

    /// Polls until there is a value. Every wait for another thread or rank is this loop.
    #[inline]
    pub fn repeat<T>(
        mut self,
        mut poll: impl FnMut(&Self) -> Option<T>,
        mut pause: impl FnMut(&mut Self),
    ) -> T {
        loop {
            match poll(&self) {
                Some(value) => return value,
                None => pause(&mut self),
            }
        }
    }

    /// Lets some time pass before the next poll.
    pub fn pause(&mut self) {
        let now = Instant::now();
        let waited = now.duration_since(*self.since.get_or_insert(now));
        let [spin_for, yield_for, longest_sleep] = Self::pace();
        (self.waited, self.has_spun) = (waited, waited >= spin_for);
        if waited.as_secs() > self.seconds_seen {
            self.report(waited.as_secs());
        }
        if self.is_spinning() {
            hint::spin_loop();
        } else if self.never_sleeps || waited < yield_for {
            thread::yield_now();
        } else {
            // Oversleeping then adds only a small share to the wait.
            thread::sleep((waited / 16).min(longest_sleep));
        }
    }

    #[cold]
    fn report(&mut self, seconds: u64) {
        self.seconds_seen = (seconds + 1).next_power_of_two() - 1;
        // The subscriber's own waits are not reported.
        let outer = Reported::now(None);
        if let Some(call) = outer.0 {
            let was_reporting = IS_REPORTING.replace(true);
            // A subscriber's panic must not unwind past a request whose buffers MPI still uses.
            let _ = panic::catch_unwind(|| {
                tracing::debug!(target: "sharedfp::wait", call, seconds, "still waiting for another rank");
            });
            IS_REPORTING.set(was_reporting);
        }
    }
}

/// Puts back what was reported before.
struct Reported(Option<&'static str>);

impl Reported {
    #[inline]
    fn now(call: Option<&'static str>) -> Self {
        Self(REPORTED.replace(call))
    }
}

impl Drop for Reported {
    #[inline]
    fn drop(&mut self) {
        REPORTED.set(self.0);
    }
}
