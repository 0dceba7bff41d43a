use std::ops::Range;
use std::sync::Arc;

use sharedfp_rma::{Backoff, Comm, Envelope, Tag};

use super::mailbox::{Mailbox, Note};
use super::tag;
use crate::node::NodeMemory;
use crate::{Error, Result};

/// Carries a round's notes along the tree: in memory within a group, by message otherwise.
#[derive(Debug)]
pub struct Links {
    pub comm: Arc<Comm>,
    pub group: Range<usize>,
    /// `None` until the group has agreed that all its ranks have it.
    pub mailboxes: Option<NodeMemory>,
    pub round: u64,
    pub backoff: Backoff,
}

impl Links {
    /// Sends `note`, followed by the error that it announces, if any.
    pub fn send(&self, to: usize, note: Note, error: Option<&Error>) -> Result<()> {
        match self.mailbox(self.comm.rank(), to) {
            Some(mailbox) => mailbox.post(note),
            None => self.comm.send(to, tag::NOTE, &note)?,
        }
        if let Some(error) = error {
            self.comm.send(to, tag::ERROR, &error.encode())?;
        }
        Ok(())
    }

    pub fn receive(&self, from: usize) -> Result<Note> {
        if let Some(mailbox) = self.mailbox(from, self.comm.rank()) {
            return Ok(mailbox.take(self.backoff.clone()));
        }
        let mut note = Note::default();
        self.arrival(from, tag::NOTE)?;
        self.comm.receive(from, tag::NOTE, &mut note)?;
        Ok(note)
    }

    pub fn receive_error(&self, from: usize) -> Result<Error> {
        let mut message = vec![0u8; self.arrival(from, tag::ERROR)?.len];
        self.comm.receive(from, tag::ERROR, &mut message)?;
        Ok(Error::decode(&message))
    }

    fn arrival(&self, from: usize, tag: Tag) -> Result<Envelope> {
        let mut backoff = self.backoff.clone();
        loop {
            if let Some(envelope) = self.comm.probe(Some(from), tag)? {
                return Ok(envelope);
            }
            backoff.pause();
        }
    }

    fn mailbox(&self, from: usize, to: usize) -> Option<Mailbox<'_, NodeMemory>> {
        let memory = self.mailboxes.as_ref()?;
        let Range { start: leader, end } = self.group;
        if from.min(to) < leader || from.max(to) >= end {
            None
        } else if to == leader {
            Some(Mailbox::to_leader(memory, from - leader, self.round))
        } else {
            Some(Mailbox::to_member(memory, to - leader, self.round))
        }
    }
}
