//! Results that are written in the order of their indices. Each stays with its rank, which writes it
//! once the [sequence](crate::protocol::sequence) has given it an offset.

mod progress;
mod waiting;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use sharedfp_rma::sync::lock;

pub use self::progress::{Digests, Progress};
use self::waiting::Waiting;
use super::{Downstream, Occasion, Reservation, Stage};
use crate::context::closing::Need;
use crate::context::{Call, Contribution, Team};
use crate::protocol::sequence::Sequence;
use crate::{Error, Result};

/// One rank's results that are not in the file yet.
#[derive(Debug)]
pub struct Results {
    /// It is in the window of the file's ranges, so it adds nothing to an opening.
    pub sequence: Sequence,
    unwritten: Mutex<Unwritten>,
    /// The timer holds this, so that the ranks never settle halfway through its turn.
    turn: Mutex<()>,
    /// While the sequence can be resumed. The flag says so without a lock.
    progress: Mutex<Option<Progress>>,
    is_resumable: AtomicBool,
    /// The path of rank 0's bookmark.
    pub bookmark: OnceLock<PathBuf>,
}

#[derive(Debug, Default)]
struct Unwritten {
    waiting: Waiting,
    /// By index. One that `waiting` lacks is for a result that another thread is just bringing.
    offsets: BTreeMap<u64, u64>,
}

impl Results {
    pub fn new(sequence: Sequence) -> Self {
        let (unwritten, turn, progress, is_resumable, bookmark) = Default::default();
        Self { sequence, unwritten, turn, progress, is_resumable, bookmark }
    }

    /// Begins at the index `first`, and notes its `progress` from there.
    pub fn resume(&self, first: u64, progress: Progress) {
        self.sequence.begin_at(first);
        progress.path().map(|path| self.bookmark.get_or_init(|| path));
        *lock(&self.progress) = Some(progress);
        self.is_resumable.store(true, Relaxed);
    }

    #[inline]
    pub fn is_resumable(&self) -> bool {
        self.is_resumable.load(Relaxed)
    }

    /// Returns once no more progress is noted.
    pub fn stop_noting(&self) {
        if self.is_resumable.swap(false, Relaxed) {
            lock(&self.progress).take();
        }
    }

    pub fn note_progress(&self, file: &dyn Downstream) {
        let has_written = |index| {
            let unwritten = lock(&self.unwritten);
            self.sequence.has_given_before(index)
                && unwritten.offsets.range(..index).next().is_none()
        };
        if let Ok(Some(progress)) = self.progress.try_lock().as_deref_mut() {
            progress.advance(file, &self.sequence, has_written);
        }
    }

    /// Writes a result if it is due, and keeps it if it is not or if that fails.
    pub fn write(&self, file: &dyn Downstream, index: u64, result: &[u8]) -> Result<()> {
        let reserve = |len| file.reserve(len);
        let advanced =
            self.sequence.submit(&file.ranges().fabric, [index, result.len() as u64], reserve)?;
        let unwritten = &mut *lock(&self.unwritten);
        // Earlier results go first, and make room.
        let mut written = advanced.and(self.write_placed(file, unwritten));
        if let (Ok(()), Some(&offset)) = (&written, unwritten.offsets.get(&index)) {
            written = write_result(file, offset, result);
            if written.is_ok() {
                unwritten.offsets.remove(&index);
                return written;
            }
        }
        let waits = |error: Error| {
            error.hint(format_args!("the results wait for index {}", self.sequence.next()))
        };
        written.and(unwritten.waiting.insert(index, result).map_err(waits))
    }

    /// Runs a collective call that reserves, behind all results. Its first round carries the result
    /// that `body` is given, so that the call needs no round of its own to ask for them.
    #[inline]
    pub fn ahead_of<T>(
        &self,
        (file, call): (&dyn Downstream, Call),
        team: &mut Team,
        body: impl FnMut(&mut Team, Result<()>) -> Result<T>,
    ) -> Result<T> {
        retry_after(team, self.sequence.holds_back(), |team| self.complete(file, team, call), body)
    }

    /// The same as [`ahead_of`](Self::ahead_of), for a call that needs all results to be written and not
    /// only placed, as far as no index is missing.
    pub fn behind_all<T>(
        &self,
        (file, call): (&dyn Downstream, Call),
        team: &mut Team,
        body: impl FnMut(&mut Team, Result<()>) -> Result<T>,
    ) -> Result<T> {
        retry_after(team, self.need() == Need::Progress, |team| self.settle(file, team, call), body)
    }

