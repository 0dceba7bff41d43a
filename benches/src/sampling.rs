//! Criterion samples the cases whose passes are short and give one rate. It runs on rank 0, which
//! tells the others each pass.
//!
//! A machine's speed drifts, so every pass has one of the peer right beside it, and a ratio is the
//! median over those pairs. Criterion keeps our own times, and reports a change since the last run.

use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};

use crate::figures::{beside, typical};
use crate::series::Series;

/// The fewest that criterion takes.
const LEAST_SAMPLES: u16 = 10;

/// What rank 0 tells the others.
const END: u64 = 0;
const OWN: u64 = 1;
const PEER: u64 = 2;

impl Series<'_> {
    /// Starts a table for [`sample`](Self::sample), whose rates are in a `unit`.
    pub fn sampled_table(&self, caption: &str, unit: &str) {
        self.table(caption, &[unit, "The peer's", "Ratio"]);
    }

    /// Adds the line of a case. `own` and `peer` each make a pass and give its rate. Collective.
    ///
    /// On rank 0, gives their median rates.
    pub fn sample(&self, case: &str, own: impl Fn() -> f64, peer: impl Fn() -> f64) -> [f64; 2] {
        let step = |order| {
            let mut order = [order];
            self.job.broadcast(&mut order);
            (order != [END]).then(|| if order == [OWN] { own() } else { peer() })
        };
        if self.job.rank > 0 {
            while step(END).is_some() {}
            return [f64::NAN; 2];
        }
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        let mut pair = || {
            // Neither should always be the one to run after the other's writes.
            for order in if ours.len() % 2 == 0 { [OWN, PEER] } else { [PEER, OWN] } {
                if order == OWN { &mut ours } else { &mut theirs }.extend(step(order));
            }
            ours[ours.len() - 1]
        };
        let (samples, started) = (self.settings.rounds.max(LEAST_SAMPLES), Instant::now());
        pair();
        let mut criterion = Criterion::default()
            .sample_size(samples.into())
            .nresamples(5000)
            .warm_up_time(Duration::from_nanos(1))
            // Criterion warns unless it plans several iterations for a sample. One pair stands for them all.
            .measurement_time(started.elapsed() * u32::from(samples) * 4);
        let layout = self.settings.hosts.clone().unwrap_or_else(|| format!("1x{}", self.job.ranks));
        criterion.benchmark_group(layout).sampling_mode(SamplingMode::Flat).bench_function(
            case,
            |it| {
                it.iter_custom(|iterations| Duration::from_secs_f64(iterations as f64 / pair()));
            },
        );
        step(END);
        self.line(case, &beside(&ours, &theirs, |rate| *rate));
        [ours, theirs].map(|rates| typical(&rates, |rate| *rate))
    }
}
