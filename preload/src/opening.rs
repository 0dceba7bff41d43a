//! Opening and closing, and the choice between our file and the library's alone.

use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::io::ErrorKind;
use std::mem::{self, ManuallyDrop};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path};
use std::sync::{Arc, LazyLock, Mutex, Once, OnceLock};
use std::{env, fs};

use mpi::raw::FromRaw;
use mpi::topology::SimpleCommunicator;
use sharedfp::drop_in::{Ranks, Variable, forget_stale_name};
use sharedfp_rma::sync::lock;

use crate::failure::{Failure, Outcome, SUCCESS, ask, check};
use crate::files::{self, Entry};
use crate::library::{
    self, COMM_NULL, COMM_SELF, COMM_WORLD, Comm, File, Group, Info, MODE_APPEND,
    MODE_DELETE_ON_CLOSE, MODE_RDONLY, MODE_RDWR, MODE_SEQUENTIAL, MODE_WRONLY,
};
use crate::memory::Packing;
use crate::served::Served;
use crate::settings::{Hints, Settings};
use crate::{finish, loaded, start};

/// Each may take a communicator, for an RMA window or for a new context. MPICH has about 2,000 for
/// the program's files and ours.
const MOST_SERVED: usize = 256;

/// ROMIO's names for its drivers that take a path of the operating system.
const PLAIN_PREFIXES: [&[u8]; 6] = [b"ufs:", b"nfs:", b"lustre:", b"gpfs:", b"xfs:", b"panfs:"];

static STATS: LazyLock<bool> =
    LazyLock::new(|| start::read(&Variable::switch(&["SHAREDFP_STATS"])) == Some(true));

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
    // SAFETY: the caller's contract, throughout. `file` holds a handle once the opening succeeded.
    unsafe {
        let is_predefined = comm == COMM_WORLD || comm == COMM_SELF;
        let comm = if comm == COMM_SELF && !cfg!(open_mpi) { LONE_RANK.0 } else { comm };
        let open = |name, mode| library::File_open(comm, name, mode, info, file);
        let is_misuse = name.is_null() || mode & MODE_SEQUENTIAL != 0 && mode & MODE_RDWR != 0;
        let Some((rank, size)) = place_in(comm).filter(|_| !is_misuse) else {
            return open(name, mode);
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
        // Each rank sees these reasons for itself, and must, since the others may not answer.
        let agreed = match sharedfp_rma::check_thread().map(|()| is_within_world(comm)) {
            Ok(Ok(true)) => opening.agree(Hints::of(info).unwrap_or_default()),
            Err(_) => Err("it was opened outside MPI_Init and MPI_Finalize".into()),
            Ok(_) => {
                opening.may_span_nodes = true;
                Err("some ranks are of another job, which may not have the drop-in".into())
            }
        };
        if agreed.is_err() && mode & MODE_APPEND != 0 {
            // The library is about to ask for the size, and we don't know yet which file it is.
            files::for_each_served(Served::flush);
        }
        forget_stale_name(opening.path());
        let anchored = opening.anchored();
        // The library goes first, since it creates the file with the hints' stripes and permissions.
        // The first flag forbids explicit offsets, and the second sets up the library's own pointer.
        let ours = if agreed.is_ok() { MODE_SEQUENTIAL | MODE_APPEND } else { 0 };
        let code = open(anchored.as_deref().map_or(name, CStr::as_ptr), mode & !ours);
        if code != SUCCESS {
            // A library may leave other ranks waiting inside its opening, and those cannot be helped.
            return code;
        }
        let inode = fs::metadata(opening.path()).ok().map(|it| (it.dev(), it.ino()));
        files::flush_openings(inode, None);
        let mut started = Ok(());
        let served = agreed.map(|(ranks, settings)| {
            let ours = opening.open_ours(settings);
            let packing = if loaded::has_device_driver() { Packing::Library } else { Packing::Own };
            let served = Served::new(*file, mode, ranks, settings, opening.may_outlast_mpi());
            started = served.start(ours, packing);
            Arc::new(served)
        });
        let entry = Entry {
            name: opening.name.to_string_lossy().into_owned(),
            path: path::absolute(opening.path()).unwrap_or_default(),
            inode,
            rank,
            writes: mode & MODE_RDONLY == 0,
            may_span_nodes: opening.may_span_nodes,
            served,
            refuses_pointer: OnceLock::new(),
        };
        files::insert(*file, entry);
        started.map_or_else(|failure| failure.raise(*file), |()| SUCCESS)
    }
}

