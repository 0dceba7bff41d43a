//! How a round's bytes travel: through shared memory within a node, and by MPI between nodes.

use std::io::ErrorKind;
use std::ops::Range;

use sharedfp_rma::{Comm, Tag};

use super::outbox::Outboxes;
use crate::Result;
use crate::context::{Block, Call, Team};

/// A rank, and the bytes of a buffer that go to it or come from it.
pub(super) type Part = (usize, Range<usize>);

#[derive(Debug, Default)]
pub(super) struct Channel {
    /// The ranks of this node, and their outboxes.
    node: Option<(Vec<usize>, Outboxes<Block>)>,
}

impl Channel {
    /// For rounds in which a rank sends up to `capacity` bytes within its node. Collective.
    pub fn new(team: &mut Team, call: Call, capacity: usize) -> Result<Self> {
        let mut channel = Self::default();
        if team.topology().most_ranks_on_a_node() > 1 {
            let ranks = team.topology().neighbours().to_vec();
            let own = ranks.partition_point(|&rank| rank < team.rank());
            let count = ranks.len();
            match team.share_memory(call, Outboxes::<Block>::words(count, capacity)) {
                Ok(it) => channel.node = Some((ranks, Outboxes::new(it, count, own, capacity))),
                // All ranks get this error, so all choose messages.
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    tracing::warn!(%error, "collective calls send messages within nodes");
                }
                Err(error) => return Err(error),
            }
        }
        Ok(channel)
    }

    /// Whether the bytes for `rank` count towards the capacity.
    pub fn copies_for(&self, rank: usize) -> bool {
        self.node.as_ref().is_some_and(|(ranks, _)| ranks.binary_search(&rank).is_ok())
    }

    /// Sends and receives at most one part for each other rank, while `meanwhile` runs. The parts
    /// are in the order of their pieces.
    pub fn exchange(
        &mut self,
        (comm, tag): (&Comm, Tag),
        (outgoing, sent): (&[u8], &[Part]),
        (incoming, received): (&mut [u8], &[Part]),
        meanwhile: impl FnOnce(),
    ) -> Result<()> {
        let [far_sent, far_received] = [sent, received].map(|parts| {
            let mut by_rank = vec![0..0; comm.size()];
            let far = parts.iter().filter(|(rank, _)| !self.copies_for(*rank));
            far.for_each(|(rank, place)| by_rank[*rank] = place.clone());
            by_rank
        });
        let Some((ranks, outboxes)) = &mut self.node else {
            let (outgoing, incoming) = ((outgoing, &far_sent[..]), (incoming, &far_received[..]));
            return Ok(comm.exchange(tag, outgoing, incoming, |_| meanwhile())?);
        };
        let near = |(rank, place): &Part| Some((ranks.binary_search(rank).ok()?, place.clone()));
        sent.iter().filter_map(near).for_each(|(to, place)| outboxes.send(to, &outgoing[place]));
        comm.exchange(tag, (outgoing, &far_sent), (incoming, &far_received), |free| {
            meanwhile();
            // Before the wait for other nodes, which may in turn be waiting for these neighbours.
            for (from, place) in received.iter().filter_map(near) {
                outboxes.receive(from, free.get(place)?);
            }
            Ok(())
        })?
    }
}
