//! Our locks and their peers, `MPI_Win_lock` and `fcntl`.
//!
//! Inside a lock, ranks add one to a shared word by a load and a store, so a lock that lets two in
//! loses counts.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use sharedfp::File;
use sharedfp::lock::{Algorithm, LockOptions, LockTable, Mode, RwLock};
use sharedfp_rma::stock::StockLock;
use sharedfp_rma::{Comm, SharedMemory};
use sharedfp_rma::{LockKind, LockWindow};

use crate::folder::Folder;
use crate::job::Job;
use crate::pace::{Between, Pacer, work_inside};
use crate::pass::Outcome;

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

pub const OURS: [Lock; 6] = [
    Lock::Mutex(Algorithm::Fifo),
    Lock::Mutex(Algorithm::Waitlist),
    Lock::Writer,
    Lock::TableKey,
    Lock::Range,
    Lock::Reader,
];

const PEERS: [Lock; 3] =
    [Lock::Window { shared: true }, Lock::Window { shared: false }, Lock::Fcntl];

/// Runs `work` under a lock.
type Locked<'a> = &'a mut dyn FnMut(&mut dyn FnMut()) -> Result<()>;

/// The peers that work where the ranks are.
pub fn peers(counter: &Counter) -> Result<Vec<Lock>> {
    let has_remote_windows = !mpi::environment::library_version()?.starts_with("Open MPI v4");
    let works = |lock: &Lock| match (lock, counter) {
        (Lock::Window { shared }, Counter::File(_)) => !shared && has_remote_windows,
        _ => true,
    };
    Ok(PEERS.into_iter().filter(works).collect())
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
            let own = SharedMemory::create(1)?;
            let memory =
                SharedMemory::attach(Comm::duplicate(&job.world)?.broadcast(0, own.key())?)?;
            // The segment goes when the last rank lets go of it.
            job.barrier();
            return Ok(Self::Memory(memory));
        }
        let mut options = fs::File::options();
        Ok(Self::File(options.read(true).write(true).create(true).open(folder.fresh("count"))?))
    }

    pub fn load(&self) -> Result<u64> {
        let mut word = [0; 8];
        match self {
            Self::Memory(memory) => return Ok(memory[0].load(Relaxed)),
            Self::File(file) => file.read_exact_at(&mut word, 0)?,
        }
        Ok(u64::from_ne_bytes(word))
    }

    pub fn store(&self, count: u64) -> Result<()> {
        match self {
            Self::Memory(memory) => memory[0].store(count, Relaxed),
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
        self.with(job, dir, |locked| {
            // Not every lock is made collectively.
            job.barrier();
            pacer.run_with_work(rounds, |_| {
                let mut worked = Duration::ZERO;
                locked(&mut || worked = job.or_abort(turn()))?;
                Ok(worked)
            })
        })?;
        let time = job.slowest(started);
        let counted = counter.load()?;
        ensure!(counted == records, "{}: {records} turns left a count of {counted}", self.name());
        Ok(Outcome { time, records, calls: pacer.finish(job, None), fault: None })
    }

    /// Makes the lock, lends it to `body` and frees it. Collective.
    fn with<T>(
        self,
        job: &Job,
        dir: &Path,
        body: impl FnOnce(Locked<'_>) -> Result<T>,
    ) -> Result<T> {
        let (world, path) = (&job.world, dir.join("locked"));
        // The ranks' ranges differ, and all overlap.
        let bytes = job.rank..job.rank + job.ranks;
        // Ours are made and closed alike, but share no trait.
        macro_rules! lend {
            ($lock:ident = $make:expr, $take:expr) => {{
                let $lock = $make?;
                let outcome = body(&mut |work| {
                    let guard = $take?;
                    work();
                    Ok(guard.release()?)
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
                let value = body(&mut |work| Ok(window.locked(work)?))?;
                window.free()?;
                Ok(value)
            }
            Self::WindowReader => {
                let mut window = LockWindow::<u64>::allocate(world, 1)?;
                let value = body(&mut |work| {
                    Ok(window.lock(0, LockKind::Shared, |epoch| {
                        epoch.read(0, 0, &mut [0]).map(|()| work())
                    })?)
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
                    fcntl(&file, FcntlArg::F_SETLKW(&lock))?;
                    work();
                    Ok(fcntl(&file, FcntlArg::F_SETLK(&unlock)).map(drop)?)
                })
            }
        }
    }
}
