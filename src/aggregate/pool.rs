//! Lets one rank write the small pieces of an ordered call for the ranks after it on its node.
//! Writers of one file queue on its inode, so this also spares them that.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use sharedfp_rma::Atomic;
use sharedfp_rma::sync::Memory;

use crate::Result;
use crate::context::{Block, Call, Team};
use crate::error::add_failure;
use crate::protocol::words::{LINE, WORD, load_bytes, store_bytes};
use crate::tunables::ORDERED_PIECE;

/// Two slots for each rank of the node, for odd and even rounds. One has a length, and the bytes if they fit.
#[derive(Debug)]
pub struct Pool {
    slots: Block,
    /// Longer pieces are written by their own ranks.
    longest: usize,
    own: usize,
    /// That of the last offer.
    parity: usize,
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
        let longest = ORDERED_PIECE.of(team.tunables());
        let slots =
            team.share_memory(call, team.topology().neighbours().len() * 2 * slot_words(longest))?;
        let (ranks, rank) = (team.topology().neighbours(), team.rank());
        let own = ranks.partition_point(|&other| other < rank);
        // Within a run, a rank and its slot are a fixed distance apart.
        let run_start = |slot: usize| ranks[slot] - slot >= rank - own;
        let past_run = |slot: usize| ranks[slot] - slot > rank - own;
        let first = |test: &dyn Fn(usize) -> bool| {
            (0..ranks.len()).find(|&it| test(it)).unwrap_or(ranks.len())
        };
        let run = first(&run_start)..first(&past_run);
        let joined = Vec::with_capacity(if own == run.start { run.len() * longest } else { 0 });
        Ok((run.len() > 1).then_some(Self { slots, longest, own, parity: 0, run, joined }))
    }

    /// Offers `piece`, before the round that gives it its offset.
    pub fn offer(&mut self, team: &Team, piece: &[u8]) {
        self.parity = (team.completed_rounds() % 2) as usize;
        let slot = slot(&self.slots, self.longest, 2 * self.own + self.parity);
        slot[0].store(piece.len() as u64, Relaxed);
        if piece.len() <= self.longest {
            store_bytes(&slot[1..], piece);
        }
    }

    /// Does this rank's share of the writing, once its own `piece` has `offset`. With no `pool`, it writes the piece.
    pub fn write(
        pool: Option<&mut Self>,
        offset: u64,
        piece: &[u8],
        write: impl Fn(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let Some(Self { slots, longest, own, parity, run, joined }) = pool else {
            return write(offset, piece);
        };
        let longest = *longest;
        let mut result = if piece.len() <= longest { Ok(()) } else { write(offset, piece) };
        if *own != run.start {
            return result;
        }
        let mut write_joined = |joined: &mut Vec<u8>, end: u64| {
            add_failure(&mut result, write(end - joined.len() as u64, joined));
            joined.clear();
        };
        let mut end = offset;
        for slot in run.clone().map(|index| slot(slots, longest, 2 * index + *parity)) {
            let (len, filled) = (slot[0].load(Relaxed) as usize, joined.len());
            if len <= longest {
                joined.resize(filled + len, 0);
                load_bytes(&slot[1..], &mut joined[filled..]);
            } else {
                write_joined(joined, end);
            }
            end += len as u64;
        }
        write_joined(joined, end);
        result
    }
}

fn slot(slots: &Block, longest: usize, index: usize) -> &[Atomic<u64>] {
    &slots.words()[index * slot_words(longest)..]
}

fn slot_words(longest: usize) -> usize {
    (1 + longest.div_ceil(WORD)).next_multiple_of(LINE)
}
