//! Removing a file, or a whole set.

use std::fs;
use std::path::Path;

use super::find::{Found, Stub};
use super::settings::{FOLDER, absolute};
use super::whereabouts::Whereabouts;
use crate::service::Port;
use crate::team::{Call, Team};
use crate::{Error, Result};

/// Removes the file at rank 0's `path`, and the rest of its set if it is a stub. Collective.
pub fn delete(team: &mut Team, path: &Path) -> Result<()> {
    let call = Call::Delete;
    // Ranks may spell the path differently, and all report rank 0's.
    let named = |error: Error| error.during(call, Some(path));
    let found = if team.rank() == 0 { find(path).map_err(named) } else { Ok(None) };
    let found = team.agree(call, found)?;
    if team.count(call, found.is_some())? > 0 {
        let usual = FOLDER.agree(team, call)?;
        let usual = team.agree(call, absolute(usual.as_ref()))?;
        let own = found.as_ref().map(|found| Whereabouts::of(found, &found.own_folders(usual)));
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
