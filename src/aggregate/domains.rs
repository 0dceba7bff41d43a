//! Cutting the owners' stripes into file domains.
//!
//! A domain is a whole stripe, or a part of one that is too long for the buffer. A *row* has one
//! domain of each lane, so all owners have work in the same rows.
//!
//! A stripe is a whole number of the file system's blocks, so no two hosts write into one block.

use std::ops::Range;

use super::tuning::Tuning;
use crate::layout::{List, MAX_OFFSET, Owners, View};
use crate::store::Stripes;

const PAGE: u64 = 4096;

#[derive(Debug)]
pub(super) struct Domains {
    pub owners: Owners,
    /// The longest domain. A rank has four buffers of at most this, and may use twice
    /// `collective_buffer`, so it is half of that at most.
    pub len: u64,
}

impl Domains {
    /// Deals stripes to the ranks that it has `choose` for a count of up to `most`. They are whole blocks of
    /// the storage, unless the options align them.
    pub fn new(
        tuning: Tuning,
        room: u64,
        Stripes { size, count }: Stripes,
        most: usize,
        choose: impl FnOnce(usize) -> Vec<usize>,
    ) -> Self {
        let targets = count as usize;
        if targets > 0 && tuning.alignment.is_none_or(|it| it as u64 == size) {
            // A target has one aggregator, or each the same number if the program has asked for more.
            let lanes = targets * tuning.aggregators.map_or(1, |_| (most / targets).max(1));
            let ranks = choose(most.min(lanes)).into_iter().cycle().take(lanes);
            return Self::of(Owners::new(ranks.collect(), size), room);
        }
        let unit = match tuning.alignment {
            Some(alignment) => alignment as u64,
            None if room < PAGE => room,
            None => size.max(1),
        };
        Self::of(Owners::new(choose(most), (room / unit).max(1) * unit), room)
    }

    pub fn of(owners: Owners, room: u64) -> Self {
        let stripe = owners.stripe();
        let whole_pages = if room < PAGE { room } else { room - room % PAGE };
        Self { len: if stripe <= room { stripe } else { whole_pages }, owners }
    }

    /// What a rank sends or receives in a round of a list. The spare room is for the list itself, which
    /// would leave a dense domain a second round for a few bytes.
    pub fn capacity(&self) -> u64 {
        self.len + self.len / 64
    }

    pub fn offsets(&self, row: u64, lane: usize) -> Range<u64> {
        let stripe = self.owners.stripe_in(lane, row / self.rows_per_stripe());
        let start = (stripe.start + row % self.rows_per_stripe() * self.len).min(stripe.end);
        start..(start + self.len).min(stripe.end)
    }

    /// A row from `row` on before which `lane` has none of these bytes, or `None` if no row has any.
    /// So empty stretches of the file cost nothing.
    pub fn skip(&self, row: u64, lane: usize, view: &View, positions: &Range<u64>) -> Option<u64> {
        let rest = view.clip(positions, &(self.offsets(row, lane).start..MAX_OFFSET));
        let next = view.offset_of(rest.clone().next()?);
        let turn = self.owners.turn_of(next);
        let stripe = self.owners.stripe_in(lane, turn);
        let within = if next < stripe.end {
            next.saturating_sub(stripe.start) / self.len
        } else {
            self.rows_per_stripe()
        };
        Some(turn * self.rows_per_stripe() + within)
    }

    /// The lane and the offsets of the domain that has `offset`.
    pub fn at(&self, offset: u64) -> (usize, Range<u64>) {
        let lane = self.owners.lane_of(offset);
        let stripe = self.owners.stripe_in(lane, self.owners.turn_of(offset));
        let start = offset - (offset - stripe.start) % self.len;
        (lane, start..(start + self.len).min(stripe.end))
    }

    /// Counts the domains before that of an offset.
    pub fn numbering(&self) -> impl Fn(u64) -> u64 {
        let (stripe, len, rows) = (self.owners.stripe(), self.len, self.rows_per_stripe());
        // This runs four times for each item, and divisions would take most of a sort's time.
        let shift = (len.is_power_of_two() && stripe.is_multiple_of(len)).then(|| len.ilog2());
        move |offset| match shift {
            Some(shift) => offset >> shift,
            None if rows == 1 => offset / len,
            None => offset / stripe * rows + offset % stripe / len,
        }
    }

