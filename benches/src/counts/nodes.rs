//! What records cost the network and the file system, counted on the shipped combiner and stations.

use std::cell::Cell;
use std::fmt::Write;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Result, ensure};
use sharedfp::internals::lending::{
    Agent, AgentRequest, Agents, Answer, Lending, Placement, StationShape,
};
use sharedfp::internals::{
    AtomicOp, Backoff, Cursor, Geometry, MAX_OFFSET, Memory, Payload, QueueLock, Sink,
};
use sharedfp_rma::{Atomic, SharedMemory};

use super::{CountingFabric, LEN, Window};

/// Nodes, and ranks on each.
const JOBS: [[usize; 2]; 5] = [[16, 1], [16, 16], [16, 128], [4, 128], [128, 128]];
const CHUNK: usize = 64 << 10;
const NEXT: Placement = Placement::Next { limit: MAX_OFFSET };
const RECORD: [u8; LEN as usize] = [1; LEN as usize];
/// The records of a node in one burst, however many ranks share them.
const BURST: usize = 4096;
const WAVES: usize = 4;

const HEAD: &str = "
Counts for records of 64 B and chunks of 64 KiB. In a wave every rank makes one call, and a node's first
request is answered only when all its ranks are waiting. In a burst each node borrows the pointer once,
and its ranks share 4,096 records. Requests are those to any agent and to the queue lock.

| Pattern | Nodes | Ranks | Requests per wave or burst | Requests per record | Writes per 1,000 records |
|---|--:|--:|--:|--:|--:|
";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Pattern {
    Reservations,
    Trickle,
    Burst,
}

struct Totals {
    rounds: usize,
    records: usize,
    requests: usize,
    writes: usize,
}

pub fn markdown() -> Result<String> {
    let mut text = HEAD.to_owned();
    for (name, pattern) in [
        ("Waves, unbuffered", Pattern::Reservations),
        ("Waves, buffered", Pattern::Trickle),
        ("Bursts, buffered", Pattern::Burst),
    ] {
        for [nodes, ranks] in JOBS {
            let Totals { rounds, records, requests, writes } = count(pattern, nodes, ranks)?;
            let per_record = |total| total as f64 / records as f64;
            let (size, each) = (nodes * ranks, requests as f64 / rounds as f64);
            let (requests, writes) = (per_record(requests), 1e3 * per_record(writes));
            writeln!(
                text,
                "| {name} | {nodes} | {size} | {each:.0} | {requests:.4} | {writes:.1} |"
            )?;
        }
    }
    Ok(text)
}

/// The ranks of the current wave that have neither sent a request nor begun to wait.
static ARRIVING: AtomicUsize = AtomicUsize::new(0);
/// One simulation runs at a time.
static SIMULATION: Mutex<()> = Mutex::new(());

thread_local!(static IS_ARRIVING: Cell<bool> = const { Cell::new(false) });

fn arrive() {
    ARRIVING.fetch_sub(IS_ARRIVING.take().into(), SeqCst);
}

#[derive(Clone)]
struct NodeMemory(Arc<SharedMemory>);

impl Memory for NodeMemory {
    type Word = Atomic<u64>;

    fn words(&self) -> &[Atomic<u64>] {
        &self.0
    }

    fn pause(&self, backoff: &mut Backoff) {
        arrive();
        backoff.pause();
    }
}

struct Network {
    agents: Vec<Mutex<Agent<NodeMemory>>>,
    requests: AtomicUsize,
}

impl Agents for &Network {
    fn ask(
        &self,
        station: usize,
        request: AgentRequest,
        payload: Payload<'_>,
    ) -> sharedfp::Result<Answer> {
        arrive();
        Backoff::new().repeat(|_| (ARRIVING.load(SeqCst) == 0).then_some(()), Backoff::pause);
        self.requests.fetch_add(1, SeqCst);
        self.agents[station].lock().expect("no rank panics").answer(request, payload)
    }
}

type Rank<'n> = (Lending<NodeMemory, &'n Network>, Cursor);

fn write((lending, cursor): &mut Rank<'_>, sink: &impl Sink) -> sharedfp::Result<Option<u64>> {
    match lending.append_here(cursor, NEXT, &RECORD, sink) {
        None => lending.forward((NEXT, &RECORD), &mut Vec::new(), sink),
        here => Ok(here),
    }
}

