//! A set that exists, and the way from its config to its subfiles.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::config::{self, Config};
use super::stub::Stub;
use crate::hash::fingerprint;
use crate::store::lookup::{self, is_same};
use crate::{Error, Result};

/// How sure it is that a config is a stub's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    /// A name or an inode that may have passed to another file. The set is opened, never removed.
    Hint,
    /// They were copied here together, under names that fit. Only a request to delete removes it.
    Copy,
    /// The id, or the inode and a birth before the config's.
    Proof,
}

/// A set that exists.
#[derive(Debug)]
pub struct Found {
    pub stub: Stub,
    pub config_path: PathBuf,
    /// What the names of its config and subfiles start with. It counts for more than the config's
    /// list, so that they can all be renamed.
    pub stem: OsString,
    pub config: Config,
    /// The config's id, or else the one that it gets when it is upgraded.
    pub id: u64,
    pub evidence: Evidence,
}

impl Found {
    pub fn read(stub: Stub, config_path: &Path, evidence: Evidence) -> Result<Self> {
        let config = Config::read(config_path)?;
        let stem = config_path.file_name().and_then(config::stem_of).unwrap_or_default().to_owned();
        // An upgrade marks the stub before it replaces the config. With an id that follows from the
        // old config, neither a crash between the two nor a second upgrade can part them.
        let derived = || {
            let written = lookup::metadata(config_path).and_then(|config| config.modified());
            written.map(|it| fingerprint((it, &config.stub, &stem))).map_err(Error::os)
        };
        let id = config.id.map_or_else(derived, Ok)?;
        Ok(Self { stub, config_path: config_path.into(), stem, config, id, evidence })
    }

    /// The folders in which the subfiles may be. The first that has any counts.
    pub fn folders(&self, asked: Option<PathBuf>, usual: Option<PathBuf>) -> Vec<PathBuf> {
        if let Some(asked) = asked {
            return vec![asked];
        }
        let (beside, recorded) = (self.stub.folder.clone(), self.recorded_folder());
        let (first, with_config) = (self.first_stub().folder, Some(self.config_folder().into()));
        let likely = if self.has_moved() {
            let rebased = rebase(&recorded, &first, &beside);
            [with_config, Some(beside), rebased, usual, Some(recorded)]
        } else {
            [Some(recorded), usual, Some(beside), with_config, None]
        };
        let mut folders = Vec::new();
        for folder in likely.into_iter().flatten() {
            // Those were to be copied along, so their absence must not be covered up.
            let is_unfit = folder != self.stub.folder
                && folder != self.config_folder()
                && self.borrows(&folder)
                && (folder.starts_with(&first) || self.original_was_replaced());
            if !is_unfit && !folders.contains(&folder) {
                folders.push(folder);
            }
        }
        folders
    }

    /// Those of the [`folders`](Self::folders) whose subfiles go when this set does.
    pub fn own_folders(&self, usual: Option<PathBuf>) -> Vec<PathBuf> {
        self.folders(None, usual).into_iter().filter(|folder| !self.borrows(folder)).collect()
    }

    /// The subfiles' paths in the first of `folders` in which this process sees any, or else in the
    /// very first.
    pub fn visible_subfiles(&self, folders: &[PathBuf]) -> Vec<PathBuf> {
        let count = self.config.striping.count();
        let paths = |folder: &PathBuf| config::subfiles(&folder.join(&self.stem), count);
        let has_any = |paths: &Vec<PathBuf>| paths.iter().any(|path| lookup::exists(path));
        let visible = folders.iter().map(paths).find(has_any);
        visible.or_else(|| folders.first().map(paths)).unwrap_or_default()
    }

    /// Whether this is a copy, and the subfiles in `folder` are those of its original.
    pub fn borrows(&self, folder: &Path) -> bool {
        let recorded = self.recorded_folder();
        (folder == recorded || is_same(folder, &recorded))
            && (self.original_config().is_some() || self.shares_config())
    }

    /// Whether this is a copy of a stub whose config, in a folder of its own, was not copied.
    pub fn shares_config(&self) -> bool {
        let first = self.first_stub();
        self.config_folder() != self.stub.folder
            && self.has_moved()
            && self.original_config().is_none()
            && lookup::exists(&first.path())
            && first.id().is_ok_and(|id| id == self.config.id)
    }

    /// Whether the stub is in another folder than when the config was written.
    pub fn has_moved(&self) -> bool {
        !is_same(&self.first_stub().folder, &self.stub.folder)
    }

    /// Where the stub was when the config was written.
    pub fn first_stub(&self) -> Stub {
        let path = &self.config.stub;
        let folder = self.stub.folder.join(path.parent().unwrap_or(Path::new("")));
        Stub { folder, name: path.file_name().unwrap_or_default().into() }
    }

    pub fn config_folder(&self) -> &Path {
        self.config_path.parent().unwrap_or(&self.config_path)
    }

    /// The config of which ours is a copy, if that is still in its place.
    fn original_config(&self) -> Option<PathBuf> {
        let path = rebase(&self.config_path, &self.stub.folder, &self.first_stub().folder)?;
        (lookup::exists(&path) && !is_same(&path, &self.config_path)).then_some(path)
    }

    /// Whether another set has taken the original's names.
    fn original_was_replaced(&self) -> bool {
        let original = self.original_config().and_then(|path| Config::read(&path).ok());
        original.is_some_and(|it| {
            it.striping != self.config.striping
                || self.config.id.is_some_and(|id| it.id != Some(id))
        })
    }

    fn recorded_folder(&self) -> PathBuf {
        self.stub.folder.join(&self.config.folder)
    }
}

/// The path that is to `new` what `path` is to `old`.
fn rebase(path: &Path, old: &Path, new: &Path) -> Option<PathBuf> {
    let mut levels = old.ancestors().zip(new.ancestors());
    levels.find_map(|(old, new)| Some(new.join(path.strip_prefix(old).ok()?)))
}

pub fn missing(subfile: &Path) -> Error {
    Error::new(ErrorKind::NotFound, "this subfile is missing")
        .about(subfile)
        .hint("if it was moved, name its folder; if it is on one node's disk, include that node")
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
