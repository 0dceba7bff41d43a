//! The collective calls of the ranks that opened something together.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};
use mpi::traits::Communicator;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sharedfp_rma::sync::{Memory, lock};
use sharedfp_rma::{Backoff, Comm};

use super::arena::Address;
use super::closing::{background, departure, registry};
use super::handle::{Round, check_not_failing};
use super::inbox::ROUNDS;
use super::server::SetAside;
use super::{Block, Call, Context, Contribution, Handle, Place, Topology};
use crate::protocol::agreement::{Merge, Outcome, Rounds, WORDS_PER_MAILBOX};
use crate::protocol::words::{load_bytes, store_bytes};
use crate::{Error, Result, wire};

/// One rank's side of a handle's collective calls. Every method that takes a [`Call`] is
/// collective, and fails on all ranks or on none. Dropping it [closes](Self::close) the handle.
#[derive(Debug)]
pub struct Team {
    pub handle: Arc<Handle>,
    rounds: Rounds,
    /// Its place among this process's open handles, until it is closed.
    pub(super) serial: Option<u64>,
    /// The last stream that was given to a window.
    streams: u64,
}

/// What is cached on a communicator: the team whose rounds begin each opening.
#[derive(Default)]
struct Opener(Mutex<Option<Team>>);

impl Team {
    /// Begins `call` on `comm`, with options that must be the same on all ranks. Other ranks' errors
    /// call the handle `name`.
    pub fn open<C: Communicator + ?Sized>(
        comm: &C,
        call: Call,
        name: String,
        options: Result<u64>,
    ) -> Result<Self> {
        let cached = sharedfp_rma::attribute::<Opener>(comm)?;
        let mut cached = lock(&cached.0);
        let mut opener = cached.take().map_or_else(|| Self::opener(comm, call), Ok)?;
        let context = Arc::clone(&opener.handle.context);
        let amount = (background::count() + departure::count()) as u64;
        // It could empty a file that it then may not write.
        let options = check_not_failing().and(options);
        let options = options.map(|options| Contribution { argument: [options, 0], amount });
        // After a break, every rank fails here once, and then makes a new context.
        let agreed = opener.try_round((call, true), options, |_, _| (), |_, _| Ok(0))?;
        let opener = cached.insert(opener);
        let key =
            opener.handle.key.wrapping_add(opener.handle.channel.completed_rounds.load(Relaxed));
        if agreed?.total > 0 {
            background::catch_up(opener, call)?;
            departure::catch_up(opener, call)?;
        }
        let mailboxes = opener.share_memory(call, mailbox_words(&context.topology))?;
        let mut team = Self::of(Arc::new(Handle::new(context, key, name)));
        team.handle.mailboxes.get_or_init(|| mailboxes);
        team.serial = Some(registry::register(&team.handle));
        Ok(team)
    }

    fn opener<C: Communicator + ?Sized>(comm: &C, call: Call) -> Result<Self> {
        let comm = Backoff::report_waits_of(call.name(), || Comm::duplicate(comm))?;
        let place = Place::here();
        let context = Context::new(comm, place.clone().unwrap_or(Place::zeroed()))?;
        let (key, words) = (context.topology.token, mailbox_words(&context.topology));
        let mut opener = Self::of(Arc::new(Handle::new(context, key, String::new())));
        opener.agree(call, place)?;
        let mailboxes = opener.share_memory(call, words)?;
        opener.handle.mailboxes.get_or_init(|| mailboxes);
        Ok(opener)
    }

