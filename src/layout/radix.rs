//! A radix sort of ids that leaves them where they are, and takes 8 bytes for each.
//!
//! One counting pass does it all unless the keys are sparse. Then its buckets hold several keys
//! each, and are sorted further by comparing.

use std::io::ErrorKind;

use bytemuck::{Pod, Zeroable};

use crate::{Error, Result};

/// There is a bucket for every eight ids, between these two counts.
const FEWEST_BUCKETS: usize = 256;
const MOST_BUCKETS: usize = 1 << 16;

/// Stands for one of the ids.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    index: u32,
    /// The id's low half, since looking it up would miss the cache.
    low: u32,
}

impl Entry {
    #[inline]
    pub fn index(self) -> usize {
        self.index as usize
    }

    /// Its id, if that is among the 2³² from `least` on.
    #[inline]
    pub fn id_from(self, least: u64) -> u64 {
        least + u64::from(self.low.wrapping_sub(least as u32))
    }
}

/// The least and the greatest of `ids`.
pub fn bounds(mut ids: impl Iterator<Item = u64>) -> Option<[u64; 2]> {
    let first = ids.next()?;
    Some(ids.fold([first; 2], |[least, greatest], id| [least.min(id), greatest.max(id)]))
}

/// An entry for each of `ids`, by ascending `key`, which never falls as ids grow. Their count fits
/// a `u32`.
pub fn sort(ids: &[u64], bounds: [u64; 2], key: impl Fn(u64) -> u64) -> Result<Vec<Entry>> {
    let mut entries: Vec<Entry> = bytemuck::try_zeroed_vec(ids.len()).map_err(|()| {
        Error::new(ErrorKind::OutOfMemory, format!("there is no room to sort {} ids", ids.len()))
    })?;
    let digit = Digit::new(bounds.map(&key), (ids.len() / 8).clamp(FEWEST_BUCKETS, MOST_BUCKETS));
    let mut next = digit.starts(ids.iter().map(|&id| key(id)));
    for (index, &id) in ids.iter().enumerate() {
        let next = &mut next[digit.of(key(id))];
        entries[*next as usize] = Entry { index: index as u32, low: id as u32 };
        *next += 1;
    }
    let mut start = 0;
    for &end in next.iter().filter(|_| digit.shift > 0) {
        entries[start..end as usize].sort_unstable_by_key(|entry| ids[entry.index()]);
        start = end as usize;
    }
    Ok(entries)
}

/// The leading bits in which some keys differ.
#[derive(Clone, Copy)]
struct Digit {
    least: u64,
    shift: u32,
    buckets: usize,
}

impl Digit {
    fn new([least, greatest]: [u64; 2], most_buckets: usize) -> Self {
        let bits = u64::BITS - (greatest - least).leading_zeros();
        let shift = bits.saturating_sub(most_buckets.ilog2());
        Self { least, shift, buckets: ((greatest - least) >> shift) as usize + 1 }
    }

    #[inline]
    fn of(self, key: u64) -> usize {
        ((key - self.least) >> self.shift) as usize
    }

    /// Where each bucket starts.
    fn starts(self, keys: impl Iterator<Item = u64>) -> Vec<u32> {
        let (mut counts, mut end) = (vec![0; self.buckets], 0);
        keys.for_each(|key| counts[self.of(key)] += 1);
        for count in &mut counts {
            (*count, end) = (end, end + *count);
        }
        counts
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sharedfp_testkit::seeded;

    use super::*;

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn every_id_comes_once_and_in_the_order_of_its_key(
            clusters in prop::collection::vec((any::<u64>(), 0..64u32, 1..400usize), 1..4),
            divisor in prop_oneof![Just(1), 1..5000u64],
            seed: u64,
        ) {
            let (mut random, mut ids) = (fastrand::Rng::with_seed(seed), Vec::new());
            for (start, bits, count) in clusters {
                ids.extend((0..count).map(|_| start.wrapping_add(random.u64(..1 << bits))));
            }
            let entries = sort(&ids, bounds(ids.iter().copied()).unwrap(), |id| id / divisor)?;
            prop_assert!(entries.is_sorted_by_key(|entry| ids[entry.index()] / divisor));
            for entry in &entries {
                let id = ids[entry.index()];
                prop_assert_eq!(entry.id_from(id.saturating_sub(random.u32(..).into())), id);
            }
            let mut indices: Vec<_> = entries.iter().map(|entry| entry.index()).collect();
            indices.sort_unstable();
            prop_assert!(indices.into_iter().eq(0..ids.len()));
        }
    }
}
