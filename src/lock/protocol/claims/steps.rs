//! The transactions of the claims protocol.

use bytemuck::{Pod, Zeroable};

use super::policy::{Claim, Entry, HELD, Owner, WAITING, WAITING_WHILE_HOLDING};
use super::store::{END, Id, Shape, Store};
use crate::Result;
use crate::fabric::{Epoch, Payload, Transaction};
use crate::lock::protocol::{NOBODY, Standing};
use crate::service::Procedure;

/// Why a request was neither granted nor queued. These stand in place of a group.
pub const FULL: u64 = u64::MAX;
pub const UPGRADE: u64 = u64::MAX - 1;
pub const CYCLE: u64 = u64::MAX - 2;

/// Asks for the claims in the payload. The reply's value is their group.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Join {
    pub(super) shape: Shape,
    pub(super) owner: Owner,
    pub(super) is_holding: u32,
    pub(super) may_wait: u32,
}

impl Transaction for Join {
    const PROCEDURE: Option<Procedure> = Some(Procedure::ClaimsJoin);
    const REVISITS: bool = true;
    type Reply = Standing;

    #[inline]
    fn run(self, epoch: &mut impl Epoch, payload: Payload<'_>) -> Result<Standing> {
        let store = &mut Store { epoch, shape: self.shape };
        let entries = |state| {
            let claims =
                payload.input.chunks_exact(size_of::<Claim>()).map(bytemuck::pod_read_unaligned);
            claims.map(move |claim| Entry { claim, owner: self.owner, state })
        };
        let waiting = if self.is_holding != 0 { WAITING_WHILE_HOLDING } else { WAITING };
        let mut blocker = None;
        for entry in entries(waiting) {
            blocker = store.blocker(END, &entry)?;
            if blocker.is_some() {
                break;
            }
        }
        let value = match blocker {
            None => store.insert(entries(HELD))?.unwrap_or(FULL),
            Some(_) if self.may_wait == 0 => END,
            Some(_) => match store.hazard(entries(waiting))? {
                Some(refusal) => refusal,
                None => {
                    let group = store.insert(entries(waiting))?;
                    store.set_waiting(self.owner.rank, group.unwrap_or(END))?;
                    group.unwrap_or(FULL)
                }
            },
        };
        Ok(Standing { blocker: blocker.map_or(NOBODY, |entry| entry.owner.rank.into()), value })
    }
}

/// Gives a group up. The payload's output gets a bit for each rank that now has its claims.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Release {
    pub(super) shape: Shape,
    pub(super) group: Id,
}

impl Transaction for Release {
    const PROCEDURE: Option<Procedure> = Some(Procedure::ClaimsRelease);
    const REVISITS: bool = true;
    type Reply = ();

    #[inline]
    fn run(self, epoch: &mut impl Epoch, payload: Payload<'_>) -> Result<()> {
        let store = &mut Store { epoch, shape: self.shape };
        let woken = payload.output;
        woken.fill(0);
        let mut id = self.group;
        while id != END {
            let node = store.node(id)?;
            store.remove(id, &node)?;
            store.find(node.entry.claim, |_, other| {
                if other.state != HELD && other.claim.conflicts_with(node.entry.claim) {
                    woken[other.owner.rank as usize / 8] |= 1 << (other.owner.rank % 8);
                }
                None::<()>
            })?;
            id = node.next_in_group;
        }
        for (byte, bits) in (0..).zip(woken) {
            for rank in ranks_in(byte, *bits) {
                if !store.try_grant(rank)? {
                    *bits &= !(1 << (rank % 8));
                }
            }
        }
        Ok(())
    }
}

/// The ranks that one byte of a set names.
pub fn ranks_in(byte: u32, bits: u8) -> impl Iterator<Item = u32> {
    (0..u8::BITS - bits.leading_zeros())
        .filter(move |bit| bits >> bit & 1 != 0)
        .map(move |bit| 8 * byte + bit)
}

/// Like [`Release`] for a group that is waited for, unless it has been granted meanwhile.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Leave(pub(super) Release);

