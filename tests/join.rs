//! `SubfileSet`, on sets that the library did not write. No MPI job runs.

mod sets;

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use sets::{Set, contents, pattern};
use sharedfp::SubfileSet;
use tempfile::{TempDir, tempdir};

fn join(path: &Path, output: &Path) -> sharedfp::Result<()> {
    SubfileSet::open(path)?.join(output, |_| {})
}

/// Its last subfile is empty.
fn small_set() -> (TempDir, Set) {
    let dir = tempdir().unwrap();
    let set = Set::new(dir.path().join("state"), 7, 4).with(0, &pattern(20));
    (dir, set)
}

#[test]
fn it_adds_one_file_with_the_exact_bytes() {
    for (stripe, count, len) in [
        (7, 3, 0),
        (7, 3, 1),
        (7, 3, 21),
        (1, 10, 999),
        (5, 1, 5000),
        (4099, 12, 2_500_000),
        (70_001, 3, 2 << 20),
        (32 << 20, 2, 1_100_000),
    ] {
        let dir = tempdir().unwrap();
        let set = Set::new(dir.path().join("state"), stripe, count).with(0, &pattern(len));
        let mut expected = contents(dir.path());
        for (path, name) in [(&set.stub, "by stub"), (&set.config, "by config")] {
            join(path, &dir.path().join(name)).unwrap();
            expected.insert(name.into(), pattern(len));
        }
        assert!(contents(dir.path()) == expected, "{len} bytes in {count} of {stripe}");
    }
}

#[test]
fn holes_read_as_zeros_and_progress_reaches_the_length() {
    for (stripe, count) in [(7, 11), (4096, 2), (1_500_001, 5)] {
        let dir = tempdir().unwrap();
        let mut set = Set::new(dir.path().join("state"), stripe, count);
        // It ends in zeros that were written, which count too.
        let mut expected = vec![0; 12_000_001];
        for at in [2_097_150, 2_105_000, 6_000_001, 8_388_608] {
            set = set.with(at as u64, &pattern(30));
            expected[at..][..30].copy_from_slice(&pattern(30));
        }
        let set = SubfileSet::open(set.with(12_000_000, &[0]).stub).unwrap();
        let mut reports = Vec::new();
        set.join(dir.path().join("whole"), |done| reports.push(done)).unwrap();
        assert!(fs::read(dir.path().join("whole")).unwrap() == expected, "{stripe}");
        assert!(reports.len() > 1 && reports.is_sorted(), "{reports:?}");
        assert_eq!(reports.last(), Some(&12_000_001));
    }
}

#[test]
fn a_sparse_tebibyte_is_skipped_and_stays_sparse() {
    let places = [0, (1 << 39) + 5, (1 << 40) - 100];
    for stripe in [7, 32 << 20] {
        let dir = tempdir().unwrap();
        let set = Set::new(dir.path().join("state"), stripe, 3);
        let set = places.iter().fold(set, |set, &at| set.with(at, &pattern(100)));
        let mut steps = 0;
        let count_step = |_| {
            steps += 1;
            assert!(steps < 1000, "the holes are being read");
        };
        SubfileSet::open(&set.stub).unwrap().join(&set.stub, count_step).unwrap();
        let whole = File::open(&set.stub).unwrap();
        assert_eq!(whole.metadata().unwrap().len(), 1 << 40);
        assert!(whole.metadata().unwrap().blocks() * 512 < 1 << 20);
        for at in places {
            let mut bytes = vec![0; 100];
            whole.read_exact_at(&mut bytes, at).unwrap();
            assert_eq!(bytes, pattern(100));
        }
    }
}

#[test]
fn the_stub_is_filled_once_and_keeps_its_permissions() {
    let (dir, set) = small_set();
    fs::set_permissions(&set.stub, Permissions::from_mode(0o640)).unwrap();
    let mut expected = contents(dir.path());
    expected.insert("state".into(), pattern(20));
    join(&set.config, &set.stub).unwrap();
    assert_eq!(fs::metadata(&set.stub).unwrap().mode() & 0o777, 0o640);
    assert_eq!(join(&set.stub, &set.stub).unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert_eq!(contents(dir.path()), expected);
}

#[test]
fn nothing_else_is_overwritten() {
    let (dir, set) = small_set();
    let others = ["full", "empty", "link", "dangling", "folder"].map(|it| dir.path().join(it));
    fs::write(&others[0], "precious").unwrap();
    fs::write(&others[1], "").unwrap();
    symlink(&set.subfiles[3], &others[2]).unwrap();
    symlink("nowhere", &others[3]).unwrap();
    fs::create_dir(&others[4]).unwrap();
    let before = contents(dir.path());
    for output in others.iter().chain(&set.subfiles).chain([&set.config]) {
        let error = join(&set.stub, output).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::AlreadyExists, "{error}");
        assert!(error.to_string().contains(output.to_str().unwrap()), "{error}");
    }
    assert_eq!(contents(dir.path()), before);
}

