//! Lock protocols.

pub(crate) mod queue;
mod turnstile;

pub use queue::QueueLock;
pub(crate) use turnstile::{Pass, Turnstile};
