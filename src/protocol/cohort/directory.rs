//! The home's share of the lock: which nodes have rights, which wait, and the value as it last came
//! home.
//!
//! Nodes wait in one queue. A waiter takes its rights itself, on a [`DirectoryRequest`] that finds nobody in its
//! way. Only the first is woken to look, so a visit costs the same at any number of nodes.

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use super::shape::{CohortShape, RankLocation, Rights};
use crate::Result;
use crate::protocol::fabric::{Epoch, Layout, Payload, Transaction};
use crate::protocol::list::{END, Id, Links, List};

/// The start of the window. A [`Slot`] for each node follows, and then the value.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    /// A node that may write is the only one here.
    holders: Links,
    queue: Links,
    waiting_writers: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Slot {
    among_holders: Links,
    holder: Holder,
    in_queue: Links,
    waiter: Waiter,
}

/// A node that has rights.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Holder {
    rights: Rights,
    /// Of the rank that fetched them last.
    pub location: RankLocation,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Waiter {
    rank: u32,
    writes: u32,
    /// A reader with no writer before it need not be first.
    may_pass: u32,
    /// A wake-up has been sent, and no visit since has said that it was taken.
    is_woken: u32,
}

const HOLDERS: List = list(offset_of!(Header, holders), offset_of!(Slot, among_holders));
const QUEUE: List = list(offset_of!(Header, queue), offset_of!(Slot, in_queue));

const fn list(head: usize, in_slot: usize) -> List {
    List { head, members: size_of::<Header>() + in_slot, stride: size_of::<Slot>() }
}

fn id_of(node: u32) -> Id {
    Id::from(node) + 1
}

fn slot_at(id: Id) -> usize {
    size_of::<Header>() + (id as usize - 1) * size_of::<Slot>()
}

fn holder_at(id: Id) -> usize {
    slot_at(id) + offset_of!(Slot, holder)
}

fn waiter_at(id: Id) -> usize {
    slot_at(id) + offset_of!(Slot, waiter)
}

fn value_at(shape: CohortShape) -> usize {
    slot_at(id_of(shape.nodes))
}

pub fn layout(shape: CohortShape) -> Layout {
    Layout { words: 0, bytes: value_at(shape) + shape.value_len }
}

/// Sets the first value, which is the input.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Deposit(pub CohortShape);

impl Transaction for Deposit {
    type Reply = ();

    fn run(self, epoch: &mut impl Epoch, payload: Payload<'_>) -> Result<()> {
        epoch.write(value_at(self.0), payload.input)
    }
}

/// What a visit asks for. One thread of a node at a time may be in the queue.
pub type Opcode = u32;
/// Nothing: it only brings rights home.
pub const RETURN: Opcode = 0;
/// Rights, if they need not be waited for.
pub const TRY: Opcode = 1;
/// Rights, or else a place in the queue.
pub const JOIN: Opcode = 2;
/// Rights, from that place.
pub const LOOK: Opcode = 3;
/// Rights, or else to leave the queue.
pub const QUIT: Opcode = 4;
/// Only who is in its way.
pub const PEEK: Opcode = 5;

/// Rights on their way home.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ReturnedRights {
    /// Whose they were.
    pub node: u32,
    pub rights: Rights,
}

/// Brings rights home, and then carries out its opcode. The input is the value if they include the right
/// to write, and the output is the value if rights are granted.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct DirectoryRequest {
    pub shape: CohortShape,
    pub returned: ReturnedRights,
    pub location: RankLocation,
    pub opcode: Opcode,
    pub writes: u32,
    /// Whether the visitor has taken a wake-up since its last visit.
    pub has_woken: u32,
    /// Whether it has just recalled the returning node, which then goes behind the other holders.
    pub has_recalled: u64,
}

/// What a visit found.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Report {
    pub outcome: u32,
    /// Unless it is [`GRANTED`]: the first holder, which is zeroed if there is none.
    pub holder: Holder,
    /// Whether there are more holders than that one.
    pub has_more: u32,
    /// If it is [`BEHIND`]: the rank that is before the visitor.
    pub ahead: u32,
    /// If it is [`GRANTED`]: whether a node now waits for those rights.
    pub is_awaited: u32,
    /// Whether a wake-up is on its way to the visitor.
    pub is_woken: u32,
    /// The rank that the visitor must wake, plus 1.
    pub wakes: u32,
}

pub const GRANTED: u32 = 1;
/// Only holders are in the way.
pub const HELD: u32 = 2;
/// It is another node's turn first.
pub const BEHIND: u32 = 3;

impl Holder {
    pub fn is_someone(&self) -> bool {
        self.rights != Rights::NONE
    }
}

impl Transaction for DirectoryRequest {
    const REVISITS: bool = true;

    type Reply = Report;

