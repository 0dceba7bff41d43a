//! Opening, in an order in which no failure costs the user a byte. Every step is collective, and on
//! one node a plain file takes nine rounds.

use std::path::{self, Path};
use std::sync::Arc;

use mpi::traits::Communicator;
use sharedfp_rma::sync::lock;

use super::description::Subfiles;
use super::own_pointer::OwnPointer;
use super::{Description, File, OpenOptions};
use crate::aggregate::{Pool, TwoPhase};
use crate::context::transport::{Connector, Route};
use crate::context::{Call, Context, Contribution, Environment, Home, Latch, Team};
use crate::engine::{Engine, Shared, acquire_opened, side_file};
use crate::hash::fingerprint;
use crate::protocol::cache::Cache;
use crate::protocol::chunks::Passes;
use crate::protocol::loggers::Loggers;
use crate::protocol::pointer::Pointer;
use crate::protocol::range_table::{RangeTable, TableShape};
use crate::protocol::sequence::{Limits, Sequence};
use crate::replace::{Replacement, open_past_commit, retry_if_replaced};
use crate::stage::{
    Buffer, Buffering, Carried, Gathered, Mode, ReadAhead, Results, Stages, geometry,
};
use crate::store::gather::Gather;
use crate::store::join::other_file;
use crate::store::{
    Access, Claim, Coherence, Creation, FileSystem, Files, PlainFile, Reach, Role, Store, Stripes,
    lookup, refuse_write_back,
};
use crate::subfiling::{self, Draft, SetOptions, Settings};
use crate::tunables::READ_AHEAD;
use crate::{Error, Result, Strategy, procedures};

const CALL: Call = Call::Open;
const RANGE_LOCKS: usize = 1024;
const RANGE_LOCKS_PER_RANK: usize = 16;

impl File {
    /// Options with every switch off.
    pub fn options() -> OpenOptions {
        OpenOptions::new()
    }

    /// Opens a file for reading. Collective.
    pub fn open<C: Communicator + ?Sized>(comm: &C, path: impl AsRef<Path>) -> Result<Self> {
        Self::options().read(true).open(comm, path)
    }

    /// Opens a file for writing, making it or emptying it. Collective.
    pub fn create<C: Communicator + ?Sized>(comm: &C, path: impl AsRef<Path>) -> Result<Self> {
        Self::options().write(true).create(true).truncate(true).open(comm, path)
    }
}

impl OpenOptions {
    /// Opens `path` on all ranks of the intra-communicator `comm`. Collective.
    ///
    /// Every rank's path must lead to the same file, or for reading only to a copy of it. `comm` may be
    /// freed afterwards. If this fails, an existing file is as it was, and a new one is not left behind.
    pub fn open<C: Communicator + ?Sized>(&self, comm: &C, path: impl AsRef<Path>) -> Result<File> {
        self.open_and_cut(comm, path.as_ref(), None)
    }

    pub(super) fn open_and_cut<C: Communicator + ?Sized>(
        &self,
        comm: &C,
        path: &Path,
        cut: Option<Cut<'_>>,
    ) -> Result<File> {
        let open = || {
            let (mut team, opening) = Opening::agree(self, comm, path, cut)?;
            let windows = opening.connect(&mut team)?;
            let replacement = opening.begin_replacement(&mut team)?;
            let file = opening
                .open_store(&mut team, replacement.as_deref())
                .and_then(|store| opening.start(&mut team, store, &windows));
            match file {
                Ok(started) => Ok(opening.assemble(team, windows, started, replacement)),
                Err(error) => {
                    replacement
                        .iter()
                        .filter(|it| it.discard(&mut team, CALL).is_err())
                        .for_each(|it| it.abandon());
                    Err(error)
                }
            }
        };
        open().map_err(|error: Error| error.during(CALL, Some(path)))
    }
}

/// What the ranks must agree on, and what tells rank 0 how much to keep of a file that no other opening appends to.
pub(super) type Cut<'c> = (Option<u64>, &'c dyn Fn(&Store) -> Result<u64>);

