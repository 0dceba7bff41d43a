//! Opening a set, in an order in which no failure costs the user a byte.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Subfiling;
use super::attach::{Attachment, Crew};
use super::config::{self, Config};
use super::delete::Whereabouts;
use super::find::{Found, Stub, missing};
use super::settings::{Settings, absolute};
use super::staged::Staged;
use crate::hash::fingerprint;
use crate::service::Port;
use crate::storage::{Access, Creation, OpenSet, PlainFile, Striping};
use crate::team::{Ballot, Call, Team};
use crate::{Error, Result};

/// What the options ask of an opening.
#[derive(Debug, Clone, Copy)]
pub struct Request<'o> {
    pub subfiling: &'o Subfiling,
    pub access: Access,
    pub creation: Creation,
    pub truncates: bool,
    pub deletes: bool,
    /// Whether any rank may run a progress thread.
    pub has_threads: bool,
    pub set_aside: &'o [Arc<Port>],
}

/// What rank 0 found, and makes of it.
#[derive(Debug)]
struct Plan {
    stub: Stub,
    /// The set to reopen, or the one that a truncation replaces.
    old: Option<Found>,
    /// The config of the set to make.
    new: Option<Config>,
    striping: Striping,
    subfiles: Option<Whereabouts>,
    replaced: Option<Whereabouts>,
}

/// Collective.
pub fn open(team: &mut Team, path: &Path, request: Request<'_>) -> Result<OpenSet> {
    let name = Ballot::argument([fingerprint(path.file_name()), 0]);
    team.round(Call::Open, Ok(name), |_| Ok(0))?;
    let settings = Settings::agree(team, request.subfiling)?;
    let crew = Crew {
        concentrators: settings.concentrators.clone(),
        has_threads: request.has_threads,
        set_aside: request.set_aside.to_vec(),
        always_serves: request.subfiling.always_concentrate,
    };
    let stub = (team.rank() == 0).then(|| PlainFile::open(path, request.access, request.creation));
    let mut stub = team.agree(Call::Open, stub.transpose())?;

    let mut opening = Opening { team, request, crew, attachment: None, is_published: false };
    match (opening.run(stub.as_mut(), &settings), opening.attachment) {
        (Ok((striping, config)), Some(attachment)) => {
            Ok(attachment.into_set(striping, config.into_iter().chain(stub).collect()))
        }
        (failed, attachment) => {
            let removes = !opening.is_published;
            attachment.map_or(Ok(()), |attachment| attachment.undo(team, removes))?;
            let made = stub.filter(|stub| removes && stub.is_new());
            team.agree(Call::Open, made.as_ref().map_or(Ok(()), PlainFile::remove))?;
            Err(failed.err().unwrap_or_else(|| missing(path)))
        }
    }
}

struct Opening<'o> {
    team: &'o mut Team,
    request: Request<'o>,
    crew: Crew,
    attachment: Option<Attachment>,
    /// The config names the subfiles now, so they stay whatever fails.
    is_published: bool,
}

impl Opening<'_> {
    /// Returns the layout, and on rank 0 the config.
    fn run(
        &mut self,
        stub: Option<&mut PlainFile>,
        settings: &Settings,
    ) -> Result<(Striping, Option<PlainFile>)> {
        let Self { team, request, crew, attachment, is_published } = self;
        let plan = stub.as_deref().map(|stub| Plan::new(stub, *request, settings));
        let mut plan = team.agree(Call::Open, plan.transpose())?;
        let is_new = team.count(Call::Open, plan.as_ref().is_some_and(|it| it.new.is_some()))? > 0;
        let subfiles = Whereabouts::share(plan.as_mut().and_then(|it| it.subfiles.take()), team)?;
        let stripe = plan.as_ref().map_or(0, |plan| plan.striping.stripe());
        let striping = Striping::new(team.comm().broadcast(0, stripe)?, subfiles.count)?;
        let creation = match (is_new, request.truncates) {
            (false, _) => Creation::Never,
            (true, true) => Creation::IfMissing,
            (true, false) => Creation::Always,
        };

        let mut bases = subfiles.bases.iter();
        let (base, attachment) = loop {
            let Some(base) = bases.next() else {
                return Err(missing(&config::subfiles(&subfiles.bases[0], subfiles.count)[0]));
            };
            let paths = config::subfiles(base, subfiles.count);
            let tried = attachment.insert(Attachment::new(paths, request.access, creation));
            if tried.attach(team, crew)? {
                break (base, tried);
            }
        };

        let staged = plan.as_ref().map_or(Ok(None), |plan| plan.stage_config(base, *request));
        let staged = team.agree(Call::Open, staged)?;
        if request.truncates {
            attachment.truncate(team)?;
        }
        let published = plan.as_ref().zip(stub);
        let published = published.map(|(plan, stub)| plan.publish(staged, stub, *request));
        let config = team.agree(Call::Open, published.transpose())?;
        *is_published = true;
        if request.truncates {
            let spared = attachment.identities();
            if attachment.is_served() {
                // Left-overs under the new names, on other nodes, would later pass for the data.
                subfiles.remove(team, Call::Open, &crew.set_aside, &spared)?;
            }
            let replaced = Whereabouts::share(plan.and_then(|plan| plan.replaced), team)?;
            replaced.remove(team, Call::Open, &crew.set_aside, &spared)?;
        }
        Ok((striping, config))
    }
}

impl Plan {
    fn new(file: &PlainFile, request: Request<'_>, settings: &Settings) -> Result<Self> {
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
                let subfiles = Some(Whereabouts::of(found, found.folders(asked, usual)));
                let striping = found.config.striping;
                return Ok(Self { stub, old, new: None, striping, subfiles, replaced: None });
            }
        }
        let folder = asked.or(usual);
        let replaced = old.as_ref().map(|old| Whereabouts::owned_by(old, folder.clone()));
        let striping = settings.striping;
        let new = Config {
            striping,
            concentrators: settings.concentrators.len().min(striping.count()),
            stub: stub.path(),
            folder: folder.unwrap_or_else(|| stub.folder.clone()),
            stem: config::stem(&stub.name, file.identity().inode()),
        };
        let subfiles =
            Whereabouts { count: striping.count(), bases: vec![new.folder.join(&new.stem)] };
        let is_reused = |old: &Whereabouts| {
            old.count == subfiles.count && old.bases.first() == subfiles.bases.first()
        };
        let replaced = replaced.filter(|old| !is_reused(old));
        Ok(Self { stub, old, new: Some(new), striping, subfiles: Some(subfiles), replaced })
    }

    /// Writes a new config under a passing name, unless the old one is still true. `h5fuse` goes by
    /// its paths, so a set that has moved gets them corrected when it is next open for writing.
    fn stage_config(&self, base: &Path, request: Request<'_>) -> Result<Option<Staged>> {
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
        let fill =
            |mut file: &fs::File| file.write_all(&text).map_err(|it| Error::os(it).about(&path));
        Staged::write(&path, fill).map(Some)
    }

    /// Returns the config, which like the stub is closed and can only be removed.
    fn publish(
        &self,
        staged: Option<Staged>,
        stub: &mut PlainFile,
        request: Request<'_>,
    ) -> Result<PlainFile> {
        if request.truncates && stub.len()? > 0 {
            stub.set_len(0).and_then(|()| stub.sync())?;
        }
        staged.map_or(Ok(()), |staged| staged.publish(true))?;
        let old = self.old.as_ref().map(Found::config_path);
        let new = self.new.as_ref().map(|new| self.stub.config_path(&new.stem));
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
