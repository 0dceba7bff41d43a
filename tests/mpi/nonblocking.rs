//! Calls that go on while the program does something else.

use std::io::ErrorKind::{Deadlock, InvalidInput, StorageFull, Unsupported, WouldBlock};
use std::io::{SeekFrom, Write};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fs, mem, thread};

use mpi::Threading;
use nix::libc;
use sharedfp::lock::{Mode, Mutex};
use sharedfp::{BufferResult, File, OrderedWriter, Request, Strategy, View};
use sharedfp_testkit::{Job, Rank, across_hosts, on_ranks};

use crate::failures::break_system_calls;
use crate::support::*;
use crate::ways::Way;

fn create(job: &Rank, name: &str) -> File {
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(true).strategy(Strategy::QueueLock);
    options.open(&job.world, job.dir.join(name)).unwrap()
}

/// The offset and the buffer of a transfer that succeeds.
#[track_caller]
fn done<B>(request: Request<BufferResult<B>>) -> (u64, B) {
    let (result, buffer) = request.wait();
    (result.unwrap().offset, buffer)
}

/// A buffer that holds up the thread that writes it, as a slow disk would.
struct Held(Vec<u8>, mpsc::Receiver<()>, Duration);

impl Held {
    /// Until the sender is dropped.
    fn until_dropped(bytes: &[u8]) -> (Self, mpsc::Sender<()>) {
        let (sender, receiver) = mpsc::channel();
        (Self(bytes.into(), receiver, Duration::ZERO), sender)
    }

    /// For long enough that the others' waits look for a deadlock.
    fn briefly(bytes: &[u8]) -> Self {
        Self(bytes.into(), mpsc::channel().1, Duration::from_millis(150))
    }
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        self.1.recv().unwrap_err();
        thread::sleep(self.2);
        &self.0
    }
}

#[test]
fn requests_and_blocking_calls_take_effect_in_call_order() {
    on_ranks(&[1, 4], |job| {
        for (way, strategy) in Way::all(61).flat_map(|way| STRATEGIES.map(|it| (way, it))) {
            eprintln!("{way:?} {strategy:?}");
            let path = job.dir.join("f");
            let mut file = way.options().strategy(strategy).open(&job.world, &path).unwrap();
            let mut own = Vec::new();
            for index in (0..24).step_by(6) {
                let line = |step| record(job.rank, index + step);
                own.push((file.iwrite_shared(line(0)), index));
                own.push((file.iwrite_ordered(line(1)), index + 1));
                own.push((file.iwrite_shared(line(2)), index + 2));
                file.write_shared(&line(3)).unwrap();
                drop(file.iwrite_shared(line(4)));
                match index {
                    0 => _ = file.write_ordered(&line(5)).unwrap(),
                    6 => {
                        let mut steps = OrderedWriter::new(&mut file);
                        steps.append(&line(5)).and_then(|()| steps.finish()).unwrap();
                    }
                    _ => mem::forget(file.iwrite_ordered(line(5))),
                }
            }
            file.isync().wait().unwrap();
            let content = way.content(&path);
            assert_records(&content, job.size, 24);
            for (request, index) in own.into_iter().rev() {
                let (offset, line) = done(request);
                assert_eq!(line, record(job.rank, index));
                assert!(content[offset as usize..].starts_with(&line));
            }
            reads_follow_the_pointer(job, &mut file, &content);
            indexed_transfers_give_ids_and_items_back(job, &mut file);
            interleaved_transfers_keep_their_order(job, &mut file);
            file.close().unwrap();
            let block = |rank: usize| [[rank as u8; 8], [rank as u8; 8], [rank as u8 + 100; 8]];
            let rows = [0, 1, 2].map(|row| (0..job.size).flat_map(move |rank| block(rank)[row]));
            let expected = Vec::from_iter(rows.into_iter().flatten());
            assert_eq!(way.content(&path)[..expected.len()], expected);
            job.barrier();
        }
    });
}

fn reads_follow_the_pointer(job: &Rank, file: &mut File, content: &[u8]) {
    file.seek_shared(SeekFrom::Start(3)).unwrap();
    let reads = [file.iread_ordered(vec![0u8; 5]), file.iread_shared(vec![0u8; 5])];
    let past_the_end = file.iread_at(content.len() as u64 - 2, [7u8; 4]);
    let [ordered, shared] = reads.map(done);
    assert_eq!(ordered.0, 3 + 5 * job.rank as u64);
    let mut offsets = gather(job, shared.0);
    offsets.sort_unstable();
    assert!(offsets.into_iter().eq((3 + 5 * job.size as u64..).step_by(5).take(job.size)));
    for (offset, bytes) in [ordered, shared] {
        assert_eq!(bytes, content[offset as usize..][..5]);
    }
    let (read, bytes) = past_the_end.wait();
    assert_eq!((read.unwrap().bytes, &bytes[1..]), (2, &[b'\n', 7, 7][..]));
}

