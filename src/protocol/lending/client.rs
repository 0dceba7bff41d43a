//! A rank's side: it uses its own station if that has the pointer, and otherwise asks the holder.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use sharedfp_rma::Backoff;
use sharedfp_rma::sync::{Memory, Word};

use super::station::{BORROWER, COLLECTIONS, COLLECTOR, Found, members};
use super::{AgentRequest, Agents, Placement, Reply, Station, StationShape};
use crate::protocol::combiner::Combiner;
use crate::protocol::fabric::{Fabric, Payload};
use crate::protocol::queue_lock::QueueLock;
use crate::protocol::ring::{Cursor, Failure, Ring, Sink};
use crate::protocol::words::AtomicOp;
use crate::{Error, Result, wire};

/// One rank's side of the protocol. One thread at a time makes the calls that take the cursor.
#[derive(Debug)]
pub struct Lending<M, A> {
    station: Station<M>,
    combiner: Combiner<M>,
    agents: A,
    home: usize,
    /// The last holder that this rank heard of. It is private, because a station's word that pointed
    /// back in time could close a circle.
    hint: AtomicUsize,
    has_unattended_bytes: AtomicBool,
}

impl<M: Memory + Clone, A: Agents> Lending<M, A> {
    /// For `rank`, which has `lane` of station `number`. Lane 0 sets the station up, so no call may
    /// come before that returns.
    pub fn new(
        memory: M,
        shape: StationShape,
        agents: A,
        [number, home]: [usize; 2],
        [lane, rank]: [usize; 2],
    ) -> (Self, Cursor) {
        let (place, longest) = ([lane, shape.ring.ranks], shape.ring.longest());
        let combiner = Combiner::new(memory.clone(), shape.combiner_at(), place, longest);
        let (mut station, cursor) = Station::new(memory, shape, number, lane);
        station.ring.rank = rank;
        if lane == 0 {
            station.begin(home);
        }
        let (hint, has_unattended_bytes) = (home.into(), false.into());
        (Self { station, combiner, agents, home, hint, has_unattended_bytes }, cursor)
    }

    /// Whether this rank's node has the pointer.
    #[inline]
    pub fn is_holder(&self) -> bool {
        matches!(self.station.find(), Found::Here(_))
    }

    /// This node's. It knows of a write that failed anywhere, once the node has heard of that.
    #[inline]
    pub fn ring(&self) -> &Ring<M> {
        &self.station.ring
    }

    /// Says, once, that this rank may no longer write out what other nodes send.
    pub fn leave(&self) {
        self.station.leave();
    }

    /// Whether this rank has forwarded bytes since it last flushed, to a node that no rank writes out.
    pub fn has_unattended_bytes(&self) -> bool {
        self.has_unattended_bytes.load(Relaxed)
    }

    /// Applies `op` to the pointer, wherever that is, and returns its old value. Additions saturate
    /// past the last offset.
    pub fn atomic(&self, op: AtomicOp) -> Result<u64> {
        let amount = match op {
            AtomicOp::Load => 0,
            AtomicOp::Add(amount) => amount,
            AtomicOp::Swap(offset) => match self.station.update(|_| Some(Found::Here(offset))) {
                Some(Found::Here(old)) => return Ok(old),
                _ => return self.ask_for_pointer(AgentRequest::Swap(offset)),
            },
        };
        if let Some(Found::Here(old)) = self.station.add(amount) {
            return Ok(old);
        }
        let send = |sum, _: &[u8]| self.ask_for_pointer(AgentRequest::Add(sum)).map(Some);
        self.combiner.add(amount, &[], &mut Vec::new(), send)?.ok_or_else(wire::garbled)
    }

    /// Buffers a record that fits the ring and gives its offset, unless the pointer is at another node
    /// or the record would pass the limit.
    #[inline]
    pub fn append_here(
        &self,
        cursor: &mut Cursor,
        placement: Placement,
        record: &[u8],
        sink: &impl Sink,
    ) -> Option<u64> {
        // A rank that only looks must not keep a collection waiting.
        let _visit = self.is_holder().then(|| self.station.visit())?;
        let Found::Here(offset) = self.station.place(placement, record.len())? else { return None };
        self.ring().append(cursor, offset, record, &self.reporting(self.station.number, sink));
        Some(offset)
    }

    /// Has the holder buffer such a record, which is not empty, and gives its offset. Gives `None` if the
    /// limit was in the way, perhaps of a record that it travelled with.
    pub fn forward(
        &self,
        (placement, record): (Placement, &[u8]),
        scratch: &mut Vec<u8>,
        sink: &impl Sink,
    ) -> Result<Option<u64>> {
        let mut due = None;
        let mut send = |_, input: &[u8]| loop {
            match self.ask_holder(AgentRequest::Append(placement), input, &mut [])? {
                (holder, Reply::Appended { offset, turn, due_before, is_attended }) => {
                    self.station.owe(holder, turn);
                    self.has_unattended_bytes.fetch_or(!is_attended, Relaxed);
                    due = due_before.map(|before| (holder, [turn, before]));
                    return Ok(Some(offset));
                }
                (holder, Reply::Full) => self.collect(holder, [u64::MAX; 2], sink)?,
                _ => return self.ring().check().map(|()| None),
            }
        };
        let offset = match placement {
            Placement::Next { .. } => self.combiner.add(record.len() as u64, record, scratch, send),
            Placement::At(_) => send(0, record),
        }?;
        // By now the combiner is free for the node's other ranks.
        due.map_or(Ok(()), |(holder, due)| self.collect(holder, due, sink)).map(|()| offset)
    }

