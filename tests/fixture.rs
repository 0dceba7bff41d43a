//! The stored format: every release must open the sets and bookmarks in `fixtures`.

mod sets;

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use sets::{FIXTURE_BYTES, Set, assert_is_hdf5s, contents, copy_files};
use sharedfp::{File, Input, OrphanedSet, SubfileSet, Subfiling};
use sharedfp_testkit::{Job, Rank, on_ranks};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/striped");
const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

fn read(job: &Rank, stub: &Path, subfiling: Subfiling) -> sharedfp::Result<Vec<u8>> {
    let file = File::options().read(true).subfiling(subfiling).open(&job.world, stub)?;
    let mut bytes = vec![0xff; file.len()? as usize];
    file.read_at(0, &mut bytes).map(|_| bytes)
}

fn write(job: &Rank, stub: &Path, bytes: &[u8]) {
    let mut options = File::options();
    options.write(true).create(true).truncate(true).subfiling(Subfiling::new());
    options.open(&job.world, stub).unwrap().write_at(0, bytes).unwrap();
}

fn joined(stub: &Path) -> Vec<u8> {
    let dir = tempfile::tempdir().unwrap();
    SubfileSet::open(stub).unwrap().join(dir.path().join("whole"), |_| {}).unwrap();
    fs::read(dir.path().join("whole")).unwrap()
}

#[test]
fn it_is_inspected_and_joined() {
    let stub = Path::new(FIXTURE).join("state");
    let set = SubfileSet::open(&stub).unwrap();
    assert_eq!((set.stripe_size(), set.len()), (7, 193));
    let lens: Vec<_> = set.subfiles().map(|(_, len)| len).collect();
    assert_eq!(lens, [21, 21, 21, 18, 0, 14, 14, 14, 14, 14, 14, 14]);
    assert_eq!(joined(&stub), FIXTURE_BYTES);
}

#[test]
fn a_job_reads_it_and_extends_a_copy() {
    on_ranks(&[3], |job| {
        let (fixture, mut options) = (Path::new(FIXTURE), File::options());
        let before = contents(fixture);
        options.read(true).subfiling(Subfiling::new());
        let file = options.open(&job.world, fixture.join("state")).unwrap();
        let mut bytes = [0xff_u8; 193];
        file.read_at(0, &mut bytes).unwrap();
        assert_eq!((file.len().unwrap(), &bytes[..]), (193, FIXTURE_BYTES));
        file.close().unwrap();

        if job.rank == 0 {
            copy_files(fixture, &job.dir);
        }
        job.barrier();
        let file = options.write(true).open(&job.world, job.dir.join("state")).unwrap();
        file.write_at(193 + 5 * job.rank as u64, b"added").unwrap();
        file.close().unwrap();
        assert_eq!(joined(&job.dir.join("state")), [FIXTURE_BYTES, &b"added".repeat(3)].concat());
        assert_eq!(contents(fixture), before);
    });
}

#[test]
fn format_2_is_found_by_its_id() {
    on_ranks(&[2], |job| {
        let stub = Path::new(FIXTURES).join("marked/state");
        assert_eq!(read(job, &stub, Subfiling::new()).unwrap(), FIXTURE_BYTES);
        assert_eq!(joined(&stub), FIXTURE_BYTES);
    });
}

#[test]
fn format_1_is_upgraded_by_writing_and_never_removed_on_a_guess() {
    on_ranks(&[1], |job| {
        let [copy, state, next] = ["copy", "state", "next"].map(|name| job.dir.join(name));
        copy_files(Path::new(FIXTURE), &copy);
        let mut options = File::options();
        options
            .write(true)
            .subfiling(Subfiling::new())
            .open(&job.world, copy.join("state"))
            .unwrap();
        fs::rename(copy.join("state"), copy.join("renamed")).unwrap();
        assert_eq!(joined(&copy.join("renamed")), FIXTURE_BYTES);
        File::delete(&job.world, copy.join("renamed")).unwrap();
        assert!(contents(&copy).is_empty());
        copy_files(Path::new(FIXTURE), &copy);
        File::delete(&job.world, copy.join("state")).unwrap();
        assert!(contents(&copy).is_empty());

        // One stub was renamed over another, so both configs fit.
        let old = Set::new(state.clone(), 7, 2).with(0, b"old");
        let new = Set::new(next.clone(), 7, 2).with(0, b"new");
        fs::rename(&next, &state).unwrap();
        let error = read(job, &state, Subfiling::new()).unwrap_err().to_string();
        assert!([&old, &new].iter().all(|set| error.contains(set.config.to_str().unwrap())));
        File::delete(&job.world, &state).unwrap_err();

        // With its stub in another folder, a set looks as if it were that of a new empty file.
        fs::rename(&state, copy.join("away")).unwrap();
        let before = contents(&job.dir);
        for replaces in [false, true] {
            fs::write(&next, "").unwrap();
            if replaces {
                write(job, &next, b"newest");
                assert_eq!(joined(&next), b"newest");
            }
            File::delete(&job.world, &next).unwrap();
            assert_eq!(contents(&job.dir), before);
        }
    });
}

