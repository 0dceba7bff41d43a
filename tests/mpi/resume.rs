//! Outputs that go on after a kill. The variable `KILLS` says how many each kind gets, and `FIRST_KILL`
//! gives the first one's seed.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, process, thread};

use mpi::Threading;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Source};
use sharedfp::{Buffering, Chunks, File, Input, LogSink};
use sharedfp_testkit::cluster::{self, shared_dir};
use sharedfp_testkit::{Job, Launch, Rank, arguments, setting, signals, stored};

use crate::parts::on_rank_0;
use crate::support::*;
use crate::ways::Way;

const OFTEN: (&str, &str) = ("SHAREDFP_TUNE", "resume-every=100ms");
const HEADER: &[u8] = b"results\n";

fn text(lines: usize) -> Vec<u8> {
    (0..lines).flat_map(|index| record(0, index)).collect()
}

fn bookmark_in(dir: &Path) -> Option<PathBuf> {
    listing(dir).into_iter().find(|it| it.extension().is_some_and(|it| it == "bookmark"))
}

/// The index in the bookmark.
fn noted(dir: &Path) -> u64 {
    let bytes = bookmark_in(dir).map(read_stored).unwrap_or_default();
    bytes.last_chunk::<40>().map_or(0, |it| bytemuck::pod_read_unaligned(&it[..8]))
}

/// One of the runs on a folder.
struct Run {
    dir: PathBuf,
    /// The last has none.
    seed: Option<u64>,
}

impl Run {
    /// Has a seeded rank die at a seeded moment after the run `has_got_on`.
    fn doom(&self, world: &SimpleCommunicator, has_got_on: impl Fn() -> bool + Send + 'static) {
        let Some(mut random) = self.seed.map(fastrand::Rng::with_seed) else { return };
        if random.i32(0..world.size()) == world.rank() {
            thread::spawn(move || {
                stay_out_of_mpi_until(has_got_on);
                thread::sleep(Duration::from_micros(random.u64(..150_000)));
                println!("killing");
                signals::kill_self();
            });
        }
    }

    /// A doomed run is slow, and never gets `far`.
    fn work(&self, far: bool) {
        if self.seed.is_some() {
            thread::sleep(Duration::from_millis(if far { u64::MAX } else { 5 }));
        }
    }
}

/// Runs `program` in jobs of varying size that are killed, and then in one that is not.
fn kill_and_restart(
    prepare: impl Fn(&Path),
    program: impl FnOnce(&SimpleCommunicator, Run) -> sharedfp::Result<()>,
    check: impl Fn(&Path, bool),
) {
    if let Some(dir) = env::var_os("RESUME_DIR") {
        let run = Run { dir: dir.into(), seed: env::var("RESUME_SEED").unwrap().parse().ok() };
        let status = sharedfp::run(|world| program(world, run));
        process::exit((status != process::ExitCode::SUCCESS).into());
    }
    let (dir, first) = (shared_dir(), setting("FIRST_KILL", 0));
    let (test, last) = (thread::current().name().unwrap().to_owned(), first + setting("KILLS", 2));
    prepare(dir.path());
    for seed in first..=last {
        let mut launch = Launch::ranks([3, 2, 4][seed % 3]);
        launch.variable("RESUME_DIR", dir.path()).variable(OFTEN.0, OFTEN.1);
        launch.variable("RESUME_SEED", if seed < last { seed.to_string() } else { "none".into() });
        let job = launch.run(env::current_exe().unwrap(), arguments(&test));
        assert!(
            job.success == (seed == last) && job.output.contains("killing") != job.success,
            "{job}"
        );
        check(dir.path(), job.success);
        // This mount keeps a killed process's locks, and the manual gives this cure.
        if cluster::file_system().is_some_and(|it| it == "caching") {
            let locks = listing(dir.path())
                .into_iter()
                .filter(|it| it.extension().is_some_and(|it| it == "lock"));
            locks.for_each(|it| fs::remove_file(it).unwrap());
        }
    }
}

/// Its chunks of 100 bytes last for all killed runs.
fn long_text() -> Vec<u8> {
    text(600 * (1 + setting("KILLS", 2)))
}

