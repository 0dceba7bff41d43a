//! A job's log, for any thread.

use std::fmt;
use std::io::{self, IoSlice, Write};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Mutex};

use sharedfp_rma::sync::lock;

use super::File;
use super::record::Record;
use crate::context::Call;
use crate::context::may_use_threads;
use crate::engine::{self, Engine};
use crate::stage::{Downstream, Log, Occasion, Output, Place, Writer};
use crate::store::Appender;
use crate::{Error, Result};

/// One log for all threads of all ranks of any number of jobs, which keeps its last lines.
///
/// Lines stay whole, and each rank's are in the order in which they ended. A line may come in several
/// writes: it waits for its newline, or for the close. The lines of one write stay together. Clones write to the same log, and so does
/// `&LogSink`. With the default feature `tracing-subscriber` it is a `MakeWriter`.
///
/// ```
/// use sharedfp::{File, LogSink};
///
/// fn main() -> std::process::ExitCode {
/// #   let dir = tempfile::tempdir().unwrap();
/// #   std::env::set_current_dir(&dir).unwrap();
///     sharedfp::run(|world| -> sharedfp::Result<()> {
///         let sink = LogSink::new(File::create(world, "run.log")?);
///         tracing_subscriber::fmt().with_writer(sink).init();
///         tracing::info!("from any thread");
///         Ok(())
///     })
/// }
/// ```
///
/// The file may be buffered or subfiled. Ranks alternate by batch, so sort by time stamp for one order
/// of the whole job. sharedfp's own `tracing` events can go to the sink, which never makes them wait,
/// though a logger's own mutex may.
///
/// The pieces of a line belong to the clone, on whichever thread. Those written to `&LogSink`, or to a
/// clone that is then dropped, belong to the thread. The close adds a missing newline. A line that has
/// none within 64 MiB is ended there, and that write is refused.
///
/// # Where lines go
///
/// Once every rank has made its sink, lines go to the file's real end as with `O_APPEND`, also between hosts
/// that cache it. Other jobs can then [`append`](crate::OpenOptions::append) through sinks of their own. The file
/// never has a hole. If another program empties, renames or removes it, the log goes on in the file that has its
/// name, after the [`header`](crate::OpenOptions::header). A last line that a kill has torn is ended first,
/// unless that happens during a `flush` to a local disk or any write to Lustre, in a log with no header.
///
/// Until then lines go to the shared pointer, among the other ranks' records. They do so for good in a set of
/// subfiles, under a view, with `delete_on_close`, or if the pointer was short of the file's end.
///
/// An append asks for the length, writes and publishes under a lock, which on GlusterFS takes about eight
/// requests. Each `flush` pays that too. Jobs keep apart as far as [those locks](crate::OpenOptions::append) reach.
///
/// A renaming or removal is noticed at once on a local disk or Lustre, and elsewhere within a second. Where hosts
/// cache the file, a program that appends by itself, as `>>` does, can split our lines, and we its. A reader on
/// another host sees a line once its client looks at the length again, which on NFS can take the mount's `acregmax`.
///
/// # When lines are written
///
/// | Occasion | What happens |
/// |---|---|
/// | Every 0.1 s, and at 256 KiB | The timer writes the whole lines, past any node buffer, in one write for all ranks of a node. |
/// | 2 MiB are queued behind a slow write | Logging waits. So a rank holds about 4 MiB and its longest lines. |
/// | `close`, the end of [`run`](crate::run), `MPI_Finalize` | All is written, also from a `static`, and the file is closed for all clones. |
/// | The last clone is dropped, on any thread | The file is dropped, which writes the rank's lines. |
/// | An error, a panic or a signal in `run`; `process::exit` | The rank's lines are written, also one with no newline that no thread goes on with. It then waits 0.2 s, in which the other ranks' timers write theirs. |
/// | A panic outside `run` | A hook writes the whole lines. A later `set_hook` must call it in turn. |
///
/// The hooks for a panic and an exit wait 2 s at most, and say so if that was too short.
///
/// A kill can still [lose the last lines](crate#bytes-that-wait-in-memory).
///
/// # Failures
///
/// Loggers ignore errors, so the sink prints them to standard error too.
///
/// | Event | Result |
/// |---|---|
/// | A write-out fails, as on a full disk | The error is printed once, and `flush` returns it. The lines are kept, and each later write-out tries again. |
/// | It still fails with 2 MiB queued or at the close; the file is not open to write, or is a replacement | Lines are *refused*: they go to standard error, and the write fails. So do later flushes, the close on all ranks, and `run`. |
/// | A line comes after the close | It goes to standard error, and the write fails. |
///
/// # Below `MPI_THREAD_MULTIPLE`
///
/// All this holds where a write needs no MPI call: on one node, with the default strategy and
/// transport, outside atomic mode, and with no [concentrator](crate::Concentrators) in between.
/// Elsewhere only the thread that made the sink writes the file, at each of its own lines and at the
/// close. Other threads' lines wait for that, as the sink says once. Their `flush` fails, and past 64
/// MiB their lines are refused.
///
/// Only [`close`](Self::close) is collective.
pub struct LogSink {
    shared: Arc<Shared>,
    /// Set once this clone has begun a line without ending it.
    writer: Option<Writer>,
    ignores_flush: bool,
}

