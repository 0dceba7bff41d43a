//! Who else writes a file: may this opening append, and may it fill holes?
//!
//! An opening's pointer is in its own memory, so two that add to one file would write the same offsets.
//! And one that writes holes back would undo another's writes there. So rank 0 of every opening that writes
//! holds a *claim* on the file until all ranks have closed. A claim is made of `fcntl` locks, which end with
//! their process. They are not on the file itself, where they would block a lock on all of it: the
//! program's, the MPI library's, or on NFS a `flock`.
//!
//! An opening that has become a log needs no pointer, and *shares* the end with other logs, which take turns
//! there. One that comes meanwhile can only be a log too.
//!
//! | Openings on | Meet at | Which costs |
//! |---|---|---|
//! | One host | Some bytes of the folder, chosen by the file's inode | A descriptor |
//! | Several hosts | A *lock file* in that folder, since no server sees a folder's locks | A name, which the last to leave removes |

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::PlainFile;
use super::fs::has_local_locks;
use super::lock_file::{LockFile, Locked, PATIENCE, persist};
use super::range_lock::{self, Kind};
use crate::hash::{checksum, unique_number};
use crate::tunables::APPEND_WAIT;
use crate::{Error, Result};

/// A folder takes only read locks. So each role has a byte, which it locks before it looks for rivals.
const CREATORS: u64 = 0;
const APPENDERS: u64 = 1;
const LOGS: u64 = 2;
const WRITERS: u64 = 3;
const SOLE_WRITER: u64 = 4;
const TURN: u64 = 5;
const BYTES: u64 = 8;

/// A lock file has these, which are locked to write by whoever must be alone.
const THE_END: Range<u64> = 0..1;
const THE_HOLES: Range<u64> = 1..2;
const THE_TURN: Range<u64> = 2..3;
/// Each log locks a byte of its own here, to write. Asked who is in the way, some NFS 3 servers
/// overlook read locks, as that of Debian 12 does.
const THE_LOGS: Range<u64> = 3..1 << 30;

/// How an opening writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// At offsets, in a file that was there.
    Writer,
    /// It has made or emptied the file. Several may, since they may write at offsets only.
    Creator,
    /// It must be alone at the end.
    Appender,
    /// The same, unless logs have the end. It then shares that.
    AppenderOrLog,
    /// It takes turns for an opening that has a claim.
    Logger,
    /// No other opening knows the file.
    Only,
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
    lock_file: Option<LockFile>,
    /// With the file's first byte there.
    folder: Option<(Locked, u64)>,
    pub reach: Reach,
    /// Whether it has found logs there.
    pub is_among_logs: bool,
}

impl Claim {
    /// Fails only if another opening is in the way. Where locks fail, it has less [`Reach`].
    pub fn new(file: &PlainFile, role: Role) -> Result<Self> {
        let mut claim = Self::lock(file, role)?;
        // Where that cannot be asked, locks fail.
        if role == Role::AppenderOrLog && claim.meets_logs().unwrap_or(false) {
            claim.share_end()?;
            claim.is_among_logs = true;
        }
        Ok(claim)
    }

