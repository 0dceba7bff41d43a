//! A file's parts, and the frame of every call on it.

use std::fmt;
use std::mem;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use sharedfp_rma::sync::lock;

use super::Description;
use super::own_pointer::OwnPointer;
use crate::Result;
use crate::aggregate::{Pool, TwoPhase};
use crate::context::transport::Route;
use crate::context::{Call, RequestQueue, Team};
use crate::engine::Engine;
use crate::stage::Downstream;

/// A file that the ranks of a communicator have open together.
///
/// | Where the bytes go | Calls |
/// |---|---|
/// | At the shared pointer, first come first served | [`write_shared`](Self::write_shared), [`read_shared`](Self::read_shared), `writeln!` to [`shared`](Self::shared) |
/// | At the shared pointer, in rank order | [`write_ordered`](Self::write_ordered), [`read_ordered`](Self::read_ordered), an [`OrderedWriter`](crate::OrderedWriter) |
/// | At the shared pointer, in input order | [`write_in_sequence`](Self::write_in_sequence), [`line_chunks`](Self::line_chunks) |
/// | At an offset | [`write_at`](Self::write_at), [`read_at`](Self::read_at) |
/// | At each rank's offset, all at once | [`write_at_all`](Self::write_at_all), [`read_at_all`](Self::read_at_all) |
/// | Where each item's id says, all at once | [`write_indexed_all`](Self::write_indexed_all), [`read_indexed_all`](Self::read_indexed_all) |
/// | At this rank's own pointer | [`std::io::Write`], [`std::io::Read`], [`std::io::Seek`] |
///
/// **Until a rank places its own pointer, its writes are records at the shared one.** Each `write`,
/// `write_all`, `write_vectored` or `write!` is then one [`write_shared`](Self::write_shared), which no
/// other rank's can overwrite or tear, and the own pointer follows the last. A seek, a view or a read
/// places it, and the rank then writes there. In a file that was opened to
/// [`append`](crate::OpenOptions::append), a pointer at the end does not count as placed.
///
/// Calls such as [`iwrite_shared`](Self::iwrite_shared) and [`isync`](Self::isync) return a [`Request`](crate::Request)
/// and go on while the program computes. Every other call first waits for the file's requests.
///
/// Collective calls take `&mut self`. The rest, but for the rank's own pointer, take `&self`, and
/// several threads may make them at once if MPI's thread level lets those threads call MPI.
///
/// End with [`close`](Self::close), after which all ranks are done with the file. A drop writes this
/// rank's bytes, and **waits for no other rank** unless those need one, as the steps of an unfinished
/// [`OrderedWriter`](crate::OrderedWriter) do. The rest of the close follows once all have dropped the
/// file: before their next opening returns, or in `MPI_Finalize`. An error is then printed to standard
/// error.
///
/// ```
/// use std::io::SeekFrom;
/// # let dir = tempfile::tempdir()?;
/// # let path = dir.path().join("results");
/// # let universe = sharedfp::mpi::initialize().unwrap();
/// # let world = universe.world();
///
/// let mut file = sharedfp::File::options().read(true).write(true).create(true).open(&world, path)?;
/// let mine = [file.rank() as f64; 3];
/// file.write_ordered(&mine)?;
/// file.sync()?;
/// file.seek_shared(SeekFrom::Start(0))?;
/// let mut again = [-1.0; 3];
/// file.read_ordered(&mut again)?;
/// assert_eq!(again, mine);
/// file.close()?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Drops
///
/// | A drop with | Waits |
/// |---|---|
/// | Requests pending, or bytes that need a lock which another rank holds | 2 s at most, and then leaves them to a thread. Below `MPI_THREAD_MULTIPLE`, for the lock. |
/// | An unfinished `OrderedWriter`, or results that wait for a lower index | The same. Below that level, for all ranks. |
/// | A set-aside rank whose `Workers` is gone, below that level | For all ranks |
///
/// Across nodes and below that level, a file that was dropped or closed out of order refuses an appender on another
/// communicator until its close is complete. Once a rank has dropped it at that level, `close` notices a removed file
/// but not an emptied one. If a panic that dropped it is caught, or ends only its thread, the other ranks' collective
/// calls on it fail and name the rank; `close` works.
///
/// # Resources
///
/// | Who | Descriptors |
/// |---|---|
/// | Each rank | One, or one for each subfile that it reaches directly, and two more while it opens a set |
/// | A concentrator | Two for each of its subfiles |
/// | Rank 0 | One or two more for a file that is open to write, and a further one if that appends |
/// | A rank with a `LogSink` | Up to three more |
/// | A process that serves others | One more in all |
///
/// A node with several ranks has System V segments for each communicator, until that is freed. They start at 1 MiB,
/// grow by a quarter or by what a file needs, and are left out of core dumps. A file that has made a collective
/// exchange keeps half a `collective_buffer` there for each rank.
pub struct File {
    pub(super) team: Team,
    pub(super) engine: Engine,
    pub(super) two_phase: TwoPhase,
    pub(super) pool: Option<Pool>,
    pub(super) own: OwnPointer,

