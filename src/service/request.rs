//! What a client can ask of a desk.

use bytemuck::{Pod, Zeroable};
use sharedfp_rma::Tag;

use super::shelf::Verb;
use crate::cache::steps as cache;
use crate::fabric::{Epoch, Payload, Transaction};
use crate::lock::protocol::claims::steps as claims;
use crate::lock::protocol::{fifo, queue};
use crate::{Error, Result};

pub const REQUEST: Tag = 0;
/// A client picks a reply tag, from this one up, that none of its other threads is using.
pub const FIRST_REPLY: Tag = 1;

/// A reply is a result of the length that the client asked for, and then its *outcome*: two bytes
/// with the length of an error, and that error. So an outcome of length 0 is success.
pub const LONGEST_OUTCOME: usize = 1024;

/// The start of a request. Its argument follows.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// Or a file's handle.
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
    /// Tells the server that this client is done. It gets no reply, so that two servers can tell
    /// each other while neither is answering.
    Stop,
    /// These three take a word's index and an operand.
    Load,
    Add,
    Swap,
    Transact(Procedure),
    File(Verb),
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
            Self::File(verb) => (8, verb as u8),
        }
    }

    pub fn decode(header: &Header) -> Result<Self> {
        use Operation::{Add, Create, File, Free, Load, Rouse, Stop, Swap, Transact};
        let procedure = usize::from(header.procedure);
        let operation = match usize::from(header.operation) {
            7 => Procedure::ALL.get(procedure).copied().map(Transact),
            8 => Verb::ALL.get(procedure).copied().map(File),
            plain => [Create, Free, Rouse, Stop, Load, Add, Swap].get(plain).copied(),
        };
        operation.ok_or_else(garbled)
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

pub fn append_outcome(reply: &mut Vec<u8>, outcome: Result<()>) {
    let mut error = outcome.err().map_or_else(Vec::new, |error| error.encode());
    error.truncate(LONGEST_OUTCOME - size_of::<u16>());
    reply.extend_from_slice(&(error.len() as u16).to_ne_bytes());
    reply.extend_from_slice(&error);
}

pub fn outcome(bytes: &[u8]) -> Result<()> {
    let (&len, rest) = bytes.split_first_chunk().ok_or_else(garbled)?;
    match rest.get(..u16::from_ne_bytes(len).into()).ok_or_else(garbled)? {
        [] => Ok(()),
        error => Err(Error::decode(error)),
    }
}

pub fn garbled() -> Error {
    Error::invalid("a server could not follow a request").cure("all ranks must run one build")
}
