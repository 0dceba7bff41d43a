//! Windows (MPI 5.0, "One-Sided Communications").
//!
//! [`raw::RawWindow`] checks bounds and makes every one-sided call. The types over it keep the
//! rules of epochs and buffers: those in [`typed`](crate::typed) by scopes, and the two untyped ones
//! here by giving MPI only buffers of their own.

mod atomics;
mod epoch;
mod one_at_a_time;
pub(crate) mod op;
pub(crate) mod raw;
mod shared;
pub(crate) mod synchronize;
mod transfer;

pub use atomics::{AtomicOp, AtomicWindow};
pub use epoch::{Epoch, Window};
