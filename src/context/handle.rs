//! What one file or lock has of its context, and its waits for other ranks.

use std::io::ErrorKind;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use sharedfp_rma::Backoff;

use super::deadlock::{Kind, Watch};
use super::inbox::{Channel, ROUNDS};
use super::server::Lease;
use super::transport::Windows;
use super::{Block, Call, Context, RequestQueue, threads};
use crate::error::say;
use crate::protocol::agreement::Network;
use crate::{Error, Result};

/// A shorter wait is not worth a look for a deadlock.
const LONG_WAIT: Duration = Duration::from_millis(20);
const LONG_DROP: Duration = Duration::from_secs(10);
const POLLS_PER_PROGRESS: u32 = 8;

/// How many handles this process has closed ahead of the other ranks. More such are likely then.
pub(super) static DEPARTED_EARLY: AtomicUsize = AtomicUsize::new(0);

/// Whether the job has failed, and is writing out for the last time.
pub static IS_FAILING: AtomicBool = AtomicBool::new(false);

pub(super) fn check_not_failing() -> Result<()> {
    let refusal = || Error::new(ErrorKind::Other, "the job is being ended");
    if IS_FAILING.load(SeqCst) { Err(refusal()) } else { Ok(()) }
}

#[derive(Debug)]
pub struct Handle {
    pub context: Arc<Context>,
    /// The same on all ranks, and different for every handle of any context.
    pub(super) key: u64,
    /// Such as `"run.log"` or `a Mutex`.
    pub(super) name: String,
    pub(super) channel: Arc<Channel>,
    /// Set once the node has agreed that all its ranks have them.
    pub(super) mailboxes: OnceLock<Block>,
    /// These three outlast the handle's other parts, until all ranks have closed it.
    pub(super) leases: Mutex<Vec<Lease>>,
    pub(super) served_blocks: Mutex<Vec<Block>>,
    pub(super) windows: Mutex<Vec<Arc<Windows>>>,
    /// Whether others' RMA needs this rank to poll.
    pub(super) stays_awake: AtomicBool,
    pub(super) is_dropping: AtomicBool,
    /// Set where the end of the job closes it, although a thread may still be using it.
    pub(super) is_ending: AtomicBool,
    /// Whether its close has found requests pending, and so has not saved its data yet.
    pub(super) is_unsaved: AtomicBool,
    /// Whether its close has data that it can write only with all ranks.
    pub(super) is_saving: AtomicBool,
    polls: AtomicU32,
}

impl Handle {
    pub(super) fn new(context: Arc<Context>, key: u64, name: String) -> Self {
        let channel = Arc::clone(&context.inbox.state().queues.entry(key).or_default().channel);
        channel.users.add_this_thread();
        let (mailboxes, leases, windows, stays_awake, is_dropping, polls) = Default::default();
        Self {
            context,
            key,
            name,
            channel,
            mailboxes,
            leases,
            served_blocks: Mutex::default(),
            windows,
            stays_awake,
            is_dropping,
            is_ending: AtomicBool::new(false),
            is_unsaved: AtomicBool::new(false),
            is_saving: AtomicBool::new(false),
            polls,
        }
    }

    #[inline]
    pub fn requests(&self) -> &Arc<RequestQueue> {
        &self.channel.requests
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

    /// Polls until there is a value, or the wait gives way in a [deadlock](super::deadlock).
    /// `awaited` tells which rank is in the way now.
    #[inline]
    pub(super) fn wait<T>(
        &self,
        (kind, call): (Kind, Option<Call>),
        awaited: impl Fn() -> Result<Option<usize>>,
        mut poll: impl FnMut(&Backoff) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut watch = None;
        let mut step = |backoff: &Backoff| match backoff.is_spinning() || !self.is_long(backoff) {
            true => poll(backoff),
            false => {
                let watch =
                    watch.get_or_insert_with(|| Watch::new(self, kind, self.describe(call)));
                watch.listen()?;
                let polled = poll(backoff);
                match (&polled, self.channel.broken.get()) {
                    (Ok(None), _) => watch.act(backoff.waited(), &awaited)?,
                    (Err(_), Some(broken)) => watch.break_handle_behind(&broken.cycle)?,
                    _ => {}
                }
                polled
            }
        };
        self.backoff().repeat(|backoff| step(backoff).transpose(), Backoff::pause)
    }

    #[cold]
    fn is_long(&self, backoff: &Backoff) -> bool {
        if backoff.waited() >= LONG_DROP && self.is_dropping.swap(false, Relaxed) {
            let (rank, name) = (self.context.comm.rank(), &self.name);
            say(format_args!(
                "rank {rank} has waited 10 s in the drop of {name} for all ranks to close it"
            ));
        }
        !self.channel.is_closing_in_background.load(Relaxed)
            && (backoff.waited() >= LONG_WAIT || DEPARTED_EARLY.load(Relaxed) > 0)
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
        match self.channel.broken.get() {
            Some(broken) if broken.round <= round => Err(Error::from_parts(broken.error.clone())),
            _ => Ok(()),
        }
    }
}

/// One round on a handle.
pub(super) struct Round<'h> {
    pub handle: &'h Handle,
    pub number: u64,
    pub call: Call,
    /// Whether a rank may be absent. If not, no question is asked, and none can be left over.
    pub is_watched: bool,
}

impl Round<'_> {
    #[inline]
    fn wait(&self, from: usize, mut has_come: impl FnMut(&Backoff) -> Result<bool>) -> Result<()> {
        let mut poll = |backoff: &Backoff| match has_come(backoff)? {
            true => Ok(Some(())),
            false => self.handle.check_round(self.number).map(|()| None),
        };
        if !self.is_watched {
            return self.handle.backoff().repeat(|it| poll(it).transpose(), Backoff::pause);
        }
        let kind = match self.call {
            Call::Close => Kind::Close,
            _ if self.handle.is_saving.load(Relaxed) => Kind::Save,
            _ => Kind::Round,
        };
        self.handle.wait((kind, Some(self.call)), || Ok(Some(from)), poll)
    }
}

impl Network for Round<'_> {
    type Memory = Block;

    #[inline]
    fn round(&self) -> u64 {
        self.number
    }

    #[inline]
    fn mailboxes(&self) -> Option<&Block> {
        self.handle.mailboxes.get()
    }

    #[inline]
    fn await_mail(&self, from: usize, mut has_come: impl FnMut() -> bool) -> Result<()> {
        self.wait(from, |backoff| {
            if !backoff.is_spinning() {
                self.handle.context.inbox.make_progress();
            }
            Ok(has_come())
        })
    }

    fn send(&self, to: usize, message: &[u64]) -> Result<()> {
        self.handle.context.inbox.send(to, [self.handle.key, ROUNDS], message)
    }

    fn receive(&self, from: usize, message: &mut Vec<u64>) -> Result<()> {
        let (inbox, stream) = (&self.handle.context.inbox, [self.handle.key, ROUNDS]);
        self.wait(from, |_| inbox.take(Some(from), stream, |it| it.clone_into(message)))
    }
}