/// Runs one `call` on each of a node's ranks at once.
fn wave<'n>(
    ranks: &mut [Rank<'n>],
    call: impl Fn(&mut Rank<'n>) -> sharedfp::Result<Option<u64>> + Sync,
) -> sharedfp::Result<Vec<Option<u64>>> {
    ARRIVING.store(ranks.len(), SeqCst);
    let run = |rank| {
        IS_ARRIVING.set(true);
        (call(rank), arrive()).0
    };
    thread::scope(|scope| {
        let threads: Vec<_> = ranks.iter_mut().map(|rank| scope.spawn(|| run(rank))).collect();
        threads.into_iter().map(|thread| thread.join().expect("no rank panics")).collect()
    })
}

fn count(pattern: Pattern, nodes: usize, ranks: usize) -> Result<Totals> {
    let _alone = SIMULATION.lock().expect("no simulation panics");
    let ring = Geometry { ranks, chunk: CHUNK, pages: ranks + 32, reserved: 2 };
    let (shape, size) = (StationShape { ring, stations: nodes }, nodes * ranks);
    let memory = |_| Ok(NodeMemory(Arc::new(SharedMemory::private(shape.words())?)));
    let memories: Vec<_> = (0..nodes).map(memory).collect::<Result<_>>()?;
    let agent = |node: usize| Agent::new(memories[node].clone(), shape, node).into();
    let network = Network { agents: (0..nodes).map(agent).collect(), requests: 0.into() };
    let rank = |rank: usize| {
        let (node, lane) = (rank / ranks, rank % ranks);
        Lending::new(memories[node].clone(), shape, &network, [node, 0], [lane, rank])
    };
    let mut all: Vec<_> = (0..size).map(rank).collect();
    let window = Window::new(QueueLock::<CountingFabric<'_>>::layout(size), size);
    let (writes, written) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let sink = |_, bytes: &[u8]| {
        writes.fetch_add(1, SeqCst);
        written.fetch_add(bytes.iter().filter(|&&byte| byte == 1).count(), SeqCst);
        Ok(())
    };

    let (rounds, mut offsets) = (if pattern == Pattern::Burst { 1 } else { WAVES }, Vec::new());
    for node in (0..nodes).cycle().take(rounds * nodes) {
        let own = &mut all[node * ranks..][..ranks];
        offsets.extend(match pattern {
            Pattern::Reservations => wave(own, |(lending, _)| {
                let offset = lending.atomic(AtomicOp::Add(LEN))?;
                sink(offset, &RECORD).map(|()| Some(offset))
            })?,
            Pattern::Trickle => wave(own, |rank| write(rank, &sink))?,
            Pattern::Burst => {
                let (lending, cursor) = &mut own[0];
                lending.borrow(cursor, &window.fabric(node * ranks), &sink, None)?;
                let records = (0..BURST).map(|index| write(&mut own[index % ranks], &sink));
                records.collect::<sharedfp::Result<_>>()?
            }
        });
    }
    let requests = network.requests.load(SeqCst) + window.take_counts().calls;
    // This rank last heard of the pointer long ago.
    let (lending, cursor) = &mut all[ranks];
    lending.flush(cursor, &sink)?;

    let records = offsets.len();
    offsets.sort_unstable();
    ensure!(
        offsets.into_iter().eq((0..records as u64).map(|it| Some(it * LEN))),
        "the records are not end to end"
    );
    ensure!(written.into_inner() == records * RECORD.len(), "not every byte was written once");
    Ok(Totals { rounds, records, requests, writes: writes.into_inner() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wave_takes_two_requests_a_node_however_many_ranks_it_has() {
        for pattern in [Pattern::Reservations, Pattern::Trickle] {
            // With 32 the records would reach a chunk's middle, where a write-out adds a request.
            for ranks in [2, 31] {
                let requests = count(pattern, 4, ranks).unwrap().requests;
                assert!((3 * WAVES..=2 * 3 * WAVES).contains(&requests), "{pattern:?}: {requests}");
            }
        }
    }

    #[test]
    fn bursts_take_the_same_requests_and_whole_chunks_however_many_ranks() {
        let [few, many] = [2, 32].map(|ranks| count(Pattern::Burst, 4, ranks).unwrap());
        assert_eq!(few.requests, many.requests);
        assert_eq!([few.writes, many.writes], [4 * BURST * RECORD.len() / CHUNK; 2]);
    }
}
