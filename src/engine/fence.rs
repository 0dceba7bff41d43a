//! The one way in which bytes pass from a rank to others: its *release*, and then their *acquire*.
//! Flushes, syncs, collective calls, locks, the timer, a rescue and the close differ only in their
//! [`Occasion`].
//!
//! A lock knows of no file, so its [`Fence`] covers all of the process's files that need one: those
//! with buffers, client caches or requests. While there is none, it costs a few loads.
//!
//! Every caller drains the whole list of stages, and each stage decides what is due, since a caller with a
//! list of its own would miss the next stage that is added. No stage writes into one before it, so one pass
//! empties all. Acquiring only raises a counter, since another thread may be using the read-ahead.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use sharedfp_rma::sync::lock;

use super::roster::FENCED;
use super::{Engine, Shared};
use crate::context::{Call, RequestQueue, Team};
use crate::stage::{Downstream, Occasion, Stage};
use crate::store::Store;
use crate::{Error, Result};

/// Counts the independent requests of all files.
static REQUESTS: AtomicU64 = AtomicU64::new(0);

impl Shared {
    /// Whether the rank that comes next may see the file through another host's cache.
    #[inline]
    fn crosses_caches(&self, occasion: &Occasion) -> bool {
        match occasion {
            Occasion::Access
            | Occasion::Enter
            | Occasion::Flush
            | Occasion::Sync
            | Occasion::Commit
            | Occasion::Tick => false,
            Occasion::Collective => self.has_client_caches,
            Occasion::Unlock => self.locks_cross_caches,
            // Any program may come next.
            Occasion::Timeout | Occasion::Abort | Occasion::Rescue | Occasion::Close => true,
        }
    }

    /// See [`Downstream::acquire`]. A writer calls it too, after its write.
    #[inline]
    pub(super) fn invalidate(&self, occasion: Occasion) {
        if self.crosses_caches(&occasion) {
            self.store.invalidate(false);
        }
        if self.access.read {
            self.state.generation.fetch_add(1, Release);
        }
    }

    /// Publishes what the stages have passed on, for any program.
    pub fn release_host(&self) -> Result<()> {
        self.store.flush_gathered().and(self.store.publish())
    }

    /// What was read ahead is outdated once this has changed.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.state.generation.load(Acquire)
    }
}

impl Engine {
    /// See [`Downstream::release`]. It goes on after a failure.
    #[inline(always)]
    pub(super) fn drain_and_publish(&self, occasion: Occasion) -> Result<()> {
        let drained = self.stages.try_all(
            #[inline(always)]
            |it| it.drain(self, &occasion),
        );
        if matches!(
            occasion,
            Occasion::Flush | Occasion::Sync | Occasion::Enter | Occasion::Collective
        ) {
            self.acquire(Occasion::Access);
        }
        drained.and(if self.crosses_caches(&occasion) { self.store.publish() } else { Ok(()) })
    }

    /// Drains what needs all ranks, before `call`. Collective.
    #[inline]
    pub fn drain_together(&self, team: &mut Team, call: Call) -> Result<()> {
        self.stages.try_for_each(
            #[inline(always)]
            |stage| stage.drain_together(self, team, call),
        )
    }

    /// Comes before the round of an ordered read, so that after it no rank need ask another node for bytes.
    pub fn release_for_ordered_read(&self, team: &Team) -> Result<()> {
        match self.buffer() {
            _ if team.nodes() == 1 => Ok(()),
            Some(buffer) => Stage::drain(buffer, self, &Occasion::Enter),
            None if self.rank == 0 => self.store.publish(),
            None => Ok(()),
        }
    }

    /// Follows a round before which rank 0 has published.
    pub fn note_carried_published(&self) {
        self.stages.carried.iter().for_each(|carried| carried.note_published(self));
    }

