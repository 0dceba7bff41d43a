//! A file that the library and we both have open, and which of its calls are whose.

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

use sharedfp::Buffering;
use sharedfp::drop_in::Ranks;
use sharedfp_rma::sync::lock;

pub use self::transfers::{Manner, Place};
use crate::failure::{Failure, Outcome, ensure};
use crate::library::{ERR_INTERN, ERR_UNSUPPORTED_OPERATION, File, MODE_APPEND, MODE_SEQUENTIAL};
use crate::memory::{Direction, Packing};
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
    /// The library's. Invariant: it is open whenever a method is called.
    handle: File,
    /// As the program gave it. The library was given neither `APPEND` nor `SEQUENTIAL`.
    pub mode: c_int,
    /// A collective call first meets the others here, and so takes `engine` only once it need not
    /// wait long. Otherwise it would hold up other threads' calls, for which those ranks may be waiting.
    ranks: Ranks,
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
}

#[derive(Debug)]
struct State {
    settings: Settings,
    /// The last that came with a view.
    hints: Hints,
    /// The split collective call that has begun, and the bytes that it moved.
    begun: Option<(Direction, Place, u64)>,
    calls_at_sync: u64,
    has_had_foreign_view: bool,
    locks_transfers: bool,
    /// The path that its calls take, or why the library has them.
    path: String,
}

/// The collective calls, so that ranks can compare theirs.
#[derive(Debug, Clone, Copy)]
enum Call {
    Transfer = 1,
    SeekShared,
    SetView,
    SetInfo,
    SetSize,
    Preallocate,
    SetAtomicity,
    Sync,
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
    /// It leaves all to the library until it is [started](Self::start).
    pub fn new(
        handle: File,
        mode: c_int,
        ranks: Ranks,
        settings: Settings,
        may_outlast_mpi: bool,
    ) -> Self {
        let state = Mutex::new(State {
            settings,
            hints: Hints::default(),
            begun: None,
            calls_at_sync: 0,
            has_had_foreign_view: false,
            locks_transfers: false,
            path: String::new(),
        });
        let (engine, scope, calls) = Default::default();
        let is_buffered = settings.buffering == Buffering::Node;
        Self { handle, mode, ranks, engine, scope, state, calls, may_outlast_mpi, is_buffered }
    }

    /// Ends the opening, with our `file` or the reason why there is none. Collective.
    pub fn start(&self, file: Result<sharedfp::File, String>, packing: Packing) -> Outcome {
        self.state().path =
            file.as_ref().map_or_else(String::clone, |it| it.description().to_string());
        let appends = self.mode & MODE_APPEND != 0;
        let Ok(mut file) = file else {
            self.ranks.close()?;
            return if appends { self.append_in_library() } else { Ok(()) };
        };
        self.state().locks_transfers = file.description().file_locks();
        let view = FileView::of_bytes(self.ranks.quiet_comm())?;
        let end = if appends { file.seek_shared(std::io::SeekFrom::End(0))? } else { 0 };
        let engine = Engine { file, view, is_common: true, own: end.into(), packing };
        *self.engine.write().unwrap_or_else(PoisonError::into_inner) = Some(engine);
        self.set_scope(self.scope_for(Kind::Plain, false));
        if appends { self.seek_in_library(end.cast_signed()) } else { Ok(()) }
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

    /// Why the library has the shared pointer, once it has.
    pub fn why_not_served(&self) -> String {
        self.state().path.clone()
    }

    /// Lets the process's other openings of the file find what went through this one. A failure to
    /// write out is reported by this one's later calls.
    pub fn flush(&self) {
        if self.serves(Scope::All)
            && let Ok(engine) = self.engine()
        {
            let _ = engine.file.flush_to_host();
        }
    }

    /// Closes our side. Collective.
    pub fn close(&self) -> Outcome {
        self.set_scope(Scope::Control);
        let engine = self.engine.write().unwrap_or_else(PoisonError::into_inner).take();
        Ok(engine.map_or(Ok(()), |engine| engine.file.close().and(self.ranks.close()))?)
    }

    /// Gives the file to the library, with its view and its pointers, if the program may go on using
    /// it. Collective.
    pub fn before_finalize(&self) {
        if !self.may_outlast_mpi || !self.serves(Scope::Pointer) {
            return;
        }
        self.state().path = "it was open in MPI_Finalize; close it before that".into();
        if self.hand_back().and(self.close()).is_err() {
            crate::say(format_args!(
                "a file that was open in MPI_Finalize could not be handed back"
            ));
        }
    }

    /// The calls that are ours under a view of this `kind`.
    fn scope_for(&self, kind: Kind, is_atomic: bool) -> Scope {
        let State { settings: Settings { serves_all, .. }, locks_transfers, .. } = *self.state();
        // Only one side can buffer or lock bytes, and must then see every transfer.
        let needs_all =
            is_atomic || locks_transfers || self.is_buffered || kind == Kind::Overlapping;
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

    #[inline]
    fn engine(&self) -> Outcome<Shared<'_>> {
        let engine = self.engine.read().unwrap_or_else(PoisonError::into_inner);
        ensure(engine.is_some(), ERR_INTERN).map(|()| Shared(engine))
    }

    /// For a collective call that all ranks have entered. `body` makes no call that has a handler.
    #[inline]
    fn exclusively<T>(&self, body: impl FnOnce(&mut Engine) -> Outcome<T>) -> Outcome<T> {
        let mut engine = self.engine.write().unwrap_or_else(PoisonError::into_inner);
        body(engine.as_mut().ok_or(Failure::Refused(ERR_INTERN))?)
    }

    #[inline]
    fn count(&self) {
        self.calls.fetch_add(1, Relaxed);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}
