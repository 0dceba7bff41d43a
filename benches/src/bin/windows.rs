//! What a call on a typed window costs. benches/c/windows.c makes the same calls from C, and prints
//! the same lines: a case's nanoseconds a call, a checksum of what it moved, and its name.

use std::{array, slice};

use anyhow::{Context, ensure};
use clap::Parser;
use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};
use sharedfp_rma::LockKind::{Exclusive, Shared};
use sharedfp_rma::Result;
use sharedfp_rma::{
    Epoch, FenceWindow, LockAll, LockAllWindow, LockWindow, Op, PscwWindow, Strided,
};

const TARGET: usize = 0;
const ORIGIN: usize = 1;
const LEN: usize = 512;
const BATCHES: usize = 21;
const BURST: usize = 64;

#[derive(Parser)]
struct Arguments {
    /// The calls in a batch.
    calls: usize,
    /// MPI's thread level.
    #[arg(value_parser = ["single", "multiple"])]
    level: String,
}

#[repr(align(64))]
struct Data([u64; LEN]);

/// The median batch's nanoseconds a call, and the sum of what the calls fetched.
type Timing = (f64, u64);

struct Bench {
    world: SimpleCommunicator,
    rank: usize,
    calls: usize,
}

impl Bench {
    /// `call` gets an index, and returns what it fetched.
    fn time(&self, mut call: impl FnMut(usize) -> Result<u64>) -> Result<Timing> {
        let (mut times, mut sum) = ([0.0; BATCHES], 0u64);
        for time in &mut times {
            let start = mpi::time();
            for number in 0..self.calls {
                sum = sum.wrapping_add(call(number % LEN)?);
            }
            *time = mpi::time() - start;
        }
        times.sort_by(f64::total_cmp);
        Ok((times[BATCHES / 2] * 1e9 / self.calls as f64, sum))
    }

    /// The target waits in MPI meanwhile.
    fn on_origin(&self, timed: impl FnOnce() -> Result<Timing>) -> Result<Timing> {
        self.world.barrier();
        let timing = if self.rank == ORIGIN { timed()? } else { (0.0, 0) };
        self.world.barrier();
        Ok(timing)
    }

    fn report(&self, name: &str, (time, fetched): Timing, stored: u64) {
        let (own, mut sum) = (fetched.wrapping_add(stored), 0u64);
        self.world.all_reduce_into(&own, &mut sum, SystemOperation::sum());
        if self.rank == ORIGIN {
            println!("{time:.2} {sum} {name}");
        }
    }

