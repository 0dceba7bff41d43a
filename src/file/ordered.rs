//! The shared pointer, in rank order.

use bytemuck::Pod;

use super::{File, Transfer};
use crate::Result;
use crate::context::{Call, Contribution};
use crate::stage::{Buffer, Downstream, Reservation};

impl File {
    /// Writes every rank's `data` at the shared pointer, in rank order, and moves that past all of
    /// it. Collective; lengths may differ, or be 0.
    pub fn write_ordered<T: Pod>(&mut self, data: &[T]) -> Result<Transfer> {
        let data: &[u8] = bytemuck::cast_slice(data);
        self.collective(Call::WriteOrdered, |file, call| {
            let ready = file.ready_for_ordered(file.writable());
            let Self { team, engine, pool, .. } = file;
            let write =
                |offset, bytes: &[u8]| engine.write_reserved(Reservation::Ordered, offset, bytes);
            if let Some(buffer) = engine.buffer()
                && let Some(longest) = buffer.longest_piece()
            {
                let (offset, is_written) =
                    engine.stages.results.ahead_of((&*engine, call), team, |team, is_next| {
                        engine.carry_ordered(
                            team,
                            (call, is_next.and(ready.clone())),
                            (buffer, longest),
                            data,
                        )
                    })?;
                if !is_written {
                    team.agree(call, write(offset, data))?;
                }
                return Ok(Transfer { offset, bytes: data.len() });
            }
            let pool =
                pool.as_mut().filter(|_| !engine.buffer().is_some_and(Buffer::writes_behind));
            pool.iter().for_each(|pool| pool.offer(data));
            let reserved =
                engine.reserve_together(team, call, ready.map(|()| data.len() as u64))?;
            let offset = reserved.value + reserved.before;
            let written =
                pool.map_or_else(|| write(offset, data), |pool| pool.write(offset, data, write));
            // Copies into the ring cannot fail, so there is nothing to agree on.
            if let Some(buffer) = engine.buffer().filter(|buffer| buffer.absorbs(reserved.total)) {
                buffer.finish_step();
            } else {
                team.agree(call, written)?;
                engine.note_direct_write();
            }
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
            let offset = file.reserve_ordered(call, file.readable(), buffer.len())?;
            let read = file.engine.read_reserved(Reservation::Ordered, offset, buffer);
            Ok(Transfer { offset, bytes: file.team.agree(call, read)? })
        })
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
