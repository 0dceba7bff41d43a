//! A file that we have open, and which of its calls are ours.

mod control;
mod pointers;
mod theirs;
mod transfers;
mod views;

use std::ffi::c_int;
use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard};

use mpi::Threading;
use sharedfp::Buffering;
use sharedfp::drop_in::{Collective, Ranks, refuse};
use sharedfp_rma::sync::lock;

pub use self::theirs::{Deferred, name_for_library};
pub use self::transfers::{Manner, Place};
use crate::failure::{Failure, Outcome, ensure};
use crate::library::{
    ERR_INTERN, ERR_UNSUPPORTED_OPERATION, File, MODE_APPEND, MODE_RDONLY, MODE_SEQUENTIAL,
};
use crate::memory::{Direction, LONGEST_STEP, Packing};
use crate::rendezvous::Rendezvous;
use crate::report::{Circumstances, Tally};
use crate::settings::{Hints, Settings};
use crate::view::{FileView, Kind};

/// The calls that are ours. Each has those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Only what sequential mode needs, in a file that the library has for good.
    Control,
    /// Those of the shared pointer.
    Pointer,
    All,
}

#[derive(Debug)]
pub struct Served {
    /// The program's. Invariant: it is open whenever a method is called.
    handle: File,
    /// If that is a placeholder, how the library opens the file once it must.
    deferred: Option<Deferred>,
    /// As the program gave it. The library is given neither `APPEND` nor `SEQUENTIAL`.
    pub mode: c_int,
    ranks: Ranks,
    /// Whether some rank has threads that may be in MPI at once.
    is_threaded: bool,
    /// For several ranks that write.
    rendezvous: Mutex<Option<Rendezvous>>,
    pub tally: Option<Tally>,
    /// `None` once the library has the file for good.
    engine: RwLock<Option<Engine>>,
    scope: AtomicU8,
    state: Mutex<State>,
    /// How many of the program's transfers, seeks and questions for a position were ours.
    calls: AtomicU64,
    /// Whether its communicator may be a session's, which outlasts `MPI_Finalize`.
    may_outlast_mpi: bool,
    is_buffered: bool,
}

// SAFETY: the handle is only passed to MPI, by threads that are in an MPI call on it.
unsafe impl Send for Served {}
// SAFETY: as for `Send`.
unsafe impl Sync for Served {}

#[derive(Debug)]
struct Engine {
    file: sharedfp::File,
    view: FileView,
    /// Whether the view is regular, and the same on all ranks.
    is_common: bool,
    /// The rank's own pointer, as a position, while its calls are ours.
    own: AtomicU64,
    /// Who may touch a buffer under a native view.
    packing: Packing,
    /// The most that is packed at a time.
    longest_step: u64,
}

#[derive(Debug)]
struct State {
    settings: Settings,
    /// The last that came with a view.
    hints: Hints,
    /// The split collective call that has begun, and the bytes that it moved.
    begun: Option<(Direction, Place, u64)>,

    has_had_foreign_view: bool,
    /// Whether it locks bytes or has them at owners, which the library would not know.
    needs_all: bool,
    /// The path that its calls take, or why the library has them.
    path: String,
}

/// The collective calls, so that ranks can compare theirs.
#[derive(Debug, Clone, Copy)]
enum Call {
    Meet = 1,
    Transfer,
    SeekShared,
    SetView,
    SetInfo,
    SetSize,
    Preallocate,
    SetAtomicity,
    Sync,
}

/// The code with which a rank refuses a call so that all take its longer way. No error class is this large.
const DETOUR: c_int = 1 << 19;

/// What the ranks have agreed on at the opening.
#[derive(Debug)]
pub struct Agreed {
    pub ranks: Ranks,
    pub settings: Settings,
    pub has_threads: bool,
    pub may_outlast_mpi: bool,
}

/// An [`Engine`] that other threads may be using too.
struct Shared<'s>(RwLockReadGuard<'s, Option<Engine>>);

impl Deref for Shared<'_> {
    type Target = Engine;

    #[inline]
    fn deref(&self) -> &Engine {
        self.0.as_ref().expect("it was there when it was locked")
    }
}

