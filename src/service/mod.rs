//! Windows and files that are served by messages, so that nobody waits for a busy rank.
//!
//! A [`Port`] is a private communicator and the ranks on it that serve: either by their progress
//! threads, or one set-aside rank. A server's [`Desk`](desk::Desk) keeps any number of windows in
//! plain memory, and subfiles on its [`shelf`]. Each atomic operation, each whole transaction and
//! each call on a file is one request and one reply. Files and locks of the same ranks share a
//! port, so a server's polling does not grow with them.

mod desk;
mod lanes;
mod port;
mod progress;
mod request;
mod served_file;
mod set_aside;
mod shelf;

pub use port::{Lease, Port};
pub use request::{Operation, Procedure};
pub use served_file::{Concentrator, ServedFile};
pub use set_aside::{Workers, set_aside};
pub use shelf::Opened;
