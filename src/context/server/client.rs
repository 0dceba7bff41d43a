//! Making a request, and keeping its server going.

use std::any::Any;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use sharedfp_rma::Tag;
use sharedfp_rma::sync::lock;

use super::progress::{self, Serving};
use super::{Buffers, Header, LONGEST_ERROR, Procedure, REQUEST, Release, SetAside, opcode, split};
use crate::context::{Call, Context, Team};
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

/// Tags that no thread is using, each with its buffers.
#[derive(Debug, Default)]
pub struct Pool {
    idle: Vec<(Tag, Buffers)>,
    made: Tag,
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

/// Keeps a server going for a handle, and frees the handle's objects there when dropped.
#[derive(Debug)]
struct Lease {
    client: Client,
    /// One rank does so for each server.
    releases: bool,
    _thread: Option<Serving>,
    _set_aside: Option<Arc<SetAside>>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.releases {
            // A failure leaves only memory behind.
            let _ = self.client.call::<Release, ()>(0, (), Payload::default());
        }
    }
}

impl Team {
    /// The way to the progress thread of `rank`, once that [is started](Self::start_threads).
    pub fn client(&self, rank: usize) -> Client {
        Client { context: Arc::clone(&self.handle.context), server: rank, key: self.handle.key }
    }

    /// Gives this rank's own server one of the handle's objects.
    pub fn install<T: Any + Send + Sync>(&self, number: u64, object: T) -> Result<()> {
        super::object([self.handle.key, number], || Ok(object)).map(drop)
    }

    /// Has the progress threads of `ranks` serve until the handle is closed. Collective.
    pub fn start_threads(&mut self, call: Call, ranks: &[usize]) -> Result<()> {
        let serves = ranks.contains(&self.rank());
        let thread = serves.then(|| progress::serve(&self.handle.context)).transpose();
        if let Some(thread) = self.agree(call, thread)? {
            let client = self.client(self.rank());
            let lease = Lease { client, releases: true, _thread: Some(thread), _set_aside: None };
            lock(&self.handle.kept).push(Box::new(lease));
        }
        Ok(())
    }

    /// The way to a rank that was set aside, which then serves until the handle is closed.
    pub fn client_of(&self, set_aside: &Arc<SetAside>) -> Client {
        let client = Client { key: self.handle.key, ..set_aside.client.clone() };
        self.handle.has_set_aside_rank.store(true, Relaxed);
        lock(&self.handle.kept).push(Box::new(Lease {
            client: client.clone(),
            releases: self.rank() == 0,
            _thread: None,
            _set_aside: Some(Arc::clone(set_aside)),
        }));
        client
    }
}
