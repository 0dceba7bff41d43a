//! What the drop-in needs of a file beyond its public calls. None of this is a supported API.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::{File, OpenOptions};
use crate::aggregate::TwoPhase;
use crate::context::{Call, Team};
use crate::engine::{Engine, acquire_host, acquire_host_later};
use crate::layout::MAX_OFFSET;
use crate::stage::{Downstream, Mode, Occasion};

use crate::{Error, Result};

#[doc(hidden)]
impl OpenOptions {
    /// Has the opening stand in for `MPI_File_open`. It takes a set's stub for a plain file, uses the owners
    /// that the process has, and has owners itself only if every other opening is sure to find them.
    pub fn stand_in(&mut self) -> &mut Self {
        self.is_drop_in = true;
        self
    }
}

#[doc(hidden)]
impl File {
    pub(crate) fn twin_team(&self) -> Team {
        self.team.twin()
    }

    pub(crate) fn fail_together(&mut self, call: Call, error: Error) -> Error {
        let failed =
            self.collective(call, |file, call| file.team.agree(call, Err::<(), _>(error.clone())));
        failed.err().unwrap_or(error)
    }

    /// Its device and inode on this host. Not collective.
    pub fn inode(&self) -> Option<(u64, u64)> {
        self.engine.store.plain().map(|file| (file.identity().device(), file.identity().inode()))
    }

    /// The absolute path at which it is now, if this host can tell of one. Not collective.
    pub fn present_path(&self) -> Option<PathBuf> {
        self.engine.store.plain()?.present_path()
    }

    /// Whether its transfers go through owners, its own or another opening's. Not collective.
    pub fn is_gathered(&self) -> bool {
        self.engine.store.with_gather(|_| ()).is_some()
    }

    /// Whether writes at offsets could be gathered, if that were asked for. Not collective.
    pub fn suits_owners(&self) -> bool {
        self.team.is_whole_job() && !self.description.file_system.has_one_cache()
    }

    /// Makes this rank's writes durable, and has its next read see all that is durable by then. Not collective.
    pub fn sync_alone(&self) -> Result<()> {
        self.independent("sync", || {
            self.engine.release(Occasion::Flush)?;
            let synced = if self.engine.access.write { self.engine.store.sync() } else { Ok(()) };
            synced.map(|()| acquire_host_later(&self.engine.store))
        })
    }

    /// Lets the shared pointer move although the ranks have just set different views, and tells
    /// whether they have. If so, it may then only reserve and seek. Every rank calls this.
    pub fn allow_different_views(&mut self) -> bool {
        let differ =
            self.engine.change_mode(|engine| std::mem::take(&mut engine.mode.views_differ));
        if differ {
            self.engine.pointer.set_limit(MAX_OFFSET);
        }
        differ
    }

    /// Moves the shared pointer as an ordered call would, and gives this rank's place. Collective.
    pub fn reserve_in_order(&mut self, len: usize) -> Result<u64> {
        self.collective(Call::ReadOrdered, |file, call| file.reserve_ordered(call, Ok(()), len))
    }

    /// The position of the first byte that the view shows past the file's last. Not collective.
    pub fn end(&self) -> Result<u64> {
        self.independent("seek", || self.engine.end())
    }

    /// Lets any opening of this process find what this one has written or has seen written, if that uses the
    /// same owners. With `empties_owners`, any descriptor of the file does. Not collective.
    pub fn flush_to_host(&self, empties_owners: bool) -> Result<()> {
        self.independent("flush", || {
            self.engine.release(Occasion::Access)?;
            self.engine.acquire(Occasion::Access);
            self.engine.note_other_opening();
            match self.engine.store.with_gather(|it| empties_owners.then(|| it.reset())) {
                Some(None) => Ok(()),
                Some(Some(emptied)) => {
                    emptied.and_then(|()| acquire_host(&self.engine.store, true))
                }
                None => self
                    .engine
                    .release_host()
                    .and_then(|()| acquire_host(&self.engine.store, false)),
            }
        })
    }

    /// Does now what a sync leaves to the next read, which may use another descriptor. Not collective.
    pub fn refresh_host(&self) -> Result<()> {
        self.independent("sync", || acquire_host(&self.engine.store, true))
    }

    /// Reads at an offset of the file itself, while no shared call is buffered. Not collective.
    pub fn read_past_view(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.independent("read_at", || self.without_view().read(offset, buffer))
    }

    /// The same for a write.
    pub fn write_past_view(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.independent("write_at", || self.without_view().write(offset, data))
    }

    fn without_view(&self) -> Engine {
        Engine { mode: Mode { view: Arc::default(), ..self.engine.mode }, ..self.engine.clone() }
    }

    /// Cuts a collective transfer into steps that end at the same offsets where ranks interleave, so that
    /// they fill each other's holes. Gives how many of the `wanted` positions the next step has, which
    /// is not 0 unless those are none, or `None` once no rank wants any. Collective.
    pub fn next_step(&mut self, wanted: Range<u64>) -> Result<Option<u64>> {
        let view = &self.engine.mode.view;
        let shown = wanted.start.min(view.limit())..wanted.end.min(view.limit());
        let Range { start, end } = view.span(&shown);
        let spans =
            self.team.gather(Call::DropIn, [(0, [start, end, wanted.end - wanted.start])])?;
        let spans: Vec<_> = spans.into_iter().map(|it| it.1).collect();
        let interleaved = spans.iter().filter(|theirs| theirs[0] < end && start < theirs[1]);
        let len = match interleaved.map(|theirs| theirs[1]).min().filter(|&cut| cut < end) {
            Some(cut) => view.shown_before(cut) - wanted.start,
            None => wanted.end - wanted.start,
        };
        Ok(spans.iter().any(|theirs| theirs[2] > 0).then_some(len))
    }

    /// Takes over what `options` say about collective transfers. Collective.
    pub fn retune(&mut self, options: &OpenOptions) -> Result<()> {
        let tuning = options.tuning;
        self.collective(Call::SetView, |file, call| {
            let Self { team, engine, two_phase, description, .. } = file;
            team.agree(call, tuning.check())?;
            let stripes = two_phase.stripes;
            *two_phase =
                TwoPhase::new(team, tuning, &engine.store, (stripes, description.file_system));
            two_phase.forget_views();
            Ok(())
        })
    }

    /// The number of aggregators, and the bytes of the collective buffer that they use. Not collective.
    pub fn collective_sizes(&self) -> (usize, u64) {
        (self.two_phase.aggregators().len(), self.two_phase.buffer())
    }
}