impl Served {
    /// Takes our `file`, or the reason why there is none. It must be [started](Self::start). Collective.
    pub fn new(
        (handle, deferred): (File, Option<Deferred>),
        mode: c_int,
        Agreed { ranks, settings, has_threads, may_outlast_mpi }: Agreed,
        file: &Result<sharedfp::File, String>,
    ) -> Self {
        let state = Mutex::new(State {
            settings,
            hints: Hints::default(),
            begun: None,
            has_had_foreign_view: false,
            needs_all: file
                .as_ref()
                .is_ok_and(|it| it.description().file_locks() || it.is_gathered()),
            path: file.as_ref().map_or_else(String::clone, |it| it.description().to_string()),
        });
        let is_buffered = settings.buffering == Buffering::Node;
        let (ranks, tally) = match file {
            Ok(file) if settings.reports => {
                let circumstances = Circumstances {
                    serves_all: settings.serves_all || is_buffered,
                    is_buffered,
                    suits_owners: file.suits_owners(),
                    lacks_threads: ranks.nodes() > 1
                        && sharedfp_rma::thread_level() != Threading::Multiple,
                };
                (Ranks::of(file), Some(Tally::new(ranks, circumstances)))
            }
            Ok(file) => (Ranks::of(file), None),
            Err(_) => (ranks, None),
        };
        let (engine, scope, calls, rendezvous) = Default::default();

        Self {
            handle,
            deferred,
            mode,
            ranks,
            is_threaded: has_threads,
            rendezvous,
            tally,
            engine,
            scope,
            state,
            calls,
            may_outlast_mpi,
            is_buffered,
        }
    }

    /// Ends the opening. No rank writes before all have come. Collective.
    pub fn start(&self, file: Option<sharedfp::File>, packing: Packing) -> Outcome {
        let appends = self.mode & MODE_APPEND != 0;
        let Some(mut file) = file else {
            self.ranks.close()?;
            return if appends { self.append_in_library() } else { Ok(()) };
        };
        if self.ranks.size() > 1 && self.mode & MODE_RDONLY == 0 {
            *lock(&self.rendezvous) = Some(Rendezvous::new(&self.ranks)?);
        }
        let view = FileView::of_bytes(self.ranks.quiet_comm())?;
        let end = if appends { file.seek_shared(std::io::SeekFrom::End(0))? } else { 0 };
        // Between hosts with caches, each step waits for the server.
        let longest_step =
            if file.description().client_caches() { 4 * LONGEST_STEP } else { LONGEST_STEP };
        let engine = Engine { file, view, is_common: true, own: end.into(), packing, longest_step };
        *self.engine.write().unwrap_or_else(PoisonError::into_inner) = Some(engine);
        self.set_scope(self.scope_for(Kind::Plain, false));
        if appends && !self.serves(Scope::All) {
            self.seek_in_library(end.cast_signed())
        } else {
            Ok(())
        }
    }

    #[inline]
    pub fn serves(&self, scope: Scope) -> bool {
        self.scope.load(Relaxed) >= scope as u8
    }

    pub fn spans_nodes(&self) -> bool {
        self.ranks.nodes() > 1
    }

    /// Refuses a call that needs an offset or the rank's own pointer, whoever would serve it.
    #[inline]
    pub fn check_random_access(&self) -> Outcome {
        ensure(self.mode & MODE_SEQUENTIAL == 0, ERR_UNSUPPORTED_OPERATION)
    }

    /// How many calls were ours, unless we never had the file, and the path or the reason.
    pub fn statistics(&self) -> (Option<u64>, String) {
        let (calls, state) = (self.calls.load(Relaxed), self.state());
        let note =
            if state.has_had_foreign_view { "; the library moved the data of a view" } else { "" };
        (
            (calls > 0 || self.serves(Scope::Pointer)).then_some(calls),
            format!("{}{note}", state.path),
        )
    }

    pub fn has_had_foreign_view(&self) -> bool {
        self.state().has_had_foreign_view
    }

    /// Why the library has the shared pointer, once it has.
    pub fn why_not_served(&self) -> String {
        self.state().path.clone()
    }

    /// Lets the process's other openings of the file find what went through this one. A failure to
    /// write out is reported by this one's later calls.
    pub fn flush(&self, for_library: bool) {
        if self.serves(Scope::All)
            && let Ok(engine) = self.engine()
        {
            let _ = engine.file.flush_to_host(for_library);
        }
    }

