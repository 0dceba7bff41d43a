//! A shared pointer with no file, for the drop-in.

use std::io::{self, ErrorKind};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard};

use mpi::traits::Communicator;

use super::{MAX_OFFSET, Pointer};
use crate::Error;
use crate::fabric::{Home, Routing, Surroundings};
use crate::team::{Ballot, Call, Team};

/// Why a call left the pointer unmoved. A collective call gives the same on all ranks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    /// The caller's own reason, above 0, from the lowest rank that gave one.
    Code(i32),
    /// The pointer would pass its limit.
    OutOfRange,
    /// The ranks differ in their calls or arguments.
    NotSame,
    /// MPI failed.
    Broken(Error),
}

/// Travels between ranks in place of a caller's code.
const OUT_OF_RANGE: i32 = -1;

impl Refusal {
    fn of(error: Error) -> Self {
        match (error.raw_os_error(), error.kind()) {
            (Some(OUT_OF_RANGE), _) => Self::OutOfRange,
            (Some(code), _) => Self::Code(code),
            (None, ErrorKind::InvalidInput) => Self::NotSame,
            (None, _) => Self::Broken(error),
        }
    }
}

fn coded(code: i32) -> Error {
    Error::os(io::Error::from_raw_os_error(code))
}

/// The pointer's only complaint about its input is the range.
fn ranged(error: Error) -> Error {
    if error.kind() == ErrorKind::InvalidInput { coded(OUT_OF_RANGE) } else { error }
}

/// A pointer that counts in any unit, and never waits for a busy rank 0.
///
/// Each collective call takes what this rank makes of its arguments, so that one rank's refusal
/// becomes that of all.
#[derive(Debug)]
pub struct BarePointer {
    team: Mutex<Team>,
    pointer: RwLock<Pointer<Home>>,
    description: String,
}

impl BarePointer {
    /// Starts at 0. Collective; if any rank has an `objection`, all get that as the error.
    pub fn new<C: Communicator + ?Sized>(comm: &C, objection: Option<&str>) -> crate::Result<Self> {
        let open = || {
            let mut team = Team::new(comm, Call::Open)?;
            team.agree(Call::Open, objection.map_or(Ok(()), |why| Err(Error::unsupported(why))))?;
            let surroundings = Surroundings::survey(&mut team, Call::Open)?;
            let strategy = surroundings.variables.strategy.unwrap_or_default();
            let routing = Routing { shuns_busy_home: true, ..Routing::default() };
            let (pointer, route) = Pointer::connect(&mut team, strategy, routing, &surroundings)?;
            let description = format!("{} over {route}", strategy.mechanism());
            Ok(Self { team: Mutex::new(team), pointer: RwLock::new(pointer), description })
        };
        open().map_err(|error: Error| error.during("setting up", None))
    }

    /// The path that calls take, and why.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// Moves it on by `len`, and returns where it was. Not collective.
    #[inline]
    pub fn reserve(&self, len: u64) -> Result<u64, Refusal> {
        self.pointer().reserve(len).map_err(|error| Refusal::of(ranged(error)))
    }

    /// Where it is. Not collective.
    pub fn position(&self) -> Result<u64, Refusal> {
        self.pointer().position().map_err(Refusal::Broken)
    }

    /// Moves it on by all ranks' lengths, and returns where this rank's part starts. Collective.
    pub fn reserve_ordered(&self, writes: bool, len: Result<u64, i32>) -> Result<u64, Refusal> {
        let call = if writes { Call::WriteOrdered } else { Call::ReadOrdered };
        let reserve = |total| self.pointer().reserve_alone(total).map_err(ranged);
        let verdict = self.team().round(call, len.map(Ballot::amount).map_err(coded), reserve);
        verdict.map(|verdict| verdict.value + verdict.before).map_err(Refusal::of)
    }

    /// Moves it to what rank 0's `target` makes of where it is, and returns that. Collective, with
    /// the same `argument` on all ranks.
    pub fn seek(
        &self,
        argument: Result<[u64; 2], i32>,
        target: impl FnOnce(u64) -> Result<i128, i32>,
    ) -> Result<u64, Refusal> {
        let seek = |_| {
            let pointer = self.pointer();
            pointer.set_alone(|current| {
                let target = u64::try_from(target(current).map_err(coded)?).ok();
                target.filter(|&it| it <= pointer.limit).ok_or_else(|| coded(OUT_OF_RANGE))
            })
        };
        let ballot = argument.map(Ballot::argument).map_err(coded);
        Ok(self.team().round(Call::SeekShared, ballot, seek).map_err(Refusal::of)?.value)
    }

    /// Puts it at 0, and makes it end at the lowest of the ranks' limits. Collective.
    pub fn reset(&self, limit: u64) -> Result<(), Refusal> {
        let mut team = self.team();
        let reset = |_| self.pointer().set_alone(|_| Ok(0));
        team.round(Call::SetView, Ok(Ballot::default()), reset).map_err(Refusal::of)?;
        let negated = team.comm().all_max(&[-limit.min(MAX_OFFSET).cast_signed()]);
        let limit = negated.map_err(|error| Refusal::Broken(error.into()))?[0].unsigned_abs();
        self.pointer.write().unwrap_or_else(PoisonError::into_inner).limit = limit;
        Ok(())
    }

    /// Returns once no rank uses it any more, so that it can be dropped. Collective.
    pub fn close(&self) -> Result<(), Refusal> {
        let mut team = self.team();
        let mut pointer = self.pointer.write().unwrap_or_else(PoisonError::into_inner);
        team.close(&mut pointer.fabric).map_err(Refusal::Broken)
    }

    fn team(&self) -> MutexGuard<'_, Team> {
        self.team.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    fn pointer(&self) -> RwLockReadGuard<'_, Pointer<Home>> {
        self.pointer.read().unwrap_or_else(PoisonError::into_inner)
    }
}
