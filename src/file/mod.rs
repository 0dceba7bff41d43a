//! The file: what it is made of here, and opening, closing and each family of calls in a module.

#[cfg(feature = "drop-in")]
mod bare;
mod batch;
mod chunks;
mod collective;
mod commit;
mod description;
mod exact;
mod guard;
mod indexed;
mod individual;
mod length;
mod log_sink;
mod metadata;
mod nonblocking;
mod open;
mod options;
mod ordered;
mod ordered_writer;
mod own_pointer;
mod ranges;
mod record;
mod request;
mod sequence;
mod shared;
mod side_file;
mod transfer;
mod views;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;

pub use self::batch::BatchWriter;
pub use self::chunks::{Chunk, Chunks};
pub use self::description::Description;
pub use self::guard::PointerGuard;
pub use self::log_sink::LogSink;
pub use self::metadata::MetadataCache;
pub use self::options::OpenOptions;
pub use self::ordered_writer::OrderedWriter;
use self::own_pointer::OwnPointer;
use self::request::Twin;
pub use self::request::{BufferResult, Request};
pub use self::shared::SharedWriter;
pub use self::transfer::Transfer;
use crate::context::transport::Route;
use crate::context::variables::CLIENT_CACHES;
use crate::context::{Call, Team};
use crate::io::{Contents, Occasion, Pool, TwoPhase};
use crate::storage::refresh_name;
use crate::{Error, Result, Strategy, subfiling};

/// A file that the ranks of a communicator have open together.
///
/// | Where the bytes go | Calls |
/// |---|---|
/// | At the shared pointer, first come first served | [`write_shared`](Self::write_shared), [`read_shared`](Self::read_shared), `writeln!` to [`shared`](Self::shared) |
/// | At the shared pointer, in rank order | [`write_ordered`](Self::write_ordered), [`read_ordered`](Self::read_ordered), an [`OrderedWriter`] |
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
/// [`append`](OpenOptions::append), a pointer at the end does not count as placed.
///
/// Calls such as [`iwrite_shared`](Self::iwrite_shared) and [`isync`](Self::isync) return a [`Request`]
/// and go on while the program computes. Every other call first waits for the file's requests.
///
/// Collective calls take `&mut self`. The rest, but for the rank's own pointer, take `&self`, and
/// several threads may make them at once if MPI's thread level lets those threads call MPI.
///
/// Dropping a file [closes](Self::close) it, collectively, and so does `MPI_Finalize`. During a panic,
/// or on a thread that may not call MPI, a drop writes buffered bytes out and makes no collective
/// call. An error in a drop is printed to standard error.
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
pub struct File {
    team: Team,
    contents: Contents,
    two_phase: TwoPhase,
    pool: Option<Pool>,
    own: OwnPointer,
    path: PathBuf,
    description: Description,
    /// From a nonblocking call to the next blocking collective one.
    twin: OnceLock<Twin>,
}

impl File {
    /// Options with every switch off.
    pub fn options() -> OpenOptions {
        OpenOptions::new()
    }

    /// Opens a file for reading. Collective.
    pub fn open<C: Communicator + ?Sized>(comm: &C, path: impl AsRef<Path>) -> Result<Self> {
        Self::options().read(true).open(comm, path)
    }

    /// Opens a file for writing, making it or emptying it. Collective.
    pub fn create<C: Communicator + ?Sized>(comm: &C, path: impl AsRef<Path>) -> Result<Self> {
        Self::options().write(true).create(true).truncate(true).open(comm, path)
    }

    /// Removes the file at rank 0's `path`, and the whole set if it is the stub of a
    /// [subfiled](crate::Subfiling) one. Collective.
    pub fn delete<C: Communicator + ?Sized>(comm: &C, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let delete = || {
            let mut team = Team::open(comm, Call::Delete, format!("{path:?}"), Ok(0))?;
            let client_caches = CLIENT_CACHES.agree(&mut team, Call::Delete)?;
            let trust = open::trust(client_caches);
            subfiling::searching(trust, || subfiling::delete(&mut team, path))?;
            // This is for the program's own look-ups, so a failure is none of the call.
            let _ = refresh_name(path, trust);
            team.close()
        };
        delete().map_err(|error: Error| error.during(Call::Delete, Some(path)))
    }

    /// This process's rank among those that opened the file.
    pub fn rank(&self) -> usize {
        self.team.rank()
    }

    /// How many ranks opened the file. For its length in bytes, see [`len`](Self::len).
    pub fn size(&self) -> usize {
        self.team.size()
    }

    /// Makes a communicator of the file's ranks, for the program's own messages. Collective.
    pub fn communicator(&mut self) -> Result<SimpleCommunicator> {
        self.collective(Call::Communicator, |file, call| {
            file.team.agree(call, file.contents.check())?;
            let copy = file.team.duplicate(call)?.into_rsmpi();
            file.team.agree(call, copy.map_err(Error::from))
        })
    }

