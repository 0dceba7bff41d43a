//! Runs a `#[test]` as a real MPI job.
//!
//! The test launches its own binary under `mpiexec`, filtered to itself. In each rank the same
//! call then runs the body and leaves a marker file, and the launching process counts those.
//!
//! | Variable | Sets |
//! |---|---|
//! | `TESTKIT_SIZE` | `smallest` or `largest`: only that one of a test's jobs, and one rank only if it has no other |
//! | `TESTKIT_HOSTS=1` | Jobs run on test hosts |
//! | `TESTKIT_TIME_LIMIT` | Each job's limit, in seconds |
//! | `TESTKIT_WRAPPER` | A program to run each rank in |
//!
//! Under `scripts/cluster`, a job's `dir` is on its host's own mount, and set-up goes through rank 0's. Check
//! bytes at [`stored`], and let ranks signal each other in `coherent_dir`, which no host caches.

pub mod build;
pub mod cluster;
mod launch;
pub mod shapes;
pub mod signals;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, panic, process, thread};

use mpi::Threading;
use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};
use proptest::test_runner::{Config as ProptestConfig, RngSeed};

pub use cluster::stored;
pub use launch::{Finished, Launch, across_hosts, is_open_mpi};

const SCRATCH: &str = "TESTKIT_SCRATCH";
/// Left by a rank that passed, and then found `MPI_Finalize` stuck.
const GAVE_UP: &str = "gave-up";
const DIR: &str = "TESTKIT_DIR";
const RANKS: &str = "TESTKIT_RANKS";
const JOB: &str = "TESTKIT_JOB";

/// Runs `body` in one job of each size, at `MPI_THREAD_MULTIPLE`.
pub fn on_ranks(sizes: &[usize], body: impl FnOnce(&mut Rank)) {
    Job::new(sizes).run(body);
}

/// A number that the environment may set, to make a test longer than it is by default.
pub fn setting(variable: &str, default: usize) -> usize {
    let parse = |text: String| text.parse().unwrap_or_else(|error| panic!("{variable}: {error}"));
    env::var(variable).map_or(default, parse)
}

/// Settings for a property test that tries the same `cases` inputs in every run.
pub fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(0x5eed);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// One rank's view of a running job.
pub struct Rank {
    /// `MPI_COMM_WORLD`.
    pub world: SimpleCommunicator,
    /// This process's rank in it.
    pub rank: usize,
    /// Its size.
    pub size: usize,
    /// Which of its test's jobs this is, counting from 0.
    pub job_number: usize,
    /// A folder that all ranks share, empty at the start. In a cluster it is on the host's own
    /// mount, and [`stored`] leads past the caches.
    pub dir: PathBuf,
    /// Another such folder, which no host caches. It is for files by which ranks signal each other.
    pub coherent_dir: PathBuf,
    /// A folder that is a different, empty one on each test host.
    pub private_dir: PathBuf,
    universe: Option<Universe>,
}

impl Rank {
    /// Waits for all ranks, giving the core away meanwhile.
    pub fn barrier(&self) {
        let mut request = self.world.immediate_barrier();
        while let Err(pending) = request.test() {
            request = pending;
            thread::yield_now();
        }
    }

    /// Leaves `MPI_Finalize` to whoever drops the result.
    pub fn take_universe(&mut self) -> Option<Universe> {
        self.universe.take()
    }

    /// Calls `MPI_Finalize` without meeting the other ranks first.
    pub fn finalize_at_once(&mut self) {
        self.universe = None;
    }

    /// Calls `MPI_Finalize`, if that is still to do.
    pub fn finalize(&mut self) {
        if let Some(universe) = self.universe.take() {
            self.barrier();
            if finalize_may_hang() {
                // That makes it rare: it takes a peer that is still polling.
                thread::sleep(Duration::from_millis(200));
            }
            drop(universe);
        }
    }
}

impl std::fmt::Debug for Rank {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rank {} of {}", self.rank, self.size)
    }
}

/// How to run a test's body. A test makes one call of `run` or `run_to_failure`.
#[derive(Debug)]
pub struct Job {
    sizes: Vec<usize>,
    threading: Threading,
    launcher: bool,
    one_host: bool,
    spread: bool,
    round_robin: bool,
    variables: Vec<(String, String)>,
}

impl Job {
    /// One job of each of these sizes.
    pub fn new(sizes: &[usize]) -> Self {
        Self {
            sizes: sizes.to_vec(),
            threading: Threading::Multiple,
            launcher: true,
            one_host: false,
            spread: true,
            round_robin: false,
            variables: Vec::new(),
        }
    }

    /// One process, started with no launcher.
    pub fn singleton() -> Self {
        Self { launcher: false, ..Self::new(&[1]) }
    }

    /// Makes this a job for one host, which the run across hosts does not repeat.
    pub fn on_one_host(self) -> Self {
        Self { one_host: true, ..self }
    }

    /// Keeps the ranks on the first host, also in the run across hosts.
    pub fn on_first_host(self) -> Self {
        Self { spread: false, ..self }
    }

    /// Across hosts, deals the ranks out in turn: of four, ranks 0 and 2 share a host.
    pub fn round_robin(self) -> Self {
        Self { round_robin: true, ..self }
    }

