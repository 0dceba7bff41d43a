//! Items by id, and views whose lists of blocks are long.

use std::io::ErrorKind;

use fastrand::Rng;
use nix::libc;
use sharedfp::{File, View};
use sharedfp_testkit::{Rank, on_ranks};

use crate::buffering::io_count;
use crate::failures::break_system_calls;
use crate::parts::pattern;
use crate::support::*;
use crate::ways::Way;

/// Bytes that tell an item from its neighbours, and from the same item in another call.
fn item<const N: usize>(id: u64, salt: u64) -> [u8; N] {
    let mut random = Rng::with_seed(id ^ salt << 48);
    std::array::from_fn(|_| random.u8(..))
}

fn put(model: &mut Vec<u8>, at: usize, bytes: &[u8]) {
    model.resize(model.len().max(at + bytes.len()), 0);
    model[at..at + bytes.len()].copy_from_slice(bytes);
}

/// Writes most of `count` items, dealt out unevenly, and reads others back with no sync. `random` is
/// the same on all ranks, and `model` has the bytes that the view shows.
fn write_and_read<const N: usize>(
    job: &Rank,
    file: &mut File,
    (random, count): (&mut Rng, u64),
    model: &mut Vec<u8>,
) {
    let (offset, salt, takers) = (random.u64(..70), random.u64(..), random.usize(1..=job.size));
    let (has_holes, first_taker) = (random.bool(), random.usize(..job.size));
    let mut all: Vec<_> = (0..count).filter(|&id| id == 0 || !has_holes || id % 7 < 5).collect();
    random.shuffle(&mut all);
    for &id in &all {
        put(model, offset as usize + id as usize * N, &item::<N>(id, salt));
    }
    all.retain(|_| (first_taker + random.usize(..takers)) % job.size == job.rank);
    let items: Vec<[u8; N]> = all.iter().map(|&id| item(id, salt)).collect();
    file.write_indexed_all(offset, &all, &items).unwrap();

    // Some ranks ask for nothing, and some for one item again and again.
    let stored: Vec<_> = model[offset as usize..].as_chunks::<N>().0.to_vec();
    let mut own = Rng::with_seed(salt ^ job.rank as u64);
    let (reach, often) = (stored.len() as u64, random.u64(..stored.len() as u64));
    let len = own.choice([0, 3, count]).unwrap();
    let ids: Vec<_> = (0..len).map(|_| if own.bool() { often } else { own.u64(..reach) }).collect();
    let mut back = vec![[0xee; N]; ids.len()];
    file.read_indexed_all(offset, &ids, &mut back).unwrap();
    assert!(back.iter().eq(ids.iter().map(|&id| &stored[id as usize])), "{N} B items");
}

#[test]
fn random_ids_match_a_byte_by_byte_model() {
    on_ranks(&[1, 3, 4], |job| {
        let mut random = Rng::with_seed(job.size as u64);
        for _ in 0..3 {
            let mut setup = default_setups(job).next().unwrap();
            setup.options.aggregators(random.usize(1..=job.size));
            setup.options.collective_buffer(random.usize(200..500)).collective_alignment(7);
            let mut model = vec![0xff; 300];
            let mut file = setup.open(job, &model);
            write_and_read::<1>(job, &mut file, (&mut random, 400), &mut model);
            write_and_read::<8>(job, &mut file, (&mut random, 100), &mut model);
            write_and_read::<21>(job, &mut file, (&mut random, 50), &mut model);
            // These are longer than a domain.
            write_and_read::<600>(job, &mut file, (&mut random, 3), &mut model);
            assert!(setup.finish(file) == model);
        }
    });
}

#[test]
fn every_storage_works_with_buffers_atomic_mode_and_a_displacement() {
    const DISPLACEMENT: usize = 5;
    on_ranks(&[3], |job| {
        let mut random = Rng::with_seed(1);
        // The aggregators are then the subfiles' owners, and have two domains in a stripe.
        for (case, way) in Way::all(70_000).enumerate() {
            let (mut options, path) = (way.options(), job.dir.join(case.to_string()));
            options.collective_buffer(100_000).atomic(case % 4 == 0).rewrite_holes(case % 3 == 1);
            let mut file = options.open(&job.world, &path).unwrap();
            file.set_view(View::contiguous(DISPLACEMENT as u64).unwrap()).unwrap();
            // Writes that may still be buffered must land first, and be read.
            let mut model = vec![b'.'; 1000 * job.size];
            file.write_shared(&[b'.'; 1000]).unwrap();
            let mut last = [[0; 1000]];
            file.read_indexed_all(0, &[job.size as u64 - 1], &mut last).unwrap();
            assert_eq!(last, [[b'.'; 1000]]);
            file.write_shared(&[b'.'; 1000]).unwrap();
            model.resize(2000 * job.size, b'.');
            write_and_read::<3001>(job, &mut file, (&mut random, 80), &mut model);

            // An independent read finds what other ranks wrote for this one.
            let id = 70_000 * (job.rank + 1) % 210_000;
            file.write_indexed_all(0, &[id as u64], b"#").unwrap();
            let mut own = [0];
            file.read_at(id as u64, &mut own).unwrap();
            assert_eq!(&own, b"#");
            (0..3).for_each(|stripe| model[70_000 * stripe] = b'#');
            file.close().unwrap();
            assert!(way.content(&path) == [&[0; DISPLACEMENT], &model[..]].concat(), "{way:?}");
        }
    });
}

