//! What a client can ask of a desk.

use bytemuck::{Pod, Zeroable};
use sharedfp_rma::Tag;

use crate::cache::steps as cache;
use crate::fabric::{Epoch, Payload, Transaction};
use crate::lock::protocol::claims::steps as claims;
use crate::lock::protocol::{fifo, queue};
use crate::{Error, Result};

pub const REQUEST: Tag = 0;
/// A client picks a reply tag, from this one up, that none of its other threads is using.
pub const FIRST_REPLY: Tag = 1;

/// The last byte of a reply, after a result of the length that the client asked for.
pub const DONE: u8 = 1;

/// The start of a request. Its argument follows.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub window: u64,
    pub result_len: u32,
    pub reply_tag: Tag,
    pub operation: u8,
    pub procedure: u8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// Takes a layout, and gives a new window's number.
    Create,
    Free,
    /// Does nothing, but keeps the server from dozing.
    Rouse,
    /// Tells the server that this client is done.
    Stop,
    /// These three take a word's index and an operand.
    Load,
    Add,
    Swap,
    Transact(Procedure),
}

impl Operation {
    pub fn encode(self) -> (u8, u8) {
        match self {
            Self::Create => (0, 0),
            Self::Free => (1, 0),
            Self::Rouse => (2, 0),
            Self::Stop => (3, 0),
            Self::Load => (4, 0),
            Self::Add => (5, 0),
            Self::Swap => (6, 0),
            Self::Transact(procedure) => (7, procedure as u8),
        }
    }

    pub fn decode(header: &Header) -> Result<Self> {
        use Operation::{Add, Create, Free, Load, Rouse, Stop, Swap, Transact};
        let transact = Procedure::ALL.get(usize::from(header.procedure)).copied().map(Transact);
        let mut all = [Create, Free, Rouse, Stop, Load, Add, Swap].into_iter().chain(transact);
        all.nth(header.operation.into()).ok_or_else(garbled)
    }
}

macro_rules! procedures {
    ($($name:ident: $transaction:ty,)*) => {
        /// Names a [`Transaction`] to a server, which has its code too.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Procedure {
            $(#[doc = stringify!($transaction)] $name,)*
        }

        impl Procedure {
            const ALL: &[Self] = &[$(Self::$name,)*];

            pub(super) fn run(self, epoch: &mut impl Epoch, argument: &[u8], result: &mut [u8]) -> Result<()> {
                match self {
                    $(Self::$name => {
                        const { assert!(matches!(<$transaction>::PROCEDURE, Some(Self::$name))) };
                        transact::<$transaction>(epoch, argument, result)
                    })*
                }
            }
        }
    };
}

procedures! {
    QueueJoin: queue::Join,
    QueueRelease: queue::Release,
    QueueLeave: queue::Leave,
    FifoJoin: fifo::Join,
    FifoRelease: fifo::Release,
    FifoLeave: fifo::Leave,
    ClaimsJoin: claims::Join,
    ClaimsRelease: claims::Release,
    ClaimsCheck: claims::Check,
    CachePut: cache::Put,
    CacheGet: cache::Get,
    CacheDump: cache::Dump,
    CacheUnseal: cache::Unseal,
}

/// The payload follows the transaction in `argument`, and its reply in `result`.
fn transact<T: Transaction>(
    epoch: &mut impl Epoch,
    argument: &[u8],
    result: &mut [u8],
) -> Result<()> {
    let (transaction, input) = argument.split_at_checked(size_of::<T>()).ok_or_else(garbled)?;
    let (reply, output) = result.split_at_mut_checked(size_of::<T::Reply>()).ok_or_else(garbled)?;
    answer(reply, parse::<T>(transaction)?.run(epoch, Payload { input, output })?)
}

pub fn parse<T: Pod>(bytes: &[u8]) -> Result<T> {
    bytemuck::try_pod_read_unaligned(bytes).map_err(|_| garbled())
}

pub fn answer(result: &mut [u8], value: impl Pod) -> Result<()> {
    let value = bytemuck::bytes_of(&value);
    result.get_mut(..value.len()).ok_or_else(garbled)?.copy_from_slice(value);
    Ok(())
}

pub fn garbled() -> Error {
    Error::invalid("the home could not serve a request").cure("all ranks must run one build")
}
