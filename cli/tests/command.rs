//! The command, run as a user runs it.

#[path = "../../tests/sets/mod.rs"]
mod sets;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Output};

use nix::pty::openpty;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use sets::{FIXTURE_BYTES, Set, assert_is_hdf5s, contents, copy_files, pattern};
use tempfile::{TempDir, tempdir};

const PROGRAM: &str = env!("CARGO_BIN_EXE_sharedfp");
const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/striped");

fn fixture_copy() -> TempDir {
    let dir = tempdir().unwrap();
    copy_files(Path::new(FIXTURE), dir.path());
    dir
}

fn command(dir: &TempDir, args: &[&str]) -> Command {
    let mut command = Command::new(PROGRAM);
    command.current_dir(dir).args(args);
    command
}

/// The same, after the shell's `ulimit` with the options in `limit`.
fn limited(dir: &TempDir, limit: &str, args: &[&str]) -> Command {
    let mut command = Command::new("sh");
    command.current_dir(dir).args(["-c", r#"ulimit $0 && exec "$@""#, limit, PROGRAM]).args(args);
    command
}

fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn fails(command: &mut Command, says: &str) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let stderr = String::from_utf8(stderr).unwrap();
    assert!(status.code() == Some(1) && stdout.is_empty(), "{status}: {stderr}");
    assert!(stderr.starts_with("sharedfp: ") && stderr.contains(says), "{stderr}");
}

#[test]
fn info_describes_the_fixture_by_stub_or_config() {
    let dir = fixture_copy();
    let text = succeeds(&mut command(&dir, &["info", "state"]));
    let lines: Vec<_> = text.lines().collect();
    assert_eq!(lines[2..5], ["length       193 bytes", "stripe size  7 bytes", "subfiles     12"]);
    assert_eq!(lines.len(), 5 + 12);
    assert!(lines[8].starts_with("   18  /") && lines[8].ends_with("_04_of_12"), "{text}");
    let config = lines[1].strip_prefix("config").unwrap().trim_start();
    assert_eq!(succeeds(&mut command(&dir, &["info", config])), text);
}

#[test]
fn join_writes_the_fixture_to_a_new_file_or_its_stub() {
    let dir = fixture_copy();
    let mut expected = contents(dir.path());
    let name = OsStr::from_bytes(b"all of \xff");
    succeeds(command(&dir, &["join", "state"]).arg(name));
    expected.insert(name.into(), FIXTURE_BYTES.into());
    assert_eq!(contents(dir.path()), expected);
    succeeds(&mut command(&dir, &["join", "state"]));
    expected.insert("state".into(), FIXTURE_BYTES.into());
    assert_eq!(contents(dir.path()), expected);
}

#[test]
fn folder_finds_subfiles_that_were_moved() {
    let (dir, moved) = (tempdir().unwrap(), tempdir().unwrap());
    let set = Set::new(dir.path().join("state"), 7, 2).with(0, &pattern(30));
    for subfile in &set.subfiles {
        fs::rename(subfile, moved.path().join(subfile.file_name().unwrap())).unwrap();
    }
    for action in ["info", "join"] {
        fails(&mut command(&dir, &[action, "state"]), "_1_of_2\": this subfile is missing");
        succeeds(command(&dir, &[action, "state", "--folder"]).arg(moved.path()));
    }
    assert_eq!(fs::read(set.stub).unwrap(), pattern(30));
}

#[test]
fn a_failure_is_explained_and_changes_nothing() {
    let dir = fixture_copy();
    fs::write(dir.path().join("plain"), "text").unwrap();
    let before = contents(dir.path());
    fails(&mut command(&dir, &["info", "absent"]), "No such file");
    fails(&mut command(&dir, &["join", "plain"]), "no config");
    fails(&mut command(&dir, &["join", "state", "plain"]), "overwrites nothing");
    fails(&mut limited(&dir, "-f 0", &["join", "state", "whole"]), "ulimit -f");
    fails(&mut limited(&dir, "-f 0", &["join", "state"]), "ulimit -f");
    fails(command(&dir, &["info", "state"]).stdout(File::create("/dev/full").unwrap()), "space");
    assert_eq!(contents(dir.path()), before);
}

#[test]
fn subfiles_may_outnumber_the_soft_limit_on_descriptors() {
    let dir = tempdir().unwrap();
    let set = Set::new(dir.path().join("state"), 3, 100).with(0, &pattern(500));
    succeeds(&mut limited(&dir, "-Sn 32", &["join", "state"]));
    assert_eq!(fs::read(set.stub).unwrap(), pattern(500));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (_, writer) = io::pipe().unwrap();
    succeeds(command(&fixture_copy(), &["info", "state"]).stdout(writer));
}

#[test]
fn a_terminal_shows_progress_unless_quiet() {
    let shown = |args| {
        let terminal = openpty(None, None).unwrap();
        succeeds(command(&fixture_copy(), args).env("TERM", "xterm").stderr(terminal.slave));
        let mut text = Vec::new();
        // A terminal ends with an error, once nobody has its other side.
        let _ = File::from(terminal.master).read_to_end(&mut text);
        String::from_utf8(text).unwrap()
    };
    assert!(shown(&["join", "state"]).contains("193 B of 193 B"));
    assert_eq!(shown(&["join", "state", "--quiet"]), "");
}

#[test]
fn hdf5s_sets_are_found_and_joined_into_their_stubs() {
    let config = "f.h5.subfile_10.config";
    for (name, parts, args, variable) in [
        ("beside", "", &["f.h5"][..], "UNUSED"),
        ("apart", "parts", &["f.h5"], "UNUSED"),
        ("apart", "parts", &[&format!("parts/{config}")], "UNUSED"),
        ("apart", "far/parts", &["f.h5", "--folder", "far/parts"], "UNUSED"),
        ("apart", "far/parts", &["f.h5"], "H5FD_SUBFILING_SUBFILE_PREFIX"),
        ("apart", "far/parts", &["f.h5"], "H5FD_SUBFILING_CONFIG_FILE_PREFIX"),
    ] {
        let dir = tempdir().unwrap();
        copy_files(&Path::new(FIXTURE).with_file_name("hdf5").join(name), dir.path());
        if parts == "far/parts" {
            fs::create_dir(dir.path().join("far")).unwrap();
            fs::rename(dir.path().join("parts"), dir.path().join(parts)).unwrap();
            fails(&mut command(&dir, &["info", "f.h5"]), "name its folder");
        }
        let run = |action| succeeds(command(&dir, &[action]).args(args).env(variable, parts));
        assert!(run("info").contains("402048 bytes"));
        run("join");
        assert_is_hdf5s(&fs::read(dir.path().join("f.h5")).unwrap());
    }
}

#[test]
fn a_pipe_that_is_named_like_a_config_is_an_error() {
    let dir = tempdir().unwrap();
    let set = Set::new(dir.path().join("state"), 7, 2);
    fs::remove_file(&set.config).unwrap();
    mkfifo(&set.config, Mode::S_IRWXU).unwrap();
    let config = set.config.to_str().unwrap();
    for args in [["info", "state"], ["join", "state"], ["info", config], ["orphans", "."]] {
        let mut command = Command::new("timeout");
        fails(command.current_dir(&dir).args(["60", PROGRAM]).args(args), "not a regular file");
    }
}

#[test]
fn only_orphans_that_are_named_are_removed() {
    let dir = tempdir().unwrap();
    copy_files(&Path::new(FIXTURE).with_file_name("marked"), dir.path());
    let new = |name| Set::new(dir.path().join(name), 7, 2).with(0, &pattern(20));
    let live = new("live");
    fs::rename(&live.stub, dir.path().join("renamed")).unwrap();
    let kept = contents(dir.path());
    let (lost, bare) = (new("lost"), new("bare"));
    for path in [&lost.stub, &bare.stub, &bare.config] {
        fs::remove_file(path).unwrap();
    }
    let [live, lost, bare] =
        [&live.config, &lost.config, &bare.subfiles[0]].map(|it| it.to_str().unwrap());

    let before = contents(dir.path());
    assert_eq!(succeeds(&mut command(&dir, &["orphans"])), format!("{lost}\n"));
    let all = succeeds(&mut command(&dir, &["orphans", "--without-config"]));
    assert_eq!(all, format!("{bare}\n{lost}\n"));
    fails(&mut command(&dir, &["remove", lost, live]), "is not an orphaned set");
    fails(&mut command(&dir, &["orphans", "absent"]), "No such file");
    assert_eq!(contents(dir.path()), before);
    succeeds(&mut command(&dir, &["remove", lost, bare]));
    assert_eq!(contents(dir.path()), kept);
}
