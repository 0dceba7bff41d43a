//! Modes, names, and openings that fail.

use std::ffi::OsStr;
use std::io::{ErrorKind, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{env, fs};

use mpi::topology::SimpleCommunicator;
use nix::libc;
use nix::sys::stat::Mode;
use sharedfp::{File, Strategy, Subfiling};
use sharedfp_testkit::{across_hosts, on_ranks, stored};

use crate::failures::break_system_calls;
use crate::parts::{on_rank_0, pattern, read_all};
use crate::support::*;

#[test]
fn append_starts_at_the_end() {
    on_ranks(SIZES, |job| {
        for mut setup in setups(job) {
            setup.fill(job, &[1; 100]);
            let mut file = setup.options.append(true).open(&job.world, &setup.path).unwrap();
            assert_eq!(file.stream_position().unwrap(), 100);
            assert_pointer(job, &file, 100);
            file.write_shared(&[2u8; 10]).unwrap();
            assert_pointer(job, &file, 100 + 10 * job.size as u64);
            file.write_at(job.rank as u64, &[3u8]).unwrap();
            let expected = [vec![3; job.size], vec![1; 100 - job.size], vec![2; 10 * job.size]];
            assert_eq!(setup.finish(file), expected.concat());
        }
    });
}

#[test]
fn create_keeps_truncate_empties_and_create_new_refuses() {
    on_ranks(SIZES, |job| {
        for mut setup in default_setups(job) {
            let (world, path) = (&job.world, &setup.path.clone());
            setup.options.write(true);
            same_error(job, setup.options.open(world, path), ErrorKind::NotFound);
            let mut file = setup.options.clone().create_new(true).open(world, path).unwrap();
            file.write_ordered(b"ab").unwrap();
            drop(file);
            let again = setup.options.clone().create_new(true).truncate(true).open(world, path);
            same_error(job, again, ErrorKind::AlreadyExists);
            let file = setup.options.create(true).open(world, path).unwrap();
            assert_eq!(setup.finish(file), b"ab".repeat(job.size));
            let file = setup.options.truncate(true).open(world, path).unwrap();
            assert_eq!(setup.finish(file), b"");
            File::delete(world, path).unwrap();
            assert!(!stored(path).exists());
            same_error(job, File::delete(world, path), ErrorKind::NotFound);
        }
    });
}

#[test]
fn any_name_works() {
    on_ranks(SIZES, |job| {
        env::set_current_dir(&job.dir).unwrap();
        let deep = PathBuf::from(format!("{}/", "d".repeat(199)).repeat(5));
        on_rank_0(job, || fs::create_dir_all(&deep).unwrap());
        let odd = OsStr::from_bytes(b"not \xff\xfe utf-8");
        let names =
            ["a".into(), "n".repeat(255).into(), deep.join("f"), " a b ".into(), odd.into()];
        for mut setup in default_setups(job) {
            for name in &names {
                setup.options.write(true).create(true).truncate(true);
                let mut file = setup.options.open(&job.world, name).unwrap();
                file.write_ordered(&[job.rank as u8]).unwrap();
                assert_eq!(file.path(), name);
                file.close().unwrap();
                assert_eq!(read_stored(job.dir.join(name)), [0, 1, 2, 3][..job.size]);
            }
        }
    });
}

#[test]
fn one_ranks_bad_path_fails_all_and_costs_nothing() {
    on_ranks(SEVERAL, |job| {
        for mut setup in default_setups(job) {
            setup.options.write(true).create(true).truncate(true);
            let open = |options: &sharedfp::OpenOptions, other: &str| {
                let path = if job.rank == 1 { job.dir.join(other) } else { setup.path.clone() };
                options.open(&job.world, path)
            };
            let error = same_error(job, open(&setup.options, "missing"), ErrorKind::NotFound);
            assert_eq!(error.rank(), Some(1));
            assert_says(&error, "missing\" failed on rank 1");
            assert!(!stored(&setup.path).exists() && !stored(job.dir.join("missing")).exists());

            setup.fill(job, b"precious");
            // With under four ranks, rank 1 has a mount of its own, whose inode numbers tell nothing.
            let description =
                File::open(&job.world, &setup.path).unwrap().description().to_string();
            if job.size < 4 && description.contains("a FUSE file system") {
                continue;
            }
            on_rank_0(job, || fs::write(job.dir.join("other"), "").unwrap());
            let error = same_error(job, open(&setup.options, "other"), ErrorKind::InvalidInput);
            assert_says(&error, "same file");
            assert_eq!(read_stored(&setup.path), b"precious");
        }
    });
}

/// So it is with an input inside an image, where each rank has a container of its own.
#[test]
fn hosts_may_read_copies_of_one_file_but_not_write_them() {
    on_ranks(&[2], |job| {
        let plain = File::options().write(true).create(true).clone();
        let set =
            plain.clone().subfiling(Subfiling::new().stripe_size(64).subfile_count(2)).clone();
        for (name, mut options) in [("plain", plain), ("set", set)] {
            let mut file = options.open(&job.world, job.coherent_dir.join(name)).unwrap();
            file.write_ordered(&pattern(100)).unwrap();
            file.close().unwrap();
            let originals = listing(&job.coherent_dir);
            job.barrier();
            for original in originals.iter().filter(|_| across_hosts() || job.rank == 0) {
                fs::copy(original, job.private_dir.join(original.file_name().unwrap())).unwrap();
            }
            on_rank_0(job, || originals.iter().for_each(|it| fs::remove_file(it).unwrap()));

            let path = job.private_dir.join(name);
            assert_eq!(options.create(false).open(&job.world, &path).is_err(), across_hosts());
            options.read(true).write(false);
            assert_eq!(read_all(&options.open(&job.world, &path).unwrap()), pattern(100).repeat(2));
            if across_hosts() {
                if job.rank == 1 {
                    let last = listing(&job.private_dir).pop().unwrap();
                    fs::write(&last, vec![0; fs::read(&last).unwrap().len()]).unwrap();
                }
                assert!(options.open(&job.world, &path).is_err());
            }
        }
    });
}

#[test]
fn senseless_or_unequal_options_are_refused() {
    on_ranks(SIZES, |job| {
        let mut refused = vec![
            File::options(),
            File::options().read(true).create(true).clone(),
            File::options().append(true).create(true).truncate(true).clone(),
        ];
        if job.size > 1 {
            let strategy = if job.rank == 1 { Strategy::QueueLock } else { Strategy::Auto };
            refused.push(File::options().write(true).create(true).strategy(strategy).clone());
            refused.push(File::options().read(true).write(job.rank == 0).create(true).clone());
        }
        for options in refused {
            same_error(job, options.open(&job.world, job.dir.join("f")), ErrorKind::InvalidInput);
        }
        assert_eq!(listing(&job.dir), [] as [PathBuf; 0]);
    });
}

#[test]
fn folders_and_pipes_are_refused_at_once() {
    on_ranks(&[2], |job| {
        let pipe = job.dir.join("pipe");
        if job.rank == 0 {
            nix::unistd::mkfifo(&pipe, Mode::S_IRWXU).unwrap();
        }
        same_error(job, File::open(&job.world, &job.dir), ErrorKind::IsADirectory);
        same_error(job, File::open(&job.world, &pipe), ErrorKind::NotSeekable);
        assert!(File::create(&job.world, &pipe).is_err());
        assert!(File::create(&job.world, "").is_err());
        assert!(File::create(&job.world, "nul\0").is_err());
    });
}

#[test]
fn a_reader_never_waits_for_the_servers_disk() {
    on_ranks(&[2], |job| {
        for (index, len) in [10, 100_000].into_iter().enumerate() {
            let (path, data) = (job.dir.join(format!("f{index}")), vec![7u8; len]);
            let mut file = File::create(&job.world, &path).unwrap();
            file.write_ordered(&data).and_then(|_| file.close()).unwrap();
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    break_system_calls(
                        [(libc::SYS_fdatasync, vec![]), (libc::SYS_fsync, vec![])].into(),
                        libc::EIO,
                    );
                    let (mut file, mut got) = (
                        File::open(&SimpleCommunicator::world(), &path).unwrap(),
                        vec![0u8; 2 * len],
                    );
                    file.read_exact_at_all(0, &mut got).and_then(|_| file.close()).unwrap();
                    assert!(got == data.repeat(2));
                });
            });
        }
    });
}
