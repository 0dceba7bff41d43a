//! What one reservation asks of the fabric, counted on the shipped protocols with no MPI job.

use std::fmt::Write;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, MutexGuard};
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use sharedfp::Strategy;
use sharedfp::internals::{AtomicOp, Epoch, Fabric, Payload, Pointer, Transaction};

const SIZES: [usize; 6] = [2, 4, 16, 64, 256, 1024];
const LEN: u64 = 64;
const WORD: usize = size_of::<u64>();

const HEAD: &str = "\
Counts for one reservation: the mean when each simulated rank makes one. A fabric call is an atomic
operation or an exclusive epoch, and is one round trip when served. Bytes are the payload in both
directions, with wake-ups and without headers.

| Way | Ranks | Fabric calls | Gets | Puts | Wake-ups | Bytes as RMA | Bytes as served |
|---|--:|--:|--:|--:|--:|--:|--:|
";

#[derive(Clone, Copy, PartialEq)]
enum Arrival {
    OneByOne,
    /// Rank 0 holds the pointer until all others wait for it.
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

pub fn markdown() -> Result<String> {
    let mut text = HEAD.to_owned();
    for (way, strategy, arrival) in [
        ("Auto", Strategy::Auto, Arrival::OneByOne),
        ("Queue lock, uncontended", Strategy::QueueLock, Arrival::OneByOne),
        ("Queue lock, all queued", Strategy::QueueLock, Arrival::AllQueued),
    ] {
        for ranks in SIZES {
            let Counts { calls, gets, puts, wake_ups, rma_bytes, served_bytes } =
                count(strategy, arrival, ranks)?;
            let means = [calls, gets, puts, wake_ups, rma_bytes, served_bytes]
                .map(|total| ((total as f64 / ranks as f64 * 1e3).round() / 1e3).to_string());
            writeln!(text, "| {way} | {ranks} | {} |", means.join(" | "))?;
        }
    }
    Ok(text)
}

/// The totals of one reservation by each rank.
fn count(strategy: Strategy, arrival: Arrival, ranks: usize) -> Result<Counts> {
    let layout = Pointer::<CountingFabric<'_>>::layout(strategy, ranks);
    let (words, bytes) = (vec![0; layout.words], vec![0; layout.bytes]);
    let home = Mutex::new(Home { words, bytes, counts: Counts::default() });
    let (wakers, inboxes): (Vec<_>, Vec<_>) = (0..ranks).map(|_| mpsc::channel()).unzip();
    let (waiting, waiters) = mpsc::channel();
    let mut pointers = inboxes.into_iter().enumerate().map(|(rank, inbox)| {
        let fabric =
            CountingFabric { rank, home: &home, wakers: &wakers, inbox, waiting: &waiting };
        Pointer::new(fabric, strategy)
    });

    let starts: sharedfp::Result<Vec<u64>> = match arrival {
        Arrival::OneByOne => pointers.map(|pointer| pointer.reserve(LEN)).collect(),
        Arrival::AllQueued => thread::scope(|scope| {
            let first = pointers.next().expect("there is a rank");
            let mut held = first.hold()?;
            let others: Vec<_> = pointers.map(|p| scope.spawn(move || p.reserve(LEN))).collect();
            waiters.iter().take(others.len()).for_each(drop);
            let start = held.offset;
            held.offset += LEN;
            held.release()?;
            let others = others.into_iter().map(|rank| rank.join().expect("no rank panics"));
            [Ok(start)].into_iter().chain(others).collect()
        }),
    };
    let expected = (0..ranks as u64).map(|rank| rank * LEN);
    ensure!(starts?.into_iter().eq(expected), "the reservations are not end to end");
    Ok(home.into_inner().expect("no rank panics").counts)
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
    home: &'a Mutex<Home>,
    wakers: &'a [Sender<u64>],
    inbox: Receiver<u64>,
    /// Tells the simulation that a rank has joined the queue.
    waiting: &'a Sender<()>,
}

impl CountingFabric<'_> {
    fn visit_home(&self, rma_bytes: usize, served_bytes: usize) -> MutexGuard<'_, Home> {
        let mut home = self.home.lock().expect("no rank panics");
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
        self.wakers.len()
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
        let mut home = self.visit_home(0, size_of::<T>() + size_of::<T::Reply>());
        home.counts.calls += 1;
        transaction.run(&mut *home, payload)
    }

    fn wake(&self, rank: usize, value: u64) -> sharedfp::Result<()> {
        self.visit_home(WORD, WORD).counts.wake_ups += 1;
        self.wakers[rank].send(value).expect("the rank waits");
        Ok(())
    }

    fn wait(&self, _: Option<Instant>) -> sharedfp::Result<Option<u64>> {
        self.waiting.send(()).expect("the simulation outlives its ranks");
        Ok(self.inbox.recv().ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn auto_takes_one_operation_at_every_size() {
        for ranks in SIZES {
            let counts = count(Strategy::Auto, Arrival::OneByOne, ranks).unwrap();
            assert_eq!((counts.calls, counts.gets + counts.puts + counts.wake_ups), (ranks, 0));
        }
    }

    #[test]
    fn a_full_queue_takes_two_epochs_a_rank_and_one_wake_up_a_waiter() {
        for ranks in SIZES {
            let counts = count(Strategy::QueueLock, Arrival::AllQueued, ranks).unwrap();
            assert_eq!((counts.calls, counts.wake_ups), (2 * ranks, ranks - 1));
        }
    }
}
