//! A reservation past the largest offset is refused and taken back, unnoticed by other ranks.

use std::io::ErrorKind;

use sharedfp::Strategy::{self, Auto, QueueLock};
use sharedfp::internals::{Fabric, MAX_OFFSET};
use sharedfp_loom_tests::{Medium, Network, Node};

use crate::pointer::{position, reserve, tile};

/// The bytes that are left at the start.
const ROOM: u64 = 10;

#[derive(Clone, Copy)]
enum Call {
    /// Must succeed, whatever the others do.
    Fits(u64),
    /// Must be refused, whatever the others do.
    TooLong,
    /// Takes all the room, or is refused because another rank came first.
    Fill,
    Position,
}
use Call::{Fill, Fits, Position, TooLong};

/// The calls of each rank.
type Script = &'static [&'static [Call]];

fn play(medium: impl Medium, strategy: Strategy, script: Script) {
    let ranges = tile(medium, strategy, script.len(), MAX_OFFSET - ROOM, move |pointer| {
        let reserve = |len| reserve(pointer, len).map_err(|error| error.kind());
        let make = |call: &Call| match *call {
            Fits(len) => Some(reserve(len).expect("a reservation that fits was refused")),
            TooLong => {
                assert_eq!(reserve(ROOM + 1), Err(ErrorKind::InvalidInput), "it cannot fit");
                None
            }
            Fill => reserve(ROOM).ok(),
            Position => Some(position(pointer)),
        };
        script[pointer.fabric.rank()].iter().filter_map(make).collect()
    });
    let fills = script.concat().iter().any(|call| matches!(call, Fill));
    let filled = ranges.contains(&(MAX_OFFSET - ROOM..MAX_OFFSET));
    assert_eq!(filled, fills, "one rank must get the last bytes");
    assert!(ranges.iter().all(|range| range.end <= MAX_OFFSET), "{ranges:?} pass the limit");
}

const TWO: Script = &[&[TooLong, Fits(1)], &[Fits(2), TooLong, Position]];
const THREE: Script = &[&[TooLong], &[Fits(2)], &[Position]];
const THREE_TWO_REFUSED: Script = &[&[TooLong], &[TooLong], &[Fits(2)]];
const THREE_FILL: Script = &[&[Fill], &[Fill], &[Fits(0)]];
const FOUR: Script = &[&[TooLong], &[Fits(2)], &[TooLong], &[Position]];

models! {
    two_ranks: Exhaustive, play(Network::Sound, Auto, TWO);
    three_ranks: Exhaustive, play(Network::Sound, Auto, THREE);
    three_ranks_of_which_two_are_refused: Exhaustive, play(Network::Sound, Auto, THREE_TWO_REFUSED);
    three_ranks_race_for_the_last_bytes: Exhaustive, play(Network::Sound, Auto, THREE_FILL);
    four_ranks_bounded: Preemptions(2), play(Network::Sound, Auto, FOUR);

    two_ranks_in_memory: Exhaustive, play(Node::Sound, Auto, TWO);
    three_ranks_in_memory: Exhaustive, play(Node::Sound, Auto, THREE);

    two_ranks_queue: Exhaustive, play(Network::Sound, QueueLock, TWO);
    three_ranks_queue: Exhaustive, play(Network::Sound, QueueLock, THREE);

    #[should_panic(expected = "it cannot fit")]
    a_stale_offset_is_found: Exhaustive, play(Network::StaleOffset, Auto, THREE);
}
