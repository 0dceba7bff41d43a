//! Rank 0's part in opening a set: the stub, the config, and where the subfiles are to be.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::config::{self, Config};
use super::found::{Evidence, Found};
use super::locations::Locations;
use super::{Parts, Subfiling};
use crate::context::server::SetAside;
use crate::store::lookup::{self, is_same};

use super::settings::Settings;
use super::stub::{Content, Stub};
use crate::hash::unique_number;
use crate::store::staged::Staged;
use crate::store::{Access, Folder, Mark, Permissions, PlainFile, check_size_limit};
use crate::{Error, Result};

/// What the options ask of an opening.
#[derive(Clone, Copy)]
pub struct SetOptions<'o> {
    pub subfiling: &'o Subfiling,
    pub access: Access,
    pub truncates: bool,
    pub deletes: bool,
    pub draft: Option<Draft<'o>>,
    /// Whether any rank may run a progress thread.
    pub has_threads: bool,
    pub set_aside: &'o [Arc<SetAside>],
}

/// What a set needs of the replacement whose draft is its stub.
#[derive(Clone, Copy)]
pub struct Draft<'d> {
    /// The name that the stub will take.
    pub target: &'d Path,
    /// Those of the old file.
    pub permissions: Option<&'d Permissions>,
    /// Notes the parts durably, on rank 0 and before any is made.
    pub note: &'d dyn Fn(Parts) -> Result<()>,
}

/// What rank 0 found, and makes of it.
#[derive(Debug)]
pub struct Plan {
    stub: Stub,
    /// The set to reopen, or the one that a truncation removes.
    old: Option<Found>,
    /// Where the old set's subfiles may be.
    folders: Vec<PathBuf>,
    /// The config that the set is to have.
    pub config: Config,
    pub config_path: PathBuf,
    pub action: Action,
    /// For a set with an id that is open for writing.
    pub mark: Option<Mark>,
}

/// What an opening does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Reopen,
    /// Makes a set under names that are free.
    Create,
    /// Makes a set under the names of the one that it replaces, so that HDF5 still finds it.
    Overwrite,
}

impl Plan {
    /// `is_shared` is whether all ranks see the stub's folder.
    pub fn new(
        file: &PlainFile,
        options: SetOptions<'_>,
        settings: &Settings,
        is_shared: bool,
    ) -> Result<Self> {
        if !file.is_regular() {
            return Err(Error::invalid("a device cannot be the stub of a subfiled set"));
        }
        let target = options.draft.map(|draft| draft.target);
        let stub = Stub::at(target.unwrap_or(file.path()))?;
        let is_new = file.is_new() || target.is_some();
        let mut plan = if options.truncates || is_new {
            // A draft's names must never be used again, and those with an inode are.
            let inode = (is_shared && target.is_none()).then(|| file.identity().inode());
            Self::for_new_set(stub, is_new, inode, settings)?
        } else {
            Self::for_reopening(stub, options, settings)?
        };
        if let Some(id) = plan.config.id.filter(|_| options.access.write)
            && (plan.action != Action::Reopen || Content::of(file.path())? != Content::Hdf5)
        {
            let stub = lookup::open(file.path(), Access { write: true, ..Access::READ })?;
            plan.mark = Some(Mark { stub, id });
            // The stub of a set that has just taken the name must not get this one's id.
            if plan.action == Action::Reopen && file.was_replaced() {
                return Err(Error::new(ErrorKind::NotFound, "it was replaced during the opening"));
            }
            if let Some(draft) = options.draft {
                (draft.note)(Parts::new(id, &plan.config_path, plan.subfiles()))?;
            }
        }
        Ok(plan)
    }

