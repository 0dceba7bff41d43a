//! The examples' code, against serial programs.

#[path = "../../../examples/halo.rs"]
#[expect(dead_code, reason = "its `main` starts MPI")]
mod halo;
#[path = "../../../examples/hash_table.rs"]
#[expect(dead_code, reason = "its `main` starts MPI")]
mod hash_table;

use std::num::NonZeroU64;

use halo::{COLUMNS, ROWS};

use super::{assert_refused, job};

#[test]
fn the_halo_exchange_gives_the_serial_result() {
    job(&[1, 3]).run(|job| {
        const STEPS: usize = 30;
        let width = COLUMNS * job.size;
        let mut plate = vec![vec![0.0; width + 2]; ROWS];
        plate[0].fill(100.0);
        for _ in 0..STEPS {
            let old = plate.clone();
            for (y, x) in (1..ROWS - 1).flat_map(|y| (1..=width).map(move |x| (y, x))) {
                plate[y][x] = (old[y - 1][x] + old[y][x - 1] + old[y][x + 1] + old[y + 1][x]) / 4.0;
            }
        }
        let strip = plate.iter().flat_map(|row| &row[1 + COLUMNS * job.rank..][..COLUMNS]);
        assert_eq!(halo::simulate(&job.world, STEPS).unwrap(), Vec::from_iter(strip.copied()));
    });
}

#[test]
fn the_hash_table_counts_every_addition_until_it_is_full() {
    job(&[1, 2]).run(|job| {
        let (slots, size) = (8 * job.size as u64, job.size as u64);
        let key = |number: u64| NonZeroU64::new((number << 40) + 1).unwrap();
        let mut counts = hash_table::Counts::new(&job.world, 8).unwrap();
        assert_eq!(counts.get(key(slots)).unwrap(), 0);
        for number in (0..slots).chain(0..slots) {
            counts.add(key(number), number + job.rank as u64).unwrap();
        }
        job.barrier();
        for number in 0..slots {
            let expected: u64 = (0..size).map(|rank| 2 * (number + rank)).sum();
            assert_eq!(counts.get(key(number)).unwrap(), expected);
        }
        assert_eq!(counts.get(key(slots)).unwrap(), 0);
        assert_refused(counts.add(key(slots), 1), "full");
    });
}
