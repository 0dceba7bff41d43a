//! Windows of which each node has its own, and the servers that answer for them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::home::AnyWindow;
use super::rma::RmaWindow;
use super::served::ServedWindow;
use super::{Connector, Home, Progress, Route, Transport};
use crate::Result;
use crate::context::server::Client;
use crate::context::{Block, Team};
use crate::protocol::fabric::{Layout, MemoryFabric};

pub(super) struct NodeServers {
    /// The server on each node that has one.
    pub clients: Vec<Option<Client>>,
    /// The node of the home's server, unless that has no rank of the team beside it.
    pub home_node: Option<usize>,
}

/// One rank's ways to a window of each node.
#[derive(Debug)]
pub struct NodeWindows {
    pub own: Home,
    /// By node, through its server. It is `None` for this node, and for one that has no server.
    pub far: Vec<Option<Home>>,
    /// Whether all other nodes reach this one's.
    pub is_reached: bool,
}

impl Connector<'_> {
    /// A window on each node that can answer for one, or else the home's alone.
    pub fn connect_spread(
        &mut self,
        team: &mut Team,
        layout: Layout,
    ) -> Result<(Vec<Home>, Route)> {
        if team.nodes() == 1 {
            return self.connect(team, layout).map(|(home, route)| (vec![home], route));
        }
        let mut route = self.prepare(team, layout)?;
        route.is_spread = true;
        let NodeServers { clients, home_node } = self.all_node_servers(team)?;
        let mut homes = Vec::new();
        if route.transport == Transport::Served {
            let apart = self.client.clone().filter(|_| home_node.is_none());
            for client in clients.into_iter().flatten().chain(apart) {
                let number = team.next_stream();
                let window = AnyWindow::Served(ServedWindow { client, number, layout });
                homes.push(Home::new(team, window, number));
            }
            return Ok((homes, route));
        }
        let has_threads = route.progress == Progress::Thread;
        let (ranks, threads): (Vec<_>, Vec<_>) = (self.leaders(team).into_iter().zip(clients))
            .filter(|(_, thread)| thread.is_some() == has_threads)
            .unzip();
        team.handle.stays_awake.store(!has_threads && ranks.contains(&team.rank()), Relaxed);
        let windows = self.allocate(team, layout, &ranks)?;
        for (rank, thread) in ranks.into_iter().zip(threads) {
            let window = AnyWindow::Rma(RmaWindow::new(Arc::clone(&windows), rank, thread));
            let stream = team.next_stream();
            homes.push(Home::new(team, window, stream));
        }
        Ok((homes, route))
    }

    /// A window in this node's memory, for its own ranks.
    pub fn connect_within_node(&self, team: &mut Team, layout: Layout) -> Result<Home> {
        let (rank, size, stream) = (team.rank(), team.size(), team.next_stream());
        let memory =
            team.share_memory(self.call, MemoryFabric::<Block>::words_for(layout, size))?;
        let fabric = MemoryFabric::new(memory, layout, rank, size);
        Ok(Home::new(team, AnyWindow::Memory(fabric), stream))
    }

    /// A window in each node's memory, for transactions only. The home must be
    /// [connected](Self::connect).
    pub fn connect_each_node(&self, team: &mut Team, layout: Layout) -> Result<NodeWindows> {
        let mut clients =
            if team.nodes() == 1 { vec![None] } else { self.all_node_servers(team)?.clients };
        let (server, number) = (clients[team.topology().own_node()].take(), team.next_stream());
        let served = |client| ServedWindow { client, number, layout };
        let is_reached = server.is_some() || team.nodes() == 1;
        let own = self.share_with(team, server.map(served), layout)?;
        let far = |client| Home::new(team, AnyWindow::Served(served(client)), number);
        Ok(NodeWindows {
            own: Home::new(team, own, number),
            far: clients.into_iter().map(|client| client.map(far)).collect(),
            is_reached,
        })
    }

    /// Like [`connect`](Self::connect), for bytes that a server's own node reaches with no request.
    pub fn connect_short(&mut self, team: &mut Team, layout: Layout) -> Result<(Home, Route)> {
        let route = self.prepare(team, layout)?;
        let is_far = route.transport == Transport::Served && team.nodes() > 1;
        let Some(client) = self.client.clone().filter(|_| is_far) else {
            return self.connect(team, layout);
        };
        let (is_near, number) = (client.is_on_this_node(), team.next_stream());
        let served = || ServedWindow { client: client.clone(), number, layout };
        let near = self.share_with(team, is_near.then(served), layout)?;
        let window = if is_near { near } else { AnyWindow::Served(served()) };
        Ok((Home::new(team, window, number), route))
    }

    /// Gives each node bytes in its memory, which are also those of a window of its server.
    fn share_with(
        &self,
        team: &mut Team,
        served: Option<ServedWindow>,
        layout: Layout,
    ) -> Result<AnyWindow> {
        let memory =
            team.share_memory_with_server(self.call, MemoryFabric::<Block>::words_for(layout, 0))?;
        let served = served.filter(|_| team.topology().lane_of(team.rank()) == 0);
        team.agree(self.call, served.map_or(Ok(()), |it| it.share_bytes(memory.address())))?;
        Ok(AnyWindow::LocalBytes(MemoryFabric::new(memory, layout, 0, 0)))
    }

    /// Has each node serve that can, in the way that the home does.
    pub(super) fn node_servers(&self, team: &mut Team) -> Result<NodeServers> {
        let (leaders, set_aside) = (self.leaders(team), &self.environment.set_aside);
        let (mut clients, mut home_node) = (vec![None; leaders.len()], None);
        let Some(home) = &self.client else { return Ok(NodeServers { clients, home_node }) };
        if home.is_rank_of(team) {
            let node = *home_node.insert(team.topology().node_of(self.home()));
            clients[node] = Some(home.clone());
            if team.topology().all_have_threads {
                let others = leaders.iter().copied().filter(|&leader| leader != self.home());
                team.start_threads(self.call, &others.collect::<Vec<_>>())?;
                clients = leaders.iter().map(|&leader| Some(team.client(leader))).collect();
            }
            return Ok(NodeServers { clients, home_node });
        }
        let own = set_aside.iter().position(|it| it.is_on_this_node());
        let own = own.filter(|_| leaders.contains(&team.rank()));
        let own = own.map(|index| (team.topology().own_node(), index));
        for (node, index) in team.gather(self.call, own)? {
            let is_home = index == self.set_aside;
            home_node = home_node.or(is_home.then_some(node));
            clients[node] =
                Some(if is_home { home.clone() } else { team.client_of(&set_aside[index]) });
        }
        Ok(NodeServers { clients, home_node })
    }

    /// The same, with a thread on each node that lacks a set-aside rank, where threads are allowed.
    fn all_node_servers(&self, team: &mut Team) -> Result<NodeServers> {
        let mut servers = self.node_servers(team)?;
        let has_threads = self.routing.allows_thread(&self.environment.variables)
            && team.topology().all_have_threads;
        let unserved = |(leader, client): (usize, &Option<_>)| client.is_none().then_some(leader);
        let leaders = self.leaders(team);
        let ranks: Vec<_> =
            leaders.iter().copied().zip(&servers.clients).filter_map(unserved).collect();
        if has_threads && self.client.is_some() && !ranks.is_empty() {
            team.start_threads(self.call, &ranks)?;
            for (leader, client) in leaders.into_iter().zip(&mut servers.clients) {
                client.get_or_insert_with(|| team.client(leader));
            }
        }
        Ok(servers)
    }

    /// The rank that answers for each node: the home, or else its first.
    fn leaders(&self, team: &Team) -> Vec<usize> {
        let mut leaders: Vec<_> = team.topology().nodes().iter().map(|ranks| ranks[0]).collect();
        leaders[team.topology().node_of(self.home())] = self.home();
        leaders
    }
}
