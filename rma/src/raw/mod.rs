//! Every one-sided call (MPI 5.0, "One-Sided Communications"), with its bounds checked.
//!
//! The [windows](crate::window) over this keep the rules of epochs and buffers.

mod creation_lock;
pub(crate) mod op;
pub(crate) mod synchronize;
mod transfer;
pub(crate) mod window;
