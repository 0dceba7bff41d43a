//! Moving rights between the directory and the stations. These are the only steps that leave a node.

use std::collections::BTreeSet;
use std::mem;
use std::time::{Duration, Instant};

use sharedfp_rma::Backoff;

use super::directory::{
    BEHIND, DirectoryRequest, GRANTED, HELD, JOIN, LOOK, Opcode, PEEK, QUIT, RETURN, Report,
    ReturnedRights, TRY,
};
use super::shape::{CohortShape, Policy, RankLocation, Rights};
use super::station::{Answer, FindUser, Recall};
use crate::Result;
use crate::protocol::fabric::{Fabric, Payload};
use crate::protocol::waiting::{Attempt, Blocked, Timeout};

/// The windows between which rights move, as one rank reaches them.
#[derive(Debug)]
pub struct Network<F> {
    /// At the home.
    pub directory: F,
    /// This node's.
    pub station: F,
    /// Those of the other nodes, by node. It is `None` for a node with no server.
    pub far_stations: Vec<Option<F>>,
    /// Whether the other nodes reach this one's. If not, it keeps no rights that are idle.
    pub is_reached: bool,
    /// The same on all ranks.
    pub shape: CohortShape,
    /// This rank's.
    pub location: RankLocation,
    /// The same on all ranks.
    pub policy: Policy,
}

impl<F: Fabric> Network<F> {
    /// Brings home the rights that this node has surrendered, if any.
    #[inline]
    pub(super) fn give_back(&self, rights: Rights, value: &[u8]) -> Result<()> {
        if rights == Rights::NONE {
            return Ok(());
        }
        let returned = ReturnedRights { node: self.location.node, rights };
        self.visit(DirectoryRequest { returned, ..self.request(RETURN, 0) }, value, &mut [])
            .map(drop)
    }

    /// A rank that holds the lock now. On a node with no server it may be that rank's neighbour.
    pub(super) fn holder(&self) -> Result<Option<usize>> {
        let report = self.visit(self.request(PEEK, 1), &[], &mut [])?;
        let fetcher = report.holder.is_someone().then_some(report.holder.location.rank as usize);
        Ok(self.user(report, 1)?.or(fetcher))
    }

    fn request(&self, opcode: Opcode, writes: u32) -> DirectoryRequest {
        let Self { shape, location, .. } = *self;
        DirectoryRequest {
            shape,
            returned: ReturnedRights::default(),
            location,
            opcode,
            writes,
            has_woken: 0,
            has_recalled: 0,
        }
    }

    fn visit(&self, visit: DirectoryRequest, value: &[u8], output: &mut [u8]) -> Result<Report> {
        let input = if visit.returned.rights.writes != 0 { value } else { &[] };
        let report = self.directory.transact_with(visit, Payload { input, output })?;
        if let Some(rank) = report.wakes.checked_sub(1) {
            self.directory.wake(rank as usize, 0)?;
        }
        Ok(report)
    }

    fn station_of(&self, node: u32) -> Option<&F> {
        let far = || self.far_stations.get(node as usize)?.as_ref();
        if node == self.location.node { Some(&self.station) } else { far() }
    }

    /// The rank whose guard keeps out a reader or a writer, if that can be known for sure.
    fn user(&self, Report { holder, .. }: Report, writes: u32) -> Result<Option<usize>> {
        let user = match self.station_of(holder.location.node) {
            _ if !holder.is_someone() => None,
            Some(station) => station
                .transact(FindUser { shape: self.shape, writes: writes.into() })?
                .checked_sub(1),
            None => (holder.location.neighbours == 1).then_some(holder.location.rank),
        };
        Ok(user.map(|rank| rank as usize))
    }
}

/// One thread's visits to the directory for one turn.
pub(super) struct Fetch<'f, F> {
    network: &'f Network<F>,
    writes: u32,
    /// Where the value goes.
    value: &'f mut [u8],
    /// For the next visit, with the value if that belongs to it.
    returned: ReturnedRights,
    carried: Vec<u8>,
    has_woken: bool,
    has_recalled: bool,
}

/// Rights were granted.
pub(super) struct Grant {
    pub is_awaited: u32,
}

impl<'f, F: Fabric> Fetch<'f, F> {
    /// `surrendered` are this node's old rights, none of which is that to write.
    pub fn new(
        network: &'f Network<F>,
        writes: u32,
        surrendered: Rights,
        value: &'f mut [u8],
    ) -> Self {
        let returned = ReturnedRights { node: network.location.node, rights: surrendered };
        let (carried, has_woken, has_recalled) = Default::default();
        Self { network, writes, value, returned, carried, has_woken, has_recalled }
    }

