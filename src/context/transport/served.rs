//! A window that a server keeps: one round trip for each call. It is made at its first use, unless it
//! is shared with the server's node.

use std::marker::PhantomData;
use std::sync::Mutex;

use bytemuck::{Pod, Zeroable};
use sharedfp_rma::sync::{Memory, lock};

use crate::Result;
use crate::context::arena::{Address, Mapping};
use crate::context::server::{self, Client, ObjectId, Procedure};
use crate::protocol::fabric::{
    Fabric, Layout, MemoryFabric, Payload, Registry, Transaction, outside_layout,
};
use crate::protocol::words;
use crate::protocol::words::AtomicOp;

#[derive(Debug)]
pub struct ServedWindow {
    pub client: Client,
    /// Its number among the handle's objects. The words are a second object.
    pub number: u64,
    pub layout: Layout,
}

impl ServedWindow {
    /// A word that holds nothing, for requests that are made only for their round trip.
    pub fn spare(client: Client) -> Self {
        Self { client, number: 0, layout: Layout::ONE_WORD }
    }

    pub fn atomic(&self, word: usize, op: AtomicOp) -> Result<u64> {
        self.update(Address::none(), word, op)
    }

    /// Has the server use the block at `address` for the words. It must be their first use.
    pub fn share_words(&self, address: Address) -> Result<()> {
        self.update(address, 0, AtomicOp::Load).map(drop)
    }

    /// The same for the bytes. The block is that of a [`MemoryFabric`] that wakes nobody.
    pub fn share_bytes(&self, address: Address) -> Result<()> {
        let share = ShareBytes { address, len: self.layout.bytes };
        self.client.call::<ShareBytes, _>(self.number, share, Payload::default())
    }

    fn update(&self, address: Address, word: usize, op: AtomicOp) -> Result<u64> {
        let (swaps, operand) = match op {
            AtomicOp::Load => (0, 0),
            AtomicOp::Add(amount) => (0, amount),
            AtomicOp::Swap(value) => (1, value),
        };
        let update = Update { address, words: self.layout.words, word, swaps, operand };
        self.client.call::<Update, _>(!self.number, update, Payload::default())
    }

    pub fn transact<T: Transaction>(
        &self,
        transaction: T,
        payload: Payload<'_>,
    ) -> Result<T::Reply> {
        let request = TransactInput { len: self.layout.bytes, transaction };
        self.client.call::<Transact<T>, _>(self.number, request, payload)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct TransactInput<T> {
    /// The window's.
    len: usize,
    transaction: T,
}

/// Where a server has a window's bytes.
enum Bytes {
    Private(Mutex<Vec<u8>>),
    Shared(MemoryFabric<Mapping>),
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ShareBytes {
    address: Address,
    len: usize,
}

impl Procedure for ShareBytes {
    fn run(id: ObjectId, input: &[u8], _: &mut [u8]) -> Result<()> {
        let (Self { address, len }, _) = server::split(input)?;
        let layout = Layout { words: 0, bytes: len };
        let memory = Mapping::new(address, MemoryFabric::<Mapping>::words_for(layout, 0))?;
        server::object(id, || Ok(Bytes::Shared(MemoryFabric::new(memory, layout, 0, 0)))).map(drop)
    }
}

struct Transact<T>(PhantomData<T>);

impl<T: Transaction> Procedure for Transact<T> {
    fn run(id: ObjectId, input: &[u8], output: &mut [u8]) -> Result<()> {
        let (TransactInput::<T> { len, transaction }, input) = server::split(input)?;
        let window = server::object(id, || Ok(Bytes::Private(vec![0; len].into())))?;
        server::reply(output, |output| match &*window {
            Bytes::Private(bytes) => transaction.run(&mut *lock(bytes), Payload { input, output }),
            Bytes::Shared(fabric) => fabric.transact_with(transaction, Payload { input, output }),
        })
    }
}

/// An atomic operation on one of the `words` words at `address`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Update {
    address: Address,
    words: usize,
    word: usize,
    swaps: u64,
    operand: u64,
}

impl Procedure for Update {
    fn run(id: ObjectId, input: &[u8], output: &mut [u8]) -> Result<()> {
        let (Self { address, words, word, swaps, operand }, _) = server::split(input)?;
        let memory = server::object(id, || Mapping::new(address, words))?;
        let op = if swaps == 0 { AtomicOp::Add(operand) } else { AtomicOp::Swap(operand) };
        let word = memory.words().get(word).ok_or_else(outside_layout)?;
        server::reply(output, |_| Ok(words::apply(word, op)))
    }
}

/// Makes the transports' procedures, and transactions, known to this process's server.
#[derive(Debug)]
pub struct Transactions(());

impl Transactions {
    pub fn new() -> Self {
        server::register::<Update>();
        server::register::<ShareBytes>();
        super::agents::register();
        Self(())
    }
}

impl Registry for Transactions {
    fn add<T: Transaction>(&mut self) {
        server::register::<Transact<T>>();
    }
}
