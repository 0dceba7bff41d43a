//! Messages for all handles of a context, under one tag.
//!
//! Whichever thread waits receives them, and sorts them by the *key* of their handle. So handles
//! need no tags, messages between two ranks keep their order, and a rank that waits on one handle
//! hears of the others.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard};

use sharedfp_rma::sync::lock;
use sharedfp_rma::{Backoff, Comm, Posted, Tag};

use super::channel::{Answer, Channel, Notice, Question};
use crate::{Result, wire};

/// The first tag of the private communicator. The servers have the others.
const INBOX: Tag = 0;

/// A message is its payload, then its handle's key, then its *stream*: one of these, or that of a
/// window's wake-ups.
const NOTICES: u64 = 0;
pub const ROUNDS: u64 = 1;
pub const BETWEEN_ROUNDS: u64 = 2;

#[derive(Debug, Default)]
pub struct Queue {
    pub channel: Arc<Channel>,
    /// With the progress at which each last said that it is stuck.
    pub leaving: BTreeMap<usize, u64>,
    pub departed: BTreeSet<usize>,
    /// Sender, stream and payload.
    messages: VecDeque<(usize, u64, Vec<u64>)>,
}

#[derive(Debug)]
pub struct Inbox {
    comm: Arc<Comm>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
pub struct State {
    pub queues: BTreeMap<u64, Queue>,
    /// The latest of each rank, and of each key of a handle that is waited on.
    pub questions: BTreeMap<(usize, u64), Question>,
    pub answers: BTreeMap<(usize, u64), Answer>,
    /// Whether a handle has ever been broken, so that messages may come late.
    pub has_broken: bool,
    posted: Vec<Posted>,
    /// Kept, so that a message allocates nothing.
    spare: Vec<Vec<u64>>,
}

impl Inbox {
    pub fn new(comm: Arc<Comm>) -> Self {
        Self { comm, state: Mutex::default() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// For a message that the receiver waits for, or is about to.
    pub fn send(&self, to: usize, [key, stream]: [u64; 2], payload: &[u64]) -> Result<()> {
        let mut message = self.state().spare.pop().unwrap_or_default();
        message.clear();
        message.extend(payload.iter().chain(&[key, stream]));
        self.comm.send(to, INBOX, &message)?;
        self.state().spare.push(message);
        Ok(())
    }

    /// Waits for nobody.
    pub fn post(&self, state: &mut State, to: usize, key: u64, notice: &Notice) -> Result<()> {
        let mut message = wire::encode(notice);
        message.extend([key, NOTICES]);
        state.posted.push(self.comm.post(to, INBOX, message)?);
        Ok(())
    }

    /// Moves a message into `payload`, if one has come from that rank, or with `None` from any.
    pub fn take(
        &self,
        from: Option<usize>,
        [key, stream]: [u64; 2],
        read: impl FnOnce(&[u64]),
    ) -> Result<bool> {
        let state = &mut *self.state();
        let find = |state: &mut State| {
            let messages = &mut state.queues.get_mut(&key)?.messages;
            let fits = |it: &(_, _, _)| it.1 == stream && from.is_none_or(|from| from == it.0);
            messages.remove(messages.iter().position(fits)?)
        };
        loop {
            if let Some((.., payload)) = find(state) {
                read(&payload);
                state.spare.push(payload);
                return Ok(true);
            } else if !self.receive(state)? {
                return Ok(false);
            }
        }
    }

    /// Sorts all that has come, and tells whether all that was posted has arrived.
    pub fn drain(&self) -> Result<bool> {
        let state = &mut *self.state();
        while self.receive(state)? {}
        state.posted.retain_mut(|posted| matches!(posted.has_arrived(), Ok(false)));
        Ok(state.posted.is_empty())
    }

    /// Waits until all that was posted has arrived. A failure shows in the next call.
    pub fn settle(&self) {
        let has_settled = |_: &Backoff| self.drain().map_or(Some(()), |it| it.then_some(()));
        Backoff::new().repeat(has_settled, Backoff::pause);
    }

    /// The awaited rank may itself wait for a message that the program began to send from here. A
    /// wait inside MPI would move that along, so ours must too. A failure shows in the next call.
    pub fn make_progress(&self) {
        let _ = self.drain();
    }

    /// After a break, messages may come late. Under a reused communicator id they would reach the
    /// program, so the communicator is never freed.
    pub fn note_break(&self, state: &mut State) {
        state.has_broken = true;
        mem::forget(Arc::clone(&self.comm));
    }

    fn receive(&self, state: &mut State) -> Result<bool> {
        let Some(envelope) = self.comm.probe(None, INBOX)? else { return Ok(false) };
        let (from, mut message) = (envelope.source, state.spare.pop().unwrap_or_default());
        message.resize(envelope.len / size_of::<u64>(), 0);
        self.comm.receive(from, INBOX, &mut message)?;
        let &[key, stream] = message.last_chunk().ok_or_else(wire::garbled)?;
        message.truncate(message.len() - 2);
        if stream != NOTICES {
            state.queues.entry(key).or_default().messages.push_back((from, stream, message));
            return Ok(true);
        }
        match wire::decode(&message)? {
            Notice::Question(question) => _ = state.questions.insert((from, key), question),
            Notice::Answer(answer) => _ = state.answers.insert((from, key), answer),
            Notice::Dropped(dropped) => {
                let queue = state.queues.entry(key).or_default();
                queue.departed.insert(from);
                queue.channel.dropped.get_or_init(|| dropped);
            }
            ref notice @ (Notice::Broken(ref broken)
            | Notice::Leaving(ref broken, _)
            | Notice::Departed(ref broken)) => {
                let queue = state.queues.entry(key).or_default();
                if let Notice::Leaving(_, progress) = *notice {
                    queue.leaving.insert(from, progress);
                }
                queue.departed.extend(matches!(notice, Notice::Departed(_)).then_some(from));
                queue.channel.broken.get_or_init(|| broken.clone());
                self.note_break(state);
            }
        }
        Ok(true)
    }
}
