//! A rank's loop of calls, with work or sleep between them, and how long the calls took.
//!
//! Work is a spin on the clock. The last reading of one spell and the first of the next also time
//! the call between them, so a call of 100 ns can be told from 100 µs of work.

use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::Result;

use crate::figures::percentile;
use crate::job::Job;

/// The time from one reading of the clock to the next.
static READING: LazyLock<Duration> = LazyLock::new(|| {
    let readings: Vec<_> = (0..1000).map(|_| Instant::now()).collect();
    let mut steps: Vec<_> = readings.windows(2).map(|pair| pair[1] - pair[0]).collect();
    steps.sort();
    steps[steps.len() / 2]
});

/// What a rank does after each call.
#[derive(Clone, Copy, PartialEq)]
pub enum Between {
    /// It does not even read the clock, so only the mean time of a call is known.
    Nothing,
    Work(Duration),
    Sleep(Duration),
}

/// The part of a case's name.
impl fmt::Display for Between {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nothing => Ok(()),
            Self::Work(span) => write!(f, "/work-{}us", micros(*span)),
            Self::Sleep(span) => write!(f, "/sleep-{}us", micros(*span)),
        }
    }
}

pub fn micros(span: Duration) -> f64 {
    span.as_nanos() as f64 / 1e3
}

/// Works for `span`, and returns how long that took. No work reads no clock.
#[inline]
pub fn work_inside(span: Duration) -> Duration {
    if span.is_zero() {
        return span;
    }
    let start = Instant::now();
    loop {
        let worked = start.elapsed();
        if worked >= span {
            return worked + *READING;
        }
    }
}

/// Makes one rank's calls.
#[derive(Clone)]
pub struct Pacer {
    between: Between,
    /// In µs.
    times: Vec<f64>,
    reading: Duration,
    pub calls: u64,
    in_calls: Duration,
    interrupted: Duration,
}

impl Pacer {
    /// Makes room for the times of so many calls, so that the loop meets no page fault of ours.
    pub fn new(between: Between, calls: u64) -> Self {
        let mut times =
            vec![f64::NAN; if between == Between::Nothing { 0 } else { calls as usize }];
        times.clear();
        let zero = Duration::ZERO;
        Self { between, times, reading: *READING, calls: 0, in_calls: zero, interrupted: zero }
    }

    /// Makes `calls` more calls. Each gets the number of those before it.
    #[inline]
    pub fn run(&mut self, calls: u64, mut call: impl FnMut(u64) -> Result<()>) -> Result<()> {
        self.run_with_work(calls, |number| call(number).map(|()| Duration::ZERO))
    }

    /// The same for calls that return how long they worked inside, which does not count.
    #[inline]
    pub fn run_with_work(
        &mut self,
        calls: u64,
        mut call: impl FnMut(u64) -> Result<Duration>,
    ) -> Result<()> {
        let numbers = self.calls..self.calls + calls;
        self.calls = numbers.end;
        let mut start = Instant::now();
        if self.between == Between::Nothing {
            let worked: Duration = numbers.map(call).sum::<Result<_>>()?;
            self.in_calls += start.elapsed().saturating_sub(worked);
            return Ok(());
        }
        for number in numbers {
            let worked = call(number)?;
            let end = Instant::now();
            let time = (end - start).saturating_sub(self.reading + worked);
            self.in_calls += time;
            self.times.push(micros(time));
            start = match self.between {
                Between::Sleep(span) => {
                    thread::sleep(span);
                    Instant::now()
                }
                Between::Work(span) => self.work(end, span),
                Between::Nothing => end,
            };
        }
        Ok(())
    }

    /// Returns its last reading. Time without the core does not count, as it would not in real work.
    fn work(&mut self, mut last: Instant, mut left: Duration) -> Instant {
        let longest_step = Duration::from_micros(2) + self.reading * 2;
        while !left.is_zero() {
            let now = Instant::now();
            match now - last {
                step if step > longest_step => self.interrupted += step,
                step => left = left.saturating_sub(step),
            }
            last = now;
        }
        last
    }

    /// The times of rank `of`, or else of the rank whose calls were slowest. Collective.
    pub fn finish(mut self, job: &Job, of: Option<u64>) -> CallTimes {
        self.times.sort_unstable_by(f64::total_cmp);
        let [median, p99, longest] = [50, 99, 100].map(|p| percentile(&self.times, p));
        let [mean, interrupted] =
            [self.in_calls, self.interrupted].map(|sum| micros(sum) / self.calls.max(1) as f64);
        let all =
            [mean, median, p99, longest, interrupted, self.calls as f64].map(|own| job.gather(own));
        let slowest = (0..all[0].len()).max_by(|&a, &b| all[0][a].total_cmp(&all[0][b]));
        let rank = of.map(|rank| rank as usize).or(slowest).unwrap_or(0);
        let [mean, median, p99, longest, interrupted, count] = all.map(|by_rank| by_rank[rank]);
        CallTimes { mean, median, p99, longest, interrupted, count }
    }
}

/// In µs, less one reading of the clock.
#[derive(Clone, Copy)]
pub struct CallTimes {
    pub mean: f64,
    pub median: f64,
    pub p99: f64,
    pub longest: f64,
    /// For each call, how long the work after it was kept off its core.
    pub interrupted: f64,
    /// How many calls there were.
    pub count: f64,
}
