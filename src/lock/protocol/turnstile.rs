use std::io::ErrorKind;
use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use sharedfp_rma::Backoff;

use super::Patience;
use crate::{Error, Result};

const NOBODY: u64 = 0;

/// Lets one thread of a rank at a time into a protocol, which knows only ranks.
///
/// Unlike a `Mutex` it knows who is inside, so entering twice is an error and not a hang.
#[derive(Debug, Default)]
pub struct Turnstile {
    inside: AtomicU64,
}

/// Proof of being inside. It stays on its thread, which is what the turnstile has noted.
#[derive(Debug)]
pub struct Pass<'t>(&'t Turnstile, PhantomData<*const ()>);

impl Turnstile {
    /// Gives `None` if another thread stays inside for longer than `patience`.
    #[inline]
    pub fn enter(&self, patience: Patience) -> Result<Option<Pass<'_>>> {
        let me = this_thread();
        let mut backoff = Backoff::new();
        while let Err(inside) = self.inside.compare_exchange(NOBODY, me, Acquire, Relaxed) {
            if inside == me {
                let error = Error::new(ErrorKind::Deadlock, "this thread already holds the lock");
                return Err(error.cure("use its guard, or drop that first"));
            } else if patience.is_spent() {
                return Ok(None);
            }
            backoff.pause();
        }
        Ok(Some(Pass(self, PhantomData)))
    }
}

impl Drop for Pass<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.inside.store(NOBODY, Release);
    }
}

/// A number that no other thread of this process has had.
#[inline]
pub fn this_thread() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(NOBODY + 1);
    thread_local!(static ID: u64 = NEXT.fetch_add(1, Relaxed));
    ID.with(|id| *id)
}
