//! Keeping a second opening from appending over the first.
//!
//! An opening's pointer is in its own memory, so two that add to one file would write the same offsets.
//! Rank 0 therefore holds a *claim* on the file until all ranks have closed. A claim is made of `fcntl`
//! locks, which end with their process. They are never on the file itself, where they would block a
//! lock on all of it: the program's, the MPI library's, or on NFS a `flock`.
//!
//! | Openings on | Meet at | Which costs |
//! |---|---|---|
//! | One host | Two bytes of the folder, chosen by the file's inode | A descriptor |
//! | Several hosts | A *lock file* in that folder, since no server sees a folder's locks | A name, which the last to leave removes |

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::OFlag;

use super::range_lock::{self, Kind};
use super::{FileSystem, Identity, Trust, has_local_locks, refresh_name};
use crate::hash::{checksum, unique_number};
use crate::{Error, Result};

/// How long a rival is given to go. It may be only trying too, or removing the lock file.
const PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE_MICROS: u64 = 20_000;
const FIRST_BYTE: Range<u64> = 0..1;

/// What an opening does with the file's end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It empties the file. Several may, since they may write at offsets only.
    Creator,
    /// The same if it has made the file, and otherwise it claims nothing.
    CreatorIfNew,
    /// It must be alone.
    Appender,
}

/// Whose claims a claim meets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    AllHosts,
    OwnHost,
    Nobody,
}

impl Reach {
    /// The inverse of `as u64`.
    pub fn from_code(code: u64) -> Self {
        [Self::AllHosts, Self::OwnHost].get(code as usize).copied().unwrap_or(Self::Nobody)
    }
}

/// It ends when it is dropped.
#[derive(Debug)]
pub struct Claim {
    // This goes first, so that the host's next opening does not meet it.
    _lock_file: Option<LockFile>,
    _folder: Option<Locked>,
    pub reach: Reach,
}

impl Claim {
    /// Fails only if another opening is in the way. Where locks fail, it has less [`Reach`].
    pub fn new(path: &Path, identity: Identity, role: Role) -> Result<Self> {
        let (file_system, inode) = (identity.file_system(), identity.inode());
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        let parent = path.parent().unwrap_or(&path);
        let folder = persist(role, || lock_folder(parent, inode, role))?;

        let mut name = format!(".sharedfp-{inode:x}");
        if !file_system.has_common_inodes() {
            // Another host may have this number for another file.
            name += &format!("-{:x}", checksum(path.file_name().unwrap_or_default().as_bytes()));
        }
        let is_local = file_system == FileSystem::Local;
        let lock_file = match is_local || has_local_locks(identity.device()) {
            true => None,
            false => persist(role, || LockFile::lock(parent.join(format!("{name}.lock")), role))?,
        };
        let reach = match (&folder, &lock_file) {
            (None, None) => Reach::Nobody,
            (_, Some(_)) if file_system.has_common_inodes() => Reach::AllHosts,
            _ if is_local => Reach::AllHosts,
            _ => Reach::OwnHost,
        };
        Ok(Self { _lock_file: lock_file, _folder: folder, reach })
    }
}

/// Repeats an `attempt` that meets a rival, and so gives `None`. Gives `None` itself if locks fail.
fn persist<T>(role: Role, attempt: impl Fn() -> io::Result<Option<T>>) -> Result<Option<T>> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let is_last = Instant::now() > deadline;
        match attempt() {
            Ok(None) if is_last => break,
            // Rivals must not keep step.
            Ok(None) => {
                thread::sleep(Duration::from_micros(unique_number() % LONGEST_PAUSE_MICROS))
            }
            locked => return Ok(locked.ok().flatten()),
        }
    }
    let cause = match role {
        Role::Creator | Role::CreatorIfNew => {
            "another opening is appending to it, in this job or another"
        }
        Role::Appender => {
            "another opening is writing it, in this job or another, and the two would overwrite \
             each other"
        }
    };
    Err(Error::new(ErrorKind::ResourceBusy, cause)
        .hint("close that first, or open the file once, on a communicator of all its writers"))
}

