//! Opening a plain file.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::io::Errno;

use super::{PlainFile, size_limit};
use crate::store::Stripes;
use crate::store::fs::{ClientCache, forget_missing};
use crate::store::{Access, Coherence, Creation, Identity, refresh_name};
use crate::{Error, Result};

impl PlainFile {
    pub fn open(path: &Path, access: Access, creation: Creation) -> Result<Self> {
        refresh_name(path, access.coherence)?;
        Self::open_as_cached(path, access, creation)
    }

    /// Opens or makes it with `O_APPEND`. Unless that `is_atomic`, the kernel goes by the offsets of writes
    /// and not by the length that it has cached, and only a server that heeds the flag appends.
    pub fn open_to_append(path: &Path, access: Access, is_atomic: bool) -> Result<Self> {
        refresh_name(path, access.coherence)?;
        let opened = Self::open_with(path, (access, OFlags::APPEND), Creation::IfMissing)?;
        if !opened.is_regular {
            return Err(Error::invalid("its name has passed to something that is not a file"));
        } else if !is_atomic {
            let file = opened.file()?;
            let flags = fcntl_getfl(&file).map_err(Error::os)?;
            fcntl_setfl(&file, flags - OFlags::APPEND).map_err(Error::os)?;
        }
        // It is about to be changed, so it may be refreshed in the quick way.
        opened.note_neighbours_write();
        Ok(opened)
    }

    /// Opens whatever this host takes `path` to lead to.
    pub(in crate::store) fn open_as_cached(
        path: &Path,
        access: Access,
        creation: Creation,
    ) -> Result<Self> {
        Self::open_with(path, (access, OFlags::empty()), creation)
    }

    fn open_with(
        path: &Path,
        (access, flags): (Access, OFlags),
        creation: Creation,
    ) -> Result<Self> {
        let open = || open_or_create(path, (access, flags), creation);

        let absolute = path::absolute(path).map_err(Error::os)?;
        let opened = match open() {
            // Even a job on one node may follow another host's removal of the file.
            Err(error) if error.kind() == ErrorKind::StaleNetworkFileHandle => {
                refresh_name(path, Coherence::AssumeCached)?;
                open()
            }
            Err(error) if error.kind() == ErrorKind::NotFound && forget_missing(path) => open(),
            opened => opened,
        };
        let ((file, is_new), can_read) = opened.map_err(Error::os)?;
        Self::new(file, absolute, (access, can_read), is_new).map_err(|error| match error.kind() {
            // The server has freed the file since. Its name may well lead to another.
            ErrorKind::NotFound if !is_new => Error::os(Errno::STALE),
            _ => error,
        })
    }

    fn new(
        file: File,
        path: PathBuf,
        (access, can_read): (Access, bool),
        is_new: bool,
    ) -> Result<Self> {
        let size_limit = size_limit();
        let metadata = file.metadata().map_err(Error::os)?;
        if metadata.is_dir() {
            return Err(Error::os(Errno::ISDIR));
        } else if metadata.file_type().is_fifo() {
            return Err(Error::os(Errno::SPIPE).hint("a pipe has no offsets, so name a file"));
        }
        let identity = Identity::of(&file, &metadata)?;
        let file_system = identity.file_system();
        let is_incoherent = metadata.is_file() && file_system.is_incoherent(access.coherence);
        // Whatever is assumed, and on one node too: an opening elsewhere may write the next byte.
        let is_direct = metadata.is_file() && access.write && file_system.writes_directly;
        if is_direct {
            fcntl_setfl(&file, OFlags::DIRECT).map_err(Error::os)?;
        }
        let stripes =
            (file_system.stripes)(&file).unwrap_or(Stripes { size: metadata.blksize(), count: 0 });
        let opened = Self {
            identity,
            client_cache: is_incoherent.then(|| ClientCache::new(file_system, is_direct)),
            file: Mutex::new(Some(Arc::new(file))),
            can_read,
            path,
            stripes,
            is_regular: metadata.is_file(),
            is_new,
            name_is_durable: (!is_new).into(),
            access,
            locks: Default::default(),
            size_limit: if metadata.is_file() { size_limit } else { u64::MAX },
            failed_sync: OnceLock::new(),
        };
        if let Some(cache) = opened.client_cache.as_ref().filter(|_| !access.write) {
            cache.refresh_opened(&*opened.file()?, &opened.path, metadata.len())?;
        }
        Ok(opened)
    }
}

/// Also tells whether the file can be read. A writer reads where it may, to map the file or to fill holes.
fn open_or_create(
    path: &Path,
    (access, flags): (Access, OFlags),
    creation: Creation,
) -> io::Result<((File, bool), bool)> {
    match open_for(path, (Access { read: true, ..access }, flags), creation) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied && !access.read => {
            Ok((open_for(path, (access, flags), creation)?, false))
        }
        opened => Ok((opened?, true)),
    }
}

/// Also tells whether it made the file.
fn open_for(
    path: &Path,
    (access, flags): (Access, OFlags),
    creation: Creation,
) -> io::Result<(File, bool)> {
    let mut options = File::options();
    // Without this flag, opening a pipe waits for its other end.
    options
        .read(access.read)
        .write(access.write)
        .custom_flags((flags | OFlags::NONBLOCK).bits().cast_signed());
    if creation != Creation::Never {
        match options.clone().create_new(true).open(path) {
            Err(error)
                if error.kind() == ErrorKind::AlreadyExists && creation != Creation::Always => {}
            made => return Ok((made?, true)),
        }
    }
    match options.create(creation != Creation::Never).open(path) {
        // Only a regular file can have a lease, whose holder has now been told to give it up.
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            options.custom_flags(flags.bits().cast_signed()).open(path)
        }
        opened => opened,
    }
    .map(|file| (file, false))
}
