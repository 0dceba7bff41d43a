//! One thread of a rank at a time, for protocols that know only ranks.

use std::io::ErrorKind;
use std::marker::PhantomData;

use sharedfp_rma::Atomic;
use sharedfp_rma::sync::{Locked, Memory, Word};

use super::waiting::Timeout;
use crate::{Error, Result};

/// A lock in one word that knows which thread is inside, so entering twice is an error and not a hang.
#[derive(Debug, Default)]
pub struct Turnstile<M = Atomic<u64>>(pub M);

/// Proof of being inside. It stays on its thread, which is what the turnstile has noted.
#[derive(Debug)]
pub struct Pass<'t, W: Word = Atomic<u64>> {
    _locked: Locked<'t, W>,
    _on_this_thread: PhantomData<*const ()>,
}

impl<M: Memory> Turnstile<M> {
    /// Gives `None` if another thread stays inside until the `timeout`.
    #[inline]
    pub fn enter(&self, timeout: Timeout) -> Result<Option<Pass<'_, M::Word>>> {
        match self.0.lock_as_thread(0, || timeout.has_passed()) {
            Ok(_locked) => Ok(Some(Pass { _locked, _on_this_thread: PhantomData })),
            Err(inside) if inside == self.0.this_thread() => Err(already_held()),
            Err(_) => Ok(None),
        }
    }
}

#[cold]
pub fn already_held() -> Error {
    Error::new(ErrorKind::Deadlock, "this thread already holds the lock")
        .hint("use its guard, or drop that first")
}
