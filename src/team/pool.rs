//! Lets a group's leader write its members' small, adjacent pieces at once. Writers of one file
//! queue on its inode, so this also spares them that.

use std::sync::atomic::Ordering::Relaxed;

use super::{Team, mailbox};
use crate::Result;
use crate::node::{self, LINE, Memory, WORD, Word};

/// Longer pieces are written by their own ranks.
pub const LONGEST_PIECE: usize = 4096;
/// A slot is a length, and the bytes if they fit.
pub const WORDS_PER_MEMBER: usize = LINE + LONGEST_PIECE / WORD;

impl Team {
    /// Offers `piece` to the group's leader, before the round that gives it its offset.
    pub fn offer(&self, piece: &[u8]) {
        if let Some(slot) = self.slot(self.rank()) {
            slot[0].store(piece.len() as u64, Relaxed);
            if piece.len() <= LONGEST_PIECE {
                node::store_bytes(&slot[1..], piece);
            }
        }
    }

    /// Does this rank's share of writing the group's pieces, once its own `piece` has `offset`.
    /// Another round must follow before the next offer.
    pub fn write_offered(
        &mut self,
        offset: u64,
        piece: &[u8],
        write: impl Fn(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let group = self.links.group.clone();
        let is_pooled = group.len() > 1 && piece.len() <= LONGEST_PIECE;
        let mut result = if is_pooled { Ok(()) } else { write(offset, piece) };
        if self.rank() != group.start {
            return result;
        }
        let mut run = std::mem::take(&mut self.pooled);
        let mut write_run = |run: &mut Vec<u8>, end: u64| {
            if let Err(error) = write(end - run.len() as u64, run) {
                result = Err(result.clone().err().map_or(error.clone(), |first| first.and(&error)));
            }
            run.clear();
        };
        let mut end = offset;
        for slot in group.filter_map(|member| self.slot(member)) {
            let len = slot[0].load(Relaxed) as usize;
            if len <= LONGEST_PIECE {
                let filled = run.len();
                run.resize(filled + len, 0);
                node::load_bytes(&slot[1..], &mut run[filled..]);
            } else {
                write_run(&mut run, end);
            }
            end += len as u64;
        }
        write_run(&mut run, end);
        self.pooled = run;
        result
    }

    /// `None` in a group of one.
    fn slot(&self, member: usize) -> Option<&[impl Word]> {
        let group = &self.links.group;
        let memory = self.links.mailboxes.as_ref().filter(|_| group.len() > 1)?;
        let slots = &memory.words()[group.len() * mailbox::WORDS_PER_MEMBER..];
        Some(&slots[(member - group.start) * WORDS_PER_MEMBER..])
    }
}
