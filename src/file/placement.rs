//! Whether a write at a rank's [own pointer](super::own_pointer) is a record, and where that goes.

use super::File;
use super::own_pointer::State;
use crate::context::{Call, Contribution};
use crate::stage::{Downstream, Occasion};
use crate::{Result, Strategy};

/// The most that the shared pointer is moved in one step.
const STEP: u64 = 1 << 40;

impl File {
    /// Whether the next write is a record, and does not go to the rank's own position.
    pub(super) fn follows(&mut self) -> Result<bool> {
        if self.own.state == State::Returned {
            let position = self.own.position;
            let rejoin = |end| match position <= end {
                true => self.skip_to(position).map(|()| true),
                false => Ok(false),
            };
            // Ranks with different views have no end in common.
            let follows = !self.engine.mode.views_differ && self.engine.at_the_end(rejoin)?;
            self.own.state = if follows { State::Following } else { State::Placed };
        }
        Ok(self.own.state == State::Following)
    }

    /// Brings the shared pointer past what was written at offsets, up to `end`. Records are reserved
    /// before they are written, so they never put it behind.
    fn skip_to(&self, end: u64) -> Result<()> {
        if self.records_go_to_pointer()? {
            while let gap @ 1.. = end.saturating_sub(self.engine.pointer.position()?) {
                self.engine.pointer.reserve(gap.min(STEP))?;
            }
        }
        Ok(())
    }

    /// Writes one record, and returns where it starts.
    pub(super) fn write_record(&self, record: &[u8]) -> Result<u64> {
        self.writable()?;
        if self.records_go_to_pointer()? {
            self.engine.write_next(record)
        } else {
            self.engine.at_the_end(|end| Ok(self.checked_store(end, record)?.offset))
        }
    }

    /// Where this rank's `len` bytes of a collective write go. Records follow each other in rank
    /// order. Collective.
    pub(super) fn place_collective(&mut self, call: Call, len: usize) -> Result<u64> {
        let follows = self.writable().and_then(|()| self.follows());
        let to_pointer = self.records_go_to_pointer();
        let ready =
            if to_pointer == Ok(true) { Ok(()) } else { self.engine.release(Occasion::Collective) };
        let (Self { team, engine, own, .. }, ready) = (self, ready.and(follows.clone()));
        let outcome = engine.stages.results.ahead_of((&*engine, call), team, |team, is_next| {
            let is_next = if follows == Ok(true) || own.appends() { is_next } else { Ok(()) };
            // The argument tells this round from the first one of `write_at_all`.
            let contribution = is_next.and(ready.clone()).map(|follows| Contribution {
                argument: [1, 0],
                amount: if follows { len as u64 } else { 0 },
            });
            team.round(call, contribution, |total| match to_pointer.clone()? {
                _ if total == 0 => Ok(0),
                true => engine.pointer.reserve_alone(total),
                false => engine.end(),
            })
        })?;
        let is_record = follows? && outcome.total > 0;
        Ok(if is_record { outcome.value.saturating_add(outcome.before) } else { own.position })
    }

    /// Notes that the shared pointer or the end has been moved. `fits` tells from the two whether
    /// the pointer marks the end, given whether it did. Collective.
    pub(super) fn note_shared_move(
        &mut self,
        call: Call,
        fits: fn(u64, u64, bool) -> bool,
    ) -> Result<()> {
        if let Some(marked) = &mut self.own.end {
            const STRAYED: u64 = u64::MAX;
            let decide = || {
                let (pointer, end) = (self.engine.pointer.position()?, self.engine.end()?);
                Ok(if fits(pointer, end, marked.is_some()) { pointer } else { STRAYED })
            };
            let ready = self.engine.release(Occasion::Collective);
            *marked = Some(self.team.decide(call, ready, decide)?).filter(|&it| it != STRAYED);
        }
        Ok(())
    }

    fn records_go_to_pointer(&self) -> Result<bool> {
        match self.own.end {
            // A guard on any rank can move the pointer back, and tells nobody.
            Some(Some(end)) if self.description.strategy == Strategy::QueueLock => {
                Ok(self.engine.pointer.position()? >= end)
            }
            end => Ok(end != Some(None)),
        }
    }
}