    /// Takes rights that no rank is using or waiting for. Any number of threads may try at once.
    pub fn try_now(mut self) -> Result<Attempt<Grant>> {
        let (mut backoff, mut recalls) = (Backoff::new(), 0);
        loop {
            let report = self.visit(TRY)?;
            // More recalls than nodes mean that others keep taking the lock meanwhile.
            if report.outcome != HELD || recalls > self.network.shape.nodes {
                return Ok(ended(report));
            }
            match self.recall(report)? {
                Answer { is_in_use: 1, .. } => return Ok(ended(report)),
                Answer { surrendered: Rights::NONE, .. } => {
                    self.network.directory.pause(&mut backoff)
                }
                _ => recalls += 1,
            }
        }
    }

    /// Queues for rights. It leaves them to their holder for `patience` before it recalls them.
    pub fn wait(mut self, timeout: Timeout, patience: Duration) -> Result<Attempt<Grant>> {
        let joined = self.visit(JOIN)?;
        let waited = self.wait_in_queue(joined, timeout, patience);
        let report = match waited {
            Ok(Some(report)) => report,
            _ => self.visit(QUIT)?,
        };
        if report.is_woken != 0 {
            self.network.directory.wait(None)?;
        }
        // A grant stands even if the wait had failed.
        if report.outcome == GRANTED { Ok(ended(report)) } else { waited.map(|_| ended(report)) }
    }

    /// Returns the report of the grant, or `None` when the time is up.
    fn wait_in_queue(
        &mut self,
        mut report: Report,
        timeout: Timeout,
        mut patience: Duration,
    ) -> Result<Option<Report>> {
        let directory = &self.network.directory;
        // Their rights come home unasked, and no more are granted that would be in the way.
        let mut recalled = BTreeSet::new();
        while report.outcome != GRANTED {
            if report.outcome == HELD && !patience.is_zero() {
                let end = Instant::now() + mem::take(&mut patience);
                let end = timeout.deadline().map_or(end, |deadline| deadline.min(end));
                self.has_woken = directory.wait(Some(end))?.is_some();
            }
            let mut may_go_on = self.has_woken;
            if !may_go_on && report.outcome == HELD && recalled.insert(report.holder.location.node)
            {
                // All holders are asked before any is waited for, so that none goes on reading.
                self.has_recalled = report.has_more != 0;
                may_go_on = self.recall(report)?.surrendered != Rights::NONE || self.has_recalled;
            }
            if !may_go_on {
                let woken = match timeout.deadline() {
                    None => directory.wait_behind(|| self.in_the_way())?,
                    deadline => directory.wait(deadline)?,
                };
                if woken.is_none() {
                    return Ok(None);
                }
                self.has_woken = true;
            }
            report = self.visit(LOOK)?;
        }
        Ok(Some(report))
    }

    fn in_the_way(&self) -> Result<Option<usize>> {
        let network = self.network;
        match network.visit(network.request(PEEK, self.writes), &[], &mut [])? {
            Report { outcome: BEHIND, ahead, .. } => Ok(Some(ahead as usize)),
            report @ Report { outcome: HELD, .. } => network.user(report, self.writes),
            _ => Ok(None),
        }
    }

    fn visit(&mut self, opcode: Opcode) -> Result<Report> {
        let (returned, has_woken) = (mem::take(&mut self.returned), mem::take(&mut self.has_woken));
        let has_recalled = mem::take(&mut self.has_recalled).into();
        let visit = self.network.request(opcode, self.writes);
        let visit =
            DirectoryRequest { returned, has_woken: has_woken.into(), has_recalled, ..visit };
        self.network.visit(visit, &self.carried, self.value)
    }

    /// Asks the first holder for its rights, and packs what it gives up.
    fn recall(&mut self, report: Report) -> Result<Answer> {
        let node = report.holder.location.node;
        self.returned = ReturnedRights { node, rights: Rights::NONE };
        let Some(station) = self.network.station_of(node) else {
            return Ok(Answer { surrendered: Rights::NONE, is_in_use: 1 });
        };
        self.carried.resize(self.value.len(), 0);
        let recall = Recall { writes: self.writes, turns: self.network.policy.turns };
        let answer =
            station.transact_with(recall, Payload { input: &[], output: &mut self.carried })?;
        self.returned.rights = answer.surrendered;
        Ok(answer)
    }
}

fn ended(report: Report) -> Attempt<Grant> {
    match report.outcome {
        GRANTED => Ok(Grant { is_awaited: report.is_awaited }),
        _ if report.holder.is_someone() => Err(Blocked(report.holder.location.rank as usize)),
        _ => Err(Blocked(report.ahead as usize)),
    }
}
