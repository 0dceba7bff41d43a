//! The bytes that rank 0 has written for this rank in [small collective calls](crate::aggregate), and that
//! may still be in its host's cache. They are published only when this rank needs them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Weak};

use super::{Downstream, Occasion, Stage};
use crate::context::server::{self, Client, ObjectId, Procedure};
use crate::context::{Call, Team};
use crate::protocol::fabric::Payload;
use crate::store::Store;
use crate::{Result, wire};

/// For a rank that is not on rank 0's node.
#[derive(Debug)]
pub struct Carried {
    home: Client,
    object: u64,
    is_unpublished: AtomicBool,
    /// Whether a transfer of this rank's own has had to wait for them.
    has_cost: AtomicBool,
}

impl Carried {
    /// Rank 0 must be able to run a progress thread. Collective.
    pub fn new(team: &mut Team, store: &Arc<Store>) -> Result<Option<Self>> {
        let object = team.next_stream();
        let installed = (team.rank() == 0).then(|| team.install(object, Arc::downgrade(store)));
        installed.transpose().and(team.start_threads(Call::Open, &[0]))?;
        let (home, (is_unpublished, has_cost)) = (team.client(0), Default::default());
        Ok((team.topology().own_node() > 0).then_some(Self {
            home,
            object,
            is_unpublished,
            has_cost,
        }))
    }

    /// Whether rank 0 should write this rank's next piece. Not while the program turns between collective
    /// and independent calls, since each turn would publish.
    pub fn pays(&self) -> bool {
        !self.has_cost.swap(false, Relaxed)
    }

    pub fn note_write(&self) {
        self.is_unpublished.store(true, Release);
    }

    pub fn note_published(&self, file: &dyn Downstream) {
        if self.is_unpublished.load(Acquire) {
            file.acquire(Occasion::Collective);
            self.is_unpublished.store(false, Release);
        }
    }
}

impl Stage for Carried {
    #[inline]
    fn drain(&self, file: &dyn Downstream, occasion: &Occasion) -> Result<()> {
        use Occasion::{Access, Flush, Unlock};
        // In a collective call rank 0 publishes by itself.
        if self.is_unpublished.load(Acquire) && matches!(occasion, Access | Unlock | Flush) {
            self.home.call::<Self, ()>(self.object, (), Payload::default())?;
            self.has_cost.store(*occasion == Access, Relaxed);
            self.note_published(file);
        }
        Ok(())
    }

    /// Only the store can tell.
    fn end(&self, file: &dyn Downstream) -> Result<u64> {
        self.drain(file, &Occasion::Access).map(|()| 0)
    }
}

impl Procedure for Carried {
    fn run(id: ObjectId, _: &[u8], _: &mut [u8]) -> Result<()> {
        let store = server::object::<Weak<Store>>(id, || Err(wire::garbled()))?;
        store.upgrade().map_or(Ok(()), |store| store.publish())
    }
}
