//! Puts and gets in each mode, and what they refuse.

use std::time::Duration;
use std::{mem, thread};

use bytemuck::{Pod, Zeroable};
use mpi::traits::{Communicator, Source};
use sharedfp_rma::{FenceWindow, LockAllWindow, LockKind, LockWindow, Op, PscwWindow, Strided};

use super::{assert_refused, give_signal, job, take_signal};

/// Different for each rank and index.
fn pattern(rank: usize, len: usize) -> Vec<u32> {
    (0..len).map(|at| (at * 8 + rank + 1) as u32).collect()
}

fn indices(shape: Strided) -> impl Iterator<Item = usize> {
    let starts = (0..shape.blocks).map(move |block| shape.start + block * shape.stride);
    starts.flat_map(move |start| start..start + shape.block_len)
}

#[test]
fn every_mode_moves_elements_of_any_length() {
    job(&[1, 3]).run(|job| {
        let (next, previous) = ((job.rank + 1) % job.size, (job.rank + job.size - 1) % job.size);
        const LEN: usize = 100_001;
        let mut fenced = FenceWindow::allocate(&job.world, LEN + 1).unwrap();
        let mut paired = PscwWindow::allocate(&job.world, LEN + 1, &[next]).unwrap();
        let mut locked = LockWindow::allocate(&job.world, LEN + 1).unwrap();
        let mut open = LockAllWindow::allocate(&job.world, LEN + 1).unwrap();
        for len in [0, 1, LEN] {
            let (sent, mut got) = (pattern(job.rank, len), [(); 4].map(|()| vec![9; len]));
            let mut expected = [&[0], &pattern(previous, len)[..]].concat();
            expected.resize(LEN + 1, 0);
            let check = |own: &mut [u32]| assert!(own == expected);

            fenced.fence(|epoch| epoch.put(next, 1, &sent)).unwrap();
            fenced.local(check).unwrap();
            fenced.fence(|epoch| epoch.get(next, 1, &mut got[0])).unwrap();

            paired.epoch(|epoch| epoch.put(next, 1, &sent)).unwrap();
            paired.local(check).unwrap();
            paired.epoch(|epoch| epoch.get(next, 1, &mut got[1])).unwrap();

            locked.lock(next, LockKind::Exclusive, |epoch| epoch.put(next, 1, &sent)).unwrap();
            job.barrier();
            locked.local(check).unwrap();
            locked.lock(next, LockKind::Shared, |epoch| epoch.get(next, 1, &mut got[2])).unwrap();

            open.lock_all(|epoch| epoch.put(next, 1, &sent)).unwrap();
            open.local_all(check).unwrap();
            open.lock_all(|epoch| epoch.get(next, 1, &mut got[3])).unwrap();

            assert!(got.iter().all(|got| *got == sent));
        }
        fenced.free().and(paired.free()).and(locked.free()).and(open.free()).unwrap();
    });
}

#[test]
fn a_slice_stays_as_it_is_while_another_rank_is_eager_to_write() {
    job(&[2]).run(|job| {
        let watch = |own: &mut [u8]| {
            give_signal(job);
            // A library may apply puts only from within its calls, so this makes some.
            for _ in 0..30 {
                thread::sleep(Duration::from_millis(1));
                assert!(job.world.any_process().immediate_probe().is_none());
            }
            assert_eq!(std::hint::black_box(own), [0]);
        };
        let mut fenced = FenceWindow::allocate(&job.world, 1).unwrap();
        let mut paired = PscwWindow::allocate(&job.world, 1, &[0]).unwrap();
        let mut locked = LockWindow::allocate(&job.world, 1).unwrap();
        let mut open = LockAllWindow::allocate(&job.world, 1).unwrap();
        if job.rank == 0 {
            fenced.local(watch).and(fenced.fence(|_| Ok(()))).unwrap();
            paired.local(watch).and(paired.epoch(|_| Ok(()))).unwrap();
            locked.local(watch).unwrap();
            open.local_all(watch).unwrap();
        } else {
            take_signal(job);
            fenced.fence(|epoch| epoch.put(0, 0, &[1])).unwrap();
            take_signal(job);
            paired.epoch(|epoch| epoch.put(0, 0, &[1])).unwrap();
            take_signal(job);
            locked.lock(0, LockKind::Shared, |epoch| epoch.put(0, 0, &[1])).unwrap();
            open.local_all(|_| take_signal(job)).unwrap();
            open.lock_all(|epoch| epoch.put(0, 0, &[1])).unwrap();
        }
        job.barrier();
        let first = |own: &mut [u8]| own[0];
        let found =
            [fenced.local(first), paired.local(first), locked.local(first), open.local_all(first)];
        assert_eq!(found.map(Result::unwrap), [u8::from(job.rank == 0); 4]);
    });
}

