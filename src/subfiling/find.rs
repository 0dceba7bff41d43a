//! From a stub to its config, and from there to the subfiles.
//!
//! The stub is empty, because `h5fuse` writes into it without cutting it first. So only a config's
//! name tells a stub from an empty file. That has the stub's first name and its first inode, of
//! which a copy keeps the one and a rename the other.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{self, Path, PathBuf};

use super::config::{self, Config};
use crate::{Error, Result};

/// Where a stub is.
#[derive(Debug, Clone)]
pub struct Stub {
    /// Absolute.
    pub folder: PathBuf,
    pub name: OsString,
}

/// A set that exists.
#[derive(Debug)]
pub struct Found {
    pub stub: Stub,
    /// What the names of its config and subfiles start with. It counts for more than the config's
    /// list, so that they can all be renamed.
    pub stem: OsString,
    pub config: Config,
}

/// Fails if the empty file at `path` is a set's stub.
pub fn refuse_stub(path: &Path) -> Result<()> {
    let stub = Stub::at(path)?;
    let Some(stem) = stub.find_stem()? else { return Ok(()) };
    let cause = format!("this is the stub of the subfiled set in {:?}", stub.config_path(&stem));
    Err(Error::invalid(cause).cure("open it with `subfiling(Subfiling::new())`, or join it"))
}

impl Stub {
    pub fn at(path: &Path) -> Result<Self> {
        let path = if path.is_symlink() { fs::canonicalize(path) } else { path::absolute(path) };
        let path = path.map_err(Error::os)?;
        let parts = path.parent().zip(path.file_name());
        let (folder, name) = parts.ok_or_else(|| Error::os(nix::Error::EISDIR))?;
        Ok(Self { folder: folder.into(), name: name.into() })
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join(&self.name)
    }

    pub fn config_path(&self, stem: &OsStr) -> PathBuf {
        self.folder.join(config::config_name(stem))
    }

    /// The stem of a set that was made with this very file as its stub, if there is one.
    pub fn own_stem(&self) -> Result<Option<OsString>> {
        let inode = fs::metadata(self.path()).map_err(Error::os)?.ino();
        Ok(Some(config::stem(&self.name, inode)).filter(|stem| self.config_path(stem).is_file()))
    }

    /// The same, or else that of a set that was copied or renamed, which takes a read of the folder.
    pub fn find_stem(&self) -> Result<Option<OsString>> {
        if let Some(stem) = self.own_stem()? {
            return Ok(Some(stem));
        }
        let own = fs::metadata(self.path()).map_err(Error::os)?;
        let is_candidate = |name: &OsStr, inode| name == self.name || inode == own.ino();
        let configs = self.entries(|name, _| {
            let (name, inode) =
                config::split_config_name(name).filter(|it| is_candidate(it.0, it.1))?;
            Some((name == self.name, inode, config::stem(name, inode)))
        })?;
        let mut stems = Vec::new();
        for (has_our_name, inode, stem) in configs {
            let is_its_stub = |stub: &Metadata| could_be_stub(stub, &self.config_path(&stem));
            let claims = |name: &OsStr, theirs| {
                let path = (theirs == inode && !config::is_part_name(name))
                    .then(|| self.folder.join(name))?;
                fs::symlink_metadata(path).ok().filter(is_its_stub).map(|_| name.to_owned())
            };
            let is_ours = if has_our_name {
                // A file with a config of its own name may have the inode by a copy or by chance.
                let mut rivals = self.entries(claims)?.into_iter();
                rivals.try_fold(true, |all, it| self.has_config_for(&it).map(|has| all && has))?
            } else {
                is_its_stub(&own)
            };
            if is_ours {
                stems.push(stem);
            }
        }
        if let [one, another, ..] = &stems[..] {
            let (one, another) = (self.config_path(one), self.config_path(another));
            let cause = format!("both {one:?} and {another:?} could be its config");
            return Err(Error::new(ErrorKind::InvalidData, cause).cure("move the wrong one away"));
        }
        Ok(stems.pop())
    }

    pub fn read(&self, stem: OsString) -> Result<Found> {
        Ok(Found { config: Config::read(&self.config_path(&stem))?, stub: self.clone(), stem })
    }

    pub fn has_no_config(&self) -> Error {
        let name = self.name.display();
        let cause = format!("no config named {name}.subfile_*.config is beside it");
        Error::new(ErrorKind::NotFound, cause)
    }

    fn has_config_for(&self, stub_name: &OsStr) -> Result<bool> {
        let is_for_it =
            |name: &OsStr, _| (config::split_config_name(name)?.0 == stub_name).then_some(());
        Ok(!self.entries(is_for_it)?.is_empty())
    }