    /// `inode` is the stub's, if the parts may be named after it.
    fn for_new_set(
        stub: Stub,
        is_new: bool,
        inode: Option<u64>,
        settings: &Settings,
    ) -> Result<Self> {
        let asked = &settings.folders;
        let old = if is_new { Vec::new() } else { stub.candidates(&asked.of_configs())? };
        let old = match <[_; 1]>::try_from(old) {
            Ok([it]) if it.evidence == Evidence::Proof && stub.other_stub(&it)?.is_none() => {
                Some(it)
            }
            _ => None,
        };
        let folder = asked.option.clone().or(asked.usual.clone());
        let folders: Vec<_> = old.iter().flat_map(|old| old.own_folders(folder.clone())).collect();
        let folder = folder.unwrap_or_else(|| stub.folder.clone());
        let config_folder = asked.config.as_ref().unwrap_or(&stub.folder);
        let (id, count) = (unique_number(), settings.striping.count());
        let number = inode.unwrap_or(id);

        // HDF5 finds a set only by the inode. Inodes get reused, so those names are safe only where
        // we see all that has them, which rules out other folders and those local to each node.
        let (usual_stem, usual_config) =
            (config::stem(&stub.name, number), stub.usual_config(config_folder, number));
        let overwritten = old.as_ref().filter(|old| {
            is_same(&old.config_path, &usual_config)
                && folders.first().is_some_and(|first| is_same(first, &folder))
        });
        let has_subfiles = || {
            let subfiles = config::subfiles(&folder.join(&usual_stem), count);
            subfiles.iter().any(|path| lookup::link_metadata(path).is_ok_and(|it| !it.is_dir()))
        };
        let is_safe = inode.is_some()
            && is_same(&folder, &stub.folder)
            && match overwritten {
                Some(old) => old.config.striping.count() == count || !has_subfiles(),
                None => !lookup::exists(&usual_config) && !has_subfiles(),
            };
        let action =
            if is_safe && overwritten.is_some() { Action::Overwrite } else { Action::Create };
        let stem = if is_safe { usual_stem } else { config::stem(&stub.name, id) };

        let config_path = config_folder.join(config::config_name(&stem));
        let config = Config {
            id: Some(id),
            striping: settings.striping,
            concentrators: settings.concentrators.len().min(count),
            stub: stub.path(),
            folder,
            stem,
        };
        Ok(Self { stub, old, folders, config, config_path, action, mark: None })
    }

    fn for_reopening(stub: Stub, options: SetOptions<'_>, settings: &Settings) -> Result<Self> {
        let (asked, content) = (&settings.folders, Content::of(&stub.path())?);
        let old = stub.find(&asked.of_configs())?.ok_or_else(|| match content {
            Content::Mark(_) | Content::Hdf5 => stub.has_no_config(),
            Content::Empty | Content::Data => stub
                .has_no_config()
                .hint("open a plain file without `subfiling`, or `truncate` to start anew"),
        })?;
        check_reopening(&old, content, options)?;
        let mut config = Config { stem: old.stem.clone(), ..old.config.clone() };
        if options.access.write && content != Content::Hdf5 {
            config.stub = stub.path();
            config.id = config.id.or((old.evidence >= Evidence::Copy).then_some(old.id));
        }
        let folders = old.folders(asked.option.clone(), asked.usual.clone());
        let (config_path, action) = (old.config_path.clone(), Action::Reopen);
        Ok(Self { stub, old: Some(old), folders, config, config_path, action, mark: None })
    }

    /// The subfiles to open.
    pub fn subfiles(&self) -> Locations {
        let Config { striping, folder, stem, .. } = &self.config;
        match (&self.old, self.action) {
            (Some(old), Action::Reopen) => Locations::of(old, &self.folders),
            _ => Locations { count: striping.count(), bases: vec![folder.join(stem)] },
        }
    }

    /// The subfiles to remove, once the new set stands.
    pub fn replaced_subfiles(&self) -> Option<Locations> {
        self.old.as_ref().map(|old| Locations::of(old, &self.folders)).filter(|old| {
            match self.action {
                Action::Reopen => false,
                Action::Create => true,
                Action::Overwrite => old.count != self.config.striping.count(),
            }
        })
    }

