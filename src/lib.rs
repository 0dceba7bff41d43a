//! Lets the ranks of an MPI job share one file.
//!
//! A [`File`] has one pointer that all ranks move. A rank reserves the next bytes from rank 0's
//! window and then does plain positioned I/O, with no file-system lock around it.
//!
//! ```
//! use sharedfp::File;
//!
//! fn main() -> std::process::ExitCode {
//! #   let dir = tempfile::tempdir().unwrap();
//! #   std::env::set_current_dir(&dir).unwrap();
//!     sharedfp::run(|world| {
//!         let mut file = File::create(world, "run.log")?;
//!         file.write_ordered(format!("rank {} is up\n", file.rank()).as_bytes())?;
//!         file.write_shared(b"any rank, any time\n")?;
//!         file.close()
//!     })
//! }
//! ```
//!
//! A call is *collective* only where its documentation says so. Every rank of the communicator
//! must make such a call, in the same order, and it fails on all of them or on none.
//!
#![doc = include_str!("../docs/buffered-bytes.md")]
//!
//! # Ranks that wait for each other
//!
//! Where no process in a cycle has another thread that could make the missing call, this gives way:
//!
//! | The ranks wait in | Result |
//! |---|---|
//! | A cycle with a lock, a held pointer or `Turns::wait` in it | At least one of those waits fails with `Deadlock`. The lock stays usable. |
//! | Collective calls on different files or locks | They fail, and so do their later collective calls. Independent calls and `close` work. |
//! | A collective call or an opening, while another rank closes something else | The call fails. A failed opening fails on that rank too, when it next opens on the communicator. |
//! | The closes of different files or locks | Each returns with its own bytes written, except an unfinished `OrderedWriter`'s. A rank's last close waits for all. |
//!
//! Beside another thread, the last takes 5 s, and works only if no other thread has used them and no write is left that
//! needs all ranks. Whatever has given way keeps its windows and its communicator until `MPI_Finalize`.
//!
//! A rank that is stopped, by `SIGSTOP` or a debugger, holds up those that need its lock, the bytes that it is writing
//! out, or its part in a collective call. Across nodes it also holds up:
//!
//! | If it is | Who waits |
//! |---|---|
//! | The home | All |
//! | The server of a node that has a buffered file's pointer, or had it when they last asked | All |
//! | On a node that has yet to write its run, or to buffer the last ordered call | A flush |
//! | The server of the node that last had a cohort lock | That lock |
//! | Sending its node's request, or in a transfer to a concentrator | That node, or that concentrator |
//!
//! # Events
//!
//! The crate emits [`tracing`] events, the first two at the debug level.
//!
//! | Event | When |
//! |---|---|
//! | `opened` | A file or lock has been made. It has the route, and the reason. |
//! | `still waiting for another rank` | A wait in a collective call or for a lock has lasted 1, 2, 4, … seconds. |
//! | `collective calls send messages within nodes` | A warning: there is too little shared memory for their exchange. |
//! | `a request was not served` | An error: the progress thread could not receive or answer a request. |
//!
//! A [`LogSink`] can take all of them. Independent reads and writes emit nothing, so a file behind a mutex can be a
//! subscriber's sink too. Leave the debug events out if the program makes other calls while it holds that mutex.
#![forbid(unsafe_code)]

// In layers, each of which uses only those before it. tests/layers.rs checks that.
mod error;
mod hash;
mod tunables;
mod wire;

mod layout;

mod protocol;

mod context;

mod store;

mod subfiling;

mod replace;

mod aggregate;

mod stage;

mod engine;

mod procedures;

#[cfg(feature = "drop-in")]
#[doc(hidden)]
pub mod drop_in;
mod file;
pub mod lock;
mod run;
mod set_aside;

/// The version of rsmpi whose communicators this crate takes.
pub use mpi;

/// The version of bytemuck whose `Pod` types this crate takes.
pub use bytemuck;

pub use context::transport::{Progress, Route, Transport};
pub use error::{Error, Result};
pub use file::{
    BatchWriter, BufferResult, Chunk, Chunks, Description, File, Input, LogSink, MetadataCache,
    OpenOptions, OrderedWriter, PointerGuard, Request, SharedWriter, Transfer,
};
pub use layout::{Order, View};
pub use protocol::pointer::Strategy;
pub use run::run;
pub use set_aside::{Workers, set_aside};
pub use stage::Buffering;
pub use subfiling::{Concentrators, OrphanedSet, SubfileSet, Subfiling};
pub use tunables::{Tunable, tunables};

/// The protocols and their seams, for this workspace's models, fuzzers and benchmarks. Not a supported API.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use sharedfp_rma::Backoff;
    pub use sharedfp_rma::sync::{Gate, Memory, Monitor, Word};

    pub use crate::context::variables::Variable;
    pub use crate::layout::MAX_OFFSET;
    pub use crate::protocol::cache::{Backing, Cache};
    pub use crate::protocol::chunks::Passes;
    pub use crate::protocol::combiner::Combiner;
    pub use crate::protocol::condition::Condition;
    pub use crate::protocol::fabric::{Epoch, Fabric, Layout, MemoryFabric, Payload, Transaction};

    pub use crate::context::Call;
    pub use crate::protocol::leases::{Leased, Leases};
    pub use crate::protocol::owner::{HostFile, Owner, OwnerShape};
    pub use crate::protocol::pointer::Pointer;
    pub use crate::protocol::queue_lock::QueueLock;
    pub use crate::protocol::range_table::{
        Granted, LockRequest, RangeTable, SpreadTable, TableShape,
    };
    pub use crate::protocol::relay::Relay;
    pub use crate::protocol::ring::{Cursor, Failure, Geometry, Ring, Sink};
    pub use crate::protocol::sequence::{Limits, Sequence};
    pub use crate::protocol::turnstile::Turnstile;
    pub use crate::protocol::waiting::{Attempt, Blocked, Timeout};
    pub use crate::protocol::words::AtomicOp;
    pub use crate::protocol::{agreement, cohort, lending, recycle, router};

    /// For the fuzzers.
    pub mod parsers {
        pub use crate::context::variables::{STRATEGY, TRANSPORT};
        pub use crate::subfiling::config::{Config, config_name, split_config_name, stem};
        pub use crate::subfiling::settings::{PER_NODE, SELECTION, STRIPE_SIZE};
    }
}

static_assertions::assert_impl_all!(File: Send, Sync);
static_assertions::assert_impl_all!(Request<BufferResult<Vec<u8>>>: Send, Sync);
static_assertions::assert_impl_all!(LogSink: Clone, Send, Sync, std::io::Write);
static_assertions::assert_impl_all!(OpenOptions: Send, Sync);
static_assertions::assert_impl_all!(Error: Send, Sync);
static_assertions::assert_not_impl_any!(PointerGuard<'static>: Send);

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
