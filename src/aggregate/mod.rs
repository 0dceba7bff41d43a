//! Collective reads and writes of interleaved data, in two phases.
//!
//! Some ranks, the *aggregators*, are the [`Owners`] of the file's stripes, which are cut into *file
//! domains*. In each round an aggregator deals with at most one domain: it exchanges packed bytes with
//! the ranks that have any there, and moves the domain between the file and an image in memory.
//!
//! Where views are short and no node's requests need joining, it knows every rank's from the first call
//! under it, so no offset travels with the data: [`plan`] decides the rounds, and [`rounds`] moves the
//! bytes. On one node, a round's exchange runs while the round before it is written, or the round after
//! it is read. Otherwise views and ids stay with their ranks, and each entry goes only to its owner, in one
//! message for its node, as [`listed`] tells.
//!
//! Both ways have the same [`domains`], [`buffers`] and [`channel`]. A [`survey`] comes first, and is all
//! that a small call takes.

mod buffers;
mod channel;
mod domains;
mod listed;
mod outbox;
mod plan;
mod pool;
mod rounds;
mod summary;
mod survey;
mod tuning;

use std::ops::Range;

pub use self::channel::{Channel, Link};
use self::domains::Domains;
use self::listed::LEAST_ROOM;
pub use self::listed::Overlap;
pub use self::pool::Pool;
use self::summary::Survey;
use self::survey::Surveyor;
pub use self::survey::{Entry, Way};
pub use self::tuning::Tuning;
use crate::context::{Call, Team, Topology};
use crate::layout::{Items, Owners, SortedItems, View};
use crate::protocol::router::{FRAME, back_to_back};
use crate::store::{FileSystem, Store, Stripes};
use crate::tunables::{AGGREGATORS, COLLECTIVE_BUFFER, LOCAL_COLLECTIVE_BUFFER};
use crate::{Error, Result};

/// Shorter stripes of subfiles would make too many rounds, so they get no domains of their own.
const SHORTEST_SUBFILE_STRIPE: u64 = 64 << 10;
/// Aggregators keep all views if those take this many bytes for each rank, as any subarray of up to
/// eight dimensions does, or a quarter of a domain together.
const SHORT_VIEW: usize = 256;

/// One rank's part in a file's collective transfers.
#[derive(Debug)]
pub struct TwoPhase {
    tuning: Tuning,
    #[cfg(feature = "drop-in")]
    pub stripes: Stripes,
    domains: Domains,
    /// In ascending order.
    aggregators: Vec<usize>,
    /// From the first call that needs it.
    channel: Option<Channel>,
    /// Whether the views are short enough for the aggregators to keep, once a call has needed them.
    shares_views: Option<bool>,
    /// If so, on an aggregator, each rank's; none while all have the whole file.
    views: Vec<View>,
}

impl TwoPhase {
    /// Takes a [checked](Tuning::check) `tuning`, and the storage's `stripes` and `file_system` as all
    /// ranks have agreed on them. Gives the same result on all ranks.
    pub fn new(
        team: &Team,
        tuning: Tuning,
        store: &Store,
        (stripes, file_system): (Stripes, FileSystem),
    ) -> Self {
        let default =
            if file_system.has_one_cache() { LOCAL_COLLECTIVE_BUFFER } else { COLLECTIVE_BUFFER };
        let room = tuning.room(stripes.size, default.of(team.tunables()));
        let is_free = tuning.aggregators.is_none() && tuning.alignment.is_none();
        let suits = |it: &Owners| it.stripe() >= SHORTEST_SUBFILE_STRIPE && it.distinct().len() > 1;
        let domains = match store.set() {
            // Bytes then go straight to the rank that has their subfile.
            Some(set) if is_free && suits(&set.owners) => Domains::of(set.owners.clone(), room),
            _ => {
                let most =
                    tuning.aggregators.unwrap_or(AGGREGATORS.of(team.tunables()) * team.nodes());
                let choose = |count| Topology::spread(team.topology().nodes(), count);
                Domains::new(tuning, room, stripes, most.min(team.size()), choose)
            }
        };
        let aggregators = domains.owners.distinct();
        Self {
            tuning,
            #[cfg(feature = "drop-in")]
            stripes,
            domains,
            aggregators,
            channel: None,
            shares_views: Some(true),
            views: Vec::new(),
        }
    }

