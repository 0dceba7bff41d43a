//! Safe one-sided communication (RMA) and shared memory for programs that use the [`mpi`] crate.
//!
//! A [`Window`] has elements of any plain type, and one of MPI's ways to synchronize.
//!
//! | Window | An epoch | Waits for | The own part as a slice |
//! |---|---|---|---|
//! | [`FenceWindow`] | `fence` | All ranks | `local`, between epochs |
//! | [`PscwWindow`] | `epoch` | The neighbours | `local`, between epochs |
//! | [`LockWindow`] | `lock`, `lock_many` | Conflicting locks | `local`, under an exclusive lock |
//! | [`LockAllWindow`] | `lock_all` | Nobody | `local_all`, collectively |
//!
//! An epoch is a closure, which gets an [`Epoch`] with the transfers. These borrow their buffers until
//! they are complete, so a program that compiles reads no result early and changes no buffer in
//! flight. Bounds are checked, in elements.
//!
//! ```
//! use sharedfp_rma::{FenceWindow, LockKind, LockWindow, Op, mpi};
//!
//! let universe = mpi::initialize().expect("MPI starts once");
//! let world = universe.world();
//!
//! let mut ring = FenceWindow::<f64>::allocate(&world, 2)?;
//! let next = (ring.rank() + 1) % ring.size();
//! ring.fence(|epoch| epoch.put(next, 0, &[1.5, 2.5]))?;
//! ring.local(|own| assert_eq!(own, [1.5, 2.5]))?;
//!
//! let mut counter = LockWindow::<u64>::allocate(&world, 1)?;
//! let ticket = counter.lock(0, LockKind::Shared, |epoch| epoch.fetch_and_op(0, 0, Op::SUM, 1))?;
//! assert!(ticket < counter.size() as u64);
//! # Ok::<(), sharedfp_rma::Error>(())
//! ```
//!
//! Every return code is checked. A call after `MPI_Finalize`, or from a thread that MPI's thread
//! level does not allow, is an [`Error`]. A call is collective only where its documentation says so.
//! Beside the windows there are [`Comm`], a private communicator whose calls return errors, and
//! [`SharedMemory`], words that the processes of one node update with CPU atomics.
//!
//! # Transfers
//!
//! | Kind | Calls | In |
//! |---|---|---|
//! | Copy | `put`, `get` | Any epoch |
//! | Strided, on either side | `put_strided`, `get_strided` | Any epoch |
//! | Strided, from the rank's own part | `put_local` | Fence and post-start epochs |
//! | Atomic | `accumulate`, `get_accumulate`, `get_atomic`, `fetch_and_op_into`, `compare_and_swap_into` | Any epoch |
//! | Complete on return | `read`, `write`, `load`, `fetch_and_op`, `compare_and_swap` | Lock and lock-all epochs |
//! | With a request, whose `wait` gives the buffer back | `request_put`, `request_get`, `request_accumulate`, `request_get_accumulate` | Lock and lock-all epochs |
//! | Complete at the target | `flush`, `flush_all` | Lock and lock-all epochs |
//! | An inner closure, after which its buffers are free | `flush_local`, `flush_local_all` | Lock and lock-all epochs |
//!
//! Atomic calls take integers, `f32` and `f64`. Compare-and-swap and the bitwise and logical [`Op`]s
//! take only integers. A transfer is refused if it is out of bounds, goes to a rank that is not a
//! target, or has 2 GiB or more. A window keeps the datatypes of up to 64 strided shapes.
//!
//! There is no `MPI_Win_test`, strided accumulate, `MINLOC` or `MAXLOC`, and a post-start window has
//! one group for both directions. To mix lock-all with exclusive locks, give `lock_many` a shared lock
//! on every rank. If you nest epochs of several windows, keep one order. Epochs on several threads at
//! once need `Threading::Multiple`: at `Serialized`, one that waits holds up the others.
//!
//! # Races
//!
//! Transfers that overlap, from one rank or several, can leave any mix of bytes in the elements that
//! they share and in what is fetched from them. Elements are [`Pod`](bytemuck::Pod), so these are
//! wrong values and never invalid ones. No race reaches a slice or a buffer while the program can
//! see it: the ranks agree on the mode when they make the window, and each mode lends a slice only
//! while it keeps all transfers out.
//!
//! Updates with one `Op` and atomic loads are atomic for each element, and so are compare-and-swaps.
//! MPI leaves it to the library whether a mix of those is.
//!
//! # Errors and panics
//!
//! An epoch is closed and its transfers are completed, however its closure ends. Nothing is rolled
//! back.
//!
//! - A rank that stops calling `fence` leaves the others waiting, as with any collective call. To tell
//!   them of a failure of your own, return it from the next closure as `Error::Invalid`.
//! - A rank that is failing waits 10 s for the others, and then ends the job with a message: in
//!   `MPI_Finalize` during a panic, and when it frees a post-start window whose neighbours have yet to
//!   hear of an error.
//! - Drop windows before the `Universe`. Later calls give `Error::NotRunning`, but MPICH 4.0 over UCX
//!   aborts in `MPI_Finalize` if a window is left.
//!
//! The process aborts with a message if MPI is finalized within one of these closures, or on a thread
//! that its thread level does not allow. It does so too if the library fails to complete transfers
//! whose buffers are borrowed, or to open a fence or a post-start epoch. Going on would let MPI and the
//! program use the same memory.
//!
//! # Libraries
//!
//! | Library | Trap | What happens |
//! |---|---|---|
//! | All | A transfer under a lock can wait until its target enters MPI. | Nothing mends it here. Use fences or post-start epochs if targets compute for long. |
//! | Debian's Open MPI 4.1, TCP hosts | It makes no window. | The error names the cure: `mpiexec --mca osc sm,ucx`, or below `MPI_THREAD_MULTIPLE` also `sm,pt2pt`. |
//! | Open MPI 4.1, `osc rdma` | A 64-bit compare-and-swap crashes. | On one node, windows are shared ones, where it works. Elsewhere it is an error. |
//! | Open MPI 4.1, `osc ucx` | Fetch-and-op and compare-and-swap work only on integers of 32 and 64 bits. | A get-accumulate stands in for the first. The second is an error. |
//! | Open MPI 4.1, `osc pt2pt` | Completing one target hangs while another has a fetch pending. | All targets are flushed locally. |
//! | Open MPI 4.1, `osc pt2pt` | A later atomic call of the same rank can overtake a compare-and-swap. | Under a lock, the swap is flushed at once. In other epochs, a later atomic call on that element is an error. |
//! | Open MPI, `osc ucx` | Calls on the own rank serve no other rank, so polling a flag there never ends. | Each such call also drives the library's progress. |
//! | Open MPI 4.1 with AVX | A sum of many 8-bit or 16-bit elements saturates. | It goes in pieces of up to 15 bytes, which is slower. With a request, it is complete on return. |
//! | MPICH | It aborts with about 260,000 transfers in flight. | After every 4,096 transfers, an epoch waits for their targets to enter MPI. |
//! | MPICH 4.0 | `MIN` and `MAX` compare unsigned numbers as signed. | They are an error on unsigned elements. |
//! | MPICH | It has about 2,046 communicators. | A window takes two. |

