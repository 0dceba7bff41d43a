//! The one seam between the protocols and the machinery that carries them.
//!
//! A [`Fabric`] is a window at the *home*, rank 0, and a way to wake a rank. The window has two
//! parts that never mix: words for atomic operations, and bytes for exclusive epochs. Protocols are
//! written once against this trait, so the models check the code that ships.
//!
//! | Operation | Shared memory | MPI RMA | Served | Side file |
//! |---|---|---|---|---|
//! | `atomic` | A CPU atomic | `MPI_Fetch_and_op` | One request | Under an `fcntl` lock |
//! | `transact` | Under a spin lock | In an exclusive `MPI_Win_lock` epoch | One request | The same |
//! | `wake`, `wait` | A flag per rank | A message | A message | A message |
//!
//! One node takes shared memory by default. MPICH sends the target a request for each `MPI_Win_lock` even
//! there, so a lock would wait for a busy home.

#[cfg(test)]
pub mod local;
mod memory;

use std::time::Instant;

use bytemuck::Pod;
use sharedfp_rma::Backoff;

pub use self::memory::MemoryFabric;
use crate::protocol::words::AtomicOp;
use crate::{Error, Result};

/// The size of the home's window, which starts zeroed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Layout {
    /// Words for [`Fabric::atomic`].
    pub words: usize,
    /// Bytes for [`Fabric::transact_with`].
    pub bytes: usize,
}

impl Layout {
    /// For a counter.
    pub const ONE_WORD: Self = Self { words: 1, bytes: 0 };
}

/// The home's window, as one rank reaches it. No call is collective.
pub trait Fabric {
    /// This rank.
    fn rank(&self) -> usize;

    /// The number of ranks.
    fn size(&self) -> usize;

    /// Whether the window is in this rank's memory, so that polling it sends no message.
    fn is_local(&self) -> bool {
        false
    }

    /// Applies `op` to a word, and returns its old value.
    fn atomic(&self, word: usize, op: AtomicOp) -> Result<u64>;

    /// Runs `transaction` on the window's bytes, in one exclusive epoch.
    fn transact_with<T: Transaction>(
        &self,
        transaction: T,
        payload: Payload<'_>,
    ) -> Result<T::Reply>;

    /// The same, for a transaction that has no payload.
    #[inline]
    fn transact<T: Transaction>(&self, transaction: T) -> Result<T::Reply> {
        self.transact_with(transaction, Payload::default())
    }

    /// Sends `value` to a rank that waits, or is about to, and has no other wake-up on its way.
    fn wake(&self, rank: usize, value: u64) -> Result<()>;

    /// Takes this rank's wake-up, or returns `None` at the deadline. One thread waits at a time.
    fn wait(&self, deadline: Option<Instant>) -> Result<Option<u64>>;

    /// Waits with no deadline. `holder` tells which rank is in the way now, so that a fabric can
    /// fail with [`Deadlock`](std::io::ErrorKind::Deadlock) if that rank waits for this one.
    fn wait_behind(&self, _holder: impl Fn() -> Result<Option<usize>>) -> Result<Option<u64>> {
        self.wait(None)
    }

    /// Lets time pass before the window is polled again.
    fn pause(&self, backoff: &mut Backoff) {
        backoff.pause();
    }
}

/// One step of a protocol, as plain data, so that it can run wherever the window is.
pub trait Transaction: Pod {
    /// Whether it goes back to bytes that it has written. Over RMA each return costs a round trip.
    #[cfg_attr(not(feature = "internals"), expect(dead_code, reason = "the models check it"))]
    const REVISITS: bool = false;

    /// What the step found out.
    type Reply: Pod;

    /// Takes the step.
    fn run(self, epoch: &mut impl Epoch, payload: Payload<'_>) -> Result<Self::Reply>;
}

/// Where a protocol names its transactions, so that a server can run them.
pub trait Registry {
    /// Adds one.
    fn add<T: Transaction>(&mut self);
}

/// The parts of a transaction and of its reply whose length varies.
#[derive(Debug, Default)]
pub struct Payload<'p> {
    /// Goes to the home.
    pub input: &'p [u8],
    /// Comes back. The transaction sets every byte.
    pub output: &'p mut [u8],
}

/// Exclusive access to the window's bytes.
///
/// A read is complete when it returns. A write may stay in flight until the epoch ends, so nothing
/// later in the epoch may overlap it, unless the transaction says that it
/// [revisits](Transaction::REVISITS).
pub trait Epoch {
    /// Fills `buffer` from byte `at`.
    fn read(&mut self, at: usize, buffer: &mut [u8]) -> Result<()>;

    /// Stores `data` at byte `at`.
    fn write(&mut self, at: usize, data: &[u8]) -> Result<()>;

    /// Reads a value at byte `at`.
    #[inline]
    fn load<T: Pod>(&mut self, at: usize) -> Result<T> {
        let mut value = T::zeroed();
        self.read(at, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
    }

    /// Writes a value at byte `at`.
    #[inline]
    fn store<T: Pod>(&mut self, at: usize, value: T) -> Result<()> {
        self.write(at, bytemuck::bytes_of(&value))
    }
}

/// A window in this process's own memory.
impl Epoch for Vec<u8> {
    fn read(&mut self, at: usize, buffer: &mut [u8]) -> Result<()> {
        buffer.copy_from_slice(self.get(at..at + buffer.len()).ok_or_else(outside_layout)?);
        Ok(())
    }

    fn write(&mut self, at: usize, data: &[u8]) -> Result<()> {
        self.get_mut(at..at + data.len()).ok_or_else(outside_layout)?.copy_from_slice(data);
        Ok(())
    }
}

pub fn outside_layout() -> Error {
    Error::invalid("the window has no such part")
}

/// Whether a wait that ends at `deadline` is over.
pub fn is_past(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}
