//! Objects that one rank keeps for the others, so that nobody waits for a busy rank.
//!
//! A server is a rank's [progress thread](progress), or a rank that was [set aside](SetAside). It
//! keeps objects, such as windows and open subfiles, and runs the [procedures](Procedure) that were
//! [registered](register). It knows none of either by name. Each call is one request and one reply.

mod client;
mod endpoint;
mod idling;
mod lease;
mod objects;
mod polling;
mod progress;
mod set_aside;

pub use self::client::{Client, LeasedTag};
pub use self::endpoint::Endpoint;

pub use self::objects::{ObjectId, Procedure, object, register, remove_object, reply, split};
pub use self::progress::is_progress_thread;
pub use self::set_aside::SetAside;
