//! The stations of a [lent](crate::protocol::lending) pointer, and the servers that are their agents.

use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};
use sharedfp_rma::sync::lock;

use super::Home;
use super::nodes::NodeServers;
use crate::context::arena::{Address, Mapping};
use crate::context::server::{self, Client, ObjectId, Procedure};
use crate::context::{Block, Call, Team};
use crate::protocol::fabric::Payload;
use crate::protocol::lending::{Agent, Agents, Answer, Lending, Request, Shape};
use crate::protocol::ring::Cursor;
use crate::{Result, wire};

/// Room for any [`Request`] or [`Answer`], so that the data after it needs no copy.
type Encoded = [u8; 64];

/// One rank's side of a pointer that nodes can borrow.
#[derive(Debug)]
pub struct Stations {
    pub lending: Arc<Lending<Block, Servers>>,
    pub cursor: Cursor,
    /// Where nodes queue for the pointer. A node with no agent cannot borrow, and has `None`.
    pub queue: Option<Home>,
}

/// The agent of each station. Station *n* is that of node *n*, and one more follows if the home is a
/// set-aside rank on a node of its own.
#[derive(Debug)]
pub struct Servers {
    clients: Vec<Option<Client>>,
    object: u64,
}

impl Agents for Servers {
    fn ask(&self, station: usize, request: Request, payload: Payload<'_>) -> Result<Answer> {
        let client =
            self.clients.get(station).and_then(Option::as_ref).ok_or_else(wire::garbled)?;
        let request: Encoded = wire::encode_short(&request);
        wire::decode(&client.call::<Ask, Encoded>(self.object, request, payload)?)
    }
}

impl Stations {
    /// Sets a station up on each node, with its server among `clients`. `home` is the server of
    /// `queue`. Collective.
    pub(super) fn new(
        team: &mut Team,
        call: Call,
        NodeServers { mut clients, home_node }: NodeServers,
        (queue, home): (Home, Client),
        chunk: usize,
    ) -> Result<Self> {
        let (number, neighbours) = (team.topology().own_node(), team.topology().neighbours());
        let lane = team.topology().lane_of(team.rank());
        let (shape, object) = (Shape { ranks: neighbours.len(), chunk }, team.next_stream());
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
                let shape = Shape { ranks: 0, chunk };
                installed = installed.and(install(&home, Address::none(), shape, home_station));
            }
            clients.push(Some(home));
        }
        let servers = Servers { clients, object };
        let (lending, cursor) =
            Lending::new(memory, shape, servers, [number, home_station], [lane, team.rank()]);
        team.agree(call, installed)?;
        Ok(Self { lending: Arc::new(lending), cursor, queue: agent.map(|_| queue) })
    }
}

/// Makes a server the agent of a station.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Install {
    address: Address,
    shape: Shape,
    number: usize,
}

impl Procedure for Install {
    fn run(id: ObjectId, input: &[u8], _: &mut [u8]) -> Result<()> {
        let (Self { address, shape, number }, _) = server::split(input)?;
        let memory = Mapping::new(address, shape.words())?;
        server::object(id, || Ok(Mutex::new(Agent::new(memory, shape, number)))).map(drop)
    }
}

struct Ask;

impl Procedure for Ask {
    fn run(id: ObjectId, input: &[u8], output: &mut [u8]) -> Result<()> {
        let (request, input) = server::split::<Encoded>(input)?;
        let agent = server::object::<Mutex<Agent<Mapping>>>(id, || Err(wire::garbled()))?;
        server::reply::<Encoded>(output, |output| {
            let answer = lock(&agent).answer(wire::decode(&request)?, Payload { input, output })?;
            Ok(wire::encode_short(&answer))
        })
    }
}

/// Lets this process be an agent.
pub(super) fn register() {
    server::register::<Install>();
    server::register::<Ask>();
}
