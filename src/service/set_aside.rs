use std::fmt;
use std::sync::Arc;

use mpi::topology::{Color, SimpleCommunicator};
use mpi::traits::Communicator;

use super::desk::Server;
use super::port::{Port, Staff};
use crate::team::{Ballot, Call, Team};
use crate::{Error, Result};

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
    let mut team = Team::new(comm, Call::SetAside)?;
    let size = team.size();
    team.round(Call::SetAside, Ok(Ballot::argument([home as u64, 0])), |_| match size {
        1 => Err(Error::invalid("no rank would be left to work").cure("start at least 2")),
        _ if home >= size => Err(Error::invalid(format!("there is no rank {home} among {size}"))),
        _ => Ok(0),
    })?;
    let private = team.comm().try_clone().map_err(Error::from);
    let port = Port::new(team.agree(Call::SetAside, private)?, Staff::SetAside { rank: home })?;
    drop(team);

    let color = if port.comm.rank() == home { Color::undefined() } else { Color::with_value(0) };
    let workers = comm.split_by_color(color);
    let mut server = Server::new();
    while port.is_needed() {
        if !server.poll(&port.comm, &port.desk)? {
            server.idle();
        }
    }
    Ok(workers.map(|communicator| Workers { communicator, _port: port }))
}

/// A worker's claim on a rank that was [`set_aside`].
///
/// Dropping it frees the workers' communicator, collectively. Like any rsmpi communicator, it must
/// not outlive MPI.
#[must_use = "dropping this lets the set-aside rank stop"]
pub struct Workers {
    communicator: SimpleCommunicator,
    _port: Arc<Port>,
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
