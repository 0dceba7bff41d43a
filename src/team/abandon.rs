use std::io::{self, Write};
use std::sync::Once;
use std::thread;
use std::time::Duration;

use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;

use super::Team;

impl Team {
    /// Leaves the team during a panic, with no collective call.
    ///
    /// If the panic goes on into `MPI_Finalize`, this rank would wait there for the others, and they
    /// for it in their next round. So the job is ended then, as the panic would end a process.
    pub fn abandon(&self) {
        static HOOK: Once = Once::new();
        if self.size() > 1 {
            HOOK.call_once(|| sharedfp_rma::before_finalize(abort_if_panicking));
        }
    }
}

fn abort_if_panicking() {
    if thread::panicking() {
        let _ = io::stderr()
            .write_all(b"sharedfp: a rank panicked with a file or lock open; ending the job\n");
        // A launcher drops output that it has not passed on when the abort arrives.
        thread::sleep(Duration::from_millis(200));
        SimpleCommunicator::world().abort(101);
    }
}
