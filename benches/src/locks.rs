//! Locks under contention on one node, beside `MPI_Win_lock` and `fcntl`.
//!
//! In a *block*, all ranks take one lock over and over for a fixed time. Inside it they add one to
//! a shared word by a load and a store, so a lock that lets two in loses counts. A *round* has one
//! block of each contender, and ratios are taken within rounds.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use mpi::Threading;
use mpi::collective::SystemOperation;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use sharedfp::File;
use sharedfp::lock::{Algorithm, LockOptions, LockTable, Mode, RwLock};
use sharedfp_rma::stock::StockLock;
use sharedfp_rma::{Comm, SharedMemory};
use sharedfp_rma::{LockKind, LockWindow};

use crate::folder::Folder;
use crate::job::Job;
use crate::pace::{Between, Pacer, percentile, work_inside};
use crate::pass::Outcome;

const BLOCK: Duration = Duration::from_millis(100);
const ROUNDS: usize = 11;

/// Places in the shared memory, far enough apart to share no cache line.
const TOTAL: usize = 0;
const STOP: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Lock {
    Mutex(Algorithm),
    Writer,
    Reader,
    TableKey,
    Range,
    Window {
        shared: bool,
    },
    /// `MPI_LOCK_SHARED`, on an allocated window.
    WindowReader,
    Fcntl,
}

pub const OURS: [(&str, Lock); 5] = [
    ("`Mutex`, FIFO", Lock::Mutex(Algorithm::Fifo)),
    ("`Mutex`, waitlist", Lock::Mutex(Algorithm::Waitlist)),
    ("`RwLock::write`", Lock::Writer),
    ("`LockTable`, one key", Lock::TableKey),
    ("`File::lock_range`", Lock::Range),
];

const PEERS: [(&str, Lock); 3] = [
    ("`MPI_Win_lock`, shared window", Lock::Window { shared: true }),
    ("`MPI_Win_lock`, allocated window", Lock::Window { shared: false }),
    ("`fcntl`", Lock::Fcntl),
];

/// Runs `work` under a lock again and again, until it returns `false`.
pub type Repeat<'a> = &'a mut dyn FnMut(&mut dyn FnMut() -> bool) -> Result<()>;

/// The peers that work where the ranks are.
pub fn peers(counter: &Counter) -> Result<Vec<Lock>> {
    let has_remote_windows = !mpi::environment::library_version()?.starts_with("Open MPI v4");
    let works = |lock: &Lock| match (lock, counter) {
        (Lock::Window { shared }, Counter::File(_)) => !shared && has_remote_windows,
        _ => true,
    };
    Ok(PEERS.into_iter().map(|(_, lock)| lock).filter(works).collect())
}

/// The word that ranks add to under the lock.
pub enum Counter {
    Memory(SharedMemory),
    /// Test hosts share no memory, but one page cache.
    File(fs::File),
}

impl Counter {
    /// Collective.
    pub fn new(job: &Job, folder: &Folder) -> Result<Self> {
        if job.hosts()?.iter().all(|&host| host == 0) {
            return Ok(Self::Memory(shared_memory(job, &Comm::duplicate(&job.world)?)?));
        }
        let mut options = fs::File::options();
        Ok(Self::File(options.read(true).write(true).create(true).open(folder.fresh("count"))?))
    }

    pub fn load(&self) -> Result<u64> {
        let mut word = [0; 8];
        match self {
            Self::Memory(memory) => return Ok(memory[TOTAL].load(Relaxed)),
            Self::File(file) => file.read_exact_at(&mut word, 0)?,
        }
        Ok(u64::from_ne_bytes(word))
    }

    pub fn store(&self, count: u64) -> Result<()> {
        match self {
            Self::Memory(memory) => memory[TOTAL].store(count, Relaxed),
            Self::File(file) => file.write_all_at(&count.to_ne_bytes(), 0)?,
        }
        Ok(())
    }
}

