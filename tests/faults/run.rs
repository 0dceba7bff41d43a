//! How a job that `sharedfp::run` started ends.

use std::io::Write;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use std::{env, fs, process, thread};

use anyhow::{Result, bail};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};
use nix::sys::signal::{Signal, raise};
use sharedfp::lock::{Counter, Turns};
use sharedfp::{
    BatchWriter, Buffering, File, LogSink, OrderedWriter, Strategy, Transport, set_aside,
};
use sharedfp_testkit::{Finished, Launch, arguments, build, cluster, stored};

use crate::support::*;

const DIR: &str = "RUN_DIR";
const CASE: &str = "RUN_CASE";

/// For each case, runs `body` in a job of 3 ranks, and then lets `check` look at what it left.
pub fn jobs(
    cases: &[&str],
    body: impl FnOnce(&SimpleCommunicator, &str) -> Result<()>,
    check: impl Fn(&Finished, &Path, &str),
) {
    if let Ok(case) = env::var(CASE) {
        env::set_current_dir(env::var_os(DIR).unwrap()).unwrap();
        sharedfp_testkit::disregard_harness();
        let status = sharedfp::run(|world| body(world, &case));
        process::exit((status != process::ExitCode::SUCCESS).into());
    }
    let test = thread::current().name().unwrap().to_owned();
    for case in cases {
        let (dir, mut launch) = (cluster::shared_dir(), Launch::ranks(3));
        launch.variable(DIR, dir.path()).variable(CASE, case);
        let job = launch.run(env::current_exe().unwrap(), arguments(&test));
        println!("{case}: {job}");
        check(&job, dir.path(), case);
    }
}

#[track_caller]
pub fn assert_failed(job: &Finished, words: &str) {
    assert!(!job.success && job.output.contains(words), "no {words:?}");
}

/// A file for each place in which bytes wait.
struct Buffered {
    ring: File,
    batch: BatchWriter<File>,
    cache: File,
}

impl Buffered {
    fn new(world: &SimpleCommunicator, writer: i32) -> Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).create(true);
        let mut this = Self {
            ring: options.clone().buffering(Buffering::Node).open(world, "ring")?,
            batch: BatchWriter::new(options.open(world, "batch")?),
            cache: options.metadata_cache(8192).open(world, "cache")?,
        };
        if world.rank() == writer {
            this.ring.write_shared(b"ring")?;
            this.batch.append(b"batch")?;
            this.cache.metadata_cache()?.write_at(0, b"cache")?;
            // Across hosts, nothing is written behind.
            let is_behind = this.ring.description().writes_behind();
            let lens = ["ring", "batch", "cache"]
                .map(|name| read_stored(env::current_dir().unwrap().join(name)).len());
            assert_eq!(lens, [if is_behind { 0 } else { 4 }, 0, 0]);
        }
        world.barrier();
        Ok(this)
    }

    fn assert_written(dir: &Path) {
        for name in ["ring", "batch", "cache"] {
            assert_eq!(read_stored(dir.join(name)), name.as_bytes());
        }
    }
}

static KEPT: OnceLock<Buffered> = OnceLock::new();

#[test]
fn a_failure_saves_what_is_buffered_and_ends_ranks_that_are_in_their_own_call() {
    let body = |world: &SimpleCommunicator, case: &str| {
        let culprit = if case.ends_with('0') { 0 } else { 1 };
        let mut files = Some(Buffered::new(world, culprit)?);
        let mutex = sharedfp::lock::Mutex::new(world)?;
        if case.starts_with("static") {
            KEPT.get_or_init(|| files.take().unwrap());
        }
        if world.rank() == culprit {
            let _guard = mutex.lock()?;
            match case {
                "panic 0" => panic!("the cause"),
                "thread 1" => _ = thread::spawn(|| panic!("the cause")).join(),
                _ => bail!("the cause"),
            }
            thread::sleep(Duration::MAX);
        }
        world.barrier();
        Ok(())
    };
    jobs(&["error 1", "static 1", "static 0", "panic 0", "thread 1"], body, |job, dir, case| {
        let (how, rank) = case.split_once(' ').unwrap();
        let verb = if matches!(how, "panic" | "thread") { "panicked" } else { "failed" };
        assert_failed(job, &format!("rank {rank} {verb}: the cause"));
        Buffered::assert_written(dir);
    });
}

