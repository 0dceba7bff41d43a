//! The steps of an [`OrderedWriter`](crate::OrderedWriter), until all ranks write them out together.
//!
//! A *step* is one record from each rank. All ranks start a *write-out* after the same step, which
//! they agreed on in the last one. No rank starts one because its own memory is full: the others may
//! be waiting for it in a call of the program's.
//!
//! A write-out compares the ranks' counts, adds up each step's lengths, and reserves the total.
//! From those sums every rank makes the same [`plan`], and [`transfer`] moves the bytes.

mod plan;
mod records;
mod transfer;

use std::io::ErrorKind;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use spin::mutex::SpinMutex;

use self::records::Records;
use self::transfer::{CALL, Scratch, Transfer};
use super::spill::MOST_IN_MEMORY;
use super::{Downstream, Occasion, Stage, lock_spinning};
use crate::context::closing::Need;
use crate::context::{Call, Team};
use crate::error::add_failure;
use crate::protocol::fabric::Fabric;
use crate::tunables::WRITE_OUT;
use crate::{Error, Result};

const MOST_STEPS: usize = 8192;
/// A few short records are little evidence that the next ones are short too.
const GROWTH: usize = 8;

/// One rank's steps. The file keeps them, so that they outlast a writer that is dropped or forgotten.
#[derive(Debug, Default)]
pub struct Steps {
    /// From a writer's start to its end. The file's next collective call then ends it.
    is_unfinished: AtomicBool,
    /// From an append to the next flush. Independent calls would overtake those steps.
    is_unflushed: AtomicBool,
    state: SpinMutex<State>,
}

#[derive(Default)]
struct State {
    /// Those since the last write-out.
    records: Records,
    lens: Vec<u64>,
    /// Why they cannot be written. A rank cannot fail alone, so this waits for the write-out.
    failure: Option<Error>,
    /// The next write-out comes at this many records.
    interval: usize,
    /// The steps that came before them.
    written: u64,
    /// Whether this rank's writes from before the writer are known to be at the server.
    has_published: bool,
    aggregators: Vec<usize>,
    scratch: Scratch,
}

impl std::fmt::Debug for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} steps written and {} pending", self.written, self.lens.len())
    }
}

/// What starts a write-out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteOut {
    Append,
    Flush,
    Finish,
}

impl Steps {
    /// Starts a writer, which carries on from an unfinished one. `aggregators` are in ascending order.
    pub fn start(&self, aggregators: &[usize], allowed: Result<()>) {
        let state = &mut *lock_spinning(&self.state);
        state.has_published = false;
        if !self.is_unfinished.swap(true, Relaxed) {
            (state.interval, state.aggregators) = (1, aggregators.to_vec());
            state.failure = allowed.err();
        }
    }

    /// Keeps `record` and returns true, unless a write-out is due with it.
    #[inline]
    pub fn keep(&self, record: &[u8]) -> bool {
        let state = &mut *lock_spinning(&self.state);
        self.is_unflushed.store(true, Relaxed);
        let has_room = state.lens.len() + 1 < state.interval;
        if has_room {
            state.push(record);
        }
        has_room
    }

    /// Refuses an independent call that would overtake steps.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.is_unflushed.load(Relaxed) { Err(unflushed()) } else { Ok(()) }
    }
}

#[cold]
fn unflushed() -> Error {
    Error::invalid("an `OrderedWriter` was dropped before its steps were written")
        .hint("call its `finish`, or first make a collective call such as `sync`")
}

impl State {
    #[inline]
    fn push(&mut self, record: &[u8]) {
        if self.failure.is_none() {
            self.failure = self.records.push(record).err();
        }
        self.lens.push(record.len() as u64);
    }

