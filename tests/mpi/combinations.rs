//! Every combination of strategy, buffering, subfiling, atomic mode and view.

use std::io::{ErrorKind, SeekFrom};

use mpi::Threading;
use proptest::test_runner::TestRunner;
use sharedfp::{BatchWriter, File, Strategy, View};
use sharedfp_testkit::{Job, Rank, on_ranks, seeded};

use crate::model::exercise;
use crate::parts::pattern;
use crate::support::*;
use crate::ways::{Storage, Way};

const STRIPE: usize = 61;
/// What a rank moves in one call.
const PIECE: usize = 40;

fn combinations() -> impl Iterator<Item = (Way, Strategy, bool)> {
    let modes = STRATEGIES.map(|strategy| [(strategy, false), (strategy, true)]).concat();
    Way::all(STRIPE)
        .flat_map(move |way| modes.clone().into_iter().map(move |(how, atomic)| (way, how, atomic)))
        .inspect(|combination| eprintln!("{combination:?}"))
}

#[test]
fn with_threads_every_combination_works() {
    on_ranks(&[2], |job| {
        let (path, mut runner) = (job.dir.join("f"), TestRunner::new(seeded(0)));
        for (way, strategy, atomic) in combinations() {
            let file = way.options().strategy(strategy).atomic(atomic).open(&job.world, &path);
            let mut file = file.unwrap();
            let expected = exercise(job, &mut file, way.buffering, &mut runner);
            assert_holds(job, way, &mut file, &expected);
            every_view_works(job, way, file);
        }
    });
}

#[test]
fn without_threads_a_combination_works_or_is_refused_at_opening() {
    Job::new(&[2]).threading(Threading::Single).run(|job| {
        if !has_route(job) {
            return;
        }
        let path = job.dir.join("f");
        for (way, strategy, atomic) in combinations() {
            let before = listing(&job.dir);
            let opened = way.options().strategy(strategy).atomic(atomic).open(&job.world, &path);
            if way.storage != Storage::Concentrators {
                every_view_works(job, way, opened.unwrap());
            } else {
                assert_says(
                    &same_error(job, opened, ErrorKind::Unsupported),
                    "Threading::Multiple",
                );
                assert_eq!(listing(&job.dir), before);
            }
        }
    });
}

fn every_view_works(job: &Rank, way: Way, mut file: File) {
    // The second leaves no holes, and the third's blocks straddle stripes and pieces.
    for (first, block, stride) in [(0, 1, 1), (5, 1, 1), (3, 13, 29)] {
        file.set_len(0).unwrap();
        file.set_view(View::strided(first as u64, block as u64, stride as u64).unwrap()).unwrap();
        let mut expected = Vec::new();
        for (at, byte) in use_every_call(job, &mut file).into_iter().enumerate() {
            expected.resize(first + at / block * stride + at % block, 0);
            expected.push(byte);
        }
        assert_holds(job, way, &mut file, &expected);
    }

    // Each rank has a view of its own, and together they cover the file.
    let whole = pattern(PIECE * job.size);
    let own: Vec<u8> =
        whole.chunks(4).skip(job.rank).step_by(job.size).flatten().copied().collect();
    file.set_len(0).unwrap();
    file.set_view(View::strided(4 * job.rank as u64, 4, 4 * job.size as u64).unwrap()).unwrap();
    file.write_at_all(0, &own).unwrap();
    let mut read = [0; PIECE];
    file.read_at_all(0, &mut read).unwrap();
    assert_eq!(read[..], own);
    assert_holds(job, way, &mut file, &whole);
    file.close().unwrap();
}

/// Writes and reads by each family of calls, and returns what the view must then show.
fn use_every_call(job: &Rank, file: &mut File) -> Vec<u8> {
    let shown = pattern(5 * job.size * PIECE);
    let piece = |at: u64| &shown[at as usize..][..PIECE];
    let place = |round: usize| ((round * job.size + job.rank) * PIECE) as u64;
    let in_turn = |act: &dyn Fn()| {
        for rank in 0..job.size {
            if rank == job.rank {
                act();
            }
            job.barrier();
        }
    };
    in_turn(&|| assert_eq!(file.write_shared(piece(place(0))).unwrap().offset, place(0)));
    assert_eq!(file.write_ordered(piece(place(1))).unwrap().offset, place(1));
    in_turn(&|| BatchWriter::new(&*file).append(piece(place(2))).unwrap());
    file.write_at(place(3), piece(place(3))).unwrap();
    file.write_at_all(place(4), piece(place(4))).unwrap();
    assert_eq!(file.seek_shared(SeekFrom::End(0)).unwrap(), shown.len() as u64);

    sync_between_caches(file);
    file.seek_shared(SeekFrom::Start(0)).unwrap();
    let mut read = [[0; PIECE]; 4];
    let transfers = [
        file.read_shared(&mut read[0]),
        file.read_ordered(&mut read[1]),
        file.read_at(place(2), &mut read[2]),
        file.read_at_all(place(3), &mut read[3]),
    ];
    for (transfer, read) in transfers.into_iter().zip(read) {
        assert_eq!(read, piece(transfer.unwrap().offset));
    }
    shown
}

#[track_caller]
fn assert_holds(job: &Rank, way: Way, file: &mut File, expected: &[u8]) {
    File::flush(file).unwrap();
    sync_between_caches(file);
    job.barrier();
    assert_eq!(way.content(file.path()), expected);
    job.barrier();
}
