//! The write-behind ring writes each appended byte once and no other, and a flush misses nothing.

use std::rc::Rc;

use sharedfp::Result;
use sharedfp::internals::{Blocked, Cursor, Geometry, Ring};
use sharedfp_loom_tests::{Completions, LoomFile, LoomMemory, Node, Schedule};

use self::Call::{Append, Flush};

/// A page then holds one record, of up to 4 bytes.
const TINY: usize = 16;
/// A page holds two short records.
const SMALL: usize = 128;

#[derive(Debug, Clone, Copy)]
enum Call {
    /// From one offset to another.
    Append(u64, u64),
    Flush,
}

type Script = &'static [&'static [Call]];

/// Every byte differs from its neighbours and from a hole.
fn record(start: u64, end: u64) -> Vec<u8> {
    (start..end).map(|offset| offset as u8 + 1).collect()
}

fn rings(
    node: Node,
    schedule: &Rc<Schedule>,
    [ranks, chunk]: [usize; 2],
) -> impl Fn(usize) -> (Ring<LoomMemory>, Cursor) + use<> {
    let geometry = Geometry { ranks, chunk, pages: ranks + 1, reserved: 0 };
    let memory = LoomMemory::new(node, schedule, geometry.words());
    move |rank| Ring::new(memory.clone(), geometry, rank)
}

struct Log {
    file: LoomFile,
    appended: Completions<(u64, u64)>,
}

impl Log {
    fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        assert_eq!(data, record(offset, offset + data.len() as u64), "wrong bytes at {offset}");
        let replaced = self.file.write_at(offset, data);
        assert!(replaced.iter().all(|&byte| byte == 0), "offset {offset} is written twice");
        Ok(())
    }

    fn flush(&self, ring: &Ring<LoomMemory>, cursor: &mut Cursor) {
        let appended = self.appended.finished();
        ring.flush(cursor, &|offset, data: &[u8]| self.write(offset, data));
        let contents = self.file.contents();
        for (start, end) in appended {
            let found = contents.get(start as usize..end as usize);
            assert_eq!(found, Some(&*record(start, end)), "a flush missed {start}..{end}");
        }
    }
}

fn play(node: Node, chunk: usize, script: Script) {
    let (schedule, lanes) = (Rc::default(), script.len());
    let ring_of = rings(node, &schedule, [lanes, chunk]);
    let log =
        Rc::new(Log { file: LoomFile::new(&schedule), appended: Completions::new(&schedule) });
    let inputs = (0..lanes).map(|rank| (ring_of(rank), script[rank], Rc::clone(&log))).collect();
    schedule.run(inputs, |((ring, mut cursor), calls, log)| {
        for &call in calls {
            match call {
                Append(start, end) => {
                    let sink = |offset, data: &[u8]| log.write(offset, data);
                    ring.append(&mut cursor, start, &record(start, end), &sink);
                    log.appended.add((start, end));
                }
                Flush => log.flush(&ring, &mut cursor),
            }
        }
    });

    let (ring, mut cursor) = ring_of(0);
    log.flush(&ring, &mut cursor);
    let written = log.file.contents().iter().filter(|&&byte| byte != 0).count() as u64;
    let appended: u64 = log.appended.finished().iter().map(|(start, end)| end - start).sum();
    assert_eq!(written, appended, "a gap was written");
    assert_eq!(ring.check(), Ok(()));
}

/// Whichever rank's drain loses a record, its owner learns of that from its own flush.
fn fail_to_drain(lanes: usize) {
    let schedule = Rc::default();
    let ring_of = rings(Node::Sound, &schedule, [lanes, TINY]);
    let inputs = (0..lanes).map(|rank| (ring_of(rank), 2 * rank as u64)).collect();
    let reporters = schedule.run(inputs, |((ring, mut cursor), start)| {
        // Any error will do.
        let sink = |_, _: &[u8]| Err(Blocked(0).into());
        ring.append(&mut cursor, start, &record(start, start + 2), &sink);
        ring.flush(&mut cursor, &sink);
        let error = ring.check().expect_err("the failure was missed");
        let lost = error.unfilled().unwrap();
        assert!(lost.start <= start && start + 2 <= lost.end, "{lost:?} leaves out {start}");
        error.rank().unwrap()
    });
    assert!(reporters.iter().all(|&rank| rank == reporters[0]), "the ranks blame {reporters:?}");
    assert_eq!(ring_of(0).0.check().unwrap_err().unfilled(), Some(0..2 * lanes as u64));
}

