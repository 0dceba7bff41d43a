//! What all files and locks of one communicator share, and how each of them uses that.
//!
//! | Part | Is |
//! |---|---|
//! | [`Context`] | A private communicator, the [`topology`], the node's [`arena`] and an [`inbox`] |
//! | [`Handle`] | What one file or lock has of the context |
//! | [`Team`] | Its collective calls, from [`opening`] to [`closing`] |
//! | [`requests`] | Its nonblocking calls, and the thread that runs them |
//! | [`server`] | Objects that one rank keeps for the others, and the procedures on them |
//! | [`transport`] | The three fabrics, and the choice among them |
//! | [`deadlock`] | Finds ranks that wait for each other |
//!
//! The first opening on a communicator makes its context, and caches it there as an attribute. The private
//! communicator keeps our messages and errors from the program's.

mod arena;
mod call;
mod channel;
pub mod closing;
mod deadlock;
mod handle;
mod inbox;
mod latch;
mod opening;
mod requests;
mod round;
pub mod server;
mod shared;
mod team;
mod topology;
pub mod transport;
pub mod variables;

pub use sharedfp_rma::threads;

pub use self::arena::Block;
pub use self::call::Call;
pub use self::handle::{Handle, IS_FAILING};
pub use self::latch::Latch;
pub use self::opening::Environment;
pub use self::requests::{Back, RequestQueue};
pub use self::round::PastRound;
pub use self::shared::{Context, may_use_threads};
pub use self::team::Team;
pub use self::topology::{Place, Topology};
pub use self::transport::{Home, Routing};
pub use crate::protocol::agreement::{Contribution, Outcome};
