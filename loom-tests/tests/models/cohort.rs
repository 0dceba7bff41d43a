//! Turns of the cohort lock race with recalls, tries and time-outs, within and between nodes.
//!
//! Two holders at once are a causality violation, and a lost wake-up or recall is a deadlock.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use sharedfp::internals::cohort::{CohortLock, CohortShape, Network, Policy, RankLocation};
use sharedfp::internals::{self, Backoff, Fabric, RangeTable, Timeout, Turnstile};
use sharedfp::lock::Mode::{self, Read, Write};
use sharedfp_loom_tests::Network::{DroppedWakeUp, Sound};
use sharedfp_loom_tests::{Guarded, Job, LoomFabric, LoomMemory, Medium, Node};

use crate::requests::Wait::{self, Forever, Timed, Try};

pub type Lock = CohortLock<LoomFabric, LoomMemory>;

/// Each rank's node, and what it asks for, one after the other.
pub type Script = &'static [(u32, &'static [(Wait, Mode)])];

#[derive(Clone, Copy)]
pub struct World {
    /// Between the nodes.
    network: sharedfp_loom_tests::Network,
    has_servers: bool,
    policy: Policy,
    /// The turns that these ranks have had before the others start.
    past: &'static [(usize, Mode)],
}

pub const SERVED: World = World {
    network: Sound,
    has_servers: true,
    policy: Policy { turns: 1, patience: Duration::ZERO },
    past: &[],
};
const UNSERVED: World = World { has_servers: false, ..SERVED };
const LONG_SHIFTS: World = World { policy: Policy { turns: 2, ..SERVED.policy }, ..SERVED };
/// Rank 0's node has the only copy of the value.
const WRITTEN: World = World { past: &[(0, Write)], ..LONG_SHIFTS };
const READ: World = World { past: &[(0, Read), (1, Read)], ..LONG_SHIFTS };
/// The models ignore the clock, so only its presence matters.
const PATIENT: World =
    World { policy: Policy { turns: 2, patience: Duration::from_secs(1) }, ..READ };

pub fn connect(world: World, script: Script, value_len: usize) -> (Job<LoomFabric>, Vec<Rc<Lock>>) {
    let (ranks, node_of) = (script.len(), |rank: usize| script[rank].0);
    let nodes = (0..ranks).map(node_of).max().unwrap() + 1;
    let shape = CohortShape { nodes, lanes: ranks as u32, value_len };
    let table = internals::TableShape::for_ranges(ranks, 8);
    let job = Job::new(world.network, shape.directory(), ranks);
    let on_each_node = |layout| -> Vec<_> {
        (0..nodes).map(|_| Sound.connect(job.schedule(), layout, ranks)).collect()
    };
    let stations = on_each_node(shape.station());
    let locals = on_each_node(RangeTable::<LoomFabric>::layout(table));
    let side = |rank: usize| {
        let node = node_of(rank);
        let neighbours = (0..ranks).filter(|&other| node_of(other) == node).count() as u32;
        let network = Network {
            directory: job.fabric(rank),
            station: stations[node as usize](rank),
            far_stations: stations.iter().map(|it| world.has_servers.then(|| it(rank))).collect(),
            is_reached: world.has_servers,
            shape,
            location: RankLocation { rank: rank as u32, node, lane: rank as u32, neighbours },
            policy: world.policy,
        };
        let turnstile = Turnstile(LoomMemory::new(Node::Sound, job.schedule(), 1));
        let local = RangeTable::with_turnstile(locals[node as usize](rank), table, turnstile);
        Rc::new(CohortLock { local, network })
    };
    let sides = (0..ranks).map(side).collect();
    (job, sides)
}

/// Takes a turn, if it is had. The value must be what the last writer left in `truth`.
fn turn(lock: &Lock, (wait, mode): (Wait, Mode), truth: &Cell<u64>, work: impl Fn()) -> bool {
    let Ok(mut held) = lock.acquire::<u64>(mode, wait.timeout()).unwrap() else { return false };
    assert_eq!(*held, truth.get(), "the value is stale");
    if mode == Write {
        *held.change() += 1;
        truth.set(*held);
    }
    work();
    held.release().unwrap();
    true
}

