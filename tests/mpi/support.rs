use std::fmt::Debug;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytemuck::Pod;
use mpi::Threading;
use sharedfp::lock::LockOptions;
use sharedfp::{Buffering, Error, File, OpenOptions, Strategy, Transport};
use sharedfp_rma::{Comm, LockAllWindow, thread_level};
use sharedfp_testkit::{Rank, across_hosts, cluster, stored};

/// Across hosts these are 2 hosts of 1 rank, 3 of 1, and 2 of 2.
pub const SEVERAL: &[usize] = &[2, 3, 4];
pub const SIZES: &[usize] = &[1, 2, 3, 4];
pub const STRATEGIES: [Strategy; 2] = [Strategy::Auto, Strategy::QueueLock];

/// One way to open a file, and a path of its own.
pub struct Setup {
    pub options: OpenOptions,
    pub strategy: Strategy,
    pub buffering: Buffering,
    pub path: PathBuf,
}

impl Setup {
    /// Opens a file that holds `content`, for reading and writing.
    pub fn open(&self, job: &Rank, content: &[u8]) -> File {
        self.fill(job, content);
        self.options.clone().read(true).write(true).open(&job.world, &self.path).unwrap()
    }

    pub fn fill(&self, job: &Rank, content: &[u8]) {
        job.barrier();
        if job.rank == 0 {
            fs::write(&self.path, content).unwrap();
        }
        job.barrier();
    }

    /// Closes `file`, and returns what it holds.
    pub fn finish(&self, file: File) -> Vec<u8> {
        file.close().unwrap();
        read_stored(&self.path)
    }
}

/// What the file system's server holds at `path`.
pub fn read_stored(path: impl AsRef<Path>) -> Vec<u8> {
    fs::read(stored(path)).unwrap()
}

/// Collective. Syncs where the manual asks for that before one rank uses another's bytes. Hosts that
/// share one cache go without, which is the harder test.
pub fn sync_between_caches(file: &mut File) {
    if cluster::is_running() && file.needs_sync() {
        file.sync().unwrap();
    }
}

fn transports(job: &Rank) -> Vec<Transport> {
    if !across_hosts() || job.size == 1 {
        vec![Transport::SharedMemory, Transport::Rma, Transport::Served]
    } else if has_windows(job) {
        vec![Transport::Rma, Transport::Served]
    } else {
        vec![Transport::Served]
    }
}

/// Debian's Open MPI 4.1 has none over TCP.
pub fn has_windows(job: &Rank) -> bool {
    LockAllWindow::<u64>::allocate(&job.world, 1).is_ok()
}

/// It has no extended attributes, and its server does not know which files are open.
pub fn is_on_nfs_3() -> bool {
    cluster::file_system().is_some_and(|it| it.starts_with("nfs3"))
}

/// Where locks bind one host only, no opening can know of another host's.
pub fn hosts_share_locks() -> bool {
    cluster::file_system().as_deref() != Some("nfs3-nolock")
}

/// Whether a side file cannot join the hosts. If so, checks that an opening with one is refused.
pub fn refuses_side_files(job: &Rank) -> bool {
    if !hosts_share_locks() {
        let mut options = File::options();
        options.write(true).create(true).transport(Transport::SideFile);
        let opened = options.open(&job.world, job.dir.join("refused"));
        assert_says(&same_error(job, opened, ErrorKind::Unsupported), "from host to host");
    }
    !hosts_share_locks()
}

/// Whether a server, a window or a side file joins the hosts. If none does, checks the refusal.
pub fn has_route(job: &Rank) -> bool {
    thread_level() == Threading::Multiple || has_windows(job) || !refuses_side_files(job)
}

/// Both strategies, on every transport that can join the job's ranks, and with the smallest buffer.
pub fn setups(job: &Rank) -> impl Iterator<Item = Setup> + use<> {
    let unbuffered = transports(job).into_iter().map(|transport| (transport, Buffering::None));
    each_strategy(job, unbuffered.chain([(Transport::Auto, Buffering::Node)]).collect())
}

