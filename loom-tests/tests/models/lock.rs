//! The queue lock excludes, loses no wake-up, carries its value, and can be taken again.

use sharedfp::internals::{Fabric, QueueLock};
use sharedfp_loom_tests::{Guarded, Job, Medium, Network, Node};

/// Each rank takes the lock `turns[rank]` times, and adds one to its value.
///
/// Two holders at once are a causality violation, and a lost wake-up is a deadlock.
fn take_turns<M: Medium>(medium: M, turns: &'static [u64]) {
    let job = Job::new(medium, QueueLock::<M::Fabric>::layout(turns.len()), turns.len());
    let home = job.home();
    let left_by_last_holder = Guarded::default();
    job.run(move |fabric| {
        let lock = QueueLock(&fabric);
        for _ in 0..turns[fabric.rank()] {
            let value = lock.acquire().unwrap();
            assert_eq!(value, left_by_last_holder.replace(value + 1), "the value is stale");
            lock.release(value + 1).unwrap();
        }
    });
    assert_eq!(QueueLock(&home).acquire(), Ok(turns.iter().sum()), "the value is stale");
}

/// The hand-over alone: what rank 0 wrote before it woke rank 1 is there for rank 1.
fn publish_by_wake_up<M: Medium>(medium: M) {
    let data = Guarded::default();
    Job::new(medium, QueueLock::<M::Fabric>::layout(2), 2).run(move |fabric| {
        if fabric.rank() == 0 {
            data.replace(7);
            fabric.wake(1, 7).unwrap();
        } else {
            let value = fabric.wait(None).unwrap();
            assert_eq!((data.replace(0), value), (7, Some(7)));
        }
    });
}

models! {
    one_rank_fits_its_window: Exhaustive, take_turns(Network::Sound, &[2]);
    two_ranks_exclude_each_other: Exhaustive, take_turns(Network::Sound, &[1, 1]);
    three_ranks_exclude_each_other: Exhaustive, take_turns(Network::Sound, &[1, 1, 1]);
    four_ranks_exclude_each_other_bounded: Preemptions(2), take_turns(Network::Sound, &[1; 4]);

    two_ranks_reacquire: Exhaustive, take_turns(Network::Sound, &[3, 3]);
    three_ranks_reacquire: Exhaustive, take_turns(Network::Sound, &[2, 2, 1]);
    four_ranks_reacquire_bounded: Preemptions(2), take_turns(Network::Sound, &[2, 1, 2, 1]);

    two_ranks_exclude_each_other_in_memory: Exhaustive, take_turns(Node::Sound, &[1, 1]);
    two_ranks_reacquire_in_memory_bounded: Preemptions(3), take_turns(Node::Sound, &[2, 2]);
    three_ranks_exclude_each_other_in_memory_bounded:
        Preemptions(2), take_turns(Node::Sound, &[1, 1, 1]);
    four_ranks_exclude_each_other_in_memory_bounded:
        Preemptions(1), take_turns(Node::Sound, &[1; 4]);

    #[should_panic(expected = "the value is stale")]
    a_stale_value_is_found: Exhaustive, take_turns(Network::StaleOffset, &[1, 1]);
    #[should_panic(expected = "deadlock")]
    a_dropped_wake_up_is_found: Exhaustive, take_turns(Network::DroppedWakeUp, &[1, 1]);
    #[should_panic(expected = "deadlock")]
    a_dropped_wake_up_is_found_at_four_ranks_bounded:
        Preemptions(1), take_turns(Network::DroppedWakeUp, &[1; 4]);
    #[should_panic(expected = "Causality violation")]
    two_holders_are_found: Exhaustive, take_turns(Network::SpuriousWakeUp, &[1, 1]);
    #[should_panic(expected = "Causality violation")]
    a_wait_that_does_not_acquire_is_found: Exhaustive, publish_by_wake_up(Node::RelaxedLoads);
    #[should_panic(expected = "Causality violation")]
    a_wake_up_that_does_not_release_is_found: Exhaustive, publish_by_wake_up(Node::RelaxedStores);
    #[should_panic(expected = "Causality violation")]
    an_epoch_that_does_not_acquire_is_found: Exhaustive, take_turns(Node::RelaxedUpdates, &[1, 1]);
    #[should_panic(expected = "Causality violation")]
    an_epoch_that_does_not_release_is_found: Exhaustive, take_turns(Node::RelaxedStores, &[1, 1]);

    a_wake_up_publishes_data_in_memory: Exhaustive, publish_by_wake_up(Node::Sound);
}