    /// An offset in the first domain of `lane` that has bytes of `list`, from `edge` on.
    pub fn next_in(&self, lane: usize, mut edge: u64, list: &impl List) -> Option<u64> {
        loop {
            let next = list.next_from(edge)?;
            let is_past = self.owners.lane_of(next) > lane;
            edge =
                self.owners.stripe_in(lane, self.owners.turn_of(next) + u64::from(is_past)).start;
            if edge <= next {
                return Some(next);
            }
        }
    }

    fn rows_per_stripe(&self) -> u64 {
        self.owners.stripe().div_ceil(self.len)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sharedfp_testkit::seeded;

    use super::*;

    #[test]
    fn stripes_are_whole_blocks_and_domains_fit_the_buffer() {
        const HALF: u64 = 512 << 10;
        for (buffer, alignment, block, stripe, len) in [
            (None, None, 4096, HALF, HALF),
            (None, None, 7, HALF - HALF % 7, HALF - HALF % 7),
            (None, None, 4 << 20, 4 << 20, 4 << 20),
            (None, None, 10_000_019, 10_000_019, HALF),
            (Some(100_000), None, 1 << 20, 1 << 20, 49_152),
            (Some(256), None, 4096, 128, 128),
            (None, Some(8 << 20), 4096, 8 << 20, 8 << 20),
            (Some(100), Some(7), 1 << 20, 49, 49),
        ] {
            let tuning = Tuning { buffer, alignment, ..Tuning::default() };
            let domains = Domains::new(
                tuning,
                tuning.room(block, 1 << 20),
                Stripes { size: block, count: 0 },
                1,
                |_| vec![0],
            );
            assert_eq!((domains.owners.stripe(), domains.len), (stripe, len), "{tuning:?} {block}");
        }
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn a_storage_target_has_one_writer_unless_more_are_asked_for(
            (size, count) in (prop::sample::select(vec![64_u64 << 10, 1 << 20, 32 << 20]), 1..40_u64),
            (most, is_asked) in (1..100_usize, any::<bool>()),
        ) {
            let tuning = Tuning { aggregators: is_asked.then_some(most), ..Tuning::default() };
            let room = tuning.room(size, 4 << 20);
            let domains = Domains::new(tuning, room, Stripes { size, count }, most, |it| (0..it).collect());
            let mut writers = vec![std::collections::BTreeSet::new(); count as usize];
            for stripe in 0..200 {
                let (lane, offsets) = domains.at(stripe * size + size - 1);
                prop_assert!(offsets.start >= stripe * size && offsets.end == (stripe + 1) * size);
                writers[(stripe % count) as usize].insert(domains.owners.ranks()[lane]);
            }
            let each = if is_asked { (most / count as usize).max(1) } else { 1 };
            prop_assert!(writers.iter().all(|it| it.len() == each));
            prop_assert_eq!(domains.owners.distinct().len(), most.min(each * count as usize));
        }

        #[test]
        fn skipping_rows_misses_no_byte_and_crosses_gaps_at_once(
            (lanes, stripe, len) in (1..4usize, 1..40u64, 1..40u64),
            start in prop_oneof![0..100u64, Just(MAX_OFFSET - 500)],
            (block, gap) in (1..30u64, prop_oneof![0..50u64, Just(1 << 40)]),
        ) {
            let domains = Domains { owners: Owners::new(vec![0; lanes], stripe), len: len.min(stripe) };
            let view = View::strided(start, block, block + gap).unwrap();
            let (positions, mut seen) = (0..view.limit().min(200), Vec::new());
            for lane in 0..lanes {
                let (mut from, mut visits) = (0, 0);
                while let Some(row) = domains.skip(from, lane, &view, &positions) {
                    for position in view.clip(&positions, &domains.offsets(row, lane)) {
                        prop_assert_eq!((view.offset_of(position) / stripe) as usize % lanes, lane);
                        seen.push(position);
                    }
                    (from, visits) = (row + 1, visits + 1);
                    prop_assert!(visits <= 400);
                }
            }
            seen.sort_unstable();
            prop_assert!(seen.into_iter().eq(positions));
        }
    }
}
