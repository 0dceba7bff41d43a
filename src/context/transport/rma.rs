//! A window of MPI's own: `MPI_Fetch_and_op` on the words, and exclusive `MPI_Win_lock` epochs on
//! the bytes.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use sharedfp_rma::sync::lock;
use sharedfp_rma::{AtomicOp, AtomicWindow, Comm, Window};

use super::served::ServedWindow;
use crate::Result;
use crate::context::server::{ALERT, Client};
use crate::protocol::fabric::{Epoch, Layout, Payload, Transaction, outside_layout};

/// How many [`Windows`] this process has.
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// Those that the layout uses, until they are freed. A process has one epoch on a target at a time,
/// so its threads take turns.
#[derive(Debug)]
pub struct Windows(Mutex<(Option<AtomicWindow>, Option<Window>)>);

impl Windows {
    /// Gives each of `homes` that layout. Collective.
    pub fn allocate(
        comm: &Comm,
        Layout { words, bytes }: Layout,
        homes: &[usize],
    ) -> Result<Arc<Self>> {
        let at_home = |len| if homes.contains(&comm.rank()) { len } else { 0 };
        let words =
            (words > 0).then(|| AtomicWindow::allocate(comm, at_home(words))).transpose()?;
        let bytes = (bytes > 0).then(|| Window::allocate(comm, at_home(bytes))).transpose()?;
        COUNT.fetch_add(1, Relaxed);
        Ok(Arc::new(Self(Mutex::new((words, bytes)))))
    }

    /// Whether this process has so many that it should make no more by choice. MPICH aborts at about
    /// 2,000, and the program needs some too.
    pub fn are_many() -> bool {
        COUNT.load(Relaxed) >= 256
    }

    /// Collective.
    pub fn free(&self) -> Result<()> {
        let (words, bytes) = std::mem::take(&mut *lock(&self.0));
        Ok(words.map_or(Ok(()), AtomicWindow::free).and(bytes.map_or(Ok(()), Window::free))?)
    }
}

impl Drop for Windows {
    fn drop(&mut self) {
        COUNT.fetch_sub(1, Relaxed);
    }
}

#[derive(Debug)]
pub struct RmaWindow {
    pub windows: Arc<Windows>,
    home: usize,
    /// A window of the thread that keeps the home in MPI, if there is one, and its last use.
    thread: Option<(ServedWindow, Mutex<Instant>)>,
}

impl RmaWindow {
    pub fn new(windows: Arc<Windows>, home: usize, thread: Option<Client>) -> Self {
        Self {
            windows,
            home,
            thread: thread.map(|client| (ServedWindow::spare(client), Instant::now().into())),
        }
    }

    pub fn atomic(&self, word: usize, op: AtomicOp) -> Result<u64> {
        self.keep_home_awake()?;
        Ok(lock(&self.windows.0)
            .0
            .as_ref()
            .ok_or_else(outside_layout)?
            .fetch(self.home, word, op)?)
    }

    pub fn transact<T: Transaction>(
        &self,
        transaction: T,
        payload: Payload<'_>,
    ) -> Result<T::Reply> {
        self.keep_home_awake()?;
        let mut windows = lock(&self.windows.0);
        let mut epoch = windows.1.as_mut().ok_or_else(outside_layout)?.exclusive(self.home)?;
        let reply = transaction.run(&mut epoch, payload)?;
        epoch.close()?;
        Ok(reply)
    }

    /// The thread cannot see the RMA calls that its polling moves along, so it needs a request.
    fn keep_home_awake(&self) -> Result<()> {
        let Some((window, last_use)) = &self.thread else { return Ok(()) };
        let mut last_use = lock(last_use);
        if last_use.elapsed() > ALERT / 2 {
            window.atomic(0, AtomicOp::Load)?;
            *last_use = Instant::now();
        }
        Ok(())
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
