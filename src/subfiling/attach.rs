//! Giving every rank a way to every subfile. Everything here is collective.
//!
//! Each subfile has an *owner*, which opens it first. The other ranks then try the same path. If
//! all of them find the owner's file, nothing more is needed. Otherwise the owners serve those that
//! did not, or set-aside ranks take the owners' place.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::found::missing;
use crate::context::server::{Client, SetAside};
use crate::context::transport::SERVER_HINT;
use crate::context::{Call, Team};
use crate::layout::{Owners, Striping};
use crate::store::concentrator::Opened;
use crate::store::join::check_copies;
use crate::store::{
    Access, Creation, FileCall, Identity, Mark, OpenSet, PlainFile, Striped, Subfile, refresh_name,
};
use crate::store::{Permissions, RemoteFile, Upkeep};
use crate::{Error, Result, wire};

/// Who may serve subfiles.
#[derive(Debug)]
pub struct Servers {
    pub has_threads: bool,
    pub set_aside: Vec<Arc<SetAside>>,
    pub always_serves: bool,
}

/// The subfiles at some paths, as far as this rank has them open.
#[derive(Debug)]
pub struct Attachment {
    paths: Vec<PathBuf>,
    access: Access,
    creation: Creation,
    /// Subfile i starts with stripe i, so it goes to that stripe's owner if it can.
    concentrators: Owners,
    owners: Vec<Option<usize>>,
    direct: Vec<Option<PlainFile>>,
    /// Empty, or one for each subfile.
    served: Vec<RemoteFile>,
    /// Those that this rank had a concentrator open.
    kept: Vec<RemoteFile>,
}

impl Attachment {
    pub fn new(
        paths: Vec<PathBuf>,
        access: Access,
        creation: Creation,
        concentrators: Owners,
    ) -> Self {
        let (owners, direct) = paths.iter().map(|_| (None, None)).unzip();
        let (served, kept) = Default::default();
        Self { paths, access, creation, concentrators, owners, direct, served, kept }
    }

    /// Opens the subfiles, or returns `false` if there are none. After an error,
    /// [`undo`](Self::undo) must follow.
    pub fn attach(&mut self, team: &mut Team, servers: &Servers) -> Result<bool> {
        let sets_aside = !servers.has_threads && !servers.set_aside.is_empty();
        if !(sets_aside && servers.always_serves) {
            self.choose_owners(team)?;
            let identities = self.open_as_owner(team)?;
            self.meet(team, servers, &identities)?;
            if team.count(Call::Open, self.direct.iter().any(Option::is_none))? == 0 {
                return Ok(true);
            }
        }
        if sets_aside {
            return self.serve_from_set_aside_ranks(team, servers);
        }
        match self.owners.iter().position(Option::is_none) {
            Some(_) if self.owners.iter().all(Option::is_none) => Ok(false),
            Some(index) => Err(missing(&self.paths[index])),
            None if servers.has_threads => self.serve_from_owners(team).map(|()| true),
            None => {
                let why = if servers.always_serves { "may open" } else { "can see" };
                let cause = format!("not every rank {why} the subfiles, and nobody can serve them");
                Err(Error::unsupported(cause).hint(SERVER_HINT))
            }
        }
    }

    /// A subfile's own concentrator if that can see it, or else another, or else any rank.
    fn choose_owners(&mut self, team: &mut Team) -> Result<()> {
        let own_concentrator = |index: usize| self.concentrators.of_stripe(index);
        if self.creation != Creation::Never {
            self.owners = (0..self.paths.len()).map(own_concentrator).map(Some).collect();
            return Ok(());
        }
        let (rank, size) = (team.rank(), team.size());
        let is_concentrator = self.concentrators.ranks().contains(&rank);
        let bids = self.paths.iter().enumerate().map(|(index, path)| {
            let merit = usize::from(is_concentrator) + usize::from(own_concentrator(index) == rank);
            refresh_name(path, self.access.coherence).map_err(|error| error.about(path))?;
            let sees = path.try_exists().map_err(|error| Error::os(error).about(path))?;
            Ok(if sees { (merit * size + rank + 1) as u64 } else { 0 })
        });
        let bids: Vec<_> = team.agree(Call::Open, bids.collect())?;
        let best = team.max(Call::Open, &bids)?.into_iter();
        self.owners = best.map(|bid| (bid as usize).checked_sub(1).map(|bid| bid % size)).collect();
        Ok(())
    }