#[test]
fn a_newer_set_of_the_same_name_keeps_its_stub() {
    let (dir, old) = small_set();
    let renamed = dir.path().join("state.old");
    fs::rename(&old.stub, &renamed).unwrap();
    let new = Set::new(old.stub, 5, 2).with(0, b"newer");
    assert_eq!(join(&old.config, &new.stub).unwrap_err().kind(), ErrorKind::AlreadyExists);
    join(&old.config, &renamed).unwrap();
    join(&new.config, &new.stub).unwrap();
    assert_eq!(fs::read(renamed).unwrap(), pattern(20));
    assert_eq!(fs::read(new.stub).unwrap(), b"newer");
}

#[test]
fn a_copy_beside_its_original_is_a_set_of_its_own() {
    let (dir, set) = small_set();
    for (name, bytes) in contents(dir.path()) {
        fs::write(dir.path().join(name.to_str().unwrap().replace("state", "copy")), bytes).unwrap();
    }
    let set = set.with(0, b"changed");
    join(&dir.path().join("copy"), &dir.path().join("copy")).unwrap();
    assert_eq!(fs::read(dir.path().join("copy")).unwrap(), pattern(20));
    assert_eq!(SubfileSet::open(&set.stub).unwrap().config(), set.config);
}

/// A folder that is removed and restored gets its old inodes back, in another order.
#[test]
fn stubs_with_each_others_inodes_are_not_mixed_up() {
    let dir = tempdir().unwrap();
    let [a, b] = ["a", "b"].map(|name| Set::new(dir.path().join(name), 7, 2));
    let spare = dir.path().join("spare");
    for (from, to) in [(&a.stub, &spare), (&b.stub, &a.stub), (&spare, &b.stub)] {
        fs::rename(from, to).unwrap();
    }
    for set in [&a, &b] {
        fs::write(&set.config, fs::read(&set.config).unwrap()).unwrap();
    }
    for set in [&a, &b] {
        let error = SubfileSet::open(&set.stub).unwrap_err().to_string();
        assert!(error.contains("could be its config"), "{error}");
    }
}

#[test]
fn a_file_that_is_written_during_the_join_is_kept() {
    for name in ["whole", "state"] {
        let (dir, set) = small_set();
        let (output, mut expected) = (dir.path().join(name), contents(dir.path()));
        let intrude = |_| {
            assert_eq!(fs::read(&output).unwrap_or_default(), b"", "it was named too early");
            fs::write(&output, "theirs").unwrap();
        };
        let error = SubfileSet::open(&set.stub).unwrap().join(&output, intrude).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::AlreadyExists);
        expected.insert(name.into(), b"theirs".into());
        assert_eq!(contents(dir.path()), expected);
    }
}

#[test]
fn a_failure_names_the_file_and_leaves_nothing() {
    let (dir, set) = small_set();
    let fails = |output: &Path, culprit: &Path| {
        let before = contents(dir.path());
        let error = join(&set.stub, output).unwrap_err().to_string();
        assert!(error.contains(culprit.to_str().unwrap()), "{error}");
        assert_eq!(contents(dir.path()), before);
    };
    for unwritable in ["absent/whole", "state/whole", "whole/", &"long".repeat(100)] {
        fails(&dir.path().join(unwritable), &dir.path().join(unwritable));
    }
    let output = dir.path().join("whole");
    fs::remove_file(&set.subfiles[3]).unwrap();
    fails(&output, &set.subfiles[3]);
    fs::create_dir(&set.subfiles[3]).unwrap();
    fails(&output, &set.subfiles[3]);
    fs::write(&set.config, "stripe_size=7\n").unwrap();
    fails(&output, &set.config);
}

#[test]
fn paths_may_have_spaces_and_need_not_be_utf8() {
    let dir = tempdir().unwrap();
    let folder = dir.path().join(OsStr::from_bytes(b"my r\xfcns"));
    fs::create_dir(&folder).unwrap();
    let set = Set::new(folder.join(OsStr::from_bytes(b"t=1 \xff$x")), 3, 2).with(0, &pattern(20));
    let output = folder.join(OsStr::from_bytes(b"all of \xfe"));
    join(&set.stub, &output).unwrap();
    assert_eq!(fs::read(output).unwrap(), pattern(20));
}