    pub(super) fn of(handle: Arc<Handle>) -> Self {
        let rounds = Rounds::new(Arc::clone(&handle.context.tree));
        Self { handle, rounds, serial: None, streams: ROUNDS }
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

    #[inline]
    pub fn rank(&self) -> usize {
        self.comm().rank()
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.comm().size()
    }

    /// How many nodes the ranks are on.
    pub fn nodes(&self) -> usize {
        self.topology().nodes().len()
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

    /// The same, where `decide` also gets the words that the ranks `pack`, in no set order.
    pub fn round_with_data(
        &mut self,
        call: Call,
        contribution: Result<Contribution>,
        pack: impl FnOnce(&mut Vec<u64>),
        decide: impl FnOnce(u64, &[u64]) -> Result<u64>,
    ) -> Result<Outcome> {
        pack(&mut self.rounds.data);
        let decide = |total, data: &mut Vec<u64>| (decide(total, data), data.clear()).0;
        let outcome = self.try_round((call, true), contribution, Vec::extend_from_slice, decide);
        self.rounds.data.clear();
        outcome?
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

    /// Makes one rank's failure a failure of all.
    pub fn agree<T>(&mut self, call: Call, local: Result<T>) -> Result<T> {
        let contribution = local.as_ref().map(|_| Contribution::default()).map_err(Error::clone);
        self.round(call, contribution, |_| Ok(0))?;
        local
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
        let item = |words: &[u64]| (words[0] as usize, bytemuck::cast_slice(&words[1..])[0]);
        let mut all: Vec<_> = all.chunks(1 + size_of::<T>() / size_of::<u64>()).map(item).collect();
        all.sort_unstable_by_key(|&(index, _)| index);
        Ok(all)
    }

    /// Every rank's value, in rank order.
    pub fn all_gather<T: Pod>(&mut self, call: Call, value: T) -> Result<Vec<T>> {
        Ok(self.gather(call, [(self.rank(), value)])?.into_iter().map(|it| it.1).collect())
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

    /// Gives each node `words` zeroed words of its own.
    pub fn share_memory(&mut self, call: Call, words: usize) -> Result<Block> {
        self.share(call, words, false)
    }

    /// The same, for words that the node's server uses too. They last until all ranks have closed.
    pub(super) fn share_memory_with_server(&mut self, call: Call, words: usize) -> Result<Block> {
        let block =
            self.share(call, words, SetAside::all().iter().any(|it| it.is_on_this_node()))?;
        lock(&self.handle.served_blocks).push(block.clone());
        Ok(block)
    }

    fn share(&mut self, call: Call, words: usize, has_guest: bool) -> Result<Block> {
        let handle = Arc::clone(&self.handle);
        let Context { arena, topology, .. } = &*handle.context;
        let leader = topology.neighbours()[0];
        let made = (self.rank() == leader).then(|| arena.allocate(words, has_guest)).transpose();
        let address = made.iter().flatten().next().map(Block::address);
        let mut shared = Address::zeroed();
        let made = if let Some(mailboxes) = handle.mailboxes.get() {
            // The leader has no use for its own mailbox.
            address.inspect(|it| store_bytes(mailboxes.words(), bytemuck::bytes_of(it)));
            let made = self.agree(call, made)?;
            load_bytes(mailboxes.words(), bytemuck::bytes_of_mut(&mut shared));
            made
        } else {
            let made = self.agree(call, made)?;
            let all = self.gather(call, address.map(|address| (leader, address)))?;
            shared = all.iter().find(|it| it.0 == leader).ok_or_else(wire::garbled)?.1;
            made
        };
        let block = made.map_or_else(|| arena.attach(shared, words), Ok);
        if topology.most_ranks_on_a_node() == 1 { block } else { self.agree(call, block) }
    }

    /// Makes another private communicator of these ranks.
    pub fn duplicate(&mut self, call: Call) -> Result<Comm> {
        let own = self.handle.context.lease_tag();
        let tag = self.round(call, Ok(Contribution::default()), |_| Ok(own.tag().into()))?.value;
        let copy = self.comm().try_clone_tagged(tag as u16);
        self.agree(call, copy.map_err(Error::from))
    }
}

fn mailbox_words(topology: &Topology) -> usize {
    topology.neighbours().len() * WORDS_PER_MAILBOX
}
