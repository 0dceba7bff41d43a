//! The serving side.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, thread};

use sharedfp_rma::Comm;

use super::request::{Header, Operation, REQUEST, answer, append_outcome, garbled, parse};
use super::shelf::Shelf;
use crate::Result;

/// The windows and files of one port, in one server.
#[derive(Debug, Default)]
pub struct Desk {
    state: Mutex<State>,
    shelf: Shelf,
    stopped_clients: AtomicUsize,
}

#[derive(Debug, Default)]
struct State {
    windows: BTreeMap<u64, Window>,
    windows_made: u64,
}

#[derive(Debug)]
struct Window {
    words: Vec<u64>,
    bytes: Vec<u8>,
}

impl Desk {
    /// Carries out one request, from a message or from the server's own process, and returns its
    /// header.
    pub fn answer(&self, request: &[u8], reply: &mut Vec<u8>) -> Result<Header> {
        let (header, argument) =
            request.split_at_checked(size_of::<Header>()).ok_or_else(garbled)?;
        let header: Header = parse(header)?;
        reply.resize(header.result_len as usize, 0);
        let handled = Operation::decode(&header)
            .and_then(|operation| self.handle(operation, header.window, argument, reply));
        append_outcome(reply, handled);
        Ok(header)
    }

    fn handle(
        &self,
        operation: Operation,
        window: u64,
        argument: &[u8],
        result: &mut [u8],
    ) -> Result<()> {
        let state = || self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let update: fn(u64, u64) -> u64 = match operation {
            Operation::Load => |old, _| old,
            Operation::Add => u64::wrapping_add,
            Operation::Swap => |_, new| new,
            Operation::Transact(procedure) => {
                return procedure.run(&mut state().window(window)?.bytes, argument, result);
            }
            Operation::Create => {
                let [words, bytes] = parse(argument)?;
                let mut state = state();
                state.windows_made += 1;
                let window = Window { words: vec![0; words], bytes: vec![0; bytes] };
                let number = state.windows_made;
                state.windows.insert(number, window);
                return answer(result, number);
            }
            Operation::Free => {
                return state().windows.remove(&window).map(drop).ok_or_else(garbled);
            }
            Operation::Rouse | Operation::Stop => return Ok(()),
            Operation::File(verb) => {
                let (&number, input) = argument.split_first_chunk().ok_or_else(garbled)?;
                let argument = (u64::from_ne_bytes(number), input);
                return self.shelf.handle(verb, window, argument, result);
            }
        };
        let [index, operand]: [u64; 2] = parse(argument)?;
        let mut state = state();
        let word = state.window(window)?.words.get_mut(index as usize).ok_or_else(garbled)?;
        answer(result, mem::replace(word, update(*word, operand)))
    }

    pub fn stopped_clients(&self) -> usize {
        self.stopped_clients.load(Acquire)
    }
}

impl State {
    fn window(&mut self, number: u64) -> Result<&mut Window> {
        self.windows.get_mut(&number).ok_or_else(garbled)
    }
}

/// A thread that answers requests.
///
/// MPI has no wait that leaves the core free, so it polls: without pause for a while after each
/// request, and otherwise between naps.
#[derive(Debug)]
pub struct Server {
    request: Vec<u8>,
    reply: Vec<u8>,
    last_request: Instant,
    has_just_woken: bool,
}

impl Server {
    /// How long it polls without napping after a request.
    pub const ALERT: Duration = Duration::from_millis(2);
    /// How long its naps stay short after a request.
    const EXPECTANT: Duration = Duration::from_millis(100);
    const SHORT_NAP: Duration = Duration::from_micros(400);
    /// As long as it can be with a reply still due within a millisecond.
    const LONG_NAP: Duration = Duration::from_micros(780);

    pub fn new() -> Self {
        Self {
            request: Vec::new(),
            reply: Vec::new(),
            last_request: Instant::now(),
            has_just_woken: false,
        }
    }

    /// Answers one request, if there is one. Looking also moves the library's RMA along.
    pub fn poll(&mut self, comm: &Comm, desk: &Desk) -> Result<bool> {
        let Some(envelope) = comm.probe(None, REQUEST)? else { return Ok(false) };
        self.request.resize(envelope.len, 0);
        comm.receive(envelope.source, REQUEST, &mut self.request)?;
        let header = desk.answer(&self.request, &mut self.reply)?;
        if Operation::decode(&header) == Ok(Operation::Stop) {
            desk.stopped_clients.fetch_add(1, Release);
        } else {
            comm.send(envelope.source, header.reply_tag, &self.reply)?;
        }
        self.last_request = Instant::now();
        Ok(true)
    }

    /// Lets time pass after a poll that found nothing.
    pub fn idle(&mut self) {
        // A probe reads the network only after it has looked, so it takes two to see a request.
        if mem::take(&mut self.has_just_woken) {
            return;
        }
        let idle = self.last_request.elapsed();
        if idle < Self::ALERT {
            thread::yield_now();
        } else {
            thread::sleep(if idle < Self::EXPECTANT { Self::SHORT_NAP } else { Self::LONG_NAP });
            self.has_just_woken = true;
        }
    }
}
