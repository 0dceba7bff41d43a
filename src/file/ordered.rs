//! The shared pointer, in rank order.

use bytemuck::Pod;

use super::{File, Transfer};
use crate::Result;
use crate::team::{Ballot, Call};

impl File {
    /// Writes every rank's `data` at the shared pointer, in rank order, and moves that past all of
    /// it. Collective; lengths may differ, or be 0.
    pub fn write_ordered<T: Pod>(&mut self, data: &[T]) -> Result<Transfer> {
        let data: &[u8] = bytemuck::cast_slice(data);
        self.collective(Call::WriteOrdered, |file, call| {
            let offset = file.reserve_ordered(call, file.writable(), data.len())?;
            let stored = file.store(offset, data);
            file.team.agree(call, stored)
        })
    }

    /// Fills every rank's `buffer` from the shared pointer, in rank order. Collective; lengths may
    /// differ, or be 0.
    ///
    /// The pointer moves by the size of all the buffers, even where the file ends before that.
    pub fn read_ordered<T: Pod>(&mut self, buffer: &mut [T]) -> Result<Transfer> {
        let buffer: &mut [u8] = bytemuck::cast_slice_mut(buffer);
        self.collective(Call::ReadOrdered, |file, call| {
            let offset = file.reserve_ordered(call, file.readable(), buffer.len())?;
            let loaded = file.load(offset, buffer);
            file.team.agree(call, loaded)
        })
    }

    /// Scans the lengths, reserves their total once, and returns this rank's offset. Collective.
    fn reserve_ordered(&mut self, call: Call, allowed: Result<()>, len: usize) -> Result<u64> {
        let ballot = allowed.map(|()| Ballot::amount(len as u64));
        let verdict = self.team.round(call, ballot, |total| self.pointer.reserve_alone(total))?;
        Ok(verdict.value + verdict.before)
    }
}
