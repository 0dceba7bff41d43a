//! What a handle's ranks tell each other outside its rounds, and what all threads know of it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use sharedfp_rma::threads;

use super::RequestQueue;
use crate::error::{Error, Parts};

/// A message that its receiver does not wait for.
#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    Broken(Break),
    /// The sender makes no further call, but its bytes wait for other ranks'. It has done all that it can
    /// at this [progress](super::closing::Resource::progress).
    Leaving(Break, u64),
    /// The sender has also closed its side of the handle.
    Departed(Break),
    /// The sender has dropped the handle. That breaks it only if another rank enters a round before the
    /// sender comes back to close.
    Dropped(Break),
    Question(Question),
    Answer(Answer),
}

/// The id of the wait that asked, and the chain of waits that it is behind.
pub type Answer = (u64, Vec<Wait>);

/// Says that a handle's rounds will never end from some round on, because a rank takes no part.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Break {
    pub round: u64,
    pub error: Parts,
    /// The deadlock that it ends, if any.
    pub cycle: Vec<Wait>,
}

/// What all threads may know of a handle.
#[derive(Debug, Default)]
pub struct Channel {
    pub broken: OnceLock<Break>,
    pub completed_rounds: AtomicU64,
    /// The first [`Notice::Dropped`].
    pub dropped: OnceLock<Break>,
    pub requests: Arc<RequestQueue>,
    /// Whether a thread of ours may hold the handle's locks, for a write that needs no other thread.
    pub locks_briefly: AtomicBool,
    pub users: Users,
}

impl Channel {
    /// Says that the next round will never end, because of `error`.
    pub fn break_now(&self, error: Error) -> Break {
        Break {
            round: self.completed_rounds.load(Relaxed) + 1,
            error: error.parts(),
            cycle: Vec::new(),
        }
    }
}

/// What a rank waits for. The first kind in a cycle gives way, since that costs the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    Lock,
    Round,
    /// For a rank to close a broken handle.
    Departure,
    /// A round of closing.
    Close,
    /// A round in which a close writes data, which would be lost.
    Save,
}

/// Whether a wait must end before the wait that asked can.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Sure {
    /// Another thread may end that one.
    No,
    /// The same, but this is a close that can lose nothing, and no other thread has used the handle
    /// that is waited on.
    ForClosing,
    Yes,
}

/// One wait of one rank.
#[derive(Debug, Clone, Hash, Serialize, Deserialize)]
pub struct Wait {
    pub id: u64,
    /// Its handle's.
    pub key: u64,
    pub kind: Kind,
    /// Such as `close of "run.log"`.
    pub call: String,
    /// In its handle's communicator.
    pub rank: usize,
    pub sure: Sure,
}

/// Asks for a chain that differs from the one that is known.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Question {
    pub wait: u64,
    pub known: u64,
    pub kind: Kind,
    /// The handle's next round. Once that is over, nobody listens for the answer.
    pub round: u64,
}

/// Which of the program's threads have used a handle: 0 for none, the number of one, or `SEVERAL`.
#[derive(Debug, Default)]
pub struct Users(AtomicU64);

impl Users {
    const SEVERAL: u64 = u64::MAX;

    /// The first is the one that opens the handle, before any other can have it.
    #[inline]
    pub fn add_this_thread(&self) {
        match self.0.load(Relaxed) {
            known if known == Self::SEVERAL || known == Self::this_thread() => {}
            0 => self.0.store(Self::this_thread(), Relaxed),
            _ if threads::is_ours() => {}
            _ => self.0.store(Self::SEVERAL, Relaxed),
        }
    }

    pub fn is_only_this_thread(&self) -> bool {
        self.0.load(Relaxed) == Self::this_thread()
    }

    #[inline]
    fn this_thread() -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        thread_local!(static NUMBER: u64 = NEXT.fetch_add(1, Relaxed));
        NUMBER.with(|number| *number)
    }
}
