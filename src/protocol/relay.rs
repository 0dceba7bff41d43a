//! A token that goes round the ranks as a wake-up. A word counts its steps, and so tells where it is.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::waiting::{Attempt, Blocked, Timeout};
use crate::Result;
use crate::protocol::fabric::Fabric;
use crate::protocol::words::AtomicOp;

/// One rank's side of the relay. One thread of the rank uses it at a time.
#[derive(Debug)]
pub struct Relay<F> {
    /// What carries it, with one word.
    pub fabric: F,
    has_token: AtomicBool,
}

impl<F: Fabric> Relay<F> {
    /// The token starts with rank 0.
    pub fn new(fabric: F) -> Self {
        Self { has_token: AtomicBool::new(fabric.rank() == 0), fabric }
    }

    /// Waits for the token, within `timeout`.
    pub fn attempt(&self, timeout: Timeout) -> Result<Attempt<()>> {
        let other_holder = || self.holder().map(|it| (it != self.fabric.rank()).then_some(it));
        let wait = || match timeout.deadline() {
            None => self.fabric.wait_behind(other_holder),
            deadline => self.fabric.wait(deadline),
        };
        if !self.has_token.load(Relaxed) && wait()?.is_none() {
            let holder = self.holder()?;
            if holder != self.fabric.rank() {
                return Ok(Err(Blocked(holder)));
            }
            // It was counted before it was sent, so it is on its way.
            self.fabric.wait(None)?;
        }
        self.has_token.store(true, Relaxed);
        Ok(Ok(()))
    }

    /// Passes the token to the next rank.
    pub fn release(&self) -> Result<()> {
        let next = (self.fabric.rank() + 1) % self.fabric.size();
        if next == self.fabric.rank() {
            return Ok(());
        }
        self.fabric.atomic(0, AtomicOp::Add(1))?;
        self.has_token.store(false, Relaxed);
        self.fabric.wake(next, 0)
    }

    fn holder(&self) -> Result<usize> {
        Ok((self.fabric.atomic(0, AtomicOp::Load)? % self.fabric.size() as u64) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::fabric::{Layout, local};

    #[test]
    fn a_try_names_the_rank_whose_turn_it_is() {
        for ranks in [1, 3] {
            let fabrics = (0..ranks).map(local::connect(Layout::ONE_WORD, ranks));
            let relays: Vec<_> = fabrics.map(Relay::new).collect();
            for turn in (0..ranks).cycle().take(7) {
                for (rank, relay) in relays.iter().enumerate() {
                    let expected = if rank == turn { Ok(()) } else { Err(Blocked(turn)) };
                    assert_eq!(relay.attempt(Timeout::Zero), Ok(expected));
                }
                relays[turn].release().unwrap();
            }
        }
    }
}
