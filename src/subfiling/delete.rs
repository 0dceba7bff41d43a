//! Removing a file, or a set wherever its subfiles are. Everything here is collective.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::config;
use super::find::{Found, Stub};
use super::settings::{FOLDER, absolute};
use crate::service::{Concentrator, Port};
use crate::storage::{Access, Creation, Identity, PlainFile, Subfile};
use crate::team::{Call, Team};
use crate::{Error, Result};

/// Where a set's subfiles may be.
#[derive(Debug, Default)]
pub struct Whereabouts {
    pub count: usize,
    /// Each is a folder and a stem. The first that has any subfile counts.
    pub bases: Vec<PathBuf>,
}

impl Whereabouts {
    pub fn of(found: &Found, folders: impl IntoIterator<Item = PathBuf>) -> Self {
        let bases = folders.into_iter().map(|folder| folder.join(&found.stem)).collect();
        Self { count: found.config.striping.count(), bases }
    }

    /// The subfiles that go when `found` does.
    pub fn owned_by(found: &Found, likely: Option<PathBuf>) -> Self {
        Self::of(found, found.folders(None, likely).into_iter().filter(|it| !found.borrows(it)))
    }

    /// Gives all ranks rank 0's.
    pub fn share(own: Option<Self>, team: &Team) -> Result<Self> {
        let Self { count, bases } = own.unwrap_or_default();
        let bases: Vec<_> = bases.iter().map(|base| base.as_os_str().as_bytes()).collect();
        let bases = team.broadcast(0, &bases.join(&0))?;
        let bases = bases.split(|&byte| byte == 0).filter(|base| !base.is_empty());
        Ok(Self {
            count: team.comm().broadcast(0, count)?,
            bases: bases.map(|base| OsStr::from_bytes(base).into()).collect(),
        })
    }

    /// Removes the subfiles that any rank can see, but for those that `spared` has at their index.
    pub fn remove(
        &self,
        team: &mut Team,
        call: Call,
        set_aside: &[Arc<Port>],
        spared: &[Identity],
    ) -> Result<()> {
        for base in &self.bases {
            let paths = config::subfiles(base, self.count);
            let here = |path: &Path| {
                PlainFile::open(path, Access::READ, Creation::Never).map(Subfile::Direct)
            };
            // Rank 0 goes first, so that on a shared disk the others find nothing left to do.
            let mut seen = Ok(false);
            if team.rank() == 0 {
                seen = set_aside.iter().fold(remove_each(&paths, spared, here), |seen, port| {
                    let there = Concentrator::set_aside(port);
                    Ok(seen?
                        | remove_each(&paths, spared, |path| {
                            let opened = there.open(path, Access::READ, Creation::Never)?;
                            Ok(Subfile::Served(there.file(opened, path)))
                        })?)
                });
            }
            seen = team.agree(call, seen);
            if team.rank() != 0 {
                seen = seen.and_then(|_| remove_each(&paths, spared, here));
            }
            let seen = team.agree(call, seen)?;
            if team.count(call, seen)? > 0 {
                break;
            }
        }
        Ok(())
    }
}

/// Tells whether there was any.
fn remove_each(
    paths: &[PathBuf],
    spared: &[Identity],
    open: impl Fn(&Path) -> Result<Subfile>,
) -> Result<bool> {
    let mut seen = false;
    for (index, path) in paths.iter().enumerate() {
        let mut file = match open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            opened => opened.map_err(|error| error.about(path))?,
        };
        seen = true;
        let goes = spared.get(index).is_none_or(|&spared| file.identity().differs_from(spared));
        if goes { file.remove() } else { Ok(()) }.and(file.close())?;
    }
    Ok(seen)
}

/// Removes the file at rank 0's `path`, and the rest of its set if it is a stub.
pub fn delete(team: &mut Team, path: &Path) -> Result<()> {
    let call = Call::Delete;
    // Ranks may spell the path differently, and all report rank 0's.
    let named = |error: Error| error.during(call, Some(path));
    let found = if team.rank() == 0 { find(path).map_err(named) } else { Ok(None) };
    let found = team.agree(call, found)?;
    if team.count(call, found.is_some())? > 0 {
        let usual = FOLDER.agree(team, call)?;
        let usual = team.agree(call, absolute(usual.as_ref()))?;
        let own = found.as_ref().map(|found| Whereabouts::owned_by(found, usual));
        let set_aside = Port::to_set_aside_ranks(team, call)?;
        Whereabouts::share(own, team)?.remove(team, call, &set_aside, &[])?;
    }
    // The stub goes last, so that a set that is half gone cannot pass for an empty file.
    let config = found.map(|found| found.config_path());
    let remove = || {
        if let Some(config) = config {
            fs::remove_file(&config).map_err(|error| Error::os(error).about(&config))?;
        }
        fs::remove_file(path).map_err(Error::os)
    };
    team.agree(call, if team.rank() == 0 { remove().map_err(named) } else { Ok(()) })
}

fn find(path: &Path) -> Result<Option<Found>> {
    let file = fs::symlink_metadata(path).map_err(Error::os)?;
    if !file.is_file() {
        return Ok(None);
    }
    // To read the folder for every plain file would make clearing it take quadratic time.
    let stub = Stub::at(path)?;
    let stem = if file.len() == 0 { stub.find_stem()? } else { stub.own_stem()? };
    stem.map(|stem| stub.read(stem)).transpose()
}
