//! The ring at sizes that are beyond the models, and when it writes.

use std::cell::RefCell;
use std::ops::Range;

use proptest::prelude::*;
use sharedfp_testkit::seeded;

use rustix::io::Errno;

use super::*;
use crate::Error;
use crate::protocol::fabric::local::LocalMemory;

fn ranks<const LANES: usize>(chunk: usize) -> [(Ring<LocalMemory>, Cursor); LANES] {
    let geometry = Geometry { ranks: LANES, chunk, pages: LANES + 16, reserved: 0 };
    let memory = LocalMemory::new(geometry.words());
    std::array::from_fn(|rank| Ring::new(memory.clone(), geometry, rank))
}

fn record(range: Range<u64>) -> Vec<u8> {
    range.map(|offset| (offset % 251) as u8 + 1).collect()
}

/// Checks the bytes of each write, and notes where it went.
fn sink(writes: &RefCell<Vec<Range<u64>>>) -> impl Sink {
    |offset, data: &[u8]| {
        let range = offset..offset + data.len() as u64;
        assert_eq!(data, record(range.clone()), "wrong bytes at {range:?}");
        writes.borrow_mut().push(range);
        Ok(())
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn each_appended_byte_is_written_once_and_no_other(
        chunk in prop::sample::select(vec![16, 64, 256, 1024]),
        appends in prop::collection::vec(
            (0..3usize, prop_oneof![4 => Just(0), 1 => 0..300u64], prop_oneof![9 => 0..20u64, 1 => 0..256u64]),
            0..150,
        ),
        is_lazy: bool,
    ) {
        let (mut ranks, writes) = (ranks::<3>(chunk), RefCell::default());
        let (mut end, mut appended) = (0, Vec::new());
        for (rank, gap, len) in appends {
            let (ring, cursor) = &mut ranks[rank];
            let start = end + gap;
            end = start + len.min(chunk as u64 / 4);
            ring.set_lazy(is_lazy);
            ring.append(cursor, start, &record(start..end), &sink(&writes));
            appended.extend(start..end);
        }
        let (ring, cursor) = &mut ranks[0];
        ring.flush(cursor, &sink(&writes));
        let mut writes = writes.take();
        writes.sort_by_key(|range| range.start);
        prop_assert_eq!(writes.into_iter().flatten().collect::<Vec<_>>(), appended);
    }
}

#[test]
fn a_chunk_is_written_whole_when_a_record_reaches_the_middle_of_the_next() {
    const CHUNK: u64 = 1024;
    for len in [32, 50] {
        let (mut ranks, writes) = (ranks::<2>(CHUNK as usize), RefCell::default());
        for (turn, start) in (0..5 * CHUNK).step_by(len as usize).enumerate() {
            let (ring, cursor) = &mut ranks[turn % 2];
            ring.append(cursor, start, &record(start..start + len), &sink(&writes));
            let due = (start + len).saturating_sub(CHUNK / 2) / CHUNK;
            let expected: Vec<_> = (0..due).map(|at| at * CHUNK..(at + 1) * CHUNK).collect();
            assert_eq!(*writes.borrow(), expected, "after {len} bytes at {start}");
        }
    }
}

#[test]
fn one_rank_has_the_whole_pool_of_a_lazy_ring() {
    let (mut ranks, writes) = (ranks::<4>(4096), RefCell::default());
    let (ring, cursor) = &mut ranks[2];
    ring.set_lazy(true);
    let mut append = |start| {
        ring.append(cursor, start, &record(start..start + 1024), &sink(&writes));
        !writes.borrow().is_empty()
    };
    assert_eq!((0..).step_by(1024).position(&mut append), Some(4 + 16 - 1));
    assert_eq!(writes.take(), Vec::from_iter((0..4).map(|it| it * 4096..(it + 1) * 4096)));
}

#[test]
fn one_ranks_timer_is_enough() {
    let ([(first, mut cursor), (second, _)], writes) = (ranks::<2>(64), RefCell::default());
    assert!(!first.is_neglected());
    first.append(&mut cursor, 0, &record(0..4), &sink(&writes));
    assert!(first.is_neglected() && second.is_neglected());
    first.flush(&mut cursor, &sink(&writes));
    first.append(&mut cursor, 4, &record(4..8), &sink(&writes));
    assert!(first.is_neglected() && !second.is_neglected());
    assert!(second.is_neglected(), "it stands in for one that has stopped");
}

#[test]
fn a_failure_names_the_first_error_and_spans_all_that_was_lost() {
    let mut ranks = ranks::<2>(64);
    let failures = [(1, 30, Errno::NOSPC), (0, 50, Errno::IO), (0, 10, Errno::IO)];
    for (rank, offset, errno) in failures {
        let (ring, cursor) = &mut ranks[rank];
        let sink = |_, _: &[u8]| Err(Error::os(errno));
        ring.append(cursor, offset, &[1; 5], &sink);
        ring.flush(cursor, &sink);
    }
    let error = ranks[0].0.check().unwrap_err();
    assert_eq!(error.raw_os_error(), Some(Errno::NOSPC.raw_os_error()));
    assert_eq!((error.rank(), error.unfilled()), (Some(1), Some(10..55)));
}
