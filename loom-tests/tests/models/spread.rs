//! Groups across the shards of a spread table: plain, tried, timed, and asked for by holders.
//!
//! Here a limited wait may end at any moment, so groups also give their parts back and start again.

use std::io::ErrorKind;
use std::rc::Rc;

use sharedfp::internals::{Blocked, Fabric, LockRequest, SpreadTable, TableShape, Timeout};
use sharedfp::lock::Mode::{self, Read, Write};
use sharedfp_loom_tests::Network::{self, DroppedWakeUp, Sound, SpuriousWakeUp};
use sharedfp_loom_tests::{Guarded, LoomFabric, Medium, Schedule};

use crate::requests::Wait::{self, Forever, Timed, Try};

const SHARDS: usize = 2;

type Table = SpreadTable<LoomFabric>;
/// Each shard has one key.
type Keys = &'static [(usize, Mode)];
/// What each rank asks for. It keeps each group while it asks for the next.
type Script = &'static [&'static [(Wait, Keys)]];

fn group(table: &Table, keys: Keys) -> Vec<LockRequest> {
    let key_of = |shard| (0..).find(|&key| table.shard_of(key) == shard).unwrap();
    LockRequest::group(&keys.iter().map(|&(shard, mode)| (key_of(shard), mode)).collect::<Vec<_>>())
        .to_vec()
}

/// Checks exclusion, that all ends up free, and that at most `refusals` calls meet a deadlock.
fn play(network: Network, script: Script, refusals: usize) {
    let (schedule, shape) = (Rc::<Schedule>::default(), TableShape::for_keys(script.len(), 4));
    let windows =
        [(); SHARDS].map(|()| network.connect(&schedule, Table::layout(shape), script.len()));
    let fabrics = |rank| windows.iter().map(|fabric_of| fabric_of(rank)).collect::<Vec<_>>();
    let sides = (0..script.len()).map(|rank| (rank, Table::new(fabrics(rank), shape))).collect();
    let data = <[Guarded<()>; SHARDS]>::default();
    let refused = schedule.run(sides, move |(rank, table): (usize, Table)| {
        let (mut guards, mut refused) = (Vec::new(), 0);
        for &(wait, keys) in script[rank] {
            match table.acquire(group(&table, keys), wait.timeout()) {
                Ok(Ok(guard)) => guards.push((guard, keys)),
                Ok(Err(Blocked(holder))) => assert!(wait != Forever && holder != rank),
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::Deadlock);
                    refused += 1;
                }
            }
            for &(shard, mode) in guards.iter().flat_map(|(_, keys)| *keys) {
                if mode == Write { data[shard].replace(()) } else { data[shard].get() }
            }
        }
        refused
    });
    assert!(refused.iter().sum::<usize>() <= refusals, "refused for no reason");
    for fabric in (0..script.len()).flat_map(fabrics) {
        assert_eq!(
            fabric.wait(Some(std::time::Instant::now())),
            Ok(None),
            "a wake-up is left over"
        );
    }
    let home = Table::new(fabrics(0), shape);
    assert!(
        home.acquire(group(&home, BOTH), Timeout::Zero).unwrap().is_ok(),
        "a key is still held"
    );
}

const LOW: Keys = &[(0, Write)];
const HIGH: Keys = &[(1, Write)];
const BOTH: Keys = &[(1, Write), (0, Write)];
const READ_LOW: Keys = &[(0, Read), (1, Write)];
const READ_HIGH: Keys = &[(0, Write), (1, Read)];

const TWO_GROUPS: Script = &[&[(Forever, BOTH)], &[(Forever, READ_HIGH)]];
const GROUP_AND_KEY: Script = &[&[(Forever, BOTH)], &[(Forever, HIGH)]];
const IMPATIENT: Script = &[&[(Timed, BOTH)], &[(Try, READ_LOW)], &[(Forever, HIGH)]];
const THREE: Script = &[&[(Forever, BOTH)], &[(Timed, READ_LOW)], &[(Forever, HIGH)]];
/// The group has what the holder wants next, and must give it back.
const HOLDER_AND_GROUP: Script = &[&[(Forever, HIGH), (Forever, LOW)], &[(Forever, BOTH)]];
const IMPATIENT_HOLDER: Script =
    &[&[(Forever, HIGH), (Try, LOW), (Timed, LOW)], &[(Forever, BOTH)]];
/// Neither shard sees the whole cycle.
const CYCLE: Script = &[&[(Forever, LOW), (Forever, HIGH)], &[(Forever, HIGH), (Forever, LOW)]];

models! {
    two_groups: Exhaustive, play(Sound, TWO_GROUPS, 0);
    a_group_and_a_key: Exhaustive, play(Sound, GROUP_AND_KEY, 0);
    tries_and_time_outs: Exhaustive, play(Sound, IMPATIENT, 0);
    three_ranks_bounded: Preemptions(3), play(Sound, THREE, 0);
    a_group_gives_way_to_a_holder_bounded: Preemptions(3), play(Sound, HOLDER_AND_GROUP, 0);
    a_holder_tries_and_times_out: Exhaustive, play(Sound, IMPATIENT_HOLDER, 0);
    one_of_a_cycle_is_refused_bounded: Preemptions(3), play(Sound, CYCLE, 1);

    #[should_panic(expected = "refused for no reason")]
    the_cycle_is_reached_bounded: Preemptions(3), play(Sound, CYCLE, 0);
    #[should_panic(expected = "deadlock")]
    a_dropped_wake_up_is_found: Exhaustive, play(DroppedWakeUp, GROUP_AND_KEY, 0);
    #[should_panic(expected = "Causality violation")]
    two_holders_are_found: Exhaustive, play(SpuriousWakeUp, GROUP_AND_KEY, 0);
}
