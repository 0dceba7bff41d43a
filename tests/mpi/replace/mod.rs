//! Replacing a file in one step. Kills and failing disks are in `tests/faults`.

use std::io::ErrorKind::{self, InvalidInput, IsADirectory, NotFound};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::Path;
use std::{env, fs, panic};

use mpi::Threading;
use mpi::traits::Communicator;
use nix::libc;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use seccompiler::SeccompCmpArgLen::Dword;
use seccompiler::SeccompCmpOp::Eq;
use seccompiler::{SeccompCondition, SeccompRule, apply_filter_all_threads};
use sharedfp::{
    BatchWriter, Buffering, File, OpenOptions, OrderedWriter, Subfiling, View, set_aside,
};
use sharedfp_testkit::{Job, Rank, on_ranks, stored};

use crate::failures::breaking;
use crate::generations::Form::{Plain, Set, SetApart};
use crate::generations::*;
use crate::parts::{config, creating, on_rank_0, reread, striped};
use crate::support::*;

mod rivals;
#[path = "../../sets/mod.rs"]
mod sets;

/// Across hosts, the subfiles that are apart are local to each.
fn series<'j>(job: &'j Rank, name: &str) -> Series<'j> {
    eprintln!("{name}");
    Series::new(job, name, &job.dir, &job.private_dir)
}

fn replacing() -> OpenOptions {
    File::options().write(true).replace(true).clone()
}

#[test]
fn each_generation_shows_at_its_commit_and_no_sooner() {
    on_ranks(&[1, 4], |job| {
        let series = series(job, "generations");
        series.draft(Set, 0).unwrap().discard().unwrap();
        series.assert_tidy(None);
        // Each form follows each.
        let forms =
            [Plain, Plain, Plain, Set, Set, SetApart, SetApart, Plain, SetApart, Set, Plain];
        for (number, form) in (0..).zip(forms) {
            let mut options = series.options(form);
            options.strategy(STRATEGIES[number as usize / 2 % 2]).read(number % 3 == 0);
            options.buffering([Buffering::None, Buffering::Node][number as usize % 2]);
            let file = series.draft_with(&options, number).unwrap();
            assert_eq!(file.path(), series.path);
            assert_eq!(series.current(), number.checked_sub(1));
            file.commit().unwrap();
            // With no call that would refresh this host's cache.
            assert_eq!(fs::read(&series.path).unwrap(), read_stored(&series.path));
            assert_eq!(series.current(), Some(number));
            series.assert_tidy(Some(form));
        }
        what_waits_in_memory_is_committed_too(job, &series.path);
    });
}

fn what_waits_in_memory_is_committed_too(job: &Rank, path: &Path) {
    let mut file = replacing().metadata_cache(8192).open(&job.world, path).unwrap();
    let mut batch = BatchWriter::new(&file);
    batch.append(b"b").unwrap();
    std::mem::forget(batch);
    file.metadata_cache().unwrap().write_at((3 * job.size + job.rank) as u64, b"c").unwrap();
    let mut steps = OrderedWriter::new(&mut file);
    (0..2).for_each(|_| steps.append(b"a").unwrap());
    drop(steps);
    file.commit().unwrap();
    let expected = ["aa", "b", "c"].map(|text| text.repeat(job.size)).concat();
    assert_eq!(read_stored(path), expected.as_bytes());
}

