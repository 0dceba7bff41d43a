//! Replacements that are cut short. The variables `KILLS` and `FIRST_KILL` are those of `kill.rs`.

use std::path::{Path, PathBuf};
use std::time::Instant;
use std::{env, fs, mem, thread};

use anyhow::{Result, bail};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};
use sharedfp::{File, Subfiling};
use sharedfp_testkit::{Job, Rank, cluster, setting, signals};

use crate::generations::Form::{Plain, Set, SetApart};
use crate::generations::*;
use crate::parts::on_rank_0;
use crate::support::*;
use crate::{preload, run};

const FOLDER: &str = "REPLACE_FOLDER";

/// Each job checks what the last one left, and then replaces the file until one of its ranks dies.
#[test]
fn a_kill_leaves_one_whole_generation_and_the_next_job_clears_the_rest() {
    let kills = setting("KILLS", 2);
    let sizes: Vec<_> = [3, 2, 4].into_iter().cycle().take(kills + 1).collect();
    let made = env::var_os(FOLDER).is_none().then(cluster::shared_dir);
    let folder =
        made.as_ref().map_or_else(|| env::var(FOLDER).unwrap().into(), |it| it.path().to_owned());
    let work = |job: &mut Rank| work_until_killed(job, &folder, job.job_number == kills);
    let job = Job::new(&sizes).variable(FOLDER, folder.to_str().unwrap());
    job.run_to_failure(work, |_, dir| {
        let cause = fs::read_to_string(dir.join("cause")).expect("the job died before its moment");
        println!("{cause}, and left {:#?}", listing(&folder.join("files")));
    });
}

fn form_of(number: u64) -> Form {
    FORMS[fastrand::Rng::with_seed(number).usize(..FORMS.len())]
}

fn work_until_killed(job: &Rank, folder: &Path, is_last: bool) {
    let seed = setting("FIRST_KILL", 0) + job.job_number;
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let series = Series::new(job, "files", folder, folder);
    // Each rank notes each commit that has returned.
    let noted = listing(folder).into_iter().filter_map(|it| it.file_name()?.to_str()?.parse().ok());
    let (committed, found): (Option<u64>, _) = (noted.max(), series.current());
    assert!([committed, committed.map(|it| it + 1)].contains(&found), "{found:?} {committed:?}");
    series.draft(FORMS[seed % 3], 0).unwrap().discard().unwrap();
    series.assert_tidy(found.map(form_of));

    let (first, is_victim) =
        (found.map_or(seed as u64, |it| it + 1), job.rank == random.usize(..job.size));
    for number in first.. {
        let started = Instant::now();
        series.commit(form_of(number), number);
        fs::write(folder.join(number.to_string()), "").unwrap();
        if is_victim && number == first {
            let delay = started.elapsed().mul_f64(if is_last { 0.0 } else { 4.0 * random.f64() });
            fs::write(job.dir.join("cause"), format!("{job:?} died after {delay:?}")).unwrap();
            thread::spawn(move || (thread::sleep(delay), signals::kill_self()));
        }
    }
}

#[test]
fn a_disk_that_stops_at_any_step_keeps_one_whole_generation() {
    let (job, _library) = preload::with("frozen.c", "cc", Job::new(&[2]));
    job.run(|job| {
        env::set_current_dir(&job.coherent_dir).unwrap();
        // No host caches it, and across hosts the subfiles that are apart are local to each.
        let series = Series::new(job, "freezing", &job.coherent_dir, &job.private_dir);
        for (old, new) in [(Plain, Plain), (Plain, Set), (SetApart, Plain), (Set, SetApart)] {
            let mut steps = 0;
            while !stop_after(&series, steps, old, new) {
                steps += 1;
            }
            assert!(steps >= 7, "only {steps} steps were seen");
        }
        data_then_name_then_folder_are_made_durable(&series);
        clearing_can_be_cut_short_too(&series);
    });
}

