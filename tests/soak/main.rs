//! A seeded soak: mixed calls on files of every kind, with every record checked.
//!
//! The files stay open throughout, so that whatever a handle piles up shows in the ranks' memory.
//! Each round fills one of them, checks it, reads it back and empties it, which bounds the disk
//! space. `SOAK_RECORDS`, `SOAK_RANKS` and `SOAK_SEED` change the short form; see `make soak`.

mod disk;
mod memory;
mod reads;
mod records;
mod writes;

use std::fmt::Write as _;
use std::io::SeekFrom;
use std::str::FromStr;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use mpi::traits::CommunicatorCollectives;
use sharedfp::{Buffering, File, Strategy, Subfiling};
use sharedfp_testkit::{Job, Rank};

use crate::disk::Disk;
use crate::memory::Memory;
use crate::records::{Round, share};
use crate::writes::{Call, Tally};

/// In records. A pass gives each file one round, of at most about 90 MB.
const LARGEST_PASS: u64 = 4_000_000;
/// The first quarter warms the files up.
const FEWEST_PASSES: u64 = 4;
/// Where ranks outnumber cores, a turn at the queue lock waits for the scheduler.
const LARGEST_QUEUE_LOCK_ROUND: u64 = 10_000;
const LONGEST_ROUND: Duration = Duration::from_secs(150);
/// Where rank 0 leaves the figures, since a job that passes shows no output.
const REPORT: &str = "SOAK_REPORT";

/// An open file, and how it was opened.
struct Subject {
    file: File,
    strategy: Strategy,
    is_subfiled: bool,
}

#[test]
fn every_record_arrives_once_and_memory_stays_flat() {
    let records = setting("SOAK_RECORDS", 32_000);
    let ranks = setting("SOAK_RANKS", 3);
    let seed = setting("SOAK_SEED", 1);
    assert!(ranks > 0, "SOAK_RANKS must be above 0");
    let report = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let job = Job::new(&[ranks]).variable(REPORT, report.to_str().unwrap());
    job.run(|job| {
        let figures = soak(job, records, seed);
        if job.rank == 0 {
            fs::write(env::var_os(REPORT).unwrap(), figures).unwrap();
        }
    });
    print!("{}", fs::read_to_string(report).unwrap());
}

fn setting<T: FromStr>(name: &str, default: T) -> T {
    let Ok(text) = env::var(name) else { return default };
    text.parse().unwrap_or_else(|_| panic!("{name}={text:?} is not a whole number"))
}

fn soak(job: &Rank, records: u64, seed: u64) -> String {
    let started = Instant::now();
    let progress = watchdog();
    let mut subjects = open_all(job);
    let plan = plan(&subjects, records);
    let rounds = plan.len() as u64;
    let mut memory = Memory::new(rounds / 4);
    let mut tally = Tally::default();
    let (mut checked, mut bytes, mut largest, mut reads) = (0, 0, 0, 0);

    for (number, (turn, count)) in (0..).zip(plan) {
        let subject = &mut subjects[turn];
        let round = Round::new(seed, number, count, job.size);
        writes::fill(subject, &round, &mut tally);
        let len = subject.file.seek_shared(SeekFrom::Current(0)).unwrap();

        if subject.file.description().client_caches() {
            subject.file.sync().unwrap();
        }
        let mut disk = Disk::open(subject.file.path(), subject.is_subfiled);
        assert_eq!(disk.len(), len, "the pointer is not at the end of {:?}", subject.file.path());
        if job.rank == 0 {
            checked += round.check(&mut disk).unwrap_or_else(|fault| {
                panic!("seed {seed}, round {number}, {:?}: {fault}", subject.file.path())
            });
        }
        reads += reads::read_back(job, subject, &round, &disk);
        bytes += len;
        largest = len.max(largest);

        memory.check(number);
        subject.file.set_len(0).unwrap();
        subject.file.seek_shared(SeekFrom::Start(0)).unwrap();
        progress.send(()).unwrap();
    }
    subjects.into_iter().for_each(|subject| subject.file.close().unwrap());
    assert_eq!(sum(job, checked), records);

    let (ranks, took) = (job.size, started.elapsed());
    let mut text = format!("{records} records from {ranks} ranks, seed {seed}, in {took:.1?}\n");
    writeln!(text, "{bytes} bytes in {rounds} rounds, the largest of {largest}").unwrap();
    for call in Call::ALL {
        writeln!(text, "{:>12} records by {call:?}", sum(job, tally[call as usize])).unwrap();
    }
    writeln!(text, "{:>12} reads", sum(job, reads)).unwrap();
    let (warm, later) = (gather(job, memory.while_warming), gather(job, memory.afterwards));
    writeln!(text, "most resident KiB by rank, first quarter: {warm:?}").unwrap();
    writeln!(text, "most resident KiB by rank, afterwards:    {later:?}").unwrap();
    text
}

/// Each round's file and number of records.
fn plan(subjects: &[Subject], records: u64) -> Vec<(usize, u64)> {
    let passes = records.div_ceil(LARGEST_PASS).max(FEWEST_PASSES);
    let (queued, others): (Vec<_>, Vec<_>) =
        (0..subjects.len()).partition(|&turn| subjects[turn].strategy == Strategy::QueueLock);
    let mut plan = Vec::new();
    for pass in 0..passes {
        let total = share(records, passes, pass);
        let small = LARGEST_QUEUE_LOCK_ROUND.min(total / subjects.len() as u64);
        plan.extend(queued.iter().map(|&turn| (turn, small)));
        let rest = total - small * queued.len() as u64;
        let shares = (0..).map(|index| share(rest, others.len() as u64, index));
        plan.extend(others.iter().copied().zip(shares));
    }
    plan
}

fn open_all(job: &Rank) -> Vec<Subject> {
    let mut subjects = Vec::new();
    for strategy in [Strategy::Auto, Strategy::QueueLock] {
        for buffering in [Buffering::default(), Buffering::Node] {
            for is_subfiled in [false, true] {
                let mut options = File::options();
                options.read(true).write(true).create_new(true).strategy(strategy);
                // Small, so that the ring wraps around often.
                options.buffering(buffering).buffer_size(job.size << 16);
                if is_subfiled {
                    // No multiple of a page or of a chunk of the ring.
                    options.subfiling(Subfiling::new().stripe_size(50_021).subfile_count(3));
                }
                let layout = if is_subfiled { "subfiled" } else { "plain" };
                let path = job.dir.join(format!("{strategy:?}-{buffering:?}-{layout}"));
                let file = options.open(&job.world, path).unwrap();
                subjects.push(Subject { file, strategy, is_subfiled });
            }
        }
    }
    subjects
}

/// Ends the job once the messages stop coming, since no one time limit suits every soak.
fn watchdog() -> mpsc::Sender<()> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        loop {
            match receiver.recv_timeout(LONGEST_ROUND) {
                Ok(()) => {}
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => panic!("no round ended in {LONGEST_ROUND:?}"),
            }
        }
    });
    sender
}

fn gather(job: &Rank, own: u64) -> Vec<u64> {
    let mut all = vec![0; job.size];
    // MPICH would spin in the gather while a late rank needs the core.
    job.barrier();
    job.world.all_gather_into(&own, &mut all[..]);
    all
}

fn sum(job: &Rank, own: u64) -> u64 {
    gather(job, own).into_iter().fold(0, u64::wrapping_add)
}
