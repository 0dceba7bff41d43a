//! Subfiles that may be on any node.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::config;
use super::find::Found;
use crate::Result;
use crate::service::{Concentrator, Port};
use crate::storage::{Access, Creation, Identity, PlainFile, Subfile};
use crate::team::{Call, Team};

/// Where a set's subfiles may be.
#[derive(Debug, Default)]
pub struct Whereabouts {
    pub count: usize,
    /// Each is a folder and a stem. The first that has any subfile counts.
    pub bases: Vec<PathBuf>,
}

impl Whereabouts {
    pub fn of(found: &Found, folders: &[PathBuf]) -> Self {
        let bases = folders.iter().map(|folder| folder.join(&found.stem)).collect();
        Self { count: found.config.striping.count(), bases }
    }

    /// Gives all ranks rank 0's. Collective.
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

    /// Whether each subfile is in sight of some rank, in one of the places. Collective.
    pub fn is_within_reach(&self, team: &Team) -> Result<bool> {
        for base in &self.bases {
            let paths = config::subfiles(base, self.count);
            let seen: Vec<i64> = paths.iter().map(|path| path.exists().into()).collect();
            if !team.comm().all_max(&seen)?.contains(&0) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Removes the subfiles that any rank can see, but for those that `spared` has at their index.
    /// Collective.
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
