//! The collective calls of the ranks that opened something together.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sharedfp_rma::sync::Memory;
use sharedfp_rma::{Backoff, Comm};

use super::arena::Address;
use super::inbox::BETWEEN_ROUNDS;
use super::round::{PastRound, Round, WORDS_PER_TRAY};
use super::{Block, Call, Context, Contribution, Handle, Topology};
use crate::protocol::agreement::{Merge, Outcome, Rounds};
use crate::protocol::words::{LINE, load_bytes, store_bytes};
use crate::tunables::Tunables;
use crate::{Error, Result, wire};

/// One rank's side of a handle's collective calls. Every method that takes a [`Call`] is
/// collective, and fails on all ranks or on none.
#[derive(Debug)]
pub struct Team {
    pub handle: Arc<Handle>,
    rounds: Rounds,
    /// Its place among this process's open handles, until it is closed.
    pub(super) serial: Option<u64>,
    /// Whether some rank has variables or a set-aside rank.
    pub(super) has_settings: bool,
    /// The last stream that was given to a window.
    streams: u64,
}

impl Team {
    pub(super) fn of(handle: Arc<Handle>) -> Self {
        let rounds = Rounds::new(Arc::clone(&handle.context.tree));
        Self { handle, rounds, serial: None, has_settings: false, streams: BETWEEN_ROUNDS }
    }

    /// A team for another thread's calls on this handle, which take turns with this one's. It closes
    /// nothing.
    pub fn twin(&self) -> Self {
        Self::of(Arc::clone(&self.handle))
    }

    /// Shared by all handles, so it is for point-to-point calls with a leased tag only.
    pub fn comm(&self) -> &Arc<Comm> {
        &self.handle.context.comm
    }

    pub fn topology(&self) -> &Topology {
        &self.handle.context.topology
    }

    /// They are the same on all ranks.
    pub fn tunables(&self) -> &Tunables {
        self.handle.tunables.get().unwrap_or(&Tunables::DEFAULT)
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.comm().rank()
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.comm().size()
    }

    /// It is the same on all ranks.
    pub fn completed_rounds(&self) -> u64 {
        self.handle.channel.completed_rounds.load(Relaxed)
    }

    pub fn last_round(&self) -> PastRound {
        PastRound { handle: Arc::downgrade(&self.handle), number: self.completed_rounds() }
    }

    /// How many nodes the ranks are on.
    pub fn nodes(&self) -> usize {
        self.topology().nodes().len()
    }

    /// Whether it has as many ranks as `MPI_COMM_WORLD`.
    pub fn is_whole_job(&self) -> bool {
        self.handle.context.is_whole_job()
    }

    /// A number for a window and its wake-ups, or for another object at the servers. All ranks take
    /// theirs in the same order.
    pub fn next_stream(&mut self) -> u64 {
        self.streams += 1;
        self.streams
    }

    /// Runs a call that is not collective, and names it in its error.
    ///
    /// The thread is checked even on paths that make no MPI call, so that a program that works on
    /// one node also works on two.
    #[inline(always)]
    pub fn independent<T>(
        &self,
        call: &'static str,
        path: Option<&std::path::Path>,
        body: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.handle.channel.users.add_this_thread();
        let is_open = || self.handle.check_open(call);
        let ready = sharedfp_rma::check_thread().map_err(Error::from).and_then(|()| is_open());
        // What a call buffers after the last flush is lost, so that call must not succeed.
        let result = ready.and_then(|()| body()).and_then(|value| is_open().map(|()| value));
        result.map_err(|error| error.on_rank(self.rank()).during(call, path))
    }

    /// Runs one round. Once all ranks have entered and agree, rank 0 calls `decide` with the total
    /// of their amounts.
    #[inline]
    pub fn round(
        &mut self,
        call: Call,
        contribution: Result<Contribution>,
        decide: impl FnOnce(u64) -> Result<u64>,
    ) -> Result<Outcome> {
        self.try_round((call, true), contribution, |_, _| (), |total, _| decide(total))?
    }

    /// The same, where `decide` also gets what `merge` makes of the words that the ranks `pack`, in no set
    /// order. All ranks get the words that it leaves in their place.
    pub fn round_with_data(
        &mut self,
        call: Call,
        contribution: Result<Contribution>,
        (pack, merge): (impl FnOnce(&mut Vec<u64>), Merge),
        decide: impl FnOnce(u64, &mut Vec<u64>) -> Result<u64>,
    ) -> Result<(Outcome, Vec<u64>)> {
        pack(&mut self.rounds.data);
        let outcome = self.try_round((call, true), contribution, merge, decide);
        let left = self.rounds.data.drain(..).collect();
        Ok((outcome??, left))
    }

