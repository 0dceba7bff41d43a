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

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::PlainFile;
use super::fs::has_local_locks;
use super::lock_file::{LockFile, Locked, persist};
use super::range_lock::{self, Kind};
use crate::hash::checksum;
use crate::{Error, Result};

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
    pub fn new(file: &PlainFile, role: Option<Role>) -> Result<Option<Self>> {
        let is_due =
            |&role: &Role| file.is_regular() && (file.is_new() || role != Role::CreatorIfNew);
        let Some(role) = role.filter(is_due) else { return Ok(None) };
        let identity = file.identity();
        let (file_system, inode) = (identity.file_system(), identity.inode());
        let path = fs::canonicalize(file.path()).unwrap_or_else(|_| file.path().into());
        let parent = path.parent().unwrap_or(&path);
        let folder = persist(|| lock_folder(parent, inode, role), || busy(role))?;

        let mut name = format!(".sharedfp-{inode:x}");
        if !file_system.has_common_inodes {
            // Another host may have this number for another file.
            name += &format!("-{:x}", checksum(path.file_name().unwrap_or_default().as_bytes()));
        }
        let kind = if role == Role::Appender { Kind::Write } else { Kind::Read };
        let is_local = file_system.is_local;
        let lock_file = match is_local || has_local_locks(identity.device()) {
            true => None,
            false => LockFile::new(&parent.join(format!("{name}.lock")), kind, || busy(role))?,
        };
        let reach = match (&folder, &lock_file) {
            (None, None) => Reach::Nobody,
            (_, Some(_)) if file_system.has_common_inodes => Reach::AllHosts,
            _ if is_local => Reach::AllHosts,
            _ => Reach::OwnHost,
        };
        Ok(Some(Self { _lock_file: lock_file, _folder: folder, reach }))
    }
}

fn busy(role: Role) -> Error {
    let cause = match role {
        Role::Creator | Role::CreatorIfNew => {
            "another opening is appending to it, in this job or another"
        }
        Role::Appender => {
            "another opening is writing it, in this job or another, and the two would overwrite \
             each other"
        }
    };
    Error::new(ErrorKind::ResourceBusy, cause)
        .hint("close that first, or open the file once, on a communicator of all its writers")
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