fn indexed_transfers_give_ids_and_items_back(job: &Rank, file: &mut File) {
    let ids = Vec::from_iter([2, 0, 1].map(|row| (row * job.size + job.rank) as u64));
    let items = Vec::from_iter(ids.iter().map(|&id| 3 * id as u32));
    let write = file.iwrite_indexed_all(100, ids.clone(), items.clone());
    let all = Arc::<[u64]>::from_iter(0..3 * job.size as u64);
    let read = file.iread_indexed_all(100, all.clone(), vec![0u32; all.len()]);
    let tripled = Vec::from_iter(all.iter().map(|&id| 3 * id as u32));
    assert_eq!(read.wait(), (Ok(()), (all, tripled)));
    assert_eq!(write.wait(), (Ok(()), (ids, items)));
}

/// The views and the channel of two-phase transfers pass between the two kinds of call.
fn interleaved_transfers_keep_their_order(job: &Rank, file: &mut File) {
    let (rank, size) = (job.rank as u64, job.size as u64);
    let [own, later] = [0, 100].map(|more| u64::from_ne_bytes([job.rank as u8 + more; 8]));
    // It is made under the old view.
    drop(file.iwrite_at(8 * rank, [own]));
    file.set_view(View::strided(8 * rank, 8, 8 * size).unwrap()).unwrap();
    drop(file.iwrite_at_all(8, Arc::<[u64]>::from([0, 0])));
    file.write_at_all(8, &[own, 1]).unwrap();
    let before = file.iread_at_all(0, [0u64; 3]);
    drop(file.iwrite_at(16, [later]));
    let after = file.iread_at_all(0, Box::<[u64]>::from([0; 3]));
    assert_eq!(*done(after).1, [own, own, later]);
    assert_eq!(done(before).1, [own, own, 1]);
}

#[test]
fn requests_complete_while_the_program_makes_no_call() {
    on_ranks(&[3], |job| {
        for setup in setups(job) {
            let mut file = setup.open(job, b"");
            // The others start only after this rank has.
            if job.rank != 0 {
                job.barrier();
            }
            let writes =
                Vec::from_iter((0..20).map(|it| file.iwrite_ordered(record(job.rank, it))));
            let sync = file.isync();
            if job.rank == 0 {
                assert!(!writes[0].is_complete() && !sync.is_complete());
                job.barrier();
            }
            stay_out_of_mpi_until(|| sync.is_complete());
            assert_records(&read_stored(&setup.path), job.size, 20);
            file.close().unwrap();
            writes.into_iter().for_each(|write| _ = done(write));
            sync.wait().unwrap();
        }
    });
}

#[test]
fn the_pointer_moves_at_the_start_and_one_thread_does_the_rest() {
    let threads = || fs::read_dir("/proc/self/task").unwrap().count();
    on_ranks(&[2], |job| {
        for setup in setups(job) {
            let file = setup.open(job, b"");
            let (before, (held, gate)) = (threads(), Held::until_dropped(b""));
            if job.rank == 0 {
                drop(file.iwrite_at(0, held));
                (0..100).for_each(|index| drop(file.iwrite_shared(record(0, index))));
                assert!(threads() <= before + 1);
            }
            job.barrier();
            if job.rank == 1 {
                (0..100).for_each(|index| _ = file.write_shared(&record(1, index)).unwrap());
            }
            job.barrier();
            drop(gate);
            let lines = (0..2).flat_map(|rank| (0..100).flat_map(move |index| record(rank, index)));
            assert_eq!(setup.finish(file), Vec::from_iter(lines));
        }
    });
}

