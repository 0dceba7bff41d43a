//! A window of MPI's own: `MPI_Fetch_and_op` on the words, and exclusive `MPI_Win_lock` epochs on
//! the bytes.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use sharedfp_rma::sync::lock;
use sharedfp_rma::{Comm, Lock, LockAllWindow, LockKind, LockWindow, Op};
use smallvec::SmallVec;

use super::served::ServedWindow;
use crate::Result;
use crate::context::handle::Window;
use crate::context::server::Client;
use crate::protocol::fabric::{Epoch, Layout, Payload, Transaction, outside_layout};
use crate::protocol::words::AtomicOp;
use crate::tunables::SERVER_ALERT;

/// How many [`Windows`] this process has.
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// Those that the layout uses, until they are freed. A process has one epoch on a target at a time,
/// so its threads take turns.
#[derive(Debug)]
pub struct Windows(Mutex<WordsAndBytes>);

type WordsAndBytes = (Option<LockAllWindow<u64>>, Option<LockWindow<u8>>);

impl Windows {
    /// Gives each of `homes` that layout. Collective.
    pub fn allocate(
        comm: &Comm,
        Layout { words, bytes }: Layout,
        homes: &[usize],
    ) -> Result<Arc<Self>> {
        let at_home = |len| if homes.contains(&comm.rank()) { len } else { 0 };
        let make_words = || LockAllWindow::allocate_on(comm.try_clone()?, at_home(words));
        let make_bytes = || LockWindow::allocate_on(comm.try_clone()?, at_home(bytes));
        let words = (words > 0).then(make_words).transpose()?;
        let bytes = (bytes > 0).then(make_bytes).transpose()?;
        COUNT.fetch_add(1, Relaxed);
        Ok(Arc::new(Self(Mutex::new((words, bytes)))))
    }

    /// Whether this process has so many that it should make no more by choice. MPICH aborts at about
    /// 1,000, and the program needs some too.
    pub fn are_many() -> bool {
        COUNT.load(Relaxed) >= 256
    }
}

impl Window for Windows {
    fn free(&self) -> Result<()> {
        let (words, bytes) = std::mem::take(&mut *lock(&self.0));
        Ok(words.map_or(Ok(()), LockAllWindow::free).and(bytes.map_or(Ok(()), LockWindow::free))?)
    }
}

impl Drop for Windows {
    fn drop(&mut self) {
        COUNT.fetch_sub(1, Relaxed);
    }
}

#[derive(Debug)]
pub struct RmaWindow {
    pub windows: Arc<Windows>,
    home: usize,
    /// A window of the thread that keeps the home in MPI, if there is one, and its last use.
    thread: Option<(ServedWindow, Mutex<Instant>)>,
}

impl RmaWindow {
    pub fn new(windows: Arc<Windows>, home: usize, thread: Option<Client>) -> Self {
        Self {
            windows,
            home,
            thread: thread.map(|client| (ServedWindow::spare(client), Instant::now().into())),
        }
    }

    pub fn atomic(&self, word: usize, op: AtomicOp) -> Result<u64> {
        self.keep_home_awake()?;
        let (op, operand) = match op {
            AtomicOp::Load => (Op::SUM, 0),
            AtomicOp::Add(amount) => (Op::SUM, amount),
            AtomicOp::Swap(value) => (Op::REPLACE, value),
        };
        let words = &mut lock(&self.windows.0).0;
        Ok(words.as_mut().ok_or_else(outside_layout)?.fetch_and_op(self.home, word, op, operand)?)
    }

    pub fn transact<T: Transaction>(
        &self,
        transaction: T,
        payload: Payload<'_>,
    ) -> Result<T::Reply> {
        self.keep_home_awake()?;
        let (bytes, home) = (&mut lock(&self.windows.0).1, self.home);
        bytes.as_mut().ok_or_else(outside_layout)?.lock(home, LockKind::Exclusive, |epoch| {
            Ok(transaction.run(&mut Exclusive { epoch, home, in_flight: SmallVec::new() }, payload))
        })?
    }

    /// The thread cannot see the RMA calls that its polling moves along, so it needs a request.
    fn keep_home_awake(&self) -> Result<()> {
        let Some((window, last_use)) = &self.thread else { return Ok(()) };
        let mut last_use = lock(last_use);
        if last_use.elapsed() > SERVER_ALERT.get() / 2 {
            window.atomic(0, AtomicOp::Load)?;
            *last_use = Instant::now();
        }
        Ok(())
    }
}

/// An exclusive epoch on the home.
struct Exclusive<'e, 'scope, 'buf> {
    epoch: &'e sharedfp_rma::Epoch<'scope, 'buf, u8, Lock>,
    home: usize,
    /// The bytes of the puts that may not have arrived.
    in_flight: SmallVec<[Range<usize>; 32]>,
}

impl Exclusive<'_, '_, '_> {
    /// MPI leaves overlapping transfers undefined, so the earlier one is completed first.
    fn order(&mut self, bytes: &Range<usize>) -> Result<()> {
        let overlaps = self.in_flight.iter().any(|it| it.start < bytes.end && bytes.start < it.end);
        if overlaps || self.in_flight.len() == self.in_flight.inline_size() {
            self.epoch.flush(self.home)?;
            self.in_flight.clear();
        }
        Ok(())
    }
}

impl Epoch for Exclusive<'_, '_, '_> {
    fn read(&mut self, at: usize, buffer: &mut [u8]) -> Result<()> {
        self.order(&(at..at + buffer.len()))?;
        self.in_flight.clear();
        Ok(self.epoch.read(self.home, at, buffer)?)
    }

    fn write(&mut self, at: usize, data: &[u8]) -> Result<()> {
        self.order(&(at..at + data.len()))?;
        self.in_flight.push(at..at + data.len());
        Ok(self.epoch.flush_local(self.home, |batch| batch.put(self.home, at, data))?)
    }
}