    fn run(self, epoch: &mut impl Epoch, payload: Payload<'_>) -> Result<Report> {
        let has_returned = self.returned.rights != Rights::NONE;
        if has_returned || self.has_recalled != 0 {
            self.unpack(epoch, payload.input)?;
        }
        let (mut report, header) = (Report::zeroed(), epoch.load::<Header>(0)?);
        let (me, mut first) = (id_of(self.location.node), header.queue.next);
        let mut has_news = has_returned;
        if self.opcode != RETURN {
            let has_left = self.ask(epoch, header, &mut report)?;
            if has_left && first == me {
                (first, has_news) = (QUEUE.next(epoch, END)?, true);
            }
            // A visitor that is first has just seen the news.
            has_news &= first != me || self.opcode == TRY;
        }
        if has_news && first != END {
            report.wakes = wake(epoch, first)?;
        }
        match report.outcome {
            GRANTED if !payload.output.is_empty() => {
                epoch.read(value_at(self.shape), payload.output)?
            }
            _ => payload.output.fill(0),
        }
        Ok(report)
    }
}

impl DirectoryRequest {
    fn unpack(self, epoch: &mut impl Epoch, value: &[u8]) -> Result<()> {
        let id = id_of(self.returned.node);
        let had = epoch.load::<Holder>(holder_at(id))?.rights;
        let rights = had.minus(self.returned.rights);
        if had == Rights::NONE {
            return Ok(());
        } else if rights == Rights::NONE {
            HOLDERS.remove(epoch, id)?;
        } else if self.has_recalled != 0 {
            HOLDERS.remove(epoch, id)?;
            HOLDERS.push_back(epoch, id)?;
        }
        if !value.is_empty() {
            epoch.write(value_at(self.shape), value)?;
        }
        epoch.store(holder_at(id) + offset_of!(Holder, rights), rights)
    }

    /// Runs the opcode, and tells whether the visitor has left the queue.
    fn ask(self, epoch: &mut impl Epoch, header: Header, report: &mut Report) -> Result<bool> {
        let Self { location, opcode, writes, has_woken, .. } = self;
        let (me, is_queued) = (id_of(location.node), !matches!(opcode, TRY | JOIN));
        let (mut waiter, before) = if is_queued {
            let slot: Slot = epoch.load(slot_at(me))?;
            (slot.waiter, slot.in_queue.previous)
        } else {
            let may_pass = (writes == 0 && header.waiting_writers == 0).into();
            (Waiter { rank: location.rank, writes, may_pass, is_woken: 0 }, header.queue.previous)
        };
        if header.holders.next != END {
            report.holder = epoch.load(holder_at(header.holders.next))?;
            report.has_more = (header.holders.next != header.holders.previous).into();
        }
        let Rights { reads, writes: is_written } = report.holder.rights;
        report.outcome = if before != END && waiter.may_pass == 0 {
            report.ahead = epoch.load::<Waiter>(waiter_at(before))?.rank;
            BEHIND
        } else if is_written != 0 || writes != 0 && reads != 0 {
            HELD
        } else {
            GRANTED
        };
        if opcode == PEEK {
            return Ok(false);
        }

        waiter.is_woken &= !has_woken;
        report.is_woken = waiter.is_woken;
        let stays = report.outcome != GRANTED && matches!(opcode, JOIN | LOOK);
        let mut writers = header.waiting_writers;
        if stays {
            epoch.store(waiter_at(me), waiter)?;
        }
        if stays && !is_queued {
            QUEUE.push_back(epoch, me)?;
            writers += u64::from(writes);
        } else if is_queued && !stays {
            QUEUE.remove(epoch, me)?;
            writers -= u64::from(writes);
        }
        if writers != header.waiting_writers {
            epoch.store(offset_of!(Header, waiting_writers), writers)?;
        }
        if report.outcome == GRANTED {
            // A writer was first, so any other waiter is behind it.
            let is_followed = is_queued && header.queue.previous != me;
            report.is_awaited = (writers > 0 || writes != 0 && is_followed).into();
            self.grant(epoch, header)?;
        }
        Ok(is_queued && !stays)
    }

    fn grant(self, epoch: &mut impl Epoch, header: Header) -> Result<()> {
        let me = id_of(self.location.node);
        let had = match header.holders.next {
            END => Rights::NONE,
            _ => epoch.load::<Holder>(holder_at(me))?.rights,
        };
        if had == Rights::NONE {
            HOLDERS.push_back(epoch, me)?;
        }
        let rights = had.plus(Rights::granted(self.writes));
        epoch.store(holder_at(me), Holder { rights, location: self.location })
    }
}

/// The rank to wake for waiter `id`, plus 1, unless it has a wake-up already.
fn wake(epoch: &mut impl Epoch, id: Id) -> Result<u32> {
    let waiter: Waiter = epoch.load(waiter_at(id))?;
    if waiter.is_woken != 0 {
        return Ok(0);
    }
    epoch.store(waiter_at(id), Waiter { is_woken: 1, ..waiter })?;
    Ok(waiter.rank + 1)
}
