use std::cell::Cell;
use std::thread;

use proptest::prelude::*;
use sharedfp_testkit::seeded;

use super::*;
use crate::protocol::fabric::local::{self, LocalFabric};

fn connect(ranks: usize, limits: Limits) -> Vec<(Sequence, LocalFabric)> {
    let sequence = || Sequence::after(Layout { words: 0, bytes: 3 }, ranks, limits);
    let fabric = local::connect(sequence().layout(), ranks);
    (0..ranks).map(|rank| (sequence(), fabric(rank))).collect()
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn results_are_end_to_end_in_any_order_with_any_table_and_failed_reservations(
        results in prop::collection::vec((0..3usize, 0..9u64, any::<u16>(), any::<bool>()), 0..60),
        slots in 3..40usize,
    ) {
        let ranks = connect(3, Limits { slots, ..Limits::for_ranks(3) });
        let (pointer, fails) = (Cell::new(100), Cell::new(false));
        let reserve = |len| match fails.get() {
            true => Err(Error::invalid("no")),
            false => Ok(pointer.replace(pointer.get() + len)),
        };
        for _sequence in 0..2 {
            let mut end = pointer.get();
            let mut order: Vec<_> = (0..).zip(&results).collect();
            order.sort_by_key(|(_, result)| result.2);
            for (index, &(rank, len, _, is_failing)) in order {
                fails.set(is_failing);
                let advanced = ranks[rank].0.submit(&ranks[rank].1, [index, len], reserve)?;
                prop_assert!(advanced.is_ok() || is_failing);
            }
            fails.set(false);
            for _ in 0..=results.len() {
                ranks.iter().try_for_each(|(sequence, fabric)| sequence.advance(fabric, reserve))?;
            }
            let mut placed: Vec<_> = ranks.iter().map(|it| it.0.take_placed()).collect();
            for (index, &(rank, len, ..)) in (0..).zip(&results) {
                prop_assert_eq!(placed[rank].remove(&index), Some(end));
                end += len;
            }
            prop_assert_eq!(end, pointer.get());
            prop_assert_eq!(ranks.iter().map(|it| it.0.next()).max(), Some(results.len() as u64));
            for (sequence, _) in &ranks {
                sequence.check()?;
                sequence.restart(results.len() as u64);
            }
        }
    }
}

#[test]
fn a_rank_that_is_too_far_ahead_waits_for_as_long_as_it_takes() {
    let limits = Limits { slots: 4, held_back: 2, tell_after: Duration::from_millis(1) };
    let ranks = connect(2, limits);
    let submit =
        |rank: usize, index| ranks[rank].0.submit(&ranks[rank].1, [index, 0], |_| Ok(0))?;
    thread::scope(|scope| {
        let ahead = scope.spawn(|| (1..8).try_for_each(|index| submit(1, index)));
        thread::sleep(200 * limits.tell_after);
        assert!(!ahead.is_finished());
        submit(0, 0).unwrap();
        ahead.join().unwrap().unwrap();
    });
    assert!(ranks[1].0.take_placed().into_keys().eq(1..8));
}

#[test]
fn the_result_that_all_others_wait_for_needs_no_room() {
    let ranks = connect(1, Limits { slots: 2, held_back: 2, ..Limits::for_ranks(1) });
    let submit = |index| ranks[0].0.submit(&ranks[0].1, [index, 0], |_| Ok(0))?;
    [1, 2, 3, 0, 4].into_iter().try_for_each(submit).unwrap();
    assert!(ranks[0].0.take_placed().into_keys().eq(0..5));
}
