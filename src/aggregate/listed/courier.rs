//! The exchanges of one round, and the two buffers that they take.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use sharedfp_rma::{Comm, Tag};

use super::parcel::Header;
use super::rows::Row;
use crate::Result;

use crate::aggregate::back_to_back;
use crate::aggregate::buffers::grow;
use crate::aggregate::channel::{Channel, Part};
use crate::layout::Cursor;

pub struct Courier<'c> {
    channel: &'c mut Channel,
    comm: (Arc<Comm>, Tag),
    /// Parcels, and then replies.
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
    /// This round's parcels, each with the rank at its other end.
    sent: Vec<(usize, Header)>,
    received: Vec<(usize, Header)>,
}

impl<'c> Courier<'c> {
    pub fn new(channel: &'c mut Channel, comm: (Arc<Comm>, Tag)) -> Self {
        let (outgoing, incoming, sent, received) = Default::default();
        Self { channel, comm, outgoing, incoming, sent, received }
    }

    /// Sends a parcel that it has `pack` fill for each piece that is not empty, and receives those
    /// for this rank's domain, while `meanwhile` runs.
    pub fn send(
        &mut self,
        row: &mut Row,
        mut pack: impl FnMut(&mut Cursor, &mut [u8]) -> Header,
        meanwhile: impl FnOnce(),
    ) -> Result<()> {
        grow(&mut self.outgoing, row.pieces.iter().map(|piece| piece.room).sum());
        let (mut sent, mut end) = (vec![Header::default(); row.pieces.len()], 0);
        for (piece, header) in row.pieces.iter_mut().zip(&mut sent) {
            let Some(cursor) = &mut piece.cursor else { continue };
            *header = pack(cursor, &mut self.outgoing[end..end + piece.room]);
            end += header.len as usize;
        }

        let comm = (&*self.comm.0, self.comm.1);
        let mut received = vec![Header::default(); row.senders.len()];
        let (owners, senders) = (row.pieces.iter().map(|it| it.owner), row.senders.iter().copied());
        let to = parts(owners.clone().map(|owner| (owner, size_of::<Header>())));
        let from = parts(senders.clone().map(|sender| (sender, size_of::<Header>())));
        let incoming = (cast_slice_mut(&mut received), &from[..]);
        self.channel.exchange(comm, (cast_slice(&sent), &to), incoming, || ())?;

        self.sent = owners.zip(sent).filter(|(_, header)| header.len > 0).collect();
        self.received = senders.zip(received).filter(|(_, header)| header.len > 0).collect();
        row.pieces.retain(|piece| piece.cursor.as_ref().is_some_and(|it| !it.is_at_end()));
        row.is_new = false;
        row.senders.clear();
        row.senders.extend(self.received.iter().filter(|it| it.1.is_continued != 0).map(|it| it.0));
        self.exchange(&parcels(&self.sent), &parcels(&self.received), meanwhile)
    }

    /// This round's parcels for this rank, with their senders.
    pub fn received(&self) -> impl Iterator<Item = (usize, &[u8])> {
        parcels(&self.received).into_iter().map(|(rank, place)| (rank, &self.incoming[place]))
    }

    /// Has `fill` make the reply to each of those.
    pub fn answer(&mut self, mut fill: impl FnMut(&[u8], &mut [u8])) {
        let replies = replies(&self.received);
        grow(&mut self.outgoing, end_of(&replies));
        for ((_, parcel), (_, reply)) in parcels(&self.received).into_iter().zip(replies) {
            fill(&self.incoming[parcel], &mut self.outgoing[reply]);
        }
    }

    /// Sends those replies and receives this rank's, while `meanwhile` runs.
    pub fn reply(&mut self, meanwhile: impl FnOnce()) -> Result<()> {
        self.exchange(&replies(&self.received), &replies(&self.sent), meanwhile)
    }

    /// The reply to each parcel that this rank packed.
    pub fn replies(&self) -> impl Iterator<Item = &[u8]> {
        replies(&self.sent).into_iter().map(|(_, place)| &self.incoming[place])
    }

    fn exchange(&mut self, to: &[Part], from: &[Part], meanwhile: impl FnOnce()) -> Result<()> {
        grow(&mut self.incoming, end_of(from));
        let comm = (&*self.comm.0, self.comm.1);
        self.channel.exchange(comm, (&self.outgoing, to), (&mut self.incoming, from), meanwhile)
    }
}

fn parcels(headers: &[(usize, Header)]) -> Vec<Part> {
    parts(headers.iter().map(|&(rank, header)| (rank, header.len as usize)))
}

fn replies(headers: &[(usize, Header)]) -> Vec<Part> {
    parts(headers.iter().map(|&(rank, header)| (rank, header.bytes as usize)))
}

/// Parts for these ranks and of these lengths, one after another.
fn parts(lens: impl Iterator<Item = (usize, usize)> + Clone) -> Vec<Part> {
    lens.clone().map(|(rank, _)| rank).zip(back_to_back(lens.map(|(_, len)| len))).collect()
}

fn end_of(parts: &[Part]) -> usize {
    parts.last().map_or(0, |(_, place)| place.end)
}