struct Shared {
    engine: Engine,
    /// `None` after `close`.
    file: Mutex<Option<File>>,
}

impl LogSink {
    /// Logs to `file`. Not collective, but each rank should make one.
    ///
    /// If this thread cannot write to the file, every line is refused with the reason. The first
    /// sink adds an exit hook, and outside [`run`](crate::run) a panic hook that calls the one before.
    pub fn new(file: File) -> Self {
        file.team.handle.note_brief_locking();
        file.engine.start_log(file.independent("LogSink::new", || file.log_output()));
        let shared = Arc::new(Shared { engine: file.engine.clone(), file: Mutex::new(Some(file)) });
        Self { shared, writer: None, ignores_flush: false }
    }

    /// Makes `flush` do nothing, in this clone and its clones. Not collective.
    ///
    /// This is for loggers that flush after every line, as `env_logger` does. That costs a system call, and where
    /// hosts cache the file several requests to its server. Lines are still written out at all other occasions.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("run.log");
    /// # let universe = sharedfp::mpi::initialize().unwrap();
    /// # let world = universe.world();
    /// let sink = sharedfp::LogSink::new(sharedfp::File::create(&world, &path)?);
    /// let target = env_logger::Target::Pipe(Box::new(sink.ignoring_flush()));
    /// env_logger::builder().target(target).init();
    /// log::error!("from any thread");
    /// # drop(universe);
    /// # assert!(std::fs::read_to_string(path)?.ends_with("from any thread\n"));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[must_use]
    pub fn ignoring_flush(mut self) -> Self {
        self.ignores_flush = true;
        self
    }

    /// Writes out all ranks' whole lines, and gives their [`sync_point`](File::sync_point). Collective.
    ///
    /// First flush whatever wraps the sink, such as a `csv::Writer`.
    pub fn sync_point(&self) -> Result<u64> {
        let (mut locked, log) = (lock(&self.shared.file), self.shared.log());
        let closed = || {
            Error::invalid("the log is closed").during(Call::Sync, Some(&self.shared.engine.path))
        };
        let file = locked.as_mut().ok_or_else(closed)?;
        file.collective(Call::Sync, |file, call| {
            // A rank may write its neighbours' lines, so it syncs only once all have flushed.
            file.team.agree(call, log.flush(&file.engine))?;
            file.team.agree(call, log.with_appender(|it| it.sync()).unwrap_or(Ok(())))
        })?;
        file.sync()?;
        file.collective(Call::Sync, |File { team, engine, .. }, call| {
            team.decide(call, Ok(()), || {
                log.with_appender(Appender::len).unwrap_or_else(|| engine.store.len())
            })
        })
    }

    /// Writes out, and [closes](File::close) the file for all clones. Collective.
    ///
    /// It fails on all ranks if any has lost a line. If the log is closed already, it does nothing.
    pub fn close(self) -> Result<()> {
        let mut locked = lock(&self.shared.file);
        if let Some(file) = &*locked {
            // The file stays as it is, for a thread that may close it.
            let refused = |error| Error::from(error).during(Call::Close, Some(&file.engine.path));
            sharedfp_rma::check_thread().map_err(refused)?;
        }
        let file = locked.take();
        drop(locked);
        file.map_or(Ok(()), File::close)
    }
}

