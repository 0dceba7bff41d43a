//! What one file or lock has of its context.

use std::fmt::Debug;
use std::io::ErrorKind;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

use sharedfp_rma::Backoff;
use sharedfp_rma::sync::{Memory, lock};

use super::channel::{Channel, Notice};
use super::inbox::Queue;
use super::{Block, Call, Context, RequestQueue, threads};
use crate::tunables::Tunables;
use crate::{Error, Result};

const POLLS_PER_PROGRESS: u32 = 8;

/// How many handles this process has closed ahead of the other ranks. More such are likely then.
pub(super) static DEPARTED_EARLY: AtomicUsize = AtomicUsize::new(0);

/// Whether the job has failed, and is writing out for the last time.
pub static IS_FAILING: AtomicBool = AtomicBool::new(false);

pub(super) fn check_not_failing() -> Result<()> {
    let refusal = || Error::new(ErrorKind::Other, "the job is being ended");
    if IS_FAILING.load(SeqCst) { Err(refusal()) } else { Ok(()) }
}

/// An MPI window, which all its ranks free together.
pub trait Window: Debug + Send + Sync {
    fn free(&self) -> Result<()>;
}

#[derive(Debug)]
pub struct Handle {
    pub context: Arc<Context>,
    /// The same on all ranks, and different for every handle of any context.
    pub(super) key: u64,
    /// Such as `"run.log"` or `a Mutex`.
    pub(super) name: String,
    pub(super) channel: Arc<Channel>,
    /// Set once the node has agreed that all its ranks have them. Their last word counts those that
    /// have left the handle.
    pub(super) mailboxes: OnceLock<Block>,
    pub(super) trays: OnceLock<Block>,
    /// Unless they are the defaults.
    pub(super) tunables: OnceLock<Tunables>,
    /// What other ranks use until all have closed it: leases of servers, and their memory.
    pub(super) kept: Mutex<Vec<Box<dyn Debug + Send>>>,
    pub(super) windows: Mutex<Vec<Arc<dyn Window>>>,
    pub(super) has_set_aside_rank: AtomicBool,
    /// Whether only handles keep that rank serving now.
    pub(super) outlives_workers: AtomicBool,
    /// Whether others' RMA needs this rank to poll.
    pub(super) stays_awake: AtomicBool,
    /// Set where the end of the job closes it, although a thread may still be using it.
    pub(super) is_ending: AtomicBool,
    /// Whether its close has data that it can write only with all ranks.
    pub(super) is_saving: AtomicBool,
    /// Whether the other ranks have been told that this one has left.
    pub(super) has_left: AtomicBool,
    is_counted_out: AtomicBool,
    polls: AtomicU32,
}

impl Handle {
    pub(super) fn new(context: Arc<Context>, key: u64, name: String) -> Self {
        let channel = Arc::clone(&context.inbox.state().queues.entry(key).or_default().channel);
        channel.users.add_this_thread();
        Self {
            context,
            key,
            name,
            channel,
            mailboxes: OnceLock::new(),
            trays: OnceLock::new(),
            tunables: OnceLock::new(),
            kept: Mutex::default(),
            windows: Mutex::default(),
            has_set_aside_rank: false.into(),
            outlives_workers: false.into(),
            stays_awake: false.into(),
            is_ending: false.into(),
            is_saving: false.into(),
            has_left: false.into(),
            is_counted_out: false.into(),
            polls: 0.into(),
        }
    }

    pub(super) fn rank(&self) -> usize {
        self.context.comm.rank()
    }

    #[inline]
    pub fn requests(&self) -> &Arc<RequestQueue> {
        &self.channel.requests
    }

    /// For a message that the receiver waits for, in a `stream` that the team has numbered.
    pub fn send(&self, to: usize, stream: u64, words: &[u64]) -> Result<()> {
        self.context.inbox.send(to, [self.key, stream], words)
    }

    /// Shows `read` the next such message of any rank, and tells whether one had come.
    #[inline]
    pub fn take(&self, stream: u64, read: impl FnOnce(&[u64])) -> Result<bool> {
        self.context.inbox.take(None, [self.key, stream], read)
    }

    /// Whether `rank` may have closed this ahead of the others.
    pub fn has_departed(&self, rank: usize) -> bool {
        self.channel.broken.get().is_some()
            && self
                .context
                .inbox
                .state()
                .queues
                .get(&self.key)
                .is_none_or(|it| it.departed.contains(&rank))
    }

    /// For a call that programs repeat until it gives what they want. On one node it makes no MPI
    /// call, so the program's own messages would starve.
    #[inline]
    pub fn note_poll(&self) {
        // A lost count does no harm, and this is cheaper than an atomic addition.
        let polls = self.polls.load(Relaxed).wrapping_add(1);
        self.polls.store(polls, Relaxed);
        if polls.is_multiple_of(POLLS_PER_PROGRESS) {
            self.context.inbox.make_progress();
        }
    }

