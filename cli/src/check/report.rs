//! What the check has found, as text or as JSON. Text is printed as it comes.

use std::collections::BTreeMap;
use std::env;
use std::fmt::{Arguments, Display};
use std::io::{self, Write};
use std::path::Path;

use indicatif::HumanCount;
use serde::Serialize;
use sharedfp::mpi::environment::library_version;

use super::job::{Job, Outcome};
use super::records::Pass;

/// The name of the one step whose failure is not sharedfp's.
pub const STOCK: &str = "stock";
/// The name that a step gets if a signal ends it.
pub const INTERRUPTED: &str = "interrupted";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Folder,
    Paths,
    FileSystem,
    Guarantees,
    Speed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    Failed,
    Yes,
    No,
    Skipped,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct Step {
    pub topic: Topic,
    pub name: &'static str,
    pub title: &'static str,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub verdict: Verdict,
    detail: String,
    #[serde(flatten)]
    rate: Option<Rate>,
}

#[derive(Debug, Clone, Copy, Serialize)]
struct Rate {
    records: u64,
    lost: u64,
    records_per_second: u64,
}

impl Finding {
    pub fn new(verdict: Verdict, detail: impl Display) -> Self {
        Self { verdict, detail: detail.to_string(), rate: None }
    }

    fn of<T>(outcome: Outcome<T>, judge: impl FnOnce(T) -> Self) -> Self {
        outcome.map_or_else(|error| Self::new(Verdict::Failed, error), judge)
    }
}

impl From<Outcome> for Finding {
    fn from(outcome: Outcome) -> Self {
        Self::of(outcome, |()| Self::new(Verdict::Ok, ""))
    }
}

impl From<Outcome<String>> for Finding {
    fn from(outcome: Outcome<String>) -> Self {
        Self::of(outcome, |text| Self::new(Verdict::Ok, text))
    }
}

/// A plain system call that fails gives no answer, and is no failure of sharedfp.
impl From<Outcome<bool>> for Finding {
    fn from(outcome: Outcome<bool>) -> Self {
        match outcome {
            Ok(is_so) => Self::new(if is_so { Verdict::Yes } else { Verdict::No }, ""),
            Err(error) => Self::new(Verdict::Skipped, error),
        }
    }
}

impl From<Outcome<Pass>> for Finding {
    fn from(outcome: Outcome<Pass>) -> Self {
        Self::of(outcome, |Pass { records, lost, excess, time }| {
            let records_per_second = records * 1_000_000 / time.as_micros().max(1) as u64;
            let [all, rate] = [records, records_per_second].map(HumanCount);
            let (verdict, state) = match (lost, excess) {
                (0, 0) => (Verdict::Ok, format!("all {all} are in the file")),
                (0, _) => (Verdict::Failed, format!("the file is {excess} bytes too long")),
                _ => (Verdict::Failed, format!("{} of {all} were lost", HumanCount(lost))),
            };
            let detail = format!("{rate} records a second; {state}");
            Self { verdict, detail, rate: Some(Rate { records, lost, records_per_second }) }
        })
    }
}

#[derive(Debug, Serialize)]
struct Row {
    #[serde(flatten)]
    step: Step,
    #[serde(flatten)]
    finding: Finding,
}

#[derive(Debug, Serialize)]
pub struct Report {
    passed: bool,
    version: &'static str,
    library: String,
    folder: String,
    ranks: usize,
    /// With the number of ranks on each.
    hosts: BTreeMap<String, usize>,
    /// Ours, as rank 0 has them, so that a mistyped name shows.
    variables: BTreeMap<String, String>,
    /// As the ranks have agreed on them.
    tunables: BTreeMap<&'static str, String>,
    steps: Vec<Row>,
    #[serde(skip)]
    as_json: bool,
}

impl Report {
    pub fn new(job: &Job<'_>, folder: &Path, as_json: bool) -> Self {
        const HOSTS_NAMED: usize = 8;
        let report = Self {
            passed: true,
            version: env!("CARGO_PKG_VERSION"),
            library: library(),
            folder: folder.display().to_string(),
            ranks: job.size,
            hosts: job.hosts(),
            variables: (env::vars_os())
                .map(|(name, value)| (name.display().to_string(), value.display().to_string()))
                .filter(|(name, _)| name.starts_with("SHAREDFP_"))
                .collect(),
            tunables: BTreeMap::new(),
            steps: Vec::new(),
            as_json,
        };
        let Self { version, library, folder, ranks, hosts, .. } = &report;
        let named =
            hosts.iter().take(HOSTS_NAMED).map(|(host, ranks)| format!("{ranks} on {host}"));
        let rest = hosts.len().checked_sub(HOSTS_NAMED).filter(|&rest| rest > 0);
        let rest = rest.map(|rest| format!("the rest on {rest} more"));
        report.say(format_args!("sharedfp {version} on {library}, in {folder}"));
        report
            .say(format_args!("Ranks: {ranks} ({})", Vec::from_iter(named.chain(rest)).join(", ")));
        report
            .variables
            .iter()
            .for_each(|(name, value)| report.say(format_args!("{name}={value}")));
        report
    }

