//! `sharedfp check`: whether sharedfp keeps its promises in a folder, and what it gains there.
//!
//! All ranks make the same steps in a scratch folder, and rank 0 reports. The library's own pointer
//! comes last, because it may never return.

mod file_system;
mod guarantees;
mod job;
mod records;
mod report;
mod supervisor;

pub use report::library;

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs};

use sharedfp::lock::Guarded;
use sharedfp::{Buffering, File};

use self::job::{Job, Outcome};
use self::report::{Finding, Report, Topic, Verdict};
use self::supervisor::Supervisor;

pub fn main(dir: &Path, as_json: bool, time_limit: Duration) -> ExitCode {
    let mut has_passed = false;
    let ended = sharedfp::run(|world| -> Outcome {
        let job = Job::new(world);
        let report = (job.rank == 0).then(|| Report::new(&job, dir, as_json));
        let supervisor = Supervisor::start(report, time_limit)?;
        if enter_scratch_folder(&job, &supervisor, dir) {
            run_steps(&job, &supervisor);
        }
        // No rank may have a file open while the folder is removed.
        job.barrier();
        has_passed = job.sum(u64::from(!supervisor.finish())) == 0;
        Ok(())
    });
    if has_passed { ended } else { ExitCode::FAILURE }
}

/// Tells whether all ranks are in it. Their names are then short, and have no colon, both of which
/// the MPI libraries need.
fn enter_scratch_folder(job: &Job<'_>, supervisor: &Supervisor, dir: &Path) -> bool {
    let enter = || -> Outcome {
        let make = || -> Outcome<String> {
            let dir = fs::canonicalize(dir)?;
            let made = tempfile::Builder::new().prefix("sharedfp-check-").tempdir_in(dir)?;
            let name = made.path().file_name().unwrap_or_default().display().to_string();
            supervisor.adopt(made);
            Ok(name)
        };
        let name = job.broadcast(0, job.on(0, make)?.unwrap_or_default());
        let unseen = |error| format!("{error}; is this file system mounted on every host?");
        job.on_all(|| Ok(env::set_current_dir(dir.join(name)).map_err(unseen)?))
    };
    let title = "all ranks reach the folder and can write to it";
    supervisor.step((Topic::Folder, "folder", title), enter) == Verdict::Ok
}

fn run_steps(job: &Job<'_>, supervisor: &Supervisor) {
    let open = |buffering| -> Outcome<String> {
        let mut options = File::options();
        let file =
            options.write(true).create(true).buffering(buffering).open(job.world, "paths")?;
        let description = file.description().to_string();
        Ok(file.close().map(|()| description)?)
    };
    let lock = || -> Outcome<String> {
        let value = Guarded::new(job.world, 0u64)?;
        let route = value.route().to_string();
        Ok(value.close().map(|()| route)?)
    };
    let path = |name, title, describe: &dyn Fn() -> Outcome<String>| {
        supervisor.step((Topic::Paths, name, title), describe)
    };
    if path("file", "a file", &|| open(Buffering::None)) != Verdict::Ok {
        // All later steps would fail for the same cause.
        return;
    }
    path("buffered_file", "a buffered file", &|| open(Buffering::Node));
    path("lock", "a lock", &lock);

    let mut has_locks = true;
    for (name, title, probe) in file_system::probes(job) {
        let found = supervisor.step((Topic::FileSystem, name, title), || probe(job));
        has_locks &= name != file_system::LOCKS || found == Verdict::Yes;
    }
    for (name, title, test) in guarantees::TESTS {
        supervisor.step((Topic::Guarantees, name, title), || test(job));
    }
    for (name, title, buffering) in [
        ("unbuffered", "sharedfp", Buffering::None),
        ("buffered", "sharedfp, buffered", Buffering::Node),
    ] {
        supervisor.step((Topic::Speed, name, title), || records::ours(job, name, buffering));
    }
    supervisor.step((Topic::Speed, report::STOCK, "the MPI library"), || match has_locks {
        true => records::stock(job).into(),
        // ROMIO would abort the job.
        false => Finding::new(Verdict::Skipped, "it may need file locks, which fail here"),
    });
}
