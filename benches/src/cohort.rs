//! A contended value on several hosts, beside a window under `MPI_Win_lock`.
//!
//! Every rank takes the same number of turns, and a writer adds one to the value. The peer runs in a
//! job of its own, which leaves its figures in a file: Open MPI 4.1 has windows between hosts only
//! without threads, and ours needs them.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mpi::collective::SystemOperation;
use serde::{Deserialize, Serialize};
use sharedfp::lock::{Algorithm, LockOptions, RwGuarded};
use sharedfp_rma::{LockKind, LockWindow};

use crate::figures::{three_digits, typical};
use crate::job::Job;
use crate::locks::Counter;
use crate::pace::{Between, Pacer, work_inside};
use crate::series::Series;

const INSIDE: Duration = Duration::from_nanos(500);
const BETWEEN_NS: [u64; 3] = [500, 5_000, 50_000];
/// One turn in so many writes.
const MIXES: [(&str, u64); 2] = [("writers", 1), ("readers_98", 50)];

const CAPTION: &str = "\
Turns of all ranks, with 0.5 µs of work inside each. A case names the work between them. Packets are
all that the hosts' network interfaces sent, with TCP's acknowledgements. The longest wait is in ms.
The peer is `MPI_Win_lock`, shared for readers, with a get, a flush, and a put for writers. The cohort
lock's figures depend on a deliberate pause: a node that wants it back first waits 4 µs for each turn
that it had last time, up to 256 µs.";

#[derive(Clone, Copy, PartialEq)]
enum Contender {
    Window,
    /// It carries no value, so its count is in a file.
    Fifo,
    Cohort,
}

#[derive(Clone, Copy)]
struct Case {
    contender: Contender,
    period: u64,
    between: Between,
}

#[derive(Serialize, Deserialize)]
struct Figures {
    turns_a_second: f64,
    packets_a_turn: f64,
    longest_wait_ms: f64,
}

/// Takes one turn, in which it calls `work` with the value. A writer stores one more.
type Turn<'t> = &'t mut dyn FnMut(bool, &mut dyn FnMut(u64)) -> Result<()>;

fn rows() -> impl Iterator<Item = (String, u64, Between)> {
    MIXES.into_iter().flat_map(|(mix, period)| {
        let betweens = BETWEEN_NS.into_iter().map(|it| Between::Work(Duration::from_nanos(it)));
        betweens.map(move |between| (format!("{mix}{between}"), period, between))
    })
}

/// The peer's job.
pub fn peer(series: &Series<'_>) -> Result<()> {
    let measure = |(_, period, between)| {
        Case { contender: Contender::Window, period, between }.measure(series, None)
    };
    let figures: Vec<_> = rows().map(measure).collect();
    if series.job.rank == 0 {
        fs::write(series.settings.folder.dir.join("peer.json"), serde_json::to_vec(&figures)?)?;
    }
    Ok(())
}

/// Our job, after the peer's.
pub fn table(series: &Series<'_>) -> Result<()> {
    let peers =
        fs::read(series.settings.folder.dir.join("peer.json")).context("no peer has run")?;
    let peers: Vec<Figures> = serde_json::from_slice(&peers)?;
    let counter = Counter::new(series.job, &series.settings.folder)?;
    series.table(CAPTION, &["Thousands a second", "To the peer", "Packets a turn", "Longest wait"]);
    for ((row, period, between), peer) in rows().zip(peers) {
        let line = |name: &str, own: &Figures| {
            let Figures { turns_a_second: rate, packets_a_turn, longest_wait_ms } = *own;
            let cells = [rate / 1e3, rate / peer.turns_a_second, packets_a_turn, longest_wait_ms];
            series.line(&format!("{row}/{name}"), &cells.map(three_digits));
        };
        for name in series.select(&row, &["window"], &["fifo", "cohort"]) {
            let contender = if name == "fifo" { Contender::Fifo } else { Contender::Cohort };
            let case = Case { contender, period, between };
            match name {
                "window" => line(name, &peer),
                _ => line(name, &case.measure(series, Some(&counter))),
            }
        }
    }
    Ok(())
}

