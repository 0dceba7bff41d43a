//! What the manual promises of other ranks' writes. It is hard only where each host has a cache.

mod names;

use std::fs;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;

use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;
use nix::libc;
use seccompiler::{SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};
use sharedfp::lock::{Mode, Mutex};
use sharedfp::{Buffering, File, OpenOptions, View};
use sharedfp_testkit::{Job, Rank, cluster, on_ranks, stored};

use crate::failures::break_system_calls;
use crate::parts::{on_rank_0, pattern, read_all};
use crate::support::*;
use crate::ways::Way;

const JOBS: &[usize] = &[2, 4];
const STRIPE: usize = 1000;

fn each_way(body: impl Fn(&Rank, Way, &Path)) {
    on_ranks(JOBS, |job| {
        for (index, way) in Way::all(STRIPE).enumerate() {
            eprintln!("{way:?}");
            body(job, way, &job.dir.join(index.to_string()));
        }
    });
}

#[track_caller]
fn assert_stored(job: &Rank, way: Way, path: &Path, expected: &[u8]) {
    job.barrier();
    let content = way.content(&stored(path));
    let first_wrong = content.iter().zip(expected).position(|(got, wanted)| got != wanted);
    assert_eq!((content.len(), first_wrong), (expected.len(), None));
    job.barrier();
}

fn reopening(way: Way) -> OpenOptions {
    way.options().create(false).truncate(false).clone()
}

#[test]
fn sync_shows_every_record_and_the_length() {
    each_way(|job, way, path| {
        let mut file = way.options().open(&job.world, path).unwrap();
        let mut content = Vec::new();
        for round in 1..=10 {
            for index in (round - 1) * 50..round * 50 {
                file.write_shared(&record(job.rank, index)).unwrap();
            }
            file.sync().unwrap();
            content = read_all(&file);
            assert_records(&content, job.size, round * 50);
            job.barrier();
        }
        file.close().unwrap();
        assert_stored(job, way, path, &content);
    });
}

/// A small file whose length stays is the case that Gluster's client answers by itself.
#[test]
fn overwritten_bytes_show_after_a_sync_and_after_reopening() {
    each_way(|job, way, path| {
        let mut file = way.options().open(&job.world, path).unwrap();
        file.write_ordered(&[0u8; 10]).unwrap();
        file.close().unwrap();
        let read_only = reopening(way).write(false).clone();
        for round in 1..=6 {
            let mut file = reopening(way).open(&job.world, path).unwrap();
            let mut watcher = read_only.open(&job.world, path).unwrap();
            assert_eq!(read_all(&watcher), read_all(&file));
            job.barrier();
            let content = vec![round as u8; 10 * job.size];
            if job.rank == round % job.size {
                file.write_at(0, &content).unwrap();
            }
            if round % 3 != 0 {
                file.sync().unwrap();
                watcher.sync().unwrap();
                assert_eq!([read_all(&file), read_all(&watcher)], [&content[..]; 2]);
            }
            watcher.close().unwrap();
            file.close().unwrap();
            assert_eq!(read_all(&read_only.open(&job.world, path).unwrap()), content);
        }
    });
}

#[test]
fn a_closed_file_is_whole_for_any_reader_on_the_jobs_hosts() {
    on_ranks(JOBS, |job| {
        let path = job.dir.join("f");
        let alone = SimpleCommunicator::self_comm();
        for round in 0..8 {
            let mut file = File::create(&job.world, &path).unwrap();
            file.write_ordered(&[round; 5]).unwrap();
            file.close().unwrap();
            assert_eq!(fs::read(&path).unwrap(), vec![round; 5 * job.size]);
            job.barrier();

            let content = pattern(100 - usize::from(round));
            if job.rank == usize::from(round) % job.size {
                File::create(&alone, &path).unwrap().write_shared(&content).unwrap();
            }
            job.barrier();
            assert_eq!(read_all(&File::open(&alone, &path).unwrap()), content);
            job.barrier();
        }
    });
}

