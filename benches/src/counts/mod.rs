//! What a reservation or a lock asks of the fabric, counted on the shipped protocols with no MPI job.

mod cohort;
mod collective;
mod nodes;
mod table;

use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, MutexGuard};
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use sharedfp::Strategy;
use sharedfp::internals::{
    AtomicOp, Attempt, Epoch, Fabric, Layout, LockRequest, Payload, Pointer, QueueLock, RangeTable,
    TableShape, Timeout, Transaction,
};
use sharedfp::lock::Mode;

const SIZES: [usize; 5] = [2, 16, 128, 1024, 4096];
const LEN: u64 = 64;
const WORD: usize = size_of::<u64>();

const HEAD: &str = "
Counts for one reservation, or one lock and unlock: the mean when each simulated rank makes one.
A fabric call is an atomic operation or an exclusive epoch, and is one round trip when served. Bytes
are the payload in both directions, with wake-ups and without headers. `RwGuarded` has 16 ranks on each
node, and only what leaves a node counts.

| Way | Ranks | Fabric calls | Gets | Puts | Wake-ups | Bytes as RMA | Bytes as served |
|---|--:|--:|--:|--:|--:|--:|--:|
";

#[derive(Debug, Clone, Copy)]
enum Way {
    Pointer(Strategy),
    Waitlist,
    TableKey,
}

#[derive(Clone, Copy, PartialEq)]
enum Arrival {
    OneByOne,
    /// Rank 0 holds the pointer or the lock until all others wait for it.
    AllQueued,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    calls: usize,
    gets: usize,
    puts: usize,
    wake_ups: usize,
    rma_bytes: usize,
    served_bytes: usize,
}

impl Counts {
    /// Each count, shared among `turns`.
    fn means(self, turns: usize) -> [f64; 6] {
        let Self { calls, gets, puts, wake_ups, rma_bytes, served_bytes } = self;
        [calls, gets, puts, wake_ups, rma_bytes, served_bytes].map(|it| it as f64 / turns as f64)
    }

    fn cells(self, turns: usize) -> String {
        self.means(turns).map(|mean| ((mean * 1e3).round() / 1e3).to_string()).join(" | ")
    }
}

pub fn markdown() -> Result<String> {
    let mut text = HEAD.to_owned();
    let queued = [
        ("Queue lock", Way::Pointer(Strategy::QueueLock)),
        ("`Mutex`, waitlist", Way::Waitlist),
        ("`Mutex`, or one key of a `LockTable`", Way::TableKey),
    ];
    let mut rows = vec![("Auto".to_owned(), Way::Pointer(Strategy::Auto), Arrival::OneByOne)];
    for (name, way) in queued {
        rows.push((format!("{name}, uncontended"), way, Arrival::OneByOne));
        rows.push((format!("{name}, all queued"), way, Arrival::AllQueued));
    }
    for (name, way, arrival) in rows {
        for ranks in SIZES {
            writeln!(text, "| {name} | {ranks} | {} |", count(way, arrival, ranks)?.cells(ranks))?;
        }
    }
    Ok(text + &table::rows()? + &cohort::rows()? + &nodes::markdown()? + &collective::markdown()?)
}

impl Way {
    fn layout(self, ranks: usize) -> Layout {
        match self {
            Self::Pointer(strategy) => Pointer::<CountingFabric<'_>>::layout(strategy, ranks),
            Self::Waitlist => QueueLock::<CountingFabric<'_>>::layout(ranks),

            Self::TableKey => {
                RangeTable::<CountingFabric<'_>>::layout(TableShape::for_keys(ranks, ranks))
            }
        }
    }

