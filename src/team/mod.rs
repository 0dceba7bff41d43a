//! Collective calls that fail on all ranks or on none.
//!
//! Every collective call is made of *rounds*. Ballots climb a [`Tree`]; each parent compares its
//! children's call and argument with its own and adds up their amounts. Rank 0 thus learns that
//! all have entered, and decides: it reserves the total, say. The verdict descends the same tree,
//! and tells each rank the sum of the amounts before its own. A round is a barrier, a check, a scan
//! and a broadcast in one pass, and an error rides along in place of the result.

mod call;
mod closing;
mod links;
pub mod mailbox;
mod pool;
mod tree;

use std::path::Path;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use sharedfp_rma::{Backoff, Comm, MemoryKey, SharedMemory, Tag};

pub use self::call::Call;
pub use self::closing::Closing;
use self::links::Links;
use self::tree::Tree;
use crate::hash::fingerprint;
use crate::node::{NodeMemory, Place};
use crate::{Error, Result};

/// The kinds of message on a team's private communicator.
pub mod tag {
    use sharedfp_rma::Tag;

    pub const NEVER_SENT: Tag = 0;
    pub const NOTE: Tag = 1;
    pub const ERROR: Tag = 2;
    pub const MEMORY_KEY: Tag = 3;
    /// This and those above it are handed out as they are needed.
    pub const FIRST_FREE: Tag = 4;
}

/// What a rank brings to a round.
#[derive(Debug, Clone, Copy, Default)]
pub struct Ballot {
    /// Must be the same on all ranks.
    pub argument: [u64; 2],
    pub amount: u64,
}

impl Ballot {
    pub fn argument(argument: [u64; 2]) -> Self {
        Self { argument, amount: 0 }
    }

    pub fn amount(amount: u64) -> Self {
        Self { argument: [0; 2], amount }
    }
}

/// What a rank takes from a round.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Verdict {
    state: u64,
    /// What rank 0 decided.
    pub value: u64,
    /// The sum of the lower ranks' amounts. Sums saturate.
    pub before: u64,
    pub total: u64,
}

/// A subtree's ballot.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Tally {
    call: u32,
    state: u32,
    argument: [u64; 2],
    amount: u64,
}

/// The states of a tally or verdict. With any but the first, an error follows it.
const AGREED: u32 = 0;
const FAILED: u32 = 1;
const IN_DIFFERENT_CALLS: u32 = 2;

/// The gravest trouble in a subtree, and among equals the lowest rank's.
#[derive(Default)]
struct Trouble {
    state: u32,
    error: Option<Error>,
}

impl Trouble {
    fn add(&mut self, state: u32, error: Error) {
        if state > self.state {
            *self = Self { state, error: Some(error) };
        } else {
            self.error = self.error.take().map(|first| first.and(&error));
        }
    }
}

/// The ranks that opened something together.
#[derive(Debug)]
pub struct Team {
    links: Links,
    parent: Option<usize>,
    /// Each child, and its subtree's amount in the current round.
    children: Vec<(usize, u64)>,
    nodes: usize,
    first_off_home_node: Option<usize>,
    members: u64,
    free_tag: Tag,
    most_ranks_on_a_node: usize,
    /// Where a leader joins its group's pieces.
    pooled: Vec<u8>,
    closed: bool,
}