    /// Empties it after a write-out, in which no rank had more than `most_bytes`. A rank should hold
    /// `wanted` at the next, if its records stay as long as they were.
    fn advance(&mut self, most_bytes: u64, wanted: usize) {
        let count = self.lens.len();
        if count > 0 {
            let fitting = (wanted * count) as u64 / most_bytes.max(1);
            let most = self.interval.max(GROWTH * count).min(MOST_STEPS);
            self.interval = fitting.clamp(1, most as u64) as usize;
        }
        self.written += count as u64;
        self.lens.clear();
        self.records.clear();
    }
}

/// What the ranks have brought to a write-out.
struct Survey {
    /// The steps that all have.
    common: usize,
    /// Fails if some have more, or if only some finish.
    equal: Result<()>,
    most_bytes: u64,
    tag: u16,
}

impl Survey {
    /// Collective.
    fn take(team: &mut Team, state: &State, reason: WriteOut, own_tag: u16) -> Result<Self> {
        // The largest of these has the largest count, and among equals the lowest rank. The least
        // of some numbers has the largest complement.
        let (count, rank) = (state.lens.len() as u32, team.rank() as u32);
        let pack = |count: u32| u64::from(count) << 32 | u64::from(!rank);
        let tag = if rank == 0 { own_tag.into() } else { 0 };
        let [finishes, goes_on] =
            [true, false].map(|it| pack(u32::from(it == (reason == WriteOut::Finish))));
        let own = [pack(count), pack(!count), finishes, goes_on, state.lens.iter().sum(), tag];
        let all = team.max(CALL, &own)?;
        let [(most, ahead), (fewest, behind), (any_finish, finisher), (any_go_on, flusher)] =
            [0, 1, 2, 3].map(|index| ((all[index] >> 32) as u32, !(all[index] as u32)));
        let fewest = !fewest;
        let equal = if most != fewest {
            let [most, fewest] = [most, fewest].map(|count| state.written + u64::from(count));
            let cause =
                format!("rank {ahead} has appended {most} steps and rank {behind} only {fewest}");
            let hint = "all must append equally often, if only an empty slice";
            Err(Error::invalid(cause).hint(hint).on_rank(behind as usize))
        } else if any_finish == any_go_on {
            // The one would not come to the other's next write-out.
            let cause = format!("rank {finisher} ends its writer while rank {flusher} flushes");
            let hint = "all must make the same collective calls";
            Err(Error::invalid(cause).hint(hint).on_rank(finisher as usize))
        } else {
            Ok(())
        };
        Ok(Self { common: fewest as usize, equal, most_bytes: all[4], tag: all[5] as u16 })
    }
}

impl Steps {
    /// Writes out the steps, and then the one with `last`. Collective. An error ends the writer, and
    /// drops what was not written.
    pub fn write_out(
        &self,
        file: &dyn Downstream,
        team: &mut Team,
        reason: WriteOut,
        last: Option<&[u8]>,
    ) -> Result<()> {
        // A thread that may not call MPI leaves everything as it is.
        sharedfp_rma::check_thread()?;
        let state = &mut *lock_spinning(&self.state);
        let written = write_out(file, team, state, reason, last);
        let written =
            written.map_err(|error| file.store().note_loss(error).during(CALL, Some(file.path())));
        if reason != WriteOut::Append || written.is_err() {
            file.acquire(Occasion::Collective);
            self.is_unflushed.store(false, Relaxed);
        }
        if reason == WriteOut::Finish || written.is_err() {
            *state = State::default();
            self.is_unfinished.store(false, Relaxed);
        }
        written
    }
}

impl Stage for Steps {
    #[inline(always)]
    fn drain(&self, file: &dyn Downstream, occasion: &Occasion) -> Result<()> {
        // In a panic no write-out follows.
        if *occasion == Occasion::Close
            && thread::panicking()
            && let count @ 1.. = lock_spinning(&self.state).lens.len()
        {
            let cause = format!("an `OrderedWriter`'s last {count} steps were lost in a panic");
            return Err(Error::new(ErrorKind::Other, cause).on_rank(file.pointer().fabric.rank()));
        }
        Ok(())
    }