    /// Reserves `LEN` bytes, from the pointer or from `end` under a lock, and returns their start.
    /// Calls `linger` before letting go.
    fn reserve(
        self,
        fabric: CountingFabric<'_>,
        end: &AtomicU64,
        linger: Option<&mut dyn FnMut()>,
    ) -> sharedfp::Result<u64> {
        let advance = |start: u64, linger: Option<&mut dyn FnMut()>| {
            linger.into_iter().for_each(|linger| linger());
            start + LEN
        };
        let guarded = |linger| {
            let start = end.load(Relaxed);
            end.store(advance(start, linger), Relaxed);
            start
        };
        match self {
            Self::Pointer(strategy) if linger.is_none() => {
                Pointer::new(fabric, strategy).reserve(LEN)
            }
            Self::Pointer(strategy) => {
                let pointer = Pointer::new(fabric, strategy);
                let mut held = pointer.hold()?;
                let start = held.offset;
                held.offset = advance(start, linger);
                held.release().map(|()| start)
            }
            Self::Waitlist => {
                try_then_queue(|timeout| QueueLock(&fabric).attempt(timeout))?;
                let start = guarded(linger);
                QueueLock(&fabric).release(0).map(|()| start)
            }
            Self::TableKey => {
                let shape = TableShape::for_keys(fabric.size(), fabric.size());
                let table = RangeTable::new(fabric, shape);
                let mut held =
                    table.acquire(&[LockRequest::new(7, 7, Mode::Write)], Timeout::Never)??;
                let start = guarded(linger);
                held.release().map(|()| start)
            }
        }
    }
}

/// Locks in the steps that `Mutex::lock` takes.
fn try_then_queue<T>(
    attempt: impl Fn(Timeout) -> sharedfp::Result<Attempt<T>>,
) -> sharedfp::Result<()> {
    if attempt(Timeout::Zero)?.is_err() {
        attempt(Timeout::Never)??;
    }
    Ok(())
}

/// The totals of one reservation by each rank.
fn count(way: Way, arrival: Arrival, ranks: usize) -> Result<Counts> {
    let window = Window::new(way.layout(ranks), ranks);
    let mut fabrics = (0..ranks).map(|rank| window.fabric(rank));
    let end = AtomicU64::new(0);
    let reserve = |fabric| way.reserve(fabric, &end, None);

    let starts: sharedfp::Result<Vec<u64>> = match arrival {
        Arrival::OneByOne => fabrics.map(reserve).collect(),
        Arrival::AllQueued => thread::scope(|scope| {
            let first = fabrics.next().expect("there is a rank");
            let mut others = Vec::new();
            // One at a time, so that every lock serves them in rank order.
            let mut queue_up = || {
                for fabric in &mut fabrics {
                    others.push(scope.spawn(move || reserve(fabric)));
                    window.waiters.take();
                }
            };
            let start = way.reserve(first, &end, Some(&mut queue_up));
            let others = others.into_iter().map(|rank| rank.join().expect("no rank panics"));
            [start].into_iter().chain(others).collect()
        }),
    };
    let expected = (0..ranks as u64).map(|rank| rank * LEN);
    ensure!(starts?.into_iter().eq(expected), "the reservations are not end to end");
    Ok(window.take_counts())
}

/// Messages that any thread may send or take.
struct Queue<T>(Sender<T>, Mutex<Receiver<T>>);

impl<T> Queue<T> {
    fn new() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self(sender, receiver.into())
    }

    fn send(&self, value: T) {
        self.0.send(value).expect("the receiver is still here");
    }

    fn take(&self) -> T {
        self.1.lock().expect("no rank panics").recv().expect("the sender is still here")
    }
}

/// What the fabrics of one simulated job share.
struct Window {
    home: Mutex<Home>,
    wake_ups: Vec<Queue<u64>>,
    /// Tells the simulation that a rank has joined the queue.
    waiters: Queue<()>,
}

impl Window {
    fn new(layout: Layout, ranks: usize) -> Self {
        let (words, bytes) = (vec![0; layout.words], vec![0; layout.bytes]);
        let home = Mutex::new(Home { words, bytes, counts: Counts::default() });
        Self { home, wake_ups: (0..ranks).map(|_| Queue::new()).collect(), waiters: Queue::new() }
    }

    fn fabric(&self, rank: usize) -> CountingFabric<'_> {
        CountingFabric { rank, window: self, is_near: false }
    }

    fn take_counts(&self) -> Counts {
        std::mem::take(&mut self.home.lock().expect("no rank panics").counts)
    }
}

struct Home {
    words: Vec<u64>,
    bytes: Vec<u8>,
    counts: Counts,
}

impl Epoch for Home {
    fn read(&mut self, at: usize, buffer: &mut [u8]) -> sharedfp::Result<()> {
        self.counts.gets += 1;
        self.counts.rma_bytes += buffer.len();
        self.bytes.read(at, buffer)
    }

