mod locks;
mod name;
mod open;

use std::fs::{File, Metadata};
use std::io::ErrorKind;
use std::ops::Range;

use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use sharedfp_rma::sync::lock;

use super::fs::{ClientCache, Stripes};
use super::preallocate::preallocate;
use super::range_lock::Kind;
use super::{Access, Folder, Identity, Permissions};
use crate::hash::checksum_of;
use crate::{Error, Result};

/// How much of two files is compared, to tell whether one is a copy of the other.
const COMPARED: u64 = 1 << 20;

/// For fewer blocks, or blocks that start further apart, a call for each is faster than a mapping.
const FEWEST_MAPPED: u64 = 32;
const WIDEST_MAPPED: u64 = 2048;

/// One ordinary file, as one rank has it open.
#[derive(Debug)]
pub struct PlainFile {
    /// `None` once closed.
    file: Mutex<Option<Arc<File>>>,
    can_read: bool,
    /// Absolute, so that it outlasts a change of directory.
    path: PathBuf,
    identity: Identity,
    stripes: Stripes,
    /// Not a device such as `/dev/null`, which has no length and nothing to sync.
    is_regular: bool,
    /// Whether this rank made the file.
    is_new: bool,
    name_is_durable: AtomicBool,
    access: Access,
    locks: Locks,
    /// `None` if this host sees what all others do.
    client_cache: Option<ClientCache>,
    /// `RLIMIT_FSIZE` at opening, below which a write is spared a system call to ask for it again.
    size_limit: u64,
    /// The kernel reports a failed write-back once, and then calls the lost pages clean.
    failed_sync: OnceLock<Error>,
}

#[derive(Debug, Default)]
struct Locks {
    covers_transfers: AtomicBool,
    has_waited_in_vain: AtomicBool,
    holds_whole: AtomicBool,
}

impl PlainFile {
    /// A number that is the same for copies of a file, in every build. It covers the length and the first
    /// bytes, and the modification time in place of the rest.
    pub fn digest(&self) -> Result<u64> {
        let metadata = self.file()?.metadata().map_err(Error::os)?;
        let mut head = vec![0; metadata.len().min(COMPARED) as usize];
        self.read_at(0, &mut head)?;
        let time = (metadata.len() > COMPARED).then(|| [metadata.mtime(), metadata.mtime_nsec()]);
        let [seconds, nanos] = time.unwrap_or_default().map(i64::cast_unsigned);
        Ok(checksum_of([metadata.len(), crc32fast::hash(&head).into(), seconds, nanos]))
    }

    /// Whether other hosts' writes show only after [`publish`](Self::publish) there and
    /// [`invalidate`](Self::invalidate) here.
    pub fn has_client_cache(&self) -> bool {
        self.client_cache.is_some()
    }

    /// Sends this rank's writes to the server. They need not be durable.
    pub fn publish(&self) -> Result<()> {
        // Closing has published.
        let Some(Ok((cache, file))) =
            self.client_cache.as_ref().map(|it| self.file().map(|file| (it, file)))
        else {
            return Ok(());
        };
        cache.publish(&file).inspect_err(|error| self.note_sync(Err(error.clone())))
    }

    pub fn has_unpublished(&self) -> bool {
        self.client_cache.as_ref().is_some_and(ClientCache::has_unpublished)
    }

    pub fn changes(&self) -> u64 {
        self.client_cache.as_ref().map_or(0, ClientCache::changes)
    }

    /// Notes that this host has nothing old of the file.
    pub fn note_fresh(&self) {
        self.client_cache.iter().for_each(ClientCache::note_fresh);
    }

    /// Has the next [`publish`](Self::publish) cover what another process of this host has written.
    pub fn note_neighbours_write(&self) {
        self.client_cache.iter().for_each(ClientCache::note_write);
    }

    /// Makes later calls see all that has been published by now. The host `is_quiet` if no other
    /// rank or thread is reading the file.
    pub fn invalidate(&self, is_quiet: bool) {
        self.client_cache.iter().for_each(|cache| cache.invalidate(is_quiet));
    }

    /// Makes [`len`](Self::len) count all that has been published by now.
    pub fn refresh_len(&self) -> Result<()> {
        let Some(cache) = &self.client_cache else { return Ok(()) };
        self.publish().and_then(|()| cache.refresh_len(&*self.file()?, &self.path))
    }