    /// Says that this rank has appended all ranks' pieces of ordered call number `step`.
    pub fn finish_step(&self, step: u64) {
        self.station.finish_step(step);
    }

    /// Waits until a rank of `station` has said so, or `check` fails. The ranks then need not meet again
    /// in that call.
    pub fn await_step(
        &self,
        station: usize,
        step: u64,
        check: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let request = AgentRequest::Await { steps: step };
        let ask = |_: &Backoff| match self.ask(station, request, &[], &mut []) {
            Ok(Reply::Busy) => check().err().map(Err),
            reply => Some(reply.map(drop)),
        };
        Backoff::new().repeat(ask, |backoff| self.ring().memory.pause(backoff))
    }

    /// Makes `len` bytes at `offset` count as lost, for a caller that may not fail alone.
    pub fn lose(&self, error: &Error, offset: u64, len: usize) {
        let failure = Failure::of(error, self.ring().rank, offset, len);
        self.ring().note_failure(failure);
        let _ = self.ask_holder(AgentRequest::Report(failure), &[], &mut []);
    }

    /// Puts all that any rank had appended before this call into the file.
    pub fn flush(&self, cursor: &mut Cursor, sink: &impl Sink) -> Result<()> {
        if self.station.has_all_bytes() {
            self.has_unattended_bytes.store(false, Relaxed);
            self.flush_here(cursor, sink);
            return Ok(());
        }
        // A collection that begins later serves this rank too. The addition orders the two.
        let count = self.station.word(COLLECTIONS);
        let begun = count.fetch_add(0, AcqRel);
        let _for_the_node = self.ring().memory.lock(self.station.index(COLLECTOR));
        if count.load(Relaxed) > begun {
            return Ok(());
        }
        let before = count.fetch_add(1, AcqRel);
        self.collect_all(cursor, sink).inspect_err(|_| count.store(before, Relaxed))
    }

    /// The same for what this node's ranks have appended or forwarded.
    pub fn flush_node(&self, cursor: &mut Cursor, sink: &impl Sink) -> Result<()> {
        self.flush_here(cursor, sink);
        let _for_the_node = self.ring().memory.lock(self.station.index(COLLECTOR));
        self.collect_owed(cursor, sink)
    }

    /// The same for what this node's ring has. It asks no agent, unless a write fails.
    pub fn flush_here(&self, cursor: &mut Cursor, sink: &impl Sink) {
        self.ring().memory.wait_for(|| (!self.station.is_finishing_its_run()).then_some(()));
        let _visit = self.station.visit();
        self.ring().flush(cursor, &self.reporting(self.station.number, sink));
    }

    /// Brings the pointer to this node, which must have an agent. `queue` has a [`QueueLock`].
    ///
    /// While the holder is filling its ring, `defer` lets time pass and tells whether to wait on.
    pub fn borrow(
        &self,
        cursor: &mut Cursor,
        queue: &impl Fabric,
        sink: &impl Sink,
        defer: Option<&mut dyn FnMut() -> bool>,
    ) -> Result<()> {
        let _for_the_node = self.ring().memory.lock(self.station.index(BORROWER));
        if self.is_holder() {
            return Ok(());
        }
        self.flush_here(cursor, sink);
        // The lock's value starts at 0, which must stand for the home.
        let holder = QueueLock(queue).acquire()? as usize ^ self.home;
        let recalled = self.recall(holder, defer);
        let redirected = recalled.clone().and_then(|()| self.redirect_home(holder));
        let holder = if recalled.is_ok() { self.station.number } else { holder };
        redirected.and(QueueLock(queue).release((holder ^ self.home) as u64))
    }

    /// The caller has the queue lock, so the pointer stays here meanwhile.
    fn redirect_home(&self, last_holder: usize) -> Result<()> {
        if ![last_holder, self.station.number].contains(&self.home) {
            self.ask(self.home, AgentRequest::Redirect(self.station.number), &[], &mut [])?;
        }
        Ok(())
    }

    fn recall(&self, holder: usize, mut defer: Option<&mut dyn FnMut() -> bool>) -> Result<()> {
        let (station, away) = (self.station.number, self.station.find());
        let mut unwritten = self.station.empty_set();
        loop {
            self.station.set(Found::Away(station));
            let request = AgentRequest::Recall { station, is_patient: defer.is_some() };
            let reply = self.ask(holder, request, &[], &mut unwritten);
            if let Ok(Reply::Lent { pointer, turn }) = reply {
                self.station.begin_turn(turn + 1, pointer, &mut unwritten);
                return Ok(());
            }
            self.station.set(away);
            match (reply?, &mut defer) {
                (Reply::Busy, Some(wait)) => defer = if wait() { defer } else { None },
                _ => return Err(wire::garbled()),
            }
        }
    }

