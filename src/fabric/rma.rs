use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use sharedfp_rma::{AtomicOp, AtomicWindow, Backoff, Window};

use super::wake::WakeUps;
use super::{Epoch, Fabric, Layout, Payload, Transaction, outside_layout};
use crate::Result;
use crate::service::{Lease, Port};
use crate::team::Team;

const HOME: usize = 0;

/// The fabric of MPI's own one-sided calls. It makes only the windows that the layout uses.
#[derive(Debug)]
pub struct RmaFabric {
    words: Option<AtomicWindow>,
    /// A process has one epoch on a target at a time, so its threads take turns.
    bytes: Option<Mutex<Window>>,
    wake_ups: WakeUps,
    /// To the thread that keeps the home in MPI, if there is one.
    port: Option<Lease>,
}

impl RmaFabric {
    /// Collective.
    pub fn new(
        team: &mut Team,
        layout: Layout,
        port: Option<Arc<Port>>,
        backoff: Backoff,
    ) -> Result<Self> {
        let comm = Arc::clone(team.comm());
        let at_home = |len| if comm.rank() == HOME { len } else { 0 };
        let allocate = if team.nodes() == 1 { Window::allocate_shared } else { Window::allocate };
        let words =
            (layout.words > 0).then(|| AtomicWindow::allocate(&comm, at_home(layout.words)));
        let words = words.transpose()?;
        let bytes = (layout.bytes > 0).then(|| allocate(&comm, at_home(layout.bytes)));
        Ok(Self {
            words,
            bytes: bytes.transpose()?.map(Mutex::new),
            wake_ups: WakeUps::new(team, backoff),
            port: port.map(Lease::new),
        })
    }

    /// Collective.
    pub fn close(&mut self) -> Result<()> {
        let words = self.words.take().map_or(Ok(()), AtomicWindow::free);
        let bytes = self.bytes.take().map_or(Ok(()), |window| {
            window.into_inner().unwrap_or_else(PoisonError::into_inner).free()
        });
        Ok(words.and(bytes)?)
    }

    fn rouse_home(&self) -> Result<()> {
        self.port.as_deref().map_or(Ok(()), Port::rouse)
    }
}

impl Fabric for RmaFabric {
    fn rank(&self) -> usize {
        self.wake_ups.comm.rank()
    }

    fn size(&self) -> usize {
        self.wake_ups.comm.size()
    }

    fn atomic(&self, word: usize, op: AtomicOp) -> Result<u64> {
        self.rouse_home()?;
        Ok(self.words.as_ref().ok_or_else(outside_layout)?.fetch(HOME, word, op)?)
    }

    fn transact_with<T: Transaction>(
        &self,
        transaction: T,
        payload: Payload<'_>,
    ) -> Result<T::Reply> {
        self.rouse_home()?;
        let window = self.bytes.as_ref().ok_or_else(outside_layout)?;
        let mut window = window.lock().unwrap_or_else(PoisonError::into_inner);
        let mut epoch = window.exclusive(HOME)?;
        let reply = transaction.run(&mut epoch, payload)?;
        epoch.close()?;
        Ok(reply)
    }

    fn wake(&self, rank: usize, value: u64) -> Result<()> {
        self.wake_ups.send(rank, value)
    }

    fn wait(&self, deadline: Option<Instant>) -> Result<Option<u64>> {
        self.wake_ups.receive(deadline)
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
