//! Tries, time-outs and plain waits race with hand-overs, on each lock that queues its waiters.
//!
//! Two holders at once are a causality violation, and a lost wake-up is a deadlock.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use sharedfp::internals::{
    Attempt, Blocked, Fabric, Layout, LockRequest, QueueLock, RangeTable, TableShape, Timeout,
};
use sharedfp::lock::Mode::{self, Read, Write};
use sharedfp_loom_tests::Network::{self, DroppedWakeUp, Sound, SpuriousWakeUp};
use sharedfp_loom_tests::{Guarded, Job, LoomFabric};

use self::Lock::{Keys, Queue, Ranges};
use self::Wait::{Forever, Timed, Try};

/// The numbers that can be locked.
const NUMBERS: usize = 4;
const CAPACITY: usize = 8;

/// A [`Timeout`] that can be a constant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Try,
    Timed,
    Forever,
}

impl Wait {
    pub fn timeout(self) -> Timeout {
        match self {
            Try => Timeout::Zero,
            Timed => Timeout::At(Instant::now()),
            Forever => Timeout::Never,
        }
    }
}

/// The first and last number of each request, and its mode.
type Spans = &'static [(u64, u64, Mode)];
/// What each rank asks for, one after the other.
type Script = &'static [&'static [(Wait, Spans)]];

fn conflict(ours: Spans, theirs: Spans) -> bool {
    ours.iter().any(|a| theirs.iter().any(|b| a.0 <= b.1 && b.0 <= a.1 && a.2.max(b.2) == Write))
}

#[derive(Debug, Clone, Copy)]
enum Lock {
    Queue,
    Keys,
    Ranges,
}

impl Lock {
    fn shape(self, ranks: usize) -> TableShape {
        match self {
            Keys => TableShape::for_keys(ranks, CAPACITY),
            _ => TableShape::for_ranges(ranks, CAPACITY),
        }
    }

    fn layout(self, ranks: usize) -> Layout {
        match self {
            Queue => QueueLock::<LoomFabric>::layout(ranks),
            Keys | Ranges => RangeTable::<LoomFabric>::layout(self.shape(ranks)),
        }
    }

    /// Runs `work` under the lock, if it is had. The queue lock takes everything, whatever `spans` is.
    fn hold(
        self,
        fabric: &LoomFabric,
        wait: Wait,
        spans: Spans,
        work: impl FnOnce(),
    ) -> Attempt<()> {
        let timeout = wait.timeout();
        let released = match self {
            Queue => {
                let value = QueueLock(fabric).attempt(timeout).unwrap()?;
                work();
                QueueLock(fabric).release(value + 1)
            }
            Keys | Ranges => {
                let list = RangeTable::new(fabric.clone(), self.shape(fabric.size()));
                let requests: Vec<_> = spans
                    .iter()
                    .map(|&(first, last, mode)| LockRequest::new(first, last, mode))
                    .collect();
                let mut granted = list.attempt(&requests, timeout).unwrap()?;
                work();
                granted.release()
            }
        };
        released.unwrap();
        Ok(())
    }
}

/// A request that was granted.
#[derive(Debug, Clone, Copy)]
struct Grant {
    /// The epoch in which it joined.
    asked: usize,
    spans: Spans,
}

fn touch(data: &[Guarded<()>], spans: Spans) {
    for &(first, last, mode) in spans {
        for number in &data[first as usize..=last as usize] {
            if mode == Write { number.replace(()) } else { number.get() }
        }
    }
}

/// Checks exclusion, and that the lock ends up free. Returns the grants in the order of their use.
fn play(network: Network, lock: Lock, script: Script) -> Vec<Grant> {
    let job = Job::new(network, lock.layout(script.len()), script.len());
    let (home, data) = (job.home(), <[Guarded<()>; NUMBERS]>::default());
    let grants = Rc::new(RefCell::new(Vec::new()));
    let log = Rc::clone(&grants);
    job.run(move |fabric| {
        let rank = fabric.rank();
        for &(wait, spans) in script[rank] {
            let before = fabric.epoch_ranks().len();
            let attempt = lock.hold(&fabric, wait, spans, || {
                touch(&data, spans);
                let since = fabric.epoch_ranks()[before..].iter().position(|&by| by == rank);
                log.borrow_mut().push(Grant { asked: before + since.unwrap(), spans });
            });
            if let Err(Blocked(holder)) = attempt {
                assert!(wait != Forever && holder != rank, "rank {rank} is blocked by {holder}");
                let mut rivals = (0..script.len())
                    .filter(|&rival| rival != rank)
                    .flat_map(|rival| script[rival]);
                assert!(rivals.any(|rival| conflict(spans, rival.1)), "nothing was in the way");
            }
        }
    });

    let grants = grants.take();
    for spans in [W, W1, W2, W3] {
        assert_eq!(lock.hold(&home, Try, spans, || ()), Ok(()), "the lock is not free");
    }
    if matches!(lock, Queue) {
        let releases = (grants.len() + NUMBERS) as u64;
        assert_eq!(QueueLock(&home).acquire(), Ok(releases), "the value is stale");
    }
    grants
}

fn in_any_order(network: Network, lock: Lock, script: Script) {
    play(network, lock, script);
}

