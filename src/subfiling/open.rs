//! Opening a set, in an order in which no failure costs the user a byte.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use super::Subfiling;
use super::attach::{Attachment, Crew};
use super::config;
use super::find::missing;
use super::plan::Plan;
use super::settings::Settings;
use super::whereabouts::Whereabouts;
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
        let is_new = team.count(Call::Open, plan.as_ref().is_some_and(Plan::makes_a_set))? > 0;
        let replaced = plan.as_ref().filter(|_| is_new).map(Plan::old_subfiles);
        let replaced = Whereabouts::share(replaced, team)?;
        let is_within_reach = replaced.is_within_reach(team)?;
        plan.iter_mut().for_each(|plan| plan.avoid_stale_names(is_within_reach));
        let subfiles = Whereabouts::share(plan.as_ref().map(Plan::subfiles), team)?;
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

        // The steps after a truncation open one file at a time, and cannot give the old bytes back.
        let ready = if request.truncates { check_spare_descriptor() } else { Ok(()) };
        let stage = |plan: &Plan| plan.stage_config(base, *request);
        let staged = ready.and_then(|()| plan.as_ref().map_or(Ok(None), stage));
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
            if (replaced.count, replaced.bases.first()) != (subfiles.count, Some(base)) {
                replaced.remove(team, Call::Open, &crew.set_aside, &spared)?;
            }
        }
        Ok((striping, config))
    }
}

fn check_spare_descriptor() -> Result<()> {
    fs::File::open("/dev/null").map(drop).map_err(Error::os)
}
