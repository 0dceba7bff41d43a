//! Commits beside readers and other commits.

use std::io::ErrorKind::{self, NotFound, StaleNetworkFileHandle};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fs, thread};

use mpi::topology::SimpleCommunicator;
use nix::libc;
use rustix::fs::{FlockOperation, IFlags, fcntl_lock, ioctl_getflags, ioctl_setflags};
use sharedfp::{File, OpenOptions, Subfiling};
use sharedfp_testkit::{Rank, cluster, on_ranks, stored};

use super::series;
use crate::failures::break_system_calls;
use crate::generations::Form::{Plain, SetApart};
use crate::generations::*;
use crate::parts::{on_rank_0, only, read_all, reading};
use crate::support::*;

#[test]
fn readers_and_rivals_never_meet_a_mixed_file() {
    on_ranks(&[4], |job| {
        for form in FORMS {
            let series = series(job, &format!("{form:?}"));
            series.commit(form, 1);

            let (earlier, later) = (series.draft(form, 2).unwrap(), series.draft(form, 3).unwrap());
            let error = earlier.commit().unwrap_err();
            // A host of a cluster may notice at its sync that the file is gone.
            assert!(cluster::is_running() || error.to_string().contains("a later replacement"));
            assert_eq!(series.current(), Some(1));
            later.commit().unwrap();
            assert_eq!(series.current(), Some(3));
            series.assert_tidy(Some(form));

            if form != SetApart {
                jobs_race(&series, form);
            }
        }
    });
}

/// Gluster's server may then go on listing the old stub under the name.
#[test]
fn a_set_opens_after_listings_have_met_its_commit() {
    on_ranks(&[2], |job| {
        let series = series(job, "listed");
        series.commit(Form::Set, 0);
        for number in 1..if cluster::file_system().as_deref() == Some("gluster") { 20 } else { 3 } {
            let reader = reader_of(Form::Set).open(&job.world, &series.path).unwrap();
            let draft = series.draft(Form::Set, number).unwrap();
            let is_committed = AtomicBool::new(false);
            let list = || {
                while !is_committed.load(Relaxed) {
                    _ = fs::read_dir(series.path.parent().unwrap()).map(Iterator::count);
                }
            };
            thread::scope(|scope| {
                (0..4 * job.rank).for_each(|_| _ = scope.spawn(list));
                let committed = draft.commit();
                is_committed.store(true, Relaxed);
                committed.unwrap();
            });
            assert_eq!(series.current(), Some(number));
            drop(reader);
        }
    });
}

/// An NFS client replaces an open file by two renames, and the first takes the name away.
#[test]
fn an_opening_waits_for_the_name_that_a_commit_has_taken_away() {
    on_ranks(&[1], |job| {
        let series = series(job, "hidden");
        series.commit(Plain, 0);
        let (draft, hidden) = (series.draft(Plain, 1).unwrap(), job.dir.join("hidden-target"));
        let open = || reader_of(Plain).client_caches(true).open(&job.world, &series.path);
        fs::rename(&series.path, &hidden).unwrap();
        assert_eq!(open().unwrap_err().kind(), NotFound);
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(Duration::from_millis(100));
                fs::rename(&hidden, &series.path).unwrap();
            });
            assert_eq!(read_all(&open().unwrap()), content(0));
        });
        draft.commit().unwrap();
    });
}

/// That client does not give the name back if the second rename fails.
#[test]
fn an_open_file_keeps_its_name_if_the_server_refuses_the_commit() {
    let refuse = |job: &Rank, has_links: bool| {
        let series = series(job, &format!("refused-{has_links}"));
        series.commit(Plain, 0);
        let reader = fs::File::open(&series.path).unwrap();
        let mut file = series.draft(Plain, 1).unwrap();
        file.sync().unwrap();
        let draft = beside(&series, "draft");
        let at_server = fs::File::open(stored(&draft)).unwrap();
        // Only root can make a file immutable, and a cluster has root.
        let set_immutable = |is_immutable| {
            let mut flags = ioctl_getflags(&at_server).unwrap();
            flags.set(IFlags::IMMUTABLE, is_immutable);
            ioctl_setflags(&at_server, flags).unwrap();
        };
        job.barrier();
        on_rank_0(job, || match cluster::is_running() {
            true => set_immutable(true),
            false => fs::remove_file(&draft).unwrap(),
        });
        let commit = || {
            if !has_links {
                break_system_calls([(libc::SYS_linkat, vec![])].into(), libc::EPERM);
            }
            file.commit()
        };
        let committed = thread::scope(|scope| scope.spawn(commit).join().unwrap());
        on_rank_0(job, || _ = cluster::is_running().then(|| set_immutable(false)));
        committed.unwrap_err();
        drop(reader);
        assert_eq!(series.current(), Some(0));
        series.commit(Plain, 2);
        series.assert_tidy(Some(Plain));
    };
    on_ranks(&[2], |job| [true, false].into_iter().for_each(|has_links| refuse(job, has_links)));
}

