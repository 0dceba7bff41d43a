//! Write-behind across nodes: the pointer is lent to one node at a time, which takes its run of the
//! file, passes the pointer on, and writes while the others do.
//!
//! Each node has a *station* in shared memory: a ring, and a word that is either the pointer or the
//! number of the station that took it from here. The *holder* is the station with the pointer, which
//! at first is the home's. Its *turn* is the number of hand-overs so far. Only the holder's ring takes
//! new bytes.
//!
//! - **The holder's ranks** move the word with a CPU atomic, and append to the ring, as on one node.
//! - **Other ranks forward.** Their node's combiner sends the records to the
//!   holder's *agent*, a server that reserves and appends for them. So a holder whose ranks compute or
//!   sleep holds nobody up. A station that is not the holder names the next one to ask, and the
//!   home's names the latest.
//! - **A node borrows** the pointer when it has many records. One of its ranks writes out what the
//!   ring still has, takes the queue lock, whose value is the holder, and *recalls* the pointer. No
//!   byte moves. With the pointer comes the set of *unwritten* stations: those that had bytes when
//!   they passed it on.
//! - **A rank collects** from a station what must be in the file, and writes it while the agent holds
//!   the ring's locks for it. That is the chunks that its own record made due, or for a flush all that
//!   the holder and the unwritten stations have. It waits for a former holder that is writing by itself.
//!   The holder then forgets the set, if its turn still lasts.
//!
//! Every reservation is one atomic step on the one pointer, so their order is exact. A station borrows
//! only with an empty ring, so one that has had a later turn has nothing left of an earlier one, and a
//! flush ends however fast the pointer goes round. An agent never waits and never touches the file: it
//! answers [`Reply::Busy`], and is asked again.
//!
//! A failed write is noted at its station, and at each one from there to the holder. Every reply
//! carries that note, and every later transfer asks the holder, so it reaches all ranks.
//!
//! | Choice | Reason |
//! |---|---|
//! | The bytes stay when the pointer moves | A node fills its ring at the speed of memory, and two hosts share a block only where their runs meet. |
//! | In a collective call each node writes only its own bytes | The call's round covers the rest, and no node asks all others. |
//! | Each chunk is published at once | The next write of those bytes may come from another host. |
//! | Runs and batches are not cut at stripes | Each is one long write that shares at most two blocks. The cost under stripe locks is not measured. |
//! | An ordered call's pieces go to the holder's first rank, with no round after that | It is in the call anyway. A flush first asks that node whether it has them all. |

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
    /// Fetches the set of stations that may have bytes into the payload.
    Look,
    /// Asks whether the station has taken in so many steps of ordered calls.
    Await { steps: u64 },
    /// Empties that set, all of whose bytes are written, unless `turn` is over.
    Forget { turn: u64 },
    /// Begins a drain for `rank` of the chunks that start below `before`, unless `turn` is written.
    Collect { rank: usize, turn: u64, before: u64 },
    /// Takes the pointer and the set for `station`. If it `is_patient`, not while the ring is filling.
    Recall { station: usize, is_patient: bool },
    /// Tells the home's station, which does not have the pointer, of the one that now has.
    Redirect(usize),
    /// Fetches the drain's next run into the payload.
    Take,
    /// Ends the drain.
    Finish,
    /// Tells what could not be written.
    Report(Failure),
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
    /// The record is at `offset`. The chunks that start below `due_before` should be collected. The rest
    /// are written in time if the station `is_attended`.
    Appended { offset: u64, turn: u64, due_before: Option<u64>, is_attended: bool },
    /// The set is that of this turn.
    Seen { turn: u64 },
    /// The pointer, and the turn that it has ended.
    Lent { pointer: u64, turn: u64 },
    /// A drain is under way. This is its next run, if it has one.
    Draining(Option<Range<u64>>),
    /// The drain is over, or the request needs no other reply.
    Done,
}