    /// Asks MPI for this thread level.
    pub fn threading(self, threading: Threading) -> Self {
        Self { threading, ..self }
    }

    /// Sets an environment variable in every rank.
    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Passes if every rank gets through `body` in time.
    pub fn run(self, body: impl FnOnce(&mut Rank)) {
        self.launch(body, |size, finished, scratch, _| {
            let passed = (0..size).filter(|&rank| marker(scratch, rank).exists()).count();
            let ended = finished.success || scratch.join(GAVE_UP).exists();
            assert!(ended && passed == size, "{passed} of {size} passed");
        });
    }

    /// Expects the job to die, and then lets `check` look at its folder.
    pub fn run_to_failure(self, body: impl FnOnce(&mut Rank), check: impl Fn(usize, &Path)) {
        self.launch(body, |size, finished, _, dir| {
            assert!(!finished.success, "the job of {size} survived");
            check(size, dir);
        });
    }

    fn launch(self, body: impl FnOnce(&mut Rank), judge: impl Fn(usize, Finished, &Path, &Path)) {
        if let Some(scratch) = env::var_os(SCRATCH) {
            return self.run_as_rank(Path::new(&scratch), body);
        }
        let test = thread::current().name().expect("a test's thread has its name").to_owned();
        // What stays on one host in any case, the plain run has covered.
        let is_due = |&&size: &&usize| !across_hosts() || size > 1 && !self.one_host;
        let sizes = chosen(self.sizes.iter().filter(is_due).copied());
        for (number, size) in sizes.into_iter().enumerate() {
            let scratch = tempfile::tempdir().unwrap();
            let dir = cluster::shared_dir();
            fs::create_dir(scratch.path().join("coherent")).unwrap();
            let mut launch = if self.launcher { Launch::ranks(size) } else { Launch::alone() };
            launch.variable(SCRATCH, scratch.path()).variable(RANKS, size.to_string());
            launch.variable(JOB, number.to_string()).variable(DIR, dir.path());
            launch.round_robin = self.round_robin;
            launch.spread &= self.spread;
            fs::create_dir(scratch.path().join("private")).unwrap();
            launch.private_dir = Some(scratch.path().join("private"));
            for (name, value) in &self.variables {
                launch.variable(name, value);
            }
            let program = env::current_exe().unwrap();
            let finished = launch.run(program, arguments(&test));
            // Shown if the test fails.
            println!("{finished}");
            judge(size, finished, scratch.path(), dir.path());
        }
    }

    fn run_as_rank(self, scratch: &Path, body: impl FnOnce(&mut Rank)) {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            report(panic);
            // The launcher then ends the other ranks. To unwind, a test calls `resume_unwind`.
            process::exit(101);
        }));
        disregard_harness();
        let (universe, level) = mpi::initialize_with_threading(self.threading).unwrap();
        assert_eq!(level, self.threading);
        let world = universe.world();
        let (rank, size) = (world.rank().try_into().unwrap(), world.size().try_into().unwrap());
        let expected: usize = env::var(RANKS).unwrap().parse().unwrap();
        assert_eq!(size, expected, "the launcher is of another MPI library; set MPIEXEC");
        let dir = env::var_os(DIR).unwrap().into();
        let (coherent_dir, private_dir) = (scratch.join("coherent"), scratch.join("private"));
        let (job_number, universe) = (env::var(JOB).unwrap().parse().unwrap(), Some(universe));
        let mut this =
            Rank { world, rank, size, job_number, dir, coherent_dir, private_dir, universe };
        body(&mut this);
        fs::write(marker(scratch, rank), "").unwrap();
        if this.universe.is_some() && finalize_may_hang() {
            this.barrier();
            let gave_up = scratch.join(GAVE_UP);
            thread::spawn(move || {
                thread::sleep(Duration::from_secs(3));
                fs::write(gave_up, "").unwrap();
                process::exit(1);
            });
        }
        this.finalize();
    }
}

/// Keeps the harness's main thread from counting as one of the program's, beside which no deadlock is
/// certain. It comes before the start of MPI.
pub fn disregard_harness() {
    sharedfp_rma::threads::disregard_others();
}

/// Has a test binary run only `test`.
pub fn arguments(test: &str) -> [&str; 3] {
    ["--exact", test, "--nocapture"]
}

/// All of a test's job sizes, or the one that `TESTKIT_SIZE` asks for.
fn chosen(sizes: impl Iterator<Item = usize>) -> Vec<usize> {
    match env::var("TESTKIT_SIZE").ok().as_deref() {
        None => sizes.collect(),
        // One rank alone would test little.
        Some("smallest") => Vec::from_iter(sizes.min_by_key(|&size| (size == 1, size))),
        Some("largest") => Vec::from_iter(sizes.max()),
        Some(other) => panic!("TESTKIT_SIZE is smallest or largest, not {other:?}"),
    }
}

/// MPICH 4.0 over TCP can hang in `MPI_Finalize`, in any program.
fn finalize_may_hang() -> bool {
    let version = mpi::environment::library_version().unwrap();
    let mut words = version.split_whitespace();
    across_hosts()
        && words.next() == Some("MPICH")
        && words.nth(1).is_some_and(|v| v.starts_with("4.0"))
}

fn marker(scratch: &Path, rank: usize) -> PathBuf {
    scratch.join(format!("passed-{rank}"))
}
