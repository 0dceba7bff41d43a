//! Windows that are served by messages, so that nobody waits for a busy home.
//!
//! A [`Port`] is a private communicator and a rank on it that serves: either the home's progress
//! thread, or a set-aside rank. That rank's [`Desk`](desk::Desk) keeps any number of windows in
//! plain memory. Each atomic operation, and each whole transaction, is one request and one reply.
//! Files and locks of the same ranks share a port, so the server's polling does not grow with them.

mod desk;
mod port;
mod progress;
mod request;
mod set_aside;

pub use port::Port;
pub use request::{Operation, Procedure};
pub use set_aside::{Workers, set_aside};