#[test]
fn the_old_file_stays_unless_all_ranks_commit_a_whole_one() {
    on_ranks(&[3], |job| {
        for form in FORMS {
            let series = series(job, &format!("{form:?}"));
            series.commit(form, 0);
            let assert_kept = || {
                assert_eq!(series.current(), Some(0));
                series.assert_tidy(Some(form));
            };
            series.draft(form, 1).unwrap().discard().unwrap();
            drop(series.draft(form, 2).unwrap());
            assert_kept();

            let file = series.draft(form, 3).unwrap();
            let ended = if job.rank == 1 { file.discard() } else { file.commit() };
            assert_eq!(ended.is_ok(), job.rank == 1);
            assert_kept();

            a_failed_write_forbids_the_commit(&series, form);
            assert_kept();

            let file = series.draft(form, 4).unwrap();
            if job.rank == 2 {
                let unwind = panic::AssertUnwindSafe(move || {
                    let _file = file;
                    panic::resume_unwind(Box::new(()))
                });
                panic::catch_unwind(unwind).unwrap_err();
            } else {
                assert_says(&file.commit().unwrap_err(), "panic");
            }
            job.barrier();
            if form == SetApart {
                // One rank cannot clear the other hosts' folders.
                series.draft(Plain, 5).unwrap().discard().unwrap();
            }
            assert_kept();

            // A call that is refused has lost nothing.
            let file = series.draft(form, 6).unwrap();
            assert_eq!(file.write_at(u64::MAX, b"x").unwrap_err().kind(), InvalidInput);
            file.commit().unwrap();
            assert_eq!(series.current(), Some(6));
        }
    });
}

fn a_failed_write_forbids_the_commit(series: &Series<'_>, form: Form) {
    let (job, (soft, hard)) = (series.job, getrlimit(Resource::RLIMIT_FSIZE).unwrap());
    setrlimit(Resource::RLIMIT_FSIZE, 1 << 31, hard).unwrap();
    let file = series.draft(form, 7).unwrap();
    if job.rank == 1 {
        file.write_at(1 << 40, b"x").unwrap_err();
    }
    job.barrier();
    setrlimit(Resource::RLIMIT_FSIZE, soft, hard).unwrap();
    let error = same_error(job, file.commit(), ErrorKind::FileTooLarge);
    assert_eq!(error.rank(), Some(1));
    ["commit of", "incomplete"].into_iter().for_each(|words| assert_says(&error, words));
}

#[test]
fn records_that_a_batch_writer_has_lost_forbid_the_commit() {
    on_ranks(&[2], |job| {
        let series = series(job, "batches");
        series.commit(Plain, 0);
        for finishes in [false, true] {
            let mut file = replacing().open(&job.world, &series.path).unwrap();
            // The batch then gets no place in the file.
            file.set_view(View::contiguous(job.rank as u64).unwrap()).unwrap();
            if job.rank == 1 {
                let mut batch = BatchWriter::new(&file);
                batch.append(b"accepted").unwrap();
                if finishes {
                    batch.finish().unwrap_err();
                }
            }
            assert_says(&same_error(job, file.commit(), InvalidInput), "incomplete");
            assert_eq!(series.current(), Some(0));
        }
    });
}

#[test]
fn an_error_after_the_rename_says_that_the_new_file_has_the_name() {
    Job::new(&[2]).threading(Threading::Multiple).run(|job| {
        let path = job.dir.join("state");
        let mut options = replacing();
        options.subfiling(Subfiling::new().subfile_count(1).always_concentrate(true));
        let mut file = options.open(&job.world, &path).unwrap();
        file.write_ordered(&[7u8; 100]).unwrap();
        if job.rank == 0 {
            // The concentrator's thread has opened the subfile last, and closes it last of all.
            let is_subfile = |descriptor: &u64| {
                fs::read_link(format!("/proc/self/fd/{descriptor}"))
                    .is_ok_and(|it| it.to_str().unwrap().ends_with("_1_of_1"))
            };
            let is_last = SeccompCondition::new(0, Dword, Eq, (0..1024).rfind(is_subfile).unwrap());
            let rules = vec![SeccompRule::new(vec![is_last.unwrap()]).unwrap()];
            apply_filter_all_threads(&breaking([(libc::SYS_close, rules)].into(), libc::EIO))
                .unwrap();
        }
        assert_says(&file.commit().unwrap_err(), "the new file has the name");
        assert!(path.exists());
    });
}

