//! Finds ranks that wait for each other, on any handles of any communicators.
//!
//! A rank whose wait grows long *asks* the one rank that it waits for. That one answers only while
//! it is waiting too, with its *chain*: its own wait, and the last answer that it had itself. A rank
//! that finds its own wait in an answer is in a cycle. This never errs, however slow a rank is: an
//! answer comes after all that its sender sent before, and is believed only if the wait still goes on.
//!
//! Any thread may own a handle, so a cycle is a deadlock only if the program has no other
//! [thread](threads) in those processes. Each answer says how [`Sure`] its sender is of that. A cycle
//! that is not certain is told once on standard error, and its ranks go on waiting.
//!
//! A handle's [requests](super::requests) come before any other call on it. So their thread always
//! takes part, and it alone answers for that handle. It answers for the rest of the process only while
//! the program is blocked on it.
//!
//! The waits of one [`Kind`] give way. A lock or a departure just fails. A round must fail on all
//! ranks, so the rank that is absent from it [breaks](Break) its handle.
//!
//! The kernel counts the threads. Ours are listed as they start, and MPI's are those that appear while a
//! lone thread is in `MPI_Init_thread`. Any other is the program's.

use std::io::ErrorKind;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use mpi::Threading;

use super::Call;
use super::channel::{Break, Channel, Kind, Notice, Question, Sure, Wait};
use super::handle::DEPARTED_EARLY;
use super::{Context, Handle, threads};
use crate::error::say;
use crate::hash::{fingerprint, unique_number};
use crate::tunables::DEADLOCK_SEARCH;
use crate::{Error, Result};
use sharedfp_rma::Backoff;

/// Threads often wait for each other for a moment, which is not worth a message.
const TELL_AFTER: Duration = Duration::from_secs(1);
/// Ranks may close in any order, also beside a pool of threads. That fails no call, so after this long
/// it is enough that no other thread has used the handles.
const CLOSE_ALONE_AFTER: Duration = Duration::from_secs(5);

impl Handle {
    /// Polls until there is a value, or the wait gives way in a deadlock.
    /// `awaited` tells which rank is in the way now.
    #[inline]
    pub(super) fn wait<T>(
        &self,
        (kind, call): (Kind, Option<Call>),
        awaited: impl Fn() -> Result<Option<usize>>,
        mut poll: impl FnMut(&Backoff) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut watch = None;
        let is_long =
            |it: &Backoff| it.waited() >= DEADLOCK_SEARCH.get() || DEPARTED_EARLY.load(Relaxed) > 0;
        let mut step = |backoff: &Backoff| match backoff.is_spinning() || !is_long(backoff) {
            true => poll(backoff),
            false => {
                let watch =
                    watch.get_or_insert_with(|| Watch::new(self, kind, self.describe(call)));
                watch.listen()?;
                let polled = poll(backoff);
                match (&polled, self.channel.broken.get()) {
                    (Ok(None), _) => watch.act(backoff.waited(), &awaited)?,
                    (Err(_), Some(broken)) => watch.break_victims_handle(&broken.cycle)?,
                    _ => {}
                }
                polled
            }
        };
        self.backoff().repeat(|backoff| step(backoff).transpose(), Backoff::pause)
    }
}

/// The state of one long wait.
struct Watch<'h> {
    handle: &'h Handle,
    /// It starts with this wait, and ends before a second repetition.
    chain: Vec<Wait>,
    awaited: Option<usize>,
    answer: Option<Vec<Wait>>,
    /// Whether some thread of the program cannot go on before this wait ends, and whether none can.
    /// Once true, they stay so.
    blocks_a_thread: bool,
    blocks_all: bool,
    has_told: bool,
    next_look: Duration,
}

impl<'h> Watch<'h> {
    pub fn new(handle: &'h Handle, kind: Kind, call: String) -> Self {
        let (key, rank) = (handle.key, handle.context.comm.rank());
        let chain = vec![Wait { id: unique_number(), key, kind, call, rank, sure: Sure::No }];
        let (awaited, answer, blocks_a_thread, blocks_all, has_told, next_look) =
            Default::default();
        Self { handle, chain, awaited, answer, blocks_a_thread, blocks_all, has_told, next_look }
    }