/// Else the rival's rename, which is bound to fail, could take this file's name away.
#[test]
fn a_commit_does_not_pass_a_rival_that_is_about_to_rename() {
    on_ranks(&[2], |job| {
        let series = series(job, "rival");
        series.commit(Plain, 0);
        let file = series.draft(Plain, 1).unwrap();
        let path = beside(&series, "journal").with_extension("lock");
        job.barrier();
        let rival = (job.rank == 1).then(|| fs::File::create(&path).unwrap());
        rival.iter().for_each(|it| fcntl_lock(it, FlockOperation::LockExclusive).unwrap());
        job.barrier();
        let committed = file.commit();
        // The others rename in one step, or have no locks.
        if matches!(
            cluster::file_system().as_deref(),
            Some("caching" | "nfs4" | "nfs3" | "nfs3-coarse")
        ) {
            same_error(job, committed, ErrorKind::ResourceBusy);
            assert_eq!(series.current(), Some(0));
        } else {
            committed.unwrap();
        }
        drop(rival);
        job.barrier();
        series.commit(Plain, 2);
    });
}

/// The hidden file of a replacement that has this `ending`.
fn beside(series: &Series<'_>, ending: &str) -> PathBuf {
    let mut paths = listing(series.path.parent().unwrap()).into_iter();
    paths.find(|path| path.extension().is_some_and(|it| it == ending)).unwrap()
}

/// A kill between a client's two renames leaves the old file only under its spare name.
#[test]
fn a_file_that_a_killed_commit_has_hidden_does_not_pass_for_missing() {
    on_ranks(&[2], |job| {
        let series = series(job, "killed");
        series.commit(Plain, 0);
        let draft = series.draft(Plain, 1).unwrap();
        let spare = beside(&series, "journal").with_extension("old");
        draft.discard().unwrap();
        on_rank_0(job, || fs::rename(&series.path, &spare).unwrap());
        let opened = reader_of(Plain).client_caches(true).open(&job.world, &series.path);
        assert_says(&same_error(job, opened, ErrorKind::Other), spare.to_str().unwrap());
        on_rank_0(job, || fs::rename(&spare, &series.path).unwrap());
        assert_eq!(series.current(), Some(0));
    });
}

#[test]
fn a_reader_keeps_the_old_file() {
    on_ranks(&[2], |job| {
        // The second new file is the shorter one.
        for (form, old, new) in FORMS.into_iter().flat_map(|it| [(it, 4, 1), (it, 1, 4)]) {
            let series = series(job, &format!("{form:?}-{old}"));
            series.commit(form, old);
            let reader = reader_of(form).open(&job.world, &series.path).unwrap();
            series.commit(form, new);
            let later = reader_of(form).open(&job.world, &series.path).unwrap();
            // Each reads after the other, since a host's cache may take the two files for one.
            for _ in 0..2 {
                let mut bytes = vec![0; 1 << 15];
                let read =
                    reader.read_at(0, &mut bytes).map(|it| bytes[..it.bytes] == content(old));
                let len = reader.len().map(|len| len == content(old).len() as u64);
                // A server may free a file that only other hosts have open.
                for is_old in [read, len] {
                    assert!(is_old.clone().unwrap_or(cluster::is_running()), "{is_old:?}");
                }
                assert_eq!(read_all(&later), content(new));
                let mut number = [0; 8];
                if reader.read_exact_at(0, &mut number).is_ok() {
                    assert_eq!(number, old.to_le_bytes());
                }
            }
        }
    });
}

fn reader_of(form: Form) -> OpenOptions {
    if form == Plain { File::options().read(true).clone() } else { reading(Subfiling::new()) }
}

/// Ranks 0 and 3 each keep replacing the file, and the other two keep opening it together.
fn jobs_race(series: &Series<'_>, form: Form) {
    let (job, readers) = (series.job, only(series.job, &[1, 2]));
    let (alone, path) = (SimpleCommunicator::self_comm(), &series.path);
    let rounds = if cluster::is_running() && form != Plain { 4 } else { 15 };
    // These file systems do not keep a file that only other hosts have open.
    let is_lost = |kind| match cluster::file_system().as_deref() {
        Some("caching") => matches!(kind, StaleNetworkFileHandle | NotFound),
        _ => is_on_nfs_3() && kind == StaleNetworkFileHandle,
    };
    for round in 0..rounds {
        match &readers {
            Some(readers) => (0..4).for_each(|_| {
                let file = reader_of(form).open(readers, path).unwrap();
                let mut bytes = vec![0; 1 << 15];
                match file.read_at(0, &mut bytes) {
                    Err(error) if is_lost(error.kind()) => {}
                    read => _ = whole_generation(&bytes[..read.unwrap().bytes]),
                }
            }),
            None => {
                let file = series.options(form).client_caches(true).open(&alone, path);
                let bytes = content(10 * round + job.rank as u64);
                // Either may lose.
                let _ = file.and_then(|file| file.write_shared(&bytes).and_then(|_| file.commit()));
            }
        }
    }
    job.barrier();
    assert!(series.current().is_some());
}
