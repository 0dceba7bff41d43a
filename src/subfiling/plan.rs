//! Rank 0's part in opening a set: the stub, the config, and where the subfiles are to be.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::Request;
use super::config::{self, Config};
use super::find::{Found, Stub};
use super::settings::{Settings, absolute};
use super::staged::Staged;
use super::whereabouts::Whereabouts;
use crate::hash::unique_number;
use crate::storage::{Access, Creation, PlainFile, Striping, check_size_limit};
use crate::{Error, Result};

/// What rank 0 found, and makes of it.
#[derive(Debug)]
pub struct Plan {
    stub: Stub,
    /// The set to reopen, or the one that a truncation replaces.
    old: Option<Found>,
    /// The config of the set to make.
    new: Option<Config>,
    /// Where the old set's subfiles may be.
    folders: Vec<PathBuf>,
    pub striping: Striping,
}

impl Plan {
    pub fn new(file: &PlainFile, request: Request<'_>, settings: &Settings) -> Result<Self> {
        if !file.is_regular() {
            return Err(Error::invalid("a device cannot be the stub of a subfiled set"));
        }
        let stub = Stub::at(file.path())?;
        // A config of only the same name may be that of a stub that was moved away.
        let stem = if file.is_new() { stub.own_stem()? } else { stub.find_stem()? };
        let old = stem.map(|stem| stub.read(stem)).transpose()?;
        let asked = absolute(settings.folder.as_ref())?;
        let usual = absolute(settings.usual_folder.as_ref())?;
        if !request.truncates {
            match &old {
                Some(old) => check_reopening(old, file, request)?,
                None if file.is_new() => {}
                None => {
                    let cure = "open a plain file without `subfiling`, or `truncate` to start anew";
                    return Err(stub.has_no_config().cure(cure));
                }
            }
            if let Some(found) = &old {
                let (folders, striping) = (found.folders(asked, usual), found.config.striping);
                return Ok(Self { stub, old, new: None, folders, striping });
            }
        }
        let (folder, striping) = (asked.or(usual), settings.striping);
        let folders = old.iter().flat_map(|old| old.own_folders(folder.clone())).collect();
        let new = Config {
            striping,
            concentrators: settings.concentrators.len().min(striping.count()),
            stub: stub.path(),
            folder: folder.unwrap_or_else(|| stub.folder.clone()),
            stem: config::stem(&stub.name, file.identity().inode()),
        };
        Ok(Self { stub, old, new: Some(new), folders, striping })
    }

    pub fn makes_a_set(&self) -> bool {
        self.new.is_some()
    }

    /// The subfiles to open.
    pub fn subfiles(&self) -> Whereabouts {
        match &self.new {
            Some(new) => {
                Whereabouts { count: new.striping.count(), bases: vec![new.folder.join(&new.stem)] }
            }
            None => self.old_subfiles(),
        }
    }

    pub fn old_subfiles(&self) -> Whereabouts {
        self.old.as_ref().map(|old| Whereabouts::of(old, &self.folders)).unwrap_or_default()
    }

    /// Keeps a new set from using names under which a node outside the job may hold older bytes. A
    /// later job on that node would read those.
    pub fn avoid_stale_names(&mut self, reaches_old_subfiles: bool) {
        if let (Some(old), Some(new)) = (&self.old, &mut self.new)
            && new.folder != self.stub.folder
            && (!reaches_old_subfiles || old.stem != new.stem)
        {
            new.stem = config::stem(&self.stub.name, unique_number());
        }
    }

    /// Writes a new config, with no name yet, unless the old one is still true. `h5fuse` goes by
    /// its paths, so a set that has moved gets them corrected when it is next open for writing.
    pub fn stage_config(&self, base: &Path, request: Request<'_>) -> Result<Option<Staged>> {
        let folder: PathBuf = base.parent().unwrap_or(base).into();
        let config = match (&self.new, &self.old) {
            (Some(new), _) => new.clone(),
            (None, Some(old))
                if (request.access.write || request.deletes) && old.borrows(&folder) =>
            {
                let cause =
                    format!("the subfiles in {folder:?} are those of {:?}", old.config.stub);
                return Err(Error::invalid(cause).cure("copy them too, and name their folder"));
            }
            (None, Some(old)) if request.access.write => {
                let (stub, stem) = (self.stub.path(), old.stem.clone());
                Config { stub, folder, stem, ..old.config.clone() }
            }
            _ => return Ok(None),
        };
        if self.old.as_ref().is_some_and(|old| old.config == config && old.stem == config.stem) {
            return Ok(None);
        }
        let (path, text) = (self.stub.config_path(&config.stem), config.to_text()?);
        check_size_limit(text.len() as u64).map_err(|error| error.about(&path))?;
        let fill =
            |mut file: &fs::File| file.write_all(&text).map_err(|it| Error::os(it).about(&path));
        Staged::write(&path, fill).map(Some)
    }

    /// Returns the config, which like the stub is closed and can only be removed.
    pub fn publish(
        &self,
        staged: Option<Staged>,
        stub: &mut PlainFile,
        request: Request<'_>,
    ) -> Result<PlainFile> {
        if request.truncates && stub.len()? > 0 {
            stub.set_len(0).and_then(|()| stub.sync())?;
        }
        let old = self.old.as_ref().map(Found::config_path);
        let new = self.new.as_ref().map(|new| self.stub.config_path(&new.stem));
        staged.map_or(Ok(()), |staged| staged.publish(true)).inspect_err(|_| {
            // It may have its name by now, and the subfiles that it names are about to go.
            if let Some(new) = new.as_ref().filter(|_| new != old) {
                let _ = fs::remove_file(new);
            }
        })?;
        if let (Some(old), Some(new)) = (&old, &new)
            && old != new
        {
            fs::remove_file(old).map_err(|error| Error::os(error).about(old))?;
        }
        let mut config =
            PlainFile::open(&new.or(old).unwrap_or_default(), Access::READ, Creation::Never)?;
        config.close().and(stub.close()).map(|()| config)
    }
}

fn check_reopening(found: &Found, stub: &PlainFile, request: Request<'_>) -> Result<()> {
    let (has, asked) = (found.config.striping, request.subfiling);
    let contradiction = |key: &str, has: u64, asked: u64| {
        Error::invalid(format!("it says {key}={has}, and the options {asked}"))
            .cure("leave that option out, or `truncate` to start anew")
    };
    let error = if stub.is_new() {
        Error::new(ErrorKind::AlreadyExists, "a set whose stub is gone left this config")
            .cure("remove it and its subfiles, or `truncate`")
    } else if let Some(stripe) = asked.stripe_size.filter(|&it| it != has.stripe()) {
        contradiction("stripe_size", has.stripe(), stripe)
    } else if let Some(count) = asked.subfile_count.filter(|&it| it != has.count()) {
        contradiction("subfile_count", has.count() as u64, count as u64)
    } else if stub.len()? > 0 {
        Error::invalid("this set's stub has data, as after a join, and the two may differ")
            .cure("open it without `subfiling`, or empty the stub")
    } else {
        return Ok(());
    };
    Err(error.about(&found.config_path()))
}
