//! Arrays pass between sharedfp and the MPI library's own `MPI_File` calls, in both directions.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use bytemuck::{cast_slice, cast_slice_mut};
use sharedfp::{File, Order, View};
use sharedfp_rma::stock::StockFile;
use sharedfp_testkit::{Rank, on_ranks};

/// Odd and unequal, so that parts differ in size and swapped dimensions show.
const SHAPE: [u64; 3] = [37, 11, 29];
const ORDERS: [Order; 2] = [Order::RowMajor, Order::ColumnMajor];

/// One rank's part of an array in which each element holds its own place in the file, plus a half.
struct Part {
    path: PathBuf,
    ranges: [Range<u64>; 3],
    order: Order,
    values: Vec<f64>,
}

impl Part {
    /// Halves the fastest dimension, and on four ranks the slowest too.
    fn new(this: &Rank, order: Order) -> Self {
        let (slow, fast) = if order == Order::RowMajor { (0, 2) } else { (2, 0) };
        let cut = |axis: usize, index: usize, pieces: usize| {
            let edge = |index: usize| SHAPE[axis] * index as u64 / pieces as u64;
            edge(index)..edge(index + 1)
        };
        let mut ranges = SHAPE.map(|size| 0..size);
        ranges[fast] = cut(fast, this.rank % 2, 2);
        ranges[slow] = cut(slow, this.rank / 2, this.size / 2);
        let is_own = |place: &u64| {
            ranges[fast].contains(&(place % SHAPE[fast]))
                && ranges[slow].contains(&(place / SHAPE[fast] / SHAPE[1]))
        };
        let values = places().filter(is_own).map(value).collect();
        Self { path: this.dir.join(format!("{order:?}")), ranges, order, values }
    }

    fn ours(&self, mut file: File) -> File {
        file.set_view(View::subarray(0, 8, &SHAPE, &self.ranges, self.order).unwrap()).unwrap();
        file
    }

    fn stock(&self, mut file: StockFile) -> StockFile {
        file.set_subarray_view(&SHAPE, &self.ranges, self.order == Order::ColumnMajor).unwrap();
        file
    }

    fn bytes(&self) -> &[u8] {
        cast_slice(&self.values)
    }

    /// Checks what was read, and the whole file.
    fn check(&self, read: &[f64]) {
        assert!(read == self.values, "{:?}: wrong values were read", self.order);
        let whole: Vec<u8> = places().map(value).flat_map(f64::to_ne_bytes).collect();
        assert!(fs::read(&self.path).unwrap() == whole, "{:?}: the file is wrong", self.order);
    }
}

fn places() -> Range<u64> {
    0..SHAPE.iter().product()
}

fn value(place: u64) -> f64 {
    place as f64 + 0.5
}

#[test]
fn we_read_the_subarrays_that_the_stock_library_wrote() {
    on_ranks(&[2, 4], |this| {
        for part in ORDERS.map(|order| Part::new(this, order)) {
            let mut stock = part.stock(StockFile::create(&this.world, &part.path).unwrap());
            assert_eq!(stock.write_at_all(0, part.bytes()).unwrap(), part.bytes().len());
            stock.close().unwrap();
            this.barrier();

            let mut file = part.ours(File::open(&this.world, &part.path).unwrap());
            let mut read = vec![0.0; part.values.len()];
            assert_eq!(file.read_at_all(0, &mut read).unwrap().bytes, part.bytes().len());
            file.close().unwrap();
            part.check(&read);
        }
    });
}

#[test]
fn the_stock_library_reads_the_subarrays_that_we_wrote() {
    on_ranks(&[2, 4], |this| {
        for part in ORDERS.map(|order| Part::new(this, order)) {
            let mut file = part.ours(File::create(&this.world, &part.path).unwrap());
            assert_eq!(file.write_at_all(0, &part.values).unwrap().bytes, part.bytes().len());
            file.close().unwrap();

            let mut stock = part.stock(StockFile::open(&this.world, &part.path).unwrap());
            let mut read = vec![0.0; part.values.len()];
            let moved = stock.read_at_all(0, cast_slice_mut(&mut read)).unwrap();
            assert_eq!(moved, part.bytes().len());
            stock.close().unwrap();
            part.check(&read);
        }
    });
}
