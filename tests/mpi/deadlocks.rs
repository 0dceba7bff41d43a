//! Ranks that wait for each other get an error, and ranks that only seem to do not.

use std::io::ErrorKind::Deadlock;
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, hint, io, mem, thread};

use mpi::traits::Communicator;
use nix::unistd::{dup, dup2_stderr};
use rustix::event::poll;
use sharedfp::lock::{Algorithm, Mode, Mutex};
use sharedfp::{File, Strategy};
use sharedfp_rma::threads;
use sharedfp_testkit::{Rank, on_ranks};

use crate::support::*;

fn create(job: &Rank, name: &str) -> File {
    File::create(&job.world, job.dir.join(name)).unwrap()
}

#[test]
fn an_early_return_fails_the_others_calls_and_is_named() {
    on_ranks(&[2, 4], |job| {
        let has_turns_first = [false, true];
        for (options, in_turns) in
            lock_setups(job).flat_map(|it| has_turns_first.map(|yes| (it.clone(), yes)))
        {
            let work = || -> sharedfp::Result<()> {
                // What is dropped first is never what the others wait on.
                let early = in_turns.then(|| options.turns(&job.world)).transpose()?;
                let mut file = create(job, "log");
                let mutex = options.mutex(&job.world)?;
                file.write_shared(&record(job.rank, 0))?;
                if job.rank == 1 {
                    let _guard = mutex.lock()?;
                    file.read_at(0, &mut [0_u8])?;
                }
                match &early {
                    Some(turns) => (0..2).try_for_each(|_| turns.wait()?.release()),
                    None => file.write_ordered(b"no").map(drop),
                }
            };
            let error = work().unwrap_err();
            if job.rank != 1 {
                assert_says(&error, "rank 1 is in close");
                assert_says(&error, if in_turns { "Turns::wait" } else { "write_ordered" });
            }
            job.barrier();
            assert_records(&read_stored(job.dir.join("log")), job.size, 1);
        }
    });
}

#[test]
fn a_forgotten_pointer_guard_fails_an_ordered_call() {
    on_ranks(&[3], |job| {
        for setup in setups(job).filter(|setup| setup.strategy == Strategy::QueueLock) {
            for forgetter in [0, 1] {
                let mut file = setup.open(job, b"old");
                if job.rank == forgetter {
                    mem::forget(file.hold_pointer().unwrap());
                }
                same_error(job, file.write_ordered(b"no"), Deadlock);
                assert_eq!(setup.finish(file), b"old");
            }
        }
    });
}

#[test]
fn calls_on_different_handles_fail() {
    on_ranks(&[2, 4], |job| {
        let other = job.world.duplicate();
        for comm in [&job.world, &other] {
            let mut files = [create(job, "a"), File::create(comm, job.dir.join("b")).unwrap()];
            for file in &mut files {
                file.write_ordered(&record(job.rank, 0)).unwrap();
            }
            let is_odd_one = job.rank == job.size - 1;
            let error = files[usize::from(is_odd_one)].write_ordered(b"no").unwrap_err();
            assert_eq!(error.kind(), Deadlock, "{error}");
            assert_says(&error, "/a\"");
            assert_says(&error, "/b\"");
            for (file, name) in files.into_iter().zip(["a", "b"]) {
                file.write_shared(&record(job.rank, 1)).unwrap();
                file.close().unwrap();
                job.barrier();
                assert_records(&read_stored(job.dir.join(name)), job.size, 2);
            }
        }
    });
}