#[test]
fn refusals_reach_all_ranks_and_change_nothing() {
    on_ranks(&[1, 3], |job| {
        let (mut setup, content) = (default_setups(job).next().unwrap(), pattern(803));
        setup.options.collective_buffer(200);
        let mut file = setup.open(job, &content);
        let (rank, last) = (job.rank as u64, job.size - 1);
        let own: Vec<u64> = (0..30).map(|at| 3 * at + rank).collect();
        let and = |id: u64| [&own[..], &[id][..usize::from(job.rank == last)]].concat();
        let refused = |result, kind, words: &str| {
            let error = same_error::<()>(job, result, kind);
            assert_says(&error, words);
            error.rank()
        };
        let invalid = |result, words: &str| refused(result, ErrorKind::InvalidInput, words);
        let write = |file: &mut File, offset, ids: &[u64]| {
            file.write_indexed_all(offset, ids, &vec![0u64; ids.len()])
        };

        // The first is rank 0's, and crosses the edge of a domain. The second is the last rank's.
        for id in [12, 87 + last as u64] {
            invalid(write(&mut file, 0, &and(id)), &format!("id {id} is repeated"));
        }
        for id in [u64::MAX, 1 << 61, (1 << 60) - 1] {
            let blamed = invalid(write(&mut file, 0, &and(id)), &format!("id {id} would pass"));
            assert_eq!(blamed, Some(last));
        }
        invalid(write(&mut file, u64::MAX, &own), "would pass the largest offset");
        invalid(file.write_indexed_all(0, &and(99), &[0u64; 30]), "31 ids for 30 items");
        invalid(file.read_indexed_all(0, &and(99), &mut [0u64; 30]), "31 ids for 30 items");
        invalid(file.write_indexed_all(0, &own, &[(); 30]), "no bytes");
        if job.size > 1 {
            invalid(write(&mut file, rank, &own), "from offset 1, and rank 0 of 8 bytes");
            let result = match job.rank {
                0 => file.read_indexed_all(0, &[], &mut [0u32; 0]),
                _ => file.read_indexed_all(0, &own, &mut [0u64; 30]),
            };
            invalid(result, "items of 8 bytes from offset 0, and rank 0 of 4 bytes");
            file.set_view(View::contiguous(rank).unwrap()).unwrap();
            refused(write(&mut file, 0, &own), ErrorKind::Unsupported, "differs between ranks");
        }
        file.set_view(View::strided(0, 8, 16).unwrap()).unwrap();
        refused(write(&mut file, 0, &own), ErrorKind::Unsupported, "has holes");
        file.set_view(View::default()).unwrap();

        // The file has three bytes of the first of these.
        for id in [100, 1 << 40] {
            let (ids, mut items) = (and(id), vec![7u64; and(id).len()]);
            let read = file.read_indexed_all(0, &ids, &mut items);
            refused(read, ErrorKind::UnexpectedEof, &format!("id {id} "));
            assert!(items.iter().all(|&item| item == 7));
        }
        let mut end = [[0u8; 8]];
        file.read_indexed_all(3, &[99], &mut end).unwrap();
        assert_eq!(end[0], content[795..]);
        write(&mut file, 1 << 50, &[]).unwrap();
        file.read_indexed_all(1 << 50, &[], &mut [0u8; 0]).unwrap();
        assert_eq!(setup.finish(file), content);

        let mut file = File::open(&job.world, &setup.path).unwrap();
        refused(write(&mut file, 0, &own), ErrorKind::PermissionDenied, "not open to write");
    });
}

#[test]
fn an_aggregators_error_reaches_all_ranks() {
    on_ranks(&[3], |job| {
        let mut setup = default_setups(job).next().unwrap();
        setup.options.collective_buffer(256);
        let mut file = setup.open(job, &[0; 1200]);
        let ids: Vec<u64> = (0..300).rev().skip(job.rank).step_by(job.size).collect();
        let results = std::thread::scope(|scope| {
            let failing = scope.spawn(|| {
                if file.rank() == 1 {
                    let calls = [(libc::SYS_pwrite64, vec![]), (libc::SYS_pread64, vec![])];
                    break_system_calls(calls.into(), libc::ENOSPC);
                }
                let written = file.write_indexed_all(0, &ids, &[[1u8; 4]; 100]);
                [written, file.read_indexed_all(0, &ids, &mut [0u32; 100])]
            });
            failing.join().unwrap()
        });
        for result in results {
            assert_eq!(same_error(job, result, ErrorKind::StorageFull).rank(), Some(1));
        }
        file.write_indexed_all(0, &ids, &[[2u8; 4]; 100]).unwrap();
        assert_eq!(setup.finish(file), [2; 1200]);
    });
}

