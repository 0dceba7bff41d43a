use std::sync::Arc;
use std::time::Instant;

use sharedfp_rma::Backoff;
use sharedfp_rma::sync::Memory;

use super::agents::Servers;
use super::rma::RmaWindow;
use super::served::ServedWindow;
use super::side_file::FileWindow;
use crate::context::channel::Kind;
use crate::context::{Block, Handle, Team};
use crate::protocol::combiner::Combiner;
use crate::protocol::fabric::{
    Fabric, MemoryFabric, Payload, Transaction, is_past, outside_layout,
};
use crate::protocol::lending::Lending;
use crate::protocol::words;
use crate::protocol::words::AtomicOp;
use crate::{Result, wire};

/// The fabric that the ranks chose at opening.
#[derive(Debug)]
pub struct Home {
    window: AnyWindow,
    rank: usize,
    size: usize,
    handle: Arc<Handle>,
    /// That of the wake-ups, where they are point-to-point messages.
    stream: u64,
}

#[derive(Debug)]
pub(super) enum AnyWindow {
    Memory(MemoryFabric<Block>),
    Rma(RmaWindow),
    Served(ServedWindow),
    File(FileWindow),
    /// Bytes in this node's memory, which ranks of other nodes reach through its server.
    LocalBytes(MemoryFabric<Block>),
    /// One word in this node's memory, which ranks of other nodes reach through its server.
    LocalWord(Block),
    /// One word on another node, to which this node's ranks send their additions together.
    Combined(Combiner<Block>, Box<Self>),
    /// One word that moves from node to node.
    Lent(Arc<Lending<Block, Servers>>),
}

impl AnyWindow {
    #[inline(never)]
    fn atomic(&self, word: usize, op: AtomicOp) -> Result<u64> {
        match self {
            Self::Memory(fabric) | Self::LocalBytes(fabric) => fabric.atomic(word, op),
            Self::Rma(window) => window.atomic(word, op),
            Self::Served(window) => window.atomic(word, op),
            Self::File(window) => window.atomic(word, op),
            Self::LocalWord(memory) => Ok(words::apply(&memory.words()[word], op)),
            Self::Lent(lending) => lending.atomic(op),
            Self::Combined(combiner, window) => {
                let amount = match op {
                    AtomicOp::Load => 0,
                    AtomicOp::Add(amount) => amount,
                    AtomicOp::Swap(_) => return window.atomic(word, op),
                };
                let send = |sum, _: &[u8]| window.atomic(word, AtomicOp::Add(sum)).map(Some);
                combiner.add(amount, &[], &mut Vec::new(), send)?.ok_or_else(wire::garbled)
            }
        }
    }

    fn release(&self) -> Result<()> {
        match self {
            Self::File(window) => window.release(),
            Self::Combined(_, window) => window.release(),
            _ => Ok(()),
        }
    }
}

impl Home {
    pub(super) fn new(team: &Team, window: AnyWindow, stream: u64) -> Self {
        Self {
            window,
            rank: team.rank(),
            size: team.size(),
            handle: Arc::clone(&team.handle),
            stream,
        }
    }

    /// Removes the handle's side file, if the window is in one, once no rank uses any of its windows.
    pub fn release(&self) -> Result<()> {
        self.window.release()
    }

    #[inline]
    fn take_wake_up(&self, backoff: &Backoff) -> Result<Option<u64>> {
        let (inbox, mut value) = (&self.handle.context.inbox, None);
        if let AnyWindow::Memory(fabric) = &self.window {
            if !backoff.is_spinning() {
                inbox.make_progress();
            }
            return Ok(fabric.take_wake_up());
        }
        self.handle.take(self.stream, |words| value = words.first().copied())?;
        Ok(value)
    }
}

impl Fabric for Home {
    #[inline]
    fn rank(&self) -> usize {
        self.rank
    }

    #[inline]
    fn size(&self) -> usize {
        self.size
    }

    #[inline]
    fn is_local(&self) -> bool {
        matches!(self.window, AnyWindow::Memory(_))
    }

    #[inline]
    fn atomic(&self, word: usize, op: AtomicOp) -> Result<u64> {
        match &self.window {
            AnyWindow::Memory(fabric) => fabric.atomic(word, op),
            window => window.atomic(word, op),
        }
    }

    #[inline]
    fn transact_with<T: Transaction>(
        &self,
        transaction: T,
        payload: Payload<'_>,
    ) -> Result<T::Reply> {
        self.handle.note_locking_thread();
        match &self.window {
            AnyWindow::Memory(fabric) | AnyWindow::LocalBytes(fabric) => {
                fabric.transact_with(transaction, payload)
            }
            AnyWindow::Rma(window) => window.transact(transaction, payload),
            AnyWindow::Served(window) => window.transact(transaction, payload),
            AnyWindow::File(window) => window.with_bytes(|bytes| transaction.run(bytes, payload)),
            AnyWindow::LocalWord(_) | AnyWindow::Combined(..) | AnyWindow::Lent(_) => {
                Err(outside_layout())
            }
        }
    }

    fn wake(&self, rank: usize, value: u64) -> Result<()> {
        match &self.window {
            AnyWindow::Memory(fabric) => fabric.wake(rank, value),
            _ => self.handle.send(rank, self.stream, &[value]),
        }
    }

    fn wait(&self, deadline: Option<Instant>) -> Result<Option<u64>> {
        let poll = |backoff: &Backoff| match self.take_wake_up(backoff) {
            Ok(None) if !is_past(deadline) => None,
            taken => Some(taken),
        };
        self.handle.backoff().repeat(poll, Backoff::pause)
    }

    fn wait_behind(&self, holder: impl Fn() -> Result<Option<usize>>) -> Result<Option<u64>> {
        self.handle.wait((Kind::Lock, None), holder, |backoff| self.take_wake_up(backoff)).map(Some)
    }

    fn pause(&self, backoff: &mut Backoff) {
        if !backoff.is_spinning() {
            self.handle.context.inbox.make_progress();
        }
        backoff.pause();
    }
}
