//! The lines that a rank's threads log, on their way to the file.
//!
//! Threads copy their lines into one *queue*. A *write-out* swaps that with the batch of its [`Output`],
//! which it writes while the queue fills again. The timer does so at each tick, and
//! when the queue has grown. Where that may not call MPI and would need to, the thread that made the
//! log writes out after each of its own lines.
//!
//! The queue's lock is held only for a copy, and the output's is taken first.

mod lines;
mod output;

use std::io::{self, ErrorKind, Write};
use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::{fmt, mem, thread};

use sharedfp_rma::Backoff;
use spin::mutex::{SpinMutex, SpinMutexGuard};

use self::lines::Lines;
pub use self::lines::Writer;
pub use self::output::{Output, Place};
use super::{Downstream, Occasion, Stage, TICK, lock_spinning};
use crate::context::IS_FAILING;
use crate::context::server::is_progress_thread;
use crate::error::say;
use crate::protocol::fabric::Fabric;
use crate::store::{Appender, Severity};
use crate::tunables::LOG_BATCH;
use crate::{Error, Result};

const ONLY_THE_MAKER: &str =
    "at this thread level only the thread that made the sink can write the file";
/// At this length threads wait for room.
const FULL: usize = 2 << 20;
/// At this length the lines of those that cannot wait are refused.
const OVERFULL: usize = 64 << 20;

pub struct Log {
    queue: SpinMutex<Queue>,
    /// `None` once closed.
    output: SpinMutex<Option<Output>>,
    /// From then until all ranks have closed, since others may yet make their sinks.
    closed: SpinMutex<Option<Output>>,
    pub has_timer: bool,
    /// Whether this rank is ready to leave the shared pointer, and with it the file that it has opened.
    pub follows_name: bool,
    /// The thread that made this.
    maker: Writer,
    told_of_delay: Once,
}

#[derive(Default)]
struct Queue {
    lines: Lines,
    /// Why no line is taken any more.
    refusal: Option<Error>,
    /// Why the last write-out failed. The next one tries again.
    failure: Option<Error>,
}

impl Log {
    /// With no `output`, it refuses every line.
    pub fn new(has_timer: bool, output: Result<Output>) -> Self {
        Self {
            has_timer: has_timer && output.is_ok(),
            follows_name: output.as_ref().is_ok_and(Output::follows_name),
            queue: Queue { refusal: output.as_ref().err().cloned(), ..Queue::default() }.into(),
            output: Some(output.unwrap_or_default()).into(),
            closed: None.into(),
            maker: Writer::this_thread(),
            told_of_delay: Once::new(),
        }
    }

    /// Takes `bytes` as the next of `clone`, or of this thread. If it refuses them, it prints them.
    /// Tells whether the timer should come at once.
    #[inline]
    pub fn write(
        &self,
        file: &dyn Downstream,
        clone: Option<Writer>,
        bytes: &[u8],
    ) -> Result<bool> {
        let taken = self.queue_with_room().and_then(|mut queue| {
            let before = queue.lines.whole.len();
            queue.lines.push(clone, bytes)?;
            Ok((before + 1..=queue.lines.whole.len()).contains(&LOG_BATCH.get()))
        });
        if !self.has_timer {
            self.write_out_without_timer(file, taken.is_ok());
        }
        taken.map_err(|error| refuse(file, error, bytes))
    }

    /// See [`Lines::leave_to_thread`].
    pub fn leave_to_thread(&self, clone: Writer) {
        self.queue().lines.leave_to_thread(clone);
    }

    /// Writes out all whole lines. Fails for good once a line is lost.
    pub fn flush(&self, file: &dyn Downstream) -> Result<()> {
        if !self.may_write_here() {
            let hint = "start MPI by `sharedfp::run` or with `Threading::Multiple`";
            return Err(named(file, Error::unsupported(ONLY_THE_MAKER).hint(hint)));
        } else if !is_in_own_event() {
            self.write_out(file)?;
        }
        file.store().loss.check(Severity::Unreported)
    }

    /// Runs `call` on the way to the end of a plain file, while no line is written.
    pub fn with_appender<T>(&self, call: impl FnOnce(&mut Appender) -> T) -> Option<T> {
        lock_spinning(&self.output).as_mut()?.appender().map(call)
    }

    /// Whether this thread may write out.
    pub fn may_write_here(&self) -> bool {
        self.has_timer || self.is_maker()
    }

    pub fn is_maker(&self) -> bool {
        Writer::this_thread() == self.maker
    }

    /// Whether it is open, and whether a write-out is under way.
    pub fn state(&self) -> (bool, bool) {
        self.output.try_lock().map_or((true, true), |output| (output.is_some(), false))
    }

    /// Writes out all that it holds, and prints what it cannot.
    fn close(&self, file: &dyn Downstream) -> Result<()> {
        let mut locked = lock_spinning(&self.output);
        let Some(mut output) = locked.take() else { return Ok(()) };
        let mut queue = self.queue();
        queue.refusal.get_or_insert_with(|| Error::new(ErrorKind::Other, "the log is closed"));
        queue.lines.end_all();
        drop(queue);
        let written = self.write_queue(file, &mut output, Occasion::Close);
        let left = mem::take(&mut self.queue().lines).whole;
        let unwritten = mem::take(&mut output.batch).bytes;
        *lock_spinning(&self.closed) = Some(output);
        written.map_err(|error| refuse(file, error, &[unwritten, left].concat()))
    }

