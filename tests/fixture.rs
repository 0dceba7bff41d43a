//! The stored format: every release must open the set in `fixtures/striped`.

mod sets;

use std::fs;
use std::path::Path;

use sets::{FIXTURE_BYTES, contents, copy_files};
use sharedfp::{File, SubfileSet, Subfiling};
use sharedfp_testkit::on_ranks;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/striped");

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
