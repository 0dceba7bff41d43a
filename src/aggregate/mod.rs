//! Collective reads and writes of interleaved data, in two phases.
//!
//! Some ranks, the *aggregators*, are the [`Owners`] of the file's stripes, which are cut into *file
//! domains*. In each round an aggregator deals with at most one domain: it exchanges packed bytes with
//! the ranks that have any there, and moves the domain between the file and an image in memory.
//!
//! Where views are short, it knows every rank's from the first call under it, so no offset travels with
//! the data: [`plan`] decides the rounds, and [`rounds`] moves the bytes. A round's exchange then runs
//! while the round before it is written, or the round after it is read. Long lists of blocks, and
//! ids, stay with their ranks, and each entry goes only to its owner, as [`listed`] tells.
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
mod survey;
mod tuning;

use std::ops::Range;

use self::channel::Channel;
use self::domains::Domains;
use self::listed::LEAST_ROOM;
pub use self::listed::Overlap;
pub use self::pool::Pool;
pub use self::survey::{Entry, Way};
use self::survey::{Survey, Surveyor};
pub use self::tuning::Tuning;
use crate::context::{Call, Team, Topology};
use crate::layout::{Items, Owners, SortedItems, View};
use crate::store::{FileSystem, Store};
use crate::{Error, Result};

const AGGREGATORS_PER_NODE: usize = 4;
/// Shorter stripes of subfiles would make too many rounds, so they get no domains of their own.
const SHORTEST_SUBFILE_STRIPE: u64 = 64 << 10;
/// Aggregators keep all views if those take this many bytes for each rank, as any subarray of up to
/// eight dimensions does, or a quarter of a domain together.
const SHORT_VIEW: usize = 256;

/// One rank's part in a file's collective transfers.
#[derive(Debug)]
pub struct TwoPhase {
    tuning: Tuning,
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
    /// Takes a [checked](Tuning::check) `tuning`, and the storage's `block` size and `file_system` as all
    /// ranks have agreed on them. Gives the same result on all ranks.
    pub fn new(
        team: &Team,
        tuning: Tuning,
        store: &Store,
        (block, file_system): (u64, FileSystem),
    ) -> Self {
        let room = tuning.room(block, !file_system.has_one_cache());
        let is_free = tuning.aggregators.is_none() && tuning.alignment.is_none();
        let suits = |it: &Owners| it.stripe() >= SHORTEST_SUBFILE_STRIPE && it.distinct().len() > 1;
        let domains = match store.set() {
            // Bytes then go straight to the rank that has their subfile.
            Some(set) if is_free && suits(&set.owners) => Domains::of(set.owners.clone(), room),
            _ => {
                let count = tuning.aggregators.unwrap_or(AGGREGATORS_PER_NODE * team.nodes());
                let ranks = Topology::spread(team.topology().nodes(), count);
                Domains::aligned(ranks, room, tuning.alignment, block)
            }
        };
        let aggregators = domains.owners.distinct();
        Self {
            tuning,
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
        let capacity = self.domains.len as usize + LEAST_ROOM * team.topology().neighbours().len();
        let open = || Channel::new(team, call, capacity);
        self.channel.take().map_or_else(open, Ok)
    }

    /// Notes that the ranks have set views. Many are never used for an exchange.
    pub fn forget_views(&mut self) {
        (self.shares_views, self.views) = (None, Vec::new());
    }

    /// Sends this rank's view to each aggregator if that is due, and tells whether they have them all.
    /// Collective.
    fn share_view(
        &mut self,
        (team, call): (&mut Team, Call),
        Survey(all): &Survey,
        view: &View,
    ) -> Result<bool> {
        if let Some(is_shared) = self.shares_views {
            return Ok(is_shared);
        }
        let (comm, tag) = (team.comm(), all[0].tag as u16);
        let lens: Vec<_> = all.iter().map(|it| it.view_len as usize).collect();
        let most = (SHORT_VIEW * comm.size()).max(self.domains.len as usize / 4);
        if lens.iter().sum::<usize>() > most {
            return Ok(*self.shares_views.insert(false));
        }
        let own = view.encode();
        let is_aggregator = self.aggregators.contains(&comm.rank());
        let parts = back_to_back(lens.iter().map(|&len| if is_aggregator { len } else { 0 }));
        let mut words = vec![0u64; parts.last().map_or(0, |last| last.end) / size_of::<u64>()];
        let nothing = vec![0..0; comm.size()];
        // An exchange sends different bytes to each rank, so there is one for each aggregator.
        for &aggregator in &self.aggregators {
            let mut sent = nothing.clone();
            sent[aggregator] = 0..lens[comm.rank()];
            let received = if aggregator == comm.rank() { &parts } else { &nothing };
            let incoming = (bytemuck::cast_slice_mut(&mut words), &received[..]);
            comm.exchange(tag, (bytemuck::cast_slice(&own), &sent), incoming, |_| ())?;
        }
        let decode = |part: &Range<usize>| View::decode(&words[part.start / 8..part.end / 8]);
        let views: Option<_> = parts.iter().filter(|_| is_aggregator).map(decode).collect();
        self.views =
            team.agree(call, views.ok_or_else(|| Error::invalid("a rank sent a garbled view")))?;
        Ok(*self.shares_views.insert(true))
    }
}

/// Ranges of these lengths, one after another from 0.
fn back_to_back(lens: impl Iterator<Item = usize>) -> Vec<Range<usize>> {
    let mut end = 0;
    lens.map(|len| {
        end += len;
        end - len..end
    })
    .collect()
}
