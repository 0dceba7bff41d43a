//! Opening, in an order in which no failure costs the user a byte.

use std::io::ErrorKind;
use std::iter;
use std::path::{self, Path};
use std::sync::Arc;

use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;
use nix::errno::Errno;

use super::description::Subfiles;
use super::{Description, File, OpenOptions, OwnPointer, side_file};
use crate::context::transport::Connector;
use crate::context::{Call, Context, Contribution, Environment, Home, Team};
use crate::hash::fingerprint;
use crate::io::{Buffer, Buffering, Contents, Gather, Pool, Shared, TwoPhase, chunk_size};
use crate::protocol::cache::Cache;
use crate::protocol::chunks::Passes;
use crate::protocol::pointer::Pointer;
use crate::protocol::range_table::{RangeTable, Shape};
use crate::protocol::sequence::{Limits, Sequence};
use crate::storage::{
    Access, Creation, FileSystem, PlainFile, Reach, Role, Storage, Trust, refuse_write_back,
};
use crate::subfiling::Replacement;
use crate::{Error, Result, Strategy, procedures, subfiling};

const RANGE_LOCKS: usize = 1024;
const RANGE_LOCKS_PER_RANK: usize = 16;

const SAME_FILE: &str = "every rank must reach the same file, so use a shared file system";

