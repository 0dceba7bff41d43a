//! A series of passes in which all ranks take the same steps, and its tables.
//!
//! A *round* has one pass of each contender in a row, and a ratio is the median over the rounds.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;

use anyhow::Result;
use clap::value_parser;
use mpi::Threading;
use regex::Regex;

use crate::contenders::Contender;
use crate::folder::Folder;
use crate::job::Job;
use crate::length::Length;
use crate::pass::{Outcome, Pass};
use crate::rows::Row;

#[derive(clap::Args)]
pub struct Settings {
    #[command(flatten)]
    pub folder: Folder,
    #[command(flatten)]
    pub length: Length,
    /// Runs only the cases whose names match, and their peers.
    #[arg(long)]
    filter: Regex,
    /// Passes of each case. Criterion takes ten at least.
    #[arg(long, value_parser = value_parser!(u16).range(1..))]
    pub rounds: u16,
    /// The layout of the hosts, if there are several. Asks for `MPI_THREAD_MULTIPLE`.
    #[arg(long)]
    pub hosts: Option<String>,
    /// Where the series draws its rates, if it has a plot.
    #[arg(long)]
    pub plot: Option<PathBuf>,
}

/// Its methods are collective.
pub struct Series<'a> {
    pub job: &'a Job,
    pub settings: &'a Settings,
    heading: Cell<Option<String>>,
    /// Printed at the end, since criterion has standard output until then.
    text: RefCell<String>,
}

/// Starts MPI, and makes the tables.
pub fn run(
    settings: &Settings,
    level: Threading,
    tables: fn(&Series<'_>) -> Result<()>,
) -> Result<()> {
    Job::run(level, |job| {
        let series = Series { job, settings, heading: None.into(), text: RefCell::default() };
        tables(&series)?;
        print!("{}", series.text.take());
        Ok(())
    })
}

impl Series<'_> {
    /// The row's contenders that the filter selects, with their `peers` first. None if it selects none.
    pub fn select<'n>(&self, row: &str, peers: &[&'n str], others: &[&'n str]) -> Vec<&'n str> {
        let wanted = |name: &&str| self.wants(&format!("{row}/{name}"));
        let others: Vec<_> = others.iter().copied().filter(wanted).collect();
        let is_skipped = others.is_empty() && !peers.iter().any(wanted);
        if is_skipped { others } else { [peers, &others].concat() }
    }

    /// Whether the filter selects a case that stands alone.
    pub fn wants(&self, case: &str) -> bool {
        self.settings.filter.is_match(case)
    }

    /// A pass of each contender that [`select`](Self::select) gives, long enough to be timed.
    pub fn passes(&self, row: Row, peers: &[&str], others: &[&str]) -> Vec<Pass> {
        let calibrate = |name| {
            let pass = Pass { row, contender: Contender::named(name), rounds: 0 };
            if row.span.is_some() {
                // The first opening also loads the library's components.
                self.pass(Pass { row: Row { span: None, sparse: None, ..row }, rounds: 1, ..pass });
                return pass;
            }
            let time = |rounds| self.pass(Pass { rounds, ..pass }).time;
            let rounds = self.settings.length.calibrate(self.job, name, row.size, time);
            Pass { rounds, ..pass }
        };
        self.select(&row.to_string(), peers, others).into_iter().map(calibrate).collect()
    }

    pub fn pass(&self, pass: Pass) -> Outcome {
        self.job.or_abort(pass.run(self.job, &self.settings.folder))
    }

    /// What `run` gave for each case in each round.
    pub fn rounds<C, T>(&self, cases: &[C], mut run: impl FnMut(&C) -> T) -> Vec<Vec<T>> {
        let mut all: Vec<_> = cases.iter().map(|_| Vec::new()).collect();
        let mut order: Vec<_> = (0..cases.len()).collect();
        for _ in 0..self.settings.rounds {
            order.iter().for_each(|&at| all[at].push(run(&cases[at])));
            // None should always be the one to run after another's writes.
            order.reverse();
        }
        all
    }

    /// Starts a table, which appears with its first line.
    pub fn table(&self, caption: &str, columns: &[&str]) {
        let rule = "--:|".repeat(columns.len());
        let columns = columns.join(" | ");
        self.heading.set(Some(format!("\n{caption}\n\n| Case | {columns} |\n|---|{rule}\n")));
    }

    pub fn line(&self, case: &str, cells: &[String]) {
        let heading = self.heading.take().unwrap_or_default();
        if self.job.rank == 0 {
            eprintln!("Measured {case}");
            *self.text.borrow_mut() += &format!("{heading}| {case} | {} |\n", cells.join(" | "));
        }
    }
}

/// Whether the files of all passes were right. Only rank 0 knows.
pub fn verdict<'a>(outcomes: impl IntoIterator<Item = &'a Outcome>) -> String {
    let faults: Vec<_> = outcomes.into_iter().map(|outcome| outcome.fault.as_ref()).collect();
    let wrong: Vec<_> = faults.iter().flatten().collect();
    match wrong.first() {
        Some(first) => format!("**wrong** in {} of {}: {first}", wrong.len(), faults.len()),
        None => "right".into(),
    }
}