/// A host's cache may fill the others' parts of a page with zeros, and call that page up to date.
#[test]
fn a_file_that_was_synced_and_closed_shows_no_zeros() {
    on_ranks(JOBS, |job| {
        for index in 0..20 {
            let path = job.dir.join(index.to_string());
            let mut file = File::create(&job.world, &path).unwrap();
            file.write_ordered(&record(job.rank, 0)).unwrap();
            file.sync().unwrap();
            file.close().unwrap();
            assert_records(&fs::read(&path).unwrap(), job.size, 1);
        }
    });
}

/// Each host has read the page, so a client that sends all of it would undo the other's bytes.
#[test]
fn hosts_write_neighbouring_bytes_with_no_lock_or_are_refused() {
    Job::new(JOBS).variable("SHAREDFP_FILE_LOCKS", "off").run(|job| {
        for (name, comm) in [("one", &job.world), ("each", &SimpleCommunicator::self_comm())] {
            let (path, len) = (job.dir.join(name), 50 * job.size);
            on_rank_0(job, || fs::write(&path, vec![b'-'; len]).unwrap());
            let opened = File::options().read(true).write(true).open(comm, &path);
            if let (Some("gluster-writeback"), Err(error)) =
                (cluster::file_system().as_deref(), &opened)
            {
                assert_says(error, "write-back cache");
                assert_eq!(read_all(&File::open(comm, &path).unwrap()), vec![b'-'; len]);
                assert!(File::create(comm, job.dir.join(format!("new{}", comm.size()))).is_err());
                job.barrier();
                assert_eq!(listing(&job.dir), [&*path]);
                on_rank_0(job, || fs::remove_file(&path).unwrap());
                continue;
            }
            let file = opened.unwrap();
            assert_eq!(fs::read(&path).unwrap().len(), len);
            job.barrier();
            for offset in (job.rank..len).step_by(job.size) {
                file.write_at(offset as u64, &[offset as u8]).unwrap();
            }
            job.barrier();
            file.close().unwrap();
            job.barrier();
            assert_eq!(read_stored(&path), Vec::from_iter(0..len as u8));
        }
    });
}

/// Each rank has one opening to write and one to read, which keeps the page in its host's cache.
#[test]
fn separate_openings_write_neighbouring_bytes_beside_readers() {
    on_ranks(JOBS, |job| {
        let (path, alone) = (job.dir.join("f"), SimpleCommunicator::self_comm());
        let expected = Vec::from_iter((b'a'..=b'z').cycle().take(60 * job.size));
        on_rank_0(job, || fs::write(&path, vec![b'-'; expected.len()]).unwrap());
        let mut writer = File::options().write(true).open(&alone, &path).unwrap();
        let mut reader = File::open(&alone, &path).unwrap();
        let mut synced = 0;
        for (turn, offset) in (job.rank..expected.len()).step_by(job.size).enumerate() {
            writer.write_at(offset as u64, &expected[offset..=offset]).unwrap();
            if turn % 10 == 9 {
                writer.sync().unwrap();
                job.barrier();
                reader.sync().unwrap();
                synced = (turn + 1) * job.size;
            }
            let found = read_all(&reader);
            assert_eq!((found.len(), &found[..synced]), (expected.len(), &expected[..synced]));
            assert!(found.iter().zip(&expected).all(|(found, new)| [b'-', *new].contains(found)));
        }
        assert_eq!(read_stored(&path), expected);
    });
}

#[test]
fn a_job_on_one_node_takes_turns_with_another_host() {
    Job::new(&[2]).on_first_host().run(|job| {
        let path = job.dir.join("f");
        assert!(!path.exists());
        for round in 1..=4u8 {
            let mut content = vec![round; 10 * usize::from(round.div_ceil(2))];
            on_rank_0(job, || fs::write(cluster::on_second_host(&path), &content).unwrap());
            assert_eq!(read_all(&File::open(&job.world, &path).unwrap()), content);
            if round > 2 {
                let mut file = File::options().append(true).open(&job.world, &path).unwrap();
                file.write_ordered(b"+").unwrap();
                file.close().unwrap();
                content.extend(b"++");
                assert_eq!(read_stored(&path), content);
            }
        }
    });
}