pub fn open<C: Communicator + ?Sized>(
    options: &OpenOptions,
    comm: &C,
    path: &Path,
) -> Result<File> {
    procedures::register();
    let checked = options.mode(Trust::All).map(|_| fingerprint(options));
    let mut team = Team::open(comm, Call::Open, format!("{path:?}"), checked)?;
    let environment = Environment::survey(&mut team, Call::Open)?;
    let variables = &environment.variables;
    let trust = trust(options.client_caches.or(variables.client_caches));
    let (access, creation) = options.mode(trust)?;
    if access.write && trust != Trust::All && !is_alone(&team) {
        let leads_node = team.topology().neighbours()[0] == team.rank();
        let probes = leads_node && !Context::is_job_on_one_node();
        team.agree(Call::Open, if probes { refuse_write_back(path) } else { Ok(()) })?;
    }

    let strategy = options.strategy.or(variables.strategy).unwrap_or_default();
    let ranks = team.size();
    let make_side_file = |team: &mut Team| side_file::create(team, path, trust);
    let mut connector =
        Connector::new(Call::Open, options.routing, &environment).with_side_file(&make_side_file);
    let chunk = match options.buffering {
        Buffering::None => None,
        Buffering::Node => Some(chunk_size(team.topology(), options.buffer_size)?),
    };
    let stations = chunk.filter(|_| team.nodes() > 1).map(|it| connector.stations(&mut team, it));
    let stations = stations.transpose()?.flatten();
    let (home, route) = match &stations {
        Some(stations) if strategy == Strategy::Auto => connector.connect_lent(&mut team, stations),
        _ => connector.connect(&mut team, Pointer::<Home>::layout(strategy, ranks)),
    }?;
    let pointer = Pointer::new(home, strategy);
    let mut connect = |layout| connector.connect(&mut team, layout);
    let capacity =
        options.range_lock_capacity.unwrap_or(RANGE_LOCKS + RANGE_LOCKS_PER_RANK * ranks);
    let shape = Shape::for_ranges(ranks, Shape::check_capacity(capacity)?);
    let passes = Passes::after(RangeTable::<Home>::layout(shape));
    let sequence = Sequence::after(passes.layout(), ranks, Limits::for_ranks(ranks));
    let ranges = RangeTable::new(connect(sequence.layout())?.0, shape);
    let cache = options
        .metadata_cache
        .map(|size| connect(Cache::<Home>::layout(size)?).map(|(home, _)| Cache::new(home, size)));
    let cache = cache.transpose()?;
    let buffer = chunk.map(|chunk| Buffer::new(&mut team, (access, strategy), chunk, stations));
    let buffer = buffer.transpose()?;
    options.tuning.check()?;
    let pool = if access.write { Pool::new(&mut team, Call::Open)? } else { None };
    let begin = || Replacement::begin(&mut team, path, options.subfiling.as_ref(), trust);
    let replacement = options.replace.then(begin).transpose()?.map(Arc::new);
    if let Some(replacement) = &replacement {
        // If a later step fails, dropping the team discards it.
        team.on_close(replacement.clone());
    }
    let has_threads = options.routing.allows_thread(variables) && team.topology().all_have_threads;
    let mut storage = match &options.subfiling {
        None => {
            let replacement = replacement.as_deref();
            Storage::Plain(open_everywhere(
                &mut team,
                path,
                replacement,
                access,
                creation,
                options.role(),
            )?)
        }
        Some(subfiling) => {
            let request = subfiling::Request {
                subfiling,
                access,
                creation,
                truncates: options.truncate,
                role: options.role(),
                replacement: replacement.as_deref(),
                deletes: options.delete_on_close,
                has_threads,
                set_aside: &environment.set_aside,
            };
            Storage::Set(subfiling::open(&mut team, path, request)?)
        }
    };

    let is_spread = team.nodes() > 1;
    let reach = storage.reach().unwrap_or(Reach::AllHosts);
    // One host may be the server of the others, and see a local file system.
    let seen = [storage.file_system() as u64, storage.block_size(), reach as u64];
    let seen = team.max(Call::Open, &seen)?;
    let file_system = FileSystem::from_code(seen[0]);
    let two_phase = TwoPhase::new(&team, options.tuning, &storage, seen[1]);
    // A thread that wrote through a concentrator could wait for one that waits for it.
    let has_owners = is_spread && has_threads && matches!(storage, Storage::Plain(_));
    let block = options.tuning.alignment.map_or(seen[1], |it| it as u64);
    let gather = options.gather_writes.filter(|_| access.write);
    let gather = gather.map(|bytes| Gather::new(&mut team, has_owners, bytes, block));
    let file_locks = options.file_locks.or(variables.file_locks).unwrap_or_default();
    if file_locks {
        storage.lock_transfers();
    }
    let has_client_caches = (is_spread || trust == Trust::None)
        && team.count(Call::Open, storage.has_client_cache())? > 0;

    let ready = gather.iter().try_for_each(|it| it.as_ref().map(drop).map_err(Error::clone));
    let start = team.round(Call::Open, ready.map(|()| Contribution::default()), |_| {
        if let Storage::Plain(file) = &storage
            && options.truncate
            && file.is_regular()
            && file.len()? > 0
        {
            file.set_len(0).and_then(|()| file.publish())?;
        }
        if options.append { pointer.set_alone(|_| storage.len()) } else { Ok(0) }
    });
    let start = start.and_then(|start| {
        if access.write {
            storage.invalidate(true);
        }
        // No rank reads before all have refreshed, which could keep an old page in the cache.
        let refreshes = has_client_caches && access.write && access.read;
        if refreshes {
            team.agree(Call::Open, storage.refresh()).map(|()| start)
        } else {
            Ok(start)
        }
    });
    if start.is_err() {
        let is_new = matches!(&storage, Storage::Plain(file) if file.is_new());
        let removed = if is_new { storage.remove(team.rank()) } else { Ok(()) };
        team.agree(Call::Open, removed.and(storage.release()))?;
    }
    let (start, gather) = (start?, gather.transpose()?);

    if let (Storage::Plain(file), true) = (&mut storage, options.append) {
        file.keep_witness(team.rank() == 0);
    }

    let description = Description {
        strategy,
        route,
        file_locks,
        reach: Reach::from_code(seen[2]),
        subfiles: Subfiles::of(&storage),
        file_system,
        client_caches: has_client_caches,
        is_on_one_node: !is_spread,
        access,
        buffering: options.buffering,
        writes_behind: buffer.as_ref().is_some_and(Buffer::writes_behind),
        gathers_at_owners: gather.as_ref().map(Gather::has_owners),
        is_atomic: options.atomic,
    };
    tracing::debug!(?path, %description, "opened");
    let shared = Arc::new(Shared {
        rank: team.rank(),
        access,
        pointer,
        storage,
        buffer,
        gather,
        kept: Default::default(),
        batches: Default::default(),
        log: Default::default(),
        overdue: Default::default(),
        steps: Default::default(),
        cache,
        ranges,
        passes,
        sequence,
        results: Default::default(),
        latest: Default::default(),
        timer: Default::default(),
        fenced: Default::default(),
        has_client_caches,
        appends: options.append,
        delete_on_close: options.delete_on_close.then(|| path::absolute(path).unwrap_or_default()),
        replacement,
    });
    shared.gather.iter().try_for_each(|gather| gather.serve(&mut team, &shared))?;
    let (view, is_atomic) = (Arc::default(), options.atomic);
    let file = File {
        team,
        contents: Contents { shared, view, views_differ: false, is_atomic },
        two_phase,
        pool,
        own: OwnPointer::new(start.value, options.append),
        path: path.to_owned(),
        description,
        twin: Default::default(),
    };
    file.note_contents();
    file.contents.join_fence(is_alone(&file.team));
    if file.description.writes_behind || file.contents.gather.is_some() {
        file.contents.join_timer();
    }
    Ok(file)
}

