//! A rank's side: it uses its own station if that has the pointer, and otherwise asks the holder.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use sharedfp_rma::Backoff;
use sharedfp_rma::sync::{Memory, Word};

use super::station::{BORROWER, COLLECTIONS, COLLECTOR, Found};
use super::{AgentRequest, Agents, Placement, Reply, Station, StationShape};
use crate::protocol::combiner::Combiner;
use crate::protocol::fabric::{Fabric, Payload};
use crate::protocol::queue_lock::QueueLock;
use crate::protocol::ring::{Cursor, Failure, Sink};
use crate::protocol::words::AtomicOp;
use crate::{Result, wire};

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
        let combiner = Combiner::new(
            memory.clone(),
            shape.combiner_at(),
            [lane, shape.ranks],
            shape.longest(),
        );
        let (mut station, cursor) = Station::new(memory, shape, number, lane);
        station.ring.rank = rank;
        if lane == 0 {
            station.begin(home);
        }
        (Self { station, combiner, agents, home, hint: home.into() }, cursor)
    }

    /// Whether this rank's node has the pointer.
    #[inline]
    pub fn is_holder(&self) -> bool {
        matches!(self.station.find(), Found::Here(_))
    }

    /// Fails once this node has heard of a write that failed.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.station.ring.check()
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

    /// Buffers a record of any length and gives its offset, unless the pointer is at another node or
    /// the record would pass the limit.
    #[inline]
    pub fn append_here(
        &self,
        cursor: &mut Cursor,
        placement: Placement,
        record: &[u8],
        sink: &impl Sink,
    ) -> Option<u64> {
        // A rank that only looks must not keep a recall waiting.
        let _visit = self.is_holder().then(|| self.station.visit())?;
        let Found::Here(offset) = self.station.place(placement, record.len())? else { return None };
        self.station.ring.append(cursor, offset, record, sink);
        Some(offset)
    }

    /// Has the holder buffer a record that is neither empty nor [too long](StationShape::longest), and gives
    /// its offset. Gives `None` if the limit was in the way, perhaps of a record that it travelled with.
    pub fn forward(
        &self,
        (placement, record): (Placement, &[u8]),
        scratch: &mut Vec<u8>,
        sink: &impl Sink,
    ) -> Result<Option<u64>> {
        let mut due = None;
        let mut send = |_, records: &[u8]| loop {
            match self.ask_holder(AgentRequest::Append(placement), records)?.1 {
                Reply::Appended { offset, due_before } => {
                    due = due_before;
                    return Ok(Some(offset));
                }
                // Small records take more room than their bytes, so a lane can fill before it is due.
                Reply::Full => self.collect(u64::MAX, sink)?,
                _ => return self.check().map(|()| None),
            }
        };
        let offset = match placement {
            Placement::Next { .. } => self.combiner.add(record.len() as u64, record, scratch, send),
            Placement::At(_) => send(0, record),
        }?;
        // By now the combiner is free for the node's other ranks.
        due.map_or(Ok(()), |before| self.collect(before, sink)).map(|()| offset)
    }

    /// Puts all that any rank had appended before this call into the file.
    pub fn flush(&self, cursor: &mut Cursor, sink: &impl Sink) -> Result<()> {
        if self.flush_here(cursor, sink) {
            return Ok(());
        }
        // A collection that begins later serves this rank too. The addition orders the two.
        let count = self.station.word(COLLECTIONS);
        let begun = count.fetch_add(0, AcqRel);
        let _for_the_node = self.station.ring.memory.lock(self.station.index(COLLECTOR));
        if count.load(Relaxed) > begun {
            return Ok(());
        }
        let before = count.fetch_add(1, AcqRel);
        self.collect(u64::MAX, sink).inspect_err(|_| count.store(before, Relaxed))
    }

    /// The same if this node has the pointer, which it tells. It asks no agent.
    pub fn flush_here(&self, cursor: &mut Cursor, sink: &impl Sink) -> bool {
        let Some(_visit) = self.is_holder().then(|| self.station.visit()) else { return false };
        let is_here = matches!(self.station.add(0), Some(Found::Here(_)));
        is_here.then(|| self.station.ring.flush(cursor, sink)).is_some()
    }

    /// Brings the pointer to this node, which must have an agent. `queue` has a [`QueueLock`].
    ///
    /// While the holder is using the pointer, `defer` lets time pass and tells whether to wait on.
    pub fn borrow(
        &self,
        cursor: &mut Cursor,
        queue: &impl Fabric,
        sink: &impl Sink,
        defer: impl FnMut() -> bool,
    ) -> Result<()> {
        let _for_the_node = self.station.ring.memory.lock(self.station.index(BORROWER));
        if self.is_holder() {
            return Ok(());
        }
        // The lock's value starts at 0, which must stand for the home.
        let holder = QueueLock(queue).acquire()? as usize ^ self.home;
        let recalled =
            self.await_turn(holder, defer).and_then(|()| self.recall(holder, cursor, sink));
        let redirected = recalled.clone().and_then(|()| self.redirect_home(holder));
        let holder = if recalled.is_ok() { self.station.number } else { holder };
        redirected.and(QueueLock(queue).release((holder ^ self.home) as u64))
    }

    /// The caller has the queue lock, so the pointer stays here meanwhile.
    fn redirect_home(&self, last_holder: usize) -> Result<()> {
        if ![last_holder, self.station.number].contains(&self.home) {
            self.ask(self.home, AgentRequest::Redirect(self.station.number), Payload::default())?;
        }
        Ok(())
    }

    fn await_turn(&self, holder: usize, mut defer: impl FnMut() -> bool) -> Result<()> {
        let mut last = None;
        while let Reply::Seen { pointer, is_in_use } =
            self.ask(holder, AgentRequest::Look, Payload::default())?
            && (last.replace(pointer) != Some(pointer) || is_in_use)
            && defer()
        {}
        Ok(())
    }

    fn recall(&self, holder: usize, cursor: &mut Cursor, sink: &impl Sink) -> Result<()> {
        let Station { ring, number, .. } = &self.station;
        let request = AgentRequest::Recall { rank: ring.rank, station: *number };
        let reply = self.ask_patiently(holder, request, &[])?;
        let Reply::Draining { pointer: Some(pointer), .. } = reply else {
            return Err(wire::garbled());
        };
        self.station.set(Found::Away(*number));
        self.drain(holder, reply, |offset, bytes| {
            ring.append(cursor, offset, bytes, sink);
            Ok(())
        })?;
        self.station.set(Found::Here(pointer));
        Ok(())
    }

    fn collect(&self, before: u64, sink: &impl Sink) -> Result<()> {
        let request = AgentRequest::Collect { rank: self.station.ring.rank, before };
        let (holder, reply) = self.ask_holder(request, &[])?;
        self.drain(holder, reply, sink)
    }

    /// Gives `write` every run of the drain that `reply` began.
    fn drain(
        &self,
        holder: usize,
        mut reply: Reply,
        mut write: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut bytes, mut failure) = (Vec::new(), None);
        while let Reply::Draining { run, .. } = reply {
            let Some(run) = run else {
                return self
                    .ask(holder, AgentRequest::Finish(failure), Payload::default())
                    .map(drop);
            };
            bytes.resize((run.end - run.start) as usize, 0);
            reply =
                self.ask(holder, AgentRequest::Take, Payload { input: &[], output: &mut bytes })?;
            if let Err(error) = write(run.start, &bytes) {
                let rank = self.station.ring.rank;
                failure = Some(Failure::of(&error, rank, run.start, bytes.len()).after(failure));
            }
        }
        Ok(())
    }

    fn ask_for_pointer(&self, request: AgentRequest) -> Result<u64> {
        match self.ask_holder(request, &[])?.1 {
            Reply::Pointer(old) => Ok(old),
            _ => self.check().and(Err(wire::garbled())),
        }
    }

    /// Follows the pointer from station to station. Each step leads to a later holder, but for one
    /// short cut by the home, which spares a rank that is far behind a visit to every node.
    fn ask_holder(&self, request: AgentRequest, input: &[u8]) -> Result<(usize, Reply)> {
        let (mut station, mut misses) = (self.hint.load(Relaxed), 0);
        loop {
            match self.ask_patiently(station, request, input)? {
                Reply::Away(next) => {
                    misses += 1;
                    station = if misses == 2 && self.hint.load(Relaxed) != self.home {
                        self.home
                    } else {
                        next
                    };
                }
                reply => {
                    self.hint.store(station, Relaxed);
                    return Ok((station, reply));
                }
            }
        }
    }

    fn ask_patiently(&self, station: usize, request: AgentRequest, input: &[u8]) -> Result<Reply> {
        let ask = |_: &Backoff| match self.ask(station, request, Payload { input, output: &mut [] })
        {
            Ok(Reply::Busy) => None,
            reply => Some(reply),
        };
        Backoff::new().repeat(ask, |backoff| self.station.ring.memory.pause(backoff))
    }

    fn ask(&self, station: usize, request: AgentRequest, payload: Payload<'_>) -> Result<Reply> {
        let (reply, failure) = self.agents.ask(station, request, payload)?;
        // Adopting takes a lock, which a rank must not wait for while it has another ring's.
        let may_wait = !matches!(reply, Reply::Draining { .. });
        if let Some(failure) = failure.filter(|_| may_wait && station != self.station.number) {
            self.station.ring.adopt(failure);
        }
        Ok(reply)
    }
}
