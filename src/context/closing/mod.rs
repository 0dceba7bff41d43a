//! The end of a handle, which is the same for files and locks.
//!
//! A close takes two rounds: all ranks have saved their own bytes, and all are done. A drop saves, and
//! leaves the rounds to a thread or to a later call. A [broken](super::channel::Break) handle has no
//! more rounds, so each rank tells all others of its *departure* instead.
//!
//! | State | Event | Next state |
//! |---|---|---|
//! | `Open` | `close`, or the end of the job | `Closing` |
//! | | A drop, where a thread may call MPI | `Delegated` |
//! | | A drop where none may, or where too many are closing | `Dropped` |
//! | | The same, with bytes that need the other ranks | `Closing` |
//! | | A drop in a panic, which breaks the handle. Inside `run` it stays `Open`, for the rescue. | `Departed` |
//! | `Dropped` | An opening by all its ranks, the end of the job, or all have left it broken | `Closing` |
//! | `Closing`, `Delegated` | The last round | `Closed` |
//! | | The handle is broken: by a deadlock, a panic, or a round that a `Dropped` rank will not join | `Departed` |
//! | `Departed` | All ranks have departed | `Closed` |
//!
//! A drop must not wait for either round, since another rank may be waiting for this one in a call of the
//! program's. A rank whose results wait for lower indices writes them before it departs, and gives up 2 s
//! after all are leaving and no index has come. On one node, ranks also count themselves out in shared
//! memory, so a dropped file is free for another opening with no MPI call.

mod close;
mod exit;
mod leave;
mod life;
mod resource;

pub use self::close::{catch_up, close_all, free_set_aside_ranks};
#[cfg(feature = "drop-in")]
pub use self::exit::rescue_at_exit;
pub use self::exit::rescue_in_time;
pub use self::exit::{
    IS_ABORTING, RESCUE_TIME, abort, finishes_within, hook_the_end, refuse_calls, rescue_all,
};

pub use self::life::{IS_IN_RUN, has_deferred, register};
pub use self::resource::{LONGEST_DROP, Need, Resource, Saving};