#[test]
fn strided_transfers_move_their_elements_and_no_others() {
    job(&[2]).run(|job| {
        const PART: usize = 600;
        // More shapes in one epoch than a window keeps datatypes for.
        let shapes = Vec::from_iter((0..90).map(|case| {
            let (blocks, block_len, start) = (case % 10, 1 + case / 10 % 3, case * PART + case % 7);
            let there = Strided { start, blocks, block_len, stride: block_len + case / 3 };
            let here = match case % 3 {
                0 => (start + 1..start + 1 + blocks * block_len).into(),
                _ => Strided { start, blocks: block_len, block_len: blocks, stride: blocks + case },
            };
            (there, here)
        }));
        let (len, other) = (shapes.len() * PART, 1 - job.rank);
        let (sent, theirs) = (pattern(job.rank, len), pattern(other, len));
        let (mut expected, mut fetched, mut got) = (vec![0; len], vec![0; len], vec![0; len]);
        for &(there, here) in &shapes {
            for (to, from) in indices(there).zip(indices(here)) {
                (expected[to], fetched[from]) = (theirs[from], sent[from]);
            }
        }

        let mut window = FenceWindow::allocate(&job.world, 2 * len).unwrap();
        let puts = window.fence(|epoch| {
            shapes.iter().try_for_each(|&(to, from)| epoch.put_strided(other, to, &sent, from))
        });
        puts.and(window.local(|own| assert!(own[..len] == expected))).unwrap();

        let gets = window.fence(|epoch| {
            got.chunks_mut(PART).zip(&shapes).try_for_each(|(buffer, &(from, to))| {
                epoch.get_strided(other, from, buffer, Strided { start: to.start % PART, ..to })
            })
        });
        gets.unwrap();
        assert!(got == fetched);

        window.local(|own| own.copy_from_slice(&[vec![0; len], sent.clone()].concat())).unwrap();
        let puts = window.fence(|epoch| {
            shapes.iter().try_for_each(|&(to, from)| {
                epoch.put_local(other, to, Strided { start: len + from.start, ..from })
            })
        });
        puts.and(window.local(|own| assert!(own[..len] == expected))).unwrap();
    });
}

#[test]
fn a_rank_copies_within_its_own_part_unless_the_sides_overlap() {
    job(&[1]).run(|job| {
        let mut window = PscwWindow::<u16>::allocate(&job.world, 6, &[0]).unwrap();
        window.local(|own| own.copy_from_slice(&[1, 2, 3, 4, 5, 6])).unwrap();
        let column = |start| Strided { start, blocks: 2, block_len: 1, stride: 3 };
        let copied = window.epoch(|epoch| {
            assert_refused(epoch.put_local(0, 0..3, 2..5), "overlap");
            assert_refused(epoch.put_local(0, column(1), 4..6), "overlap");
            epoch.put_local(0, column(0), column(2))
        });
        copied.and(window.local(|own| assert_eq!(own, [3, 2, 3, 6, 5, 6]))).unwrap();
    });
}

#[test]
fn flushes_and_requests_give_buffers_back_within_an_epoch() {
    job(&[2]).run(|job| {
        const LEN: usize = 50_000;
        let (other, sent) = (1 - job.rank, pattern(job.rank, LEN));
        let mut window = LockAllWindow::allocate(&job.world, 3 * LEN).unwrap();
        let [mut buffer, mut forgotten, mut dropped] = [(); 3].map(|()| vec![0; LEN]);
        let body = window.lock_all(|epoch| {
            let mut scratch = sent.clone();
            epoch.flush_local(other, |batch| batch.put(other, 0, &scratch))?;
            scratch.fill(0);
            epoch.flush(other)?;
            epoch.flush_local(other, |batch| batch.get(other, 0, &mut scratch))?;
            assert!(scratch == sent);
            scratch.fill(0);
            epoch.flush_local_all(|batch| batch.get(other, 0, &mut scratch))?;
            assert!(scratch == sent);
            scratch.fill(0);
            epoch.flush_local(other, |batch| {
                batch.request_get(other, 0, &mut scratch).map(mem::forget)
            })?;
            assert!(scratch == sent);

            let mut request = epoch.request_get(other, 0, &mut buffer)?;
            while !request.is_complete()? {
                thread::yield_now();
            }
            let buffer = request.wait()?;
            assert!(*buffer == sent);
            let buffer = epoch.request_put(other, LEN, buffer)?.wait()?;
            buffer.fill(1);
            epoch.flush_all()?;
            let buffer = epoch.request_accumulate(other, LEN, Op::SUM, buffer)?.wait()?;
            let old = epoch.request_get_accumulate(other, LEN, Op::SUM, &sent, buffer)?.wait()?;
            assert!(old.iter().zip(&sent).all(|(old, sent)| *old == sent + 1));
            epoch.flush(other)?;
            epoch.read(other, LEN, &mut scratch)?;
            assert!(scratch.iter().zip(&sent).all(|(now, sent)| *now == 2 * sent + 1));

            epoch.write(other, 2 * LEN, &sent)?;
            epoch.request_get(other, 0, &mut [])?.wait()?;
            drop(epoch.request_get(other, 2 * LEN, &mut dropped)?);
            epoch.request_get(other, 2 * LEN, &mut forgotten).map(mem::forget)
        });
        body.unwrap();
        assert!(dropped == sent && forgotten == sent);
    });
}

