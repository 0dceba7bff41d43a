//! The serving side: what a station's agent does for the ranks of other nodes.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use sharedfp_rma::sync::{Memory, Word};

use super::station::{DRAINER, Found};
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
}

/// One rank's drain, from its first request to its last.
#[derive(Debug)]
struct Session {
    drain: RemoteDrain,
    /// The pointer, if it was recalled.
    pointer: Option<u64>,
    /// The run that the last reply announced.
    run: Option<Range<u64>>,
}

impl<M: Memory> Agent<M> {
    /// For station `number`, whose memory this is.
    pub fn new(memory: M, shape: StationShape, number: usize) -> Self {
        let (station, cursor) = Station::new(memory, shape, number, shape.ranks);
        Self { station, cursor, session: None }
    }

    /// Carries a request out as far as it can without waiting.
    pub fn answer(&mut self, request: AgentRequest, payload: Payload<'_>) -> Result<Answer> {
        let station = &self.station;
        let reply = match request {
            AgentRequest::Collect { rank, before } => self.begin(rank, before, None),
            AgentRequest::Recall { rank, station } => self.begin(rank, u64::MAX, Some(station)),
            AgentRequest::Take => self.take(payload.output)?,
            AgentRequest::Finish(failure) => {
                station.ring.end(self.session.take().ok_or_else(wire::garbled)?.drain, failure);
                station.word(DRAINER).store(0, Relaxed);
                Reply::Done
            }
            AgentRequest::Redirect(holder) => {
                station.set(Found::Away(holder));
                Reply::Done
            }
            AgentRequest::Look => {
                let is_in_use = station.has_visitors();
                self.reply(Some(station.find()), |pointer| Reply::Seen { pointer, is_in_use })
            }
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
            Some(Found::Away(next))
                if next == self.station.number || self.station.word(DRAINER).load(Relaxed) != 0 =>
            {
                Reply::Busy
            }
            Some(Found::Away(next)) => Reply::Away(next),
            None => Reply::Refused,
        }
    }

    fn append(&mut self, placement: Placement, record: &[u8]) -> Reply {
        if !self.station.ring.has_room(&self.cursor, record) {
            return self.reply(Some(self.station.find()), |_| Reply::Full);
        }
        let found = self.station.place(placement, record.len());
        let due_before = match found {
            Some(Found::Here(offset)) => {
                self.station.ring.deposit(&mut self.cursor, offset, record)
            }
            _ => None,
        };
        self.reply(found, |offset| Reply::Appended { offset, due_before })
    }

    /// `rank` repeats its request while the reply is `Busy`.
    fn begin(&mut self, rank: usize, before: u64, borrower: Option<usize>) -> Reply {
        let Self { station, cursor, session } = self;
        let (drainer, own) = (station.word(DRAINER), rank as u64 + 1);
        let Session { drain, pointer, run } = match (drainer.load(Relaxed), &mut *session) {
            (other, Some(_)) if other != own => return Reply::Busy,
            (_, Some(session)) => session,
            (_, None) => {
                let recall = |to| station.update(|_| Some(Found::Away(to)));
                let found = borrower.map_or_else(|| Some(station.find()), recall);
                let Some(Found::Here(offset)) = found else {
                    return self.reply(found, Reply::Pointer);
                };
                drainer.store(own, Relaxed);
                let pointer = borrower.map(|_| offset);
                session.insert(Session { drain: RemoteDrain::new(before), pointer, run: None })
            }
        };
        // Visitors may need the ring's locks to finish, so they go first.
        if pointer.is_some() && station.has_visitors() || !station.ring.try_begin(drain, cursor) {
            return Reply::Busy;
        }
        *run = station.ring.next_run(drain, cursor);
        if run.is_some() || pointer.is_some() {
            return Reply::Draining { run: run.clone(), pointer: *pointer };
        }
        // With nothing to write, one request is enough.
        session.take().into_iter().for_each(|session| station.ring.end(session.drain, None));
        drainer.store(0, Relaxed);
        Reply::Done
    }

    fn take(&mut self, output: &mut [u8]) -> Result<Reply> {
        let Session { drain, pointer, run } = self.session.as_mut().ok_or_else(wire::garbled)?;
        let fits = |run: &Range<u64>| run.end - run.start == output.len() as u64;
        let taken = run.take().filter(fits).ok_or_else(wire::garbled)?;
        output.copy_from_slice(drain.bytes(&self.cursor, taken));
        *run = self.station.ring.next_run(drain, &mut self.cursor);
        Ok(Reply::Draining { run: run.clone(), pointer: *pointer })
    }
}