    /// Writes a new config, with no name yet, unless the old one is still true. `h5fuse` goes by
    /// its paths, so a set that has moved gets them corrected when it is next open for writing.
    pub fn stage_config(&self, base: &Path, options: SetOptions<'_>) -> Result<Option<Staged>> {
        let folder: PathBuf = base.parent().unwrap_or(base).into();
        let config = Config { folder, ..self.config.clone() };
        if let (Some(old), Action::Reopen) = (&self.old, self.action) {
            if (options.access.write || options.deletes) && old.borrows(&config.folder) {
                let (folder, stub) = (&config.folder, &old.config.stub);
                let cause = format!("the subfiles in {folder:?} are those of {stub:?}");
                return Err(Error::invalid(cause).hint("copy them too, and name their folder"));
            }
            if !options.access.write
                || old.config == config
                || Content::of(&self.stub.path())? == Content::Hdf5
            {
                return Ok(None);
            }
        }
        let (path, text) = (&self.config_path, config.to_text()?);
        check_size_limit(text.len() as u64).map_err(|error| error.about(path))?;
        let fill = |mut file: &fs::File| {
            config.id.inspect(|&id| _ = Mark::set_attribute(file, id));
            let permissions = options.draft.and_then(|draft| draft.permissions);
            let filled = permissions.map_or(Ok(()), |permissions| permissions.apply(file));
            filled
                .and_then(|()| file.write_all(&text).map_err(Error::os))
                .map_err(|it| it.about(path))
        };
        let fresh_id = config.id.filter(|_| self.action == Action::Create);
        Staged::write_numbered(path, fresh_id.unwrap_or_else(unique_number), fill).map(Some)
    }

    /// Marks the stub of a set whose parts are about to change. Until the config follows, one that
    /// is being overwritten does not open, and so no mix of old and new is ever read.
    pub fn mark_early(&self) -> Result<()> {
        self.mark.as_ref().filter(|_| self.action != Action::Create).map_or(Ok(()), Mark::write)
    }

    /// Names the config. With free names the mark comes last, and switches the stub in one step.
    pub fn publish(&self, staged: Option<Staged>) -> Result<()> {
        let creates = self.action == Action::Create;
        let published = staged.map_or(Ok(()), |staged| staged.publish(!creates));
        if !creates || published.as_ref().is_err_and(|it| it.kind() == ErrorKind::AlreadyExists) {
            return published;
        }
        let marked = published.and_then(|()| {
            if self.config_path.parent() != Some(&self.stub.folder) {
                Folder::of(&self.stub.path())?.sync()?;
            }
            self.mark.as_ref().map_or(Ok(()), Mark::write)
        });
        // The subfiles that the config names are about to go.
        marked.inspect_err(|_| _ = fs::remove_file(&self.config_path))
    }

    /// It goes after its subfiles, so that it leads to whatever a crash leaves of them.
    pub fn remove_replaced_config(&self) -> Result<()> {
        let Some(old) = self.old.as_ref().filter(|_| self.action == Action::Create) else {
            return Ok(());
        };
        fs::remove_file(&old.config_path).map_err(|error| Error::os(error).about(&old.config_path))
    }
}

fn check_reopening(found: &Found, content: Content, options: SetOptions<'_>) -> Result<()> {
    let (has, asked) = (found.config.striping, options.subfiling);
    let contradiction = |key: &str, has: u64, asked: u64| {
        Error::invalid(format!("it says {key}={has}, and the options {asked}"))
            .hint("leave that option out, or `truncate` to start anew")
    };
    // The stub that the config names may write, however many copies of it there are.
    let may_be_a_copy = found.first_stub().name != found.stub.name || found.has_moved();
    let error = if let Some(stripe) = asked.stripe_size.filter(|&it| it != has.stripe()) {
        contradiction("stripe_size", has.stripe(), stripe)
    } else if let Some(count) = asked.subfile_count.filter(|&it| it != has.count()) {
        contradiction("subfile_count", has.count() as u64, count as u64)
    } else if content == Content::Data {
        Error::invalid("this set's stub has data, as after a join, and the two may differ")
            .hint("open it without `subfiling`, or empty the stub")
    } else if options.deletes && found.evidence == Evidence::Hint {
        Error::invalid("only a name or an inode ties this set to the file, so it is not deleted")
            .hint("open it without `delete_on_close`")
    } else if (options.deletes || options.access.write && may_be_a_copy)
        && let Some(other) = found.stub.other_stub(found)?
    {
        Error::invalid(format!("{other:?} is a stub of this set too"))
            .hint("remove one of the two, or copy the config and the subfiles as well")
    } else {
        return Ok(());
    };
    Err(error.about(&found.config_path))
}
