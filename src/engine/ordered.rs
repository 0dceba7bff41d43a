//! Buffered ordered writes across nodes. Short pieces ride on the round that scans their lengths, and
//! rank 0 buffers them as one record. So a step takes one round, as on one node.

use super::Engine;
use crate::context::{Call, Contribution, Team};
use crate::layout::MAX_OFFSET;
use crate::protocol::words::WORD;
use crate::stage::{Buffer, Downstream, Occasion};
use crate::{Result, wire};

/// Set in rank 0's decision if it has taken all pieces.
const IS_BUFFERED: u64 = MAX_OFFSET + 1;

impl Engine {
    /// Reserves for all ranks' pieces. Gives this rank's offset, and whether its piece is written
    /// already, which is the same on all. `longest` is [`Buffer::longest_piece`]. Collective.
    pub fn carry_ordered(
        &self,
        team: &mut Team,
        (call, ready): (Call, Result<()>),
        (buffer, longest): (&Buffer, usize),
        piece: &[u8],
    ) -> Result<(u64, bool)> {
        let ready = ready.and_then(|()| buffer.prepare(self.viewed()));
        let contribution = ready.map(|()| Contribution::amount(piece.len() as u64));
        let pack = |words: &mut Vec<u64>| {
            if (1..=longest).contains(&piece.len()) {
                pack(words, self.rank, piece);
            }
        };
        let (outcome, _) = team.round_with_data(call, contribution, pack, |total, words| {
            let record = join(words)?;
            words.clear();
            if record.is_empty() || record.len() as u64 != total {
                return self.pointer.reserve_alone(total);
            }
            let offset = match buffer.append(self.viewed(), self.pointer.limit(), &record)? {
                Some(offset) => offset,
                None => {
                    let offset = self.pointer.reserve_alone(total)?;
                    buffer.forward(self.viewed(), offset, &record).map(|()| offset)?
                }
            };
            Ok(offset | IS_BUFFERED)
        })?;
        // Another thread may have drained since the first call, and so forgotten this piece.
        buffer.prepare(self.viewed())?;
        self.acquire(Occasion::Access);
        Ok(((outcome.value & MAX_OFFSET) + outcome.before, outcome.value >= IS_BUFFERED))
    }
}

/// Adds a word with the rank and the length, and then the bytes.
fn pack(words: &mut Vec<u64>, rank: usize, piece: &[u8]) {
    words.push((rank as u64) << 32 | piece.len() as u64);
    let start = words.len();
    words.resize(start + piece.len().div_ceil(WORD), 0);
    bytemuck::cast_slice_mut(&mut words[start..])[..piece.len()].copy_from_slice(piece);
}

/// The packed pieces, in rank order.
fn join(mut words: &[u64]) -> Result<Vec<u8>> {
    let mut pieces = Vec::new();
    while let Some(&header) = words.split_off_first() {
        let len = header as u32 as usize;
        let body = words.split_off(..len.div_ceil(WORD)).ok_or_else(wire::garbled)?;
        pieces.push((header, &bytemuck::cast_slice::<_, u8>(body)[..len]));
    }
    pieces.sort_unstable_by_key(|&(header, _)| header);
    Ok(pieces.into_iter().flat_map(|(_, piece)| piece).copied().collect())
}