#[test]
fn odd_paths_and_options_are_served_or_refused() {
    on_ranks(&[2], |job| {
        contradictions_touch_nothing(job);
        only_a_regular_file_is_replaced(job);
        for form in FORMS {
            permissions_pass_on(&series(job, &format!("permissions-{form:?}")), form);
        }
        for form in [Plain, Set] {
            links_and_working_folders(series(job, &format!("links-{form:?}")), form);
        }
        an_acl_and_the_owner_pass_on(job);
        long_names(job);
        a_set_without_an_id_is_removed_on_proof(job);
        only_a_set_that_nothing_else_claims_is_removed(&series(job, "claims"));
        a_copied_folder_leaves_its_originals_set_alone(&series(job, "original"));
    });
}

fn contradictions_touch_nothing(job: &Rank) {
    let series = series(job, "contradictions");
    series.commit(Plain, 0);
    let changes: [fn(&mut OpenOptions) -> &mut OpenOptions; 5] = [
        |it| it.append(true),
        |it| it.create_new(true),
        |it| it.delete_on_close(true),
        |it| it.write(false).read(true),
        |it| it.subfiling(striped(2).folder("/no/such/folder")),
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let result = change(&mut replacing()).open(&job.world, &series.path);
        same_error(job, result, if index < 4 { InvalidInput } else { NotFound });
    }
    same_error(
        job,
        replacing().replace(job.rank == 0).open(&job.world, &series.path),
        InvalidInput,
    );
    let below_a_file = striped(2).folder(series.path.join("parts"));
    replacing().subfiling(below_a_file).open(&job.world, &series.path).unwrap_err();
    let own_name = series.path.with_extension(job.rank.to_string());
    assert_says(&same_error(job, replacing().open(&job.world, own_name), InvalidInput), "another");
    series.assert_tidy(Some(Plain));

    let file = series.draft_with(replacing().create(true).truncate(true), 1).unwrap();
    assert_eq!(series.current(), Some(0));
    file.commit().unwrap();
    let file = series.draft_with(replacing().replace(false).truncate(true), 2).unwrap();
    assert_says(&same_error(job, file.commit(), InvalidInput), "replace(true)");
    assert_eq!(series.current(), Some(2));
}

fn only_a_regular_file_is_replaced(job: &Rank) {
    let series = series(job, "kinds");
    let (dir, pipe) = (series.path.parent().unwrap(), job.coherent_dir.join("pipe"));
    on_rank_0(job, || nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap());
    for (path, kind) in [
        (dir.to_owned(), IsADirectory),
        (dir.join("new/"), IsADirectory),
        (dir.join("new/."), IsADirectory),
        (dir.join("missing/state"), NotFound),
        (pipe, InvalidInput),
    ] {
        same_error(job, replacing().open(&job.world, path), kind);
    }
    let file = series.draft(Set, 0).unwrap();
    on_rank_0(job, || fs::create_dir(&series.path).unwrap());
    same_error(job, file.commit(), IsADirectory);
    on_rank_0(job, || fs::remove_dir(&series.path).unwrap());
    series.assert_tidy(None);
}

fn permissions_pass_on(series: &Series<'_>, form: Form) {
    let (job, dir) = (series.job, series.path.parent().unwrap());
    let mode = |path: &Path| fs::metadata(stored(path)).unwrap().mode() & 0o7777;
    let chmod = |mode| fs::set_permissions(&series.path, fs::Permissions::from_mode(mode)).unwrap();
    series.commit(Plain, 0);
    on_rank_0(job, || chmod(0o620));
    let file = series.draft(form, 1).unwrap();
    for path in [listing(dir), listing(&series.apart)].concat() {
        assert!(mode(&path) == 0o620 || path.extension().unwrap() == "journal", "{path:?}");
    }
    on_rank_0(job, || chmod(0o440));
    file.commit().unwrap();
    assert_eq!(mode(&series.path), 0o440);
    // Root may write to any file.
    let may_write = rustix::process::geteuid().is_root();
    assert_eq!(series.draft(form, 2).is_ok(), may_write);
}

