//! Answering requests.

use sharedfp_rma::Tag;
use sharedfp_rma::sync::lock;

use super::endpoint::REQUEST;
use super::idling::Idling;
use super::objects::{Release, register};
use crate::Result;
use crate::context::Context;

/// A thread that answers requests.
#[derive(Debug)]
pub(super) struct Server {
    pub idling: Idling,
}

impl Server {
    pub fn new() -> Self {
        register::<Release>();
        Self { idling: Idling::new() }
    }

    /// Answers one request, if there is one. Looking also moves the library's RMA along.
    pub fn poll(&mut self, Context { comm, endpoint, .. }: &Context) -> Result<bool> {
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
