//! How the timer and the locks reach open files, of which they have no handle.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use sharedfp_rma::sync::lock;

use super::{Engine, Shared};

/// The files whose bytes the timer writes out, and those that a lock's fence covers.
pub(super) static TIMED: Roster = Roster::new(0);
pub(super) static FENCED: Roster = Roster::new(1);

/// Some of the process's open files.
pub(super) struct Roster {
    /// Copied on change, so that nobody holds the lock while it works on a file.
    files: Mutex<Option<Arc<Vec<Weak<Shared>>>>>,
    has_files: AtomicBool,
    /// The place of its flag in each file.
    index: usize,
}

impl Roster {
    const fn new(index: usize) -> Self {
        Self { files: Mutex::new(None), has_files: AtomicBool::new(false), index }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.has_files.load(Relaxed)
    }

    /// Tells whether the file is new here.
    #[inline]
    pub fn add(&self, file: &Arc<Shared>) -> bool {
        let is_listed = &file.state.is_listed[self.index];
        let is_new = !is_listed.load(Relaxed) && !is_listed.swap(true, Relaxed);
        is_new.then(|| self.change(|files| files.push(Arc::downgrade(file)))).is_some()
    }

    fn remove(&self, file: &Shared) {
        if file.state.is_listed[self.index].load(Relaxed) {
            self.change(|files| files.retain(|it| it.as_ptr() != file && it.strong_count() > 0));
        }
    }

    pub fn files(&self) -> impl Iterator<Item = Arc<Shared>> + use<> {
        let files = lock(&self.files).clone().unwrap_or_default();
        (0..files.len()).filter_map(move |index| files[index].upgrade())
    }

    fn change(&self, change: impl FnOnce(&mut Vec<Weak<Shared>>)) {
        let mut files = lock(&self.files);
        let files = Arc::make_mut(files.get_or_insert_default());
        change(files);
        self.has_files.store(!files.is_empty(), Relaxed);
    }
}

impl Engine {
    /// Returns once neither the timer nor a lock will touch the store again.
    pub(super) fn leave_rosters(&self) {
        let _paused = lock(&self.state.waiting_since);
        lock(&self.state.mode).take();
        self.stages.log.get().inspect(|log| log.retire());
        [&TIMED, &FENCED].into_iter().for_each(|roster| roster.remove(self));
    }
}
