//! Safe one-sided communication (RMA) and shared memory for programs that use the [`mpi`] crate.
//!
//! | Type | Gives |
//! |---|---|
//! | [`Comm`] | A private duplicate of a communicator, whose calls return errors and wait politely |
//! | [`typed`] | Windows of any plain element type, with fences, post-start epochs, locks and atomics |
//! | [`Window`] | Allocated and shared windows of bytes, read and written in exclusive [`Epoch`]s |
//! | [`AtomicWindow`] | Words that any rank updates with `MPI_Fetch_and_op` |
//! | [`SharedMemory`] | Words that the processes of one node update with CPU atomics |
//!
//! Every return code is checked. A call after `MPI_Finalize`, or from a thread that MPI's thread
//! level does not allow, is an [`Error`]. All of these types are `Send` and `Sync` on every
//! library. A call is collective only where its documentation says so.
//!
//! ```
//! use sharedfp_rma::{AtomicOp, AtomicWindow, Comm, Window};
//!
//! let universe = mpi::initialize().expect("MPI starts once");
//! let comm = Comm::duplicate(&universe.world())?;
//!
//! let tickets = AtomicWindow::allocate(&comm, 1)?;
//! let ticket = tickets.fetch(0, 0, AtomicOp::Add(1))?;
//!
//! let mut window = Window::allocate(&comm, 8 * comm.size())?;
//! let mut epoch = window.exclusive(0)?;
//! epoch.put(8 * comm.rank(), &[ticket])?;
//! epoch.close()?;
//! # Ok::<(), sharedfp_rma::Error>(())
//! ```

mod attribute;
mod backoff;
mod collective;
mod comm;
mod error;
mod exchange;
mod ffi;
mod mapping;
mod memory;
mod request;
mod runtime;
mod signals;
#[cfg(feature = "stock")]
#[doc(hidden)]
pub mod stock;
#[doc(hidden)]
pub mod sync;
#[doc(hidden)]
pub mod threads;
pub mod typed;
mod window;

pub use atomic::Atomic;
pub use mpi;

/// The version of bytemuck whose `Pod` types this crate takes.
pub use bytemuck;

pub use comm::{Comm, Envelope, Tag};
pub use error::{Error, Result};
pub use memory::{MemoryKey, SharedMemory};
pub use window::{AtomicOp, AtomicWindow, Epoch, Window};

// These, and the hidden calls of `Comm`, serve the `sharedfp` crate. They are not a supported API.
#[doc(hidden)]
pub use {
    attribute::attribute,
    backoff::Backoff,
    exchange::Pattern,
    mapping::store_mapped,
    memory::SharedSlice,
    request::Posted,
    runtime::{
        at_exit, before_finalize, check_thread, finalize_early, stay_out_of_mpi, thread_level,
        trust_all_threads,
    },
    signals::Termination,
};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
mod readme {}

static_assertions::assert_impl_all!(Comm: Send, Sync);
static_assertions::assert_impl_all!(Window: Send, Sync);
static_assertions::assert_impl_all!(AtomicWindow: Send, Sync);
static_assertions::assert_impl_all!(SharedMemory: Send, Sync);
static_assertions::assert_impl_all!(Error: Send, Sync);