    /// Closes all but the program's handle. Collective.
    pub fn close(&self) -> Outcome {
        // The library's goes first, since ours may remove the file.
        self.close_in_library().and(self.close_ours())
    }

    fn close_ours(&self) -> Outcome {
        self.set_scope(Scope::Control);
        let met = self.close_rendezvous();
        let engine = self.engine.write().unwrap_or_else(PoisonError::into_inner).take();
        engine.map_or(Ok(()), |engine| Ok(engine.file.close()?)).and(met)
    }

    fn close_rendezvous(&self) -> Outcome {
        let rendezvous = lock(&self.rendezvous).take();
        rendezvous.map_or(Ok(()), |it| it.close(&self.ranks))
    }

    /// Gives the file to the library, with its view and its pointers, if the program may go on using
    /// it. Collective.
    pub fn before_finalize(&self) {
        let _ = self.close_rendezvous();
        if !self.may_outlast_mpi || !self.serves(Scope::Pointer) {
            return;
        }
        self.state().path = "it was open in MPI_Finalize; close it before that".into();
        if self.hand_back().and(self.close_ours()).is_err() {
            crate::say(format_args!(
                "a file that was open in MPI_Finalize could not be handed back"
            ));
        }
    }

    /// The calls that are ours under a view of this `kind`.
    fn scope_for(&self, kind: Kind, is_atomic: bool) -> Scope {
        let State { settings: Settings { serves_all, .. }, needs_all, .. } = *self.state();
        // Only one side can buffer or lock bytes, and must then see every transfer.

        let needs_all = needs_all || is_atomic || self.is_buffered || kind == Kind::Overlapping;
        if kind != Kind::Foreign && (serves_all || needs_all) { Scope::All } else { Scope::Pointer }
    }

    fn set_scope(&self, scope: Scope) {
        self.scope.store(scope as u8, Relaxed);
    }

    /// Makes one rank's failure that of all, and otherwise adds up their amounts. Collective.
    #[inline]
    fn agree(&self, call: Call, argument: u64, own: Outcome<u64>) -> Outcome<u64> {
        let total = self.ranks.agree([call as u64, argument], own.map_err(Failure::class));
        own.and_then(|_| Ok(total?))
    }

    /// Makes a collective call whose first round also carries the drop-in's own checks. If any rank has
    /// `prepared` nothing, all get `None` and nothing has changed.
    #[inline]
    fn in_one_go<A, T>(
        &self,
        call: Collective,
        prepared: Outcome<Option<A>>,
        body: impl FnOnce(&mut Engine, A) -> Outcome<T>,
    ) -> Outcome<Option<T>> {
        // Holding the engine while others have yet to come would hold up this rank's other threads, for
        // which they may be waiting.
        if self.is_threaded {
            self.agree(Call::Meet, 0, Ok(0))?;
        }
        let done = self.exclusively(|engine| match prepared {
            Ok(Some(arguments)) => body(engine, arguments),
            Ok(None) => Err(refuse(&mut engine.file, call, DETOUR).into()),
            // The lowest rank's refusal counts, so that all go the same way.
            Err(failure) => Err(refuse(&mut engine.file, call, failure.class()).into()),
        });
        match done {
            Err(Failure::Refused(DETOUR)) => Ok(None),
            done => done.map(Some),
        }
    }

    #[inline]
    fn engine(&self) -> Outcome<Shared<'_>> {
        let engine = self.engine.read().unwrap_or_else(PoisonError::into_inner);
        ensure(engine.is_some(), ERR_INTERN).map(|()| Shared(engine))
    }

    /// For a collective call that all ranks have entered, or in a program of one thread. `body` makes no call that has a handler.
    #[inline]
    fn exclusively<T>(&self, body: impl FnOnce(&mut Engine) -> Outcome<T>) -> Outcome<T> {
        let mut engine = self.engine.write().unwrap_or_else(PoisonError::into_inner);
        body(engine.as_mut().ok_or(Failure::Refused(ERR_INTERN))?)
    }

    #[inline]
    fn count(&self) {
        match self.is_threaded {
            true => _ = self.calls.fetch_add(1, Relaxed),
            false => self.calls.store(self.calls.load(Relaxed) + 1, Relaxed),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}