/// Both strategies, on the transport that they choose.
pub fn default_setups(job: &Rank) -> impl Iterator<Item = Setup> + use<> {
    each_strategy(job, vec![(Transport::Auto, Buffering::None)])
}

fn each_strategy(
    job: &Rank,
    ways: Vec<(Transport, Buffering)>,
) -> impl Iterator<Item = Setup> + use<> {
    let (dir, size) = (job.dir.clone(), job.size);
    let pairs = ways.into_iter().flat_map(|way| STRATEGIES.map(|strategy| (strategy, way)));
    pairs.map(move |(strategy, (transport, buffering))| {
        let name = format!("{strategy:?}-{transport:?}-{buffering:?}");
        // Shown when the job fails.
        eprintln!("{name}");
        let mut options = File::options();
        options.strategy(strategy).transport(transport).buffering(buffering);
        if buffering == Buffering::Node {
            options.buffer_size(6144 * size);
        }
        Setup { options, strategy, buffering, path: dir.join(name) }
    })
}

/// Options for locks, on every transport that can join the job's ranks.
pub fn lock_setups(job: &Rank) -> impl Iterator<Item = LockOptions> + use<> {
    transports(job).into_iter().map(|transport| {
        eprintln!("{transport:?}");
        LockOptions::new().transport(transport).clone()
    })
}

/// The same, and RMA with no thread to answer, as in a program that has not asked MPI for threads.
pub fn lock_paths(job: &Rank) -> impl Iterator<Item = LockOptions> + use<> {
    let threadless =
        transports(job).contains(&Transport::Rma).then_some(()).into_iter().map(|()| {
            eprintln!("Rma with no thread");
            LockOptions::new().transport(Transport::Rma).progress_thread(false).clone()
        });
    lock_setups(job).chain(threadless)
}

pub fn gather<T: Pod>(job: &Rank, value: T) -> Vec<T> {
    Comm::duplicate(&job.world).unwrap().all_gather(value).unwrap()
}

/// Checks that all ranks got one and the same error, of `kind`.
#[track_caller]
pub fn same_error<T: Debug>(job: &Rank, result: sharedfp::Result<T>, kind: ErrorKind) -> Error {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    let text = error.to_string();
    let mut padded = [0u8; 2048];
    padded[..text.len()].copy_from_slice(text.as_bytes());
    assert!(gather(job, padded).iter().all(|theirs| *theirs == padded), "{text}");
    error
}

#[track_caller]
pub fn assert_says(error: &Error, words: &str) {
    assert!(error.to_string().contains(words), "no {words:?} in: {error}");
}

/// Checks the shared pointer, while all ranks stand still.
#[track_caller]
pub fn assert_pointer(job: &Rank, file: &File, expected: u64) {
    job.barrier();
    assert_eq!(file.position_shared().unwrap(), expected);
    job.barrier();
}

/// A line that says who wrote it, of a length that varies.
pub fn record(writer: usize, index: usize) -> Vec<u8> {
    format!("{writer} {index} {}\n", "x".repeat((writer * 7 + index * 13) % 90)).into_bytes()
}

/// Checks that `content` is each writer's first `count` records, whole and in its own order.
#[track_caller]
pub fn assert_records(content: &[u8], writers: usize, count: usize) {
    let mut seen = vec![0; writers];
    for line in content.split_inclusive(|&byte| byte == b'\n') {
        let text = String::from_utf8_lossy(line);
        let writer: usize = text.split(' ').next().unwrap().parse().expect(&text);
        assert_eq!(line, record(writer, seen[writer]));
        seen[writer] += 1;
    }
    assert_eq!(seen, vec![count; writers]);
}

/// What the server holds in `dir`.
pub fn listing(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(stored(dir)).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| dir.join(entry.unwrap().file_name())).collect();
    paths.sort();
    paths
}

/// Waits with no MPI call.
pub fn stay_out_of_mpi_until(condition: impl Fn() -> bool) {
    while !condition() {
        std::thread::sleep(Duration::from_millis(1));
    }
}
