use std::mem;
use std::sync::Arc;
use std::time::Instant;

use sharedfp_rma::{AtomicOp, Backoff};

use super::wake::WakeUps;
use super::{Fabric, Layout, Payload, Transaction};
use crate::Result;
use crate::service::{Lease, Operation, Port};
use crate::team::{Ballot, Call, Team};

/// The fabric of requests to a progress thread or a set-aside rank: one round trip for each call.
#[derive(Debug)]
pub struct ServedFabric {
    port: Lease,
    window: u64,
    wake_ups: WakeUps,
    closed: bool,
}

impl ServedFabric {
    /// Collective.
    pub fn new(team: &mut Team, call: Call, layout: Layout, port: Arc<Port>) -> Result<Self> {
        let create = |_| port.ask(Operation::Create, 0, [layout.words, layout.bytes]);
        let window = team.round(call, Ok(Ballot::default()), create)?.value;
        let port = Lease::new(port);
        Ok(Self { port, window, wake_ups: WakeUps::new(team, Backoff::new()), closed: false })
    }

    pub fn close(&mut self) -> Result<()> {
        if mem::replace(&mut self.closed, true) {
            return Ok(());
        }
        if self.rank() == 0 { self.port.ask(Operation::Free, self.window, ()) } else { Ok(()) }
    }
}

impl Drop for ServedFabric {
    fn drop(&mut self) {
        // In a panic, the other ranks may still be using the window.
        if !std::thread::panicking() {
            let _ = self.close();
        }
    }
}

impl Fabric for ServedFabric {
    fn rank(&self) -> usize {
        self.wake_ups.comm.rank()
    }

    fn size(&self) -> usize {
        self.wake_ups.comm.size()
    }

    fn atomic(&self, word: usize, op: AtomicOp) -> Result<u64> {
        let (operation, operand) = match op {
            AtomicOp::Load => (Operation::Load, 0),
            AtomicOp::Add(amount) => (Operation::Add, amount),
            AtomicOp::Swap(value) => (Operation::Swap, value),
        };
        self.port.ask(operation, self.window, [word as u64, operand])
    }

    fn transact_with<T: Transaction>(
        &self,
        transaction: T,
        payload: Payload<'_>,
    ) -> Result<T::Reply> {
        let procedure =
            const { T::PROCEDURE.expect("the service lists every shipped transaction") };
        let operation = Operation::Transact(procedure);
        self.port.ask_rank(self.port.home(), operation, self.window, transaction, payload)
    }

    fn wake(&self, rank: usize, value: u64) -> Result<()> {
        self.wake_ups.send(rank, value)
    }

    fn wait(&self, deadline: Option<Instant>) -> Result<Option<u64>> {
        self.wake_ups.receive(deadline)
    }
}
