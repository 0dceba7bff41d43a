//! Windows of typed elements, with all of MPI's ways to synchronize.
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
//! use sharedfp_rma::mpi;
//! use sharedfp_rma::typed::{FenceWindow, LockKind, LockWindow, Op};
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
//! # Races
//!
//! Transfers that overlap, from one rank or several, can leave any mix of bytes in the elements that
//! they share and in what is fetched from them. Elements are [`Pod`](bytemuck::Pod), so these are
//! wrong values and never invalid ones. No race reaches a slice or a buffer while the program can
//! see it: the ranks agree on the mode when they make the window, and each mode lends a slice only
//! while it keeps all transfers out.
//!
//! # Aborts
//!
//! The process aborts with a message if MPI is finalized within one of these closures, or if the
//! library fails to complete transfers whose buffers are borrowed, or to open a fence or a
//! post-start epoch. Going on would let MPI and the program use the same memory.

mod active;
mod datatypes;
mod defects;
mod epoch;
mod fence;
mod lock;
mod lock_all;
#[cfg(doctest)]
mod misuse;
mod passive;
mod pscw;
mod request;
mod scope;
mod strided;
mod window;

pub use active::Active;
pub use epoch::Epoch;
pub use fence::{Fence, FenceWindow};
pub use lock::{Lock, LockWindow};
pub use lock_all::{LockAll, LockAllWindow};
pub use passive::Passive;
pub use pscw::{Pscw, PscwWindow};
pub use request::Request;
pub use strided::Strided;
pub use window::{Mode, TypedWindow};

pub use crate::window::op::{Integer, Number, Op};
pub use crate::window::synchronize::LockKind;

static_assertions::assert_impl_all!(FenceWindow<f64>: Send, Sync);
static_assertions::assert_impl_all!(PscwWindow<f64>: Send, Sync);
static_assertions::assert_not_impl_any!(Epoch<'static, 'static, f64, Lock>: Send, Sync);
static_assertions::assert_not_impl_any!(Request<'static, 'static, f64>: Send, Sync);
