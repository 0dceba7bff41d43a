//! A rank that does nothing but serve, until all its workers have told it to stop.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};

use sharedfp_rma::sync::lock;

use super::polling::Server;
use super::{Client, ObjectId, Procedure, object, register, remove_object};
use crate::Result;
use crate::context::{Block, Call, Team};
use crate::protocol::fabric::Payload;

/// Those that this process may use, oldest first.
static SET_ASIDE: Mutex<Vec<Weak<SetAside>>> = Mutex::new(Vec::new());

/// A worker's way to a rank that was set aside. Dropping it tells that rank to stop.
#[derive(Debug)]
pub struct SetAside {
    pub(super) client: Client,
    has_stopped: AtomicBool,
}

/// Counts a worker out.
struct Stop;

impl Procedure for Stop {
    fn run(id: ObjectId, _: &[u8], _: &mut [u8]) -> Result<()> {
        stopped_workers(id).map(|count| _ = count.fetch_add(1, Relaxed))
    }
}

fn stopped_workers(id: ObjectId) -> Result<Arc<AtomicUsize>> {
    object(id, || Ok(AtomicUsize::new(0)))
}

impl SetAside {
    /// On a worker. All ranks make `client` from one team, for the rank that is set aside.
    pub fn new(client: Client) -> Arc<Self> {
        let this = Arc::new(Self { client, has_stopped: false.into() });
        let mut all = lock(&SET_ASIDE);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&this));
        this
    }

    /// On the rank that is set aside.
    pub fn serve(Client { context, key, .. }: &Client) -> Result<()> {
        let (mut server, stopped) = (Server::new(), stopped_workers([*key, 0])?);
        while stopped.load(Relaxed) < context.comm.size() - 1 {
            if !server.poll(context)? {
                server.idling.pause();
            }
        }
        remove_object([*key, 0]);
        Ok(())
    }

    pub fn is_on_this_node(&self) -> bool {
        self.client.is_on_this_node()
    }

    pub fn register() {
        register::<Stop>();
    }

    pub fn all() -> Vec<Arc<Self>> {
        lock(&SET_ASIDE).iter().rev().filter_map(Weak::upgrade).collect()
    }

    /// Those that all ranks have, newest first. Collective.
    pub fn common(team: &mut Team, call: Call) -> Result<Vec<Arc<Self>>> {
        let own = Self::all();
        let keys = (team.rank() == 0).then(|| own.iter().map(|it| it.client.key).collect());
        let keys: Vec<u64> = team.broadcast(call, keys)?.unwrap_or_default();
        let found = keys.iter().map(|&key| own.iter().find(|it| it.client.key == key));
        let is_missing: Vec<u64> = found.clone().map(|it| it.is_none().into()).collect();
        let found = found.zip(team.max(call, &is_missing)?).filter(|it| it.1 == 0);
        Ok(found.filter_map(|(it, _)| it.cloned()).collect())
    }

    /// For workers that were never dropped. Tells whether there were any.
    pub fn stop_all() -> bool {
        Self::all().iter().map(|it| it.stop()).count() > 0
    }

    fn stop(&self) {
        if !self.has_stopped.swap(true, Relaxed)
            && let Err(error) = self.client.call::<Stop, ()>(0, (), Payload::default())
        {
            error.during("stopping the server", None).report_from_drop();
        }
    }
}

impl Drop for SetAside {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Team {
    /// Like [`share_memory`](Self::share_memory), for words that the node's server uses too. They last until all ranks have closed.
    pub fn share_memory_with_server(&mut self, call: Call, words: usize) -> Result<Block> {
        let block =
            self.share(call, words, SetAside::all().iter().any(|it| it.is_on_this_node()))?;
        lock(&self.handle.kept).push(Box::new(block.clone()));
        Ok(block)
    }
}
