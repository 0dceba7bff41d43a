//! Typed windows. These tests also run across hosts.

mod atomics;
mod examples;
mod failures;
mod locks;
mod transfers;

use std::fmt::Debug;
use std::{fs, thread};

use mpi::Threading;
use mpi::traits::{Communicator, Source};
use sharedfp_rma::{Error, Result};
use sharedfp_testkit::{Job, Rank, across_hosts};

/// A job in which the library can make windows. Across hosts that takes what Open MPI's error says.
fn job(sizes: &[usize]) -> Job {
    let job = Job::new(sizes).threading(Threading::Funneled);
    if across_hosts() && is_open_mpi_4() { job.variable("OMPI_MCA_osc", "sm,pt2pt") } else { job }
}

/// A job on one host that has only this one-sided component, if the library is Open MPI 4.
fn with_component(name: &str, sizes: &[usize]) -> Job {
    let job = job(sizes).on_one_host();
    if is_open_mpi_4() { job.variable("OMPI_MCA_osc", name) } else { job }
}

fn is_open_mpi_4() -> bool {
    mpi::environment::library_version().unwrap().starts_with("Open MPI v4")
}

#[track_caller]
fn assert_refused<T: Debug>(result: Result<T>, reason: &str) {
    match result {
        Err(Error::Invalid(message)) if message.contains(reason) => {}
        other => panic!("expected {reason:?}, and got {other:?}"),
    }
}

/// Lets the other of two ranks past its [`take_signal`], with no message.
fn give_signal(job: &Rank) {
    fs::write(job.coherent_dir.join(format!("signal-{}", job.rank)), "").unwrap();
}

/// Keeps the library making progress meanwhile.
fn take_signal(job: &Rank) {
    while fs::remove_file(job.coherent_dir.join(format!("signal-{}", 1 - job.rank))).is_err() {
        job.world.any_process().immediate_probe();
        thread::yield_now();
    }
}
