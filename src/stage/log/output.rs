//! Where a log's lines go: to the shared pointer while some rank may use that, and then to the file's
//! real end, in one write for all ranks of a node.
//!
//! A rank goes over to the end only in a *turn* of the job, as each write at the pointer has. So none of
//! those is under way then, and none follows.

use std::sync::Arc;
use std::time::Duration;

use sharedfp_rma::sync::{Memory, lock};
use sharedfp_rma::{Atomic, Backoff, SharedMemory};

use crate::Result;
use crate::context::{Handle, Team, may_use_threads};
use crate::protocol::combiner::Combiner;
use crate::protocol::fabric::Fabric;
use crate::protocol::loggers::Loggers;
use crate::protocol::range_table::{LockRequest, Mode};
use crate::stage::{Batch, Downstream, Occasion, locked, since_tick};
use crate::store::{Appender, is_within_line};

/// The lock of the job's turns, among the ranges but past any byte.
const TURN: u64 = u64::MAX - 2;
/// The most that a node's ranks join. A longer batch repays a turn of its own.
const LONGEST_JOINED: usize = 256 << 10;
/// All timers of a host tick at once, and have brought their lines within this time.
const GATHERING: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Output {
    /// A write that fails leaves the rest here.
    pub batch: Batch,
    /// For a plain file.
    appender: Option<Appender>,
    place: Place,
    /// The end of a file that was opened to append, until this rank has written at the pointer.
    old_end: Option<u64>,
    /// Whether a turn takes the job's own lock. That holds where the file system's do not reach, and leaves one
    /// rank to wait for those. On one node they always reach, and the timer may not be able to call MPI.
    locks_job: bool,
    combiner: Option<Combiner<Slots>>,
    joined: Vec<u8>,
}

#[derive(Default, Clone, Copy)]
pub enum Place {
    #[default]
    Pointer,
    /// At the pointer, until all ranks are among these.
    Joining(Loggers),
    End,
}

impl Output {
    /// This rank must have nothing else left to write, unless it stays at the [pointer](Place::Pointer).
    pub fn new(
        file: &dyn Downstream,
        (team, loggers): (&Team, Loggers),
        appender: Appender,
        (place, old_end): (Place, Option<u64>),
    ) -> Result<Self> {
        let fabric = &file.ranges().fabric;
        if let Place::Joining(loggers) = place {
            loggers.are_all(fabric, true)?;
        }
        let mut output = Self {
            appender: Some(appender),
            place,
            old_end,
            locks_job: team.nodes() > 1 || may_use_threads(),
            combiner: meet_neighbours(fabric, team, loggers)?,
            ..Self::default()
        };
        output.let_others_in(file).map(|()| output)
    }

    /// Has the holder of the opening's claim notice that all ranks have joined, though it logs nothing.
    pub fn let_others_in(&mut self, file: &dyn Downstream) -> Result<()> {
        match self.place {
            Place::Joining(loggers)
                if lock(&file.store().claim).is_some()
                    && loggers.are_all(&file.ranges().fabric, false)? =>
            {
                self.write_at_pointer(file)
            }
            _ => Ok(()),
        }
    }

    /// Writes the batch, and publishes it. At a tick, it lets the node's other timers bring theirs.
    pub fn write(&mut self, file: &dyn Downstream, occasion: Occasion) -> Result<()> {
        if !self.batch.bytes.is_empty() && !matches!(self.place, Place::End) {
            self.write_at_pointer(file)?;
        }
        let Self { batch, appender: Some(appender), locks_job, combiner, joined, .. } = self else {
            return Ok(());
        };
        // A logger may flush each line. On a local disk, all else can afford to be sure of what it follows.
        let (is_flush, is_local) = (occasion == Occasion::Flush, appender.is_local());
        let combiner = combiner.as_ref().filter(|_| !(is_flush && is_local));
        let mut append = |lines: &mut &[u8]| {
            if is_flush || !is_local {
                appender.try_append(lines)?;
            }
            match (lines.is_empty(), *locks_job) {
                (true, _) => Ok(()),
                (false, true) => in_turn(file, || appender.append(lines)),
                (false, false) => appender.append(lines),
            }
        };
        let (mut rest, mut appended) = (&batch.bytes[..], Ok(()));
        if let Some(combiner) = combiner.filter(|_| (1..=LONGEST_JOINED).contains(&rest.len())) {
            // Each rank gets the place of its lines among the joined ones, less the bytes written.
            let send = |_, all: &[u8]| {
                let mut left = all;
                appended = append(&mut left);
                Ok(Some(((all.len() - left.len()) as u64).wrapping_neg()))
            };
            let is_due = || occasion != Occasion::Tick || since_tick() > GATHERING;
            let place = combiner.add_when(is_due, (rest.len() as u64, rest), joined, send)?;
            let written = place.map_or(0, |it| it.cast_signed().min(0).unsigned_abs() as usize);
            rest = rest.get(written..).unwrap_or_default();
        }
        let appended =
            if rest.is_empty() { Ok(()) } else { appended.and_then(|()| append(&mut rest)) };
        batch.bytes.drain(..batch.bytes.len() - rest.len());
        appended
    }