    /// Returns once the timer has nothing more to do with the file.
    pub fn retire(&self) {
        lock_spinning(&self.closed).take();
    }

    /// Writes out for a process that is about to end. Threads may still be logging, so it ends only
    /// the lines that nobody goes on with.
    pub fn rescue(&self, file: &dyn Downstream) -> Result<()> {
        let written = self.write_out(file);
        if !self.queue().lines.mark_idle() {
            return written;
        }
        thread::sleep(TICK);
        self.queue().lines.end_idle();
        self.write_out(file)
    }

    #[inline]
    fn queue(&self) -> SpinMutexGuard<'_, Queue> {
        lock_spinning(&self.queue)
    }

    #[inline]
    fn queue_with_room(&self) -> Result<SpinMutexGuard<'_, Queue>> {
        let queue = self.queue();
        if queue.lines.whole.len() < FULL && queue.refusal.is_none() {
            return Ok(queue);
        }
        drop(queue);
        self.await_room()
    }

    #[cold]
    fn await_room(&self) -> Result<SpinMutexGuard<'_, Queue>> {
        let can_wait = self.has_timer && !is_in_own_event();
        let poll = |_: &Backoff| {
            let queue = self.queue();
            match (&queue.refusal, &queue.failure, queue.lines.whole.len()) {
                (Some(error), _, _) | (_, Some(error), FULL..) => Some(Err(error.clone())),
                (_, _, FULL..) if can_wait => None,
                (_, _, OVERFULL..) if !self.is_maker() || is_in_own_event() => {
                    let cause = "64 MiB of lines are waiting to be written";
                    Some(Err(Error::new(ErrorKind::OutOfMemory, cause)))
                }
                _ => Some(Ok(queue)),
            }
        };
        Backoff::new().repeat(poll, Backoff::pause)
    }

    #[cold]
    fn write_out_without_timer(&self, file: &dyn Downstream, has_taken_bytes: bool) {
        if !self.may_write_here() && has_taken_bytes {
            let tell = || {
                say(format_args!("lines for {:?} are kept waiting: {ONLY_THE_MAKER}", file.path()))
            };
            self.told_of_delay.call_once(tell);
        } else if self.may_write_here() && !is_in_own_event() {
            let _ = self.write_out(file);
        }
    }

    pub fn write_out(&self, file: &dyn Downstream) -> Result<()> {
        lock_spinning(&self.output)
            .as_mut()
            .map_or(Ok(()), |it| self.write_by(file, it, Occasion::Flush))
    }

    /// Prints the first of a run of failures, since there may be no call to return it from.
    fn write_by(
        &self,
        file: &dyn Downstream,
        output: &mut Output,
        occasion: Occasion,
    ) -> Result<()> {
        let written = self.write_queue(file, output, occasion).map_err(|error| named(file, error));
        let earlier = mem::replace(&mut self.queue().failure, written.clone().err());
        if let (Err(error), None) = (&written, earlier) {
            say(format_args!("{error}; the lines are kept for another try"));
        }
        written
    }

    /// A batch that failed before goes first.
    fn write_queue(
        &self,
        file: &dyn Downstream,
        output: &mut Output,
        occasion: Occasion,
    ) -> Result<()> {
        if occasion == Occasion::Tick {
            output.let_others_in(file)?;
        }
        output.write(file, occasion)?;
        mem::swap(&mut output.batch.bytes, &mut self.queue().lines.whole);
        output.write(file, occasion).map(|()| output.batch.bytes.shrink_to(2 * FULL))
    }
}

impl Stage for Log {
    #[inline(always)]
    fn drain(&self, file: &dyn Downstream, occasion: &Occasion) -> Result<()> {
        match occasion {
            // Another thread may be writing out.
            Occasion::Tick if self.has_timer => match self.output.try_lock().as_deref_mut() {
                Some(Some(output)) => self.write_by(file, output, Occasion::Tick),
                Some(None) => {
                    lock_spinning(&self.closed).iter_mut().try_for_each(|it| it.let_others_in(file))
                }
                None => Ok(()),
            },
            // Lines that came later would be lost. Now they go to standard error.
            Occasion::Rescue if IS_FAILING.load(SeqCst) => self.rescue(file).and(self.close(file)),
            Occasion::Commit | Occasion::Rescue => self.rescue(file),
            Occasion::Close => self.close(file),
            _ => Ok(()),
        }
    }

    fn is_pending(&self, _: &dyn Downstream) -> bool {
        !self.queue().lines.whole.is_empty()
    }
}

/// Loggers ignore errors, so the bytes go to standard error, and the close fails.
#[cold]
fn refuse(file: &dyn Downstream, error: Error, bytes: &[u8]) -> Error {
    let (loss, error) = (&file.store().loss, named(file, error));
    if loss.check(Severity::Unreported).is_ok() {
        say(format_args!("{error}; the lines that the file lacks follow here"));
    }
    let _ = io::stderr().write_all(bytes);
    loss.note(Severity::Unreported, error)
}

fn named(file: &dyn Downstream, error: Error) -> Error {
    error.on_rank(file.pointer().fabric.rank()).during("logging", Some(file.path()))
}

/// Whether this thread may be logging an event of ours, with a lock or a duty that a write-out needs.
fn is_in_own_event() -> bool {
    Backoff::is_reporting() || is_progress_thread()
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Log").field("has_timer", &self.has_timer).finish_non_exhaustive()
    }
}
