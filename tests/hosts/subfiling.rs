//! Subfiles in a folder that is local to each host. Ranks 0 and 1 are on host 0, and 2 and 3 on host 1.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use mpi::Threading;
use sharedfp::Concentrators::{EveryNthRank, PerNode, Total};
use sharedfp::{File, Subfiling, set_aside};
use sharedfp_testkit::{Job, Rank, on_ranks};

use crate::parts::*;
use crate::support::*;

fn local(job: &Rank, count: usize) -> Subfiling {
    striped(count).folder(&job.private_dir)
}

/// Checks that this host has its subfiles of `content` and nothing else, given the host of each.
#[track_caller]
fn assert_placed(job: &Rank, stub: &Path, hosts: &[usize], content: &[u8]) {
    let paths = subfiles(stub, &job.private_dir, hosts.len());
    let own = (0..hosts.len()).filter(|&index| hosts[index] == job.rank / 2);
    let expected = own.map(|index| (paths[index].clone(), share(content, index, hosts.len())));
    let found = listing(&job.private_dir).into_iter().map(|it| (it.clone(), fs::read(it).unwrap()));
    assert_eq!(found.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
}

#[track_caller]
fn assert_nothing_left(job: &Rank) {
    assert!(listing(&job.dir).is_empty() && listing(&job.private_dir).is_empty());
}

#[test]
fn concentrators_keep_subfiles_on_their_own_hosts() {
    on_ranks(&[4], |job| {
        let (stub, content) = (job.dir.join("f"), pattern(200));
        each_rule_places_the_subfiles(job, &stub, &content);
        any_ranks_reopen_it_if_they_cover_its_hosts(job, &stub, &content);
        a_stale_twin_never_passes_for_the_data(job, &stub, &content);
        a_failed_truncation_leaves_every_host_as_it_was(job, &stub, &content);

        File::delete(&job.world, &stub).unwrap();
        assert_nothing_left(job);
        job.barrier();
        let file = creating(local(job, 3)).delete_on_close(true).open(&job.world, &stub).unwrap();
        file.close().unwrap();
        assert_nothing_left(job);
        a_host_that_missed_a_truncation_has_no_say(job, &stub);
    });
}

fn a_host_that_missed_a_truncation_has_no_say(job: &Rank, stub: &Path) {
    for (ranks, content) in [([0, 1], b"first"), ([2, 3], b"later"), ([2, 3], b"third")] {
        job.barrier();
        if let Some(comm) = only(job, &ranks) {
            make(&comm, stub, local(job, 2), content).close().unwrap();
        }
    }
    job.barrier();
    if let Some(comm) = only(job, &[0, 1]) {
        let error = reading(Subfiling::new()).open(&comm, stub).unwrap_err();
        assert_says(&error, "this subfile is missing");
    }
    assert_eq!(reread(&job.world, stub), b"third");
}

/// Each set replaces the last, also where a subfile keeps its name and changes its host.
fn each_rule_places_the_subfiles(job: &Rank, stub: &Path, content: &[u8]) {
    for (rule, hosts) in [
        (PerNode(2), &[0, 1, 0, 1][..]),
        (EveryNthRank(1), &[0, 0, 1, 1]),
        (EveryNthRank(3), &[0, 1, 0]),
        (Total(1), &[0, 0]),
        (PerNode(1), &[0, 1]),
    ] {
        let file = make(&job.world, stub, local(job, hosts.len()).concentrators(rule), content);
        assert!(file.description().uses_concentrators());
        assert_eq!(read_all(&file), content);
        file.close().unwrap();
        assert_placed(job, stub, hosts, content);
    }
}

fn any_ranks_reopen_it_if_they_cover_its_hosts(job: &Rank, stub: &Path, content: &[u8]) {
    if let Some(comm) = only(job, &[3, 0, 2]) {
        let mut file = updating(Subfiling::new()).open(&comm, stub).unwrap();
        assert_eq!(read_all(&file), content);
        file.set_len(90).unwrap();
        file.sync().unwrap();
    }
    if let Some(comm) = only(job, &[0, 1]) {
        let error = updating(Subfiling::new()).open(&comm, stub).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotFound);
        assert_says(&error, "_2_of_2");
    }
    job.barrier();
    assert_placed(job, stub, &[0, 1], &content[..90]);
}

fn a_stale_twin_never_passes_for_the_data(job: &Rank, stub: &Path, content: &[u8]) {
    on_rank_0(job, || fs::write(&subfiles(stub, &job.private_dir, 2)[1], "stale").unwrap());
    let result = reading(Subfiling::new()).open(&job.world, stub);
    assert_says(&same_error(job, result, ErrorKind::InvalidData), "_2_of_2");
    make(&job.world, stub, local(job, 2), content).close().unwrap();
    assert_placed(job, stub, &[0, 1], content);
    assert_eq!(reread(&job.world, stub), content);
}

fn a_failed_truncation_leaves_every_host_as_it_was(job: &Rank, stub: &Path, content: &[u8]) {
    // Without threads nobody can serve.
    for layout in [local(job, 2), local(job, 2).concentrators(Total(1)), local(job, 3)] {
        let mut options = creating(layout);
        let result = options.progress_thread(false).open(&job.world, stub);
        assert_says(&result.unwrap_err(), "Threading::Multiple");
        assert_placed(job, stub, &[0, 1], content);
    }

    let on_host_0 = job.private_dir.join("parts");
    on_rank_0(job, || fs::create_dir(&on_host_0).unwrap());
    let result = creating(striped(2).folder(&on_host_0)).open(&job.world, stub);
    assert_says(&same_error(job, result, ErrorKind::NotFound), "on every node");
    // This fails unless it is empty.
    on_rank_0(job, || fs::remove_dir(&on_host_0).unwrap());
    assert_eq!(reread(&job.world, stub), content);
}

#[test]
fn set_aside_ranks_keep_subfiles_on_theirs() {
    Job::new(&[4]).threading(Threading::Single).run(|job| {
        let (stub, content) = (job.dir.join("f"), pattern(200));
        let Some(three) = set_aside(&job.world, 0).unwrap() else { return };
        let Some(two) = set_aside(three.communicator(), 2).unwrap() else { return };
        let comm = two.communicator();
        // The rank that was set aside last, on host 1, is the first concentrator.
        make(comm, &stub, local(job, 3), &content).close().unwrap();
        assert_placed(job, &stub, &[1, 0, 1], &content);
        assert_eq!(reread(comm, &stub), content);
        make(comm, &stub, local(job, 2), &content[..50]).close().unwrap();
        assert_placed(job, &stub, &[1, 0], &content[..50]);
        File::delete(comm, &stub).unwrap();
        assert_nothing_left(job);
    });
}
