//! Servers as the agents of a [lent](crate::protocol::lending) pointer.

use std::sync::Mutex;

use bytemuck::{Pod, Zeroable};
use sharedfp_rma::sync::lock;

use crate::context::arena::{Address, Mapping};
use crate::context::server::{self, Client, ObjectId, Procedure};
use crate::protocol::fabric::Payload;
use crate::protocol::lending::{Agent, AgentRequest, Agents, Answer, StationShape};
use crate::{Result, wire};

/// Room for any [`AgentRequest`] or [`Answer`], so that the data after it needs no copy.
type Encoded = [u8; 64];

/// The agent of each station. Station *n* is that of node *n*, and one more follows if the home is a
/// set-aside rank on a node of its own.
#[derive(Debug)]
pub struct Servers {
    pub(super) clients: Vec<Option<Client>>,
    pub(super) object: u64,
}

impl Agents for Servers {
    fn ask(&self, station: usize, request: AgentRequest, payload: Payload<'_>) -> Result<Answer> {
        let client =
            self.clients.get(station).and_then(Option::as_ref).ok_or_else(wire::garbled)?;
        let request: Encoded = wire::encode_short(&request);
        wire::decode(&client.call::<Ask, Encoded>(self.object, request, payload)?)
    }
}

/// Makes a server the agent of a station.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Install {
    pub address: Address,
    pub shape: StationShape,
    pub number: usize,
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