impl Transaction for Leave {
    const PROCEDURE: Option<Procedure> = Some(Procedure::ClaimsLeave);
    const REVISITS: bool = true;
    type Reply = Standing;

    fn run(self, epoch: &mut impl Epoch, payload: Payload<'_>) -> Result<Standing> {
        let store = &mut Store { epoch, shape: self.0.shape };
        let Entry { owner, state, .. } = store.node(self.0.group)?.entry;
        if state == HELD {
            payload.output.fill(0);
            return Ok(Standing { blocker: NOBODY, value: 0 });
        }
        // A waiter in the way waits for someone itself, and in the end for a holder.
        let (mut group, mut blocker) = (self.0.group, owner.rank);
        while let Some(entry) = store.group_blocker(group)? {
            blocker = entry.owner.rank;
            group = if entry.state == HELD { END } else { store.waiting(blocker)? };
        }
        store.set_waiting(owner.rank, END)?;
        self.0.run(epoch, payload)?;
        Ok(Standing { blocker: blocker.into(), value: 0 })
    }
}

impl<E: Epoch> Store<'_, E> {
    /// An entry in the way of `waiter`, which is node `id`, or `END` if it is only arriving.
    #[inline]
    fn blocker(&mut self, id: Id, waiter: &Entry) -> Result<Option<Entry>> {
        let mut came_earlier = true;
        self.find(waiter.claim, |other_id, other| {
            came_earlier &= other_id != id;
            other.blocks(waiter, came_earlier).then_some(*other)
        })
    }

    fn group_blocker(&mut self, mut id: Id) -> Result<Option<Entry>> {
        while id != END {
            let node = self.node(id)?;
            if let Some(blocker) = self.blocker(id, &node.entry)? {
                return Ok(Some(blocker));
            }
            id = node.next_in_group;
        }
        Ok(None)
    }

    /// Grants the group that `rank` waits for, if nothing is in its way.
    fn try_grant(&mut self, rank: u32) -> Result<bool> {
        let mut id = self.waiting(rank)?;
        if id == END || self.group_blocker(id)?.is_some() {
            return Ok(false);
        }
        while id != END {
            self.set_state(id, HELD)?;
            id = self.node(id)?.next_in_group;
        }
        self.set_waiting(rank, END).map(|()| true)
    }

    /// Why waiting for these entries could last for ever, if it could.
    ///
    /// Only an owner that holds something can close a cycle, and such owners wait only for holders.
    /// So it is enough to follow who holds what the waiting holders want.
    #[cold]
    fn hazard(&mut self, entries: impl Iterator<Item = Entry>) -> Result<Option<u64>> {
        let mut wanted: Vec<_> =
            entries.filter(|entry| entry.state == WAITING_WHILE_HOLDING).collect();
        let Some(me) = wanted.first().map(|entry| entry.owner) else { return Ok(None) };
        for entry in &wanted {
            let own = |_, held: &Entry| {
                (held.owner == me && entry.claim.upgrades(held.claim)).then_some(())
            };
            if self.blocker(END, entry)?.is_some() && self.find(entry.claim, own)?.is_some() {
                return Ok(Some(UPGRADE));
            }
        }
        let mut is_followed = vec![false; self.shape.ranks as usize];
        let mut holders = Vec::new();
        while let Some(entry) = wanted.pop() {
            self.find(entry.claim, |_, other| {
                holders.extend(other.blocks(&entry, false).then_some(other.owner));
                None::<()>
            })?;
            for holder in holders.drain(..) {
                if holder == me {
                    return Ok(Some(CYCLE));
                }
                let mut id = self.waiting(holder.rank)?;
                if id == END
                    || is_followed[holder.rank as usize]
                    || self.node(id)?.entry.owner != holder
                {
                    continue;
                }
                is_followed[holder.rank as usize] = true;
                while id != END {
                    let node = self.node(id)?;
                    wanted.push(node.entry);
                    id = node.next_in_group;
                }
            }
        }
        Ok(None)
    }
}