fn pipeline(
    program: impl FnOnce(
        &SimpleCommunicator,
        &Path,
        &dyn Fn(Chunks<'_>) -> sharedfp::Result<()>,
    ) -> sharedfp::Result<()>,
    buffering: Buffering,
) {
    // Some results are empty.
    let result = |bytes: &[u8]| {
        Vec::from_iter(bytes.iter().filter(|&&it| it == b'1' || it == b'7').copied())
    };
    let prepare = |dir: &Path| fs::write(dir.join("in"), long_text()).unwrap();
    let program = |world: &SimpleCommunicator, run: Run| {
        let (dir, first) = (run.dir.clone(), noted(&run.dir));
        program(world, &run.dir.join("in"), &|mut chunks| {
            let mut options = File::options();
            let output = options.header(HEADER).buffering(buffering).resume(
                world,
                dir.join("out"),
                &mut chunks,
            )?;
            let dir = dir.clone();
            run.doom(world, move || noted(&dir) > first);
            for chunk in chunks {
                let chunk = chunk?;
                assert!(chunk.index >= first, "it does not go on from its bookmark");
                run.work(chunk.index > first + 250);
                output.write_in_sequence(chunk.index, &result(&chunk.bytes))?;
            }
            output.close()
        })
    };
    kill_and_restart(prepare, program, |dir, is_done| {
        assert_eq!(bookmark_in(dir).is_none(), is_done);
        assert!(
            !is_done || read_stored(dir.join("out")) == [HEADER, &result(&long_text())].concat()
        );
    });
}

#[test]
fn a_killed_pipeline_goes_on_in_its_file() {
    pipeline(|world, path, run| run(File::open(world, path)?.line_chunks(100)), Buffering::None);
}

#[test]
fn a_killed_pipeline_goes_on_in_parsed_files() {
    let line: fn(&[u8]) -> _ = |bytes| memchr::memchr(b'\n', bytes).map(|at| at + 1);
    pipeline(
        |world, path, run| run(Input::files([path]).parsed_chunks(world, 100, line)?),
        Buffering::Node,
    );
}

#[test]
fn a_killed_pipeline_goes_on_in_its_stream() {
    let open = |path: &Path| fs::File::open(path);
    pipeline(
        |world, path, run| run(Input::streams([path], open).line_chunks(world, 100)?),
        Buffering::None,
    );
}

#[test]
fn a_killed_simulation_goes_on_from_its_points() {
    const CELLS: usize = 12;
    let steps = 8 * setting("KILLS", 2) + 1;
    let read_state = |dir: &Path| {
        fs::read(stored(dir.join("state")))
            .map_or([0; 3], |it| bytemuck::pod_read_unaligned::<[u64; 3]>(&it))
    };
    let program = |world: &SimpleCommunicator, run: Run| {
        let ([first, in_log, in_data], dir) = (read_state(&run.dir), run.dir.clone());
        let options = File::options().header(HEADER).clone();
        let mut log = LogSink::new(options.resume_at(world, dir.join("log"), in_log)?);
        let mut data = options.clone().buffering(Buffering::Node).resume_at(
            world,
            dir.join("data"),
            in_data,
        )?;
        run.doom(world, move || read_state(&dir)[0] > first);
        for step in first as usize..steps {
            for cell in (data.rank()..CELLS).step_by(data.size()) {
                log.write_all(&record(cell, step)).and_then(|()| log.flush()).unwrap();
                data.write_shared(&record(cell, step))?;
                run.work(step >= first as usize + 7);
            }
            let state = [step as u64 + 1, log.sync_point()?, data.sync_point()?];
            let mut next =
                File::options().write(true).replace(true).open(world, run.dir.join("state"))?;
            next.write_ordered(if data.rank() == 0 { &state[..] } else { &[] })?;
            next.commit()?;
        }
        log.close().and(data.close())
    };
    kill_and_restart(
        |_| (),
        program,
        |dir, is_done| {
            assert!(
                !read_stored(dir.join("log")).contains(&0),
                "the kill has left a hole in the log"
            );
            for name in ["log", "data"].into_iter().filter(|_| is_done) {
                assert_records(
                    read_stored(dir.join(name)).strip_prefix(HEADER).unwrap(),
                    CELLS,
                    steps,
                );
            }
        },
    );
}

#[test]
fn a_point_cuts_every_kind_of_file_and_never_extends_one() {
    Job::new(&[2]).run(|job| {
        for (number, way) in Way::all(100).enumerate() {
            let (path, mut point) = (job.dir.join(number.to_string()), 0);
            for index in 0..2 {
                let mut file = way.options().resume_at(&job.world, &path, point).unwrap();
                file.write_shared(&record(job.rank, index)).unwrap();
                point = file.sync_point().unwrap();
                file.write_shared(&[b'?'; 150]).unwrap();
                file.close().unwrap();
            }
            let resume = |point| way.options().resume_at(&job.world, &path, point);
            same_error(job, resume(point + 301), ErrorKind::UnexpectedEof);
            same_error(job, resume(job.rank as u64), ErrorKind::InvalidInput);
            resume(point).unwrap().close().unwrap();
            assert_records(&way.content(&stored(path)), job.size, 2);
        }
        same_error(
            job,
            File::options().resume_at(&job.world, job.dir.join("absent"), 1),
            ErrorKind::UnexpectedEof,
        );
        assert!(!stored(job.dir.join("absent")).exists());
    });
}

/// Copies `in` to `out`, and gives the lowest index of any rank. Unless it `finishes`, it leaves a bookmark.
fn copy(job: &Rank, size: usize, finishes: bool) -> sharedfp::Result<u64> {
    let input = File::open(&job.world, job.dir.join("in"))?;
    let (mut chunks, mut lowest) = (input.line_chunks(size), u64::MAX);
    let mut output = File::options().resume(&job.world, job.dir.join("out"), &mut chunks)?;
    assert_says(
        &same_error(job, output.write_ordered(b"header"), ErrorKind::InvalidInput),
        "only the results",
    );
    let second = File::options().resume(&job.world, job.dir.join("second"), &mut chunks);
    assert_says(&same_error(job, second, ErrorKind::InvalidInput), "one output");
    for chunk in chunks {
        let chunk = chunk?;
        lowest = lowest.min(chunk.index);
        output.write_in_sequence(chunk.index, &chunk.bytes)?;
        if !finishes && noted(&job.dir) > 0 {
            break;
        }
        // By RMA with no server, the others' calls end only while rank 0 is in MPI.
        for _ in 0..if finishes { 0 } else { 20 } {
            job.world.any_process().immediate_probe();
            thread::sleep(Duration::from_millis(1));
        }
    }
    output.finish_sequence()?;
    output.write_ordered(b".")?;
    output.sync()?;
    finishes.then(|| output.close()).transpose()?;
    Ok(gather(job, lowest).into_iter().min().unwrap())
}

fn a_restart_compares_what_it_finds(job: &mut Rank) {
    let (text, [input, output]) = (text(1500), ["in", "out"].map(|name| job.dir.join(name)));
    let change = |path: &Path, how: fn(&mut Vec<u8>)| {
        on_rank_0(job, || {
            let mut bytes = read_stored(path);
            how(&mut bytes);
            fs::write(path, bytes).unwrap();
        });
    };
    let assert_finishes = |goes_on: bool| {
        assert_eq!(copy(job, 100, true).unwrap() > 0, goes_on);
        assert!(read_stored(&output) == [&text[..], b".."].concat());
        job.barrier();
        assert_eq!(bookmark_in(&job.dir), None);
        job.barrier();
    };
    on_rank_0(job, || fs::write(&input, &text).unwrap());
    copy(job, 100, false).unwrap();
    let before = read_stored(&output);
    assert_says(&same_error(job, copy(job, 99, true), ErrorKind::InvalidInput), "another size");
    change(&input, |it| it[0] ^= 1);
    assert_says(&same_error(job, copy(job, 100, true), ErrorKind::InvalidInput), "another input");
    change(&input, |it| it[0] ^= 1);
    let bookmark = bookmark_in(&job.dir).unwrap();
    change(&bookmark, |it| it[18] += 1);
    assert_says(&same_error(job, copy(job, 100, true), ErrorKind::InvalidData), "a later release");
    change(&bookmark, |it| it[18] -= 1);
    assert_eq!(read_stored(&output), before);
    assert_finishes(true);

    for (path, how) in [
        (&output, Vec::clear as fn(&mut Vec<u8>)),
        (&output, |it| it.fill(b'?')),
        (&bookmark, |it| it[20] ^= 1),
    ] {
        copy(job, 100, false).unwrap();
        change(path, how);
        assert_finishes(false);
    }
}

#[test]
fn a_restart_keeps_only_what_fits() {
    Job::new(&[2]).variable(OFTEN.0, OFTEN.1).run(a_restart_compares_what_it_finds);
}

/// Across hosts, each rank then notes its progress in its own calls.
#[test]
fn a_bookmark_needs_no_thread_level() {
    Job::new(&[2]).threading(Threading::Funneled).variable(OFTEN.0, OFTEN.1).run(|job| {
        if has_route(job) {
            on_rank_0(job, || fs::write(job.dir.join("in"), text(1500)).unwrap());
            assert_eq!(copy(job, 100, false).unwrap(), 0);
            assert!(copy(job, 100, true).unwrap() > 0);
            assert!(read_stored(job.dir.join("out")) == [&text(1500)[..], b".."].concat());
        }
    });
}
