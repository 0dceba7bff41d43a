//! Making a request, and waiting for its reply.

use std::sync::{Mutex, MutexGuard, PoisonError};

use bytemuck::Pod;
use sharedfp_rma::Tag;

use super::Port;
use super::request::{FIRST_REPLY, Header, LONGEST_OUTCOME, Operation, REQUEST, garbled, outcome};
use crate::Result;
use crate::fabric::Payload;

/// What one thread needs for a request in flight.
#[derive(Debug)]
struct Lane {
    reply_tag: Tag,
    request: Vec<u8>,
    reply: Vec<u8>,
}

/// They are kept, so that a call allocates nothing.
#[derive(Debug, Default)]
pub struct Lanes(Mutex<Pool>);

#[derive(Debug, Default)]
struct Pool {
    idle: Vec<Lane>,
    made: Tag,
}

impl Lanes {
    fn take(&self) -> Lane {
        let pool = &mut *self.pool();
        pool.idle.pop().unwrap_or_else(|| {
            pool.made += 1;
            Lane { reply_tag: FIRST_REPLY + pool.made - 1, request: Vec::new(), reply: Vec::new() }
        })
    }

    fn pool(&self) -> MutexGuard<'_, Pool> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Port {
    /// Makes one request of the home, and waits for its result.
    pub fn ask<R: Pod>(&self, operation: Operation, window: u64, argument: impl Pod) -> Result<R> {
        self.ask_rank(self.home(), operation, window, argument, Payload::default())
    }

    /// The same of any server, with a payload after the argument and after the result.
    pub fn ask_rank<R: Pod>(
        &self,
        server: usize,
        operation: Operation,
        window: u64,
        argument: impl Pod,
        payload: Payload<'_>,
    ) -> Result<R> {
        let mut lane = self.lanes.take();
        let Lane { reply_tag, request, reply } = &mut lane;
        let len = size_of::<R>() + payload.output.len();
        let (operation, procedure) = operation.encode();
        let result_len = u32::try_from(len).map_err(|_| garbled())?;
        let header = Header { window, result_len, reply_tag: *reply_tag, operation, procedure };
        request.clear();
        for part in [bytemuck::bytes_of(&header), bytemuck::bytes_of(&argument), payload.input] {
            request.extend_from_slice(part);
        }
        // After a failure the lane is not used again, since its reply may yet come.
        if server == self.comm.rank() {
            self.desk.answer(request, reply)?;
        } else {
            self.comm.send(server, REQUEST, request)?;
            reply.resize(reply.len().max(len + LONGEST_OUTCOME), 0);
            self.comm.receive(server, *reply_tag, reply)?;
        }
        let result = outcome(&reply[len..]).map(|()| {
            payload.output.copy_from_slice(&reply[size_of::<R>()..len]);
            bytemuck::pod_read_unaligned(&reply[..size_of::<R>()])
        });
        self.lanes.pool().idle.push(lane);
        result
    }
}
