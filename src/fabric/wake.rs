//! Wake-ups as point-to-point messages.

use std::time::Instant;

use sharedfp_rma::{Backoff, Comm};

use super::is_past;
use crate::Result;
use crate::team::tag;

pub fn send(comm: &Comm, rank: usize, value: u64) -> Result<()> {
    Ok(comm.send(rank, tag::WAKE, &[value])?)
}

pub fn receive(
    comm: &Comm,
    mut backoff: Backoff,
    deadline: Option<Instant>,
) -> Result<Option<u64>> {
    loop {
        if let Some(envelope) = comm.probe(None, tag::WAKE)? {
            let mut value = [0];
            comm.receive(envelope.source, tag::WAKE, &mut value)?;
            return Ok(Some(value[0]));
        }
        if is_past(deadline) {
            return Ok(None);
        }
        backoff.pause();
    }
}
