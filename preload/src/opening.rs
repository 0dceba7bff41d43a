//! Opening, and the choice between our file and the library's alone.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::fs;
use std::io::ErrorKind;
use std::mem::{self, ManuallyDrop};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path};
use std::sync::{Arc, LazyLock, Mutex, Once, OnceLock};
use std::time::Instant;

use mpi::Threading;
use mpi::raw::FromRaw;
use mpi::topology::SimpleCommunicator;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sharedfp::drop_in::{Ranks, Refusal, forget_stale_name, takes_layout_hints};
use sharedfp::{Buffering, OpenOptions};
use sharedfp_rma::sync::lock;

use crate::failure::{Failure, Outcome, SUCCESS, ask, check};
use crate::files::{self, Entry};
use crate::library::{
    self, COMM_NULL, COMM_SELF, COMM_WORLD, Comm, ERR_ACCESS, ERR_BAD_FILE, ERR_FILE_EXISTS,
    ERR_NO_SUCH_FILE, ERR_READ_ONLY, FILE_NULL, File, Group, Info, MODE_APPEND, MODE_CREATE,
    MODE_DELETE_ON_CLOSE, MODE_EXCL, MODE_RDONLY, MODE_RDWR, MODE_SEQUENTIAL, MODE_WRONLY,
};
use crate::memory::Packing;
use crate::served::{Agreed, Deferred, Served, name_for_library};
use crate::settings::{Hints, Settings};
use crate::{finish, loaded, placeholder, start};

/// Each may take four communicators: for its handle, a sync, an RMA window and a new context. MPICH has about 2,000 for
/// the program's files and ours.
const MOST_SERVED: u64 = 256;

/// Each also has two descriptors that the program has not reckoned with: for its handle and its claim. So
/// their limit is raised by as many, or where it cannot be, we take an eighth of it.
static SERVED_LIMIT: LazyLock<u64> = LazyLock::new(|| {
    let Rlimit { current: Some(old), maximum } = getrlimit(Resource::Nofile) else {
        return MOST_SERVED;
    };
    let new = (old + 2 * MOST_SERVED).min(maximum.unwrap_or(u64::MAX));
    let raised = setrlimit(Resource::Nofile, Rlimit { current: Some(new), maximum });
    MOST_SERVED.min(raised.map_or(0, |()| new - old).max(old / 8) / 2)
});

/// ROMIO's names for its drivers that take a path of the operating system.
const PLAIN_PREFIXES: [&[u8]; 6] = [b"ufs:", b"nfs:", b"lustre:", b"gpfs:", b"xfs:", b"panfs:"];

/// Stands in for `MPI_COMM_SELF`, whose attributes an opening must not touch: while MPICH 4.0 runs
/// one's hook in `MPI_Finalize`, it keeps those that it has freed in the list.
struct LoneRank(Comm);

// SAFETY: the handle is only passed to MPI, by threads that are in an MPI call.
unsafe impl Send for LoneRank {}
// SAFETY: as for `Send`.
unsafe impl Sync for LoneRank {}

static LONE_RANK: LazyLock<LoneRank> = LazyLock::new(|| {
    let mut comm = COMM_SELF;
    // SAFETY: the program has just passed `MPI_COMM_SELF` to a call.
    let code = unsafe { library::Comm_split(COMM_SELF, 0, 0, &mut comm) };
    LoneRank(if code == SUCCESS { comm } else { COMM_SELF })
});

/// One rank's part in an opening.
struct Opening<'n> {
    comm: Comm,
    is_predefined: bool,
    rank: c_int,
    size: c_int,
    name: &'n CStr,
    mode: c_int,
    /// It is exact once the ranks have met.
    may_span_nodes: bool,
}

