//! Every kind of independent and shared call, under a view.

use std::io::{ErrorKind, Read, Seek, SeekFrom, Write};

use sharedfp::lock::Mode;
use sharedfp::{Order, View};
use sharedfp_testkit::on_ranks;

use crate::support::*;

#[test]
fn the_end_counts_only_what_the_view_shows() {
    on_ranks(&[1, 2], |job| {
        for setup in default_setups(job) {
            let mut file = setup.open(job, &[7; 116]);
            for (view, end) in [
                (View::contiguous(16), 100),
                (View::strided(0, 4, 16), 32),
                (View::strided(2, 4, 16), 30),
                (View::strided(8, 4, 16), 28),
                (View::contiguous(200), 0),
                (Ok(View::empty()), 0),
            ] {
                file.set_view(view.unwrap()).unwrap();
                assert_pointer(job, &file, 0);
                assert_eq!(file.stream_position().unwrap(), 0);
                assert_eq!(file.seek_shared(SeekFrom::End(0)).unwrap(), end);
                assert_eq!(file.read_to_end(&mut Vec::new()).unwrap() as u64, end);
                assert_eq!(file.len().unwrap(), 116);
            }
        }
    });
}

#[test]
fn shared_and_ordered_calls_skip_the_holes() {
    on_ranks(SIZES, |job| {
        for setup in setups(job) {
            let mut file = setup.open(job, &[b'.'; 20_000]);
            file.set_view(View::blocks(3, &[(0, 5), (6, 7)], 16).unwrap()).unwrap();
            for index in 0..40 {
                file.write_shared(&record(job.rank, index)).unwrap();
            }
            let last = file.write_ordered(&record(job.rank, 40)).unwrap();
            let end = file.seek_shared(SeekFrom::Current(0)).unwrap();
            file.seek_shared(SeekFrom::Start(gather(job, last.offset)[0])).unwrap();
            let mut seen = vec![0u8; last.bytes];
            file.read_ordered(&mut seen).unwrap();
            assert_eq!(seen, record(job.rank, 40));

            let is_shown = |at: usize| at >= 3 && matches!((at - 3) % 16, 0..=4 | 6..=12);
            let (shown, holes): (Vec<_>, Vec<_>) =
                setup.finish(file).into_iter().enumerate().partition(|&(at, _)| is_shown(at));
            assert!(holes.iter().all(|&(_, byte)| byte == b'.'));
            let shown: Vec<u8> =
                shown.into_iter().map(|(_, byte)| byte).take(end as usize).collect();
            assert_records(&shown, job.size, 41);
        }
    });
}

#[test]
fn the_shared_pointer_needs_equal_views_and_stops_at_their_limit() {
    on_ranks(&[2], |job| {
        for setup in default_setups(job) {
            let mut file = setup.open(job, b"");
            file.set_view(View::strided(job.rank as u64, 1, 2).unwrap()).unwrap();
            assert_says(&file.write_shared(b"x").unwrap_err(), "different views");
            same_error(job, file.write_ordered(b"x"), ErrorKind::InvalidInput);
            same_error(job, file.seek_shared(SeekFrom::Start(1)), ErrorKind::InvalidInput);
            assert_pointer(job, &file, 0);
            file.write_all([b"ac", b"bd"][job.rank]).unwrap();

            file.set_view(View::strided(0, 1, 1 << 62).unwrap()).unwrap();
            assert_says(&file.write_shared(b"xyz").unwrap_err(), "largest offset");
            assert_says(&file.write_at(2, b"x").unwrap_err(), "largest offset");
            assert_pointer(job, &file, 0);
            file.set_view(View::empty()).unwrap();
            assert_says(&file.write_at(0, b"x").unwrap_err(), "shows nothing");
            assert_eq!(setup.finish(file), b"abcd");
        }
    });
}

#[test]
fn atomic_mode_covers_all_blocks_of_a_call() {
    on_ranks(&[2], |job| {
        let mut setup = default_setups(job).next().unwrap();
        setup.options.atomic(true);
        let mut file = setup.open(job, &[0; 1000]);
        // Rank 1 sees every other one of rank 0's blocks.
        file.set_view(View::strided(0, 2, 4 << job.rank).unwrap()).unwrap();
        let mut seen = [0u8; 100];
        for round in 0..200u8 {
            if job.rank == 0 {
                file.write_at(0, &[round; 200]).unwrap();
            } else {
                file.read_at(0, &mut seen).unwrap();
                assert_eq!(seen, [seen[0]; 100]);
            }
        }
        file.lock_range(.., Mode::Write).unwrap().release().unwrap();
    });
}

#[test]
fn an_arrays_interior_moves_without_its_ghost_cells() {
    on_ranks(&[1], |job| {
        let setup = default_setups(job).next().unwrap();
        let file = setup.open(job, b"");
        let interior =
            View::subarray(0, 4, &[302, 402], &[1..301, 1..401], Order::RowMajor).unwrap();
        let is_inside =
            |cell: &u32| (1..301).contains(&(cell / 402)) && (1..401).contains(&(cell % 402));
        let grid: Vec<u32> = (0..302 * 402).collect();
        assert_eq!(file.write_at_from(0, &grid, &interior).unwrap().bytes, 4 * 300 * 400);
        assert_says(
            &file.write_at_from(0, &grid[..1000], &interior).unwrap_err(),
            "has 4000 bytes",
        );
        assert_eq!(file.write_at_from(0, &grid, &View::empty()).unwrap().bytes, 0);

        let mut back = vec![0; grid.len()];
        assert_eq!(file.read_at_into(0, &mut back, &interior).unwrap().bytes, 4 * 300 * 400);
        assert!(
            grid.iter()
                .zip(back)
                .all(|(cell, read)| read == if is_inside(cell) { *cell } else { 0 })
        );
        assert!(
            setup.finish(file)
                == grid
                    .into_iter()
                    .filter(is_inside)
                    .flat_map(u32::to_ne_bytes)
                    .collect::<Vec<_>>()
        );
    });
}
