//! How a blocking call becomes a nonblocking one.
//!
//! The file's [queue](RequestQueue) makes the call on a *twin*: a second `File` for the same opening,
//! which closes nothing. The file's own calls first wait for the queue, so the two take turns. Only a
//! blocking collective call changes what the twin has copied, and that ends the twin.

use std::fmt;
use std::io::ErrorKind;
use std::sync::{Arc, Mutex, OnceLock};

use sharedfp_rma::sync::lock;

use super::handle::Twin;
use super::{File, Transfer};
use crate::aggregate::{Tuning, TwoPhase};
use crate::context::{Back, Call, RequestQueue};
use crate::stage::Downstream;
use crate::{Error, Result};

/// What a nonblocking transfer did, and its buffer, which comes back after a failure too.
pub type BufferResult<B, T = Transfer> = (Result<T>, B);

/// A nonblocking call, such as [`File::iwrite_at_all`]. A thread makes the blocking call, whose
/// result [`wait`](Self::wait) gives as `T`. None of its methods is collective.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let path = dir.path().join("state");
/// # let (universe, _) = sharedfp::mpi::initialize_with_threading(sharedfp::mpi::Threading::Multiple).unwrap();
/// # let world = universe.world();
/// # let compute = || ();
/// let mut file = sharedfp::File::create(&world, &path)?;
/// let write = file.iwrite_ordered(vec![file.rank() as f64; 1000]);
/// let sync = file.isync();
/// compute();
/// let (written, cells) = write.wait();
/// written?;
/// sync.wait()?;
/// # assert_eq!(std::fs::read(path)?, bytemuck::cast_slice::<f64, u8>(&cells));
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// - **Order.** A rank's calls on a file take effect in the order in which it made them. So a
///   blocking call, such as `read_at`, `sync` or `close`, first waits for the file's requests.
/// - **Dropping or forgetting** a request waits for nothing and cancels nothing.
/// - **No failure is lost.** Until `wait` has returned it, `flush`, `sync`, `close` and `commit` fail
///   with it.
/// - **Threads.** All ranks need `MPI_THREAD_MULTIPLE`, which [`run`](crate::run) asks for.
///   Otherwise every request fails with [`Unsupported`](ErrorKind::Unsupported).
///
/// A file has one thread while it has requests, and for 100 ms after. It runs them one after another,
/// and needs no call of MPI to go on. Files do not wait for each other. Handing a request over takes
/// microseconds, so [`Buffering::Node`](crate::Buffering::Node) suits small records better. Copying and
/// sorting take CPU time, on the rank's own core if the launcher has bound it to one.
///
/// | Event | Result |
/// |---|---|
/// | The file is dropped, `run` ends, or `MPI_Finalize` is called | The requests complete first. A drop inside `run` leaves them to a thread after 2 s. |
/// | `run` fails, or a panic reaches `MPI_Finalize` | The rank's requests get 3 s before the abort. |
/// | A panic drops the file outside `run` | Its requests complete first. If a collective one takes over 2 s, the file stays open until `MPI_Finalize`. |
/// | Ranks wait for requests that the others never start | A call fails with [`Deadlock`](ErrorKind::Deadlock), unless the program has another thread that could start them. A loop on `is_complete` counts as computing, and does not. |
/// | A [lock](crate::lock) is held | Its release waits for the independent requests that were started meanwhile. In atomic mode, the holder of a range lock can start none. |
/// | The thread holds the pointer | `iwrite_shared` and `iread_shared` are refused, as their blocking forms are. |
#[must_use = "call `wait` for the result"]
pub struct Request<T> {
    queue: Arc<RequestQueue>,
    number: u64,
    output: Arc<Mutex<Option<T>>>,
}

impl<T> Request<T> {
    /// Whether [`wait`](Self::wait) would return at once. The call goes on whether or not this is asked.
    pub fn is_complete(&self) -> bool {
        self.queue.is_complete(self.number)
    }

    /// Waits for the call, also after the file is closed. It panics if the buffer's `as_ref` or
    /// `as_mut` did.
    pub fn wait(self) -> T {
        self.queue.wait(self.number);
        lock(&self.output).take().expect("the request has panicked")
    }
}

impl<T> fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("is_complete", &self.is_complete()).finish_non_exhaustive()
    }
}

/// What a request gives, made of a call's result and what that call borrowed.
pub(super) trait Output: Send + 'static {
    type Value;
    type Buffer: Send + 'static;

    fn new(result: Result<Self::Value>, buffer: Self::Buffer) -> Self;
}

impl<V: Send + 'static, B: Send + 'static> Output for (Result<V>, B) {
    type Value = V;
    type Buffer = B;

    fn new(result: Result<V>, buffer: B) -> Self {
        (result, buffer)
    }
}

impl Output for Result<()> {
    type Value = ();
    type Buffer = ();

    fn new(result: Self, (): ()) -> Self {
        result
    }
}

impl File {
    /// Starts an independent call. `name` is that of its nonblocking form.
    pub(super) fn start<O: Output>(
        &self,
        name: &'static str,
        buffer: O::Buffer,
        body: impl FnOnce(&mut Self, &mut O::Buffer) -> Result<O::Value> + Send + 'static,
    ) -> Request<O> {
        match self.admit(name) {
            Ok(back) => self.push(back, false, buffer, body),
            Err(error) => self.refuse(error, buffer),
        }
    }

