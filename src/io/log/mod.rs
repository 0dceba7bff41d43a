//! The lines that a rank's threads log, on their way to the file.
//!
//! Threads copy their lines into one *queue*. A *write-out* swaps that with a [`Batch`], which it
//! writes with one reservation while the queue fills again. The [`timer`] does so at each tick, and
//! when the queue has grown. Where that may not call MPI and would need to, the thread that made the
//! log writes out after each of its own lines.
//!
//! The queue's lock is held only for a copy, and the output's is taken first.

mod hooks;
mod lines;

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};
use std::{fmt, mem, thread};

use sharedfp_rma::Backoff;
use spin::mutex::{SpinMutex, SpinMutexGuard};

use self::lines::Lines;
pub use self::lines::Writer;
use super::timer::{self, TICK};
use super::{Batch, Contents, lock_spinning};
use crate::context::IS_FAILING;
use crate::context::server::is_progress_thread;
use crate::error::say;
use crate::protocol::fabric::Fabric;
use crate::{Error, Result};

/// Publishing can cost as much as a sync, so not every write-out does it.
const PUBLISH_INTERVAL: Duration = Duration::from_millis(400);
/// A queue of this length is written out at once.
const BATCH: usize = 256 << 10;
/// At this length threads wait for room.
const FULL: usize = 2 << 20;
/// At this length the lines of those that cannot wait are refused.
const OVERFULL: usize = 64 << 20;

pub struct Log {
    queue: SpinMutex<Queue>,
    /// `None` once closed.
    output: SpinMutex<Option<Output>>,
    has_timer: bool,
    /// The thread that made this.
    maker: Writer,
    told_of_delay: Once,
    rank: usize,
    is_shared: bool,
    path: PathBuf,
}

#[derive(Default)]
struct Queue {
    lines: Lines,
    /// Why no line is taken any more.
    refusal: Option<Error>,
    /// Why the last write-out failed. The next one tries again.
    failure: Option<Error>,
    /// Why the first line that will never be in the file is not.
    loss: Option<Error>,
}

struct Output {
    contents: Contents,
    batch: Batch,
    published: Instant,
}

impl Log {
    /// Becomes the log of `contents`. Unless that `is_usable`, it refuses every line.
    pub fn start(contents: &Contents, path: PathBuf, is_usable: Result<()>) -> Arc<Self> {
        let has_timer = is_usable.is_ok() && contents.timer_can_append() && contents.join_timer();
        let output = Output {
            contents: contents.clone(),
            batch: Batch::default(),
            published: Instant::now(),
        };
        let log = Arc::new(Self {
            queue: Queue { refusal: is_usable.err(), ..Queue::default() }.into(),
            output: Some(output).into(),
            has_timer,
            maker: Writer::this_thread(),
            told_of_delay: Once::new(),
            rank: contents.rank,
            is_shared: contents.pointer.fabric.size() > 1,
            path,
        });
        contents.log.get_or_init(|| Arc::clone(&log));
        hooks::register(&log);
        log
    }

    /// Takes `bytes` as the next of `clone`, or of this thread. If it refuses them, it prints them.
    #[inline]
    pub fn write(&self, clone: Option<Writer>, bytes: &[u8]) -> Result<()> {
        let taken = self.queue_with_room().and_then(|mut queue| {
            let before = queue.lines.whole.len();
            queue.lines.push(clone, bytes)?;
            Ok(before < BATCH && queue.lines.whole.len() >= BATCH)
        });
        if !self.has_timer {
            self.write_out_without_timer(taken.is_ok());
        } else if matches!(taken, Ok(true)) {
            timer::hurry();
        }
        taken.map(drop).map_err(|error| self.refuse(error, bytes))
    }

    /// See [`Lines::leave_to_thread`].
    pub fn leave_to_thread(&self, clone: Writer) {
        self.queue().lines.leave_to_thread(clone);
    }

    /// Writes out all whole lines. Fails for good once a line is lost.
    pub fn flush(&self) -> Result<()> {
        if !is_in_own_event() {
            self.check_thread().and_then(|()| self.write_out())?;
        }
        self.queue().loss.clone().map_or(Ok(()), Err)
    }

    /// Fails if this thread may not write out.
    pub fn check_thread(&self) -> Result<()> {
        if self.has_timer || Writer::this_thread() == self.maker {
            return Ok(());
        }
        Err(self.name(only_the_maker()))
    }

    /// Writes out all that it holds, prints what it cannot, and lets go of the file.
    pub fn close(&self) -> Result<()> {
        let mut locked = lock_spinning(&self.output);
        let Some(mut output) = locked.take() else { return Ok(()) };
        let mut queue = self.queue();
        queue.refusal.get_or_insert_with(|| Error::new(ErrorKind::Other, "the log is closed"));
        queue.lines.end_all();
        let loss = queue.loss.clone();
        drop(queue);
        let written = self.write_queue(&mut output);
        let left = mem::take(&mut self.queue().lines).whole;
        if let Err(error) = &written {
            self.refuse(error.clone(), &[output.batch.bytes, left].concat());
        }
        let closed = written.and(output.contents.publish()).map_err(|error| self.name(error));
        closed.and(loss.map_or(Ok(()), Err))
    }