/// Also checks that no request gets ahead of an earlier one with which it conflicts.
fn in_order(network: Network, lock: Lock, script: Script) {
    let grants = play(network, lock, script);
    for (place, first) in grants.iter().enumerate() {
        for second in &grants[place + 1..] {
            let is_fair = first.asked < second.asked || !conflict(first.spans, second.spans);
            assert!(is_fair, "{second:?} was overtaken by {first:?}");
        }
    }
}

const R: Spans = &[(0, 0, Read)];
const W: Spans = &[(0, 0, Write)];
const W1: Spans = &[(1, 1, Write)];
const W2: Spans = &[(2, 2, Write)];
const W3: Spans = &[(3, 3, Write)];
const UP: Spans = &[(0, 0, Write), (1, 1, Write)];
const DOWN: Spans = &[(1, 1, Write), (0, 0, Write)];

const TWO_WAIT: Script = &[&[(Forever, W)], &[(Forever, W)]];
/// Nobody waits without a deadline, except for a lock that came just as the time ran out.
const TWO_TIME_OUT: Script = &[&[(Timed, W)], &[(Timed, W)]];
const TWO_MIXED: Script = &[&[(Timed, W), (Try, W), (Forever, W)], &[(Forever, W), (Timed, W)]];
const THREE_WAIT: Script = &[&[(Forever, W)], &[(Forever, W)], &[(Forever, W)]];
const THREE_MIXED: Script = &[&[(Forever, W)], &[(Timed, W)], &[(Try, W), (Forever, W)]];
const THREE_TIME_OUT: Script = &[&[(Forever, W)], &[(Timed, W)], &[(Timed, W)]];
/// A waiter can leave from the middle of the queue.
const FOUR: Script = &[&[(Forever, W)], &[(Forever, W)], &[(Timed, W)], &[(Forever, W)]];

const READERS: Script = &[&[(Try, R)], &[(Timed, R)], &[(Try, R)]];
const WRITER_AMID_READERS: Script = &[&[(Forever, R)], &[(Forever, W)], &[(Try, R), (Forever, R)]];
/// The writer that leaves must wake the reader behind it.
const WRITER_GIVES_UP: Script = &[&[(Forever, R)], &[(Timed, W)], &[(Forever, R)]];
const OPPOSITE: Script = &[&[(Forever, UP), (Timed, UP)], &[(Timed, DOWN), (Forever, DOWN)]];
const OPPOSITE_AND_ONE: Script = &[&[(Forever, UP)], &[(Timed, DOWN)], &[(Forever, W1)]];
/// The middle range overlaps both of the others, which are apart.
const CHAIN: Script =
    &[&[(Forever, &[(0, 1, Write)])], &[(Timed, &[(1, 2, Read)])], &[(Forever, &[(2, 3, Write)])]];
const ADJACENT: Script = &[&[(Try, &[(0, 1, Write)])], &[(Try, &[(2, 3, Write)])]];

models! {

    one_key_three_ranks_time_out: Exhaustive, in_order(Sound, Keys, THREE_TIME_OUT);
    one_key_four_ranks_bounded: Preemptions(2), in_order(Sound, Keys, FOUR);

    queue_two_ranks: Exhaustive, in_any_order(Sound, Queue, TWO_MIXED);
    queue_three_ranks: Exhaustive, in_any_order(Sound, Queue, THREE_MIXED);
    queue_three_ranks_time_out: Exhaustive, in_any_order(Sound, Queue, THREE_TIME_OUT);

    writers_two_ranks: Exhaustive, in_order(Sound, Ranges, TWO_MIXED);
    writers_three_ranks: Exhaustive, in_order(Sound, Ranges, THREE_MIXED);
    readers_share: Exhaustive, in_order(Sound, Ranges, READERS);
    a_waiting_writer_is_not_overtaken: Exhaustive, in_order(Sound, Ranges, WRITER_AMID_READERS);
    a_writer_that_gives_up_frees_readers: Exhaustive, in_order(Sound, Ranges, WRITER_GIVES_UP);
    groups_in_opposite_orders: Exhaustive, in_order(Sound, Keys, OPPOSITE);
    groups_and_a_single_key: Exhaustive, in_order(Sound, Keys, OPPOSITE_AND_ONE);
    overlapping_ranges_exclude: Exhaustive, in_order(Sound, Ranges, CHAIN);
    adjacent_ranges_do_not: Exhaustive, in_order(Sound, Ranges, ADJACENT);


    #[should_panic(expected = "deadlock")]
    queue_a_dropped_wake_up_is_found: Exhaustive, in_any_order(DroppedWakeUp, Queue, TWO_TIME_OUT);
    #[should_panic(expected = "deadlock")]
    keys_a_dropped_wake_up_is_found: Exhaustive, in_order(DroppedWakeUp, Keys, TWO_TIME_OUT);
    #[should_panic(expected = "deadlock")]
    ranges_a_dropped_wake_up_is_found: Exhaustive, in_order(DroppedWakeUp, Ranges, CHAIN);
    #[should_panic(expected = "Causality violation")]
    two_holders_are_found: Exhaustive, in_order(SpuriousWakeUp, Keys, TWO_WAIT);
    // The queue lock goes round the ranks, whoever came first.
    #[should_panic(expected = "was overtaken")]
    overtaking_is_found: Exhaustive, in_order(Sound, Queue, THREE_WAIT);
}