impl File {
    fn log_output(&self) -> Result<Output> {
        let Self { team, engine, .. } = self;
        let is_plain = engine.mode.view.as_contiguous() == Some(0);
        if !(engine.is_among_logs && is_plain) {
            self.writable().and(engine.same_views())?;
        }
        if engine.replacement.is_some() {
            return Err(Error::invalid("a sink cannot commit, so its lines would be discarded")
                .hint("open the log without `replace`"));
        }
        // The lines go past all stages, and would leave a hole where their bytes belong.
        engine.release(Occasion::Flush).and(engine.release_host())?;
        let Some(file) = engine.store.plain().filter(|it| it.is_regular()) else {
            return Ok(Output::default());
        };
        // The length is asked first, since other ranks may be appending. One may hold the pointer, and wait for this.
        let position = || engine.reserve_on(&Occasion::Timeout, 0).ok();
        let is_at_end = || match self.own.end {
            Some(end) => Ok(end.is_some()),
            None => Ok::<_, Error>(team.rank() > 0 || Some(engine.len()?) <= position()),
        };
        let place = if engine.is_among_logs {
            Place::End
        } else if is_plain
            && engine.delete_on_close.is_none()
            && engine.needs_no_pointer()
            && is_at_end()?
        {
            Place::Joining(engine.loggers)
        } else {
            Place::Pointer
        };
        let appender = Appender::new(file, self.description.file_system, &engine.header);
        Output::new(
            engine,
            (team, engine.loggers),
            appender,
            (place, self.own.end.flatten().filter(|_| is_plain)),
        )
    }
}

// A panic leaves whole lines behind, and the log usable.
impl UnwindSafe for LogSink {}
impl RefUnwindSafe for LogSink {}

impl Clone for LogSink {
    #[inline]
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared), writer: None, ignores_flush: self.ignores_flush }
    }
}

/// The pieces of a line belong to this clone, on whichever thread it is.
impl Write for LogSink {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.last() != Some(&b'\n') {
            self.writer.get_or_insert_with(Writer::unique);
        }
        self.shared.write(self.writer, bytes)
    }

    fn write_vectored(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        self.write(&Record::join(pieces))
    }

    fn write_fmt(&mut self, text: fmt::Arguments<'_>) -> io::Result<()> {
        self.write_all(&Record::format(text)?)
    }

    /// Writes this rank's whole lines, past the host's cache.
    fn flush(&mut self) -> io::Result<()> {
        (&*self).flush()
    }
}

/// The pieces of a line belong to the thread.
impl Write for &LogSink {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.shared.write(None, bytes)
    }

    fn write_vectored(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        self.write(&Record::join(pieces))
    }

    fn write_fmt(&mut self, text: fmt::Arguments<'_>) -> io::Result<()> {
        self.write_all(&Record::format(text)?)
    }

    /// Writes this rank's whole lines, past the host's cache.
    fn flush(&mut self) -> io::Result<()> {
        if self.ignores_flush {
            Ok(())
        } else {
            Ok(self.shared.log().flush(&self.shared.engine)?)
        }
    }
}

#[cfg(feature = "tracing-subscriber")]
impl<'s> tracing_subscriber::fmt::MakeWriter<'s> for LogSink {
    type Writer = &'s Self;

    #[inline]
    fn make_writer(&'s self) -> &'s Self {
        self
    }
}

impl Drop for LogSink {
    #[inline]
    fn drop(&mut self) {
        if let Some(writer) = self.writer {
            self.shared.log().leave_to_thread(writer);
        }
    }
}

impl Shared {
    #[inline]
    fn log(&self) -> &Log {
        self.engine.stages.log.get().expect("the sink has started it")
    }

    #[inline]
    fn write(&self, clone: Option<Writer>, bytes: &[u8]) -> io::Result<usize> {
        if self.log().write(&self.engine, clone, bytes)? {
            engine::hurry();
        }
        Ok(bytes.len())
    }
}

impl Drop for Shared {
    /// The last clone may be on any thread, whose calls of MPI the program cannot keep apart from its own.
    fn drop(&mut self) {
        if let Some(mut file) = lock(&self.file).take().filter(|_| !may_use_threads()) {
            match self.log().may_write_here() {
                true => file.team.leave_as(self.log().is_maker()),
                false => file.team.leave_open(),
            }
        }
    }
}

impl fmt::Debug for LogSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LogSink").field(&self.shared.engine.path).finish()
    }
}
