//! Lets one rank write the small pieces of an ordered call for the ranks after it on its node.
//! Writers of one file queue on its inode, so this also spares them that.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use sharedfp_rma::Atomic;
use sharedfp_rma::sync::Memory;

use crate::Result;
use crate::context::{Block, Call, Team};
use crate::protocol::words::{LINE, WORD, load_bytes, store_bytes};

/// Longer pieces are written by their own ranks.
const LONGEST_PIECE: usize = 4096;
/// A slot is a length, and the bytes if they fit.
const WORDS_PER_SLOT: usize = LINE + LONGEST_PIECE / WORD;

/// A slot for each rank of the node.
#[derive(Debug)]
pub struct Pool {
    slots: Block,
    own: usize,
    /// The slots of consecutive ranks, whose pieces are adjacent. The first of them writes.
    run: Range<usize>,
    joined: Vec<u8>,
}

impl Pool {
    /// Gives `None` to a rank that has no neighbour in rank order on its node. Collective.
    pub fn new(team: &mut Team, call: Call) -> Result<Option<Self>> {
        if team.topology().most_ranks_on_a_node() == 1 {
            return Ok(None);
        }
        let slots = team.share_memory(call, team.topology().neighbours().len() * WORDS_PER_SLOT)?;
        let (ranks, rank) = (team.topology().neighbours(), team.rank());
        let own = ranks.partition_point(|&other| other < rank);
        // Within a run, a rank and its slot are a fixed distance apart.
        let run_start = |slot: usize| ranks[slot] - slot >= rank - own;
        let past_run = |slot: usize| ranks[slot] - slot > rank - own;
        let first = |test: &dyn Fn(usize) -> bool| {
            (0..ranks.len()).find(|&it| test(it)).unwrap_or(ranks.len())
        };
        let run = first(&run_start)..first(&past_run);
        let joined =
            Vec::with_capacity(if own == run.start { run.len() * LONGEST_PIECE } else { 0 });
        Ok((run.len() > 1).then_some(Self { slots, own, run, joined }))
    }

    /// Offers `piece`, before the round that gives it its offset.
    pub fn offer(&self, piece: &[u8]) {
        let slot = slot(&self.slots, self.own);
        slot[0].store(piece.len() as u64, Relaxed);
        if piece.len() <= LONGEST_PIECE {
            store_bytes(&slot[1..], piece);
        }
    }

    /// Does this rank's share of the writing, once its own `piece` has `offset`. Another round must
    /// follow before the next offer.
    pub fn write(
        &mut self,
        offset: u64,
        piece: &[u8],
        write: impl Fn(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut result = if piece.len() <= LONGEST_PIECE { Ok(()) } else { write(offset, piece) };
        if self.own != self.run.start {
            return result;
        }
        let mut write_joined = |joined: &mut Vec<u8>, end: u64| {
            if let Err(error) = write(end - joined.len() as u64, joined) {
                result = Err(result.clone().err().map_or(error.clone(), |first| first.and(&error)));
            }
            joined.clear();
        };
        let mut end = offset;
        for slot in self.run.clone().map(|index| slot(&self.slots, index)) {
            let (len, filled) = (slot[0].load(Relaxed) as usize, self.joined.len());
            if len <= LONGEST_PIECE {
                self.joined.resize(filled + len, 0);
                load_bytes(&slot[1..], &mut self.joined[filled..]);
            } else {
                write_joined(&mut self.joined, end);
            }
            end += len as u64;
        }
        write_joined(&mut self.joined, end);
        result
    }
}

fn slot(slots: &Block, index: usize) -> &[Atomic<u64>] {
    &slots.words()[index * WORDS_PER_SLOT..]
}
