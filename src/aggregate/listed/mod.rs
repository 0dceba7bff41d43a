//! Two-phase transfers in which ranks tell an aggregator where their bytes lie, one domain at a
//! time. They serve indexed calls, and views whose lists are too long for aggregators to keep.
//!
//! The ranks agree on a *row*: each aggregator's next domain that has anyone's bytes. They learn how
//! much all have in each, and from that how much each may send in a round, so that no rank sends or
//! receives more than a domain's length. That holds however the bytes are spread, and however often
//! the same are asked for. In a round a rank has a [`parcel`] for each aggregator, and in a
//! read it gets a reply. A [router](crate::protocol::router) joins those of a node.
//!
//! As in [`rounds`](super::rounds), an aggregator that fails goes on with its exchanges, and the
//! caller has the ranks agree on their results.
//!
//! An indexed write sends its ids once by themselves first, so that a repeated one is found before anything
//! is written.

mod parcel;
mod rows;

use std::ops::Range;

pub(super) use self::parcel::LEAST_ROOM;
use self::parcel::{Payload, pack, unpack};
use self::rows::{Own, Row, Rows};
use super::buffers::{Domain, read_exactly};
use super::domains::Domains;
use super::{Link, TwoPhase};
use crate::Result;
use crate::context::server::LeasedTag;
use crate::context::{Call, Team};
use crate::layout::{Extent, Image, List, View, copy_short};
use crate::protocol::router::Router;
use crate::store::{Holes, Store};

/// One call, as one rank sees it.
pub struct Listed<'c, L> {
    domains: (&'c Domains, &'c [usize]),
    link: Link<'c>,
    router: Router,
    list: L,
    /// Of all ranks' bytes.
    span: Range<u64>,
    call: Call,
    fills_holes: Option<bool>,
}

/// A byte that the lists have twice, and a rank that has it.
#[derive(Debug, Clone, Copy)]
pub struct Overlap {
    pub offset: u64,
    pub rank: usize,
}

impl TwoPhase {
    /// Begins a call for this rank's `list`. Collective.
    pub fn listed<L: List>(
        &mut self,
        (team, call): (&mut Team, Call),
        tag: &LeasedTag,
        list: L,
    ) -> Result<Listed<'_, L>> {
        let own = list.span();
        let tag = if team.rank() == 0 { tag.tag().into() } else { 0 };
        let all = team.max(call, &[if own.is_empty() { 0 } else { !own.start }, own.end, tag])?;
        self.listed_within((team, call), (all[2] as u16, !all[0]..all[1]), list)
    }

    /// The same, once the ranks have agreed on a tag and on the span of their bytes.
    pub(super) fn listed_within<L: List>(
        &mut self,
        (team, call): (&mut Team, Call),
        (tag, span): (u16, Range<u64>),
        list: L,
    ) -> Result<Listed<'_, L>> {
        let channel = self.take_channel(team, call)?;
        Ok(Listed {
            domains: (&self.domains, &self.aggregators),
            link: self.channel.insert(channel).link(team, tag),
            router: Router::default(),
            list,
            span,
            call,
            fills_holes: self.tuning.fills_holes,
        })
    }
}

