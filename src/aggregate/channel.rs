//! How a round's bytes travel: through shared memory within a node, and by MPI between nodes.

use std::io::ErrorKind;
use std::sync::Arc;

use sharedfp_rma::Tag;

use super::outbox::Outboxes;
use crate::Result;
use crate::context::{Block, Call, Context, Team};
use crate::protocol::router::{Exchange, Part};
use crate::tunables::SEND_WINDOW;

/// The default has no shared memory, and so no limit.
#[derive(Debug, Default)]
pub struct Channel {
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

    /// For the messages of one call, with its `tag`.
    pub fn link(&mut self, team: &Team, tag: Tag) -> Link<'_> {
        Link { channel: self, context: Arc::clone(&team.handle.context), tag }
    }
}

pub struct Link<'c> {
    pub(super) channel: &'c mut Channel,
    context: Arc<Context>,
    tag: Tag,
}

impl Exchange for Link<'_> {
    fn nodes(&self) -> &[Vec<usize>] {
        self.context.topology.nodes()
    }

    fn place(&self) -> (usize, usize) {
        (self.context.comm.rank(), self.context.topology.own_node())
    }

    fn exchange(
        &mut self,
        (outgoing, sent): (&[u8], &[Part]),
        (incoming, received): (&mut [u8], &[Part]),
        meanwhile: impl FnOnce(),
    ) -> Result<()> {
        let (comm, route) = (&self.context.comm, (self.tag, SEND_WINDOW.get()));
        let is_far = |(rank, _): &&Part| !self.channel.copies_for(*rank);
        let [far_sent, far_received] =
            [sent, received].map(|it| Vec::from_iter(it.iter().filter(is_far).cloned()));
        // Libraries hardly move long messages while a rank is in a write, so across nodes an overlap would
        // gain little. It would put the ranks out of step, and leave their links idle.
        let overlapped = if self.nodes().len() > 1 {
            meanwhile();
            None
        } else {
            Some(meanwhile)
        };
        let meanwhile = || overlapped.into_iter().for_each(|work| work());
        let Some((ranks, outboxes)) = &mut self.channel.node else {
            let (outgoing, incoming) = ((outgoing, &far_sent[..]), (incoming, &far_received[..]));
            return Ok(comm.exchange(route, outgoing, incoming, |_| meanwhile())?);
        };
        let near = |(rank, place): &Part| Some((ranks.binary_search(rank).ok()?, place.clone()));
        sent.iter().filter_map(near).for_each(|(to, place)| outboxes.send(to, &outgoing[place]));
        comm.exchange(route, (outgoing, &far_sent), (incoming, &far_received), |free| {
            meanwhile();
            // Before the wait for other nodes, which may in turn be waiting for these neighbours.
            for (from, place) in received.iter().filter_map(near) {
                outboxes.receive(from, free.get(place)?);
            }
            Ok(())
        })?
    }
}
