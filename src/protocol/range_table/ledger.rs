//! The threads that wait in a [spread table](super::spread) while they hold guards, each with all
//! that it holds and wants. No shard sees a cycle through several, so they are looked for here.
//!
//! It is a second store after the first shard's, in which nothing is ever granted.

use bytemuck::{Pod, Zeroable};

use super::layout::{HELD, PASSING, Status, TableShape};
use super::nesting::{CYCLE, UPGRADE};
use super::policy::{Entry, Owner};
use super::steps::{FULL, entries};
use super::store::Store;
use crate::Result;
use crate::protocol::fabric::{Epoch, Payload, Transaction};
use crate::protocol::list::{END, Id};

/// Notes the payload's requests, unless the wait would close a cycle.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Enter {
    pub(super) shape: TableShape,
    pub(super) owner: Owner,
    /// So many of the requests are held, and the rest are wanted. There is at least one of each.
    pub(super) held: usize,
}

/// A thread's two groups in the ledger, or in `wanted` why it has none.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Entered {
    held: Id,
    pub(super) wanted: Id,
}

impl Transaction for Enter {
    const REVISITS: bool = true;
    type Reply = Entered;

    fn run(self, epoch: &mut impl Epoch, payload: Payload<'_>) -> Result<Entered> {
        let all: Vec<Entry> = entries(payload.input, self.owner).collect();
        let (held, wanted) = all.split_at(self.held);
        let status = |state| Status { state, ..Status::zeroed() };
        with_ledger(epoch, self.shape, |store| {
            let Some(held) = store.insert(held.iter().copied(), status(HELD))? else {
                return Ok(Entered { held: END, wanted: FULL });
            };
            let refusal = if store.is_shared_upgrade(wanted)? {
                UPGRADE
            } else if store.closes_cycle(self.owner, wanted)? {
                CYCLE
            } else if let Some(wanted) = store.insert(wanted.iter().copied(), status(PASSING))? {
                return Ok(Entered { held, wanted });
            } else {
                FULL
            };
            store.remove(held, |_, _| Ok(()))?;
            Ok(Entered { held: END, wanted: refusal })
        })
    }
}

/// Takes out what [`Enter`] noted.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Leave {
    pub(super) shape: TableShape,
    pub(super) entered: Entered,
}

impl Transaction for Leave {
    const REVISITS: bool = true;
    type Reply = ();

    fn run(self, epoch: &mut impl Epoch, _: Payload<'_>) -> Result<()> {
        with_ledger(epoch, self.shape, |store| {
            store.remove(self.entered.wanted, |_, _| Ok(()))?;
            store.remove(self.entered.held, |_, _| Ok(()))
        })
    }
}

fn with_ledger<'e, E: Epoch, T>(
    epoch: &'e mut E,
    shape: TableShape,
    body: impl FnOnce(&mut Store<'_, After<'e, E>>) -> Result<T>,
) -> Result<T> {
    let epoch = &mut After { epoch, start: shape.bytes() };
    let front = epoch.load(0)?;
    Store::with(epoch, shape, front, body)
}

/// The window from byte `start` on.
struct After<'e, E> {
    epoch: &'e mut E,
    start: usize,
}

impl<E: Epoch> Epoch for After<'_, E> {
    fn read(&mut self, at: usize, buffer: &mut [u8]) -> Result<()> {
        self.epoch.read(self.start + at, buffer)
    }

    fn write(&mut self, at: usize, data: &[u8]) -> Result<()> {
        self.epoch.write(self.start + at, data)
    }
}
