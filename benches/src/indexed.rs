//! Writes and reads by unsorted ids, beside the MPI library's collective calls under a sorted
//! indexed type.
//!
//! A *pass* starts from ids and items in any order, opens the file, moves the items and closes. For
//! the library that includes sorting the ids, putting the items in that order or back, and making
//! the type. The ids are a shuffle of the whole array, as from a mesh with no locality.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bytemuck::{cast_slice, cast_slice_mut};
use mpi::collective::SystemOperation;
use sharedfp::{File, View};
use sharedfp_rma::stock::StockFile;

use crate::collective::{Direction, Library, Meter, compare, extra_peak_kib, nanoseconds, word};
use crate::figures::three_digits;
use crate::job::Job;
use crate::series::Series;

#[derive(Clone, Copy, Debug)]
enum Contender {
    Indexed,
    /// sharedfp's collective calls under a sorted `View::blocks`.
    Blocks,
    Stock,
}

pub fn rates(series: &Series<'_>) -> Result<()> {
    series.table(
        "Items by shuffled ids, from open to close, with no sync.",
        &["MB/s", "Stock's", "Ratio"],
    );
    Case::<1>::new(series).rates(series);
    Case::<5>::new(series).rates(series);
    Case::<32>::new(series).rates(series);
    Ok(())
}

pub fn memory(series: &Series<'_>) -> Result<()> {
    let case = Case::<1>::new(series);
    series.table(
        "Extra peak memory for items of 8 B, on the rank with most. `View::blocks` counts the program's sorted copies.",
        &["Its items, MiB", "Write, MiB", "Read, MiB"],
    );
    let own_kib = size_of_val(&case.ids[..]) as f64 / 1024.0;
    for (name, contender) in
        [("memory/indexed", Contender::Indexed), ("memory/blocks", Contender::Blocks)]
    {
        if series.wants(name) {
            let [write, read] = case.costs(contender, extra_peak_kib)?;
            series.line(name, &[own_kib, write, read].map(|kib| three_digits(kib / 1024.0)));
        }
    }
    Ok(())
}

/// An array whose items have `WORDS` words.
struct Case<'j, const WORDS: usize> {
    job: &'j Job,
    path: PathBuf,
    /// All ranks' items.
    count: u64,
    ids: Vec<u64>,
}

impl<'j, const WORDS: usize> Case<'j, WORDS> {
    const SIZE: u64 = size_of::<[u64; WORDS]>() as u64;

    fn new(&Series { job, settings, .. }: &Series<'j>) -> Self {
        let count = settings.length.largest() / Self::SIZE;
        let mut all: Vec<u64> = (0..count).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut all);
        let ids = all.into_iter().skip(job.rank as usize).step_by(job.ranks as usize).collect();
        Self { job, path: settings.folder.fresh("indexed"), count, ids }
    }

    fn item(id: u64) -> [u64; WORDS] {
        std::array::from_fn(|at| word(id * WORDS as u64 + at as u64))
    }

    fn rates(&self, series: &Series<'_>) {
        let cases = ["write", "read"].map(|call| format!("{call}_indexed_all/{}B", Self::SIZE));
        compare(series, cases, self.count * Self::SIZE, |library| match library {
            Library::Ours => self.costs(Contender::Indexed, nanoseconds),
            Library::Stock => self.costs(Contender::Stock, nanoseconds),
        });
    }

    /// Writes a new file and reads it back. Returns the highest cost of each on any rank.
    fn costs(&self, contender: Contender, meter: Meter) -> Result<[f64; 2]> {
        let job = self.job;
        let cost = |direction, items: &mut [[u64; WORDS]]| {
            job.barrier();
            let own = meter(&mut || self.pass(contender, direction, items));
            own.map(|own| job.reduce(own, SystemOperation::max()) as f64)
        };
        let own_items = || self.ids.iter().copied().map(Self::item);
        let mut items: Vec<_> = own_items().collect();
        let write = cost(Direction::Write, &mut items)?;
        self.check_file().with_context(|| format!("after {contender:?} wrote"))?;
        items.fill([0; WORDS]);
        let read = cost(Direction::Read, &mut items)?;
        ensure!(items.into_iter().eq(own_items()), "{contender:?} read wrong items");
        if job.rank == 0 {
            fs::remove_file(&self.path)?;
        }
        Ok([write, read])
    }

    fn pass(
        &self,
        contender: Contender,
        direction: Direction,
        items: &mut [[u64; WORDS]],
    ) -> Result<()> {
        let (world, writes) = (&self.job.world, direction == Direction::Write);
        let open = if writes { File::create } else { File::open };
        match contender {
            Contender::Indexed => {
                let mut file = open(world, &self.path)?;
                match direction {
                    Direction::Write => file.write_indexed_all(0, &self.ids, items)?,
                    Direction::Read => file.read_indexed_all(0, &self.ids, items)?,
                }
                Ok(file.close()?)
            }
            Contender::Blocks => self.sorted(direction, items, |ids, bytes| {
                let mut file = open(world, &self.path)?;
                let block = |id: &i32| (u64::from(id.cast_unsigned()) * Self::SIZE, Self::SIZE);
                let blocks: Vec<_> = ids.iter().map(block).collect();
                file.set_view(View::blocks(0, &blocks, self.count * Self::SIZE)?)?;
                match direction {
                    Direction::Write => file.write_at_all(0, bytes)?,
                    Direction::Read => file.read_at_all(0, bytes)?,
                };
                Ok(file.close()?)
            }),
            Contender::Stock => self.sorted(direction, items, |ids, bytes| {
                let open = if writes { StockFile::create } else { StockFile::open };
                let mut file = open(world, &self.path)?;
                file.set_indexed_view(Self::SIZE, ids)?;
                match direction {
                    Direction::Write => file.write_at_all(0, bytes)?,
                    Direction::Read => file.read_at_all(0, bytes)?,
                };
                Ok(file.close()?)
            }),
        }
    }

    /// Gives `transfer` the ids in ascending order, and the items in that order.
    fn sorted(
        &self,
        direction: Direction,
        items: &mut [[u64; WORDS]],
        transfer: impl FnOnce(&[i32], &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        // An id and its index in one word are the fastest for the standard sort.
        let mut order: Vec<u64> = self.ids.iter().zip(0..).map(|(id, at)| id << 32 | at).collect();
        order.sort_unstable();
        let ids: Vec<_> = order.iter().map(|pair| (pair >> 32) as i32).collect();
        let indices = order.iter().map(|&pair| pair as u32 as usize);
        if direction == Direction::Write {
            let mut sorted: Vec<_> = indices.map(|at| items[at]).collect();
            return transfer(&ids, cast_slice_mut(&mut sorted));
        }
        let mut sorted = vec![[0; WORDS]; items.len()];
        transfer(&ids, cast_slice_mut(&mut sorted))?;
        indices.zip(sorted).for_each(|(at, item)| items[at] = item);
        Ok(())
    }

    /// Compares the whole file on every rank, so that all hosts' caches are alike afterwards.
    fn check_file(&self) -> Result<()> {
        let mut found = vec![0u8; (self.count * Self::SIZE) as usize + 1];
        let file = File::open(&self.job.world, &self.path)?;
        let len = file.read_at(0, &mut found)?.bytes;
        file.close()?;
        let expected: Vec<_> = (0..self.count).map(Self::item).collect();
        ensure!(found[..len] == *cast_slice::<_, u8>(&expected), "the file has wrong bytes");
        Ok(())
    }
}
