//! Collective calls that fail on all ranks or on none.
//!
//! Every collective call is made of *rounds*. Contributions climb a [`Tree`]. Each parent compares
//! its children's call and argument with its own, adds up their amounts and merges their data.
//! Rank 0 thus learns that all have entered, and decides: it reserves the total, say. The outcome
//! descends the same tree, and tells each rank the sum of the amounts before its own. So a round is
//! a barrier, a check, a scan, a reduction and a broadcast in one pass.
//!
//! | Message | Words |
//! |---|---|
//! | Up | Call and state; the argument's two; an amount for each run; data |
//! | Down | State; the decision; the total; the amount before each run; data |
//!
//! After a failure, the error takes the place of the data.

mod mailbox;
#[cfg(test)]
mod tests;
mod tree;

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use sharedfp_rma::sync::{Memory, Word};

pub use self::mailbox::WORDS_PER_MAILBOX;
use self::mailbox::{Mail, Mailbox};
use self::tree::Edge;
pub use self::tree::Tree;
use crate::{Error, Result, wire};

/// What carries one round's messages.
pub trait Network {
    /// What the ranks of a node share.
    type Memory: Memory;

    /// The number of this round, from 1.
    fn round(&self) -> u64;

    /// A mailbox for each rank of this node. Without them, all is sent.
    fn mailboxes(&self) -> Option<&Self::Memory>;

    /// The room for the longer messages of a mailbox. Those that do not fit are sent.
    fn tray(&self, _mailbox: usize) -> &[<Self::Memory as Memory>::Word] {
        &[]
    }

    /// Waits until `has_come` says that the mail from rank `from` is there.
    fn await_mail(&self, from: usize, has_come: impl FnMut() -> bool) -> Result<()>;

    /// Messages between two ranks keep their order.
    fn send(&self, to: usize, message: &[u64]) -> Result<()>;

    /// Waits for the next message from a rank.
    fn receive(&self, from: usize, message: &mut Vec<u64>) -> Result<()>;
}

/// The call that a round is part of. Ranks compare its code.
pub trait Purpose: Copy {
    /// The same on all ranks.
    fn code(self) -> u32;

    /// As an error has it.
    fn name_of(code: u32) -> &'static str;
}

/// What a rank brings to a round.
#[derive(Debug, Clone, Copy, Default)]
pub struct Contribution {
    /// Must be the same on all ranks.
    pub argument: [u64; 2],
    /// Is scanned.
    pub amount: u64,
}

impl Contribution {
    /// With no amount.
    pub fn argument(argument: [u64; 2]) -> Self {
        Self { argument, amount: 0 }
    }

    /// With no argument.
    pub fn amount(amount: u64) -> Self {
        Self { argument: [0; 2], amount }
    }
}

/// What a rank takes from a round. Sums saturate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Outcome {
    /// What rank 0 decided.
    pub value: u64,
    /// The sum of the lower ranks' amounts.
    pub before: u64,
    /// The sum of all.
    pub total: u64,
}

/// Folds a child's data into its parent's.
pub type Merge = fn(&mut Vec<u64>, &[u64]);

const HEADER: usize = 3;

/// The states of a message, the gravest last.
const AGREED: u64 = 0;
const FAILED: u64 = 1;
const IN_DIFFERENT_CALLS: u64 = 2;

/// The gravest error in a subtree with its state, and among equals the lowest rank's.
#[derive(Default)]
struct Failure(Option<(u64, Error)>);

impl Failure {
    #[cold]
    fn add(&mut self, state: u64, error: Error) {
        let gravity = |state, error: &Error| (state, Reverse(error.rank()));
        self.0 = Some(match self.0.take() {
            None => (state, error),
            Some(old) if gravity(old.0, &old.1) >= gravity(state, &error) => {
                (old.0, old.1.and(&error))
            }
            Some(old) if old.0 == state => (state, error.and(&old.1)),
            Some(_) => (state, error),
        });
    }