impl Team {
    /// Collective, as the first step of `call`.
    pub fn new<C: mpi::traits::Communicator + ?Sized>(comm: &C, call: Call) -> Result<Self> {
        let comm = Arc::new(Backoff::report_waits_of(call.name(), || Comm::duplicate(comm))?);
        let here = Place::here();
        let places = comm.all_gather(here.clone().unwrap_or(Place::zeroed()))?;
        let mut nodes: Vec<u64> = places.iter().map(|place| place.node).collect();
        let first_off_home_node = nodes.iter().position(|&node| node != nodes[0]);
        let Tree { group, parent, children } = Tree::new(&nodes, comm.rank());
        nodes.sort_unstable();
        let most_ranks_on_a_node = nodes.chunk_by(u64::eq).map(<[u64]>::len).max().unwrap_or(1);
        nodes.dedup();
        let words = group.len() * (mailbox::WORDS_PER_MEMBER + pool::WORDS_PER_MEMBER);
        let leads = group.len() > 1 && group.start == comm.rank();
        let pooled = Vec::with_capacity(if leads { group.len() * pool::LONGEST_PIECE } else { 0 });
        let mut team = Self {
            links: Links { comm, group, mailboxes: None, round: 0, backoff: Backoff::new() },
            parent,
            children: children.into_iter().map(|child| (child, 0)).collect(),
            nodes: nodes.len(),
            first_off_home_node,
            most_ranks_on_a_node,
            pooled,
            closed: false,
            free_tag: tag::FIRST_FREE,
            members: fingerprint(places),
        };
        team.agree(call, here)?;
        team.links.mailboxes = Some(team.share_memory(call, words)?);
        Ok(team)
    }

    pub fn comm(&self) -> &Arc<Comm> {
        &self.links.comm
    }

    pub fn rank(&self) -> usize {
        self.comm().rank()
    }

    pub fn size(&self) -> usize {
        self.comm().size()
    }

    /// How many nodes the ranks are on.
    pub fn nodes(&self) -> usize {
        self.nodes
    }

    pub fn most_ranks_on_a_node(&self) -> usize {
        self.most_ranks_on_a_node
    }

    /// Whether this is the lowest rank that is not on rank 0's node.
    pub fn is_first_off_home_node(&self) -> bool {
        self.first_off_home_node == Some(self.rank())
    }

    /// Equal for teams of the same processes in the same order.
    pub fn members(&self) -> u64 {
        self.members
    }

    /// A tag that nothing else uses. All ranks take theirs in the same order.
    pub fn take_tag(&mut self) -> Tag {
        self.free_tag += 1;
        self.free_tag - 1
    }

    /// Runs a call that is not collective, and names it in its error.
    ///
    /// The thread is checked even on paths that make no MPI call, so that a program that works on
    /// one node also works on two.
    #[inline]
    pub fn independent<T>(
        &self,
        call: &'static str,
        path: Option<&Path>,
        body: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let result = sharedfp_rma::check_thread().map_err(Error::from).and_then(|()| body());
        result.map_err(|error| error.on_rank(self.rank()).during(call, path))
    }

    /// Keeps this rank from sleeping in rounds, because others' RMA needs it to poll.
    pub fn stay_awake(&mut self) {
        self.links.backoff = Backoff::sleepless();
    }

    /// Gives each group `words` zeroed words of its own. Collective.
    pub fn share_memory(&mut self, call: Call, words: usize) -> Result<NodeMemory> {
        let comm = Arc::clone(self.comm());
        let group = self.links.group.clone();
        let shared = if comm.rank() == group.start {
            let made = SharedMemory::create(words);
            let key = made.as_ref().map_or(MemoryKey::zeroed(), SharedMemory::key);
            group.skip(1).try_for_each(|member| comm.send(member, tag::MEMORY_KEY, &[key]))?;
            made
        } else {
            let mut key = [MemoryKey::zeroed()];
            comm.receive(group.start, tag::MEMORY_KEY, &mut key)?;
            SharedMemory::attach(key[0])
        };
        Ok(NodeMemory { shared: self.agree(call, shared.map_err(Error::from))?, comm })
    }

    /// Makes one rank's failure a failure of all. Collective.
    pub fn agree<T>(&mut self, call: Call, local: Result<T>) -> Result<T> {
        let ballot = local.as_ref().map(|_| Ballot::default()).map_err(Error::clone);
        self.round(call, ballot, |_| Ok(0))?;
        local
    }

    /// How many ranks say yes. Collective.
    pub fn count(&mut self, call: Call, yes: bool) -> Result<usize> {
        Ok(self.round(call, Ok(Ballot::amount(yes.into())), |_| Ok(0))?.total as usize)
    }

