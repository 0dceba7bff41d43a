//! Decides whether a thread may call MPI, and holds `MPI_Finalize` back while it does.
//!
//! Every MPI call of this crate is made through a [`Permit`]. A hook that runs first in
//! `MPI_Finalize` stops new permits from being given and waits for those that are out.

use std::cell::Cell;
use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::{mem, process};

use atomic::Atomic;
use mpi::environment::{self, Threading};

use crate::error::check;
use crate::sync::{self, Gate};
use crate::{Error, Result, ffi};

/// Set before `PERMITS` closes, for the checks that stay off its contended word.
static FINALIZING: AtomicBool = AtomicBool::new(false);
static TRUSTS_ALL: AtomicBool = AtomicBool::new(false);
/// Whether a thread has [`Access::OnlyThread`].
static HAS_ONLY_THREAD: AtomicBool = AtomicBool::new(false);
static PERMITS: Gate<Atomic<u64>> = Gate(Atomic::new(0));
/// MPICH takes no locks once `MPI_Finalize` has begun, so calls are serialized from then on.
static IN_LAST_CALLS: AtomicBool = AtomicBool::new(false);
/// Held for each MPI call at `MPI_THREAD_SERIALIZED`.
static SERIALIZER: Mutex<()> = Mutex::new(());

static LAST_CALLS: Mutex<Vec<fn()>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, PartialEq)]
enum Access {
    /// The only thread that may call MPI. No other may finalize, so it is not counted.
    OnlyThread,
    Concurrent,
    Serialized,
}

thread_local! {
    static ACCESS: Cell<Option<Access>> = const { Cell::new(None) };
    static STAYS_OUT: Cell<bool> = const { Cell::new(false) };
    static OWN_PERMITS: Cell<usize> = const { Cell::new(0) };
    /// An attribute's callback may call MPI from within a call that holds `SERIALIZER`.
    /// It has no destructor, so that it is still there for calls from other thread-locals' drops.
    static HELD_SERIALIZER: Cell<Option<ManuallyDrop<MutexGuard<'static, ()>>>> =
        const { Cell::new(None) };
}

/// Checks that MPI is running and that its thread level lets this thread call it.
///
/// After a thread's first success this makes no MPI call. At `MPI_THREAD_SERIALIZED` every thread
/// is allowed and this crate's calls never overlap; as always at that level, the program must keep
/// its own MPI calls from overlapping them.
#[inline]
pub fn check_thread() -> Result<()> {
    if FINALIZING.load(Relaxed) {
        return Err(Error::NotRunning);
    }
    match ACCESS.get() {
        Some(_) => Ok(()),
        None => Permit::get().map(drop),
    }
}

/// Treats the thread levels below `MPI_THREAD_SERIALIZED` as that level. Not collective.
///
/// This is for code that stands in for MPI calls, and must not refuse a thread that the library
/// would have put up with.
///
/// # Safety
/// No type of this crate has been made yet, and from now on they are used only when and where the
/// program could call MPI itself.
pub unsafe fn trust_all_threads() {
    TRUSTS_ALL.store(true, SeqCst);
}

/// Refuses all MPI calls to this thread, which has made none yet. It is for a thread of which the
/// program knows nothing, and whose calls it therefore cannot keep apart from its own.
pub fn stay_out_of_mpi() {
    STAYS_OUT.set(true);
}

/// Whether this crate is used by code that stands in for MPI calls.
pub(crate) fn stands_in() -> bool {
    TRUSTS_ALL.load(SeqCst)
}

/// MPI's thread level, as it was at this crate's first call. A stand-in may show a lower one later.
pub fn thread_level() -> Threading {
    static LEVEL: OnceLock<Threading> = OnceLock::new();
    *LEVEL.get_or_init(environment::threading_support)
}

/// Has `last_call` run at the start of `MPI_Finalize`, while this crate's types still work. It runs
/// only if one of them was ever made, and must not panic.
pub fn before_finalize(last_call: fn()) {
    sync::lock(&LAST_CALLS).push(last_call);
}

/// Does now what this crate does at the start of `MPI_Finalize`, after which its types no longer work.
pub fn finalize_early() {
    on_finalize(0);
}

/// Has `hook` run when the process exits, before the hooks that MPI registered at its start. Tells
/// whether there was room for it.
pub fn at_exit(hook: extern "C" fn()) -> bool {
    // SAFETY: `hook` is a safe function, and cannot unwind.
    unsafe { libc::atexit(hook) == 0 }
}

/// The same for a `hook` that gets the exit status. Only glibc can tell that, so elsewhere it never runs.
pub fn at_exit_with_status(hook: extern "C" fn(c_int, usize)) {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn on_exit(hook: extern "C" fn(c_int, usize), argument: usize) -> c_int;
        }
        // SAFETY: `hook` is a safe function, and cannot unwind. The argument is a word that nobody reads.
        unsafe { on_exit(hook, 0) };
    }
    let _ = hook;
}