    /// Returns what the owners opened.
    fn open_as_owner(&mut self, team: &mut Team) -> Result<Vec<Option<Identity>>> {
        let opened = self.owned_by(team.rank()).into_iter().try_for_each(|index| {
            let path = &self.paths[index];
            let file = PlainFile::open(path, self.access, self.creation);
            self.direct[index] = Some(file.map_err(|error| explain(error, path))?);
            Ok(())
        });
        team.agree(Call::Open, opened)?;
        let own = (0..)
            .zip(&self.direct)
            .filter_map(|(index, it)| Some((index, it.as_ref()?.identity())));
        let mut identities = vec![None; self.paths.len()];
        team.gather(Call::Open, own)?
            .into_iter()
            .for_each(|(index, it)| identities[index] = Some(it));
        Ok(identities)
    }

    /// Opens those of the owners' files that this rank can see.
    fn meet(
        &mut self,
        team: &mut Team,
        servers: &Servers,
        owners: &[Option<Identity>],
    ) -> Result<()> {
        let mut subfiles = self.paths.iter().zip(&mut self.direct).zip(owners);
        // What a set-aside rank has open cannot be compared.
        let (may_be_copies, mut has_own) = (!self.access.write && self.served.is_empty(), false);
        let met = subfiles.try_for_each(|((path, direct), owners)| {
            let (None, Some(owners), false) = (&direct, owners, servers.always_serves) else {
                return Ok(());
            };
            match PlainFile::open(path, self.access, Creation::Never) {
                Ok(file) => {
                    let differs = file.identity().differs_from(*owners);
                    if differs && !may_be_copies {
                        return Err(stale(path));
                    }
                    has_own |= differs;
                    *direct = Some(file);
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(explain(error, path)),
            }
            Ok(())
        });
        let files = self.direct.iter().map(Option::as_ref);
        check_copies(team, met.map(|()| has_own), files, |file| stale(file.path()))
    }

    fn serve_from_owners(&mut self, team: &mut Team) -> Result<()> {
        let owners: Vec<_> = self.owners.iter().flatten().copied().collect();
        team.start_threads(Call::Open, &owners)?;
        let (client, owned) = (team.client(team.rank()), self.owned_by(team.rank()));
        let open = |index| Ok((index, self.open_served(&client, index, Creation::Never)?));
        let own: Vec<_> = team.agree(Call::Open, owned.into_iter().map(open).collect())?;
        let all = team.gather(Call::Open, own)?;
        let file =
            |(index, opened): (usize, _)| self.remote(team.client(owners[index]), opened, index);
        self.served = all.into_iter().map(file).collect();
        Ok(())
    }

    fn serve_from_set_aside_ranks(&mut self, team: &mut Team, servers: &Servers) -> Result<bool> {
        let was_seen = self.owners.iter().any(Option::is_some);
        let undone = self.direct.iter().flatten().filter(|it| it.is_new()).map(PlainFile::remove);
        let undone = undone.fold(Ok(()), Result::and);
        let paths = std::mem::take(&mut self.paths);
        *self = Self::new(paths, self.access, self.creation, self.concentrators.clone());
        team.agree(Call::Open, undone)?;

        let clients: Vec<_> = servers.set_aside.iter().map(|it| team.client_of(it)).collect();
        let subfiles = if team.rank() == 0 { 0..self.paths.len() } else { 0..0 };
        let found = subfiles.filter_map(|index| self.open_anywhere(&clients, index).transpose());
        let found: Vec<_> = team.agree(Call::Open, found.collect())?;
        let found = team.gather(Call::Open, found)?;
        let is_missing =
            |&index: &usize| found.get(index).is_none_or(|it| it.0 / clients.len() != index);
        match (0..self.paths.len()).find(is_missing) {
            Some(_) if found.is_empty() && !was_seen => return Ok(false),
            Some(index) => return Err(missing(&self.paths[index]).hint("set a rank aside there")),
            None => {}
        }
        let file = |&(at, opened): &(usize, _)| {
            self.remote(clients[at % clients.len()].clone(), opened, at / clients.len())
        };
        self.served = found.iter().map(file).collect();
        let identities: Vec<_> = found.iter().map(|it| Some(it.1.identity)).collect();
        self.meet(team, servers, &identities).map(|()| true)
    }

    /// Also gives `subfile * clients.len()` plus the index of the client that has the subfile.
    fn open_anywhere(
        &mut self,
        clients: &[Client],
        subfile: usize,
    ) -> Result<Option<(usize, Opened)>> {
        for index in (subfile..subfile + clients.len()).map(|index| index % clients.len()) {
            match self.open_served(&clients[index], subfile, self.creation) {
                Err(it) if it.kind() == ErrorKind::NotFound && self.creation == Creation::Never => {
                }
                opened => return Ok(Some((subfile * clients.len() + index, opened?))),
            }
        }
        Ok(None)
    }

    fn open_served(&mut self, at: &Client, index: usize, creation: Creation) -> Result<Opened> {
        let path = &self.paths[index];
        let file =
            RemoteFile::open(at, path, self.access, creation).map_err(|it| explain(it, path))?;
        self.kept.push(file.clone());
        Ok(file.opened)
    }

    fn remote(&self, concentrator: Client, opened: Opened, index: usize) -> RemoteFile {
        RemoteFile::new(concentrator, opened, self.paths[index].clone())
    }

    fn owned_by(&self, rank: usize) -> Vec<usize> {
        (0..self.paths.len()).filter(|&index| self.owners[index] == Some(rank)).collect()
    }

    /// Closes everything, and with `removes` the subfiles go that were just made.
    pub fn undo(self, team: &mut Team, removes: bool) -> Result<()> {
        let direct = self.direct.into_iter().flatten().map(Subfile::Direct);
        let undone = direct.chain(self.kept.into_iter().map(Subfile::Remote)).map(|file| {
            let removed =
                if removes && file.is_new() { file.run(FileCall::Remove) } else { Ok(()) };
            removed.and(file.run(FileCall::Close))
        });
        team.agree(Call::Open, undone.fold(Ok(()), Result::and))
    }

    /// Empties the subfiles.
    pub fn truncate(&self, team: &mut Team) -> Result<()> {
        self.on_each(team, FileCall::SetLen(0), &[])
    }

    pub fn set_permissions(&self, team: &mut Team, permissions: &Permissions) -> Result<()> {
        self.on_each(
            team,
            FileCall::SetPermissions,
            bytemuck::cast_slice(&wire::encode(permissions)),
        )
    }

    /// Makes `call` on each subfile, from one rank.
    fn on_each(&self, team: &mut Team, call: FileCall, input: &[u8]) -> Result<()> {
        let owned = self.owned_by(team.rank()).into_iter().filter(|_| !self.has_concentrators());
        let direct = owned.flat_map(|index| &self.direct[index]);
        let direct =
            direct.map(|it| call.apply(it, input, &mut []).map_err(|error| error.about(it.path())));
        let kept =
            self.kept.iter().map(|it| Subfile::Remote(it.clone()).call(call, input, &mut []));
        team.agree(Call::Open, direct.chain(kept).try_for_each(|done| done.map(drop)))
    }

    fn has_concentrators(&self) -> bool {
        !self.served.is_empty()
    }

    pub fn into_set(
        self,
        striping: Striping,
        config_and_stub: Vec<PlainFile>,
        mark: Option<Mark>,
    ) -> OpenSet {
        let (coherence, has_concentrators) = (self.access.coherence, self.has_concentrators());
        let owners = self.owners.into_iter().collect::<Option<_>>();
        let owners = owners.map_or(self.concentrators, |it| Owners::new(it, striping.stripe()));
        let mut served = self.served.into_iter();
        let subfiles = self.direct.into_iter().filter_map(|direct| {
            let served = served.next();
            // A concentrator publishes nothing between syncs, so all must go through its cache.
            let is_cached =
                served.as_ref().is_some_and(|it| it.file_system().is_incoherent(coherence));
            let is_usable = |file: &PlainFile| {
                served.is_none() || file.is_new() || !is_cached && !file.has_client_cache()
            };
            direct.filter(is_usable).map(Subfile::Direct).or(served.map(Subfile::Remote))
        });
        let kept = self.kept.into_iter().map(Subfile::Remote).collect();
        let data = Striped { striping, subfiles: subfiles.collect() };
        let upkeep = Upkeep { kept, config_and_stub, mark }.into();
        OpenSet { data, owners, has_concentrators, upkeep }
    }
}

fn stale(subfile: &Path) -> Error {
    let cause = "two nodes each have a file of their own under this name";
    Error::new(ErrorKind::InvalidData, cause).about(subfile).hint("remove the stale one")
}

fn explain(error: Error, subfile: &Path) -> Error {
    let error = error.about(subfile);
    match error.kind() {
        ErrorKind::NotFound => error.hint("the subfiles' folder must exist on every node"),
        ErrorKind::AlreadyExists => error.hint("an earlier set left it; remove it"),
        _ if error.raw_os_error() == Some(rustix::io::Errno::MFILE.raw_os_error()) => {
            error.hint("a rank opens every subfile that it can see")
        }
        _ => error,
    }
}
