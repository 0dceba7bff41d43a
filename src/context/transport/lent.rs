//! The stations of a [lent](crate::protocol::lending) pointer.

use std::sync::Arc;

use super::agents::{Install, Servers};
use super::home::AnyWindow;
use super::nodes::NodeServers;
use super::{Connector, Home, Route, Transport};
use crate::Result;
use crate::context::arena::Address;
use crate::context::server::Client;
use crate::context::{Block, Call, Team};
use crate::protocol::fabric::{Layout, Payload};
use crate::protocol::lending::{Lending, StationShape};
use crate::protocol::queue_lock::QueueLock;
use crate::protocol::ring::{Cursor, Geometry};

/// One rank's side of a pointer that nodes can borrow.
#[derive(Debug)]
pub struct Stations {
    pub lending: Arc<Lending<Block, Servers>>,
    pub cursor: Cursor,
    /// Where nodes queue for the pointer. A node with no agent cannot borrow, and has `None`.
    pub queue: Option<Home>,
    pub all_have_agents: bool,
}

impl Stations {
    /// Sets a station up on each node, with its server among `clients`. `home` is the server of
    /// `queue`. Collective.
    fn new(
        team: &mut Team,
        call: Call,
        NodeServers { mut clients, home_node }: NodeServers,
        (queue, home): (Home, Client),
        ring: impl Fn(usize) -> Geometry,
    ) -> Result<Self> {
        let (number, neighbours) = (team.topology().own_node(), team.topology().neighbours());
        let lane = team.topology().lane_of(team.rank());
        let stations = clients.len() + usize::from(home_node.is_none());
        let (shape, object) =
            (StationShape { ring: ring(neighbours.len()), stations }, team.next_stream());
        let agent = clients[number].clone();
        let memory = team.share_memory_with_server(call, shape.words())?;

        let install = |client: &Client, address, shape, number| {
            client.call::<Install, ()>(
                object,
                Install { address, shape, number },
                Payload::default(),
            )
        };
        let agent_to_install = agent.as_ref().filter(|_| lane == 0);
        let mut installed = agent_to_install
            .map_or(Ok(()), |agent| install(agent, memory.address(), shape, number));
        let home_station = home_node.unwrap_or(clients.len());
        if home_node.is_none() {
            if team.rank() == 0 {
                let shape = StationShape { ring: ring(0), stations };
                installed = installed.and(install(&home, Address::none(), shape, home_station));
            }
            clients.push(Some(home));
        }
        let all_have_agents = clients.iter().all(Option::is_some);
        let servers = Servers { clients, object };
        let (lending, cursor) =
            Lending::new(memory, shape, servers, [number, home_station], [lane, team.rank()]);
        team.agree(call, installed)?;
        Ok(Self {
            lending: Arc::new(lending),
            cursor,
            queue: agent.map(|_| queue),
            all_have_agents,
        })
    }
}

impl Connector<'_> {
    /// Sets up stations, each with the `ring` for its number of ranks, unless no server can be their agent.
    pub fn stations(
        &mut self,
        team: &mut Team,
        ring: impl Fn(usize) -> Geometry,
    ) -> Result<Option<Stations>> {
        let layout = QueueLock::<Home>::layout(team.size());
        if self.route(team, layout)?.transport != Transport::Served {
            return Ok(None);
        }
        let queue = self.connect(team, layout)?.0;
        let servers = self.node_servers(team)?;
        let stations = |home| Stations::new(team, self.call, servers, (queue, home), ring);
        self.client.clone().map(stations).transpose()
    }

    /// The window whose one word is the pointer that `stations` lend each other.
    pub fn connect_lent(&self, team: &mut Team, stations: &Stations) -> Result<(Home, Route)> {
        let mut route = self.route(team, Layout::ONE_WORD)?;
        route.reason = "the ranks are on several nodes, which borrow the pointer for bursts";
        let stream = team.next_stream();
        Ok((Home::new(team, AnyWindow::Lent(Arc::clone(&stations.lending)), stream), route))
    }
}