#[test]
fn a_failure_gives_the_buffer_back_and_is_never_lost() {
    const LEN: usize = 5000;
    on_ranks(&[3], |job| {
        let [mut waited, mut forgotten, mut closed] = ["a", "b", "c"].map(|it| create(job, it));
        if job.rank == 1 {
            break_system_calls([(libc::SYS_pwrite64, vec![])].into(), libc::ENOSPC);
        }
        let (written, data) = waited.iwrite_ordered(vec![7u8; LEN]).wait();
        let error = same_error(job, written, StorageFull);
        assert_eq!((error.unfilled(), data), (Some(LEN as u64..2 * LEN as u64), vec![7; LEN]));
        waited.sync().unwrap();

        // The sync was started before the program knew, but it runs afterwards.
        let (held, gate) = Held::until_dropped(b"");
        let (write, _, sync) =
            (waited.iwrite_at(0, [1u8]), waited.iwrite_at(0, held), waited.isync());
        assert_eq!(write.wait().0.is_err(), job.rank == 1);
        drop(gate);
        same_error(job, sync.wait(), StorageFull);
        waited.close().unwrap();

        mem::forget(forgotten.iwrite_shared(*b"lost"));
        assert_eq!(forgotten.flush().is_err(), job.rank == 1);
        for synced in [forgotten.sync(), forgotten.isync().wait(), forgotten.close()] {
            let error = same_error(job, synced, StorageFull);
            assert_says(&error, "iwrite_shared of ");
            assert_eq!((error.rank(), error.unfilled().unwrap().count()), (Some(1), 4));
        }

        // Only one rank drops a request that all were refused.
        let refused = closed.iwrite_at_all(if job.rank == 0 { u64::MAX } else { 0 }, [1u8]);
        if job.rank != 2 {
            assert_eq!(refused.wait().0.unwrap_err().rank(), Some(0));
        }
        assert_says(&same_error(job, closed.close(), InvalidInput), "not waited for");
    });
}

#[test]
fn a_rank_that_has_no_thread_fails_the_call_on_all() {
    on_ranks(&[2], |job| {
        let mut file = create(job, "f");
        file.write_shared(&record(job.rank, 0)).unwrap();
        if job.rank == 1 {
            let calls = [(libc::SYS_clone, vec![]), (libc::SYS_clone3, vec![])];
            break_system_calls(calls.into(), libc::EAGAIN);
            assert_eq!(file.iwrite_shared(*b"no").wait().0.unwrap_err().kind(), WouldBlock);
        }
        let (written, line) = file.iwrite_ordered(record(job.rank, 1)).wait();
        assert_says(&same_error(job, written, WouldBlock), "no thread");
        file.write_ordered(&line).unwrap();
        file.close().unwrap();
        assert_records(&read_stored(job.dir.join("f")), job.size, 2);
    });
}

#[test]
fn a_lower_thread_level_is_refused_with_the_cure() {
    Job::new(&[2]).threading(Threading::Serialized).on_one_host().run(|job| {
        let mut file = create(job, "f");
        let (written, data) = file.iwrite_ordered(vec![1u8]).wait();
        assert_says(&same_error(job, written, Unsupported), "Threading::Multiple");
        assert_eq!(file.iwrite_shared(data).wait().0.unwrap_err().kind(), Unsupported);
        assert_pointer(job, &file, 0);
        file.sync().unwrap();
        drop(file.iwrite_at(0, [1u8]));
        assert_says(&same_error(job, file.close(), Unsupported), "iwrite_at of ");
        assert_eq!(read_stored(job.dir.join("f")), b"");
    });
}

#[test]
fn files_in_different_orders_and_slow_requests_are_no_deadlock() {
    on_ranks(&[2], |job| {
        let mut files = ["a", "b"].map(|name| create(job, name));
        files.rotate_left(job.rank);
        let [mut first, mut second] = files;
        let line = |index| record(job.rank, index);
        let slow = first.iwrite_ordered(Held::briefly(&line(0)));
        done(second.iwrite_ordered(line(0)));
        done(slow);

        let slow = first.iwrite_ordered(Held::briefly(&line(1)));
        second.write_ordered(&line(1)).unwrap();
        done(slow);

        // Rank 1 waits for rank 0's request, whose own thread waits for rank 1's program.
        let mutex = Mutex::new(&job.world).unwrap();
        let guard = (job.rank == 1).then(|| mutex.lock().unwrap());
        job.barrier();
        let early = (job.rank == 0).then(|| {
            (first.iwrite_ordered(Held::briefly(&line(2))), second.iwrite_ordered(line(2)))
        });
        if job.rank == 1 {
            second.write_ordered(&line(2)).unwrap();
        }
        drop(guard);
        drop(mutex.lock().unwrap());
        match early {
            Some((slow, quick)) => _ = (done(slow), done(quick)),
            None => _ = first.write_ordered(&line(2)).unwrap(),
        }
        mutex.close().unwrap();
        first.close().and(second.close()).unwrap();
        job.barrier();
        for name in ["a", "b"] {
            assert_records(&read_stored(job.dir.join(name)), job.size, 3);
        }
    });
}

