//! A handle's nonblocking calls, which one thread runs in the order in which they were started.
//!
//! Each handle has its own thread, since ranks may start collective calls on two handles in different
//! orders. It comes with the first request, and goes once it has been idle for a moment.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::io::ErrorKind;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, ptr};

use sharedfp_rma::sync::lock;

use super::threads;
use crate::{Error, Result};

const LONGEST_IDLE: Duration = Duration::from_millis(100);

thread_local! {
    /// The address of the queue that this thread runs.
    static OWN_QUEUE: Cell<Option<usize>> = const { Cell::new(None) };
}

type Job = Box<dyn FnOnce() -> Result<()> + Send>;

/// Requests are numbered from 1, and complete in that order.
#[derive(Default)]
pub struct RequestQueue {
    /// Whether `completed < started`, for those who do not lock.
    is_busy: AtomicBool,
    state: Mutex<State>,
    has_job: Condvar,
    has_completed: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    started: u64,
    completed: u64,
    /// The last request that is a [fence](Back::push).
    fence: u64,
    has_thread: bool,
    /// Whether the request that is running is the last, and has nothing left that a rank could lose.
    lingers: bool,
    /// The program's threads that cannot go on before the next request completes.
    blocked: usize,
    /// Those that the program has not been told of.
    failures: BTreeMap<u64, Error>,
}

/// The back of a queue whose thread is running. No request completes while this exists.
pub struct Back<'q> {
    queue: &'q RequestQueue,
    state: MutexGuard<'q, State>,
}

impl Back<'_> {
    /// Adds a request, and returns its number. Nothing may overtake one that `is_fence`.
    pub fn push(
        mut self,
        is_fence: bool,
        job: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> u64 {
        self.state.jobs.push_back(Box::new(job));
        self.state.started += 1;
        if is_fence {
            self.state.fence = self.state.started;
        }
        self.queue.is_busy.store(true, Release);
        self.queue.has_job.notify_one();
        self.state.started
    }

    /// Whether a fence is pending.
    pub fn is_fenced(&self) -> bool {
        self.state.completed < self.state.fence
    }
}

impl RequestQueue {
    /// Starts the thread if there is none.
    pub fn back(self: &Arc<Self>) -> Result<Back<'_>> {
        let mut state = lock(&self.state);
        if !state.has_thread {
            let queue = Arc::clone(self);
            let spawned = threads::spawn("io", move || queue.run());
            spawned.map_err(|it| Error::os(it).hint("no thread could be started for it"))?;
            state.has_thread = true;
        }
        Ok(Back { queue: self, state })
    }

    /// Adds a request that has failed already, and returns its number. It needs no thread.
    pub fn refuse(&self, error: Error) -> u64 {
        let mut state = lock(&self.state);
        if self.is_busy() {
            return Back { queue: self, state }.push(false, || Err(error));
        }
        state.started += 1;
        self.complete(&mut state, Err(error));
        state.started
    }

    /// If not, all that the requests did is visible to this thread.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.is_busy.load(Acquire)
    }

    pub fn is_complete(&self, number: u64) -> bool {
        lock(&self.state).completed >= number
    }

    /// Waits for a request, whose failure is then the caller's to report.
    pub fn wait(self: &Arc<Self>, number: u64) {
        let mut state = self.block_until(|state| state.completed >= number);
        if self.is_busy() && state.failures.contains_key(&number) {
            // A sync that was started before now must fail, whether or not it has run yet.
            let queue = Arc::clone(self);
            Back { queue: self, state }.push(false, move || {
                lock(&queue.state).failures.remove(&number);
                Ok(())
            });
        } else {
            state.failures.remove(&number);
        }
    }

    /// Waits for the requests that have been started, and until no fence is pending.
    #[inline]
    pub fn wait_for_all(&self) {
        if self.is_busy() {
            let last = lock(&self.state).started;
            drop(self.block_until(|state| state.completed >= last.max(state.fence)));
        }
    }

    /// Waits for the requests up to `number`, and leaves their failures to others.
    pub fn wait_until(&self, number: u64) {
        drop(self.block_until(|state| state.completed >= number));
    }

    /// Waits until no fence is pending.
    pub fn wait_for_fences(&self) {
        drop(self.block_until(|state| state.completed >= state.fence));
    }

    /// Whether all requests complete within `limit`, or the last one [lingers](Self::linger).
    pub(super) fn is_idle_within(&self, limit: Duration) -> bool {
        self.holds_within(limit, |state| state.completed == state.started || state.lingers)
    }

    pub(super) fn is_done_within(&self, limit: Duration) -> bool {
        self.holds_within(limit, |state| state.completed == state.started)
    }

    /// For the close of a dropped handle, once it only waits for the other ranks.
    pub(super) fn linger(&self) {
        lock(&self.state).lingers = true;
        self.has_completed.notify_all();
    }

    pub(super) fn lingers(&self) -> bool {
        lock(&self.state).lingers
    }

    /// Fails if a request has failed that nobody has waited for.
    pub fn check(&self) -> Result<()> {
        let state = lock(&self.state);
        let mut failures = state.failures.values();
        let Some(first) = failures.next() else { return Ok(()) };
        Err(failures.fold(first.clone(), Error::and).hint("its request was not waited for"))
    }

    /// Whether this is the queue's own thread.
    pub(super) fn is_run_here(&self) -> bool {
        OWN_QUEUE.get() == Some(self.address())
    }

    /// How many of the program's threads wait for the request that is running.
    pub(super) fn blocked(&self) -> usize {
        lock(&self.state).blocked
    }

    fn run(&self) {
        OWN_QUEUE.set(Some(self.address()));
        while let Some(job) = self.next_job() {
            let panicked = |_| Err(Error::new(ErrorKind::Other, "a request has panicked"));
            let result = panic::catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(panicked);
            self.complete(&mut lock(&self.state), result);
        }
    }

    fn next_job(&self) -> Option<Job> {
        let is_empty = |state: &mut State| state.jobs.is_empty() && !state.lingers;
        let woken = self.has_job.wait_timeout_while(lock(&self.state), LONGEST_IDLE, is_empty);
        let (mut state, _) = woken.unwrap_or_else(PoisonError::into_inner);
        state.has_thread = !state.jobs.is_empty();
        state.jobs.pop_front()
    }

    fn complete(&self, state: &mut State, result: Result<()>) {
        (state.completed, state.blocked) = (state.completed + 1, 0);
        state.failures.extend(result.err().map(|error| (state.completed, error)));
        self.is_busy.store(state.completed < state.started, Release);
        self.has_completed.notify_all();
    }

    fn block_until(&self, is_ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let mut state = lock(&self.state);
        while !is_ready(&state) {
            state.blocked += usize::from(!threads::is_ours());
            let completed = state.completed;
            let woken = self.has_completed.wait_while(state, |it| it.completed == completed);
            state = woken.unwrap_or_else(PoisonError::into_inner);
        }
        state
    }

    fn holds_within(&self, limit: Duration, is_ready: fn(&State) -> bool) -> bool {
        let woken =
            self.has_completed.wait_timeout_while(lock(&self.state), limit, |it| !is_ready(it));
        is_ready(&woken.unwrap_or_else(PoisonError::into_inner).0)
    }

    fn address(&self) -> usize {
        ptr::from_ref(self).addr()
    }
}

impl fmt::Debug for RequestQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestQueue").field("is_busy", &self.is_busy()).finish_non_exhaustive()
    }
}