    /// Does now what [`invalidate`](Self::invalidate) leaves to the next read.
    #[inline]
    pub fn refresh(&self) -> Result<()> {
        match &self.client_cache {
            // Refreshing publishes too, and would use up the one report of a failed write.
            Some(cache) if cache.is_stale() => {
                self.publish().and_then(|()| cache.refresh(&*self.file()?, &self.path))
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn changing<T>(&self, change: impl FnOnce() -> Result<T>) -> Result<T> {
        match &self.client_cache {
            Some(cache) => cache.writing(&*self.file()?, change),
            None => change(),
        }
    }

    pub fn access(&self) -> Access {
        self.access
    }

    pub fn can_read(&self) -> bool {
        self.can_read
    }

    pub fn is_new(&self) -> bool {
        self.is_new
    }

    pub fn is_regular(&self) -> bool {
        self.is_regular
    }

    pub fn identity(&self) -> Identity {
        self.identity
    }

    pub fn stripes(&self) -> Stripes {
        self.stripes
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Empties it, for all hosts.
    pub fn truncate(&self) -> Result<()> {
        self.set_len(0).and_then(|()| self.publish())
    }

    /// The first offset from `offset` on that may hold data, unless only holes follow.
    pub fn next_data(&self, offset: u64) -> Result<Option<u64>> {
        match seek(self.file()?, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => Ok(None),
            found => found.map(Some).map_err(Error::os),
        }
    }

    /// Fills `buffer` unless the file ends first, and returns the bytes read.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.refresh()?;
        let read_directly = self.identity.file_system().read_directly;
        let read = |at, rest: &mut [u8], is_direct| match read_directly.filter(|_| is_direct) {
            Some(read) => read(at, rest, &|at, buffer| self.read_fully(at, buffer)),
            None => self.read_fully(at, rest),
        };
        let wanted = buffer.len();
        let len = self.locked(Kind::Read, offset, wanted, || match &self.client_cache {
            Some(cache) => cache.read(&*self.file()?, (offset, buffer), read),
            None => read(offset, buffer, self.access.write),
        })?;
        // The kernel ends a read at the length that it has cached.
        if len < wanted && self.may_be_confused() {
            self.file()?.metadata().map_or(Ok(()), |metadata| self.check_own(&metadata))?;
        }
        Ok(len)
    }

    fn may_be_confused(&self) -> bool {
        self.has_client_cache() && self.identity.file_system().confuses_files
    }

    /// Fails if the `metadata` of its descriptor is that of a file which has replaced it.
    fn check_own(&self, metadata: &Metadata) -> Result<()> {
        if self.may_be_confused() && !self.identity.is(metadata) {
            let cause = "another host has replaced the file, and this mount has lost its length";
            return Err(Error::new(ErrorKind::StaleNetworkFileHandle, cause).hint("open it again"));
        }
        Ok(())
    }

    fn read_fully(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let file = self.file()?;
        let mut done = 0;
        while done < buffer.len() {
            match file.read_at(&mut buffer[done..], offset + done as u64) {
                Ok(0) => break,
                Ok(read) => done += read,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(Error::os(error)),
            }
        }
        Ok(done)
    }

    /// Writes all of `data`, or says which part it did not.
    pub fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        let write = || self.changing(|| self.write_fully(offset, data));
        let written = self.locked(Kind::Write, offset, data.len(), write);
        // A client may send the data on unlocking, so if that fails any of it may be missing.
        written.map_err(|error| error.leaving_unless_known(offset, data.len()))
    }

    /// Whether a mapping spares the bytes between these ascending `blocks`, and beats a call for each.
    pub fn maps(&self, blocks: &[Range<u64>]) -> bool {
        let count = blocks.len() as u64;
        let is_dense = count >= FEWEST_MAPPED
            && blocks[blocks.len() - 1].end - blocks[0].start <= count * WIDEST_MAPPED;
        is_dense && self.can_read && self.is_regular && self.identity.file_system().is_mappable
    }

    /// Stores `packed` into blocks that it [`maps`](Self::maps). If it returns `false`, any of them may
    /// still be missing.
    pub fn store_mapped(&self, blocks: &[Range<u64>], packed: &[u8]) -> bool {
        let (Ok(file), Some(last)) = (self.file(), blocks.last()) else { return false };
        // A mapping cannot make the file longer, and `set_len` could cut off another writer's bytes.
        let tail = &packed[packed.len() - (last.end - last.start) as usize..];
        let store = || {
            self.write_fully(last.start, tail)?;
            sharedfp_rma::store_mapped(&file, blocks, packed).map_err(Error::os)
        };

        let (start, len) = (blocks[0].start, (last.end - blocks[0].start) as usize);
        self.locked(Kind::Write, start, len, || self.changing(store)).is_ok()
    }

    fn write_fully(&self, offset: u64, data: &[u8]) -> Result<()> {
        let end = offset + data.len() as u64;
        let mut rest = data;
        while !rest.is_empty() {
            let at = end - rest.len() as u64;
            let written = self.write_some(at, rest).map_err(|error| error.leaving(at..end))?;
            rest = &rest[written..];
        }
        Ok(())
    }

    fn write_some(&self, offset: u64, data: &[u8]) -> Result<usize> {
        // The kernel cuts a write short at the limit, and signals only for one that starts there.
        if offset >= self.size_limit {
            check_size_limit(offset + 1)?;
        }
        match self.file()?.write_at(data, offset) {
            Ok(0) => Err(Error::new(ErrorKind::WriteZero, "the file takes no more bytes")),
            Ok(written) => Ok(written),
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(0),
            Err(error) => Err(Error::os(error)),
        }
    }

    pub fn len(&self) -> Result<u64> {
        self.refresh()?;
        let metadata = self.file()?.metadata().map_err(Error::os)?;
        self.check_own(&metadata).map(|()| metadata.len())
    }

    /// The server's length, which later reads go by too.
    pub fn fetch_len(&self) -> Result<u64> {
        self.invalidate(false);
        let len = self.len()?;
        Ok(self.client_cache.as_ref().map_or(len, ClientCache::refreshed_len))
    }

    pub fn has_size_limit(&self) -> bool {
        self.size_limit != u64::MAX
    }

    /// Fails if the file is known to be unable to reach `len` bytes, and changes nothing.
    pub fn check_len(&self, len: u64) -> Result<()> {
        if len > self.size_limit {
            check_size_limit(len)?;
        }
        // Every file system takes 2 GiB. A local one refuses to seek past what it takes.
        if self.is_regular && len > i32::MAX as u64 {
            match seek(self.file()?, SeekFrom::Start(len)) {
                Err(Errno::INVAL) => return Err(Error::os(Errno::FBIG)),
                sought => sought.map_err(Error::os)?,
            };
        }
        Ok(())
    }

    pub fn set_len(&self, len: u64) -> Result<()> {
        check_size_limit(len)?;
        self.changing(|| self.file()?.set_len(len).map_err(Error::os))
    }

    pub fn preallocate(&self, len: u64) -> Result<()> {
        check_size_limit(len)?;
        if len == 0 {
            return Ok(());
        }
        let current_len = self.len()?;
        self.changing(|| preallocate(&*self.file()?, len, current_len).map_err(Error::os))
    }

    /// Preallocates before a large write, so that ext4 skips per-page delayed allocation. The write
    /// itself reports whatever is wrong.
    pub fn preallocate_for_write(&self, offset: u64, len: usize) {
        // Some file systems raise the signal for this too.
        if offset + len as u64 <= self.size_limit
            && self.identity.file_system().preallocates
            && let (Ok(file), len @ 65_536..) = (self.file(), len as u64)
        {
            let _ = fallocate(file, FallocateFlags::KEEP_SIZE, offset, len);
        }
    }

    pub fn set_permissions(&self, permissions: &Permissions) -> Result<()> {
        permissions.apply(&*self.file()?)
    }

    /// Makes this host's writes durable, and a new file's name too.
    pub fn sync(&self) -> Result<()> {
        if self.failed_sync.get().is_none() && self.is_regular {
            let file = self.file()?;
            let sync = || file.sync_data().map_err(Error::os);
            self.note_sync(self.client_cache.as_ref().map_or_else(sync, |it| it.syncing(sync)));
        }
        if self.failed_sync.get().is_none() && !self.name_is_durable.load(Relaxed) {
            // Failing to open the folder loses nothing, so that may be tried again.
            self.note_sync(Folder::of(&self.path)?.sync());
            self.name_is_durable.store(true, Relaxed);
        }
        self.failed_sync.get().cloned().map_or(Ok(()), Err)
    }

    fn note_sync(&self, synced: Result<()>) {
        if let Err(error) = synced {
            let _ = self.failed_sync.set(error);
        }
    }

    /// Network file systems report failed writes as late as this. A second call does nothing.
    pub fn close(&self) -> Result<()> {
        if lock(&self.file).is_none() {
            return Ok(());
        }
        let published = self.publish();

        let file = lock(&self.file).take().and_then(Arc::into_inner);
        let closed = file.map_or(Ok(()), sharedfp_rma::descriptor::close).map_err(Error::os);
        self.failed_sync.get().cloned().map_or(published.and(closed), Err)
    }

    fn file(&self) -> Result<Arc<File>> {
        lock(&self.file).clone().ok_or_else(|| Error::os(Errno::BADF))
    }
}

/// Fails if making a file of `size` bytes would raise a signal.
pub fn check_size_limit(size: u64) -> Result<()> {
    let limit = size_limit();
    if size > limit {
        let hint = format!("raise the limit of {limit} bytes (`ulimit -f`)");
        return Err(Error::os(Errno::FBIG).hint(hint));
    }
    Ok(())
}

fn size_limit() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}
