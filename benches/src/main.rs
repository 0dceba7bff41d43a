//! Measures sharedfp beside the MPI library's own calls. `benches/run` builds and launches it.
//!
//! A *row* is a call and a record size, and a *case* is one contender in a row. In a *pass*, all
//! ranks open a fresh file, make the call many times and close it; the slowest rank's time counts,
//! and the data is checked afterwards. Rank 0 runs criterion and tells the others each pass.

#![forbid(unsafe_code)]

mod caches;
mod cluster;
mod cohort;
mod collective;
mod contenders;
mod counts;
mod folder;
mod indexed;
mod job;
mod latency;
mod length;
mod links;
mod locks;
mod logging;
mod measure;
mod nonblocking;
mod opening;
mod pace;
mod pass;
mod pipeline;
mod plot;
mod records;
mod replace;
mod results;
mod rows;
mod scale;
mod series;
mod subfiling;
mod table;
mod traffic;
mod work;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Runs the cases, as one rank of a job, and adds to the results.
    Measure(measure::Settings),
    /// Turns the results in a folder into a table and plots.
    Report { out: PathBuf },
    /// Times remote calls to a busy or sleeping rank 0, as one rank of a job, with files in a folder.
    Latency { dir: PathBuf },
    /// The same while all ranks compute, each bound to a core.
    Busy { dir: PathBuf },
    /// Times contended locks, as one rank of a job on one node, with files in a folder.
    Locks { dir: PathBuf },
    /// Times uncontended remote locks, as one rank of a job, with files in a folder.
    RemoteLocks { dir: PathBuf },
    /// Times collective writes and reads, as one rank of a job, with files in a folder.
    Collective { dir: PathBuf },
    /// Measures their peak memory, as one rank of a job, with files in a folder.
    CollectiveMemory { dir: PathBuf },
    /// Times indexed writes and reads, as one rank of a job.
    Indexed(indexed::Settings),
    /// Measures their peak memory, as one rank of a job.
    IndexedMemory(indexed::Settings),
    /// Times writes into subfiles, as one rank of a job, with files in a folder.
    Subfiling { dir: PathBuf },
    /// Times opening and closing, as one rank of a job, with files in a folder.
    Opening { dir: PathBuf },
    /// Times a pipeline beside a serial program, as one rank of a job, with files in a folder.
    Pipeline { dir: PathBuf },
    /// Times replacing a file, as one rank of a job, with files in a folder.
    Replace { dir: PathBuf },
    /// Times the care for client caches, as one rank of a job, with files in a folder.
    Caches { dir: PathBuf },
    /// Times writes to a file system with a client on each host, as one rank of a job.
    Cluster(series::Settings),
    /// Times a collective write there, as one rank of a job whose library uses ROMIO.
    ClusterCollective(series::Settings),
    /// Times writes there from hosts with slow links, as one rank of such a job.
    Links(series::Settings),
    /// Times a checkpoint there that is hidden behind a wait, as one rank of a job.
    Nonblocking(series::Settings),
    /// Times contended calls with work between them, as one rank of a job.
    Work(series::Settings),
    /// Times a window under `MPI_Win_lock` for `cohort`, as one rank of a job on several hosts.
    CohortPeer(series::Settings),
    /// Times a contended value beside that, as one rank of a job on several hosts.
    Cohort(series::Settings),
    /// Times lines of a log, as one rank of a job.
    Logging(series::Settings),
    /// Counts messages and writes for each record, as one rank of a job.
    Scale(series::Settings),
    /// Counts the remote operations of reservations and locks at simulated job sizes.
    Counts,
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Measure(settings) => measure::run(&settings),
        Command::Report { out } => report(&out),
        Command::Latency { dir } => latency::run(&dir),
        Command::Busy { dir } => latency::run_bound(&dir),
        Command::Locks { dir } => locks::run(&dir),
        Command::RemoteLocks { dir } => latency::run_locks(&dir),
        Command::Collective { dir } => collective::run(&dir, collective::rates),
        Command::CollectiveMemory { dir } => collective::run(&dir, collective::memory),
        Command::Indexed(settings) => indexed::run(&settings, indexed::rates),
        Command::IndexedMemory(settings) => indexed::run(&settings, indexed::memory),
        Command::Subfiling { dir } => subfiling::run(&dir),
        Command::Opening { dir } => opening::run(&dir),
        Command::Pipeline { dir } => pipeline::run(&dir),
        Command::Replace { dir } => replace::run(&dir),
        Command::Caches { dir } => caches::run(&dir),
        Command::Cluster(settings) => series::run(&settings, cluster::tables),
        Command::ClusterCollective(settings) => series::run(&settings, cluster::collective),
        Command::Links(settings) => series::run(&settings, links::table),
        Command::Nonblocking(settings) => series::run(&settings, nonblocking::table),
        Command::Work(settings) => series::run(&settings, work::tables),
        Command::CohortPeer(settings) => series::run(&settings, cohort::peer),
        Command::Cohort(settings) => series::run(&settings, cohort::table),
        Command::Logging(settings) => series::run(&settings, logging::table),
        Command::Scale(settings) => series::run(&settings, scale::lines),
        Command::Counts => counts::markdown().map(|table| print!("{table}")),
    }
}

fn report(out: &Path) -> Result<()> {
    let figures = results::load(out)?;
    let table = table::markdown(&figures)?;
    fs::write(out.join("table.md"), &table)?;
    plot::draw_all(&figures, out)?;
    println!("\nThe plots and this table are in {}\n\n{table}", out.display());
    Ok(())
}
