//! The asking side, and how ranks come to share a port.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, Once, PoisonError, Weak};
use std::thread;
use std::time::Instant;

use bytemuck::Pod;
use sharedfp_rma::{Backoff, Comm, Tag};

use super::desk::{Desk, Server};
use super::progress;
use super::request::{DONE, FIRST_REPLY, Header, Operation, REQUEST, garbled};
use crate::fabric::Payload;
use crate::hash::unique_number;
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
    /// Those that this process has not closed.
    pub open_windows: AtomicUsize,
}

/// What one thread needs for a request in flight.
#[derive(Debug)]
struct Lane {
    reply_tag: Tag,
    request: Vec<u8>,
    reply: Vec<u8>,
}

/// They are kept, so that a call allocates nothing.
#[derive(Debug, Default)]
struct Lanes {
    idle: Vec<Lane>,
    made: Tag,
}

impl Port {
    /// Collective over `comm`.
    pub(super) fn new(comm: Comm, staff: Staff) -> Result<Arc<Self>> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| sharedfp_rma::before_finalize(wind_up));
        let token = comm.broadcast(0, unique_number())?;
        let port = Arc::new(Self {
            desk: (comm.rank() == staff.rank()).then(Desk::default),
            comm,
            staff,
            token,
            lanes: Mutex::default(),
            roused: Mutex::new(Instant::now()),
            stopped: AtomicBool::new(false),
            open_windows: AtomicUsize::new(0),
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

    fn all() -> Vec<Arc<Self>> {
        PORTS
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .flat_map(Weak::upgrade)
            .collect()
    }

    /// Makes one request, and waits for its result.
    pub fn ask<R: Pod>(&self, operation: Operation, window: u64, argument: impl Pod) -> Result<R> {
        self.ask_with(operation, window, argument, Payload::default())
    }

    /// The same, with a payload after the argument and after the result.
    pub fn ask_with<R: Pod>(
        &self,
        operation: Operation,
        window: u64,
        argument: impl Pod,
        payload: Payload<'_>,
    ) -> Result<R> {
        let lanes = || self.lanes.lock().unwrap_or_else(PoisonError::into_inner);
        let mut lane = lanes().take();
        let Lane { reply_tag, request, reply } = &mut lane;
        let len = size_of::<R>() + payload.output.len();
        let (operation, procedure) = operation.encode();
        let result_len = u32::try_from(len).map_err(|_| garbled())?;
        let header = Header { window, result_len, reply_tag: *reply_tag, operation, procedure };
        request.clear();
        for part in [bytemuck::bytes_of(&header), bytemuck::bytes_of(&argument), payload.input] {
            request.extend_from_slice(part);
        }
        // After a failure the lane is not used again, since its reply may yet come.
        if let Some(desk) = &self.desk {
            desk.answer(request, reply)?;
        } else {
            self.comm.send(self.staff.rank(), REQUEST, request)?;
            reply.resize(len + 1, 0);
            self.comm.receive(self.staff.rank(), *reply_tag, reply)?;
        }
        let result = (reply[len] == DONE).then(|| {
            payload.output.copy_from_slice(&reply[size_of::<R>()..len]);
            bytemuck::pod_read_unaligned(&reply[..size_of::<R>()])
        });
        lanes().idle.push(lane);
        result.ok_or_else(garbled)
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

    /// Tells the server, once, that this process will ask no more.
    fn stop(&self) {
        if self.desk.is_none()
            && !self.stopped.swap(true, Relaxed)
            && let Err(error) = self.ask::<()>(Operation::Stop, 0, ())
        {
            error.during("stopping the server", None).report_from_drop();
        }
    }

    fn is_set_aside(&self) -> bool {
        matches!(self.staff, Staff::SetAside { .. })
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        if self.is_set_aside() {
            self.stop();
        }
    }
}

/// With handles that were never closed, a server must neither go on for ever nor end while slower
/// ranks still need it.
fn wind_up() {
    let mut ports = Port::all();
    ports.retain(|port| port.is_set_aside() || port.open_windows.load(Relaxed) > 0);
    ports.iter().for_each(|port| port.stop());
    for port in ports {
        let mut backoff = Backoff::new();
        let is_needed = |desk: &Desk| desk.stopped_clients() < port.comm.size() - 1;
        // A panic ends the job instead.
        while port.desk.as_ref().is_some_and(is_needed) && !thread::panicking() {
            backoff.pause();
        }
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
    fn take(&mut self) -> Lane {
        self.idle.pop().unwrap_or_else(|| {
            self.made += 1;
            Lane { reply_tag: FIRST_REPLY + self.made - 1, request: Vec::new(), reply: Vec::new() }
        })
    }
}
