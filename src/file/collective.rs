//! All ranks reading or writing their own parts at once.

use bytemuck::Pod;

use super::{File, Transfer};
use crate::context::{Call, Team};
use crate::engine::Engine;
use crate::stage::{Downstream, Occasion};
use crate::{Error, Result, View};

impl File {
    /// Writes every rank's `data` at its own `offset`, under its own view. Collective; offsets and
    /// lengths may differ, or be 0.
    ///
    /// Where the ranks' bytes interleave finely, they are first sent to a few ranks that join them
    /// into large writes. Holes are never written, unless [the options
    /// allow that](crate::OpenOptions::rewrite_holes). After an error, any of the bytes may be missing.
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
            let positions = team.agree(call, engine.release(Occasion::Access).and(positions))?;
            let tag = team.handle.context.lease_tag();
            match two_phase.plan(
                (team, call),
                &tag,
                (&engine.mode.view, engine.mode.is_atomic),
                positions.clone(),
            )? {
                Some(plan) => write_by_aggregators(engine, team, call, |team| {
                    plan.write(team, &engine.store, data, memory)
                }),
                None => {
                    agree_on_write(team, call, engine.write_from(positions.clone(), data, memory))
                }
            }?;
            Ok(Transfer::of(offset, positions))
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
            let (wanted, len) = len_to_read(engine, team, call, wanted)?;
            let positions = engine.mode.view.clip(&wanted, &(0..len));
            let tag = team.handle.context.lease_tag();
            let read = match two_phase.plan(
                (team, call),
                &tag,
                (&engine.mode.view, engine.mode.is_atomic),
                positions.clone(),
            )? {
                Some(plan) => plan
                    .read(team, &engine.store, buffer, memory)
                    .map(|()| Transfer::of(offset, positions)),
                None => engine
                    .read_into(positions, buffer, memory)
                    .map(|bytes| Transfer { offset, bytes }),
            };
            team.agree(call, read)
        })
    }
}

/// Runs a two-phase `write` with the hosts' caches in step, and has the ranks agree on its result.
/// Collective.
pub(super) fn write_by_aggregators(
    engine: &Engine,
    team: &mut Team,
    call: Call,
    write: impl FnOnce(&mut Team) -> Result<()>,
) -> Result<()> {
    // A rank's own writes keep their order, whichever host makes them for it.
    engine.release_all(team, call)?;
    // An aggregator that rewrites holes must read what they hold by now.
    engine.acquire(Occasion::Collective);
    let written = write(team);
    engine.acquire(Occasion::Collective);
    agree_on_write(team, call, written.and(engine.release(Occasion::Collective)))
}

fn agree_on_write(team: &mut Team, call: Call, written: Result<()>) -> Result<()> {
    // No range can name what is missing: an aggregator's offsets are not positions in a view.
    team.agree(call, written.map_err(|error| error.leaving_only(0..0)))
}

/// Begins a read whose `arguments` each rank has checked, and gives the file's length with them.
/// Collective.
pub(super) fn len_to_read<T>(
    engine: &Engine,
    team: &mut Team,
    call: Call,
    arguments: Result<T>,
) -> Result<(T, u64)> {
    // Other hosts measure the file and read it for this rank, and must see its own writes.
    let ready = engine.release(Occasion::Collective).and(arguments);
    if engine.access.write {
        engine.acquire(Occasion::Collective);
    }
    let len =
        team.decide(call, ready.as_ref().map(drop).map_err(Error::clone), || engine.store.len())?;
    Ok((ready?, len))
}
