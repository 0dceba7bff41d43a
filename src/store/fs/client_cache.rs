//! Publishing and refreshing one open file, each only when it is due.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{PoisonError, RwLock};
use std::time::{Duration, Instant};

use rustix::fs::{self, Advice, OFlags};

use super::FileSystem;
use super::driver::fetch_attributes;
use crate::{Error, Result};

/// How long a read that gets no byte tries to get past a length that is stale.
const TIMEOUT: Duration = Duration::from_secs(10);

/// What this host's cache may hold of one open file.
#[derive(Debug)]
pub struct ClientCache {
    file_system: FileSystem,
    changes: AtomicU64,
    unpublished: Backlog,
    stale: Backlog,
    refreshed_len: AtomicU64,
    /// The descriptor came with `O_DIRECT`, and keeps it.
    is_always_direct: bool,
    wants_direct_io: AtomicBool,
    /// Whether the descriptor has `O_DIRECT`. Transfers hold this, so that it stays as they need it.
    has_direct_io: RwLock<bool>,
}

impl ClientCache {
    /// It starts stale.
    pub fn new(file_system: FileSystem, is_always_direct: bool) -> Self {
        Self {
            file_system,
            changes: 0.into(),
            unpublished: Backlog::default(),
            stale: Backlog { added: 1.into(), cleared: 0.into() },
            refreshed_len: 0.into(),
            is_always_direct,
            wants_direct_io: false.into(),
            has_direct_io: false.into(),
        }
    }

    /// Sends the writes so far to the server.
    pub fn publish(&self, file: &File) -> Result<()> {
        self.unpublished.clear(|| self.ask_server(file).map(drop).map_err(Error::os))
    }

    pub fn note_write(&self) {
        self.changes.fetch_add(1, AcqRel);
        if !self.is_always_direct {
            self.unpublished.add();
        }
    }

    pub fn note_fresh(&self) {
        let _ = self.stale.clear(|| Ok(()));
    }

    pub fn changes(&self) -> u64 {
        self.changes.load(Acquire)
    }

    pub fn has_unpublished(&self) -> bool {
        self.unpublished.is_due()
    }

    /// Runs a `sync`, which publishes as well.
    pub fn syncing<T>(&self, sync: impl FnOnce() -> T) -> T {
        let (added, synced) = (self.unpublished.added.load(Acquire), sync());
        self.unpublished.cleared.fetch_max(added, AcqRel);
        synced
    }

    /// The length that the last refresh got from the server. The kernel may not have kept it.
    pub fn refreshed_len(&self) -> u64 {
        self.refreshed_len.load(Relaxed)
    }

    /// Makes the next [`refresh`](Self::refresh) due.
    ///
    /// The kernel does not drop a page that another process is reading. So unless the host
    /// `is_quiet`, later reads go round the page cache too.
    pub fn invalidate(&self, is_quiet: bool) {
        self.changes.fetch_add((!is_quiet).into(), AcqRel);
        self.wants_direct_io.store(!is_quiet, Relaxed);
        self.stale.add();
    }

    pub fn is_stale(&self) -> bool {
        self.stale.is_due()
    }

    /// Fills `buffer` from `offset` by `read`, round the page cache if that may be stale. `read` is told
    /// whether it goes round. Gives the bytes read.
    pub fn read(
        &self,
        file: &File,
        (offset, buffer): (u64, &mut [u8]),
        read: impl Fn(u64, &mut [u8], bool) -> Result<usize>,
    ) -> Result<usize> {
        if self.is_always_direct {
            return read(offset, buffer, true);
        }
        let is_busy = self.wants_direct_io.load(Relaxed);
        let is_direct =
            is_busy && self.file_system.read_directly.is_some() || self.file_system.confuses_files;
        let (mut done, mut deadline) = (0, None);
        loop {
            let (at, rest) = (offset + done as u64, &mut buffer[done..]);
            let more = self.with_direct_io(file, is_direct, || read(at, rest, is_direct))?;
            (done, deadline) = (done + more, deadline.filter(|_| more == 0));
            // FUSE ignores a fresh length that arrives while another process of this host writes, and
            // ends reads at the old one.
            if done == buffer.len()
                || !is_busy
                || fetch_len(file).map_err(explain)? <= offset + done as u64
            {
                return Ok(done);
            } else if Instant::now() > *deadline.get_or_insert_with(|| Instant::now() + TIMEOUT) {
                let cause = "this host's cache ends reads before the end of the file";
                return Err(Error::new(ErrorKind::StaleNetworkFileHandle, cause));
            }
        }
    }

