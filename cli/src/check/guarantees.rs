//! sharedfp's guarantees, each tested by a rank that reads what a rank on another host has written.
//!
//! The reader always looks at the old bytes first, so that its host has them in its cache. A call that
//! can fail on one rank alone is made within [`Job::on_all`], so that all ranks leave a test together.

use std::fs;
use std::time::{Duration, Instant};

use sharedfp::lock::{Guarded, Mode};
use sharedfp::{File, OpenOptions, Subfiling, View, bytemuck};

use super::job::{Job, Outcome};

type Test = fn(&Job<'_>) -> Outcome;

/// With their names and titles.
pub const TESTS: [(&str, &str, Test); 10] = [
    ("ordered", "ordered writes land in rank order", ordered),
    ("read_shared", "shared reads give each record to one rank", read_shared),
    ("sync", "a sync shows other ranks' writes", sync),
    ("close", "after a close, a plain read on each host shows every byte", close),
    ("range_lock", "a range lock hands over its bytes", range_lock),
    ("atomic", "atomic mode shows a write at once", atomic),
    ("collective", "a collective write joins fine blocks", collective),
    ("replace", "a commit replaces the file on every host", replace),
    ("subfiles", "a set of subfiles reads as one file", subfiles),
    ("guarded", "a guarded value loses no update", guarded),
];

const WORD: u64 = size_of::<u64>() as u64;
/// Words for each rank, which end in the middle of a page.
const SHARE: u64 = 700;

fn options() -> OpenOptions {
    File::options().read(true).write(true).create(true).clone()
}

/// The words of `rank`, in a file in which they count up from `first`.
fn share(rank: usize, first: u64) -> Vec<u64> {
    (0..SHARE).map(|index| first + rank as u64 * SHARE + index).collect()
}

fn offset_of(rank: usize) -> u64 {
    rank as u64 * SHARE * WORD
}

/// Fails unless each rank finds its partner's share.
fn expect(job: &Job<'_>, file: &File, first: u64) -> Outcome {
    job.on_all(|| {
        let (mut found, partner) = (vec![0; SHARE as usize], job.partner());
        file.read_exact_at(offset_of(partner), &mut found)?;
        let is_right = found == share(partner, first);
        is_right
            .then_some(())
            .ok_or_else(|| format!("rank {partner}'s bytes are wrong or stale").into())
    })
}

/// The same in a new opening.
fn expect_in(job: &Job<'_>, name: &str, first: u64) -> Outcome {
    let file = options().open(job.world, name)?;
    let found = expect(job, &file, first);
    found.and(file.close().map_err(Into::into))
}

/// A file whose words count up from 1, as each rank has seen.
fn filled(job: &Job<'_>, options: &OpenOptions, name: &str) -> Outcome<File> {
    let mut file = options.open(job.world, name)?;
    file.write_ordered(&share(job.rank, 1))?;
    file.close()?;
    let file = options.open(job.world, name)?;
    expect(job, &file, 1).map(|()| file)
}

fn ordered(job: &Job<'_>) -> Outcome {
    Ok(filled(job, &options(), "ordered")?.close()?)
}

fn read_shared(job: &Job<'_>) -> Outcome {
    let (file, mut found) = (filled(job, &options(), "read")?, vec![0; SHARE as usize]);
    job.on_all(|| Ok(file.read_exact_shared(&mut found)?))?;
    file.close()?;
    let mut firsts = job.gather(found[0]);
    firsts.sort_unstable();
    let is_right = firsts.into_iter().eq((0..job.size as u64).map(|rank| 1 + rank * SHARE));
    is_right.then_some(()).ok_or_else(|| "a record was missed or read twice".into())
}

fn sync(job: &Job<'_>) -> Outcome {
    let mut file = filled(job, &options(), "synced")?;
    // On NFS only an opening that does not write uses the cache.
    let mut reader = File::open(job.world, "synced")?;
    expect(job, &reader, 1)?;
    job.on_all(|| Ok(file.write_at(offset_of(job.rank), &share(job.rank, 2))?))?;
    file.sync()?;
    reader.sync()?;
    expect(job, &file, 2)?;
    expect(job, &reader, 2)?;
    Ok(reader.close().and(file.close())?)
}

/// A client may keep a page with zeros where other hosts wrote. Whether it does is a matter of timing.
fn close(job: &Job<'_>) -> Outcome {
    let expected = Vec::from_iter(1..=job.size as u64);
    (0..8).try_for_each(|round| {
        let name = format!("closed-{round}");
        let mut file = File::create(job.world, &name)?;
        file.write_ordered(&[expected[job.rank]])?;
        if round % 2 == 0 {
            file.sync()?;
        }
        file.close()?;
        job.on_all(|| match fs::read(&name)? == bytemuck::cast_slice::<_, u8>(&expected) {
            true => Ok(()),
            false => Err("other ranks' bytes are wrong or stale".into()),
        })
    })
}

fn atomic(job: &Job<'_>) -> Outcome {
    let file = filled(job, options().atomic(true), "atomic")?;
    job.on_all(|| Ok(file.write_at(offset_of(job.rank), &share(job.rank, 2))?))?;
    expect(job, &file, 2)?;
    Ok(file.close()?)
}

fn collective(job: &Job<'_>) -> Outcome {
    let (mut file, size) = (filled(job, &options(), "collective")?, job.size as u64);
    file.set_view(View::strided(job.rank as u64 * WORD, WORD, size * WORD)?)?;
    let own: Vec<_> = (0..SHARE).map(|index| 2 + job.rank as u64 + index * size).collect();
    file.write_at_all(0, &own)?;
    file.close()?;
    expect_in(job, "collective", 2)
}

fn replace(job: &Job<'_>) -> Outcome {
    filled(job, &options(), "replaced")?.close()?;
    let mut next = options().replace(true).open(job.world, "replaced")?;
    next.write_ordered(&share(job.rank, 2))?;
    next.commit()?;
    expect_in(job, "replaced", 2)
}

fn subfiles(job: &Job<'_>) -> Outcome {
    let layout = Subfiling::new().stripe_size(4096).subfile_count(2);
    filled(job, options().subfiling(layout), "set")?.close()?;
    Ok(File::delete(job.world, "set")?)
}

fn range_lock(job: &Job<'_>) -> Outcome {
    let file = filled(job, &options(), "counter")?;
    let add = |amount| {
        let (guard, mut count) = (file.lock_range(0..WORD, Mode::Write)?, [0u64]);
        file.read_exact_at(0, &mut count)?;
        file.write_at(0, &[count[0] + amount])?;
        guard.release().map(|()| count[0] - 1)
    };
    count_turns(job, add)?;
    Ok(file.close()?)
}

fn guarded(job: &Job<'_>) -> Outcome {
    let value = Guarded::new(job.world, 0u64)?;
    count_turns(job, |amount| {
        let mut count = value.lock()?;
        *count += amount;
        Ok(*count - amount)
    })?;
    Ok(value.close()?)
}

/// Has ranks `add` to a count that starts at 0, which gives its old value, and checks the total.
fn count_turns(job: &Job<'_>, add: impl Fn(u64) -> sharedfp::Result<u64>) -> Outcome {
    // Turns come one after another, so a large job sends only some ranks.
    const MOST_RANKS: usize = 64;
    const TIME: Duration = Duration::from_millis(200);
    let takes_part = job.rank.is_multiple_of(job.size.div_ceil(MOST_RANKS)) || job.rank == job.far;
    let (mut turns, start) = (0, Instant::now());
    job.on_all(|| {
        while takes_part && (turns < 3 || start.elapsed() < TIME) {
            turns += add(1).map(|_| 1)?;
        }
        Ok(())
    })?;
    let total = job.sum(turns);
    job.on(0, || match add(0)? {
        counted if counted == total => Ok(()),
        counted => Err(format!("{total} updates added up to {counted}").into()),
    })?;
    Ok(())
}
