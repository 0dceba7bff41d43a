//! The file's length.

use super::File;
use crate::Result;
use crate::context::{Call, Contribution};
use crate::io::Contents;
use crate::layout::end_of;

impl File {
    /// The file's length in bytes. Not collective.
    pub fn len(&self) -> Result<u64> {
        self.team.handle.note_poll();
        self.independent("len", || self.contents.len())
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
        self.resize(Call::SetLen, len, |contents, len| {
            contents.storage.set_len(len)?;
            contents.cache.as_ref().map_or(Ok(()), |cache| cache.cut(len))
        })
    }

    /// Allocates disk space for the first `len` bytes, extending a shorter file with zeros.
    /// Collective, with the same `len` on all ranks. No pointer moves.
    pub fn preallocate(&mut self, len: u64) -> Result<()> {
        self.resize(Call::Preallocate, len, |contents, len| contents.storage.preallocate(len))
    }

    fn resize(
        &mut self,
        call: Call,
        len: u64,
        how: fn(&Contents, u64) -> Result<()>,
    ) -> Result<()> {
        self.collective(call, |file, call| {
            let contribution = file
                .writable()
                .and(file.contents.flush_buffer())
                .and(file.contents.publish())
                .and(end_of(0, len))
                .map(|_| Contribution::argument([len, 0]));
            let contents = &file.contents;
            let resized = file.team.round(call, contribution, |_| {
                let resized = contents.storage.refresh_len().and_then(|()| how(contents, len));
                resized.and(contents.publish()).map(|()| 0).map_err(|error| error.on_rank(0))
            });
            contents.invalidate();
            resized?;
            if call == Call::SetLen && file.own.appends() {
                file.follow_cut(call, len)?;
            }
            file.team.agree(call, file.contents.flush())
        })
    }

    /// Takes the pointers of a file that appends back to its end. Collective.
    fn follow_cut(&mut self, call: Call, len: u64) -> Result<()> {
        let Self { team, contents, own, .. } = self;
        let end = contents.view.shown_before(len);
        contents.storage.witness().inspect(|witness| witness.note_cut(len));
        own.note_cut(end);
        let take_back = |_| match contents.pointer.position()? > end {
            true => contents.pointer.set_alone(|_| Ok(end)).map(|_| 1),
            false => Ok(0),
        };
        if team.round(call, Ok(Contribution::default()), take_back)?.value != 0 {
            contents.passes.end();
        }
        self.note_shared_move(call, |pointer, end, did| did || pointer == end)
    }
}
