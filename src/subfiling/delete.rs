//! Removing a set.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::found::{Evidence, Found};
use super::locations::Locations;
use crate::store::lookup;

use super::settings::Folders;
use super::stub::{Content, Stub};
use crate::context::server::SetAside;
use crate::context::{Call, Team};

use crate::{Error, Result};

/// If the file at rank 0's `path` is a stub, removes the rest of its set. Collective.
pub fn delete_set(team: &mut Team, path: &Path) -> Result<()> {
    let call = Call::Delete;
    // Ranks may spell the path differently, and all report rank 0's.
    let named = |error: Error| error.during(call, Some(path));
    let stub = if team.rank() == 0 { stub_at(path).map_err(named) } else { Ok(None) };
    let stub = team.agree(call, stub)?;
    if team.count(call, stub.is_some())? == 0 {
        return Ok(());
    }
    let folders = Folders::agree(team, call, None)?;
    let own = stub.map_or(Ok(None), |stub| own_set(&stub, &folders.of_configs()));
    let found = team.agree(call, own.map_err(named))?;
    let own = found.as_ref().map(|it| Locations::of(it, &it.own_folders(folders.usual)));
    let own = Locations::share(own, team, call)?;
    if !own.bases.is_empty() {
        let set_aside = SetAside::common(team, call)?;
        own.remove(team, call, &set_aside)?;
    }
    let remove = |Found { config_path: path, .. }| {
        fs::remove_file(&path).map_err(|it| Error::os(it).about(&path))
    };
    team.agree(call, found.map_or(Ok(()), remove).map_err(named))
}

/// To read the folder for every plain file would make clearing it take quadratic time.
pub fn stub_at(path: &Path) -> Result<Option<Stub>> {
    let file = lookup::link_metadata(path).map_err(Error::os)?;
    if !file.is_file() {
        return Ok(None);
    }
    let stub = Stub::at(path)?;
    let may_have_a_set = Content::of(path)? != Content::Data
        || stub.id()?.is_some()
        || lookup::exists(&stub.usual_config(&stub.folder, file.ino()));
    Ok(may_have_a_set.then_some(stub))
}

/// The set that goes with `stub`, unless it may be another file's.
fn own_set(stub: &Stub, elsewhere: &[PathBuf]) -> Result<Option<Found>> {
    match stub.find(elsewhere)? {
        Some(it) if it.evidence >= Evidence::Copy && stub.other_stub(&it)?.is_none() => {
            Ok(Some(it))
        }
        _ => Ok(None),
    }
}
