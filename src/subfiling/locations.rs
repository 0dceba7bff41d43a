//! Subfiles that may be on any node.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::config;
use super::found::Found;
use crate::Result;
use crate::context::server::SetAside;
use crate::context::{Call, Team};
use crate::store::{Access, Creation, FileCall, PlainFile, RemoteFile, Subfile};

/// Where a set's subfiles may be.
#[derive(Debug, Default)]
pub struct Locations {
    pub count: usize,
    /// Each is a folder and a stem. The first that has any subfile counts.
    pub bases: Vec<PathBuf>,
}

impl Locations {
    pub fn of(found: &Found, folders: &[PathBuf]) -> Self {
        let bases = folders.iter().map(|folder| folder.join(&found.stem)).collect();
        Self { count: found.config.striping.count(), bases }
    }

    /// Gives all ranks rank 0's. Collective.
    pub fn share(own: Option<Self>, team: &mut Team, call: Call) -> Result<Self> {
        let own = own.map(|it| (it.count, it.bases.into_iter().map(OsString::from).collect()));
        let (count, bases): (_, Vec<_>) = team.broadcast(call, own)?.unwrap_or_default();
        Ok(Self { count, bases: bases.into_iter().map(PathBuf::from).collect() })
    }

    /// Removes the subfiles that any rank can see. Collective.
    pub fn remove(&self, team: &mut Team, call: Call, set_aside: &[Arc<SetAside>]) -> Result<()> {
        for base in &self.bases {
            let paths = config::subfiles(base, self.count);
            let here = |path: &Path| {
                PlainFile::open(path, Access::READ, Creation::Never).map(Subfile::Direct)
            };
            // Rank 0 goes first, so that on a shared disk the others find nothing left to do.
            let mut seen = Ok(false);
            if team.rank() == 0 {
                seen = set_aside.iter().fold(remove_each(&paths, here), |seen, set_aside| {
                    let client = team.client_of(set_aside);
                    let there = |path: &Path| {
                        RemoteFile::open(&client, path, Access::READ, Creation::Never)
                            .map(Subfile::Remote)
                    };
                    Ok(seen? | remove_each(&paths, there)?)
                });
            }
            seen = team.agree(call, seen);
            if team.rank() != 0 {
                seen = seen.and_then(|_| remove_each(&paths, here));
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
fn remove_each(paths: &[PathBuf], open: impl Fn(&Path) -> Result<Subfile>) -> Result<bool> {
    let mut seen = false;
    for path in paths {
        let file = match open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            opened => opened.map_err(|error| error.about(path))?,
        };
        seen = true;
        file.run(FileCall::Remove).and(file.run(FileCall::Close))?;
    }
    Ok(seen)
}
