//! Calls that are refused, and a system that lets them down.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use nix::libc;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use sharedfp::File;
use sharedfp_testkit::on_ranks;

use crate::support::*;

/// From now on, these system calls of this thread fail with `errno`.
pub fn break_system_calls(calls: BTreeMap<i64, Vec<SeccompRule>>, errno: i32) {
    seccompiler::apply_filter(&breaking(calls, errno)).unwrap();
}

pub fn breaking(calls: BTreeMap<i64, Vec<SeccompRule>>, errno: i32) -> BpfProgram {
    let (fail, arch) = (SeccompAction::Errno(errno.cast_unsigned()), std::env::consts::ARCH);
    let filter = SeccompFilter::new(calls, SeccompAction::Allow, fail, arch.try_into().unwrap());
    filter.unwrap().try_into().unwrap()
}

#[test]
fn the_wrong_mode_leaves_the_pointer_unmoved() {
    on_ranks(SIZES, |job| {
        for setup in setups(job) {
            setup.fill(job, b"abc");
            let mut file = setup.options.clone().read(true).open(&job.world, &setup.path).unwrap();
            let error = file.write_shared(b"x").unwrap_err();
            assert_eq!((error.kind(), error.rank()), (ErrorKind::PermissionDenied, Some(job.rank)));
            assert_says(&error, "write(true)");
            same_error(job, file.write_ordered(b"x"), ErrorKind::PermissionDenied);
            same_error(job, file.set_len(0), ErrorKind::PermissionDenied);
            file.sync().unwrap();
            assert_pointer(job, &file, 0);
            drop(file);

            let mut file = setup.options.clone().write(true).open(&job.world, &setup.path).unwrap();
            assert_says(&file.read_shared(&mut [0u8]).unwrap_err(), "read(true)");
            same_error(job, file.read_ordered(&mut [0u8]), ErrorKind::PermissionDenied);
            assert_pointer(job, &file, 0);
            assert_eq!(setup.finish(file), b"abc");
        }
    });
}

#[test]
fn no_file_lock_is_needed() {
    on_ranks(SIZES, |job| {
        let locks = [libc::F_SETLK, libc::F_SETLKW, libc::F_OFD_SETLK, libc::F_OFD_SETLKW];
        let rules = locks.map(|command| {
            let command = command.cast_unsigned().into();
            let is_lock =
                SeccompCondition::new(1, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, command);
            SeccompRule::new(vec![is_lock.unwrap()]).unwrap()
        });
        let calls = [(libc::SYS_fcntl, rules.into()), (libc::SYS_flock, vec![])];
        break_system_calls(calls.into(), libc::ENOSYS);
        for setup in setups(job) {
            let mut file = setup.open(job, b"");
            file.write_shared(&record(job.rank, 0)).unwrap();
            file.write_ordered(&record(job.rank, 1)).unwrap();
            assert_records(&setup.finish(file), job.size, 2);
        }
        let log = File::options().append(true).create(true).open(&job.world, job.dir.join("log"));
        assert!(log.unwrap().description().to_string().contains("second appender is not refused"));
        let mut setup = default_setups(job).next().unwrap();
        setup.options.file_locks(true);
        let error = setup.open(job, b"").write_at(3, b"ab").unwrap_err();
        assert_says(&error, "SHAREDFP_FILE_LOCKS asks for");
        assert_eq!(error.unfilled(), Some(3..5));
    });
}