#[test]
fn a_cycle_of_locks_gives_way_and_leaves_them_usable() {
    on_ranks(&[2, 3], |job| {
        for mut options in lock_setups(job) {
            for algorithm in [Algorithm::Fifo, Algorithm::Waitlist] {
                options.algorithm(algorithm);
                let locks =
                    Vec::from_iter((0..job.size).map(|_| options.mutex(&job.world).unwrap()));
                let own = locks[job.rank].lock().unwrap();
                job.barrier();
                assert_some_gave_way(job, locks[(job.rank + 1) % job.size].lock().map(drop), own);
                locks.iter().for_each(|lock| drop(lock.lock().unwrap()));
            }
            let table = options.lock_table(&job.world).unwrap();
            let mutex = options.mutex(&job.world).unwrap();
            let key = (job.rank == 0).then(|| table.lock(&[(7, Mode::Write)]).unwrap());
            let guard = (job.rank == 1).then(|| mutex.lock().unwrap());
            job.barrier();
            let second = match job.rank {
                1 => table.lock(&[(7, Mode::Read)]).map(drop),
                _ => mutex.lock().map(drop),
            };
            assert_some_gave_way(job, second, (key, guard));
        }
    });
}

fn assert_some_gave_way<Guard>(job: &Rank, result: sharedfp::Result<()>, held: Guard) {
    drop(held);
    let failed = result.inspect_err(|error| assert_eq!(error.kind(), Deadlock, "{error}")).is_err();
    assert!(gather(job, u8::from(failed)).contains(&1));
}

#[test]
fn an_opening_fails_while_one_rank_closes() {
    on_ranks(&[2, 4], |job| {
        let mut first = Some(create(job, "first"));
        if job.rank == 1 {
            first.take().unwrap().close().unwrap();
        }
        let second = File::create(&job.world, job.dir.join("second"));
        drop(first);
        assert_says(&same_error(job, second, Deadlock), "rank 1 is in close of ");
        let mut second = create(job, "second");
        second.write_ordered(&record(job.rank, 0)).unwrap();
        second.close().unwrap();
        assert_records(&read_stored(job.dir.join("second")), job.size, 1);
    });
}

/// Each rank makes one file's call itself, and leaves the other's to a thread that comes after `delay`.
/// The threads are older than the first opening and have the process's name, like MPI's own.
fn call_with_a_late_thread(job: &Rank, delay: impl FnOnce() + Send + 'static) {
    let (rank, (send, files)) = (job.rank, mpsc::channel::<File>());
    let helper = thread::spawn(move || {
        let mut file = files.recv().unwrap();
        delay();
        file.write_ordered(&record(rank, 0)).map(|_| file)
    });
    let [a, b] = ["a", "b"].map(|name| create(job, name));
    let (mut own, helpers) = if rank == 0 { (a, b) } else { (b, a) };
    send.send(helpers).unwrap();
    own.write_ordered(&record(rank, 0)).unwrap();
    drop((helper.join().unwrap().unwrap(), own));
    for name in ["a", "b"] {
        assert_records(&read_stored(job.dir.join(name)), 2, 1);
    }
}

const LATE: Duration = Duration::from_millis(500);

#[test]
fn a_thread_that_computes_or_sleeps_is_no_deadlock() {
    on_ranks(&[2], |job| {
        call_with_a_late_thread(job, || thread::sleep(LATE));
        call_with_a_late_thread(job, || {
            let start = Instant::now();
            while start.elapsed() < LATE {
                hint::spin_loop();
            }
        });
    });
}

#[test]
fn a_thread_in_poll_is_no_deadlock() {
    on_ranks(&[2], |job| {
        call_with_a_late_thread(job, || _ = poll(&mut [], Some(&LATE.try_into().unwrap())));
    });
}

#[test]
fn a_thread_with_a_name_like_ours_is_no_deadlock() {
    on_ranks(&[2], |job| {
        call_with_a_late_thread(job, || {
            fs::write("/proc/thread-self/comm", "sharedfp-demo").unwrap();
            thread::sleep(LATE);
        });
    });
}

