use std::cell::OnceCell;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use nix::errno::Errno;
use nix::fcntl::{self, FcntlArg, OFlag};
use nix::sys::resource::{self, Resource};
use nix::unistd::{self, Whence};
use sharedfp_rma::sync::lock;

use super::Witness;
use super::file_system::{ClientCache, forget_missing, read_without_padding, reopen_for_mapping};
use super::preallocate::preallocate;
use super::range_lock::{self, Kind};
use super::{
    Access, Claim, Creation, FileSystem, Folder, Identity, Permissions, Role, Trust, refresh_name,
};
use crate::hash::fingerprint;
use crate::{Error, Result};

/// How much of two files is compared, to tell whether one is a copy of the other.
const COMPARED: u64 = 1 << 20;

/// One ordinary file, as one rank has it open.
#[derive(Debug)]
pub struct PlainFile {
    /// `None` once closed.
    file: Mutex<Option<Arc<File>>>,
    /// A descriptor through which blocks can be stored by mapping, if there is one, once it was needed.
    /// It stays open, since closing it would drop the program's own `fcntl` locks on the file.
    mappable: Mutex<OnceCell<Option<Arc<File>>>>,
    /// Absolute, so that it outlasts a change of directory.
    path: PathBuf,
    identity: Identity,
    /// `st_blksize`, which on Lustre is the stripe size.
    block_size: u64,
    /// Not a device such as `/dev/null`, which has no length and nothing to sync.
    is_regular: bool,
    /// Whether this rank made the file.
    is_new: bool,
    name_is_durable: AtomicBool,
    access: Access,
    locks_transfers: bool,
    /// `None` if this host sees what all others do.
    client_cache: Option<ClientCache>,
    /// `RLIMIT_FSIZE` at opening, below which a write is spared a system call to ask for it again.
    size_limit: u64,
    /// The kernel reports a failed write-back once, and then calls the lost pages clean.
    failed_sync: OnceLock<Error>,
    /// See [`Storage::note_loss`](super::Storage::note_loss).
    pub(super) first_loss: OnceLock<Error>,
    pub(super) witness: Option<Witness>,
    /// It outlasts [`close`](Self::close), since other ranks may still be writing then.
    pub claim: Mutex<Option<Claim>>,
}

impl PlainFile {
    pub fn open(path: &Path, access: Access, creation: Creation) -> Result<Self> {
        let absolute = path::absolute(path).map_err(Error::os)?;
        refresh_name(path, access.trust)?;
        let opened = match open_or_create(path, access, creation) {
            // Even a job on one node may follow another host's removal of the file.
            Err(error) if error.kind() == ErrorKind::StaleNetworkFileHandle => {
                refresh_name(path, Trust::None)?;
                open_or_create(path, access, creation)
            }
            Err(error) if error.kind() == ErrorKind::NotFound && forget_missing(path) => {
                open_or_create(path, access, creation)
            }
            opened => opened,
        };
        let (file, is_new) = opened.map_err(Error::os)?;
        Self::new(file, absolute, access, is_new).map_err(|error| match error.kind() {
            // The server has freed the file since. Its name may well lead to another.
            ErrorKind::NotFound if !is_new => Error::os(Errno::ESTALE),
            _ => error,
        })
    }

    fn new(file: File, path: PathBuf, access: Access, is_new: bool) -> Result<Self> {
        let size_limit = size_limit()?;
        let metadata = file.metadata().map_err(Error::os)?;
        if metadata.is_dir() {
            return Err(Error::os(Errno::EISDIR));
        } else if metadata.file_type().is_fifo() {
            return Err(Error::os(Errno::ESPIPE).hint("a pipe has no offsets, so name a file"));
        }
        let identity = Identity::of(&file, &metadata)?;
        let file_system = identity.file_system();
        let needs_care = metadata.is_file() && file_system.needs_care(access.trust);
        // Whatever is trusted, and on one node too: an opening elsewhere may write the next byte.
        let is_direct = metadata.is_file() && access.write && file_system.needs_direct_writes();
        if is_direct {
            fcntl::fcntl(&file, FcntlArg::F_SETFL(OFlag::O_DIRECT)).map_err(Error::os)?;
        }
        let opened = Self {
            identity,
            client_cache: needs_care.then(|| ClientCache::new(file_system, is_direct)),
            file: Mutex::new(Some(Arc::new(file))),
            mappable: Mutex::default(),
            path,
            block_size: metadata.blksize(),
            is_regular: metadata.is_file(),
            is_new,
            name_is_durable: (!is_new).into(),
            access,
            locks_transfers: false,
            size_limit: if metadata.is_file() { size_limit } else { u64::MAX },
            failed_sync: OnceLock::new(),
            first_loss: OnceLock::new(),
            witness: None,
            claim: Mutex::default(),
        };
        if !access.write {
            // Gluster puts the real opening off until now, and the file must outlast its name.
            opened.refresh()?;
        }
        Ok(opened)
    }

