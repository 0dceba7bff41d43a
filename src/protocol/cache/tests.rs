//! The cache against a plain vector, on one rank. The models have the races.

use std::cell::{Cell, RefCell};

use proptest::prelude::*;
use sharedfp_testkit::seeded;

use super::*;
use crate::protocol::fabric::local::{self, LocalFabric};

const SMALLEST: usize = 8 << 10;

#[derive(Debug, Default)]
struct Disk {
    bytes: RefCell<Vec<u8>>,
    calls: Cell<usize>,
    is_full: Cell<bool>,
}

fn overwrite(file: &mut Vec<u8>, offset: usize, data: &[u8]) {
    if !data.is_empty() {
        file.resize(file.len().max(offset + data.len()), 0);
        file[offset..][..data.len()].copy_from_slice(data);
    }
}

fn part(file: &[u8], offset: usize, len: usize) -> &[u8] {
    &file[offset.min(file.len())..(offset + len).min(file.len())]
}

impl Backing for Disk {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.calls.update(|calls| calls + 1);
        let bytes = self.bytes.borrow();
        let found = part(&bytes, offset as usize, buffer.len());
        buffer[..found.len()].copy_from_slice(found);
        Ok(found.len())
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        if self.is_full.get() {
            return Err(Error::os(rustix::io::Errno::NOSPC));
        }
        self.calls.update(|calls| calls + usize::from(!data.is_empty()));
        overwrite(&mut self.bytes.borrow_mut(), offset as usize, data);
        Ok(())
    }

    fn exclusively(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        work()
    }
}

fn cache_of(size: usize) -> (Cache<LocalFabric>, Disk) {
    let layout = Cache::<LocalFabric>::layout(size).unwrap();
    (Cache::new(local::connect(layout, 1)(0), size), Disk::default())
}

/// No byte is 0, and a shift by any number of blocks shows.
fn pattern(first: usize, len: usize) -> Vec<u8> {
    (first..first + len).map(|at| (at % 251) as u8 + 1).collect()
}

/// Writes all of `data` from offset 0, in pieces that are cached.
fn put(cache: &Cache<LocalFabric>, disk: &Disk, data: &[u8]) {
    for (piece, offset) in data.chunks(LONGEST_PIECE).zip((0..).step_by(LONGEST_PIECE)) {
        cache.write_at(disk, offset, piece).unwrap();
    }
}

fn read(cache: &Cache<LocalFabric>, disk: &Disk, offset: usize, len: usize) -> Vec<u8> {
    let mut buffer = vec![0xff; len];
    let read = cache.read_at(disk, offset as u64, &mut buffer).unwrap();
    buffer.truncate(read);
    buffer
}

proptest! {
    #![proptest_config(seeded(20))]

    #[test]
    fn reads_and_the_flushed_file_hold_the_latest_bytes(
        steps in prop::collection::vec(
            (any::<bool>(), 0..20_000usize, prop_oneof![0..200usize, 4000..4200usize, 0..9000usize]),
            1..30,
        ),
    ) {
        let ((cache, disk), mut expected) = (cache_of(SMALLEST), Vec::new());
        for (step, (writes, offset, len)) in steps.into_iter().enumerate() {
            if writes {
                cache.write_at(&disk, offset as u64, &pattern(step, len))?;
                overwrite(&mut expected, offset, &pattern(step, len));
            } else {
                prop_assert_eq!(read(&cache, &disk, offset, len), part(&expected, offset, len));
            }
        }
        cache.flush(&disk)?;
        prop_assert_eq!(disk.bytes.take(), expected);
    }
}

#[test]
fn the_file_is_left_alone_until_the_cache_overflows_and_then_takes_one_write() {
    // This takes more than one dump.
    let size = (BLOCKS_PER_DUMP + 3) * BLOCK;
    let ((cache, disk), data) = (cache_of(size), pattern(0, size));
    put(&cache, &disk, &data);
    cache.write_at(&disk, 5, &data[5..9]).unwrap();
    assert_eq!(read(&cache, &disk, 1, size - 1), data[1..]);
    assert_eq!((cache.end(), disk.calls.get()), (Ok(size as u64), 0));

    cache.write_at(&disk, size as u64, &[1]).unwrap();
    assert_eq!((disk.bytes.take(), disk.calls.get()), (data, 1));
}

#[test]
fn a_failed_write_out_keeps_everything_and_lifts_the_seal() {
    let ((cache, disk), data) = (cache_of(SMALLEST), pattern(0, 300));
    put(&cache, &disk, &data[..100]);
    disk.is_full.set(true);
    assert_eq!(cache.flush(&disk).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
    cache.write_at(&disk, 100, &data[100..]).unwrap();
    disk.is_full.set(false);
    cache.flush(&disk).unwrap();
    assert_eq!(disk.bytes.take(), data);
}

#[test]
fn a_cut_forgets_exactly_the_bytes_past_it() {
    for len in [0usize, 10, 11, 63, 64, 65, 110, 150, 201, 300, 301] {
        let ((cache, disk), mut expected) = (cache_of(SMALLEST), Vec::new());
        for offset in [200, 10] {
            cache.write_at(&disk, offset as u64, &pattern(offset, 100)).unwrap();
            overwrite(&mut expected, offset, &pattern(offset, len.saturating_sub(offset).min(100)));
        }
        cache.cut(len as u64).unwrap();
        assert_eq!((cache.end(), disk.calls.get()), (Ok(expected.len() as u64), 0));
        cache.write_at(&disk, 299, &[7]).unwrap();
        overwrite(&mut expected, 299, &[7]);
        cache.flush(&disk).unwrap();
        assert_eq!(disk.bytes.take(), expected);
    }
}

#[test]
fn an_empty_write_does_not_lengthen_the_file() {
    let (cache, disk) = cache_of(SMALLEST);
    cache.write_at(&disk, 100, &[]).unwrap();
    assert_eq!(cache.end(), Ok(0));
}

/// If it went on and the file had grown meanwhile, the new bytes would land in the wrong place.
#[test]
fn a_read_ends_with_its_first_short_piece() {
    let (cache, disk) = cache_of(SMALLEST);
    disk.bytes.replace(pattern(0, 10));
    assert_eq!(read(&cache, &disk, 0, 3 * LONGEST_PIECE), pattern(0, 10));
    assert_eq!(disk.calls.get(), 1);
}

/// A read that spans a write-out goes by this count, so a count that came back would fool it.
#[test]
fn each_write_out_counts_as_one_seal() {
    let (cache, disk) = cache_of(SMALLEST);
    for seals in 1..=3 {
        put(&cache, &disk, &[1]);
        cache.flush(&disk).unwrap();
        assert_eq!(cache.summary().unwrap().seals, seals);
    }
}

#[test]
fn sizes_are_from_8_kib_to_1_gib() {
    let sizes = [SMALLEST - 1, SMALLEST, 1 << 30, (1 << 30) + 1];
    let accepted = sizes.map(|size| Cache::<LocalFabric>::layout(size).is_ok());
    assert_eq!(accepted, [false, true, true, false]);
}