#[test]
fn real_deadlocks_of_requests_are_named() {
    on_ranks(&[2], |job| {
        // Each rank waits for a file that the other has not started on.
        let mut files = ["a", "b"].map(|name| create(job, name));
        let error = files[job.rank].iwrite_ordered(*b"no").wait().0.unwrap_err();
        assert_eq!(error.kind(), Deadlock, "{error}");
        assert_says(&error, "/a\"");
        assert_says(&error, "/b\"");
        drop(files);

        // Two requests and a blocking call are stuck at once.
        let mut files = ["a", "b", "c"].map(|name| create(job, name));
        let mutex = Mutex::new(&job.world).unwrap();
        if job.rank == 0 {
            let [a, b, c] = &mut files;
            let (a, b) = (a.isync(), b.isync());
            for synced in [c.sync(), b.wait(), a.wait()] {
                assert_says(&synced.unwrap_err(), "rank 1 is in close of a `Mutex`");
            }
        }
        mutex.close().unwrap();
        drop(files);

        // The request needs the pointer, which the program has forgotten to release.
        let mut file = create(job, "a");
        if job.rank == 1 {
            mem::forget(file.hold_pointer().unwrap());
        }
        same_error(job, file.iwrite_ordered(*b"no").wait().0, Deadlock);
        file.close().unwrap();
    });
}

#[test]
fn a_held_lock_covers_a_request_or_refuses_it() {
    on_ranks(&[2], |job| {
        let mut file = create(job, "f");
        if job.rank == 0 {
            let _guard = file.lock_range(0..4, Mode::Write).unwrap();
            job.barrier();
            drop(file.iwrite_at(0, Held::briefly(b"mine")));
        } else {
            job.barrier();
            let _guard = file.lock_range(0..4, Mode::Read).unwrap();
            assert_eq!(&done(file.iread_at(0, [0u8; 4])).1, b"mine");
        }
        file.seek_shared(SeekFrom::End(0)).unwrap();

        let mut pointer = file.hold_pointer().unwrap();
        let (written, data) = file.iwrite_shared(*b"ab").wait();
        assert_eq!(written.unwrap_err().kind(), Deadlock);
        drop(file.iwrite_at(pointer.position(), *b"no"));
        pointer.write_all(&data).unwrap();
        pointer.release().unwrap();

        file.set_atomic(true).unwrap();
        let guard = file.lock_range(0..4, Mode::Write).unwrap();
        assert_says(&file.iwrite_at(0, *b"no").wait().0.unwrap_err(), "range lock");
        // Another thread's request waits for the lock, and the holder does not wait for that.
        let theirs = thread::scope(|it| it.spawn(|| file.iwrite_at(0, *b"last")).join().unwrap());
        file.write_at(0, b"next").unwrap();
        assert!(!theirs.is_complete());
        guard.release().unwrap();
        file.close().unwrap();
        assert_eq!(read_stored(job.dir.join("f")), b"lastabab");
    });
}

#[test]
fn a_drop_and_the_end_of_mpi_complete_the_requests() {
    on_ranks(&[2], |job| {
        let start = |setup: Setup| {
            let mut file = setup.open(job, b"");
            drop(file.iwrite_ordered(Held::briefly(&record(job.rank, 0))));
            drop(file.iwrite_shared(record(job.rank, 1)));
            (file, setup.path)
        };
        let mut files = Vec::from_iter(setups(job).map(start));
        let (dropped, path) = files.pop().unwrap();
        drop(dropped);
        job.barrier();
        assert_records(&read_stored(path), job.size, 2);

        let mut last = create(job, "last");
        let pending = last.iwrite_ordered(Held::briefly(&record(job.rank, 0)));
        let path = job.dir.join("last");
        if across_hosts() {
            job.finalize()
        } else {
            job.finalize_at_once()
        }
        done(pending);
        assert_records(&read_stored(path), job.size, 1);
        files.iter().for_each(|(_, path)| assert_records(&read_stored(path), job.size, 2));
        assert!(last.isync().wait().is_err() && last.iwrite_at(0, [0u8]).wait().0.is_err());
    });
}
