//! Wherever the pointer is lent, records get their offsets in real-time order, each byte is written
//! once, and a flush misses nothing.

use std::rc::Rc;

use loom::sync::Mutex;
use sharedfp::Result;
use sharedfp::internals::lending::{
    Agent, AgentRequest, Agents, Answer, Lending, Placement, Reply, StationShape,
};
use sharedfp::internals::{
    AtomicOp, Blocked, Cursor, Geometry, MAX_OFFSET, Payload, QueueLock, Sink,
};
use sharedfp_loom_tests::{Completions, Job, LoomFabric, LoomFile, LoomMemory, Network, Node};

use self::Call::{Borrow, Fill, Flush, FlushNode, Reserve, Write};

/// The smallest. A forwarded request has up to 8 bytes, and a page holds one.
const CHUNK: usize = 32;
const NEXT: Placement = Placement::Next { limit: MAX_OFFSET };

#[derive(Debug, Clone, Copy)]
enum Call {
    Write(usize),
    Reserve(usize),
    /// Reserves, and then appends there.
    Fill(usize),
    Borrow,
    Flush,
    /// Writes what its own node has appended or forwarded.
    FlushNode,
}

/// For each node, the calls of each rank. The home is the first.
type Script = &'static [&'static [&'static [Call]]];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fault {
    None,
    Memory(Node),
    /// A recall brings the pointer without the set of unwritten stations.
    RecallLosesTheSet,
    /// A station claims that an earlier turn is written.
    EarlyDone,
    /// A node's sum is added twice.
    RepeatedAdd,
    /// The pointer arrives as it was before its last move.
    StalePointer,
    /// Replies tell of no failure.
    Silence,
}

/// Each agent runs in the thread that asks it, one request at a time, as its server would.
#[derive(Clone)]
struct Servers(Rc<[Mutex<Agent<LoomMemory>>]>, Fault);

impl Agents for Servers {
    fn ask(&self, station: usize, request: AgentRequest, payload: Payload<'_>) -> Result<Answer> {
        let mut agent = self.0[station].lock().unwrap();
        if let (Fault::RepeatedAdd, AgentRequest::Add(1..)) = (self.1, request) {
            agent.answer(request, Payload::default())?;
        }
        let Payload { input, output } = payload;
        if let (Fault::EarlyDone, AgentRequest::Collect { turn: 1, .. }, 0) =
            (self.1, request, station)
        {
            return Ok((Reply::Done, None));
        }
        Ok(match (self.1, agent.answer(request, Payload { input, output })?) {
            (Fault::RecallLosesTheSet, answer @ (Reply::Lent { .. }, _)) => {
                output.fill(0);
                answer
            }
            (Fault::StalePointer, (Reply::Lent { turn, .. }, _)) => {
                (Reply::Lent { pointer: 0, turn }, None)
            }
            (Fault::Silence, (reply, _)) => (reply, None),
            (_, answer) => answer,
        })
    }
}

struct Rank {
    lending: Lending<LoomMemory, Servers>,
    cursor: Cursor,
    queue: LoomFabric,
}

impl Rank {
    fn write(&mut self, place: Placement, record: &[u8], sink: &impl Sink) -> Result<u64> {
        match self.lending.append_here(&mut self.cursor, place, record, sink) {
            Some(offset) => Ok(offset),
            None => Ok(self
                .lending
                .forward((place, record), &mut Vec::new(), sink)?
                .expect("the failure was missed")),
        }
    }
}

/// Every rank, and one more on a node with no agent, for the final checks.
fn connect(fault: Fault, script: Script) -> (Job<LoomFabric>, Vec<Rank>, Rank) {
    let shapes = script
        .iter()
        .map(|it| it.len())
        .chain([1])
        .map(|ranks| Geometry { ranks, chunk: CHUNK, pages: ranks + 2, reserved: 1 })
        .map(|ring| StationShape { ring, stations: script.len() + 1 });
    let shapes: Vec<_> = shapes.collect();
    let size = shapes.iter().map(|shape| shape.ring.ranks).sum();
    let job = Job::new(Network::Sound, QueueLock::<LoomFabric>::layout(size), size);
    let node = if let Fault::Memory(node) = fault { node } else { Node::Sound };
    let lens: Vec<_> = shapes.iter().map(|shape| shape.words()).collect();
    let memories = LoomMemory::several(node, job.schedule(), &lens);
    let agent = |number: usize| Agent::new(memories[number].clone(), shapes[number], number).into();
    let servers = Servers((0..script.len()).map(agent).collect(), fault);
    let places = shapes
        .iter()
        .enumerate()
        .flat_map(|(it, shape)| (0..shape.ring.ranks).map(move |lane| (it, lane)));
    let rank = |(rank, (number, lane)): (usize, (usize, usize))| {
        let (memory, shape) = (memories[number].clone(), shapes[number]);
        let (lending, cursor) =
            Lending::new(memory, shape, servers.clone(), [number, 0], [lane, rank]);
        Rank { lending, cursor, queue: job.fabric(rank) }
    };
    let mut ranks: Vec<_> = places.enumerate().map(rank).collect();
    let last = ranks.pop().unwrap();
    (job, ranks, last)
}