pub unsafe fn open(
    comm: Comm,
    name: *const c_char,
    mode: c_int,
    info: Info,
    file: *mut File,
) -> c_int {
    start::prepare();
    let started = Instant::now();
    // SAFETY: the caller's contract, throughout. `file` holds a handle once the opening succeeded.
    unsafe {
        let is_predefined = comm == COMM_WORLD || comm == COMM_SELF;
        let comm = if comm == COMM_SELF && !cfg!(open_mpi) { LONE_RANK.0 } else { comm };
        let Some((rank, size)) = place_in(comm).filter(|_| !name.is_null() && !file.is_null())
        else {
            return library::File_open(comm, name, mode, info, file);
        };
        let may_span_nodes = size > 1 && start::may_span_nodes();
        let mut opening = Opening {
            comm,
            is_predefined,
            rank,
            size,
            name: CStr::from_ptr(name),
            mode,
            may_span_nodes,
        };
        let hints = Hints::of(info).unwrap_or_default();
        // Each rank sees these reasons for itself, and must, since the others may not answer.
        let agreed = match sharedfp_rma::check_thread().map(|()| is_within_world(comm)) {
            Ok(Ok(true)) => opening.agree(hints.clone()),
            Err(_) => Err("it was opened outside MPI_Init and MPI_Finalize".into()),
            Ok(_) => {
                opening.may_span_nodes = true;
                Err("some ranks are of another job, which may not have the drop-in".into())
            }
        };

        let (mut ours, mut deferred) = (None, None);
        if let Ok((agreed, true)) = &agreed {
            match opening.open_alone(agreed, &hints) {
                Ok((placeholder, opened)) => {
                    (*file, ours) = (placeholder, Some(Ok(opened)));
                    deferred = Some(Deferred {
                        prefix: opening.split_name().0.into(),
                        hints,
                        opened: OnceLock::new(),
                    });
                }
                Err(Unopened::Aside(reason)) => ours = Some(Err(reason)),
                Err(Unopened::Failed(placeholder, class)) => {
                    *file = FILE_NULL;
                    // Open MPI runs no handler of the null file on request, but the placeholder has the same.
                    let code = Failure::Refused(class).raise(if cfg!(open_mpi) {
                        placeholder
                    } else {
                        FILE_NULL
                    });
                    placeholder::discard(placeholder);
                    return code;
                }
            }
        }
        if deferred.is_none() {
            *file = FILE_NULL;
            let code = opening.open_in_library(agreed.is_ok(), info, file);
            // On MPICH, a handler can turn a failure's code into success.
            if code != SUCCESS || *file == FILE_NULL {
                // A library may leave other ranks waiting inside its opening, and those cannot be helped.
                return code;
            }
        }
        let agreed = agreed.map(|(agreed, _)| {
            let open = || {
                opening
                    .open_ours(&mut agreed.settings.options())
                    .map_err(|it| opening.step_aside_for(&it))
            };
            let ours = ours.unwrap_or_else(open);
            (agreed, ours)
        });
        opening.register((*file, deferred), agreed, started)
    }
}

/// Why a file that the library has not opened is not ours either.
enum Unopened {
    /// For this reason, the library is to try.
    Aside(String),
    /// It would fail too, with this class. The handle is a placeholder.
    Failed(File, c_int),
}

