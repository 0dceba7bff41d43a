//! A rank that gets `SIGSTOP` at a bad time. The variable `STOP_SECONDS` says for how long.

use std::io::Write;
use std::path::Path;
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};
use std::{fs, process};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use sharedfp::lock::{LockTable, Mode, Mutex};
use sharedfp::{File, Strategy};
use sharedfp_testkit::{Job, Rank, across_hosts, setting, signals};

use crate::mix::{KINDS, Kind};
use crate::support::{assert_records, gather, record, stay_out_of_mpi_until};

fn stop_time() -> Duration {
    Duration::from_secs(setting("STOP_SECONDS", 1) as u64)
}

fn cpu_time() -> Duration {
    let usage = getrusage(UsageWho::RUSAGE_SELF).unwrap();
    Duration::from_micros(
        (usage.user_time() + usage.system_time()).num_microseconds().unsigned_abs(),
    )
}

/// Lets the stop go by, while other threads of this process wait for the stopped rank.
fn sit_out_the_stop(what: &str) {
    let (started, before) = (Instant::now(), cpu_time());
    thread::sleep(stop_time());
    let share = (cpu_time() - before).div_duration_f64(started.elapsed());
    println!("{what}: {:.1}% of a core", 100.0 * share);
    // A single thread that spins takes all of one.
    assert!(share < 0.6, "{what}: the waiting took {share:.2} of a core");
}

fn mark(path: &Path) {
    fs::write(path, "").unwrap();
}

fn files_of(job: &Rank, strategy: Strategy) -> Vec<(Kind, File)> {
    let kinds = KINDS.into_iter().filter(|kind| kind.strategy == strategy);
    kinds.map(|kind| (kind, kind.create(job))).collect()
}

#[test]
fn the_others_wait_quietly_for_a_stopped_holder() {
    // The timed trial could choose RMA, in which it is the library that waits.
    let transport = if across_hosts() { "served" } else { "auto" };
    Job::new(&[3]).variable("SHAREDFP_TRANSPORT", transport).run(|job| {
        let pids = gather(job, process::id());
        let (mutex, table) = (Mutex::new(&job.world).unwrap(), LockTable::new(&job.world).unwrap());
        let (held, free) = (files_of(job, Strategy::QueueLock), files_of(job, Strategy::Auto));
        let mut synced = File::create(&job.world, job.dir.join("synced")).unwrap();
        let lock_range = || free[0].1.lock_range(0..9, Mode::Write).unwrap();

        // Rank 0 is the home, so across hosts nobody answers while it is stopped.
        for (turn, victim) in [1, 0].into_iter().enumerate() {
            let marker = |name: &str| job.dir.join(format!("{name}-{turn}"));
            let line = &record(job.rank, turn);
            if job.rank == victim {
                let guards =
                    (mutex.lock().unwrap(), table.lock(&[(7, Mode::Write)]).unwrap(), lock_range());
                let pointers: Vec<_> =
                    held.iter().map(|(_, file)| file.hold_pointer().unwrap()).collect();
                job.barrier();
                stay_out_of_mpi_until(|| marker("resumed").exists());
                pointers.into_iter().for_each(|mut pointer| pointer.write_all(line).unwrap());
                drop(guards);
                free.iter().for_each(|(_, file)| _ = file.write_shared(line).unwrap());
                synced.sync().unwrap();
            } else {
                job.barrier();
                // Rank 2 sends the signals, when the third rank is ready for them.
                let meet = |name: &str| match job.rank {
                    2 => stay_out_of_mpi_until(|| marker(name).exists()),
                    _ => mark(&marker(name)),
                };
                meet("ready");
                if job.rank == 2 {
                    signals::stop(pids[victim]);
                    mark(&marker("stopped"));
                }
                stay_out_of_mpi_until(|| marker("stopped").exists());
                thread::scope(|scope| {
                    let mut waiters = vec![
                        scope.spawn(|| mutex.lock().unwrap().release().unwrap()),
                        scope.spawn(|| table.lock(&[(7, Mode::Read)]).unwrap().release().unwrap()),
                        scope.spawn(|| lock_range().release().unwrap()),
                        scope.spawn(|| synced.sync().unwrap()),
                    ];
                    for (_, file) in &held {
                        waiters.push(scope.spawn(|| _ = file.write_shared(line).unwrap()));
                    }
                    // These wait only for a home on another host.
                    scope.spawn(|| {
                        free.iter().for_each(|(_, file)| _ = file.write_shared(line).unwrap())
                    });
                    sit_out_the_stop(&format!("{job:?}, while rank {victim} holds the locks"));
                    assert_eq!(waiters.iter().position(ScopedJoinHandle::is_finished), None);
                    meet("measured");
                    if job.rank == 2 {
                        signals::resume(pids[victim]);
                        mark(&marker("resumed"));
                    }
                });
            }
            job.barrier();
        }
        for (kind, file) in held.into_iter().chain(free) {
            file.close().unwrap();
            assert_records(&kind.read(&kind.path(&job.dir)), job.size, 2);
        }
    });
}