    /// The outer error is that of MPI or of a broken handle. The flag is [`Round::is_watched`].
    #[inline]
    pub(super) fn try_round(
        &mut self,
        (call, is_watched): (Call, bool),
        contribution: Result<Contribution>,
        merge: Merge,
        decide: impl FnOnce(u64, &mut Vec<u64>) -> Result<u64>,
    ) -> Result<Result<Outcome>> {
        sharedfp_rma::check_thread()?;
        self.handle.channel.users.add_this_thread();
        let completed = &self.handle.channel.completed_rounds;
        let number = completed.load(Relaxed) + 1;
        self.handle.check_round(number)?;
        let round = Round { handle: &self.handle, number, call, is_watched };
        let run = || self.rounds.run(&round, call, contribution, merge, decide);
        Backoff::report_waits_of(call.name(), run).inspect(|_| completed.store(number, Relaxed))
    }

    /// Sends words to a rank that [receives](Self::receive) them before the next round.
    pub fn send(&self, to: usize, words: &[u64]) -> Result<()> {
        self.handle.send(to, BETWEEN_ROUNDS, words)
    }

    /// Waits for those of any rank.
    pub fn receive(&self, words: &mut Vec<u64>) -> Result<()> {
        let round = self.last_round();
        let poll = |_: &Backoff| match self.handle.take(BETWEEN_ROUNDS, |it| it.clone_into(words)) {
            Ok(false) => round.check().err().map(Err),
            taken => Some(taken.map(drop)),
        };
        self.handle.backoff().repeat(poll, Backoff::pause)
    }

    /// Makes one rank's failure a failure of all.
    pub fn agree<T>(&mut self, call: Call, local: Result<T>) -> Result<T> {
        let contribution = local.as_ref().map(|_| Contribution::default()).map_err(Error::clone);
        self.round(call, contribution, |_| Ok(0))?;
        local
    }

    /// Once all ranks are `ready`, gives them what rank 0 decides.
    pub fn decide(
        &mut self,
        call: Call,
        ready: Result<()>,
        decide: impl FnOnce() -> Result<u64>,
    ) -> Result<u64> {
        Ok(self.round(call, ready.map(|()| Contribution::default()), |_| decide())?.value)
    }

    /// The same for any value. An error in making it is rank 0's.
    pub fn announce<T: Serialize + DeserializeOwned>(
        &mut self,
        call: Call,
        ready: Result<()>,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let decide = |_, data: &mut Vec<u64>| {
            make().map(|it| *data = wire::encode(&it)).map(|()| 0).map_err(|it| it.on_rank(0))
        };
        let made = self.try_round(
            (call, true),
            ready.map(|()| Contribution::default()),
            |_, _| (),
            decide,
        );
        let data = std::mem::take(&mut self.rounds.data);
        made?.and_then(|_| wire::decode(&data))
    }

    /// How many ranks say yes.
    pub fn count(&mut self, call: Call, yes: bool) -> Result<usize> {
        Ok(self.round(call, Ok(Contribution::amount(yes.into())), |_| Ok(0))?.total as usize)
    }

    /// For each index, the largest of all ranks' values.
    pub fn max(&mut self, call: Call, values: &[u64]) -> Result<Vec<u64>> {
        self.reduce(call, values, |all, theirs| {
            all.iter_mut().zip(theirs).for_each(|(all, &theirs)| *all = theirs.max(*all));
        })
    }

    /// For each index, the sum of all ranks' values, which saturates.
    pub fn sum(&mut self, call: Call, values: &[u64]) -> Result<Vec<u64>> {
        self.reduce(call, values, |all, theirs| {
            all.iter_mut().zip(theirs).for_each(|(all, &theirs)| *all = all.saturating_add(theirs));
        })
    }

    /// Each of the ascending `keys` that any rank has, with how many have it, in the same order.
    pub fn tally(&mut self, call: Call, keys: impl Iterator<Item = u64>) -> Result<Vec<[u64; 2]>> {
        let add: Merge = |all, theirs| {
            let mut counts = BTreeMap::new();
            for &[key, count] in all.as_chunks().0.iter().chain(theirs.as_chunks().0) {
                *counts.entry(key).or_default() += count;
            }
            *all = counts.into_iter().flat_map(<[u64; 2]>::from).collect();
        };
        let own = Vec::from_iter(keys.flat_map(|key| [key, 1]));
        Ok(self.reduce(call, &own, add)?.as_chunks().0.to_vec())
    }

