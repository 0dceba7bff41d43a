//! An open file: a pointer, a list of [stages](crate::stage) and a [store](crate::store), with one
//! [`fence`]. All offsets have been checked.

mod close;
mod collective;
mod fence;
mod log_hooks;
mod ordered;
mod parts;
mod roster;
pub mod side_file;
mod timer;
mod transfer;

pub use self::collective::Together;
pub use self::fence::{Fence, acquire_opened};
#[cfg(feature = "drop-in")]
pub use self::fence::{acquire_host, acquire_host_later};
pub use self::parts::{Engine, Shared};
pub use self::timer::hurry;
