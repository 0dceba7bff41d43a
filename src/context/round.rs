//! Carries one round of a handle: by mailboxes within a node, and by the inbox between nodes.

use std::sync::Weak;
use std::sync::atomic::Ordering::Relaxed;

use sharedfp_rma::sync::Memory;
use sharedfp_rma::{Atomic, Backoff};

use super::channel::Kind;
use super::inbox::ROUNDS;
use super::{Block, Call, Handle};
use crate::Result;
use crate::protocol::agreement::Network;

pub(super) const WORDS_PER_TRAY: usize = 1024;

/// One round on a handle.
pub(super) struct Round<'h> {
    pub handle: &'h Handle,
    pub number: u64,
    pub call: Call,
    /// Whether a rank may be absent. If not, no question is asked, and none can be left over.
    pub is_watched: bool,
}

impl Round<'_> {
    #[inline]
    fn wait(&self, from: usize, mut has_come: impl FnMut(&Backoff) -> Result<bool>) -> Result<()> {
        let mut poll = |backoff: &Backoff| match has_come(backoff)? {
            true => Ok(Some(())),
            false => self.handle.check_round(self.number).map(|()| None),
        };
        if !self.is_watched {
            return self.handle.backoff().repeat(|it| poll(it).transpose(), Backoff::pause);
        }
        let kind = match self.call {
            Call::Close => Kind::Close,
            _ if self.handle.is_saving.load(Relaxed) => Kind::Save,
            _ => Kind::Round,
        };
        self.handle.wait((kind, Some(self.call)), || Ok(Some(from)), poll)
    }
}

/// A round that has ended on this rank. Another may have given way in it, to end a deadlock.
#[derive(Debug)]
pub struct PastRound {
    pub(super) handle: Weak<Handle>,
    pub(super) number: u64,
}

impl PastRound {
    /// Fails if so, since that rank will not do what follows the round.
    pub fn check(&self) -> Result<()> {
        let Some(handle) = self.handle.upgrade() else { return Ok(()) };
        handle.context.inbox.drain().and_then(|_| handle.check_round(self.number))
    }
}

impl Network for Round<'_> {
    type Memory = Block;

    #[inline]
    fn round(&self) -> u64 {
        self.number
    }

    #[inline]
    fn mailboxes(&self) -> Option<&Block> {
        self.handle.mailboxes.get()
    }

    #[inline]
    fn tray(&self, mailbox: usize) -> &[Atomic<u64>] {
        self.handle
            .trays
            .get()
            .map_or(&[], |trays| &trays.words()[mailbox * WORDS_PER_TRAY..][..WORDS_PER_TRAY])
    }

    #[inline]
    fn await_mail(&self, from: usize, mut has_come: impl FnMut() -> bool) -> Result<()> {
        self.wait(from, |backoff| {
            if !backoff.is_spinning() {
                self.handle.context.inbox.make_progress();
            }
            Ok(has_come())
        })
    }

    fn send(&self, to: usize, message: &[u64]) -> Result<()> {
        self.handle.context.inbox.send(to, [self.handle.key, ROUNDS], message)
    }

    fn receive(&self, from: usize, message: &mut Vec<u64>) -> Result<()> {
        let (inbox, stream) = (&self.handle.context.inbox, [self.handle.key, ROUNDS]);
        self.wait(from, |_| inbox.take(Some(from), stream, |it| it.clone_into(message)))
    }
}
