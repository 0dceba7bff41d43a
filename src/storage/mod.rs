//! Where the bytes go. No call here is collective, and all offsets have been checked.

mod blocks;
mod claim;
pub mod concentrator;
mod file_system;
mod folder;
mod identity;
mod lock_file;
mod mark;
mod permissions;
mod plain;
mod preallocate;
pub mod range_lock;
mod served;
mod set;
mod striped;
mod subfile;
mod viewed;
mod witness;

use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use serde::{Deserialize, Serialize};
use sharedfp_rma::sync::lock;

pub use self::blocks::{BlockWriter, Holes};
pub use self::claim::{Claim, Reach, Role};
pub use self::file_system::{
    FileSystem, MOST_LINKS, Trust, forget_missing, has_local_locks, refresh_content, refresh_name,
    refuse_write_back,
};
pub use self::folder::Folder;
pub use self::identity::Identity;
pub use self::lock_file::LockFile;
pub use self::mark::Mark;
pub use self::permissions::Permissions;
pub use self::plain::{PlainFile, check_size_limit};
pub use self::served::ServedFile;
pub use self::set::{OpenSet, Upkeep};
pub use self::striped::Striped;
pub use self::subfile::Subfile;
pub use self::viewed::Viewed;
pub use self::witness::Witness;
use crate::{Error, Result};

/// What a file is open for, and whether other hosts' caches matter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Access {
    pub read: bool,
    pub write: bool,
    pub trust: Trust,
}

impl Access {
    pub const READ: Self = Self { read: true, write: false, trust: Trust::Known };
}

/// Whether opening may, or must, make the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Creation {
    Never,
    IfMissing,
    Always,
}

/// One file, or subfiles. [`PlainFile`] says what each call does.
#[derive(Debug)]
pub enum Storage {
    Plain(PlainFile),
    Set(OpenSet),
}