/// What all ranks have agreed to do.
struct Opening<'o> {
    options: &'o OpenOptions,
    path: &'o Path,
    cut: Option<Cut<'o>>,
    environment: Environment,
    access: Access,
    creation: Creation,
    /// Whether any rank may run a progress thread.
    has_threads: bool,
}

/// The parts that need no file.
struct Windows {
    pointer: Pointer<Home>,
    route: Route,
    ranges: RangeTable<Home>,
    passes: Passes,
    sequence: Sequence,
    loggers: Loggers,
    cache: Option<Cache<Home>>,
    buffer: Option<Buffer>,
    pool: Option<Pool>,
}

/// The store, and what the ranks have found of it.
struct Started {
    store: Arc<Store>,
    gather: Option<Arc<Gather>>,
    carried: Option<Carried>,
    two_phase: TwoPhase,
    file_system: FileSystem,
    reach: Reach,
    has_client_caches: bool,
    is_new: bool,
    is_among_logs: bool,
    /// Where the pointers start.
    position: u64,
}

impl<'o> Opening<'o> {
    /// Makes the handle, if the ranks' options and variables fit together.
    fn agree<C: Communicator + ?Sized>(
        options: &'o OpenOptions,
        comm: &C,
        path: &'o Path,
        cut: Option<Cut<'o>>,
    ) -> Result<(Team, Self)> {
        procedures::register();
        let checked = options.mode(Coherence::Detect).and(options.tuning.check());
        let mut team = Team::open(
            comm,
            CALL,
            format!("{path:?}"),
            checked.map(|()| fingerprint((options, cut.map(|it| it.0)))),
        )?;
        let environment = Environment::survey(&mut team, CALL)?;
        let variables = &environment.variables;
        let (access, creation) =
            options.mode(Coherence::of(options.client_caches.or(variables.client_caches)))?;
        let has_threads =
            options.routing.allows_thread(variables) && team.topology().all_have_threads;
        Ok((team, Self { options, path, cut, environment, access, creation, has_threads }))
    }

    fn connect(&self, team: &mut Team) -> Result<Windows> {
        let (Self { options, path, environment, access, .. }, ranks) = (self, team.size());
        let strategy = options.strategy.or(environment.variables.strategy).unwrap_or_default();
        let make_side_file = |team: &mut Team| side_file::create(team, path, access.coherence);
        let mut connector =
            Connector::new(CALL, options.routing, environment).with_side_file(&make_side_file);
        team.add_trays(CALL)?;
        let is_buffered = options.buffering == Buffering::Node;
        let ring = is_buffered.then(|| geometry(team, options.buffer_size)).transpose()?;
        let stations =
            ring.as_ref().filter(|_| team.nodes() > 1).map(|it| connector.stations(team, it));
        let stations = stations.transpose()?.flatten();
        let (home, route) = match &stations {
            Some(stations) if strategy == Strategy::Auto => connector.connect_lent(team, stations),
            _ => connector.connect(team, Pointer::<Home>::layout(strategy, ranks)),
        }?;
        let capacity =
            options.range_lock_capacity.unwrap_or(RANGE_LOCKS + RANGE_LOCKS_PER_RANK * ranks);
        let shape = TableShape::for_ranges(ranks, TableShape::check_capacity(capacity)?);
        let passes = Passes::after(RangeTable::<Home>::layout(shape));
        let sequence = Sequence::after(passes.layout(), ranks, Limits::for_ranks(ranks));
        let loggers = Loggers::after(sequence.layout(), team.nodes());
        let mut connect = |layout| connector.connect(team, layout).map(|(home, _)| home);
        let ranges = RangeTable::new(connect(loggers.layout())?, shape);
        let cache = |size| connect(Cache::<Home>::layout(size)?).map(|home| Cache::new(home, size));
        let cache = options.metadata_cache.map(cache).transpose()?;
        // Each transfer at an offset would otherwise ask the pointer's holder for its bytes.
        let needs_latch = stations.is_some()
            && access.write
            && self.has_threads
            && options.gather_writes.is_some();
        let is_used = needs_latch.then(|| Latch::new(team, CALL)).transpose()?;
        let buffer = ring
            .map(|it| {
                Buffer::new(
                    team,
                    (*access, strategy),
                    it(team.topology().most_ranks_on_a_node()),
                    (stations, is_used),
                )
            })
            .transpose()?;
        let pool = if access.write { Pool::new(team, CALL)? } else { None };
        Ok(Windows {
            pointer: Pointer::new(home, strategy),
            route,
            ranges,
            passes,
            sequence,
            loggers,
            cache,
            buffer,
            pool,
        })
    }

