//! What makes a lock order file data: its next holder sees what was written before the release.
//!
//! A lock knows of no file, so this covers all of the process's files that need it: those with
//! buffers, client caches or requests. While there is none, it costs a few loads.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use sharedfp_rma::sync::lock;

use super::roster::Roster;
use super::{Contents, Shared};
use crate::Result;
use crate::context::RequestQueue;

static FILES: Roster = Roster::new();
/// Counts the independent requests of all files.
static REQUESTS: AtomicU64 = AtomicU64::new(0);

/// One file's part.
#[derive(Debug, Default)]
pub struct Fenced {
    is_listed: AtomicBool,
    /// Whether a holder may reach the file through another host's cache.
    crosses_caches: AtomicBool,
    last_request: Mutex<Option<LastRequest>>,
}

#[derive(Debug, Clone)]
struct LastRequest {
    queue: Arc<RequestQueue>,
    number: u64,
    /// How many of any file came before it.
    earlier: u64,
}

/// Lasts from taking a lock to just before its release.
#[derive(Debug)]
pub struct Fence {
    /// The requests that came before the lock, until the release.
    earlier: Option<u64>,
}

impl Fence {
    /// Drops what this process has read ahead or cached.
    #[inline]
    pub fn acquire() -> Self {
        if !FILES.is_empty() {
            acquire_all();
        }
        Self { earlier: Some(REQUESTS.load(Relaxed)) }
    }

    /// Puts this process's writes where the next holder finds them, if that is still to do.
    #[inline]
    pub fn release(&mut self) -> Result<()> {
        self.earlier.take().filter(|_| !FILES.is_empty()).map_or(Ok(()), release_all)
    }
}

#[inline(never)]
fn release_all(earlier: u64) -> Result<()> {
    FILES.files().map(|file| release_file(&file, earlier)).fold(Ok(()), Result::and)
}

fn release_file(file: &Arc<Shared>, earlier: u64) -> Result<()> {
    // An earlier request may be collective, and need a rank that is waiting for this lock.
    let request = lock(&file.fenced.last_request).clone();
    if let Some(request) = request.filter(|it| it.earlier >= earlier) {
        let contents = lock(&file.latest.0).as_ref().map(|it| it.contents(file));
        if !contents.is_some_and(|it| it.holds_up_transfers()) {
            request.queue.wait_until(request.number);
        }
    }
    // The view cannot change while this is locked and the rank has buffered bytes.
    let Some(latest) = &*lock(&file.latest.0) else { return Ok(()) };
    let contents = latest.contents(file);
    let drained = contents.drain_own_buffer().and(contents.drain_gathered());
    let published = if crosses_caches(file) { file.storage.publish() } else { Ok(()) };
    drained.and(published).map_err(|error| error.about(&latest.path))
}

#[inline(never)]
fn acquire_all() {
    for file in FILES.files() {
        file.kept.forget();
        file.buffer.iter().for_each(|buffer| buffer.note_change());
        if crosses_caches(&file) {
            file.storage.invalidate(false);
        }
    }
}

fn crosses_caches(file: &Shared) -> bool {
    file.fenced.crosses_caches.load(Relaxed)
}

impl Contents {
    /// Has locks cover the file if it needs that. Unless the job `is_on_one_host`, a holder may
    /// have it open on another.
    pub fn join_fence(&self, is_on_one_host: bool) {
        let crosses = self.has_client_caches || !is_on_one_host && self.storage.has_client_cache();
        self.fenced.crosses_caches.store(crosses, Relaxed);
        if crosses || self.buffer.is_some() || self.gather.is_some() {
            self.list_for_fence();
        }
    }

    /// Makes the release of a lock that is held now wait for an independent request.
    pub fn note_request(&self, queue: &Arc<RequestQueue>, number: u64) {
        self.list_for_fence();
        let last = &mut *lock(&self.fenced.last_request);
        let number = last.as_ref().map_or(number, |it| it.number.max(number));
        let (queue, earlier) = (Arc::clone(queue), REQUESTS.fetch_add(1, Relaxed));
        *last = Some(LastRequest { queue, number, earlier });
    }

    pub(super) fn leave_fence(&self) {
        if self.fenced.is_listed.load(Relaxed) {
            FILES.remove(self);
        }
    }

    fn list_for_fence(&self) {
        if !self.fenced.is_listed.swap(true, Relaxed) {
            FILES.add(&self.shared);
        }
    }
}