    /// Takes a [`Claim`]. A failure leaves even a new file, since that is the other opening's by now.
    pub fn claimed(self, role: Option<Role>) -> Result<Self> {
        let role = role.filter(|&it| self.is_regular && (self.is_new || it != Role::CreatorIfNew));
        *lock(&self.claim) =
            role.map(|role| Claim::new(&self.path, self.identity, role)).transpose()?;
        Ok(self)
    }

    /// A number that is the same for copies of a file. It covers the length and the first bytes, and
    /// the modification time in place of the rest.
    pub fn digest(&self) -> Result<u64> {
        let metadata = self.file()?.metadata().map_err(Error::os)?;
        let mut head = vec![0; metadata.len().min(COMPARED) as usize];
        self.read_at(0, &mut head)?;
        let time = (metadata.len() > COMPARED).then(|| (metadata.mtime(), metadata.mtime_nsec()));
        Ok(fingerprint((metadata.len(), head, time)))
    }

    pub fn lock_transfers(&mut self) {
        self.locks_transfers = true;
    }

    /// Whether other hosts' writes show only after [`publish`](Self::publish) there and
    /// [`invalidate`](Self::invalidate) here.
    pub fn has_client_cache(&self) -> bool {
        self.client_cache.is_some()
    }

    /// Sends this rank's writes to the server. They need not be durable.
    pub fn publish(&self) -> Result<()> {
        let Some(cache) = &self.client_cache else { return Ok(()) };
        cache.publish(&*self.file()?).inspect_err(|error| self.note_sync(Err(error.clone())))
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

    /// From now on keeps a [`Witness`]. One rank is its `reader`.
    pub fn keep_witness(&mut self, is_reader: bool) {
        let access = Access { read: true, write: false, ..self.access };
        let open = || Self::open(&self.path, access, Creation::Never).ok();
        let reader = (is_reader && self.is_regular).then(open).flatten();
        self.witness =
            Some(Witness::new(reader.filter(|it| !it.identity.differs_from(self.identity))));
    }

    pub fn access(&self) -> Access {
        self.access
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

    pub fn block_size(&self) -> u64 {
        self.block_size
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The first offset from `offset` on that may hold data, unless only holes follow.
    pub fn next_data(&self, offset: u64) -> Result<Option<u64>> {
        match unistd::lseek(self.file()?, offset.cast_signed(), Whence::SeekData) {
            Err(Errno::ENXIO) => Ok(None),
            found => found.map(|at| Some(at.cast_unsigned())).map_err(Error::os),
        }
    }

    /// Fills `buffer` unless the file ends first, and returns the bytes read.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.refresh()?;
        let is_nfs = self.identity.file_system() == FileSystem::Nfs;
        let read = |at, rest: &mut [u8], is_direct| match is_nfs && is_direct {
            true => read_without_padding((at, rest), |at, copy| self.read_fully(at, copy)),
            false => self.read_fully(at, rest),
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
        self.has_client_cache() && self.identity.file_system().may_confuse_files()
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
        if let Some(witness) = &self.witness {
            witness.note_write(offset, if written.is_ok() { data } else { &[] });
        }
        // A client may send the data on unlocking, so if that fails any of it may be missing.
        written.map_err(|error| error.leaving_unless_known(offset, data.len()))
    }

    /// Stores `packed` into ascending `blocks` through a mapping, where that spares the bytes between
    /// them. If it returns `false`, any of them may still be missing.
    pub fn store_mapped(&self, blocks: &[Range<u64>], packed: &[u8]) -> bool {
        let (Ok(file), Some(last)) = (self.file(), blocks.last()) else { return false };
        let reopen = || reopen_for_mapping(&file).map(Arc::new);
        let Some(mappable) = lock(&self.mappable).get_or_init(reopen).clone() else { return false };
        // A mapping cannot make the file longer, and `set_len` could cut off another writer's bytes.
        let tail = &packed[packed.len() - (last.end - last.start) as usize..];
        let store = || {
            self.write_fully(last.start, tail)?;
            sharedfp_rma::store_mapped(&mappable, blocks, packed).map_err(Error::os)
        };
        self.witness.iter().for_each(|witness| witness.note_write(blocks[0].start, &[]));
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

    /// Fails if the file is known to be unable to reach `len` bytes, and changes nothing.
    pub fn check_len(&self, len: u64) -> Result<()> {
        if len > self.size_limit {
            check_size_limit(len)?;
        }
        // Every file system takes 2 GiB. A local one refuses to seek past what it takes.
        if self.is_regular && len > i32::MAX as u64 {
            match unistd::lseek(self.file()?, len.cast_signed(), Whence::SeekSet) {
                Err(Errno::EINVAL) => return Err(Error::os(Errno::EFBIG)),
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
        // Gluster's client would stop writing behind for it.
        if offset + len as u64 <= self.size_limit
            && self.identity.file_system() != FileSystem::Gluster
            && let (Ok(file), Ok(offset), Ok(len @ 65_536..)) =
                (self.file(), offset.try_into(), len.try_into())
        {
            let _ = fcntl::fallocate(file, fcntl::FallocateFlags::FALLOC_FL_KEEP_SIZE, offset, len);
        }
    }

    pub fn set_permissions(&self, permissions: &Permissions) -> Result<()> {
        permissions.apply(&*self.file()?)
    }

    /// Makes this host's writes durable, and a new file's name too.
    pub fn sync(&self) -> Result<()> {
        if self.failed_sync.get().is_none() && self.is_regular {
            self.note_sync(self.file()?.sync_data().map_err(Error::os));
            self.client_cache.iter().for_each(ClientCache::note_sync);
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
        lock(&self.mappable).take();
        self.witness.iter().for_each(Witness::close);
        let file = lock(&self.file).take().and_then(Arc::into_inner);
        let closed = file.map_or(Ok(()), unistd::close).map_err(Error::os);
        self.failed_sync.get().cloned().map_or(published.and(closed), Err)
    }

    /// Whether its name has passed to another file, or to none, since it was opened.
    pub fn was_replaced(&self) -> bool {
        refresh_name(&self.path, self.access.trust).is_ok()
            && match fs::metadata(&self.path) {
                Ok(named) => !self.identity.is(&named),
                // So it seems when the name passes on once more during this look-up. A new
                // file is left out, since an opening that fails removes it.
                Err(error) => {
                    !self.is_new
                        && matches!(
                            error.kind(),
                            ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle
                        )
                }
            }
    }

    /// Whether it has no name left. One that was only renamed has.
    pub fn was_removed(&self) -> bool {
        let Some(file) = self.file().ok().filter(|_| self.is_regular) else { return false };
        // A client keeps an open file that its own host removes under such a name.
        let link = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap_or_default();
        let name = link.file_name().unwrap_or_default().to_string_lossy();
        let is_hidden = [".nfs", ".fuse_hidden"].iter().any(|start| name.starts_with(start));
        match self.refresh_len().and_then(|()| file.metadata().map_err(Error::os)) {
            Ok(metadata) => metadata.nlink() == 0 || is_hidden && link != self.path,
            Err(error) => {
                matches!(error.kind(), ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle)
            }
        }
    }

    /// Removes the file's name, unless that is gone or has passed to another file.
    pub fn remove(&self) -> Result<()> {
        refresh_name(&self.path, self.access.trust)?;
        let removed = fs::metadata(&self.path).and_then(|named| {
            let is_ours = self.is_regular && self.identity.is(&named);
            if is_ours { fs::remove_file(&self.path) } else { Ok(()) }
        });
        match removed {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::os(error)),
            _ => Ok(()),
        }
    }

    #[inline]
    fn locked<T>(
        &self,
        kind: Kind,
        offset: u64,
        len: usize,
        transfer: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if self.locks_transfers && len > 0 {
            range_lock::around(&*self.file()?, kind, offset..offset + len as u64, transfer)
        } else {
            transfer()
        }
    }

    fn file(&self) -> Result<Arc<File>> {
        lock(&self.file).clone().ok_or_else(|| Error::os(Errno::EBADF))
    }
}

/// Fails if making a file of `size` bytes would raise a signal.
pub fn check_size_limit(size: u64) -> Result<()> {
    let limit = size_limit()?;
    if size > limit {
        let hint = format!("raise the limit of {limit} bytes (`ulimit -f`)");
        return Err(Error::os(Errno::EFBIG).hint(hint));
    }
    Ok(())
}

fn size_limit() -> Result<u64> {
    Ok(resource::getrlimit(Resource::RLIMIT_FSIZE).map_err(Error::os)?.0)
}

/// Also tells whether it made the file.
fn open_or_create(path: &Path, access: Access, creation: Creation) -> io::Result<(File, bool)> {
    let mut options = File::options();
    // Without this flag, opening a pipe waits for its other end.
    options.read(access.read).write(access.write).custom_flags(OFlag::O_NONBLOCK.bits());
    if creation != Creation::Never {
        match options.clone().create_new(true).open(path) {
            Err(error)
                if error.kind() == ErrorKind::AlreadyExists && creation != Creation::Always => {}
            made => return Ok((made?, true)),
        }
    }
    match options.create(creation != Creation::Never).open(path) {
        // Only a regular file can have a lease, whose holder has now been told to give it up.
        Err(error) if error.kind() == ErrorKind::WouldBlock => options.custom_flags(0).open(path),
        opened => opened,
    }
    .map(|file| (file, false))
}
