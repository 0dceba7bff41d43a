//! Parcels from all ranks to some *targets*, in one message from each node to each target.
//!
//! On every other node a target has a *relay*: the rank whose place there is the target's place in the
//! round's list, modulo the node's ranks. The ranks first give their parcels to their node's relays, in
//! *waves* in which each relay serves one target. Then the relays send them on, joined, and the
//! target's neighbours send their own. Replies go back the same way.
//!
//! A message's length goes ahead of it, and an empty one is left out. Each parcel has a `Frame`.
//!
//! A rank sends to the other nodes in turn, starting with the next. With all its messages at once, a link's
//! queue overflows and TCP stalls.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, bytes_of, cast_slice, cast_slice_mut, pod_read_unaligned};

use crate::Result;

/// The bytes that a parcel takes besides its own.
pub const FRAME: usize = size_of::<Frame>();

/// A rank, and the bytes of a buffer that go to it or come from it.
pub type Part = (usize, Range<usize>);

/// What carries the messages.
pub trait Exchange {
    /// The ranks of each node, in ascending order.
    fn nodes(&self) -> &[Vec<usize>];

    /// This rank, and its node.
    fn place(&self) -> (usize, usize);

    /// Sends and receives at most one part for each other rank, none of which is empty. `meanwhile` runs
    /// before that ends.
    fn exchange(
        &mut self,
        outgoing: (&[u8], &[Part]),
        incoming: (&mut [u8], &[Part]),
        meanwhile: impl FnOnce(),
    ) -> Result<()>;
}

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Frame {
    sender: u32,
    len: u32,
    reply_len: u32,
}

/// One rank's buffers, and what it knows of the last round.
#[derive(Debug, Default)]
pub struct Router {
    /// Parcels, and then replies.
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
    targets: Vec<usize>,
    /// By target: the length of the reply to this rank, and then its place.
    replies: Vec<Range<usize>>,
    /// The index of each target to which this rank has sent a message, and the frames in that.
    sent: Vec<(usize, Vec<Frame>)>,
    /// The messages that it has received as a target, and then those that answer them.
    received: Vec<Part>,
}

/// The part of a round that concerns one wave.
struct Wave {
    /// The index of the target that this rank relays to.
    own: Option<usize>,
    /// The other relays, each with the index of its target.
    others: Vec<(usize, usize)>,
}

impl Router {
    /// Sends a parcel to each of `targets` for which `rooms` is not 0, and receives those for this rank,
    /// while `meanwhile` runs. Collective, with the same targets. A rank has no room for itself.
    ///
    /// `pack` fills the parcel for the target of an index, and gives its length and that of its reply.
    pub fn send(
        &mut self,
        network: &mut impl Exchange,
        (targets, rooms): (&[usize], &[usize]),
        mut pack: impl FnMut(usize, &mut [u8]) -> [usize; 2],
        meanwhile: impl FnOnce(),
    ) -> Result<()> {
        let (rank, node) = network.place();
        let neighbours = network.nodes()[node].clone();
        targets.clone_into(&mut self.targets);
        self.replies = vec![0..0; targets.len()];
        grow(
            &mut self.outgoing,
            rooms.iter().filter(|&&room| room > 0).map(|room| FRAME + room).sum(),
        );
        let (mut messages, mut end) = (vec![0..0; targets.len()], 0);
        for (index, &room) in rooms.iter().enumerate().filter(|&(_, &room)| room > 0) {
            let (frame, parcel) = self.outgoing[end..].split_at_mut(FRAME);
            let [len, reply_len] = pack(index, &mut parcel[..room]);
            let [sender, len32, reply32] = [rank, len, reply_len].map(|it| it as u32);
            frame.copy_from_slice(bytes_of(&Frame { sender, len: len32, reply_len: reply32 }));
            (messages[index], self.replies[index]) = (end..end + FRAME + len, 0..reply_len);
            end += FRAME + len;
        }

        let others = || neighbours.iter().copied().filter(|&other| other != rank);
        let mut last: Vec<_> = (0..targets.len())
            .filter(|&index| {
                targets[index] != rank && neighbours.binary_search(&targets[index]).is_ok()
            })
            .collect();
        for wave in waves(targets, &neighbours, rank) {
            let to = Vec::from_iter(
                wave.others.iter().map(|&(relay, it)| (relay, messages[it].clone())),
            );
            let from =
                announce(network, &to, &Vec::from_iter(others().filter(|_| wave.own.is_some())))?;
            let own = wave.own.filter(|_| !from.is_empty()).map_or(0..0, |it| messages[it].clone());
            let len = end_of(&from);
            grow(&mut self.outgoing, end + len + own.len());
            let (parcels, joined) = self.outgoing.split_at_mut(end);
            network.exchange((parcels, &filled(to)), (joined, &from), || ())?;
            joined[len..][..own.len()].copy_from_slice(&parcels[own.clone()]);
            if let Some(index) = wave.own.filter(|_| len > 0) {
                messages[index] = end..end + len + own.len();
                end = messages[index].end;
            }
            last.extend(wave.own);
        }

        let to = Vec::from_iter(last.iter().map(|&it| (targets[it], messages[it].clone())));
        let relays = |index: usize| {
            let far = network.nodes().iter().enumerate().filter(|&(other, _)| other != node);
            far.map(|(_, ranks)| ranks[index % ranks.len()]).chain(others()).collect()
        };
        let senders: Vec<_> =
            targets.iter().position(|&it| it == rank).map(relays).unwrap_or_default();
        self.received = announce(network, &to, &senders)?;
        let frames_in =
            |index: usize| frames(&self.outgoing[messages[index].clone()]).map(|it| it.0);
        self.sent = last.into_iter().map(|index| (index, frames_in(index).collect())).collect();
        grow(&mut self.incoming, end_of(&self.received));
        network.exchange(
            (&self.outgoing, &filled(to)),
            (&mut self.incoming, &self.received),
            meanwhile,
        )
    }

