//! From a stub to its config.
//!
//! A stub with an id belongs to the config with that id, whatever they are called. For any other,
//! only a config's name tells. That has the stub's first name and its first inode, of which a copy
//! keeps the one and a rename the other. Both get reused, so they count as [`Evidence`] of degrees.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::config;
use super::found::{Evidence, Found};
use super::stub::{Content, Stub};
use crate::store::Mark;
use crate::store::PlainFile;
use crate::store::lookup::{self, Attribute, is_same};
use crate::{Error, Result};

/// A file that is named like a config.
#[derive(Debug)]
struct ConfigName {
    path: PathBuf,
    stub_name: OsString,
    /// The stub's first inode, or the set's id.
    number: u64,
}

/// Fails if the `file` that was opened by `path` is a set's stub.
pub fn refuse_stub(path: &Path, file: &PlainFile) -> Result<()> {
    let content = Content::of_open(file)?;
    if content == Content::Data {
        return Ok(());
    }
    let stub = Stub::at(path)?;
    let cause = match stub.find(&[])? {
        Some(found) => format!("this is the stub of the subfiled set in {:?}", found.config_path),
        None if content == Content::Empty && stub.id()?.is_none() => return Ok(()),
        None => "this is the stub of a subfiled set whose config is elsewhere or gone".into(),
    };
    Err(Error::invalid(cause).hint("open it with `subfiling(Subfiling::new())`, or join it"))
}

impl Stub {
    /// Its set, if it has one. The config is beside it, or in one of `elsewhere`.
    pub fn find(&self, elsewhere: &[PathBuf]) -> Result<Option<Found>> {
        let mut candidates = self.candidates(elsewhere)?;
        if candidates.len() > 1 {
            let paths: Vec<_> =
                candidates.iter().map(|it| format!("{:?}", it.config_path)).collect();
            let cause = format!("each of {} could be its config", paths.join(" and "));
            return Err(Error::new(ErrorKind::InvalidData, cause).hint("move the wrong ones away"));
        }
        Ok(candidates.pop())
    }

    /// Every set that could be its own.
    pub fn candidates(&self, elsewhere: &[PathBuf]) -> Result<Vec<Found>> {
        let content = Content::of(&self.path())?;
        let inode = lookup::metadata(&self.path()).map_err(Error::os)?.ino();
        let mut folders = [std::slice::from_ref(&self.folder), elsewhere].concat();
        if let Some(id) = self.id()? {
            let found = self.by_id(id, inode, &folders)?;
            // HDF5 may have made a set of its own over our stub, which leaves the attribute.
            if !found.is_empty() || content != Content::Hdf5 {
                return Ok(found);
            }
        }
        match content {
            Content::Empty => folders.truncate(1),
            Content::Hdf5 => {
                let entries = lookup::list(&self.folder)?.into_iter();
                let subfolders =
                    entries.filter(|entry| entry.file_type.is_some_and(|it| it.is_dir()));
                folders.extend(subfolders.map(|entry| self.folder.join(entry.name)));
            }
            _ => {}
        }
        self.by_name(content, inode, &folders)
    }

    /// Another file that is a stub of `found` too, as after `cp` of the stub alone.
    pub fn other_stub(&self, found: &Found) -> Result<Option<PathBuf>> {
        if found.shares_config() {
            return Ok(Some(found.first_stub().path()));
        }
        for (other, _) in Self::all_in(&self.folder)? {
            // A file that vanishes meanwhile is no stub.
            let id = other
                .id()
                .or_else(|it| if lookup::exists(&other.path()) { Err(it) } else { Ok(None) });
            if other.name != self.name
                && id? == Some(found.id)
                && other.may_own(&found.config_path)?
            {
                return Ok(Some(other.path()));
            }
        }
        Ok(None)
    }

    /// Whether the config at `path` is among its candidates.
    pub fn may_own(&self, path: &Path) -> Result<bool> {
        let candidates = self.candidates(&Vec::from_iter(path.parent().map(PathBuf::from)))?;
        Ok(candidates.iter().any(|found| is_same(&found.config_path, path)))
    }

    pub fn has_no_config(&self) -> Error {
        let cause = match self.id() {
            Ok(Some(id)) => format!("no config with its id, {}, is beside it", Mark::format_id(id)),
            _ => format!("no config named {}.subfile_*.config is beside it", self.name.display()),
        };
        Error::new(ErrorKind::NotFound, cause).hint("if that is elsewhere, name its folder")
    }

    /// Where HDF5 expects the config of a stub with this inode.
    pub fn usual_config(&self, folder: &Path, inode: u64) -> PathBuf {
        folder.join(config::config_name(&config::stem(&self.name, inode)))
    }

    fn by_id(&self, id: u64, inode: u64, folders: &[PathBuf]) -> Result<Vec<Found>> {
        let read = |path: &Path| Found::read(self.clone(), path, Evidence::Proof);
        if let Ok(found) = read(&self.usual_config(&self.folder, inode))
            && found.id == id
        {
            return Ok(vec![found]);
        }
        let mut failure = None;
        for folder in folders {
            let configs = self.configs(std::slice::from_ref(folder), &[inode, id])?;
            // The others need reading only for a set that was copied.
            let (likely, others): (Vec<_>, _) =
                configs.into_iter().partition(|it| [inode, id].contains(&it.number));
            for (is_likely, configs) in [(true, likely), (false, others)] {
                let (mut free, mut taken) = (Vec::new(), Vec::new());
                for config in configs {
                    match read(&config.path) {
                        Ok(found) if found.id != id => {}
                        // A copy of all parts under another name has the same id.
                        Ok(found) => {
                            let named = Self { name: config.stub_name, ..self.clone() };
                            let is_taken = named.name != self.name && named.id()? == Some(id);
                            if is_taken { &mut taken } else { &mut free }.push(found);
                        }
                        Err(error) if !is_likely && lookup::is_out_of_reach(error.kind()) => {}
                        // It may be ours, but that matters only if no other is.
                        Err(error) => _ = failure.get_or_insert(error),
                    }
                }
                if let Some(found) = [free, taken].into_iter().find(|found| !found.is_empty()) {
                    return Ok(found);
                }
            }
        }
        failure.map_or(Ok(Vec::new()), Err)
    }