#[test]
fn a_batch_that_waits_for_a_held_pointer_keeps_no_error_back_and_is_not_lost() {
    let body = |world: &SimpleCommunicator, case: &str| {
        let mut options = File::options();
        let file =
            options.write(true).create(true).strategy(Strategy::QueueLock).open(world, "f")?;
        let guard = (file.rank() == 0).then(|| file.hold_pointer()).transpose()?;
        world.barrier();
        if file.rank() == 1 {
            let mut batch = BatchWriter::new(&file);
            batch.append(b"first ")?;
            if case == "error" {
                bail!("the cause");
            }
        }
        world.barrier();
        drop(guard);
        if file.rank() == 1 && case == "more" {
            file.write_shared(b"second")?;
        }
        Ok(())
    };
    jobs(&["error", "more", "end"], body, |job, dir, case| match case {
        "error" => assert_failed(job, "rank 1 failed: the cause"),
        _ => {
            let expected: &[u8] = if case == "more" { b"first second" } else { b"first " };
            assert!(job.success && read_stored(dir.join("f")) == expected);
        }
    });
}

#[test]
fn the_cause_is_printed_also_where_the_others_fail_first() {
    let body = |world: &SimpleCommunicator, _: &str| {
        let mut file = File::create(world, "f")?;
        if world.rank() == 1 {
            bail!("the cause");
        }
        file.write_ordered(b"no").unwrap();
        Ok(())
    };
    jobs(&["unwrap"], body, |job, _, _| assert_failed(job, "rank 1 failed: the cause"));
}

#[test]
fn steps_outlast_their_writer_and_a_rank_that_leaves_them_ends_the_job() {
    let body = |world: &SimpleCommunicator, case: &str| {
        let mut file = File::create(world, "f")?;
        let rank = file.rank();
        let mut writer = OrderedWriter::new(&mut file);
        for step in 0..100 {
            match case {
                "error" if (rank, step) == (1, 20) => bail!("the cause"),
                "short" if (rank, step) == (1, 99) => break,
                _ => writer.append(&record(rank, step))?,
            }
        }
        Ok(())
    };
    jobs(&["drop", "error", "short"], body, |job, dir, case| match case {
        "error" => assert_failed(job, "rank 1 failed: the cause"),
        "short" => assert_failed(job, "rank 1 only 99"),
        _ => {
            assert!(job.success);
            assert_records(&read_stored(dir.join("f")), 3, 100);
        }
    });
}

#[test]
fn a_rank_that_leaves_with_no_error_fails_those_that_wait_for_its_turn() {
    let body = |world: &SimpleCommunicator, case: &str| {
        let copy = world.duplicate();
        let turns = Turns::new(if case == "copy" { &copy } else { world })?;
        if world.rank() != 1 {
            turns.wait()?.release()?;
        }
        Ok(())
    };
    jobs(&["world", "copy"], body, |job, _, _| assert_failed(job, "rank 1 is in "));
}

#[test]
fn a_normal_end_closes_statics() {
    static LOG: Mutex<Option<BatchWriter<Arc<File>>>> = Mutex::new(None);
    let body = |world: &SimpleCommunicator, case: &str| {
        let files = Buffered::new(world, 1)?;
        KEPT.get_or_init(|| files);
        let mut options = File::options();
        options.write(true).create(true);
        std::mem::forget(options.clone().delete_on_close(true).open(world, "scratch")?);
        if let Some(workers) = set_aside(world, 0)? {
            let file = options.transport(Transport::Served).open(workers.communicator(), "log")?;
            let line = record(file.rank(), 0);
            LOG.lock().unwrap().insert(BatchWriter::new(Arc::new(file))).append(&line)?;
            if case == "leaked workers" {
                std::mem::forget(workers);
            }
        }
        Ok(())
    };
    jobs(&["statics", "leaked workers"], body, |job, dir, _| {
        assert!(job.success && !dir.join("scratch").exists());
        Buffered::assert_written(dir);
        assert_records(&read_stored(dir.join("log")), 2, 1);
    });
}