#[test]
fn ids_terabytes_apart_do_not_take_for_ever() {
    on_ranks(&[2], |job| {
        let mut file = default_setups(job).next().unwrap().open(job, b"");
        let all: Vec<u64> = (0..40).chain((20..=40).map(|bit| 1 << bit)).rev().collect();
        let own: Vec<_> = all.iter().copied().skip(job.rank).step_by(2).collect();
        file.write_indexed_all(0, &own, &own).unwrap();
        let (ids, mut back) = ([&all[..], &[3 << 30]].concat(), vec![7u64; all.len() + 1]);
        file.read_indexed_all(0, &ids, &mut back).unwrap();
        assert_eq!(back, [&all[..], &[0]].concat());
        sync_between_caches(&mut file);
        assert_eq!(file.len().unwrap(), (8 << 40) + 8);
    });
}

/// How many bytes this thread reads by system calls in `work`.
fn bytes_read(work: impl FnOnce()) -> usize {
    let before = io_count("rchar:");
    work();
    io_count("rchar:") - before
}

#[test]
fn a_few_items_are_read_without_what_lies_between_them() {
    on_ranks(&[1], |job| {
        let content = pattern(1 << 20);
        let mut file = default_setups(job).next().unwrap().open(job, &content);
        let (ids, mut back) = ([1_000_000, 0, 400_000, 700_000], [0u8; 4]);
        let read = bytes_read(|| file.read_indexed_all(0, &ids, &mut back).unwrap());
        assert_eq!(back, ids.map(|id| content[id as usize]));
        assert!(read < 10_000, "{read}");
    });
}

#[test]
fn long_lists_of_blocks_match_a_byte_by_byte_model() {
    const PERIOD: u64 = 1500;
    on_ranks(&[2, 4], |job| {
        let mut random = Rng::with_seed(job.size as u64);
        for is_padded in [false, true, false] {
            let mut setup = default_setups(job).next().unwrap();
            setup.options.collective_buffer(random.usize(400..900));
            let mut model = vec![0xff; 700];
            let mut file = setup.open(job, &model);
            // Each block is one rank's, or a hole.
            let (mut lists, mut end) = (vec![Vec::new(); job.size + 1], 0);
            while end < PERIOD {
                let longest = if random.u8(..50) == 0 { 500 } else { 9 };
                let len = random.u64(1..longest).min(PERIOD - end);
                lists[random.usize(..=job.size)].push((end, len));
                end += len;
            }
            let offsets = |rank: usize| {
                let blocks = lists[rank].iter().flat_map(|&(start, len)| start..start + len);
                let periods =
                    (0..).flat_map(move |at| blocks.clone().map(move |it| it + at * PERIOD));
                periods.map(|offset| 3 + offset as usize).skip(11)
            };
            let byte = |offset: usize| (offset % 251) as u8;
            let written = |rank| offsets(rank).take_while(|&offset| offset < 2000);
            (0..job.size).flat_map(written).for_each(|at| put(&mut model, at, &[byte(at)]));
            let step = 1 + usize::from(is_padded);
            let memory = View::strided(0, 1, step as u64).unwrap();
            let pad = |byte| [byte, 0xee].into_iter().take(step);

            file.set_view(View::blocks(3, &lists[job.rank], PERIOD).unwrap()).unwrap();
            let data: Vec<u8> = written(job.rank).map(byte).flat_map(pad).collect();
            file.write_at_all_from(11, &data, &memory).unwrap();

            // Two ranks read each list, and past the file's end.
            file.set_view(View::blocks(3, &lists[job.rank / 2], PERIOD).unwrap()).unwrap();
            let wanted = || offsets(job.rank / 2).take_while(|&offset| offset < 3000);
            let mut back = vec![0xee; wanted().count() * step];
            let read = file.read_at_all_into(11, &mut back, &memory).unwrap();
            assert_eq!(read.bytes, wanted().filter(|&at| at < model.len()).count());
            let expected = wanted().map(|at| model.get(at).copied().unwrap_or(0xee));
            assert!(back.into_iter().eq(expected.flat_map(pad)));
            assert!(setup.finish(file) == model);
        }
    });
}

#[test]
fn long_lists_that_overlap_are_not_mixed_in_atomic_mode() {
    on_ranks(&[3], |job| {
        let mut setup = default_setups(job).next().unwrap();
        setup.options.atomic(true).collective_buffer(256);
        let mut file = setup.open(job, b"");
        let blocks: Vec<_> = (0..50).map(|at| (11 * at, 10)).collect();
        file.set_view(View::blocks(0, &blocks, 1000).unwrap()).unwrap();
        file.write_at_all(0, &[job.rank as u8 + 1; 500]).unwrap();
        let mut content = setup.finish(file);
        content.retain(|&byte| byte != 0);
        assert_eq!(content, [content[0]; 500]);
    });
}
