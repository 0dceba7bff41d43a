//! The first round of a collective transfer under views, in which rank 0 chooses its [`Way`].
//!
//! Most calls of real programs are tiny. Their bytes ride on this round, and rank 0 moves them while it
//! decides. Such a call takes one round and as a rule one system call, and still fails on all ranks or on
//! none.

use std::ops::{ControlFlow, Range};

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::tuning::Tuning;
use crate::context::server::LeasedTag;
use crate::context::{Call, Contribution, Team};
use crate::layout::{MAX_OFFSET, Run, View};
use crate::protocol::words::WORD;
use crate::store::Store;
use crate::{Error, Result, wire};

/// The most that rides on a round: for one rank, and for all.
const LONGEST_PIECE: u64 = 16 << 10;
const MOST_CARRIED: u64 = 128 << 10;

/// Rank 0 makes no more system calls than this for the others.
const MOST_RUNS: usize = 8;

/// Blocks of this length go to the file faster by themselves than through another rank.
const COARSE: u64 = 256 << 10;

/// With fewer blocks, a call for each is faster than filling their holes.
const FEWEST_FILLED: u64 = 16;

/// What rank 0 has decided, and whether any rank [has changed](Entry::has_changed) the file.
const CARRIED: u64 = 0;
const DIRECT: u64 = 1;
const TWO_PHASE: u64 = 2;
const HAS_CHANGES: u64 = 4;

/// One rank's part in a call.
pub struct Entry<'c> {
    pub view: &'c View,
    pub positions: Range<u64>,
    /// In a write, the bytes that this view of memory shows.
    pub data: Option<(&'c [u8], &'c View)>,
    /// Whether rank 0 may move them.
    pub may_carry: bool,
    /// Whether it has written, or learnt of a write, since the last collective read.
    pub has_changed: bool,
}

/// How the bytes move. It is the same on all ranks.
pub enum Way {
    /// Rank 0 has moved them. After a read, these are the stretches of the file that it found.
    Carried(Stretches),
    /// Each rank moves its own.
    Direct,
    TwoPhase(Survey),
}

/// All ranks' parts, in rank order.
pub struct Survey(pub(super) Vec<Extents>);

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Extents {
    rank: u64,
    pub positions: [u64; 2],
    span: [u64; 2],
    grain: u64,
    pub tag: u64,
    /// The bytes that its view takes in a message.
    pub view_len: u64,
    has_changed: u64,
    may_carry: u64,
    /// How many blocks follow, each a start and an end, and then their bytes.
    blocks: u64,
}

/// Each an offset, a length and bytes.
pub struct Stretches(Vec<u64>);

/// A rank's message.
struct Part<'m> {
    extents: Extents,
    blocks: &'m [[u64; 2]],
    bytes: &'m [u8],
}

/// What decides a call's way.
#[derive(Debug, Clone, Copy)]
pub struct Surveyor {
    pub(super) tuning: Tuning,
    /// The longest domain.
    pub(super) room: u64,
}

impl Surveyor {
    /// Begins a call, unless some rank's `entry` is an error. Also tells whether any rank has changed the
    /// file. Collective.
    pub fn survey(
        &self,
        (team, call): (&mut Team, Call),
        (store, tag): (&Store, &LeasedTag),
        entry: Result<Entry<'_>>,
    ) -> Result<(Way, bool)> {
        let (rank, writes) = (team.rank(), call == Call::WriteAtAll);
        let room = MOST_CARRIED.min(self.room) * u64::from(store.plain().is_some());
        let longest = LONGEST_PIECE.min(room / team.size() as u64);
        // All that is read goes to every rank, so a node's leader sends it many times.
        let most_read = room / team.topology().most_ranks_on_a_node().max(2) as u64;

        let ready = entry.as_ref().map(|_| Contribution::default()).map_err(Error::clone);
        let pack = |words: &mut _| entry.iter().for_each(|it| it.pack(words, rank, tag, longest));
        let (outcome, words) = team.round_with_data(call, ready, pack, |_, words| {
            let parts = unpack(words)?;
            let changes =
                HAS_CHANGES * u64::from(parts.iter().any(|it| it.extents.has_changed != 0));
            let carried = match parts.iter().all(|it| it.extents.may_carry != 0) {
                true if writes => write(store, &parts).map_err(|it| it.leaving_only(0..0)),
                true => read(store, &parts, most_read),
                false => Ok(None),
            };
            let survey = Survey(parts.iter().map(|part| part.extents).collect());
            let way;
            (way, *words) = match carried.map_err(|error| error.on_rank(0))? {
                Some(found) => (CARRIED, found),
                None if self.needs_exchange(&survey, writes, store) => {
                    (TWO_PHASE, cast_slice(&survey.0).into())
                }
                None => (DIRECT, Vec::new()),
            };
            Ok(way | changes)
        })?;
        let way = match outcome.value & !HAS_CHANGES {
            CARRIED => Way::Carried(Stretches(words)),
            DIRECT => Way::Direct,
            _ => Way::TwoPhase(Survey(cast_slice(&words).into())),
        };
        Ok((way, outcome.value & HAS_CHANGES != 0))
    }

