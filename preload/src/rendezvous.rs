//! Where the ranks meet after `MPI_File_sync`, if they all come.
//!
//! The call is collective, and Open MPI's waits for all ranks. ROMIO's waits for none, so some programs make
//! it on one rank alone. Both kinds work if a rank waits for the others, but only for a while.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::time::Duration;

use sharedfp::drop_in::Ranks;
use sharedfp_rma::{Backoff, Comm};

use crate::failure::{Outcome, SUCCESS, ask, check, ensure};
use crate::library::{self, INT, MAX, REQUEST_NULL, Request};

const PATIENCE: Duration = Duration::from_secs(3);
/// A rank that is this many meetings ahead syncs alone. More would only slow the library down.
const MOST_OPEN: usize = 64;

#[derive(Debug)]
pub struct Rendezvous {
    comm: Comm,
    count: u64,
    /// The meetings to which some rank has not come yet, each with this rank's error class and the largest.
    /// The library writes to that, so it is freed only once they have.
    open: VecDeque<(Request, *mut [c_int; 2])>,
}

impl Rendezvous {
    /// Collective.
    pub fn new(ranks: &Ranks) -> Outcome<Self> {
        Ok(Self { comm: ranks.duplicate()?, count: 0, open: VecDeque::new() })
    }

    /// Fails if any rank's `own` result is a failure, of those that come in time. A rank that has waited in
    /// vain waits no more until the others have caught up.
    pub fn meet(&mut self, own: Outcome) -> Outcome {
        self.await_all(Duration::ZERO)?;
        if self.open.len() == MOST_OPEN {
            return own;
        }
        let patience = if self.open.is_empty() { PATIENCE } else { Duration::ZERO };
        self.come(own.err().map_or(SUCCESS, |failure| failure.class()))?;
        let class = self.await_all(patience)?;
        own.and(ensure(class == SUCCESS, class))
    }

    /// Makes up for the meetings that this rank has missed. Collective.
    pub fn close(mut self, ranks: &Ranks) -> Outcome {
        (self.count..ranks.max([self.count])?[0]).try_for_each(|_| self.come(SUCCESS))?;
        self.await_all(Duration::MAX).map(drop)
    }

    fn come(&mut self, class: c_int) -> Outcome {
        let (classes, mut request) = (Box::into_raw(Box::new([class, SUCCESS])), REQUEST_NULL);
        let own = classes.cast::<c_int>();
        // SAFETY: the two numbers last until the request is complete.
        check(unsafe {
            library::Iallreduce(own, own.add(1), 1, INT, MAX, self.comm.raw(), &mut request)
        })?;
        self.open.push_back((request, classes));
        self.count += 1;
        Ok(())
    }

    /// Gives the last meeting's largest class, or success if that has not ended.
    fn await_all(&mut self, patience: Duration) -> Outcome<c_int> {
        let (mut backoff, mut class) = (Backoff::new(), SUCCESS);
        while let Some((request, classes)) = self.open.front_mut() {
            // SAFETY: the request is live, and once it is complete the numbers are ours again.
            unsafe {
                if ask(|is_done| library::Test(request, is_done, mpi::ffi::RSMPI_STATUS_IGNORE))?
                    != 0
                {
                    class = Box::from_raw(*classes)[1];
                    self.open.pop_front();
                } else if backoff.waited() >= patience {
                    return Ok(SUCCESS);
                } else {
                    backoff.pause();
                }
            }
        }
        Ok(class)
    }
}
