//! What the file system does with plain system calls. Rank 0 looks at what a rank on another host does.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use rustix::fs::{FlockOperation, fcntl_lock};

use super::job::{Job, Outcome};

type Probe = fn(&Job<'_>) -> Outcome<bool>;

pub const LOCKS: &str = "locks";

/// Those that the job has enough ranks for, with their names and titles.
pub fn probes(job: &Job<'_>) -> impl Iterator<Item = (&'static str, &'static str, Probe)> + use<> {
    let all: [(_, _, Probe); 6] = [
        (LOCKS, "it has fcntl locks", has_locks),
        ("locks_exclude", "such a lock keeps out another rank", locks_exclude),
        ("names", "another rank's new file is seen at once", shows_names),
        ("lengths", "another rank's append is seen at once", shows_lengths),
        ("bytes", "another rank's overwrite is seen once that has synced", shows_bytes),
        ("pages", "two ranks can write into one page", shares_pages),
    ];
    all.into_iter().take(if job.size > 1 { usize::MAX } else { 1 })
}

/// Makes a file of `bytes`, which every rank then has open.
fn open(job: &Job<'_>, name: &str, bytes: &[u8]) -> Outcome<File> {
    job.on(0, || Ok(fs::write(name, bytes)?))?;
    job.on_all(|| Ok(File::options().read(true).write(true).open(name)?))
}

fn first_byte(file: &File) -> Outcome<u8> {
    let mut byte = [0];
    Ok(file.read_exact_at(&mut byte, 0).map(|()| byte[0])?)
}

fn try_lock(file: &File) -> bool {
    fcntl_lock(file, FlockOperation::NonBlockingLockExclusive).is_ok()
}

fn has_locks(job: &Job<'_>) -> Outcome<bool> {
    let file = open(job, LOCKS, b"-")?;
    job.ask(job.far, || Ok(try_lock(&file)))
}

fn locks_exclude(job: &Job<'_>) -> Outcome<bool> {
    let file = open(job, "locked", b"-")?;
    Ok(job.ask(job.far, || Ok(try_lock(&file)))? && job.ask(0, || Ok(!try_lock(&file)))?)
}

fn shows_names(job: &Job<'_>) -> Outcome<bool> {
    // A client may remember that the name is missing.
    job.on(0, || Ok(fs::exists("new")?))?;
    job.on(job.far, || Ok(fs::write("new", b"")?))?;
    let is_seen = job.ask(0, || Ok(fs::exists("new")?));
    // Rank 0 cannot remove what it does not see.
    job.on(job.far, || Ok(fs::remove_file("new")?)).and(is_seen)
}

fn shows_lengths(job: &Job<'_>) -> Outcome<bool> {
    let file = open(job, "growing", b"-")?;
    job.on(0, || Ok(file.metadata()?))?;
    job.on(job.far, || Ok(file.write_all_at(b"+", 1)?))?;
    job.ask(0, || Ok(file.metadata()?.len() == 2))
}

fn shows_bytes(job: &Job<'_>) -> Outcome<bool> {
    let file = open(job, "changing", b"-")?;
    job.on(0, || first_byte(&file))?;
    job.on(job.far, || Ok(file.write_all_at(b"+", 0).and_then(|()| file.sync_data())?))?;
    job.ask(0, || Ok(first_byte(&file)? == b'+'))
}

/// A client that writes back whole pages puts its old copy over the other's byte.
fn shares_pages(job: &Job<'_>) -> Outcome<bool> {
    let file = open(job, "page", b"---")?;
    job.on_all(|| first_byte(&file))?;
    for (rank, offset) in [(0, 0), (job.far, 1), (0, 2)] {
        job.on(rank, || Ok(file.write_all_at(b"+", offset)?))?;
    }
    for rank in [job.far, 0] {
        job.on(rank, || Ok(file.sync_data()?))?;
    }
    drop(file);
    // A plain read might show only this host's cache.
    let mut options = sharedfp::File::options();
    let (stored, mut bytes) =
        (options.read(true).client_caches(true).open(job.world, "page")?, [0u8; 3]);
    let has_all = job.ask(0, || Ok(stored.read_at(0, &mut bytes).map(|_| &bytes == b"+++")?))?;
    Ok(stored.close().map(|()| has_all)?)
}
