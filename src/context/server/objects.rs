//! What a process keeps for its clients, and the procedures that they can have it run.

use std::any::{Any, type_name};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use bytemuck::Pod;
use sharedfp_rma::sync::lock;

use crate::hash::fingerprint;
use crate::{Result, wire};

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

pub(super) fn opcode<P: Procedure>() -> u64 {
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
pub(super) struct Release;

impl Procedure for Release {
    fn run([key, _]: ObjectId, _: &[u8], _: &mut [u8]) -> Result<()> {
        let ids: Vec<_> =
            lock(&OBJECTS).range([key, 0]..=[key, u64::MAX]).map(|it| *it.0).collect();
        ids.into_iter().for_each(remove_object);
        Ok(())
    }
}

pub(super) fn run(opcode: u64, object: ObjectId, input: &[u8], output: &mut [u8]) -> Result<()> {
    let procedure = lock(&PROCEDURES).get(&opcode).copied();
    procedure.ok_or_else(wire::garbled)?(object, input, output)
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