/// In a folder that is local, since a cluster's mount may have no ACLs.
fn an_acl_and_the_owner_pass_on(job: &Rank) {
    const ACL: &str = "system.posix_acl_access";
    let series = Series::new(job, "acl", &job.coherent_dir, &job.private_dir);
    // The owner, user 7, the group, the mask and the others: a tag, the rights and an id for each.
    let entries = [(1, 6, !0), (2, 6, 7), (4, 0, !0), (16, 6, !0), (32, 0, !0)];
    let words = entries.into_iter().flat_map(|(tag, rights, id)| [tag | rights << 16, id]);
    let acl: Vec<u8> = [2].into_iter().chain(words).flat_map(u32::to_le_bytes).collect();
    let owner = || fs::metadata(&series.path).map(|it| (it.uid(), it.gid())).unwrap();
    series.commit(Plain, 0);
    on_rank_0(job, || {
        rustix::fs::setxattr(&series.path, ACL, &acl, rustix::fs::XattrFlags::empty()).unwrap();
        // Only root can.
        let _ = chown(&series.path, Some(8), Some(9));
    });
    let (before, mut found) = (owner(), [0; 64]);
    series.commit(Set, 1);
    let len = rustix::fs::getxattr(&series.path, ACL, &mut found).unwrap();
    assert_eq!((&found[..len], owner()), (&acl[..], before));
}

fn a_set_without_an_id_is_removed_on_proof(job: &Rank) {
    for form in [Plain, Set] {
        let series = series(job, &format!("format-1-{form:?}"));
        on_rank_0(job, || _ = sets::Set::new(series.path.clone(), 999, 2).with(0, &content(0)));
        series.draft(form, 1).unwrap().discard().unwrap();
        assert_eq!(series.current(), Some(0));
        series.commit(form, 2);
        assert_eq!(series.current(), Some(2));
        series.assert_tidy(Some(form));
    }
}

fn links_and_working_folders(mut series: Series<'_>, form: Form) {
    let (job, target) = (series.job, series.path.clone());
    let link = job.dir.join(format!("link-{form:?}"));
    on_rank_0(job, || symlink(target.strip_prefix(&job.dir).unwrap(), &link).unwrap());
    // The link dangles at first.
    for number in 0..2 {
        env::set_current_dir(&job.dir).unwrap();
        series.path = link.file_name().unwrap().into();
        let file = series.draft(form, number).unwrap();
        env::set_current_dir("/").unwrap();
        file.commit().unwrap();
        series.path = target.clone();
        assert_eq!(series.current(), Some(number));
        assert!(link.is_symlink());
        series.assert_tidy(Some(form));
    }
}

fn long_names(job: &Rank) {
    let mut series = series(job, "long");
    series.path.set_file_name("x".repeat(255));
    (0..2).for_each(|number| series.commit(Plain, number));
    // The parts of a set have longer names.
    series.draft(Set, 2).unwrap_err();
    assert_eq!(series.current(), Some(1));
    assert_eq!(listing(series.path.parent().unwrap()), [series.path.clone()]);
    series.path.set_file_name("x".repeat(256));
    series.draft(Plain, 0).unwrap_err();
}