impl Opening<'_> {
    /// Gives all ranks the settings, or all the same reason why the file is not served. Collective.
    fn agree(&mut self, hints: Hints) -> Result<(Ranks, Settings), String> {
        let ranks = self.on_comm(Ranks::new).map_err(|error| error.to_string())?;
        self.may_span_nodes = ranks.nodes() > 1;
        let objection = ranks.first(self.objection(&ranks).map(|reason| vec![reason]));
        let agreed = objection.and_then(|objection| match objection {
            Some(reason) => Ok(Err(reason.concat())),
            None => Settings::agree(&ranks, hints).map(Ok),
        });
        let settings = agreed.unwrap_or_else(|error| Err(self.step_aside_for(&error)))?;
        Ok((ranks, settings))
    }

    /// Collective.
    fn open_ours(&self, settings: Settings) -> Result<sharedfp::File, String> {
        let mut options = settings.options();
        options.read(self.mode & MODE_WRONLY == 0).write(self.mode & MODE_RDONLY == 0);
        let opened = self.on_comm(|comm| options.open(comm, self.path()));
        opened.map_err(|error| self.step_aside_for(&error))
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
        let is_full = files::count_served() >= MOST_SERVED;
        is_full.then(|| format!("{MOST_SERVED} open files are served already; close some"))
    }

    /// The reason to leave the file to the library. A mistyped setting must not go unnoticed.
    fn step_aside_for(&self, error: &sharedfp::Error) -> String {
        static TOLD: Once = Once::new();
        if self.rank == 0 && error.kind() == ErrorKind::InvalidInput {
            TOLD.call_once(|| crate::say(format_args!("leaving files to the library: {error}")));
        }
        error.to_string()
    }

    /// A name that survives `chdir`, for a file that the library would delete by its relative one.
    fn anchored(&self) -> Option<CString> {
        let (prefix, path) = self.split_name();
        // Open MPI remembers the folder itself, and crashes on long paths.
        if self.mode & MODE_DELETE_ON_CLOSE == 0 || cfg!(open_mpi) || !is_plain(prefix) {
            return None;
        }
        let folder = env::current_dir().ok().filter(|folder| folder.exists())?;
        let path = folder.join(path).into_os_string().into_vec();
        // What precedes a first colon is taken for a driver's name.
        let is_usable =
            (!prefix.is_empty() || !path.contains(&b':')) && path.len() < libc::PATH_MAX as usize;
        CString::new([prefix, &path].concat()).ok().filter(|_| is_usable)
    }

    /// No call tells whether a communicator is a session's.
    fn may_outlast_mpi(&self) -> bool {
        static HAS_SESSIONS: LazyLock<bool> =
            LazyLock::new(|| !library::address_of("PMPI_Session_init\0").is_null());
        *HAS_SESSIONS && !self.is_predefined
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

pub unsafe fn close(file: *mut File) -> c_int {
    // SAFETY: the caller's contract.
    unsafe {
        // It goes first, because another thread's opening may get the same handle at once.
        let entry = file.as_ref().and_then(|&file| files::remove(file));
        let ours = entry.as_deref().map_or(Ok(()), finish);
        let ours = ours.map_err(|failure| Failure::Raised(failure.raise(*file)));
        let theirs = check(library::File_close(file));
        // The other openings may have read ahead what the ranks went on to write through this one.
        entry.filter(|it| it.writes).inspect(|it| files::flush_openings(it.inode, None));
        theirs.and(ours).map_or_else(Failure::code, |()| SUCCESS)
    }
}

fn finish(Entry { name, rank, served, .. }: &Entry) -> Outcome {
    if *STATS {
        match served.as_ref().map_or_else(|reason| (None, reason.clone()), |it| it.statistics()) {
            (Some(calls), path) => {
                crate::say(format_args!("served {calls} calls on {name:?}, rank {rank}: {path}"))
            }
            (None, reason) => {
                crate::say(format_args!("stock pointer on {name:?}, rank {rank}: {reason}"))
            }
        }
    }
    served.as_ref().map_or(Ok(()), |served| served.close())
}
