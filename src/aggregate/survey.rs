//! The first round of a collective transfer under views, in which rank 0 chooses its [`Way`].
//!
//! Most calls of real programs are tiny. Their bytes ride on this round, and rank 0 moves them while it
//! decides. Such a call takes one round and as a rule one system call, and still fails on all ranks or on
//! none. Of other calls only a [`Survey`] of a fixed size travels, however many ranks there are.
//!
//! | Way | When, by default | Rounds |
//! |---|---|--:|
//! | Rank 0 moves all bytes | Each rank has up to 16 KiB and all up to 128 KiB, in eight runs at most | 1 |
//! | The exchange | Spans overlap, and some blocks are under 256 KiB or `aggregators` is set; or a write has holes to fill | 3 or more |
//! | Each rank does its own I/O | Otherwise, and in atomic mode where ranks overlap and views stay with them | 2 |
//!
//! The first way leaves a rank's bytes in rank 0's cache. So a rank with unpublished writes of its own declines
//! it, since those could land later, and so does one that has just had to ask rank 0 to publish.

use std::ops::{ControlFlow, Range};

use bytemuck::cast_slice;

use super::summary::{MOST_RUNS, Survey, join, merge};
use super::tuning::Tuning;
use crate::context::server::LeasedTag;
use crate::context::{Call, Contribution, Team};
use crate::layout::{Run, View};
use crate::protocol::words::{WORD, push_bytes};
use crate::store::Store;
use crate::tunables::{LONG_BLOCK, SMALL_CALL, SMALL_PIECE};
use crate::{Error, Result, wire};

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
    TwoPhase(Box<Survey>),
}

/// Each an offset, a length and bytes.
pub struct Stretches(Vec<u64>);

/// A rank's bytes. They travel after its rank, their count of blocks, and their length.
struct Part<'m> {
    rank: u64,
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
        let tunables = team.tunables();
        let room =
            (SMALL_CALL.of(tunables) as u64).min(self.room) * u64::from(store.plain().is_some());
        let (longest, long_block) =
            ((SMALL_PIECE.of(tunables) as u64).min(room), LONG_BLOCK.of(tunables));
        // All that is read goes to every rank, so a node's leader sends it many times.
        let most_read = room / team.topology().most_ranks_on_a_node().clamp(2, 16) as u64;
        let ready = entry.as_ref().map(|_| Contribution::default()).map_err(Error::clone);
        let pack =
            |words: &mut _| entry.iter().for_each(|it| it.pack(words, rank, tag, [longest, room]));
        let (outcome, words) = team.round_with_data(call, ready, (pack, merge), |_, words| {
            let (survey, parts) = Survey::split(words);
            let carried = match survey.may_carry != 0 {
                true if writes => write(store, &unpack(parts)?).map_err(|it| it.leaving_only(0..0)),
                true => read(store, &survey, most_read),
                false => Ok(None),
            };
            let way;
            (way, *words) = match carried.map_err(|error| error.on_rank(0))? {
                Some(found) => (CARRIED, found),
                None if self.needs_exchange(&survey, (writes, long_block as u64), store) => {
                    (TWO_PHASE, cast_slice(&[survey]).into())
                }
                None => (DIRECT, Vec::new()),
            };
            Ok(way | (HAS_CHANGES * survey.has_changed))
        })?;
        let way = match outcome.value & !HAS_CHANGES {
            CARRIED => Way::Carried(Stretches(words)),
            DIRECT => Way::Direct,
            _ => Way::TwoPhase(Survey::split(&words).0.into()),
        };
        Ok((way, outcome.value & HAS_CHANGES != 0))
    }

    fn needs_exchange(
        &self,
        survey: &Survey,
        (writes, long_block): (bool, u64),
        store: &Store,
    ) -> bool {
        let is_fine = self.tuning.aggregators.is_some() || survey.grain < long_block;
        // Only a domain's owner knows that no other rank writes into its holes.
        let may_fill =
            writes && self.tuning.fills_holes != Some(false) && survey.blocks >= FEWEST_FILLED;
        survey.interleaves != 0 && is_fine
            || may_fill && survey.has_holes() && survey.grain < store.widest_hole()
    }
}

impl Entry<'_> {
    /// It may carry `longest` bytes, and all ranks together `room`.
    fn pack(&self, words: &mut Vec<u64>, rank: usize, tag: &LeasedTag, [longest, room]: [u64; 2]) {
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
        let mut survey = Survey::of(span, len, view.grain(), tag.tag());
        (survey.has_changed, survey.may_carry, survey.room) =
            (self.has_changed.into(), may_carry.into(), room);
        words.extend_from_slice(cast_slice(&[survey]));
        if let Some((data, memory)) = self.data.filter(|_| !blocks.is_empty()) {
            words.extend([rank as u64, blocks.len() as u64, len]);
            words.extend(blocks.as_flattened());
            memory.gather_short(0, push_bytes(words, len as usize), data);
        }
    }
}

/// In rank order.
fn unpack(mut words: &[u64]) -> Result<Vec<Part<'_>>> {
    let mut parts = Vec::new();
    while !words.is_empty() {
        let mut take = |count: usize| words.split_off(..count).ok_or_else(wire::garbled);
        let [rank, blocks, len] = cast_slice::<_, [u64; 3]>(take(3)?)[0];
        let blocks = cast_slice(take(2 * blocks as usize)?);
        parts.push(Part { rank, blocks, bytes: cast_slice(take((len as usize).div_ceil(WORD))?) });
    }
    parts.sort_unstable_by_key(|part| part.rank);
    Ok(parts)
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
fn read(store: &Store, survey: &Survey, most: u64) -> Result<Option<Vec<u64>>> {
    let runs = join(survey.spans.into_iter(), 1024);
    if runs.iter().map(|run| run.end - run.start).sum::<u64>() > most {
        return Ok(None);
    }
    let mut words = Vec::new();
    for Range { start, end } in runs {
        words.extend([start, 0]);
        let at = words.len();
        let read = store.read_at(start, push_bytes(&mut words, (end - start) as usize))?;
        words[at - 1] = read as u64;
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
