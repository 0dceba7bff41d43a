use std::sync::Mutex;
use std::{mem, thread};

use super::op::Op;
use super::raw::{Flavor, RawWindow};
use crate::collective::Operation;
use crate::runtime::Permit;
use crate::{Comm, Error, Result, sync};

/// What to do to a word, atomically.
///
/// MPI promises atomicity between a `Load` and any one other kind. `Add` beside `Swap` is not
/// promised, though it holds on Open MPI and MPICH. For compare-and-swap, use a
/// [`LockAllWindow`](crate::typed::LockAllWindow).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AtomicOp {
    /// Leaves it as it is.
    Load,
    /// Adds to it, wrapping around.
    Add(u64),
    /// Replaces it.
    Swap(u64),
}

/// Words on each rank that any rank updates atomically, in a standing `MPI_Win_lock_all` epoch.
///
/// On many networks an update waits until its target enters MPI. Dropping the window frees it,
/// collectively, except during a panic or where MPI cannot be called.
#[derive(Debug)]
pub struct AtomicWindow {
    raw: RawWindow<u64>,
    /// The operand and the result. Invariant: two words that MPI is not using, or none at all
    /// after a failure, which leaks them because MPI may still write there.
    exchange: Mutex<Vec<u64>>,
    locked: bool,
}

impl AtomicWindow {
    /// Exposes `words` zeroed words on this rank, by `MPI_Win_allocate`. Collective; the numbers
    /// may differ.
    pub fn allocate(comm: &Comm, words: usize) -> Result<Self> {
        let call = comm.enter(Operation::AtomicWindow, [0; 2])?;
        let raw = RawWindow::allocate(&call, Flavor::Allocated, words, 0)?;
        let locked = raw.lock_all(&Permit::get()?);
        let window = Self { raw, exchange: Mutex::new(vec![0; 2]), locked: locked.is_ok() };
        call.agree(locked).map(|()| window)
    }

    /// Applies `op` to a word of `target` by `MPI_Fetch_and_op`, and returns the word's old value.
    pub fn fetch(&self, target: usize, word: usize, op: AtomicOp) -> Result<u64> {
        let place = self.raw.locate(target, word, 1)?;
        let (op, operand) = match op {
            AtomicOp::Load => (Op::LOAD, 0),
            AtomicOp::Add(operand) => (Op::SUM, operand),
            AtomicOp::Swap(operand) => (Op::REPLACE, operand),
        };
        let permit = Permit::get()?;
        let mut exchange = sync::lock(&self.exchange);
        let [sent, fetched] = &mut exchange[..] else {
            return Err(Error::Invalid("an earlier operation on this window failed".into()));
        };
        *sent = operand;
        // SAFETY: see `exchange`; the standing epoch is open.
        let started = unsafe { self.raw.fetch_and_op(&permit, place, op, sent, fetched) };
        let completed = started.and_then(|()| self.raw.flush(&permit, place.rank));
        completed.inspect_err(|_| mem::forget(mem::take(&mut *exchange)))?;
        Ok(exchange[1])
    }

    /// Frees the window, and reports what dropping it would hide. Collective.
    pub fn free(mut self) -> Result<()> {
        self.unlock().and(self.raw.free())
    }

    fn unlock(&mut self) -> Result<()> {
        if !mem::take(&mut self.locked) {
            return Ok(());
        }
        self.raw.unlock_all(&Permit::get()?)
    }
}

impl Drop for AtomicWindow {
    fn drop(&mut self) {
        if !thread::panicking() {
            let _ = self.unlock();
        }
    }
}