    fn begin_replacement(&self, team: &mut Team) -> Result<Option<Arc<Replacement>>> {
        let folder = self.options.subfiling.as_ref().and_then(|it| it.folder.clone());
        let begin = || Replacement::begin(team, self.path, folder, self.access.coherence);
        Ok(self.options.replace.then(begin).transpose()?.map(Arc::new))
    }

    /// Rank 0 opens and claims the file, or the stub, and the others follow.
    fn open_store(&self, team: &mut Team, replacement: Option<&Replacement>) -> Result<Store> {
        let &Self { options, path, access, creation, has_threads, .. } = self;
        // Ranks may spell the path differently, and all report the spelling that failed.
        let named = |error: Error| error.during(CALL, Some(path));
        // A set may be cut as it is opened.
        let mut ready = if options.subfiling.is_some() { self.probe(team, None) } else { Ok(()) };
        let draft = replacement.map(Replacement::draft);
        let (opened_path, mut claim) = (draft.as_deref().unwrap_or(path), None);
        let open_first = || {
            claim = None;
            // A failure leaves even a new file, since that is the other opening's by then.
            let file = open_past_commit(opened_path, access, creation).map_err(named)?;
            let role =
                if self.cut.is_some() { Some(Role::Appender) } else { options.role(file.is_new()) };
            let role = role.filter(|_| file.is_regular());
            claim = role.map(|role| Claim::new(&file, role)).transpose().map_err(named)?;
            Ok(file)
        };
        let files = if let Some(subfiling) = &options.subfiling {
            team.round(
                CALL,
                Ok(Contribution::argument([fingerprint(path.file_name()), 0])),
                |_| Ok(0),
            )?;
            let settings = Settings::agree(team, subfiling)?;
            let note = |parts| replacement.map_or(Ok(()), |it| it.note_new_set(parts));
            let draft = replacement.map(|it| Draft {
                target: &it.target,
                permissions: it.permissions.as_ref(),
                note: &note,
            });
            let (truncates, deletes, set_aside) =
                (options.truncate, options.delete_on_close, &self.environment.set_aside);
            let options =
                SetOptions { subfiling, access, truncates, deletes, draft, has_threads, set_aside };
            Files::Set(retry_if_replaced(team, ready, open_first, |team, first| {
                lookup::searching(access.coherence, || {
                    subfiling::open(team, path, &mut first.file, options, &settings)
                })
            })?)
        } else {
            if let Some(replacement) = replacement {
                // Any name in the folder leads to the same draft.
                let own = fingerprint(replacement.target.file_name());
                let is_same = team.decide(CALL, Ok(()), || Ok(own))? == own;
                ready = ready.and(if is_same { Ok(()) } else { Err(named(other_file())) });
            }
            let may_be_stub = |file: &&PlainFile| {
                !file.is_new() && file.is_regular() && draft.is_none() && !options.is_drop_in
            };
            let refuse_stub = |file: &PlainFile| {
                lookup::searching(access.coherence, || subfiling::refuse_stub(path, file))
            };
            Files::Plain(
                retry_if_replaced(team, ready, open_first, |team, first| {
                    let ready = first.file.as_ref().filter(may_be_stub).map_or(Ok(()), refuse_stub);
                    first.join(team, (opened_path, access), ready, named)
                })?
                .into(),
            )
        };
        Ok(Store::new(files, claim))
    }

