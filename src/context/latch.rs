//! A flag that any rank can raise on all nodes, and that each reads from its own node's memory. So
//! asking whether something has ever happened in the job takes no message.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use sharedfp_rma::Backoff;
use sharedfp_rma::sync::Memory;

use super::server::{self, Client, ObjectId, Procedure};
use super::{Block, Call, Team};
use crate::protocol::fabric::Payload;
use crate::{Result, wire};

/// Each node's words. The first node's also tell the others whether a rank is raising it, or has.
const IS_SET: usize = 0;
const IS_RAISED: usize = 1;
const NODE_LOCK: usize = 2;
const JOB_LOCK: usize = 3;
const WORDS: usize = 4;

/// The states of the job's lock. The first rank holds it until it is done, or has failed.
const FREE: u64 = 0;
const HELD: u64 = 1;
const DONE: u64 = 2;

#[derive(Debug)]
pub struct Latch {
    words: Block,
    /// Each node's progress thread, and `None` for this node.
    nodes: Vec<Option<Client>>,
    object: u64,
}

impl Latch {
    /// Across nodes, it needs threads. Collective.
    pub fn new(team: &mut Team, call: Call) -> Result<Self> {
        let (words, object) = (team.share_memory(call, WORDS)?, team.next_stream());
        let nodes = team.serve_on_each_node(call, object, words.clone())?;
        Ok(Self { words, nodes, object })
    }

    /// Whether any rank has begun to raise it. It is true after any [`raise`](Self::raise) has returned.
    #[inline]
    pub fn is_set(&self) -> bool {
        self.words.words()[IS_SET].load(Acquire) != 0
    }

    /// The same, and if not, what this thread has done comes before the `then` of the rank that raises it.
    pub fn is_set_by_now(&self) -> bool {
        self.words.words()[IS_SET].fetch_add(0, AcqRel) != 0
    }

    /// Returns once one rank has set it on all nodes, and has run its `then` after that.
    #[inline]
    pub fn raise(&self, then: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.words.words()[IS_RAISED].load(Acquire) != 0 { Ok(()) } else { self.raise_now(then) }
    }

    #[cold]
    fn raise_now(&self, then: impl FnOnce() -> Result<()>) -> Result<()> {
        let (_for_the_node, words) = (self.words.lock(NODE_LOCK), self.words.words());
        if words[IS_RAISED].load(Acquire) != 0 {
            return Ok(());
        }

        let is_first = |_: &Backoff| match self.exchange(0, JOB_LOCK, [FREE, HELD]) {
            Ok(HELD) => None,
            found => Some(found.map(|found| found == FREE)),
        };
        if Backoff::new().repeat(is_first, Backoff::pause)? {
            let set = (0..self.nodes.len())
                .try_for_each(|it| self.exchange(it, IS_SET, [0, 1]).map(drop));
            let raised = set.and_then(|()| then());
            self.exchange(0, JOB_LOCK, [HELD, if raised.is_ok() { DONE } else { FREE }])
                .and(raised)?;
        }
        words[IS_RAISED].store(1, Release);
        Ok(())
    }

    /// Replaces a `word` of a node if it is `old`, and gives what it was.
    fn exchange(&self, node: usize, word: usize, [old, new]: [u64; 2]) -> Result<u64> {
        let request = [word as u64, old, new];
        match &self.nodes[node] {
            Some(thread) => thread.call::<Self, _>(self.object, request, Payload::default()),
            None => Ok(exchange(&self.words, request)),
        }
    }
}

fn exchange(words: &Block, [word, old, new]: [u64; 3]) -> u64 {
    let (Ok(found) | Err(found)) =
        words.words()[word as usize].compare_exchange(old, new, AcqRel, Acquire);
    found
}

impl Procedure for Latch {
    fn run(id: ObjectId, input: &[u8], output: &mut [u8]) -> Result<()> {
        let (words, request) =
            (server::object(id, || Err(wire::garbled()))?, server::split(input)?.0);
        server::reply(output, |_| Ok(exchange(&words, request)))
    }
}