    fn write(&mut self, at: usize, data: &[u8]) -> sharedfp::Result<()> {
        self.counts.puts += 1;
        self.counts.rma_bytes += data.len();
        self.bytes.write(at, data)
    }
}

struct CountingFabric<'a> {
    rank: usize,
    window: &'a Window,
    /// Whether the window is in this rank's memory, where transactions do not count.
    is_near: bool,
}

impl CountingFabric<'_> {
    fn visit_home(&self, rma_bytes: usize, served_bytes: usize) -> MutexGuard<'_, Home> {
        let mut home = self.window.home.lock().expect("no rank panics");
        home.counts.rma_bytes += rma_bytes;
        home.counts.served_bytes += served_bytes;
        home
    }
}

impl Fabric for CountingFabric<'_> {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.window.wake_ups.len()
    }

    fn atomic(&self, word: usize, op: AtomicOp) -> sharedfp::Result<u64> {
        // The operand goes out and the old value comes back. A request also names the word.
        let mut home = self.visit_home(2 * WORD, 3 * WORD);
        home.counts.calls += 1;
        let old = home.words[word];
        home.words[word] = match op {
            AtomicOp::Load => old,
            AtomicOp::Add(amount) => old.wrapping_add(amount),
            AtomicOp::Swap(value) => value,
        };
        Ok(old)
    }

    fn transact_with<T: Transaction>(
        &self,
        transaction: T,
        payload: Payload<'_>,
    ) -> sharedfp::Result<T::Reply> {
        if self.is_near {
            return transaction.run(&mut self.visit_home(0, 0).bytes, payload);
        }
        let carried = payload.input.len() + payload.output.len();
        let mut home = self.visit_home(0, size_of::<T>() + size_of::<T::Reply>() + carried);
        home.counts.calls += 1;
        transaction.run(&mut *home, payload)
    }

    fn wake(&self, rank: usize, value: u64) -> sharedfp::Result<()> {
        self.visit_home(WORD, WORD).counts.wake_ups += 1;
        self.window.wake_ups[rank].send(value);
        Ok(())
    }

    fn wait(&self, _: Option<Instant>) -> sharedfp::Result<Option<u64>> {
        self.window.waiters.send(());
        Ok(Some(self.window.wake_ups[self.rank].take()))
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Debug;

    use super::*;

    /// Checks that no count of a turn is a tenth higher at 1,024 ranks than at 128. The first few
    /// turns are cheaper, and weigh more among fewer.
    pub fn assert_level(case: impl Debug, count: impl Fn(usize) -> Counts) {
        let [few, many] = [128, 1024].map(|ranks| count(ranks).means(ranks));
        let is_level = few.iter().zip(many).all(|(few, many)| many <= few * 1.1);
        assert!(is_level, "{case:?} grows from {few:?} to {many:?}");
    }

    #[test]
    fn a_queued_turn_costs_the_same_at_any_size() {
        assert_level(Way::TableKey, |ranks| {
            count(Way::TableKey, Arrival::AllQueued, ranks).unwrap()
        });
    }

    #[test]
    #[should_panic(expected = "grows")]
    fn the_waitlists_byte_for_each_rank_is_noticed() {
        let way = Way::Waitlist;
        assert_level(way, |ranks| count(way, Arrival::OneByOne, ranks).unwrap());
    }

    #[test]
    fn auto_takes_one_operation_at_every_size() {
        for ranks in SIZES {
            let counts = count(Way::Pointer(Strategy::Auto), Arrival::OneByOne, ranks).unwrap();
            assert_eq!((counts.calls, counts.gets + counts.puts + counts.wake_ups), (ranks, 0));
        }
    }

    #[test]
    fn an_uncontended_lock_and_unlock_takes_two_calls() {
        for way in [Way::Waitlist, Way::TableKey] {
            for ranks in SIZES {
                let counts = count(way, Arrival::OneByOne, ranks).unwrap();
                assert_eq!((counts.calls, counts.wake_ups), (2 * ranks, 0));
            }
        }
    }

    #[test]
    fn a_full_queue_takes_two_epochs_a_rank_and_one_wake_up_a_waiter() {
        for ranks in SIZES {
            let counts =
                count(Way::Pointer(Strategy::QueueLock), Arrival::AllQueued, ranks).unwrap();
            assert_eq!((counts.calls, counts.wake_ups), (2 * ranks, ranks - 1));
        }
    }
}