/// Rank 0 keeps the others in their close until each has seen its thread refused.
#[test]
fn a_thread_that_outlives_the_job_is_refused_and_loses_nothing() {
    let body = |world: &SimpleCommunicator, case: &str| {
        let buffering = if case == "buffered" { Buffering::Node } else { Buffering::None };
        let file =
            File::options().write(true).create(true).buffering(buffering).open(world, "f")?;
        let rank = file.rank();
        if rank == 0 {
            let has_ended =
                |rank| stored(env::current_dir().unwrap()).join(format!("refused {rank}")).exists();
            while !(has_ended(1) && has_ended(2)) {
                thread::sleep(Duration::from_millis(10));
            }
            let end = file.position_shared()?;
            fs::write("end", end.to_string())?;
            return Ok(file.close()?);
        }
        let file = &*Box::leak(Box::new(file));
        file.write_shared(b"x")?;
        thread::spawn(move || {
            let mut written = 1;
            while file.write_shared(b"x").is_ok() {
                written += 1;
                thread::sleep(Duration::from_micros(100));
            }
            // Not even a place is taken, which would leave a gap.
            let refusal = file.reserve_shared(1000).unwrap_err();
            assert_says(&refusal, "the end of the job has closed it");
            fs::write(format!("written {rank}"), written.to_string()).unwrap();
            fs::write(format!("refused {rank}"), "").unwrap();
        });
        Ok(())
    };
    jobs(&["plain", "buffered"], body, |job, dir, _| {
        assert!(job.success);
        let number = |name| str::from_utf8(&read_stored(dir.join(name))).unwrap().parse().unwrap();
        let [first, second, end]: [usize; 3] = ["written 1", "written 2", "end"].map(number);
        let found = read_stored(dir.join("f")).iter().filter(|&&byte| byte == b'x').count();
        // Each thread's failed call may have taken its place.
        assert!(found >= first + second && end <= first + second + 2);
    });
}

/// There are more files than threads to close them, and each rank drops them in another order.
#[test]
fn slow_drops_are_no_error_and_spare_the_next_opening() {
    let body = |world: &SimpleCommunicator, _: &str| {
        let (rank, mut options) = (world.rank().unsigned_abs() as usize, File::options());
        options.write(true).create(true);
        let open = |options: &sharedfp::OpenOptions| -> sharedfp::Result<Vec<_>> {
            (0..80).map(|name| options.open(world, name.to_string())).collect()
        };
        let mut files = open(options.clone().delete_on_close(true))?;
        let counter = Counter::new(world)?;
        fastrand::Rng::with_seed(rank as u64).shuffle(&mut files);
        if rank == 1 {
            thread::sleep(Duration::from_millis(2500));
            assert_eq!(counter.load()?, 0);
        }
        drop((files, counter));
        for file in open(&options)? {
            file.write_shared(&record(rank, 0))?;
        }
        Ok(())
    };
    jobs(&["slow"], body, |job, dir, _| {
        assert!(job.success && !job.output.contains("sharedfp:"));
        (0..80).for_each(|name| assert_records(&read_stored(dir.join(name.to_string())), 3, 1));
    });
}

#[test]
fn a_failed_drop_fails_the_job() {
    let body = |world: &SimpleCommunicator, _: &str| {
        let mut batch = BatchWriter::new(File::options().write(true).open(world, "/dev/full")?);
        if world.rank() == 2 {
            batch.append(b"lost")?;
        }
        Ok(())
    };
    jobs(&["full"], body, |job, _, _| assert_failed(job, "No space left"));
}

#[test]
fn a_signal_or_an_exit_saves_what_is_buffered() {
    let body = |world: &SimpleCommunicator, case: &str| {
        let _files = Buffered::new(world, 1)?;
        match case {
            _ if world.rank() != 1 => {}
            "exit" => process::exit(3),
            _ => raise(case.parse()?)?,
        }
        thread::sleep(Duration::MAX);
        Ok(())
    };
    jobs(&["SIGTERM", "SIGINT", "exit"], body, |job, dir, case| {
        assert_failed(job, &if case == "exit" { "".into() } else { format!("rank 1 got {case}") });
        Buffered::assert_written(dir);
    });
}

/// The exit overtakes the abort that the panic has begun.
#[test]
fn an_exit_after_a_threads_panic_ends_the_job() {
    let body = |world: &SimpleCommunicator, _: &str| {
        let file = File::create(world, "f")?;
        world.barrier();
        if world.rank() == 1 {
            thread::spawn(|| panic!("the cause"));
            while file.position_shared().is_ok() {
                thread::yield_now();
            }
            process::exit(3);
        }
        thread::sleep(Duration::MAX);
        Ok(())
    };
    jobs(&["exit"], body, |job, _, _| assert_failed(job, "rank 1 panicked: the cause"));
}

/// This handler calls the one before it, as those of tokio and others do.
#[test]
fn a_signal_that_the_program_handles_is_no_failure() {
    let body = |world: &SimpleCommunicator, _: &str| {
        let (file, has_come) = (File::create(world, "f")?, Arc::new(AtomicBool::new(false)));
        signal_hook::flag::register(Signal::SIGTERM as i32, Arc::clone(&has_come))?;
        raise(Signal::SIGTERM)?;
        thread::sleep(Duration::from_millis(100));
        assert!(has_come.load(SeqCst));
        file.write_shared(&record(file.rank(), 0))?;
        Ok(())
    };
    jobs(&["handled"], body, |job, dir, _| {
        assert!(job.success && !job.output.contains("sharedfp:"));
        assert_records(&read_stored(dir.join("f")), 3, 1);
    });
}