    fn needs_exchange(&self, survey: &Survey, writes: bool, store: &Store) -> bool {
        let finest = survey.0.iter().map(|it| it.grain).min().unwrap_or(u64::MAX);
        let spans: u64 =
            survey.0.iter().fold(0, |sum, it| sum.saturating_add(it.span[1] - it.span[0]));
        let interleaves =
            spans > survey.covered() && (self.tuning.aggregators.is_some() || finest < COARSE);
        // Only a domain's owner knows that no other rank writes into its holes.
        let blocks =
            survey.0.iter().fold(0, |sum: u64, it| sum.saturating_add(it.len() / it.grain.max(1)));
        let may_fill = writes && self.tuning.fills_holes != Some(false) && blocks >= FEWEST_FILLED;
        interleaves || may_fill && survey.has_holes() && finest < store.widest_hole()
    }
}

impl Survey {
    /// Whether some byte between a rank's first and its last is no rank's.
    pub(super) fn has_holes(&self) -> bool {
        self.0.iter().fold(0, |sum: u64, it| sum.saturating_add(it.len())) < self.covered()
    }

    /// From the first of all ranks' bytes to the last.
    pub(super) fn span(&self) -> Range<u64> {
        let runs = join(self.0.iter().map(|it| it.span), MAX_OFFSET);
        runs.into_iter().next().unwrap_or_default()
    }

    /// How many bytes lie in some rank's span.
    fn covered(&self) -> u64 {
        join(self.0.iter().map(|it| it.span), 0).iter().map(|run| run.end - run.start).sum()
    }
}

impl Extents {
    fn len(&self) -> u64 {
        self.positions[1] - self.positions[0]
    }
}

impl Entry<'_> {
    fn pack(&self, words: &mut Vec<u64>, rank: usize, tag: &LeasedTag, longest: u64) {
        let Self { view, positions, .. } = self;
        let (span, len) = (view.span(positions), positions.end - positions.start);
        let (mut may_carry, mut blocks) = (self.may_carry && len <= longest, Vec::new());
        if may_carry && self.data.is_some() {
            let most = (longest - len) / size_of::<[u64; 2]>() as u64;
            let listed = view.walk(positions.clone(), |Run { offset, len, stride, count }| {
                if blocks.len() as u64 + count > most {
                    return ControlFlow::Break(());
                }
                blocks.extend(
                    (0..count).map(|index| [0, len].map(|end| offset + index * stride + end)),
                );
                ControlFlow::Continue(())
            });
            may_carry = listed.is_continue();
            blocks.retain(|_| may_carry);
        }
        words.extend_from_slice(cast_slice(&[Extents {
            rank: rank as u64,
            positions: [positions.start, positions.end],
            span: [span.start, span.end],
            grain: if span.end - span.start == len { u64::MAX } else { view.grain() },
            tag: tag.tag().into(),
            view_len: view.encoded_len() as u64,
            has_changed: self.has_changed.into(),
            may_carry: may_carry.into(),
            blocks: blocks.len() as u64,
        }]));
        if let Some((data, memory)) = self.data.filter(|_| !blocks.is_empty()) {
            words.extend(blocks.as_flattened());
            let start = words.len();
            words.resize(start + (len as usize).div_ceil(WORD), 0);
            memory.gather_short(0, &mut cast_slice_mut(&mut words[start..])[..len as usize], data);
        }
    }
}

