//! What an open file is made of.

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use sharedfp_rma::sync::lock;

use crate::context::{Home, RequestQueue};
use crate::protocol::chunks::Passes;
use crate::protocol::loggers::Loggers;
use crate::protocol::pointer::Pointer;
use crate::protocol::range_table::RangeTable;
use crate::replace::Replacement;
use crate::stage::{Mode, ReadAhead, Stages};
use crate::store::{Access, Store};

/// One way into a file. Each has its own copy of the mode, so that a transfer takes no lock for that.
#[derive(Debug, Clone)]
pub struct Engine {
    pub shared: Arc<Shared>,
    pub mode: Mode,
}

#[derive(Debug)]
pub struct Shared {
    pub rank: usize,
    pub path: PathBuf,
    pub access: Access,
    pub pointer: Pointer<Home>,
    pub stages: Stages,
    pub store: Arc<Store>,
    pub ranges: RangeTable<Home>,
    /// They are in the window of `ranges`, so they add nothing to an opening.
    pub passes: Passes,
    /// What the holders of the shared pointer have read ahead.
    pub read_ahead: Mutex<ReadAhead>,
    /// Whether the ranks reach the store through several caches that nothing else keeps in step.
    pub has_client_caches: bool,
    /// The same for a lock's holders, which may have the file open through another opening.
    pub locks_cross_caches: bool,
    pub appends: bool,
    /// Whether other openings log to the file, so that this one can do nothing else.
    pub is_among_logs: bool,
    pub loggers: Loggers,
    pub header: Box<[u8]>,
    /// The absolute path, if the file is to be removed.
    pub delete_on_close: Option<PathBuf>,
    pub replacement: Option<Arc<Replacement>>,
    pub state: State,
}

/// What starts empty.
#[derive(Debug, Default)]
pub struct State {
    /// For the timer, the locks and the close: the mode as the last collective call left it. It is
    /// `None` once the store is closed.
    pub(super) mode: Mutex<Option<Mode>>,
    /// Counts the acquires and writes that outdate what was read ahead.
    pub(super) generation: AtomicU64,
    /// Whether the file is on each [roster](super::roster).
    pub(super) is_listed: [AtomicBool; 2],
    /// Since when the timer has found bytes waiting. It holds this while it writes them.
    pub(super) waiting_since: Mutex<Option<Instant>>,
    /// The last independent request: its queue, its number, and how many of any file came before it.
    pub(super) last_request: Mutex<Option<(Arc<RequestQueue>, u64, u64)>>,
    /// The store's count of changes at the last collective read.
    pub(super) changes_at_read: AtomicU64,
    pub(super) was_dropped: AtomicBool,
    pub(super) is_removed: AtomicBool,
}

impl Engine {
    /// The file in its latest mode, unless it is closed.
    pub(super) fn of(shared: &Arc<Shared>) -> Option<Self> {
        lock(&shared.state.mode).clone().map(|mode| Self { shared: Arc::clone(shared), mode })
    }

    /// Runs a collective call that may `change` the mode, while the timer stays away.
    pub fn change_mode<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> T {
        let shared = Arc::clone(&self.shared);
        let _paused = lock(&shared.state.waiting_since);
        let changed = change(self);
        *lock(&shared.state.mode) = Some(self.mode.clone());
        changed
    }
}

impl Deref for Engine {
    type Target = Shared;

    #[inline]
    fn deref(&self) -> &Shared {
        &self.shared
    }
}