/// Which file systems need no care, given what the user said of `client_caches`.
pub fn trust(client_caches: Option<bool>) -> Trust {
    match client_caches {
        Some(true) => Trust::None,
        Some(false) => Trust::All,
        // Even a job on one node may come after one on another.
        None => Trust::Known,
    }
}

/// Whether these ranks are the whole job, on one node. All give the same answer.
fn is_alone(team: &Team) -> bool {
    team.nodes() == 1 && usize::try_from(SimpleCommunicator::world().size()) == Ok(team.size())
}

/// Rank 0 goes first, so that only it can make the file. Collective.
fn open_everywhere(
    team: &mut Team,
    path: &Path,
    replacement: Option<&Replacement>,
    access: Access,
    creation: Creation,
    role: Option<Role>,
) -> Result<PlainFile> {
    // Ranks may spell the path differently, and all report the spelling that failed.
    let named = |error: Error| error.during(Call::Open, Some(path));
    let other = || named(Error::invalid("rank 0 has another file open").hint(SAME_FILE));
    let no_copy = |_: &_| {
        named(
            Error::invalid("the ranks' files differ, in content or in modification time")
                .hint(SAME_FILE),
        )
    };
    if let Some(replacement) = replacement {
        // Any name in the folder leads to the same draft.
        let own = fingerprint(replacement.target().file_name());
        let of_rank_0 = team.round(Call::Open, Ok(Contribution::default()), |_| Ok(own))?.value;
        team.agree(Call::Open, if own == of_rank_0 { Ok(()) } else { Err(other()) })?;
    }
    let draft = replacement.map(Replacement::draft);
    let opened_path = draft.as_deref().unwrap_or(path);
    let refuse_stub = |file: &PlainFile| {
        if file.is_new() || !file.is_regular() || draft.is_some() {
            return Ok(());
        }
        subfiling::searching(access.trust, || subfiling::refuse_stub(path)).map_err(named)
    };

    let rest = |team: &mut Team, first: &mut Option<PlainFile>, may_retry: bool| {
        let later = first.is_none().then(|| PlainFile::open(opened_path, access, Creation::Never));
        let later = later.transpose().map_err(|error| match error.kind() {
            ErrorKind::NotFound => named(error.hint(SAME_FILE)),
            _ => named(error),
        });
        let later = first.iter().try_for_each(refuse_stub).and(later);
        let checked = team.agree(Call::Open, later).and_then(|later| {
            let identity = first.as_ref().map(|file| (0, file.identity()));
            let of_rank_0 = team.gather(Call::Open, identity)?[0].1;
            // Where inodes don't tell, the others may have opened the file that has replaced it.
            let is_unsure =
                may_retry && team.nodes() > 1 && !of_rank_0.file_system().has_common_inodes();
            let differs = later.as_ref().is_some_and(|it| it.identity().differs_from(of_rank_0));
            let own = iter::once(later.as_ref().or(first.as_ref()));
            let differs = match &first {
                _ if differs && access.write => Err(other()),
                Some(first) if is_unsure && first.was_replaced() => Err(Error::os(Errno::ESTALE)),
                _ => Ok(differs),
            };
            subfiling::check_copies(team, differs, own, no_copy).map(|()| later)
        });
        if checked.is_err() {
            let made = first.as_ref().filter(|file| file.is_new());
            team.agree(Call::Open, made.map_or(Ok(()), PlainFile::remove))?;
        }
        checked?.or_else(|| first.take()).ok_or_else(other)
    };
    let open = || subfiling::open_past_commit(opened_path, access, creation)?.claimed(role);
    subfiling::retry_if_replaced(team, || open().map_err(named), rest)
}