/// A descriptor that has locks.
#[derive(Debug)]
struct Locked(File);

impl Drop for Locked {
    /// Closing is not enough: a child process may have a copy, and FUSE closes in the background.
    fn drop(&mut self) {
        let _ = range_lock::unlock_all(&self.0);
    }
}

/// A folder takes only read locks. So each role has a byte, which it locks before it looks for rivals.
fn lock_folder(folder: &Path, inode: u64, role: Role) -> io::Result<Option<Locked>> {
    let creators = inode % (1 << 61) * 2;
    let (appenders, end) = (creators + 1, creators + 2);
    let (own, rivals) = match role {
        Role::Creator | Role::CreatorIfNew => (creators..appenders, appenders..end),
        Role::Appender => (appenders..end, creators..end),
    };
    let folder = Locked(File::open(folder)?);
    let is_alone = range_lock::try_lock(&folder.0, Kind::Read, own)?
        && !range_lock::is_locked_by_others(&folder.0, rivals)?;
    Ok(is_alone.then_some(folder))
}

/// Only the holder of its write lock removes it, and whoever locks it then checks that it has its name.
#[derive(Debug)]
struct LockFile {
    /// `None` only during the drop.
    file: Option<Locked>,
    path: PathBuf,
}

impl LockFile {
    fn lock(path: PathBuf, role: Role) -> io::Result<Option<Self>> {
        let kind = if role == Role::Appender { Kind::Write } else { Kind::Read };
        let lock = || {
            let mut options = File::options();
            let flags = (OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits();
            options.read(true).write(true).custom_flags(flags);
            // Another user's opening must be able to lock it too.
            let open_to_all = |it: &File| _ = it.set_permissions(Permissions::from_mode(0o666));
            let made = options.clone().create_new(true).open(&path).inspect(open_to_all);
            // With `O_CREAT`, a sticky folder would refuse another user's file.
            let file = Locked(match made {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => options.open(&path),
                made => made,
            }?);
            let is_held =
                range_lock::try_lock(&file.0, kind, FIRST_BYTE)? && has_name(&file.0, &path)?;
            io::Result::Ok(is_held.then_some(file))
        };
        match lock().map_err(|error| (error.raw_os_error().map(Errno::from_raw), error)) {
            Ok(file) => Ok(file.map(|file| Self { file: Some(file), path })),
            // Its last holder has just removed it, unless the folder is gone.
            Err((Some(Errno::ENOENT | Errno::ESTALE), _)) => {
                refresh_name(&path, Trust::Known)?;
                fs::metadata(path.with_file_name(".")).map(|_| None)
            }
            // There are no locks here, so nobody holds it.
            Err((Some(Errno::ENOSYS | Errno::ENOLCK | Errno::EOPNOTSUPP), error)) => {
                fs::remove_file(&path).and(Err(error))
            }
            Err((_, error)) => Err(error),
        }
    }

    fn remove_if_last(&self, file: Locked) -> io::Result<()> {
        let lock = || range_lock::try_lock(&file.0, Kind::Write, FIRST_BYTE);
        // Two creators that leave together must not each see the other stay.
        if lock()? || {
            range_lock::unlock_all(&file.0)?;
            lock()? && has_name(&file.0, &self.path)?
        } {
            // NFS and FUSE would give a file that is removed while open another name, and for a while.
            let unused = self.path.with_extension("unlocked");
            fs::rename(&self.path, &unused)?;
            drop(file);
            fs::remove_file(unused)?;
        }
        Ok(())
    }
}

impl Drop for LockFile {
    /// One that stays does no harm, and the file's next claim removes it.
    fn drop(&mut self) {
        let _ = self.file.take().map(|file| self.remove_if_last(file));
    }
}

fn has_name(file: &File, path: &Path) -> io::Result<bool> {
    refresh_name(path, Trust::Known)?;
    Ok(fs::metadata(path)?.ino() == file.metadata()?.ino())
}
