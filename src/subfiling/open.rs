//! Opening a set, in an order in which no failure costs the user a byte.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use sharedfp_rma::sync::lock;

use super::Subfiling;
use super::attach::{Attachment, Servers};
use super::found::missing;
use super::locations::Locations;
use super::plan::{Action, Plan};
use super::replace::{Replacement, open_past_commit};
use super::settings::Settings;
use super::{config, lookup};
use crate::context::server::SetAside;
use crate::context::{Call, Contribution, Team};
use crate::hash::fingerprint;
use crate::layout::{Owners, Striping};
use crate::storage::{Access, Creation, Mark, OpenSet, PlainFile, Role, forget_missing};
use crate::{Error, Result};

/// How often an opening starts again because a commit came between its steps.
const RETRIES: usize = 16;
/// How often it does so on a mere suspicion, since something may be missing for good.
const RETRIES_IF_MISSING: usize = 3;

/// What the options ask of an opening.
#[derive(Debug, Clone, Copy)]
pub struct Request<'o> {
    pub subfiling: &'o Subfiling,
    pub access: Access,
    pub creation: Creation,
    pub truncates: bool,
    pub role: Option<Role>,
    pub deletes: bool,
    /// Its draft is the stub.
    pub replacement: Option<&'o Replacement>,
    /// Whether any rank may run a progress thread.
    pub has_threads: bool,
    pub set_aside: &'o [Arc<SetAside>],
}

/// Collective.
pub fn open(team: &mut Team, path: &Path, request: Request<'_>) -> Result<OpenSet> {
    let name = Contribution::argument([fingerprint(path.file_name()), 0]);
    team.round(Call::Open, Ok(name), |_| Ok(0))?;
    let settings = Settings::agree(team, request.subfiling)?;
    let (draft, trust) = (request.replacement.map(Replacement::draft), request.access.trust);
    let open_stub = || {
        open_past_commit(draft.as_deref().unwrap_or(path), request.access, request.creation)?
            .claimed(request.role)
    };
    retry_if_replaced(team, open_stub, |team, stub, _| {
        lookup::searching(trust, || open_with(team, path, stub, request, &settings))
    })
}

/// Has rank 0 `open` a file, and all ranks go on with the `rest` of the opening, which also learns
/// whether it can be tried again. It is, if it fails and the name has passed to another file meanwhile.
/// `rest` takes the file only if it succeeds. Collective.
pub fn retry_if_replaced<T>(
    team: &mut Team,
    open: impl Fn() -> Result<PlainFile>,
    mut rest: impl FnMut(&mut Team, &mut Option<PlainFile>, bool) -> Result<T>,
) -> Result<T> {
    let mut retries = RETRIES;
    loop {
        let own = (team.rank() == 0).then(&open);
        let (first, opened) = match team.agree(Call::Open, own.transpose()) {
            Ok(mut first) => {
                let opened = rest(team, &mut first, retries > 0);
                (first, opened)
            }
            Err(error) => (None, Err(error)),
        };
        let error = match opened {
            Err(error) if retries > 0 => error,
            opened => return opened,
        };
        // A commit that fails takes the name away too, and then gives it back to the same file.
        let was_hidden = |file: &PlainFile| {
            error.kind() == ErrorKind::NotFound
                && RETRIES - retries < RETRIES_IF_MISSING
                && !file.is_new()
                && file.identity().file_system().hides_open_files()
        };
        // A server frees a replaced file at once, so any step after a look-up may find it gone.
        // The error's kind would not do: a refresh that has timed out has that too.
        let was_replaced = error.raw_os_error() == Some(Errno::ESTALE as i32)
            || first.is_some_and(|it| was_hidden(&it) || it.was_replaced());
        if team.count(Call::Open, was_replaced).unwrap_or(0) == 0 {
            return Err(error);
        }
        retries -= 1;
    }
}

fn open_with(
    team: &mut Team,
    path: &Path,
    stub: &mut Option<PlainFile>,
    request: Request<'_>,
    settings: &Settings,
) -> Result<OpenSet> {
    let servers = Servers {
        has_threads: request.has_threads,
        set_aside: request.set_aside.to_vec(),
        always_serves: request.subfiling.always_concentrate,
    };
    let mut opening = Opening { team, request, servers, attachment: None, is_published: false };
    match (opening.run(stub.as_ref(), settings), opening.attachment) {
        (Ok((striping, config, mark)), Some(attachment)) => {
            let claim = stub.as_ref().and_then(|stub| lock(&stub.claim).take());
            // While they are open, their inodes cannot pass to files that must not be removed.
            let config_and_stub = config.into_iter().chain(stub.take().filter(|_| request.deletes));
            Ok(attachment.into_set(striping, config_and_stub.collect(), mark, claim))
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
    request: Request<'o>,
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
        let Self { team, request, servers, attachment, is_published } = self;
        let is_shared = team.nodes() == 1 || is_seen_by_all(team, stub.map(PlainFile::path))?;
        let plan = stub.map(|stub| Plan::new(stub, *request, settings, is_shared));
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
            let tried = attachment.insert(Attachment::new(paths, request.access, creation, owners));
            if tried.attach(team, servers)? {
                break (base, tried);
            }
        };

        if let Some(permissions) = request.replacement.and_then(Replacement::permissions) {
            attachment.set_permissions(team, permissions)?;
        }
        // The later steps open one file at a time, and cannot give the old bytes back.
        let ready = if request.truncates { check_spare_descriptor() } else { Ok(()) };
        let stage = |plan: &Plan| plan.stage_config(base, *request);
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
            Ok((request.deletes.then(open).transpose()?, plan.mark))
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
