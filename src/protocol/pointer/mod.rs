//! The shared pointer: all that differs between strategies.

mod counter;

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use sharedfp_rma::Atomic;
use sharedfp_rma::sync::{Memory, Word};

use super::fabric::{Fabric, Layout};
use super::queue_lock::QueueLock;
use super::turnstile::{Pass, Turnstile};
use super::waiting::{Blocked, Timeout};
use crate::layout::{MAX_OFFSET, end_within};
use crate::{Error, Result};

/// The most that one independent call may reserve.
pub const MAX_RESERVATION: u64 = 1 << 40;

/// How ranks take turns at the shared pointer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Strategy {
    /// One fetch-and-add per call, which is a CPU atomic when all ranks share a node.
    #[default]
    Auto,
    /// A fair lock of exclusive window epochs and point-to-point wake-ups. It is slower. Choose it to
    /// hold the pointer while a rank finds out how far to move it, as in reading a line.
    QueueLock,
}

impl Strategy {
    pub(crate) fn mechanism(self) -> impl fmt::Display {
        match self {
            Self::Auto => "fetch-and-add",
            Self::QueueLock => "queue lock",
        }
    }
}

/// One rank's side of the shared pointer, which starts at 0. A refused call leaves it unmoved.
#[derive(Debug)]
pub struct Pointer<F, M = Atomic<u64>> {
    /// What carries it.
    pub fabric: F,
    limit: AtomicU64,
    strategy: Strategy,
    turnstile: Turnstile<M>,
}

impl<F: Fabric> Pointer<F> {
    /// The window that `ranks` ranks need.
    pub fn layout(strategy: Strategy, ranks: usize) -> Layout {
        match strategy {
            Strategy::Auto => Layout::ONE_WORD,
            Strategy::QueueLock => QueueLock::<F>::layout(ranks),
        }
    }

    /// `fabric` must have the strategy's [layout](Self::layout).
    pub fn new(fabric: F, strategy: Strategy) -> Self {
        Self::with_turnstile(fabric, strategy, Turnstile::default())
    }
}

impl<F: Fabric, M: Memory> Pointer<F, M> {
    /// Like [`new`](Pointer::new), with the turnstile that this rank's threads pass.
    pub fn with_turnstile(fabric: F, strategy: Strategy, turnstile: Turnstile<M>) -> Self {
        Self { fabric, limit: MAX_OFFSET.into(), strategy, turnstile }
    }

    /// Where offsets end.
    #[inline]
    pub fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    /// All ranks that move the pointer must set the same, while none is in a call.
    pub fn set_limit(&self, limit: u64) {
        self.limit.store(limit, Relaxed);
    }

    /// Moves the pointer on by `len`, and returns where it was.
    #[inline]
    pub fn reserve(&self, len: u64) -> Result<u64> {
        if len > MAX_RESERVATION {
            return Err(too_long(len));
        }
        self.reserve_alone(len)
    }

    /// Like [`reserve`](Self::reserve) with no limit on `len`, while no other rank is in a call.
    #[inline]
    pub fn reserve_alone(&self, len: u64) -> Result<u64> {
        match self.strategy {
            Strategy::Auto => counter::reserve(&self.fabric, self.limit(), len),
            Strategy::QueueLock => {
                Ok(self.update(|start| end_within(self.limit(), start, len))? - len)
            }
        }
    }

    /// Like [`reserve`](Self::reserve), but gives up if another holds the pointer past `timeout`.
    pub fn reserve_by(&self, len: u64, timeout: Timeout) -> Result<u64> {
        if self.strategy == Strategy::Auto || len > MAX_RESERVATION {
            return self.reserve(len);
        }
        let mut held = self.take(timeout, |lock| Ok(lock.attempt(timeout)??))?;
        held.offset = end_within(self.limit(), held.offset, len)?;
        held.release().map(|()| held.offset - len)
    }

    /// How ranks take turns at it.
    pub fn strategy(&self) -> Strategy {
        self.strategy
    }

    /// Where the pointer is.
    pub fn position(&self) -> Result<u64> {
        match self.strategy {
            Strategy::Auto => counter::position(&self.fabric, self.limit()),
            Strategy::QueueLock => self.update(Ok),
        }
    }

    /// Moves the pointer to `target(where it is)` and returns that, while no other rank is in a call.
    pub fn set_alone(&self, target: impl FnOnce(u64) -> Result<u64>) -> Result<u64> {
        match self.strategy {
            Strategy::Auto => {
                let offset = target(counter::position(&self.fabric, self.limit())?)?;
                counter::set(&self.fabric, offset).map(|()| offset)
            }
            Strategy::QueueLock => self.update(target),
        }
    }

    /// Takes the pointer, so that no other rank or thread can move it.
    pub fn hold(&self) -> Result<Held<'_, F, M::Word>> {
        if self.strategy != Strategy::QueueLock {
            let error = Error::unsupported("this strategy cannot hold the pointer");
            return Err(error.hint("choose `Strategy::QueueLock`"));
        }
        self.take(Timeout::Never, QueueLock::acquire)
    }

    #[inline]
    fn take<'p>(
        &'p self,
        timeout: Timeout,
        acquire: impl FnOnce(&QueueLock<'p, F>) -> Result<u64>,
    ) -> Result<Held<'p, F, M::Word>> {
        let pass = Some(self.turnstile.enter(timeout)?.ok_or(Blocked(self.fabric.rank()))?);
        let offset = acquire(&QueueLock(&self.fabric))?;
        Ok(Held { fabric: &self.fabric, pass, offset })
    }

    #[inline(never)]
    fn update(&self, target: impl FnOnce(u64) -> Result<u64>) -> Result<u64> {
        let mut held = self.take(Timeout::Never, QueueLock::acquire_briefly)?;
        held.offset = target(held.offset)?;
        held.release().map(|()| held.offset)
    }
}

#[cold]
fn too_long(len: u64) -> Error {
    Error::invalid(format!("{len} bytes are more than one call may reserve (1 TiB)"))
        .hint("split it")
}

/// The pointer, taken out of the window until this is released or dropped.
#[derive(Debug)]
pub struct Held<'p, F: Fabric, W: Word = Atomic<u64>> {
    fabric: &'p F,
    pass: Option<Pass<'p, W>>,
    /// Where the pointer will be on release.
    pub offset: u64,
}

impl<F: Fabric, W: Word> Held<'_, F, W> {
    /// Puts the pointer back, if that is still to do.
    pub fn release(&mut self) -> Result<()> {
        self.pass.take().map_or(Ok(()), |_pass| QueueLock(self.fabric).release(self.offset))
    }
}

impl<F: Fabric, W: Word> Drop for Held<'_, F, W> {
    fn drop(&mut self) {
        if let Err(error) = self.release() {
            error.during("release", None).report_from_drop();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::fabric::local::{self, LocalFabric};

    #[test]
    fn one_call_reserves_at_most_a_tebibyte_unless_it_is_alone() {
        const TIB: u64 = 1 << 40;
        for strategy in [Strategy::Auto, Strategy::QueueLock] {
            let fabric = local::connect(Pointer::<LocalFabric>::layout(strategy, 1), 1)(0);
            let pointer = Pointer::new(fabric, strategy);
            assert!(pointer.reserve(TIB + 1).is_err());
            assert_eq!(pointer.reserve(TIB), Ok(0));
            assert_eq!(pointer.reserve_alone(TIB + 1), Ok(TIB));
            assert_eq!(pointer.position(), Ok(2 * TIB + 1));
        }
    }
}
