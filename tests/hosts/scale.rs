//! Large nodes: what crosses the network, and what reaches the file system.

use std::io::{SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, thread};

use mpi::collective::SystemOperation;
use mpi::topology::{Color, SimpleCommunicator};
use mpi::traits::{Communicator, CommunicatorCollectives};
use sharedfp::lock::{Counter, Guarded, LockTable, Mutex};
use sharedfp::{Buffering, File, LogSink, OpenOptions, OrderedWriter, View};
use sharedfp_testkit::{Job, Rank, build, setting};

use crate::preload;
use crate::support::*;

/// Of all ranks together, in each transfer.
const WORDS: u64 = 1 << 17;

/// Each call's messages between the hosts.
struct Meter<'c> {
    comm: &'c SimpleCommunicator,
    tally: &'c Path,
    counts: Vec<(&'static str, u64)>,
}

impl Meter<'_> {
    fn count<T>(&mut self, name: &'static str, call: impl FnOnce() -> sharedfp::Result<T>) -> T {
        let sent =
            || (self.comm.barrier(), self.tally.metadata().unwrap().len(), self.comm.barrier()).1;
        let (before, value, mut all) = (sent(), call().unwrap(), 0);
        let sum = SystemOperation::sum();
        self.comm.all_reduce_into(&(sent() - before), &mut all, sum);
        self.counts.push((name, all));
        value
    }

    fn files(&mut self, options: &mut OpenOptions, path: &Path) {
        let (comm, rank, size) = (
            self.comm,
            self.comm.rank().unsigned_abs().into(),
            u64::from(self.comm.size().unsigned_abs()),
        );
        let ids = Vec::from_iter((rank..WORDS).step_by(size as usize));
        let (mut back, piece) = (vec![0; ids.len()], vec![rank; 2048 / size as usize]);
        options.read(true).write(true).create(true).client_caches(true);
        let mut file = self.count("open", || options.open(comm, path));
        self.count("write_indexed_all", || file.write_indexed_all(0, &ids, &ids));
        self.count("read_indexed_all", || file.read_indexed_all(0, &ids, &mut back));
        assert_eq!(back, ids);
        self.count("set_view", || file.set_view(View::strided(8 * rank, 8, 8 * size)?));
        let flipped = Vec::from_iter(ids.iter().map(|id| !id));
        self.count("write_at_all", || file.write_at_all(0, &flipped));
        self.count("read_at_all", || file.read_at_all(0, &mut back));
        assert_eq!(back, flipped);
        self.count("write_at_all of a word", || file.write_at_all(0, &ids[..1]));
        self.count("read_at_all of a word", || file.read_at_all(0, &mut back[..1]));
        assert_eq!(back[0], rank);
        self.count("sync", || file.sync());
        file.set_view(View::default()).unwrap();
        self.count("set_len", || file.set_len(0));
        self.count("preallocate", || file.preallocate(1));
        self.count("write_ordered of a word", || file.write_ordered(&[rank]));
        self.count("write_ordered", || file.write_ordered(&piece));
        self.count("OrderedWriter, 9 steps", || {
            let mut writer = OrderedWriter::new(&mut file);
            (0..9).try_for_each(|_| writer.append(&piece)).and(writer.finish())
        });
        self.count("seek_shared", || file.seek_shared(SeekFrom::Start(8 * size)));
        self.count("read_ordered", || file.read_ordered(&mut back[..piece.len()]));
        assert_eq!(back[..piece.len()], piece);
        self.count("finish_sequence", || file.finish_sequence());
        self.count("set_atomic", || file.set_atomic(true));
        self.count("communicator", || file.communicator());
        self.count("close", || file.close());
        let file = options.clone().replace(true).open(comm, path).unwrap();
        self.count("commit", || file.commit());
        self.count("delete", || File::delete(comm, path));
    }

    fn locks(&mut self) {
        let comm = self.comm;
        self.count("Mutex", || Mutex::new(comm)?.close());
        self.count("LockTable", || LockTable::new(comm)?.close());
        self.count("Guarded", || Guarded::new(comm, 0_u64)?.close());
        self.count("Counter", || Counter::new(comm)?.close());
    }
}

