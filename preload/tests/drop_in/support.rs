//! Compiles the programs, runs them under the drop-in, and reads what it printed.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};
use std::{env, fs};

use sharedfp_testkit::{Launch, across_hosts, build, cluster};
use tempfile::TempDir;

pub const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");

/// `SHAREDFP_SERVE` and `SHAREDFP_BUFFERING`. All but the first serve all calls, and the third is the default.
pub const MODES: [[&str; 2]; 4] =
    [["pointer", "none"], ["pointer", "node"], ["all", "none"], ["all", "node"]];

/// The drop-in, which cargo builds beside the test's own binary.
pub fn library() -> PathBuf {
    env::current_exe().unwrap().with_file_name("libsharedfp_preload.so")
}

pub fn library_is(name: &str) -> bool {
    let version = mpi::environment::library_version().unwrap();
    version.split_whitespace().collect::<Vec<_>>().join(" ").starts_with(name)
}

/// The compiler wrapper, such as `mpifort`, of the MPI library that the drop-in was built for.
pub fn wrapper(name: &str) -> String {
    let (before, after) = build::MPICC.rsplit_once("mpicc").unwrap();
    format!("{before}{name}{after}")
}

/// Compiles a file in [`PROGRAMS`], once for each `name`, which the program gets.
pub fn compile(name: &str, wrapper_name: &str, source: &str, flags: &[&str]) -> PathBuf {
    static BUILT: Mutex<BTreeMap<String, Arc<OnceLock<PathBuf>>>> = Mutex::new(BTreeMap::new());
    let built = BUILT.lock().unwrap().entry(name.into()).or_default().clone();
    let compile = || {
        let folder = library().with_file_name("drop_in_programs").join(name);
        fs::create_dir_all(&folder).unwrap();
        let mut command = Command::new(wrapper(wrapper_name));
        command.arg(Path::new(PROGRAMS).join(source)).args(["-o", name]).args(flags);
        build::run(command.current_dir(&folder));
        folder.join(name)
    };
    built.get_or_init(compile).clone()
}

/// A job under the drop-in, which starts in an empty folder.
pub struct Job {
    launch: Launch,
    dir: TempDir,
}

impl Job {
    /// On this host in any case.
    pub fn ranks(ranks: usize) -> Self {
        let mut launch = Launch::ranks(ranks);
        launch.on_one_host();
        Self::new(launch)
    }

    /// Puts its folder on this machine's own disk, of which all test hosts have one cache.
    pub fn on_a_local_disk(self) -> Self {
        Self { dir: tempfile::tempdir().unwrap(), ..self }
    }

    /// Across the test hosts, if there are any.
    /// `make test-hosts` runs the tests that have `any_hosts` in their names.
    pub fn on_any_hosts(ranks: usize) -> Self {
        let job = Self::new(Launch::ranks(ranks));
        match across_hosts() && library_is("MPICH Version: 4.0") {
            true => job.variable("FINALIZE_MAY_HANG", "1"),
            false => job,
        }
    }

    /// With no launcher.
    pub fn alone() -> Self {
        Self::new(Launch::alone())
    }

    fn new(launch: Launch) -> Self {
        let job = Self { launch, dir: cluster::shared_dir() };
        job.variable("LD_PRELOAD", library()).variable("SHAREDFP_STATS", "1")
    }

    /// Sets an environment variable in every rank. The last value given counts.
    pub fn variable(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.launch.variable(name, value);
        self
    }

    /// Takes one of [`MODES`].
    pub fn mode(self, [serve, buffering]: [&str; 2]) -> Self {
        self.variable("SHAREDFP_SERVE", serve).variable("SHAREDFP_BUFFERING", buffering)
    }

    /// Passes if the job exits with status 0.
    pub fn run(self, program: impl AsRef<Path>, arguments: &[&str]) -> Report {
        let report = self.run_to_any_end(program, arguments);
        assert!(report.success, "{}", report.output);
        report
    }

    pub fn run_to_any_end(self, program: impl AsRef<Path>, arguments: &[&str]) -> Report {
        let in_folder = ["-C".as_ref(), self.dir.path().as_os_str(), program.as_ref().as_os_str()];
        let arguments = in_folder.into_iter().chain(arguments.iter().map(OsStr::new));
        let finished = self.launch.run("env", arguments);
        let stats = finished.output.lines().filter_map(Stat::parse).collect();
        // Under `FINALIZE_MAY_HANG`, a rank says this once all have passed, and then sets an alarm.
        let success = finished.success || finished.output.contains("only MPI_Finalize is left");
        Report { success, output: finished.output, stats, dir: self.dir }
    }
}

/// What one rank printed on closing one file.
#[derive(Debug)]
pub struct Stat {
    pub file: String,
    pub rank: usize,
    /// `None` if the file was left to the stock pointer.
    pub calls: Option<u64>,
    /// The path that the calls took, or the reason for the stock pointer.
    pub detail: String,
}

impl Stat {
    fn parse(line: &str) -> Option<Self> {
        let (_, line) = line.split_once("sharedfp: ")?;
        let (outcome, rest) = line.split_once(" on \"")?;
        let calls = match outcome {
            "stock pointer" => None,
            _ => Some(outcome.strip_prefix("served ")?.strip_suffix(" calls")?.parse().ok()?),
        };
        let (file, rest) = rest.split_once("\", rank ")?;
        let (rank, detail) = rest.split_once(": ")?;
        Some(Self { file: file.into(), rank: rank.parse().ok()?, calls, detail: detail.into() })
    }
}

/// What a job left.
pub struct Report {
    pub success: bool,
    /// Its standard output and standard error.
    pub output: String,
    pub stats: Vec<Stat>,
    pub dir: TempDir,
}

impl Report {
    /// Where a file of the job's folder is, past all clients' caches.
    pub fn path(&self, file: impl AsRef<Path>) -> PathBuf {
        cluster::stored(self.dir.path().join(file))
    }

    /// The bytes of a file in the job's folder.
    pub fn read(&self, file: impl AsRef<Path>) -> Vec<u8> {
        let path = self.path(file);
        fs::read(&path).unwrap_or_else(|error| panic!("{path:?}: {error}\n{}", self.output))
    }

    /// The lines for `file`, by rank, and within a rank in the order of closing.
    pub fn stats_of(&self, file: &str) -> Vec<&Stat> {
        let mut stats: Vec<_> = self.stats.iter().filter(|stat| stat.file == file).collect();
        stats.sort_by_key(|stat| stat.rank);
        stats
    }

    /// Each closing of `file` was served, with these numbers of calls, in the order of `stats_of`.
    #[track_caller]
    pub fn assert_served(&self, file: &str, calls: &[u64]) {
        let served: Vec<_> = self.stats_of(file).iter().map(|stat| stat.calls).collect();
        let expected: Vec<_> = calls.iter().copied().map(Some).collect();
        assert_eq!(served, expected, "calls on {file:?}\n{}", self.output);
    }

    /// `file` was closed so many times, each left to the stock pointer for this reason.
    #[track_caller]
    pub fn assert_stock(&self, file: &str, closings: usize, reason: &str) {
        let stats = self.stats_of(file);
        let is_stock = |stat: &&Stat| stat.calls.is_none() && stat.detail.contains(reason);
        assert!(stats.len() == closings && stats.iter().all(is_stock), "{file:?}\n{}", self.output);
    }
}
