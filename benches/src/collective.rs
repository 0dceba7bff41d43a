//! Collective writes and reads of interleaved data, beside the MPI library's own.
//!
//! A *pass* opens the file, sets the view, makes one call and closes. A round has a write and a
//! read by each library. Each 8-byte word of the file holds a
//! value that follows from its place, so that every pass can be checked by itself.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bytemuck::{cast_slice, cast_slice_mut};
use mpi::collective::SystemOperation;
use sharedfp::{File, Order, View};
use sharedfp_rma::stock::StockFile;

use crate::figures::{beside, three_digits};
use crate::folder::Folder;
use crate::job::Job;
use crate::pace::{Between, Pacer};
use crate::pass::{Outcome, judge};
use crate::series::Series;

const MIB: u64 = 1 << 20;
const WORD: u64 = 8;
pub const BYTES_A_RANK: u64 = 32 * MIB;
/// The two faster dimensions of one rank's part of the array.
const ROWS: u64 = 256;
const COLUMNS: u64 = 128;

const CASES: [(&str, Layout); 4] = [
    ("8B", Layout::Blocks(8)),
    ("256B", Layout::Blocks(256)),
    ("64KiB", Layout::Blocks(64 << 10)),
    ("subarray", Layout::Subarray),
];

#[derive(Clone, Copy)]
enum Layout {
    /// The ranks take turns with blocks of this many bytes.
    Blocks(u64),
    /// A row-major array, split along its fastest dimension.
    Subarray,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Library {
    Ours,
    Stock,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Write,
    Read,
}

/// Runs the pass that it is given, and returns what that cost this rank.
pub type Meter = fn(&mut dyn FnMut() -> Result<()>) -> Result<u64>;

pub fn memory(series: &Series<'_>) -> Result<()> {
    let (job, path) = (series.job, &series.settings.folder.fresh("collective"));
    series.table(
        "Extra peak memory for so much data a rank in blocks of 8 B, on the rank with most.",
        &["Write, MiB", "Read, MiB"],
    );
    for bytes in [BYTES_A_RANK, 10 * BYTES_A_RANK] {
        let name = format!("memory/{}MiB", bytes / MIB);
        if series.wants(&name) {
            let case = Case { job, path, layout: Layout::Blocks(8), bytes, sync: false };
            let peaks = case.costs(Library::Ours, extra_peak_kib)?;
            series.line(&name, &peaks.map(|kib| three_digits(kib / 1024.0)));
        }
    }
    Ok(())
}

pub fn rates(series: &Series<'_>) -> Result<()> {
    let (job, path) = (series.job, &series.settings.folder.fresh("collective"));
    series.table(
        "32 MiB a rank in interleaved blocks or a 3-D array, from open to close, with no sync.",
        &["MB/s", "Stock's", "Ratio"],
    );
    for (name, layout) in CASES {
        let case = Case { job, path, layout, bytes: BYTES_A_RANK, sync: false };
        let cases = ["write", "read"].map(|call| format!("{call}_at_all/{name}"));
        compare(series, cases, job.ranks * BYTES_A_RANK, |library| {
            case.costs(library, nanoseconds)
        });
    }
    Ok(())
}

/// Adds the lines of a write and a read of so many `bytes`, whose `times` are in nanoseconds.
pub fn compare(
    series: &Series<'_>,
    cases: [String; 2],
    bytes: u64,
    times: impl Fn(Library) -> Result<[f64; 2]>,
) {
    if cases.iter().any(|case| series.wants(case)) {
        let all =
            series.rounds(&[Library::Ours, Library::Stock], |&it| series.job.or_abort(times(it)));
        for (at, case) in cases.iter().enumerate() {
            series.line(case, &beside(&all[0], &all[1], |nanos| bytes as f64 * 1e3 / nanos[at]));
        }
    }
}

/// One pass that writes blocks of `len` bytes and syncs. They are its records. Collective.
pub fn write_and_sync(job: &Job, folder: &Folder, library: Library, len: u64) -> Result<Outcome> {
    let path = &folder.fresh("blocks");
    let case = Case { job, path, layout: Layout::Blocks(len), bytes: BYTES_A_RANK, sync: true };
    let mut words: Vec<u64> = case.own_words().collect();
    let mut pacer = Pacer::new(Between::Nothing, 1);
    job.barrier();
    let started = Instant::now();
    pacer.run(1, |_| case.pass(library, Direction::Write, cast_slice_mut(&mut words)))?;
    let (time, calls) = (job.slowest(started), pacer.finish(job, None));
    let mut fault = None;
    if job.rank == 0 {
        let checked = case.check_file(&folder.stored(path), 0..job.ranks);
        fault = judge(checked, library == Library::Ours)?;
        fs::remove_file(path)?;
    }
    Ok(Outcome { time, records: job.ranks * BYTES_A_RANK / len, calls, fault })
}

pub fn nanoseconds(pass: &mut dyn FnMut() -> Result<()>) -> Result<u64> {
    let start = Instant::now();
    pass()?;
    Ok(start.elapsed().as_nanos().try_into()?)
}

pub fn extra_peak_kib(pass: &mut dyn FnMut() -> Result<()>) -> Result<u64> {
    let peak = || -> Result<u64> {
        let status = fs::read_to_string("/proc/self/status")?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        Ok(line.context("no VmHWM in the status")?.trim_end_matches("kB").trim().parse()?)
    };
    // This sets the peak to what is resident now.
    fs::write("/proc/self/clear_refs", "5").context("resetting the peak memory")?;
    let before = peak()?;
    pass()?;
    Ok(peak()?.saturating_sub(before))
}

struct Case<'a> {
    job: &'a Job,
    path: &'a Path,
    layout: Layout,
    /// On each rank.
    bytes: u64,
    /// Whether a sync comes before the close.
    sync: bool,
}

