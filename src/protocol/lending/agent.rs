//! The serving side: what a station's agent does for the ranks of other nodes.

use std::ops::Range;

use sharedfp_rma::sync::Memory;

use super::station::Found;
use super::{AgentRequest, Answer, Placement, Reply, Station, StationShape};
use crate::protocol::fabric::Payload;
use crate::protocol::ring::{Cursor, RemoteDrain};
use crate::{Result, wire};

/// A station's server. It answers one request at a time.
#[derive(Debug)]
pub struct Agent<M> {
    station: Station<M>,
    cursor: Cursor,
    session: Option<Session>,
    /// Where the last patient recall found the pointer.
    last_seen: Option<u64>,
}

/// One rank's drain, from its first request to its last.
#[derive(Debug)]
struct Session {
    rank: usize,
    drain: RemoteDrain,
    /// The run that the last reply announced.
    run: Option<Range<u64>>,
}

impl<M: Memory> Agent<M> {
    /// For station `number`, whose memory this is.
    pub fn new(memory: M, shape: StationShape, number: usize) -> Self {
        let (station, cursor) = Station::new(memory, shape, number, shape.ring.ranks);
        Self { station, cursor, session: None, last_seen: None }
    }

    /// Carries a request out as far as it can without waiting.
    pub fn answer(&mut self, request: AgentRequest, payload: Payload<'_>) -> Result<Answer> {
        let station = &self.station;
        let reply = match request {
            AgentRequest::Collect { rank, turn, before } => self.begin(rank, turn, before),
            AgentRequest::Take => self.take(payload.output)?,
            AgentRequest::Finish => {
                station.ring.end(self.session.take().ok_or_else(wire::garbled)?.drain);
                Reply::Done
            }
            AgentRequest::Recall { station, is_patient } => {
                self.lend(station, is_patient, payload.output)
            }
            AgentRequest::Redirect(holder) => {
                station.set(Found::Away(holder));
                Reply::Done
            }
            AgentRequest::Look => self.reply(Some(station.find()), |_| {
                station.load_unwritten(!station.ring.is_idle(), payload.output);
                Reply::Seen { turn: station.turn() }
            }),
            AgentRequest::Await { steps } if !station.has_steps(steps) => Reply::Busy,
            AgentRequest::Await { .. } => Reply::Done,
            AgentRequest::Forget { turn } => {
                if matches!(station.find(), Found::Here(_)) && station.turn() == turn {
                    station.store_unwritten(&[]);
                }
                Reply::Done
            }
            AgentRequest::Report(failure) if station.ring.try_note_failure(failure) => {
                self.reply(Some(station.find()), |_| Reply::Done)
            }
            AgentRequest::Report(_) => Reply::Busy,
            _ if station.ring.failure().is_some() => Reply::Refused,
            AgentRequest::Add(amount) => self.reply(station.add(amount), Reply::Pointer),
            AgentRequest::Swap(offset) => {
                self.reply(station.update(|_| Some(Found::Here(offset))), Reply::Pointer)
            }
            AgentRequest::Append(placement) => self.append(placement, payload.input),
        };
        let failure = if reply == Reply::Busy { None } else { self.station.ring.failure() };
        Ok((reply, failure))
    }

    fn reply(&self, found: Option<Found>, here: impl FnOnce(u64) -> Reply) -> Reply {
        match found {
            Some(Found::Here(offset)) => here(offset),
            // During a hand-over, the two stations must not send a rank round in a circle.
            Some(Found::Away(next)) if next == self.station.number => Reply::Busy,
            Some(Found::Away(next)) => Reply::Away(next),
            None => Reply::Refused,
        }
    }

    fn append(&mut self, placement: Placement, record: &[u8]) -> Reply {
        if !self.station.ring.has_room(&mut self.cursor, record.len()) {
            return self.reply(Some(self.station.find()), |_| Reply::Full);
        }
        let found = self.station.place(placement, record.len());
        let due_before = match found {
            Some(Found::Here(offset)) => {
                self.station.ring.deposit(&mut self.cursor, offset, record)
            }
            _ => None,
        };
        self.reply(found, |offset| {
            let (turn, is_attended) = (self.station.turn(), self.station.is_attended());
            Reply::Appended { offset, turn, due_before, is_attended }
        })
    }

    fn lend(&mut self, borrower: usize, is_patient: bool, unwritten: &mut [u8]) -> Reply {
        let station = &self.station;
        if let (true, Found::Here(pointer)) = (is_patient, station.find())
            && (self.last_seen.replace(pointer) != Some(pointer) || station.has_visitors())
            && !station.ring.is_writing()
        {
            return Reply::Busy;
        }

        self.reply(station.update(|_| Some(Found::Away(borrower))), |pointer| {
            station.load_unwritten(station.has_visitors() || !station.ring.is_idle(), unwritten);
            Reply::Lent { pointer, turn: station.turn() }
        })
    }

    /// `rank` repeats its request while the reply is `Busy`.
    fn begin(&mut self, rank: usize, turn: u64, before: u64) -> Reply {
        let Self { station, cursor, session, .. } = self;
        let Session { drain, run, .. } = match session {
            Some(session) if session.rank == rank => session,
            _ if station.turn() > turn => return Reply::Done,
            _ if station.ring.is_wanted() || station.is_finishing_its_run() => return Reply::Busy,
            _ => session.insert(Session { rank, drain: RemoteDrain::new(before), run: None }),
        };
        if !station.ring.try_begin(drain, cursor) {
            return Reply::Busy;
        }
        *run = station.ring.next_run(drain, cursor);
        if run.is_some() {
            return Reply::Draining(run.clone());
        }
        // With nothing to write, one request is enough.
        session.take().into_iter().for_each(|session| station.ring.end(session.drain));
        Reply::Done
    }

    fn take(&mut self, output: &mut [u8]) -> Result<Reply> {
        let Session { drain, run, .. } = self.session.as_mut().ok_or_else(wire::garbled)?;
        let fits = |run: &Range<u64>| run.end - run.start == output.len() as u64;
        let taken = run.take().filter(fits).ok_or_else(wire::garbled)?;
        output.copy_from_slice(drain.bytes(&self.cursor, taken));
        *run = self.station.ring.next_run(drain, &mut self.cursor);
        Ok(Reply::Draining(run.clone()))
    }
}
