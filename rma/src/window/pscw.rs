//! Epochs among neighbours: post, start, complete and wait.
//!
//! MPICH counts posts without looking at who sent them, so with groups that do not match a rank
//! could be written to while it has its part as a slice. Hence the groups are settled once, by all.
//!
//! A rank leaves by marking its neighbours in its last epoch, whether that one failed or was run
//! only for this. They drop it from their groups, and leave in their next epoch. So a failure
//! spreads by one step in each epoch, and no rank waits for one that has left.

use std::panic;

use bytemuck::Pod;
use mpi::topology::Communicator;

use super::active::{Active, Mark};
use super::epoch::{Epoch, Targets};
use super::lifecycle::{Core, Mode, Window, sealed};
use super::scope::{or_abort, or_abort_after};
use crate::collective::Operation;
use crate::raw::synchronize::Group;
use crate::runtime::Permit;
use crate::{Comm, Error, Result};

/// The mode of a [`PscwWindow`].
#[derive(Debug, Default)]
pub struct Pscw {
    /// Invariant: ascending, and each has this rank in its own list for the next epoch.
    neighbours: Vec<usize>,
    /// The group of `neighbours`, once an epoch has needed it.
    group: Option<Group>,
    /// The first rank that is known to have left, which may be this one.
    left: Option<usize>,
}

impl sealed::Mode for Pscw {
    fn leave<T: Pod>(window: &mut PscwWindow<T>) -> Result<()> {
        let failed = window.mode.left.filter(|_| !window.mode.neighbours.is_empty());
        window.mode.left.get_or_insert(window.core.rank);
        let mut leave = || window.epoch(|_| Ok(()));
        let left = match failed {
            Some(rank) => or_abort_after(format!("rank {rank} has left a window's epochs"), leave),
            None => leave(),
        };
        match left {
            Err(Error::Peer(_)) => Ok(()),
            other => other,
        }
    }
}

impl Mode for Pscw {}
impl Active for Pscw {}

/// A window in whose epochs a rank waits only for its neighbours, by `MPI_Win_post`, `start`,
/// `complete` and `wait`.
pub type PscwWindow<T> = Window<T, Pscw>;

impl<T: Pod> Window<T, Pscw> {
    /// Exposes `len` zeroed elements on this rank. Collective; lengths may differ.
    ///
    /// Two ranks are neighbours if either names the other. The list may be empty, repeat a rank, or
    /// name this one.
    pub fn allocate(
        comm: &(impl Communicator + ?Sized),
        len: usize,
        neighbours: &[usize],
    ) -> Result<Self> {
        let mut window =
            Self::create(Comm::duplicate(comm)?, len, |ranks| ranks * size_of::<Mark>())?;
        let call = window.enter(Operation::Neighbours)?;
        let mut named = vec![0; window.size()];
        call.agree(
            neighbours
                .iter()
                .try_for_each(|&rank| window.core.raw.rank(rank).map(|_| named[rank] = 1)),
        )?;
        let naming = call.all_to_all(&named)?;
        drop(call);
        window.mode.neighbours =
            (0..window.size()).filter(|&it| named[it] | naming[it] != 0).collect();
        Ok(window)
    }

    /// Runs `body` in an epoch that exposes this rank to its neighbours, and has them as targets.
    /// Collective over the neighbours.
    ///
    /// On return, all transfers from and to this rank are complete. If `body` fails or panics, or a
    /// rank drops the window early, its neighbours get [`Error::Peer`], theirs get it in their next
    /// epoch, and so on. After an error every epoch fails.
    #[inline]
    pub fn epoch<'buf, R>(
        &mut self,
        body: impl FnOnce(&Epoch<'_, 'buf, T, Pscw>) -> Result<R>,
    ) -> Result<R> {
        let (permit, core, mode) = (Permit::get()?, &self.core, &mut self.mode);
        let is_alone = mode.neighbours.is_empty();
        if !is_alone {
            or_abort(core.raw.post_and_start(&permit, mode.group(core, &permit)?));
        }
        let (targets, left) = (Targets::Neighbours(&mode.neighbours), mode.left);
        let body = |epoch: &Epoch<'_, 'buf, T, Pscw>| match left {
            Some(rank) => Err(Error::Peer(rank)),
            None => body(epoch),
        };
        let close = || if is_alone { Ok(()) } else { core.raw.complete_and_wait(&permit) };
        // SAFETY: the epoch is open on the neighbours, and `close` ends it. The header has a mark
        // for each rank.
        let outcome = unsafe {
            let datatypes = self.datatypes.get();
            let outcome = core.run_active(&permit, datatypes, targets, core.rank, body, close);
            mode.neighbours.retain(|&rank| {
                let marked = core.take_mark(&permit, rank);
                mode.left = mode.left.or(marked);
                marked.is_none()
            });
            outcome
        };
        if !matches!(outcome, Ok(Ok(_))) {
            mode.left.get_or_insert(core.rank);
            mode.neighbours.clear();
        }
        let result = outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))?;
        let Some(rank) = mode.left else { return Ok(result) };
        mode.group = None;
        Err(Error::Peer(rank))
    }
}

impl Pscw {
    #[inline]
    fn group<T>(&mut self, core: &Core<T>, permit: &Permit) -> Result<&Group> {
        match &mut self.group {
            Some(group) => Ok(group),
            none => Ok(none.insert(core.raw.group(permit, &self.neighbours)?)),
        }
    }
}
