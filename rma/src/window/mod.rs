//! The one kind of window, with a mode for each of MPI's ways to synchronize.

mod active;
mod datatypes;
mod defects;
mod epoch;
mod fence;
mod lifecycle;
mod lock;
mod lock_all;
#[cfg(doctest)]
mod misuse;
mod passive;
mod pscw;
mod request;
mod scope;
mod strided;
mod workarounds;

pub use active::Active;
pub use epoch::Epoch;
pub use fence::{Fence, FenceWindow};
pub use lifecycle::{Mode, Window};
pub use lock::{Lock, LockWindow};
pub use lock_all::{LockAll, LockAllWindow};
pub use passive::Passive;
pub use pscw::{Pscw, PscwWindow};
pub use request::Request;
pub use strided::Strided;

pub use crate::raw::op::{Integer, Number, Op};
pub use crate::raw::window::LockKind;

static_assertions::assert_impl_all!(FenceWindow<f64>: Send, Sync);
static_assertions::assert_impl_all!(PscwWindow<f64>: Send, Sync);
static_assertions::assert_not_impl_any!(Epoch<'static, 'static, f64, Lock>: Send, Sync);
static_assertions::assert_not_impl_any!(Request<'static, 'static, f64>: Send, Sync);
