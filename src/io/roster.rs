//! How the timer and the locks reach open files, of which they have no handle.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use sharedfp_rma::sync::lock;

use super::{Contents, Shared};
use crate::layout::View;

/// Some of the process's open files.
pub(super) struct Roster {
    /// Copied on change, so that nobody holds the lock while it works on a file.
    files: Mutex<Option<Arc<Vec<Weak<Shared>>>>>,
    has_files: AtomicBool,
}

impl Roster {
    pub const fn new() -> Self {
        Self { files: Mutex::new(None), has_files: AtomicBool::new(false) }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.has_files.load(Relaxed)
    }

    pub fn add(&self, file: &Arc<Shared>) {
        self.change(|files| files.push(Arc::downgrade(file)));
    }

    pub fn remove(&self, file: &Shared) {
        self.change(|files| files.retain(|it| it.as_ptr() != file && it.strong_count() > 0));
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

/// What [`Contents`] has besides the shared parts, as the last collective call left it. It is `None`
/// once the file is closed.
#[derive(Debug, Default)]
pub struct Latest(pub(super) Mutex<Option<Snapshot>>);

#[derive(Debug)]
pub(super) struct Snapshot {
    pub path: PathBuf,
    view: Arc<View>,
    views_differ: bool,
    is_atomic: bool,
}

impl Snapshot {
    pub fn contents(&self, shared: &Arc<Shared>) -> Contents {
        let Self { ref view, views_differ, is_atomic, .. } = *self;
        Contents { shared: Arc::clone(shared), view: Arc::clone(view), views_differ, is_atomic }
    }
}

impl Contents {
    /// Makes this what the timer and the locks use.
    pub fn note_as_latest(&self, path: PathBuf) {
        let Self { ref view, views_differ, is_atomic, .. } = *self;
        let view = Arc::clone(view);
        *lock(&self.latest.0) = Some(Snapshot { path, view, views_differ, is_atomic });
    }

    /// Returns once neither will touch the storage again.
    pub(super) fn leave_rosters(&self) {
        let _paused = self.timer.pause();
        if lock(&self.latest.0).take().is_some() {
            self.leave_timer();
            self.leave_fence();
        }
    }
}