    /// Starts a transfer of `len` bytes at the shared pointer, which `body` makes at their offset.
    pub(super) fn start_shared<B: Send + 'static>(
        &self,
        (name, writes): (&'static str, bool),
        (buffer, len): (B, usize),
        body: fn(&Self, u64, &mut B) -> Result<Transfer>,
    ) -> Request<BufferResult<B>> {
        let reserve = move |file: &Self| {
            let allowed = if writes { file.writable() } else { file.readable() };
            file.without_waiting_for_requests(name, || {
                allowed.and_then(|()| file.engine.reserve(len as u64))
            })
        };
        let transfer = move |file: &Self, offset, buffer: &mut B| {
            file.independent(name, || body(file, offset, buffer))
        };
        let reserved = match self.admit(name) {
            // A collective call before it may move the pointer. The fence passes on, so that later
            // reservations stay behind this one.
            Ok(back) if back.is_fenced() => {
                return self.push(back, true, buffer, move |file, buffer| {
                    transfer(file, reserve(file)?, buffer)
                });
            }
            admitted => admitted.map(drop).and_then(|()| reserve(self)),
        };
        let offset = match reserved {
            Ok(offset) => offset,
            Err(error) => return self.refuse(error, buffer),
        };
        match self.admit(name) {
            Ok(back) => {
                self.push(back, false, buffer, move |file, buffer| transfer(file, offset, buffer))
            }
            Err(error) if writes => self.refuse(error.leaving_unless_known(offset, len), buffer),
            Err(error) => self.refuse(error, buffer),
        }
    }

    /// Starts a collective call, whose first round is one of `call`.
    pub(super) fn start_collective<O: Output>(
        &mut self,
        (name, call): (&'static str, Call),
        buffer: O::Buffer,
        body: impl FnOnce(&mut Self, &mut O::Buffer) -> Result<O::Value> + Send + 'static,
    ) -> Request<O> {
        if let Err(error) = self.check_thread_level() {
            return self.refuse(error.during(name, Some(&self.engine.path)), buffer);
        }
        if !self.twin.get().is_some_and(|twin| twin.is_collective) {
            let mut file = self.copy();
            self.swap_collective_state(&mut file);
            self.twin = Twin { file: Arc::new(file.into()), is_collective: true }.into();
        }
        let own = match self.requests().back() {
            Ok(back) => return self.push(back, true, buffer, body),
            Err(error) => error,
        };
        // The other ranks may have a thread, and must not be left waiting for this one.
        let agreed = self.collective(call, |file, call| file.team.agree(call, Err(own.clone())));
        self.refuse(agreed.map_or_else(|error| error, |()| own), buffer)
    }

    /// Checks that this thread may start an independent request.
    fn admit(&self, name: &'static str) -> Result<Back<'_>> {
        self.check_thread_level().map_err(|error| error.during(name, Some(&self.engine.path)))?;
        // The twin comes first, since only a file that has one waits for its queue.
        self.twin();
        self.team.independent(name, Some(&self.engine.path), || {
            if self.engine.holds_up_transfers() {
                let cause = "in atomic mode it could wait for a range lock that this thread holds";
                let hint = "release that first, or make the blocking call";
                return Err(Error::new(ErrorKind::Deadlock, cause).hint(hint));
            }
            self.requests().back()
        })
    }

    /// The answer is the same on all ranks.
    fn check_thread_level(&self) -> Result<()> {
        if self.team.topology().all_have_threads {
            return Ok(());
        }
        Err(Error::unsupported("a nonblocking call needs MPI_THREAD_MULTIPLE on all ranks")
            .hint("start MPI with `sharedfp::run`, or ask for `Threading::Multiple`"))
    }

    fn push<O: Output>(
        &self,
        back: Back<'_>,
        is_fence: bool,
        mut buffer: O::Buffer,
        body: impl FnOnce(&mut Self, &mut O::Buffer) -> Result<O::Value> + Send + 'static,
    ) -> Request<O> {
        let (twin, output) = (Arc::clone(&self.twin().file), Arc::new(Mutex::new(None)));
        let place = Arc::clone(&output);
        let number = back.push(is_fence, move || {
            let result = body(&mut lock(&twin), &mut buffer);
            let outcome = result.as_ref().map(drop).map_err(Error::clone);
            *lock(&place) = Some(O::new(result, buffer));
            outcome
        });
        if !is_fence {
            self.engine.note_request(self.requests(), number);
        }
        Request { queue: Arc::clone(self.requests()), number, output }
    }

    fn refuse<O: Output>(&self, error: Error, buffer: O::Buffer) -> Request<O> {
        let (queue, number) = (Arc::clone(self.requests()), self.requests().refuse(error.clone()));
        Request { queue, number, output: Arc::new(Some(O::new(Err(error), buffer)).into()) }
    }

    fn twin(&self) -> &Twin {
        self.twin.get_or_init(|| Twin { file: Arc::new(self.copy().into()), is_collective: false })
    }

    /// It can make collective transfers only once it has their state.
    fn copy(&self) -> Self {
        let (team, store) = (&self.team, &self.engine.store);
        Self {
            team: team.twin(),
            engine: self.engine.clone(),
            two_phase: TwoPhase::new(
                team,
                Tuning::default(),
                store,
                (store.stripes(), store.file_system()),
            ),
            pool: None,
            own: self.own,

            description: self.description.clone(),
            twin: OnceLock::new(),
        }
    }
}
