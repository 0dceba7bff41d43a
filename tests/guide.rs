//! The manual is true: the guide's commands print what it shows, and its links lead somewhere.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use sharedfp_testkit::{Launch, build};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const GUIDE: &str = include_str!("../docs/guide.md");
const PROGRAMS: [&str; 6] = ["log", "events", "pipeline", "checkpoint", "grid", "collatz"];

/// The fenced blocks of `text` in a `language`.
fn blocks<'t>(text: &'t str, language: &'t str) -> impl Iterator<Item = &'t str> {
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// A home as `make install` leaves it. Its commands are this build's MPI.
fn make_home(home: &Path, built: &Path) {
    let mut install = Command::new(format!("{ROOT}/scripts/install"));
    build::run(install.arg(built).env("PREFIX", home.join(".local")));
    for (name, command) in [
        ("mpicc", r#"PATH=$OWN_PATH exec "$MPICC" "$@""#),
        ("mpiexec", r#"PATH=$OWN_PATH exec "$LAUNCH" "$@""#),
    ] {
        let path = home.join(name);
        fs::write(&path, format!("#!/bin/sh\n{command}\n")).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
}

#[test]
fn the_guides_programs_are_the_examples() {
    let example = |name| fs::read_to_string(format!("{ROOT}/examples/guide/{name}.rs")).unwrap();
    let examples = PROGRAMS.map(|name| example(name).split_once("\n\n").unwrap().1.to_owned());
    assert_eq!(Vec::from_iter(blocks(GUIDE, "rust")), examples);
}

#[test]
fn the_guides_commands_print_what_it_shows() {
    let (built, home, path) = (
        build::with_cargo(env!("CARGO_TARGET_TMPDIR"), &["--examples", "--lib", "--bins"]),
        tempfile::tempdir().unwrap(),
        env::var("PATH").unwrap(),
    );
    make_home(home.path(), &built);
    let mut shell = Launch::alone();
    shell
        .variable("HOME", home.path())
        .variable("PATH", format!("{}:{path}", home.path().display()));
    shell.variable("OWN_PATH", path).variable("LAUNCH", format!("{ROOT}/scripts/launch"));
    shell.variable("MPICC", build::MPICC);
    shell.variable("OMPI_MCA_mpi_yield_when_idle", "1");

    // `scripts/test-slurm` runs the one that needs Slurm.
    let (for_slurm, sessions): (Vec<_>, Vec<_>) =
        blocks(GUIDE, "console").partition(|it| it.starts_with("$ sbatch "));
    assert_eq!((for_slurm.len(), sessions.len()), (1, PROGRAMS.len() + 1));
    for session in sessions {
        let dir = tempfile::tempdir().unwrap();
        for name in PROGRAMS {
            symlink(built.join(format!("examples/guide-{name}")), dir.path().join(name)).unwrap();
        }
        fs::write(dir.path().join("app.c"), blocks(GUIDE, "c").next().unwrap()).unwrap();
        let (commands, shown): (Vec<_>, _) = session.lines().partition(|it| it.starts_with("$ "));
        let script = Vec::from_iter(commands.iter().map(|command| &command[2..])).join("\n");
        // Some libraries warn of this machine's network.
        let script = format!("exec 2> warnings; trap 'cat warnings' ERR\n{script}");
        let job = shell.run("env", ["-C", dir.path().to_str().unwrap(), "bash", "-ec", &script]);
        assert!(job.success && job.output.lines().eq(shown), "{session}\ngave:\n{job}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let pages = fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages
        .chain(["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(|it| Path::new(ROOT).join(it)));
    let anchor = |line: &str| {
        let heading = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
        Some(
            heading
                .replace(|it: char| !it.is_alphanumeric() && !" -_".contains(it), "")
                .replace(' ', "-"),
        )
    };
    for page in pages.filter(|page| page.extension().is_some_and(|it| it == "md")) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .filter_map(anchor)
                    .any(|it| it == heading)
            };
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{page:?}: {link}");
        }
    }
}
