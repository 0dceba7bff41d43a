//! The file's length.

use super::File;
use crate::Result;
use crate::context::{Call, Contribution};
use crate::engine::Engine;
use crate::layout::end_of;
use crate::stage::{Downstream, Occasion};

impl File {
    /// The file's length in bytes. Not collective.
    pub fn len(&self) -> Result<u64> {
        self.team.handle.note_poll();
        self.independent("len", || self.engine.len())
    }

    /// Whether the file has no bytes. Not collective.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    /// Cuts the file to `len` bytes, or extends it with zeros. Collective, with the same `len` on
    /// all ranks.
    ///
    /// No pointer moves, except in a file that was opened to [append](crate::OpenOptions::append).
    /// There a cut takes the shared pointer back to the new end, so all calls append from there.
    ///
    /// What the [metadata cache](crate::MetadataCache) holds past `len` is dropped, and the rest is
    /// written out after the cut. So this makes room on a full disk.
    pub fn set_len(&mut self, len: u64) -> Result<()> {
        self.resize(Call::SetLen, len, |engine, len| {
            engine.store.set_len(len)?;
            engine.stages.cache.as_ref().map_or(Ok(()), |cache| cache.cut(len))
        })
    }

    /// Allocates disk space for the first `len` bytes, extending a shorter file with zeros.
    /// Collective, with the same `len` on all ranks. No pointer moves.
    pub fn preallocate(&mut self, len: u64) -> Result<()> {
        self.resize(Call::Preallocate, len, |engine, len| engine.store.preallocate(len))
    }

    fn resize(&mut self, call: Call, len: u64, how: fn(&Engine, u64) -> Result<()>) -> Result<()> {
        self.collective(call, |file, call| {
            let contribution = file
                .writable()
                .and(file.engine.release(Occasion::Collective))
                .and(end_of(0, len))
                .map(|_| Contribution::argument([len, 0]));
            let engine = &file.engine;
            let resized = file.team.round(call, contribution, |_| {
                let resized = engine.store.refresh_len().and_then(|()| how(engine, len));
                resized
                    .and(engine.release(Occasion::Collective))
                    .map(|()| 0)
                    .map_err(|error| error.on_rank(0))
            });
            engine.acquire(Occasion::Collective);
            resized?;
            if call == Call::SetLen && file.own.appends() {
                file.follow_cut(call, len)?;
            }
            file.team.agree(call, file.engine.release(Occasion::Sync))
        })
    }

    /// Takes the pointers of a file that appends back to its end. Collective.
    fn follow_cut(&mut self, call: Call, len: u64) -> Result<()> {
        let Self { team, engine, own, .. } = self;
        let end = engine.mode.view.shown_before(len);
        engine.store.witness.get().into_iter().for_each(|witness| witness.note_cut(len));
        own.note_cut(end);
        let take_back = || match engine.pointer.position()? > end {
            true => engine.pointer.set_alone(|_| Ok(end)).map(|_| 1),
            false => Ok(0),
        };
        if team.decide(call, Ok(()), take_back)? != 0 {
            engine.passes.end();
        }
        self.note_shared_move(call, |pointer, end, did| did || pointer == end)
    }
}
