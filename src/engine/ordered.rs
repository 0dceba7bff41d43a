//! Ordered writes. A round scans the pieces' lengths, and one rank of a node writes its neighbours'
//! short pieces. A second round agrees on the result, unless all pieces went into memory at once.

use super::Engine;
use crate::aggregate::Pool;
use crate::context::{Call, Contribution, Outcome, Team};
use crate::layout::MAX_OFFSET;
use crate::protocol::words::WORD;
use crate::stage::{Buffer, Downstream, Duty, Occasion, Reservation};
use crate::{Result, wire};

const CALL: Call = Call::WriteOrdered;

/// Set in rank 0's decision if no piece is too long to go into memory at once.
const ARE_SHORT: u64 = MAX_OFFSET + 1;

impl Engine {
    /// Writes this rank's `piece` unless some rank is not `ready`, and gives its offset. Collective.
    #[inline]
    pub fn write_ordered(
        &self,
        (team, pool): (&mut Team, Option<&mut Pool>),
        ready: Result<()>,
        piece: &[u8],
    ) -> Result<u64> {
        let Some(buffer) = self.buffer().filter(|it| it.writes_behind()) else {
            pool.iter().for_each(|pool| pool.offer(piece));
            let reserved = self.reserve_together(team, CALL, ready.map(|()| piece.len() as u64))?;
            let offset = reserved.value + reserved.before;
            let write =
                |offset, bytes: &[u8]| self.write_reserved(Reservation::Ordered, offset, bytes);
            team.agree(CALL, Pool::write(pool, offset, piece, write))?;
            self.note_direct_write();
            return Ok(offset);
        };
        let pool = pool.filter(|_| team.nodes() > 1);
        pool.iter().for_each(|pool| pool.offer(piece));
        let Outcome { value, before, total } =
            self.stages.results.ahead_of((self, CALL), team, |team, is_next| {
                self.reserve_step(team, is_next.and(ready.clone()), buffer, piece)
            })?;
        let (offset, are_short) = ((value & MAX_OFFSET) + before, value >= ARE_SHORT);
        if team.nodes() > 1 {
            // Another thread may have drained since the first call, and so forgotten this piece.
            let prepared = buffer.prepare(self.viewed());
            self.acquire(Occasion::Access);
            return match are_short {
                true => prepared,
                false => {
                    self.forward_step((team, pool), (buffer, prepared), (offset, piece), total)
                }
            }
            .map(|()| offset);
        }
        let written = self.write_reserved(Reservation::Ordered, offset, piece);
        // Copies into the ring cannot fail, so there is nothing to agree on.
        if are_short {
            buffer.finish_step();
        } else {
            team.agree(CALL, written)?;
        }
        Ok(offset)
    }

    /// Across nodes, short pieces ride on this round, and rank 0 buffers them as one record. Collective.
    #[inline]
    fn reserve_step(
        &self,
        team: &mut Team,
        ready: Result<()>,
        buffer: &Buffer,
        piece: &[u8],
    ) -> Result<Outcome> {
        let Some(longest) = buffer.longest_piece() else {
            let own = ready.map(|()| Contribution::amount(piece.len() as u64));
            let flag = |words: &mut Vec<u64>| {
                words.extend((!buffer.absorbs(piece.len() as u64)).then_some(0))
            };
            let reserve = |total, long: &mut Vec<u64>| {
                Ok(self.pointer.reserve_alone(total)?
                    | (ARE_SHORT * u64::from(long.drain(..).len() == 0)))
            };
            return Ok(team.round_with_data(CALL, own, (flag, Vec::extend_from_slice), reserve)?.0);
        };
        let ready = ready.and_then(|()| buffer.prepare(self.viewed()));
        let own = ready.map(|()| Contribution::amount(piece.len() as u64));
        let pack = |words: &mut Vec<u64>| {
            if (1..=longest).contains(&piece.len()) {
                pack(words, self.rank, piece);
            }
        };
        let reserve = |total, words: &mut Vec<u64>| {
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
            Ok(offset | ARE_SHORT)
        };
        Ok(team.round_with_data(CALL, own, (pack, Vec::extend_from_slice), reserve)?.0)
    }

    /// Gives each node's pieces to the holder, or if they are long to the file. Collective.
    fn forward_step(
        &self,
        (team, pool): (&mut Team, Option<&mut Pool>),
        (buffer, prepared): (&Buffer, Result<()>),
        (offset, piece): (u64, &[u8]),
        total: u64,
    ) -> Result<()> {
        let longest = buffer.longest_of_step(total);
        let write = |offset, bytes: &[u8]| match bytes.len() {
            len if (1..=longest).contains(&len) => buffer.forward(self.viewed(), offset, bytes),
            _ => self.write_reserved(Reservation::Ordered, offset, bytes),
        };
        let mut written = prepared.and(Pool::write(pool, offset, piece, write));
        let is_buffered = (1..=(longest * team.nodes()) as u64).contains(&total);
        let is_leader = team.topology().neighbours()[0] == self.rank;
        let duty = is_buffered.then(|| buffer.count_step(total)).flatten().filter(|_| is_leader);
        if duty == Some(Duty::Borrow(team.topology().own_node())) {
            written = written.and(buffer.take_turn(self.viewed()));
        }
        team.agree(CALL, written)?;
        if duty == Some(Duty::Write) {
            buffer.write_out(self.viewed());
        }
        Ok(())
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
