//! Windows (MPI 5.0, "One-Sided Communications"), with passive-target synchronization.
//!
//! MPI forbids exclusive epochs beside a standing `MPI_Win_lock_all`, so each has its own type.

mod atomics;
mod epoch;
mod one_at_a_time;
mod raw;
mod shared;

pub use atomics::{AtomicOp, AtomicWindow};
pub use epoch::{Epoch, Window};
