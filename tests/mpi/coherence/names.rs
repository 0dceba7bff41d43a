//! Names that other hosts have made, moved or removed.

use std::io::ErrorKind;
use std::path::Path;
use std::{fs, thread};

use mpi::topology::SimpleCommunicator;
use nix::libc;
use seccompiler::SeccompCmpArgLen::Dword;
use seccompiler::SeccompCmpOp::MaskedEq;
use seccompiler::{SeccompCondition, SeccompRule};

use sharedfp::{File, OpenOptions};
use sharedfp_testkit::{Rank, on_ranks};

use super::{JOBS, STRIPE, reopening};
use crate::failures::break_system_calls;
use crate::parts::{on_rank_0, read_all};
use crate::support::*;
use crate::ways::{Storage, Way};

/// Under NFS 3, the folder's time is all that tells a host of a new name.
#[test]
fn a_name_made_within_one_tick_of_another_is_found() {
    on_ranks(&[2], |job| {
        for index in 0..8 {
            let path = job.dir.join(index.to_string());
            assert!(!path.exists());
            job.barrier();
            File::create(&job.world, &path).unwrap().close().unwrap();
        }
    });
}

#[test]
fn names_that_other_hosts_changed_lead_to_the_new_file() {
    on_ranks(JOBS, |job| {
        let plain_and_subfiled = Way::all(STRIPE).step_by(2).take(2);
        for (index, way) in plain_and_subfiled.enumerate() {
            let dir = job.dir.join(index.to_string());
            assert!(!dir.join("data").exists());
            on_rank_0(job, || fs::create_dir(&dir).unwrap());
            let scene = Names { job, way, dir: &dir };
            scene.create_and_delete();
            scene.rename_over();
            scene.rename_away();
            scene.archive();
        }
    });
}

/// Gluster's server may go on listing such a file, and a folder may not be listed at all.
#[test]
fn a_replaced_file_that_is_still_open_gives_up_its_name_with_no_listing() {
    on_ranks(&[2], |job| {
        let (path, next) = (job.dir.join("data"), job.dir.join("next"));
        let open_unlisted = || {
            let flag = libc::O_DIRECTORY as u64;
            let is_folder = SeccompCondition::new(2, Dword, MaskedEq(flag), flag).unwrap();
            let rules = vec![SeccompRule::new(vec![is_folder]).unwrap()];
            break_system_calls([(libc::SYS_openat, rules)].into(), libc::EACCES);
            read_all(&File::open(&SimpleCommunicator::self_comm(), &path).unwrap())
        };
        on_rank_0(job, || fs::write(&path, [0]).unwrap());
        for round in 1..6 {
            let old = (job.rank == 1).then(|| File::open(&SimpleCommunicator::self_comm(), &path));
            on_rank_0(job, || {
                fs::write(&next, [round]).unwrap();
                fs::rename(&next, &path).unwrap();
            });
            if let Some(old) = old.transpose().unwrap() {
                assert_eq!(thread::scope(|it| it.spawn(open_unlisted).join().unwrap()), [round]);
                drop(old);
            }
        }
    });
}

struct Names<'j> {
    job: &'j Rank,
    way: Way,
    dir: &'j Path,
}

impl Names<'_> {
    fn write(&self, options: &OpenOptions, name: &str, byte: u8) {
        let mut file = options.open(&self.job.world, self.dir.join(name)).unwrap();
        file.write_ordered(&vec![byte; 100 - usize::from(byte)]).unwrap();
        file.close().unwrap();
    }

    #[track_caller]
    fn assert_holds(&self, name: &str, byte: u8) {
        let file = reopening(self.way).write(false).open(&self.job.world, self.dir.join(name));
        let expected = vec![byte; (100 - usize::from(byte)) * self.job.size];
        assert_eq!(read_all(&file.unwrap()), expected);
    }

    /// The first and the last rank take turns, so that rank 0's cache is stale too.
    fn rename(&self, round: u8, from: &str, to: &str) {
        self.job.barrier();
        if self.job.rank == usize::from(round % 2) * (self.job.size - 1) {
            fs::rename(self.dir.join(from), self.dir.join(to)).unwrap();
        }
        self.job.barrier();
    }

    fn create_and_delete(&self) {
        let (job, path) = (self.job, self.dir.join("data"));
        for round in 0..20 {
            assert!(!path.exists());
            job.barrier();
            let deletes = round % 4 == 3;
            self.write(self.way.options().create_new(true).delete_on_close(deletes), "data", round);
            if !deletes {
                self.assert_holds("data", round);
                File::delete(&job.world, &path).unwrap();
            }
        }
        assert!(listing(self.dir).is_empty());
        job.barrier();
    }

    fn rename_over(&self) {
        for round in 0..6 {
            self.write(&self.way.options(), "next", round);
            self.rename(round, "next", "data");
            self.assert_holds("data", round);
        }
    }

    /// The folder's new path ends in its old one, as after `mv /run /old/run`.
    fn archive(&self) {
        for round in 0..2 {
            let old = format!("old{round}{}/run", self.dir.display());
            on_rank_0(self.job, || {
                fs::create_dir_all(self.dir.join(&old).parent().unwrap()).unwrap();
                fs::create_dir_all(self.dir.join("run")).unwrap();
            });
            self.write(&self.way.options(), "run/state", round);
            self.assert_holds("run/state", round);
            self.rename(round, "run", &old);
            let result = reopening(self.way).open(&self.job.world, self.dir.join("run/state"));
            same_error(self.job, result, ErrorKind::NotFound);
            self.assert_holds(&format!("{old}/state"), round);
        }
    }

    /// With a stale name, the truncation would hit the file that was rotated.
    fn rename_away(&self) {
        for round in 0..2 {
            self.write(&self.way.options(), "log", round);
            let rotated = format!("log.{round}");
            self.rename(round, "log", &rotated);
            self.write(&self.way.options(), "log", 50);
            self.assert_holds(&rotated, round);
            self.assert_holds("log", 50);
        }
        self.job.barrier();
        if self.way.storage == Storage::Plain && self.job.rank == self.job.size - 1 {
            fs::remove_file(self.dir.join("log")).unwrap();
        } else if self.way.storage != Storage::Plain {
            File::delete(&self.job.world, self.dir.join("log")).unwrap();
        }
        self.job.barrier();
        let result = reopening(self.way).open(&self.job.world, self.dir.join("log"));
        same_error(self.job, result, ErrorKind::NotFound);
    }
}