/// In rank order.
fn unpack(mut words: &[u64]) -> Result<Vec<Part<'_>>> {
    let mut parts = Vec::new();
    while !words.is_empty() {
        let mut take = |count: usize| words.split_off(..count).ok_or_else(wire::garbled);
        let extents: Extents = cast_slice(take(size_of::<Extents>() / WORD)?)[0];
        let blocks = cast_slice(take(2 * extents.blocks as usize)?);
        let len = if blocks.is_empty() { 0 } else { extents.len() as usize };
        parts.push(Part { extents, blocks, bytes: cast_slice(take(len.div_ceil(WORD))?) });
    }
    parts.sort_unstable_by_key(|part| part.extents.rank);
    Ok(parts)
}

/// The ascending runs that cover `blocks`, and the holes of up to `widest` bytes between them.
fn join(blocks: impl Iterator<Item = [u64; 2]>, widest: u64) -> Vec<Range<u64>> {
    let mut runs: Vec<_> =
        blocks.map(|[start, end]| start..end).filter(|it| !it.is_empty()).collect();
    runs.sort_unstable_by_key(|run| run.start);
    runs.dedup_by(|next, run| {
        let joins = next.start <= run.end + widest;
        run.end = if joins { run.end.max(next.end) } else { run.end };
        joins
    });
    runs
}

/// Gives `None` if the ranks had better write for themselves.
fn write(store: &Store, parts: &[Part<'_>]) -> Result<Option<Vec<u64>>> {
    let runs = join(parts.iter().flat_map(|part| part.blocks).copied(), 0);
    if runs.len() > MOST_RUNS {
        return Ok(None);
    }
    let mut images: Vec<_> =
        runs.iter().map(|run| vec![0; (run.end - run.start) as usize]).collect();
    // Where ranks overlap, the highest wins.
    for Part { blocks, bytes, .. } in parts {
        let mut bytes = *bytes;
        for &[start, end] in *blocks {
            let (index, block);
            index = runs.partition_point(|run| run.end <= start);
            (block, bytes) = bytes.split_at((end - start) as usize);
            images[index][(start - runs[index].start) as usize..][..block.len()]
                .copy_from_slice(block);
        }
    }
    runs.iter().zip(images).try_for_each(|(run, image)| store.write_at(run.start, &image))?;
    Ok(Some(Vec::new()))
}

/// Gives the words of the [`Stretches`], or `None` if those would have over `most` bytes.
fn read(store: &Store, parts: &[Part<'_>], most: u64) -> Result<Option<Vec<u64>>> {
    let runs = join(parts.iter().map(|part| part.extents.span), 1024);
    if runs.len() > MOST_RUNS || runs.iter().map(|run| run.end - run.start).sum::<u64>() > most {
        return Ok(None);
    }
    let mut words = Vec::new();
    for Range { start, end } in runs {
        let (at, wanted) = (words.len() + 2, (end - start) as usize);
        words.resize(at + wanted.div_ceil(WORD), 0);
        let read = store.read_at(start, &mut cast_slice_mut(&mut words[at..])[..wanted])?;
        words[at - 2..at].copy_from_slice(&[start, read as u64]);
        words.truncate(at + read.div_ceil(WORD));
    }
    Ok(Some(words))
}

impl Stretches {
    /// Copies a rank's `positions` into the bytes that `memory` shows of `buffer`, as far as the file has
    /// them, and gives that count.
    pub fn deliver(
        &self,
        (view, positions): (&View, Range<u64>),
        buffer: &mut [u8],
        memory: &View,
    ) -> usize {
        let (first, mut rest) = (view.span(&positions).start, &self.0[..]);
        while let Some((&[start, len], words)) = rest.split_first_chunk() {
            let image;
            (image, rest) = words.split_at((len as usize).div_ceil(WORD));
            if !positions.is_empty() && (start..start + len).contains(&first) {
                let found = view.clip(&positions, &(start..start + len));
                let mut packed = vec![0; (found.end - found.start) as usize];
                view.gather(found.start, &mut packed, cast_slice(image), start);
                memory.scatter_short(0, &packed, buffer);
                return packed.len();
            }
        }
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_join_where_they_touch_or_their_hole_is_narrow() {
        let blocks = [[30, 40], [10, 20], [0, 10], [25, 25], [32, 35], [43, 50]];
        assert_eq!(join(blocks.into_iter(), 0), [0..20, 30..40, 43..50]);
        assert_eq!(join(blocks.into_iter(), 3), [0..20, 30..50]);
    }
}
