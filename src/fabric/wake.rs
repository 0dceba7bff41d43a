use std::sync::Arc;
use std::time::Instant;

use sharedfp_rma::{Backoff, Comm, Tag};

use super::is_past;
use crate::Result;
use crate::team::Team;

/// One fabric's wake-ups, as point-to-point messages.
#[derive(Debug)]
pub struct WakeUps {
    pub comm: Arc<Comm>,
    tag: Tag,
    backoff: Backoff,
}

impl WakeUps {
    /// All ranks make theirs in the same order.
    pub fn new(team: &mut Team, backoff: Backoff) -> Self {
        Self { comm: Arc::clone(team.comm()), tag: team.take_tag(), backoff }
    }

    pub fn send(&self, rank: usize, value: u64) -> Result<()> {
        Ok(self.comm.send(rank, self.tag, &[value])?)
    }

    pub fn receive(&self, deadline: Option<Instant>) -> Result<Option<u64>> {
        let mut backoff = self.backoff.clone();
        loop {
            if let Some(envelope) = self.comm.probe(None, self.tag)? {
                let mut value = [0];
                self.comm.receive(envelope.source, self.tag, &mut value)?;
                return Ok(Some(value[0]));
            }
            if is_past(deadline) {
                return Ok(None);
            }
            backoff.pause();
        }
    }
}