impl Lock {
    /// The last part of a case's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Mutex(Algorithm::Fifo) => "mutex-fifo",
            Self::Mutex(_) => "mutex-waitlist",
            Self::Writer => "rwlock-write",
            Self::Reader => "rwlock-read",
            Self::TableKey => "table-key",
            Self::Range => "lock-range",
            Self::Window { shared: true } => "shared-window",
            Self::Window { shared: false } => "allocated-window",
            Self::WindowReader => "window-read",
            Self::Fcntl => "fcntl",
        }
    }

    pub fn reads(self) -> bool {
        matches!(self, Self::Reader | Self::WindowReader)
    }

    /// Makes the lock, takes it `rounds` times on each rank with work `inside` and `between` the
    /// turns, and frees it. Collective.
    pub fn pass(
        self,
        job: &Job,
        dir: &Path,
        counter: &Counter,
        (inside, between): (Duration, Between),
        rounds: u64,
    ) -> Result<Outcome> {
        let records = rounds * job.ranks;
        if job.rank == 0 {
            // Readers find the count that writers would leave.
            counter.store(if self.reads() { records } else { 0 })?;
        }
        let mut pacer = Pacer::new(between, rounds);
        let turn = || {
            let count = counter.load()?;
            let worked = work_inside(inside);
            if self.reads() {
                ensure!(count == records, "{}: a reader saw {count}", self.name());
            } else {
                counter.store(count + 1)?;
            }
            Ok(worked)
        };
        job.barrier();
        let started = Instant::now();
        self.with(job, dir, |repeat| {
            // Not every lock is made collectively.
            job.barrier();
            pacer.run_with_work(rounds, |_| {
                let mut worked = Duration::ZERO;
                repeat(&mut || {
                    worked = job.or_abort(turn());
                    false
                })?;
                Ok(worked)
            })
        })?;
        let time = job.slowest(started);
        let counted = counter.load()?;
        ensure!(counted == records, "{}: {records} turns left a count of {counted}", self.name());
        Ok(Outcome { time, records, calls: pacer.finish(job, None), fault: None })
    }

    /// Makes the lock, lends it to `body` and frees it. Collective.
    pub fn with<T>(
        self,
        job: &Job,
        dir: &Path,
        body: impl FnOnce(Repeat<'_>) -> Result<T>,
    ) -> Result<T> {
        let (world, path) = (&job.world, dir.join("locked"));
        // The ranks' ranges differ, and all overlap.
        let bytes = job.rank..job.rank + job.ranks;
        // Ours are made and closed alike, but share no trait.
        macro_rules! lend {
            ($lock:ident = $make:expr, $take:expr) => {{
                let $lock = $make?;
                let outcome = body(&mut |work| {
                    loop {
                        let guard = job.or_abort($take);
                        let again = work();
                        job.or_abort(guard.release());
                        if !again {
                            return Ok(());
                        }
                    }
                });
                // Closing is collective, so a rank that failed alone must not get there.
                let value = job.or_abort(outcome);
                $lock.close()?;
                Ok(value)
            }};
        }
        match self {
            Self::Mutex(algorithm) => {
                lend!(mutex = LockOptions::new().algorithm(algorithm).mutex(world), mutex.lock())
            }
            Self::Writer => lend!(lock = RwLock::new(world), lock.write()),
            Self::Reader => lend!(lock = RwLock::new(world), lock.read()),
            Self::TableKey => lend!(table = LockTable::new(world), table.lock(&[(7, Mode::Write)])),
            Self::Range => {
                lend!(file = File::create(world, path), file.lock_range(bytes.clone(), Mode::Write))
            }
            Self::Window { shared } => {
                let mut window = StockLock::new(world, shared)?;
                let value = body(&mut |work| Ok(window.repeat(work)?))?;
                window.free()?;
                Ok(value)
            }
            Self::WindowReader => {
                let mut window = LockWindow::<u64>::allocate(world, 1)?;
                let value = body(&mut |work| {
                    while window.lock(0, LockKind::Shared, |epoch| {
                        epoch.read(0, 0, &mut [0]).map(|()| work())
                    })? {}
                    Ok(())
                })?;
                window.free()?;
                Ok(value)
            }
            Self::Fcntl => {
                let file = fs::File::options().append(true).create(true).open(path)?;
                let (l_start, l_len) = (bytes.start.try_into()?, job.ranks.try_into()?);
                let request = |kind| libc::flock {
                    l_type: kind as _,
                    l_whence: libc::SEEK_SET as _,
                    l_start,
                    l_len,
                    l_pid: 0,
                };
                let [lock, unlock] = [libc::F_WRLCK, libc::F_UNLCK].map(request);
                body(&mut |work| {
                    loop {
                        fcntl(&file, FcntlArg::F_SETLKW(&lock))?;
                        let again = work();
                        fcntl(&file, FcntlArg::F_SETLK(&unlock))?;
                        if !again {
                            return Ok(());
                        }
                    }
                })
            }
        }
    }
}

struct Block {
    lock: Lock,
    pairs_by_rank: Vec<u64>,
    pairs_a_second: f64,
}

pub fn run(dir: &Path) -> Result<()> {
    // No more than the timer needs, since a higher level slows the library's own calls.
    let (universe, _) =
        mpi::initialize_with_threading(Threading::Funneled).context("MPI did not start")?;
    let job = Job::new(universe.world());
    let rounds = job.or_abort(measure(&job, dir));
    if job.rank == 0 {
        print(&rounds, job.ranks);
    }
    Ok(())
}