    /// Empties the file or finds its end. If that fails, a new file is removed.
    fn start(&self, team: &mut Team, store: Store, windows: &Windows) -> Result<Started> {
        if self.file_locks() {
            store.lock_transfers();
        }
        let store = Arc::new(store);
        let started = self.survey(team, Arc::clone(&store), windows).and_then(|mut started| {
            started.position = self.position(team, &started, windows)?;
            Ok(started)
        });
        if started.is_err() {
            // Other jobs may have found a new file, and logged to it.
            let is_new = store.plain().is_some_and(PlainFile::is_new)
                && !lock(&store.claim).as_ref().is_some_and(|claim| claim.is_among_logs);
            let removed = if is_new { store.remove(team.rank()) } else { Ok(()) };
            team.agree(CALL, removed.and(store.release()))?;
        }
        started
    }

    /// Finds what the hosts see of the file system, and sets up the gathering that depends on that.
    fn survey(&self, team: &mut Team, store: Arc<Store>, windows: &Windows) -> Result<Started> {
        let Self { options, access, .. } = self;
        let (reach, is_among_logs) = (lock(&store.claim).as_ref())
            .map_or((Reach::AllHosts, false), |claim| (claim.reach, claim.is_among_logs));
        // One host may be the server of the others, and see a local file system.
        let own = [
            store.file_system().0,
            store.stripes().size,
            reach as u64,
            store.has_client_cache().into(),
            store.plain().is_some_and(PlainFile::is_new).into(),
            store.stripes().count,
            is_among_logs.into(),
        ];
        let seen = team.max(CALL, &own)?;
        let (file_system, stripes, reach) = (
            FileSystem(seen[0]),
            Stripes { size: seen[1], count: seen[5] },
            Reach::from_code(seen[2]),
        );
        let has_client_caches =
            seen[3] > 0 && (team.nodes() > 1 || access.coherence == Coherence::AssumeCached);
        let two_phase = TwoPhase::new(team, options.tuning, &store, (stripes, file_system));
        let gather = match (&store.files, options.gather_writes) {
            (Files::Plain(file), Some(bytes)) if self.may_gather(team, file_system) => {
                Some(Gather::new(team, file, bytes, two_phase.stripe())?)
            }
            _ => None,
        };
        // A buffer's bytes could be written by any host, and so ahead of those that rank 0's has.
        let may_carry = has_client_caches
            && access.write
            && self.has_threads
            && team.nodes() > 1
            && windows.buffer.is_none();
        let carried = may_carry.then(|| Carried::new(team, &store)).transpose()?.flatten();
        Ok(Started {
            store,
            gather,
            carried,
            two_phase,
            file_system,
            reach,
            has_client_caches,
            is_new: seen[4] > 0,
            is_among_logs: seen[6] > 0,
            position: 0,
        })
    }

    /// Has one rank of each host refuse a mount on which hosts cannot share the `file`.
    fn probe(&self, team: &Team, file: Option<&PlainFile>) -> Result<()> {
        let probes = self.access.write
            && self.access.coherence != Coherence::AssumeCoherent
            && team.topology().neighbours()[0] == team.rank()
            && !Context::is_job_on_one_node();
        let open = file.map(|file| (file.identity().file_system(), file.identity().device()));
        if probes { refuse_write_back(self.path, open) } else { Ok(()) }
    }

    fn may_gather(&self, team: &Team, file_system: FileSystem) -> bool {
        // An unchanged program may reach the file through any opening, and a page cache that all share is
        // an owner already.
        let is_remote =
            !file_system.has_one_cache() || self.access.coherence == Coherence::AssumeCached;
        let suits = !self.options.is_drop_in || team.is_whole_job() && is_remote;
        suits && self.access.write && (team.nodes() == 1 || self.has_threads)
    }

