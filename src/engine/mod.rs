//! An open file: a pointer, a list of [stages](crate::stage) and a [store](crate::store), with one
//! [`fence`]. All offsets have been checked.

mod close;
mod fence;
mod log_hooks;
mod ordered;
mod parts;
mod roster;
pub mod side_file;
mod timer;
mod transfer;

#[cfg(feature = "drop-in")]
pub use self::fence::acquire_host;
pub use self::fence::{Fence, acquire_opened};
pub use self::parts::{Engine, Shared};
pub use self::timer::hurry;