mod attribute;
mod backoff;
mod collective;
mod comm;
#[doc(hidden)]
pub mod descriptor;
mod error;
mod exchange;
mod ffi;
mod mapping;
mod memory;
mod raw;
mod request;
mod runtime;
mod signals;
mod sockets;
#[cfg(feature = "stock")]
#[doc(hidden)]
pub mod stock;
#[doc(hidden)]
pub mod sync;
#[doc(hidden)]
pub mod threads;
mod window;

pub use atomic::Atomic;
pub use mpi;
#[doc(hidden)]
pub use sockets::Sockets;

/// The version of bytemuck whose `Pod` types this crate takes.
pub use bytemuck;

pub use comm::{Comm, Envelope, Tag};
pub use error::{Error, Result};
pub use memory::{MemoryKey, SharedMemory};
pub use window::*;

// These, and the hidden calls of `Comm`, serve the `sharedfp` crate. They are not a supported API.
#[doc(hidden)]
pub use {
    attribute::attribute,
    backoff::Backoff,
    mapping::store_mapped,
    memory::SharedSlice,
    request::Posted,
    runtime::{
        at_exit, at_exit_with_status, before_finalize, check_thread, finalize_early,
        stay_out_of_mpi, thread_level, trust_all_threads,
    },
    signals::Termination,
};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
mod readme {}

static_assertions::assert_impl_all!(Comm: Send, Sync);
static_assertions::assert_impl_all!(SharedMemory: Send, Sync);
static_assertions::assert_impl_all!(Error: Send, Sync);