    /// The items of all ranks, by their indices. A `T` is whole words.
    pub fn gather<T: Pod>(
        &mut self,
        call: Call,
        items: impl IntoIterator<Item = (usize, T)>,
    ) -> Result<Vec<(usize, T)>> {
        let mut words = Vec::new();
        for (index, item) in items {
            words.push(index as u64);
            words.extend_from_slice(bytemuck::cast_slice(&[item]));
        }
        let all = self.reduce(call, &words, Vec::extend_from_slice)?;
        let item = |words: &[u64]| {
            (words[0] as usize, bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words[1..])))
        };
        let mut all: Vec<_> = all.chunks(1 + size_of::<T>() / size_of::<u64>()).map(item).collect();
        all.sort_unstable_by_key(|&(index, _)| index);
        Ok(all)
    }

    /// The value of one rank that has any, which is rank 0 if that has.
    pub fn broadcast<T>(&mut self, call: Call, value: Option<T>) -> Result<Option<T>>
    where
        T: Serialize + DeserializeOwned,
    {
        let own = value.as_ref().map(wire::encode).unwrap_or_default();
        let keep_first: Merge = |all, theirs| all.extend(if all.is_empty() { theirs } else { &[] });
        let first = self.reduce(call, &own, keep_first)?;
        (!first.is_empty()).then(|| wire::decode(&first)).transpose()
    }

    fn reduce(&mut self, call: Call, own: &[u64], merge: Merge) -> Result<Vec<u64>> {
        self.rounds.data = own.to_vec();
        let reduced =
            self.try_round((call, true), Ok(Contribution::default()), merge, |_, _| Ok(0));
        let all = std::mem::take(&mut self.rounds.data);
        reduced?.map(|_| all)
    }

    /// Has the rounds' data go through shared memory within a node, as far as it is short.
    pub fn add_trays(&mut self, call: Call) -> Result<()> {
        if self.topology().most_ranks_on_a_node() > 1 {
            let trays =
                self.share_memory(call, self.topology().neighbours().len() * WORDS_PER_TRAY)?;
            self.handle.trays.get_or_init(|| trays);
        }
        Ok(())
    }

    /// Gives each node `words` zeroed words of its own.
    pub fn share_memory(&mut self, call: Call, words: usize) -> Result<Block> {
        self.share(call, words, false)
    }

    pub(super) fn share(&mut self, call: Call, words: usize, has_guest: bool) -> Result<Block> {
        let handle = Arc::clone(&self.handle);
        let Context { arena, topology, .. } = &*handle.context;
        let leader = topology.neighbours()[0];
        let made = (self.rank() == leader).then(|| arena.allocate(words, has_guest)).transpose();
        let address = made.iter().flatten().next().map(Block::address);
        // Attaching a segment can fail, so a new one takes another round.
        let is_new = topology.neighbours().len() > 1
            && address.is_some_and(|it| !arena.is_attached_by_all(it));
        let own = made.as_ref().map(|_| Contribution::amount(is_new.into())).map_err(Error::clone);
        // The leader has no use for its own mailbox. It comes back to a half only after a further round.
        let half = (self.completed_rounds() % 2) as usize * LINE;
        let slot = handle.mailboxes.get().map(|mailboxes| &mailboxes.words()[half..]);
        slot.zip(address).inspect(|(slot, it)| store_bytes(slot, bytemuck::bytes_of(it)));
        let (any_is_new, mut shared) =
            (self.round(call, own, |_| Ok(0))?.total > 0, Address::zeroed());
        match slot {
            Some(slot) => load_bytes(slot, bytemuck::bytes_of_mut(&mut shared)),
            None => {
                let all = self.gather(call, address.map(|address| (leader, address)))?;
                shared = all.iter().find(|it| it.0 == leader).ok_or_else(wire::garbled)?.1;
            }
        }
        let block = made?.map_or_else(|| arena.attach(shared, words), Ok);
        if any_is_new {
            self.agree(call, block).inspect(|_| arena.note_attached_by_all(shared))
        } else {
            block
        }
    }

    /// Makes another private communicator of these ranks.
    pub fn duplicate(&mut self, call: Call) -> Result<Comm> {
        let own = self.handle.context.lease_tag();
        let tag = self.round(call, Ok(Contribution::default()), |_| Ok(own.tag().into()))?.value;
        let copy = self.comm().try_clone_tagged(tag as u16);
        self.agree(call, copy.map_err(Error::from))
    }
}