    /// Writes out for a process that is about to end. Threads may still be logging, so it ends only
    /// the lines that nobody goes on with.
    fn rescue(&self) -> Result<()> {
        let written = self.write_out();
        if !self.queue().lines.mark_idle() {
            return written;
        }
        thread::sleep(TICK);
        self.queue().lines.end_idle();
        self.write_out()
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
                (_, _, OVERFULL..) if Writer::this_thread() != self.maker || is_in_own_event() => {
                    let cause = "64 MiB of lines are waiting to be written";
                    Some(Err(Error::new(ErrorKind::OutOfMemory, cause)))
                }
                _ => Some(Ok(queue)),
            }
        };
        Backoff::new().repeat(poll, Backoff::pause)
    }

    /// Loggers ignore errors, so the bytes go to standard error, and the close fails.
    #[cold]
    fn refuse(&self, error: Error, bytes: &[u8]) -> Error {
        let error = self.name(error);
        let mut queue = self.queue();
        let is_first = queue.loss.is_none();
        queue.loss.get_or_insert_with(|| error.clone());
        drop(queue);
        if is_first {
            say(format_args!("{error}; the lines that the file lacks follow here"));
        }
        let _ = io::stderr().write_all(bytes);
        error
    }

    /// Writes out for the timer, unless another thread is doing so.
    pub(super) fn tick(&self) {
        if let Some(Some(output)) = self.output.try_lock().as_deref_mut().filter(|_| self.has_timer)
        {
            // It has been printed, and a later flush or the close gets it too.
            let _ = self.write_to(output);
        }
    }

    #[cold]
    fn write_out_without_timer(&self, has_taken_bytes: bool) {
        match self.check_thread() {
            Ok(()) if is_in_own_event() => {}
            Ok(()) => _ = self.write_out(),
            Err(_) if has_taken_bytes => self.told_of_delay.call_once(|| {
                let (path, cause) = (&self.path, only_the_maker());
                say(format_args!("lines for {path:?} are kept waiting: {}", cause.cause()));
            }),
            Err(_) => {}
        }
    }

    fn write_out(&self) -> Result<()> {
        lock_spinning(&self.output).as_mut().map_or(Ok(()), |output| self.write_to(output))
    }

    /// Prints the first of a run of failures, since there may be no call to return it from.
    fn write_to(&self, output: &mut Output) -> Result<()> {
        let written = self.write_queue(output).map_err(|error| self.name(error));
        let earlier = mem::replace(&mut self.queue().failure, written.clone().err());
        if let (Err(error), None) = (&written, earlier) {
            say(format_args!("{error}; the lines are kept for another try"));
        }
        if output.published.elapsed() >= PUBLISH_INTERVAL {
            self.publish(output);
        }
        written
    }

    /// A batch that failed before goes first, into the place that it has.
    fn write_queue(&self, Output { contents, batch, .. }: &mut Output) -> Result<()> {
        contents.write_lines(batch)?;
        mem::swap(&mut batch.bytes, &mut self.queue().lines.whole);
        contents.write_lines(batch)?;
        batch.bytes.shrink_to(2 * FULL);
        Ok(())
    }

    /// A failure here is that of lines which the file system took and then dropped.
    fn publish(&self, output: &mut Output) {
        output.published = Instant::now();
        if let Err(error) = output.contents.publish().map_err(|error| self.name(error))
            && self.queue().loss.replace(error.clone()).is_none()
        {
            say(format_args!("{error}"));
        }
    }

    fn name(&self, error: Error) -> Error {
        error.on_rank(self.rank).during("logging", Some(&self.path))
    }
}

/// Whether this thread may be logging an event of ours, with a lock or a duty that a write-out needs.
fn is_in_own_event() -> bool {
    Backoff::is_reporting() || is_progress_thread()
}

fn only_the_maker() -> Error {
    Error::unsupported("at this thread level only the thread that made the sink can write the file")
        .hint("start MPI by `sharedfp::run` or with `Threading::Multiple`")
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Log").field("path", &self.path).finish_non_exhaustive()
    }
}

impl Contents {
    pub(super) fn rescue_log(&self) -> Result<()> {
        let rescued = self.log.get().map_or(Ok(()), |log| log.rescue());
        // Lines that came later would be lost. Now they go to standard error.
        if IS_FAILING.load(SeqCst) { rescued.and(self.close_log()) } else { rescued }
    }

    pub(super) fn close_log(&self) -> Result<()> {
        self.log.get().map_or(Ok(()), |log| log.close())
    }

    /// Writes past the node's buffer, which would keep the lines for long and lose them in a failure.
    fn write_lines(&self, batch: &mut Batch) -> Result<()> {
        let write = |offset, bytes: &[u8]| match self.is_atomic {
            true => self.write(offset, bytes),
            false => self.viewed().write_at(offset, bytes),
        };
        batch.write(|len| self.reserve(len), write)
    }
}
