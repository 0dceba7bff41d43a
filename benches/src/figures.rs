//! Medians and percentiles, and how they are printed.

/// The median of a figure over the rounds, and NaN if there are none.
pub fn typical<T>(rounds: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    let mut values = Vec::from_iter(rounds.iter().map(figure));
    values.sort_by(f64::total_cmp);
    let Some(last) = values.len().checked_sub(1) else { return f64::NAN };
    values[last / 2].midpoint(values[last.div_ceil(2)])
}

/// The median ratio of a figure to the peer's in the same round.
pub fn ratio<T>(rounds: &[T], peer: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    typical(&Vec::from_iter(rounds.iter().zip(peer)), |(own, peer)| figure(own) / figure(peer))
}

/// By nearest rank, and NaN if there are no values.
pub fn percentile(values: &[f64], percent: usize) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let place = (sorted.len() * percent).div_ceil(100);
    sorted[..place].last().copied().unwrap_or(f64::NAN)
}

/// The cells of a case's rate, the peer's, and their ratio.
pub fn beside<T>(rounds: &[T], peer: &[T], rate: impl Fn(&T) -> f64) -> [String; 3] {
    let [own, theirs] = [rounds, peer].map(|it| three_digits(typical(it, &rate)));
    [own, theirs, times(ratio(rounds, peer, rate))]
}

pub fn times(ratio: f64) -> String {
    format!("{}×", three_digits(ratio))
}

pub fn three_digits(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].into_iter().filter(|&limit| value < limit).count();
    format!("{value:.decimals$}")
}