/// Plays the script. `work` runs in each of its turns.
fn play(world: World, script: Script, work: impl Fn(&Lock) + 'static) {
    let ((job, sides), truth) = (connect(world, script, size_of::<u64>()), Rc::new(Cell::new(0)));
    for &(rank, mode) in world.past {
        assert!(turn(&sides[rank], (Forever, mode), &truth, || ()));
    }
    let (shared, data) = (Rc::clone(&truth), Guarded::<()>::default());
    job.run_threads(sides.iter().cloned().enumerate().collect(), move |(rank, lock)| {
        let others = script.iter().enumerate().filter(|it| it.0 != rank).flat_map(|it| it.1.1);
        for &(wait, mode) in script[rank].1 {
            let has_rival = others.clone().any(|&(_, theirs)| mode.max(theirs) == Write);
            let may_fail = wait == Try && has_rival || wait == Timed;
            let work = || {
                if mode == Write {
                    data.replace(())
                } else {
                    data.get()
                }
                work(&lock);
            };
            assert!(turn(&lock, (wait, mode), &shared, work) || may_fail, "it was free");
        }
    });
    for lock in &sides {
        assert!(turn(lock, (Try, Write), &truth, || ()), "somebody is still counted");
        assert_eq!(lock.local.fabric.wait(Some(Instant::now())), Ok(None), "a wake-up is left");
    }
}

fn run(world: World, script: Script) {
    play(world, script, |_| ());
}

/// A thread that reads again must not wait for a writer that waits for it.
fn read_again(world: World, script: Script) {
    play(world, script, |lock| {
        if lock.network.location.rank == 0 {
            drop(lock.acquire::<u64>(Read, Timeout::Never).unwrap().unwrap());
        }
    });
}

/// Rank 1 reads until rank 2 has read too, though its node may have had the right to write.
fn share(world: World) {
    let (has_read, reading) = loom::sync::mpsc::channel();
    play(world, &[(0, W), (0, R), (1, R)], move |lock| match lock.network.location.rank {
        1 => reading.recv().unwrap(),
        2 => has_read.send(()).unwrap(),
        _ => {}
    });
}

/// Rank 0 reads until the writer has also asked node 1, which would otherwise go on reading.
fn recall_all(world: World) {
    play(world, &[(0, R), (1, &[]), (2, W)], |lock| {
        let Network { far_stations, location, .. } = &lock.network;
        let other = far_stations[1].as_ref().unwrap();
        while location.rank == 0 && !other.epoch_ranks().contains(&2) {
            other.pause(&mut Backoff::new());
        }
    });
}

/// Node 0 is busy. Once rank 2's recall has reached it, the turn in progress and one more may go first.
fn bound(world: World) {
    const TWICE: &[(Wait, Mode)] = &[(Forever, Write); 2];
    let (late_turns, has_had_it) = (Cell::new(0), Cell::new(false));
    play(world, &[(0, TWICE), (0, TWICE), (1, W)], move |lock| {
        has_had_it.set(has_had_it.get() || lock.network.location.node == 1);
        if !has_had_it.get() && lock.network.station.epoch_ranks().contains(&2) {
            late_turns.set(late_turns.get() + 1);
            assert!(late_turns.get() <= 2, "the shift is too long");
        }
    });
}

const R: &[(Wait, Mode)] = &[(Forever, Read)];
const W: &[(Wait, Mode)] = &[(Forever, Write)];
const READ_THEN_WRITE: &[(Wait, Mode)] = &[(Forever, Read), (Forever, Write)];
const WRITE_THEN_READ: &[(Wait, Mode)] = &[(Forever, Write), (Forever, Read)];
const TRY_R: &[(Wait, Mode)] = &[(Try, Read)];
const TRY_W: &[(Wait, Mode)] = &[(Try, Write)];
const TIMED_R: &[(Wait, Mode)] = &[(Timed, Read)];
const TIMED_W: &[(Wait, Mode)] = &[(Timed, Write)];