#[test]
fn the_end_counts_every_ranks_writes() {
    each_way(|job, way, path| {
        way.options().open(&job.world, path).unwrap().close().unwrap();
        let mut expected = Vec::new();
        for round in 0..2 * job.size {
            let mut file = reopening(way).append(true).open(&job.world, path).unwrap();
            assert_pointer(job, &file, expected.len() as u64);
            let data = pattern(700 + round);
            let writes = job.rank == job.size - 1 - round % job.size;
            if writes {
                file.write_at(expected.len() as u64, &data).unwrap();
            }
            expected.extend(&data);
            assert_eq!(file.seek_shared(SeekFrom::End(0)).unwrap(), expected.len() as u64);
            if writes {
                file.write_shared(&data).unwrap();
            }
            expected.extend(&data);
            if round % 2 == 0 {
                file.sync().unwrap();
                assert_eq!(file.seek(SeekFrom::End(0)).unwrap(), expected.len() as u64);
            }
        }
        assert_stored(job, way, path, &expected);
    });
}

#[test]
fn resizing_follows_every_ranks_writes_and_all_see_it() {
    each_way(|job, way, path| {
        for reads in [true, false] {
            let mut file = way.options().read(reads).open(&job.world, path).unwrap();
            let check = |file: &File, expected: &[u8]| {
                assert_eq!(file.len().unwrap(), expected.len() as u64);
                assert!(!reads || read_all(file) == expected);
                job.barrier();
            };
            let mut expected = pattern(64 << 10);
            let write = |file: &File, data: &[u8]| {
                if job.rank == job.size - 1 {
                    file.write_at(0, data).unwrap();
                }
            };
            check(&file, b"");
            write(&file, &expected);
            file.preallocate(100_000).unwrap();
            expected.resize(100_000, 0);
            check(&file, &expected);

            write(&file, &[7; 9000]);
            file.set_len(2500).unwrap();
            check(&file, &[7; 2500]);
            file.set_len(5000).unwrap();
            file.close().unwrap();
            assert_stored(job, way, path, &[[7; 2500], [0; 2500]].concat());
        }
    });
}

fn increment(file: &File, word: usize) {
    let mut count = [0u64];
    file.read_at(8 * word as u64, &mut count).unwrap();
    file.write_at(8 * word as u64, &[count[0] + 1]).unwrap();
}

/// The words share a page, so a host's ranks read it under different locks at once.
#[test]
fn a_range_lock_hands_over_its_bytes() {
    each_way(|job, way, path| {
        let file = way.options().open(&job.world, path).unwrap();
        for turn in 0..100 {
            let word = (turn + job.rank) % 2;
            let guard = file.lock_range(8 * word as u64..8 * word as u64 + 8, Mode::Write).unwrap();
            increment(&file, word);
            if turn % 4 < 2 { guard.release().unwrap() } else { drop(guard) }
        }
        job.barrier();
        let expected = (50 * job.size as u64).to_ne_bytes().repeat(2);
        let guard = file.lock_range(.., Mode::Read).unwrap();
        assert_eq!(read_all(&file), expected);
        drop(guard);
        file.close().unwrap();
        assert_stored(job, way, path, &expected);
    });
}

/// The last rank's piece is written by its neighbour, or by another host.
#[test]
fn a_lock_hands_over_an_ordered_piece_whoever_has_written_it() {
    each_way(|job, way, path| {
        let mut file = way.options().open(&job.world, path).unwrap();
        let mutex = Mutex::new(&job.world).unwrap();
        for len in [100, 3000, 6000] {
            let piece = vec![job.rank as u8 + 1; len];
            let offset = gather(job, file.write_ordered(&piece).unwrap().offset)[job.size - 1];
            if job.rank == job.size - 1 {
                drop(mutex.lock().unwrap());
            }
            job.barrier();
            if job.rank == 0 {
                let (_guard, mut found) = (mutex.lock().unwrap(), vec![0; len]);
                assert_eq!(file.read_at(offset, &mut found).unwrap().bytes, len);
                assert!(found == vec![job.size as u8; len]);
            }
            job.barrier();
        }
    });
}