    fn lock(file: &PlainFile, role: Role) -> Result<Self> {
        let claim =
            |lock_file, folder, reach| Self { lock_file, folder, reach, is_among_logs: false };
        if role == Role::Only {
            return Ok(claim(None, None, Reach::AllHosts));
        }
        let (identity, path) = (file.identity(), file.real_path());
        let (file_system, inode) = (identity.file_system(), identity.inode());
        let parent = path.parent().unwrap_or(&path);

        let mut name = format!(".sharedfp-{inode:x}");
        if !file_system.has_common_inodes {
            // Another host may have this number for another file.
            name += &format!("-{:x}", checksum(path.file_name().unwrap_or_default().as_bytes()));
        }
        let open = || {
            LockFile::try_open((parent.join(format!("{name}.lock")), file_system), |it| {
                lock_file(it, role)
            })
        };
        let first = inode % (1 << 59) * BYTES;
        // The rival may be about to become a log.
        let patience = if role == Role::AppenderOrLog { APPEND_WAIT.get() } else { PATIENCE };
        let at_folder =
            || persist(patience, || lock_folder(File::open(parent)?, first, role), || busy(role));
        let at_lock_file = || loop {
            match file_system.is_local || has_local_locks(identity.device()) {
                true => break Ok(None),
                // A writer has no rival, only others that keep removing the lock file.
                false => match persist(patience, open, || busy(role)) {
                    Err(_) if matches!(role, Role::Writer | Role::Logger) => {}
                    opened => break opened,
                },
            }
        };
        let (folder, lock_file) = if file_system.has_common_inodes {
            if let lock_file @ Some(_) = at_lock_file()? {
                return Ok(claim(lock_file, None, Reach::AllHosts));
            }
            (at_folder()?, None)
        } else {
            // Such a client may drop its host's locks when any descriptor closes, so a rival there must not get
            // to the lock file. A writer needs none, since no holes are filled.
            (at_folder()?, if role == Role::Writer { None } else { at_lock_file()? })
        };
        let reach = match (&folder, &lock_file) {
            (None, None) => Reach::Nobody,
            _ if file_system.is_local => Reach::AllHosts,
            _ => Reach::OwnHost,
        };
        Ok(claim(lock_file, folder.map(|folder| (folder, first)), reach))
    }

    fn meets_logs(&self) -> io::Result<bool> {
        let mut places = self.places(byte(LOGS), THE_LOGS);
        places.try_fold(false, |met, (file, logs)| {
            Ok(met || range_lock::is_locked_by_others(file, logs)?)
        })
    }

    /// Gives the end up to logs, and keeps all others from it.
    pub fn share_end(&self) -> Result<()> {
        let share = || {
            if let Some((Locked(folder), first)) = &self.folder {
                range_lock::wait_to_lock(folder, Kind::Read, &byte(first + LOGS))?;
            }
            if let Some(lock_file) = &self.lock_file {
                let any = || THE_LOGS.start + unique_number() % (THE_LOGS.end - THE_LOGS.start);
                wait_until(|| lock_file.try_lock(Kind::Write, byte(any())))?;
            }
            self.unlock(CREATORS..APPENDERS + 1, THE_END)
        };
        share().map_err(Error::os)
    }

    /// Waits until no other claim has a turn.
    pub fn take_turn(&self) -> Result<Turn<'_>> {
        let take = || {
            if let Some((Locked(folder), first)) = &self.folder {
                let own = || byte(first + TURN);
                while !range_lock::try_lock(folder, Kind::Read, own())?
                    || range_lock::is_locked_by_others(folder, own())?
                {
                    range_lock::try_lock(folder, Kind::Unlocked, own())?;
                    // Rivals must not keep step.
                    thread::sleep(Duration::from_micros(unique_number() % 2000));
                }
            }
            let mut lock_file = self.lock_file.iter().filter_map(LockFile::file);
            lock_file.try_for_each(|it| range_lock::wait_to_lock(it, Kind::Write, &THE_TURN))
        };
        let turn = Turn(self);
        take().map(|()| turn).map_err(|it| Error::os(it).hint("that was the lock of a log's turn"))
    }

    fn unlock(&self, in_folder: Range<u64>, in_file: Range<u64>) -> io::Result<()> {
        let mut places = self.places(in_folder, in_file);
        places.try_for_each(|(file, bytes)| range_lock::wait_to_lock(file, Kind::Unlocked, &bytes))
    }

    fn places(
        &self,
        in_folder: Range<u64>,
        in_file: Range<u64>,
    ) -> impl Iterator<Item = (&File, Range<u64>)> {
        let lock_file = self.lock_file.as_ref().and_then(LockFile::file).map(|it| (it, in_file));
        let folder = (self.folder.as_ref()).map(|(Locked(folder), first)| {
            (folder, first + in_folder.start..first + in_folder.end)
        });
        lock_file.into_iter().chain(folder)
    }

    /// Keeps new writers of the `file` waiting while the result lasts, unless there may be another already.
    pub fn exclude_other_writers(self: Arc<Self>, file: &Arc<PlainFile>) -> Option<SoleWriter> {
        // Those that come by a name in another folder have their claims there.
        let meets_all = self.reach == Reach::AllHosts && file.has_one_name();
        let sole = meets_all.then(|| SoleWriter(self, Arc::clone(file)))?;
        let is_alone = || match &*sole.0 {
            Self { folder: Some((Locked(folder), first)), .. } => {
                Ok(range_lock::try_lock(folder, Kind::Read, byte(first + SOLE_WRITER))?
                    && !range_lock::is_locked_by_others(folder, byte(first + WRITERS))?)
            }
            Self { lock_file, .. } => {
                lock_file.as_ref().map_or(Ok(true), |it| it.try_lock(Kind::Write, THE_HOLES))
            }
        };
        // The stock libraries make no claim, but lock what they write between holes.
        (is_alone().unwrap_or(false) && file.lock_whole()).then_some(sole)
    }
}