fn only_a_set_that_nothing_else_claims_is_removed(series: &Series<'_>) {
    let (job, kept) = (series.job, series.path.with_file_name("kept"));
    let keepers: [fn(&Path, &Path) -> std::io::Result<()>; 3] = [
        |from, to| fs::hard_link(from, to),
        |from, to| fs::copy(from, to).map(drop),
        |from, to| fs::rename(from, to),
    ];
    for keep in keepers {
        // Its parts are named after its inode.
        let old = series.draft_with(&creating(striped(2).stripe_size(999)), 0).unwrap();
        old.close().unwrap();
        let file = series.draft(Set, 1).unwrap();
        on_rank_0(job, || keep(&series.path, &kept).unwrap());
        file.commit().unwrap();
        assert_eq!((series.current(), reread(&job.world, &kept)), (Some(1), content(0)));
        File::delete(&job.world, &kept).unwrap();
        series.assert_tidy(Some(Set));
    }

    // A damaged set does not stand in the way, and is left as it is.
    let damaged = config(&series.path);
    on_rank_0(job, || fs::write(&damaged, "?").unwrap());
    series.commit(Plain, 2);
    assert_eq!((series.current(), read_stored(damaged)), (Some(2), b"?".into()));
}

/// The copy has a draft that was never committed, and a journal that names the original's set.
fn a_copied_folder_leaves_its_originals_set_alone(original: &Series<'_>) {
    let (job, copy) = (original.job, series(original.job, "copy"));
    let file = original.draft(SetApart, 0).unwrap();
    on_rank_0(job, || {
        for path in listing(original.path.parent().unwrap()) {
            fs::copy(&path, copy.path.with_file_name(path.file_name().unwrap())).unwrap();
        }
    });
    file.commit().unwrap();
    copy.commit(Plain, 1);
    copy.assert_tidy(Some(Plain));
    assert_eq!(original.current(), Some(0));
}

#[test]
fn set_aside_ranks_clear_their_own_folders() {
    Job::new(&[3]).threading(Threading::Single).run(|job| {
        let series = series(job, "aside");
        if let Some(workers) = set_aside(&job.world, 2).unwrap() {
            let (comm, options) = (workers.communicator(), series.options(SetApart));
            for number in 0..3 {
                let mut file = options.open(comm, &series.path).unwrap();
                file.write_ordered(&content(number)[..if comm.rank() == 0 { 100 } else { 0 }])
                    .unwrap();
                if number < 2 { file.commit() } else { file.discard() }.unwrap();
            }
            assert_eq!(reread(comm, &series.path), content(1)[..100]);
        }
        series.assert_tidy(Some(SetApart));
    });
}

#[test]
fn closing_a_replacement_that_has_data_is_an_error() {
    on_ranks(&[1, 2], |job| {
        let series = series(job, "uncommitted");
        series.draft(Plain, 0).unwrap().commit().unwrap();
        for form in [Plain, Set] {
            let error = same_error(job, series.draft(form, 1).unwrap().close(), InvalidInput);
            assert_says(&error, "call `commit`");
            series.options(form).open(&job.world, &series.path).unwrap().close().unwrap();
        }
        let mut buffered = replacing();
        buffered.buffering(Buffering::Node).gather_writes(1 << 20).metadata_cache(8192);
        for way in 0..3 {
            let file = buffered.open(&job.world, &series.path).unwrap();
            match way {
                _ if job.rank != job.size - 1 => {}
                0 => drop(file.write_shared(b"x").unwrap()),
                1 => drop(file.write_at(0, b"x").unwrap()),
                _ => drop(file.metadata_cache().unwrap().write_at(0, b"x").unwrap()),
            }
            same_error(job, file.close(), InvalidInput);
        }
        assert_eq!(series.current(), Some(0));
        series.assert_tidy(Some(Plain));
    });
}

#[test]
fn only_a_replacement_can_be_discarded_and_only_by_all_ranks() {
    on_ranks(&[2], |job| {
        let series = series(job, "discarded");
        series.draft(Plain, 0).unwrap().commit().unwrap();
        let file = series.draft(Plain, 1).unwrap();
        same_error(job, if job.rank == 0 { file.discard() } else { file.close() }, InvalidInput);
        let file = File::open(&job.world, &series.path).unwrap();
        assert_says(&same_error(job, file.discard(), InvalidInput), "replaces no other");
        assert_eq!(series.current(), Some(0));
        series.assert_tidy(Some(Plain));
    });
}
