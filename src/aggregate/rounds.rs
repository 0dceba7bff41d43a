//! Moving the bytes of a planned call. An aggregator that fails does no more I/O, but goes on with
//! its exchanges, so that nobody waits for it. Each rank gives its own result, and the caller has
//! them agree.

use std::ops::Range;

use super::buffers::Domain;
use super::plan::{Derived, Piece, Round};
use crate::Result;
use crate::layout::View;
use crate::protocol::router::{Exchange, Part, grow};
use crate::store::{Holes, Store};

/// Where a round's bytes lie in the buffers of its exchange. A rank sends itself nothing.
#[derive(Default)]
struct Parts {
    /// The stretch of the caller's memory that has this rank's bytes, or of the packed copy.
    own: Range<usize>,
    /// For each piece, its place within that. That of another rank is in the aggregator's buffer.
    places: Vec<Range<usize>>,
    /// This rank's pieces in others' domains.
    mine: Vec<Part>,
    /// The others' pieces in this rank's domain.
    theirs: Vec<Part>,
    theirs_len: usize,
}

impl Derived<'_> {
    /// Writes the bytes that `memory` shows of `data`. Collective.
    pub fn write(
        mut self,
        (file, holes): (&Store, Holes),
        data: &[u8],
        memory: &View,
    ) -> Result<()> {
        let (mut domain, mut inbox, mut packed) = (Domain::default(), Vec::new(), Vec::new());
        let (rank, packs) = (self.link.place().0, memory.as_contiguous().is_none());
        let (mut written, mut is_whole) = (Ok(()), false);
        while let Some(round) =
            self.schedule.next_round(|owner| packs || self.link.channel.copies_for(owner))
        {
            let parts = self.parts(&round, memory);
            if packs {
                grow(&mut packed, parts.own.end);
                for (piece, place) in parts.of(&round).filter(|(piece, _)| piece.rank == rank) {
                    memory.gather(self.in_data(piece), &mut packed[place], data, 0);
                }
            }
            let own = &(if packs { &packed } else { data })[parts.own.clone()];
            grow(&mut inbox, parts.theirs_len);
            let (outgoing, incoming) =
                ((own, &parts.mine[..]), (&mut inbox[..], &parts.theirs[..]));
            self.link.exchange(outgoing, incoming, || {
                if is_whole && written.is_ok() {
                    written = domain.write(file, holes);
                }
            })?;

            let Some(span) = round.span.as_ref().filter(|_| written.is_ok()) else { continue };
            domain.cover(span);
            // In rank order, so that where ranks overlap the highest wins, in every domain alike.
            for (piece, place) in parts.of(&round).filter(|(piece, _)| piece.owner == rank) {
                let bytes = if piece.rank == rank { &own[place] } else { &inbox[place] };
                let (view, position) = (self.schedule.view_of(piece.rank), piece.positions.start);
                view.scatter(position, bytes, &mut domain.image.bytes, span.start);
                view.mark(position, bytes.len(), &mut domain.image, span.start);
            }
            is_whole = !round.is_continued;
        }
        written.and_then(|()| domain.write(file, holes))
    }

    /// Fills the bytes that `memory` shows of `buffer`, all of which the file has. Collective.
    pub fn read(mut self, file: &Store, buffer: &mut [u8], memory: &View) -> Result<()> {
        let (mut domain, mut outbox, mut packed) = (Domain::default(), Vec::new(), Vec::new());
        let (rank, packs) = (self.link.place().0, memory.as_contiguous().is_none());
        let mut next = self.schedule.next_round(|_| packs);
        let mut loaded = domain.read(file, next.as_ref().and_then(|next| next.span.as_ref()));
        while let Some(round) = next {
            next = self.schedule.next_round(|_| packs);
            let parts = self.parts(&round, memory);
            grow(&mut packed, if packs { parts.own.end } else { 0 });
            let own = &mut (if packs { &mut packed[..] } else { &mut *buffer })[parts.own.clone()];
            grow(&mut outbox, parts.theirs_len);
            for (piece, place) in parts.of(&round).filter(|it| it.0.owner == rank && loaded.is_ok())
            {
                let bytes = if piece.rank == rank { &mut own[place] } else { &mut outbox[place] };
                let (view, position) = (self.schedule.view_of(piece.rank), piece.positions.start);
                view.gather(position, bytes, &domain.image.bytes, domain.span.start);
            }
            let (outgoing, incoming) = ((&outbox[..], &parts.theirs[..]), (own, &parts.mine[..]));
            self.link.exchange(outgoing, incoming, || {
                if loaded.is_ok() {
                    loaded = domain.read(file, next.as_ref().and_then(|next| next.span.as_ref()));
                }
            })?;
            for (piece, place) in parts.of(&round).filter(|(piece, _)| packs && piece.rank == rank)
            {
                memory.scatter(self.in_data(piece), &packed[place], buffer, 0);
            }
        }
        loaded
    }

    /// How many of this rank's bytes come before a piece of them.
    fn in_data(&self, piece: &Piece) -> u64 {
        piece.positions.start - self.schedule.start()
    }

    fn parts(&self, round: &Round, memory: &View) -> Parts {
        let (rank, mut parts) = (self.link.place().0, Parts::default());
        for piece in &round.pieces {
            let start = match memory.as_contiguous() {
                _ if piece.rank != rank => parts.theirs_len,
                None => parts.own.end,
                Some(start) => {
                    let start = (start + self.in_data(piece)) as usize;
                    if parts.own.is_empty() {
                        parts.own.start = start;
                    }
                    start - parts.own.start
                }
            };
            let place = start..start + piece.len();
            if piece.rank != rank {
                parts.theirs_len = place.end;
                parts.theirs.push((piece.rank, place.clone()));
            } else {
                parts.own.end = parts.own.start + place.end;
                parts.mine.extend((piece.owner != rank).then(|| (piece.owner, place.clone())));
            }
            parts.places.push(place);
        }
        parts
    }
}

impl Parts {
    fn of<'p>(&'p self, round: &'p Round) -> impl Iterator<Item = (&'p Piece, Range<usize>)> {
        round.pieces.iter().zip(self.places.iter().cloned())
    }
}