struct Log {
    file: LoomFile,
    /// Each call's offset and bytes, which are zeros if it only reserved.
    returned: Completions<(u64, Vec<u8>)>,
}

impl Log {
    fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        let replaced = self.file.write_beside_others(offset, data);
        assert!(replaced.iter().all(|&byte| byte == 0), "offset {offset} is written twice");
        Ok(())
    }

    fn reserve(&self, record: Vec<u8>, call: impl FnOnce(&[u8]) -> Result<u64>) {
        let earlier = self.returned.finished();
        let offset = call(&record).unwrap();
        assert!(
            earlier.iter().all(|it| it.0 < offset),
            "{offset} is below an earlier call's offset"
        );
        self.returned.add((offset, record));
    }

    fn flush(&self, rank: &mut Rank) {
        let returned = self.returned.finished();
        let sink = |offset, data: &[u8]| self.write(offset, data);
        rank.lending.flush(&mut rank.cursor, &sink).unwrap();
        self.expect(returned);
    }

    fn expect(&self, returned: impl IntoIterator<Item = (u64, Vec<u8>)>) {
        let mut contents = self.file.contents();
        contents.resize(8 * CHUNK, 0);
        for (offset, record) in returned {
            assert!(contents[offset as usize..].starts_with(&record), "a flush missed {offset}");
        }
    }
}

fn play(fault: Fault, script: Script) {
    let (job, ranks, mut last) = connect(fault, script);
    let (file, returned) = (LoomFile::new(job.schedule()), Completions::new(job.schedule()));
    let log = Rc::new(Log { file, returned });
    let (calls, shared) = (script.concat(), Rc::clone(&log));
    job.run_threads(ranks.into_iter().enumerate().collect(), move |(number, mut rank)| {
        let (calls, log) = (calls[number], &shared);
        let sink = |offset, data: &[u8]| log.write(offset, data);
        for (byte, &call) in (10 * number as u8 + 1..).zip(calls) {
            match call {
                Write(len) => {
                    log.reserve(vec![byte; len], |record| rank.write(NEXT, record, &sink))
                }
                Fill(len) => log.reserve(vec![byte; len], |record| {
                    let offset = rank.lending.atomic(AtomicOp::Add(len as u64))?;
                    rank.write(Placement::At(offset), record, &sink)
                }),
                Reserve(len) => {
                    log.reserve(vec![0; len], |_| rank.lending.atomic(AtomicOp::Add(len as u64)));
                }
                Borrow => rank.lending.borrow(&mut rank.cursor, &rank.queue, &sink, None).unwrap(),
                Flush => log.flush(&mut rank),
                FlushNode => {
                    let is_own = |it: &(u64, Vec<u8>)| usize::from(it.1[0] / 10) == number;
                    let own = log.returned.finished().into_iter().filter(is_own);
                    rank.lending.flush_node(&mut rank.cursor, &sink).unwrap();
                    log.expect(own);
                }
            }
        }
    });

    log.flush(&mut last);
    let mut returned = log.returned.finished();
    returned.sort();
    let end = returned.iter().fold(0, |end, (offset, record)| {
        assert_eq!(*offset, end, "the records are not end to end");
        end + record.len() as u64
    });
    assert_eq!(last.lending.atomic(AtomicOp::Load), Ok(end), "the records are not end to end");
}

