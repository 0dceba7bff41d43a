//! HDF5's variables. Each rank has others set, and the cases are groups of ranks.

use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fs};

use sharedfp::{Concentrators, File, Subfiling};
use sharedfp_testkit::Job;

use super::parts::*;
use crate::support::*;

const NONE: usize = 0;
const OLD_NAMES: usize = 1;
const BOTH_NAMES: usize = 2;
const BAD: usize = 3;

const ENVIRONMENTS: [&[(&str, &str)]; 4] = [
    &[],
    &[
        ("H5_IOC_STRIPE_SIZE", "5"),
        ("H5_IOC_COUNT_PER_NODE", "2"),
        ("H5_IOC_SUBFILE_PREFIX", "old"),
    ],
    &[
        ("H5FD_SUBFILING_STRIPE_SIZE", "9"),
        ("H5_IOC_STRIPE_SIZE", "5"),
        ("H5FD_SUBFILING_IOC_SELECTION_CRITERIA", "3:2"),
        ("H5_IOC_SELECTION_CRITERIA", "3:1"),
        ("H5FD_SUBFILING_IOC_PER_NODE", "1"),
        ("H5FD_SUBFILING_SUBFILE_PREFIX", "new"),
    ],
    &[("H5_IOC_SELECTION_CRITERIA", "2:ranks.txt")],
];

/// In a rank that lacks its variables, starts the program anew with them.
fn enter_own_environment() {
    let rank = env::var("OMPI_COMM_WORLD_RANK").or_else(|_| env::var("PMI_RANK"));
    let own = rank.map_or(&[][..], |rank| ENVIRONMENTS[rank.parse::<usize>().unwrap()]);
    if own.iter().any(|(name, _)| env::var_os(name).is_none()) {
        let mut command = Command::new(env::current_exe().unwrap());
        panic!("{}", command.args(env::args_os().skip(1)).envs(own.iter().copied()).exec());
    }
}

#[test]
fn one_ranks_variables_count_for_all() {
    enter_own_environment();
    Job::new(&[4]).on_one_host().run(|job| {
        env::set_current_dir(&job.dir).unwrap();
        let folders = ["old", "new", "asked"];
        on_rank_0(job, || folders.iter().for_each(|folder| fs::create_dir(folder).unwrap()));
        let asked = Subfiling::new().stripe_size(3).folder("asked");
        for (name, setter, subfiling, stripe, count, folder) in [
            ("a", OLD_NAMES, Subfiling::new(), 5, 2, "old"),
            ("b", BOTH_NAMES, Subfiling::new(), 9, 2, "new"),
            ("c", BOTH_NAMES, asked.concentrators(Concentrators::Total(1)), 3, 1, "asked"),
        ] {
            let Some(comm) = only(job, &[NONE, setter]) else { continue };
            let stub = job.dir.join(name);
            let file = make(&comm, &stub, subfiling, &pattern(40));
            assert_eq!(file.description().stripe_size(), Some(stripe));
            let folder = job.dir.join(folder);
            assert_eq!(listing(&folder), subfiles(&stub, &folder, count));
        }

        // A set that exists keeps its layout and its folder.
        if let Some(comm) = only(job, &[BOTH_NAMES]) {
            assert_eq!(reread(&comm, "a".as_ref()), pattern(40));
        }
        if let Some(comm) = only(job, &[NONE]) {
            let file = make(&comm, "d".as_ref(), Subfiling::new(), b"");
            let layout = (file.description().stripe_size(), file.description().subfile_count());
            assert_eq!(layout, (Some(32 << 20), Some(1)));
        }

        for (ranks, words) in [
            ([OLD_NAMES, BOTH_NAMES], r#"H5FD_SUBFILING_STRIPE_SIZE is "9" there and "5""#),
            ([NONE, BAD], r#"H5_IOC_SELECTION_CRITERIA="2:ranks.txt""#),
        ] {
            let Some(comm) = only(job, &ranks) else { continue };
            let error = creating(Subfiling::new()).open(&comm, "refused").unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert_says(&error, words);
            assert!(!job.dir.join("refused").exists());
            // Plain files pay them no heed.
            File::create(&comm, "/dev/null").unwrap();
        }
    });
}
