//! The sequence's part of the home's window, and the transactions on it.

use bytemuck::{Pod, Zeroable};

use crate::Result;
use crate::protocol::fabric::{Epoch, Payload, Transaction};
use crate::protocol::pointer::MAX_RESERVATION;
use crate::protocol::words::WORD;

/// A slot is 0, or a length above its rank plus one.
const RANK_BITS: u32 = 24;
/// The most offsets in one reply.
const COLLECTED: usize = 8;

/// Where the parts are: a [`Head`], a [`Mark`], the slots, and for each rank a count and a mailbox.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SequenceShape {
    pub start: u64,
    pub slots: u64,
    /// How many results a rank may have in the table. The next in order is taken besides.
    pub quota: u64,
}

impl SequenceShape {
    fn slot(self, index: u64) -> usize {
        self.mark() + size_of::<Mark>() + (index % self.slots) as usize * WORD
    }

    fn mark(self) -> usize {
        self.start as usize + size_of::<Head>()
    }

    /// How many offsets `rank` has ever been given. That of the rank after the last ends the table.
    pub fn count(self, rank: u64) -> usize {
        self.slot(0) + (self.slots + rank * (self.quota + 2)) as usize * WORD
    }

    fn offset(self, rank: u64, number: u64) -> usize {
        self.count(rank) + (1 + number % (self.quota + 1)) as usize * WORD
    }
}

#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Head {
    /// The first index that has no offset.
    next: u64,
    /// How many from there on the placer is reserving for, or 0 if there is no placer.
    claimed: u64,
    /// Where the last result that has an offset ends.
    end: u64,
}

/// A place in the sequence, up to which the ranks are making their results durable.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Mark {
    pub index: u64,
    /// Where the results before that end.
    pub end: u64,
    /// How many ranks have done so.
    pub confirmed: u64,
}

impl Mark {
    pub const LOOKS: u64 = 0;
    pub const CONFIRMS: u64 = 1;
    /// Moves it to the first index that has no offset. All ranks must have confirmed it.
    pub const RENEWS: u64 = 2;
}

/// Does one of those with the mark, and replies with it.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct AtMark {
    pub shape: SequenceShape,
    pub action: u64,
}

impl Transaction for AtMark {
    type Reply = Mark;

    fn run(self, epoch: &mut impl Epoch, _: Payload<'_>) -> Result<Mark> {
        let mut mark: Mark = epoch.load(self.shape.mark())?;
        mark.confirmed += u64::from(self.action == Mark::CONFIRMS);
        if self.action == Mark::RENEWS {
            let head: Head = epoch.load(self.shape.start as usize)?;
            mark = Mark { index: head.next, end: head.end, confirmed: 0 };
        }
        epoch.store(self.shape.mark(), mark).map(|()| mark)
    }
}

/// What the caller does first.
pub const LOOKS: u64 = 0;
pub const PLACES: u64 = 1;
pub const GIVES_UP: u64 = 2;

/// What became of an offer.
pub const LATER: u64 = 0;
pub const ACCEPTED: u64 = 1;
pub const REPEATED: u64 = 2;

/// Ends the caller's time as the placer, if it was that; offers a result; claims the run that is
/// complete, if nobody has; and collects the caller's offsets.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Step {
    pub shape: SequenceShape,
    pub rank: u64,
    pub action: u64,
    /// The offset of the run that it [places](PLACES).
    pub start: u64,
    pub index: u64,
    pub len: u64,
    /// How many of its results are in the table or its mailbox.
    pub offered: u64,
    /// How many offsets it has ever collected.
    pub collected: u64,
}

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Reply {
    pub next: u64,
    pub verdict: u64,
    /// Not 0 if the caller is now the placer, of a run of `total` bytes.
    pub claimed: u64,
    pub total: u64,
    /// How many offsets its mailbox has. These are the first of them.
    pub due: u64,
    pub offsets: [u64; COLLECTED],
}

impl Step {
    fn place(self, epoch: &mut impl Epoch, head: Head) -> Result<Head> {
        let mut offset = self.start;
        for index in head.next..head.next + head.claimed {
            let slot: u64 = epoch.load(self.shape.slot(index))?;
            let owner = (slot & ((1 << RANK_BITS) - 1)) - 1;
            let count: u64 = epoch.load(self.shape.count(owner))?;
            epoch.store(self.shape.offset(owner, count), offset)?;
            epoch.store(self.shape.count(owner), count + 1)?;
            epoch.store(self.shape.slot(index), 0_u64)?;
            offset += slot >> RANK_BITS;
        }
        Ok(Head { next: head.next + head.claimed, claimed: 0, end: offset })
    }

    fn offer(self, epoch: &mut impl Epoch, next: u64) -> Result<u64> {
        let Some(ahead) = self.index.checked_sub(next) else { return Ok(REPEATED) };
        if ahead >= self.shape.slots {
            Ok(LATER)
        } else if epoch.load::<u64>(self.shape.slot(self.index))? != 0 {
            Ok(REPEATED)
        } else if self.offered >= self.shape.quota + u64::from(ahead == 0) {
            Ok(LATER)
        } else {
            epoch.store(self.shape.slot(self.index), self.len << RANK_BITS | (self.rank + 1))?;
            Ok(ACCEPTED)
        }
    }

    /// The number and the total length of the results from `next` on, as far as there is no gap.
    fn measure(self, epoch: &mut impl Epoch, next: u64) -> Result<(u64, u64)> {
        let (mut count, mut total) = (0, 0);
        while count < self.shape.slots
            && let slot @ 1.. = epoch.load::<u64>(self.shape.slot(next + count))?
            && total + (slot >> RANK_BITS) <= MAX_RESERVATION
        {
            (count, total) = (count + 1, total + (slot >> RANK_BITS));
        }
        Ok((count, total))
    }
}

impl Transaction for Step {
    const REVISITS: bool = true;
    type Reply = Reply;

    fn run(self, epoch: &mut impl Epoch, _: Payload<'_>) -> Result<Reply> {
        let before: Head = epoch.load(self.shape.start as usize)?;
        let mut head = match self.action {
            PLACES => self.place(epoch, before)?,
            GIVES_UP => Head { claimed: 0, ..before },
            _ => before,
        };
        let verdict = self.offer(epoch, head.next)?;
        let mut reply = Reply { next: head.next, verdict, ..Reply::zeroed() };
        if head.claimed == 0 && self.action != GIVES_UP {
            (reply.claimed, reply.total) = self.measure(epoch, head.next)?;
            head.claimed = reply.claimed;
        }
        if head != before {
            epoch.store(self.shape.start as usize, head)?;
        }
        let count: u64 = epoch.load(self.shape.count(self.rank))?;
        reply.due = count - self.collected;
        for (offset, number) in reply.offsets.iter_mut().zip(self.collected..count) {
            *offset = epoch.load(self.shape.offset(self.rank, number))?;
        }
        Ok(reply)
    }
}
