//! Who writes which steps of a write-out.

use std::ops::Range;

use crate::tunables::{LONG_RECORD, SHORTEST_RUN, Tunables};

/// The most that an aggregator receives at a time, with the records' lengths.
const LONGEST_RUN: u64 = 4 << 20;
/// How a record's length travels. It holds that of any record in a run.
pub type Len = u32;

/// Every step that has any bytes is in one of the two lists, which are in ascending order.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// Consecutive steps, which one aggregator joins into one write.
    pub runs: Vec<Range<usize>>,
    /// Steps in which each rank writes its own record.
    pub direct: Vec<usize>,
}

impl Plan {
    /// `totals` has each step's bytes, of all ranks together.
    pub fn new(totals: &[u64], ranks: usize, aggregators: usize, tunables: &Tunables) -> Self {
        let [long_record, shortest_run] =
            [LONG_RECORD, SHORTEST_RUN].map(|it| it.of(tunables) as u64);
        let weight = |total: u64| total.saturating_add((ranks * size_of::<Len>()) as u64);
        let is_direct =
            |total: u64| weight(total) > LONGEST_RUN || total >= long_record * ranks as u64;
        let joined: u64 = totals.iter().filter(|&&it| !is_direct(it)).map(|&it| weight(it)).sum();
        let share = joined.div_ceil(aggregators as u64).max(shortest_run);

        let (mut plan, mut filled) = (Self::default(), 0);
        for (step, &total) in totals.iter().enumerate() {
            if is_direct(total) {
                plan.direct.push(step);
                continue;
            }
            let fits = filled < share && filled + weight(total) <= LONGEST_RUN;
            match plan.runs.last_mut() {
                Some(run) if run.end == step && fits => {
                    (run.end, filled) = (step + 1, filled + weight(total));
                }
                _ if total == 0 => {}
                _ => {
                    plan.runs.push(step..step + 1);
                    filled = weight(total);
                }
            }
        }
        plan
    }
}

/// Cuts the steps into ranges that have at most `most` bytes, or only one step.
pub fn loads(totals: &[u64], most: u64) -> Vec<Range<usize>> {
    let (mut loads, mut filled) = (Vec::<Range<usize>>::new(), 0u64);
    for (step, &total) in totals.iter().enumerate() {
        filled = filled.saturating_add(total);
        match loads.last_mut() {
            Some(load) if filled <= most => load.end = step + 1,
            _ => {
                loads.push(step..step + 1);
                filled = total;
            }
        }
    }
    loads
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sharedfp_testkit::seeded;

    use super::*;

    #[test]
    fn even_steps_are_shared_evenly_unless_they_are_few() {
        assert_eq!(Plan::new(&[128; 8192], 2, 2, &Tunables::DEFAULT).runs, [0..4096, 4096..8192]);
        assert_eq!(Plan::new(&[128; 64], 2, 2, &Tunables::DEFAULT).runs.len(), 1);
        assert_eq!(Plan::new(&[0; 64], 2, 2, &Tunables::DEFAULT), Plan::default());
    }

    #[test]
    fn a_load_passes_its_bound_only_with_a_single_step() {
        assert_eq!(loads(&[4, 6, 1, 11, 0, 10], 10), [0..2, 2..3, 3..4, 4..6]);
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn each_step_is_written_once_and_no_run_outgrows_its_bound(
            totals in prop::collection::vec(
                prop_oneof![Just(0), 0..1000u64, 0..6_000_000u64, Just(u64::MAX)], 0..200),
            ranks in prop_oneof![1..5usize, 1..2_000_000usize],
            aggregators in 1..9usize,
        ) {
            let Plan { runs, direct } = Plan::new(&totals, ranks, aggregators, &Tunables::DEFAULT);
            prop_assert!(runs.iter().flat_map(|run| [run.start, run.end]).is_sorted());
            for run in &runs {
                let lens = (run.len() * ranks * size_of::<Len>()) as u64;
                prop_assert!(totals[run.clone()].iter().sum::<u64>() + lens <= LONGEST_RUN);
            }
            let mut steps: Vec<_> = runs.into_iter().flatten().chain(direct).collect();
            steps.retain(|&step| totals[step] > 0);
            steps.sort_unstable();
            prop_assert_eq!(steps, Vec::from_iter((0..totals.len()).filter(|&it| totals[it] > 0)));
        }
    }
}