/// The job of [`jobs`], with a library that gives `MPI_THREAD_SINGLE` whatever is asked for.
#[test]
fn run_works_without_threads_where_it_can_and_else_names_the_cure() {
    let body = |world: &SimpleCommunicator, case: &str| {
        let mut file = File::create(world, "f")?;
        let mut batch = BatchWriter::new(&file);
        batch.append(&record(file.rank(), 0))?;
        if case == "error" && file.rank() == 1 {
            std::mem::forget(batch);
            bail!("the cause");
        }
        drop(batch);
        match case {
            "error" => world.barrier(),
            "request" => file.isync().wait()?,
            _ => {}
        }
        Ok(())
    };
    if env::var_os(CASE).is_some() {
        return jobs(&[], body, |_, _, _| ());
    }
    let (test, folder) =
        (thread::current().name().unwrap().to_owned(), tempfile::tempdir().unwrap());
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/faults/single.c");
    let library = build::preloaded(option_env!("MPICC").unwrap_or("mpicc"), source, folder.path());
    for case in ["plain", "error", "request"] {
        let (dir, mut launch) = (cluster::shared_dir(), Launch::ranks(2));
        launch.on_one_host().variable("LD_PRELOAD", &library);
        launch.variable(DIR, dir.path()).variable(CASE, case);
        let job = launch.run(env::current_exe().unwrap(), arguments(&test));
        println!("{case}: {job}");
        match case {
            "plain" => assert!(job.success),
            "error" => assert_failed(&job, "rank 1 failed: the cause"),
            _ => assert_failed(&job, "MV2_ENABLE_AFFINITY=0"),
        }
        assert_records(&read_stored(dir.path().join("f")), 2, 1);
    }
}

#[test]
fn no_file_is_opened_after_a_signal() {
    let body = |world: &SimpleCommunicator, _: &str| {
        let first = File::create(world, "first")?;
        raise(Signal::SIGTERM)?;
        while first.position_shared().is_ok() {
            thread::yield_now();
        }
        File::create(&SimpleCommunicator::self_comm(), "late")?;
        Ok(())
    };
    jobs(&["late"], body, |job, dir, _| {
        assert_failed(job, "the job is being ended");
        assert!(!stored(dir.join("late")).exists());
    });
}

/// Each rank notes how many of its writes have returned.
#[test]
fn no_write_that_returns_after_a_signal_is_lost() {
    let body = |world: &SimpleCommunicator, case: &str| {
        let mut options = File::options();
        let mut file =
            options.write(true).create(true).buffering(Buffering::Node).open(world, "f")?;
        let rank = file.rank();
        type Writer<'f> = Box<dyn FnMut(&[u8]) -> Result<()> + 'f>;
        let mut write: Writer<'_> = match case {
            "shared" => Box::new(|line| Ok(file.write_shared(line).map(drop)?)),
            "ordered" => Box::new(|line| Ok(file.write_ordered(line).map(drop)?)),
            "batch" => {
                let mut batch = BatchWriter::new(&file);
                Box::new(move |line| Ok(batch.append(line)?))
            }
            _ => {
                let mut log = LogSink::new(file);
                Box::new(move |line| Ok(log.write_all(line)?))
            }
        };
        let mut noted = fs::File::create(rank.to_string())?;
        for index in 0.. {
            write(&record(rank, index))?;
            noted.write_all(b".").and_then(|()| noted.sync_data())?;
            if index == 10 {
                world.barrier();
                raise(Signal::SIGTERM)?;
            }
        }
        Ok(())
    };
    jobs(&["shared", "ordered", "batch", "log"], body, |job, dir, _| {
        assert_failed(job, "got SIGTERM");
        let content = read_stored(dir.join("f"));
        assert!(!content.contains(&0));
        for rank in 0..3 {
            let is_own = |line: &&[u8]| line.starts_with(format!("{rank} ").as_bytes());
            let found = content.split_inclusive(|&it| it == b'\n').filter(is_own);
            let returned = read_stored(dir.join(rank.to_string())).len();
            assert!(found.take(returned).eq((0..returned).map(|index| record(rank, index))));
        }
    });
}
