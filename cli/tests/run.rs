//! `sharedfp run`, installed in a folder of its own.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use sharedfp_testkit::{Launch, build};
use tempfile::{TempDir, tempdir};

const LIBRARY: &str = "libsharedfp_preload.so";

/// Gives the command's path. Cargo builds the drop-in beside this test.
fn install(prefix: &Path, with_drop_in: bool) -> PathBuf {
    let [bin, lib] = ["bin", "lib"].map(|name| prefix.join(name));
    [&bin, &lib].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    // A copy would be open to write while another test's child starts, and so could not be run.
    fs::hard_link(env!("CARGO_BIN_EXE_sharedfp"), bin.join("sharedfp")).unwrap();
    if with_drop_in {
        fs::hard_link(env::current_exe().unwrap().with_file_name(LIBRARY), lib.join(LIBRARY))
            .unwrap();
    }
    bin.join("sharedfp")
}

fn folder() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// The status, and all that it printed.
fn output_of(command: &mut Command) -> (Option<i32>, String) {
    let output = command.output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_job_is_served_with_the_flags_settings_and_reported_once() {
    let (prefix, dir) = (folder(), tempdir().unwrap());
    let (sharedfp, program) =
        (install(&prefix.path().join("my tools"), true), dir.path().join("app"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../benches/c/shared_pointer.c");
    build::run(Command::new(build::MPICC).args([source, "-o"]).arg(&program));
    let (program, file) = (program.to_str().unwrap(), dir.path().join("records"));
    let arguments = [
        "run",
        "--report",
        "--stats",
        "--buffering",
        "node",
        "--",
        program,
        file.to_str().unwrap(),
        "20",
    ];
    let finished = Launch::ranks(2).on_one_host().run(&sharedfp, arguments);
    let output = finished.output;
    assert!(finished.success && output.contains("small writes are buffered"), "{output}");
    assert_eq!(output.matches("records\": 3 openings").count(), 1, "{output}");
    assert!(
        output.contains("shared-pointer writes: 80 calls, 5120 bytes, typically 64 bytes each"),
        "{output}"
    );
}

#[test]
fn the_program_gets_its_arguments_its_status_and_other_preloads_first() {
    let prefix = folder();
    let mut command = Command::new(install(prefix.path(), true));
    command.args(["run", "sh", "-c", r#"echo "$LD_PRELOAD $0 $1"; exit 7"#, "--report", "$HOME"]);
    let expected = format!("libm.so.6:{}/lib/{LIBRARY} --report $HOME\n", prefix.path().display());
    assert_eq!(output_of(command.env("LD_PRELOAD", "libm.so.6")), (Some(7), expected));
}

#[test]
fn what_cannot_run_under_the_drop_in_is_refused_with_the_cause() {
    let prefix = folder();
    let [whole, partial] = [("whole", true), ("partial", false)]
        .map(|(name, has)| install(&prefix.path().join(name), has));
    let (source, program) = (prefix.path().join("static.c"), prefix.path().join("static"));
    fs::write(&source, "int main(void) { return 0; }").unwrap();
    build::run(Command::new("cc").arg("-static").arg(source).arg("-o").arg(&program));
    for (sharedfp, arguments, status, words) in [
        (&whole, &["--", program.to_str().unwrap()][..], 126, "linked statically"),
        (&whole, &["--", "./missing"], 127, "No such file"),
        (&whole, &["--buffering", "lots", "--", "true"], 2, "none, node"),
        (&partial, &["--", "true"], 126, "`make install`"),
    ] {
        let (found, output) = output_of(Command::new(sharedfp).arg("run").args(arguments));
        assert!(found == Some(status) && output.contains(words), "{found:?} {output}");
    }
}
