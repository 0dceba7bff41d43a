//! All ranks reading or writing their own parts at once.

use bytemuck::Pod;

use super::{File, Transfer};
use crate::context::Call;
use crate::engine::Together;
use crate::{Result, View};

impl File {
    /// Writes every rank's `data` at its own `offset`, under its own view. Collective; offsets and
    /// lengths may differ, or be 0.
    ///
    /// Where the ranks' bytes interleave finely, they are first sent to a few ranks that join them into
    /// large writes, [holes included](crate::OpenOptions::rewrite_holes). Rank 0 writes a small call by
    /// itself. After an error, any of the bytes may be missing.
    ///
    /// Where ranks write the same bytes, the result is undefined except in atomic mode.
    pub fn write_at_all<T: Pod>(&mut self, offset: u64, data: &[T]) -> Result<Transfer> {
        self.write_at_all_from(offset, data, &View::default())
    }

    /// Fills every rank's `buffer` from its own `offset`, under its own view. Collective; offsets
    /// and lengths may differ, or be 0. The count is short where the file ends.
    pub fn read_at_all<T: Pod>(&mut self, offset: u64, buffer: &mut [T]) -> Result<Transfer> {
        self.read_at_all_into(offset, buffer, &View::default())
    }

    /// [`write_at_all`](Self::write_at_all) at each rank's own pointer, which it moves. Collective.
    ///
    /// The data of ranks that have not [placed](File) their pointer goes to the shared one, in rank order.
    pub fn write_collective<T: Pod>(&mut self, data: &[T]) -> Result<Transfer> {
        let place = |file: &mut Self, call| file.place_collective(call, size_of_val(data));
        let offset = self.collective(Call::WriteAtAll, place)?;
        self.write_at_all(offset, data).inspect(|done| self.own.note_write(offset, done.bytes))
    }

    /// [`read_at_all`](Self::read_at_all) at each rank's own pointer, which it moves by the bytes
    /// read. Collective.
    pub fn read_collective<T: Pod>(&mut self, buffer: &mut [T]) -> Result<Transfer> {
        let wanted = size_of_val(buffer);
        self.read_at_all(self.own.position, buffer)
            .inspect(|done| self.own.note_read(done.bytes, wanted))
    }

    /// [`write_at_all`](Self::write_at_all) for the bytes of `data` that `memory` shows, such as the
    /// interior of an array with ghost cells. Collective. It copies them a piece at a time.
    pub fn write_at_all_from<T: Pod>(
        &mut self,
        offset: u64,
        data: &[T],
        memory: &View,
    ) -> Result<Transfer> {
        let data: &[u8] = bytemuck::cast_slice(data);
        self.collective(Call::WriteAtAll, |file, call| {
            let positions = memory.shown_of(data).and_then(|len| file.to_write(offset, len));
            let Self { team, engine, two_phase, .. } = file;
            let written =
                Together { engine, team, call }.write(two_phase, positions, (data, memory))?;
            Ok(Transfer::of(offset, written))
        })
    }

    /// [`read_at_all`](Self::read_at_all) into the bytes of `buffer` that `memory` shows.
    /// Collective.
    pub fn read_at_all_into<T: Pod>(
        &mut self,
        offset: u64,
        buffer: &mut [T],
        memory: &View,
    ) -> Result<Transfer> {
        let buffer: &mut [u8] = bytemuck::cast_slice_mut(buffer);
        self.collective(Call::ReadAtAll, |file, call| {
            let wanted = memory.shown_of(buffer).and_then(|len| file.to_read(offset, len));
            let Self { team, engine, two_phase, .. } = file;
            let bytes =
                Together { engine, team, call }.read(two_phase, wanted, (buffer, memory))?;
            Ok(Transfer { offset, bytes })
        })
    }
}