    fn by_name(&self, content: Content, inode: u64, folders: &[PathBuf]) -> Result<Vec<Found>> {
        let configs = self.configs(folders, &[inode])?;
        let had_our_inode = |it: &ConfigName| it.number == inode && self.is_older_than(&it.path);
        let mut sets = Vec::new();
        for config in configs.iter().filter(|it| had_our_inode(it)) {
            let is_renamed = config.stub_name != self.name;
            if is_renamed && content == Content::Data {
                continue;
            }
            // A restore hands out old inodes again, so a file of the config's name may be its own.
            let named = Self { name: config.stub_name.clone(), ..self.clone() };
            let is_disputed = is_renamed
                && named.id()?.is_none()
                && lookup::metadata(&named.path())
                    .is_ok_and(|it| !lookup::exists(&named.usual_config(&self.folder, it.ino())));
            let evidence = if is_disputed { Evidence::Hint } else { Evidence::Proof };
            let found = Found::read(self.clone(), &config.path, evidence)?;
            sets.extend(found.config.id.is_none().then_some((found, is_renamed)));
        }
        let has_name_and_inode = sets.iter().any(|(_, is_renamed)| !is_renamed);
        let sets = sets.into_iter().map(|(found, _)| found);
        let mut sets: Vec<_> =
            sets.filter(|it| it.evidence == Evidence::Proof || !has_name_and_inode).collect();
        for config in configs.iter().filter(|it| it.stub_name == self.name && !has_name_and_inode) {
            let mut found = Found::read(self.clone(), &config.path, Evidence::Hint)?;
            let is_ours = match found.config.id {
                Some(_) => content == Content::Empty && self.lost_its_attribute(&found)?,
                None => !found.shares_config() && !self.was_renamed_from(config, &configs)?,
            };
            if found.config.id.is_some() || found.has_moved() || found.stem != found.config.stem {
                found.evidence = Evidence::Copy;
            }
            sets.extend(is_ours.then_some(found));
        }
        Ok(sets)
    }

    /// Whether `found` is a very short set that was copied by a tool that drops attributes. The
    /// config has the attribute too, so an empty file beside the original is never taken for one.
    fn lost_its_attribute(&self, found: &Found) -> Result<bool> {
        let is_copy = match lookup::attribute(&found.config_path)? {
            Attribute::Id(_) => false,
            Attribute::Absent => true,
            Attribute::Unsupported => found.has_moved(),
        };
        let subfiles = found.visible_subfiles(&found.folders(None, None));
        let is_short = subfiles.iter().enumerate().all(|(index, path)| {
            let end = |len| found.config.striping.end_of(index, len);
            lookup::metadata(path).is_ok_and(|file| end(file.len()) < Mark::LEN)
        });
        Ok(is_copy && is_short && self.other_stub(found)?.is_none())
    }

    /// Whether the stub that `config` was made for is here under another name.
    fn was_renamed_from(&self, config: &ConfigName, configs: &[ConfigName]) -> Result<bool> {
        Ok(Self::all_in(&self.folder)?.iter().any(|(other, inode)| {
            *inode == config.number
                && other.is_unmarked()
                && other.is_older_than(&config.path)
                // A file with a config of its own name may have the inode by a copy or by chance.
                && configs.iter().all(|it| it.stub_name != other.name)
        }))
    }

    /// A file that was given a deleted stub's inode is younger than that stub's config. Its birth
    /// tells best, where that is recorded: `touch` and a restore both set the other time.
    fn is_older_than(&self, config: &Path) -> bool {
        let born = lookup::metadata(&self.path()).and_then(|it| it.created().or(it.modified()));
        let written = lookup::metadata(config).and_then(|config| config.modified());
        matches!((born, written), (Ok(born), Ok(written)) if born <= written)
    }

    /// The configs in `folders`. Those with our name and one of `numbers` need no listing.
    fn configs(&self, folders: &[PathBuf], numbers: &[u64]) -> Result<Vec<ConfigName>> {
        let (mut configs, mut seen) = (Vec::new(), HashSet::new());
        for folder in folders {
            if !lookup::metadata(folder).is_ok_and(|it| seen.insert((it.dev(), it.ino()))) {
                continue;
            }
            let usual = numbers.iter().map(|&number| self.usual_config(folder, number));
            let mut paths: Vec<_> = usual.filter(|path| lookup::exists(path)).collect();
            paths.extend(lookup::list(folder)?.iter().map(|entry| folder.join(&entry.name)));
            paths.sort_unstable();
            paths.dedup();
            let is_ours = is_same(folder, &self.folder);
            configs.extend(paths.iter().filter_map(|path| {
                let (name, number) = config::split_config_name(path.file_name()?)?;
                // Another folder may hold a whole set, with a stub of its own.
                (is_ours || !lookup::exists(&folder.join(name))).then(|| ConfigName {
                    path: path.clone(),
                    stub_name: name.into(),
                    number,
                })
            }));
        }
        Ok(configs)
    }
}