    /// Acquires on all ranks while none is reading, and fails if a host still lags. Collective.
    pub fn acquire_all(&self, team: &mut Team, call: Call) -> Result<()> {
        let before = (self.has_client_caches && self.access.read).then(|| self.store.len());
        self.acquire(Occasion::Access);
        self.store.invalidate(true);
        let Some(before) = before else { return Ok(()) };
        // No rank reads before all have refreshed, which could keep an old page in the cache.
        let lens = team.agree(call, before.and_then(|before| Ok([before, self.store.len()?])))?;
        let longest = team.max(call, &lens)?;
        // Other openings may change the length meanwhile. What some host saw before the refresh and
        // some host sees after it is surely there.
        let (seen, expected) = (lens[1], longest[0].min(longest[1]));
        let lags = || {
            let name = self.store.file_system().name;
            let cause =
                format!("this host's client of {name} still shows {seen} of {expected} bytes");
            Error::new(ErrorKind::StaleNetworkFileHandle, cause)
                .hint("mount it without write-back and attribute caching")
        };
        team.agree(call, if seen < expected { Err(lags()) } else { Ok(()) })
    }

    /// Has locks cover the file, if it needs that.
    pub fn join_fence(&self) {
        if self.locks_cross_caches || self.stages.any(|it| it.is_transparent()) {
            FENCED.add(&self.shared);
        }
    }

    /// Makes the release of a lock that is held now wait for an independent request.
    pub fn note_request(&self, queue: &Arc<RequestQueue>, number: u64) {
        FENCED.add(&self.shared);
        let last = &mut *lock(&self.state.last_request);
        let number = last.as_ref().map_or(number, |it| it.1.max(number));
        *last = Some((Arc::clone(queue), number, REQUESTS.fetch_add(1, Relaxed)));
    }
}

/// Acquires for this whole host, at once: other programs do not refresh by themselves. Unless it
/// `may_lag`, only what is known to be stale goes.
pub fn acquire_host(store: &Store, may_lag: bool) -> Result<()> {
    if may_lag {
        store.invalidate(true);
    }
    store.refresh()
}

/// Has this rank's next read refresh the host's cache, which no other rank or thread is reading before
/// it has done the same.
pub fn acquire_host_later(store: &Store) {
    store.invalidate(true);
}

/// Ends an opening's turn at a file that it may have cut. If it `reads`, no rank does so before all have
/// refreshed, which could keep an old page in the cache. Collective.
pub fn acquire_opened(store: &Store, team: &mut Team, reads: bool) -> Result<()> {
    store.invalidate(true);
    if reads { team.agree(Call::Open, store.refresh()) } else { Ok(()) }
}

/// Lasts from taking a lock to just before its release. The default does nothing.
#[derive(Debug, Default)]
pub struct Fence {
    /// The requests that came before the lock, until the release.
    earlier: Option<u64>,
}

impl Fence {
    #[inline]
    pub fn acquire() -> Self {
        if !FENCED.is_empty() {
            acquire_files();
        }
        Self { earlier: Some(REQUESTS.load(Relaxed)) }
    }

    /// Does nothing a second time.
    #[inline]
    pub fn release(&mut self) -> Result<()> {
        self.earlier.take().filter(|_| !FENCED.is_empty()).map_or(Ok(()), release_files)
    }
}

#[inline(never)]
fn acquire_files() {
    FENCED.files().for_each(|file| file.invalidate(Occasion::Unlock));
}

#[inline(never)]
fn release_files(earlier: u64) -> Result<()> {
    let release = |shared: Arc<Shared>| {
        // An earlier request may be collective, and need a rank that is waiting for this lock.
        let request = lock(&shared.state.last_request).clone().filter(|it| it.2 >= earlier);
        if let Some((queue, number, _)) = request
            && !Engine::of(&shared).is_some_and(|it| it.holds_up_transfers())
        {
            queue.wait_until(number);
        }
        // The view cannot change while this is locked and the rank has buffered bytes.
        let Some(mode) = &*lock(&shared.state.mode) else { return Ok(()) };
        let file = Engine { shared: Arc::clone(&shared), mode: mode.clone() };
        file.release(Occasion::Unlock).map_err(|error| error.about(&file.path))
    };
    FENCED.files().map(release).fold(Ok(()), Result::and)
}