impl Opening<'_> {
    /// Opens our file, and a placeholder for the program to hold. Collective.
    unsafe fn open_alone(
        &self,
        Agreed { ranks, settings, .. }: &Agreed,
        hints: &Hints,
    ) -> Result<(File, sharedfp::File), Unopened> {
        // SAFETY: the caller's contract.
        let placeholder =
            self.on_comm(|_| unsafe { placeholder::open(ranks.quiet_comm(), self.mode, hints) });
        let has = |flag| self.mode & flag != 0;
        let mut options = settings.options();
        options.create(has(MODE_CREATE)).create_new(has(MODE_CREATE) && has(MODE_EXCL));
        let made = ranks.agree([0; 2], placeholder.map(|_| 0).map_err(Failure::class));
        let reason = match (made, placeholder) {
            (Ok(_), Ok(placeholder)) => {
                match self.open_ours(options.delete_on_close(has(MODE_DELETE_ON_CLOSE))) {
                    Ok(file) => return Ok((placeholder, file)),
                    Err(error) => match class_of(&error, ranks) {
                        Some(class) => return Err(Unopened::Failed(placeholder, class)),
                        None => self.step_aside_for(&error),
                    },
                }
            }
            _ => "the library makes no handle for an empty file in /dev/shm".into(),
        };
        // SAFETY: the handle is open, and only ours.
        placeholder.into_iter().for_each(|file| unsafe { placeholder::discard(file) });
        Err(Unopened::Aside(reason))
    }

    /// Has the library open the file for the program, without what we look after if the ranks `have_agreed`.
    /// Collective.
    unsafe fn open_in_library(&self, have_agreed: bool, info: Info, file: *mut File) -> c_int {
        if !have_agreed && self.mode & MODE_APPEND != 0 {
            // The library is about to ask for the size, and we don't know yet which file it is.
            files::for_each_served(|served| served.flush(true));
        }
        forget_stale_name(self.path());
        // A name that survives `chdir`. Open MPI remembers the folder itself, and crashes on long paths.
        let (prefix, path) = self.split_name();
        let is_anchored =
            self.mode & MODE_DELETE_ON_CLOSE != 0 && !cfg!(open_mpi) && is_plain(prefix);
        let absolute = path::absolute(path).ok().filter(|_| is_anchored);
        let name =
            absolute.and_then(|it| name_for_library(prefix, &it)).unwrap_or(self.name.into());
        // The first flag forbids explicit offsets, and the second sets up the library's own pointer.
        let ours = if have_agreed { MODE_SEQUENTIAL | MODE_APPEND } else { 0 };
        // SAFETY: the caller's contract.
        unsafe { library::File_open(self.comm, name.as_ptr(), self.mode & !ours, info, file) }
    }

    /// Lists the open `handle`, and gives the opening's code. Collective.
    unsafe fn register(
        &self,
        (handle, deferred): (File, Option<Deferred>),
        agreed: Result<(Agreed, Result<sharedfp::File, String>), String>,
        started: Instant,
    ) -> c_int {
        let ours = agreed.as_ref().ok().and_then(|it| it.1.as_ref().ok());
        let named = || fs::metadata(self.path()).ok().map(|it| (it.dev(), it.ino()));
        let inode = ours.map_or_else(named, sharedfp::File::inode);
        files::flush_openings(inode, None, ours.is_none());
        let mut outcome = Ok(());
        let served = agreed.map(|(agreed, ours)| {
            let packing = if loaded::has_device_driver() { Packing::Library } else { Packing::Own };
            let served = Served::new((handle, deferred), self.mode, agreed, &ours);
            outcome = served.start(ours.ok(), packing);
            served.tally.iter().for_each(|tally| tally.add_time(started));
            Arc::new(served)
        });
        let entry = Entry {
            name: self.name.to_string_lossy().into_owned(),
            path: path::absolute(self.path()).unwrap_or_default(),
            inode,
            rank: self.rank,
            writes: self.mode & MODE_RDONLY == 0,
            may_span_nodes: self.may_span_nodes,
            served,
            refuses_pointer: OnceLock::new(),
            is_reported: false.into(),
        };
        files::insert(handle, entry);
        // SAFETY: the handle is open.
        outcome.map_or_else(|failure| unsafe { failure.raise(handle) }, |()| SUCCESS)
    }

    /// Gives all ranks the settings and whether we open the file alone, or all the same reason why it is not
    /// served. Collective.
    fn agree(&mut self, hints: Hints) -> Result<(Agreed, bool), String> {
        const HAS_THREADS: u64 = 1;
        const NEEDS_LAYOUT: u64 = 1 << 32;
        let ranks = self.on_comm(Ranks::new).map_err(|error| error.to_string())?;
        self.may_span_nodes = ranks.nodes() > 1;
        let agree = || {
            if let Some(reason) = ranks.first(self.objection(&ranks).map(|reason| vec![reason]))? {
                return Ok(Err(reason.concat()));
            }
            let hints = hints.agree(&ranks)?;
            // Only the library can give a new file the stripes that its hints ask for.
            let needs_layout = self.rank == 0
                && self.mode & MODE_CREATE != 0
                && hints.ask_for_a_layout()
                && takes_layout_hints(self.path());
            let own = HAS_THREADS * u64::from(start::has_threads())
                + NEEDS_LAYOUT * u64::from(needs_layout);
            match ranks.agree([self.mode.unsigned_abs().into(), 0], Ok(own)) {
                Err(error) if Refusal::of(&error).is_some() => {
                    Ok(Err("the ranks gave different modes".into()))
                }
                all => Ok(Ok((all?, Settings::agree(&ranks, &hints)?))),
            }
        };
        let (all, settings) = agree().unwrap_or_else(|error| Err(self.step_aside_for(&error)))?;
        let is_alone =
            (settings.serves_all || settings.buffering == Buffering::Node) && all < NEEDS_LAYOUT;
        let (has_threads, may_outlast_mpi) = (all % NEEDS_LAYOUT > 0, self.may_outlast_mpi());
        Ok((Agreed { ranks, settings, has_threads, may_outlast_mpi }, is_alone))
    }

    /// Collective.
    fn open_ours(&self, options: &mut OpenOptions) -> sharedfp::Result<sharedfp::File> {
        options.read(self.mode & MODE_WRONLY == 0).write(self.mode & MODE_RDONLY == 0);
        self.on_comm(|comm| options.open(comm, self.path()))
    }

    fn on_comm<T>(&self, body: impl FnOnce(&SimpleCommunicator) -> T) -> T {
        // Threads open files on `MPI_COMM_SELF` at once, which the libraries put up with.
        static ALONE: Mutex<()> = Mutex::new(());
        let _turn = (self.size == 1).then(|| lock(&ALONE));
        body(&ManuallyDrop::new(match self.comm {
            comm if comm == COMM_WORLD => SimpleCommunicator::world(),
            comm if comm == COMM_SELF => SimpleCommunicator::self_comm(),
            // SAFETY: it is a live intra-communicator that is not predefined, and is not freed here.
            comm => unsafe { SimpleCommunicator::from_raw(comm) },
        }))
    }

    /// The name's prefix for the library, with its colon, and the path after that.
    fn split_name(&self) -> (&[u8], &Path) {
        let name = self.name.to_bytes();
        // Open MPI's own MPI-IO has no prefixes.
        let colon = name.iter().position(|&byte| byte == b':').filter(|_| !cfg!(open_mpi));
        let (prefix, path) = name.split_at(colon.map_or(0, |colon| colon + 1));
        (prefix, OsStr::from_bytes(path).as_ref())
    }

    fn path(&self) -> &Path {
        self.split_name().1
    }

    /// This rank's reason to leave the file to the library.
    fn objection(&self, ranks: &Ranks) -> Option<String> {
        if ranks.nodes() > 1 && finish::forbids_threads() {
            return Some("MPI_Finalize has begun; open the file before that".into());
        }
        let has = |flags| self.mode & flags != 0;
        let accesses =
            [MODE_RDONLY, MODE_WRONLY, MODE_RDWR].into_iter().filter(|&it| has(it)).count();
        if accesses != 1
            || has(MODE_RDONLY) && has(MODE_CREATE | MODE_EXCL)
            || has(MODE_RDWR) && has(MODE_SEQUENTIAL)
        {
            return Some("its mode is not valid".into());
        }
        let (prefix, path) = self.split_name();
        let name = self.name.to_string_lossy();
        // Open MPI may have chosen ROMIO, to which a word before a colon is a driver's name.
        let driver =
            name.split_once(':').filter(|it| it.0.bytes().all(|it| it.is_ascii_alphanumeric()));
        let is_unclear = cfg!(open_mpi) && driver.is_some_and(|(_, rest)| Path::new(rest).exists());
        if is_unclear || !is_plain(prefix) {
            return Some("its prefix names a driver of the library; leave that out".into());
        }
        // A device's size does not say where its data ends.
        if self.rank == 0 && fs::metadata(path).is_ok_and(|facts| !facts.is_file()) {
            return Some("it is not a regular file".into());
        }
        let is_full = files::count_served() as u64 >= *SERVED_LIMIT;
        is_full.then(|| format!("{} open files are served already; close some", *SERVED_LIMIT))
    }

    /// The reason to leave the file to the library. A mistyped setting must not go unnoticed.
    fn step_aside_for(&self, error: &sharedfp::Error) -> String {
        static TOLD: Once = Once::new();
        if self.rank == 0 && error.kind() == ErrorKind::InvalidInput {
            TOLD.call_once(|| crate::say(format_args!("leaving files to the library: {error}")));
        }
        error.to_string()
    }

    /// No call tells whether a communicator is a session's.
    fn may_outlast_mpi(&self) -> bool {
        static HAS_SESSIONS: LazyLock<bool> =
            LazyLock::new(|| !library::address_of("PMPI_Session_init\0").is_null());
        *HAS_SESSIONS && !self.is_predefined
    }
}