    #[inline]
    fn state(&self) -> u64 {
        self.0.as_ref().map_or(AGREED, |failure| failure.0)
    }
}

/// One rank's side of the rounds. It keeps its buffers, so that a round allocates nothing.
#[derive(Debug)]
pub struct Rounds {
    tree: Arc<Tree>,
    /// For each slot, and for each run: the amount on the way up, and the sum before on the way down.
    slots: Vec<u64>,
    runs: Vec<u64>,
    message: Vec<u64>,
    /// This rank's before a round, and all ranks' after it.
    pub data: Vec<u64>,
}

impl Rounds {
    /// For the rank whose place `tree` is.
    pub fn new(tree: Arc<Tree>) -> Self {
        let (slots, runs) = (vec![0; tree.slots.len()], vec![0; tree.runs]);
        let message = Vec::with_capacity(HEADER + tree.slots.len());
        Self { tree, slots, runs, message, data: Vec::new() }
    }

    /// Runs one round. Once all ranks have entered and agree, rank 0 calls `decide` with the total
    /// of their amounts, and their data, which it may change before that descends. The inner result is
    /// the same on all ranks; the outer one is the network's.
    #[inline]
    pub fn run<P: Purpose>(
        &mut self,
        network: &impl Network,
        call: P,
        contribution: Result<Contribution>,
        merge: Merge,
        decide: impl FnOnce(u64, &mut Vec<u64>) -> Result<u64>,
    ) -> Result<Result<Outcome>> {
        let mut failure = Failure::default();
        let own = contribution.unwrap_or_else(|error| {
            failure.add(FAILED, error.on_rank(self.tree.rank));
            Contribution::default()
        });
        self.collect(network, call, own, merge, &mut failure)?;

        let (up, down) = (2 * network.round(), 2 * network.round() + 1);
        let [value, total] = if let Some(parent) = self.tree.parent {
            let header =
                [u64::from(call.code()) | failure.state() << 32, own.argument[0], own.argument[1]];
            send(
                network,
                (parent, up),
                (header, &self.runs, &self.data),
                &failure,
                &mut self.message,
            )?;
            let ([state, value, total], data) =
                receive(network, (parent, down), &mut self.runs, &mut self.message)?;
            failure.0 = (state != AGREED).then(|| (state, error_in(data)));
            self.data.clear();
            if state == AGREED && !data.is_empty() {
                self.data.extend_from_slice(data);
            }
            [value, total]
        } else {
            let total = std::mem::take(&mut self.runs[0]);
            let value = if failure.0.is_some() { Ok(0) } else { decide(total, &mut self.data) };
            [value.map_err(|error| failure.add(FAILED, error)).unwrap_or(0), total]
        };

        for &(slot, run) in &self.tree.slots {
            let before = self.runs[run];
            self.runs[run] =
                before.saturating_add(std::mem::replace(&mut self.slots[slot], before));
        }
        for (child, slots) in &self.tree.children {
            let (header, before) = ([failure.state(), value, total], &self.slots[slots.clone()]);
            send(
                network,
                (*child, down),
                (header, before, &self.data),
                &failure,
                &mut self.message,
            )?;
        }
        let outcome = Outcome { value, before: self.slots[0], total };
        Ok(failure.0.map_or(Ok(outcome), |(_, error)| Err(error)))
    }