/// It ends when it is dropped, or if that fails with the claim.
#[derive(Debug)]
pub struct Turn<'c>(&'c Claim);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let _ = self.0.unlock(byte(TURN), THE_TURN);
    }
}

/// Lets other writers in again when it is dropped.
#[derive(Debug)]
pub struct SoleWriter(Arc<Claim>, Arc<PlainFile>);

impl Drop for SoleWriter {
    /// If this fails, they wait until the claim ends.
    fn drop(&mut self) {
        self.1.unlock_whole();
        self.0.lock_file.iter().for_each(|it| _ = it.try_lock(Kind::Read, THE_HOLES));
        if let Some((Locked(folder), first)) = &self.0.folder {
            let _ = range_lock::try_lock(folder, Kind::Unlocked, byte(first + SOLE_WRITER));
        }
    }
}

fn busy(role: Role) -> Error {
    let cause = match role {
        Role::Appender | Role::AppenderOrLog => {
            "another opening is writing it, in this job or another, and the two would overwrite \
             each other"
        }
        _ => "another opening is appending to it, in this job or another",
    };
    Error::new(ErrorKind::ResourceBusy, cause)
        .hint("close that first, or open the file once, on a communicator of all its writers")
}

fn byte(offset: u64) -> Range<u64> {
    offset..offset + 1
}

/// Gives `None` if it meets a rival for the end.
fn lock_folder(folder: File, first: u64, role: Role) -> io::Result<Option<Locked>> {
    let folder = Locked(folder);
    let hold = |role| range_lock::try_lock(&folder.0, Kind::Read, byte(first + role));
    let meets = |roles: Range<u64>| {
        range_lock::is_locked_by_others(&folder.0, first + roles.start..first + roles.end)
    };
    let is_alone = match role {
        Role::Creator => hold(CREATORS)? && !meets(APPENDERS..LOGS + 1)?,
        Role::Appender => hold(APPENDERS)? && !meets(CREATORS..LOGS + 1)?,
        Role::AppenderOrLog => hold(APPENDERS)? && !meets(CREATORS..APPENDERS + 1)?,
        _ => true,
    };
    if !(is_alone && hold(WRITERS)?) {
        return Ok(None);
    }
    wait_until(|| meets(byte(SOLE_WRITER)).map(|meets| !meets)).map(|()| Some(folder))
}

/// Gives `false` if it meets a rival for the end.
fn lock_file(file: &File, role: Role) -> io::Result<bool> {
    let meets_no_log = || range_lock::is_locked_by_others(file, THE_LOGS).map(|meets| !meets);
    // Most openings meet nobody, and each request goes to the server.
    if role == Role::Creator
        && range_lock::try_lock(file, Kind::Read, THE_END.start..THE_HOLES.end)?
    {
        return meets_no_log();
    }
    let has_end = match role {
        Role::Creator => range_lock::try_lock(file, Kind::Read, THE_END)? && meets_no_log()?,
        Role::Appender => range_lock::try_lock(file, Kind::Write, THE_END)? && meets_no_log()?,
        Role::AppenderOrLog => range_lock::try_lock(file, Kind::Write, THE_END)?,
        _ => true,
    };
    if has_end {
        // Gluster would not wake a lock that waits, since the sole writer only lowers its own.
        wait_until(|| range_lock::try_lock(file, Kind::Read, THE_HOLES))?;
    }
    Ok(has_end)
}

fn wait_until(attempt: impl Fn() -> io::Result<bool>) -> io::Result<()> {
    while !attempt()? {
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}
