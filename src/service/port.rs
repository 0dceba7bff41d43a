//! How ranks come to share a port, and to give it up.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::time::{Duration, Instant};
use std::{mem, thread};

use bytemuck::Zeroable;
use sharedfp_rma::Comm;

use super::desk::{Desk, Server};
use super::lanes::Lanes;
use super::progress;
use super::request::{Header, Operation, REQUEST};
use crate::hash::unique_number;
use crate::team::{Ballot, Call, Team};
use crate::{Error, Result};

/// This process's ports, oldest first.
static PORTS: Mutex<Vec<Weak<Port>>> = Mutex::new(Vec::new());

/// Who answers on a port.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Staff {
    /// Progress threads, for the team that has this [`Team::members`].
    Threads { members: u64 },
    /// This rank of the port's communicator.
    SetAside { rank: usize },
}

/// A way to servers.
#[derive(Debug)]
pub struct Port {
    pub(super) comm: Comm,
    /// Stays empty in a process that does not serve.
    pub(super) desk: Desk,
    pub(super) lanes: Lanes,
    staff: Staff,
    /// The ranks that answer.
    servers: Mutex<BTreeSet<usize>>,
    /// The same in every process that has this port.
    token: u64,
    roused: Mutex<Instant>,
    stopped: AtomicBool,
    leases: AtomicUsize,
}

/// Keeps a port's servers going for a window or a file.
#[derive(Debug)]
pub struct Lease(Arc<Port>, AwaitsThread);

/// Waits, when dropped, until the progress thread has let go of the ports that it was polling. So
/// with all handles closed it is out of MPI, and the program may finalize.
#[derive(Debug)]
struct AwaitsThread;

impl Drop for AwaitsThread {
    fn drop(&mut self) {
        drop(progress::pause());
    }
}

