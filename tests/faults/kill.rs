//! Jobs that die at seeded moments. The variable `KILLS` says how many, and `FIRST_KILL` gives the
//! first one's seed.
//!
//! Each rank notes every call that has returned in a journal, which it writes with `std` alone.
//! When the job is dead, the files must have what the journals promise.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::time::{Duration, Instant};
use std::{fs, thread};

use bytemuck::{Pod, Zeroable};
use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;
use sharedfp::{Buffering, File, Transfer};
use sharedfp_testkit::{Job, Rank, across_hosts, cluster, setting, signals, stored};

use crate::mix::{KINDS, Kind};
use crate::support::{listing, record};

const FILES: &str = "files";
/// Written just before the end, so that a job that dies of something else fails the test.
const CAUSE: &str = "cause";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Activity {
    Writing,
    Syncing,
    Closing,
    Opening,
}

#[derive(Debug, Clone, Copy)]
enum Death {
    Sigkill,
    MpiAbort,
}

/// The victim dies `delay` after it begins `activity` in `round`, wherever it is by then.
#[derive(Debug, Clone, Copy)]
struct Moment {
    seed: usize,
    victim: usize,
    round: usize,
    activity: Activity,
    delay: Duration,
    death: Death,
}

impl Moment {
    fn of(job: &Rank) -> Self {
        use Activity::{Closing, Opening, Syncing, Writing};
        let seed = setting("FIRST_KILL", 0) + job.job_number;
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let longest_delay = 1 << random.u32(7..14);
        Self {
            seed,
            victim: random.usize(..job.size),
            round: random.usize(1..20),
            activity: [Writing, Opening, Closing, Writing, Syncing][seed % 5],
            delay: Duration::from_micros(random.u64(..longest_delay)),
            death: [Death::Sigkill, Death::MpiAbort][seed % 2],
        }
    }

    fn begin(self, job: &Rank, round: usize, activity: Activity) {
        if (job.rank, round, activity) != (self.victim, self.round, self.activity) {
            return;
        }
        let mut cause = fs::File::create(job.dir.join(CAUSE)).unwrap();
        let text = format!("{self:?}");
        thread::spawn(move || {
            thread::sleep(self.delay);
            cause.write_all(text.as_bytes()).unwrap();
            match self.death {
                Death::Sigkill => signals::kill_self(),
                Death::MpiAbort => SimpleCommunicator::world().abort(1),
            }
        });
    }
}

/// A call that returned. Its size divides a page's, so a kill cannot tear it.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    /// Files are numbered as they are opened.
    file: u32,
    /// How many syncs and closes of the file had returned.
    syncs: u32,
    offset: u64,
    /// 0 for a sync or a close.
    len: u64,
    seed: u64,
}

fn payload(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    // Unlike a hole.
    bytes.iter().map(|byte| byte | 1).collect()
}

fn kind_and_path(dir: &Path, number: u32) -> (Kind, PathBuf) {
    (KINDS[number as usize % KINDS.len()], dir.join(FILES).join(number.to_string()))
}

/// An open file, whose calls go into the rank's journal.
struct Witnessed<'j> {
    file: File,
    number: u32,
    syncs: u32,
    journal: &'j fs::File,
}

impl<'j> Witnessed<'j> {
    fn open(job: &Rank, journal: &'j fs::File, number: u32) -> Self {
        let (kind, path) = kind_and_path(&job.dir, number);
        // So small that the ring is drained many times.
        let file = kind.options().buffer_size(6144 * job.size).open(&job.world, path).unwrap();
        Self { file, number, syncs: 0, journal }
    }

    fn write(
        &mut self,
        random: &mut fastrand::Rng,
        call: impl FnOnce(&mut File, &[u8]) -> sharedfp::Result<Transfer>,
    ) {
        let longest = if random.u8(..8) == 0 { 10_000 } else { 200 };
        let (seed, len) = (random.u64(..), random.usize(1..longest));
        let Transfer { offset, .. } = call(&mut self.file, &payload(seed, len)).unwrap();
        let entry = Entry { file: self.number, syncs: self.syncs, offset, len: len as u64, seed };
        note(self.journal, entry);
    }