/// Whichever rank loses a record, its owner learns of that by its own flush, and so does a third node.
fn fail_to_drain(fault: Fault) {
    let (job, ranks, mut last) = connect(fault, &[&[&[]], &[&[]]]);
    // Any error will do.
    let sink = |_, _: &[u8]| Err(Blocked(0).into());
    job.run_threads(ranks.into_iter().enumerate().collect(), move |(number, mut rank)| {
        let offset = (number == 1).then(|| rank.write(NEXT, &[1, 1], &sink).unwrap());
        rank.lending.flush(&mut rank.cursor, &sink).unwrap();
        let lost = || rank.lending.ring().check().expect_err("the failure was missed").unfilled();
        assert!(offset.is_none_or(|offset| lost() == Some(offset..offset + 2)));
    });
    last.lending.flush(&mut last.cursor, &sink).unwrap();
    last.lending.ring().check().expect_err("the failure was missed");
}

/// A former holder's write fails. The next write of any node after that fails too, with no flush.
fn fail_after_the_hand_over(fault: Fault) {
    let (job, ranks, mut last) = connect(fault, &[&[&[]], &[&[]]]);
    let sink = |_, _: &[u8]| Err(Blocked(0).into());
    job.run_threads(ranks.into_iter().enumerate().collect(), move |(number, mut rank)| {
        if number == 0 {
            rank.write(NEXT, &[1, 1], &sink).unwrap();
            rank.lending.flush_node(&mut rank.cursor, &sink).unwrap();
        } else {
            rank.lending.borrow(&mut rank.cursor, &rank.queue, &sink, None).unwrap();
        }
    });
    last.write(NEXT, &[2], &sink).expect_err("the failure was missed");
}

/// One rank buffers an ordered call's pieces after the other has returned from it, and may have borrowed.
fn flush_after_a_step(awaits: bool) {
    let (job, ranks, _) = connect(Fault::None, &[&[&[]], &[&[]]]);
    let file = Rc::new(LoomFile::new(job.schedule()));
    job.run_threads(ranks.into_iter().enumerate().collect(), move |(number, mut rank)| {
        let sink = |offset, data: &[u8]| {
            file.write_beside_others(offset, data);
            Ok(())
        };
        if number == 0 {
            rank.write(Placement::At(0), &[1, 2], &sink).unwrap();
            return rank.lending.finish_step(1);
        }
        rank.lending.borrow(&mut rank.cursor, &rank.queue, &sink, None).unwrap();
        rank.lending.await_step(0, awaits.into(), || Ok(())).unwrap();
        rank.lending.flush(&mut rank.cursor, &sink).unwrap();
        assert_eq!(file.contents(), [1, 2], "a flush missed a step");
    });
}

const LEFT_BEHIND: Script = &[&[&[Write(3), Write(2)]], &[&[Borrow, Flush, Flush]]];
const FORGET_AND_RECALL: Script =
    &[&[&[Write(3)]], &[&[Borrow, Write(2), Flush]], &[&[Borrow, Flush]]];
const SECOND_TURN: Script = &[&[&[Write(3), Borrow, Write(2)]], &[&[Borrow]], &[&[Flush]]];
const OWN_BYTES: Script = &[&[&[Write(2), FlushNode]], &[&[Write(3), FlushNode]], &[&[Borrow]]];
const NEIGHBOUR_LINGERS: Script = &[&[&[Write(3)], &[Borrow]], &[&[Borrow, Flush]]];
const FORWARD: Script = &[&[&[Write(3), Flush]], &[&[Write(4), Flush]]];
const RECALL: Script = &[&[&[Write(3), Write(2)]], &[&[Borrow, Write(4)]]];
const RECALL_AND_FLUSH: Script = &[&[&[Write(3), Flush]], &[&[Borrow, Flush]]];
const THERE_AND_BACK: Script = &[&[&[Write(3), Borrow, Write(2)]], &[&[Borrow, Write(4), Flush]]];
const FULL_POOL: Script = &[&[&[Flush]], &[&[Write(1), Write(1), Write(1), Write(1)]]];
const CHASE: Script = &[&[], &[&[Borrow, Write(2)]], &[&[Write(3), Reserve(1), Flush]]];
const TWO_BORROWERS: Script = &[&[&[Write(1)]], &[&[Borrow, Write(2)]], &[&[Borrow, Write(3)]]];
const FAR_BEHIND: Script =
    &[&[], &[&[Borrow, Write(1)]], &[&[Write(2), Borrow]], &[&[Write(3), Borrow, Write(1)]]];