impl Case<'_> {
    /// Writes a new file and reads it back. Returns the highest cost of each on any rank.
    fn costs(&self, library: Library, meter: Meter) -> Result<[f64; 2]> {
        let job = self.job;
        let cost = |direction, words: &mut [u64]| {
            job.barrier();
            let own = meter(&mut || self.pass(library, direction, cast_slice_mut(words)));
            own.map(|own| job.reduce(own, SystemOperation::max()) as f64)
        };
        let mut words: Vec<u64> = self.own_words().collect();
        let write = cost(Direction::Write, &mut words)?;
        self.check_file(self.path, job.rank..job.rank + 1)
            .with_context(|| format!("after {library:?} wrote"))?;
        words.iter_mut().for_each(|word| *word = !*word);
        let read = cost(Direction::Read, &mut words)?;
        ensure!(words.into_iter().eq(self.own_words()), "{library:?} read wrong bytes");
        if job.rank == 0 {
            fs::remove_file(self.path)?;
        }
        Ok([write, read])
    }

    fn pass(&self, library: Library, direction: Direction, data: &mut [u8]) -> Result<()> {
        let moved = match library {
            Library::Ours => self.ours(direction, data)?,
            Library::Stock => self.stock(direction, data)?,
        };
        ensure!(moved == data.len(), "{library:?}, {direction:?}: {moved} of {} bytes", data.len());
        Ok(())
    }

    fn ours(&self, direction: Direction, data: &mut [u8]) -> Result<usize> {
        let Job { world, rank, ranks } = self.job;
        let open = if direction == Direction::Write { File::create } else { File::open };
        let mut file = open(world, self.path)?;
        let (shape, part) = self.subarray();
        file.set_view(match self.layout {
            Layout::Blocks(len) => View::strided(rank * len, len, ranks * len)?,
            Layout::Subarray => View::subarray(0, WORD, &shape, &part, Order::RowMajor)?,
        })?;
        let done = match direction {
            Direction::Write => file.write_at_all(0, data)?,
            Direction::Read => file.read_at_all(0, data)?,
        };
        if self.sync {
            file.sync()?;
        }
        file.close()?;
        Ok(done.bytes)
    }

    fn stock(&self, direction: Direction, data: &mut [u8]) -> Result<usize> {
        let Job { world, rank, ranks } = self.job;
        let open = if direction == Direction::Write { StockFile::create } else { StockFile::open };
        let mut file = open(world, self.path)?;
        let (shape, part) = self.subarray();
        match self.layout {
            Layout::Blocks(len) => {
                file.set_vector_view(rank * len, self.bytes / len, len, ranks * len)?
            }
            Layout::Subarray => file.set_subarray_view(&shape, &part, false)?,
        }
        let moved = match direction {
            Direction::Write => file.write_at_all(0, data)?,
            Direction::Read => file.read_at_all(0, data)?,
        };
        if self.sync {
            file.sync()?;
        }
        file.close()?;
        Ok(moved)
    }

    /// The array's shape, and this rank's part of it.
    fn subarray(&self) -> ([u64; 3], [Range<u64>; 3]) {
        let (planes, first) = (self.bytes / (ROWS * COLUMNS * WORD), self.job.rank * COLUMNS);
        ([planes, ROWS, self.job.ranks * COLUMNS], [0..planes, 0..ROWS, first..first + COLUMNS])
    }

    /// The file's words that this rank's view shows.
    fn own_words(&self) -> impl Iterator<Item = u64> {
        let Job { rank, ranks, .. } = *self.job;
        let run = match self.layout {
            Layout::Blocks(len) => len / WORD,
            Layout::Subarray => COLUMNS,
        };
        (0..self.bytes / WORD).map(move |at| word((at / run * ranks + rank) * run + at % run))
    }

    /// Compares some ranks' shares of the file, read without either library.
    fn check_file(&self, path: &Path, shares: Range<u64>) -> Result<()> {
        let file = fs::File::open(path)?;
        let len = file.metadata()?.len();
        ensure!(len == self.job.ranks * self.bytes, "the file has {len} bytes");
        let mut found = vec![0u8; MIB as usize];
        for offset in (shares.start * self.bytes..shares.end * self.bytes).step_by(found.len()) {
            file.read_exact_at(&mut found, offset)?;
            let expected: Vec<u64> = (offset / WORD..(offset + MIB) / WORD).map(word).collect();
            ensure!(found == cast_slice::<_, u8>(&expected), "wrong bytes in the MiB at {offset}");
        }
        Ok(())
    }
}

/// The file's word at `index`: no two are equal, and none is 0 like a hole.
pub fn word(index: u64) -> u64 {
    (index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
