//! Making a request.

use std::mem;
use std::sync::Arc;

use bytemuck::Pod;
use sharedfp_rma::Tag;
use sharedfp_rma::sync::lock;

use super::endpoint::{Buffers, Header, LONGEST_ERROR, REQUEST};
use super::objects::{Procedure, opcode, split};
use crate::context::{Context, Team};
use crate::protocol::fabric::Payload;
use crate::{Error, Result, wire};

/// One handle's way to one server.
#[derive(Debug, Clone)]
pub struct Client {
    pub(super) context: Arc<Context>,
    pub(super) server: usize,
    pub(super) key: u64,
}

impl Client {
    /// Whether the server can share this rank's memory.
    pub fn is_on_this_node(&self) -> bool {
        self.context.topology.neighbours().binary_search(&self.server).is_ok()
    }

    /// Whether the server is a thread of one of the team's ranks, and not a set-aside rank.
    pub fn is_rank_of(&self, team: &Team) -> bool {
        Arc::ptr_eq(&self.context, &team.handle.context)
    }

    /// Has the server run `P` on one of the handle's objects. The input is `argument` and the
    /// payload's, and the output is the result and the payload's.
    pub fn call<P: Procedure, R: Pod>(
        &self,
        object: u64,
        argument: impl Pod,
        payload: Payload<'_>,
    ) -> Result<R> {
        let (comm, mut leased) = (&self.context.comm, self.context.take_tag());
        let (reply_tag, buffers) = (leased.0, &mut leased.1);
        let len = size_of::<R>() + payload.output.len();
        let header = Header {
            opcode: opcode::<P>(),
            object: [self.key, object],
            output_len: u32::try_from(len).map_err(|_| wire::garbled())?,
            reply_tag: reply_tag.into(),
        };
        buffers.request.clear();
        for part in [bytemuck::bytes_of(&header), bytemuck::bytes_of(&argument), payload.input] {
            buffers.request.extend_from_slice(part);
        }
        // After a failure the tag is not used again, since its reply may yet come.
        if self.server == comm.rank() {
            // A guard may outlive `MPI_Finalize`, which has removed its object.
            sharedfp_rma::check_thread()?;
            buffers.answer()?;
        } else {
            comm.send(self.server, REQUEST, &buffers.request)?;
            buffers.reply.resize(buffers.reply.len().max(len + LONGEST_ERROR), 0);
            comm.receive(self.server, reply_tag, &mut buffers.reply)?;
        }
        let result = match buffers.reply.split_at(len) {
            (output, [0, ..]) => split(output).map(|(result, rest)| {
                payload.output.copy_from_slice(rest);
                result
            }),
            (_, failure) => wire::decode(&failure[1..]).and_then(|it| Err(Error::from_parts(it))),
        };
        lock(&self.context.endpoint.calling).idle.push(leased);
        result
    }
}

impl Context {
    /// An even tag. The odd one above it is for [`LeasedTag`].
    fn take_tag(&self) -> (Tag, Buffers) {
        let pool = &mut *lock(&self.endpoint.calling);
        pool.idle.pop().unwrap_or_else(|| {
            pool.made += 1;
            (2 * pool.made, Buffers::default())
        })
    }

    pub fn lease_tag(self: &Arc<Self>) -> LeasedTag {
        LeasedTag(Arc::clone(self), self.take_tag())
    }
}

/// A tag for the messages of one collective call. All ranks use rank 0's, which keeps it until the
/// call's last round.
#[derive(Debug)]
pub struct LeasedTag(Arc<Context>, (Tag, Buffers));

impl LeasedTag {
    pub fn tag(&self) -> Tag {
        self.1.0 + 1
    }
}

impl Drop for LeasedTag {
    fn drop(&mut self) {
        lock(&self.0.endpoint.calling).idle.push(mem::take(&mut self.1));
    }
}