    /// Returns `root`'s `values`. Collective.
    pub fn broadcast<T: Pod>(&self, root: usize, values: &[T]) -> Result<Vec<T>> {
        let len = self.comm().broadcast(root, values.len())?;
        let mut values = if self.rank() == root { values.to_vec() } else { vec![T::zeroed(); len] };
        self.comm().broadcast_into(root, &mut values)?;
        Ok(values)
    }

    /// Each rank's node. Collective.
    pub fn node_of_each_rank(&self) -> Result<Vec<u64>> {
        Ok(self.comm().all_gather(Place::here()?.node)?)
    }

    /// Runs one round. Once all ranks have entered and agree, rank 0 calls `decide` with the total
    /// of their amounts. Collective.
    pub fn round(
        &mut self,
        call: Call,
        ballot: Result<Ballot>,
        decide: impl FnOnce(u64) -> Result<u64>,
    ) -> Result<Verdict> {
        let (verdict, trouble) = self.exchange(call, ballot, decide)?;
        trouble.error.map_or(Ok(verdict), Err)
    }

    /// Fails only if MPI does.
    fn exchange(
        &mut self,
        call: Call,
        ballot: Result<Ballot>,
        decide: impl FnOnce(u64) -> Result<u64>,
    ) -> Result<(Verdict, Trouble)> {
        sharedfp_rma::check_thread()?;
        Backoff::report_waits_of(call.name(), || self.climb_and_descend(call, ballot, decide))
    }

    fn climb_and_descend(
        &mut self,
        call: Call,
        ballot: Result<Ballot>,
        decide: impl FnOnce(u64) -> Result<u64>,
    ) -> Result<(Verdict, Trouble)> {
        self.links.round += 1;
        let mut trouble = Trouble::default();
        let own = ballot.unwrap_or_else(|error| {
            trouble.add(FAILED, error.on_rank(self.rank()));
            Ballot::default()
        });
        let total = self.count_children(call, own, &mut trouble)?;

        let verdict = if let Some(parent) = self.parent {
            let Trouble { state, error } = trouble;
            let tally = Tally { call: call as u32, state, argument: own.argument, amount: total };
            self.links.send(parent, bytemuck::cast(tally), error.as_ref())?;
            let verdict: Verdict = bytemuck::cast(self.links.receive(parent)?);
            trouble = Trouble::default();
            if verdict.state != AGREED.into() {
                trouble.add(verdict.state as u32, self.links.receive_error(parent)?);
            }
            verdict
        } else {
            let value = if trouble.error.is_some() { Ok(0) } else { decide(total) };
            let value = value.unwrap_or_else(|error| {
                trouble.add(FAILED, error);
                0
            });
            Verdict { state: trouble.state.into(), value, before: 0, total }
        };

        let mut before = verdict.before.saturating_add(own.amount);
        for &(child, amount) in &self.children {
            let note = bytemuck::cast(Verdict { before, ..verdict });
            self.links.send(child, note, trouble.error.as_ref())?;
            before = before.saturating_add(amount);
        }
        Ok((verdict, trouble))
    }

    /// Waits for the children's tallies, and returns this subtree's amount.
    fn count_children(&mut self, call: Call, own: Ballot, trouble: &mut Trouble) -> Result<u64> {
        let rank = self.rank();
        let mut total = own.amount;
        for (child, amount) in &mut self.children {
            let tally: Tally = bytemuck::cast(self.links.receive(*child)?);
            if tally.call != call as u32 {
                let theirs = Call::name_of(tally.call);
                let cause = format!("rank {child} is in {theirs} while rank {rank} is in {call}");
                let error = Error::invalid(cause).cure("all must make the same collective calls");
                trouble.add(IN_DIFFERENT_CALLS, error);
            } else if tally.state == AGREED && tally.argument != own.argument {
                let error = Error::invalid(format!("its arguments differ from rank {rank}'s"));
                trouble.add(FAILED, error.cure("all ranks must pass the same").on_rank(*child));
            }
            if tally.state != AGREED {
                trouble.add(tally.state, self.links.receive_error(*child)?);
            }
            *amount = tally.amount;
            total = total.saturating_add(tally.amount);
        }
        Ok(total)
    }
}
