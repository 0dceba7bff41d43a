//! A set that a replacement may have to remove, when no stub leads to it any more.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::config;
use super::delete::stub_at;
use super::found::{Evidence, Found};
use super::locations::Locations;
use super::settings::Folders;
use super::stub::Stub;
use crate::Result;
use crate::context::server::SetAside;
use crate::context::{Call, Team};
use crate::store::Coherence;
use crate::store::lookup::{self, is_same};
use crate::store::staged::Staged;

/// A set's id, and where its config and subfiles are.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Parts {
    id: u64,
    config: OsString,
    count: usize,
    bases: Vec<OsString>,
}

impl Parts {
    pub fn new(id: u64, config: &Path, Locations { count, bases }: Locations) -> Self {
        Self {
            id,
            config: config.into(),
            count,
            bases: bases.into_iter().map(Into::into).collect(),
        }
    }

    /// The set that is surely `target`'s. One that cannot be made out stays as an orphan, since it
    /// must not cost the user the new file.
    pub fn of(target: &Path, folders: &Folders) -> Option<Self> {
        let found = stub_at(target).ok()??.find(&folders.of_configs()).ok()??;
        let own_folders = found.own_folders(folders.option.clone().or(folders.usual.clone()));
        (found.evidence == Evidence::Proof)
            .then(|| Self::new(found.id, &found.config_path, Locations::of(&found, &own_folders)))
    }

    /// The parts that were in the folder `from`, which is now `to`. The config must be among them.
    pub fn beside(self, from: &Path, to: &Path) -> Option<Self> {
        let moved = |path: &OsString| {
            let path = Path::new(path);
            Some(to.join(path.file_name().filter(|_| path.parent() == Some(from))?).into())
        };
        let bases = self.bases.iter().filter_map(moved).collect();
        Some(Self { config: moved(&self.config)?, bases, ..self })
    }

    fn subfiles(&self) -> Locations {
        Locations { count: self.count, bases: self.bases.iter().map(PathBuf::from).collect() }
    }

    /// Whether the parts are still this set's, and neither `target` nor a stub beside it claims them.
    /// A draft's subfiles come before its config, and have names that no other set takes.
    pub fn are_unclaimed(&self, target: &Path, is_draft: bool) -> Result<bool> {
        let target = &Stub::named(target)?;
        let found = match Found::read(target.clone(), self.config.as_ref(), Evidence::Proof) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(is_draft),
            Err(error) if error.kind() == ErrorKind::InvalidData => return Ok(false),
            found => found?,
        };
        if found.id != self.id || target.id()? == Some(self.id) {
            return Ok(false);
        }
        if found.config.id.is_none() && lookup::exists(&target.path()) {
            // Any file of that name has a hint.
            let claims = |it: &Found| {
                it.evidence > Evidence::Hint && is_same(&it.config_path, &found.config_path)
            };
            if target.candidates(&[found.config_folder().into()])?.iter().any(claims) {
                return Ok(false);
            }
        }
        Ok(target.other_stub(&found)?.is_none())
    }

    /// Removes rank 0's `set`, if it has one. Collective.
    pub fn remove(
        team: &mut Team,
        call: Call,
        coherence: Coherence,
        set: Result<Option<Self>>,
    ) -> Result<()> {
        let set = team.agree(call, set)?;
        let subfiles = Locations::share(set.as_ref().map(Self::subfiles), team, call)?;
        if subfiles.count == 0 {
            return Ok(());
        }
        let set_aside = SetAside::common(team, call)?;
        subfiles.remove(team, call, &set_aside)?;
        team.agree(
            call,
            lookup::searching(coherence, || set.iter().try_for_each(Self::remove_config)),
        )
    }

    /// Removes what this rank sees, and tells whether that was all.
    pub fn remove_alone(&self) -> Result<bool> {
        let bases = self.bases.iter().flat_map(|it| config::subfiles(it.as_ref(), self.count));
        let subfiles: Vec<_> = bases.filter(|path| lookup::exists(path)).collect();
        subfiles.iter().try_for_each(|path| lookup::remove_file(path))?;
        if subfiles.len() < self.count { Ok(false) } else { self.remove_config().map(|()| true) }
    }

    /// It goes after the subfiles, so that it leads to whatever a crash leaves of them.
    fn remove_config(&self) -> Result<()> {
        let config = Path::new(&self.config);
        lookup::remove_file(&Staged::hidden_path(config, self.id))?;
        lookup::remove_file(config)
    }
}