    /// This round's parcels for this rank, with their senders, in no set order.
    pub fn received(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let all = frames(&self.incoming[..end_of(&self.received)]);
        all.map(|(frame, parcel)| (frame.sender as usize, parcel))
    }

    /// Has `fill` make the reply to each of those.
    pub fn answer(&mut self, mut fill: impl FnMut(&[u8], &mut [u8])) {
        let all = frames(&self.incoming[..end_of(&self.received)]);
        grow(&mut self.outgoing, all.map(|(frame, _)| frame.reply_len as usize).sum());
        let mut end = 0;
        for (_, place) in &mut self.received {
            let start = end;
            for (frame, parcel) in frames(&self.incoming[place.clone()]) {
                fill(parcel, &mut self.outgoing[end..][..frame.reply_len as usize]);
                end += frame.reply_len as usize;
            }
            *place = start..end;
        }
    }

    /// Sends those replies and receives this rank's, while `meanwhile` runs. Collective.
    pub fn reply(&mut self, network: &mut impl Exchange, meanwhile: impl FnOnce()) -> Result<()> {
        let (rank, node) = network.place();
        let (mut from, mut relayed, mut end) = (Vec::new(), Vec::new(), 0);
        for (index, frames) in &self.sent {
            let start = end;
            for frame in frames {
                let place = end..end + frame.reply_len as usize;
                end = place.end;
                match frame.sender as usize {
                    sender if sender == rank => self.replies[*index] = place,
                    sender => relayed.push((*index, (sender, place))),
                }
            }
            from.push((self.targets[*index], start..end));
        }
        grow(&mut self.incoming, end);
        let to = filled(std::mem::take(&mut self.received));
        network.exchange((&self.outgoing, &to), (&mut self.incoming, &filled(from)), meanwhile)?;

        for wave in waves(&self.targets, &network.nodes()[node].clone(), rank) {
            let to = relayed.iter().filter(|it| Some(it.0) == wave.own).map(|it| it.1.clone());
            let from = back_to_back(
                wave.others.iter().map(|&(relay, it)| (relay, self.replies[it].len())),
            );
            for (&(_, index), (_, place)) in wave.others.iter().zip(&from) {
                self.replies[index] = end + place.start..end + place.end;
            }
            let len = end_of(&from);
            grow(&mut self.incoming, end + len);
            let (joined, own) = self.incoming.split_at_mut(end);
            network.exchange((joined, &filled(to.collect())), (own, &filled(from)), || ())?;
            end += len;
        }
        Ok(())
    }

    /// The reply of the target of this index.
    pub fn reply_of(&self, index: usize) -> &[u8] {
        &self.incoming[self.replies[index].clone()]
    }
}

/// Those that have a target on another node.
fn waves(targets: &[usize], neighbours: &[usize], rank: usize) -> impl Iterator<Item = Wave> {
    (0..targets.len()).step_by(neighbours.len()).filter_map(move |first| {
        let all = neighbours.iter().copied().zip(first..targets.len());
        let far = all.filter(|&(_, index)| neighbours.binary_search(&targets[index]).is_err());
        let (own, others): (Vec<_>, Vec<_>) = far.partition(|&(relay, _)| relay == rank);
        let own = own.first().map(|&(_, index)| index);
        (own.is_some() || !others.is_empty()).then_some(Wave { own, others })
    })
}

/// Tells each receiver the length of its part, and gives the places for what the `senders` have.
fn announce(network: &mut impl Exchange, to: &[Part], senders: &[usize]) -> Result<Vec<Part>> {
    let (lens, mut theirs) =
        (Vec::from_iter(to.iter().map(|it| it.1.len())), vec![0; senders.len()]);
    let to = back_to_back(to.iter().map(|&(rank, _)| (rank, size_of::<usize>())));
    let from = back_to_back(senders.iter().map(|&rank| (rank, size_of::<usize>())));
    network.exchange((cast_slice(&lens), &to), (cast_slice_mut(&mut theirs), &from), || ())?;
    Ok(filled(back_to_back(senders.iter().copied().zip(theirs))))
}

fn frames(mut bytes: &[u8]) -> impl Iterator<Item = (Frame, &[u8])> {
    std::iter::from_fn(move || {
        let frame: Frame = pod_read_unaligned(bytes.split_off(..FRAME)?);
        Some((frame, bytes.split_off(..frame.len as usize)?))
    })
}

/// Parts for these ranks and of these lengths, one after another from 0.
pub fn back_to_back(lens: impl Iterator<Item = (usize, usize)>) -> Vec<Part> {
    let mut end = 0;
    let place = |(rank, len)| {
        end += len;
        (rank, end - len..end)
    };
    lens.map(place).collect()
}

fn filled(mut parts: Vec<Part>) -> Vec<Part> {
    parts.retain(|(_, place)| !place.is_empty());
    parts
}

fn end_of(parts: &[Part]) -> usize {
    parts.last().map_or(0, |(_, place)| place.end)
}

/// Grows by no more than is asked, since the buffers' sizes are promised.
pub fn grow(buffer: &mut Vec<u8>, len: usize) {
    buffer.reserve_exact(len.saturating_sub(buffer.len()));
    buffer.resize(len.max(buffer.len()), 0);
}