impl Port {
    /// Collective over `comm`.
    pub(super) fn new(comm: Comm, staff: Staff) -> Result<Arc<Self>> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| sharedfp_rma::before_finalize(wind_up));
        let token = comm.broadcast(0, unique_number())?;
        let port = Arc::new(Self {
            comm,
            desk: Desk::default(),
            lanes: Lanes::default(),
            staff,
            servers: Mutex::default(),
            token,
            roused: Mutex::new(Instant::now()),
            stopped: AtomicBool::new(false),
            leases: AtomicUsize::new(0),
        });
        if port.is_set_aside() {
            port.servers().insert(port.home());
        }
        let mut ports = PORTS.lock().unwrap_or_else(PoisonError::into_inner);
        ports.retain(|port| port.strong_count() > 0);
        ports.push(Arc::downgrade(&port));
        Ok(port)
    }

    /// The ports to the ranks that were set aside for all of `team`, newest first. Collective.
    pub fn to_set_aside_ranks(team: &mut Team, call: Call) -> Result<Vec<Arc<Self>>> {
        Self::common(team, call, |staff| matches!(staff, Staff::SetAside { .. }))
    }

    /// A port to the progress threads of `ranks`, which are started if need be. Collective.
    pub fn to_progress_threads(team: &mut Team, call: Call, ranks: &[usize]) -> Result<Arc<Self>> {
        let staff = Staff::Threads { members: team.members() };
        let port = match Self::common(team, call, |other| other == staff)?.into_iter().next() {
            Some(port) => port,
            None => {
                let comm = team.comm().try_clone().map_err(Error::from);
                Self::new(team.agree(call, comm)?, staff)?
            }
        };
        let serves = ranks.contains(&team.rank());
        team.agree(call, if serves { progress::serve(&port) } else { Ok(()) })?;
        port.servers().extend(ranks);
        Ok(port)
    }

    /// The suitable ports that all ranks have, in rank 0's order, newest first. Collective.
    fn common(
        team: &mut Team,
        call: Call,
        suits: impl Fn(Staff) -> bool,
    ) -> Result<Vec<Arc<Self>>> {
        let mut ports = Self::all();
        ports.retain(|port| suits(port.staff));
        let mut of_rank_0 = ports.iter().rev().map(|port| port.token);
        let mut common = Vec::new();
        loop {
            let next = |_| Ok(of_rank_0.next().unwrap_or(0));
            let token = team.round(call, Ok(Ballot::default()), next)?.value;
            if token == 0 {
                return Ok(common);
            }
            let port = ports.iter().find(|port| port.token == token);
            if team.count(call, port.is_some())? == team.size() {
                common.extend(port.cloned());
            }
        }
    }

    fn all() -> Vec<Arc<Self>> {
        let ports = PORTS.lock().unwrap_or_else(PoisonError::into_inner);
        ports.iter().flat_map(Weak::upgrade).collect()
    }

    /// The server that keeps the windows.
    pub fn home(&self) -> usize {
        match self.staff {
            Staff::Threads { .. } => 0,
            Staff::SetAside { rank } => rank,
        }
    }

    /// Keeps the home from napping. It cannot see the RMA calls that its polling moves along.
    pub fn rouse(&self) -> Result<()> {
        let mut roused = self.roused.lock().unwrap_or_else(PoisonError::into_inner);
        if roused.elapsed() > Server::ALERT / 2 {
            self.ask::<()>(Operation::Rouse, 0, ())?;
            *roused = Instant::now();
        }
        Ok(())
    }

    /// Whether this process serves, and another may still ask.
    pub(super) fn is_needed(&self) -> bool {
        self.servers().contains(&self.comm.rank())
            && self.desk.stopped_clients() < self.comm.size() - 1
    }

    /// Tells the servers, once, that this process will ask no more.
    fn stop(&self) {
        if self.stopped.swap(true, Relaxed) {
            return;
        }
        let (operation, procedure) = Operation::Stop.encode();
        let stop = [Header { operation, procedure, ..Header::zeroed() }];
        for &server in self.servers().iter().filter(|&&server| server != self.comm.rank()) {
            if let Err(error) = self.comm.send(server, REQUEST, &stop) {
                Error::from(error).during("stopping the server", None).report_from_drop();
            }
        }
    }

    fn is_set_aside(&self) -> bool {
        matches!(self.staff, Staff::SetAside { .. })
    }

    fn servers(&self) -> MutexGuard<'_, BTreeSet<usize>> {
        self.servers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        if self.is_set_aside() {
            self.stop();
        }
    }
}

impl Lease {
    pub fn new(port: Arc<Port>) -> Self {
        port.leases.fetch_add(1, Relaxed);
        Self(port, AwaitsThread)
    }
}

impl Deref for Lease {
    type Target = Port;

    fn deref(&self) -> &Port {
        &self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if thread::panicking() {
            // The other ranks have not been told, so the service must go on.
            mem::forget(Arc::clone(&self.0));
        } else {
            self.0.leases.fetch_sub(1, Relaxed);
        }
    }
}

/// With handles that were never closed, a server must neither go on for ever nor end while slower
/// ranks still need it.
fn wind_up() {
    // MPICH takes no locks once `MPI_Finalize` has begun, so this thread alone calls it, and serves.
    let _paused = progress::pause();
    let mut ports = Port::all();
    ports.retain(|port| port.is_set_aside() || port.leases.load(Relaxed) > 0);
    ports.iter().for_each(|port| port.stop());
    let mut server = Server::new();
    // A panic ends the job instead.
    while ports.iter().any(|port| port.is_needed()) && !thread::panicking() {
        let mut polls = ports.iter().map(|port| server.poll(&port.comm, &port.desk));
        match polls.try_fold(false, |busy, served| served.map(|served| busy | served)) {
            Ok(true) => {}
            Ok(false) => server.idle(),
            Err(error) => {
                return error.during("serving the last requests", None).report_from_drop();
            }
        }
    }
    if !ports.is_empty() {
        // MPICH 4.0 over TCP hangs if one rank goes on while another is still in its last poll.
        thread::sleep(Duration::from_millis(200));
    }
}