impl Case {
    /// The medians of the rounds.
    fn measure(self, series: &Series<'_>, counter: Option<&Counter>) -> Figures {
        let Series { job, settings, .. } = series;
        let pass = |turns| job.or_abort(self.pass(job, counter, turns));
        let turns = settings.length.calibrate(job, "a lock", size_of::<f64>(), |it| pass(it).0);
        // Every rank then makes the mix's share of writes.
        let turns = turns.next_multiple_of(self.period);
        let rounds: Vec<_> = (0..settings.rounds).map(|_| pass(turns).1).collect();
        Figures {
            turns_a_second: typical(&rounds, |it| it.turns_a_second),
            packets_a_turn: typical(&rounds, |it| it.packets_a_turn),
            longest_wait_ms: typical(&rounds, |it| it.longest_wait_ms),
        }
    }

    /// Makes the lock, and times `turns` on each rank. Collective.
    fn pass(self, job: &Job, counter: Option<&Counter>, turns: u64) -> Result<(Duration, Figures)> {
        match (self.contender, counter) {
            (Contender::Window, _) => {
                let mut window = LockWindow::<u64>::allocate(&job.world, 1)?;
                self.contend(job, turns, &mut |writes, work| {
                    let (kind, value) =
                        (if writes { LockKind::Exclusive } else { LockKind::Shared }, &mut [0]);
                    Ok(window.lock(0, kind, move |epoch| {
                        epoch.read(0, 0, value)?;
                        work(value[0]);
                        value[0] += 1;
                        if writes { epoch.put(0, 0, value) } else { Ok(()) }
                    })?)
                })
            }
            (Contender::Fifo, Some(counter)) => {
                if job.rank == 0 {
                    counter.store(0)?;
                }
                let lock = LockOptions::new().algorithm(Algorithm::Fifo).rw_lock(&job.world)?;
                self.contend(job, turns, &mut |writes, work| {
                    let _guard = if writes { lock.write() } else { lock.read() }?;
                    let value = counter.load()?;
                    work(value);
                    if writes { counter.store(value + 1) } else { Ok(()) }
                })
            }
            _ => {
                let value = RwGuarded::new(&job.world, 0u64)?;
                self.contend(job, turns, &mut |writes, work| {
                    if writes {
                        let mut guard = value.write()?;
                        work(*guard);
                        *guard += 1;
                    } else {
                        work(*value.read()?);
                    }
                    Ok(())
                })
            }
        }
    }

    fn contend(self, job: &Job, turns: u64, turn: Turn<'_>) -> Result<(Duration, Figures)> {
        let (mut pacer, mut least, mut written) = (Pacer::new(self.between, turns), 0, 0);
        let hosts = job.hosts()?;
        let is_first_here = !hosts[..job.rank as usize].contains(&hosts[job.rank as usize]);
        let packets = || if is_first_here { packets_sent() } else { Ok(0) };
        job.barrier();
        let (before, start) = (packets()?, Instant::now());
        pacer.run_with_work(turns, |number| {
            // The ranks write at different moments.
            let writes = (number + job.rank * self.period / job.ranks).is_multiple_of(self.period);
            let (mut found, mut worked) = (0, Duration::ZERO);
            turn(writes, &mut |value| (found, worked) = (value, work_inside(INSIDE)))?;
            ensure!(found >= least, "the value went back from {least} to {found}");
            (least, written) = (found + u64::from(writes), written + u64::from(writes));
            Ok(worked)
        })?;
        let time = job.slowest(start);
        let sum = |own| job.reduce(own, SystemOperation::sum());
        let (sent, written, mut last) = (sum(packets()? - before), sum(written), 0);
        turn(false, &mut |value| last = value)?;
        ensure!(last == written, "{written} writes left a value of {last}");
        job.barrier();
        let all = (turns * job.ranks) as f64;
        let longest = (0..job.ranks).map(|rank| pacer.clone().finish(job, Some(rank)).longest);
        let figures = Figures {
            turns_a_second: all / time.as_secs_f64(),
            packets_a_turn: sent as f64 / all,
            longest_wait_ms: longest.fold(0.0, f64::max) / 1e3,
        };
        Ok((time, figures))
    }
}

/// By this host, to other hosts.
fn packets_sent() -> Result<u64> {
    let interfaces = fs::read_to_string("/proc/self/net/dev")?;
    let outward = interfaces.lines().filter_map(|line| line.split_once(':'));
    // Eight columns of what was received come first, and then the bytes sent.
    let sent =
        |counts: &str| Ok(counts.split_whitespace().nth(9).context("no count")?.parse::<u64>()?);
    outward.filter(|(name, _)| name.trim() != "lo").map(|(_, counts)| sent(counts)).sum()
}