    #[inline]
    fn drain_together(&self, file: &dyn Downstream, team: &mut Team, call: Call) -> Result<()> {
        if !self.is_unfinished.load(Relaxed) {
            return Ok(());
        }
        let count = lock_spinning(&self.state).lens.len();
        match self.write_out(file, team, WriteOut::Finish, None) {
// The others are closing something else.
Err(error) if call == Call::Close && error.kind() == ErrorKind::Deadlock => match count {
0 => Ok(()),
_ => Err(error.hint(format_args!(
"the last {count} steps of a dropped `OrderedWriter` were lost, so call its `finish`"
))),
},
written => written,
}
    }

    fn need(&self) -> Need {
        if self.is_unfinished.load(Relaxed) { Need::AllRanks } else { Need::Nothing }
    }
}

fn write_out(
    file: &dyn Downstream,
    team: &mut Team,
    state: &mut State,
    reason: WriteOut,
    last: Option<&[u8]>,
) -> Result<()> {
    // Long records go out one at a time, and so are never copied.
    let only = last.filter(|_| state.lens.is_empty());
    match only {
        Some(record) => state.lens.push(record.len() as u64),
        None => last.into_iter().for_each(|record| state.push(record)),
    }
    let leased = team.handle.context.lease_tag();
    let survey = Survey::take(team, state, reason, leased.tag())?;
    let written = write_common(file, team, state, only, &survey).and(survey.equal);
    state.advance(survey.most_bytes, WRITE_OUT.of(team.tunables()));
    if reason == WriteOut::Append && written.is_ok() {
        return written;
    }
    // A rank reads its own records, whichever host has written them.
    let published = file.release_all(team, CALL);
    written.and(published)
}

/// Writes the steps that all ranks have, as `write_ordered` would have. Collective.
fn write_common(
    file: &dyn Downstream,
    team: &mut Team,
    state: &mut State,
    only: Option<&[u8]>,
    survey: &Survey,
) -> Result<()> {
    if survey.common == 0 {
        return team.agree(CALL, file.check());
    }
    let ready = ready(file, state);
    let State { records, lens, aggregators, scratch, written: earlier, .. } = state;
    let lens = &lens[..survey.common];
    let totals = team.sum(CALL, lens)?;
    let reserved = file.reserve_together(team, CALL, ready.map(|()| lens.iter().sum()));
    let kept = format!("the file has only the first {earlier} steps");
    let start = reserved.map_err(|error| error.hint(kept))?.value;

    let end = start + totals.iter().sum::<u64>();
    let fits = survey.most_bytes <= MOST_IN_MEMORY as u64;
    let (mut position, mut loaded, mut written) = (start, 0, Ok(()));
    for steps in plan::loads(&totals, if fits { u64::MAX } else { MOST_IN_MEMORY as u64 }) {
        let (lens, totals) = (&lens[steps.clone()], &totals[steps]);
        let own = loaded..loaded + lens.iter().sum::<u64>() as usize;
        loaded = own.end;
        let bytes = only.map_or_else(|| records.load(own), Ok);
        let bytes = if fits { bytes } else { team.agree(CALL, bytes) };
        let moved = bytes.and_then(|bytes| {
            let transfer = Transfer::new(file, survey.tag, bytes, lens);
            transfer.run(team, (position, totals), aggregators, scratch, &mut written)
        });
        if let Err(error) = moved {
            add_failure(&mut written, Err(error.leaving(position..end)));
            break;
        }
        position += totals.iter().sum::<u64>();
    }
    team.agree(CALL, written)
}

fn ready(file: &dyn Downstream, state: &mut State) -> Result<()> {
    state.failure.take().map_or(Ok(()), Err).and(file.same_views()).and(file.check())?;
    // A rank's own writes keep their order, whichever host makes them for it.
    if !state.has_published {
        file.release(Occasion::Collective)?;
        state.has_published = true;
    }
    Ok(())
}
