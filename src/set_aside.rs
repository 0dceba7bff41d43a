use std::sync::{Arc, Mutex, Weak};
use std::{fmt, mem};

use mpi::topology::{Color, SimpleCommunicator};
use mpi::traits::Communicator;
use sharedfp_rma::sync::lock;

use crate::context::closing;
use crate::context::server::SetAside;
use crate::context::{Call, Team};
use crate::{Error, Result, procedures};

/// What each [`Workers`] holds. It is kept here so that `run` can release one that is never dropped.
static HELD: Mutex<Vec<Arc<SetAside>>> = Mutex::new(Vec::new());

/// Splits rank `home` off from `comm`, to serve the others' files and locks. Collective, with the
/// same `home` on all ranks.
///
/// This keeps ranks on several hosts from waiting for each other in a program that has no
/// `MPI_THREAD_MULTIPLE`. The other ranks get their [`Workers`] at once. Whatever any of them then
/// open together uses the set-aside rank where it needs a home. On `home` the call serves until
/// every worker has dropped its `Workers` and closed all that it opened, and then returns `None`.
///
/// ```no_run
/// let universe = sharedfp::mpi::initialize().expect("MPI starts once");
/// if let Some(workers) = sharedfp::set_aside(&universe.world(), 0)? {
///     let file = sharedfp::File::create(workers.communicator(), "run.log")?;
///     file.write_shared(b"nobody waits for a busy rank\n")?;
///     file.close()?;
/// }
/// # Ok::<(), sharedfp::Error>(())
/// ```
pub fn set_aside<C: Communicator + ?Sized>(comm: &C, home: usize) -> Result<Option<Workers>> {
    split_and_serve(comm, home).map_err(|error| error.during(Call::SetAside, None))
}

fn split_and_serve<C: Communicator + ?Sized>(comm: &C, home: usize) -> Result<Option<Workers>> {
    procedures::register();
    let mut team = Team::open(comm, Call::SetAside, String::new(), Ok(home as u64))?;
    let (size, client) = (team.size(), team.client(home));
    team.close()?;
    if size == 1 {
        return Err(Error::invalid("no rank would be left to work").hint("start at least 2"));
    } else if home >= size {
        return Err(Error::invalid(format!("there is no rank {home} among {size}")));
    }
    let color = if team.rank() == home { Color::undefined() } else { Color::with_value(0) };
    match comm.split_by_color(color) {
        Some(communicator) => {
            Ok(Some(Workers { communicator, _server: Hold::new(SetAside::new(client)) }))
        }
        None => SetAside::serve(&client).map(|()| None),
    }
}

/// A worker's hold on a rank that was [`set_aside`].
///
/// Dropping it frees the workers' communicator, collectively. Like any rsmpi communicator, it must
/// not outlive MPI.
#[must_use = "dropping this lets the set-aside rank stop"]
pub struct Workers {
    communicator: SimpleCommunicator,
    _server: Hold,
}

impl Workers {
    /// All ranks but the one set aside, in their old order. Not collective.
    pub fn communicator(&self) -> &SimpleCommunicator {
        &self.communicator
    }
}

impl fmt::Debug for Workers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workers").finish_non_exhaustive()
    }
}

/// An entry of [`HELD`].
struct Hold(Weak<SetAside>);

impl Hold {
    fn new(server: Arc<SetAside>) -> Self {
        lock(&HELD).push(Arc::clone(&server));
        Self(Arc::downgrade(&server))
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        closing::free_set_aside_ranks();
        // Dropped after the lock, since its drop sends a request.
        let _server = self.0.upgrade();
        lock(&HELD).retain(|other| Arc::as_ptr(other) != self.0.as_ptr());
    }
}

/// Lets each set-aside rank stop once the handles that it serves are closed.
pub(crate) fn release_all() {
    let _servers = mem::take(&mut *lock(&HELD));
}
