//! The short way: a single request, while the lists are not in use.
//!
//! In shared memory these are transactions of their own, which touch one cache line. They are short
//! enough that the processor fetches the guarded data while it is still fetching that line.

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use super::layout::{Counts, Front, Slot};
use super::policy::Entry;
use crate::Result;
use crate::protocol::fabric::{Epoch, Payload, Transaction};
use crate::protocol::list::{END, Id};
use crate::protocol::waiting::{LockState, NOBODY};

/// Takes a slot, whose id is the reply's value. With `END` there, it names a holder in the way, or
/// `NOBODY` if only the lists can tell.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TakeSlot {
    pub(super) entry: Entry,
    /// How many requests there may be.
    pub(super) room: u64,
}

impl TakeSlot {
    #[inline(always)]
    pub(super) fn on(self, epoch: &mut impl Epoch, front: &Front) -> Result<LockState> {
        let (mut free, mut taken) = (END, 0);
        for (id, slot) in (1..).zip(&front.slots) {
            match slot.entry() {
                None => free = id,
                Some(held) if held.excludes(&self.entry) => {
                    return Ok(LockState { blocker: held.owner.rank.into(), value: END });
                }
                Some(_) => taken += 1,
            }
        }
        if free == END || front.counts.nodes != 0 || taken >= self.room {
            return Ok(LockState { blocker: NOBODY, value: END });
        }
        epoch.store(Slot::at(free), Slot::of(self.entry))?;
        Ok(LockState { blocker: NOBODY, value: free })
    }
}

impl Transaction for TakeSlot {
    type Reply = LockState;

    #[inline(always)]
    fn run(self, epoch: &mut impl Epoch, _: Payload<'_>) -> Result<LockState> {
        let front = epoch.load(0)?;
        self.on(epoch, &front)
    }
}

/// Frees a slot, unless anybody waits. Replies with how many do.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FreeSlot(pub(super) Id);

impl FreeSlot {
    #[inline(always)]
    pub(super) fn on(self, epoch: &mut impl Epoch, counts: Counts) -> Result<u32> {
        if counts.waiting_groups == 0 {
            epoch.store(Slot::at(self.0), Slot::zeroed())?;
        }
        Ok(counts.waiting_groups)
    }
}

impl Transaction for FreeSlot {
    type Reply = u32;

    #[inline(always)]
    fn run(self, epoch: &mut impl Epoch, _: Payload<'_>) -> Result<u32> {
        let counts = epoch.load(offset_of!(Front, counts))?;
        self.on(epoch, counts)
    }
}
