//! Finds how far a sequence is durable, while no rank waits for another.
//!
//! Rank 0 sets a [`Mark`] at the first index that has no offset. Each rank, once it has written its own results
//! before that, syncs and *confirms* it. When all have, rank 0 writes the [`Bookmark`].

use std::fmt;
use std::path::PathBuf;
use std::time::Instant;

use crate::Result;
use crate::error::say;
use crate::protocol::fabric::Fabric;
use crate::protocol::sequence::{Mark, Sequence};
use crate::stage::{Downstream, Occasion};
use crate::store::{Bookmark, Severity};
use crate::tunables::RESUME_EVERY;

/// How often a rank looks at the mark while that stands.
const LOOKS: u32 = 4;

/// Gives the digest of an input up to a chunk. It is asked for ascending indices.
pub type Digests = Box<dyn FnMut(u64) -> Option<u64> + Send>;

pub struct Progress {
    /// Rank 0's, with the path of the bookmark.
    recorder: Option<(PathBuf, Digests)>,
    looked: Instant,
    renewed: Instant,
    /// The indices of the last marks that this rank has dealt with.
    confirmed: u64,
    recorded: u64,
    has_told: bool,
}

impl Progress {
    pub fn new(recorder: Option<(PathBuf, Digests)>) -> Self {
        let now = Instant::now();
        Self { recorder, looked: now, renewed: now, confirmed: 0, recorded: 0, has_told: false }
    }

    pub fn path(&self) -> Option<PathBuf> {
        self.recorder.as_ref().map(|it| it.0.clone())
    }

    /// Does this rank's part, if that is due. It `has_written` its results before some index, or not.
    pub fn advance(
        &mut self,
        file: &dyn Downstream,
        sequence: &Sequence,
        has_written: impl Fn(u64) -> bool,
    ) {
        if self.looked.elapsed() < RESUME_EVERY.get() / LOOKS {
            return;
        }
        // The run itself may still succeed.
        if let Err(error) = self.look(file, sequence, has_written)
            && !std::mem::replace(&mut self.has_told, true)
        {
            say(format_args!("{}", error.during("noting progress", Some(file.path()))));
        }
        self.looked = Instant::now();
    }

    fn look(
        &mut self,
        file: &dyn Downstream,
        sequence: &Sequence,
        has_written: impl Fn(u64) -> bool,
    ) -> Result<()> {
        let (fabric, store) = (&file.ranges().fabric, file.store());
        let mut mark = sequence.mark(fabric, Mark::LOOKS)?;
        if mark.index > self.confirmed && has_written(mark.index) {
            file.release(Occasion::Access).and(store.sync())?;
            file.check().and(store.loss.check(Severity::Reported))?;
            self.confirmed = mark.index;
            mark = sequence.mark(fabric, Mark::CONFIRMS)?;
        }
        let Some(((path, digests), output)) = self.recorder.as_mut().zip(store.plain()) else {
            return Ok(());
        };
        if mark.index > self.recorded {
            if mark.confirmed < fabric.size() as u64 {
                return Ok(());
            }
            self.recorded = mark.index;
            let bookmark = digests(mark.index).map(|input| Bookmark {
                index: mark.index,
                end: mark.end,
                input,
            });
            bookmark.map_or(Ok(()), |it| it.write(path, output))?;
        }
        if self.renewed.elapsed() >= RESUME_EVERY.get() {
            self.renewed = Instant::now();
            sequence.mark(fabric, Mark::RENEWS)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "confirmed before index {}", self.confirmed)
    }
}
