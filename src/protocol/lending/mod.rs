//! Write-behind across nodes: the pointer is lent to one node at a time, and the buffered bytes go
//! with it.
//!
//! Each node has a *station* in shared memory: a ring, and a word that is either the
//! pointer or the number of the station that took it from here. The *holder* is the station with the
//! pointer, which at first is the home's. Only the holder's ring has bytes in it.
//!
//! - **The holder's ranks** move the word with a CPU atomic, and append to the ring, as on one node.
//! - **Other ranks forward.** Their node's combiner sends the records to the
//!   holder's *agent*, a server that reserves and appends for them. So a holder whose ranks compute or
//!   sleep holds nobody up. A station that is not the holder names the next one to ask, and the
//!   home's names the latest.
//! - **A node borrows** the pointer when it has many records. One of its ranks takes the
//!   queue lock, whose value is the holder, and *recalls* the pointer: the agent
//!   takes it out of the word, waits until no rank is appending, and hands it over with all that is in
//!   the ring. The borrower appends those bytes to its own ring, and then sets its word.
//! - **A rank collects** from the holder what must be in the file: all, for a flush, or the chunks
//!   that its own record made due. It writes them while the agent holds the ring's locks for it.
//!
//! Every reservation is one atomic step on the one pointer, so their order is exact. A chunk stays in
//! one piece when the pointer moves, so one host writes it, whole. An agent never waits and never
//! touches the file: it answers [`Reply::Busy`], and is asked again.
//!
//! A failed write is noted in the holder's ring. Every reply carries that note, and every later
//! transfer asks the holder, so it reaches all ranks.

mod agent;
mod client;
mod station;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use self::agent::Agent;
pub use self::client::Lending;
pub use self::station::{Station, StationShape};
use super::fabric::Payload;
use super::ring::Failure;
use crate::Result;

/// How a rank reaches the stations' agents.
pub trait Agents {
    /// Has the agent of `station` [answer](Agent::answer).
    fn ask(&self, station: usize, request: AgentRequest, payload: Payload<'_>) -> Result<Answer>;
}

/// What a rank asks of an agent.
#[allow(missing_docs, reason = "each variant tells of its fields")]
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum AgentRequest {
    /// Moves the pointer on by so much.
    Add(u64),
    /// Sets the pointer.
    Swap(u64),
    /// Buffers the payload there.
    Append(Placement),
    /// Asks whether the station's own ranks are using the pointer.
    Look,
    /// Begins a drain for `rank`, of the chunks that start below `before`.
    Collect { rank: usize, before: u64 },
    /// Begins a drain of everything for `rank`, whose `station` gets the pointer too.
    Recall { rank: usize, station: usize },
    /// Tells the home's station, which does not have the pointer, of the one that now has.
    Redirect(usize),
    /// Fetches the drain's next run into the payload.
    Take,
    /// Ends the drain, and tells what could not be written.
    Finish(Option<Failure>),
}

/// Where a record goes.
#[allow(missing_docs, reason = "each variant tells of its fields")]
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Placement {
    /// At the pointer, unless it would then end past `limit`.
    Next { limit: u64 },
    /// At an offset that was reserved elsewhere.
    At(u64),
}

/// A reply, and the failure that the station's ring has noted.
pub type Answer = (Reply, Option<Failure>);

/// What an agent replies.
#[allow(missing_docs, reason = "each variant tells of its fields")]
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    /// That station took the pointer.
    Away(usize),
    /// Ask again.
    Busy,
    /// Nothing was done, because of the limit or a failure.
    Refused,
    /// Collect, and ask again.
    Full,
    /// Where the pointer was.
    Pointer(u64),
    /// The record is at `offset`. The chunks that start below `due_before` should be collected.
    Appended { offset: u64, due_before: Option<u64> },
    /// Where the pointer is, and whether a rank is appending or flushing.
    Seen { pointer: u64, is_in_use: bool },
    /// A drain is under way. This is its next run, if it has one, and a recalled pointer.
    Draining { run: Option<Range<u64>>, pointer: Option<u64> },
    /// The drain is over, or the request needs no other reply.
    Done,
}