    fn in_lock_all<'buf>(
        &self,
        name: &str,
        mut call: impl FnMut(&Epoch<'_, 'buf, u64, LockAll>, usize) -> Result<u64>,
    ) -> Result<()> {
        let mut window = LockAllWindow::allocate(&self.world, LEN)?;
        window.local_all(fill)?;
        let timing = self.on_origin(|| window.lock_all(|epoch| self.time(|at| call(epoch, at))))?;
        self.report(name, timing, window.local_all(checksum)?);
        window.free()
    }

    fn with_locks(
        &self,
        name: &str,
        mut call: impl FnMut(&mut LockWindow<u64>, usize) -> Result<u64>,
    ) -> Result<()> {
        let mut window = LockWindow::allocate(&self.world, LEN)?;
        window.local(fill)?;
        let timing = self.on_origin(|| self.time(|at| call(&mut window, at)))?;
        self.report(name, timing, window.local(checksum)?);
        window.free()
    }

    fn transfers(&self, data: &[u64; LEN]) -> Result<()> {
        self.in_lock_all("Put, flush", |epoch, at| {
            epoch.write(TARGET, at, &data[at..=at]).map(|()| 0)
        })?;
        self.in_lock_all("Get, flush", |epoch, at| {
            let mut got = [0];
            epoch.read(TARGET, at, &mut got).map(|()| got[0])
        })?;
        self.in_lock_all("Put of 4 KiB, flush", |epoch, _| {
            epoch.write(TARGET, 0, data).map(|()| 0)
        })?;
        self.in_lock_all("64 puts, flush", |epoch, _| {
            for at in 0..BURST {
                epoch.put(TARGET, at, &data[at..=at])?;
            }
            epoch.flush(TARGET).map(|()| 0)
        })?;
        let column = Strided { start: 0, blocks: BURST, block_len: 1, stride: LEN / BURST };
        self.in_lock_all("Strided put of 64, flush", |epoch, _| {
            epoch.put_strided(TARGET, column, data, column)?;
            epoch.flush(TARGET).map(|()| 0)
        })?;
        self.in_lock_all("Accumulate, flush", |epoch, at| {
            epoch.accumulate(TARGET, at, Op::SUM, &data[at..=at])?;
            epoch.flush(TARGET).map(|()| 0)
        })?;
        self.in_lock_all("Get-accumulate, local flush", |epoch, at| {
            let mut got = [0];
            epoch.flush_local(TARGET, |batch| {
                batch.get_accumulate(TARGET, at, Op::SUM, &data[at..=at], &mut got)
            })?;
            Ok(got[0])
        })?;
        self.in_lock_all("Fetch-and-op, flush", |epoch, at| {
            epoch.fetch_and_op(TARGET, at, Op::SUM, data[at])
        })?;
        self.in_lock_all("Compare-and-swap, flush", |epoch, at| {
            epoch.compare_and_swap(TARGET, at, at as u64, data[at])
        })?;
        let mut got = [0];
        let mut spare = Some(&mut got[..]);
        self.in_lock_all("Request-based get, wait", |epoch, at| {
            let request = epoch.request_get(TARGET, at, spare.take().unwrap_or_default())?;
            Ok(spare.insert(request.wait()?)[0])
        })
    }

    fn epochs(&self, data: &[u64; LEN]) -> Result<()> {
        let one = |at: usize| slice::from_ref(&data[at]);
        self.with_locks("Exclusive lock, put, unlock", |window, at| {
            window.lock(TARGET, Exclusive, |epoch| epoch.put(TARGET, at, one(at))).map(|()| 0)
        })?;
        self.with_locks("Shared lock, get, unlock", |window, at| {
            let mut got = [0];
            window.lock(TARGET, Shared, |epoch| epoch.get(TARGET, at, &mut got)).map(|()| got[0])
        })?;
        self.with_locks("Two locks in order, two puts", |window, at| {
            window.lock_many(&[(TARGET, Exclusive), (ORIGIN, Exclusive)], |epoch| {
                epoch.put(TARGET, at, one(at))?;
                epoch.put(ORIGIN, at, one(at)).map(|()| 0)
            })
        })?;

        let other = 1 - self.rank;
        let mut window = FenceWindow::allocate(&self.world, LEN)?;
        window.local(fill)?;
        let timing = self.time(|at| window.fence(|it| it.put(other, at, one(at))).map(|()| 0))?;
        self.report("Fence, put, fence", timing, window.local(checksum)?);
        window.free()?;

        let mut window = PscwWindow::allocate(&self.world, LEN, &[other])?;
        window.local(fill)?;
        let timing = self.time(|at| window.epoch(|it| it.put(other, at, one(at))).map(|()| 0))?;
        self.report("Post, start, put, complete, wait", timing, window.local(checksum)?);
        window.free()
    }
}

fn fill(own: &mut [u64]) {
    own.iter_mut().zip(0..).for_each(|(element, at)| *element = at);
}

fn checksum(own: &mut [u64]) -> u64 {
    own.iter().zip(1..).fold(0, |sum, (element, at)| sum.wrapping_add(element.wrapping_mul(at)))
}

fn main() -> anyhow::Result<()> {
    let Arguments { calls, level } = Arguments::parse();
    let wanted = if level == "multiple" { Threading::Multiple } else { Threading::Single };
    let (universe, level) = mpi::initialize_with_threading(wanted).context("MPI starts once")?;
    let world = universe.world();
    ensure!(world.size() == 2 && level == wanted, "this needs 2 ranks at {wanted:?}");
    let bench = Bench { rank: world.rank().try_into()?, world, calls };
    let data = Data(array::from_fn(|at| 3 * at as u64 + 1));
    bench.transfers(&data.0)?;
    Ok(bench.epochs(&data.0)?)
}
