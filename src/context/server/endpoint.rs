//! Requests and replies, and a context's buffers for them.

use std::sync::Mutex;

use bytemuck::{Pod, Zeroable};
use sharedfp_rma::Tag;

use super::objects::{ObjectId, run, split};
use crate::{Result, wire};

/// The inbox has the tag below this, and those above are leased.
pub(super) const REQUEST: Tag = 1;

/// The start of a request. Its input follows. A reply is the output, a byte that is not 0 if the
/// procedure failed, and then its error.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    pub opcode: u64,
    pub object: ObjectId,
    pub output_len: u32,
    pub reply_tag: u32,
}

/// Room for an error that quotes the longest path.
pub(super) const LONGEST_ERROR: usize = 32 << 10;

/// A context's buffers for requests. They are kept, so that a call allocates nothing.
#[derive(Debug, Default)]
pub struct Endpoint {
    /// Its holder is the one thread that receives requests.
    pub(super) serving: Mutex<Buffers>,
    pub(super) calling: Mutex<Pool>,
}

#[derive(Debug, Default)]
pub(super) struct Buffers {
    pub request: Vec<u8>,
    pub reply: Vec<u8>,
}

impl Buffers {
    /// Carries out the request, from a message or from the server's own process.
    pub fn answer(&mut self) -> Result<Header> {
        let (header, input) = split::<Header>(&self.request)?;
        self.reply.resize(header.output_len as usize, 0);
        let error = run(header.opcode, header.object, input, &mut self.reply).err();
        self.reply.push(error.is_some().into());
        let error = error.map(|error| wire::encode(&error.parts())).unwrap_or_default();
        self.reply.extend(bytemuck::cast_slice::<_, u8>(&error).iter().take(LONGEST_ERROR - 1));
        Ok(header)
    }
}

/// Tags that no thread is using, each with its buffers.
#[derive(Debug, Default)]
pub(super) struct Pool {
    pub idle: Vec<(Tag, Buffers)>,
    pub made: Tag,
}