#[test]
fn a_host_that_is_stopped_with_the_pointer_loses_nothing() {
    const BURST: usize = 100;
    Job::new(&[3]).run(|job| {
        let (pids, kind) = (gather(job, process::id()), KINDS[1]);
        let (file, marker) = (kind.create(job), |name: &str| job.dir.join(name));
        let burst =
            || (0..BURST).for_each(|it| _ = file.write_shared(&record(job.rank, it)).unwrap());
        if job.rank == 2 {
            burst();
        }
        job.barrier();
        if job.rank == 0 {
            stay_out_of_mpi_until(|| marker("ready").exists());
            signals::stop(pids[2]);
            mark(&marker("stopped"));
            thread::scope(|scope| {
                let writer = scope.spawn(burst);
                sit_out_the_stop("while the pointer's host is stopped");
                // This shows that the pointer had left the home.
                assert!(!across_hosts() || !writer.is_finished());
                signals::resume(pids[2]);
            });
        } else if job.rank == 1 {
            mark(&marker("ready"));
            stay_out_of_mpi_until(|| marker("stopped").exists());
            burst();
        }
        file.close().unwrap();
        assert_records(&kind.read(&kind.path(&job.dir)), job.size, BURST);
    });
}

/// The longest record that goes through the default ring, so that its copy takes a while.
const LONG: usize = 64 << 10;

/// Where a stopped writer is, as another rank can tell.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Place {
    /// It has reserved a range, and the ring does not have those bytes yet.
    Copying,
    /// It holds the ring's lock, so nobody else can drain.
    Draining,
}

/// Whether the last reserved byte is still missing when the ring is drained, as the read does.
fn has_a_gap(file: &File) -> bool {
    let (end, mut last) = (file.position_shared().unwrap(), [0u8]);
    file.read_at(end.saturating_sub(1), &mut last).unwrap();
    end > 0 && last == [0]
}

/// Stops the writer, and keeps it stopped if that caught it at `place`. Returns whether it did.
fn catch_at(place: Place, file: &File, pid: u32, write: impl FnOnce()) -> bool {
    signals::stop(pid);
    thread::scope(|scope| {
        let look = scope.spawn(|| has_a_gap(file));
        let deadline = Instant::now() + Duration::from_millis(30);
        stay_out_of_mpi_until(|| look.is_finished() || Instant::now() > deadline);
        let is_caught = match (place, look.is_finished()) {
            (Place::Copying, true) => look.join().unwrap(),
            (Place::Draining, false) => {
                sit_out_the_stop("while the other rank drains");
                !look.is_finished()
            }
            _ => false,
        };
        if is_caught && place == Place::Copying {
            // A copy holds up nobody, not even a rank that goes round the ring many times.
            write();
            thread::sleep(stop_time());
        }
        signals::resume(pid);
        is_caught
    })
}

#[test]
fn a_writer_that_is_stopped_in_the_ring_loses_nothing() {
    // Between hosts a stopped holder answers nobody, wherever it is.
    Job::new(&[2]).on_one_host().run(|job| {
        let pids = gather(job, process::id());
        for kind in [KINDS[1], KINDS[5]] {
            let (file, path) = (kind.create(job), kind.path(&job.dir));
            let done = path.with_extension("done");
            let mut written = Vec::new();
            let mut write = || {
                let data = vec![(written.len() % 127 * 2 + job.rank + 1) as u8; LONG];
                written.push((file.write_shared(&data).unwrap().offset as usize, data[0]));
            };
            if job.rank == 1 {
                while !done.exists() {
                    write();
                }
            } else {
                for place in [Place::Copying, Place::Draining] {
                    while !catch_at(place, &file, pids[1], || (0..40).for_each(|_| write())) {
                        thread::sleep(Duration::from_micros(300));
                    }
                }
                mark(&done);
            }
            file.close().unwrap();
            let content = kind.read(&path);
            assert_eq!(content.len(), gather(job, written.len()).iter().sum::<usize>() * LONG);
            for (offset, byte) in written {
                assert!(content[offset..][..LONG] == [byte; LONG], "{kind:?} at {offset}");
            }
        }
    });
}

#[test]
fn results_outlast_the_stop_of_a_rank_that_they_wait_for() {
    // More than the table holds, so that the owners must take turns.
    const COUNT: u64 = 20_000;
    Job::new(&[3]).on_one_host().run(|job| {
        let (path, pids) = (job.dir.join("f"), gather(job, process::id()));
        let file = File::create(&job.world, &path).unwrap();
        let own = (1..COUNT).filter(|index| index % 2 == job.rank as u64);
        own.for_each(|index| file.write_in_sequence(index, &[index]).unwrap());
        job.barrier();
        match job.rank {
            0 => thread::scope(|scope| {
                // By then rank 1 waits in its close, which has no rounds since rank 2 is gone.
                thread::sleep(Duration::from_millis(300));
                signals::stop(pids[1]);
                scope.spawn(|| (thread::sleep(Duration::from_secs(3)), signals::resume(pids[1])));
                file.write_in_sequence(0, &[0u64]).unwrap();
                file.close().unwrap();
            }),
            1 => file.close().unwrap(),
            _ => drop(file),
        }
        job.barrier();
        assert!(fs::read(path).unwrap() == Vec::from_iter((0..COUNT).flat_map(u64::to_ne_bytes)));
    });
}