    fn position(&self, team: &mut Team, started: &Started, windows: &Windows) -> Result<u64> {
        let (Self { options, access, .. }, store) = (self, &started.store);
        let ready = store.plain().map_or(Ok(()), |file| self.probe(team, Some(file)));
        let starts_at_end = options.append || !options.header.is_empty();
        let position = team.decide(CALL, ready, || {
            self.begin_content(started)?;
            if starts_at_end { windows.pointer.set_alone(|_| store.len()) } else { Ok(0) }
        })?;
        if started.is_new && !starts_at_end && started.file_system.tells_files_apart() {
            store.note_fresh();
        } else if access.write {
            acquire_opened(store, team, started.has_client_caches && access.read)?;
        }
        if options.append {
            store.keep_witness(team.rank() == 0);
        }
        Ok(position)
    }

    /// Has rank 0 cut the file, and write the header.
    fn begin_content(&self, started: &Started) -> Result<()> {
        let (OpenOptions { truncate, header, .. }, store) = (self.options, &*started.store);
        if let Some(file) = store.plain().filter(|it| *truncate && it.is_regular())
            && file.len()? > 0
        {
            file.truncate()?;
        }
        if let Some((_, keep)) = self.cut
            && let kept = keep(store)?
            && kept < store.len()?
        {
            store.set_len(kept)?;
        }
        store.write_header(header, started.is_among_logs.then_some(started.file_system))
    }

    /// Takes no round, and cannot fail.
    fn assemble(
        &self,
        team: Team,
        windows: Windows,
        started: Started,
        replacement: Option<Arc<Replacement>>,
    ) -> File {
        let &Self { options, path, access, .. } = self;
        let Windows { pointer, route, ranges, passes, sequence, loggers, cache, buffer, pool } =
            windows;
        let Started { store, gather, carried, two_phase, has_client_caches, .. } = started;
        let has_owners = gather.is_some();
        let shares_owners = options.is_drop_in || options.gather_writes.is_some();
        let is_leader = has_owners && team.topology().neighbours()[0] == team.rank();
        if shares_owners {
            store.gather_at(gather);
        }
        let description = Description {
            strategy: pointer.strategy(),
            route,
            file_locks: self.file_locks(),
            reach: started.reach,
            subfiles: Subfiles::of(&store),
            file_system: started.file_system,
            client_caches: has_client_caches,
            is_on_one_node: team.nodes() == 1,
            access,
            buffering: options.buffering,
            writes_behind: buffer.as_ref().is_some_and(Buffer::writes_behind),
            has_owners: options.gather_writes.filter(|_| access.write).map(|_| has_owners),
            is_atomic: options.atomic,
        };
        tracing::debug!(?path, %description, "opened");

        let (batches, log, steps) = Default::default();
        let shared = Shared {
            rank: team.rank(),
            path: path.to_owned(),
            access,
            pointer,
            stages: Stages {
                batches,
                log,
                steps,
                results: Results::new(sequence),
                buffer,
                cache,
                gather: shares_owners.then_some(Gathered { has_owners, is_leader }),
                carried,
            },
            ranges,
            passes,
            read_ahead: ReadAhead::new(READ_AHEAD.get()).into(),
            has_client_caches,
            locks_cross_caches: has_client_caches
                || store.has_client_cache() && !Context::is_job_on_one_node(),
            store,
            appends: options.append,
            is_among_logs: started.is_among_logs,
            loggers,
            header: options.header.clone(),
            delete_on_close: options
                .delete_on_close
                .then(|| path::absolute(path).unwrap_or_default()),
            replacement,
            state: Default::default(),
        };
        let mut engine = Engine { shared: shared.into(), mode: Mode::default() };
        engine.change_mode(|engine| engine.mode.is_atomic = options.atomic);
        engine.join_fence();
        if access.write && engine.stages.any(|it| it.is_transparent()) {
            engine.join_timer();
        }
        team.own(Arc::new(engine.clone()));
        let own = OwnPointer::new(started.position, options.append);
        File { team, engine, two_phase, pool, own, description, twin: Default::default() }
    }

    fn file_locks(&self) -> bool {
        self.options.file_locks.or(self.environment.variables.file_locks).unwrap_or_default()
    }
}