fn shared_memory(job: &Job, comm: &Comm) -> Result<SharedMemory> {
    let own = job.or_abort(SharedMemory::create(STOP + 1));
    let memory = SharedMemory::attach(comm.broadcast(0, own.key())?);
    let memory = job.or_abort(memory.context("the ranks must be on one node"));
    // The segment goes when the last rank lets go of it.
    job.barrier();
    Ok(memory)
}

fn measure(job: &Job, dir: &Path) -> Result<Vec<Vec<Block>>> {
    let comm = Comm::duplicate(&job.world)?;
    let memory = shared_memory(job, &comm)?;
    let block = |&(name, lock): &(&str, Lock)| {
        let timed = lock.with(job, dir, |repeat| contend(job, &memory, repeat));
        let (pairs, pairs_a_second) = job.or_abort(timed.with_context(|| name.to_owned()));
        Ok(Block { lock, pairs_by_rank: comm.all_gather(pairs)?, pairs_a_second })
    };
    (0..ROUNDS).map(|_| OURS.iter().chain(&PEERS).map(block).collect()).collect()
}

/// One block. Returns this rank's pairs, and all ranks' pairs a second.
fn contend(job: &Job, memory: &SharedMemory, repeat: Repeat<'_>) -> Result<(u64, f64)> {
    let (total, stop) = (&memory[TOTAL], &memory[STOP]);
    if job.rank == 0 {
        total.store(0, Relaxed);
        stop.store(0, Relaxed);
    }
    job.barrier();
    let (start, mut pairs) = (Instant::now(), 0);
    thread::scope(|scope| {
        // Reading a clock in the loop would cost as much as the faster locks do.
        if job.rank == 0 {
            scope.spawn(|| {
                thread::sleep(BLOCK);
                stop.store(1, Relaxed);
            });
        }
        repeat(&mut || {
            total.store(total.load(Relaxed) + 1, Relaxed);
            pairs += 1;
            stop.load(Relaxed) == 0
        })
    })?;
    let nanos = job.reduce(start.elapsed().as_nanos().try_into()?, SystemOperation::max());
    let (all, counted) = (job.reduce(pairs, SystemOperation::sum()), total.load(Relaxed));
    ensure!(counted == all, "{all} turns left a count of {counted}: two ranks held the lock");
    Ok((pairs, all as f64 * 1e9 / nanos as f64))
}

fn print(rounds: &[Vec<Block>], ranks: u64) {
    println!("\nLock-and-unlock pairs of {ranks} contending ranks: medians of {ROUNDS} rounds.");
    println!("`MPI_Win_lock` includes a get and a flush; a ratio is to a round's faster window.");
    println!("Shares are over all rounds, and the lowest is of any rank in any one round.\n");
    println!(
        "| Lock | Thousands a second | To `MPI_Win_lock` | To `fcntl` | Shares, % | Lowest, % |"
    );
    println!("|---|--:|--:|--:|---|--:|");
    let best = |round: &[Block], among: fn(Lock) -> bool| {
        let blocks = round.iter().filter(|block| among(block.lock));
        blocks.map(|block| block.pairs_a_second).fold(0.0, f64::max)
    };
    for (at, (name, _)) in OURS.iter().chain(&PEERS).enumerate() {
        let median_over = |base: &dyn Fn(&[Block]) -> f64| {
            let ratios = rounds.iter().map(|round| round[at].pairs_a_second / base(round));
            percentile(&ratios.collect::<Vec<_>>(), 50)
        };
        let rate = median_over(&|_| 1e3);
        let window = median_over(&|round| best(round, |lock| matches!(lock, Lock::Window { .. })));
        let fcntl = median_over(&|round| best(round, |lock| lock == Lock::Fcntl));

        let pairs = || rounds.iter().map(|round| &round[at].pairs_by_rank);
        let sums: Vec<u64> =
            (0..ranks as usize).map(|rank| pairs().map(|pairs| pairs[rank]).sum()).collect();
        let shares: Vec<_> = percentages(&sums).map(|share| format!("{share:.1}")).collect();
        let shares = shares.join(" ");
        let lowest = pairs().flat_map(|pairs| percentages(pairs)).fold(100.0, f64::min);
        println!("| {name} | {rate:.0} | {window:.2}× | {fcntl:.2}× | {shares} | {lowest:.1} |");
    }
}

fn percentages(counts: &[u64]) -> impl Iterator<Item = f64> {
    let sum = counts.iter().sum::<u64>() as f64;
    counts.iter().map(move |&count| 100.0 * count as f64 / sum)
}