/// Rank 0's host knows the file as empty, and reads round its cache.
#[test]
fn a_failed_write_cuts_off_nothing_that_other_hosts_wrote() {
    on_ranks(&[2], |job| {
        let path = job.dir.join("f");
        let file = File::options().read(true).write(true).create(true).open(&job.world, &path);
        let file = file.unwrap();
        let guard = file.lock_range(0..100, Mode::Read).unwrap();
        assert!(read_all(&file).is_empty());
        drop(guard);
        job.barrier();
        if job.rank == 1 {
            let _guard = file.lock_range(0..100, Mode::Write).unwrap();
            file.write_at(0, &pattern(100)).unwrap();
        }
        job.barrier();
        // Whether and when this fails is up to the file system.
        on_rank_0(job, || _ = file.write_at(1 << 60, b"far"));
        let _ = file.close();
        let mut start = [0; 100];
        fs::File::open(stored(&path)).unwrap().read_exact(&mut start).unwrap();
        assert_eq!(start[..], pattern(100));
    });
}

#[test]
fn atomic_mode_needs_no_sync() {
    each_way(|job, way, path| {
        let mut file = way.options().open(&job.world, path).unwrap();
        if job.rank == job.size - 1 {
            file.write_at(0, &[1000u64]).unwrap();
        }
        file.set_atomic(true).unwrap();
        assert!(!file.needs_sync());
        let mutex = Mutex::new(&job.world).unwrap();
        for _ in 0..100 {
            let _guard = mutex.lock().unwrap();
            increment(&file, 0);
        }
        mutex.close().unwrap();
        file.set_atomic(false).unwrap();
        let expected = (1000 + 100 * job.size as u64).to_ne_bytes();
        assert_eq!(read_all(&file), expected);
        file.close().unwrap();
        assert_stored(job, way, path, &expected);
    });
}

#[test]
fn a_rank_sees_its_own_writes_whichever_host_moves_them() {
    const BLOCK: u64 = 64;
    each_way(|job, way, path| {
        let mut options = way.options();
        let mut file = options.collective_buffer(8192).open(&job.world, path).unwrap();
        let (start, stride) = (BLOCK * job.rank as u64, BLOCK * job.size as u64);
        file.set_view(View::strided(start, BLOCK, stride).unwrap()).unwrap();
        let data = |round: usize, rank| vec![(10 * round + rank) as u8; 1024 * round];
        for round in 1..=9 {
            let own = data(round, job.rank);
            let mut read = vec![0xee_u8; own.len()];
            if round % 3 == 0 {
                file.write_at(0, &own).unwrap();
                assert_eq!(file.read_at_all(0, &mut read).unwrap().bytes, own.len());
            } else {
                file.write_at(0, &[0xdd_u8; 300]).unwrap();
                file.write_at_all(0, &own).unwrap();
                assert_eq!(file.read_at(0, &mut read).unwrap().bytes, own.len());
            }
            assert!(read == own, "round {round}");
        }
        file.close().unwrap();
        let row: Vec<_> = (0..job.size).flat_map(|rank| [data(9, rank)[0]; 64]).collect();
        assert_stored(job, way, path, &row.repeat(9 * 1024 / 64));
    });
}

/// The counters do not fit in the cache, so they pass through the file.
#[test]
fn the_metadata_cache_loses_no_update_to_a_write_out() {
    const COUNTERS: u64 = 150;
    each_way(|job, way, path| {
        let file = way.options().metadata_cache(8 << 10).open(&job.world, path).unwrap();
        let (cache, mutex) = (file.metadata_cache().unwrap(), Mutex::new(&job.world).unwrap());
        for counter in 0..COUNTERS {
            let (_guard, mut count) = (mutex.lock().unwrap(), [0u64; 8]);
            cache.read_at(64 * counter, &mut count).unwrap();
            cache.write_at(64 * counter, &[count[0] + 1; 8]).unwrap();
            if counter % 7 == 0 {
                cache.flush().unwrap();
            }
        }
        mutex.close().unwrap();
        file.flush().unwrap();
        let expected = (job.size as u64).to_ne_bytes().repeat(8 * COUNTERS as usize);
        assert!(read_all(&file) == expected);
        file.close().unwrap();
        assert_stored(job, way, path, &expected);
    });
}

