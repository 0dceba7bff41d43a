//! What all windows have in common: their making and their end.

use std::any::type_name;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Mutex;
use std::{mem, thread};

use bytemuck::Pod;

use super::datatypes::DatatypeCache;
use super::defects::{Defects, check_backing_space};
use super::scope::or_abort_after;
use crate::collective::{Collective, Operation};
use crate::raw::window::{Flavor, RawWindow};
use crate::runtime::{before_finalize, check_thread, library_is};
use crate::{Comm, Error, Result, sync};

/// How the ranks of a window synchronize: [`Fence`](super::Fence), [`Pscw`](super::Pscw),
/// [`Lock`](super::Lock) or [`LockAll`](super::LockAll).
pub trait Mode: sealed::Mode {}

pub(super) mod sealed {
    pub trait Mode: Default + Send + 'static {
        /// What a rank owes the others before it waits for them to free the window.
        fn leave<T: bytemuck::Pod>(_: &mut super::Window<T, Self>) -> crate::Result<()>
        where
            Self: super::Mode,
        {
            Ok(())
        }
    }
}

/// Elements of type `T` on each rank, which ranks access in epochs of mode `M`.
///
/// It has a private duplicate of its communicator. Dropping it frees it, collectively. A drop during
/// a panic, or on a thread that may not call MPI, waits for nobody, and leaves that to
/// `MPI_Finalize`.
#[derive(Debug)]
pub struct Window<T: Pod, M: Mode> {
    /// Invariant: every rank has this same `T` and `M`.
    pub(super) core: Core<T>,
    pub(super) datatypes: DatatypeCache,
    pub(super) mode: M,
    /// Taken when the window is freed.
    comm: Option<Comm>,
}

/// What an epoch reads of its window.
#[derive(Debug)]
pub(super) struct Core<T> {
    pub raw: RawWindow<T>,
    pub rank: usize,
    pub size: usize,
    pub defects: Defects,
}

impl<T: Pod, M: Mode> Window<T, M> {
    /// Collective. `header_len` gives the bytes that the mode needs for a number of ranks.
    pub(super) fn create(comm: Comm, len: usize, header_len: fn(usize) -> usize) -> Result<Self> {
        let (rank, size) = (comm.rank(), comm.size());
        let call = comm.enter(Operation::Window, [0; 2])?;
        let identity = (type_name::<Self>(), size_of::<T>(), align_of::<T>());
        let identity = BuildHasherDefault::<DefaultHasher>::new().hash_one(identity);
        if call.all_gather(identity)?.iter().any(|&other| other != identity) {
            let own = type_name::<Self>();
            return Err(Error::Invalid(format!(
                "the ranks ask for windows of different elements or modes; this one for a {own}"
            )));
        }
        if size_of::<T>() == 0 {
            return Err(Error::Invalid("a window's elements cannot have a size of zero".into()));
        }
        let raw = allocate(&call, len, header_len(size))?;
        let defects = Defects::of(&call, &raw)?;
        drop(call);
        let core = Core { raw, rank, size, defects };
        Ok(Self { core, datatypes: DatatypeCache::default(), mode: M::default(), comm: Some(comm) })
    }

    /// This process's rank.
    #[inline]
    pub fn rank(&self) -> usize {
        self.core.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.core.size
    }

    /// The elements that `rank` exposes, if there is such a rank.
    #[inline]
    pub fn len_of(&self, rank: usize) -> Option<usize> {
        self.core.raw.len(rank)
    }

    /// Frees the window, and reports what dropping it would hide. Collective.
    pub fn free(mut self) -> Result<()> {
        check_thread()?;
        self.release()
    }

    /// Starts a collective call on the window's communicator.
    pub(super) fn enter(&self, operation: Operation) -> Result<Collective<'_>> {
        self.comm.as_ref().ok_or(Error::NotRunning)?.enter(operation, [0; 2])
    }

    fn release(&mut self) -> Result<()> {
        let Some(comm) = self.comm.take() else { return Ok(()) };
        // The barrier in `MPI_Win_free` could meet the one in another rank's fence, and that rank
        // would then write to memory that is gone. So all must be here first.
        let all_are_here = M::leave(self).and_then(|()| {
            loop {
                match comm.enter(Operation::FreeWindow, [0; 2]) {
                    // Another rank was in a different call, which has failed too.
                    Err(Error::Invalid(_)) => {}
                    entered => break entered.map(drop),
                }
            }
        });
        all_are_here.inspect_err(|_| self.core.raw.leak())?;
        self.core.raw.free()
    }
}

impl<T: Pod, M: Mode> Drop for Window<T, M> {
    fn drop(&mut self) {
        // Waiting here could keep a panic from reaching code that aborts the job.
        let must_defer = thread::panicking() || matches!(check_thread(), Err(Error::WrongThread));
        if !must_defer || self.comm.is_none() {
            let _ = self.release();
            return;
        }
        let later = Self {
            core: Core { raw: self.core.raw.take(), ..self.core },
            datatypes: mem::take(&mut self.datatypes),
            mode: mem::take(&mut self.mode),
            comm: self.comm.take(),
        };
        sync::lock(&UNFREED).push(Box::new(|| drop(later.free())));
        before_finalize(|| {
            let unfreed = mem::take(&mut *sync::lock(&UNFREED));
            let free = || unfreed.into_iter().for_each(|free| free());
            match thread::panicking() {
                true => or_abort_after("a rank has panicked with a window open".into(), free),
                false => free(),
            }
        });
    }
}

/// Frees the windows that could not be freed in their drops, for which the other ranks may be waiting.
static UNFREED: Mutex<Vec<Box<dyn FnOnce() + Send>>> = Mutex::new(Vec::new());

/// On one node Open MPI 4 allocates with a component that is slower than the one for shared windows,
/// and that crashes in a 64-bit compare-and-swap. It is used if the user has turned the other off.
fn allocate<T>(call: &Collective<'_>, len: usize, header_len: usize) -> Result<RawWindow<T>> {
    if library_is("Open MPI v4") && call.agree(call.rank_on_node())?.1 == call.comm.size() {
        let bytes = len.saturating_mul(size_of::<T>()).saturating_add(header_len + align_of::<T>());
        call.agree(check_backing_space(&call.all_gather(bytes)?))?;
        if let Ok(window) = RawWindow::allocate(call, Flavor::Shared, len, header_len) {
            return Ok(window);
        }
    }
    RawWindow::allocate(call, Flavor::Allocated, len, header_len)
}