    pub(super) description: Description,
    /// From a nonblocking call to the next blocking collective one.
    pub(super) twin: OnceLock<Twin>,
}

/// A second `File` for the same opening, on which [requests](super::request) run.
pub(super) struct Twin {
    pub file: Arc<Mutex<File>>,
    /// Whether it has the state of collective transfers, and the file only a stand-in.
    pub is_collective: bool,
}

impl File {
    /// This process's rank among those that opened the file.
    pub fn rank(&self) -> usize {
        self.team.rank()
    }

    /// How many ranks opened the file. For its length in bytes, see [`len`](Self::len).
    pub fn size(&self) -> usize {
        self.team.size()
    }

    /// The path that this rank opened.
    pub fn path(&self) -> &Path {
        &self.engine.path
    }

    /// How ranks reach the shared pointer, and why. Not collective.
    pub fn route(&self) -> &Route {
        self.description.route()
    }

    /// The route that shared calls take, and why it was chosen.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// Runs a collective call, and names it in its error.
    pub(super) fn collective<T>(
        &mut self,
        call: Call,
        body: impl FnOnce(&mut Self, Call) -> Result<T>,
    ) -> Result<T> {
        self.end_twin();
        self.team
            .handle
            .check_open(call.name())
            .map_err(|it| it.during(call, Some(&self.engine.path)))?;
        let drained = self.engine.drain_together(&mut self.team, call);
        drained
            .and_then(|()| body(self, call))
            .map_err(|error| error.during(call, Some(&self.engine.path)))
    }

    /// Runs an independent call, and names it in its error.
    #[inline]
    pub(super) fn independent<T>(
        &self,
        call: &'static str,
        body: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if self.twin.get().is_some() {
            self.await_requests();
        }
        self.without_waiting_for_requests(call, body)
    }

    /// The same, ahead of any pending requests.
    #[inline(always)]
    pub(super) fn without_waiting_for_requests<T>(
        &self,
        call: &'static str,
        body: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.team.independent(call, Some(&self.engine.path), || {
            self.engine.stages.steps.check()?;
            self.engine.check().and_then(|()| body())
        })
    }

    /// Comes before an independent call, in a file that has a twin.
    #[inline(never)]
    fn await_requests(&self) {
        if self.requests().is_busy() && self.engine.holds_up_transfers() {
            // They are other threads' requests, and may be waiting for this thread's lock.
            self.requests().wait_for_fences();
        } else {
            self.requests().wait_for_all();
        }
    }

    /// Comes before a collective call.
    #[inline]
    pub(super) fn end_twin(&mut self) {
        if let Some(Twin { file, is_collective }) = self.twin.take() {
            self.requests().wait_for_all();
            if is_collective {
                self.swap_collective_state(&mut lock(&file));
            }
        }
    }

    #[inline]
    pub(super) fn requests(&self) -> &Arc<RequestQueue> {
        self.team.handle.requests()
    }

    pub(super) fn swap_collective_state(&mut self, other: &mut Self) {
        mem::swap(&mut self.two_phase, &mut other.two_phase);
        mem::swap(&mut self.pool, &mut other.pool);
    }
}

impl Drop for File {
    fn drop(&mut self) {
        self.team.leave();
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File")
            .field("path", &self.engine.path)
            .field("rank", &self.rank())
            .field("size", &self.size())
            .field("description", &self.description)
            .finish_non_exhaustive()
    }
}