    pub fn follows_name(&self) -> bool {
        !matches!(self.place, Place::Pointer)
    }

    pub fn appender(&mut self) -> Option<&mut Appender> {
        self.appender.as_mut()
    }

    /// Writes the batch there, unless it finds that all ranks have joined.
    fn write_at_pointer(&mut self, file: &dyn Downstream) -> Result<()> {
        let Self { batch, place, old_end, appender, locks_job, .. } = self;
        let store = file.store();
        let mut write = || {
            if let Place::Joining(loggers) = *place
                && loggers.are_all(&file.ranges().fabric, false)?
            {
                (*place, batch.gap) = (Place::End, None);
                return lock(&store.claim).as_ref().map_or(Ok(()), |claim| claim.share_end());
            }
            if let Some((end, plain)) = old_end.take().zip(store.plain())
                && file.pointer().position()? == end
                && is_within_line(plain, end)?
            {
                batch.bytes.insert(0, b'\n');
            }
            // The node's buffer would keep the lines for long, and lose them in a failure.
            let write = |offset, bytes: &[u8]| match file.mode().is_atomic {
                true => file.write(offset, bytes),
                false => file.viewed().write_at(offset, bytes),
            };
            batch.write(|len| file.reserve(len), write)?;
            store.flush_gathered().and(store.publish())
        };
        match appender {
            None => write(),
            Some(_) if *locks_job => in_turn(file, write),
            Some(appender) => appender.in_turn(write),
        }
    }
}

fn in_turn(file: &dyn Downstream, work: impl FnOnce() -> Result<()>) -> Result<()> {
    locked(file, LockRequest::new(TURN, TURN, Mode::Write), work)
}

/// The memory is made only now, so that a file that is no log takes none. If there is none to be had, the
/// rank takes its turns alone.
fn meet_neighbours(
    fabric: &impl Fabric,
    team: &Team,
    loggers: Loggers,
) -> Result<Option<Combiner<Slots>>> {
    let topology = team.topology();
    let (node, ranks) = (topology.own_node(), topology.neighbours().len());
    if ranks == 1 {
        return Ok(None);
    }
    let key_of = |memory: &SharedMemory| bytemuck::cast(memory.key());
    let (mut key, mut own) = (loggers.meet(fabric, node, None)?, None);
    if key.is_none() {
        own = SharedMemory::sparse(Combiner::<Slots>::words_for(ranks, LONGEST_JOINED)).ok();
        key = loggers.meet(fabric, node, own.as_ref().map(key_of))?;
    }
    let memory = own
        .filter(|it| Some(key_of(it)) == key)
        .or_else(|| SharedMemory::attach(bytemuck::cast(key?)).ok());
    Ok(memory.inspect(SharedMemory::keep_out_of_core_dumps).map(|memory| {
        let slots = Slots { memory, handle: Arc::clone(&team.handle) };
        Combiner::new(slots, 0, [topology.lane_of(team.rank()), ranks], LONGEST_JOINED)
    }))
}

struct Slots {
    memory: SharedMemory,
    handle: Arc<Handle>,
}

impl Memory for Slots {
    type Word = Atomic<u64>;

    fn words(&self) -> &[Self::Word] {
        &self.memory
    }

    /// The rank that writes for this one may need its MPI to make progress.
    fn pause(&self, backoff: &mut Backoff) {
        if !backoff.is_spinning() {
            self.handle.note_poll();
        }
        backoff.pause();
    }
}
