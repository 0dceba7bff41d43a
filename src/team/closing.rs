//! The end of a team, which is the same for files and locks.

use std::io::{self, Write};
use std::sync::Once;
use std::time::Duration;
use std::{mem, thread};

use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;

use super::{Call, Team};
use crate::Result;

/// The steps of closing what a team has open. Each runs even if an earlier one failed.
pub trait Closing {
    /// Puts this rank's data in safety, without the others. It runs in a panic too.
    fn save(&mut self) -> Result<()> {
        Ok(())
    }

    /// Runs once all ranks are closing, and may still use the windows.
    fn tidy(&mut self) -> Result<()> {
        Ok(())
    }

    /// Frees the windows, once no rank uses them any more. Collective.
    fn free(&mut self) -> Result<()>;
}

impl Team {
    /// Collective, except during a panic. A second call does nothing.
    pub fn close(&mut self, open: &mut impl Closing) -> Result<()> {
        if mem::replace(&mut self.closed, true) {
            return Ok(());
        }
        let saved = open.save();
        if thread::panicking() {
            self.abandon();
            return saved;
        }
        // Collective calls that the others make until they too are closing fail.
        loop {
            match self.are_all_in(Call::Close) {
                Ok(false) => {}
                Ok(true) => break,
                Err(error) => return saved.and(Err(error)),
            }
        }
        let tidied = self.agree(Call::Close, open.tidy().and(saved));
        let freed = self.agree(Call::Close, open.free());
        tidied.and(freed)
    }

    /// Leaves the team during a panic, with no collective call.
    ///
    /// If the panic goes on into `MPI_Finalize`, this rank would wait there for the others, and they
    /// for it in their next round. So the job is ended then, as the panic would end a process.
    fn abandon(&self) {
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