/// `SCALE_RANKS=128` makes the job larger, and `--nocapture` shows the counts.
#[test]
fn messages_between_nodes_do_not_grow_with_their_ranks() {
    let (job, folder) =
        preload::with("far.c", build::MPICC, Job::new(&[setting("SCALE_RANKS", 32)]));
    let job =
        folder.iter().fold(job, |job, it| job.variable("FAR_DIR", it.path().to_str().unwrap()));
    job.variable("OMPI_MCA_mpi_yield_when_idle", "1").run(|job| {
        let tally = &PathBuf::from(env::var("FAR_DIR").unwrap()).join(job.rank.to_string());
        fs::write(tally, "").unwrap();
        let count = |each: usize| {
            let is_member = job.rank % (job.size / 2) < each;
            let comm = &job.world.split_by_color(if is_member {
                Color::with_value(0)
            } else {
                Color::undefined()
            })?;
            let mut meter = Meter { comm, tally, counts: Vec::new() };
            // The first opening makes the context.
            File::create(comm, job.dir.join("first")).unwrap().close().unwrap();
            meter.files(&mut File::options(), &job.dir.join("f"));
            meter.files(File::options().buffering(Buffering::Node), &job.dir.join("f"));
            meter.locks();
            Some(meter.counts)
        };
        // From four ranks on, a node has all its aggregators.
        let [few, many] = [4, job.size / 2].map(|each| (count(each), job.barrier()).0);
        let rows = few.into_iter().flatten().zip(many.unwrap()).filter(|_| job.rank == 0);
        let rows = Vec::from_iter(rows.map(|((name, few), (_, many))| (name, few, many)));
        rows.iter().for_each(|(name, few, many)| println!("| {name} | {few} | {many} |"));
        // A larger node may need further segments, which take a round each.
        assert!(rows.iter().all(|&(_, few, many)| few > 0 && many <= few + 8));
    });
}

/// The process's count of system calls or bytes.
fn io_count(name: &str) -> u64 {
    let counts = fs::read_to_string("/proc/self/io").unwrap();
    counts.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().parse().unwrap()
}

/// The mean length of all ranks' system calls of a `kind` during `work`, which moves so many `bytes` on each.
fn mean_call(job: &Rank, kind: &str, bytes: usize, work: impl FnOnce()) -> u64 {
    let before = io_count(kind);
    work();
    let calls = io_count(kind) - before;
    (job.size * bytes) as u64 / gather(job, calls).iter().sum::<u64>()
}

/// Writes records of `len` bytes and reads them back. Gives the mean write and the mean read.
fn write_and_read(job: &Rank, len: usize, is_ordered: bool) -> [u64; 2] {
    const BYTES: usize = 512 << 10;
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(true).buffering(Buffering::Node);
    let mut file = options.open(&job.world, job.dir.join("f")).unwrap();
    let (mut record, count) = (vec![job.rank as u8 + 1; len], BYTES / len);
    let written = mean_call(job, "syscw:", count * len, || {
        for index in 0..count {
            // The ranks interleave as if each had a core, and seldom lose it in the middle of a call.
            if index % (1 + 4096 / len) == 0 {
                thread::yield_now();
            }
            if is_ordered { file.write_ordered(&record) } else { file.write_shared(&record) }
                .unwrap();
        }
        job.barrier();
        file.seek_shared(SeekFrom::Start(0)).unwrap();
    });
    let mut found = vec![0; job.size];
    let read = mean_call(job, "syscr:", count * len, || {
        for _ in 0..count {
            file.read_shared(&mut record).unwrap();
            assert!(record == vec![record[0]; len]);
            found[usize::from(record[0]) - 1] += 1;
        }
    });
    let mut all = found.clone();
    job.world.all_reduce_into(&found[..], &mut all[..], SystemOperation::sum());
    assert_eq!(all, vec![count as u64; job.size]);
    file.close().unwrap();
    [written, read]
}

/// `--nocapture` shows the figures.
#[test]
fn a_crowded_node_writes_whole_chunks_and_reads_ahead() {
    // Each flush by the timer adds short writes, so a slow machine would decide the outcome.
    let job = Job::new(&[64, 128]).on_first_host().variable("SHAREDFP_TUNE", "flush-after=3600s");
    job.variable("OMPI_MCA_mpi_yield_when_idle", "1").run(|job| {
        for (len, is_ordered) in [(64, false), (1000, false), (16 << 10, false), (4096, true)] {
            let [written, read] = write_and_read(job, len, is_ordered);
            if job.rank == 0 {
                println!(
                    "| {} | {len} | {is_ordered} | {} | {} |",
                    job.size,
                    written >> 10,
                    read >> 10
                );
            }
            assert!(len > 1000 || read >= 8 * len as u64, "reads of {read} bytes");
            assert!(written >= 200 << 10, "writes of {written} bytes");
        }
    });
}

/// With a turn for each rank, there would be a write for each line.
#[test]
fn a_nodes_ranks_log_in_one_turn() {
    const LINES: usize = 12;
    Job::new(&[16]).on_first_host().variable("OMPI_MCA_mpi_yield_when_idle", "1").run(|job| {
        let path = job.dir.join("log");
        let mut sink = LogSink::new(File::create(&job.world, &path).unwrap());
        job.barrier();
        let lines_per_write = mean_call(job, "syscw:", LINES, || {
            for index in 0..LINES {
                sink.write_all(&record(job.rank, index)).unwrap();
                thread::sleep(Duration::from_millis(150));
            }
        });
        sink.close().unwrap();
        println!("{lines_per_write} lines in a write");
        assert!(lines_per_write >= 4);
        assert_records(&read_stored(path), job.size, LINES);
    });
}