    pub fn add(&mut self, step: Step, finding: Finding) {
        if self.steps.last().is_none_or(|last| last.step.topic != step.topic) {
            self.say(format_args!("\n{}", step.topic.heading()));
        }
        let verdict = match finding.verdict {
            Verdict::Ok => "ok",
            Verdict::Failed if step.name == STOCK && finding.rate.is_some() => "WRONG",
            Verdict::Failed if step.name == STOCK => "ERROR",
            Verdict::Failed => "FAILED",
            Verdict::Yes => "yes",
            Verdict::No => "no",
            Verdict::Skipped => "skipped",
        };
        let colon = if finding.detail.is_empty() { "" } else { ": " };
        self.say(format_args!("  {verdict:8}{}{colon}{}", step.title, finding.detail));
        self.passed &= finding.verdict != Verdict::Failed || step.name == STOCK;
        self.steps.push(Row { step, finding });
    }

    /// Prints the rest, and tells whether sharedfp has passed.
    pub fn finish(mut self) -> bool {
        if self
            .steps
            .iter()
            .any(|it| (it.step.topic, it.finding.verdict) == (Topic::Paths, Verdict::Ok))
        {
            self.add_tunables();
        }
        if self.as_json {
            let json = serde_json::to_string_pretty(&self).expect("all keys are texts");
            let _ = writeln!(io::stdout(), "{json}");
        }
        let last = self.steps.last().map(|last| last.step);
        let conclusion = match last.map(|it| (it.topic, it.name)) {
            _ if self.passed => "sharedfp works here.",
            Some((Topic::Folder, _) | (_, INTERRUPTED)) => "The check could not finish.",
            _ => "sharedfp FAILED here.",
        };
        self.say(format_args!("\n{conclusion}"));
        let rate = |name| self.steps.iter().find(|it| it.step.name == name)?.finding.rate;
        if let [Some(plain), Some(buffered), Some(stock)] =
            ["unbuffered", "buffered", STOCK].map(rate)
        {
            let [plain, buffered] = [plain, buffered]
                .map(|it| it.records_per_second as f64 / stock.records_per_second.max(1) as f64);
            self.say(format_args!(
                "Its write_shared has {plain:.1} times the library's rate, and {buffered:.1} times if buffered."
            ));
        }
        let any = |topic, verdict| {
            self.steps.iter().any(|it| (it.step.topic, it.finding.verdict) == (topic, verdict))
        };
        if self.hosts.len() > 1
            && any(Topic::Guarantees, Verdict::Failed)
            && any(Topic::FileSystem, Verdict::No)
        {
            self.say(format_args!(
                "The hosts cache this file system. Try again with SHAREDFP_CLIENT_CACHES=on."
            ));
        }
        if self.hosts.len() == 1 && self.passed {
            self.say(format_args!(
                "All ranks were on one host, so nothing was learned about caches."
            ));
        }
        self.passed
    }

    /// An opening has brought them from whichever rank has the variable.
    fn add_tunables(&mut self) {
        self.tunables = sharedfp::tunables().map(|it| (it.name(), it.value())).collect();
        let show = |it: sharedfp::Tunable| match it.default_value() {
            default if default == it.value() => it.to_string(),
            default => format!("{it} (default {default})"),
        };
        self.say(format_args!("\nThe tunables, which SHAREDFP_TUNE sets"));
        for line in Vec::from_iter(sharedfp::tunables().map(show)).chunks(4) {
            self.say(format_args!("  {}", line.join(", ")));
        }
    }

    /// A reader that has gone away must not keep the folder from being removed.
    fn say(&self, line: Arguments<'_>) {
        if !self.as_json {
            let _ = writeln!(io::stdout(), "{line}");
        }
    }
}

impl Topic {
    fn heading(self) -> &'static str {
        match self {
            Self::Folder => "The folder",
            Self::Paths => "The routes that sharedfp chose",
            Self::FileSystem => "The file system by itself, where a \"no\" is no failure",
            Self::Guarantees => "sharedfp's guarantees",
            Self::Speed => {
                "write_shared of 64 bytes, for a second at most, from open through sync to close"
            }
        }
    }
}

/// The MPI library's name and version. MPI need not have started.
pub fn library() -> String {
    let text = library_version().unwrap_or_default();
    Vec::from_iter(text.split([',', '\n', '\0']).next().unwrap_or_default().split_whitespace())
        .join(" ")
}