const TWO_FLUSHES: Script = &[&[&[Write(2)]], &[&[Flush], &[Write(3), Flush]]];
const FILLED: Script = &[&[&[Fill(3), Flush]], &[&[Fill(4), Borrow]]];
const COMBINED: Script = &[&[], &[&[Write(3), Write(1)], &[Write(4)]]];
const THREE_COMBINED: Script = &[&[], &[&[Write(5)], &[Write(4)], &[Reserve(2)]]];
const COMBINED_SUMS: Script = &[&[&[Reserve(1)]], &[&[Reserve(2), Reserve(3)], &[Reserve(4)]]];
const NEIGHBOUR_BORROWS: Script = &[&[], &[&[Write(3), Flush], &[Borrow, Write(4)]]];

models! {
    records_are_forwarded_and_collected_bounded: Preemptions(2), play(Fault::None, FORWARD);
    a_recall_races_with_appends_bounded: Preemptions(2), play(Fault::None, RECALL);
    a_recall_races_with_flushes_bounded: Preemptions(2), play(Fault::None, RECALL_AND_FLUSH);
    the_pointer_goes_and_comes_back_bounded: Preemptions(1), play(Fault::None, THERE_AND_BACK);
    a_full_agent_is_drained_by_its_client_bounded: Preemptions(2), play(Fault::None, FULL_POOL);
    a_third_node_follows_the_pointer_bounded: Preemptions(2), play(Fault::None, CHASE);
    two_nodes_queue_for_the_pointer_bounded: Preemptions(1), play(Fault::None, TWO_BORROWERS);
    the_home_learns_of_each_holder_bounded: Preemptions(1), play(Fault::None, FAR_BEHIND);
    one_collection_serves_a_node_bounded: Preemptions(2), play(Fault::None, TWO_FLUSHES);
    a_reserved_range_is_filled_during_a_recall_bounded: Preemptions(2), play(Fault::None, FILLED);
    a_node_combines_its_records_bounded: Preemptions(2), play(Fault::None, COMBINED);
    what_does_not_fit_travels_alone_bounded: Preemptions(1), play(Fault::None, THREE_COMBINED);
    a_node_combines_its_additions_bounded: Preemptions(2), play(Fault::None, COMBINED_SUMS);
    a_rank_forwards_while_its_neighbour_borrows_bounded: Preemptions(2), play(Fault::None, NEIGHBOUR_BORROWS);
    a_flush_finds_a_former_holders_bytes_bounded: Preemptions(2), play(Fault::None, LEFT_BEHIND);
    the_set_is_forgotten_only_within_its_turn_bounded: Preemptions(1), play(Fault::None, FORGET_AND_RECALL);
    a_node_writes_its_run_before_its_next_turn_bounded: Preemptions(1), play(Fault::None, SECOND_TURN);
    a_node_finds_its_own_bytes_bounded: Preemptions(1), play(Fault::None, OWN_BYTES);
    a_borrower_waits_for_its_neighbours_last_append_bounded: Preemptions(1), play(Fault::None, NEIGHBOUR_LINGERS);
    a_former_holders_failure_follows_the_pointer_bounded: Preemptions(2), fail_after_the_hand_over(Fault::None);
    a_flush_waits_for_the_last_ordered_call_bounded: Preemptions(2), flush_after_a_step(true);
    every_node_sees_a_failed_drain_bounded: Preemptions(2), fail_to_drain(Fault::None);

    #[should_panic(expected = "a flush missed")]
    a_recall_that_loses_the_set_is_found: Preemptions(1), play(Fault::RecallLosesTheSet, RECALL);
    #[should_panic(expected = "a flush missed")]
    a_run_that_is_wrongly_called_written_is_found: Preemptions(1), play(Fault::EarlyDone, LEFT_BEHIND);
    #[should_panic(expected = "a flush missed")]
    a_flush_that_does_not_wait_for_a_step_is_found: Preemptions(1), flush_after_a_step(false);
    #[should_panic(expected = "is below an earlier call")]
    a_stale_pointer_is_found: Preemptions(1), play(Fault::StalePointer, RECALL);
    #[should_panic(expected = "not end to end")]
    a_sum_that_is_added_twice_is_found: Preemptions(1), play(Fault::RepeatedAdd, COMBINED_SUMS);
    #[should_panic(expected = "the failure was missed")]
    a_failure_that_stays_at_its_node_is_found: Preemptions(1), fail_to_drain(Fault::Silence);
    #[should_panic(expected = "a flush missed")]
    a_recall_that_cannot_see_a_visit_is_found: Preemptions(2), play(Fault::Memory(Node::RelaxedUpdates), RECALL);
    #[should_panic(expected = "not end to end")]
    a_slot_that_does_not_release_is_found: Preemptions(2), play(Fault::Memory(Node::RelaxedStores), COMBINED);
}