    /// Takes in what has come. The wait must be polled again before [`act`](Self::act).
    pub fn listen(&mut self) -> Result<()> {
        Context::all().iter().try_for_each(|context| context.inbox.drain().map(drop))?;
        let Handle { context, key, .. } = self.handle;
        let take = |rank| context.inbox.state().answers.remove(&(rank, *key));
        let answer = self.awaited.and_then(take);
        self.answer = answer.filter(|(wait, _)| *wait == self.chain[0].id).map(|(_, chain)| chain);
        Ok(())
    }

    /// Asks and answers. Fails if this wait is to give way. `awaited` tells who is in its way now.
    pub fn act(
        &mut self,
        waited: Duration,
        awaited: impl Fn() -> Result<Option<usize>>,
    ) -> Result<()> {
        let is_due = waited >= self.next_look;
        if is_due {
            self.next_look = waited + (waited / 2).min(Duration::from_secs(1));
            self.look_at_threads();
        }
        if !self.blocks_a_thread && !self.handle.requests().is_run_here() {
            return Ok(());
        } else if is_due || self.answer.is_some() {
            let awaited = awaited()?;
            if awaited != self.awaited {
                (self.awaited, self.answer) = (awaited, Some(Vec::new()));
            }
        }
        let Some(answer) = self.answer.take() else { return self.answer_questions(waited) };
        self.ask(fingerprint(&answer))?;
        self.chain.truncate(1);
        let own = answer.iter().position(|wait| wait.id == self.chain[0].id);
        self.chain.extend(answer.into_iter().take(own.map_or(usize::MAX, |own| own + 1)));
        self.answer_questions(waited)?;
        let Some(cycle) = self.cycle() else { return Ok(()) };
        if !cycle.iter().all(|wait| wait.sure == Sure::Yes)
            && !cycle.iter().all(|wait| wait.sure >= Sure::ForClosing && wait.is_close())
        {
            self.tell(&cycle);
            return Ok(());
        }
        let cycle = &cycle[..];
        self.break_victims_handle(cycle)?;
        match self.awaited {
            Some(rank)
                if matches!(cycle[0].kind, Kind::Lock | Kind::Departure) && gives_way(cycle, 0) =>
            {
                let call = &cycle[1 % cycle.len()].call;
                let cause = format!("rank {rank} is in {call}, which in turn waits for this rank");
                Err(Error::new(ErrorKind::Deadlock, cause).on_rank(rank))
            }
            _ => Ok(()),
        }
    }

    fn look_at_threads(&mut self) {
        let requests = self.handle.requests();
        let blocked = match requests.is_run_here() {
            true => requests.blocked(),
            false => usize::from(!threads::is_ours()),
        };
        self.blocks_a_thread = blocked > 0;
        self.blocks_all = self.blocks_all
            || self.blocks_a_thread
                && (sharedfp_rma::thread_level() < Threading::Serialized
                    || threads::of_the_program() == Some(blocked));
    }

    /// The waits from this one on, each as it answered the one before, if they lead back to it.
    fn cycle(&self) -> Option<Vec<Wait>> {
        let (last, others) = self.chain[1..].split_last()?;
        (last.id == self.chain[0].id).then(|| [last].into_iter().chain(others).cloned().collect())
    }

    /// One wait of a cycle speaks for all.
    fn tell(&mut self, cycle: &[Wait]) {
        if !self.has_told && cycle.iter().all(|wait| wait.id >= cycle[0].id) {
            self.has_told = true;
            let name = |wait: &Wait| format!("rank {} in {}", wait.rank, wait.call);
            let waits = Vec::from_iter(cycle.iter().map(name)).join(" waits for ");
            say(format_args!(
                "{waits}, which waits for rank {} in turn; they go on waiting, since another thread \
                 may yet make the missing call",
                cycle[0].rank
            ));
        }
    }

