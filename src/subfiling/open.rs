//! Opening a set, in an order in which no failure costs the user a byte.

use std::fs;

use std::path::{Path, PathBuf};

use super::attach::{Attachment, Servers};
use super::found::missing;
use super::locations::Locations;
use super::plan::{Action, Plan, SetOptions};

use super::config;
use super::settings::Settings;
use crate::store::lookup;

use crate::context::{Call, Team};

use crate::layout::{Owners, Striping};
use crate::store::{Access, Creation, Mark, OpenSet, PlainFile, forget_missing};
use crate::{Error, Result};

/// Takes rank 0's `stub` only if it succeeds. Collective.
pub fn open(
    team: &mut Team,
    path: &Path,
    stub: &mut Option<PlainFile>,
    options: SetOptions<'_>,
    settings: &Settings,
) -> Result<OpenSet> {
    let servers = Servers {
        has_threads: options.has_threads,
        set_aside: options.set_aside.to_vec(),
        always_serves: options.subfiling.always_concentrate,
    };
    let mut opening = Opening { team, options, servers, attachment: None, is_published: false };
    match (opening.run(stub.as_ref(), settings), opening.attachment) {
        (Ok((striping, config, mark)), Some(attachment)) => {
            // While they are open, their inodes cannot pass to files that must not be removed.
            let config_and_stub = config.into_iter().chain(stub.take().filter(|_| options.deletes));
            Ok(attachment.into_set(striping, config_and_stub.collect(), mark))
        }
        (failed, attachment) => {
            let removes = !opening.is_published;
            attachment.map_or(Ok(()), |attachment| attachment.undo(team, removes))?;
            let made = stub.as_ref().filter(|stub| removes && stub.is_new());
            team.agree(Call::Open, made.map_or(Ok(()), PlainFile::remove))?;
            Err(failed.err().unwrap_or_else(|| missing(path)))
        }
    }
}

struct Opening<'o> {
    team: &'o mut Team,
    options: SetOptions<'o>,
    servers: Servers,
    attachment: Option<Attachment>,
    /// The config names the subfiles now, so they stay whatever fails.
    is_published: bool,
}

impl Opening<'_> {
    /// Returns the layout. On rank 0 also the config if it is to be deleted, and the mark.
    fn run(
        &mut self,
        stub: Option<&PlainFile>,
        settings: &Settings,
    ) -> Result<(Striping, Option<PlainFile>, Option<Mark>)> {
        let Self { team, options, servers, attachment, is_published } = self;
        let is_shared = team.nodes() == 1 || is_seen_by_all(team, stub.map(PlainFile::path))?;
        let plan = stub.map(|stub| Plan::new(stub, *options, settings, is_shared));
        let plan = team.agree(Call::Open, plan.transpose())?;
        let replaced =
            Locations::share(plan.as_ref().and_then(Plan::replaced_subfiles), team, Call::Open)?;
        let subfiles = Locations::share(plan.as_ref().map(Plan::subfiles), team, Call::Open)?;
        let own = plan.as_ref().map(|it| [it.config.striping.stripe(), it.action as u64]);
        let [stripe, action] = team.broadcast(Call::Open, own)?.unwrap_or_default();
        let striping = Striping::new(stripe, subfiles.count)?;
        let overwrites = action == Action::Overwrite as u64;
        let creation = match action {
            _ if overwrites => Creation::IfMissing,
            _ if action == Action::Create as u64 => Creation::Always,
            _ => Creation::Never,
        };

        let mut bases = subfiles.bases.iter();
        let (base, attachment) = loop {
            let Some(base) = bases.next() else {
                return Err(missing(&config::subfiles(&subfiles.bases[0], subfiles.count)[0]));
            };
            let paths = config::subfiles(base, subfiles.count);
            let owners = Owners::new(settings.concentrators.clone(), stripe);
            let tried = attachment.insert(Attachment::new(paths, options.access, creation, owners));
            if tried.attach(team, servers)? {
                break (base, tried);
            }
        };

        if let Some(permissions) = options.draft.and_then(|draft| draft.permissions) {
            attachment.set_permissions(team, permissions)?;
        }
        // The later steps open one file at a time, and cannot give the old bytes back.
        let ready = if options.truncates { check_spare_descriptor() } else { Ok(()) };
        let stage = |plan: &Plan| plan.stage_config(base, *options);
        let staged = ready.and_then(|()| plan.as_ref().map_or(Ok(None), stage));
        let staged = team.agree(Call::Open, staged)?;
        team.agree(Call::Open, plan.as_ref().map_or(Ok(()), Plan::mark_early))?;
        if overwrites {
            attachment.truncate(team)?;
        }
        team.agree(Call::Open, plan.as_ref().map_or(Ok(()), |plan| plan.publish(staged)))?;
        *is_published = true;
        replaced.remove(team, Call::Open, &servers.set_aside)?;
        let finish = |plan: Plan| {
            plan.remove_replaced_config()?;
            let open = || PlainFile::open(&plan.config_path, Access::READ, Creation::Never);
            Ok((options.deletes.then(open).transpose()?, plan.mark))
        };
        let (config, mark) = team.agree(Call::Open, plan.map_or(Ok((None, None)), finish))?;
        Ok((striping, config, mark))
    }
}

/// Whether all ranks see a file at rank 0's `path`. Collective.
fn is_seen_by_all(team: &mut Team, path: Option<&Path>) -> Result<bool> {
    let path = team.broadcast(Call::Open, path.map(|path| path.as_os_str().to_owned()))?;
    let path = PathBuf::from(path.unwrap_or_default());
    let is_seen = lookup::exists(&path) || forget_missing(&path) && lookup::exists(&path);
    Ok(team.count(Call::Open, !is_seen)? == 0)
}

fn check_spare_descriptor() -> Result<()> {
    fs::File::open("/dev/null").map(drop).map_err(Error::os)
}