    /// What `pick` makes of each name and inode in the folder.
    fn entries<T>(&self, pick: impl Fn(&OsStr, u64) -> Option<T>) -> Result<Vec<T>> {
        let picked = fs::read_dir(&self.folder).and_then(|entries| {
            let picked = entries.map(|it| it.map(|entry| pick(&entry.file_name(), entry.ino())));
            picked.filter_map(io::Result::transpose).collect()
        });
        match picked {
            // A drop box, whose plain files must still open.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(Vec::new()),
            picked => picked.map_err(|error| Error::os(error).about(&self.folder)),
        }
    }
}

/// A file that was given a deleted stub's inode is younger than that stub's config. Its birth
/// tells best, where that is recorded: `touch` and a restore both set the other time.
fn could_be_stub(file: &Metadata, config: &Path) -> bool {
    let born = file.created().or_else(|_| file.modified());
    let written = fs::metadata(config).and_then(|config| config.modified());
    file.is_file()
        && file.len() == 0
        && matches!((born, written), (Ok(born), Ok(written)) if born <= written)
}

impl Found {
    pub fn config_path(&self) -> PathBuf {
        self.stub.config_path(&self.stem)
    }

    /// The folders in which the subfiles may be. The first that has any counts.
    pub fn folders(&self, asked: Option<PathBuf>, usual: Option<PathBuf>) -> Vec<PathBuf> {
        if let Some(asked) = asked {
            return vec![asked];
        }
        let (beside, recorded) = (self.stub.folder.clone(), self.recorded_folder());
        let likely = if is_same(&self.first_config_path(), &self.config_path()) {
            [Some(recorded), usual, Some(beside), None]
        } else {
            let rebased = rebase(&recorded, &self.first_folder(), &beside);
            [Some(beside), rebased, usual, Some(recorded)]
        };
        let mut folders = Vec::new();
        for folder in likely.into_iter().flatten() {
            // Those were to be copied along, so their absence must not be covered up.
            let was_left_out = folder != self.stub.folder
                && folder.starts_with(self.first_folder())
                && self.borrows(&folder);
            if !was_left_out && !self.is_outdated_for(&folder) && !folders.contains(&folder) {
                folders.push(folder);
            }
        }
        folders
    }

    /// Those of the [`folders`](Self::folders) whose subfiles go when this set does.
    pub fn own_folders(&self, usual: Option<PathBuf>) -> Vec<PathBuf> {
        self.folders(None, usual).into_iter().filter(|folder| !self.borrows(folder)).collect()
    }

    /// Whether this is a copy, and the subfiles in `folder` are those of its original.
    pub fn borrows(&self, folder: &Path) -> bool {
        let (original, recorded) = (self.first_config_path(), self.recorded_folder());
        (folder == recorded || is_same(folder, &recorded))
            && original.exists()
            && !is_same(&original, &self.config_path())
    }

    /// Whether `folder` has the original's subfiles, and those have another layout by now.
    fn is_outdated_for(&self, folder: &Path) -> bool {
        let differs = |original: Config| original.striping != self.config.striping;
        folder != self.stub.folder
            && self.borrows(folder)
            && Config::read(&self.first_config_path()).is_ok_and(differs)
    }

    fn recorded_folder(&self) -> PathBuf {
        self.stub.folder.join(&self.config.folder)
    }

    /// Where the stub was when the config was written.
    fn first_folder(&self) -> PathBuf {
        self.stub.folder.join(self.config.stub.parent().unwrap_or(Path::new("")))
    }

    fn first_config_path(&self) -> PathBuf {
        self.first_folder().join(config::config_name(&self.stem))
    }
}

pub fn is_same(one: &Path, another: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(one).is_some_and(|one| Some(one) == identity(another))
}

/// The path that is to `new` what `path` is to `old`.
fn rebase(path: &Path, old: &Path, new: &Path) -> Option<PathBuf> {
    let mut levels = old.ancestors().zip(new.ancestors());
    levels.find_map(|(old, new)| Some(new.join(path.strip_prefix(old).ok()?)))
}

pub fn missing(subfile: &Path) -> Error {
    Error::new(ErrorKind::NotFound, "this subfile is missing")
        .about(subfile)
        .cure("if it was moved, name its folder; if it is on one node's disk, include that node")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_moves_with_its_stub() {
        let moved = |path: &str| rebase(path.as_ref(), "/a/run".as_ref(), "/b/c/old".as_ref());
        assert_eq!(moved("/a/run"), Some("/b/c/old".into()));
        assert_eq!(moved("/a/run/parts"), Some("/b/c/old/parts".into()));
        assert_eq!(moved("/a/parts"), Some("/b/c/parts".into()));
        assert_eq!(rebase("/d".as_ref(), "/a/run".as_ref(), "/b".as_ref()), None);
    }
}