    /// From now on a thread of ours may hold this handle's locks. So a rank that waits for them is in no
    /// certain [deadlock](super::deadlock) with this one.
    pub fn note_brief_locking(&self) {
        self.channel.locks_briefly.store(true, Relaxed);
    }

    /// The same, if this thread is ours and runs no request. It comes before a lock is taken.
    #[inline]
    pub(super) fn note_locking_thread(&self) {
        if threads::is_ours() && !self.requests().is_run_here() {
            self.note_brief_locking();
        }
    }

    /// Fails once the end of the job has begun to close this.
    #[inline]
    pub fn check_open(&self, call: &str) -> Result<()> {
        if self.is_ending.load(SeqCst) { self.refuse(call) } else { Ok(()) }
    }

    #[cold]
    fn refuse(&self, call: &str) -> Result<()> {
        if IS_FAILING.load(SeqCst) {
            // These only finish what the program has begun.
            let finishes = matches!(call, "release" | "flush") || self.requests().is_run_here();
            return if finishes { Ok(()) } else { check_not_failing() };
        }
        // Until all ranks have closed, one of them may be waiting for this release.
        if call == "release" && self.context.inbox.state().queues.contains_key(&self.key) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Other, "the end of the job has closed it")
            .hint("join the threads that use it first"))
    }

    pub(super) fn backoff(&self) -> Backoff {
        if self.stays_awake.load(Relaxed) { Backoff::sleepless() } else { Backoff::new() }
    }

    pub(super) fn describe(&self, call: Option<Call>) -> String {
        match call {
            Some(call) if self.name.is_empty() => call.to_string(),
            Some(call) => format!("{call} of {}", self.name),
            None => format!("a wait for {}", self.name),
        }
    }

    /// Fails if round number `round` can never end.
    #[inline]
    pub(super) fn check_round(&self, round: u64) -> Result<()> {
        let Channel { broken, dropped, .. } = &*self.channel;
        // A rank that has dropped the handle comes back only where all end it.
        if let Some(dropped) =
            dropped.get().filter(|it| it.round == round && !self.is_ending.load(SeqCst))
            && broken.set(dropped.clone()).is_ok()
        {
            self.context.announce(self.key, Notice::Broken(dropped.clone()))?;
        }
        match broken.get() {
            Some(broken) if broken.round <= round => Err(Error::from_parts(broken.error.clone())),
            _ => Ok(()),
        }
    }

    /// A rank that has not said that it has left.
    pub(super) fn straggler(&self) -> Option<usize> {
        self.other_rank(|queue, rank| !queue.departed.contains(rank))
    }

    /// A rank that may yet make calls.
    pub(super) fn active_rank(&self) -> Option<usize> {
        self.other_rank(|queue, rank| {
            !queue.departed.contains(rank) && !queue.leaving.contains_key(rank)
        })
    }

    /// Whether no other rank can get past `progress`.
    pub(super) fn others_are_stuck_at(&self, progress: u64) -> bool {
        let may_advance = |queue: &Queue, rank: &usize| {
            !queue.departed.contains(rank) && queue.leaving.get(rank) != Some(&progress)
        };
        self.other_rank(may_advance).is_none()
    }

    fn other_rank(&self, test: impl Fn(&Queue, &usize) -> bool) -> Option<usize> {
        let state = self.context.inbox.state();
        let queue = state.queues.get(&self.key)?;
        (0..self.context.comm.size()).find(|rank| *rank != self.rank() && test(queue, rank))
    }

    /// Tells this node, with no MPI call, that the rank will write no more.
    pub(super) fn count_out(&self) {
        let word = self.mailboxes.get().and_then(|it| it.words().last());
        word.filter(|_| !self.is_counted_out.swap(true, Relaxed))
            .map(|it| it.fetch_add(1, Release));
    }

    /// It is never true across nodes.
    pub(super) fn all_are_counted_out(&self) -> bool {
        let count =
            self.mailboxes.get().and_then(|it| it.words().last()).map(|it| it.load(Acquire));
        count == Some(self.context.comm.size() as u64)
    }

    /// Gives up what other ranks needed, once all have closed.
    pub(super) fn retire(&self) {
        drop(std::mem::take(&mut *lock(&self.kept)));
        let mut state = self.context.inbox.state();
        state.queues.remove(&self.key);
        state.questions.retain(|&(_, key), _| key != self.key);
        state.answers.retain(|&(_, key), _| key != self.key);
    }
}
