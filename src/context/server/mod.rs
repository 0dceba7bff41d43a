//! Objects that one rank keeps for the others, so that nobody waits for a busy rank.
//!
//! A server is a rank's [progress thread](progress), or a rank that was [set aside](SetAside). It
//! keeps objects, such as windows and open subfiles, and runs the [procedures](Procedure) that were
//! [registered](register). It knows none of either by name. Each call is one request and one reply.

mod client;
mod idling;
mod progress;
mod set_aside;

use std::any::{Any, type_name};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};
use sharedfp_rma::Tag;
use sharedfp_rma::sync::lock;

pub use self::client::{Client, LeasedTag};
pub use self::idling::ALERT;
use self::idling::Idling;
pub use self::progress::is_progress_thread;
pub use self::set_aside::SetAside;
use super::Context;
use crate::hash::fingerprint;
use crate::{Result, wire};

/// The inbox has the tag below this, and those above are leased.
const REQUEST: Tag = 1;

/// The key of the handle that an object belongs to, and a number within that.
pub type ObjectId = [u64; 2];

/// Something that a server does for a client. The name of its type stands for it in a request.
pub trait Procedure {
    /// Fills `output`, whose length the client chose.
    fn run(object: ObjectId, input: &[u8], output: &mut [u8]) -> Result<()>;
}

type Run = fn(ObjectId, &[u8], &mut [u8]) -> Result<()>;

static PROCEDURES: Mutex<BTreeMap<u64, Run>> = Mutex::new(BTreeMap::new());
static OBJECTS: Mutex<BTreeMap<ObjectId, Arc<dyn Any + Send + Sync>>> = Mutex::new(BTreeMap::new());

/// Lets this process serve `P`.
pub fn register<P: Procedure>() {
    lock(&PROCEDURES).insert(opcode::<P>(), P::run);
}

fn opcode<P: Procedure>() -> u64 {
    fingerprint(type_name::<P>())
}

/// The object `id`, which is made if it is missing. It lasts until its handle is closed.
pub fn object<T: Any + Send + Sync>(
    id: ObjectId,
    make: impl FnOnce() -> Result<T>,
) -> Result<Arc<T>> {
    let mut objects = lock(&OBJECTS);
    let object = match objects.get(&id) {
        Some(object) => object,
        None => &*objects.entry(id).or_insert(Arc::new(make()?)),
    };
    Arc::clone(object).downcast().map_err(|_| wire::garbled())
}

pub fn remove_object(id: ObjectId) {
    let _removed = lock(&OBJECTS).remove(&id);
}

/// Drops all objects of a handle.
struct Release;

impl Procedure for Release {
    fn run([key, _]: ObjectId, _: &[u8], _: &mut [u8]) -> Result<()> {
        let ids: Vec<_> =
            lock(&OBJECTS).range([key, 0]..=[key, u64::MAX]).map(|it| *it.0).collect();
        ids.into_iter().for_each(remove_object);
        Ok(())
    }
}

/// The start of a request. Its input follows. A reply is the output, a byte that is not 0 if the
/// procedure failed, and then its error.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    opcode: u64,
    object: ObjectId,
    output_len: u32,
    reply_tag: u32,
}

/// Room for an error that quotes the longest path.
const LONGEST_ERROR: usize = 32 << 10;

/// A context's buffers for requests. They are kept, so that a call allocates nothing.
#[derive(Debug, Default)]
pub struct Endpoint {
    /// Its holder is the one thread that receives requests.
    serving: Mutex<Buffers>,
    calling: Mutex<client::Pool>,
}

#[derive(Debug, Default)]
struct Buffers {
    request: Vec<u8>,
    reply: Vec<u8>,
}

impl Buffers {
    /// Carries out the request, from a message or from the server's own process.
    fn answer(&mut self) -> Result<Header> {
        let (header, input) = split::<Header>(&self.request)?;
        self.reply.resize(header.output_len as usize, 0);
        let procedure = lock(&PROCEDURES).get(&header.opcode).copied().ok_or_else(wire::garbled);
        let error = procedure.and_then(|run| run(header.object, input, &mut self.reply)).err();
        self.reply.push(error.is_some().into());
        let error = error.map(|error| wire::encode(&error.parts())).unwrap_or_default();
        self.reply.extend(bytemuck::cast_slice::<_, u8>(&error).iter().take(LONGEST_ERROR - 1));
        Ok(header)
    }
}

/// The `T` at the start of `bytes`, and the rest.
pub fn split<T: Pod>(bytes: &[u8]) -> Result<(T, &[u8])> {
    let (value, rest) = bytes.split_at_checked(size_of::<T>()).ok_or_else(wire::garbled)?;
    Ok((bytemuck::pod_read_unaligned(value), rest))
}

/// Puts what `produce` returns at the start of `output`, and lets it fill the rest.
pub fn reply<T: Pod>(
    output: &mut [u8],
    produce: impl FnOnce(&mut [u8]) -> Result<T>,
) -> Result<()> {
    let (value, rest) = output.split_at_mut_checked(size_of::<T>()).ok_or_else(wire::garbled)?;
    value.copy_from_slice(bytemuck::bytes_of(&produce(rest)?));
    Ok(())
}

/// A thread that answers requests.
#[derive(Debug)]
struct Server {
    idling: Idling,
}

impl Server {
    fn new() -> Self {
        register::<Release>();
        Self { idling: Idling::new() }
    }

    /// Answers one request, if there is one. Looking also moves the library's RMA along.
    fn poll(&mut self, Context { comm, endpoint, .. }: &Context) -> Result<bool> {
        let buffers = &mut *lock(&endpoint.serving);
        // A probe reads the network only after it has looked, so it takes two to see a request.
        let probe = || comm.probe(None, REQUEST).transpose();
        let Some(envelope) = probe().or_else(probe).transpose()? else { return Ok(false) };
        buffers.request.resize(envelope.len, 0);
        comm.receive(envelope.source, REQUEST, &mut buffers.request)?;
        let header = buffers.answer()?;
        comm.send(envelope.source, header.reply_tag as Tag, &buffers.reply)?;
        self.idling.note_request();
        Ok(true)
    }
}