    /// The path that this rank opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How ranks reach the shared pointer, and why. Not collective.
    pub fn route(&self) -> &Route {
        self.description.route()
    }

    /// The path that shared calls take, and why it was chosen.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// Hands all ranks' [buffered](crate::Buffering) writes and the
    /// [metadata cache](MetadataCache) to the operating system, and drops what this rank has read
    /// ahead. It also writes this rank's [gathered](OpenOptions::gather_writes) writes, and its
    /// [results](Self::write_in_sequence) that are due. Not collective.
    pub fn flush(&self) -> Result<()> {
        self.independent("flush", || {
            self.contents.write_due().and(self.contents.flush()).and(self.requests().check())
        })
    }

    /// Makes all ranks' writes durable and visible to all ranks. Collective.
    ///
    /// Once a sync has failed, later ones and [`close`](Self::close) fail too, because the
    /// operating system has dropped the data. They also fail while a [`Request`] has failed and has
    /// not been waited for.
    pub fn sync(&mut self) -> Result<()> {
        self.collective(Call::Sync, |file, call| {
            file.team.agree(call, file.contents.flush())?;
            let synced =
                if file.contents.access.write { file.contents.storage.sync() } else { Ok(()) };
            let checked = file.requests().check().and(synced).and(file.contents.sequence.check());
            file.team.agree(call, checked)?;
            file.contents.refresh_all(&mut file.team, call, file.contents.access.read)
        })
    }

    /// Closes the file, and reports what dropping it would hide. Collective. It does not
    /// [`sync`](Self::sync).
    ///
    /// It fails if a [replacement](OpenOptions::replace) has data, which is then discarded; call
    /// [`commit`](Self::commit) or [`discard`](Self::discard) instead. It fails too if another program
    /// has removed or emptied a file that was opened to [append](OpenOptions::append).
    ///
    /// While one rank waits here, the others' collective calls on the file fail and name it.
    /// During a panic it waits for nobody, so it cannot
    /// [delete the file](crate::OpenOptions::delete_on_close), and fails if it was to.
    pub fn close(mut self) -> Result<()> {
        self.team.close().map_err(|error| error.during(Call::Close, Some(&self.path)))
    }

    /// Gives the [`Contents`] as they are now to those who use them without the file.
    fn note_contents(&self) {
        self.contents.note_as_latest(self.path.clone());
        self.team.on_close(Arc::new(self.contents.clone()));
    }

    /// Runs a collective call, and names it in its error.
    fn collective<T>(
        &mut self,
        call: Call,
        body: impl FnOnce(&mut Self, Call) -> Result<T>,
    ) -> Result<T> {
        self.end_twin();
        self.team.handle.check_open(call.name()).map_err(|it| it.during(call, Some(&self.path)))?;
        // Only a pointer that can be held makes a drop wait.
        if self.description.strategy == Strategy::QueueLock {
            self.contents.await_overdue();
        }
        if self.contents.steps.is_unfinished() {
            self.write_steps(Occasion::Finish, None)?;
        }
        if let Some(gather) = &self.contents.gather {
            let settled = gather.settle(&mut self.team, call, &self.contents.storage);
            settled.map_err(|error| error.during(call, Some(&self.path)))?;
        }
        let needs_results = matches!(
            call,
            Call::Sync | Call::SeekShared | Call::SetView | Call::SetLen | Call::SetAtomic
        );
        let settled = match needs_results && self.contents.access.write {
            true => self.contents.settle_sequence(&mut self.team, call),
            false => Ok(()),
        };
        settled
            .and_then(|()| body(self, call))
            .map_err(|error| error.during(call, Some(&self.path)))
    }

    /// Runs a collective call that reserves, behind the results of the sequence. `body` starts with a
    /// round in which each rank asks [`Contents::holds_no_result_back`].
    #[inline]
    fn reserving<T>(
        &mut self,
        call: Call,
        body: impl Fn(&mut Self, Call) -> Result<T>,
    ) -> Result<T> {
        self.collective(call, |file, call| {
            body(file, call).or_else(|error| {
                file.contents.after_sequence(&mut file.team, call, error)?;
                body(file, call)
            })
        })
    }

    /// Runs an independent call, and names it in its error.
    #[inline]
    fn independent<T>(&self, call: &'static str, body: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.twin.get().is_some() {
            self.await_requests();
        }
        self.overtaking(call, body)
    }

    /// The same, ahead of any pending requests.
    #[inline(always)]
    fn overtaking<T>(&self, call: &'static str, body: impl FnOnce() -> Result<T>) -> Result<T> {
        self.team.independent(call, Some(&self.path), || {
            self.contents.steps.check()?;
            self.contents.check().and_then(|()| body())
        })
    }
}

impl Drop for File {
    fn drop(&mut self) {
        self.team.close_in_drop();
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File")
            .field("path", &self.path)
            .field("rank", &self.rank())
            .field("size", &self.size())
            .field("description", &self.description)
            .finish_non_exhaustive()
    }
}
