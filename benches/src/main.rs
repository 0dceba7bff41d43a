//! Measures sharedfp beside the MPI library's own calls. `benches/run` builds and launches it.
//!
//! A *row* is one piece of work, and a *case* is one contender in a row. In a *pass*, all ranks do
//! that work once, on a fresh file; the slowest rank's time counts, and the data is checked afterwards.

#![forbid(unsafe_code)]

mod caches;
mod cluster;
mod cohort;
mod collective;
mod contenders;
mod counts;
mod figures;
mod folder;
mod indexed;
mod job;
mod latency;
mod length;
mod links;
mod locks;
mod logging;
mod nonblocking;
mod opening;
mod pace;
mod pass;
mod pipeline;
mod plot;
mod pointer;
mod records;
mod replace;
mod rows;
mod sampling;
mod scale;
mod series;
mod subfiling;
mod traffic;
mod work;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use mpi::Threading;

use crate::series::{Series, Settings};

#[derive(Parser)]
enum Command {
    /// Makes the tables of a part, as one rank of a job.
    Measure {
        part: Part,
        #[command(flatten)]
        settings: Box<Settings>,
    },
    /// Counts the remote operations of reservations and locks at simulated job sizes.
    Counts,
}

/// Each is a job of its own. The top of its module says what it measures.
#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Busy,
    Caches,
    Cluster,
    Cohort,
    CohortPeer,
    Collective,
    CollectiveMemory,
    Indexed,
    IndexedMemory,
    Latency,
    Links,
    Logging,
    Nonblocking,
    Opening,
    Pipeline,
    Pointer,
    Replace,
    Scale,
    Subfiling,
    Work,
}

fn main() -> Result<()> {
    let Command::Measure { part, settings } = Command::parse() else {
        return counts::markdown().map(|table| print!("{table}"));
    };
    let tables: fn(&Series<'_>) -> Result<()> = match part {
        Part::Busy => latency::bound,
        Part::Caches => caches::table,
        Part::Cluster => cluster::tables,
        Part::Cohort => cohort::table,
        Part::CohortPeer => cohort::peer,
        Part::Collective => collective::rates,
        Part::CollectiveMemory => collective::memory,
        Part::Indexed => indexed::rates,
        Part::IndexedMemory => indexed::memory,
        Part::Latency => latency::tables,
        Part::Links => links::table,
        Part::Logging => logging::table,
        Part::Nonblocking => nonblocking::table,
        Part::Opening => opening::table,
        Part::Pipeline => pipeline::table,
        Part::Pointer => pointer::table,
        Part::Replace => replace::table,
        Part::Scale => scale::table,
        Part::Subfiling => subfiling::table,
        Part::Work => work::tables,
    };
    // Threads slow the stock library down, and on one node only these parts have a use for them.
    let has_threads = settings.hosts.is_some() && !matches!(part, Part::CohortPeer)
        || matches!(
            part,
            Part::Indexed | Part::Opening | Part::Pipeline | Part::Replace | Part::Subfiling
        );
    series::run(
        &settings,
        if has_threads { Threading::Multiple } else { Threading::Single },
        tables,
    )
}
