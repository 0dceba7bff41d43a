//! What a handle has open.

use std::fmt::Debug;
use std::time::Duration;

use crate::Result;
use crate::context::Team;

/// How long a drop waits for its own bytes, where another rank may hold them up.
pub const LONGEST_DROP: Duration = Duration::from_secs(2);

/// Its part in closing. Each step runs even if an earlier one failed.
pub trait Resource: Debug + Send + Sync {
    /// Does what this rank can do without a round.
    fn save(&self, _why: Saving) -> Result<()> {
        Ok(())
    }

    /// What its unsaved bytes need of the other ranks.
    fn need(&self) -> Need {
        Need::Nothing
    }

    /// A number that changes while bytes that need [progress](Need::Progress) make any.
    fn progress(&self) -> u64 {
        0
    }

    /// Saves what needs [all ranks](Need::AllRanks). Collective.
    fn save_together(&self, _team: &mut Team) -> Result<()> {
        Ok(())
    }

    /// Runs once all ranks have saved, and adds to this one's result. Collective, but a broken handle
    /// has no `team`. It `is_late` if any rank still has a [need](Self::need).
    fn close(&self, _team: Option<&mut Team>, _is_late: bool, saved: Result<()>) -> Result<()> {
        saved
    }

    /// Gives up what other ranks needed, once none uses it.
    fn retire(&self) -> Result<()> {
        Ok(())
    }
}

impl Resource for () {}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Saving {
    Close,
    /// It follows a close that has found the handle broken, and so cannot wait for the others' saving.
    Depart,
    /// The close comes later.
    Drop,
    /// All ranks have dropped it with nothing left to write, so another opening may have it. MPI is
    /// out of reach.
    Vacate,
    /// The job is being ended, in these three steps: write out what needs no other rank, then the
    /// rest, and then remove what is unfinished.
    Abort,
    Rescue,
    Abandon,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Nothing,
    /// That they have saved theirs.
    LaterRound,
    /// A lock that one of them may hold.
    Lock,
    /// That they go on saving, while this rank does.
    Progress,
    /// Rounds before the first of the close.
    AllRanks,
}
