//! The results of [`write_in_sequence`](crate::File::write_in_sequence). Each stays with its rank,
//! which writes it once the [sequence](crate::protocol::sequence) has given it an offset.

mod store;

use std::collections::BTreeMap;
use std::sync::Mutex;

use sharedfp_rma::sync::lock;

use self::store::Store;
use super::{Contents, Reservation};
use crate::context::{Call, Contribution, Team};
use crate::{Error, Result};

/// The cause of an error that never reaches the program.
const HOLDS_BACK: &str = "results of the sequence are held back";

/// One rank's results that are not in the file yet.
#[derive(Debug, Default)]
pub struct Results(Mutex<Unwritten>);

#[derive(Debug, Default)]
struct Unwritten {
    store: Store,
    /// By index. One that `store` lacks is for a result that another thread is just bringing.
    offsets: BTreeMap<u64, u64>,
}

impl Contents {
    /// Writes a result if it is due, and keeps it if it is not or if that fails.
    pub fn write_in_sequence(&self, index: u64, result: &[u8]) -> Result<()> {
        self.join_timer();
        let reserve = |len| self.reserve(len);
        let advanced =
            self.sequence.submit(&self.ranges.fabric, [index, result.len() as u64], reserve)?;
        let unwritten = &mut *lock(&self.results.0);
        // Earlier results go first, and make room.
        let mut written = advanced.and(self.write_stored(unwritten));
        if let (Ok(()), Some(&offset)) = (&written, unwritten.offsets.get(&index)) {
            written = self.write_result(offset, result);
            if written.is_ok() {
                unwritten.offsets.remove(&index);
                return written;
            }
        }
        let waits = |error: Error| {
            error.hint(format_args!("the results wait for index {}", self.sequence.next()))
        };
        written.and(unwritten.store.insert(index, result).map_err(waits))
    }

    /// Writes this rank's results that are due, and waits for no other.
    pub fn write_due(&self) -> Result<()> {
        let advanced = self.sequence.advance(&self.ranges.fabric, |len| self.reserve(len));
        advanced.and(self.write_stored(&mut lock(&self.results.0)))
    }

    /// The same, unless another thread is writing them. That one may be waiting for this one's range.
    pub(super) fn write_idle_results(&self, reserve: impl Fn(u64) -> Result<u64>) -> Result<()> {
        let Ok(mut unwritten) = self.results.0.try_lock() else { return Ok(()) };
        self.sequence.advance(&self.ranges.fabric, reserve).and(self.write_stored(&mut unwritten))
    }

    /// Whether this rank has results that are not written.
    pub(super) fn has_results(&self) -> bool {
        self.sequence.waiting() > 0 || !lock(&self.results.0).offsets.is_empty()
    }

    /// Writes all ranks' results, up to the first index that none has. Collective.
    pub fn settle_sequence(&self, team: &mut Team, call: Call) -> Result<()> {
        let mut reached = None;
        loop {
            let waiting = |()| Contribution::amount(self.sequence.waiting() as u64);
            // The timer must not be halfway through this rank's turn.
            let own = (self.timer.pause(), self.write_due().map(waiting)).1;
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

    /// For a collective call that reserves. Its error makes [`after_sequence`](Self::after_sequence)
    /// step in, so that the call needs no round of its own to ask.
    #[inline]
    pub fn holds_no_result_back(&self) -> Result<()> {
        if self.sequence.holds_back() { Err(Error::invalid(HOLDS_BACK)) } else { Ok(()) }
    }

    /// Takes the `error` of such a call, and succeeds if the call can now be repeated. Collective.
    #[cold]
    pub fn after_sequence(&self, team: &mut Team, call: Call, error: Error) -> Result<()> {
        if error.cause() == HOLDS_BACK { self.complete_sequence(team, call) } else { Err(error) }
    }

    /// Writes all ranks' results, and fails if an index is missing. Collective.
    pub fn complete_sequence(&self, team: &mut Team, call: Call) -> Result<()> {
        self.settle_sequence(team, call)?;
        team.agree(call, self.sequence.check())
    }

    fn write_stored(&self, Unwritten { store, offsets }: &mut Unwritten) -> Result<()> {
        offsets.extend(self.sequence.take_placed());
        let mut written = Ok(());
        offsets.retain(|&index, &mut offset| {
            let write = |distance, piece: &[u8]| self.write_result(offset + distance, piece);
            written.is_err()
                || !store.remove(index, write).unwrap_or_else(|error| {
                    written = Err(error);
                    false
                })
        });
        written
    }

    fn write_result(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        match bytes {
            [] => Ok(()),
            _ => self.write_reserved(Reservation::Ordered, offset, bytes),
        }
    }
}