#[test]
fn elements_keep_their_alignment_and_parts_their_lengths() {
    #[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
    #[repr(C, align(8192))]
    struct Page([u8; 8192]);

    job(&[3]).run(|job| {
        let mut pages = FenceWindow::<Page>::allocate(&job.world, job.rank).unwrap();
        assert_eq!([0, 1, 2, 3].map(|rank| pages.len_of(rank)), [Some(0), Some(1), Some(2), None]);
        let sent = [Page([job.rank as u8 + 1; 8192])];
        let (target, at) = [(2, 1), (2, 0), (1, 0)][job.rank];
        pages.fence(|epoch| epoch.put(target, at, &sent)).unwrap();
        let expected = [&[][..], &[3], &[2, 1]][job.rank].iter().map(|&byte| Page([byte; 8192]));
        let check = |own: &mut [Page]| {
            assert_eq!(std::hint::black_box(own.as_ptr().addr()) % 8192, 0);
            assert!(own.iter().copied().eq(expected));
        };
        pages.local(check).unwrap();
    });
}

#[test]
fn bad_transfers_are_refused_and_move_nothing() {
    job(&[2]).run(|job| {
        let mut window = LockWindow::<u64>::allocate(&job.world, 8).unwrap();
        assert_refused(window.lock(2, LockKind::Shared, |_| Ok(())), "no rank 2");
        let locks = [(0, LockKind::Shared), (usize::MAX, LockKind::Shared)];
        assert_refused(window.lock_many(&locks, |_| Ok(())), "no rank");
        // These pages are never touched.
        let (data, huge, mut old) = ([7; 8], vec![0; 1 << 28], [0; 2]);
        let column = Strided { start: 1, blocks: 4, block_len: 1, stride: 2 };
        let body = window.lock(0, LockKind::Shared, |epoch| {
            assert_refused(epoch.put(0, 1, &data), "8 elements at 1 lie outside the 8");
            assert_refused(epoch.put(0, usize::MAX, &data[..2]), "lie outside");
            assert_refused(epoch.fetch_and_op(0, 8, Op::SUM, 1), "lie outside");
            assert_refused(epoch.put(0, 0, &huge), "more than one MPI call can move");
            assert_refused(epoch.put(1, 0, &data), "not a target");
            assert_refused(epoch.flush(1), "not a target");
            assert_refused(epoch.local(|_| ()), "no exclusive lock");
            assert_refused(epoch.get_accumulate(0, 0, Op::SUM, &data, &mut old), "the other 2");
            let put = |to, from| epoch.put_strided(0, to, &data, from);
            assert_refused(put(column, Strided::from(0..3)), "the other 3");
            assert_refused(put(Strided { start: 2, ..column }, column), "lie outside the 8 that");
            assert_refused(put(column, Strided { start: 2, ..column }), "on this rank");
            assert_refused(put(column, Strided { start: usize::MAX, ..column }), "on this rank");
            assert_refused(put(Strided { stride: 0, ..column }, column), "overlap");
            let reversed = Strided::from(std::ops::Range { start: 3, end: 1 });
            assert!(put(reversed, reversed).is_err());
            assert_refused(put(Strided { stride: usize::MAX / 2, ..column }, column), "beyond");
            Ok(())
        });
        body.unwrap();
        let both = [(0, LockKind::Shared), (1, LockKind::Shared)];
        let stray =
            window.lock_many(&both, |epoch| epoch.flush_local(0, |batch| batch.put(1, 0, &data)));
        assert_refused(stray, "not a target");
        job.barrier();
        window.local(|own| assert_eq!(own, [0; 8])).unwrap();

        let mut alone = PscwWindow::<u64>::allocate(&job.world, 8, &[]).unwrap();
        assert_refused(alone.epoch(|epoch| epoch.put(0, 0, &data)), "not a target");
    });
}
