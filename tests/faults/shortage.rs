//! What must hold when something runs out, whatever it is.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use sharedfp::{BatchWriter, Buffering, Error, File, Result, View};
use sharedfp_testkit::Rank;

use crate::parts::pattern;
use crate::support::*;
use crate::ways::Way;

pub const STRIPE: usize = 4000;
/// Less than any subfile needs for what a [`Writer`] writes.
pub const ROOM: u64 = 16_000;
/// That of [`pattern`].
const PERIOD: usize = 251;
/// A multiple of the period, so the file is the same in whatever order records land.
const RECORD: usize = 24 * PERIOD;
const RECORDS: usize = 6;
/// Short enough for the metadata cache to keep.
const CACHED: usize = RECORD / 2;

/// A family of calls that write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Writer {
    Shared,
    Ordered,
    TwoPhase,
    Batch,
    Cache,
}

impl Writer {
    /// Those to try on `way`. The last two go round the buffer.
    pub fn all(way: Way) -> &'static [Self] {
        let all = &[Self::Shared, Self::Ordered, Self::Batch, Self::TwoPhase, Self::Cache];
        if way.buffering == Buffering::None { all } else { &all[..3] }
    }

    pub fn open(self, job: &Rank, way: Way, path: &Path) -> File {
        note(job, format!("{way:?} {self:?}"));
        let mut options = way.options();
        match self {
            Self::TwoPhase => options.aggregators(1),
            Self::Cache => options.metadata_cache(24 << 10),
            _ => &mut options,
        };
        options.open(&job.world, path).unwrap()
    }

    /// Writes this rank's share of [`whole`], going on after errors, and returns those.
    pub fn write(self, job: &Rank, file: &mut File) -> Vec<Error> {
        let (record, share) = (pattern(RECORD), RECORDS * RECORD);
        let start = job.rank * share;
        let results: Vec<Result<()>> = match self {
            Self::Shared => (0..RECORDS).map(|_| file.write_shared(&record).map(drop)).collect(),
            Self::Ordered => (0..RECORDS).map(|_| file.write_ordered(&record).map(drop)).collect(),
            Self::TwoPhase => {
                // Only bytes that interleave go through an aggregator.
                let [first, block, stride] = [job.rank, 1, job.size].map(|it| (it * PERIOD) as u64);
                file.set_view(View::strided(first, block, stride).unwrap()).unwrap();
                let written = file.write_at_all(0, &pattern(share)).map(drop);
                file.set_view(View::default()).unwrap();
                vec![written]
            }
            Self::Batch => {
                let mut batch = BatchWriter::with_capacity(share, &*file);
                let appended = (0..RECORDS).try_for_each(|_| batch.append(&record));
                vec![appended, batch.finish().map(drop)]
            }
            Self::Cache => {
                let cache = file.metadata_cache().unwrap();
                let write = |at| cache.write_at(at as u64, &record[..CACHED]).map(drop);
                (start..start + share).step_by(CACHED).map(write).collect()
            }
        };
        results.into_iter().filter_map(Result::err).collect()
    }
}

/// What all ranks' [`Writer`]s write together.
pub fn whole(job: &Rank) -> Vec<u8> {
    pattern(job.size * RECORDS * RECORD)
}

/// Checks that a collective call ended alike on all ranks.
#[track_caller]
pub fn agreed<T>(job: &Rank, result: Result<T>) -> Result<T> {
    assert_alike(job, &result.as_ref().err());
    result
}

#[track_caller]
fn assert_alike(job: &Rank, value: &impl Debug) {
    let own = format!("{value:?}");
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&own);
    assert!(gather(job, hash).iter().all(|&theirs| theirs == hash), "only here: {own}");
}

/// Writes more than there is room for, and returns whether that failed. `make_room` ends the
/// shortage. No byte may be missing unless an error said so, and what can be repaired must be.
pub fn overfill(
    job: &Rank,
    (way, writer): (Way, Writer),
    mut file: File,
    kind: ErrorKind,
    make_room: impl FnOnce(),
) -> bool {
    let (path, whole) = (file.path().to_owned(), whole(job));
    let mut errors = writer.write(job, &mut file);
    let synced = file.sync();
    let is_collective = matches!(writer, Writer::Ordered | Writer::TwoPhase);
    assert_alike(job, &(is_collective.then_some(&errors), &synced));
    errors.extend(synced.clone().err());
    for error in &errors {
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.rank().is_some(), "{error}");
        assert_says(error, path.to_str().unwrap());
    }
    let has_failed = gather(job, errors.len()).iter().any(|&count| count > 0);
    make_room();
    job.barrier();

    if let (Err(_), false) = (synced, writer == Writer::Cache) {
        // Buffered records are gone, and room does not bring them back.
        assert!(file.description().writes_behind());
        assert_eq!(file.write_shared(b"x").unwrap_err().kind(), kind);
        assert_eq!(file.sync().unwrap_err().kind(), kind);
        let lost = file.close().unwrap_err().unfilled().unwrap();
        assert!(way.content(&path)[..lost.start as usize] == whole[..lost.start as usize]);
    } else {
        if matches!(writer, Writer::TwoPhase | Writer::Cache) && !errors.is_empty() {
            assert_eq!(writer.write(job, &mut file), []);
        }
        for gap in errors.iter().filter_map(Error::unfilled) {
            file.write_at(gap.start, &whole[gap.start as usize..gap.end as usize]).unwrap();
        }
        file.close().unwrap();
        assert!(way.content(&path) == whole, "bytes are missing that no error named");
    }
    job.barrier();
    has_failed
}

/// Opens a new file in `folder` and then replaces it, each under a shortage that eases step by
/// step until the opening succeeds. A shortage lasts as long as the value that `restrict` gives for
/// a step. Returns the errors.
pub fn sweep_opening<R>(
    job: &Rank,
    way: Way,
    folder: &Path,
    restrict: impl Fn(usize) -> R,
) -> Vec<Error> {
    let (path, mut errors) = (folder.join("swept"), Vec::new());
    for content in [b"first".as_slice(), b"second"] {
        let before = snapshot(folder);
        let opened = (0..40).find_map(|step| {
            note(job, format!("{way:?}, step {step}"));
            job.barrier();
            let shortage = restrict(step);
            job.barrier();
            let opened = way.options().metadata_cache(8192).open(&job.world, &path);
            drop(shortage);
            let opened = agreed(job, opened).map_err(|error| errors.push(error)).ok();
            assert!(opened.is_some() || snapshot(folder) == before, "{:?}", errors.last());
            opened
        });
        let mut file = opened.unwrap_or_else(|| panic!("{:?}", errors.last()));
        file.write_ordered(content).unwrap();
        file.close().unwrap();
        assert_eq!(way.content(&path), content.repeat(job.size));
    }
    File::delete(&job.world, &path).unwrap();
    errors
}

fn snapshot(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    listing(folder).into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// Shown when the job fails.
fn note(job: &Rank, case: String) {
    if job.rank == 0 {
        eprintln!("{case}");
    }
}