    fn sync(&mut self) {
        self.file.sync().unwrap();
        self.syncs += 1;
        note(self.journal, Entry { file: self.number, syncs: self.syncs, ..Entry::zeroed() });
    }

    fn close(self) {
        self.file.close().unwrap();
        note(self.journal, Entry { file: self.number, syncs: self.syncs + 1, ..Entry::zeroed() });
    }
}

fn note(mut journal: &fs::File, entry: Entry) {
    journal.write_all(bytemuck::bytes_of(&entry)).unwrap();
}

fn work_until_killed(job: &mut Rank) {
    let moment = Moment::of(job);
    let mut random = fastrand::Rng::with_seed((moment.seed << 8 | job.rank) as u64);
    if job.rank == 0 {
        fs::create_dir(job.dir.join(FILES)).unwrap();
    }
    fs::write(job.dir.join(format!("pid-{}", job.rank)), process::id().to_string()).unwrap();
    let journal = fs::File::create(job.dir.join(format!("journal-{}", job.rank))).unwrap();
    let open = |number| Witnessed::open(job, &journal, number);
    let mut files: Vec<_> = (0..KINDS.len() as u32).map(open).collect();
    for round in 0.. {
        moment.begin(job, round, Activity::Writing);
        for file in &mut files {
            // A long burst makes the rank's host borrow a buffered file's pointer.
            let burst = if random.u8(..4) == 0 { 40 } else { 8 };
            (0..burst).for_each(|_| file.write(&mut random, |file, data| file.write_shared(data)));
            file.write(&mut random, File::write_ordered);
        }
        let turn = round % files.len();
        moment.begin(job, round, Activity::Syncing);
        files[turn].sync();
        // Opening is slow, so it starts only when the end is near.
        if round >= moment.round {
            let next = files[turn].number + KINDS.len() as u32;
            moment.begin(job, round, Activity::Closing);
            files.remove(turn).close();
            moment.begin(job, round, Activity::Opening);
            files.insert(turn, open(next));
        }
    }
}

/// Returns how many writes had to be there.
fn assert_writes_survived(size: usize, dir: &Path) -> usize {
    let mut files = BTreeMap::<u32, Vec<Entry>>::new();
    for rank in 0..size {
        for bytes in
            fs::read(dir.join(format!("journal-{rank}"))).unwrap().chunks(size_of::<Entry>())
        {
            let entry: Entry = bytemuck::pod_read_unaligned(bytes);
            files.entry(entry.file).or_default().push(entry);
        }
    }
    let mut checked = 0;
    for (number, entries) in files {
        let (kind, path) = kind_and_path(dir, number);
        let content = kind.read(&path);
        let writes_behind = kind.buffering == Buffering::Node;
        // A sync that returned on one rank covers the writes of all.
        let syncs = entries.iter().map(|entry| entry.syncs).max().unwrap();
        let is_promised = |entry: &&Entry| entry.len > 0 && (!writes_behind || entry.syncs < syncs);
        for entry in entries.iter().filter(is_promised) {
            let (start, len) = (entry.offset as usize, entry.len as usize);
            let is_whole = content.get(start..start + len) == Some(&payload(entry.seed, len));
            assert!(is_whole, "{kind:?} lost {entry:?}");
            checked += 1;
        }
    }
    checked
}

fn assert_no_side_file(dir: &Path) {
    for path in listing(&dir.join(FILES)) {
        let name = path.file_name().unwrap().to_str().unwrap();
        // Hosts meet at a lock file, and a set's config cannot be written without a name here.
        let may_stay = name.contains("lock") || name.ends_with(".part");
        if cluster::is_running() && name.starts_with(".sharedfp-") && may_stay {
            continue;
        }
        let (stub, part) = name.split_once(".subfile_").unwrap_or((name, ""));
        let is_part = [".config", "_1_of_2", "_2_of_2"].iter().any(|end| part.ends_with(end));
        assert!(stub.parse::<u32>().is_ok() && (part.is_empty() || is_part), "{name} stayed");
    }
}