#[test]
fn the_description_and_needs_sync_tell_what_was_chosen() {
    on_ranks(JOBS, |job| {
        let is_cached = cluster::is_running();
        for (asked, expected) in [(None, is_cached), (Some(true), true), (Some(false), false)] {
            let mut options = File::options();
            options.read(true).write(true).create(true);
            if let Some(asked) = asked {
                options.client_caches(asked);
            }
            let mut file = options.open(&job.world, job.dir.join("f")).unwrap();
            let description = file.description();
            assert_eq!((description.client_caches(), file.needs_sync()), (expected, expected));
            assert_eq!(description.to_string().contains("client caches of"), expected);
            file.write_ordered(b"x").unwrap();
            file.sync().unwrap();
        }
    });
}

#[test]
fn the_variable_counts_unless_the_option_is_set() {
    Job::new(&[2]).variable("SHAREDFP_CLIENT_CACHES", "on").run(|job| {
        let mut file = File::create(&job.world, job.dir.join("f")).unwrap();
        assert!(file.needs_sync());
        file.write_ordered(b"ab").unwrap();
        let options = File::options().write(true).client_caches(false).clone();
        let other = options.open(&job.world, job.dir.join("f")).unwrap();
        assert!(!other.needs_sync());
        drop((other, file));
        assert_eq!(fs::read(stored(job.dir.join("f"))).unwrap(), b"abab");
    });
}

/// Any care would show as an error.
#[test]
fn a_coherent_file_system_pays_nothing() {
    on_ranks(JOBS, |job| {
        let calls = [libc::SYS_fdatasync, libc::SYS_fadvise64].map(|call| (call, vec![]));
        break_system_calls(calls.into(), libc::EIO);
        let mut options = File::options();
        options.read(true).write(true).create(true).atomic(true);
        let path = job.coherent_dir.join("f");
        let mut file = options.open(&job.world, &path).unwrap();
        let guard = file.lock_range(0..8, Mode::Write).unwrap();
        increment(&file, 0);
        guard.release().unwrap();
        file.set_len(9).unwrap();
        assert_eq!(read_all(&file), [&(job.size as u64).to_ne_bytes()[..], &[0]].concat());
        file.close().unwrap();
        let error = options.client_caches(true).open(&job.world, path).unwrap_err();
        assert_says(&error, "refreshing");
    });
}

/// The last rank's refreshes do nothing, as on a client that ignores them.
#[test]
fn a_host_that_cannot_be_refreshed_fails_the_sync() {
    on_ranks(&[2], |job| {
        let mut options = File::options();
        options.read(true).write(true).create(true).client_caches(true);
        let mut file = options.open(&job.world, job.dir.join("f")).unwrap();
        if job.rank == 0 {
            file.write_at(0, &pattern(5000)).unwrap();
        } else {
            let forced = u64::from(libc::AT_STATX_FORCE_SYNC.cast_unsigned());
            let has_flag = SeccompCmpOp::MaskedEq(forced);
            let is_forced = SeccompCondition::new(2, SeccompCmpArgLen::Dword, has_flag, forced);
            let statx = vec![SeccompRule::new(vec![is_forced.unwrap()]).unwrap()];
            let calls = [(libc::SYS_fdatasync, vec![]), (libc::SYS_fadvise64, vec![])];
            break_system_calls(calls.into_iter().chain([(libc::SYS_statx, statx)]).collect(), 0);
        }
        match file.sync() {
            // The cache may also have expired by itself.
            Ok(()) => assert_eq!(read_all(&file), pattern(5000)),
            failed => {
                assert!(cluster::is_running());
                let error = same_error(job, failed, ErrorKind::StaleNetworkFileHandle);
                assert_says(&error, "rank 1: this host's client");
            }
        }
    });
}

#[test]
fn a_neighbours_writes_do_not_cut_a_read_short() {
    on_ranks(&[4], |job| {
        let mut options = File::options();
        options.read(true).write(true).create(true).buffering(Buffering::Node);
        let file = options.open(&job.world, job.dir.join("f")).unwrap();
        for index in 0..400 {
            let (record, mut found) = ([job.rank, index], [0usize; 2]);
            let offset = file.write_shared(&record).unwrap().offset;
            file.read_exact_at(offset, &mut found).unwrap();
            assert_eq!(found, record);
        }
        file.close().unwrap();
    });
}
