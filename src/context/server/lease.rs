//! Keeping a server going for as long as a handle needs it.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use sharedfp_rma::sync::lock;

use super::objects::Release;
use super::progress::{self, Serving};
use super::{Client, SetAside};
use crate::Result;
use crate::context::{Call, Team};
use crate::protocol::fabric::Payload;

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

    /// Has each node's first rank serve its own `object` under `number`, and gives the ways to them, with
    /// `None` for this node. One node needs no thread. Collective.
    pub fn serve_on_each_node<T: Any + Send + Sync>(
        &mut self,
        call: Call,
        number: u64,
        object: T,
    ) -> Result<Vec<Option<Client>>> {
        let leaders: Vec<_> = self.topology().nodes().iter().map(|node| node[0]).collect();
        if leaders.len() > 1 {
            let installed = leaders.contains(&self.rank()).then(|| self.install(number, object));
            installed.transpose().and(self.start_threads(call, &leaders))?;
        }
        let own = self.topology().neighbours()[0];
        Ok(leaders.into_iter().map(|rank| (rank != own).then(|| self.client(rank))).collect())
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