/// As on a semaphore that another process posts, the thread waits in `futex` with no time-out, and no
/// thread of the program wakes it.
#[test]
fn a_thread_that_is_woken_from_outside_is_no_deadlock() {
    on_ranks(&[2], |job| {
        let (post, semaphore) = mpsc::channel();
        threads::spawn("post", move || {
            thread::sleep(2 * LATE);
            post.send(())
        })
        .unwrap();
        call_with_a_late_thread(job, move || semaphore.recv().unwrap());
    });
}

/// Our lines in a file of standard error, where the MPI library may print too.
fn own_lines(path: &Path) -> Vec<String> {
    let text = fs::read_to_string(path).unwrap();
    text.lines().filter(|line| line.starts_with("sharedfp: ")).map(Into::into).collect()
}

/// Runs `body` with standard error in a file, and returns our lines.
fn stderr_of(job: &Rank, body: impl FnOnce()) -> Vec<String> {
    let (path, before) = (job.private_dir.join(job.rank.to_string()), dup(io::stderr()).unwrap());
    dup2_stderr(fs::File::create(&path).unwrap()).unwrap();
    body();
    dup2_stderr(before).unwrap();
    own_lines(&path)
}

#[test]
fn a_cycle_that_a_thread_may_end_is_told_once() {
    on_ranks(&[2], |job| {
        let told = job.coherent_dir.join("told");
        let stderr = job.private_dir.join(job.rank.to_string());
        let delay = move || {
            while !told.exists() {
                if !own_lines(&stderr).is_empty() {
                    thread::sleep(LATE);
                    fs::write(&told, "").unwrap();
                }
                thread::sleep(Duration::from_millis(10));
            }
        };
        let lines = stderr_of(job, || call_with_a_late_thread(job, delay));
        assert_eq!(gather(job, lines.len()).iter().sum::<usize>(), 1, "{lines:?}");
        for line in lines {
            for part in
                ["rank 0 in write_ordered of ", "rank 1 in write_ordered of ", "/a\"", "/b\""]
            {
                assert!(line.contains(part), "{line}");
            }
        }
    });
}

#[test]
fn files_close_in_any_order_beside_an_idle_thread() {
    on_ranks(&[2], |job| {
        let (_work, queue) = mpsc::channel::<()>();
        thread::spawn(move || queue.recv());
        let mut files = ["a", "b", "c"].map(|name| create(job, name));
        files.rotate_left(job.rank);
        for file in files {
            file.write_shared(&record(job.rank, 0)).unwrap();
            file.close().unwrap();
        }
        for name in ["a", "b", "c"] {
            assert_records(&read_stored(job.dir.join(name)), 2, 1);
        }
    });
}

/// The thread is later than closes in different orders wait beside an idle one.
#[test]
fn a_close_waits_for_a_thread_that_is_still_writing() {
    on_ranks(&[2], |job| {
        let mut files = ["a", "b"].map(|name| create(job, name));
        files.rotate_left(job.rank);
        let ([own, helpers], rank) = (files, job.rank);
        let helper = thread::spawn(move || {
            helpers.write_shared(&record(rank, 0))?;
            thread::sleep(Duration::from_secs(6));
            helpers.write_shared(&record(rank, 1)).and(helpers.close())
        });
        (0..2).for_each(|index| _ = own.write_shared(&record(rank, index)).unwrap());
        let path = own.path().to_owned();
        own.close().unwrap();
        assert_records(&read_stored(path), 2, 2);
        helper.join().unwrap().unwrap();
    });
}

#[test]
fn slow_ranks_in_a_chain_of_waits_are_no_deadlock() {
    on_ranks(&[4], |job| {
        let (mut file, mutex) = (create(job, "f"), Mutex::new(&job.world).unwrap());
        for index in 0..6 {
            let guard = mutex.lock().unwrap();
            thread::sleep(Duration::from_millis(40));
            drop(guard);
            file.write_ordered(&record(job.rank, index)).unwrap();
        }
        file.close().unwrap();
        assert_records(&read_stored(job.dir.join("f")), job.size, 6);
    });
}