/// The id of each private System V segment that one of `pids` made, and whether it is untouched.
fn segments_of(pids: &[String]) -> Vec<(String, bool)> {
    let table = fs::read_to_string("/proc/sysvipc/shm").unwrap();
    let mut rows = table.lines().map(str::split_whitespace);
    let titles = rows.next().unwrap();
    rows.map(|row| titles.clone().zip(row).collect::<BTreeMap<_, _>>())
        .filter(|row| pids.iter().any(|pid| pid == row["cpid"]) && row["perms"].ends_with("600"))
        .map(|row| (row["shmid"].to_owned(), [row["nattch"], row["rss"], row["swap"]] == ["0"; 3]))
        .collect()
}

fn assert_no_shared_memory(size: usize, dir: &Path) {
    let pid = |rank| fs::read_to_string(dir.join(format!("pid-{rank}"))).unwrap();
    let pids: Vec<_> = (0..size).map(pid).collect();
    // A launcher may return before the kernel has taken its ranks apart.
    let deadline = Instant::now() + Duration::from_secs(20);
    while let Some((id, _)) = segments_of(&pids).iter().find(|(_, is_untouched)| !is_untouched) {
        assert!(Instant::now() < deadline, "segment {id} stayed");
        thread::sleep(Duration::from_millis(10));
    }
    // No system call both makes a segment and marks it for removal, so a rank can die in between.
    let empty = segments_of(&pids);
    assert!(empty.len() <= 1, "{empty:?} stayed");
    for (id, _) in empty {
        println!("the empty segment {id} stayed");
        Command::new("ipcrm").args(["-m", &id]).status().unwrap();
    }
}

#[test]
fn a_dead_job_leaves_its_writes_and_nothing_else() {
    let kills = setting("KILLS", 3);
    let sizes: Vec<_> =
        [4, 2, 3].into_iter().cycle().skip(setting("FIRST_KILL", 0)).take(kills).collect();
    Job::new(&sizes).run_to_failure(work_until_killed, |size, dir| {
        let dir = &stored(dir);
        let cause = fs::read_to_string(dir.join(CAUSE)).unwrap_or_default();
        assert!(!cause.is_empty(), "the job died before its moment");
        println!("{size} ranks died at {cause}");
        let checked = assert_writes_survived(size, dir);
        assert!(checked > 0);
        println!("{checked} writes survived");
        assert_no_side_file(dir);
        // A test host's segments end with the host.
        if !across_hosts() {
            assert_no_shared_memory(size, dir);
        }
    });
}

#[test]
fn the_death_of_the_pointers_holder_ends_the_job_and_spares_what_was_flushed() {
    const FLUSHED: usize = 100;
    let work = |job: &mut Rank| {
        let mut options = File::options();
        options.write(true).create(true).buffering(Buffering::Node);
        let file = options.open(&job.world, job.dir.join("f")).unwrap();
        let write = |index| _ = file.write_shared(&record(job.rank, index)).unwrap();
        // The last rank writes last and alone, so its host then has the pointer.
        for turn in 0..job.size {
            (0..FLUSHED).filter(|_| turn == job.rank).for_each(write);
            job.barrier();
        }
        file.flush().unwrap();
        job.barrier();
        if job.rank == job.size - 1 {
            fs::write(job.dir.join(CAUSE), "").unwrap();
            signals::kill_self();
        }
        for index in FLUSHED.. {
            write(index);
            thread::sleep(Duration::from_millis(1));
        }
    };
    Job::new(&[3]).run_to_failure(work, |size, dir| {
        assert!(dir.join(CAUSE).exists(), "the job died before its moment");
        let records = (0..size).flat_map(|rank| (0..FLUSHED).flat_map(move |it| record(rank, it)));
        assert!(fs::read(dir.join("f")).unwrap().starts_with(&records.collect::<Vec<_>>()));
    });
}