    /// Writes all ranks' results, and fails if an index is missing. Collective.
    #[cold]
    pub fn complete(&self, file: &dyn Downstream, team: &mut Team, call: Call) -> Result<()> {
        self.settle(file, team, call)?;
        team.agree(call, self.sequence.check())
    }

    /// Writes all ranks' results, up to the first index that none has. Collective.
    fn settle(&self, file: &dyn Downstream, team: &mut Team, call: Call) -> Result<()> {
        let mut reached = None;
        loop {
            let waiting = |()| Contribution::amount(self.sequence.waiting() as u64);
            let own = (lock(&self.turn), self.drain(file, &Occasion::Flush).map(waiting)).1;
            if team.round(call, own, |_| Ok(0))?.total == 0 {
                return Ok(());
            }
            // Once this stays the same, every rank has had its try at the first index with no offset.
            let next = team.max(call, &[self.sequence.next()])?[0];
            if reached.replace(next) == Some(next) {
                return Ok(());
            }
        }
    }

    fn write_placed(&self, file: &dyn Downstream, unwritten: &mut Unwritten) -> Result<()> {
        let (Unwritten { waiting, offsets }, mut written) = (unwritten, Ok(()));
        offsets.extend(self.sequence.take_placed());
        offsets.retain(|&index, &mut offset| {
            let write = |distance, piece: &[u8]| write_result(file, offset + distance, piece);
            written.is_err()
                || !waiting.remove(index, write).map_err(|it| written = Err(it)).unwrap_or(false)
        });
        written
    }

    fn has_any(&self) -> bool {
        self.sequence.waiting() > 0 || !lock(&self.unwritten).offsets.is_empty()
    }
}

/// Runs `body`. If any rank's `drain` is due, its first round says so, and it runs again after that.
/// Collective.
#[inline]
fn retry_after<T>(
    team: &mut Team,
    is_due: bool,
    drain: impl FnOnce(&mut Team) -> Result<()>,
    mut body: impl FnMut(&mut Team, Result<()>) -> Result<T>,
) -> Result<T> {
    match body(team, if is_due { Err(Error::retry()) } else { Ok(()) }) {
        Err(error) if error.is_retry() => drain(team).and_then(|()| body(team, Ok(()))),
        done => done,
    }
}

impl Stage for Results {
    /// Writes this rank's results that are due, and waits for no other.
    #[inline(always)]
    fn drain(&self, file: &dyn Downstream, occasion: &Occasion) -> Result<()> {
        let advance =
            || self.sequence.advance(&file.ranges().fabric, |len| file.reserve_on(occasion, len));
        if *occasion == Occasion::Close {
            self.stop_noting();
        }
        match occasion {
            Occasion::Tick if self.is_resumable() && file.timer_can_append() => {
                self.note_progress(file);
                Ok(())
            }
            Occasion::Flush | Occasion::Sync | Occasion::Rescue | Occasion::Close => {
                advance().and(self.write_placed(file, &mut lock(&self.unwritten)))
            }
            // Another thread that is writing them may be waiting for the timer's range.
            Occasion::Timeout if file.timer_can_append() => {
                match (lock(&self.turn), self.unwritten.try_lock()) {
                    (_turn, Ok(mut unwritten)) => {
                        advance().and(self.write_placed(file, &mut unwritten))
                    }
                    _ => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn drain_together(&self, file: &dyn Downstream, team: &mut Team, call: Call) -> Result<()> {
        use Call::{Close, SeekShared, SetAtomic, SetLen, Sync};
        let is_due = matches!(call, Sync | SeekShared | SetLen | SetAtomic | Close);
        if is_due && file.is_writable() { self.settle(file, team, call) } else { Ok(()) }
    }

    fn is_pending(&self, file: &dyn Downstream) -> bool {
        file.timer_can_append() && self.has_any()
    }

    fn need(&self) -> Need {
        let _turn = lock(&self.turn);
        if self.has_any() { Need::Progress } else { Need::Nothing }
    }
}

fn write_result(file: &dyn Downstream, offset: u64, bytes: &[u8]) -> Result<()> {
    if bytes.is_empty() { Ok(()) } else { file.write_reserved(Reservation::Ordered, offset, bytes) }
}
