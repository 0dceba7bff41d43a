use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use sharedfp_rma::{AtomicOp, AtomicWindow, Backoff, Comm, Window};

use super::{Epoch, Fabric, Layout, Transaction, wake};
use crate::team::Team;
use crate::{Error, Result};

const HOME: usize = 0;

/// The fabric of MPI's own one-sided calls. It makes only the windows that the layout uses.
#[derive(Debug)]
pub struct RmaFabric {
    words: Option<AtomicWindow>,
    /// A process has one epoch on a target at a time, so its threads take turns.
    bytes: Option<Mutex<Window>>,
    comm: Arc<Comm>,
    backoff: Backoff,
}

impl RmaFabric {
    /// Collective.
    pub fn new(team: &Team, layout: Layout, backoff: Backoff) -> Result<Self> {
        let comm = Arc::clone(team.comm());
        let at_home = |len| if comm.rank() == HOME { len } else { 0 };
        let allocate = if team.nodes() == 1 { Window::allocate_shared } else { Window::allocate };
        let words =
            (layout.words > 0).then(|| AtomicWindow::allocate(&comm, at_home(layout.words)));
        let words = words.transpose()?;
        let bytes = (layout.bytes > 0).then(|| allocate(&comm, at_home(layout.bytes)));
        Ok(Self { words, bytes: bytes.transpose()?.map(Mutex::new), comm, backoff })
    }

    /// Collective.
    pub fn close(&mut self) -> Result<()> {
        let words = self.words.take().map_or(Ok(()), AtomicWindow::free);
        let bytes = self.bytes.take().map_or(Ok(()), |window| {
            window.into_inner().unwrap_or_else(PoisonError::into_inner).free()
        });
        Ok(words.and(bytes)?)
    }
}

impl Fabric for RmaFabric {
    fn rank(&self) -> usize {
        self.comm.rank()
    }

    fn size(&self) -> usize {
        self.comm.size()
    }

    fn atomic(&self, word: usize, op: AtomicOp) -> Result<u64> {
        Ok(self.words.as_ref().ok_or_else(no_window)?.fetch(HOME, word, op)?)
    }

    fn transact<T: Transaction>(&self, transaction: T) -> Result<T::Reply> {
        let window = self.bytes.as_ref().ok_or_else(no_window)?;
        let mut window = window.lock().unwrap_or_else(PoisonError::into_inner);
        let mut epoch = window.exclusive(HOME)?;
        let reply = transaction.run(&mut epoch)?;
        epoch.close()?;
        Ok(reply)
    }

    fn wake(&self, rank: usize, value: u64) -> Result<()> {
        wake::send(&self.comm, rank, value)
    }

    fn wait(&self, deadline: Option<Instant>) -> Result<Option<u64>> {
        wake::receive(&self.comm, self.backoff.clone(), deadline)
    }
}

impl Epoch for sharedfp_rma::Epoch<'_> {
    fn read(&mut self, at: usize, buffer: &mut [u8]) -> Result<()> {
        Ok(self.get(at, buffer)?)
    }

    fn write(&mut self, at: usize, data: &[u8]) -> Result<()> {
        Ok(self.put(at, data)?)
    }
}

fn no_window() -> Error {
    Error::invalid("the layout has no such part of the window")
}