    /// If the deadlock's victim is a collective call that waits for this rank, breaks its handle.
    pub fn break_victims_handle(&self, cycle: &[Wait]) -> Result<()> {
        let Some(own) = cycle.iter().position(|wait| wait.id == self.chain[0].id) else {
            return Ok(());
        };
        let behind = (own + cycle.len() - 1) % cycle.len();
        let Wait { key, kind: Kind::Round | Kind::Close | Kind::Save, .. } = cycle[behind] else {
            return Ok(());
        };
        for context in Context::all().iter().filter(|_| gives_way(cycle, behind)) {
            let channel = context.inbox.state().queues.get(&key).map(|it| it.channel.clone());
            if let Some(channel) = channel.filter(|channel| channel.broken.get().is_none()) {
                let rank = context.comm.rank();
                let cause = format!("rank {rank} is in {} instead", cycle[own].call);
                let error = Error::new(ErrorKind::Deadlock, cause)
                    .hint("all ranks must make their collective calls in the same order");
                let broken =
                    Break { cycle: cycle.into(), ..channel.break_now(error.on_rank(rank)) };
                context
                    .announce(key, Notice::Broken(channel.broken.get_or_init(|| broken).clone()))?;
            }
        }
        Ok(())
    }

    fn ask(&self, known: u64) -> Result<()> {
        let Handle { context, key, channel, .. } = self.handle;
        let Wait { id, kind, .. } = self.chain[0];
        let round = channel.completed_rounds.load(Relaxed) + 1;
        let question = Notice::Question(Question { wait: id, known, kind, round });
        let post = |rank| context.inbox.post(&mut context.inbox.state(), rank, *key, &question);
        self.awaited.map_or(Ok(()), post)
    }

    /// Whether this wait holds up another rank's, of this `kind`, on the handle with this `channel`. It
    /// gives `None` where it has nothing to say yet. A thread that waits holds a lock only if it is the
    /// program's.
    fn holds_up(&self, channel: &Channel, kind: Kind, waited: Duration) -> Option<Sure> {
        let is_run_here = channel.requests.is_run_here();
        let locks_briefly = kind == Kind::Lock && channel.locks_briefly.load(Relaxed);
        // Nobody will release a lock of a handle that was dropped.
        if is_run_here && (kind != Kind::Lock || channel.requests.lingers() && !locks_briefly) {
            return Some(Sure::Yes);
        } else if !self.blocks_a_thread || !is_run_here && channel.requests.is_busy() {
            return None;
        } else if self.blocks_all && !locks_briefly {
            return Some(Sure::Yes);
        }
        let closes_alone = self.chain[0].is_close()
            && !self.handle.is_saving.load(Relaxed)
            && channel.users.is_only_this_thread()
            && (waited >= CLOSE_ALONE_AFTER || DEPARTED_EARLY.load(Relaxed) > 0);
        closes_alone.then_some(Sure::ForClosing).or((waited >= TELL_AFTER).then_some(Sure::No))
    }

    fn answer_questions(&self, waited: Duration) -> Result<()> {
        for context in Context::all() {
            let (state, mut due) = (&mut *context.inbox.state(), Vec::new());
            state.questions.retain(|&(rank, key), question| {
                let Some(channel) = state.queues.get(&key).map(|it| &it.channel) else {
                    return false;
                };
                let Some(sure) = self.holds_up(channel, question.kind, waited) else { return true };
                if question.round <= channel.completed_rounds.load(Relaxed) {
                    return false;
                }
                let mut chain = self.chain.clone();
                chain[0].sure = sure;
                let is_known = question.known == fingerprint(&chain);
                due.extend((!is_known).then_some((rank, key, (question.wait, chain))));
                is_known
            });
            // Still under the lock, so that another thread's close finds them posted.
            for (rank, key, answer) in due {
                context.inbox.post(state, rank, key, &Notice::Answer(answer))?;
            }
        }
        Ok(())
    }
}

impl Wait {
    fn is_close(&self) -> bool {
        matches!(self.kind, Kind::Close | Kind::Departure)
    }
}

/// Whether the wait at `index` gives way. One for a rank that is in the same round is not to blame.
fn gives_way(cycle: &[Wait], index: usize) -> bool {
    let kind = |index: usize| {
        let (wait, next) = (&cycle[index], &cycle[(index + 1) % cycle.len()]);
        (wait.kind == Kind::Lock || wait.key != next.key).then_some(wait.kind)
    };
    kind(index).is_some() && kind(index) == (0..cycle.len()).filter_map(kind).min()
}
