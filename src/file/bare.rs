//! What the drop-in needs of a file beyond its public calls. None of this is a supported API.

use std::ops::Range;
use std::sync::Arc;

use super::{File, OpenOptions};
use crate::Result;
use crate::aggregate::TwoPhase;
use crate::context::Call;
use crate::engine::{Engine, acquire_host};
use crate::layout::MAX_OFFSET;
use crate::stage::{Downstream, Mode};

#[doc(hidden)]
impl File {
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

    /// Flushes, and brings this host's cache in step with what this opening has written or has seen
    /// written. Any descriptor of the file then finds that. Not collective.
    pub fn flush_to_host(&self) -> Result<()> {
        self.flush().and_then(|()| self.engine.release_host())?;
        acquire_host(&self.engine.store, false)
    }

    /// Does now what a sync leaves to the next read, which may use another descriptor. No rank of
    /// this host may be reading. Not collective.
    pub fn refresh_host(&self, has_synced: bool) -> Result<()> {
        self.independent("sync", || acquire_host(&self.engine.store, !has_synced))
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
        let spans = self.team.all_gather(Call::DropIn, [start, end, wanted.end - wanted.start])?;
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
            let Self { team, engine, two_phase, .. } = file;
            team.agree(call, tuning.check())?;
            let block = team.max(call, &[engine.store.block_size()])?[0];
            *two_phase = TwoPhase::new(team, tuning, &engine.store, block);
            two_phase.forget_views();
            Ok(())
        })
    }

    /// The number of aggregators, and the bytes of the collective buffer that they use. Not collective.
    pub fn collective_sizes(&self) -> (usize, u64) {
        (self.two_phase.aggregators().len(), self.two_phase.buffer())
    }
}