#[test]
fn a_set_with_an_empty_stub_survives_a_copy_and_a_join() {
    on_ranks(&[1], |job| {
        let (stub, copy) = (job.dir.join("state"), job.dir.join("copy"));
        write(job, &stub, b"tiny");
        assert_eq!(fs::read(&stub).unwrap(), b"");
        copy_files(&job.dir, &copy);
        assert_eq!(read(job, &copy.join("state"), Subfiling::new()).unwrap(), b"tiny");
        File::open(&job.world, copy.join("state")).unwrap_err();
        assert!(OrphanedSet::list(&copy).unwrap().is_empty());

        SubfileSet::open(&stub).unwrap().join(&stub, |_| {}).unwrap();
        assert_eq!([fs::read(&stub).unwrap(), joined(&stub)], [b"tiny"; 2]);
        File::delete(&job.world, &stub).unwrap();
        assert!(contents(&job.dir).is_empty());
    });
}

#[test]
fn hdf5s_sets_are_read_and_their_stubs_are_no_plain_files() {
    on_ranks(&[1], |job| {
        let assert_refused = |stub: &Path| {
            for result in [File::open(&job.world, stub), File::create(&job.world, stub)] {
                assert!(result.unwrap_err().to_string().contains("this is the stub"));
            }
        };
        copy_files(&Path::new(FIXTURES).join("hdf5"), &job.dir);
        for name in ["beside", "apart"] {
            let (folder, stub) = (job.dir.join(name), job.dir.join(name).join("f.h5"));
            let before = contents(&folder);
            assert_refused(&stub);
            assert_is_hdf5s(&read(job, &stub, Subfiling::new()).unwrap());
            File::options()
                .write(true)
                .subfiling(Subfiling::new())
                .open(&job.world, &stub)
                .unwrap();
            assert!(contents(&folder) == before);

            let set = SubfileSet::open(&stub).unwrap();
            let parts = set.config().parent().unwrap();
            assert!(OrphanedSet::list(parts).unwrap().is_empty());
            let alone = tempfile::tempdir().unwrap();
            let alone = alone.path().join("f.h5");
            fs::copy(&stub, &alone).unwrap();
            assert_refused(&alone);
            assert_eq!(
                read(job, &alone, Subfiling::new()).unwrap_err().kind(),
                ErrorKind::NotFound
            );

            set.join(&stub, |_| {}).unwrap();
            assert_is_hdf5s(&fs::read(&stub).unwrap());
            File::open(&job.world, &stub).unwrap();
        }
    });
}

#[test]
fn a_variable_gives_configs_a_folder_of_their_own() {
    Job::new(&[1]).variable("H5FD_SUBFILING_CONFIG_FILE_PREFIX", "configs").run(|job| {
        std::env::set_current_dir(&job.dir).unwrap();
        let [configs, run, copy] = ["configs", "run", "copy"].map(|name| job.dir.join(name));
        for folder in [&configs, &run] {
            fs::create_dir(folder).unwrap();
        }
        write(job, &run.join("state"), b"replaced");
        write(job, &run.join("state"), FIXTURE_BYTES);
        assert_eq!([contents(&configs).len(), contents(&run).len()], [1, 2]);
        assert!(OrphanedSet::list(&configs).unwrap().is_empty());

        // A copy reads the original's config, and does not take it along.
        copy_files(&run, &copy);
        assert_eq!(joined(&copy.join("state")), FIXTURE_BYTES);
        File::delete(&job.world, copy.join("state")).unwrap();
        assert_eq!(read(job, &run.join("state"), Subfiling::new()).unwrap(), FIXTURE_BYTES);
        File::delete(&job.world, run.join("state")).unwrap();
        assert!(contents(&configs).is_empty() && contents(&run).is_empty());
    });
}

#[test]
fn a_pipeline_goes_on_from_its_bookmark() {
    Job::singleton().run(|job| {
        copy_files(&Path::new(FIXTURES).join("unfinished"), &job.dir);
        let (world, path) = (&job.world, job.dir.join("in"));
        let file = File::open(world, &path).unwrap();
        let streams = Input::streams([&path], |it| fs::File::open(it));
        for (name, mut chunks) in [
            ("of-file", file.line_chunks(8)),
            ("of-files", Input::files([&path]).line_chunks(world, 8).unwrap()),
            ("of-streams", streams.line_chunks(world, 8).unwrap()),
        ] {
            let output = File::options().resume(world, job.dir.join(name), &mut chunks).unwrap();
            for chunk in chunks.map(Result::unwrap) {
                output.write_in_sequence(chunk.index, &chunk.bytes).unwrap();
            }
            output.close().unwrap();
            assert_eq!(
                fs::read(job.dir.join(name)).unwrap(),
                b"ONE\nTWO\nTHREE\nFOUR\nfive\nsix\n"
            );
        }
    });
}