    pub fn surveyor(&self) -> Surveyor {
        Surveyor { tuning: self.tuning, room: self.domains.len }
    }

    /// The length of the stripes that the aggregators take in turn.
    pub fn stripe(&self) -> u64 {
        self.domains.owners.stripe()
    }

    /// In ascending order.
    pub fn aggregators(&self) -> &[usize] {
        &self.aggregators
    }

    /// The bytes of the collective buffer that are used.
    #[cfg(feature = "drop-in")]
    pub fn buffer(&self) -> u64 {
        2 * self.domains.len
    }

    /// Puts `items` in the order of their domains, for [`listed`](Self::listed).
    pub fn sort<'i>(&self, items: Items<'i>) -> Result<SortedItems<'i>> {
        items.sort(self.domains.numbering())
    }

    /// The caller puts it back. Collective.
    fn take_channel(&mut self, team: &mut Team, call: Call) -> Result<Channel> {
        let capacity = self.domains.capacity() as usize
            + (LEAST_ROOM + FRAME) * team.topology().neighbours().len();
        let open = || Channel::new(team, call, capacity);
        self.channel.take().map_or_else(open, Ok)
    }

    /// Notes that the ranks have set views. Many are never used for an exchange.
    pub fn forget_views(&mut self) {
        (self.shares_views, self.views) = (None, Vec::new());
    }

    /// Sends this rank's view to each aggregator if that is due, and gives all ranks' `positions`,
    /// unless the views stay with their ranks. Collective.
    fn share_view(
        &mut self,
        (team, call): (&mut Team, Call),
        tag: u16,
        view: &View,
        positions: &Range<u64>,
    ) -> Result<Option<Vec<Range<u64>>>> {
        // Each rank would talk to each aggregator, and each aggregator know of every rank.
        let needs_joining = team.nodes() > 1 && team.size() > team.nodes();
        if needs_joining || self.shares_views == Some(false) {
            return Ok(None);
        }
        let own = [positions.start, positions.end, view.encoded_len() as u64];
        let all = team.gather(call, [(team.rank(), own)])?;
        if self.shares_views.is_none() {
            let lens = back_to_back(all.iter().map(|&(rank, [.., len])| (rank, len as usize)));
            let total = lens.last().map_or(0, |(_, last)| last.end);
            if total > (SHORT_VIEW * team.size()).max(self.domains.len as usize / 4) {
                self.shares_views = Some(false);
                return Ok(None);
            }
            // The parts of an exchange are apart, so each aggregator gets a copy.
            let copies = view.encode().repeat(self.aggregators.len());
            let to = back_to_back(self.aggregators.iter().map(|&rank| (rank, own[2] as usize)));
            let from = if self.aggregators.contains(&team.rank()) { &lens[..] } else { &[] };
            let mut words = vec![0u64; if from.is_empty() { 0 } else { total / size_of::<u64>() }];
            let incoming = (bytemuck::cast_slice_mut(&mut words), from);
            team.comm().exchange(
                (tag, usize::MAX),
                (bytemuck::cast_slice(&copies), &to),
                incoming,
                |_| (),
            )?;
            let views =
                from.iter().map(|(_, part)| View::decode(&words[part.start / 8..part.end / 8]));
            let views = views
                .collect::<Option<_>>()
                .ok_or_else(|| Error::invalid("a rank sent a garbled view"));
            (self.views, self.shares_views) = (team.agree(call, views)?, Some(true));
        }
        Ok(Some(all.into_iter().map(|(_, [start, end, _])| start..end).collect()))
    }
}
