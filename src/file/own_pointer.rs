//! Where a rank's own writes go.
//!
//! All ranks' own pointers start at the same offset, so writes there would overwrite each other. So
//! until a rank places its pointer, that *follows* the shared one, from which each write takes its
//! place. In a file that was opened to append, a pointer that comes back to the end follows again.

use std::io::SeekFrom;

use super::File;
use crate::context::{Call, Contribution};
use crate::{Result, Strategy};

/// The most that the shared pointer is moved in one step.
const STEP: u64 = 1 << 40;

/// One rank's pointer.
#[derive(Debug, Clone, Copy)]
pub struct OwnPointer {
    pub position: u64,
    state: State,
    /// In a file that was opened to append.
    end: Option<End>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Following,
    Placed,
    /// It has met the end. The next write finds out whether it is at that or past it.
    Returned,
}

/// Where the shared pointer last marked the end of the records. The program can take it elsewhere, to
/// read for example. It is then `None` on all ranks, and records find the end under a lock.
type End = Option<u64>;

impl OwnPointer {
    pub fn new(start: u64, appends: bool) -> Self {
        Self { position: start, state: State::Following, end: appends.then_some(Some(start)) }
    }

    pub fn appends(&self) -> bool {
        self.end.is_some()
    }

    pub fn is_placed(&self) -> bool {
        self.state == State::Placed
    }

    pub fn note_seek(&mut self, to: SeekFrom, position: u64) {
        self.position = position;
        self.state = match to {
            // This is how a `BufWriter` asks where the last record ended.
            SeekFrom::Current(0) if self.appends() || position > 0 => self.state,
            SeekFrom::End(0) if self.appends() => State::Returned,
            _ => State::Placed,
        };
    }

    pub fn note_write(&mut self, offset: u64, len: usize) {
        if len > 0 {
            self.position = offset + len as u64;
            if let (State::Following, Some(Some(end))) = (self.state, &mut self.end) {
                *end = self.position;
            }
        }
    }

    pub fn note_read(&mut self, read: usize, wanted: usize) {
        self.position += read as u64;
        self.state = match (self.appends(), self.state) {
            (false, _) if read > 0 => State::Placed,
            (true, State::Placed) if read < wanted => State::Returned,
            (_, state) => state,
        };
    }

    /// A pointer that was at the end stays there.
    pub fn note_cut(&mut self, end: u64) {
        if !self.is_placed() {
            self.position = self.position.min(end);
        }
    }
}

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
            let follows = !self.contents.views_differ && self.contents.at_the_end(rejoin)?;
            self.own.state = if follows { State::Following } else { State::Placed };
        }
        Ok(self.own.state == State::Following)
    }

    /// Brings the shared pointer past what was written at offsets, up to `end`. Records are reserved
    /// before they are written, so they never put it behind.
    fn skip_to(&self, end: u64) -> Result<()> {
        if self.records_go_to_pointer()? {
            while let gap @ 1.. = end.saturating_sub(self.contents.pointer.position()?) {
                self.contents.pointer.reserve(gap.min(STEP))?;
            }
        }
        Ok(())
    }

    /// Writes one record, and returns where it starts.
    pub(super) fn write_record(&self, record: &[u8]) -> Result<u64> {
        self.writable()?;
        if self.records_go_to_pointer()? {
            self.contents.write_next(record)
        } else {
            self.contents.at_the_end(|end| Ok(self.checked_store(end, record)?.offset))
        }
    }

    /// Where this rank's `len` bytes of a collective write go. Records follow each other in rank
    /// order. Collective.
    pub(super) fn place_collective(&mut self, call: Call, len: usize) -> Result<u64> {
        let follows = self.writable().and_then(|()| self.follows());
        let to_pointer = self.records_go_to_pointer();
        let mut ready = if to_pointer == Ok(true) { Ok(()) } else { self.contents.publish() };
        if follows == Ok(true) || self.own.appends() {
            ready = ready.and(self.contents.holds_no_result_back());
        }
        // The argument tells this round from the first one of `write_at_all`.
        let contribution = ready.and(follows.clone()).map(|follows| Contribution {
            argument: [1, 0],
            amount: if follows { len as u64 } else { 0 },
        });
        let outcome = self.team.round(call, contribution, |total| match to_pointer? {
            _ if total == 0 => Ok(0),
            true => self.contents.pointer.reserve_alone(total),
            false => self.contents.end(),
        })?;
        let is_record = follows? && outcome.total > 0;
        Ok(if is_record { outcome.value.saturating_add(outcome.before) } else { self.own.position })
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
            let decide = |_| {
                let (pointer, end) = (self.contents.pointer.position()?, self.contents.end()?);
                Ok(if fits(pointer, end, marked.is_some()) { pointer } else { STRAYED })
            };
            let ready = self.contents.publish().map(|()| Contribution::default());
            *marked = Some(self.team.round(call, ready, decide)?.value).filter(|&it| it != STRAYED);
        }
        Ok(())
    }

    fn records_go_to_pointer(&self) -> Result<bool> {
        match self.own.end {
            // A guard on any rank can move the pointer back, and tells nobody.
            Some(Some(end)) if self.description.strategy == Strategy::QueueLock => {
                Ok(self.contents.pointer.position()? >= end)
            }
            end => Ok(end != Some(None)),
        }
    }
}