/// Invariant: while one exists, MPI is running and the thread that got it may call MPI.
pub(crate) struct Permit(Access);

impl Permit {
    #[inline(always)]
    pub(crate) fn get() -> Result<Self> {
        OWN_PERMITS.set(OWN_PERMITS.get() + 1);
        if ACCESS.get() == Some(Access::OnlyThread) && !FINALIZING.load(Relaxed) {
            return Ok(Self(Access::OnlyThread));
        }
        Self::count_in()
    }

    fn count_in() -> Result<Self> {
        let mut permit = Self(Access::Concurrent);
        if !PERMITS.enter() {
            return Err(Error::NotRunning);
        }
        if ACCESS.get().map_or_else(admit_thread, Ok)? == Access::Serialized {
            permit.0 = Access::Serialized;
        }
        Ok(permit)
    }

    /// Makes one MPI call and checks its return code. `call` must not unwind.
    ///
    /// The call can take as little as 10 ns, so all else is out of line.
    #[inline(always)]
    pub(crate) fn call(&self, name: &'static str, call: impl FnOnce() -> c_int) -> Result<()> {
        let has_locked = self.0 != Access::OnlyThread
            && (self.0 == Access::Serialized || IN_LAST_CALLS.load(Relaxed))
            && lock_serializer();
        match call() {
            0 if !has_locked => Ok(()),
            code => check_and_unlock(name, code, has_locked),
        }
    }
}

/// Returns `false` if this thread holds it already.
#[cold]
fn lock_serializer() -> bool {
    let held = HELD_SERIALIZER.take();
    let is_new = held.is_none();
    HELD_SERIALIZER.set(held.or_else(|| Some(ManuallyDrop::new(sync::lock(&SERIALIZER)))));
    is_new
}

#[cold]
fn check_and_unlock(name: &'static str, code: c_int, has_locked: bool) -> Result<()> {
    let _held = has_locked.then(|| HELD_SERIALIZER.take().map(ManuallyDrop::into_inner));
    check(name, code)
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        OWN_PERMITS.set(OWN_PERMITS.get() - 1);
        if self.0 != Access::OnlyThread {
            PERMITS.leave();
        }
    }
}

#[cold]
fn admit_thread() -> Result<Access> {
    static HOOKED: Mutex<bool> = Mutex::new(false);

    if STAYS_OUT.get() {
        return Err(Error::WrongThread);
    } else if !environment::is_initialized() || environment::is_finalized() {
        return Err(Error::NotRunning);
    }
    let mut is_main = 0;
    // SAFETY: MPI is running, and any thread may ask this at any thread level.
    check("MPI_Is_thread_main", unsafe { ffi::MPI_Is_thread_main(&mut is_main) })?;
    let access = match thread_level() {
        Threading::Multiple => Access::Concurrent,
        Threading::Serialized => Access::Serialized,
        _ if stands_in() => Access::Serialized,
        Threading::Single | Threading::Funneled if is_main != 0 => Access::OnlyThread,
        Threading::Single | Threading::Funneled => return Err(Error::WrongThread),
    };
    let mut hooked = sync::lock(&HOOKED);
    if !*hooked {
        // SAFETY: this thread may call MPI, and no other has been admitted yet.
        check("MPI_Comm_set_attr", unsafe { ffi::sharedfp_at_finalize(on_finalize) })?;
        *hooked = true;
    }
    HAS_ONLY_THREAD.store(access == Access::OnlyThread, SeqCst);
    ACCESS.set(Some(access));
    Ok(access)
}

extern "C" fn on_finalize(has_begun: c_int) {
    if FINALIZING.load(SeqCst) {
        return;
    }
    if OWN_PERMITS.get() > 0 {
        // The interrupted call can neither be waited for nor go on, and a hook cannot refuse.
        eprintln!("sharedfp: MPI was finalized from within a call that is still using it");
        process::abort();
    }
    if HAS_ONLY_THREAD.load(SeqCst) && ACCESS.get() != Some(Access::OnlyThread) {
        // That thread may be using a window's memory, and nothing counts its permits.
        eprintln!(
            "sharedfp: MPI was finalized on a thread that may not call it; drop the `Universe` on \
             the thread that made it"
        );
        process::abort();
    }
    IN_LAST_CALLS.store(has_begun != 0, SeqCst);
    let last_calls = mem::take(&mut *sync::lock(&LAST_CALLS));
    last_calls.into_iter().for_each(|last_call| last_call());
    FINALIZING.store(true, SeqCst);
    PERMITS.close();
}

/// Whether the library's name and version start like this.
pub(crate) fn library_is(start: &str) -> bool {
    mpi::environment::library_version().is_ok_and(|name| name.starts_with(start))
}