impl Storage {
    #[inline]
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        match self {
            Self::Plain(file) => file.read_at(offset, buffer),
            Self::Set(set) => set.data.read_at(offset, buffer),
        }
    }

    #[inline]
    pub fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        match self {
            Self::Plain(file) => file.write_at(offset, data),
            Self::Set(set) => set.data.write_at(offset, data),
        }
        .map_err(|error| self.note_loss(error))
    }

    /// Remembers that `error` has cost the file bytes, and gives it back.
    #[cold]
    pub fn note_loss(&self, error: Error) -> Error {
        self.first_loss().get_or_init(|| error.clone());
        error
    }

    /// Fails if this rank has ever failed to store bytes.
    pub fn check_complete(&self) -> Result<()> {
        let Some(error) = self.first_loss().get().cloned() else { return Ok(()) };
        Err(error.leaving_only(0..0).hint("that was an earlier write, so the file is incomplete"))
    }

    fn first_loss(&self) -> &OnceLock<Error> {
        match self {
            Self::Plain(file) => &file.first_loss,
            Self::Set(set) => &set.first_loss,
        }
    }

    pub fn preallocate_for_write(&self, offset: u64, len: usize) {
        match self {
            Self::Plain(file) => file.preallocate_for_write(offset, len),
            Self::Set(set) => set.data.preallocate_for_write(offset, len),
        }
    }

    /// The one file that holds all of `offsets`, if this rank has it open, and where they start in it.
    fn holder_of(&self, offsets: &Range<u64>) -> Option<(&PlainFile, u64)> {
        match self {
            Self::Plain(file) => Some((file, offsets.start)),
            Self::Set(set) => {
                let len = (offsets.end - offsets.start) as usize;
                let piece = set.data.striping.pieces(offsets.start, len).next()?;
                let file = set.data.subfiles[piece.subfile].direct()?;
                (piece.len == len).then_some((file, piece.at))
            }
        }
    }

    /// The unit that two writers should not share.
    pub fn block_size(&self) -> u64 {
        match self {
            Self::Plain(file) => file.block_size(),
            Self::Set(set) => set.data.striping.stripe(),
        }
    }

    pub fn len(&self) -> Result<u64> {
        match self {
            Self::Plain(file) => file.len(),
            Self::Set(set) => set.data.len(),
        }
    }

    /// Fails if a write of `len` bytes at `offset` is known to make a file too large.
    pub fn check_write(&self, offset: u64, len: usize) -> Result<()> {
        match self {
            Self::Plain(file) => file.check_len(offset + len as u64),
            Self::Set(set) => set.data.striping.pieces(offset, len).try_for_each(|piece| {
                let (subfile, end) =
                    (&set.data.subfiles[piece.subfile], piece.at + piece.len as u64);
                // A concentrator was started with the same limits as this rank.
                let checked = subfile
                    .direct()
                    .map_or_else(|| check_size_limit(end), |file| file.check_len(end));
                checked.map_err(|error| error.about(subfile.path()))
            }),
        }
        .map_err(|error| self.note_loss(error))
    }

    pub fn set_len(&self, len: u64) -> Result<()> {
        match self {
            Self::Plain(file) => file.set_len(len),
            Self::Set(set) => set.data.resize(len, Subfile::set_len),
        }
        .map_err(|error| self.note_loss(error))
    }

    pub fn preallocate(&self, len: u64) -> Result<()> {
        match self {
            Self::Plain(file) => file.preallocate(len),
            Self::Set(set) => set.data.resize(len, Subfile::preallocate),
        }
    }

    pub fn sync(&self) -> Result<()> {
        match self {
            Self::Plain(file) => file.sync(),
            Self::Set(set) => set.sync(),
        }
    }

    /// Of those that this rank uses itself, the one that needs the most care.
    pub fn file_system(&self) -> FileSystem {
        let all = self.direct().map(|file| file.identity().file_system());
        all.max().unwrap_or(FileSystem::Local)
    }

    pub fn has_client_cache(&self) -> bool {
        self.direct().any(PlainFile::has_client_cache)
    }

    pub fn publish(&self) -> Result<()> {
        self.each_direct(PlainFile::publish)
    }

    pub fn invalidate(&self, is_quiet: bool) {
        self.direct().for_each(|file| file.invalidate(is_quiet));
    }

    pub fn refresh(&self) -> Result<()> {
        self.each_direct(PlainFile::refresh)
    }

    pub fn refresh_len(&self) -> Result<()> {
        self.each_direct(PlainFile::refresh_len)
    }

    /// Whether some transfers go through a concentrator.
    pub fn is_served(&self) -> bool {
        matches!(self, Self::Set(set) if set.data.subfiles.iter().any(|it| it.direct().is_none()))
    }

    pub fn witness(&self) -> Option<&Witness> {
        if let Self::Plain(file) = self { file.witness.as_ref() } else { None }
    }

    pub fn was_removed(&self) -> bool {
        self.direct().any(PlainFile::was_removed)
    }

    /// The files that this rank has open itself. A served one goes through a single cache.
    fn direct(&self) -> impl Iterator<Item = &PlainFile> {
        let (plain, subfiles) = match self {
            Self::Plain(file) => (Some(file), &[][..]),
            Self::Set(set) => (None, &set.data.subfiles[..]),
        };
        plain.into_iter().chain(subfiles.iter().filter_map(Subfile::direct))
    }

    fn each_direct(&self, act: fn(&PlainFile) -> Result<()>) -> Result<()> {
        match self {
            Self::Plain(file) => act(file),
            Self::Set(_) => {
                self.direct().try_for_each(|file| act(file).map_err(|it| it.about(file.path())))
            }
        }
    }

    pub fn lock_transfers(&mut self) {
        match self {
            Self::Plain(file) => file.lock_transfers(),
            Self::Set(set) => set.lock_transfers(),
        }
    }

    /// Ends this rank's own transfers.
    pub fn close(&self) -> Result<()> {
        match self {
            Self::Plain(file) => file.close(),
            Self::Set(set) => set.close(),
        }
    }

    /// Does this rank's part in removing the file, once all have closed.
    pub fn remove(&self, rank: usize) -> Result<()> {
        match self {
            Self::Plain(file) if rank == 0 => file.remove(),
            Self::Plain(_) => Ok(()),
            Self::Set(set) => set.remove(),
        }
    }

    /// Closes what this rank had concentrators open, and ends its claim, once no rank uses the file.
    pub fn release(&self) -> Result<()> {
        let released = if let Self::Set(set) = self { set.release() } else { Ok(()) };
        lock(self.claim()).take();
        released
    }

    /// That of this rank's claim, if it has one.
    pub fn reach(&self) -> Option<Reach> {
        lock(self.claim()).as_ref().map(|claim| claim.reach)
    }

    fn claim(&self) -> &Mutex<Option<Claim>> {
        match self {
            Self::Plain(file) => &file.claim,
            Self::Set(set) => &set.claim,
        }
    }
}
