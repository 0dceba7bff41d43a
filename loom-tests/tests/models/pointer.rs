//! Reservations are disjoint and leave no gap, and a held pointer stays put.

use std::ops::Range;

use sharedfp::Strategy::{self, Auto, QueueLock};
use sharedfp::internals::{Fabric, Pointer};
use sharedfp_loom_tests::{Job, Medium, Network, Node};

/// Runs `program` on every rank, with the pointer at `start`. The ranges that the ranks return
/// must tile the file from there to the pointer's last position.
pub fn tile<M: Medium>(
    medium: M,
    strategy: Strategy,
    ranks: usize,
    start: u64,
    program: impl Fn(&Pointer<M::Fabric>) -> Vec<Range<u64>> + 'static,
) -> Vec<Range<u64>> {
    let job = Job::new(medium, Pointer::<M::Fabric>::layout(strategy, ranks), ranks);
    let home = Pointer::new(job.home(), strategy);
    home.set_alone(|_| Ok(start)).unwrap();
    let mut ranges = job.run(move |fabric| program(&Pointer::new(fabric, strategy))).concat();

    ranges.sort_by_key(|range| (range.start, range.end));
    let mut end = start;
    for range in &ranges {
        assert_eq!(range.start, end, "a gap or an overlap in {ranges:?}");
        end = range.end;
    }
    assert_eq!(home.position(), Ok(end), "the pointer is not at the end of {ranges:?}");
    ranges
}

/// Reserves `len` bytes.
pub fn reserve(pointer: &Pointer<impl Fabric>, len: u64) -> sharedfp::Result<Range<u64>> {
    pointer.reserve(len).map(|start| start..start + len)
}

/// The pointer's position as an empty range, which tiles only at the edge of a reservation.
pub fn position(pointer: &Pointer<impl Fabric>) -> Range<u64> {
    let offset = pointer.position().unwrap();
    offset..offset
}

#[derive(Clone, Copy)]
enum Call {
    Reserve(u64),
    Position,
    /// Holds the pointer, moves it by 2 and then by 3, and releases it.
    Hold,
    /// Holds the pointer, moves it by 7, and drops the guard.
    HoldAndDrop,
}
use Call::{Hold, HoldAndDrop, Position, Reserve};

impl Call {
    fn make(self, pointer: &Pointer<impl Fabric>) -> Range<u64> {
        match self {
            Reserve(len) => reserve(pointer, len).unwrap(),
            Position => position(pointer),
            Hold => {
                let mut held = pointer.hold().unwrap();
                let start = held.offset;
                held.offset += 2;
                let refused = pointer.reserve(1).unwrap_err();
                assert_eq!(refused.kind(), std::io::ErrorKind::Deadlock);
                held.offset += 3;
                held.release().unwrap();
                start..start + 5
            }
            HoldAndDrop => {
                let mut held = pointer.hold().unwrap();
                held.offset += 7;
                held.offset - 7..held.offset
            }
        }
    }
}

/// The calls of each rank.
type Script = &'static [&'static [Call]];

fn play(medium: impl Medium, strategy: Strategy, script: Script) {
    tile(medium, strategy, script.len(), 0, move |pointer| {
        let calls = script[pointer.fabric.rank()];
        let ranges: Vec<_> = calls.iter().map(|call| call.make(pointer)).collect();
        assert!(ranges.is_sorted_by(|a, b| a.end <= b.start), "the pointer went back: {ranges:?}");
        ranges
    });
}

const PAIR: Script = &[&[Reserve(1)], &[Reserve(2)]];
const TWO: Script = &[&[Reserve(1), Position, Reserve(4)], &[Reserve(2), Reserve(0), Reserve(8)]];
const THREE: Script = &[&[Reserve(1)], &[Reserve(2), Position], &[Reserve(4)]];
const FOUR: Script = &[&[Reserve(1)], &[Reserve(2)], &[Reserve(4), Position], &[Reserve(8)]];

const TWO_HOLD: Script = &[&[Hold, Reserve(1)], &[Position, HoldAndDrop]];
const THREE_HOLD: Script = &[&[Hold], &[Reserve(1)], &[HoldAndDrop]];
const FOUR_HOLD: Script = &[&[Hold], &[Reserve(1)], &[HoldAndDrop], &[Position]];

models! {
    two_ranks_add: Exhaustive, play(Network::Sound, Auto, TWO);
    three_ranks_add: Exhaustive, play(Network::Sound, Auto, THREE);
    four_ranks_add: Exhaustive, play(Network::Sound, Auto, FOUR);
    two_ranks_add_in_memory: Exhaustive, play(Node::Sound, Auto, TWO);
    three_ranks_add_in_memory: Exhaustive, play(Node::Sound, Auto, THREE);
    four_ranks_add_in_memory: Exhaustive, play(Node::Sound, Auto, FOUR);

    two_ranks_queue: Exhaustive, play(Network::Sound, QueueLock, TWO);
    three_ranks_queue: Exhaustive, play(Network::Sound, QueueLock, THREE);
    four_ranks_queue_bounded: Preemptions(2), play(Network::Sound, QueueLock, FOUR);
    two_ranks_queue_in_memory: Exhaustive, play(Node::Sound, QueueLock, PAIR);

    two_ranks_hold: Exhaustive, play(Network::Sound, QueueLock, TWO_HOLD);
    three_ranks_hold: Exhaustive, play(Network::Sound, QueueLock, THREE_HOLD);
    four_ranks_hold_bounded: Preemptions(2), play(Network::Sound, QueueLock, FOUR_HOLD);
    three_ranks_hold_in_memory_bounded: Preemptions(2), play(Node::Sound, QueueLock, THREE_HOLD);

    #[should_panic(expected = "a gap or an overlap")]
    a_stale_add_is_found: Exhaustive, play(Network::StaleOffset, Auto, PAIR);
    #[should_panic(expected = "a gap or an overlap")]
    a_stale_hand_over_is_found: Exhaustive, play(Network::StaleOffset, QueueLock, PAIR);
    #[should_panic(expected = "a gap or an overlap")]
    a_stale_held_pointer_is_found: Exhaustive, play(Network::StaleOffset, QueueLock, THREE_HOLD);
    #[should_panic(expected = "deadlock")]
    a_dropped_wake_up_is_found: Exhaustive, play(Network::DroppedWakeUp, QueueLock, THREE_HOLD);
}