/// Both ranks append as a step. The one that flushes must find the other's record as well.
fn flush_after_steps(steps: u64) {
    let schedule = Rc::default();
    let ring_of = rings(Node::Sound, &schedule, [2, SMALL]);
    let log =
        Rc::new(Log { file: LoomFile::new(&schedule), appended: Completions::new(&schedule) });
    let inputs = (0..2).map(|rank| (ring_of(rank), rank as u64, Rc::clone(&log))).collect();
    schedule.run(inputs, move |((ring, mut cursor), rank, log)| {
        let sink = |offset, data: &[u8]| log.write(offset, data);
        for start in (0..steps).map(|step| 2 * step + rank) {
            ring.append(&mut cursor, start, &record(start, start + 1), &sink);
            ring.finish_step(&mut cursor);
        }
        if rank == 0 {
            ring.flush(&mut cursor, &sink);
            assert_eq!(log.file.contents(), record(0, 2 * steps), "a flush missed a step");
        }
    });
}

const APPEND_AND_FLUSH: Script = &[&[Append(1, 4)], &[Flush]];
const RIVAL_FLUSH: Script = &[&[Append(1, 4), Flush], &[Flush]];
const BOTH_FLUSH: Script = &[&[Append(0, 3), Flush], &[Append(3, 6), Flush]];
const FULL_POOL: Script = &[&[Append(0, 3), Append(3, 6), Append(6, 7)], &[Flush]];
const TWO_A_PAGE: Script =
    &[&[Append(0, 3), Append(5, 8), Append(8, 15), Append(126, 131)], &[Flush]];
const RIVAL_LEASES: Script = &[&[Append(0, 3), Append(15, 17)], &[Append(3, 5)]];
const GAPS: Script = &[&[Append(1, 3), Append(38, 42)], &[Append(5, 7)]];
const THREE: Script = &[&[Append(0, 3)], &[Append(22, 26)], &[Flush]];

models! {
    an_append_races_with_a_flush: Exhaustive, play(Node::Sound, TINY, APPEND_AND_FLUSH);
    two_ranks_append_and_flush_bounded: Preemptions(2), play(Node::Sound, TINY, BOTH_FLUSH);
    a_flush_waits_for_a_rival_drain_bounded: Preemptions(3), play(Node::Sound, TINY, RIVAL_FLUSH);
    a_full_pool_is_drained_bounded: Preemptions(3), play(Node::Sound, TINY, FULL_POOL);
    a_page_is_appended_to_while_it_drains_bounded: Preemptions(2), play(Node::Sound, SMALL, TWO_A_PAGE);
    pages_pass_from_rank_to_rank_bounded: Preemptions(1), play(Node::Sound, TINY, RIVAL_LEASES);
    gaps_are_left_alone_bounded: Preemptions(1), play(Node::Sound, TINY, GAPS);
    three_ranks_append_and_flush_bounded: Preemptions(1), play(Node::Sound, TINY, THREE);

    a_flush_waits_for_the_steps_of_others_bounded: Preemptions(2), flush_after_steps(2);
    two_ranks_see_a_failed_drain_bounded: Preemptions(2), fail_to_drain(2);

    #[should_panic(expected = "a flush missed")]
    a_head_that_does_not_release_is_found: Exhaustive, play(Node::RelaxedStores, TINY, APPEND_AND_FLUSH);
    #[should_panic(expected = "a flush missed")]
    a_gather_that_does_not_acquire_is_found: Exhaustive, play(Node::RelaxedLoads, TINY, APPEND_AND_FLUSH);
}