models! {
    two_nodes: Exhaustive, run(SERVED, &[(0, W), (1, W)]);
    a_reader_and_a_writer: Exhaustive, run(WRITTEN, &[(0, W), (1, R)]);
    both_modes_in_turn_bounded: Preemptions(4), run(SERVED, &[(0, READ_THEN_WRITE), (1, WRITE_THEN_READ)]);
    two_upgrades_bounded: Preemptions(4), run(PATIENT, &[(0, W), (1, WRITE_THEN_READ)]);
    three_nodes_bounded: Preemptions(3), run(WRITTEN, &[(0, R), (1, W), (2, R)]);
    two_readers_recalled_bounded: Preemptions(3), run(READ, &[(0, R), (1, R), (2, W)]);
    a_writer_asks_all_readers_at_once: Exhaustive, recall_all(READ);
    a_local_hand_over_bounded: Preemptions(3), run(WRITTEN, &[(0, W), (0, W), (1, W)]);
    a_local_reader_follows_a_writer_bounded: Preemptions(3), share(WRITTEN);
    a_writer_behind_a_fetching_reader_bounded: Preemptions(2), run(SERVED, &[(0, READ_THEN_WRITE), (0, R), (1, W)]);
    two_readers_fetch_for_one_node_bounded: Preemptions(3), run(WRITTEN, &[(0, W), (1, R), (1, R)]);
    no_servers_bounded: Preemptions(3), run(UNSERVED, &[(0, W), (0, R), (1, WRITE_THEN_READ)]);
    reading_again_bounded: Preemptions(3), read_again(SERVED, &[(0, R), (0, W), (1, W)]);

    readers_never_fail_a_try_bounded: Preemptions(3), run(WRITTEN, &[(0, TRY_R), (1, TRY_R), (2, R)]);
    nor_on_one_node_bounded: Preemptions(3), run(WRITTEN, &[(0, &[]), (1, TRY_R), (1, R)]);
    a_try_takes_idle_rights: Exhaustive, run(READ, &[(0, &[]), (1, &[]), (2, TRY_W)]);
    tries_bounded: Preemptions(3), run(READ, &[(0, TRY_W), (1, W), (1, TRY_R)]);
    rights_come_while_a_reader_queues_bounded: Preemptions(2),
        run(LONG_SHIFTS, &[(0, TRY_R), (1, W), (0, R), (0, W)]);
    a_time_out_races_a_grant: Exhaustive, run(WRITTEN, &[(0, W), (1, TIMED_W)]);
    the_first_waiter_leaves_bounded: Preemptions(3), run(READ, &[(0, R), (1, TIMED_W), (2, R)]);
    a_local_waiter_leaves_bounded: Preemptions(3), run(WRITTEN, &[(0, W), (0, TIMED_W), (1, W)]);
    a_fetching_reader_leaves_bounded: Preemptions(3), run(WRITTEN, &[(0, W), (1, TIMED_R), (1, R)]);
    time_outs_with_no_servers_bounded: Preemptions(3), run(UNSERVED, &[(0, W), (0, TIMED_R), (1, TIMED_W)]);

    a_shift_ends_bounded: Preemptions(2), bound(World { past: WRITTEN.past, ..SERVED });
    #[should_panic(expected = "the shift is too long")]
    an_endless_shift_is_found_bounded: Preemptions(3),
        bound(World { policy: Policy { turns: 9, ..SERVED.policy }, ..WRITTEN });
    #[should_panic(expected = "deadlock")]
    a_lost_wake_up_is_found: Exhaustive, run(World { network: DroppedWakeUp, ..SERVED }, &[(0, W), (1, W)]);
}