/// Runs `work`, of which only so many changes reach the disk. Returns those, as `frozen.c` logs them.
fn allowing<T>(
    job: &Rank,
    changes: usize,
    work: impl FnOnce() -> T,
) -> (T, Vec<(String, PathBuf)>) {
    on_rank_0(job, || fs::write("calls", "").and(fs::write("allowed", vec![0; changes])).unwrap());
    let result = work();
    on_rank_0(job, || fs::remove_file("allowed").unwrap());
    let calls = fs::read_to_string("calls").unwrap();
    let calls = calls.lines().map(|line| line.split_once(' ').unwrap());
    (result, calls.map(|(call, path)| (call.into(), path.into())).collect())
}

/// Returns whether the commit succeeded.
fn stop_after(series: &Series<'_>, steps: usize, old: Form, new: Form) -> bool {
    eprintln!("{old:?} to {new:?}, {steps} steps");
    series.commit(old, 0);
    // Generation 4 is so short that closing empties its stub.
    let number = [1, 4][steps % 2];
    let (result, calls) = allowing(series.job, steps, || series.draft(new, number)?.commit());
    let is_renamed = calls.contains(&("rename".into(), series.path.clone()));
    assert_eq!(series.current(), Some(if is_renamed { number } else { 0 }));
    if let Err(error) = &result {
        assert_eq!(error.to_string().contains("the new file"), is_renamed, "{error}");
    }
    series.draft(Plain, 2).unwrap().discard().unwrap();
    series.assert_tidy(Some(if is_renamed { new } else { old }));
    assert_eq!(series.current(), Some(if is_renamed { number } else { 0 }));
    result.is_ok()
}

fn data_then_name_then_folder_are_made_durable(series: &Series<'_>) {
    for form in [Set, Plain] {
        let file = series.draft(form, 1).unwrap();
        let folder = series.path.parent().unwrap();
        let (committed, calls) = allowing(series.job, 999, || file.commit());
        committed.unwrap();
        let rename = calls.iter().position(|it| *it == ("rename".into(), series.path.clone()));
        let (before, after) = calls.split_at(rename.unwrap());
        let is_data = |(call, path): &&(String, PathBuf)| {
            let path = path.to_str().unwrap();
            call == "sync" && (path.ends_with(".draft") || path.ends_with("_of_3"))
        };
        let files = if form == Plain { 1 } else { 3 };
        assert_eq!(before.iter().filter(is_data).count(), files * series.job.size, "{calls:?}");
        assert!(before.iter().all(|(call, _)| call != "remove"), "{calls:?}");
        assert_eq!(after[1], ("sync".into(), folder.into()));
    }
}

/// A commit stops just before its rename, or just after it, and then so does the next opening.
fn clearing_can_be_cut_short_too(series: &Series<'_>) {
    let commit = |changes, number| {
        let file = series.draft(Set, number).unwrap();
        allowing(series.job, changes, || file.commit()).1
    };
    series.commit(Set, 0);
    let rename = commit(999, 0).iter().position(|(call, _)| call == "rename").unwrap();
    for is_renamed in [false, true] {
        for steps in 0.. {
            series.commit(Set, 0);
            commit(rename + usize::from(is_renamed), 1);
            let (opened, _) = allowing(series.job, steps, || series.draft(Plain, 2));
            let is_done = opened.map(drop).is_ok();
            series.draft(Plain, 2).unwrap().discard().unwrap();
            assert_eq!(series.current(), Some(is_renamed.into()));
            series.assert_tidy(Some(Set));
            if is_done {
                break;
            }
        }
    }
}

#[test]
fn a_job_that_ends_without_a_commit_discards_the_new_file() {
    let body = |world: &SimpleCommunicator, case: &str| -> Result<()> {
        if world.rank() == 0 {
            fs::write("state", "old")?;
        }
        let mut options = File::options();
        options.write(true).replace(true).subfiling(Subfiling::new().subfile_count(2));
        let mut file = options.open(world, "state")?;
        file.write_ordered(b"new")?;
        match (case, world.rank()) {
            ("forgets", _) => mem::forget(file),
            ("fails", 1) => bail!("no luck"),
            ("panics", 1) => panic!("no luck"),
            _ => world.barrier(),
        }
        Ok(())
    };
    run::jobs(&["forgets", "fails", "panics"], body, |job, dir, case| {
        run::assert_failed(job, if case == "forgets" { "never committed" } else { "no luck" });
        assert_eq!(listing(dir), [dir.join("state")]);
        assert_eq!(read_stored(dir.join("state")), b"old");
    });
}