/// The class of an `error` in opening, if it is about the file, and the library must not try: Open MPI's
/// opening can hang where it fails, and MPICH tells rank 0 nothing of another rank's cause. Otherwise MPICH
/// gets to fail by itself, since only then may a handler change the code.
fn class_of(error: &sharedfp::Error, ranks: &Ranks) -> Option<c_int> {
    let may_be_side_file = ranks.nodes() > 1 && sharedfp_rma::thread_level() != Threading::Multiple;
    match error.raw_os_error()? {
        // MPICH 5 would give the other ranks rank 0's code, which means nothing there.
        libc::EEXIST => Some(ERR_FILE_EXISTS),
        _ if !cfg!(open_mpi) && error.rank().unwrap_or(0) == 0 => None,
        libc::ENOENT => Some(ERR_NO_SUCH_FILE),
        libc::ENAMETOOLONG | libc::ENOTDIR | libc::ELOOP => Some(ERR_BAD_FILE),
        libc::EACCES if !may_be_side_file => Some(ERR_ACCESS),
        libc::EROFS if !may_be_side_file => Some(ERR_READ_ONLY),
        _ => None,
    }
}

fn is_plain(prefix: &[u8]) -> bool {
    prefix.is_empty() || PLAIN_PREFIXES.iter().any(|plain| prefix.eq_ignore_ascii_case(plain))
}

/// This rank and the size, if `comm` is an intra-communicator.
unsafe fn place_in(comm: Comm) -> Option<(c_int, c_int)> {
    // SAFETY: the caller's contract.
    unsafe {
        if comm == COMM_NULL || ask(|is_inter| library::Comm_test_inter(comm, is_inter)).ok()? != 0
        {
            return None;
        }
        let rank = ask(|rank| library::Comm_rank(comm, rank)).ok()?;
        Some((rank, ask(|size| library::Comm_size(comm, size)).ok()?))
    }
}

/// Whether all of `comm`'s processes were started together with this one.
unsafe fn is_within_world(comm: Comm) -> Outcome<bool> {
    // SAFETY: the caller's contract. A handle is plain data, and each is freed once it is made.
    unsafe {
        let [mut own, mut world, mut both]: [Group; 3] = mem::zeroed();
        check(library::Comm_group(comm, &mut own))?;
        check(library::Comm_group(COMM_WORLD, &mut world))?;
        check(library::Group_union(world, own, &mut both))?;
        let size = |group| ask(|size| library::Group_size(group, size));
        let is_within = size(both)? == size(world)?;
        [own, world, both].iter_mut().try_for_each(|group| check(library::Group_free(group)))?;
        Ok(is_within)
    }
}