    /// Waits for the children, and reduces this subtree's contributions.
    #[inline(always)]
    fn collect<P: Purpose>(
        &mut self,
        network: &impl Network,
        call: P,
        own: Contribution,
        merge: Merge,
        failure: &mut Failure,
    ) -> Result<()> {
        let rank = self.tree.rank;
        for (child, slots) in &self.tree.children {
            let (from, amounts) = ((*child, 2 * network.round()), &mut self.slots[slots.clone()]);
            let ([first, argument @ ..], data) =
                receive(network, from, amounts, &mut self.message)?;
            let (state, their_call, child) = (first >> 32, first as u32, child.rank);
            if their_call != call.code() {
                let [theirs, call] = [their_call, call.code()].map(P::name_of);
                let cause = format!("rank {child} is in {theirs} while rank {rank} is in {call}");
                let error = Error::mismatch(cause).hint("all must make the same collective calls");
                failure.add(IN_DIFFERENT_CALLS, error);
            } else if state == AGREED && argument != own.argument && failure.0.is_none() {
                let error = Error::mismatch(format!("its arguments differ from rank {rank}'s"));
                failure.add(FAILED, error.hint("all ranks must pass the same").on_rank(child));
            }
            if state != AGREED {
                failure.add(state, error_in(data));
            } else if !data.is_empty() && failure.0.is_none() {
                merge(&mut self.data, data);
            }
        }
        self.slots[0] = own.amount;
        let (mut current, mut sum) = (0, 0u64);
        for &(slot, run) in &self.tree.slots {
            sum = if run == current { sum } else { 0 }.saturating_add(self.slots[slot]);
            (current, self.runs[run]) = (run, sum);
        }
        Ok(())
    }
}

#[cold]
fn error_in(data: &[u64]) -> Error {
    wire::decode(data).map_or_else(|garbled| garbled, Error::from_parts)
}

/// Sends a header, runs, and data or else the failure, along an edge. `serial` is for its mailbox.
#[inline(always)]
fn send(
    network: &impl Network,
    (to, serial): (Edge, u64),
    ([a, b, c], runs, data): ([u64; HEADER], &[u64], &[u64]),
    failure: &Failure,
    message: &mut Vec<u64>,
) -> Result<()> {
    let mailbox = network
        .mailboxes()
        .zip(to.mailbox)
        .map(|(memory, index)| (Mailbox::new(memory, index, serial), index));
    if let Some((mailbox, _)) =
        mailbox.as_ref().filter(|_| runs.len() == 1 && data.is_empty() && failure.0.is_none())
    {
        mailbox.post(Mail::Short([a, b, c, runs[0]]));
        return Ok(());
    }
    let error = failure.0.as_ref().map(|(_, error)| wire::encode(&error.parts()));
    message.clear();
    [&[a, b, c], runs, error.as_deref().unwrap_or(data)]
        .into_iter()
        .for_each(|it| message.extend_from_slice(it));
    if let Some((mailbox, index)) = mailbox {
        let Some(tray) = network.tray(index).get(..message.len()) else {
            mailbox.post(Mail::Sent);
            return network.send(to.rank, message);
        };
        tray.iter().zip(&*message).for_each(|(word, &value)| word.store(value, Relaxed));
        mailbox.post(Mail::InTray(message.len()));
        return Ok(());
    }
    network.send(to.rank, message)
}

/// Fills `runs`, and returns the header and the data.
#[inline(always)]
fn receive<'m>(
    network: &impl Network,
    (from, serial): (Edge, u64),
    runs: &mut [u64],
    message: &'m mut Vec<u64>,
) -> Result<([u64; HEADER], &'m [u64])> {
    let mut mail = Mail::Sent;
    if let Some((memory, index)) = network.mailboxes().zip(from.mailbox) {
        let mailbox = Mailbox::new(memory, index, serial);
        network.await_mail(from.rank, || mailbox.take().map(|taken| mail = taken).is_some())?;
    }
    match mail {
        Mail::Short([a, b, c, run]) => {
            runs[0] = run;
            return Ok(([a, b, c], &[]));
        }
        Mail::InTray(len) => {
            let tray = network.tray(from.mailbox.unwrap_or(0));
            message.clear();
            message.extend(tray[..len].iter().map(|word| word.load(Relaxed)));
        }
        Mail::Sent => network.receive(from.rank, message)?,
    }
    let (&header, rest) = message.split_first_chunk().ok_or_else(wire::garbled)?;
    let (amounts, data) = rest.split_at_checked(runs.len()).ok_or_else(wire::garbled)?;
    runs.copy_from_slice(amounts);
    Ok((header, data))
}
