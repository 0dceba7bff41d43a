//! The asking side, and how ranks come to share a port.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Instant;

use bytemuck::Pod;
use sharedfp_rma::{Comm, Tag};

use super::desk::{Desk, Server};
use super::progress;
use super::request::{DONE, FIRST_REPLY, Header, Operation, REQUEST, garbled};
use crate::node::unique_number;
use crate::team::{Ballot, Call, Team};
use crate::{Error, Result};

/// This process's ports, oldest first.
static PORTS: Mutex<Vec<Weak<Port>>> = Mutex::new(Vec::new());

/// Who answers on a port.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Staff {
    /// Rank 0's progress thread, for the team that has this [`Team::members`].
    Thread { members: u64 },
    /// This rank of the port's communicator.
    SetAside { rank: usize },
}

/// A way to a server.
#[derive(Debug)]
pub struct Port {
    pub(super) comm: Comm,
    /// In the process that serves.
    pub(super) desk: Option<Desk>,
    staff: Staff,
    /// The same in every process that has this port.
    token: u64,
    lanes: Mutex<Lanes>,
    roused: Mutex<Instant>,
    stopped: AtomicBool,
}

/// What one thread needs for a request in flight. They are kept, so that a call allocates nothing.
#[derive(Debug, Default)]
struct Lanes {
    idle: Vec<(Tag, Vec<u8>)>,
    made: Tag,
}

impl Port {
    /// Collective over `comm`.
    pub(super) fn new(comm: Comm, staff: Staff) -> Result<Arc<Self>> {
        let token = comm.broadcast(0, unique_number())?;
        let port = Arc::new(Self {
            desk: (comm.rank() == staff.rank()).then(Desk::default),
            comm,
            staff,
            token,
            lanes: Mutex::default(),
            roused: Mutex::new(Instant::now()),
            stopped: AtomicBool::new(false),
        });
        let mut ports = PORTS.lock().unwrap_or_else(PoisonError::into_inner);
        ports.retain(|port| port.strong_count() > 0);
        ports.push(Arc::downgrade(&port));
        Ok(port)
    }

    /// The port to a rank that was set aside for all of `team`, if there is one. Collective.
    pub fn to_set_aside_rank(team: &mut Team, call: Call) -> Result<Option<Arc<Self>>> {
        Self::common(team, call, |staff| matches!(staff, Staff::SetAside { .. }))
    }

    /// A port to rank 0's progress thread, which is started if need be. Collective.
    pub fn to_progress_thread(team: &mut Team, call: Call) -> Result<Arc<Self>> {
        let staff = Staff::Thread { members: team.members() };
        if let Some(port) = Self::common(team, call, |other| other == staff)? {
            return Ok(port);
        }
        let comm = team.comm().try_clone().map_err(Error::from);
        let port = Self::new(team.agree(call, comm)?, staff)?;
        team.agree(call, if port.desk.is_some() { progress::serve(&port) } else { Ok(()) })?;
        Ok(port)
    }

    /// Rank 0's newest suitable port, if all ranks have it. Collective.
    fn common(
        team: &mut Team,
        call: Call,
        suits: impl Fn(Staff) -> bool,
    ) -> Result<Option<Arc<Self>>> {
        let mut ports = Self::all();
        ports.retain(|port| suits(port.staff));
        let newest = |_| Ok(ports.last().map_or(0, |port| port.token));
        let token = team.round(call, Ok(Ballot::default()), newest)?.value;
        let port = ports.into_iter().find(|port| port.token == token);
        let holders = team.round(call, Ok(Ballot::amount(port.is_some().into())), |_| Ok(0))?.total;
        Ok(port.filter(|_| holders == team.size() as u64))
    }

    pub(super) fn all() -> Vec<Arc<Self>> {
        PORTS
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .flat_map(Weak::upgrade)
            .collect()
    }

    /// Makes one request, and waits for its result.
    pub fn ask<R: Pod>(&self, operation: Operation, window: u64, argument: impl Pod) -> Result<R> {
        let mut result = R::zeroed();
        let (argument, bytes) =
            (bytemuck::bytes_of(&argument), bytemuck::bytes_of_mut(&mut result));
        match &self.desk {
            Some(desk) => desk.handle(operation, window, argument, bytes)?,
            None => self.round_trip(operation, window, argument, bytes)?,
        }
        Ok(result)
    }

    fn round_trip(
        &self,
        operation: Operation,
        window: u64,
        argument: &[u8],
        result: &mut [u8],
    ) -> Result<()> {
        let lanes = || self.lanes.lock().unwrap_or_else(PoisonError::into_inner);
        let (reply_tag, mut message) = lanes().take();
        let (operation, procedure) = operation.encode();
        let result_len = u32::try_from(result.len()).map_err(|_| garbled())?;
        let header = Header { window, result_len, reply_tag, operation, procedure };
        message.clear();
        message.extend_from_slice(bytemuck::bytes_of(&header));
        message.extend_from_slice(argument);
        // After a failure the lane is not used again, since its reply may yet come.
        self.comm.send(self.staff.rank(), REQUEST, &message)?;
        message.resize(result.len() + 1, 0);
        self.comm.receive(self.staff.rank(), reply_tag, &mut message)?;
        let done = message.pop() == Some(DONE);
        result.copy_from_slice(&message);
        lanes().idle.push((reply_tag, message));
        if done { Ok(()) } else { Err(garbled()) }
    }

    /// Keeps the server from napping. It cannot see the RMA calls that its polling moves along.
    pub fn rouse(&self) -> Result<()> {
        let mut roused = self.roused.lock().unwrap_or_else(PoisonError::into_inner);
        if roused.elapsed() > Server::ALERT / 2 {
            self.ask::<()>(Operation::Rouse, 0, ())?;
            *roused = Instant::now();
        }
        Ok(())
    }

    /// Tells a set-aside rank, once, that this process will ask no more.
    pub(super) fn stop(&self) {
        if matches!(self.staff, Staff::SetAside { .. })
            && !self.stopped.swap(true, Relaxed)
            && let Err(error) = self.ask::<()>(Operation::Stop, 0, ())
        {
            error.during("stopping the set-aside rank", None).report_from_drop();
        }
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Staff {
    fn rank(self) -> usize {
        match self {
            Self::Thread { .. } => 0,
            Self::SetAside { rank } => rank,
        }
    }
}

impl Lanes {
    fn take(&mut self) -> (Tag, Vec<u8>) {
        self.idle.pop().unwrap_or_else(|| {
            self.made += 1;
            (FIRST_REPLY + self.made - 1, Vec::new())
        })
    }
}