impl<L: List> Listed<'_, L> {
    /// Whether a write of `total` bytes is to fill holes, unless that depends on other openings.
    pub fn fills_holes_of(&self, total: u64) -> Option<bool> {
        if total < self.span.end.saturating_sub(self.span.start) {
            self.fills_holes
        } else {
            Some(false)
        }
    }

    /// Finds an overlap in this rank's domains, if they have any. Only extents travel. Collective.
    pub fn find_overlap(&mut self, team: &mut Team) -> Result<Option<Overlap>> {
        let (router, link, list) = (&mut self.router, &mut self.link, &self.list);
        let mut rows = Rows::new(self.domains, list, self.span.clone(), Payload::None);
        let (mut image, mut start, mut found) = (Image::default(), 0, None);
        while let Some(Row { owners, cursors, rooms, own }) = rows.next(team, self.call)? {
            let own = own.take();
            if let Some(Own { span, .. }) = &own {
                image.reset_marks((span.end - span.start) as usize);
                start = span.start;
            }
            let mut mark = |rank, place| {
                if let Some(at) = image.mark_again(place) {
                    found.get_or_insert(Overlap { offset: start + at as u64, rank });
                }
            };
            if let Some(mut cursor) = own.and_then(|own| own.cursor) {
                list.walk(&mut cursor, |extent| {
                    mark(team.rank(), extent.in_domain..extent.in_domain + extent.len);
                    extent.len
                });
            }
            let pack = |index: usize, parcel: &mut _| {
                pack((list, &mut cursors[index]), None, parcel, Payload::None, |_, _| 0)
            };
            router.send(link, (owners, rooms), pack, || ())?;
            for (rank, parcel) in router.received() {
                unpack(parcel, |place, _| {
                    mark(rank, place);
                    0
                });
            }
        }
        Ok(found)
    }

    /// Writes the bytes that `memory` shows of `data`. Where lists overlap, each byte is any of
    /// theirs. Collective.
    pub fn write(
        mut self,
        team: &mut Team,
        (file, holes): (&Store, Holes),
        data: &[u8],
        memory: &View,
    ) -> Result<()> {
        let (router, link, list) = (&mut self.router, &mut self.link, &self.list);
        let mut rows = Rows::new(self.domains, list, self.span, Payload::Bytes);
        let (mut domain, mut written) = (Domain::default(), Ok(()));
        let fill = |extent: Extent, bytes: &mut [u8]| {
            memory.gather_short(extent.in_data, &mut bytes[..extent.len], data);
            extent.len
        };
        while let Some(Row { owners, cursors, rooms, own }) = rows.next(team, self.call)? {
            let pack = |index: usize, parcel: &mut _| {
                [pack((list, &mut cursors[index]), Some(data), parcel, Payload::Bytes, fill)[0], 0]
            };
            router.send(link, (owners, rooms), pack, || {
                let Some(Own { span, cursor, .. }) = own.take() else { return };
                written = written.clone().and_then(|()| domain.write(file, holes));
                domain.image.reset_marks(0);
                domain.cover(&span);
                let Some(mut cursor) = cursor else { return };
                list.walk_over(data, &mut cursor, |extent| {
                    domain.image.mark(extent.in_domain..extent.in_domain + extent.len);
                    fill(extent, &mut domain.image.bytes[extent.in_domain..])
                });
            })?;
            for (_, parcel) in router.received() {
                unpack(parcel, |place, bytes| {
                    copy_short(&mut domain.image.bytes[place.clone()], &bytes[..place.len()]);
                    domain.image.mark(place.clone());
                    place.len()
                });
            }
        }
        written.and_then(|()| domain.write(file, holes))
    }

    /// Fills the bytes that `memory` shows of `buffer`, all of which the file has. Collective.
    pub fn read(
        mut self,
        team: &mut Team,
        file: &Store,
        buffer: &mut [u8],
        memory: &View,
    ) -> Result<()> {
        let (router, link, list) = (&mut self.router, &mut self.link, &self.list);
        let mut rows = Rows::new(self.domains, list, self.span, Payload::Bytes);
        let mut source = Source::new(file);
        while let Some(Row { owners, cursors, rooms, own }) = rows.next(team, self.call)? {
            let mut asked = Vec::new();
            let pack = |index: usize, parcel: &mut _| {
                asked.extend(cursors[index].clone().map(|cursor| (index, cursor)));
                pack((list, &mut cursors[index]), None, parcel, Payload::Bytes, |_, _| 0)
            };
            router.send(link, (owners, rooms), pack, || {
                own.iter().for_each(|own| source.cover(own))
            })?;
            router.answer(|parcel, reply| {
                let mut end = 0;
                unpack(parcel, |place, _| {
                    end += place.len();
                    copy_short(&mut reply[end - place.len()..end], source.get(place));
                    0
                });
            });
            router.reply(link, || {
                let Some(mut cursor) = own.take().and_then(|own| own.cursor) else { return };
                list.walk(&mut cursor, |Extent { in_domain, in_data, len }| {
                    let bytes = source.get(in_domain..in_domain + len);
                    memory.scatter_short(in_data, bytes, buffer);
                    len
                });
            })?;
            for (index, mut cursor) in asked {
                let mut reply = router.reply_of(index);
                list.walk(&mut cursor, |extent| {
                    let bytes;
                    (bytes, reply) = reply.split_at(extent.len.min(reply.len()));
                    memory.scatter_short(extent.in_data, bytes, buffer);
                    bytes.len()
                });
            }
        }
        source.loaded
    }
}

/// An aggregator's current domain in a read.
struct Source<'f> {
    file: &'f Store,
    domain: Domain,
    /// Whether it has so few extents that each is read by itself.
    is_sparse: bool,
    loaded: Result<()>,
}

impl<'f> Source<'f> {
    fn new(file: &'f Store) -> Self {
        Self { file, domain: Domain::default(), is_sparse: false, loaded: Ok(()) }
    }

    fn cover(&mut self, own: &Own) {
        let len = own.span.end - own.span.start;
        self.domain.cover(&own.span);
        self.is_sparse = own.extents < len / self.file.bytes_per_call();
        if !self.is_sparse {
            self.load(0..len as usize);
        }
    }

    /// After a failure the bytes are any.
    #[inline]
    fn get(&mut self, place: Range<usize>) -> &[u8] {
        if self.is_sparse {
            self.load(place.clone());
        }
        &self.domain.image.bytes[place]
    }

    fn load(&mut self, place: Range<usize>) {
        if self.loaded.is_ok() {
            let offset = self.domain.span.start + place.start as u64;
            self.loaded = read_exactly(self.file, offset, &mut self.domain.image.bytes[place]);
        }
    }
}
