use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{env, fmt, fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::cluster;

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts");

/// Whether jobs of several ranks are spread over test hosts, as `make test-hosts` asks, and as
/// they are in a cluster.
pub fn across_hosts() -> bool {
    env::var_os("TESTKIT_HOSTS").is_some() || cluster::is_running()
}

/// How long a job may take: 150 seconds, or as many as `TESTKIT_TIME_LIMIT` says.
fn time_limit() -> Duration {
    let seconds = env::var("TESTKIT_TIME_LIMIT").map_or(Ok(150), |text| text.parse());
    Duration::from_secs(seconds.expect("TESTKIT_TIME_LIMIT is a number of seconds"))
}

/// Whether the library is Open MPI.
pub fn is_open_mpi() -> bool {
    mpi::environment::library_version().unwrap().starts_with("Open MPI")
}

/// Starts a program and waits for it, within a time limit. If `TESTKIT_WRAPPER` names a program,
/// such as `valgrind`, each rank runs under that.
#[derive(Debug)]
pub struct Launch {
    ranks: Option<usize>,
    pub(crate) spread: bool,
    pub(crate) round_robin: bool,
    pub(crate) private_dir: Option<PathBuf>,
    variables: Vec<OsString>,
}

/// What a job left.
#[derive(Debug)]
pub struct Finished {
    /// Whether it exited with status 0.
    pub success: bool,
    /// Its standard output, and then its standard error.
    pub output: String,
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.output)
    }
}

impl Launch {
    /// Under the launcher, on this many ranks.
    pub fn ranks(ranks: usize) -> Self {
        Self { ranks: Some(ranks), spread: across_hosts(), ..Self::alone() }
    }

    /// With no launcher.
    pub fn alone() -> Self {
        let (private_dir, variables) = (None, Vec::new());
        Self { ranks: None, spread: false, round_robin: false, private_dir, variables }
    }

    /// Keeps the ranks on this host, also where other jobs are spread over several.
    pub fn on_one_host(&mut self) -> &mut Self {
        self.spread = false;
        self
    }

    /// Sets an environment variable in every rank.
    pub fn variable(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.variables.push([name.as_ref(), value.as_ref()].join("=".as_ref()));
        self
    }

    /// Runs the job. Panics if it outlasts the time limit.
    pub fn run(
        &self,
        program: impl AsRef<Path>,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Finished {
        // MPICH spins while it waits, so jobs that share the cores crawl. Open MPI is told to yield.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn =
            (!is_open_mpi()).then(|| ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner));

        // In one file, a launcher's message could land in the middle of the program's.
        let logs = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let mut command = self.command();
        command.args(&self.variables).args(env::var_os("TESTKIT_WRAPPER"));
        command.arg(program.as_ref()).args(arguments).stdin(Stdio::null());
        command.stdout(logs[0].as_file().try_clone().unwrap());
        command.stderr(logs[1].as_file().try_clone().unwrap());
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let output = || {
            String::from_utf8_lossy(&logs.each_ref().map(|log| fs::read(log).unwrap()).concat())
                .into_owned()
        };

        let (started, mut last_seen) = (Instant::now(), None);
        while started.elapsed() < time_limit() {
            // Now and then Open MPI 4's launcher hangs after an abort, when all its ranks have ended.
            if self.ranks.is_some() && has_living_child(child.id()) {
                last_seen = Some(Instant::now());
            } else if last_seen.is_some_and(|it| it.elapsed() > Duration::from_secs(10)) {
                child.kill().unwrap();
            }
            if let Some(status) = child.try_wait().unwrap() {
                return Finished { success: status.success(), output: output() };
            }
            thread::sleep(Duration::from_millis(5));
        }
        // A launcher passes this signal on to its ranks.
        kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGTERM).unwrap();
        thread::sleep(Duration::from_secs(3));
        child.kill().and_then(|()| child.wait()).unwrap();
        panic!("no end after {:?}: {command:?}\n{}", time_limit(), output());
    }

    /// The command up to `env`, which sets variables alike under every launcher.
    fn command(&self) -> Command {
        let Some(ranks) = self.ranks else { return Command::new("env") };
        let mut command;
        if self.spread && ranks > 1 {
            let slots = if ranks >= 4 && ranks % 2 == 0 { ranks / 2 } else { 1 };
            command = Command::new(format!("{SCRIPTS}/hosts"));
            command.arg(format!("{}x{slots}", ranks / slots));
            command.envs(self.round_robin.then_some(("HOSTS_PLACEMENT", "round-robin")));
            command.envs(self.private_dir.iter().map(|dir| ("HOSTS_PRIVATE_DIR", dir)));
        } else {
            command = Command::new(format!("{SCRIPTS}/launch"));
            command.args(["-n", &ranks.to_string()]);
        }
        if let Some(mpicc) = option_env!("MPICC") {
            command.env("MPICC", mpicc);
        }
        // Open MPI would otherwise take up to two seconds to end a job in which a rank died.
        command.env("OMPI_MCA_odls_base_sigkill_timeout", "0");
        command.env("OMPI_MCA_mpi_yield_when_idle", "1").arg("env");
        command
    }
}

fn has_living_child(process: u32) -> bool {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let children =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    let is_alive = |child| {
        fs::read_to_string(format!("/proc/{child}/stat")).is_ok_and(|it| !it.contains(") Z "))
    };
    children.collect::<String>().split_whitespace().any(is_alive)
}
