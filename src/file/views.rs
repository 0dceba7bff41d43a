//! Setting a view, and transfers whose memory has one too.

use std::io::SeekFrom;
use std::ops::Range;

use bytemuck::Pod;

use super::{File, Transfer};
use crate::context::{Call, Contribution};
use crate::stage::{Downstream, Occasion};
use crate::{Error, Result, View};

impl File {
    /// Sets which bytes of the file this rank sees, and puts the shared and individual pointers at
    /// 0. Collective; views may differ.
    ///
    /// All reads, writes and seeks then count only those bytes. The shared pointer can be moved only
    /// while all ranks have the same view, made from the same arguments.
    ///
    /// The file's length, its range locks and its metadata cache
    /// still count the file's own bytes.
    pub fn set_view(&mut self, view: View) -> Result<()> {
        self.collective(Call::SetView, |file, call| {
            file.engine.change_mode(|engine| {
                let own = view.fingerprint();
                let reset = |_, all: &mut Vec<u64>| {
                    engine.pointer.set_alone(|_| Ok(0))?;
                    Ok(all.drain(..).any(|theirs| theirs != own).into())
                };
                let (differ, _) = engine.stages.results.behind_all(
                    (&*engine, call),
                    &mut file.team,
                    |team, is_due| {
                        let ready = is_due
                            .and(engine.release(Occasion::Enter))
                            .map(|()| Contribution::default());
                        team.round_with_data(
                            call,
                            ready,
                            (|words: &mut Vec<_>| words.push(own), keep_two),
                            reset,
                        )
                    },
                )?;
                engine.passes.end();
                engine.pointer.set_limit(view.limit());
                (engine.mode.view, engine.mode.views_differ) = (view.into(), differ.value != 0);
                Ok::<_, Error>(())
            })?;
            file.two_phase.forget_views();
            file.own.note_seek(SeekFrom::Start(0), 0);
            file.note_shared_move(call, |pointer, end, _| pointer == end)
        })
    }

    /// This rank's view. Not collective.
    pub fn view(&self) -> &View {
        &self.engine.mode.view
    }

    /// Like [`write_at`](Self::write_at), for the bytes of `data` that `memory` shows. Not
    /// collective. It copies them a piece at a time. For the shared pointer, first call
    /// [`reserve_shared`](Self::reserve_shared).
    pub fn write_at_from<T: Pod>(
        &self,
        offset: u64,
        data: &[T],
        memory: &View,
    ) -> Result<Transfer> {
        let data: &[u8] = bytemuck::cast_slice(data);
        self.independent("write_at_from", || {
            let positions = self.to_write(offset, memory.shown_of(data)?)?;
            self.engine.write_from(positions.clone(), data, memory)?;
            Ok(Transfer::of(offset, positions))
        })
    }

    /// Like [`read_at`](Self::read_at), into the bytes of `buffer` that `memory` shows. Not
    /// collective.
    pub fn read_at_into<T: Pod>(
        &self,
        offset: u64,
        buffer: &mut [T],
        memory: &View,
    ) -> Result<Transfer> {
        let buffer: &mut [u8] = bytemuck::cast_slice_mut(buffer);
        self.independent("read_at_into", || {
            let positions = self.to_read(offset, memory.shown_of(buffer)?)?;
            Ok(Transfer { offset, bytes: self.engine.read_into(positions, buffer, memory)? })
        })
    }
}

/// Two different views are enough to tell that they differ.
fn keep_two(views: &mut Vec<u64>, theirs: &[u64]) {
    views.extend_from_slice(theirs);
    views.dedup();
    views.truncate(2);
}

impl Transfer {
    pub(super) fn of(offset: u64, positions: Range<u64>) -> Self {
        Self { offset, bytes: (positions.end - positions.start) as usize }
    }
}
