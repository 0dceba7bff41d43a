//! Ordered writes. A round scans the pieces' lengths, and one rank of a node writes its neighbours'
//! short pieces. A second round agrees on the result, unless all pieces go into memory.

use std::cell::Cell;

use super::Engine;
use crate::aggregate::Pool;
use crate::context::{Call, Contribution, Outcome, Team};
use crate::layout::MAX_OFFSET;
use crate::protocol::words::{WORD, push_bytes};
use crate::stage::{Buffer, Downstream, Duty, Occasion, Reservation, Step};
use crate::{Result, wire};

const CALL: Call = Call::WriteOrdered;

/// Set in rank 0's decision if no piece is too long to go into memory at once.
const ARE_SHORT: u64 = MAX_OFFSET + 1;

impl Engine {
    /// Writes this rank's `piece` unless some rank is not `ready`, and gives its offset. Collective.
    #[inline]
    pub fn write_ordered(
        &self,
        (team, mut pool): (&mut Team, Option<&mut Pool>),
        ready: Result<()>,
        piece: &[u8],
    ) -> Result<u64> {
        let Some(buffer) = self.buffer().filter(|it| it.writes_behind()) else {
            pool.iter_mut().for_each(|pool| pool.offer(team, piece));
            let reserved = self.reserve_together(team, CALL, ready.map(|()| piece.len() as u64))?;
            let offset = reserved.value + reserved.before;
            self.write_pooled((team, pool), offset, piece)?;
            self.note_direct_write();
            return Ok(offset);
        };
        let mut pool = pool.filter(|_| team.nodes() > 1);
        let Outcome { value, before, total } =
            self.stages.results.ahead_of((self, CALL), team, |team, is_next| {
                pool.iter_mut().for_each(|pool| pool.offer(team, piece));
                self.reserve_step(team, is_next.and(ready.clone()), buffer, piece)
            })?;
        let (offset, are_short) = ((value & MAX_OFFSET) + before, value >= ARE_SHORT);
        if team.nodes() > 1 {
            buffer.note_given();
            self.acquire(Occasion::Access);
            if !are_short {
                match buffer.plan_step(total) {
                    Some(step) => {
                        self.collect((team, pool), (buffer, step), (offset, piece), total)?
                    }
                    None => self.write_pooled((team, pool), offset, piece)?,
                }
            }
            return Ok(offset);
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
                pack(words, (self.rank as u64) << 32 | piece.len() as u64, piece);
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

    /// Writes the pieces where they are, the short ones of a node by one of its ranks. Collective.
    fn write_pooled(
        &self,
        (team, pool): (&mut Team, Option<&mut Pool>),
        offset: u64,
        piece: &[u8],
    ) -> Result<()> {
        let is_pooled = pool.is_some();
        let write = |offset, bytes: &[u8]| self.write_reserved(Reservation::Ordered, offset, bytes);
        team.agree(CALL, Pool::write(pool, offset, piece, write))?;
        // That rank's write for this one must pass on with this one's next lock.
        if is_pooled {
            self.store.note_neighbours_write();
        }
        Ok(())
    }

    /// Has one node buffer the others' pieces. Its first rank takes them itself, since it is in the call
    /// anyway, and a server would have to wake. Collective.
    fn collect(
        &self,
        (team, pool): (&mut Team, Option<&mut Pool>),
        (buffer, step): (&Buffer, Step),
        (offset, piece): (u64, &[u8]),
        total: u64,
    ) -> Result<()> {
        let collector = team.topology().nodes()[step.node][0];
        let (is_collector, left) = (self.rank == collector, Cell::new(total));
        if is_collector && step.duty == Some(Duty::Borrow) {
            buffer.take_turn(self.viewed());
        }
        let collect = |offset, bytes: &[u8]| {
            left.set(left.get().saturating_sub(bytes.len() as u64));
            buffer.collect(self.viewed(), offset, bytes);
        };
        let give = |offset, bytes: &[u8]| {
            if is_collector || bytes.is_empty() {
                collect(offset, bytes);
                return Ok(());
            }
            let mut words = vec![offset];
            pack(&mut words, bytes.len() as u64, bytes);
            team.send(collector, &words)
        };
        let mut done = Pool::write(pool, offset, piece, give);
        let mut words = Vec::new();
        while is_collector && left.get() > 0 {
            team.receive(&mut words)?;
            let (&[offset, len], body) = words.split_first_chunk().ok_or_else(wire::garbled)?;
            collect(
                offset,
                bytemuck::cast_slice(body).get(..len as usize).ok_or_else(wire::garbled)?,
            );
        }
        if buffer.needs_round_after(step, team.last_round(), is_collector) {
            done = team.agree(CALL, done);
        }
        if step.duty == Some(Duty::Write) && team.topology().neighbours()[0] == self.rank {
            buffer.write_out(self.viewed());
        }
        done
    }
}

/// Adds a `header`, and then the bytes.
fn pack(words: &mut Vec<u64>, header: u64, piece: &[u8]) {
    words.push(header);
    push_bytes(words, piece.len()).copy_from_slice(piece);
}

/// The packed pieces, in rank order. Each header has a rank and a length.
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
