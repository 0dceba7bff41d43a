//! The shared pointer, in rank order.

use bytemuck::Pod;

use super::{File, Transfer};
use crate::Result;
use crate::context::{Call, Contribution};
use crate::stage::{Downstream, Reservation};

impl File {
    /// Writes every rank's `data` at the shared pointer, in rank order, and moves that past all of
    /// it. Collective; lengths may differ, or be 0.
    pub fn write_ordered<T: Pod>(&mut self, data: &[T]) -> Result<Transfer> {
        let data: &[u8] = bytemuck::cast_slice(data);
        self.collective(Call::WriteOrdered, |file, _| {
            let ready = file.ready_for_ordered(file.writable());
            let Self { team, engine, pool, .. } = file;
            let offset = engine.write_ordered((team, pool.as_mut()), ready, data)?;
            Ok(Transfer { offset, bytes: data.len() })
        })
    }

    /// Fills every rank's `buffer` from the shared pointer, in rank order. Collective; lengths may
    /// differ, or be 0.
    ///
    /// The pointer moves by the size of all the buffers, even where the file ends before that.
    pub fn read_ordered<T: Pod>(&mut self, buffer: &mut [T]) -> Result<Transfer> {
        let buffer: &mut [u8] = bytemuck::cast_slice_mut(buffer);
        self.collective(Call::ReadOrdered, |file, call| {
            let read = file.read_in_order(call, buffer)?;
            file.team.agree(call, read)
        })
    }

    /// Collective, and the inner result is this rank's alone.
    pub(super) fn read_in_order(
        &mut self,
        call: Call,
        buffer: &mut [u8],
    ) -> Result<Result<Transfer>> {
        let ready = self.readable().and_then(|()| self.engine.release_for_ordered_read(&self.team));
        let offset = self.reserve_ordered(call, ready, buffer.len())?;
        self.engine.note_carried_published();
        let read = self.engine.read_reserved(Reservation::Ordered, offset, buffer);
        Ok(read.map(|bytes| Transfer { offset, bytes }))
    }

    #[inline]
    fn ready_for_ordered(&self, allowed: Result<()>) -> Result<()> {
        allowed.and(self.engine.same_views()).and(self.engine.check())
    }

    /// Scans the lengths, reserves their total once, and returns this rank's offset. Collective.
    pub(super) fn reserve_ordered(
        &mut self,
        call: Call,
        allowed: Result<()>,
        len: usize,
    ) -> Result<u64> {
        let contribution =
            self.ready_for_ordered(allowed).map(|()| Contribution::amount(len as u64));
        let outcome = self
            .team
            .round(call, contribution, |total| self.engine.pointer.reserve_alone(total))?;
        Ok(outcome.value + outcome.before)
    }
}
