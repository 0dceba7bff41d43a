//! `SHAREDFP_REPORT`: what the program did with each file, which that file's first rank prints at the end.

use std::fmt::Write;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use sharedfp::drop_in::Ranks;
use sharedfp_rma::sync::lock;

use crate::failure::Outcome;
use crate::memory::Direction;

const KINDS: [&str; 6] = [
    "independent reads",
    "independent writes",
    "collective reads",
    "collective writes",
    "shared-pointer reads",
    "shared-pointer writes",
];

/// For each kind and each power of two of bytes, the calls and their bytes.
const SIZES: usize = 48;
const WORDS: usize = KINDS.len() * SIZES * 2;

/// Buffering gains little on fewer writes, or on longer ones.
const MANY: u64 = 1000;
const SMALL: u64 = 64 << 10;

const FOREIGN_VIEW: &str =
    "the library moved the data of a view that only it understands, and that is not counted";

/// By name, in the order of their first closing.
static CLOSED: Mutex<Vec<(String, Summary)>> = Mutex::new(Vec::new());

/// Who takes part in a transfer, in the order of [`KINDS`].
#[derive(Debug, Clone, Copy)]
pub enum Style {
    Independent,
    Collective,
    SharedPointer,
}

/// The settings with which a file was open, as far as others could help.
#[derive(Debug, Clone, Copy, Default)]
pub struct Circumstances {
    pub serves_all: bool,
    pub is_buffered: bool,
    pub suits_owners: bool,
    pub lacks_threads: bool,
}

/// One rank's counts for one opening.
#[derive(Debug)]
pub struct Tally {
    /// They outlast the file's, so that the close is timed too.
    ranks: Ranks,
    circumstances: Circumstances,
    counts: Vec<AtomicU64>,
    nanoseconds: AtomicU64,
}

/// All ranks' counts for all openings of one name.
#[derive(Debug, Default)]
struct Summary {
    openings: u64,
    counts: Vec<u64>,
    /// The slowest rank's, in each opening.
    nanoseconds: u64,
    advice: Vec<String>,
}

impl Tally {
    pub fn new(ranks: Ranks, circumstances: Circumstances) -> Self {
        Self {
            ranks,
            circumstances,
            counts: (0..WORDS).map(|_| 0.into()).collect(),
            nanoseconds: 0.into(),
        }
    }

    pub fn add_time(&self, since: Instant) {
        self.nanoseconds.fetch_add(since.elapsed().as_nanos() as u64, Relaxed);
    }

    /// A rank that has no part in a collective call is left out.
    pub fn add_transfer(&self, style: Style, direction: Direction, bytes: u64) {
        if let Some(size) = bytes.checked_ilog2() {
            let at = 2
                * ((2 * style as usize + direction as usize) * SIZES
                    + (size as usize).min(SIZES - 1));
            self.counts[at].fetch_add(1, Relaxed);
            self.counts[at + 1].fetch_add(bytes, Relaxed);
        }
    }

    /// Adds the ranks' counts to the first one's report. Collective.
    pub fn finish(&self, name: &str, is_first: bool, has_had_foreign_view: bool) -> Outcome {
        let counts =
            self.ranks.sum(&Vec::from_iter(self.counts.iter().map(|it| it.load(Relaxed))))?;
        let [nanoseconds] = self.ranks.max([self.nanoseconds.load(Relaxed)])?;
        if is_first {
            let mut advice = advise(self.circumstances, &counts);
            advice.extend(has_had_foreign_view.then(|| FOREIGN_VIEW.into()));
            add(name, Summary { openings: 1, advice, counts, nanoseconds });
        }
        Ok(self.ranks.close()?)
    }
}

/// For a file of which nothing was counted.
pub fn add_unserved(name: &str, reason: &str) {
    let advice = vec![format!("the library had this file, because {reason}")];
    add(name, Summary { openings: 1, counts: vec![0; WORDS], advice, ..Summary::default() });
}

fn add(name: &str, new: Summary) {
    let closed = &mut *lock(&CLOSED);
    let Some((_, old)) = closed.iter_mut().find(|it| it.0 == name) else {
        return closed.push((name.into(), new));
    };
    (old.openings, old.nanoseconds) =
        (old.openings + new.openings, old.nanoseconds + new.nanoseconds);
    old.counts.iter_mut().zip(new.counts).for_each(|(old, new)| *old += new);
    let further: Vec<_> = new.advice.into_iter().filter(|it| !old.advice.contains(it)).collect();
    old.advice.extend(further);
}

pub fn print() {
    for (name, summary) in lock(&CLOSED).drain(..) {
        let (openings, seconds) = (summary.openings, summary.nanoseconds as f64 / 1e9);

        let mut text = format!(
            "report on {name:?}: {}, {seconds:.3} s in its calls on the slowest rank",
            counted(openings, "opening")
        );
        for (index, kind) in KINDS.iter().enumerate() {
            if let Some([calls, bytes, typical]) = totals(&summary.counts, index) {
                let _ = write!(
                    text,
                    "\n  {kind}: {}, {}, typically {} each",
                    counted(calls, "call"),
                    counted(bytes, "byte"),
                    counted(typical, "byte")
                );
            }
        }
        summary.advice.iter().for_each(|advice| _ = write!(text, "\n  advice: {advice}"));
        crate::say(format_args!("{text}"));
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A kind's calls and bytes, and the mean of the sizes that are within a power of two of the median.
fn totals(counts: &[u64], kind: usize) -> Option<[u64; 3]> {
    let sizes = counts[2 * kind * SIZES..][..2 * SIZES].as_chunks::<2>().0;
    let [calls, bytes] = [0, 1].map(|index| sizes.iter().map(|size| size[index]).sum::<u64>());
    let mut smaller = 0;
    let median = sizes.iter().find(|size| {
        smaller += size[0];
        2 * smaller > calls
    })?;
    Some([calls, bytes, median[1] / median[0]])
}

fn advise(circumstances: Circumstances, counts: &[u64]) -> Vec<String> {
    let Circumstances { serves_all, is_buffered, suits_owners, lacks_threads } = circumstances;
    let has_many_small = |style: Style, direction: Direction| {
        let totals = totals(counts, 2 * style as usize + direction as usize);
        totals.is_some_and(|[calls, _, typical]| calls >= MANY && typical <= SMALL)
    };
    let at_offsets = [Style::Independent, Style::Collective]
        .iter()
        .any(|&it| has_many_small(it, Direction::Write));
    let gains =
        at_offsets && suits_owners || has_many_small(Style::SharedPointer, Direction::Write);
    let all = [
        (
            !serves_all,
            "only calls at the shared pointer were served and counted; `--serve all` (SHAREDFP_SERVE) serves the rest",
        ),
        (
            gains && !is_buffered,
            "`--buffering node` (SHAREDFP_BUFFERING) would join the many small writes",
        ),
        (
            gains && lacks_threads,
            "across nodes, buffering and a fast shared pointer need `--thread-multiple on` (SHAREDFP_THREAD_MULTIPLE)",
        ),
    ];
    all.into_iter().filter(|it| it.0).map(|it| it.1.into()).collect()
}