    /// Runs `write`, without the `O_DIRECT` of a read. When a direct write fails, FUSE truncates the
    /// file to the length that this host has cached, and so cuts off what other hosts wrote.
    pub fn writing<T>(&self, file: &File, write: impl FnOnce() -> Result<T>) -> Result<T> {
        let written =
            if self.is_always_direct { write() } else { self.with_direct_io(file, false, write) };
        self.note_write();
        written
    }

    fn with_direct_io<T>(
        &self,
        file: &File,
        is_direct: bool,
        transfer: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let shared = self.has_direct_io.read().unwrap_or_else(PoisonError::into_inner);
        if *shared == is_direct {
            return transfer();
        }
        drop(shared);
        let mut exclusive = self.has_direct_io.write().unwrap_or_else(PoisonError::into_inner);
        // Gluster would pass the flag on from `open`, and its server needs aligned transfers.
        let flags = if is_direct { OFlags::DIRECT } else { OFlags::empty() };
        fs::fcntl_setfl(file, flags).map_err(Error::os)?;
        *exclusive = is_direct;
        transfer()
    }

    /// Brings the length and the bytes up to date, if that is due.
    pub fn refresh(&self, file: &File, path: &Path) -> Result<()> {
        self.stale.clear(|| self.drop_cached(file, path).map_err(explain))
    }

    /// The same for a reader that has just opened the file, and found `len`. That must not make the server
    /// wait for its disk.
    pub fn refresh_opened(&self, file: &File, path: &Path, len: u64) -> Result<()> {
        let refresh = || match (self.file_system.refresh_opened)(file, path, len)? {
            true => self.drop_kernels(file),
            false => self.drop_cached(file, path),
        };
        self.stale.clear(|| refresh().map_err(explain))
    }

    /// Brings the length up to date in any case, and the bytes too if it has changed.
    pub fn refresh_len(&self, file: &File, path: &Path) -> Result<()> {
        if !self.stale.is_due() {
            let len = self.ask_server(file).and_then(|_| fetch_len(file));
            if len.map_err(explain)? != self.refreshed_len.load(Relaxed) {
                self.stale.add();
            }
        }
        self.refresh(file, path)
    }

    fn drop_cached(&self, file: &File, path: &Path) -> io::Result<()> {
        // A client that runs in user space has a second cache, which the kernel's flags miss.
        if !self.ask_server(file)? {
            (self.file_system.drop_content)(file, path)?;
        }
        self.drop_kernels(file)
    }

    fn drop_kernels(&self, file: &File) -> io::Result<()> {
        self.refreshed_len.store(fetch_len(file)?, Relaxed);
        Ok(fs::fadvise(file, 0, None, Advice::DontNeed)?)
    }

    /// Makes a request that a client sends to the server, and only after its pending writes.
    /// Tells whether that made the client drop the file's content.
    fn ask_server(&self, file: &File) -> io::Result<bool> {
        // The quick way sets the modification time, so it is for those that did so anyway.
        let has_changed_file = self.unpublished.added.load(Relaxed) > 0;
        if has_changed_file && (self.file_system.touch)(file)? {
            return Ok(true);
        }
        match (self.file_system.flush)(file) {
            // Such a file system has nothing to write back.
            Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(false),
            synced => synced.map(|()| false),
        }
    }
}

fn fetch_len(file: &File) -> io::Result<u64> {
    Ok(fetch_attributes(file)?.stx_size)
}

fn explain(error: io::Error) -> Error {
    Error::os(error).hint("that was refreshing this host's cache of the file")
}

/// Counts the events that call for a publish or a refresh. A flag would not do: a thread that found it cleared
/// could go on while another is still doing that.
#[derive(Debug, Default)]
pub struct Backlog {
    added: AtomicU64,
    cleared: AtomicU64,
}

impl Backlog {
    pub fn add(&self) {
        self.added.fetch_add(1, AcqRel);
    }

    fn is_due(&self) -> bool {
        self.cleared.load(Acquire) < self.added.load(Acquire)
    }

    /// Runs `work`, unless one has succeeded that began after the last event.
    pub fn clear(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let added = self.added.load(Acquire);
        if self.cleared.load(Acquire) < added {
            work()?;
            self.cleared.fetch_max(added, AcqRel);
        }
        Ok(())
    }
}
