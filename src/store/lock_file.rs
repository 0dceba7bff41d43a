//! A file that exists only to be locked, by processes of any host.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::range_lock::{self, ALL, Kind};
use super::{Coherence, FileSystem, refresh_name};
use crate::hash::unique_number;
use crate::{Error, Result};

/// How long a rival is given to go. It may be only trying too, or removing the lock file.
pub const PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE_MICROS: u64 = 20_000;

/// Repeats an `attempt` that meets a rival, and so gives `None`. Gives `None` itself if locks fail.
pub fn persist<T>(
    patience: Duration,
    attempt: impl Fn() -> io::Result<Option<T>>,
    busy: impl FnOnce() -> Error,
) -> Result<Option<T>> {
    let deadline = Instant::now() + patience;
    loop {
        let is_last = Instant::now() > deadline;
        match attempt() {
            Ok(None) if is_last => return Err(busy()),
            // Rivals must not keep step.
            Ok(None) => {
                thread::sleep(Duration::from_micros(unique_number() % LONGEST_PAUSE_MICROS))
            }
            locked => return Ok(locked.ok().flatten()),
        }
    }
}

/// A descriptor that has locks.
#[derive(Debug)]
pub struct Locked(pub File);

impl Drop for Locked {
    /// Closing is not enough: a child process may have a copy, and FUSE closes in the background.
    fn drop(&mut self) {
        let _ = range_lock::unlock_all(&self.0);
    }
}

/// Only the holder of its write lock removes it, and whoever locks it then checks that it has its name.
#[derive(Debug)]
pub struct LockFile {
    /// `None` only during the drop.
    file: Option<Locked>,
    path: PathBuf,
    file_system: FileSystem,
}

impl LockFile {
    /// Locks all of it. Fails as `busy` if a rival stays. Gives `None` if locks fail.
    pub fn new(path: &Path, busy: impl FnOnce() -> Error) -> Result<Option<Self>> {
        persist(
            PATIENCE,
            || {
                Self::try_open((path.into(), FileSystem::holding(path)), |it| {
                    range_lock::try_lock(it, Kind::Write, ALL)
                })
            },
            busy,
        )
    }

    pub(super) fn file(&self) -> Option<&File> {
        self.file.as_ref().map(|Locked(file)| file)
    }

    /// Gives `false` if a rival's lock is in the way.
    pub(super) fn try_lock(&self, kind: Kind, bytes: Range<u64>) -> io::Result<bool> {
        self.file().map_or(Ok(false), |file| range_lock::try_lock(file, kind, bytes))
    }

    /// Gives `None` if `take_locks` meets a rival, or the last holder has just removed the file.
    pub(super) fn try_open(
        (path, file_system): (PathBuf, FileSystem),
        take_locks: impl Fn(&File) -> io::Result<bool>,
    ) -> io::Result<Option<Self>> {
        let lock = || {
            let mut options = File::options();
            let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
            options.read(true).write(true).custom_flags(flags);
            // Another user's opening must be able to lock it too.
            let open_to_all = |it: &File| _ = it.set_permissions(Permissions::from_mode(0o666));
            let made = options.clone().create_new(true).open(&path).inspect(open_to_all);
            // With `O_CREAT`, a sticky folder would refuse another user's file.
            let file = Locked(match made {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => options.open(&path),
                made => made,
            }?);
            let is_held = take_locks(&file.0)? && has_name(&file.0, &path, file_system)?;
            io::Result::Ok(is_held.then_some(file))
        };
        match lock().map_err(|error| (error.raw_os_error().map(Errno::from_raw_os_error), error)) {
            Ok(file) => Ok(file.map(|file| Self { file: Some(file), path, file_system })),
            // Its last holder has just removed it, unless the folder is gone.
            Err((Some(Errno::NOENT | Errno::STALE), _)) => {
                refresh_name(&path, Coherence::Detect)?;
                fs::metadata(path.with_file_name(".")).map(|_| None)
            }
            // There are no locks here, so nobody holds it.
            Err((Some(Errno::NOSYS | Errno::NOLCK | Errno::OPNOTSUPP), error)) => {
                fs::remove_file(&path).and(Err(error))
            }
            Err((_, error)) => Err(error),
        }
    }

    fn remove_if_last(&self, file: Locked) -> io::Result<()> {
        let lock = || range_lock::try_lock(&file.0, Kind::Write, ALL);
        // Two creators that leave together must not each see the other stay.
        if lock()? || {
            range_lock::unlock_all(&file.0)?;
            lock()? && has_name(&file.0, &self.path, self.file_system)?
        } {
            if !self.file_system.hides_open_files() {
                return fs::remove_file(&self.path);
            }
            // Such a client would give a file that is removed while open another name, and for a while.
            let unused = self.path.with_extension("unlocked");
            fs::rename(&self.path, &unused)?;
            drop(file);
            fs::remove_file(unused)?;
        }
        Ok(())
    }
}

impl Drop for LockFile {
    /// One that stays does no harm, and its next holder removes it.
    fn drop(&mut self) {
        let _ = self.file.take().map(|file| self.remove_if_last(file));
    }
}

fn has_name(file: &File, path: &Path, file_system: FileSystem) -> io::Result<bool> {
    if file_system.confirms(file, path) {
        return Ok(true);
    }
    refresh_name(path, Coherence::Detect)?;
    Ok(fs::metadata(path)?.ino() == file.metadata()?.ino())
}