    /// The caller is the node's collector, as for the next.
    fn collect_all(&self, cursor: &mut Cursor, sink: &impl Sink) -> Result<()> {
        let mut unwritten = self.station.empty_set();
        let (holder, Reply::Seen { turn }) =
            self.ask_holder(AgentRequest::Look, &[], &mut unwritten)?
        else {
            return Err(wire::garbled());
        };
        members(&unwritten).for_each(|station| self.station.owe(station, turn));
        self.collect_owed(cursor, sink)?;
        // A node that has lost its own bytes asks no other, and so would not hear of the rest.
        if let Some(failure) = self.ring().failure() {
            for station in members(&unwritten).filter(|&it| it != self.station.number) {
                self.ask_patiently(station, AgentRequest::Report(failure), &[], &mut [])?;
            }
        }
        if members(&unwritten).any(|station| station != holder) {
            self.ask(holder, AgentRequest::Forget { turn }, &[], &mut [])?;
        }
        Ok(())
    }

    fn collect_owed(&self, cursor: &mut Cursor, sink: &impl Sink) -> Result<()> {
        self.has_unattended_bytes.store(false, Relaxed);
        for (station, turn) in self.station.take_owed() {
            if station == self.station.number {
                self.flush_here(cursor, sink);
            } else {
                let collected = self.collect(station, [turn, u64::MAX], sink);
                collected.inspect_err(|_| self.station.owe(station, turn))?;
            }
        }
        Ok(())
    }

    /// Writes the chunks that start below `before`, if `station` may have bytes of `turn` or earlier.
    fn collect(&self, station: usize, [turn, before]: [u64; 2], sink: &impl Sink) -> Result<()> {
        let request = AgentRequest::Collect { rank: self.ring().rank, turn, before };
        let (mut reply, mut bytes) =
            (self.ask_patiently(station, request, &[], &mut [])?, Vec::new());
        while let Reply::Draining(run) = reply {
            let Some(run) = run else {
                return self.ask(station, AgentRequest::Finish, &[], &mut []).map(drop);
            };
            bytes.resize((run.end - run.start) as usize, 0);
            reply = self.ask(station, AgentRequest::Take, &[], &mut bytes)?;
            // The replies bring a failure back to this node.
            let _ = self.reporting(station, sink)(run.start, &bytes);
        }
        Ok(())
    }

    /// A sink for the bytes of `station`, whose failures are told to that and to the holder.
    #[inline(always)]
    fn reporting(&self, station: usize, sink: &impl Sink) -> impl Sink {
        move |offset, bytes: &[u8]| {
            sink(offset, bytes).inspect_err(|error| {
                let failure = Failure::of(error, self.ring().rank, offset, bytes.len());
                // A thread that may not call MPI leaves it at its own node, where a flush finds it.
                let _ = self.follow(station, AgentRequest::Report(failure), &[], &mut []);
            })
        }
    }

    fn ask_for_pointer(&self, request: AgentRequest) -> Result<u64> {
        match self.ask_holder(request, &[], &mut [])?.1 {
            Reply::Pointer(old) => Ok(old),
            _ => self.ring().check().and(Err(wire::garbled())),
        }
    }

    fn ask_holder(
        &self,
        request: AgentRequest,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<(usize, Reply)> {
        let answered = self.follow(self.hint.load(Relaxed), request, input, output);
        answered.inspect(|&(holder, _)| self.hint.store(holder, Relaxed))
    }

    /// Follows the pointer from station to station. Each step leads to a later holder, but for one
    /// short cut by the home, which spares a rank that is far behind a visit to every node.
    fn follow(
        &self,
        first: usize,
        request: AgentRequest,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<(usize, Reply)> {
        let (mut station, mut misses) = (first, 0);
        loop {
            match self.ask_patiently(station, request, input, output)? {
                Reply::Away(next) => {
                    misses += 1;
                    station = if misses == 2 && first != self.home { self.home } else { next };
                }
                reply => return Ok((station, reply)),
            }
        }
    }

    fn ask_patiently(
        &self,
        station: usize,
        request: AgentRequest,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<Reply> {
        let ask = |_: &Backoff| match self.ask(station, request, input, output) {
            Ok(Reply::Busy) => None,
            reply => Some(reply),
        };
        Backoff::new().repeat(ask, |backoff| self.ring().memory.pause(backoff))
    }

    fn ask(
        &self,
        station: usize,
        request: AgentRequest,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<Reply> {
        let (reply, failure) = self.agents.ask(station, request, Payload { input, output })?;
        if let Some(failure) = failure.filter(|_| station != self.station.number) {
            self.ring().note_failure(failure);
        }
        Ok(reply)
    }
}
